//! Gives a Deployment one ReplicaSet for each version of its template, and moves replicas between them.

mod plan;
mod status;

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use skerry_objects::annotations::GATED;
use skerry_objects::{Kind, Status, TEMPLATE_HASH};

use self::plan::{Goal, Set, Strategy};
use self::status::{Progress, Tally};
use super::history::{CHANGE_CAUSE, name_version};
use super::ownership::{claim, is_ending, reference_to};
use crate::admission;
use crate::events::{self, Event};
use crate::json::Json;
use crate::state::State;
use crate::store::Key;
use crate::view::{Gate, PodView, Stage};
use crate::work::Work;

const REVISION: &str = "deployment.kubernetes.io/revision";

#[derive(Default)]
pub(crate) struct Deployments {
    /// When each unfinished rollout last advanced. A restart of the controller starts it over.
    advanced: BTreeMap<Key, Duration>,
}

pub(crate) fn revision(set: &Value) -> u64 {
    set.annotation(REVISION).and_then(|text| text.parse().ok()).unwrap_or(0)
}

/// How many new pods at a time may take an old one's place on a device that has no room for both. A
/// swap leaves a gap, so it counts as unavailable. A percentage that rounds to zero still allows one,
/// or a lone device could never be updated; a zero that is written out allows none.
pub(crate) fn swaps_allowed(deployment: &Value) -> u64 {
    let (spec, written) =
        (&deployment["spec"], &deployment["spec"]["strategy"]["rollingUpdate"]["maxUnavailable"]);
    match Goal::of(spec).strategy {
        Strategy::Recreate => u64::MAX,
        Strategy::Rolling { .. } if plan::hundredths(written, 1) == 0 => 0,
        Strategy::Rolling { unavailable, .. } => unavailable.max(1),
    }
}

pub(crate) fn forbids_surge(deployment: &Value) -> bool {
    plan::hundredths(&deployment["spec"]["strategy"]["rollingUpdate"]["maxSurge"], 1) == 0
}

/// The replicas of the set's Deployment, which in mid-rollout are more than the set's own.
pub(super) fn final_replicas(state: &State, set: &Key) -> Result<Option<usize>, Status> {
    let Some(owner) = state.view.controller_of(set, Kind::Deployment) else { return Ok(None) };
    Ok(state.store.get(owner)?.map(|owner| owner["spec"]["replicas"].count() as usize))
}

/// For a set that its Deployment has moved on from: how many of its replicas have no ready successor yet.
pub(super) fn awaited_successors(
    state: &State,
    key: &Key,
    set: &Value,
) -> Result<Option<usize>, Status> {
    let Some(owner) = state
        .view
        .controller_of(key, Kind::Deployment)
        .map(|owner| state.store.get(owner))
        .transpose()?
        .flatten()
    else {
        return Ok(None);
    };
    if revision(set) >= revision(&owner) {
        return Ok(None);
    }
    let mut missing = owner["spec"]["replicas"].count();
    for other in state.view.dependents.get(&owner["metadata"]["uid"].text().into()) {
        let current = state.store.get(other)?.filter(|other| revision(other) == revision(&owner));
        missing = missing
            .saturating_sub(current.map_or(0, |set| set["status"]["availableReplicas"].count()));
    }
    Ok(Some(missing as usize))
}

