//! What every workload does with its pods: make them from a template, delete them, and say so.

use std::time::Duration;

use serde_json::{Value, json};
use skerry_objects::annotations::{STANDBY_BEHIND, STANDBY_FOR, SUPERSEDED, WAVE_NODES};
use skerry_objects::{Kind, Status};

use super::ownership::reference_to;
use crate::admission;
use crate::events::{self, Event};
use crate::fleet::pod_status::PASSING;
use crate::json::Json;
use crate::pins::Pins;
use crate::state::State;
use crate::state::remove::{Propagation, delete_object};
use crate::store::Key;
use crate::view::{PodView, Stage};
use crate::work::Work;

/// Pods made in one pass. The rest follow, with other work in between.
pub(super) const BURST: usize = 500;
/// Pods without a node, past which no more are made: a mistyped number must not fill the store.
pub(super) const MAX_UNPLACED: usize = 1000;
/// Of a node whose statuses never come back: half of its addresses.
const MAX_REMEMBERED: usize = 512;
/// Pods that are read to find why a rollout stands still.
const MAX_SUSPECTS: usize = 3;
/// In one pass, more than this many pods share one event.
const EVENTS_EACH: usize = 10;

/// A pod of the template, with no name yet. `pins` are the digests that its replicas share.
pub(super) fn from_template(owner: &Value, template: &Value, pins: &Pins) -> Value {
    let mut pod = json!({ "apiVersion": "v1", "kind": "Pod", "spec": template["spec"], "metadata": {
        "namespace": owner["metadata"]["namespace"],
        "generateName": format!("{}-", owner["metadata"]["name"].text()),
        "ownerReferences": [reference_to(owner)],
    }});
    for field in ["labels", "annotations", "finalizers"] {
        pod["metadata"].set(field, template["metadata"][field].clone());
    }
    // Those of a pod that the template was copied from would make its pods pass for what they are not.
    for name in [STANDBY_FOR, STANDBY_BEHIND, WAVE_NODES, SUPERSEDED] {
        pod.annotate(name, None);
    }
    pins.write(&mut pod);
    pod
}

/// A valid pod, from which any number can be made.
pub(super) struct Mould {
    owner: Key,
    pod: Value,
}

impl Mould {
    pub(super) fn new(state: &State, owner: &Key, mut pod: Value) -> Result<Self, Status> {
        let (name, prefix) = (pod["metadata"]["name"].clone(), &pod["metadata"]["generateName"]);
        // A refusal names the prefix, and so reads the same at each try.
        let shown = owner.sibling(Kind::Pod, name.as_str().unwrap_or(prefix.text()));
        pod["metadata"].set("name", json!(name.as_str().unwrap_or(&owner.name)));
        let mut pod = skerry_objects::admit(Kind::Pod, pod, None)
            .map_err(|problems| Status::invalid(Kind::Pod, &shown.name, problems))?
            .object;
        admission::complete(state, &shown, &mut pod, None)?;
        pod["metadata"].set("name", name);
        Ok(Self { owner: owner.clone(), pod })
    }

    /// Stores a pod, under its name or else a generated one. The view has it on return.
    pub(super) fn cast(&self, state: &mut State) -> Result<Key, Status> {
        let (mut pod, metadata) = (self.pod.clone(), &self.pod["metadata"]);
        let (name, prefix) = (metadata["name"].as_str(), metadata["generateName"].text());
        let shown = name.map_or_else(|| format!("{prefix}xxxxx"), str::to_owned);
        pod["metadata"].set("name", json!(shown));
        let (by, shown) = (controller_name(&self.owner), self.owner.sibling(Kind::Pod, &shown));
        admission::review_own(state, &by, &shown, &pod)?;
        let key = match name {
            Some(_) => shown,
            None => state.generate_key(Kind::Pod, &self.owner.namespace, prefix)?,
        };
        state.insert(&key, &mut pod)?;
        // A quota must count this pod before it judges the next.
        state.settle();
        Ok(key)
    }
}

/// As admission policies know the loop of this owner.
pub(super) fn controller_name(owner: &Key) -> String {
    match owner.kind {
        Kind::DaemonSet => "daemon-set-controller".into(),
        kind => format!("{}-controller", kind.singular()),
    }
}

/// Makes `count` of each pod, up to the first that is refused. Returns why that was, after arranging
/// for `retry`.
pub(super) fn create(
    state: &mut State,
    owner: &Key,
    retry: Work,
    pods: impl IntoIterator<Item = (Value, usize)>,
) -> Result<Option<String>, Status> {
    let mut made = Vec::new();
    let outcome = pods.into_iter().filter(|(_, count)| *count > 0).try_for_each(|(pod, count)| {
        let mould = Mould::new(state, owner, pod)?;
        (0..count).try_for_each(|_| mould.cast(state).map(|key| made.push(key)))
    });
    tell(state, owner, "SuccessfulCreate", "Created", &made)?;
    match outcome {
        Ok(()) => Ok(None),
        Err(refusal) if refusal.code < 500 => {
            state.queue.wake_at(state.now.uptime + admission::RETRY_AFTER, retry);
            let message = format!("Error creating: {}", refusal.message);
            events::record_once(state, owner, Event::warning("FailedCreate", message))?;
            Ok(Some(refusal.message))
        }
        Err(status) => Err(status),
    }
}

