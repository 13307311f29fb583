//! The kinds that keep pods running: Deployments, ReplicaSets, DaemonSets and StatefulSets.

use serde_json::{Value, json};

use super::defaults::{each, pod_template, section, set};
use super::{metadata, pod, storage};
use crate::problem::{Field, Report};
use crate::selector::{LabelSelector, labels_of};
use crate::text::quoted;
use crate::{Kind, TEMPLATE_HASH, disconnection, names};

const ROLLING: &str = "RollingUpdate";

pub(super) fn defaults(kind: Kind, spec: &mut Value) {
    pod_template(spec);
    if kind != Kind::DaemonSet {
        set(spec, "replicas", 1);
    }
    if kind != Kind::ReplicaSet {
        set(spec, "revisionHistoryLimit", 10);
    }
    match kind {
        Kind::Deployment => {
            set(spec, "progressDeadlineSeconds", 600);
            rolling_defaults(section(spec, "strategy"), "25%".into(), "25%".into());
        }
        Kind::DaemonSet => rolling_defaults(section(spec, "updateStrategy"), 0.into(), 1.into()),
        Kind::StatefulSet => stateful_defaults(spec),
        _ => {}
    }
}

fn rolling_defaults(strategy: &mut Value, surge: Value, unavailable: Value) {
    set(strategy, "type", ROLLING);
    if strategy["type"] == ROLLING {
        let rolling = section(strategy, "rollingUpdate");
        set(rolling, "maxSurge", surge);
        set(rolling, "maxUnavailable", unavailable);
    }
}

fn stateful_defaults(spec: &mut Value) {
    set(spec, "podManagementPolicy", "OrderedReady");
    let retention = section(spec, "persistentVolumeClaimRetentionPolicy");
    set(retention, "whenDeleted", "Retain");
    set(retention, "whenScaled", "Retain");
    if let Some(ordinals) = spec.get_mut("ordinals") {
        set(ordinals, "start", 0);
    }
    let strategy = section(spec, "updateStrategy");
    if strategy.get("type").is_none() {
        strategy["type"] = ROLLING.into();
        section(strategy, "rollingUpdate");
    }
    if let Some(rolling) = strategy.get_mut("rollingUpdate") {
        set(rolling, "partition", 0);
    }
    for claim in each(spec, "volumeClaimTemplates") {
        claim["apiVersion"] = Kind::PersistentVolumeClaim.api_version().into();
        claim["kind"] = Kind::PersistentVolumeClaim.name().into();
        claim["status"] = json!({ "phase": "Pending" });
        storage::claim_defaults(section(claim, "spec"));
    }
}

pub(super) fn check(kind: Kind, spec: &Field, report: &mut Report) {
    for count in ["replicas", "minReadySeconds", "revisionHistoryLimit"] {
        report.at_least(&spec.get(count), 0);
    }
    match kind {
        Kind::Deployment => deployment(spec, report),
        Kind::DaemonSet => daemon_strategy(&spec.get("updateStrategy"), report),
        Kind::StatefulSet => stateful_set(spec, report),
        _ => {}
    }
    disconnection::check_lease(kind, spec, report);

    let template = spec.get("template");
    check_selects(&spec.get("selector"), &template, report);
    report.one_of(&template.get("spec").get("restartPolicy"), &["Always"]);
    let claims = spec.get("volumeClaimTemplates").items();
    let claims: Vec<_> = claims.map(|claim| claim.get("metadata").get("name").text()).collect();
    metadata::check_tags(Kind::Pod, &template.get("metadata"), report);
    pod::check(&template, &claims, report);
}

pub(super) fn check_selects(selector: &Field, template: &Field, report: &mut Report) {
    metadata::check_selector(selector, report);
    let parsed = LabelSelector::from_value(selector.value);
    if parsed.is_empty() {
        report.missing(selector, "list the template's labels under selector.matchLabels");
    } else if !parsed.matches(&labels_of(template.value)) {
        let wanted = quoted(&parsed.to_string());
        let why =
            format!("`selector` does not match template `labels`; the selector asks for {wanted}");
        report.invalid(&template.get("metadata").get("labels"), why);
    }
}

fn deployment(spec: &Field, report: &mut Report) {
    let deadline = spec.get("progressDeadlineSeconds");
    if deadline
        .value
        .as_i64()
        .is_some_and(|seconds| seconds <= spec.value["minReadySeconds"].as_i64().unwrap_or(0))
    {
        report.invalid(&deadline, "must be greater than minReadySeconds");
    }
    leave_the_hash_alone(&spec.get("selector"), report);
    let Some(rolling) = rolling(&spec.get("strategy"), "Recreate", report) else { return };
    let unavailable = rolling.get("maxUnavailable");
    if (amount(&rolling.get("maxSurge"), report), share(&unavailable, report)) == (Some(0), Some(0))
    {
        report.invalid(&unavailable, "may not be 0 when `maxSurge` is 0");
    }
}

