//! JSON, one value after another, with the line of each part.

use std::cell::Cell;
use std::{fmt, io};

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::ParseError;
use super::tree::{Budget, Node};
use crate::text::lookalike_hint;

pub(super) fn read(text: &str) -> Result<Vec<Node>, ParseError> {
    // Joined files that lack a final newline have the second one's byte order mark mid-line.
    let text = text.replace("}\u{feff}{", "}{");
    let line = Cell::new(1);
    let mut input =
        serde_json::Deserializer::from_reader(Counting { rest: text.as_bytes(), line: &line });
    let mut reader = Reader { line: &line, budget: Budget::default(), depth: 0, refusal: None };
    let mut nodes = Vec::new();
    loop {
        match (&mut reader).deserialize(&mut input) {
            Ok(node) => nodes.push(node),
            Err(error) => {
                return Err(reader.refusal.unwrap_or_else(|| syntax_error(&text, &error)));
            }
        }
        if input.end().is_ok() {
            return Ok(nodes);
        }
    }
}

fn syntax_error(text: &str, error: &serde_json::Error) -> ParseError {
    let message = error.to_string();
    let cause = message.split(" at line ").next().unwrap_or_default();
    let hint = lookalike_hint(text.lines().nth(error.line().saturating_sub(1)).unwrap_or_default());
    ParseError::at(
        error.line().max(1),
        format!("invalid JSON at column {}: {cause}{hint}", error.column()),
    )
}

/// serde_json tells no positions, but it reads a byte at a time, so its input can.
struct Counting<'a> {
    rest: &'a [u8],
    line: &'a Cell<usize>,
}

impl io::Read for Counting<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(slot) = buffer.first_mut() else { return Ok(0) };
        let Some(&byte) = self.rest.split_off_first() else { return Ok(0) };
        *slot = byte;
        self.line.set(self.line.get() + usize::from(byte == b'\n'));
        Ok(1)
    }
}

struct Reader<'a> {
    line: &'a Cell<usize>,
    budget: Budget,
    depth: usize,
    /// Why this reader, and not serde_json, stopped.
    refusal: Option<ParseError>,
}

impl Reader<'_> {
    fn obey<E: de::Error>(&mut self, outcome: Result<(), ParseError>) -> Result<(), E> {
        outcome.map_err(|refusal| E::custom(self.refusal.insert(refusal)))
    }

    fn node(&self, value: impl Into<Value>) -> Node {
        Node::new(value.into(), self.line.get())
    }
}

impl<'de> DeserializeSeed<'de> for &mut Reader<'_> {
    type Value = Node;

    fn deserialize<D: de::Deserializer<'de>>(self, input: D) -> Result<Node, D::Error> {
        let counted = self.budget.count(self.depth, self.line.get());
        self.obey(counted)?;
        self.depth += 1;
        let node = input.deserialize_any(&mut *self);
        self.depth -= 1;
        node
    }
}

macro_rules! scalars {
    ($($visit:ident: $type:ty),*) => {$(
        fn $visit<E>(self, value: $type) -> Result<Node, E> {
            Ok(self.node(value))
        }
    )*};
}

impl<'de> Visitor<'de> for &mut Reader<'_> {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a JSON value")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_str: &str);

    fn visit_f64<E>(self, value: f64) -> Result<Node, E> {
        Ok(self.node(super::scalar::number(value)))
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(self.node(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        let mut list = self.node(Value::Array(Vec::new()));
        while let Some(item) = items.next_element_seed(&mut *self)? {
            list.push(item);
        }
        Ok(list)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Node, A::Error> {
        let mut map = self.node(Map::new());
        while let Some(key) = entries.next_key()? {
            let line = self.line.get();
            let inserted = map.insert(key, line, entries.next_value_seed(&mut *self)?);
            self.obey(inserted)?;
        }
        Ok(map)
    }
}
