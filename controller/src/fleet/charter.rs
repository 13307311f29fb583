//! What a node may decide by itself, and the maintenance window as its Node shows it.

use std::time::Duration;

use jiff::Timestamp;
use skerry_objects::{Status, window};
use skerry_protocol::charter::{Charter, Window};
use skerry_protocol::{NodeName, capability};

use super::{Fleet, node_status};
use crate::json::{drop_condition, set_condition, truth};
use crate::state::State;
use crate::view::{IN_WINDOW, NodeView, View};
use crate::work::Work;

/// The controller's wall clock may be set at any time.
const LOOK_AGAIN: Duration = Duration::from_secs(600);

fn window_of(node: &NodeView, now: Timestamp) -> Option<Window> {
    window::parse(node.window.as_ref()?, now).ok()
}

pub(super) fn of(view: &View, name: &NodeName, now: Timestamp) -> Charter {
    let Some(node) = view.node(name).filter(|node| node.can(capability::CHARTER)) else {
        return Charter::default();
    };
    let mut charter = Charter { window: window_of(node, now), ..Charter::default() };
    for (_, pod) in view.pods_of_node(name) {
        // For a successor, the device keeps it in any case.
        charter
            .retiring
            .extend((pod.is_superseded() && view.successor(pod).is_none()).then_some(pod.uid));
        if pod.is_active() {
            charter.standbys.extend(pod.standby.as_ref().map(|it| (pod.uid, it.behind.clone())));
            let follows = pod.placement.as_ref().and_then(|it| it.follows);
            let follows =
                follows.filter(|old| view.pods_of_node(name).any(|(_, it)| it.uid == *old));
            charter.beside.extend(follows.map(|old| (pod.uid, old)));
            charter.rollbacks.extend(pod.rollback.map(|rollback| (pod.uid, rollback)));
        }
    }
    charter
}

impl Fleet {
    pub(crate) fn review_window(
        &mut self,
        state: &mut State,
        name: &NodeName,
    ) -> Result<(), Status> {
        let now = state.now;
        let Some(node) = state.view.node(name) else { return Ok(()) };
        let Some((is_open, lasts)) =
            window_of(node, now.wall).map(|it| it.at(now.wall.as_second()))
        else {
            return state.edit(&node_status::key(name), |node| {
                drop_condition(&mut node["status"], IN_WINDOW)
            });
        };
        let (lasts, was_closed) = (Duration::from_secs(lasts), node.is_closed);
        state.queue.wake_at(now.uptime + lasts.min(LOOK_AGAIN), Work::Window(name.clone()));
        if was_closed
            && is_open
            && let Some(link) = self.links.get_mut(name)
        {
            // The message before may have been lost.
            link.knows_time = false;
            state.queue.wake(Work::Assign(name.clone()));
        }
        let reason = if is_open { "WindowOpen" } else { "WindowClosed" };
        let message = format!("until {}", now.stamp_after(lasts));
        state.edit(&node_status::key(name), |node| {
            set_condition(
                &mut node["status"],
                IN_WINDOW,
                truth(is_open),
                reason,
                &message,
                &now.stamp(),
            )
        })
    }
}
