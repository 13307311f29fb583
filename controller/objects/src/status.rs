//! A failed request, as Kubernetes reports one.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::json::{list, text};
use crate::text::printable;
use crate::{Kind, Problem};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    /// The HTTP status code.
    pub code: u16,
    /// Kubernetes' word for the failure, such as `NotFound`.
    pub reason: String,
    pub message: String,
    pub causes: Vec<Problem>,
    /// What it is about. kubectl words its own message from this.
    pub subject: Option<Box<Subject>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Subject {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub group: String,
    /// The kind of an invalid object, and otherwise its plural.
    pub kind: String,
    pub name: String,
}

/// How the message of each kind of cause starts.
const CAUSES: [(&str, &str); 10] = [
    ("Required value", "FieldValueRequired"),
    ("Duplicate value", "FieldValueDuplicate"),
    ("Unsupported value", "FieldValueNotSupported"),
    ("Forbidden", "FieldValueForbidden"),
    ("Too long", "FieldValueTooLong"),
    ("Too large resource version", "ResourceVersionTooLarge"),
    ("Too many", "FieldValueTooMany"),
    ("conflict with", "FieldManagerConflict"),
    ("The disruption budget", "DisruptionBudget"),
    ("namespace ", "NamespaceTerminating"),
];

impl Status {
    pub fn new(code: u16, reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self {
            code,
            reason: reason.into(),
            message: message.into(),
            causes: Vec::new(),
            subject: None,
        }
    }

    pub fn about(self, kind: Kind, name: &str) -> Self {
        let word = if self.reason == "Invalid" { kind.name() } else { kind.plural() };
        let subject = Subject { group: kind.group().into(), kind: word.into(), name: name.into() };
        Self { subject: Some(Box::new(subject)), ..self }
    }

    pub fn not_found(kind: Kind, name: &str) -> Self {
        Self::new(404, "NotFound", format!("{} not found", subject(kind, name))).about(kind, name)
    }

    pub fn unknown_route() -> Self {
        Self::new(404, "NotFound", "the server could not find the requested resource")
    }

    pub fn already_exists(kind: Kind, name: &str) -> Self {
        Self::new(409, "AlreadyExists", format!("{} already exists", subject(kind, name)))
            .about(kind, name)
    }

    pub fn conflict(kind: Kind, name: &str) -> Self {
        let why = "the object has been modified; please apply your changes to the latest version and try again";
        Self::unfulfilled(kind, name, why)
    }

    pub fn unfulfilled(kind: Kind, name: &str, why: &str) -> Self {
        Self::new(
            409,
            "Conflict",
            format!("Operation cannot be fulfilled on {}: {why}", subject(kind, name)),
        )
        .about(kind, name)
    }

    pub fn invalid(kind: Kind, name: &str, causes: Vec<Problem>) -> Self {
        let mut why = causes.iter().map(Problem::to_string).collect::<Vec<_>>().join(", ");
        if causes.len() > 1 {
            why = format!("[{why}]");
        }
        let message = format!("{} {name:?} is invalid: {why}", kind.in_group(kind.name()));
        Self { causes, ..Self::new(422, "Invalid", message) }.about(kind, name)
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(400, "BadRequest", message)
    }

    pub fn forbidden(message: impl Into<String>) -> Self {
        Self::new(403, "Forbidden", message)
    }

    /// The `metav1.Status` object.
    pub fn to_json(&self) -> Value {
        let mut status = json!({
            "apiVersion": "v1",
            "kind": "Status",
            "metadata": {},
            "status": if self.code < 400 { "Success" } else { "Failure" },
            "code": self.code,
            "reason": self.reason,
            "message": self.message,
        });
        if let Some(subject) = &self.subject {
            status["details"] = json!(subject);
        }
        if !self.causes.is_empty() {
            status["details"]["causes"] = self.causes.iter().map(cause).collect();
        }
        status
    }

    /// `None` unless the bytes are a `metav1.Status` with a code.
    pub fn from_json(bytes: &[u8]) -> Option<Self> {
        let status = serde_json::from_slice::<Value>(bytes)
            .ok()
            .filter(|status| status["kind"] == "Status")?;
        let code = u16::try_from(status["code"].as_u64()?).ok()?;
        let causes = list(&status["details"]["causes"]).iter();
        let causes = causes.filter_map(|cause| Problem::deserialize(cause).ok()).collect();
        let subject = Subject::deserialize(&status["details"]).ok();
        let subject = subject.filter(|subject| !subject.kind.is_empty()).map(Box::new);
        Some(Self {
            causes,
            subject,
            ..Self::new(code, text(&status["reason"]), text(&status["message"]))
        })
    }
}

fn cause(problem: &Problem) -> Value {
    let known = CAUSES.iter().find(|(start, _)| problem.message.starts_with(start));
    let reason = known.map_or("FieldValueInvalid", |(_, reason)| reason);
    json!({ "reason": reason, "field": problem.field, "message": problem.message })
}

fn subject(kind: Kind, name: &str) -> String {
    format!("{} {name:?}", kind.in_group(kind.plural()))
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.message))
    }
}

impl std::error::Error for Status {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_and_codes_are_those_of_kubernetes() {
        let missing = Status::not_found(Kind::Deployment, "web");
        assert_eq!(
            (missing.code, missing.message.as_str()),
            (404, "deployments.apps \"web\" not found")
        );
        let invalid =
            Status::invalid(Kind::Pod, "p", vec![Problem::new("a", "x"), Problem::new("b", "y")]);
        assert_eq!(
            (invalid.code, invalid.message.as_str()),
            (422, "Pod \"p\" is invalid: [a: x, b: y]")
        );
        assert_eq!(Status::from_json(invalid.to_json().to_string().as_bytes()), Some(invalid));
        assert_eq!(Status::from_json(br#"{"kind":"Pod","code":200}"#), None);
    }
}
