//! What is wrong with one field, and a cursor that knows the field's path.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::json::{list, plain, text};
use crate::text::{did_you_mean, lookalike_hint, printable, quoted};

/// Nobody reads more, and a reply has to stay small whatever the request held.
pub(crate) const MAX_PROBLEMS: usize = 50;
/// Longer than any valid key, so only the path of an invalid one is ever cut.
const MAX_FIELD_BYTES: usize = 512;

/// An error or a warning about one field of an object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    /// As Kubernetes writes it: `spec.containers[0].name`. Empty for the whole object.
    #[serde(default)]
    pub field: String,
    #[serde(default)]
    pub message: String,
}

impl Problem {
    pub fn new(field: impl Into<String>, message: impl Into<String>) -> Self {
        let mut field = field.into();
        field.truncate(field.floor_char_boundary(MAX_FIELD_BYTES));
        Self { field, message: message.into() }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.field.is_empty() {
            write!(f, "{}: ", printable(&self.field))?;
        }
        f.write_str(&printable(&self.message))
    }
}

impl std::error::Error for Problem {}

pub(crate) fn child_path(parent: &str, name: &str) -> String {
    if parent.is_empty() { name.to_owned() } else { format!("{parent}.{name}") }
}

/// A place in an object. An absent field reads as null, so lookups chain.
#[derive(Clone)]
pub(crate) struct Field<'a> {
    pub value: &'a Value,
    pub path: String,
}

impl<'a> Field<'a> {
    pub(crate) fn root(value: &'a Value) -> Self {
        Self { value, path: String::new() }
    }

    pub(crate) fn get(&self, name: &str) -> Self {
        Self { value: &self.value[name], path: child_path(&self.path, name) }
    }

    /// The named field, if it is there.
    pub(crate) fn find(&self, name: &str) -> Option<Self> {
        self.value.get(name).map(|_| self.get(name))
    }

    /// The entry of a map of users' keys, whose path is written in brackets.
    pub(crate) fn entry(&self, key: &str) -> Self {
        Self { value: &self.value[key], path: format!("{}[{key}]", self.path) }
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = (&'a str, Self)> + use<'a> {
        let map = self.clone();
        self.keys().map(move |key| (key, map.entry(key)))
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.value.as_object().into_iter().flat_map(|map| map.keys().map(String::as_str))
    }

    pub(crate) fn items(&self) -> impl Iterator<Item = Self> + use<'a> {
        let path = self.path.clone();
        let items = list(self.value).iter().enumerate();
        items.map(move |(index, value)| Self { value, path: format!("{path}[{index}]") })
    }

    pub(crate) fn is_set(&self) -> bool {
        !self.value.is_null()
    }

    pub(crate) fn text(&self) -> &'a str {
        text(self.value)
    }
}

/// The errors and warnings of one pass over an object, in Kubernetes' phrases.
#[derive(Default)]
pub(crate) struct Report {
    pub errors: Vec<Problem>,
    pub warnings: Vec<Problem>,
}

/// Keeps only the first problem of a field, since later ones tend to follow from it.
fn record(problems: &mut Vec<Problem>, path: &str, message: String) {
    if problems.len() < MAX_PROBLEMS && problems.iter().all(|problem| problem.field != path) {
        problems.push(Problem::new(path, message));
    }
}

impl Report {
    pub(crate) fn is_full(&self) -> bool {
        self.errors.len() >= MAX_PROBLEMS
    }

    pub(crate) fn takes_warnings(&self) -> bool {
        self.warnings.len() < MAX_PROBLEMS
    }

    pub(crate) fn error(&mut self, path: &str, message: impl Into<String>) {
        record(&mut self.errors, path, message.into());
    }

    pub(crate) fn warn(&mut self, path: &str, message: impl Into<String>) {
        record(&mut self.warnings, path, message.into());
    }

    pub(crate) fn invalid(&mut self, field: &Field, why: impl fmt::Display) {
        let shown = match field.value {
            Value::String(text) => format!("{}: ", quoted(text)),
            Value::Number(_) | Value::Bool(_) => format!("{}: ", field.value),
            _ => String::new(),
        };
        let hint = lookalike_hint(field.text());
        self.error(&field.path, format!("Invalid value: {shown}{why}{hint}"));
    }

    pub(crate) fn forbidden(&mut self, field: &Field, why: impl fmt::Display) {
        self.error(&field.path, format!("Forbidden: {why}"));
    }

    pub(crate) fn missing(&mut self, field: &Field, why: impl fmt::Display) {
        self.error(&field.path, format!("Required value: {why}"));
    }

    pub(crate) fn duplicate(&mut self, field: &Field) {
        self.error(&field.path, format!("Duplicate value: {}", quoted(&plain(field.value))));
    }

    /// Whether the field is there; an error if not.
    pub(crate) fn require(&mut self, field: &Field) -> bool {
        if !field.is_set() {
            self.error(&field.path, "Required value");
        }
        field.is_set()
    }

    /// Holds a string, if it is there, to a rule.
    pub(crate) fn check(&mut self, field: &Field, rule: crate::names::Rule) {
        if let Some(Err(why)) = field.value.as_str().map(rule) {
            self.invalid(field, why);
        }
    }

    /// Holds a string that must be there to a rule.
    pub(crate) fn demand(&mut self, field: &Field, rule: crate::names::Rule) {
        self.require(field);
        self.check(field, rule);
    }

    /// Holds the key of a map's entry to a rule, without showing the entry's value.
    pub(crate) fn check_key(&mut self, entry: &Field, key: &str, rule: crate::names::Rule) {
        self.check(&Field { value: &key.into(), path: entry.path.clone() }, rule);
    }

    pub(crate) fn one_of(&mut self, field: &Field, allowed: &[&str]) {
        if field.is_set() && !allowed.contains(&field.text()) {
            let (found, hint) =
                (quoted(field.text()), did_you_mean(field.text(), allowed.iter().copied()));
            let allowed = allowed.join(", ");
            self.error(
                &field.path,
                format!("Unsupported value: {found}: supported values: {allowed}{hint}"),
            );
        }
    }

    /// One of these must be there.
    pub(crate) fn choose(&mut self, field: &Field, allowed: &[&str]) {
        self.require(field);
        self.one_of(field, allowed);
    }

    pub(crate) fn at_least(&mut self, field: &Field, least: i64) {
        if field.value.as_i64().is_some_and(|number| number < least) {
            self.invalid(field, format_args!("must be greater than or equal to {least}"));
        }
    }

    pub(crate) fn at_most_items(&mut self, field: &Field, most: usize) {
        let count = list(field.value).len();
        if count > most {
            self.error(&field.path, format!("Too many: {count}: must have at most {most} items"));
        }
    }

    pub(crate) fn between(&mut self, field: &Field, least: i64, most: i64) {
        if field.value.as_i64().is_some_and(|number| number < least || number > most) {
            self.invalid(field, format_args!("must be between {least} and {most}, inclusive"));
        }
    }

    /// Demands exactly one field of a union, apart from those in `beside`.
    pub(crate) fn exactly_one(&mut self, union: &Field, beside: &[&str], choices: &str) {
        let mut given = union.keys().filter(|key| !beside.contains(key));
        match (given.next(), given.next()) {
            (None, _) => self.missing(union, format_args!("must specify one of {choices}")),
            (Some(first), Some(second)) => {
                self.forbidden(
                    &union.get(second),
                    format_args!("may not be given together with {first}"),
                );
            }
            (Some(_), None) => {}
        }
    }
}
