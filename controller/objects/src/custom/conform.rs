//! Fits an object to its schema: drops what the schema lacks, and adds its defaults.

use serde_json::Value;

use super::{EMBEDDED, HEADER, PRESERVE, property};
use crate::manifest::{MAX_BYTES, MAX_VALUES, Size};
use crate::problem::{Report, child_path};
use crate::text::{did_you_mean, quoted};

/// Each field that goes is a warning.
pub(crate) fn prune(schema: &Value, object: &mut Value, report: &mut Report) {
    prune_at(schema, object, "", report);
}

pub(super) fn prune_at(schema: &Value, value: &mut Value, path: &str, report: &mut Report) {
    let open = schema[PRESERVE] == true || schema["additionalProperties"] == true;
    let is_resource = path.is_empty() || schema[EMBEDDED] == true;
    match value {
        Value::Array(items) if schema["items"].is_object() => {
            for (index, item) in items.iter_mut().enumerate() {
                prune_at(&schema["items"], item, &format!("{path}[{index}]"), report);
            }
        }
        Value::Object(fields) => fields.retain(|name, value| match property(schema, name) {
            _ if is_resource && HEADER.contains(&name.as_str()) => true,
            Some(inner) if value.is_null() => inner["nullable"] == true,
            Some(inner) => {
                prune_at(inner, value, &child_path(path, name), report);
                true
            }
            None => {
                if !open && report.takes_warnings() {
                    let known = schema["properties"].as_object().into_iter().flatten();
                    let hint = did_you_mean(name, known.map(|(name, _)| name.as_str()));
                    let message = format!("unknown field {}{hint}", quoted(name));
                    report.warn(&child_path(path, name), message);
                }
                open
            }
        }),
        _ => {}
    }
}

pub(crate) fn fill(schema: &Value, object: &mut Value, report: &mut Report) {
    let mut added = Size::default();
    fill_in(schema, object, &mut added);
    if is_too_much(&added) {
        report.error("", "Too long: the schema's defaults make the object too large");
    }
}

/// A default is copied into every item of a list, so a small object can grow without end.
fn is_too_much(added: &Size) -> bool {
    added.values > MAX_VALUES || added.bytes > MAX_BYTES
}

pub(super) fn fill_in(schema: &Value, value: &mut Value, added: &mut Size) {
    match value {
        Value::Array(items) if schema["items"].is_object() => {
            items.iter_mut().for_each(|item| fill_in(&schema["items"], item, added));
        }
        Value::Object(fields) if !is_too_much(added) => {
            for (name, inner) in schema["properties"].as_object().into_iter().flatten() {
                if let Some(default) = inner.get("default").filter(|_| !fields.contains_key(name)) {
                    let size = Size::of(default);
                    added.values += size.values;
                    added.bytes += size.bytes + name.len();
                    fields.insert(name.clone(), default.clone());
                }
            }
            for (name, value) in fields {
                if let Some(inner) = property(schema, name) {
                    fill_in(inner, value, added);
                }
            }
        }
        _ => {}
    }
}
