//! Messages that say how to mend a field of the wrong name, place or type.

use std::collections::VecDeque;

use serde_json::Value;

use crate::problem::child_path;
use crate::schema::Shape;
use crate::text::{did_you_mean, lookalike_hint, near_miss, quoted};

/// From a Deployment's `spec` to a container's fields; a match further down is a coincidence.
const MAX_LEVELS_DOWN: usize = 3;

pub(super) const NOT_BASE64: &str = "expected base64; encode the value, or give it as plain text under \
    `stringData` in a Secret or `data` in a ConfigMap";

/// `around` holds the enclosing structs and their paths, with the field's own struct last.
pub(super) fn unknown_field(name: &str, around: &[(&Shape, String)]) -> String {
    let unknown = format!("unknown field {}", quoted(name));
    let Some(((here, path), outer)) = around.split_last() else { return unknown };
    let siblings = || here.fields().iter().map(|(name, _)| *name);
    let lookalike = lookalike_hint(name);
    let hint = if !lookalike.is_empty() {
        lookalike.to_owned()
    } else if name.contains(':') {
        "; put a space after the colon".to_owned()
    } else if near_miss(name, siblings()).is_some() {
        did_you_mean(name, siblings())
    } else if let Some(home) = elsewhere(name, here, path, outer) {
        format!("; it belongs {home}: check the indentation")
    } else {
        format!("; {} has {}", here.name(), siblings().collect::<Vec<_>>().join(", "))
    };
    unknown + &hint
}

/// Where a field of this name does exist: in an enclosing struct, or else a little further in.
fn elsewhere(name: &str, here: &Shape, path: &str, outer: &[(&Shape, String)]) -> Option<String> {
    if let Some((_, path)) = outer.iter().rev().find(|(shape, _)| shape.field(name).is_some()) {
        return Some(if path.is_empty() {
            "at the top level".into()
        } else {
            format!("under {path}")
        });
    }
    let mut queue = VecDeque::from([(here, path.to_owned(), 0)]);
    while let Some((shape, path, level)) = queue.pop_front() {
        if shape.field(name).is_some() {
            return Some(format!("under {path}"));
        }
        let inner = shape
            .fields()
            .iter()
            .filter(|(field, _)| level < MAX_LEVELS_DOWN && *field != "status");
        for (field, shape) in inner {
            let brackets = if matches!(shape, Shape::List(_)) { "[]" } else { "" };
            queue.push_back((shape.item(), child_path(&path, field) + brackets, level + 1));
        }
    }
    None
}

pub(super) fn wrong_type(shape: &Shape, value: &Value) -> String {
    let expected = match shape {
        Shape::Any | Shape::String => "a string",
        Shape::Base64 => "a base64 string",
        Shape::Bool => "true or false",
        Shape::Int32 | Shape::Int64 => "a whole number",
        Shape::IntOrString => "a whole number or a string",
        Shape::Quantity => "a quantity such as 250m or 64Mi",
        Shape::Time | Shape::MicroTime => "a time",
        Shape::List(_) => "a list",
        Shape::Map(_) | Shape::Struct(..) => "a mapping",
    };
    let wants_text = matches!(shape, Shape::String | Shape::Base64);
    // Values stay out of these messages where they could be a Secret's.
    let found = match value {
        Value::Null => "nothing".into(),
        Value::Bool(_) => "a boolean".into(),
        Value::Number(_) => "a number".into(),
        Value::String(text) if matches!(shape, Shape::Bool | Shape::Int32 | Shape::Int64) => {
            format!("the string {}", quoted(text))
        }
        Value::String(_) => "a string".into(),
        Value::Array(_) => "a list".into(),
        Value::Object(_) => "a mapping".into(),
    };
    let fix = match (shape, value) {
        (_, Value::Null) => "; fill in or remove this list item",
        (_, Value::Bool(_)) if wants_text => {
            "; put the value in quotes, since YAML reads true, false, yes, no, on and off as booleans"
        }
        (_, Value::Number(_)) if wants_text => "; put the value in quotes",
        (_, Value::Object(_) | Value::Array(_)) if wants_text => {
            "; if it is meant as text, put it in quotes or in a `|` block"
        }
        (_, Value::String(text)) if !lookalike_hint(text).is_empty() => lookalike_hint(text),
        (Shape::Bool, Value::String(text)) if text.parse::<bool>().is_ok() => "; remove the quotes",
        (Shape::Int32 | Shape::Int64, Value::String(text)) if text.parse::<i64>().is_ok() => {
            "; remove the quotes"
        }
        (Shape::List(_), _) => "; start each item with `- `",
        (Shape::Map(_) | Shape::Struct(..), Value::Array(_)) => "; remove the `- ` before its keys",
        (Shape::Map(_) | Shape::Struct(..), _) => {
            "; write `key: value`, with a space after the colon"
        }
        _ => "",
    };
    format!("expected {expected}, found {found}{fix}")
}
