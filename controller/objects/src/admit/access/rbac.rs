//! Roles and their bindings.

use serde_json::Value;

use super::demand_items;
use crate::admit::defaults::{each, section, set};
use crate::admit::metadata::check_selector;
use crate::json::text;
use crate::problem::{Field, Report};
use crate::{Kind, names};

const GROUP: &str = "rbac.authorization.k8s.io";

pub(super) fn binding_defaults(binding: &mut Value) {
    let fill = |holder: &mut Value| {
        if text(&holder["apiGroup"]).is_empty() {
            holder["apiGroup"] = GROUP.into();
        }
    };
    let role = section(binding, "roleRef");
    fill(role);
    set(role, "kind", "");
    each(binding, "subjects").filter(|subject| subject["kind"] != "ServiceAccount").for_each(fill);
}

pub(super) fn check_role(kind: Kind, role: &Field, report: &mut Report) {
    for rule in role.get("rules").items() {
        demand_items(&rule.get("verbs"), "verbs must contain at least one value", report);
        let (urls, has) =
            (rule.get("nonResourceURLs"), |list| rule.get(list).items().next().is_some());
        if !has("nonResourceURLs") {
            let why = "resource rules must supply at least one api group; the core group is \"\"";
            demand_items(&rule.get("apiGroups"), why, report);
            let why = "resource rules must supply at least one resource";
            demand_items(&rule.get("resources"), why, report);
        } else if kind == Kind::Role {
            report.invalid(&urls, "namespaced rules cannot apply to non-resource URLs");
        } else if ["apiGroups", "resources", "resourceNames"].into_iter().any(has) {
            report.invalid(
                &urls,
                "rules cannot apply to both regular resources and non-resource URLs",
            );
        }
    }
    if let Some(aggregation) = role.find("aggregationRule") {
        let selectors = aggregation.get("clusterRoleSelectors");
        demand_items(&selectors, "an aggregationRule needs at least one selector", report);
        selectors.items().for_each(|selector| check_selector(&selector, report));
    }
}

pub(super) fn check_binding(kind: Kind, binding: &Field, old: Option<&Value>, report: &mut Report) {
    let role = binding.get("roleRef");
    report.one_of(&role.get("apiGroup"), &[GROUP]);
    let kinds: &[&str] =
        if kind.namespaced() { &["Role", "ClusterRole"] } else { &["ClusterRole"] };
    report.one_of(&role.get("kind"), kinds);
    report.demand(&role.get("name"), names::path_segment);
    if old.is_some_and(|old| old["roleRef"] != *role.value) {
        report.invalid(&role, "cannot change roleRef; delete the binding and create it again");
    }
    for subject in binding.get("subjects").items() {
        let (name, sort) = (subject.get("name"), subject.get("kind"));
        if name.text().is_empty() {
            report.missing(&name, "a subject has a name");
        }
        report.require(&sort);
        report.one_of(&sort, &["ServiceAccount", "User", "Group"]);
        if sort.text() != "ServiceAccount" {
            report.one_of(&subject.get("apiGroup"), &[GROUP]);
            continue;
        }
        report.check(&name, names::dns_subdomain);
        if !subject.get("apiGroup").text().is_empty() {
            report.invalid(&subject.get("apiGroup"), "must be empty for a ServiceAccount");
        }
        if !kind.namespaced() && subject.get("namespace").text().is_empty() {
            report.missing(&subject.get("namespace"), "a ServiceAccount is in a namespace");
        }
    }
}
