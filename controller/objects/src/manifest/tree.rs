//! Values with the lines they came from, and the limits that both readers build them under.

use serde_json::Value;

use super::{MAX_ALIAS_BYTES, MAX_DEPTH, MAX_VALUES, ParseError};
use crate::text::quoted;

/// The line of a value, or of its key, and those of its parts. A list's items have empty keys.
#[derive(Clone, Debug)]
pub(super) struct Lines {
    pub line: usize,
    parts: Vec<(Box<str>, Lines)>,
}

impl Lines {
    pub(super) fn find(&self, field: &str) -> usize {
        // Keys may contain dots and brackets, so the path is matched against those that exist.
        let by_key =
            self.parts.iter().filter(|(key, _)| !key.is_empty()).filter_map(|(key, part)| {
                let rest = match field.strip_prefix('[') {
                    Some(inner) => inner.strip_prefix(&**key)?.strip_prefix(']')?,
                    None => field.strip_prefix('.').unwrap_or(field).strip_prefix(&**key)?,
                };
                (rest.is_empty() || rest.starts_with(['.', '['])).then_some((part, rest))
            });
        let by_index = || {
            let (index, rest) = field.strip_prefix('[')?.split_once(']')?;
            let (key, part) = self.parts.get(index.parse::<usize>().ok()?)?;
            key.is_empty().then_some((part, rest))
        };
        let part = by_key.min_by_key(|(_, rest)| rest.len()).or_else(by_index);
        part.map_or(self.line, |(part, rest)| part.find(rest))
    }

    pub(super) fn into_child(self, key: &str) -> Lines {
        let child = self.parts.into_iter().find(|(name, _)| &**name == key);
        child.map_or(Lines { line: self.line, parts: Vec::new() }, |(_, lines)| lines)
    }
}

#[derive(Clone)]
pub(super) struct Node {
    pub value: Value,
    pub lines: Lines,
}

impl Node {
    pub(super) fn new(value: Value, line: usize) -> Self {
        Self { value, lines: Lines { line, parts: Vec::new() } }
    }

    pub(super) fn push(&mut self, item: Node) {
        if let Value::Array(items) = &mut self.value {
            items.push(item.value);
            self.lines.parts.push((Box::default(), item.lines));
        }
    }

    pub(super) fn insert(
        &mut self,
        key: String,
        line: usize,
        entry: Node,
    ) -> Result<(), ParseError> {
        if self.value.get(&key).is_some() {
            let first = self.lines.find(&format!("[{key}]"));
            let hint = if matches!(key.as_str(), "apiVersion" | "kind") {
                "put a `---` line between two objects"
            } else {
                "remove one, or merge the two"
            };
            return Err(ParseError::at(
                line,
                format!("duplicate key {}, also on line {first}; {hint}", quoted(&key)),
            ));
        }
        if let Value::Object(entries) = &mut self.value {
            self.lines.parts.push((key.as_str().into(), Lines { line, ..entry.lines }));
            entries.insert(key, entry.value);
        }
        Ok(())
    }

    /// Takes the entries of `other` whose keys this mapping lacks.
    pub(super) fn fill_from(&mut self, mut other: Node) {
        let Value::Object(entries) = &mut self.value else { return };
        for (key, lines) in other.lines.parts {
            if let Some(value) = other.value.get_mut(&*key).filter(|_| !entries.contains_key(&*key))
            {
                entries.insert(key.to_string(), value.take());
                self.lines.parts.push((key, lines));
            }
        }
    }

    pub(super) fn into_items(self) -> impl Iterator<Item = Node> {
        let items = if let Value::Array(items) = self.value { items } else { Vec::new() };
        items.into_iter().zip(self.lines.parts).map(|(value, (_, lines))| Node { value, lines })
    }
}

/// What a copy of a value would cost.
#[derive(Clone, Copy, Default)]
pub(crate) struct Size {
    pub values: usize,
    pub bytes: usize,
    pub depth: usize,
}

impl Size {
    pub(crate) fn of(value: &Value) -> Self {
        let alone = Self { values: 1, bytes: value.as_str().map_or(0, str::len), depth: 0 };
        let add = |sum: Self, (key_bytes, part): (usize, &Value)| {
            let part = Self::of(part);
            let depth = sum.depth.max(part.depth + 1);
            Self {
                values: sum.values + part.values,
                bytes: sum.bytes + key_bytes + part.bytes,
                depth,
            }
        };
        match value {
            Value::Array(items) => items.iter().map(|item| (0, item)).fold(alone, add),
            Value::Object(entries) => {
                entries.iter().map(|(key, value)| (key.len(), value)).fold(alone, add)
            }
            _ => alone,
        }
    }
}

/// What one file has used of the limits so far.
#[derive(Default)]
pub(super) struct Budget {
    values: usize,
    copied_bytes: usize,
}

impl Budget {
    /// Counts one value that lies inside `depth` lists and mappings.
    pub(super) fn count(&mut self, depth: usize, line: usize) -> Result<(), ParseError> {
        self.values += 1;
        if depth > MAX_DEPTH {
            Err(ParseError::at(line, format!("nested deeper than the limit of {MAX_DEPTH} levels")))
        } else if self.values > MAX_VALUES {
            Err(ParseError::at(
                line,
                format!("more than the limit of {MAX_VALUES} values; split the file"),
            ))
        } else {
            Ok(())
        }
    }

    /// Copies a node for an anchor or an alias, if the limits allow it.
    pub(super) fn copy(
        &mut self,
        node: &Node,
        depth: usize,
        line: usize,
    ) -> Result<Node, ParseError> {
        let size = Size::of(&node.value);
        self.count(depth + size.depth, line)?;
        self.values += size.values;
        self.copied_bytes += size.bytes;
        if self.values > MAX_VALUES || self.copied_bytes > MAX_ALIAS_BYTES {
            let limit = format!("{MAX_VALUES} values or {} MiB", MAX_ALIAS_BYTES >> 20);
            return Err(ParseError::at(
                line,
                format!("aliases expand past the limit of {limit}; use fewer of them"),
            ));
        }
        Ok(node.clone())
    }
}
