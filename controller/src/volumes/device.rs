//! What a node is told of its volumes, and what it answers.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use skerry_objects::{Kind, Status, printable};
use skerry_protocol::pod::Backing;
use skerry_protocol::status::{Cause, NodeStatus, Phase};
use skerry_protocol::{NodeName, PodUid};

use super::volume::{Verdict, forget, judge};
use super::{DISK_BYTES, ON_FORMER_DEVICE, Task, UNUSED};
use crate::events::{self, Event};
use crate::json::Json;
use crate::state::State;
use crate::store::Key;
use crate::view::{Stage, View};
use crate::work::Work;

/// An order to erase a volume's data.
pub(crate) struct Erasure<'a> {
    pub volume: &'a Key,
    pub uid: PodUid,
    pub handle: &'a str,
}

/// What a pod on the node is to mount for the claim.
pub(crate) fn backing<'a>(view: &'a View, claim: &Key, node: &NodeName) -> Option<&'a Backing> {
    let (_, volume) = view.volumes.bound_volume(claim)?;
    (volume.handle().is_none() || volume.node.as_ref() == Some(node)).then_some(&volume.backing)
}

pub(crate) fn erasures<'a>(view: &'a View, node: &NodeName, epoch: u64) -> Vec<Erasure<'a>> {
    let volumes = || {
        let keys = view.volumes.on_node.get(node);
        keys.filter_map(|key| Some((key, view.volumes.volumes.get(key)?)))
    };
    let is_doomed = |key, volume| judge(view, key, volume, epoch) == Verdict::Erase;
    let doomed = volumes().filter(|(key, volume)| volume.erase.is_some() && is_doomed(key, volume));
    let orders = doomed.filter_map(|(key, volume)| {
        Some(Erasure { volume: key, uid: volume.uid.parse().ok()?, handle: volume.handle()? })
    });
    // Another volume may have been written for the same directory.
    let is_shared = |order: &Erasure| {
        volumes().any(|(key, other)| other.handle() == Some(order.handle) && !is_doomed(key, other))
    };
    orders.filter(|order| !is_shared(order)).collect()
}

/// For a node that another device takes over, which is to make the volumes anew. Lists those whose data
/// stays behind.
pub(crate) fn start_over(state: &mut State, node: &NodeName) -> Result<Value, Status> {
    let (view, index) = (&state.view, &state.view.volumes);
    let claims = view.pods_of_node(node).flat_map(|(pod, _)| index.used_by.get(pod));
    let mounted = claims.filter_map(|claim| Some(index.bound_volume(claim)?.0));
    let keys = BTreeSet::from_iter(index.on_node.get(node).chain(mounted).cloned());
    let ended =
        view.pods_of_node(node).filter(|(_, pod)| pod.has_claims && pod.stage == Stage::Finished);
    for pod in Vec::from_iter(ended.map(|(key, _)| key.clone())) {
        state.edit(&pod, |pod| pod.annotate(ON_FORMER_DEVICE, Some("true".into())))?;
    }
    let mut lost = Vec::new();
    for key in keys {
        let Some(volume) = state.view.volumes.volumes.get(&key).cloned() else { continue };
        let claim =
            volume.claim.as_ref().map(|(claim, _)| format!("{}/{}", claim.namespace, claim.name));
        lost.push(json!({ "name": &*key.name, "claim": claim }));
        if volume.handle().is_some() {
            state.edit(&key, |volume| volume.annotate(UNUSED, Some("true".into())))?;
            let why = format!(
                "its data stayed on the device that node {node} had before; it starts empty"
            );
            events::record(state, &key, Event::warning("VolumeLost", why))?;
        }
    }
    Ok(lost.into())
}

pub(crate) fn take_status(
    state: &mut State,
    node: &NodeName,
    status: &NodeStatus,
) -> Result<(), Status> {
    let total = status.vitals.disk.map(|(_, total)| total).filter(|total| *total > 0);
    if let Some(total) = total.filter(|total| state.view.volumes.disks.get(node) != Some(total)) {
        let key = Key::cluster(Kind::Node, node.as_str());
        state.edit(&key, |node| node.annotate(DISK_BYTES, Some(total.to_string())))?;
        state.queue.wake_all([Work::ScheduleAll, Work::Volumes(Task::Disk(node.clone()))]);
    }
    let orders = erasures(&state.view, node, state.store.version().epoch);
    let answer = |order: Erasure| {
        Some((order.volume.clone(), status.pods.iter().find(|pod| pod.uid == order.uid)?))
    };
    for (volume, answer) in orders.into_iter().filter_map(answer).collect::<Vec<_>>() {
        match (answer.phase, &answer.cause) {
            (Phase::Succeeded, _) => forget(state, &volume)?,
            (Phase::Failed, Some(cause)) => {
                let why = printable(&Cause::new("", &cause.message).message).to_string();
                let message = format!("node {node} cannot erase it, and will try again: {why}");
                events::record_once(state, &volume, Event::warning("VolumeFailedDelete", message))?;
            }
            _ => {}
        }
    }
    Ok(())
}
