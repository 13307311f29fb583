//! The cells of Jobs, autoscalers, volumes and quotas.

use jiff::Timestamp;
use serde_json::Value;

use super::cells::{condition, or, since};
use super::{NONE, UNKNOWN};
use crate::json::{list, plain, text};

pub(super) fn controller(object: &Value) -> String {
    let owners = list(&object["metadata"]["ownerReferences"]);
    let Some(owner) = owners.iter().find(|owner| owner["controller"] == true) else {
        return NONE.into();
    };
    let group = text(&owner["apiVersion"]).split_once('/').map(|(group, _)| format!(".{group}"));
    let kind = text(&owner["kind"]).to_lowercase();
    format!("{kind}{}/{}", group.unwrap_or_default(), text(&owner["name"]))
}

pub(super) fn job_status(job: &Value) -> String {
    let holds = |name: &&str| condition(job, name).is_some_and(|it| it["status"] == "True");
    let ended = ["Complete", "Failed"].into_iter().find(holds);
    let deleted = job["metadata"].get("deletionTimestamp").map(|_| "Terminating");
    let other = || ["Suspended", "FailureTarget", "SuccessCriteriaMet"].into_iter().find(holds);
    ended.or(deleted).or_else(other).unwrap_or("Running").into()
}

pub(super) fn completions(job: &Value) -> String {
    let done = job["status"]["succeeded"].as_i64().unwrap_or(0);
    match (job["spec"]["completions"].as_i64(), job["spec"]["parallelism"].as_i64()) {
        (Some(wanted), _) => format!("{done}/{wanted}"),
        (None, Some(workers @ 2..)) => format!("{done}/1 of {workers}"),
        (None, _) => format!("{done}/1"),
    }
}

pub(super) fn duration(job: &Value, now: Timestamp) -> String {
    let end = text(&job["status"]["completionTime"]).parse().unwrap_or(now);
    job["status"].get("startTime").map(|start| since(start, end)).unwrap_or_default()
}

pub(super) fn suspended(cron_job: &Value) -> String {
    if cron_job["spec"]["suspend"] == true { "True" } else { "False" }.into()
}

pub(super) fn last_schedule(cron_job: &Value, now: Timestamp) -> String {
    cron_job["status"].get("lastScheduleTime").map_or_else(|| NONE.into(), |time| since(time, now))
}

pub(super) fn scale_target(autoscaler: &Value) -> String {
    let target = &autoscaler["spec"]["scaleTargetRef"];
    format!("{}/{}", text(&target["kind"]), text(&target["name"]))
}

/// Each metric as it is and as it should be: `cpu: 40%/80%`.
pub fn metrics(autoscaler: &Value) -> impl Iterator<Item = String> {
    list(&autoscaler["spec"]["metrics"]).iter().enumerate().map(|(index, metric)| {
        let target = &metric["resource"]["target"];
        let current = &autoscaler["status"]["currentMetrics"][index]["resource"]["current"];
        let (field, unit) = match target.get("averageValue") {
            Some(_) => ("averageValue", ""),
            None => ("averageUtilization", "%"),
        };
        let [current, target] = [current, target].map(|amounts| {
            amounts.get(field).map_or_else(|| UNKNOWN.into(), |amount| plain(amount) + unit)
        });
        format!("{}: {current}/{target}", text(&metric["resource"]["name"]))
    })
}

pub(super) fn targets(autoscaler: &Value) -> String {
    let mut metrics = metrics(autoscaler);
    let shown = or(Vec::from_iter(metrics.by_ref().take(2)).join(", "), NONE);
    match metrics.count() {
        0 => shown,
        more => format!("{shown} + {more} more..."),
    }
}

/// Such as `RWO,ROX`, of a volume's spec or a claim's status.
pub fn access_modes(holder: &Value) -> String {
    let modes = [
        ("ReadWriteOnce", "RWO"),
        ("ReadOnlyMany", "ROX"),
        ("ReadWriteMany", "RWX"),
        ("ReadWriteOncePod", "RWOP"),
    ];
    let has = |name: &str| list(&holder["accessModes"]).iter().any(|mode| mode == name);
    Vec::from_iter(modes.iter().filter(|(name, _)| has(name)).map(|(_, short)| *short)).join(",")
}

pub(super) fn phase(object: &Value) -> String {
    match object["metadata"].get("deletionTimestamp") {
        Some(_) => "Terminating".into(),
        None => plain(&object["status"]["phase"]),
    }
}

pub(super) fn claimant(volume: &Value) -> String {
    let name = |claim: &Value| format!("{}/{}", text(&claim["namespace"]), text(&claim["name"]));
    volume["spec"].get("claimRef").map(name).unwrap_or_default()
}

pub(super) fn class_name(class: &Value) -> String {
    let metadata = &class["metadata"];
    let default = metadata["annotations"]["storageclass.kubernetes.io/is-default-class"] == "true";
    plain(&metadata["name"]) + if default { " (default)" } else { "" }
}

/// What is used of either the `limits.` resources or the others.
pub(super) fn quota_use(quota: &Value, limits: bool) -> String {
    let hard = quota["status"]["hard"].as_object().into_iter().flatten();
    let shown =
        hard.filter(|(name, _)| name.starts_with("limits.") == limits).map(|(name, most)| {
            format!("{name}: {}/{}", or(plain(&quota["status"]["used"][name]), "0"), text(most))
        });
    shown.collect::<Vec<_>>().join(", ")
}
