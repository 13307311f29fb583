//! Gives a Deployment one ReplicaSet for each version of its template, and moves replicas between them.

pub(crate) mod per_site;

mod carry;
mod in_waves;
mod plan;
mod sets;
mod site_waves;
mod status;

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;
use skerry_objects::annotations::REVISION;
use skerry_objects::{Kind, Status};

use self::in_waves::Bounds;
use self::plan::{Goal, Strategy};
use self::sets::{advance, is_put_off, key_of, observe, without_hash};
use self::status::{Progress, Tally};
use super::ownership::{claim, controlled, is_ending};
use super::waves::{Rollout, Soaks};
use super::{configs, pods};
use crate::admission;
use crate::events::{self, Event};
use crate::json::{Json, hundredths};
use crate::state::State;
use crate::store::Key;
use crate::view::{PodView, Stage};
use crate::work::Work;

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
        Strategy::Rolling { .. } if hundredths(written, 1) == 0 => 0,
        Strategy::Rolling { unavailable, .. } => unavailable.max(1),
    }
}

pub(crate) fn forbids_surge(deployment: &Value) -> bool {
    hundredths(&deployment["spec"]["strategy"]["rollingUpdate"]["maxSurge"], 1) == 0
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

/// The set for its template, and the others from the oldest.
fn versions(
    state: &mut State,
    key: &Key,
    deployment: &Value,
) -> Result<(Option<Value>, Vec<Value>), Status> {
    let owned = match is_ending(state, key) {
        true => controlled(&state.view, deployment, Kind::ReplicaSet).cloned().collect(),
        false => claim(state, key, deployment, Kind::ReplicaSet)?,
    };
    let mut old: Vec<Value> =
        owned.iter().map(|key| state.store.require(key)).collect::<Result<_, _>>()?;
    old.sort_by_key(revision);
    let template = without_hash(&deployment["spec"]["template"]);
    let current = old.iter().rposition(|set| without_hash(&set["spec"]["template"]) == template);
    Ok((current.map(|at| old.remove(at)), old))
}

/// Sizes the sets as the waves allow, or as the undo of a failed one needs.
fn step(
    state: &mut State,
    (key, deployment): (&Key, &Value),
    (current, old): (Option<&Value>, &[Value]),
    rollout: &Rollout,
) -> Result<(), Status> {
    let undone = in_waves::stable(rollout, old).filter(|_| rollout.failure().is_some());
    let back = undone.map(|stable| in_waves::turned_back(deployment, (current, old), stable));
    let (deployment, current, old, bounds) = match &back {
        Some((deployment, stable, old)) => (deployment, Some(stable), &old[..], Bounds::default()),
        None => (deployment, current, old, Bounds::of(&state.view, rollout, (current, old))),
    };
    let is_newest = |set: &&Value| old.iter().all(|it| revision(it) < revision(set));
    let may_carry = !state.view.visited.is_empty() && !deployment["spec"]["paused"].is_true();
    if let Some(set) = current.filter(|_| may_carry).filter(is_newest)
        && carry::step(state, (key, deployment), (set, old), &bounds)?
    {
        return Ok(());
    }
    advance(state, key, deployment, current, old, &bounds)
}

impl Deployments {
    pub(crate) fn reconcile(
        &mut self,
        state: &mut State,
        key: &Key,
        soaks: &mut Soaks,
    ) -> Result<(), Status> {
        let Some(deployment) = state.store.get(key)? else {
            self.advanced.remove(key);
            return Ok(());
        };
        // One that a finalizer holds changes nothing any more, and still tells what it has.
        let ending = is_ending(state, key);
        let deployment =
            if ending { deployment } else { configs::resolve(state, key, deployment)? };
        let (current, old) = versions(state, key, &deployment)?;
        let goal = Goal::of(&deployment["spec"]);
        let writes = state.store.revision();
        let sets = (current.as_ref(), &old[..]);
        let mut rollout = in_waves::follow(state, (key, &deployment), sets, soaks);
        if !ending {
            rollout.save(state, key)?;
        }
        if !ending && let Err(refusal) = step(state, (key, &deployment), sets, &rollout) {
            if refusal.code >= 500 {
                return Err(refusal);
            }
            let (tally, now) = (Tally::of_sets(None, &old), state.now.stamp());
            let status = status::refused(&deployment, goal, tally, &refusal, &now);
            return wait_for_admission(state, key, &deployment, status);
        }
        // After a change it is woken again, once its sets have acted on it.
        if state.store.revision() != writes {
            return Ok(());
        }

        let tally = Tally::of_sets(current.as_ref(), &old);
        let is_at_ease = rollout.is_at_ease() || is_put_off(&state.view, &old);
        let progress = match rollout.failure() {
            Some(_) if !goal.paused => Progress::Undone,
            _ => self.progress(state, (key, &deployment), tally, is_at_ease),
        };
        if progress == Progress::Complete && rollout.stable().is_none() {
            let is_retired = |set: &&Value| {
                let set = observe(state, set, goal);
                set.replicas == 0 && !set.occupied
            };
            let retired: Vec<_> = old.iter().filter(is_retired).collect();
            let keep = deployment["spec"]["revisionHistoryLimit"].count() as usize;
            for set in &retired[..retired.len().saturating_sub(keep)] {
                crate::state::remove::remove_object(state, &key_of(key, set))?;
            }
        }
        if let Some(set) = current.as_ref().filter(|_| tally.updated < tally.replicas) {
            let pods = controlled(&state.view, set, Kind::Pod);
            let is_unready = |pod: &PodView| {
                pod.is_active() && pod.stage <= Stage::Running && pod.standby.is_none()
            };
            let unready: Vec<Key> =
                pods.filter(|pod| state.view.pod(pod).is_some_and(is_unready)).cloned().collect();
            pods::explain_stall(state, key, unready.iter())?;
        }
        let name = current.as_ref().or(old.last()).map_or("", |set| set["metadata"]["name"].text());
        let mut status =
            status::status(&deployment, goal, tally, progress, name, &state.now.stamp());
        status::show_failure(&mut status, current.iter().chain(&old));
        rollout.show(&mut status, &state.now.stamp());
        state.edit(key, |deployment| deployment["status"] = status)
    }

    /// The deadline does not run while it `is_at_ease`.
    fn progress(
        &mut self,
        state: &mut State,
        (key, deployment): (&Key, &Value),
        tally: Tally,
        is_at_ease: bool,
    ) -> Progress {
        let goal = Goal::of(&deployment["spec"]);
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
            Progress::Advanced | Progress::Waiting | Progress::TimedOut if is_at_ease => {
                return Progress::Waiting;
            }
            Progress::Advanced => now,
            Progress::Waiting => advanced.unwrap_or(now),
            Progress::Paused | Progress::Complete | Progress::TimedOut | Progress::Undone => {
                return progress;
            }
        };
        self.advanced.insert(key.clone(), since);
        state.queue.wake_at(since + allowed, Work::Deployment(key.clone()));
        progress
    }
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
