//! Whether a workload is ready, and if it is not, why.

use serde_json::Value;
use skerry_objects::Kind;

use crate::json::{condition, is_ready, is_terminating, list, name, number, text};

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    Done(String),
    Waiting(String),
    Failed(String),
}

pub(crate) fn has_pods(kind: Kind) -> bool {
    matches!(kind, Kind::Deployment | Kind::ReplicaSet | Kind::Pod)
}

/// For a kind that [`has_pods`].
pub(crate) fn progress(kind: Kind, object: &Value) -> Progress {
    let subject = format!("{} {:?}", kind.singular(), name(object));
    let status = &object["status"];
    if kind == Kind::Pod {
        return match text(&status["phase"]) {
            "Succeeded" => Progress::Done(format!("{subject} has completed")),
            "Failed" => Progress::Failed(format!("{subject} has failed")),
            _ if is_ready(object) => Progress::Done(format!("{subject} is ready")),
            _ => Progress::Waiting(format!("Waiting for {subject} to be ready...")),
        };
    }
    if number(&status["observedGeneration"]) < number(&object["metadata"]["generation"]) {
        let kind = kind.singular();
        return Progress::Waiting(format!("Waiting for {kind} spec update to be observed..."));
    }
    if condition(object, "Progressing")["reason"] == "ProgressDeadlineExceeded" {
        return Progress::Failed(format!("{subject} exceeded its progress deadline"));
    }
    let (wanted, total) = (number(&object["spec"]["replicas"]), number(&status["replicas"]));
    let updated = if kind == Kind::Deployment { number(&status["updatedReplicas"]) } else { total };
    let available = number(&status["availableReplicas"]);
    let remaining = if updated < wanted {
        format!("{updated} out of {wanted} new replicas have been updated")
    } else if total > updated {
        format!("{} old replicas are pending termination", total - updated)
    } else if available < updated {
        format!("{available} of {updated} updated replicas are available")
    } else {
        return Progress::Done(format!("{subject} successfully rolled out"));
    };
    Progress::Waiting(format!("Waiting for {subject} rollout to finish: {remaining}..."))
}

/// What holds a Deployment or ReplicaSet up, apart from its pods.
pub(crate) fn obstacle(owner: &Value) -> Option<String> {
    if owner["spec"]["paused"] == true {
        return Some(format!("it is paused; see `skerry rollout resume deploy/{}`", name(owner)));
    }
    let progressing = condition(owner, "Progressing");
    if progressing["reason"] == "ReplicaSetCreateError" {
        return Some(cause(progressing));
    }
    let failure = condition(owner, "ReplicaFailure");
    (failure["status"] == "True").then(|| cause(failure))
}

/// Why the pod is not ready. `None` if it is, or if it is on its way out.
pub(crate) fn trouble(pod: &Value) -> Option<String> {
    let status = &pod["status"];
    if is_ready(pod) || is_terminating(pod) || status["phase"] == "Succeeded" {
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