impl Deployments {
    pub(crate) fn reconcile(&mut self, state: &mut State, key: &Key) -> Result<(), Status> {
        let Some(deployment) = state.store.get(key)?.filter(|_| !is_ending(state, key)) else {
            self.advanced.remove(key);
            return Ok(());
        };
        let owned = claim(state, key, &deployment, Kind::ReplicaSet)?;
        let mut old: Vec<Value> =
            owned.iter().map(|key| state.store.require(key)).collect::<Result<_, _>>()?;
        old.sort_by_key(revision);
        let template = without_hash(&deployment["spec"]["template"]);
        let current = old
            .iter()
            .rposition(|set| without_hash(&set["spec"]["template"]) == template)
            .map(|at| old.remove(at));

        let goal = Goal::of(&deployment["spec"]);
        let old_sets: Vec<Set> = old
            .iter()
            .map(|set| Set {
                displacing: displacing(state, set, current.as_ref()),
                ..observe(state, set)
            })
            .collect();
        let plan = plan::plan(goal, current.as_ref().map(|set| observe(state, set)), &old_sets);
        let writes = state.store.revision();
        if let Some(replicas) = plan.current {
            let set_key = match &current {
                Some(set) => key_of(key, set),
                None => match create(state, key, &deployment, &template, replicas) {
                    Err(refusal) if refusal.code < 500 => {
                        let (tally, now) = (Tally::of_sets(None, &old), state.now.stamp());
                        let status = status::refused(&deployment, goal, tally, &refusal, &now);
                        return wait_for_admission(state, key, &deployment, status);
                    }
                    created => created?,
                },
            };
            // Going back to an old template makes its set the newest.
            let number = current
                .as_ref()
                .map_or(0, revision)
                .max(old.last().map_or(0, revision).saturating_add(1));
            state.edit(&set_key, |set| {
                set.annotate(REVISION, Some(number.to_string()));
                set.annotate(GATED, plan.gated.then(|| "true".to_owned()));
                if let Some(cause) = deployment.annotation(CHANGE_CAUSE) {
                    set.annotate(CHANGE_CAUSE, Some(cause.to_owned()));
                }
                set["spec"].set("minReadySeconds", deployment["spec"]["minReadySeconds"].clone());
            })?;
            state
                .edit(key, |deployment| deployment.annotate(REVISION, Some(number.to_string())))?;
            scale(state, key, &set_key, replicas)?;
        }
        for (set, replicas) in old.iter().zip(plan.old) {
            scale(state, key, &key_of(key, set), replicas)?;
        }
        // An old set keeps its unreachable pods for as long as their successors are not ready.
        let waiting = old
            .iter()
            .zip(&old_sets)
            .filter(|(_, set)| set.occupied)
            .map(|(set, _)| key_of(key, set));
        for set in waiting.collect::<Vec<_>>() {
            super::replica_set::retire(state, &set)?;
        }
        // Only once the old sets have shed what they will, since that lets such a pod start again.
        if let Some(set) = current.as_ref().filter(|_| state.store.revision() == writes) {
            super::replica_set::renew_ousted(state, &key_of(key, set), set)?;
        }
        // After a change it is woken again, once its sets have acted on it.
        if state.store.revision() != writes {
            return Ok(());
        }

        let tally = Tally::of_sets(current.as_ref(), &old);
        let progress = self.progress(state, key, &deployment, goal, tally);
        if progress == Progress::Complete {
            let retired: Vec<_> = old
                .iter()
                .zip(&old_sets)
                .filter(|(_, set)| set.replicas == 0 && !set.occupied)
                .collect();
            let keep = deployment["spec"]["revisionHistoryLimit"].count() as usize;
            for (set, _) in &retired[..retired.len().saturating_sub(keep)] {
                crate::api::remove_object(state, &key_of(key, set))?;
            }
        }
        let name = current.as_ref().or(old.last()).map_or("", |set| set["metadata"]["name"].text());
        let mut status =
            status::status(&deployment, goal, tally, progress, name, &state.now.stamp());
        status::show_failure(&mut status, current.iter().chain(&old));
        state.edit(key, |deployment| deployment["status"] = status)
    }

    fn progress(
        &mut self,
        state: &mut State,
        key: &Key,
        deployment: &Value,
        goal: Goal,
        tally: Tally,
    ) -> Progress {
        let allowed =
            Duration::from_secs(deployment["spec"]["progressDeadlineSeconds"].count().into());
        let (now, advanced) = (state.now.uptime, self.advanced.remove(key));
        let progress = status::progress(
            deployment,
            goal,
            tally,
            advanced.is_some_and(|at| now >= at + allowed),
        );
        let since = match progress {
            Progress::Advanced => now,
            Progress::Waiting => advanced.unwrap_or(now),
            Progress::Paused | Progress::Complete | Progress::TimedOut => return progress,
        };
        self.advanced.insert(key.clone(), since);
        state.queue.wake_at(since + allowed, Work::Deployment(key.clone()));
        progress
    }
}

fn key_of(deployment: &Key, set: &Value) -> Key {
    deployment.sibling(Kind::ReplicaSet, set["metadata"]["name"].text())
}

fn without_hash(template: &Value) -> Value {
    // `set` drops what is left empty, so that a template without labels equals its set's.
    let (mut template, mut metadata) = (template.clone(), template["metadata"].clone());
    let mut labels = metadata["labels"].take();
    labels.set(TEMPLATE_HASH, Value::Null);
    metadata.set("labels", labels);
    template.set("metadata", metadata);
    template
}

