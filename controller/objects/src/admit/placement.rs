//! Where a pod may run: affinity, spread, taints and tolerations.

use std::collections::BTreeSet;

use super::metadata::{check_expression, check_selector};
use crate::json::list;
use crate::names;
use crate::problem::{Field, Report};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
const EFFECTS: &[&str] = &["NoSchedule", "PreferNoSchedule", "NoExecute"];
pub(super) const PREEMPTION_POLICIES: &[&str] = &["PreemptLowerPriority", "Never"];

/// `spec` is a pod's.
pub(super) fn check(spec: &Field, report: &mut Report) {
    let affinity = spec.get("affinity");
    let nodes = affinity.get("nodeAffinity");
    if let Some(required) = nodes.find(REQUIRED) {
        check_node_selector(&required, report);
    }
    for preferred in nodes.get(PREFERRED).items() {
        leniently(report, |report| {
            weight(&preferred, report);
            node_term(&preferred.get("preference"), report);
        });
    }
    for pods in ["podAffinity", "podAntiAffinity"].map(|name| affinity.get(name)) {
        pods.get(REQUIRED).items().for_each(|term| pod_term(&term, report));
        for preferred in pods.get(PREFERRED).items() {
            leniently(report, |report| {
                weight(&preferred, report);
                pod_term(&preferred.get("podAffinityTerm"), report);
            });
        }
    }
    spread(&spec.get("topologySpreadConstraints"), report);
    spec.get("tolerations").items().for_each(|item| toleration(&item, report));
    report.one_of(&spec.get("preemptionPolicy"), PREEMPTION_POLICIES);
}

/// For what Kubernetes refuses and an earlier release stored. A stored template must go on making pods.
fn leniently(report: &mut Report, check: impl FnOnce(&mut Report)) {
    let mut own = Report::default();
    check(&mut own);
    for problem in own.errors.into_iter().chain(own.warnings) {
        report.warn(&problem.field, problem.message);
    }
}

fn weight(preferred: &Field, report: &mut Report) {
    report.require(&preferred.get("weight"));
    report.between(&preferred.get("weight"), 1, 100);
}

pub(super) fn check_node_selector(selector: &Field, report: &mut Report) {
    let terms = selector.get("nodeSelectorTerms");
    if !terms.is_set() {
        report.missing(&terms, "must have at least one node selector term");
    }
    terms.items().for_each(|term| node_term(&term, report));
}

fn node_term(term: &Field, report: &mut Report) {
    for expression in term.get("matchExpressions").items() {
        report.demand(&expression.get("key"), names::label_key);
        report.choose(
            &expression.get("operator"),
            &["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"],
        );
        if matches!(expression.get("operator").text(), "Gt" | "Lt") {
            one_value(&expression, report);
        } else {
            check_expression(&expression, report);
        }
    }
    for field in term.get("matchFields").items() {
        report.choose(&field.get("key"), &["metadata.name"]);
        report.choose(&field.get("operator"), &["In", "NotIn"]);
        one_value(&field, report);
        field.get("values").items().for_each(|name| report.check(&name, names::dns_subdomain));
    }
}

fn one_value(expression: &Field, report: &mut Report) {
    let values = expression.get("values");
    if list(values.value).len() != 1 {
        report.missing(&values, "must be a single value");
    }
}

fn pod_term(term: &Field, report: &mut Report) {
    report.demand(&term.get("topologyKey"), names::label_key);
    check_selector(&term.get("namespaceSelector"), report);
    term.get("namespaces").items().for_each(|name| report.check(&name, names::dns_label));
    selected_pods(term, report);
}

/// A selector, and the labels of the pod itself that narrow it.
fn selected_pods(term: &Field, report: &mut Report) {
    let selector = term.get("labelSelector");
    check_selector(&selector, report);
    for keys in ["matchLabelKeys", "mismatchLabelKeys"].into_iter().filter_map(|it| term.find(it)) {
        if !selector.is_set() {
            report.forbidden(&keys, "must not be specified when labelSelector is not set");
        }
        keys.items().for_each(|key| report.check(&key, names::label_key));
    }
}

fn spread(constraints: &Field, report: &mut Report) {
    let mut seen = BTreeSet::new();
    for constraint in constraints.items() {
        let [skew, key, action, domains] =
            ["maxSkew", "topologyKey", "whenUnsatisfiable", "minDomains"]
                .map(|name| constraint.get(name));
        report.require(&skew);
        report.at_least(&skew, 1);
        report.require(&key);
        report.choose(&action, &["DoNotSchedule", "ScheduleAnyway"]);
        if !seen.insert((key.text(), action.text())) {
            report.duplicate(&key);
        }
        report.at_least(&domains, 1);
        if domains.is_set() && action.text() != "DoNotSchedule" {
            report.invalid(&domains, "can only be used when whenUnsatisfiable is DoNotSchedule");
        }
        for policy in ["nodeAffinityPolicy", "nodeTaintsPolicy"] {
            report.one_of(&constraint.get(policy), &["Honor", "Ignore"]);
        }
        selected_pods(&constraint, report);
    }
}

fn toleration(toleration: &Field, report: &mut Report) {
    let [key, operator, value, effect] =
        ["key", "operator", "value", "effect"].map(|name| toleration.get(name));
    report.one_of(&operator, &["Equal", "Exists"]);
    report.one_of(&effect, EFFECTS);
    leniently(report, |report| {
        report.check(&key, names::label_key);
        report.check(&value, names::label_value);
        if operator.text() == "Exists" && value.is_set() {
            report.invalid(&operator, "value must be empty when `operator` is 'Exists'");
        }
    });
    if operator.text() != "Exists" && !key.is_set() {
        report.invalid(
            &operator,
            "operator must be Exists when `key` is empty, which means \"match all values and all keys\"",
        );
    }
    if toleration.get("tolerationSeconds").is_set() && effect.text() != "NoExecute" {
        report.invalid(&effect, "effect must be 'NoExecute' when `tolerationSeconds` is set");
    }
}

/// `spec` is a node's.
pub(super) fn check_taints(spec: &Field, report: &mut Report) {
    let mut seen = BTreeSet::new();
    for taint in spec.get("taints").items() {
        let (key, effect) = (taint.get("key"), taint.get("effect"));
        report.demand(&key, names::label_key);
        leniently(report, |report| report.check(&taint.get("value"), names::label_value));
        report.choose(&effect, EFFECTS);
        if !seen.insert((key.text(), effect.text())) {
            report.duplicate(&key);
        }
    }
}

pub(super) fn check_priority_class(class: &Field, report: &mut Report) {
    /// The classes that every cluster has, above all that users can make.
    const SYSTEM: [(&str, i64); 2] =
        [("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000)];
    let (name, value) = (class.get("metadata").get("name"), class.get("value"));
    report.one_of(&class.get("preemptionPolicy"), PREEMPTION_POLICIES);
    if !name.text().starts_with("system-") {
        return report.between(&value, i32::MIN.into(), 1_000_000_000);
    }
    let known = SYSTEM.iter().any(|known| name.text() == known.0 && *value.value == known.1);
    if !known || class.get("globalDefault").is_set() {
        report.forbidden(&name, "names with the prefix 'system-' are reserved for the system");
    }
}
