//! `apply`: the manifest wins, what it no longer mentions goes, and what others set stays.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

use super::lists::{MergeBy, field_shape, interleave, merge_by};
use crate::admit::MAX_ANNOTATION_BYTES;
use crate::annotations::LAST_APPLIED;
use crate::json::{list, text};
use crate::schema::Shape;
use crate::{Kind, Problem, Status};

/// The fields of `metadata` that a request cannot set.
pub const SET_BY_SERVER: [&str; 8] = [
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
    "selfLink",
];
/// Leaves the other half of the limit to the object's own annotations.
const MAX_RECORD_BYTES: usize = MAX_ANNOTATION_BYTES / 2;

/// The object as `kubectl apply` would leave it, which has yet to be admitted. `live` is the
/// stored object, if there is one.
pub fn three_way(kind: Kind, live: Option<&Value>, manifest: &Value) -> Result<Value, Status> {
    let name = text(&manifest["metadata"]["name"]);
    let mut manifest = without_server_fields(manifest)
        .map_err(|problem| Status::invalid(kind, name, vec![problem]))?;
    manifest["metadata"]["annotations"][LAST_APPLIED] = record(&manifest).into();

    let live = live.unwrap_or(&Value::Null);
    let last = match live["metadata"]["annotations"][LAST_APPLIED]
        .as_str()
        .filter(|record| !record.is_empty())
    {
        Some(record) => serde_json::from_str(record).map_err(|error| {
            let field = format!("metadata.annotations[{LAST_APPLIED}]");
            let why =
                format!("the stored annotation is not JSON ({error}); remove it and apply again");
            Status::invalid(kind, name, vec![Problem::new(field, why)])
        })?,
        None => Value::Null,
    };
    // kubectl records these if a manifest has them, and they must not be taken for removals.
    let last = without_server_fields(&last).unwrap_or_default();
    let mut merged = merge(kind.shape(), &last, live, &manifest);
    if kind.is_custom() {
        // An operator's finalizers must outlive a manifest that has its own.
        let [last, live, wanted] = [&last, live, &manifest].map(|object| &object["metadata"]);
        merged["metadata"] = merge(Shape::metadata(), last, live, wanted);
    }
    Ok(merged)
}

/// Records the manifest in an object as the one last applied.
pub(crate) fn note_applied(object: &mut Value, manifest: &Value) {
    if let Ok(mut manifest) = without_server_fields(manifest) {
        if let Some(metadata) = manifest["metadata"].as_object_mut() {
            metadata.retain(|_, value| *value != json!({}));
        }
        object["metadata"]["annotations"][LAST_APPLIED] = record(&manifest).into();
    }
}

/// The result has a `metadata.annotations` mapping.
fn without_server_fields(manifest: &Value) -> Result<Value, Problem> {
    fn mapping<'a>(
        value: &'a mut Value,
        path: &str,
    ) -> Result<&'a mut Map<String, Value>, Problem> {
        if value.is_null() {
            *value = json!({});
        }
        value
            .as_object_mut()
            .ok_or_else(|| Problem::new(path, "expected a mapping of `key: value` lines"))
    }
    let mut manifest = manifest.clone();
    mapping(&mut manifest, "")?.remove("status");
    let metadata = &mut manifest["metadata"];
    mapping(metadata, "metadata")?.retain(|field, _| !SET_BY_SERVER.contains(&field.as_str()));
    mapping(&mut metadata["annotations"], "metadata.annotations")?.remove(LAST_APPLIED);
    Ok(manifest)
}

/// The annotation's value, in the form that kubectl writes.
fn record(manifest: &Value) -> String {
    let encode = |manifest: &Value| {
        format!("{manifest}\n")
            .replace('<', "\\u003c")
            .replace('>', "\\u003e")
            .replace('&', "\\u0026")
    };
    let whole = encode(manifest);
    if whole.len() <= MAX_RECORD_BYTES {
        return whole;
    }
    // A merge needs only the keys, and with its values a large ConfigMap could not be applied.
    let mut keys_only = manifest.clone();
    for data in ["/data", "/binaryData", "/stringData", "/metadata/annotations"] {
        let entries = keys_only.pointer_mut(data).and_then(Value::as_object_mut);
        entries.into_iter().flat_map(Map::values_mut).for_each(|value| *value = "".into());
    }
    encode(&keys_only)
}

fn merge(shape: &Shape, last: &Value, live: &Value, wanted: &Value) -> Value {
    let Value::Object(wanted) = wanted else { return wanted.clone() };
    // These are unions, where what was there before would clash with a new choice.
    let is_union = matches!(shape.name(), "DeploymentStrategy" | "Volume") && !wanted.is_empty();
    let others = live.as_object().into_iter().flatten();
    let others = others.filter(|(name, _)| {
        !is_union && !wanted.contains_key(*name) && last[name.as_str()].is_null()
    });
    let mut fields: Map<_, _> = others.map(|(name, value)| (name.clone(), value.clone())).collect();
    for (name, value) in wanted.iter().filter(|(_, value)| !value.is_null()) {
        let (inner, last, live) = (field_shape(shape, name), &last[name], &live[name]);
        let merged = match (value, merge_by(shape, name)) {
            (Value::Array(items), Some(by)) => {
                merge_list(inner.item(), by, list(last), list(live), items).into()
            }
            _ => merge(inner, last, live, value),
        };
        fields.insert(name.clone(), merged);
    }
    fields.into()
}

fn merge_list(
    shape: &Shape,
    by: MergeBy,
    last: &[Value],
    live: &[Value],
    wanted: &[Value],
) -> Vec<Value> {
    fn at(items: &[Value], index: Option<usize>) -> &Value {
        index.and_then(|index| items.get(index)).unwrap_or(&Value::Null)
    }
    let (in_live, in_last) = (by.pair(wanted, live), by.pair(wanted, last));
    let applied: HashSet<_> =
        by.pair(last, live).into_iter().chain(in_live.iter().copied()).flatten().collect();
    let named = wanted.iter().zip(in_live).zip(in_last);
    let named = named.map(|((item, place), before)| {
        (place, merge(shape, at(last, before), at(live, place), item))
    });
    let others = live.iter().enumerate().filter(|(index, _)| !applied.contains(index));
    interleave(named.collect(), others.map(|(index, item)| (Some(index), item.clone())).collect())
}
