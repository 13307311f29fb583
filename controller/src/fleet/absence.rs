//! What becomes of the pods of a node that cannot be reached. They keep running there, so none is
//! deleted for silence alone: an ordinary pod stops counting, a singular one goes on counting, and
//! one with a lease is waited out.

use std::collections::BTreeMap;
use std::time::Duration;

use skerry_objects::disconnection::Toleration;
use skerry_objects::{Kind, Status};
use skerry_protocol::{NodeName, PodUid};

use super::silence::Silence;
use super::{node_status, pod_status};
use crate::events::{self, Event};
use crate::state::State;
use crate::store::Key;
use crate::view::{PodView, Stage};
use crate::work::Work;

/// On top of a lease and its grace period, for a device whose clock runs slow or that is slow to stop.
const MARGIN: Duration = Duration::from_secs(10);

pub(super) struct Absence {
    pub silence: Silence,
    /// For a pod without a toleration of its own.
    replace_after: Duration,
    /// For each leased pod, its last grant, or else when this run of the controller first saw it.
    granted: BTreeMap<NodeName, BTreeMap<PodUid, Duration>>,
    /// When a restored store was resumed. Pods that it knows nothing of may hold leases from before.
    pub resumed: Option<Duration>,
}

/// From a grant until the pod has certainly stopped.
fn reach(pod: &PodView) -> Option<Duration> {
    let longer_grace = pod.deletion.and_then(|deletion| deletion.grace_override).unwrap_or(0);
    pod.lease()
        .filter(|_| pod.stage != Stage::Finished)
        .map(|lease| lease + Duration::from_secs(longer_grace.into()) + MARGIN)
}

impl Absence {
    pub(super) fn new(now: Duration, replace_after: Duration) -> Self {
        Self { silence: Silence::new(now), replace_after, granted: BTreeMap::new(), resumed: None }
    }

    /// The pods whose leases are renewed now.
    pub(super) fn grant(&mut self, state: &State, node: &NodeName) -> Vec<PodUid> {
        let now = state.now.uptime;
        let due = |pod: &&PodView| {
            (pod.is_active() || pod.is_superseded())
                && reach(pod).is_some_and(|reach| self.resumed.is_none_or(|at| now >= at + reach))
        };
        let pods: Vec<PodUid> = state
            .view
            .pods_of_node(node)
            .map(|(_, pod)| pod)
            .filter(due)
            .map(|pod| pod.uid)
            .collect();
        if !pods.is_empty() {
            self.granted
                .entry(node.clone())
                .or_default()
                .extend(pods.iter().map(|uid| (*uid, now)));
        }
        pods
    }

    /// `heard` is when the node last sent anything, if it has a session. `judging` is false while
    /// the controller has no broker, or holds back a restored store.
    pub(super) fn review(
        &mut self,
        state: &mut State,
        node: &NodeName,
        heard: Option<Duration>,
        judging: bool,
    ) -> Result<(), Status> {
        self.track(state, node)?;
        self.write_off(state, node)?;
        self.fence(state, node, heard, judging)
    }

    fn track(&mut self, state: &mut State, name: &NodeName) -> Result<(), Status> {
        let (view, now) = (&state.view, state.now.uptime);
        // A node whose agent has never said hello cannot fall silent.
        let fleet = view.heard;
        if view.node(name).is_none_or(|node| node.ready || !node.was_heard) {
            let replaced = view.usage.get(name).is_some_and(|usage| usage.written_off > 0);
            if self.silence.ends(name, now, replaced, fleet) {
                state.queue.wake_all(self.silence.nodes().cloned().map(Work::Silence));
            }
        } else if self.silence.begins(name, now, fleet) {
            let message = "most nodes went silent within a minute, so no pod is replaced for up to 10 minutes";
            tracing::warn!("{message}");
            events::record(
                state,
                &node_status::key(name),
                Event::warning("ReplacementsPaused", message),
            )?;
        }
        Ok(())
    }

    fn write_off(&self, state: &mut State, node: &NodeName) -> Result<(), Status> {
        let (view, mut overdue) = (&state.view, Vec::new());
        // Somebody sees to it on site, so its silence is no sign of trouble.
        if view.node(node).is_some_and(|node| node.by_bundle) {
            return Ok(());
        }
        for (key, pod) in view
            .pods_of_node(node)
            .filter(|(_, pod)| pod.is_active() && !pod.written_off && pod.lease().is_none())
        {
            let wait = match pod.toleration {
                // Nothing would make a replacement, none could stand in, or the pod asks for none.
                _ if pod.is_singular() || pod.nominated || pod.standby.is_some() => continue,
                _ if view.controller_of(key, Kind::ReplicaSet).is_none() => continue,
                Some(Toleration::Forever) => continue,
                Some(Toleration::Seconds(seconds)) => Duration::from_secs(seconds.into()),
                None => self.replace_after,
            };
            match self.silence.deadline(node, wait) {
                Some(at) if at <= state.now.uptime => overdue.push(key.clone()),
                Some(at) => state.queue.wake_at(at, Work::Silence(node.clone())),
                None => {}
            }
        }
        let (now, why) = (
            state.now.stamp(),
            format!(
                "node {node} is unreachable, so the pod does not count as a replica until it returns"
            ),
        );
        for key in &overdue {
            state.edit(key, |pod| pod_status::write_off(pod, &why, &now))?;
            events::record(state, key, Event::warning("NodeUnreachable", &why))?;
        }
        Ok(())
    }

    /// Forgets each leased pod that has certainly stopped, so that its owner makes another.
    fn fence(
        &mut self,
        state: &mut State,
        node: &NodeName,
        heard: Option<Duration>,
        judging: bool,
    ) -> Result<(), Status> {
        let (now, before) = (state.now.uptime, self.granted.remove(node).unwrap_or_default());
        let mut lapsed: Vec<(Key, Option<Key>)> = Vec::new();
        for (key, pod) in state.view.pods_of_node(node) {
            let Some(reach) = reach(pod) else { continue };
            let granted = before.get(&pod.uid).copied().unwrap_or(now);
            self.granted.entry(node.clone()).or_default().insert(pod.uid, granted);
            // A node that talks but does not renew has not got the pod yet, and is not to be fenced.
            let ends = granted.max(heard.unwrap_or_default()) + reach;
            let owner =
                state.view.objects.get(key).and_then(|it| it.meta.controller()?.key.as_ref());
            if now < ends {
                state.queue.wake_at(ends, Work::Silence(node.clone()));
            } else if judging && (owner.is_some() || pod.deletion.is_some()) {
                lapsed.push((key.clone(), owner.cloned()));
            }
        }
        if !lapsed.is_empty() {
            // Otherwise the replacement could be sent to the same silent node.
            node_status::set_unreachable(state, node, "it did not renew its leases")?;
        }
        for (key, owner) in lapsed {
            crate::state::remove::remove_object(state, &key)?;
            let message = format!(
                "the lease of pod {} on node {node} has run out, so it has stopped",
                key.name
            );
            events::record(
                state,
                &owner.unwrap_or_else(|| node_status::key(node)),
                Event::warning("LeaseExpired", message),
            )?;
        }
        Ok(())
    }
}
