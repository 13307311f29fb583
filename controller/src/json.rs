//! Reading and editing stored objects. They were validated on the way in, so a field that is absent
//! reads as its zero value, as it does in Kubernetes.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};
use skerry_objects::Kind;
use skerry_objects::quantity::Quantity;

pub(crate) type Labels = BTreeMap<String, String>;

pub(crate) trait Json {
    fn text(&self) -> &str;
    fn items(&self) -> &[Value];
    fn count(&self) -> u32;
    fn is_true(&self) -> bool;
    fn quantity(&self) -> Option<Quantity>;
    /// A quantity in whole units, such as bytes.
    fn units(&self) -> Option<u64>;
    /// A quantity in thousandths, such as millicores.
    fn millis(&self) -> Option<u64>;
    fn string_map(&self) -> Labels;
    fn annotation(&self, name: &str) -> Option<&str>;
    /// The entry of `conditions` with this type, or null.
    fn condition(&self, kind: &str) -> &Value;
    /// Sets a field of an object. Null, and an empty list or map, remove it.
    fn set(&mut self, field: &str, value: Value);
    fn annotate(&mut self, name: &str, value: Option<String>);
}

impl Json for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn count(&self) -> u32 {
        self.as_u64().map_or(0, |count| count.try_into().unwrap_or(u32::MAX))
    }

    fn is_true(&self) -> bool {
        *self == true
    }

    fn quantity(&self) -> Option<Quantity> {
        self.as_str()?.parse().ok()
    }

    fn units(&self) -> Option<u64> {
        self.quantity()?.value().try_into().ok()
    }

    fn millis(&self) -> Option<u64> {
        self.quantity()?.milli().try_into().ok()
    }

    fn string_map(&self) -> Labels {
        self.as_object()
            .into_iter()
            .flatten()
            .map(|(key, value)| (key.clone(), value.text().to_owned()))
            .collect()
    }

    fn annotation(&self, name: &str) -> Option<&str> {
        self["metadata"]["annotations"][name].as_str()
    }

    fn condition(&self, kind: &str) -> &Value {
        self["conditions"]
            .items()
            .iter()
            .find(|condition| condition["type"] == kind)
            .unwrap_or(&Value::Null)
    }

    fn set(&mut self, field: &str, value: Value) {
        let empty = value.is_null()
            || value.as_array().is_some_and(Vec::is_empty)
            || value.as_object().is_some_and(Map::is_empty);
        match self {
            Value::Object(map) if empty => drop(map.remove(field)),
            Value::Object(map) => drop(map.insert(field.to_owned(), value)),
            _ if empty => {}
            other => *other = json!({ field: value }),
        }
    }

    fn annotate(&mut self, name: &str, value: Option<String>) {
        let mut annotations = self["metadata"]["annotations"].take();
        annotations.set(name, value.into());
        self["metadata"].set("annotations", annotations);
    }
}

/// Sets a condition in a status. Its transition time moves only when its state does.
pub(crate) fn set_condition(
    status: &mut Value,
    kind: &str,
    state: &str,
    reason: &str,
    message: &str,
    now: &str,
) {
    let old = status.condition(kind);
    let since = if old["status"] == state { old["lastTransitionTime"].clone() } else { now.into() };
    let mut condition = json!({ "type": kind, "status": state });
    condition.set("lastTransitionTime", since);
    for (field, text) in [("reason", reason), ("message", message)] {
        condition.set(field, (!text.is_empty()).then_some(text).into());
    }
    let mut conditions = status["conditions"].items().to_vec();
    match conditions.iter_mut().find(|old| old["type"] == kind) {
        Some(slot) => *slot = condition,
        None => conditions.push(condition),
    }
    status.set("conditions", conditions.into());
}

pub(crate) fn drop_condition(status: &mut Value, kind: &str) {
    if !status.condition(kind).is_null() {
        let others = status["conditions"].items().iter().filter(|it| it["type"] != kind);
        let others = others.cloned().collect();
        status.set("conditions", others);
    }
}

pub(crate) fn truth(state: bool) -> &'static str {
    if state { "True" } else { "False" }
}

/// A count in a status, which Kubernetes leaves out when it is zero.
pub(crate) fn unless_zero(count: u32) -> Value {
    (count > 0).then_some(count).into()
}

/// A number of pods or a percentage of `whole`, in hundredths of a pod.
pub(crate) fn hundredths(amount: &Value, whole: u64) -> u64 {
    match amount.text().strip_suffix('%').and_then(|percent| percent.parse::<u64>().ok()) {
        Some(percent) => percent.saturating_mul(whole),
        None => u64::from(amount.count()) * 100,
    }
}

/// A pod spec's init containers, then its main ones: the order of the wire.
pub(crate) fn containers(spec: &Value) -> impl Iterator<Item = &Value> {
    spec["initContainers"].items().iter().chain(spec["containers"].items())
}

/// The pod template of a workload, or of one of its revisions. Null for any other object.
pub(crate) fn template_of(kind: Kind, object: &Value) -> &Value {
    let revision = (kind == Kind::ControllerRevision).then_some("/data/spec/template");
    kind.pod_template().or(revision).and_then(|path| object.pointer(path)).unwrap_or(&Value::Null)
}

pub(crate) fn to_bytes(value: &Value) -> bytes::Bytes {
    // A `Value` has only string keys, which is all that could make this fail.
    serde_json::to_vec(value).unwrap_or_default().into()
}
