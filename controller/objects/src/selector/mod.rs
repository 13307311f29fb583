//! Label and field selectors.

mod field;
mod label;

use std::collections::BTreeMap;

use serde_json::Value;

pub use self::field::FieldSelector;
pub use self::label::LabelSelector;
use crate::text::quoted;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid selector {}: {why}", quoted(.term))]
pub struct SelectorError {
    term: String,
    why: String,
}

impl SelectorError {
    fn new(term: &str, why: impl Into<String>) -> Self {
        Self { term: term.into(), why: why.into() }
    }
}

/// An object's `metadata.labels`.
pub fn labels_of(object: &Value) -> BTreeMap<String, String> {
    string_map(&object["metadata"]["labels"])
}

pub(crate) fn string_map(map: &Value) -> BTreeMap<String, String> {
    let entries = map.as_object().into_iter().flatten();
    entries.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned()))).collect()
}

/// Splits `a=b`, `a==b` or `a!=b` into the key, whether it asks for equality, and the value.
fn comparison(term: &str) -> Option<(&str, bool, &str)> {
    let (key, value) = term.split_once('=')?;
    Some(match key.strip_suffix('!') {
        Some(key) => (key.trim(), false, value.trim()),
        None => (key.trim(), true, value.strip_prefix('=').unwrap_or(value).trim()),
    })
}

#[cfg(test)]
mod tests;
