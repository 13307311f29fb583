//! Keeps the standbys of a ReplicaSet's pods. When one runs is for its device to decide.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;
use skerry_objects::annotations::{STAND_IN, STANDBY_BEHIND, STANDBY_FOR, STANDBYS};
use skerry_objects::{Kind, Status};

use crate::events::{self, Event};
use crate::json::Json;
use crate::pins::Pins;
use crate::reconcile::pods::{self, BURST};
use crate::state::State;
use crate::store::Key;
use crate::view::{PodView, Stage, View};
use crate::work::Work;

/// A node that has only lost its link still stands by, so a short outage is no reason to move.
const MOVED_AFTER: Duration = Duration::from_secs(300);

/// By their owner's name, in the order in which they take over.
fn lines<'a>(
    view: &'a View,
    standbys: &'a [Key],
) -> BTreeMap<&'a str, Vec<(&'a Key, &'a PodView)>> {
    let mut lines = BTreeMap::<_, Vec<_>>::new();
    for (key, pod) in standbys.iter().filter_map(|key| Some((key, view.pod(key)?))) {
        if let Some(standby) = pod.standby.as_ref().filter(|_| pod.deletion.is_none()) {
            lines.entry(standby.owner.as_str()).or_default().push((key, pod));
        }
    }
    lines.values_mut().for_each(|line| line.sort_by_key(|(key, pod)| (&pod.created, *key)));
    lines
}

/// For a set that lacks a replica: makes one of a standby that runs for a pod which counts no longer.
/// Returns whether there was one.
pub(super) fn promote(
    state: &mut State,
    set: &Key,
    standbys: &[Key],
    stands_in: bool,
) -> Result<bool, Status> {
    let view = &state.view;
    let counts = |owner| {
        view.pod(&set.sibling(Kind::Pod, owner)).is_some_and(|it| it.is_active() && !it.written_off)
    };
    let found = lines(view, standbys).into_iter().filter(|(owner, _)| !counts(owner)).find_map(
        |(owner, line)| {
            let (heir, _) = line.iter().find(|(_, pod)| pod.stage >= Stage::Running)?;
            let fellows = line.iter().map(|(key, _)| (*key).clone()).filter(|key| key != *heir);
            Some((owner.to_owned(), (*heir).clone(), Vec::from_iter(fellows)))
        },
    );
    let Some((owner, heir, fellows)) = found else { return Ok(false) };
    state.edit(&heir, |pod| {
        pod.annotate(STANDBY_FOR, None);
        pod.annotate(STANDBY_BEHIND, None);
        pod.annotate(STAND_IN, stands_in.then(|| "true".to_owned()));
    })?;
    for fellow in &fellows {
        state.edit(fellow, |pod| pod.annotate(STANDBY_FOR, Some(heir.name.to_string())))?;
    }
    let message = format!("Standby {} is a replica now, in place of {owner}", heir.name);
    events::record(state, set, Event::normal("Promoted", message)).map(|()| true)
}

/// How many each pod should have. Recreate starts nothing new while any of the old version may start.
fn wanted(state: &State, key: &Key, set: &Value) -> Result<usize, Status> {
    let count = set.annotation(STANDBYS).and_then(|text| text.parse().ok()).unwrap_or(0);
    let owner = state
        .view
        .controller_of(key, Kind::Deployment)
        .filter(|_| count > 0 && set["spec"]["replicas"] == 0);
    let owner = owner.map(|owner| state.store.get(owner)).transpose()?.flatten();
    Ok(if owner.is_some_and(|it| it["spec"]["strategy"]["type"] == "Recreate") { 0 } else { count })
}

/// How much longer a standby is waited for whose node is silent while its owner's is not.
fn grace(state: &State, owner: &PodView, standby: &PodView) -> Option<Duration> {
    let node = state.view.node(standby.node()?).filter(|node| !node.ready && !node.by_bundle)?;
    let silent =
        state.now.wall.duration_since(node.ready_changed?).unsigned_abs().min(state.now.uptime);
    (!state.view.is_cut_off(owner)).then(|| MOVED_AFTER.saturating_sub(silent))
}

pub(super) fn tend(
    state: &mut State,
    key: &Key,
    set: &Value,
    replicas: &[Key],
    standbys: &[Key],
) -> Result<(), Status> {
    let wanted = wanted(state, key, set)?;
    if wanted == 0 && standbys.is_empty() {
        return Ok(());
    }
    let (view, mut lines) = (&state.view, lines(&state.view, standbys));
    let (mut doomed, mut orders, mut new, mut waits) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    let owners =
        replicas.iter().filter_map(|key| Some((key, view.pod(key).filter(|it| it.is_active())?)));
    for (name, owner) in owners {
        let Some(home) = owner.placement.as_ref() else { continue };
        let (mut ahead, mut count) = (home.ip.to_string(), 0);
        for (key, pod) in lines.remove(&*name.name).unwrap_or_default() {
            let (grace, place) = (grace(state, owner, pod), pod.placement.as_ref());
            let is_astray = place.is_some_and(|it| {
                it.node == home.node || view.site_of(&it.node) != view.site_of(&home.node)
            });
            if count == wanted || !pod.is_active() || is_astray || grace == Some(Duration::ZERO) {
                doomed.push(key.clone());
                continue;
            }
            count += 1;
            waits.extend(grace);
            let behind = Vec::from_iter(
                pod.standby.iter().flat_map(|it| &it.behind).map(ToString::to_string),
            );
            orders.extend((behind.join(",") != ahead).then(|| (key.clone(), ahead.clone())));
            ahead.extend(place.map(|it| format!(",{}", it.ip)));
        }
        // A version that does not work on one node is not spread to others.
        let may_serve =
            matches!(owner.stage, Stage::Ready { .. }) || view.visited.contains(&home.node);
        if count < wanted && may_serve && new.len() < BURST {
            let mut pod = pods::from_template(set, &set["spec"]["template"], &Pins::of(set));
            pod.annotate(STANDBY_FOR, Some(name.name.to_string()));
            pod.annotate(STANDBY_BEHIND, Some(ahead));
            new.push((pod, wanted - count));
        }
    }
    doomed.extend(lines.into_values().flatten().map(|(key, _)| key.clone()));

    if let Some(wait) = waits.into_iter().min() {
        state.queue.wake_at(state.now.uptime + wait, Work::ReplicaSet(key.clone()));
    }
    for (standby, ahead) in orders {
        state.edit(&standby, |pod| pod.annotate(STANDBY_BEHIND, Some(ahead)))?;
    }
    pods::delete(state, key, &doomed)?;
    pods::create(state, key, Work::ReplicaSet(key.clone()), new).map(drop)
}
