//! ResourceQuotas and LimitRanges.

use std::collections::BTreeSet;

use serde_json::Value;

use super::container::quantity;
use super::defaults::{each, section, set};
use crate::names;
use crate::problem::{Field, Report};
use crate::quantity::Quantity;
use crate::text::did_you_mean;

/// What a quota with a scope can bound, beside `pods`.
const COMPUTE: &str = "cpu memory requests.cpu requests.memory limits.cpu limits.memory";
const STORAGE: &str =
    "requests.storage ephemeral-storage requests.ephemeral-storage limits.ephemeral-storage";
const COUNTS: &str = "pods services services.nodeports services.loadbalancers configmaps secrets \
    persistentvolumeclaims resourcequotas replicationcontrollers";

const SCOPES: &[&str] = &[
    "Terminating",
    "NotTerminating",
    "BestEffort",
    "NotBestEffort",
    "PriorityClass",
    "CrossNamespacePodAffinity",
];

fn is_among(names: &str, name: &str) -> bool {
    names.split_whitespace().any(|known| known == name)
}

pub(super) fn check_quota(spec: &Field, report: &mut Report) {
    let hard = spec.get("hard");
    for (name, amount) in hard.entries() {
        let standard = [COMPUTE, STORAGE, COUNTS].into_iter().flat_map(str::split_whitespace);
        if name.contains('/') {
            report.check_key(&amount, name, names::label_key);
        } else if !standard.clone().any(|known| known == name) && !name.contains("hugepages-") {
            let hint = did_you_mean(name, standard);
            let why = "must be a standard resource for quota, or a count such as count/jobs.batch";
            report.error(&amount.path, format!("Invalid value: {why}{hint}"));
        }
        let counts = is_among(COUNTS, name) || name.starts_with("count/");
        if quantity(&amount, report).is_some_and(|amount| counts && !amount.is_whole()) {
            report.invalid(&amount, "must be an integer");
        }
    }
    let expressions = spec.get("scopeSelector").get("matchExpressions");
    expressions.items().for_each(|expression| scope_expression(&expression, report));
    scopes(spec.get("scopes").items(), &hard, report);
    scopes(expressions.items().map(|expression| expression.get("scopeName")), &hard, report);
}

fn scope_expression(expression: &Field, report: &mut Report) {
    if expression.value["scopeName"] == "PriorityClass" {
        report.choose(&expression.get("operator"), &["In", "NotIn", "Exists", "DoesNotExist"]);
    } else {
        report.choose(&expression.get("operator"), &["Exists"]);
    }
    super::metadata::check_expression(expression, report);
}

fn scopes<'a>(scopes: impl Iterator<Item = Field<'a>>, hard: &Field, report: &mut Report) {
    let mut seen = BTreeSet::new();
    for scope in scopes {
        report.choose(&scope, SCOPES);
        let name = scope.text();
        let fits = |resource: &str| {
            resource == "pods"
                || resource.contains('/')
                || (is_among(COMPUTE, resource) && name != "BestEffort")
        };
        if let Some(resource) = hard.keys().find(|resource| !fits(resource)) {
            report.invalid(&scope, format_args!("this scope does not apply to {resource}"));
        }
        let opposite = name.strip_prefix("Not").map_or_else(|| format!("Not{name}"), str::to_owned);
        if seen.contains(opposite.as_str()) {
            report.invalid(&scope, format_args!("conflicts with {opposite}"));
        }
        seen.insert(name);
    }
}

/// A container's default limit is the most, and its default request that limit or else the least.
pub(super) fn limit_defaults(spec: &mut Value) {
    for item in each(spec, "limits").filter(|item| item["type"] == "Container") {
        for (to, from) in
            [("default", "max"), ("defaultRequest", "default"), ("defaultRequest", "min")]
        {
            for (resource, amount) in item[from].as_object().cloned().into_iter().flatten() {
                set(section(item, to), &resource, amount);
            }
        }
    }
}

pub(super) fn check_limits(spec: &Field, report: &mut Report) {
    let mut seen = BTreeSet::new();
    for item in spec.get("limits").items() {
        let kind = item.get("type");
        report.choose(&kind, &["Container", "Pod", "PersistentVolumeClaim"]);
        if !seen.insert(kind.text()) {
            report.duplicate(&kind);
        }
        let of_claims = kind.text() == "PersistentVolumeClaim";
        let resources: &[&str] =
            if of_claims { &["storage"] } else { &["cpu", "memory", "ephemeral-storage"] };
        for list in item.keys().filter(|name| *name != "type") {
            let applies = matches!(list, "min" | "max")
                || kind.text() == "Container"
                || (list == "maxLimitRequestRatio" && !of_claims);
            if !applies {
                let why = format_args!("may not be specified when `type` is {}", kind.text());
                report.forbidden(&item.get(list), why);
            }
            for (resource, amount) in item.get(list).entries() {
                report.one_of(&Field { value: &resource.into(), ..amount.clone() }, resources);
                quantity(&amount, report);
            }
        }
        if of_claims && !item.get("min").is_set() && !item.get("max").is_set() {
            report.missing(&item, "either minimum or maximum storage value is required");
        }
        resources.iter().for_each(|resource| in_order(&item, resource, report));
    }
}

fn in_order(item: &Field, resource: &str, report: &mut Report) {
    let given = |list: &'static str| {
        let field = item.get(list).entry(resource);
        Some((list, field.text().parse::<Quantity>().ok()?, field))
    };
    let rising: Vec<_> =
        ["min", "defaultRequest", "default", "max"].into_iter().filter_map(given).collect();
    for ((_, lower, field), (name, upper, _)) in rising.iter().zip(rising.iter().skip(1)) {
        if lower > upper {
            report.invalid(field, format_args!("is greater than the {name} of {upper}"));
        }
    }
    let Some((_, ratio, field)) = given("maxLimitRequestRatio") else { return };
    if ratio.milli() < 1000 {
        report.invalid(&field, "a ratio may not be less than 1");
    } else if let (Some((_, least, _)), Some((_, most, _))) = (given("min"), given("max"))
        && i128::from(ratio.milli()) * i128::from(least.milli()) > i128::from(most.milli()) * 1000
    {
        report.invalid(&field, "is greater than max divided by min");
    }
}
