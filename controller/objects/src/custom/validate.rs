//! Holds a custom object to its OpenAPI schema.

use std::collections::{HashMap, HashSet};

use regex::{Regex, RegexBuilder};
use serde_json::Value;

use super::{EMBEDDED, INT_OR_STRING, LIST_KEYS, LIST_TYPE, formats, property};
use crate::json::{list, plain, text};
use crate::manifest::MAX_VALUES;
use crate::problem::{Field, Report};
use crate::text::quoted;

/// `anyOf` and its kin multiply the work, which is done on the controller's one thread.
const MAX_STEPS: usize = 5 * MAX_VALUES;
/// Enough for a Unicode class repeated a few dozen times.
const MAX_PATTERN_BYTES: usize = 4 << 20;

pub(super) fn compile(pattern: &str) -> Result<Regex, regex::Error> {
    // In Go, whose patterns these are, the classes are ASCII. That also keeps them small.
    let mut ascii = String::new();
    let mut chars = pattern.chars();
    while let Some(c) = chars.next() {
        match (c, if c == '\\' { chars.next() } else { None }) {
            (_, Some('d')) => ascii.push_str("[0-9]"),
            (_, Some('w')) => ascii.push_str("[0-9A-Za-z_]"),
            (_, Some(literal @ ('<' | '>'))) => ascii.push(literal),
            (_, escaped) => ascii.extend([c].into_iter().chain(escaped)),
        }
    }
    RegexBuilder::new(&ascii).size_limit(MAX_PATTERN_BYTES).build()
}

/// What is as it was in `old` passes, so that a stricter schema does not freeze older objects.
pub(crate) fn check(schema: &Value, object: &Field, old: Option<&Value>, report: &mut Report) {
    let mut validator = Validator::default();
    validator.value(schema, object, old, report);
    if validator.steps > MAX_STEPS {
        report.error(&object.path, "Too long: the object takes too much work to validate");
    }
}

#[derive(Default)]
struct Validator<'s> {
    patterns: HashMap<&'s str, Option<Regex>>,
    steps: usize,
}

impl<'s> Validator<'s> {
    fn value(
        &mut self,
        schema: &'s Value,
        field: &Field,
        old: Option<&Value>,
        report: &mut Report,
    ) {
        self.steps += 1;
        let excused = old == Some(field.value) || (!field.is_set() && schema["nullable"] == true);
        if excused || report.is_full() || self.steps > MAX_STEPS {
            return;
        }
        if let Some(wanted) = wrong_type(schema, field.value) {
            return report.invalid(field, format_args!("must be of type {wanted}"));
        }
        if let Some(allowed) = schema["enum"].as_array().filter(|all| !all.contains(field.value)) {
            let allowed = allowed.iter().map(Value::to_string).collect::<Vec<_>>().join(", ");
            let found = quoted(&plain(field.value));
            report.error(
                &field.path,
                format!("Unsupported value: {found}: supported values: {allowed}"),
            );
        }
        match field.value {
            Value::Number(number) => bounds(schema, field, number.as_f64().unwrap_or(0.0), report),
            Value::String(string) => self.string(schema, field, string, report),
            Value::Array(_) => self.items(schema, field, old, report),
            Value::Object(_) => self.fields(schema, field, old, report),
            Value::Null | Value::Bool(_) => {}
        }
        self.combinations(schema, field, report);
    }

    fn string(&mut self, schema: &'s Value, field: &Field, string: &str, report: &mut Report) {
        count(schema, field, "Length", string.chars().count(), report);
        if let Some(pattern) = schema["pattern"].as_str() {
            self.steps += string.len() / 16;
            let compiled = self.patterns.entry(pattern).or_insert_with(|| compile(pattern).ok());
            if !compiled.as_ref().is_some_and(|regex| regex.is_match(string)) {
                report.invalid(field, format_args!("should match '{pattern}'"));
            }
        }
        let format = text(&schema["format"]);
        if !formats::holds(format, string) {
            report.invalid(field, format_args!("must be of type {format}"));
        }
    }

    fn items(
        &mut self,
        schema: &'s Value,
        field: &Field,
        old: Option<&Value>,
        report: &mut Report,
    ) {
        count(schema, field, "Items", list(field.value).len(), report);
        let before = items_by_identity(schema, old);
        let mut seen = HashSet::new();
        for item in field.items() {
            let identity = identity(schema, item.value);
            let old = identity.as_ref().and_then(|identity| before.get(identity).copied());
            if identity.is_some_and(|identity| !seen.insert(identity)) {
                report.duplicate(&item);
            }
            self.value(&schema["items"], &item, old, report);
        }
    }

