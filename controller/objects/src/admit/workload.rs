//! Deployments and ReplicaSets.

use serde_json::Value;

use super::{metadata, pod};
use crate::problem::{Field, Report};
use crate::selector::{LabelSelector, labels_of};
use crate::text::quoted;
use crate::{Kind, TEMPLATE_HASH};

pub(super) fn check(kind: Kind, spec: &Field, report: &mut Report) {
    for count in ["replicas", "minReadySeconds", "revisionHistoryLimit"] {
        report.at_least(&spec.get(count), 0);
    }
    let deadline = spec.get("progressDeadlineSeconds");
    if deadline
        .value
        .as_i64()
        .is_some_and(|seconds| seconds <= spec.value["minReadySeconds"].as_i64().unwrap_or(0))
    {
        report.invalid(&deadline, "must be greater than minReadySeconds");
    }
    strategy(&spec.get("strategy"), report);

    let template = spec.get("template");
    if kind == Kind::Deployment {
        leave_the_hash_alone(&spec.get("selector"), report);
    }
    selector(&spec.get("selector"), &template, report);
    metadata::check_tags(Kind::Pod, &template.get("metadata"), report);
    report.one_of(&template.get("spec").get("restartPolicy"), &["Always"]);
    pod::check(&template, report);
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

fn selector(selector: &Field, template: &Field, report: &mut Report) {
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

fn strategy(strategy: &Field, report: &mut Report) {
    report.one_of(&strategy.get("type"), &["Recreate", "RollingUpdate"]);
    let Some(rolling) = strategy.find("rollingUpdate") else { return };
    if strategy.value["type"] == "Recreate" {
        return report
            .forbidden(&rolling, "may not be specified when strategy `type` is 'Recreate'");
    }
    let unavailable = rolling.get("maxUnavailable");
    match (amount(&rolling.get("maxSurge"), report), amount(&unavailable, report)) {
        (Some(0), Some(0)) => report.invalid(&unavailable, "may not be 0 when `maxSurge` is 0"),
        (_, Some(101..)) if unavailable.value.is_string() => {
            report.invalid(&unavailable, "must not be greater than 100%")
        }
        _ => {}
    }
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
