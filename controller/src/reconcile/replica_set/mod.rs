//! Keeps a ReplicaSet at its number of pods.

mod plan;
mod standbys;

use serde_json::{Value, json};
use skerry_objects::annotations::{GATED, STAND_IN, WAVE_NODES};
use skerry_objects::selector::LabelSelector;
use skerry_objects::{Kind, Status};

use self::plan::{Goal, Plan, Replica, Standing};
use super::deployment::{awaited_successors, final_replicas};
use super::ownership::{claim, is_ending};
use super::pods::{self, Availability};
use crate::fleet::pod_status;
use crate::json::{Json, set_condition, unless_zero};
use crate::pins::Pins;
use crate::state::State;
use crate::store::Key;
use crate::view::{Gate, PodView, Stage};
use crate::work::Work;

pub(crate) fn reconcile(state: &mut State, key: &Key) -> Result<(), Status> {
    let Some(set) = state.store.get(key)?.filter(|_| !is_ending(state, key)) else { return Ok(()) };
    let all = claim(state, key, &set, Kind::Pod)?;
    let (spares, owned): (Vec<Key>, Vec<Key>) = all
        .into_iter()
        .partition(|pod| state.view.pod(pod).is_some_and(|pod| pod.standby.is_some()));
    let (mut plan, stages, is_old) = decide(state, key, &set, &owned)?;
    plan.create = plan.create.saturating_sub(leases_of_a_former_owner(state, key, &set)?);
    let is_away = |pod| state.view.pod(pod).is_some_and(|pod| pod.written_off && pod.is_active());
    let stands_in = owned.iter().any(is_away);
    // After that it is woken again, with a replica more.
    if plan.create > 0 && standbys::promote(state, key, &spares, stands_in)? {
        return Ok(());
    }
    let wave = set.annotation(WAVE_NODES).filter(|_| !is_old).map(str::to_owned);
    let new = (plan.create > 0).then(|| (new_pod(&set, stands_in, wave.clone()), plan.create));
    let failure = pods::create(state, key, Work::ReplicaSet(key.clone()), new)?;
    shed(state, key, &owned, &plan, is_old)?;
    if plan.delete.is_empty() {
        standbys::tend(state, key, &set, &owned, &spares)?;
    }
    for key in &owned {
        let waiting = state.view.pod(key).filter(|pod| pod.awaits_node());
        if waiting
            .is_some_and(|pod| pod.demands.rules.wave.as_ref().map(ToString::to_string) != wave)
        {
            state.edit(key, |pod| pod.annotate(WAVE_NODES, wave.clone()))?;
        }
    }
    if set.annotation(GATED).is_none() {
        for pod in &owned {
            if state.view.pod(pod).is_some_and(|pod| pod.gate != Gate::Open && pod.is_active()) {
                state.edit(pod, |pod| pod.annotate(GATED, None))?;
            }
        }
    }
    // With nobody left to return, the stand-ins that remain are replicas like any other.
    if !stands_in && plan == Plan::default() {
        for pod in &owned {
            if state.view.pod(pod).is_some_and(|pod| pod.stand_in && pod.is_active()) {
                state.edit(pod, |pod| pod.annotate(STAND_IN, None))?;
            }
        }
    }
    // After a change it is woken again, and sums up then.
    if plan == Plan::default() || failure.is_some() {
        write_status(state, key, &set, &stages, failure)
    } else {
        Ok(())
    }
}

/// A workload that was deleted and applied again is a new owner, but its old pods are still copies.
fn leases_of_a_former_owner(state: &State, key: &Key, set: &Value) -> Result<usize, Status> {
    let view = &state.view;
    let leaving = view
        .leaving_on_lease
        .range(Key::span(Kind::Pod, &key.namespace))
        .filter_map(|pod| view.objects.get(pod));
    let ownerless: Vec<_> =
        leaving.filter(|pod| !pod.meta.controller().is_some_and(|owner| view.has(owner))).collect();
    if ownerless.is_empty() {
        return Ok(0);
    }
    // The Deployment's selector spans the versions of its template.
    let deployment = view
        .controller_of(key, Kind::Deployment)
        .map(|owner| state.store.get(owner))
        .transpose()?
        .flatten();
    let selector =
        LabelSelector::from_value(&deployment.as_ref().unwrap_or(set)["spec"]["selector"]);
    Ok(ownerless.iter().filter(|pod| selector.matches(&pod.meta.labels)).count())
}

/// Deletes the unreachable pods of an old set that have ready successors by now.
pub(super) fn retire(state: &mut State, key: &Key) -> Result<(), Status> {
    let set = state.store.require(key)?;
    let owned = state.view.dependents.get(&set["metadata"]["uid"].text().into());
    let written_off: Vec<Key> = owned
        .filter(|pod| state.view.pod(pod).is_some_and(|pod| pod.written_off && pod.is_active()))
        .cloned()
        .collect();
    if written_off.is_empty() {
        return Ok(());
    }
    let (plan, _, is_old) = decide(state, key, &set, &written_off)?;
    shed(state, key, &written_off, &plan, is_old)
}

