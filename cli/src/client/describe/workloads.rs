//! Describing the kinds that make pods, and autoscalers.

use jiff::Timestamp;
use serde_json::Value;
use skerry_objects::cron::Schedule;
use skerry_objects::selector::LabelSelector;
use skerry_objects::{Kind, table};

use super::sheet::Sheet;
use super::{conditions, pod};
use crate::json::{self, list, number, plain, text};
use crate::output::cells;

pub(super) fn deployment(sheet: &mut Sheet, deployment: &Value, sets: &[Value]) {
    let spec = &deployment["spec"];
    sheet.put("Selector", LabelSelector::from_value(&spec["selector"]));
    let [updated, total, available, unavailable] =
        ["updatedReplicas", "replicas", "availableReplicas", "unavailableReplicas"]
            .map(|field| number(&deployment["status"][field]));
    let counts = format!(
        "{updated} updated | {total} total | {available} available | {unavailable} unavailable"
    );
    sheet.put("Replicas", format!("{} desired | {counts}", spec["replicas"]));
    sheet.any("Paused", &spec["paused"]);
    sheet.any("StrategyType", &spec["strategy"]["type"]);
    sheet.put("MinReadySeconds", number(&spec["minReadySeconds"]));
    if let Some(rolling) = spec["strategy"].get("rollingUpdate") {
        let (down, up) = (plain(&rolling["maxUnavailable"]), plain(&rolling["maxSurge"]));
        sheet.put("RollingUpdateStrategy", format!("{down} max unavailable, {up} max surge"));
    }
    pod::template(sheet, spec);
    conditions(sheet, deployment);
    let line = |set: &Value| {
        let (made, wanted) = (number(&set["status"]["replicas"]), number(&set["spec"]["replicas"]));
        format!("{} ({made}/{wanted} replicas created)", json::name(set))
    };
    let (old, new) = sets.split_at(sets.len().saturating_sub(1));
    sheet.lines("OldReplicaSets", old.iter().map(line));
    sheet.lines("NewReplicaSet", new.iter().map(line));
}

/// A ReplicaSet, a DaemonSet, a StatefulSet or a Job.
pub(super) fn with_pods(sheet: &mut Sheet, kind: Kind, owner: &Value, pods: &[Value]) {
    let (spec, status) = (&owner["spec"], &owner["status"]);
    sheet.put("Selector", LabelSelector::from_value(&spec["selector"]));
    match kind {
        Kind::DaemonSet => daemon_counts(sheet, status),
        Kind::Job => sheet.fields(status, &["conditions", "uncountedTerminatedPods"]),
        _ => {
            let (current, desired) = (number(&status["replicas"]), number(&spec["replicas"]));
            sheet.put("Replicas", format!("{current} current / {desired} desired"));
        }
    }
    let counts = ["Running", "Pending", "Succeeded", "Failed", "Unknown"].map(|phase| {
        let pods = pods
            .iter()
            .filter(|pod| json::is_owned_by(pod, owner) && pod["status"]["phase"] == phase);
        format!("{} {phase}", pods.count())
    });
    sheet.put("Pods Status", counts.join(" / "));
    sheet.fields(spec, &["selector", "replicas", "template", "volumeClaimTemplates"]);
    pod::template(sheet, spec);
    if kind == Kind::StatefulSet {
        let rows = list(&spec["volumeClaimTemplates"]).iter().map(|claim| {
            let spec = &claim["spec"];
            let class = spec["storageClassName"].as_str().unwrap_or("<default>");
            let size = text(&spec["resources"]["requests"]["storage"]);
            cells([json::name(claim), class, size, &table::access_modes(spec)])
        });
        sheet.table("Volume Claims", &["Name", "StorageClass", "Capacity", "Access Modes"], rows);
    }
    conditions(sheet, owner);
}

fn daemon_counts(sheet: &mut Sheet, status: &Value) {
    for (heading, field) in [
        ("Desired Number of Nodes Scheduled", "desiredNumberScheduled"),
        ("Current Number of Nodes Scheduled", "currentNumberScheduled"),
        ("Number of Nodes Scheduled with Up-to-date Pods", "updatedNumberScheduled"),
        ("Number of Nodes Scheduled with Available Pods", "numberAvailable"),
        ("Number of Nodes Misscheduled", "numberMisscheduled"),
    ] {
        sheet.put(heading, number(&status[field]));
    }
}

pub(super) fn cron_job(sheet: &mut Sheet, cron_job: &Value, now: Timestamp) {
    let (spec, status) = (&cron_job["spec"], &cron_job["status"]);
    sheet.fields(spec, &["jobTemplate"]);
    sheet.fields(status, &["active"]);
    let schedule = Schedule::parse(text(&spec["schedule"]), spec["timeZone"].as_str()).ok();
    let next = schedule.filter(|_| spec["suspend"] != true).and_then(|it| it.next_after(now));
    sheet.lines("Next Schedule Time", next.map(|time| time.to_string()));
    sheet.lines("Active Jobs", list(&status["active"]).iter().map(|job| plain(&job["name"])));
    sheet.section("Job Template", |sheet| {
        let job = &spec["jobTemplate"]["spec"];
        sheet.fields(job, &["template"]);
        pod::template(sheet, job);
    });
}

pub(super) fn autoscaler(sheet: &mut Sheet, autoscaler: &Value) {
    let (spec, status) = (&autoscaler["spec"], &autoscaler["status"]);
    let target = &spec["scaleTargetRef"];
    sheet.put("Reference", format!("{}/{}", text(&target["kind"]), text(&target["name"])));
    sheet.lines("Metrics (current/target)", table::metrics(autoscaler));
    sheet.fields(spec, &["scaleTargetRef", "metrics"]);
    let [current, desired] = ["currentReplicas", "desiredReplicas"].map(|it| number(&status[it]));
    sheet.put("Replicas", format!("{current} current / {desired} desired"));
    sheet.any("Last Scale Time", &status["lastScaleTime"]);
    conditions(sheet, autoscaler);
}