fn observe(state: &State, set: &Value) -> Set {
    let (view, replicas) = (&state.view, set["spec"]["replicas"].count());
    let pods = || {
        view.pods_of_set(&set["metadata"]["uid"].text().into())
            .filter(|pod| pod.stage != Stage::Finished)
    };
    // A pod that has no device within reach cannot be staged, and is not waited for. Nor is one with
    // no gate, which is left from an earlier time of this version.
    let prepared = |pod: &PodView| {
        pod.gate != Gate::Closed
            || (!pod.unpinned && (pod.node().is_none() || view.is_cut_off(pod)))
    };
    Set {
        replicas: replicas.into(),
        available: set["status"]["availableReplicas"].count().into(),
        occupied: pods().next().is_some(),
        in_the_way: pods()
            .any(|pod| pod.gate == Gate::Open && (pod.lease().is_some() || !view.is_cut_off(pod))),
        displacing: 0,
        gated: set.annotation(GATED).is_some(),
        staged: set.annotation(GATED).is_some()
            && pods().any(PodView::is_active)
            && pods().filter(|pod| pod.is_active()).all(prepared),
    }
}

/// How many pods of an old set hold the place of a pod of the current one, as after an undo.
fn displacing(state: &State, old: &Value, current: Option<&Value>) -> u64 {
    let uid = |set: &Value| set["metadata"]["uid"].text().into();
    let (view, old) = (&state.view, Some(uid(old)));
    let pods = current.into_iter().flat_map(|set| view.pods_of_set(&uid(set)));
    let is_stopped = |pod: &&PodView| pod.is_active() && pod.stage < Stage::Ready { since: None };
    pods.filter(is_stopped)
        .filter_map(|pod| view.successor(pod))
        .filter(|successor| successor.group == old)
        .count() as u64
}

/// Makes the set for a template, with no replicas yet. Policies see it with those it is about to get.
fn create(
    state: &mut State,
    key: &Key,
    deployment: &Value,
    template: &Value,
    replicas: u64,
) -> Result<Key, Status> {
    let (set_key, hash) = name_version(state, key, Kind::ReplicaSet, template)?;
    let (mut template, mut selector) = (template.clone(), deployment["spec"]["selector"].clone());
    template["metadata"]["labels"].set(TEMPLATE_HASH, json!(hash));
    selector["matchLabels"].set(TEMPLATE_HASH, json!(hash));
    let mut set = json!({
        "apiVersion": Kind::ReplicaSet.api_version(),
        "kind": Kind::ReplicaSet.name(),
        "metadata": {
            "name": *set_key.name,
            "namespace": *key.namespace,
            "labels": template["metadata"]["labels"],
            "ownerReferences": [reference_to(deployment)],
        },
        "spec": { "replicas": replicas, "selector": selector, "template": template },
    });
    admission::review_own(state, "deployment-controller", &set_key, &set)?;
    set["spec"].set("replicas", 0.into());
    state.insert(&set_key, &mut set)?;
    Ok(set_key)
}

/// Says why there is no new set, and leaves the old ones as they are.
fn wait_for_admission(
    state: &mut State,
    key: &Key,
    deployment: &Value,
    status: Value,
) -> Result<(), Status> {
    state.queue.wake_at(state.now.uptime + admission::RETRY_AFTER, Work::Deployment(key.clone()));
    let message = status.condition("Progressing")["message"].text();
    if deployment["status"].condition("Progressing")["message"] != message {
        events::record(state, key, Event::warning(status::REFUSED, message))?;
    }
    state.edit(key, |deployment| deployment["status"] = status)
}

fn scale(state: &mut State, key: &Key, set_key: &Key, replicas: u64) -> Result<(), Status> {
    let mut before = replicas;
    state.edit(set_key, |set| {
        before = set["spec"]["replicas"].count().into();
        set["spec"].set("replicas", replicas.into());
    })?;
    if before == replicas {
        return Ok(());
    }
    let way = if replicas > before { "up" } else { "down" };
    let message = format!("Scaled {way} replica set {} from {before} to {replicas}", set_key.name);
    events::record(state, key, Event::normal("ScalingReplicaSet", message))
}
