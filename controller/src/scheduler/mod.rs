//! Gives each pod a node and an address, or says why it has none.

mod fit;

use serde_json::json;
use skerry_objects::annotations::REPLACES;
use skerry_objects::{Kind, Status};

use self::fit::Candidate;
use crate::events::{self, Event};
use crate::json::{Json, set_condition};
use crate::reconcile::deployment;
use crate::state::State;
use crate::store::Key;
use crate::view::{Placement, PodView, Stage, Usage, View};

pub(crate) fn schedule(state: &mut State, key: &Key) -> Result<(), Status> {
    let view = &state.view;
    let Some(pod) = view.pod(key).filter(|_| view.unplaced.contains(key)) else { return Ok(()) };
    let idle = Usage::default();
    let candidates = view.nodes().map(|(name, node)| Candidate {
        name,
        node,
        usage: view.usage.get(name).unwrap_or(&idle),
    });
    let placement = match fit::choose(&pod.demands, pod.group.as_ref(), candidates) {
        Ok(best) => fit::free_address(&best).map(|ip| Placement {
            node: best.name.clone(),
            ip,
            replaces: None,
        }),
        Err(why) => match in_place(view, pod, &outdated_sets(state, key)?) {
            None => return explain(state, key, &why),
            found => found,
        },
    };
    placement.map_or(Ok(()), |placement| bind(state, key, &placement))
}

fn controller_of<'a>(view: &'a View, key: &Key, kind: Kind) -> Option<&'a Key> {
    view.objects.get(key)?.meta.controller()?.key.as_ref().filter(|owner| owner.kind == kind)
}

/// The earlier ReplicaSets of the pod's Deployment, if the pod may take the place of one of theirs.
fn outdated_sets(state: &State, pod: &Key) -> Result<Vec<Key>, Status> {
    let view = &state.view;
    let Some(own) = controller_of(view, pod, Kind::ReplicaSet) else { return Ok(Vec::new()) };
    let Some(owner) = controller_of(view, own, Kind::Deployment) else { return Ok(Vec::new()) };
    let Some(owner) = state.store.get(owner)?.filter(deployment::allows_swap) else {
        return Ok(Vec::new());
    };
    let revision =
        |set: &Key| Ok::<_, Status>(state.store.get(set)?.as_ref().map_or(0, deployment::revision));
    let (newest, mut outdated) = (revision(own)?, Vec::new());
    for set in
        view.dependents.get(&owner["metadata"]["uid"].text().into()).filter(|set| *set != own)
    {
        if revision(set)? < newest {
            outdated.push(set.clone());
        }
    }
    Ok(outdated)
}

/// A node where the pod fits once an outdated pod is gone. Without this, a device with one host port,
/// or no memory to spare, could never be updated. Both pods count against the node until the old is deleted.
fn in_place(view: &View, pod: &PodView, outdated_sets: &[Key]) -> Option<Placement> {
    let sets = outdated_sets.iter().filter_map(|set| view.objects.get(set));
    let mut outdated: Vec<&PodView> = sets
        .flat_map(|set| view.dependents.get(&set.meta.uid))
        .filter_map(|key| view.pod(key))
        .collect();
    // One that serves nobody is the cheapest to replace.
    outdated.sort_by_key(|old| matches!(old.stage, Stage::Ready { .. }));
    outdated.into_iter().filter(|old| old.is_active()).find_map(|old| {
        let name = old.node()?;
        if view.pods_of_node(name).any(|(_, other)| {
            other.placement.as_ref().is_some_and(|it| it.replaces == Some(old.uid))
        }) {
            return None;
        }
        let (node, usage) = (view.node(name)?, view.usage.get(name)?);
        let mut without = usage.clone();
        without.set(old, false);
        fit::objection(&pod.demands, &Candidate { name, node, usage: &without })
            .is_none()
            .then_some(())?;
        Some(Placement {
            node: name.clone(),
            ip: fit::free_address(&Candidate { name, node, usage })?,
            replaces: Some(old.uid),
        })
    })
}

fn bind(state: &mut State, key: &Key, placement: &Placement) -> Result<(), Status> {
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
