//! What a node is told of its volumes, and what it answers.

use skerry_objects::{Kind, Status, printable};
use skerry_protocol::pod::Backing;
use skerry_protocol::status::{Cause, NodeStatus, Phase};
use skerry_protocol::{NodeName, PodUid};

use super::volume::{Verdict, forget, judge};
use super::{DISK_BYTES, Task};
use crate::events::{self, Event};
use crate::json::Json;
use crate::state::State;
use crate::store::Key;
use crate::view::View;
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
