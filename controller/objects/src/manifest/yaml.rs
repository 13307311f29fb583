//! YAML, built from the parser's events so that lines are kept and limits apply as it goes.

use std::collections::HashMap;

use base64::Engine;
use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{Event, Options, Parser, ScalarStyle, ScanError, StrInput, Tag};

use super::scalar::{Plain, resolve};
use super::tree::{Budget, Node};
use super::{MAX_DEPTH, ParseError};
use crate::json::plain;
use crate::text::{CURLY_QUOTES, FALSE_SPACES, lookalike_hint, printable, quoted};

const TEMPLATE_HINT: &str =
    "; if `{{ }}` marks a template, render it first, as with `helm template`";

pub(super) fn read(text: &str) -> Result<Vec<Node>, ParseError> {
    let mut options = Options::default();
    options.set_emit_comments(false);
    // These two read block scalars as kubectl's parser does.
    options.block_scalar_eof_without_line_feed = true;
    options.block_scalar_indent_at_least_one = true;
    let parser = Parser::new_from_str_with_options(text, options);
    let mut reader = Reader { text, parser, anchors: HashMap::new(), budget: Budget::default() };
    let mut nodes = Vec::new();
    loop {
        match reader.next()? {
            (Event::StreamEnd { .. }, _) => return Ok(nodes),
            (Event::DocumentStart { .. }, _) => {
                reader.anchors.clear();
                nodes.push(reader.next_node(0)?);
            }
            _ => {}
        }
    }
}

struct Reader<'a> {
    text: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Node>,
    budget: Budget,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<(Event<'a>, usize), ParseError> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => Ok((event, span.start.line())),
            Some(Err(error)) => Err(syntax_error(self.text, &error)),
            None => Err(ParseError { line: None, message: "the YAML ends unexpectedly".into() }),
        }
    }

    fn next_node(&mut self, depth: usize) -> Result<Node, ParseError> {
        let (event, line) = self.next()?;
        self.node(&event, line, depth)
    }

    fn node(&mut self, event: &Event, line: usize, depth: usize) -> Result<Node, ParseError> {
        self.budget.count(depth, line)?;
        // The tag is not shown, since it may be a password.
        if event.tag().is_some_and(|tag| !is_known(tag)) {
            let message =
                "unknown YAML tag; put a value that starts with ! in quotes if it is text";
            return Err(ParseError::at(line, message));
        }
        let node = match event {
            Event::Scalar { value, style, .. } => Node::new(
                scalar(value, *style, event.tag()).map_err(|why| ParseError::at(line, why))?,
                line,
            ),
            Event::SequenceStart { .. } => self.list(line, depth + 1)?,
            Event::MappingStart { .. } => self.mapping(line, depth + 1)?,
            _ => {
                let anchored = event.alias_id().and_then(|id| self.anchors.get(&id));
                let anchored = anchored.ok_or_else(|| {
                    ParseError::at(line, "an alias may not be inside its own anchor")
                })?;
                return self.budget.copy(anchored, depth, line);
            }
        };
        if let Some(id) = event.anchor_id() {
            self.anchors.insert(id, self.budget.copy(&node, depth, line)?);
        }
        Ok(node)
    }

    fn list(&mut self, line: usize, depth: usize) -> Result<Node, ParseError> {
        let mut list = Node::new(Value::Array(Vec::new()), line);
        loop {
            match self.next()? {
                (Event::SequenceEnd { .. }, _) => return Ok(list),
                (event, line) => list.push(self.node(&event, line, depth)?),
            }
        }
    }

    fn mapping(&mut self, line: usize, depth: usize) -> Result<Node, ParseError> {
        let mut mapping = Node::new(Map::new().into(), line);
        let mut merged = Vec::new();
        loop {
            let (event, line) = self.next()?;
            if matches!(event, Event::MappingEnd { .. }) {
                break;
            }
            if matches!(event.scalar(), Some(("<<", ScalarStyle::Plain { .. }))) {
                let source = self.next_node(depth)?;
                let sources: Vec<_> = if source.value.is_array() {
                    source.into_items().collect()
                } else {
                    vec![source]
                };
                if !sources.iter().all(|source| source.value.is_object()) {
                    return Err(ParseError::at(
                        line,
                        "`<<` merges a mapping, or a list of mappings",
                    ));
                }
                merged.extend(sources);
            } else {
                let key = self.key(&event, line, depth)?;
                mapping.insert(key, line, self.next_node(depth)?)?;
            }
        }
        // The mapping's own keys win, and then those of the earlier source.
        merged.into_iter().for_each(|source| mapping.fill_from(source));
        Ok(mapping)
    }

    fn key(&mut self, event: &Event, line: usize, depth: usize) -> Result<String, ParseError> {
        let key = self.node(event, line, depth)?.value;
        let unquoted = matches!(event.scalar(), Some((_, ScalarStyle::Plain { .. })));
        let message = match key {
            Value::String(key)
                if unquoted && (key.contains(FALSE_SPACES) || key.starts_with(CURLY_QUOTES)) =>
            {
                format!("invalid key {}{}", quoted(&key), lookalike_hint(&key))
            }
            Value::Null => "a key is empty or null; put it in quotes if it is text".into(),
            Value::Array(_) | Value::Object(_) => {
                format!("a key must be text, not a list or a mapping{TEMPLATE_HINT}")
            }
            key => return Ok(plain(&key)),
        };
        Err(ParseError::at(line, message))
    }
}

