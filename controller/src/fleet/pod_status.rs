//! A Pod's `status`, from what its device reports.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use skerry_objects::{printable, printable_lines};
use skerry_protocol::status::{
    Cause, ContainerState, ContainerStatus, HELD, Moment, Phase, PodStatus, STAGED, STANDBY,
    Termination,
};

use crate::json::{Json, containers, drop_condition, set_condition, truth};
use crate::pins::Pins;
use crate::time::Now;
use crate::view::WRITTEN_OFF;

pub(crate) const CREATING: &str = "ContainerCreating";
/// The reasons for which a container waits when nothing is wrong.
pub(crate) const PASSING: [&str; 6] = ["", CREATING, "PodInitializing", STAGED, STANDBY, HELD];

/// Dates a device's moments without its wall clock.
#[derive(Debug, Clone, Copy)]
pub(super) struct DeviceClock {
    pub run: u64,
    pub reading: Moment,
    pub now: Now,
}

impl DeviceClock {
    pub(super) fn stamp(&self, moment: Moment) -> String {
        self.now.stamp_before(Duration::from_millis(self.reading.0.saturating_sub(moment.0)))
    }
}

/// A device's text is cut again here, since the controller does not rely on it to keep to limits.
/// It is escaped here too, since kubectl prints it as it is.
fn cause_fields(cause: &Cause) -> Value {
    let Cause { reason, message } = Cause::new(&cause.reason, &cause.message);
    let (reason, message) = (printable(&reason), printable_lines(&message).into_owned());
    let mut fields = json!({ "reason": reason });
    fields.set("message", Some(message).filter(|message| !message.is_empty()).into());
    fields
}

pub(super) fn report(
    pod: &mut Value,
    report: &PodStatus,
    host_address: Option<&str>,
    clock: &DeviceClock,
) {
    let (pins, now) = (Pins::of(pod), clock.now.stamp());
    let old = &pod["status"];
    let previous = |container: &Value| {
        let mut statuses =
            old["initContainerStatuses"].items().iter().chain(old["containerStatuses"].items());
        statuses.find(|status| status["name"] == container["name"]).unwrap_or(&Value::Null)
    };
    let statuses = containers(&pod["spec"])
        .zip(&report.containers)
        .map(|(spec, now)| container_status(spec, &pins, previous(spec), now, clock));
    let statuses: Vec<Value> = statuses.collect();
    let lasting = containers(&pod["spec"]).enumerate().filter(|(at, spec)| {
        *at >= pod["spec"]["initContainers"].items().len() || spec["restartPolicy"] == "Always"
    });
    let unready: Vec<&str> = lasting
        .filter(|(at, _)| !report.containers.get(*at).is_some_and(|it| it.ready))
        .map(|(_, spec)| spec["name"].text())
        .collect();
    let (reason, message) = match report.phase {
        Phase::Succeeded => ("PodCompleted", String::new()),
        Phase::Failed => ("PodFailed", String::new()),
        _ if unready.is_empty() => ("", String::new()),
        _ => (
            "ContainersNotReady",
            format!("containers with unready status: [{}]", unready.join(" ")),
        ),
    };
    let containers_ready = unready.is_empty();

    set_container_statuses(pod, statuses);
    let status = &mut pod["status"];
    let phase = match report.phase {
        Phase::Pending => "Pending",
        Phase::Running => "Running",
        Phase::Succeeded => "Succeeded",
        Phase::Failed => "Failed",
    };
    status.set("phase", phase.into());
    let cause = report.cause.as_ref().map(cause_fields).unwrap_or_default();
    status.set("reason", cause["reason"].clone());
    status.set("message", cause["message"].clone());
    if status["startTime"].is_null() {
        status.set("startTime", json!(now));
    }
    status.set("hostIP", host_address.into());
    status.set("hostIPs", host_address.map(|ip| json!([{ "ip": ip }])).into());
    set_condition(
        status,
        "Initialized",
        truth(report.initialized),
        if report.initialized { "" } else { "ContainersNotInitialized" },
        "",
        &now,
    );
    set_condition(status, "Ready", truth(report.ready), reason, &message, &now);
    set_condition(status, "ContainersReady", truth(containers_ready), reason, &message, &now);
}

fn set_container_statuses(pod: &mut Value, mut statuses: Vec<Value>) {
    let main = statuses.split_off(pod["spec"]["initContainers"].items().len().min(statuses.len()));
    pod["status"].set("initContainerStatuses", statuses.into());
    pod["status"].set("containerStatuses", main.into());
}