pub(super) fn delete(state: &mut State, owner: &Key, pods: &[Key]) -> Result<(), Status> {
    for pod in pods {
        delete_object(state, pod, None, Propagation::Background)?;
    }
    tell(state, owner, "SuccessfulDelete", "Deleted", pods)
}

/// For pods that go because of a new version. A device that puts updates off keeps one that may be serving.
pub(super) fn supersede(state: &mut State, owner: &Key, pods: &[Key]) -> Result<(), Status> {
    let may_serve = |pod: &PodView| matches!(pod.stage, Stage::Ready { .. } | Stage::Unknown);
    let serving =
        Vec::from_iter(pods.iter().filter(|pod| state.view.pod(pod).is_some_and(may_serve)));
    delete(state, owner, pods)?;
    serving
        .into_iter()
        .try_for_each(|pod| state.edit(pod, |pod| pod.annotate(SUPERSEDED, Some("true".into()))))
}

/// No device confirms a deletion while its bundle is being made, and the pod would keep its room. The
/// device itself stops it before it starts the next. One stays that an update or its data still needs.
pub(super) fn forget_leavers(state: &mut State) -> Result<(), Status> {
    let view = &state.view;
    let is_needed = |pod: &PodView| {
        pod.is_superseded()
            || pod.has_claims
            || pod.lease().is_some()
            || view.successor(pod).is_some()
    };
    // An earlier bundle may have started it, and then its Services must still know it.
    let may_run = |pod: &PodView| {
        let usage = pod.node().and_then(|node| view.usage.get(node));
        !pod.holds_room() && usage.is_some_and(|it| it.addresses.len() < MAX_REMEMBERED)
    };
    let pods = view.visited.iter().flat_map(|node| view.pods_of_node(node));
    let leavers =
        pods.filter(|(_, pod)| pod.deletion.is_some() && !is_needed(pod) && !may_run(pod));
    for key in Vec::from_iter(leavers.map(|(key, _)| key.clone())) {
        delete_object(state, &key, Some(0), Propagation::Background)?;
    }
    state.settle();
    Ok(())
}

fn tell(
    state: &mut State,
    owner: &Key,
    reason: &str,
    verb: &str,
    pods: &[Key],
) -> Result<(), Status> {
    if pods.len() > EVENTS_EACH {
        return events::record(
            state,
            owner,
            Event::normal(reason, format!("{verb} {} pods", pods.len())),
        );
    }
    pods.iter().try_for_each(|pod| {
        events::record(state, owner, Event::normal(reason, format!("{verb} pod: {}", pod.name)))
    })
}

/// Says in an event why a rollout does not move, if one of its new pods shows a cause that will not
/// pass by itself.
pub(super) fn explain_stall<'a>(
    state: &mut State,
    owner: &Key,
    unready: impl Iterator<Item = &'a Key>,
) -> Result<(), Status> {
    for key in unready.take(MAX_SUSPECTS) {
        if let Some(cause) = state.store.get(key)?.as_ref().and_then(|pod| trouble(&pod["status"]))
        {
            let message = format!("The rollout waits for pod {}: {cause}", key.name);
            return events::record_once(state, owner, Event::warning("RolloutStalled", message));
        }
    }
    Ok(())
}

pub(super) fn trouble(status: &Value) -> Option<String> {
    let lists = ["initContainerStatuses", "containerStatuses"].map(|list| status[list].items());
    let mut waits = lists.into_iter().flatten().map(|container| &container["state"]["waiting"]);
    let wait = waits.find(|wait| !PASSING.contains(&wait["reason"].text()))?;
    Some(match wait["reason"].text() {
        // Its message changes with each restart.
        reason @ "CrashLoopBackOff" => reason.to_owned(),
        reason => format!("{reason}: {}", wait["message"].text()),
    })
}

/// Tells which of a workload's pods have been ready for its `minReadySeconds`.
pub(super) struct Availability {
    min_ready: Duration,
    now: Duration,
    /// Of the pods that its status last called available, how many are not accounted for yet.
    known: u32,
    /// When the next pod becomes available.
    pub next: Option<Duration>,
}

impl Availability {
    pub(super) fn of(workload: &Value, known: &Value, now: Duration) -> Self {
        let min_ready = Duration::from_secs(workload["spec"]["minReadySeconds"].count().into());
        Self { min_ready, now, known: known.count(), next: None }
    }

    /// Ask once for each pod. One that was ready before the controller started is available if the
    /// status had that many, and is otherwise timed from that start.
    pub(super) fn has(&mut self, stage: Stage) -> bool {
        let Stage::Ready { since } = stage else { return false };
        let at = since.unwrap_or_default() + self.min_ready;
        let available = at <= self.now || (since.is_none() && self.known > 0);
        if available {
            self.known = self.known.saturating_sub(1);
        } else {
            self.next = Some(self.next.map_or(at, |next| next.min(at)));
        }
        available
    }
}
