//! What a request says beside its object, in its query or as `DeleteOptions`.

use serde_json::{Value, json};
use skerry_objects::{Problem, Status, Subject};
use skerry_protocol::api::{Method, Request};

use super::{body, number};
use crate::json::Json;
use crate::state::remove::Propagation;

/// As in Kubernetes.
const MAX_MANAGER_BYTES: usize = 128;

/// A refusal of the options themselves, which Kubernetes treats as an object of this kind.
pub(super) fn invalid(kind: &str, field: &str, why: impl Into<String>) -> Status {
    let problem = Problem::new(field, why);
    let message = format!("{kind}.meta.k8s.io \"\" is invalid: {problem}");
    let subject = Subject { group: "meta.k8s.io".into(), kind: kind.into(), name: String::new() };
    Status {
        causes: vec![problem],
        subject: Some(Box::new(subject)),
        ..Status::new(422, "Invalid", message)
    }
}

fn unsupported(kind: &str, field: &str, supported: &str) -> Status {
    invalid(kind, field, format!("Unsupported value: supported values: {supported}"))
}

/// What to do about a field that the kind does not have, or that is given twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Validation {
    Ignore,
    Warn,
    Strict,
}

pub(super) struct WriteOptions {
    pub dry_run: bool,
    pub manager: String,
    pub validation: Validation,
}

impl WriteOptions {
    pub(super) fn of(request: &Request) -> Result<Self, Status> {
        let kind = match request.method {
            Method::Post => "CreateOptions",
            Method::Patch => "PatchOptions",
            Method::Delete => "DeleteOptions",
            Method::Get | Method::Put => "UpdateOptions",
        };
        let dry_run = match request.param("dryRun") {
            None => false,
            Some("All") => true,
            Some(_) => return Err(unsupported(kind, "dryRun", "All")),
        };
        let validation = match request.param("fieldValidation") {
            Some("Ignore") => Validation::Ignore,
            Some("Warn") | None => Validation::Warn,
            Some("Strict") => Validation::Strict,
            Some(_) => return Err(unsupported(kind, "fieldValidation", "Ignore, Strict, Warn")),
        };
        let manager = match request.param("fieldManager") {
            Some(name) if name.len() > MAX_MANAGER_BYTES => {
                let why = format!("Too long: may not be more than {MAX_MANAGER_BYTES} bytes");
                return Err(invalid(kind, "fieldManager", why));
            }
            Some(name) if name.contains(char::is_control) => {
                return Err(invalid(kind, "fieldManager", "Invalid value: must be printable"));
            }
            Some(name) => name.to_owned(),
            None => {
                let agent = request.header("user-agent").next().unwrap_or("skerry");
                let program = agent.split('/').next().unwrap_or_default();
                program[..program.floor_char_boundary(MAX_MANAGER_BYTES)]
                    .replace(char::is_control, "")
            }
        };
        Ok(Self { dry_run, manager, validation })
    }
}

pub(super) struct DeleteOptions {
    pub dry_run: bool,
    pub grace: Option<u32>,
    pub propagation: Option<Propagation>,
    /// Fields of the metadata, and what each must be.
    pub preconditions: Vec<(&'static str, String)>,
}

impl DeleteOptions {
    /// From the body, and where that is silent from the query.
    pub(super) fn of(request: &Request) -> Result<Self, Status> {
        let mut options = if request.body.is_empty() { json!({}) } else { body(request)? };
        if !options.is_object() {
            return Err(Status::bad_request("the body of a deletion must be DeleteOptions"));
        }
        let orphan = request.param("orphanDependents").map(|_| request.flag("orphanDependents"));
        for (name, value) in [
            ("gracePeriodSeconds", Value::from(number(request, "gracePeriodSeconds")?)),
            ("propagationPolicy", request.param("propagationPolicy").into()),
            ("orphanDependents", orphan.into()),
        ] {
            if options[name].is_null() {
                options[name] = value;
            }
        }
        Self::parse(&options)
    }

    /// Nothing of the wrong type is skipped, since the deletion would then go further than meant.
    pub(super) fn parse(options: &Value) -> Result<Self, Status> {
        const KIND: &str = "DeleteOptions";
        let typed = |value: &Value, name: &str, fits: fn(&Value) -> bool| {
            if value.is_null() || fits(value) {
                Ok(value.clone())
            } else {
                Err(Status::bad_request(format!("{name} has the wrong type for DeleteOptions")))
            }
        };
        let field = |name: &str, fits| typed(&options[name], name, fits);
        typed(options, "deleteOptions", Value::is_object)?;
        let (policy, orphan) = (
            field("propagationPolicy", Value::is_string)?,
            field("orphanDependents", Value::is_boolean)?,
        );
        let propagation = match (policy.as_str(), orphan.as_bool()) {
            (None, None) => None,
            (Some("Background"), None) | (None, Some(false)) => Some(Propagation::Background),
            (Some("Foreground"), None) => Some(Propagation::Foreground),
            (Some("Orphan"), None) | (None, Some(true)) => Some(Propagation::Orphan),
            (Some(_), None) => {
                return Err(unsupported(
                    KIND,
                    "propagationPolicy",
                    "Background, Foreground, Orphan",
                ));
            }
            (Some(_), Some(_)) => {
                let why = "Invalid value: may not be given together with orphanDependents";
                return Err(invalid(KIND, "propagationPolicy", why));
            }
        };
        let dry_run = field("dryRun", Value::is_array)?;
        if dry_run.items().iter().any(|stage| stage != "All") {
            return Err(unsupported(KIND, "dryRun", "All"));
        }
        let given = field("preconditions", Value::is_object)?;
        let mut preconditions = Vec::new();
        for name in ["uid", "resourceVersion"] {
            let wanted = typed(&given[name], name, Value::is_string)?;
            preconditions.extend(wanted.as_str().map(|wanted| (name, wanted.to_owned())));
        }
        // Kubernetes reads a negative period as the shortest that is not a forced deletion.
        let seconds = |grace: i64| if grace < 0 { 1 } else { grace.try_into().unwrap_or(u32::MAX) };
        let grace = field("gracePeriodSeconds", Value::is_number)?;
        let grace = (!grace.is_null()).then(|| seconds(grace.as_i64().unwrap_or(i64::MAX)));
        Ok(Self { dry_run: !dry_run.items().is_empty(), grace, propagation, preconditions })
    }
}