/// No ReplicaSet that the Deployment makes could match a selector on it.
fn leave_the_hash_alone(selector: &Field, report: &mut Report) {
    let label = Some(selector.get("matchLabels").entry(TEMPLATE_HASH)).filter(Field::is_set);
    let keys = selector.get("matchExpressions").items().map(|expression| expression.get("key"));
    for field in label.into_iter().chain(keys.filter(|key| key.text() == TEMPLATE_HASH)) {
        report.forbidden(
            &field,
            "a Deployment sets the label pod-template-hash itself; leave it out",
        );
    }
}

/// The settings of a rolling update, which the `other` type of strategy may not have.
fn rolling<'a>(strategy: &Field<'a>, other: &str, report: &mut Report) -> Option<Field<'a>> {
    report.one_of(&strategy.get("type"), &[other, ROLLING]);
    let rolling = strategy.find("rollingUpdate")?;
    if strategy.value["type"] == other {
        let why = format_args!("may not be specified when strategy `type` is '{other}'");
        report.forbidden(&rolling, why);
        return None;
    }
    Some(rolling)
}

fn daemon_strategy(strategy: &Field, report: &mut Report) {
    report.one_of(&strategy.get("type"), &["OnDelete", ROLLING]);
    // A patch that sets OnDelete leaves these behind, and Kubernetes lets it.
    if strategy.value["type"] != ROLLING {
        return;
    }
    let [surge, unavailable] =
        ["maxSurge", "maxUnavailable"].map(|name| strategy.get("rollingUpdate").get(name));
    match (share(&surge, report), share(&unavailable, report)) {
        (Some(0), Some(0)) => report.invalid(&unavailable, "may not be 0 when `maxSurge` is 0"),
        (Some(1..), Some(1..)) => {
            report.invalid(&surge, "may not be set unless `maxUnavailable` is 0");
        }
        _ => {}
    }
}

fn stateful_set(spec: &Field, report: &mut Report) {
    report.check(&spec.get("serviceName"), names::dns_label);
    report.one_of(&spec.get("podManagementPolicy"), &["OrderedReady", "Parallel"]);
    report.at_least(&spec.get("ordinals").get("start"), 0);
    for when in ["whenDeleted", "whenScaled"] {
        let policy = spec.get("persistentVolumeClaimRetentionPolicy").get(when);
        report.one_of(&policy, &["Retain", "Delete"]);
    }
    if let Some(rolling) = rolling(&spec.get("updateStrategy"), "OnDelete", report) {
        report.at_least(&rolling.get("partition"), 0);
    }
    let claims = spec.get("volumeClaimTemplates");
    pod::unique_names(claims.items().map(|claim| claim.get("metadata")), report);
    for claim in claims.items() {
        metadata::check_tags(Kind::PersistentVolumeClaim, &claim.get("metadata"), report);
        storage::check_claim(&claim.get("spec"), report);
    }
}

pub(super) fn check_revision(revision: &Field, report: &mut Report) {
    report.at_least(&revision.get("revision"), 0);
    let data = revision.get("data");
    if report.require(&data) && !data.value.is_object() {
        report.invalid(&data, "must be a JSON object");
    }
}

pub(super) fn check_budget(spec: &Field, report: &mut Report) {
    let [least, most] = ["minAvailable", "maxUnavailable"].map(|name| spec.get(name));
    if share(&least, report).is_some() & share(&most, report).is_some() {
        report.invalid(spec, "minAvailable and maxUnavailable cannot be both set");
    }
    metadata::check_selector(&spec.get("selector"), report);
    report.one_of(&spec.get("unhealthyPodEvictionPolicy"), &["IfHealthyBudget", "AlwaysAllow"]);
}

/// An amount that cannot be more than all.
fn share(field: &Field, report: &mut Report) -> Option<u64> {
    let number = amount(field, report)?;
    if number > 100 && field.value.is_string() {
        report.invalid(field, "must not be greater than 100%");
    }
    Some(number)
}

/// The number in a count or a percentage.
fn amount(field: &Field, report: &mut Report) -> Option<u64> {
    let number = match field.value {
        Value::Null => return None,
        Value::String(text) => {
            let digits = text.strip_suffix('%').filter(|digits| !digits.starts_with('+'));
            digits.and_then(|digits| digits.parse::<u32>().ok()).map(u64::from)
        }
        count => count.as_u64(),
    };
    if number.is_none() {
        report.invalid(
            field,
            "must be a count without quotes, such as 1, or a percentage, such as 25%",
        );
    }
    number
}
