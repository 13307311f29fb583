//! Whether a workload is ready, and if it is not, why.

use serde_json::Value;
use skerry_objects::annotations::STANDBY_FOR;
use skerry_objects::{Kind, waves};

use crate::json::{condition, is_ready, is_terminating, list, name, number, text};

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    Done(String),
    Waiting(String),
    Failed(String),
}

pub(crate) fn has_pods(kind: Kind) -> bool {
    kind == Kind::Pod || (kind.pod_template().is_some() && kind != Kind::CronJob)
}

/// Its pods take a new template only when somebody deletes them.
pub(crate) fn updates_on_delete(workload: &Value) -> bool {
    workload["spec"]["updateStrategy"]["type"] == "OnDelete"
}

/// For a kind that [`has_pods`].
pub(crate) fn progress(kind: Kind, object: &Value) -> Progress {
    let word = if kind == Kind::DaemonSet { "daemon set" } else { kind.singular() };
    let (subject, status) = (format!("{word} {:?}", name(object)), &object["status"]);
    if kind == Kind::Job {
        return job(&subject, object);
    }
    if kind == Kind::Pod {
        return match text(&status["phase"]) {
            "Succeeded" => Progress::Done(format!("{subject} has completed")),
            "Failed" => Progress::Failed(format!("{subject} has failed")),
            _ if is_ready(object) => Progress::Done(format!("{subject} is ready")),
            _ => Progress::Waiting(format!("Waiting for {subject} to be ready...")),
        };
    }
    if number(&status["observedGeneration"]) < number(&object["metadata"]["generation"]) {
        return Progress::Waiting(format!("Waiting for {word} spec update to be observed..."));
    }
    let (wave, lag) = (condition(object, waves::CONDITION), condition(object, waves::INCOMPLETE));
    match text(&wave["message"]) {
        "" => {}
        why if wave["reason"] == waves::FAILED => {
            return Progress::Failed(format!("{subject}: {why}"));
        }
        _ if condition(object, "Progressing")["reason"] == "ProgressDeadlineExceeded" => {}
        state => {
            return Progress::Waiting(format!(
                "Waiting for {subject} rollout to finish: {state}..."
            ));
        }
    }
    if condition(object, "Progressing")["reason"] == "ProgressDeadlineExceeded" {
        return Progress::Failed(format!("{subject} exceeded its progress deadline"));
    }
    let remaining = match kind {
        Kind::StatefulSet => return stateful_set(object),
        Kind::DaemonSet => remaining_daemons(object),
        _ => remaining_replicas(kind, object),
    };
    match remaining {
        Some(what) => {
            let what =
                lag["message"].as_str().map_or(what.clone(), |lag| format!("{what} ({lag})"));
            Progress::Waiting(format!("Waiting for {subject} rollout to finish: {what}..."))
        }
        None => {
            let offline = ["NodesOffline", "SitesOffline"].map(|it| condition(object, it));
            let offline = offline.into_iter().find(|it| it["status"] == "True");
            let remark =
                offline.map(|it| format!("; {}", text(&it["message"]))).unwrap_or_default();
            Progress::Done(format!("{subject} successfully rolled out{remark}"))
        }
    }
}

fn remaining_replicas(kind: Kind, set: &Value) -> Option<String> {
    let status = &set["status"];
    let (mut wanted, total) = (number(&set["spec"]["replicas"]), number(&status["replicas"]));
    if set["metadata"]["annotations"][skerry_objects::annotations::PER_SITE] == "true" {
        // In mid-rollout the status's sum includes the surge, so it only counts where pods are missing.
        let sum = number(&status["availableReplicas"]) + number(&status["unavailableReplicas"]);
        wanted = if sum > total { sum } else { wanted };
    }
    let updated = if kind == Kind::Deployment { number(&status["updatedReplicas"]) } else { total };
    let available = number(&status["availableReplicas"]);
    if updated < wanted {
        Some(format!("{updated} out of {wanted} new replicas have been updated"))
    } else if total > updated {
        Some(format!("{} old replicas are pending termination", total - updated))
    } else {
        (available < updated)
            .then(|| format!("{available} of {updated} updated replicas are available"))
    }
}

fn remaining_daemons(set: &Value) -> Option<String> {
    let [wanted, updated, available] =
        ["desiredNumberScheduled", "updatedNumberScheduled", "numberAvailable"]
            .map(|field| number(&set["status"][field]));
    if updated < wanted && !updates_on_delete(set) {
        return Some(format!("{updated} out of {wanted} new pods have been updated"));
    }
    (available < wanted).then(|| format!("{available} of {wanted} updated pods are available"))
}

