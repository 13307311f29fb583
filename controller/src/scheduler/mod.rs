//! Gives each pod a node and an address, or says why it has none.

mod fit;
mod outdated;
mod wake;

use std::net::Ipv4Addr;

use serde_json::json;
use skerry_objects::Status;
use skerry_objects::annotations::REPLACES;
use skerry_protocol::site::Block;

use self::fit::Candidate;
use self::outdated::Outdated;
pub(crate) use self::wake::wake;
use crate::api::{Propagation, delete_object};
use crate::events::{self, Event};
use crate::json::{Json, set_condition};
use crate::state::State;
use crate::store::Key;
use crate::view::{Placement, PodView, Stage, Usage, View};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Task {
    Pod(Key),
}

#[derive(Default)]
pub(crate) struct Index {}

impl Index {
    /// Takes in every write, after the view has. `uptime` is `None` while loading.
    pub(crate) fn update(
        &mut self,
        _key: &Key,
        _object: Option<&serde_json::Value>,
        _before: Option<&crate::view::Entry>,
        _after: Option<&crate::view::Entry>,
        _uptime: Option<std::time::Duration>,
    ) {
    }
}

pub(crate) fn perform(state: &mut State, task: &Task) -> Result<(), Status> {
    match task {
        Task::Pod(key) => schedule(state, key),
    }
}

/// Wakes every pod that waits for a node.
pub(crate) fn retry(state: &mut State) {
    let tasks = state.view.unplaced.iter().cloned().map(Task::Pod);
    state.queue.wake_all(tasks.map(crate::work::Work::Schedule))
}

pub(crate) fn complete(
    _state: &State,
    _key: &Key,
    _object: &mut serde_json::Value,
    _old: Option<&serde_json::Value>,
) -> Result<(), Status> {
    Ok(())
}

pub(crate) fn bootstrap(_state: &mut State) -> Result<(), Status> {
    Ok(())
}

fn schedule(state: &mut State, key: &Key) -> Result<(), Status> {
    let view = &state.view;
    let Some(pod) = view.pod(key).filter(|_| view.unplaced.contains(key)) else { return Ok(()) };
    let outdated = Outdated::of(state, key)?;
    let in_place = |olds: &[&PodView]| olds.iter().find_map(|old| in_place(state, pod, old));
    if let Some(placement) = outdated.must_swap.then(|| in_place(&outdated.leaving)).flatten() {
        return bind(state, key, &placement);
    }
    let (idle, leaving) = (Usage::default(), outdated.leaving_by_node());
    let candidates = view.nodes().map(|(name, node)| Candidate {
        name,
        node,
        usage: view.usage.get(name).unwrap_or(&idle),
        vacating: leaving.contains_key(name),
    });
    let placement = match fit::choose(&pod.demands, pod.group.as_ref(), candidates) {
        // Naming the pod that leaves keeps it running until this one's images are on the device.
        Ok(best) => next_address(state, &best).map(|ip| Placement {
            node: best.name.clone(),
            ip,
            replaces: leaving.get(best.name).copied(),
        }),
        Err(why) => match in_place(&outdated.leaving).or_else(|| in_place(&outdated.staying)) {
            None => return explain(state, key, &why),
            found => found,
        },
    };
    placement.map_or(Ok(()), |placement| bind(state, key, &placement))
}

/// Holds the address that a block gave out last.
fn cursor_row(address: Ipv4Addr) -> Option<String> {
    Some(format!("_cursors/{}", Block::of(address)?.first()))
}

/// Addresses go round the block, so that one is given out again as late as can be. A peer that is
/// offline still takes it for the earlier pod's, in its Services and its policies.
fn next_address(state: &State, it: &Candidate) -> Option<Ipv4Addr> {
    // A failure stays in the store, and fails the commit.
    let row = state.store.row(&cursor_row(it.node.block?)?).ok()?;
    fit::free_address(it, row.and_then(|bytes| str::from_utf8(&bytes).ok()?.parse().ok()))
}

/// The old pod's node, if the pod fits there once the old is gone. Without this, a device with one host
/// port, or no memory to spare, could never be updated. Both count against the node until the old is deleted.
fn in_place(state: &State, pod: &PodView, old: &PodView) -> Option<Placement> {
    let (view, name) = (&state.view, old.node()?);
    let whole =
        Candidate { name, node: view.node(name)?, usage: view.usage.get(name)?, vacating: true };
    let mut without = whole.usage.clone();
    without.set(old, false);
    // A pod that never got to start passes on the deleted one that still runs for it.
    let replaced = match awaited(view, old) {
        Some(predecessor) => {
            without.set(predecessor, false);
            predecessor.uid
        }
        None => old.uid,
    };
    fit::objection(&pod.demands, &Candidate { usage: &without, ..whole }).is_none().then_some(())?;
    Some(Placement {
        node: name.clone(),
        ip: next_address(state, &whole)?,
        replaces: Some(replaced),
    })
}

/// The deleted pod whose place this one has yet to take.
fn awaited<'a>(view: &'a View, pod: &PodView) -> Option<&'a PodView> {
    let Placement { node, replaces, .. } = pod.placement.as_ref()?;
    let mut others = view.pods_of_node(node).map(|(_, other)| other);
    let old = others.find(|other| Some(other.uid) == *replaces && other.deletion.is_some())?;
    let is_free = view.successor(old).is_none_or(|successor| successor.uid == pod.uid);
    (is_free && old.stage != Stage::Finished && pod.stage <= Stage::Unknown).then_some(old)
}

fn bind(state: &mut State, key: &Key, placement: &Placement) -> Result<(), Status> {
    // A device swaps a pod for one successor only.
    let is_rival = |pod: &PodView| {
        let replaces = pod.placement.as_ref().and_then(|it| it.replaces);
        pod.is_active() && replaces.is_some() && replaces == placement.replaces
    };
    let rivals = state.view.pods_of_node(&placement.node).filter(|(_, pod)| is_rival(pod));
    for rival in rivals.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
        delete_object(state, &rival, None, Propagation::Background)?;
    }
    if let Some(row) = cursor_row(placement.ip) {
        state.store.set_row(row, Some(placement.ip.to_string().into()));
    }
    let now = state.now.stamp();
    state.edit(key, |pod| {
        pod["spec"].set("nodeName", placement.node.as_str().into());
        pod.annotate(REPLACES, placement.replaces.map(|uid| uid.to_string()));
        let status = &mut pod["status"];
        status.set("podIP", json!(placement.ip));
        status.set("podIPs", json!([{ "ip": placement.ip }]));
        set_condition(status, "PodScheduled", "True", "", "", &now);
    })?;
    let how = if placement.replaces.is_some() { ", in place of an outdated pod" } else { "" };
    events::record(
        state,
        key,
        Event::normal(
            "Scheduled",
            format!("Successfully assigned {key} to {}{how}", placement.node),
        ),
    )
}

fn explain(state: &mut State, key: &Key, why: &str) -> Result<(), Status> {
    let (now, revision) = (state.now.stamp(), state.store.revision());
    state.edit(key, |pod| {
        set_condition(&mut pod["status"], "PodScheduled", "False", "Unschedulable", why, &now)
    })?;
    if state.store.revision() == revision {
        Ok(())
    } else {
        events::record(state, key, Event::warning("FailedScheduling", why))
    }
}
