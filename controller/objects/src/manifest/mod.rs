//! Reading manifests as people save them, and printing objects as kubectl does.

mod emit;
mod encoding;
mod json;
mod scalar;
mod tree;
mod yaml;

use std::fmt;

use serde_json::Value;

pub use self::emit::to_yaml;
pub use self::encoding::to_text;
pub(crate) use self::tree::Size;
use self::tree::{Lines, Node};
use crate::json::text;
use crate::text::lookalike_hint;

/// The size of one file, which is also Kubernetes' limit on a request.
pub const MAX_BYTES: usize = 3 * 1024 * 1024;
/// Objects in one file. Each costs the controller a write.
pub const MAX_DOCUMENTS: usize = 5000;
/// Levels of lists and mappings. Real objects reach about 20, and code here recurses on them.
pub const MAX_DEPTH: usize = 64;
/// Values in one file. Each takes about 150 bytes of memory, however short it is in the file.
pub const MAX_VALUES: usize = 200_000;
/// Text that anchors and aliases may copy in one file. Their copies count as values too.
pub const MAX_ALIAS_BYTES: usize = MAX_BYTES;

/// One object of a file.
#[derive(Clone, Debug)]
pub struct Document {
    pub value: Value,
    lines: Lines,
}

impl Document {
    /// The line, from 1, of a [`crate::Problem`]'s field, or of its nearest parent in the file.
    pub fn line_of(&self, field: &str) -> usize {
        self.lines.find(field)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParseError {
    pub line: Option<usize>,
    pub message: String,
}

impl ParseError {
    fn at(line: usize, message: impl Into<String>) -> Self {
        Self { line: Some(line), message: message.into() }
    }
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.line.iter().try_for_each(|line| write!(f, "line {line}: "))?;
        f.write_str(&self.message)
    }
}

impl std::error::Error for ParseError {}

/// Reads the objects of a YAML or JSON file, in order. Empty documents yield nothing, and a List
/// yields its items.
pub fn parse(bytes: &[u8]) -> Result<Vec<Document>, ParseError> {
    let mut documents = Vec::new();
    for node in filled_nodes(bytes)? {
        flatten(node, &mut documents)?;
    }
    Ok(documents)
}

/// Reads one value of any shape, such as a patch.
pub fn parse_value(bytes: &[u8]) -> Result<Value, ParseError> {
    let mut nodes = filled_nodes(bytes)?;
    match (nodes.next(), nodes.next()) {
        (Some(node), None) => Ok(node.value),
        (_, Some(second)) => Err(ParseError::at(second.lines.line, "expected only one document")),
        (None, None) => Err(ParseError { line: None, message: "it is empty".into() }),
    }
}

fn filled_nodes(bytes: &[u8]) -> Result<impl Iterator<Item = Node>, ParseError> {
    if bytes.len() > MAX_BYTES {
        let message = format!(
            "the manifest is over the limit of {} MiB; split it into several files",
            MAX_BYTES >> 20
        );
        return Err(ParseError { line: None, message });
    }
    Ok(nodes(&encoding::to_text(bytes)?)?.into_iter().filter(|node| !node.value.is_null()))
}

fn nodes(text: &str) -> Result<Vec<Node>, ParseError> {
    let Some(body) = text.trim_start().strip_prefix('{') else { return yaml::read(text) };
    // YAML can start with a brace too. If neither reader takes the text, the one that it
    // looks meant for explains why.
    let looks_like_json = body.trim_start().starts_with('"') && !text.contains("\n---");
    json::read(text).or_else(|not_json| {
        yaml::read(text).map_err(|not_yaml| if looks_like_json { not_json } else { not_yaml })
    })
}

fn flatten(node: Node, documents: &mut Vec<Document>) -> Result<(), ParseError> {
    let Node { mut value, lines } = node;
    if !value.is_object() {
        let found = if value.is_array() {
            "a list; separate objects with `---`, or put them under `items` in a `kind: List`"
        } else {
            "plain text"
        };
        let hint = lookalike_hint(text(&value));
        let message =
            format!("expected an object with apiVersion, kind and metadata, found {found}{hint}");
        return Err(ParseError::at(lines.line, message));
    }
    let item_kind = text(&value["kind"]).strip_suffix("List").map(str::to_owned);
    let Some(item_kind) = item_kind.filter(|_| value.get("items").is_some()) else {
        if documents.len() == MAX_DOCUMENTS {
            let message = format!(
                "more than the limit of {MAX_DOCUMENTS} objects; split them into several files"
            );
            return Err(ParseError::at(lines.line, message));
        }
        documents.push(Document { value, lines });
        return Ok(());
    };
    let items = Node { value: value["items"].take(), lines: lines.into_child("items") };
    if !items.value.is_array() && !items.value.is_null() {
        return Err(ParseError::at(
            items.lines.line,
            "items: expected a list; start each item with `- `",
        ));
    }
    for mut item in items.into_items() {
        // The items of a PodList, as a server sends it, do not repeat what they are.
        if let Some(fields) = item.value.as_object_mut().filter(|_| !item_kind.is_empty()) {
            fields.entry("kind").or_insert_with(|| item_kind.as_str().into());
            fields.entry("apiVersion").or_insert_with(|| value["apiVersion"].clone());
        }
        flatten(item, documents)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests;