fn stateful_set(set: &Value) -> Progress {
    let (spec, status) = (&set["spec"], &set["status"]);
    let (wanted, updated) = (number(&spec["replicas"]), number(&status["updatedReplicas"]));
    let (unready, revision) =
        (wanted - number(&status["readyReplicas"]), text(&status["updateRevision"]));
    let due =
        spec["updateStrategy"]["rollingUpdate"]["partition"].as_i64().map(|kept| wanted - kept);
    match due {
        _ if unready > 0 => Progress::Waiting(format!("Waiting for {unready} pods to be ready...")),
        _ if updates_on_delete(set) => {
            Progress::Done(format!("statefulset {:?} is ready", name(set)))
        }
        Some(due) if updated < due => Progress::Waiting(format!(
            "Waiting for partitioned roll out to finish: {updated} out of {due} new pods have been updated..."
        )),
        Some(_) => Progress::Done(format!(
            "partitioned roll out complete: {updated} new pods have been updated..."
        )),
        None if status["currentRevision"] != revision => Progress::Waiting(format!(
            "waiting for statefulset rolling update to complete {updated} pods at revision {revision}..."
        )),
        None => Progress::Done(format!(
            "statefulset rolling update complete {wanted} pods at revision {revision}..."
        )),
    }
}

fn job(subject: &str, job: &Value) -> Progress {
    let (failed, done) = (condition(job, "Failed"), number(&job["status"]["succeeded"]));
    if condition(job, "Complete")["status"] == "True" {
        Progress::Done(format!("{subject} has completed"))
    } else if failed["status"] == "True" {
        Progress::Failed(format!("{subject} has failed: {}", cause(failed)))
    } else if job["spec"]["suspend"] == true {
        Progress::Done(format!("{subject} is suspended"))
    } else {
        let wanted = job["spec"]["completions"].as_i64().unwrap_or(1);
        Progress::Waiting(format!(
            "Waiting for {subject} to complete: {done} of {wanted} pods have succeeded..."
        ))
    }
}

/// What holds a workload up, apart from its pods.
pub(crate) fn obstacle(owner: &Value) -> Option<String> {
    if owner["spec"]["paused"] == true {
        return Some(format!("it is paused; see `skerry rollout resume deploy/{}`", name(owner)));
    }
    let progressing = condition(owner, "Progressing");
    let stalled = owner["kind"] != Kind::Deployment.name() && progressing["status"] == "False";
    if stalled || progressing["reason"] == "ReplicaSetCreateError" {
        return Some(cause(progressing));
    }
    let failure = condition(owner, "ReplicaFailure");
    (failure["status"] == "True").then(|| cause(failure))
}

/// Why the pod is not ready. `None` if it is, or if it is on its way out.
pub(crate) fn trouble(pod: &Value) -> Option<String> {
    let status = &pod["status"];
    let is_standby = pod["metadata"]["annotations"][STANDBY_FOR].is_string();
    if is_ready(pod) || is_terminating(pod) || is_standby || status["phase"] == "Succeeded" {
        return None;
    }
    let scheduled = condition(pod, "PodScheduled");
    let node = text(&pod["spec"]["nodeName"]);
    let containers =
        || list(&status["initContainerStatuses"]).iter().chain(list(&status["containerStatuses"]));
    let about =
        |container: &Value, why: &str| format!("container {:?} {why}", text(&container["name"]));
    Some(if scheduled["status"] == "False" {
        cause(scheduled)
    } else if node.is_empty() {
        "it has not been given a node yet".to_owned()
    } else if !text(&status["reason"]).is_empty() {
        cause(status)
    } else if status["phase"] == "Unknown" {
        format!("its node {node} is unreachable")
    } else if let Some(why) = containers().find_map(|c| Some(about(c, &setback(c)?))) {
        why
    } else if let Some(container) =
        containers().find(|c| c["state"]["running"].is_object() && c["ready"] != true)
    {
        about(container, "is running, but is not ready")
    } else {
        format!("its node {node} has not started it yet")
    })
}

fn setback(container: &Value) -> Option<String> {
    let (waiting, ended) = (&container["state"]["waiting"], &container["state"]["terminated"]);
    let exit = |end: &Value| format!("exit code {} ({})", end["exitCode"], text(&end["reason"]));
    if number(&ended["exitCode"]) != 0 {
        return Some(format!("ended with {}", exit(ended)));
    }
    let routine = matches!(text(&waiting["reason"]), "" | "PodInitializing" | "ContainerCreating");
    if routine && text(&waiting["message"]).is_empty() {
        return None;
    }
    let last = container["lastState"].get("terminated");
    let last = last.map(|end| format!("; it last ended with {}", exit(end))).unwrap_or_default();
    Some(format!("is waiting: {}{last}", cause(waiting)))
}