    fn fields(
        &mut self,
        schema: &'s Value,
        field: &Field,
        old: Option<&Value>,
        report: &mut Report,
    ) {
        count(schema, field, "Properties", field.keys().count(), report);
        let header = ["apiVersion", "kind"].into_iter().filter(|_| schema[EMBEDDED] == true);
        for name in list(&schema["required"]).iter().map(text).chain(header) {
            self.steps += 1;
            if field.value.get(name).is_none() {
                report.require(&field.get(name));
            }
        }
        for name in field.keys() {
            if let Some(inner) = property(schema, name) {
                self.value(inner, &field.get(name), old.and_then(|old| old.get(name)), report);
            }
        }
    }

    fn combinations(&mut self, schema: &'s Value, field: &Field, report: &mut Report) {
        for part in list(&schema["allOf"]) {
            self.value(part, field, None, report);
        }
        let mut passing = |parts: &'s [Value]| {
            let passes = |part: &&'s Value| {
                let mut trial = Report::default();
                self.value(part, field, None, &mut trial);
                trial.errors.is_empty()
            };
            (!parts.is_empty()).then(|| parts.iter().filter(passes).count())
        };
        if passing(list(&schema["anyOf"])) == Some(0) {
            report.invalid(field, "must validate at least one schema (anyOf)");
        }
        if passing(list(&schema["oneOf"])).is_some_and(|count| count != 1) {
            report.invalid(field, "must validate one and only one schema (oneOf)");
        }
        if passing(schema.get("not").map_or(&[], std::slice::from_ref)) == Some(1) {
            report.invalid(field, "must not validate the schema (not)");
        }
    }
}

pub(super) fn items_by_identity<'v>(
    schema: &Value,
    items: Option<&'v Value>,
) -> HashMap<Vec<&'v Value>, &'v Value> {
    let items = items.map_or(&[][..], list).iter();
    items.filter_map(|item| Some((identity(schema, item)?, item))).collect()
}

/// What tells an item from the others of a list that is a set or a map.
pub(super) fn identity<'v>(schema: &Value, item: &'v Value) -> Option<Vec<&'v Value>> {
    match text(&schema[LIST_TYPE]) {
        "set" => Some(vec![item]),
        "map" => Some(list(&schema[LIST_KEYS]).iter().map(|key| &item[text(key)]).collect()),
        _ => None,
    }
}

/// The type that the value should have had.
fn wrong_type<'s>(schema: &'s Value, value: &Value) -> Option<&'s str> {
    let whole = value.as_f64().is_some_and(|number| number.fract() == 0.0);
    let wanted =
        if schema[INT_OR_STRING] == true { "integer or string" } else { text(&schema["type"]) };
    let fits = match wanted {
        "object" => value.is_object(),
        "array" => value.is_array(),
        "string" => value.is_string(),
        "boolean" => value.is_boolean(),
        "number" => value.is_number(),
        "integer" => whole,
        "integer or string" => whole || value.is_string(),
        _ => true,
    };
    (!fits).then_some(wanted)
}

fn bounds(schema: &Value, field: &Field, number: f64, report: &mut Report) {
    for (keyword, exclusive, side, sign) in [
        ("minimum", "exclusiveMinimum", "greater", 1.0),
        ("maximum", "exclusiveMaximum", "less", -1.0),
    ] {
        let Some(limit) = schema[keyword].as_f64() else { continue };
        let (margin, exclusive) = ((number - limit) * sign, schema[exclusive] == true);
        if margin < 0.0 || (exclusive && margin == 0.0) {
            let or_equal = if exclusive { "" } else { " or equal to" };
            report.invalid(field, format_args!("should be {side} than{or_equal} {limit}"));
        }
    }
    if let Some(step) = schema["multipleOf"].as_f64() {
        // 0.3 is not quite three times 0.1.
        const SLACK: f64 = 1e-9;
        if (number / step - (number / step).round()).abs() > SLACK {
            report.invalid(field, format_args!("should be a multiple of {step}"));
        }
    }
    if schema["format"] == "int32" && !(f64::from(i32::MIN)..=f64::from(i32::MAX)).contains(&number)
    {
        report.invalid(field, "must be of type int32");
    }
}

/// Checks `minLength` and `maxLength`, or the like for `Items` or `Properties`.
fn count(schema: &Value, field: &Field, what: &str, found: usize, report: &mut Report) {
    let limit = |end: &str| schema[format!("{end}{what}")].as_u64();
    let (excess, unit) = match what {
        "Length" => ("Too long", "characters"),
        "Items" => ("Too many", "items"),
        _ => ("Too many", "properties"),
    };
    if let Some(most) = limit("max").filter(|most| found as u64 > *most) {
        report.error(&field.path, format!("{excess}: may not have more than {most} {unit}"));
    }
    if let Some(least) = limit("min").filter(|least| (found as u64) < *least) {
        report.invalid(field, format_args!("should have at least {least} {unit}"));
    }
}
