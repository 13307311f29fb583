//! A node that has no link, and whose assignments and statuses a person carries.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use skerry_objects::{Kind, Status};
use skerry_protocol::bundle::{Consignment, Homecoming};
use skerry_protocol::keys::{PublicKey, SecretKey};
use skerry_protocol::site::Site;
use skerry_protocol::status::Moment;
use skerry_protocol::{Digest, Identity, NodeName, Version};

use super::link::Link;
use super::members::{conflict, member};
use super::{Fleet, assignment, node_status, pod_status, report};
use crate::directory;
use crate::events::{self, Event};
use crate::json::{Json, set_condition};
use crate::network::{Network, Planner};
use crate::state::State;
use crate::state::remove::remove_object;
use crate::trust::Record;
use crate::trust::standing::Access;
use crate::view::{BY_BUNDLE, PodView};
use crate::work::Work;

/// Should the export that began it never end it.
const VISIT_LASTS: Duration = Duration::from_secs(180);
const RUNS_REMEMBERED: usize = 16;

/// The latest status that the controller has had of a node that is away. An earlier one is refused.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Heard {
    assignment: Option<Version>,
    /// The runs of its agent, the latest first.
    runs: Vec<u64>,
    /// Within that run.
    at: Moment,
}

impl Record for Heard {
    const ROWS: &'static str = "_heard/";
}

impl Heard {
    /// A device's clock says nothing across a restart, so a run that is not known counts as the latest.
    fn precedes(&self, run: u64, assignment: Option<Version>, at: Moment) -> bool {
        let is_later = match self.runs.iter().position(|known| *known == run) {
            Some(0) => self.at < at,
            known => known.is_none(),
        };
        is_later && self.assignment <= assignment
    }

    fn note(
        state: &mut State,
        name: &NodeName,
        run: u64,
        status: (Option<Version>, Moment),
    ) -> Result<(), Status> {
        let earlier = Self::read(&state.store, name.as_str())?.unwrap_or_default().runs;
        let runs = [run].into_iter().chain(earlier.into_iter().filter(|it| *it != run));
        let heard =
            Self { assignment: status.0, runs: runs.take(RUNS_REMEMBERED).collect(), at: status.1 };
        heard.write(&mut state.store, name.as_str())
    }
}

/// So that a file from before is known for stale, also if the controller never sees the link end.
pub(super) fn note_progress(state: &mut State, name: &NodeName, link: &Link) -> Result<(), Status> {
    let heard = Heard::read(&state.store, name.as_str())?.unwrap_or_default();
    let is_news = link.last_status.is_some_and(|(assignment, _)| assignment != heard.assignment);
    if is_news || heard.runs.first() != Some(&link.run) {
        note_parting(state, name, link)
    } else {
        Ok(())
    }
}

/// For a link that ends.
pub(super) fn note_parting(state: &mut State, name: &NodeName, link: &Link) -> Result<(), Status> {
    link.last_status.map_or(Ok(()), |status| Heard::note(state, name, link.run, status))
}

/// All of one node's share of a bundle, but for the keys of its images.
pub(crate) struct Shipment {
    pub node: NodeName,
    /// The controller's and the device's.
    pub keys: (SecretKey, PublicKey),
    pub consignment: Consignment,
    pub images: BTreeSet<Digest>,
}

fn mark(state: &mut State, name: &NodeName) -> Result<(), Status> {
    let (now, why) =
        (state.now.stamp(), "its pods are not replaced, and show what it last reported");
    state.edit(&node_status::key(name), |node| {
        set_condition(&mut node["status"], BY_BUNDLE, "True", "NoLink", why, &now)
    })
}

/// A pod that was written off counts again, unless another has taken its place. The one that waits to do
/// so would otherwise be put beside it.
fn reinstate(state: &mut State, name: &NodeName) -> Result<(), Status> {
    for key in Vec::from_iter(state.view.pods_on.get(name).cloned()) {
        let view = &state.view;
        state
            .queue
            .wake_all(view.controller_of(&key, Kind::ReplicaSet).cloned().map(Work::ReplicaSet));
        let set = view.pod(&key).filter(|pod| pod.written_off).and_then(|pod| pod.group.as_ref());
        if set.is_some_and(|set| view.pods_of_set(set).any(PodView::awaits_node)) {
            state.edit(&key, pod_status::count_again)?;
        }
    }
    Ok(())
}

