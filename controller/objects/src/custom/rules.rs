//! The CEL rules of a schema, `x-kubernetes-validations`.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use serde_json::Value;

use super::property;
use super::validate::{identity, items_by_identity};
use crate::cel::{Expression, Scope};
use crate::json::{list, text};
use crate::problem::{Field, Report};

pub(super) const RULES: &str = "x-kubernetes-validations";
/// In one definition. Each takes some milliseconds to compile.
pub(super) const MAX_RULES: usize = 1000;

fn compile(source: &str) -> Result<Expression, String> {
    if source.contains("__") {
        return Err("escaped field names are not supported".into());
    }
    Expression::compile(source, &["self", "oldSelf"], &[])
}

pub(super) fn count(schema: &Value) -> usize {
    match schema {
        Value::Object(fields) => {
            list(&schema[RULES]).len() + fields.values().map(count).sum::<usize>()
        }
        other => list(other).iter().map(count).sum(),
    }
}

/// A rule that cannot run is only warned about. Kubernetes has functions that Skerry lacks, and a
/// definition that uses one should still install.
pub(super) fn check_definition(rules: &Field, report: &mut Report) {
    for rule in rules.items() {
        let source = rule.get("rule");
        let compiled = match rule.value["optionalOldSelf"] == true {
            true => Err("optionalOldSelf is not supported".into()),
            false => compile(source.text()),
        };
        if let (true, Err(why)) = (report.require(&source), compiled) {
            report.warn(&source.path, format!("is not enforced in Skerry: {why}"));
        }
    }
}

/// The expressions of one version, each compiled when it is first needed.
#[derive(Debug, Default)]
pub(crate) struct Compiled(Mutex<HashMap<String, Option<Arc<Expression>>>>);

/// A value that has rules.
struct Site<'a> {
    rules: &'a [Value],
    field: Field<'a>,
    old: Option<&'a Value>,
}

impl Compiled {
    fn get(&self, source: &Value) -> Option<Arc<Expression>> {
        let (source, mut all) =
            (source.as_str()?, self.0.lock().unwrap_or_else(PoisonError::into_inner));
        all.entry(source.to_owned()).or_insert_with(|| compile(source).ok().map(Arc::new)).clone()
    }

    /// The object fits its schema's types.
    pub(crate) fn check(
        &self,
        schema: &Value,
        object: &Value,
        old: Option<&Value>,
        report: &mut Report,
    ) {
        let mut sites = Vec::new();
        find(schema, Field::root(object), old, &mut sites);
        if sites.is_empty() {
            return;
        }
        let judged = Scope::with(&[], |scope| {
            for site in &sites {
                scope.bind("self", site.field.value);
                scope.bind("oldSelf", site.old.unwrap_or(&Value::Null));
                site.rules.iter().for_each(|rule| self.judge(rule, site, scope, report));
            }
        });
        if let Err(why) = judged {
            report.error("", format!("Invalid value: the schema's rules could not run: {why}"));
        }
    }

    fn judge(&self, rule: &Value, site: &Site, scope: &Scope, report: &mut Report) {
        let source = text(&rule["rule"]);
        let applies = match source.contains("oldSelf") {
            true => site.old.is_some() && rule["optionalOldSelf"] != true,
            false => site.old != Some(site.field.value),
        };
        let test = (applies && !report.is_full()).then(|| self.get(&rule["rule"])).flatten();
        let why = match test.map(|test| scope.holds(&test)) {
            None | Some(Ok(true)) => return,
            Some(Err(why)) => format!("{why}, in the rule {source}"),
            Some(Ok(false)) => {
                let computed = self.get(&rule["messageExpression"]).and_then(|it| scope.text(&it));
                let given = computed.as_deref().or(rule["message"].as_str());
                given.map_or_else(|| format!("failed rule: {source}"), |it| format!("{it:.1024}"))
            }
        };
        let path = format!("{}{}", site.field.path, text(&rule["fieldPath"]));
        report.error(path.trim_start_matches('.'), format!("Invalid value: {why}"));
    }
}

fn find<'a>(
    schema: &'a Value,
    field: Field<'a>,
    old: Option<&'a Value>,
    sites: &mut Vec<Site<'a>>,
) {
    for name in field.keys() {
        if let Some(inner) = property(schema, name) {
            find(inner, field.get(name), old.and_then(|old| old.get(name)), sites);
        }
    }
    if schema["items"].is_object() {
        let before = items_by_identity(schema, old);
        for item in field.items() {
            let old = identity(schema, item.value).and_then(|it| before.get(&it).copied());
            find(&schema["items"], item, old, sites);
        }
    }
    if field.is_set() && !list(&schema[RULES]).is_empty() {
        sites.push(Site { rules: list(&schema[RULES]), field, old });
    }
}