/// `containerID` is `skerry://<run of the agent>/<restarts in that run>`. Comparing it with the
/// stored one carries the count across runs, and keeps times from jittering with the link's delay.
fn container_status(
    spec: &Value,
    pins: &Pins,
    old: &Value,
    report: &ContainerStatus,
    clock: &DeviceClock,
) -> Value {
    let run = format!("skerry://{:016x}", clock.run);
    let id = format!("{run}/{}", report.restarts);
    let (old_run, old_restarts) = old["containerID"].text().rsplit_once('/').unwrap_or_default();
    // What ended in an earlier run of the agent, and is only reported again.
    let remembered =
        matches!(&report.state, ContainerState::Terminated(Termination { span: None, .. }));
    let interrupted = old_run != run && !old["state"]["running"].is_null() && !remembered;
    let earlier = match old_run == run {
        true => old["restartCount"].count().saturating_sub(old_restarts.parse().unwrap_or(0)),
        false => old["restartCount"].count().saturating_add(interrupted.into()),
    };

    let mut state = match &report.state {
        ContainerState::Waiting(cause) => json!({ "waiting": cause_fields(cause) }),
        ContainerState::Running { since } => {
            json!({ "running": { "startedAt": clock.stamp(*since) } })
        }
        ContainerState::Terminated(end) => terminated(end, clock),
    };
    let mut last = match &report.last {
        _ if interrupted && report.restarts == 0 => json!({ "terminated": {
            "exitCode": 255,
            "reason": "Unknown",
            "message": "the device or its agent restarted",
            "startedAt": old["state"]["running"]["startedAt"],
        }}),
        Some(end) if end.span.is_some() || old["lastState"]["terminated"].is_null() => {
            terminated(end, clock)
        }
        _ if old["lastState"].is_object() => old["lastState"].clone(),
        _ => json!({}),
    };
    if old["containerID"] == id || remembered {
        keep_times(&mut state, &old["state"]);
    }
    if old["containerID"] == id && old["state"]["waiting"].is_null() == state["waiting"].is_null() {
        keep_times(&mut last, &old["lastState"]);
    }
    let pin = pins.latest(spec);
    json!({
        "name": spec["name"],
        "image": pin.map_or(spec["image"].text(), |(image, _)| image),
        "imageID": report.earlier_image.or(pin.map(|(_, digest)| digest)).map(|digest| digest.to_string()).unwrap_or_default(),
        "containerID": id,
        "ready": report.ready,
        "started": report.started,
        "restartCount": earlier.saturating_add(report.restarts).min(i32::MAX as u32),
        "state": state,
        "lastState": last,
    })
}

fn terminated(end: &Termination, clock: &DeviceClock) -> Value {
    let mut fields = cause_fields(&end.cause);
    fields.set("exitCode", end.exit_code.into());
    if let Some((started, finished)) = end.span {
        fields.set("startedAt", clock.stamp(started).into());
        fields.set("finishedAt", clock.stamp(finished).into());
    }
    json!({ "terminated": fields })
}

fn keep_times(state: &mut Value, old: &Value) {
    for (variant, fields) in state.as_object_mut().into_iter().flatten() {
        for time in ["startedAt", "finishedAt"] {
            if let Some(stamp) = old[variant].get(time) {
                fields.set(time, stamp.clone());
            }
        }
    }
}

/// The device cannot be reached, so the pod probably runs and nobody can say.
pub(super) fn unreachable(pod: &mut Value, now: &str) {
    let status = &mut pod["status"];
    status.set("phase", "Unknown".into());
    set_condition(
        status,
        "Ready",
        "False",
        "NodeNotReady",
        "the node is unreachable; the pod keeps running there",
        now,
    );
}

/// Its device is gone for good, and it has yet to start on the one that takes that one's place.
pub(super) fn await_spare(pod: &mut Value, now: &str) {
    let status = &mut pod["status"];
    status.set("phase", "Pending".into());
    set_condition(
        status,
        "Ready",
        "False",
        "DeviceReplaced",
        "the node waits for its new device",
        now,
    );
    await_images(pod, &BTreeMap::new());
}

/// It stops counting as a replica, until its node has reported again.
pub(crate) fn write_off(pod: &mut Value, why: &str, now: &str) {
    set_condition(&mut pod["status"], WRITTEN_OFF, "True", "NodeUnreachable", why, now);
}

pub(crate) fn count_again(pod: &mut Value) {
    drop_condition(&mut pod["status"], WRITTEN_OFF);
}

/// For a pod that no device has been given yet. `obstacles` is by container name.
pub(crate) fn await_images(pod: &mut Value, obstacles: &BTreeMap<String, Cause>) {
    let creating = Cause::new(CREATING, "");
    let statuses = containers(&pod["spec"]).map(|spec| {
        let waiting = cause_fields(obstacles.get(spec["name"].text()).unwrap_or(&creating));
        json!({
            "name": spec["name"], "image": spec["image"], "imageID": "",
            "ready": false, "started": false, "restartCount": 0,
            "state": { "waiting": waiting }, "lastState": {},
        })
    });
    let statuses = statuses.collect();
    set_container_statuses(pod, statuses);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn running(restarts: u32, since: u64) -> ContainerStatus {
        let state = ContainerState::Running { since: Moment(since) };
        ContainerStatus {
            state,
            last: None,
            restarts,
            started: true,
            ready: true,
            earlier_image: None,
        }
    }

    fn next(old: &Value, report: &ContainerStatus, run: u64, reading: u64, wall: i64) -> Value {
        let now = Now { wall: jiff::Timestamp::from_second(wall).unwrap(), ..Now::default() };
        container_status(
            &json!({ "name": "c" }),
            &Pins::default(),
            old,
            report,
            &DeviceClock { run, reading: Moment(reading), now },
        )
    }

    #[test]
    fn times_come_from_the_controllers_clock_and_do_not_jitter() {
        let first = next(&Value::Null, &running(0, 1000), 1, 61_000, 3600);
        assert_eq!(first["state"]["running"]["startedAt"], "1970-01-01T00:59:00Z");
        assert_eq!(next(&first, &running(0, 1000), 1, 62_000, 3610), first);
        assert_eq!(
            next(&first, &running(1, 62_000), 1, 62_000, 3610)["state"]["running"]["startedAt"],
            "1970-01-01T01:00:10Z"
        );
    }

    #[test]
    fn restarts_add_up_over_runs_of_the_agent() {
        let mut status = Value::Null;
        for (run, restarts, total) in
            [(1, 0, 0), (1, 2, 2), (2, 0, 3), (2, 0, 3), (2, 1, 4), (3, 2, 7)]
        {
            status = next(&status, &running(restarts, 0), run, 0, 0);
            assert_eq!(status["restartCount"], total, "run {run}");
        }
    }
}