/// For a set that its Deployment has come back to. A pod that has given way stays stopped for as long as
/// its successor is there, so it is deleted, and the next takes the successor's place.
pub(super) fn renew_ousted(state: &mut State, key: &Key, set: &Value) -> Result<(), Status> {
    let view = &state.view;
    let is_ousted = |pod: &PodView| {
        pod.is_active() && pod.stage == Stage::Running && view.successor(pod).is_some()
    };
    let owned = view.dependents.get(&set["metadata"]["uid"].text().into());
    let ousted: Vec<Key> =
        owned.filter(|pod| view.pod(pod).is_some_and(is_ousted)).cloned().collect();
    pods::delete(state, key, &ousted)
}

/// The plan, whose positions are those of `pods`, the stages of the pods that count, and whether the
/// set's Deployment has moved on from it.
fn decide(
    state: &State,
    key: &Key,
    set: &Value,
    pods: &[Key],
) -> Result<(Plan, Vec<Stage>, bool), Status> {
    let view = &state.view;
    let replicas = set["spec"]["replicas"].count() as usize;
    let awaited_successors = awaited_successors(state, key, set)?;
    let mut goal = Goal {
        replicas,
        awaited_successors,
        keep_written_off: awaited_successors.unwrap_or(replicas),
    };
    if awaited_successors.is_none()
        && pods.iter().any(|pod| view.pod(pod).is_some_and(|pod| pod.written_off))
    {
        goal.keep_written_off = final_replicas(state, key)?.unwrap_or(replicas);
    }
    let wave = set.annotation(WAVE_NODES).and_then(|text| LabelSelector::parse(text).ok());
    let is_beyond_wave = |pod: &PodView| {
        let node = pod.node().and_then(|name| view.node(name));
        wave.as_ref().zip(node).is_some_and(|(wave, node)| !wave.matches(&node.labels))
    };
    let replica = |key: &Key| match view.pod(key) {
        None => Replica {
            node: None,
            stage: Stage::Finished,
            created: "",
            standing: Standing::Leaving,
            stand_in: false,
            goes_last: false,
        },
        Some(pod) => {
            // Such a pod must never have a copy while it may still run.
            let is_single = pod.lease().is_some() || (pod.is_singular() && view.is_cut_off(pod));
            let standing = match (pod.deletion.is_some(), is_single) {
                (true, true) if pod.stage != Stage::Finished => Standing::LeavingOnLease,
                (true, _) => Standing::Leaving,
                _ if pod.written_off => Standing::WrittenOff,
                (_, false) if view.is_cut_off(pod) => Standing::CutOff,
                _ if goal.awaited_successors.is_some() && view.successor(pod).is_some() => {
                    Standing::Replaced
                }
                _ => Standing::Present,
            };
            Replica {
                node: pod.node(),
                stage: pod.stage,
                created: &pod.created,
                standing,
                stand_in: pod.stand_in,
                goes_last: awaited_successors.is_some()
                    && (view.is_deferred(pod) || is_beyond_wave(pod)),
            }
        }
    };
    let replicas: Vec<Replica> = pods.iter().map(replica).collect();
    let stages =
        replicas.iter().filter(|replica| replica.counts()).map(|replica| replica.stage).collect();
    Ok((plan::plan(goal, &replicas), stages, awaited_successors.is_some()))
}

fn shed(
    state: &mut State,
    key: &Key,
    pods: &[Key],
    plan: &Plan,
    is_old: bool,
) -> Result<(), Status> {
    let now = state.now.stamp();
    for &at in &plan.write_off {
        state.edit(&pods[at], |pod| {
            pod_status::write_off(pod, "the rollout does not wait for this pod's node", &now)
        })?;
    }
    let doomed: Vec<Key> = plan.delete.iter().map(|&at| pods[at].clone()).collect();
    if is_old { pods::supersede(state, key, &doomed) } else { pods::delete(state, key, &doomed) }
}

fn new_pod(set: &Value, stands_in: bool, wave: Option<String>) -> Value {
    let mut pod = pods::from_template(set, &set["spec"]["template"], &Pins::of(set));
    pod.annotate(GATED, set.annotation(GATED).map(str::to_owned));
    pod.annotate(STAND_IN, stands_in.then(|| "true".to_owned()));
    pod.annotate(WAVE_NODES, wave);
    pod
}

fn write_status(
    state: &mut State,
    key: &Key,
    set: &Value,
    active: &[Stage],
    failure: Option<String>,
) -> Result<(), Status> {
    let known = &set["status"]["availableReplicas"];
    let mut availability = Availability::of(set, known, state.now.uptime);
    let ready = active.iter().filter(|stage| matches!(stage, Stage::Ready { .. })).count() as u32;
    let available = active.iter().filter(|stage| availability.has(**stage)).count() as u32;
    if let Some(at) = availability.next {
        state.queue.wake_at(at, Work::ReplicaSet(key.clone()));
    }
    let mut status =
        json!({ "replicas": active.len(), "observedGeneration": set["metadata"]["generation"] });
    for (field, count) in [
        ("fullyLabeledReplicas", active.len() as u32),
        ("readyReplicas", ready),
        ("availableReplicas", available),
    ] {
        status.set(field, unless_zero(count));
    }
    if let Some(message) = failure {
        status.set("conditions", set["status"]["conditions"].clone());
        set_condition(
            &mut status,
            "ReplicaFailure",
            "True",
            "FailedCreate",
            &message,
            &state.now.stamp(),
        );
    }
    state.edit(key, |set| set["status"] = status)
}
