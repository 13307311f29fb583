//! Takes a node's status into the store. A node can speak only for the pods that are placed on it.

use std::collections::BTreeMap;

use skerry_objects::Status;
use skerry_protocol::status::{Cause, MAX_EVENTS, NodeStatus};
use skerry_protocol::{Digest, NodeName, PodUid, encode};

use super::link::Link;
use super::node_status;
use super::pod_status::{self, DeviceClock};
use crate::events::{self, Event, Sighting};
use crate::state::State;
use crate::state::remove::remove_object;
use crate::store::Key;
use crate::view::{Gate, Stage};

/// `reported` has what the same run of the agent said before, and is brought up to date.
pub(super) fn take(
    state: &mut State,
    name: &NodeName,
    (run, reported): (u64, &mut BTreeMap<PodUid, Digest>),
    status: &NodeStatus,
) -> Result<(), Status> {
    let clock = DeviceClock { run, reading: status.now, now: state.now };
    let host_address = state.view.node(name).and_then(|node| node.host_address.clone());
    let own: BTreeMap<PodUid, (Key, Stage, Gate)> = state
        .view
        .pods_of_node(name)
        .map(|(key, pod)| (pod.uid, (key.clone(), pod.stage, pod.gate)))
        .collect();

    let written_off: Vec<Key> = state
        .view
        .pods_of_node(name)
        .filter(|(_, pod)| pod.written_off)
        .map(|(key, _)| key.clone())
        .collect();
    for key in &written_off {
        state.edit(key, pod_status::count_again)?;
    }
    let before = std::mem::take(reported);
    for report in &status.pods {
        let Some((key, stage, gate)) = own.get(&report.uid) else { continue };
        let digest = Digest::of(&encode(report));
        reported.insert(report.uid, digest);
        // The controller may have written over the status of an unknown or a gated pod.
        let is_news = before.get(&report.uid) != Some(&digest)
            || *stage == Stage::Unknown
            || *gate == Gate::Closed;
        // A pod that has ended stays as it ended.
        if is_news && *stage != Stage::Finished {
            state.edit(key, |pod| {
                pod_status::report(pod, report, host_address.as_deref(), &clock)
            })?;
        }
    }
    for event in status.events.iter().take(MAX_EVENTS) {
        let Some((key, ..)) = own.get(&event.pod) else { continue };
        let Cause { reason, message } = Cause::new(&event.cause.reason, &event.cause.message);
        let (first, last) = (clock.stamp(event.first), clock.stamp(event.last));
        let seen = Sighting {
            node: name.as_str(),
            run,
            count: event.count.min(i32::MAX as u32),
            first,
            last,
        };
        events::record(
            state,
            key,
            Event { warning: event.warning, reason: &reason, message, seen: Some(seen) },
        )?;
    }
    crate::volumes::take_status(state, name, status)?;
    node_status::take_status(state, name, status)
}

/// A deletion is done once the node has reached an assignment without the pod and no longer lists it.
pub(super) fn finish_deletions(
    state: &mut State,
    name: &NodeName,
    link: &Link,
) -> Result<(), Status> {
    if link.assignment.is_reached() {
        let pods = state.view.pods_of_node(name);
        let gone =
            pods.filter(|(_, pod)| pod.deletion.is_some() && !link.reported.contains_key(&pod.uid));
        for key in gone.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            remove_object(state, &key)?;
        }
    }
    Ok(())
}
