//! The everyday part of kubectl's JSONPath templates: fields, indexes, `[*]`, `==` and `!=`
//! filters, quoted text and `range`.

use std::str::FromStr;

use serde_json::Value;

use crate::json::{list, plain};

/// Ranges inside ranges. Printing recurses on them.
const MAX_DEPTH: usize = 16;

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot read the JSONPath at {0:?}; Skerry takes {{.a.b}}, [0], [*], ['key'], \
     [?(@.a==\"b\")], {{\"text\"}} and {{range ...}}{{end}}"
)]
pub struct TemplateError(String);

#[derive(Clone, Debug)]
pub struct Template(Vec<Part>);

#[derive(Clone, Debug)]
enum Part {
    Text(String),
    Path(Vec<Step>),
    Range(Vec<Step>, Template),
}

#[derive(Clone, Debug)]
enum Step {
    Field(String),
    /// From the end when negative.
    Index(isize),
    Every,
    Filter {
        path: Vec<Step>,
        equal: bool,
        value: String,
    },
}

impl FromStr for Template {
    type Err = TemplateError;

    fn from_str(mut rest: &str) -> Result<Self, TemplateError> {
        parts(&mut rest, 0)
    }
}

/// Reads up to the `{end}` of the range at `depth`, or to the end of the text.
fn parts(rest: &mut &str, depth: usize) -> Result<Template, TemplateError> {
    let mut found = Vec::new();
    while let Some((text, tail)) = rest.split_once('{') {
        found.push(Part::Text(text.to_owned()));
        let (action, tail) = split_unquoted(tail, '}').ok_or_else(|| TemplateError(tail.into()))?;
        let (action, fail) = (action.trim(), || TemplateError(action.to_owned()));
        *rest = tail;
        found.push(if action == "end" {
            return if depth > 0 { Ok(Template(found)) } else { Err(fail()) };
        } else if let Some(path) = action.strip_prefix("range ").filter(|_| depth < MAX_DEPTH) {
            Part::Range(steps(path.trim()).ok_or_else(fail)?, parts(rest, depth + 1)?)
        } else if let Some(text) = unquote(action) {
            Part::Text(text)
        } else {
            Part::Path(steps(action).ok_or_else(fail)?)
        });
    }
    found.push(Part::Text((*rest).to_owned()));
    Ok(Template(found))
}

fn split_unquoted(text: &str, end: char) -> Option<(&str, &str)> {
    let (mut quote, mut escaped) = (None, false);
    text.split_once(|c| {
        match quote {
            _ if std::mem::take(&mut escaped) => {}
            _ if c == '\\' => escaped = true,
            None if c == '"' || c == '\'' => quote = Some(c),
            None => return c == end,
            Some(open) => quote = quote.filter(|_| c != open),
        }
        false
    })
}

fn unquote(text: &str) -> Option<String> {
    match text.strip_prefix('\'').and_then(|text| text.strip_suffix('\'')) {
        Some(inner) => Some(inner.replace("\\.", ".").replace("\\n", "\n").replace("\\t", "\t")),
        None => serde_json::from_str(text).ok(),
    }
}

fn steps(path: &str) -> Option<Vec<Step>> {
    let mut rest = path.strip_prefix(['$', '@']).unwrap_or(path);
    let mut found = Vec::new();
    while !rest.is_empty() {
        if let Some(tail) = rest.strip_prefix('[') {
            let (inside, tail) = split_unquoted(tail, ']')?;
            found.push(bracket(inside.trim())?);
            rest = tail;
            continue;
        }
        let tail = rest.strip_prefix('.').unwrap_or(rest);
        let ends = |&(at, _): &(usize, &str)| !tail[..at].ends_with('\\');
        let end = tail.match_indices(['.', '[']).find(ends).map_or(tail.len(), |(at, _)| at);
        match &tail[..end] {
            "" if tail.starts_with('.') => return None,
            "" => {}
            "*" => found.push(Step::Every),
            field if field.contains([' ', ']', '"', '\'']) => return None,
            field => found.push(Step::Field(field.replace("\\.", "."))),
        }
        rest = &tail[end..];
    }
    Some(found)
}

fn bracket(inside: &str) -> Option<Step> {
    if let Some(test) = inside.strip_prefix("?(").and_then(|test| test.strip_suffix(')')) {
        let (path, value) = test.split_once("==").or_else(|| test.split_once("!="))?;
        let value = unquote(value.trim()).unwrap_or_else(|| value.trim().to_owned());
        return Some(Step::Filter { path: steps(path.trim())?, equal: test.contains("=="), value });
    }
    match inside {
        "*" | ":" => Some(Step::Every),
        _ => inside.parse().ok().map(Step::Index).or_else(|| unquote(inside).map(Step::Field)),
    }
}

impl Template {
    /// A field that is absent prints as nothing.
    pub fn render(&self, value: &Value) -> String {
        let part = |part: &Part| match part {
            Part::Text(text) => text.clone(),
            Part::Path(path) => {
                select(path, value).into_iter().map(plain).collect::<Vec<_>>().join(" ")
            }
            Part::Range(path, body) => {
                select(path, value).iter().map(|item| body.render(item)).collect()
            }
        };
        self.0.iter().map(part).collect()
    }
}

/// What a bare path such as `.spec.size` selects, or `None` if it cannot be read.
pub(crate) fn find<'a>(path: &str, root: &'a Value) -> Option<Vec<&'a Value>> {
    Some(select(&steps(path)?, root))
}

fn select<'a>(path: &[Step], root: &'a Value) -> Vec<&'a Value> {
    path.iter().fold(vec![root], |values, step| {
        values.into_iter().flat_map(|value| take(step, value)).collect()
    })
}

fn take<'a>(step: &Step, value: &'a Value) -> Vec<&'a Value> {
    let items = list(value);
    match step {
        Step::Field(name) => value.get(name).into_iter().collect(),
        Step::Index(index) => {
            let from = if *index < 0 { items.len() } else { 0 };
            from.checked_add_signed(*index).and_then(|at| items.get(at)).into_iter().collect()
        }
        Step::Every => {
            items.iter().chain(value.as_object().into_iter().flat_map(|map| map.values())).collect()
        }
        Step::Filter { path, equal, value } => {
            let passes = |found: &&Value| (plain(found) == *value) == *equal;
            items.iter().filter(|item| select(path, item).iter().any(passes)).collect()
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn prints_as_kubectl_does() {
        let value = json!({ "items": [
            { "name": "a", "port": 80, "labels": { "x.io/y": "z" } },
            { "name": "b", "port": 81 },
        ]});
        for (template, want) in [
            ("{.items[*].name}", "a b"),
            ("port {.items[-1].port}!", "port 81!"),
            ("{.items[0].labels}", r#"{"x.io/y":"z"}"#),
            (r"{.items[0].labels.x\.io/y}{$.items[0].labels['x.io/y']}", "zz"),
            (r#"{.items[?(@.name=="b")].port} {.items[?(@.port != 81)].name}"#, "81 a"),
            (r#"{range .items[*]}{.name}{"}\n"}{end}."#, "a}\nb}\n."),
            ("{.items[7].name}{.absent}", ""),
        ] {
            assert_eq!(template.parse::<Template>().unwrap().render(&value), want, "{template}");
        }
    }

    #[test]
    fn refuses_what_it_would_misread() {
        for template in ["{.a", "{..a}", "{.a[1:3]}", "{.a[?(@.b>1)]}", "{end}", "{.a .b}"] {
            assert!(template.parse::<Template>().is_err(), "{template}");
        }
    }
}
