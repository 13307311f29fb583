//! Reading objects, where an absent field is an empty one.

use serde_json::Value;
use skerry_objects::Kind;
pub(crate) use skerry_objects::json::{list, plain, text};

pub(crate) fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

pub(crate) fn number(value: &Value) -> i64 {
    value.as_i64().unwrap_or_default()
}

/// `a=1`, `b=2` for a map of labels.
pub(crate) fn pairs(map: &Value) -> Vec<String> {
    entries(map).map(|(key, value)| format!("{key}={}", plain(value))).collect()
}

pub(crate) fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub(crate) fn namespace(object: &Value) -> Option<&str> {
    object["metadata"]["namespace"].as_str().filter(|namespace| !namespace.is_empty())
}

pub(crate) fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

pub(crate) fn is_terminating(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

pub(crate) fn is_owned_by(object: &Value, owner: &Value) -> bool {
    list(&object["metadata"]["ownerReferences"]).iter().any(|entry| entry["uid"] == uid(owner))
}

pub(crate) fn condition<'a>(object: &'a Value, name: &str) -> &'a Value {
    let conditions = list(&object["status"]["conditions"]);
    conditions.iter().find(|condition| condition["type"] == name).unwrap_or(&Value::Null)
}

pub(crate) fn is_ready(object: &Value) -> bool {
    condition(object, "Ready")["status"] == "True"
}

/// `deployment.apps/web`.
pub(crate) fn title(kind: Kind, object: &Value) -> String {
    format!("{}/{}", kind.qualified(), name(object))
}
