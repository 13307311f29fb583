//! The last word on a write: whether its caller may store it, and whether the cluster's
//! ValidatingAdmissionPolicies let it in.

mod matching;
mod policies;

use std::time::Duration;

use serde_json::{Value, json};
use skerry_objects::cel::{Finding, Inputs};
use skerry_objects::{Kind, Status};

pub(crate) use self::policies::Policies;
use crate::access::{self, Caller};
use crate::json::Json;
use crate::state::State;
use crate::store::Key;
use crate::tenancy::{self, Unsettled};

/// A valid change to one object, about to be stored.
pub(crate) struct Write<'a> {
    pub key: &'a Key,
    pub subresource: &'a str,
    /// `None` when it is created.
    pub old: Option<&'a Value>,
    /// `None` when it is deleted.
    pub new: Option<&'a Value>,
    pub dry_run: bool,
}

/// Fills in what other objects decide of a valid one: a LimitRange's defaults, a pod's priority, a
/// claim's class. Each may also refuse it.
pub(crate) fn complete(
    state: &State,
    key: &Key,
    object: &mut Value,
    old: Option<&Value>,
) -> Result<(), Status> {
    tenancy::complete(state, key, object, old)?;
    crate::scheduler::complete(state, key, object, old)?;
    crate::volumes::complete(state, key, object, old)
}

/// Returns warnings.
pub(crate) fn review(state: &State, caller: &Caller, write: &Write) -> Result<Vec<String>, Status> {
    if let Some(new) = write.new {
        access::may_store(state, caller, write.key, write.old, new)?;
    }
    enforce(state, caller, write)
}

/// When a loop tries again to make what was refused. A policy's answer hangs on too many objects to
/// be woken by each, and a try that fails as before writes nothing.
pub(crate) const RETRY_AFTER: Duration = Duration::from_secs(5);

/// For an object that one of the controller's loops makes. Nobody is there to read a warning.
pub(crate) fn review_own(state: &State, by: &str, key: &Key, object: &Value) -> Result<(), Status> {
    let write = Write { key, subresource: "", old: None, new: Some(object), dry_run: false };
    enforce(state, &Caller::controller(by), &write)?;
    tenancy::check_quotas(state, &mut Unsettled::default(), key, None, object)
}

fn enforce(state: &State, caller: &Caller, write: &Write) -> Result<Vec<String>, Status> {
    let (key, bound) = (write.key, state.view.policies.about(write));
    if bound.is_empty() {
        return Ok(Vec::new());
    }
    let namespace = state.store.get(&Key::cluster(Kind::Namespace, &key.namespace))?;
    let inputs = Inputs {
        object: write.new.unwrap_or(&Value::Null),
        old_object: write.old.unwrap_or(&Value::Null),
        request: &write.to_json(caller),
        namespace: &namespace.unwrap_or_default(),
        params: &Value::Null,
    };
    let mut warnings = Vec::new();
    for (policy, binding) in bound {
        let both = [&policy.matching, &binding.matching];
        if !both.iter().all(|matching| matching.covers_labels(write, inputs.namespace)) {
            continue;
        }
        let who = format!(
            "ValidatingAdmissionPolicy '{}' with binding '{}'",
            binding.policy, binding.name
        );
        for finding in policy.objections(state, binding, key, inputs) {
            let (message, reason) = match finding {
                Finding::Violation { message, reason } => (message, reason),
                Finding::Error(message) => (message, None),
            };
            if binding.denies {
                return Err(denial(key, reason, &format!("{who} denied request: {message}")));
            }
            warnings.push(format!("Validation failed for {who}: {message}"));
        }
    }
    Ok(warnings)
}

fn denial(key: &Key, reason: Option<String>, why: &str) -> Status {
    let reason = reason.unwrap_or_else(|| "Invalid".into());
    let code = match &*reason {
        "Unauthorized" => 401,
        "Forbidden" => 403,
        "RequestEntityTooLarge" => 413,
        _ => 422,
    };
    Status::new(code, reason, format!("{}: {why}", access::is_forbidden(key)))
}

impl Write<'_> {
    fn object(&self) -> &Value {
        self.new.or(self.old).unwrap_or(&Value::Null)
    }

    fn operation(&self) -> &'static str {
        match (self.old, self.new) {
            (None, _) => "CREATE",
            (_, None) => "DELETE",
            _ => "UPDATE",
        }
    }

    /// Kubernetes' `AdmissionRequest`, without the objects.
    fn to_json(&self, caller: &Caller) -> Value {
        let (Key { kind, namespace, name }, object) = (self.key, self.object());
        let api_version = object["apiVersion"].as_str().unwrap_or(kind.api_version());
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let sort = object["kind"].as_str().unwrap_or(kind.name());
        let sort = json!({ "group": group, "version": version, "kind": sort });
        let resource =
            json!({ "group": kind.group(), "version": kind.version(), "resource": kind.plural() });
        let mut request = json!({
            "kind": sort,
            "requestKind": sort,
            "resource": resource,
            "requestResource": resource,
            "name": **name,
            "operation": self.operation(),
            "userInfo": caller.to_json(),
            "dryRun": self.dry_run,
        });
        // Kubernetes leaves these out when they are empty, and policies test for them with `has`.
        let subresource = self.subresource;
        for (field, text) in [
            ("namespace", &**namespace),
            ("subResource", subresource),
            ("requestSubResource", subresource),
        ] {
            request.set(field, (!text.is_empty()).then_some(text).into());
        }
        request
    }
}