impl Fleet {
    /// The generation of the cluster's keys that the device pins, and the keys that it may speak with.
    fn keys_of(&self, state: &State, name: &NodeName) -> Result<(u32, Vec<PublicKey>), Status> {
        let standing = member(state, name)?;
        if self.is_held() {
            return Err(conflict(
                name,
                "the controller was restored from a backup, and is not resumed yet",
            ));
        } else if standing.access != Access::Admitted || standing.labels.is_none() {
            return Err(conflict(name, "it is not approved, or its agent has never connected"));
        } else if state.view.node(name).is_none() {
            return Err(Status::not_found(Kind::Node, name.as_str()));
        }
        let generation = standing.generation.unwrap_or(1);
        if self.authority.is_retired(generation) {
            return Err(conflict(
                name,
                "the cluster has retired the keys that it pins; it must connect once",
            ));
        }
        let credential = directory::stored(&state.store, &Identity::Node(name.clone()))?;
        Ok((generation, credential.into_iter().flat_map(|it| it.keys()).map(|it| it.0).collect()))
    }

    /// Lets the workloads catch up on those of the nodes that are away, until [`Fleet::end_visit`].
    pub(crate) fn visit(&self, state: &mut State, names: &[NodeName]) -> Result<(), Status> {
        names.iter().try_for_each(|name| self.keys_of(state, name).map(drop))?;
        for name in names {
            if state.view.node(name).is_some_and(|node| !node.ready) {
                mark(state, name)?;
                state.view.visited.insert(name.clone());
                state.queue.wake_at(state.now.uptime + VISIT_LASTS, Work::Visit(name.clone()));
                reinstate(state, name)?;
            }
        }
        let workloads = [Kind::Deployment, Kind::DaemonSet].map(|kind| state.view.all(kind));
        state.queue.wake_all(
            workloads.into_iter().flatten().filter_map(|(key, _)| crate::wake::reconciler(key)),
        );
        state.view.takes_arrivals = false;
        state.queue.wake(Work::Arrivals);
        Ok(())
    }

    pub(crate) fn end_visit(state: &mut State, names: &[NodeName]) {
        state.view.visited.retain(|name| !names.contains(name));
    }

    pub(crate) fn shipment(
        &self,
        state: &State,
        network: &Network,
        name: &NodeName,
    ) -> Result<Shipment, Status> {
        let (generation, device) = self.keys_of(state, name)?;
        let (assignment, contents) = assignment::assignment(state, name);
        let plan = Planner::new(network, &state.view, &state.view.site_of(name))
            .plan(&state.store, name)?;
        let site = Site { node: name.clone(), version: assignment.version, plan };
        let mut documents = Vec::new();
        for digest in BTreeSet::from_iter(assignment.documents()) {
            documents.extend(contents.document(&state.store, &digest)?);
        }
        let consignment = Consignment {
            assignment: self.authority.sign_for(generation, &assignment),
            site: self.authority.sign_for(generation, &site),
            documents,
            images: Vec::new(),
        };
        let keys = self.authority.session_key(generation).zip(device.first().copied());
        let keys = keys.ok_or_else(|| conflict(name, "it has no keys"))?;
        Ok(Shipment { node: name.clone(), keys, consignment, images: contents.images })
    }

    /// Takes a status that `writer` has sealed, as if it had come by the link.
    pub(crate) fn take_carried(
        &mut self,
        state: &mut State,
        (name, writer): (&NodeName, PublicKey),
        Homecoming { run, status }: Homecoming,
    ) -> Result<(), Status> {
        if !self.keys_of(state, name)?.1.contains(&writer) {
            return Err(conflict(
                name,
                "the status is from another device than the one that has this name",
            ));
        } else if state.view.node(name).is_some_and(|node| node.ready) {
            return Err(conflict(name, "it is connected, so the status is stale"));
        }
        let heard = Heard::read(&state.store, name.as_str())?.unwrap_or_default();
        if !heard.precedes(run, status.assignment, status.now) {
            return Err(conflict(
                name,
                "the status is stale: the controller has had this one, or a later",
            ));
        }
        Heard::note(state, name, run, (status.assignment, status.now))?;
        mark(state, name)?;
        let mut reported = BTreeMap::new();
        report::take(state, name, (run, &mut reported), &status)?;
        self.records.report(name, &status);

        // The device is done with a pod that it has told of before. One that has not been written since
        // the assignment was made had been deleted by then.
        let reached = status.assignment.filter(|it| it.epoch == state.store.version().epoch);
        let pods = state.view.pods_of_node(name);
        let gone =
            pods.filter(|(_, pod)| pod.deletion.is_some() && !reported.contains_key(&pod.uid));
        for key in Vec::from_iter(gone.map(|(key, _)| key.clone())) {
            let pod = state.store.require(&key)?;
            let written = pod["metadata"]["resourceVersion"].text().parse().ok();
            let is_known = written
                .zip(reached)
                .is_some_and(|(written, it): (u64, _)| written <= it.generation);
            if is_known || !pod["status"]["startTime"].is_null() {
                remove_object(state, &key)?;
            }
        }
        events::record(
            state,
            &node_status::key(name),
            Event::normal("StatusImported", "a status came in a file"),
        )
    }
}
