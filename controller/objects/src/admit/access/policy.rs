//! ValidatingAdmissionPolicies and their bindings.

use std::collections::BTreeSet;

use serde_json::Value;

use super::demand_items;
use crate::admit::defaults::{each, section, set};
use crate::admit::metadata::check_selector;
use crate::cel::Checks;
use crate::names::{self, Rule};
use crate::problem::{Field, Report};

const RULE_LISTS: [&str; 2] = ["resourceRules", "excludeResourceRules"];
const SELECTORS: [&str; 2] = ["namespaceSelector", "objectSelector"];

pub(super) fn defaults(policy: &mut Value) {
    let spec = section(policy, "spec");
    set(spec, "failurePolicy", "Fail");
    spec.get_mut("matchConstraints").into_iter().for_each(match_defaults);
}

pub(super) fn binding_defaults(binding: &mut Value) {
    section(binding, "spec").get_mut("matchResources").into_iter().for_each(match_defaults);
}

fn match_defaults(matching: &mut Value) {
    set(matching, "matchPolicy", "Equivalent");
    for name in SELECTORS {
        section(matching, name);
    }
    for list in RULE_LISTS {
        each(matching, list).for_each(|rule| set(rule, "scope", "*"));
    }
}

pub(super) fn check(spec: &Field, report: &mut Report) {
    report.one_of(&spec.get("failurePolicy"), &["Fail", "Ignore"]);
    let matching = spec.get("matchConstraints");
    if report.require(&matching) {
        demand_items(&matching.get("resourceRules"), "name what the policy is about", report);
        check_matching(&matching, report);
    }
    if let Some(kind) = spec.find("paramKind") {
        report.require(&kind.get("apiVersion"));
        report.require(&kind.get("kind"));
    }
    distinct_names(&spec.get("matchConditions"), names::label_key, report);
    distinct_names(&spec.get("variables"), identifier, report);
    demand_items(&spec.get("validations"), "a policy has at least one validation", report);
    for validation in spec.get("validations").items() {
        let reasons = ["Unauthorized", "Forbidden", "Invalid", "RequestEntityTooLarge"];
        report.one_of(&validation.get("reason"), &reasons);
        report.check(&validation.get("message"), |message| match message.trim() {
            "" => Err("must not be blank"),
            message => names::one_line(message),
        });
    }
    Checks::read(spec, report);
}

pub(super) fn check_binding(spec: &Field, report: &mut Report) {
    report.demand(&spec.get("policyName"), names::dns_subdomain);
    check_matching(&spec.get("matchResources"), report);
    let actions = spec.get("validationActions");
    demand_items(&actions, "give Deny or Warn", report);
    for action in actions.items() {
        if action.text() == "Audit" {
            report.error(
                &action.path,
                "Skerry does not support Audit: the audit log has no annotations; use Warn",
            );
        }
        report.one_of(&action, &["Deny", "Warn"]);
    }
    if actions.items().filter(|action| action.text() != "Audit").count() > 1 {
        report.invalid(&actions, "must be either Deny or Warn, once");
    }
    if let Some(params) = spec.find("paramRef") {
        let missing = params.get("parameterNotFoundAction");
        report.exactly_one(&params, &["namespace", "parameterNotFoundAction"], "name, selector");
        report.check(&params.get("name"), names::path_segment);
        report.check(&params.get("namespace"), names::dns_label);
        check_selector(&params.get("selector"), report);
        report.require(&missing);
        report.one_of(&missing, &["Allow", "Deny"]);
    }
}

fn check_matching(matching: &Field, report: &mut Report) {
    report.one_of(&matching.get("matchPolicy"), &["Equivalent", "Exact"]);
    for name in SELECTORS {
        check_selector(&matching.get(name), report);
    }
    for rule in RULE_LISTS.into_iter().flat_map(|list| matching.get(list).items()) {
        for list in ["apiGroups", "apiVersions", "operations", "resources"] {
            demand_items(&rule.get(list), "list at least one, or \"*\"", report);
        }
        for operation in rule.get("operations").items() {
            if operation.text() == "CONNECT" {
                let why = "Skerry does not support CONNECT: limit exec, port-forward and proxy with roles";
                report.error(&operation.path, why);
            }
            report.one_of(&operation, &["*", "CREATE", "UPDATE", "DELETE"]);
        }
        report.one_of(&rule.get("scope"), &["*", "Cluster", "Namespaced"]);
    }
}

fn distinct_names(list: &Field, rule: Rule, report: &mut Report) {
    let mut seen = BTreeSet::new();
    for name in list.items().map(|item| item.get("name")) {
        report.demand(&name, rule);
        if !seen.insert(name.text()) {
            report.duplicate(&name);
        }
    }
}

fn identifier(name: &str) -> Result<(), &'static str> {
    let is_valid = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_valid.then_some(()).ok_or("must be letters, digits and '_', and not start with a digit")
}
