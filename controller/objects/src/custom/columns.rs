//! A definition's `additionalPrinterColumns`.

use jiff::Timestamp;
use serde_json::Value;

use crate::json::{plain, text};
use crate::table::{Heading, cells};
use crate::{jsonpath, printable};

pub(super) const TYPES: [&str; 5] = ["boolean", "date", "integer", "number", "string"];

pub(crate) fn heading(column: &Value) -> Heading {
    Heading {
        name: printable(&text(&column["name"]).to_uppercase()).into_owned(),
        kind: TYPES.into_iter().find(|kind| column["type"] == *kind).unwrap_or("string"),
        wide: column["priority"].as_i64().is_some_and(|priority| priority > 0),
    }
}

/// Null where the object has nothing of the column's type.
pub(crate) fn cell(column: &Value, object: &Value, now: Timestamp) -> Value {
    let found = jsonpath::find(text(&column["jsonPath"]), object).unwrap_or_default();
    match (text(&column["type"]), found.first().copied().unwrap_or(&Value::Null)) {
        (_, Value::Null) => Value::Null,
        ("string", value) => printable(&plain(value)).into(),
        ("date", value @ Value::String(_)) => cells::since(value, now).into(),
        ("boolean", value @ Value::Bool(_)) | ("integer" | "number", value @ Value::Number(_)) => {
            value.clone()
        }
        _ => Value::Null,
    }
}
