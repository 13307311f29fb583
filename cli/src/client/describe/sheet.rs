//! The layout of a description: keys with aligned values, sections and tables.

use serde_json::Value;
use skerry_objects::printable;

use crate::json::{entries, plain};
use crate::output::Columns;

const INDENT: &str = "  ";
const NONE: &str = "<none>";

#[derive(Default)]
pub(super) struct Sheet {
    entries: Vec<Entry>,
}

enum Entry {
    Values(String, Vec<String>),
    Section(String, Sheet),
    Text(String),
}

impl Sheet {
    /// One value a line, or `<none>`.
    pub(super) fn lines(&mut self, key: &str, values: impl IntoIterator<Item = String>) {
        let mut values: Vec<_> = values.into_iter().filter(|value| !value.is_empty()).collect();
        if values.is_empty() {
            values.push(NONE.to_owned());
        }
        let lines = values.iter().flat_map(|value| value.lines()).map(str::to_owned).collect();
        self.entries.push(Entry::Values(key.to_owned(), lines));
    }

    pub(super) fn put(&mut self, key: &str, value: impl ToString) {
        self.lines(key, [value.to_string()]);
    }

    pub(super) fn section(&mut self, key: &str, fill: impl FnOnce(&mut Sheet)) {
        let mut inner = Sheet::default();
        fill(&mut inner);
        if inner.entries.is_empty() {
            self.put(key, NONE);
        } else {
            self.entries.push(Entry::Section(key.to_owned(), inner));
        }
    }

    pub(super) fn table(
        &mut self,
        key: &str,
        heading: &[&str],
        rows: impl Iterator<Item = Vec<String>>,
    ) {
        let rule = heading.iter().map(|word| "-".repeat(word.len())).collect();
        let heading = heading.iter().map(|word| (*word).to_owned()).collect();
        let rows: Vec<Vec<String>> = [heading, rule].into_iter().chain(rows).collect();
        self.section(key, |sheet| {
            if rows.len() > 2 {
                sheet.entries.push(Entry::Text(Columns::default().render(&rows)));
            }
        });
    }

    /// Any value, laid out by its shape. One that is absent adds nothing.
    pub(super) fn any(&mut self, key: &str, value: &Value) {
        match value {
            Value::Null => {}
            Value::Object(_) => self.section(key, |sheet| sheet.fields(value, &[])),
            Value::Array(items) if items.iter().any(Value::is_object) => {
                self.section(key, |sheet| items.iter().for_each(|item| sheet.fields(item, &[])));
            }
            Value::Array(items) => self.lines(key, items.iter().map(plain)),
            _ => self.put(key, plain(value)),
        }
    }

    /// The fields of an object, apart from those in `shown`.
    pub(super) fn fields(&mut self, object: &Value, shown: &[&str]) {
        for (name, value) in entries(object).filter(|(name, _)| !shown.contains(&name.as_str())) {
            match name.as_str() {
                "matchLabels" => self.map(&heading(name), value),
                _ => self.any(&heading(name), value),
            }
        }
    }

    /// `key: Name`, with the fields of `object` beneath it.
    pub(super) fn tagged(&mut self, key: &str, name: &str, object: &Value) {
        self.put(key, heading(name));
        let mut inner = Sheet::default();
        inner.fields(object, &[]);
        self.entries.push(Entry::Text(indented(&inner)));
    }

    /// A map whose keys are the user's, and are shown as they are.
    pub(super) fn map(&mut self, key: &str, map: &Value) {
        self.section(key, |sheet| entries(map).for_each(|(key, value)| sheet.any(key, value)));
    }

    pub(super) fn render(&self) -> String {
        let label = |key: &str| format!("{}:", printable(key));
        let keys = self.entries.iter().filter_map(|entry| match entry {
            Entry::Values(key, _) => Some(label(key).chars().count()),
            _ => None,
        });
        let width = keys.max().unwrap_or_default();
        let mut lines = Vec::new();
        for entry in &self.entries {
            match entry {
                Entry::Values(key, values) => {
                    let mut label = label(key);
                    for value in values {
                        let label = std::mem::take(&mut label);
                        let gap = " ".repeat(width - label.chars().count());
                        lines.push(format!(
                            "{label}{gap}  {}",
                            printable(&value.replace('\t', "    "))
                        ));
                    }
                }
                Entry::Section(key, inner) => {
                    lines.push(label(key));
                    lines.extend(indented(inner).lines().map(str::to_owned));
                }
                Entry::Text(text) => lines.extend(text.lines().map(str::to_owned)),
            }
        }
        lines.iter().flat_map(|line| [line.trim_end(), "\n"]).collect()
    }
}

fn indented(sheet: &Sheet) -> String {
    sheet.render().lines().flat_map(|line| [INDENT, line, "\n"]).collect()
}

/// `clusterIP` as `Cluster IP`.
fn heading(field: &str) -> String {
    if !field.chars().all(|c| c.is_ascii_alphanumeric()) {
        return field.to_owned();
    }
    let (mut out, mut previous) = (String::new(), None::<char>);
    for c in field.chars() {
        if c.is_ascii_uppercase() && previous.is_some_and(|previous| previous.is_ascii_lowercase())
        {
            out.push(' ');
        }
        out.push(if previous.is_none() { c.to_ascii_uppercase() } else { c });
        previous = Some(c);
    }
    out
}
