//! Reads the TOML file. No message repeats a line of it, since one may hold a token or a password.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use toml::{Spanned, Value};

use super::Given;

/// Hundreds of times what every setting together needs.
const MAX_BYTES: u64 = 256 << 10;
/// What the optional key `version` must be.
const VERSION: i64 = 1;
/// How alike two keys must be for one to be suggested for the other.
const ALIKE: f64 = 0.8;

/// A small text file, as any editor or shell saves it.
pub(crate) fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_BYTES {
        return Err(io::Error::other(format!("it is larger than {} KiB", MAX_BYTES >> 10)));
    }
    // This follows a byte order mark, to UTF-16 if need be.
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed || text.contains('\0') {
        return Err(io::Error::other("it is not UTF-8 text"));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

pub(super) fn read(path: &Path, keys: &[&str], skips_unknown: bool) -> Result<Vec<Given>, String> {
    let text = read_text(path).map_err(|error| {
        let hint = if error.kind() == io::ErrorKind::PermissionDenied { "; try sudo" } else { "" };
        format!("cannot read the settings in {path:?}: {error}{hint}")
    })?;
    let place = |offset: usize| {
        let line = 1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
        format!("{}, line {line}", path.display())
    };
    let table: BTreeMap<Spanned<String>, Value> = toml::from_str(&text).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        format!("{}: this is not TOML: {}", place(offset), error.message().trim())
    })?;
    let mut settings = Vec::new();
    for (key, value) in table {
        let (place, key) = (place(key.span().start), key.into_inner());
        if key == "version" {
            if value != Value::Integer(VERSION) {
                return Err(format!("{place}: this release reads only version = {VERSION}"));
            }
        } else if keys.contains(&key.as_str()) {
            let origin = format!("{place}: {key}");
            let values = values(&value).ok_or_else(|| {
                format!("{origin}: its value is nested too deeply; put quotes around a key that has dots")
            })?;
            settings.push(Given { key, values, origin });
        } else if !skips_unknown {
            return Err(format!("{place}: there is no setting {key:?}; {}", advice(&key, keys)));
        }
    }
    Ok(settings)
}

fn advice(key: &str, keys: &[&str]) -> String {
    let scored = keys.iter().map(|known| (strsim::jaro_winkler(&key.to_lowercase(), known), known));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)).filter(|(score, _)| *score >= ALIKE) {
        Some((_, near)) => format!("did you mean {near:?}?"),
        None => "the keys are the flags in --help, without their dashes in front".into(),
    }
}

/// A list gives its items, and a table gives `KEY=VALUE` for each of its rows.
fn values(value: &Value) -> Option<Vec<OsString>> {
    let row = |(key, value)| Some(format!("{key}={}", scalar(value)?).into());
    match value {
        Value::Array(items) => items.iter().map(|item| scalar(item).map(Into::into)).collect(),
        Value::Table(rows) => rows.iter().map(row).collect(),
        _ => Some(vec![scalar(value)?.into()]),
    }
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Integer(number) => Some(number.to_string()),
        // With its point, so that a label such as 2.0 does not become 2.
        Value::Float(number) => Some(format!("{number:?}")),
        Value::Boolean(truth) => Some(truth.to_string()),
        Value::Datetime(time) => Some(time.to_string()),
        Value::Array(_) | Value::Table(_) => None,
    }
}
