//! PodDisruptionBudgets, evictions, and the taints that drive pods out.

mod budget;
mod eviction;
mod index;
mod status;
mod taints;

use skerry_objects::{Kind, Status};
use skerry_protocol::NodeName;

pub(crate) use self::eviction::{check_eviction, expel, mark};
pub(crate) use self::index::Index;
pub(crate) use self::status::allowed;
use crate::scheduler::Effect;
use crate::state::State;
use crate::store::Key;
use crate::view::{Entry, NodeView, View};
use crate::work::{Queue, Work};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Task {
    /// Evict the node's pods that do not tolerate its NoExecute taints, or do no longer.
    Taints(NodeName),
    /// Write a budget's status.
    Budget(Key),
}

/// The view already holds the change. `before` is what it replaced.
pub(crate) fn wake(view: &View, key: &Key, before: Option<&Entry>, queue: &mut Queue) {
    let mut wake = |task| queue.wake(Work::Disruption(task));
    let drives_out = |node: &NodeView| node.tainted(Effect::NoExecute).next().is_some();
    for entry in before.into_iter().chain(view.objects.get(key)) {
        let node = entry.node().or_else(|| {
            let name = entry.pod()?.node()?;
            Some((name, view.node(name)?))
        });
        if let Some((name, _)) = node.filter(|(_, node)| drives_out(node)) {
            wake(Task::Taints(name.clone()));
        }
        let budgets: Vec<&Key> = match key.kind {
            Kind::Pod => view.disruption.covering(key, &entry.meta.labels).collect(),
            Kind::PodDisruptionBudget => vec![key],
            // A budget may be relative to their replicas.
            Kind::Deployment | Kind::ReplicaSet | Kind::StatefulSet | Kind::Custom(_) => {
                view.keys_in(Kind::PodDisruptionBudget, &key.namespace).collect()
            }
            _ => Vec::new(),
        };
        budgets.into_iter().cloned().map(Task::Budget).for_each(&mut wake);
    }
}

pub(crate) fn perform(state: &mut State, task: &Task) -> Result<(), Status> {
    match task {
        Task::Taints(node) => taints::review(state, node),
        Task::Budget(key) => status::write(state, key),
    }
}
