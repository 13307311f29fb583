//! The status of a CustomResourceDefinition. Its kind is served from the write that stores it.

use serde_json::{Value, json};

use crate::json::{Json, set_condition};
use crate::time::Now;

pub(crate) fn status(spec: &Value, old: &Value, now: Now) -> Value {
    let mut stored = old["storedVersions"].items().to_vec();
    let current = spec["versions"].items().iter().find(|version| version["storage"].is_true());
    let current = current.map(|version| &version["name"]).filter(|name| !stored.contains(name));
    stored.extend(current.cloned());
    let mut status = json!({
        "acceptedNames": spec["names"],
        "conditions": old["conditions"],
        "storedVersions": stored,
    });
    for (condition, reason, message) in [
        ("NamesAccepted", "NoConflicts", "no conflicts found"),
        ("Established", "InitialNamesAccepted", "the initial names have been accepted"),
    ] {
        set_condition(&mut status, condition, "True", reason, message, &now.stamp());
    }
    status
}