fn standard_name(tag: &Tag) -> Option<String> {
    tag.suffix_in_namespace("tag:yaml.org,2002:").map(Into::into)
}

fn is_known(tag: &Tag) -> bool {
    let known = ["str", "int", "float", "bool", "null", "binary", "timestamp", "map", "seq"];
    standard_name(tag).is_some_and(|name| known.contains(&name.as_str()))
}

fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Value, String> {
    match tag.and_then(standard_name).as_deref() {
        Some("binary") => {
            let bytes = base64::engine::general_purpose::STANDARD
                .decode(text.replace(char::is_whitespace, ""));
            let text = bytes.ok().and_then(|bytes| String::from_utf8(bytes).ok());
            text.map(Value::from).ok_or_else(|| {
                "!!binary must be text in base64; use binaryData for other bytes".into()
            })
        }
        Some("str" | "timestamp") => Ok(text.into()),
        None if !matches!(style, ScalarStyle::Plain { .. }) => Ok(text.into()),
        _ => match resolve(text) {
            Plain::Text => Ok(text.into()),
            Plain::Other(value) => Ok(value),
            Plain::NotFinite => {
                Err(format!("{text} is not a number that an object can hold; put it in quotes"))
            }
        },
    }
}

fn syntax_error(text: &str, error: &ScanError) -> ParseError {
    let (line, cause) = (error.marker().line().max(1), error.info());
    if cause.contains("recursion limit") || cause.contains("nesting") {
        return ParseError::at(line, format!("nested deeper than the limit of {MAX_DEPTH} levels"));
    }
    // The parser often stumbles one line after the slip.
    let suspects = [line, line - 1]
        .map(|line| (line, line.checked_sub(1).and_then(|index| text.lines().nth(index))));
    let hinted = suspects.into_iter().find_map(|(line, source)| Some((line, slip(source?)?)));
    let hinted = hinted.or_else(|| {
        let comment = "; only `#` starts a comment, so remove this line";
        (text.starts_with("//") || text.starts_with("/*")).then_some((1, comment))
    });
    let general = if cause.contains("mapping values") {
        "; check the indentation, and put a value that contains `: ` in quotes"
    } else if cause.contains("plain scalar cannot start") {
        "; put the value in quotes"
    } else {
        ""
    };
    let (line, hint) = hinted.unwrap_or((line, general));
    ParseError::at(line, format!("invalid YAML: {}{hint}", printable(&cause)))
}

fn slip(line: &str) -> Option<&'static str> {
    if line.trim_start_matches(' ').starts_with('\t') {
        Some("; this line is indented with a tab, and YAML takes only spaces")
    } else if line.starts_with("```") {
        Some("; this line is a Markdown fence: remove it, and its partner")
    } else if line.contains("{{") {
        Some(TEMPLATE_HINT)
    } else {
        Some(lookalike_hint(line)).filter(|hint| !hint.is_empty())
    }
}