fn cause(holder: &Value) -> String {
    let parts = [text(&holder["reason"]), text(&holder["message"])];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn follows_a_rollout() {
        let at = |observed: i64, total: i64, updated: i64, available: i64, reason: &str| {
            let deployment = json!({
                "metadata": { "name": "web", "generation": 2 },
                "spec": { "replicas": 3 },
                "status": {
                    "observedGeneration": observed, "replicas": total, "updatedReplicas": updated,
                    "availableReplicas": available,
                    "conditions": [{ "type": "Progressing", "reason": reason }],
                },
            });
            format!("{:?}", progress(Kind::Deployment, &deployment))
        };
        for (got, want) in [
            (at(1, 3, 3, 3, ""), "update to be observed"),
            (at(1, 4, 1, 3, "ProgressDeadlineExceeded"), "update to be observed"),
            (at(2, 4, 1, 3, ""), "1 out of 3 new replicas"),
            (at(2, 4, 3, 3, ""), "1 old replicas are pending"),
            (at(2, 3, 3, 2, ""), "2 of 3 updated replicas"),
            (at(2, 4, 1, 3, "ProgressDeadlineExceeded"), "Failed("),
            (at(2, 3, 3, 3, ""), "Done("),
        ] {
            assert!(got.contains(want), "{got}");
        }
    }

    #[test]
    fn follows_daemons_stateful_sets_and_jobs() {
        let daemons = |updated, available| json!({ "desiredNumberScheduled": 3, "updatedNumberScheduled": updated, "numberAvailable": available });
        let members = |ready, updated| json!({ "readyReplicas": ready, "updatedReplicas": updated, "currentRevision": "a", "updateRevision": "b" });
        let strategy = |strategy| json!({ "replicas": 3, "updateStrategy": strategy });
        let (plain, manual) = (strategy(json!({})), strategy(json!({ "type": "OnDelete" })));
        let partitioned = strategy(json!({ "rollingUpdate": { "partition": 1 } }));
        let ended =
            |how| json!({ "conditions": [{ "type": how, "status": "True", "reason": "Why" }] });
        for (kind, spec, status, want) in [
            (Kind::DaemonSet, &plain, daemons(1, 3), "1 out of 3 new pods"),
            (Kind::DaemonSet, &plain, daemons(3, 2), "2 of 3 updated pods"),
            (Kind::DaemonSet, &plain, daemons(3, 3), "Done("),
            (Kind::DaemonSet, &manual, daemons(0, 3), "Done("),
            (Kind::StatefulSet, &partitioned, members(2, 2), "1 pods to be ready"),
            (Kind::StatefulSet, &partitioned, members(3, 1), "1 out of 2 new pods"),
            (Kind::StatefulSet, &partitioned, members(3, 2), "Done("),
            (Kind::StatefulSet, &plain, members(3, 2), "waiting for statefulset rolling update"),
            (Kind::StatefulSet, &manual, members(3, 0), "Done("),
            (Kind::Job, &json!({ "completions": 3 }), json!({ "succeeded": 1 }), "1 of 3 pods"),
            (Kind::Job, &plain, ended("Failed"), "has failed: Why"),
            (Kind::Job, &plain, ended("Complete"), "Done("),
            (Kind::Job, &json!({ "suspend": true }), json!({}), "Done("),
        ] {
            let got = format!("{:?}", progress(kind, &json!({ "spec": spec, "status": status })));
            assert!(got.contains(want), "{got}");
        }
    }

    #[test]
    fn says_why_a_pod_is_not_ready() {
        let why =
            |status: Value| trouble(&json!({ "spec": { "nodeName": "a" }, "status": status }));
        assert_eq!(why(json!({ "conditions": [{ "type": "Ready", "status": "True" }] })), None);
        let unscheduled =
            json!({ "type": "PodScheduled", "status": "False", "message": "no room" });
        assert_eq!(why(json!({ "conditions": [unscheduled] })).unwrap(), "no room");
        let crashing = json!({
            "initContainerStatuses": [{ "name": "i", "state": { "terminated": { "exitCode": 0 } } }],
            "containerStatuses": [{
                "name": "c",
                "state": { "waiting": { "reason": "CrashLoopBackOff" } },
                "lastState": { "terminated": { "exitCode": 137, "reason": "OOMKilled" } },
            }],
        });
        assert_eq!(
            why(crashing).unwrap(),
            "container \"c\" is waiting: CrashLoopBackOff; it last ended with exit code 137 (OOMKilled)"
        );
    }
}
