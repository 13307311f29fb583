//! The pods of a workload's earlier versions, whose places a new pod could take.

use std::collections::BTreeMap;

use skerry_objects::{Kind, Status};
use skerry_protocol::{NodeName, PodUid};

use crate::json::Json;
use crate::reconcile::{daemon_set, deployment};
use crate::state::State;
use crate::store::Key;
use crate::view::{PodView, Stage};

#[derive(Default)]
pub(super) struct Outdated<'a> {
    /// Deleted, or about to be. These and the next have no successor yet.
    pub leaving: Vec<&'a PodView>,
    /// Those that serve nobody come first. Only as far as the Deployment allows another swap.
    pub staying: Vec<&'a PodView>,
    /// The workload allows no surge, so a new pod should not start beside one that is leaving.
    pub must_swap: bool,
    /// Every one that has a node, with a successor or not.
    pub all: Vec<&'a PodView>,
}

impl<'a> Outdated<'a> {
    pub(super) fn of(state: &'a State, pod: &Key) -> Result<Self, Status> {
        match state.view.controller_of(pod, Kind::DaemonSet) {
            Some(set) => Self::of_daemon(state, pod, set),
            None => Self::of_replica(state, pod),
        }
    }

    /// The set has counted its budget when it made the pod.
    fn of_daemon(state: &'a State, key: &Key, set: &Key) -> Result<Self, Status> {
        let (view, swaps) =
            (&state.view, state.store.get(set)?.is_some_and(|set| daemon_set::swaps(&set)));
        let Some(pod) = view.pod(key) else { return Ok(Self::default()) };
        // No second bundle follows to end the old pod.
        let swaps = swaps || pod.destination().is_some_and(|node| view.visited.contains(node));
        let neighbours = pod.destination().into_iter().flat_map(|node| view.pods_of_node(node));
        let siblings = neighbours
            .map(|(_, old)| old)
            .filter(|old| old.group == pod.group && old.uid != pod.uid);
        let all = Vec::from_iter(siblings.filter(|old| old.stage != Stage::Finished));
        let is_free = |old: &&PodView| swaps && old.is_active() && view.successor(old).is_none();
        let leaving = all.iter().copied().filter(is_free).collect();
        Ok(Self { leaving, must_swap: swaps, all, ..Self::default() })
    }

    fn of_replica(state: &'a State, pod: &Key) -> Result<Self, Status> {
        let (view, mut outdated) = (&state.view, Self::default());
        let is_replica = view.pod(pod).is_some_and(|pod| pod.standby.is_none());
        let Some(own) = view.controller_of(pod, Kind::ReplicaSet).filter(|_| is_replica) else {
            return Ok(outdated);
        };
        let Some((owner, entry)) = view
            .controller_of(own, Kind::Deployment)
            .and_then(|key| view.objects.get_key_value(key))
        else {
            return Ok(outdated);
        };
        let others = view
            .dependents
            .get(&entry.meta.uid)
            .filter(|set| *set != own)
            .filter_map(|set| Some((set, &view.objects.get(set)?.meta.uid)));
        let others: Vec<_> =
            others.filter(|(_, uid)| view.pods_of_set(uid).next().is_some()).collect();
        if others.is_empty() {
            return Ok(outdated);
        }
        let Some(own_entry) = view.objects.get(own) else { return Ok(outdated) };
        let (owner, newest) =
            (state.store.require(owner)?, deployment::revision(&state.store.require(own)?));
        for (key, uid) in others {
            let set = state.store.require(key)?;
            if deployment::revision(&set) >= newest {
                continue;
            }
            let too_many =
                view.pods_of_set(uid).filter(|old| old.is_active() && !old.written_off).count()
                    > set["spec"]["replicas"].count() as usize;
            let placed = view.pods_of_set(uid).filter(|old| old.node().is_some());
            outdated.all.extend(placed.filter(|old| old.stage != Stage::Finished));
            for old in view.pods_of_set(uid).filter(|old| {
                old.node().is_some()
                    && old.stage != Stage::Finished
                    && view.successor(old).is_none()
            }) {
                if too_many || old.deletion.is_some() {
                    outdated.leaving.push(old);
                } else {
                    outdated.staying.push(old);
                }
            }
        }
        let is_ready = |pod: &PodView| matches!(pod.stage, Stage::Ready { .. });
        let swapping = view.pods_of_set(&own_entry.meta.uid).filter(|new| {
            new.is_active()
                && !is_ready(new)
                && !view.is_cut_off(new)
                && new.placement.as_ref().is_some_and(|it| it.replaces.is_some())
        });
        match deployment::swaps_allowed(&owner) {
            0 => outdated.staying.clear(),
            allowed if swapping.count() as u64 >= allowed => {
                outdated.staying.retain(|old| !is_ready(old))
            }
            _ => {}
        }
        outdated.leaving.sort_by_key(|old| old.deletion.is_none());
        outdated.staying.sort_by_key(|old| (is_ready(old), view.is_deferred(old)));
        outdated.must_swap = deployment::forbids_surge(&owner);
        Ok(outdated)
    }

    /// One beside which a new pod on this node would start.
    pub(super) fn on(&self, node: &NodeName) -> Option<PodUid> {
        self.all.iter().find(|old| old.node() == Some(node)).map(|old| old.uid)
    }

    pub(super) fn leaving_by_node(&self) -> BTreeMap<&'a NodeName, PodUid> {
        self.leaving.iter().rev().filter_map(|old| Some((old.node()?, old.uid))).collect()
    }
}
