//! Updates a Deployment's pods on the nodes for which a bundle is being made.
//!
//! Nobody will report on a new pod there for a long time. So it takes an old one's place whatever the
//! rollout's bounds, and it is the device that keeps the old one until the new one works.

use serde_json::Value;
use skerry_objects::{Kind, Status};

use super::in_waves::Bounds;
use super::sets::{key_of, scale};
use crate::json::Json;
use crate::reconcile::ownership::controlled;
use crate::reconcile::{pods, replica_set};
use crate::scheduler;
use crate::state::State;
use crate::store::Key;
use crate::view::{PodView, View};

/// Updates one pod, if one can be. The change wakes the Deployment again.
pub(super) fn step(
    state: &mut State,
    (key, deployment): (&Key, &Value),
    (current, old): (&Value, &[Value]),
    bounds: &Bounds,
) -> Result<bool, Status> {
    let (view, set) = (&state.view, key_of(key, current));
    let is_due = |pod: &PodView| {
        let node =
            pod.node().filter(|name| view.visited.contains(*name)).and_then(|name| view.node(name));
        let is_reached = match (&bounds.nodes, node) {
            (Some(wave), Some(node)) => wave.matches(&node.labels),
            (None, Some(_)) => bounds.limit.is_none(),
            (_, None) => false,
        };
        is_reached && pod.is_active() && pod.standby.is_none() && pod.lease().is_none()
    };
    let pods = old
        .iter()
        .flat_map(|set| controlled(view, set, Kind::Pod).map(move |pod| (set, pod.clone())));
    let due = Vec::from_iter(pods.filter(|(_, pod)| view.pod(pod).is_some_and(is_due)));
    if due.is_empty() {
        return Ok(false);
    }
    pods::forget_leavers(state)?;
    let view = &state.view;
    let size = u64::from(current["spec"]["replicas"].count());
    let most = u64::from(deployment["spec"]["replicas"].count())
        .min(bounds.limit.map_or(u64::MAX, |it| it.0));
    let grows = waiting(view, current).is_none() && size < most;
    if grows {
        scale(state, (key, deployment), &set, size + 1, bounds)?;
        replica_set::reconcile(state, &set)?;
        state.settle();
    }
    for (old_set, pod) in due {
        let counts = state.view.pod(&pod).is_some_and(|pod| !pod.written_off);
        if state.view.pod(&pod).is_some_and(|pod| state.view.successor(pod).is_none()) {
            let Some(new) = waiting(&state.view, current) else { continue };
            if !scheduler::swap(state, &new, &pod)? {
                continue;
            }
        }
        state.settle();
        let old_key = key_of(key, old_set);
        let size = u64::from(old_set["spec"]["replicas"].count()).saturating_sub(counts.into());
        scale(state, (key, deployment), &old_key, size, bounds)?;
        // One that no status has told of is gone by now, and its successor names the pod before it.
        let is_left = state.view.pod(&pod).is_some_and(PodView::is_active);
        return pods::supersede(state, &old_key, &Vec::from_iter(is_left.then_some(pod)))
            .map(|()| true);
    }
    Ok(grows)
}

fn waiting(view: &View, set: &Value) -> Option<Key> {
    let is_waiting = |pod: &PodView| pod.awaits_node() && pod.standby.is_none();
    controlled(view, set, Kind::Pod).find(|pod| view.pod(pod).is_some_and(is_waiting)).cloned()
}
