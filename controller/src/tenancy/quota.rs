//! One ResourceQuota: what it covers, how much of it is used, and whether a write fits.

use std::collections::BTreeMap;

use serde_json::Value;
use skerry_objects::quantity::Quantity;

use super::charge::{Charge, Traits};
use crate::json::{Json, containers};

type Amounts<'a> = BTreeMap<&'a str, Quantity>;

pub(super) struct Quota<'a>(pub &'a Value);

impl<'a> Quota<'a> {
    fn hard(&self) -> impl Iterator<Item = (&'a str, Quantity)> + use<'a> {
        let hard = self.0["spec"]["hard"].as_object().into_iter().flatten();
        hard.filter_map(|(name, most)| Some((name.as_str(), most.quantity()?)))
    }

    /// With a scope, it covers nothing but the pods that are in all of them.
    fn covers(&self, charge: &Charge) -> bool {
        let spec = &self.0["spec"];
        let within = |scope: &Value, test: &Value| {
            charge.traits.as_ref().is_some_and(|pod| is_in_scope(pod, scope.text(), test))
        };
        let tests = spec["scopeSelector"]["matchExpressions"].items();
        spec["scopes"].items().iter().all(|scope| within(scope, &Value::Null))
            && tests.iter().all(|test| within(&test["scopeName"], test))
    }

    /// For each resource that it bounds, given charges and how many objects have each.
    pub(super) fn used<'c>(
        &self,
        charges: impl IntoIterator<Item = (&'c Charge, i64)>,
    ) -> Amounts<'a> {
        let mut used: Amounts = self.hard().map(|(name, _)| (name, Quantity::ZERO)).collect();
        for (charge, count) in charges.into_iter().filter(|(charge, _)| self.covers(charge)) {
            for (name, amount) in &charge.amounts {
                if let Some(sum) = used.get_mut(name.as_str()) {
                    *sum = *sum + *amount * count;
                }
            }
        }
        used
    }

    /// Whether `object` may go from one charge to another. The refusal is in Kubernetes' words. A
    /// namespace that is over its quota can still do whatever takes no more.
    pub(super) fn judge<'c>(
        &self,
        all: impl IntoIterator<Item = (&'c Charge, i64)>,
        before: Option<&Charge>,
        after: &Charge,
        object: &Value,
    ) -> Result<(), String> {
        let name = self.0["metadata"]["name"].text();
        if before.is_none() && after.traits.is_some() && self.covers(after) {
            let unstated = Vec::from_iter(self.hard().filter_map(|(it, _)| unstated(it, object)));
            if !unstated.is_empty() {
                return Err(format!("failed quota: {name}: must specify {}", unstated.join("; ")));
            }
        }
        let mut asked = self.used([(after, 1)].into_iter().chain(before.map(|it| (it, -1))));
        asked.retain(|_, amount| *amount > Quantity::ZERO);
        if asked.is_empty() {
            return Ok(());
        }
        let used = self.used(all);
        let over = self.hard().filter_map(|(resource, most)| {
            let (asked, used) = (*asked.get(resource)?, *used.get(resource)?);
            (used + asked > most).then(|| [asked, used, most].map(|it| format!("{resource}={it}")))
        });
        let over = Vec::from_iter(over);
        if over.is_empty() {
            return Ok(());
        }
        let [asked, used, most] = [0, 1, 2]
            .map(|column| Vec::from_iter(over.iter().map(|row| row[column].as_str())).join(","));
        Err(format!("exceeded quota: {name}, requested: {asked}, used: {used}, limited: {most}"))
    }
}

/// `test` is null for a scope that is only named.
fn is_in_scope(pod: &Traits, scope: &str, test: &Value) -> bool {
    let class = pod.priority_class.as_ref();
    let listed = || class.is_some_and(|class| test["values"].items().iter().any(|it| it == class));
    match (scope, test["operator"].text()) {
        // No pod has a deadline of its own.
        ("NotTerminating", _) => true,
        ("BestEffort", _) => pod.best_effort,
        ("NotBestEffort", _) => !pod.best_effort,
        ("CrossNamespacePodAffinity", _) => pod.looks_across_namespaces,
        ("PriorityClass", "In") => listed(),
        ("PriorityClass", "NotIn") => !listed(),
        ("PriorityClass", "DoesNotExist") => class.is_none(),
        ("PriorityClass", _) => class.is_some(),
        _ => false,
    }
}

/// A bound on CPU or memory means nothing unless every container says what it takes.
fn unstated(bounded: &str, pod: &Value) -> Option<String> {
    let (list, resource) = bounded.split_once('.').unwrap_or(("requests", bounded));
    if !matches!((list, resource), ("requests" | "limits", "cpu" | "memory")) {
        return None;
    }
    let silent = containers(&pod["spec"]).filter(|it| it["resources"][list][resource].is_null());
    let mut names = Vec::from_iter(silent.map(|container| container["name"].text()));
    names.sort_unstable();
    (!names.is_empty()).then(|| format!("{bounded} for: {}", names.join(",")))
}
