//! NoExecute: a pod leaves a node when it does not tolerate a taint, or its time for that is up.

use std::collections::BTreeMap;
use std::time::Duration;

use skerry_objects::Status;
use skerry_objects::disconnection::Toleration;
use skerry_protocol::{NodeName, PodUid};

use super::{Task, expel};
use crate::events::Event;
use crate::scheduler::Effect;
use crate::state::State;
use crate::store::Key;
use crate::view::{Stage, View};
use crate::work::Work;

/// Since when each pod of a node has borne each taint, by its key.
pub(super) type Exposure = BTreeMap<(PodUid, String), Duration>;

#[derive(Default)]
struct Plan {
    /// With the taint that each goes for.
    evict: Vec<(Key, String)>,
    exposure: Exposure,
    /// When the next pod's time is up.
    next: Option<Duration>,
}

fn plan(view: &View, name: &NodeName, before: &Exposure, now: Duration) -> Plan {
    let mut plan = Plan::default();
    let Some(node) = view.node(name) else { return plan };
    for (key, pod) in view.pods_of_node(name).filter(|(_, pod)| pod.is_active() && !pod.nominated) {
        let ends = node.tainted(Effect::NoExecute).filter_map(|taint| {
            let seconds = match pod.demands.rules.patience(taint) {
                Some(Toleration::Forever) => return None,
                Some(Toleration::Seconds(seconds)) => seconds,
                None => 0,
            };
            let pair = (pod.uid, taint.key.clone());
            let since = before.get(&pair).copied().unwrap_or(now);
            plan.exposure.insert(pair, since);
            Some((since + Duration::from_secs(seconds.into()), taint))
        });
        match ends.min_by_key(|(at, _)| *at) {
            Some((at, _)) if at > now => {
                plan.next = Some(plan.next.map_or(at, |next| next.min(at)))
            }
            // Its owner could make no other, and it may have a result to report when it returns.
            Some(_) if pod.is_singular() && (!node.ready || pod.stage == Stage::Unknown) => {}
            Some((_, taint)) => plan.evict.push((key.clone(), taint.to_string())),
            None => {}
        }
    }
    plan
}

pub(super) fn review(state: &mut State, node: &NodeName) -> Result<(), Status> {
    let before = state.view.disruption.exposure.remove(node).unwrap_or_default();
    let Plan { evict, exposure, next } = plan(&state.view, node, &before, state.now.uptime);
    if !exposure.is_empty() {
        state.view.disruption.exposure.insert(node.clone(), exposure);
    }
    if let Some(at) = next {
        state.queue.wake_at(at, Work::Disruption(Task::Taints(node.clone())));
    }
    evict.iter().try_for_each(|(key, taint)| {
        let why = format!("Evicted from node {node}, which has the NoExecute taint {taint}");
        expel(state, key, "DeletionByTaintManager", Event::normal("TaintManagerEviction", why))
    })
}
