use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde_json::Value;

use super::{SelectorError, comparison, string_map};
use crate::json::{list, text};
use crate::names;

/// Terms that must all hold. With none, it selects everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct LabelSelector {
    terms: BTreeSet<(String, Test)>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Test {
    In(BTreeSet<String>),
    NotIn(BTreeSet<String>),
    Exists,
    Absent,
    Above(i64),
    Below(i64),
    /// Stands for an expression that makes no sense, which must not widen the selection.
    Never,
}

impl LabelSelector {
    /// Reads kubectl's `-l` syntax: `app=web,tier in (a,b),!canary`.
    pub fn parse(selector: &str) -> Result<Self, SelectorError> {
        if selector.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut in_set = false;
        let between_terms = |c| {
            in_set = c == '(' || (in_set && c != ')');
            c == ',' && !in_set
        };
        let terms = selector
            .split(between_terms)
            .map(|term| parse_term(term.trim()).map_err(|why| SelectorError::new(selector, why)));
        Ok(Self { terms: terms.collect::<Result<_, _>>()? })
    }

    /// Reads `matchLabels` and `matchExpressions`. An unknown operator matches nothing.
    pub fn from_value(selector: &Value) -> Self {
        let mut all = Self::from_map(&string_map(&selector["matchLabels"]));
        all.terms.extend(list(&selector["matchExpressions"]).iter().map(|expression| {
            let values =
                list(&expression["values"]).iter().map(|value| text(value).to_owned()).collect();
            let test = match text(&expression["operator"]) {
                "In" => Test::In(values),
                "NotIn" => Test::NotIn(values),
                "Exists" => Test::Exists,
                "DoesNotExist" => Test::Absent,
                _ => Test::Never,
            };
            (text(&expression["key"]).to_owned(), test)
        }));
        all
    }

    pub fn from_map(labels: &BTreeMap<String, String>) -> Self {
        Self {
            terms: labels
                .iter()
                .map(|(key, value)| (key.clone(), Test::In([value.clone()].into())))
                .collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.terms.is_empty()
    }

    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.terms.iter().all(|(key, test)| {
            let label = labels.get(key);
            let number = || label.and_then(|label| label.parse::<i64>().ok());
            match test {
                Test::In(values) => label.is_some_and(|label| values.contains(label)),
                Test::NotIn(values) => label.is_none_or(|label| !values.contains(label)),
                Test::Exists => label.is_some(),
                Test::Absent => label.is_none(),
                Test::Above(bound) => number().is_some_and(|number| number > *bound),
                Test::Below(bound) => number().is_some_and(|number| number < *bound),
                Test::Never => false,
            }
        })
    }
}

fn parse_term(term: &str) -> Result<(String, Test), &'static str> {
    const FORMS: &str = "write key=value, key!=value, key, !key, key in (a,b) or key notin (a,b)";
    let checked = |value: &str| names::label_value(value.trim()).map(|()| value.trim().to_owned());
    let bound =
        |number: &str| number.trim().parse().map_err(|_| "'<' and '>' compare with a whole number");
    let (key, test) = if let Some((head, set)) = term.split_once('(') {
        let values = set
            .strip_suffix(')')
            .ok_or(FORMS)?
            .split(',')
            .map(checked)
            .collect::<Result<_, _>>()?;
        match head.trim_end().rsplit_once(char::is_whitespace) {
            Some((key, "in")) => (key, Test::In(values)),
            Some((key, "notin")) => (key, Test::NotIn(values)),
            _ => return Err(FORMS),
        }
    } else if let Some((key, equal, value)) = comparison(term) {
        let values = [checked(value)?].into();
        (key, if equal { Test::In(values) } else { Test::NotIn(values) })
    } else if let Some((key, number)) = term.split_once('>') {
        (key, Test::Above(bound(number)?))
    } else if let Some((key, number)) = term.split_once('<') {
        (key, Test::Below(bound(number)?))
    } else {
        term.strip_prefix('!').map_or((term, Test::Exists), |key| (key, Test::Absent))
    };
    let key = key.trim();
    if key.is_empty() || key.contains([' ', ':']) {
        return Err(FORMS);
    }
    names::label_key(key)?;
    Ok((key.to_owned(), test))
}

impl fmt::Display for LabelSelector {
    /// The syntax that [`Self::parse`] reads.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let joined =
            |values: &BTreeSet<String>| Vec::from_iter(values.iter().map(String::as_str)).join(",");
        let terms = self.terms.iter().map(|(key, test)| match test {
            Test::In(values) if values.len() == 1 => format!("{key}={}", joined(values)),
            Test::NotIn(values) if values.len() == 1 => format!("{key}!={}", joined(values)),
            Test::In(values) => format!("{key} in ({})", joined(values)),
            Test::NotIn(values) => format!("{key} notin ({})", joined(values)),
            Test::Exists => key.clone(),
            Test::Absent => format!("!{key}"),
            Test::Above(bound) => format!("{key}>{bound}"),
            Test::Below(bound) => format!("{key}<{bound}"),
            Test::Never => format!("{key},!{key}"),
        });
        f.write_str(&terms.collect::<Vec<_>>().join(","))
    }
}
