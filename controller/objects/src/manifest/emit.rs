//! YAML in kubectl's layout: sorted keys, lists level with their key, and few quotes.

use serde_json::Value;

use super::scalar::{Plain, resolve};

/// YAML allows only short keys without the `? ` marker.
const MAX_SIMPLE_KEY_BYTES: usize = 128;

pub fn to_yaml(value: &Value) -> String {
    let mut out = String::new();
    write(&mut out, value, 0);
    out
}

/// Writes from where the cursor is, which counts as column `indent`, to the end of a line.
fn write(out: &mut String, value: &Value, indent: usize) {
    let margin = " ".repeat(indent);
    match value {
        Value::Object(entries) if !entries.is_empty() => {
            for (index, (key, value)) in entries.iter().enumerate() {
                out.push_str(if index == 0 { "" } else { &margin });
                match inline(key) {
                    key if key.len() > MAX_SIMPLE_KEY_BYTES => {
                        out.push_str(&format!("? {key}\n{margin}:"))
                    }
                    key => out.push_str(&format!("{key}:")),
                }
                let (gap, inner) = match value {
                    Value::Object(entries) if !entries.is_empty() => {
                        (format!("\n{margin}  "), indent + 2)
                    }
                    Value::Array(items) if !items.is_empty() => (format!("\n{margin}"), indent),
                    _ => (" ".into(), indent + 2),
                };
                out.push_str(&gap);
                write(out, value, inner);
            }
        }
        Value::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                out.push_str(if index == 0 { "" } else { &margin });
                out.push_str("- ");
                write(out, item, indent + 2);
            }
        }
        Value::String(text) if indent > 0 && fits_block(text) => block(out, text, &margin),
        Value::String(text) => out.push_str(&(inline(text) + "\n")),
        other => out.push_str(&format!("{other}\n")),
    }
}

/// Whether a character has to be an escape, for YAML's sake or the terminal's.
fn needs_escape(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

fn fits_block(text: &str) -> bool {
    text.contains('\n')
        && !text.trim_matches('\n').is_empty()
        && text.split('\n').all(|line| !line.ends_with(' ') && !line.contains(needs_escape))
}

fn block(out: &mut String, text: &str, margin: &str) {
    let indentation = if text.starts_with([' ', '\n']) { "2" } else { "" };
    let chomping = match text.strip_suffix('\n') {
        None => "-",
        Some(rest) if rest.ends_with('\n') => "+",
        Some(_) => "",
    };
    out.push_str(&format!("|{indentation}{chomping}\n"));
    for line in text.lines() {
        out.extend([if line.is_empty() { "" } else { margin }, line, "\n"]);
    }
}

fn inline(text: &str) -> String {
    if text.contains(needs_escape) || reads_as_another_type(text) {
        double_quoted(text)
    } else if reads_as_syntax(text) {
        format!("'{}'", text.replace('\'', "''"))
    } else {
        text.to_owned()
    }
}

/// Includes dates and `12:30`, which are text here but not to every reader of YAML 1.1.
fn reads_as_another_type(text: &str) -> bool {
    let digits = |part: &str| !part.is_empty() && part.chars().all(|c| c.is_ascii_digit());
    let date = text.get(..10).is_some_and(|start| {
        start.split('-').map(str::len).eq([4, 2, 2]) && start.split('-').all(digits)
    });
    let base_60 = text.contains(':') && text.split(':').all(digits);
    !matches!(resolve(text), Plain::Text) || date || base_60 || matches!(text, "<<" | "=")
}

fn reads_as_syntax(text: &str) -> bool {
    text.starts_with(|c| " ,[]{}#&*!|>'\"%@`".contains(c))
        || ["- ", "? ", "---", "..."].iter().any(|start| text.starts_with(start))
        || matches!(text, "-" | "?")
        || text.ends_with([' ', ':'])
        || text.contains(": ")
        || text.contains(" #")
        || !crate::text::lookalike_hint(text).is_empty()
}

fn double_quoted(text: &str) -> String {
    let mut out = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' | '\n' | '\r' | '\t' => out.extend(c.escape_default()),
            c if needs_escape(c) => out.push_str(&format!("\\u{:04X}", u32::from(c))),
            c => out.push(c),
        }
    }
    out + "\""
}
