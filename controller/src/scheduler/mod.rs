//! Gives each pod a node and an address, or says why it has none.

mod fit;
mod outdated;

use serde_json::json;
use skerry_objects::Status;
use skerry_objects::annotations::REPLACES;

use self::fit::Candidate;
use self::outdated::Outdated;
use crate::events::{self, Event};
use crate::json::{Json, set_condition};
use crate::state::State;
use crate::store::Key;
use crate::view::{Placement, PodView, Usage, View};

pub(crate) fn schedule(state: &mut State, key: &Key) -> Result<(), Status> {
    let view = &state.view;
    let Some(pod) = view.pod(key).filter(|_| view.unplaced.contains(key)) else { return Ok(()) };
    let outdated = Outdated::of(state, key)?;
    let in_place = |olds: &[&PodView]| olds.iter().find_map(|old| in_place(view, pod, old));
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
        Ok(best) => fit::free_address(&best).map(|ip| Placement {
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

/// The old pod's node, if the pod fits there once the old is gone. Without this, a device with one host
/// port, or no memory to spare, could never be updated. Both count against the node until the old is deleted.
fn in_place(view: &View, pod: &PodView, old: &PodView) -> Option<Placement> {
    let name = old.node()?;
    let whole =
        Candidate { name, node: view.node(name)?, usage: view.usage.get(name)?, vacating: true };
    let mut without = whole.usage.clone();
    without.set(old, false);
    fit::objection(&pod.demands, &Candidate { usage: &without, ..whole }).is_none().then_some(())?;
    Some(Placement { node: name.clone(), ip: fit::free_address(&whole)?, replaces: Some(old.uid) })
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
