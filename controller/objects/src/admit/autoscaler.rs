//! HorizontalPodAutoscalers.

use serde_json::{Value, json};

use super::container::quantity;
use super::defaults::{section, set};
use crate::names;
use crate::problem::{Field, Report};

pub(super) fn defaults(spec: &mut Value) {
    set(spec, "minReplicas", 1);
    let target = json!({ "type": "Utilization", "averageUtilization": 80 });
    let cpu = json!({ "type": "Resource", "resource": { "name": "cpu", "target": target } });
    set(spec, "metrics", json!([cpu]));
    let Some(behavior) = spec.get_mut("behavior") else { return };
    let policy = |kind, value| json!({ "type": kind, "value": value, "periodSeconds": 15 });
    let up = section(behavior, "scaleUp");
    set(up, "stabilizationWindowSeconds", 0);
    set(up, "selectPolicy", "Max");
    set(up, "policies", json!([policy("Pods", 4), policy("Percent", 100)]));
    let down = section(behavior, "scaleDown");
    set(down, "selectPolicy", "Max");
    set(down, "policies", json!([policy("Percent", 100)]));
}

pub(super) fn check(spec: &Field, report: &mut Report) {
    let (least, most) = (spec.get("minReplicas"), spec.get("maxReplicas"));
    report.at_least(&least, 1);
    if report.require(&most) && most.value.as_i64() < least.value.as_i64() {
        report.invalid(&most, "must be greater than or equal to `minReplicas`");
    }
    let target = spec.get("scaleTargetRef");
    report.demand(&target.get("kind"), names::path_segment);
    report.demand(&target.get("name"), names::path_segment);
    if !target.get("apiVersion").text().contains('/') {
        report.invalid(&target.get("apiVersion"), "must specify an API group, as in apps/v1");
    }
    // The support rules refuse the other types by name.
    for metric in spec.get("metrics").items() {
        if report.require(&metric.get("type"))
            && metric.value["type"] == "Resource"
            && report.require(&metric.get("resource"))
        {
            resource(&metric.get("resource"), report);
        }
    }
    for direction in ["scaleUp", "scaleDown"] {
        rules(&spec.get("behavior").get(direction), report);
    }
}

fn resource(resource: &Field, report: &mut Report) {
    report.choose(&resource.get("name"), &["cpu", "memory"]);
    let target = resource.get("target");
    let [kind, share, amount] =
        ["type", "averageUtilization", "averageValue"].map(|name| target.get(name));
    report.choose(&kind, &["Utilization", "AverageValue"]);
    report.at_least(&share, 1);
    if quantity(&amount, report).is_some_and(|amount| amount.milli() == 0) {
        report.invalid(&amount, "must be positive");
    }
    let (wanted, other) = match kind.text() {
        "Utilization" => (share, amount),
        "AverageValue" => (amount, share),
        _ => return,
    };
    report.require(&wanted);
    if other.is_set() {
        report.forbidden(&other, format_args!("may not be set when `type` is {}", kind.text()));
    }
}

fn rules(rules: &Field, report: &mut Report) {
    report.between(&rules.get("stabilizationWindowSeconds"), 0, 3600);
    quantity(&rules.get("tolerance"), report);
    report.one_of(&rules.get("selectPolicy"), &["Max", "Min", "Disabled"]);
    for policy in rules.get("policies").items() {
        report.choose(&policy.get("type"), &["Pods", "Percent"]);
        let (value, period) = (policy.get("value"), policy.get("periodSeconds"));
        report.require(&value);
        report.at_least(&value, 1);
        report.require(&period);
        report.between(&period, 1, 1800);
    }
}
