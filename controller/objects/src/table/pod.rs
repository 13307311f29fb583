//! A pod's READY, STATUS and RESTARTS.

use jiff::Timestamp;
use serde_json::Value;

use super::cells::{condition, since};
use crate::json::{list, text};

/// One word for how a pod is doing, such as `Init:1/2` or `CrashLoopBackOff`.
pub fn pod_status(pod: &Value) -> String {
    let status = &pod["status"];
    let phase = status["phase"].as_str().unwrap_or("Pending");
    if !pod["metadata"]["deletionTimestamp"].is_null() && !matches!(phase, "Succeeded" | "Failed") {
        return "Terminating".into();
    }
    // What a silent node last said about its containers may no longer hold.
    if phase == "Unknown" || status["reason"] == "NodeLost" {
        return "Unknown".into();
    }
    let overall = || word(&status["reason"]).unwrap_or(phase).to_owned();
    let init = initialising(pod);
    if init.is_none() || holds(pod, "Initialized") {
        containers_status(pod).or(init).unwrap_or_else(overall)
    } else {
        init.unwrap_or_else(overall)
    }
}

fn word(value: &Value) -> Option<&str> {
    value.as_str().filter(|word| !word.is_empty())
}

fn holds(pod: &Value, name: &str) -> bool {
    condition(pod, name).is_some_and(|condition| condition["status"] == "True")
}

fn sidecars(pod: &Value) -> impl Iterator<Item = &Value> {
    list(&pod["spec"]["initContainers"])
        .iter()
        .filter(|container| container["restartPolicy"] == "Always")
}

fn is_sidecar(pod: &Value, status: &Value) -> bool {
    sidecars(pod).any(|sidecar| sidecar["name"] == status["name"])
}

fn is_serving(status: &Value) -> bool {
    status["ready"] == true && status["state"]["running"].is_object()
}

/// Why a container has ended, if it has.
fn ending(status: &Value) -> Option<String> {
    let ended =
        status["state"]["terminated"].as_object().map(|_| &status["state"]["terminated"])?;
    Some(match (word(&ended["reason"]), ended["signal"].as_i64().unwrap_or(0)) {
        (Some(reason), _) => reason.into(),
        (None, 0) => format!("ExitCode:{}", ended["exitCode"].as_i64().unwrap_or(0)),
        (None, signal) => format!("Signal:{signal}"),
    })
}

/// The status of the first init container that holds the pod up.
fn initialising(pod: &Value) -> Option<String> {
    let done = |status: &Value| {
        status["state"]["terminated"]["exitCode"] == 0
            || (status["started"] == true && is_sidecar(pod, status))
    };
    let (index, status) = list(&pod["status"]["initContainerStatuses"])
        .iter()
        .enumerate()
        .find(|(_, status)| !done(status))?;
    let waiting =
        word(&status["state"]["waiting"]["reason"]).filter(|reason| *reason != "PodInitializing");
    let progress = || format!("{index}/{}", list(&pod["spec"]["initContainers"]).len());
    Some(format!("Init:{}", ending(status).or(waiting.map(Into::into)).unwrap_or_else(progress)))
}

/// The status of the first container that is not running.
fn containers_status(pod: &Value) -> Option<String> {
    let statuses = list(&pod["status"]["containerStatuses"]);
    let trouble = |status: &Value| {
        word(&status["state"]["waiting"]["reason"]).map(Into::into).or_else(|| ending(status))
    };
    let first = statuses.iter().find_map(trouble)?;
    if first != "Completed" {
        Some(first)
    } else if statuses.iter().any(is_serving) {
        Some(if holds(pod, "Ready") { "Running" } else { "NotReady" }.into())
    } else {
        statuses.iter().filter_map(ending).find(|reason| reason != "Completed").or(Some(first))
    }
}

/// The statuses of the containers that run for the pod's whole life.
fn lasting(pod: &Value) -> impl Iterator<Item = &Value> {
    let sidecars = list(&pod["status"]["initContainerStatuses"])
        .iter()
        .filter(|status| is_sidecar(pod, status));
    sidecars.chain(list(&pod["status"]["containerStatuses"]))
}

pub(super) fn ready(pod: &Value) -> String {
    let total = list(&pod["spec"]["containers"]).len() + sidecars(pod).count();
    format!("{}/{total}", lasting(pod).filter(|status| is_serving(status)).count())
}

pub(super) fn restarts(pod: &Value, now: Timestamp) -> String {
    let counted: Vec<_> = if initialising(pod).is_some() && !holds(pod, "Initialized") {
        list(&pod["status"]["initContainerStatuses"]).iter().collect()
    } else {
        lasting(pod).collect()
    };
    let count = counted
        .iter()
        .filter_map(|status| status["restartCount"].as_i64())
        .fold(0, i64::saturating_add);
    let ends = counted.iter().map(|status| &status["lastState"]["terminated"]["finishedAt"]);
    match ends.filter(|time| time.is_string()).max_by_key(|time| text(time)) {
        Some(last) if count > 0 => format!("{count} ({} ago)", since(last, now)),
        _ => count.to_string(),
    }
}
