//! The de-duplicating queue that wakes reconcilers. An item names what to look at and never what
//! happened, so the queue holds at most a few items for each object.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use skerry_protocol::{Digest, NodeName};

use crate::store::Key;
use crate::view::SiteId;
use crate::{disruption, scheduler, tenancy, volumes};

/// Earlier variants run first. Pods settle before their owners sum them up, and nodes are told last,
/// so one turn writes each status once and sends each node one assignment.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Work {
    /// Delete it if its owners, or its node, are gone.
    Collect(Key),
    /// Show whether a node is within its maintenance window.
    Window(NodeName),
    /// End the time in which pods are placed on a node for its bundle.
    Visit(NodeName),
    /// See to the pods of a node that may be unreachable.
    Silence(NodeName),
    /// Follow a change to the labels of a pod's node.
    Locality(Key),
    /// Resolve a pod's images.
    Pin(Key),
    /// Wake every pod that waits for an image.
    PinAll,
    Volumes(volumes::Task),
    /// Wake every pod that waits for a node. It comes first, so that they all compete by priority.
    ScheduleAll,
    Schedule(scheduler::Task),
    ReplicaSet(Key),
    Deployment(Key),
    /// After the Deployments of its sites, so that it sums them up once.
    PerSite(Key),
    StatefulSet(Key),
    DaemonSet(Key),
    /// Before a Job, which may be deleted as soon as it has ended.
    CronJob(Key),
    Job(Key),
    /// Bound the finished pods that Jobs have left on a node.
    Finished(NodeName),
    /// Ask for the figures that the autoscalers need.
    Autoscale,
    Disruption(disruption::Task),
    Tenancy(tenancy::Task),
    /// Wake every pod that waits for a node, once the workloads have seen to the nodes that are visited.
    Arrivals,
    /// Follow a Service's pods: its endpoints, and what is lent to other sites.
    Service(Key),
    Ingress(Key),
    /// Empty a deleted namespace or CustomResourceDefinition.
    Namespace(Key),
    /// Keep what follows from a namespace, a user, a token Secret or the ClusterRoles.
    Access(Key),
    /// Remove an image that nothing uses.
    Blob(Digest),
    Housekeeping,
    /// Have a node send its status.
    Sound(NodeName),
    /// Wake every site that has a node connected.
    AllSites,
    /// Derive what a site's nodes should know of the network, and send what has changed.
    Site(SiteId),
    /// The same for one node.
    Plan(NodeName),
    /// Derive what a node should run, and send what has changed.
    Assign(NodeName),
    /// Choose the nodes that upgrade their agents now.
    Upgrade,
    /// Tell a node its brokers and its agent.
    Orders(NodeName),
    /// See to a link's timers.
    Link(NodeName),
}

#[derive(Debug, Default)]
pub(crate) struct Queue {
    ready: BTreeSet<Work>,
    timers: BTreeSet<(Duration, Work)>,
    due: BTreeMap<Work, Duration>,
}

impl Queue {
    pub(crate) fn wake(&mut self, work: Work) {
        self.ready.insert(work);
    }

    pub(crate) fn wake_all(&mut self, work: impl IntoIterator<Item = Work>) {
        self.ready.extend(work);
    }

    /// The earliest time wins. Work that runs too early asks again.
    pub(crate) fn wake_at(&mut self, at: Duration, work: Work) {
        if let Some(&old) = self.due.get(&work) {
            if old <= at {
                return;
            }
            self.timers.remove(&(old, work.clone()));
        }
        self.due.insert(work.clone(), at);
        self.timers.insert((at, work));
    }

    pub(crate) fn pop(&mut self, uptime: Duration) -> Option<Work> {
        while self.timers.first().is_some_and(|(at, _)| *at <= uptime) {
            if let Some((_, work)) = self.timers.pop_first() {
                self.due.remove(&work);
                self.ready.insert(work);
            }
        }
        self.ready.pop_first()
    }

    /// When there is next something to do.
    pub(crate) fn deadline(&self) -> Option<Duration> {
        if self.ready.is_empty() {
            self.timers.first().map(|(at, _)| *at)
        } else {
            Some(Duration::ZERO)
        }
    }
}
