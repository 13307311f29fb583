//! Each node's own clock in its last status, and the rollouts that wait for its next.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use skerry_protocol::NodeName;

use crate::store::Key;
use crate::work::{Queue, Work};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Pulse {
    /// Of the agent, from whose start `clock` counts.
    pub run: u64,
    pub clock: Duration,
    /// By the controller's clock.
    pub received: Duration,
}

#[derive(Debug, Default)]
pub(crate) struct Pulses {
    last: BTreeMap<NodeName, Pulse>,
    askers: BTreeMap<NodeName, BTreeSet<Key>>,
}

impl Pulses {
    pub(crate) fn of(&self, node: &NodeName) -> Option<Pulse> {
        self.last.get(node).copied()
    }

    /// Has the node send a status, which wakes the workload.
    pub(crate) fn ask(&mut self, node: NodeName, workload: &Key, queue: &mut Queue) {
        if self.askers.entry(node.clone()).or_default().insert(workload.clone()) {
            queue.wake(Work::Sound(node));
        }
    }

    pub(crate) fn take(&mut self, node: &NodeName, pulse: Pulse, queue: &mut Queue) {
        self.last.insert(node.clone(), pulse);
        queue.wake_all(
            self.askers.remove(node).iter().flatten().filter_map(crate::wake::reconciler),
        );
    }

    pub(crate) fn forget(&mut self, node: &NodeName) {
        self.last.remove(node);
        self.askers.remove(node);
    }
}
