//! What the scheduler keeps so that it need not read every pod, or try every pod again.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use skerry_protocol::NodeName;

use super::rules::Rules;
use crate::store::Key;
use crate::view::{self, Demands, Entry, PodView, tally};

#[derive(Default)]
pub(crate) struct Index {
    shared: HashSet<Arc<Demands>>,
    /// The placed pods that have affinity or anti-affinity, counted by node. Only sums are taken from
    /// it, so its order does not matter.
    with_pod_terms: HashMap<Arc<Demands>, BTreeMap<NodeName, u32>>,
    pub(super) nominees: BTreeSet<Key>,
    /// Waiting pods, by the node that they name or are nominated to.
    pub(super) waiting_for: view::Index<NodeName>,
    /// Waiting pods that a change on any node may help.
    pub(super) roaming: BTreeSet<Key>,
    /// Waiting pods that the arrival of another pod may help.
    pub(super) following: BTreeSet<Key>,
}

impl Index {
    /// The copy that replicas share.
    pub(crate) fn share(&mut self, demands: Arc<Demands>) -> Arc<Demands> {
        if let Some(shared) = self.shared.get(&demands) {
            return shared.clone();
        }
        // Sweeping only at powers of two keeps the cost of a new one constant.
        if self.shared.len().is_power_of_two() {
            self.shared.retain(|it| Arc::strong_count(it) > 1);
        }
        self.shared.insert(demands.clone());
        demands
    }

    /// Takes in every write, after the view has.
    pub(crate) fn update(
        &mut self,
        key: &Key,
        _object: Option<&Value>,
        before: Option<&Entry>,
        after: Option<&Entry>,
        _uptime: Option<Duration>,
    ) {
        for (entry, present) in [(before, false), (after, true)] {
            if let Some(pod) = entry.and_then(Entry::pod) {
                self.set(key, pod, present);
            }
        }
    }

    fn set(&mut self, key: &Key, pod: &PodView, present: bool) {
        let rules = &pod.demands.rules;
        if let Some(node) = pod.node().filter(|_| pod.holds_room() && !rules.pod_terms.is_empty()) {
            let nodes = self.with_pod_terms.entry(pod.demands.clone()).or_default();
            tally(nodes, node, present);
            if nodes.is_empty() {
                self.with_pod_terms.remove(&pod.demands);
            }
        }
        if !pod.awaits_node() {
            return;
        }
        if let Some(node) = pod.destination() {
            self.waiting_for.set(node.clone(), key, present);
        }
        for (members, belongs) in [
            (&mut self.nominees, pod.nominated),
            (&mut self.roaming, pod.named.is_none() || rules.minds_others() || pod.has_claims),
            (&mut self.following, rules.minds_others()),
        ] {
            if belongs && present {
                members.insert(key.clone());
            } else {
                members.remove(key);
            }
        }
    }

    pub(super) fn with_pod_terms(
        &self,
    ) -> impl Iterator<Item = (&Rules, &BTreeMap<NodeName, u32>)> {
        self.with_pod_terms.iter().map(|(demands, nodes)| (&demands.rules, nodes))
    }
}
