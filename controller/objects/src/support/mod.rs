//! The promise that no field is silently ignored: each is honoured, warned about or refused.

mod rules;

use std::collections::HashMap;
use std::sync::LazyLock;

use skerry_protocol::edge::RESOURCE_PREFIX;

use self::rules::RULES;
use crate::json::plain;
use crate::problem::{Field, Report};
use crate::schema::Shape;
use crate::text::did_you_mean;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verdict {
    /// Acted on, and the rules for its own fields apply.
    Honoured,
    /// Kept as a whole: a record, or written by the server.
    Kept,
    Warned,
    Refused,
}

struct Rule {
    /// Names, separated by spaces.
    fields: &'static str,
    verdict: Verdict,
    /// The values that the rule is about; empty for all. The first rule that applies decides.
    only: &'static [&'static str],
    /// Values that pass quietly, since they ask for what Skerry does anyway.
    unless: &'static [&'static str],
    why: &'static str,
}

type Index = HashMap<(&'static str, &'static str), Vec<&'static Rule>>;

static INDEX: LazyLock<Index> = LazyLock::new(|| {
    let mut index = Index::new();
    for (types, rules) in RULES {
        for (owner, rule) in
            types.split_whitespace().flat_map(|owner| rules.iter().map(move |rule| (owner, rule)))
        {
            rule.fields
                .split_whitespace()
                .for_each(|field| index.entry((owner, field)).or_default().push(rule));
        }
    }
    index
});

/// A container's map of `limits` or `requests`, whose keys have rules as the fields of a struct do.
const RESOURCE_LIST: &str = "ResourceList";
const ANY_DEVICE: &str = "devices.skerry.dev/NAME";

pub(crate) fn check(shape: &Shape, field: &Field, report: &mut Report) {
    match shape {
        Shape::List(item) => field.items().for_each(|field| check(item, &field, report)),
        Shape::Struct(owner, _) => {
            for (name, shape) in field.keys().filter_map(|name| Some((name, shape.field(name)?))) {
                let field = field.get(name);
                if !judge(owner, name, &field, report) {
                    continue;
                }
                check(shape, &field, report);
                if *owner == "ResourceRequirements" {
                    for (name, entry) in field.entries() {
                        let name =
                            if name.starts_with(RESOURCE_PREFIX) { ANY_DEVICE } else { name };
                        judge(RESOURCE_LIST, name, &entry, report);
                    }
                }
            }
        }
        _ => {}
    }
}

/// Reports on one field, and returns whether its own fields are to be judged.
fn judge(owner: &'static str, name: &str, field: &Field, report: &mut Report) -> bool {
    let is_one_of =
        |values: &[&str]| !values.is_empty() && values.contains(&plain(field.value).as_str());
    let index: &HashMap<(&str, &str), _> = &INDEX;
    let mut rules = index.get(&(owner, name)).into_iter().flatten();
    let Some(rule) = rules.find(|rule| rule.only.is_empty() || is_one_of(rule.only)) else {
        let hint = if owner == RESOURCE_LIST && name.contains('/') {
            format!("; a device of the agent's is {ANY_DEVICE}")
        } else if owner == RESOURCE_LIST {
            did_you_mean(name, ["cpu", "memory"])
        } else {
            String::new()
        };
        report.error(&field.path, format!("Skerry does not support this field: remove it{hint}"));
        return false;
    };
    match rule.verdict {
        _ if is_one_of(rule.unless) => {}
        Verdict::Honoured => return true,
        Verdict::Kept => {}
        Verdict::Warned => {
            report.warn(&field.path, format!("has no effect in Skerry: {}", rule.why))
        }
        Verdict::Refused if rule.unless.is_empty() && rule.only.is_empty() => {
            report.error(&field.path, format!("Skerry does not support this field: {}", rule.why));
        }
        Verdict::Refused => {
            report.error(&field.path, format!("Skerry does not support this value: {}", rule.why))
        }
    }
    false
}

#[cfg(test)]
mod tests;
