//! What the scheduler keeps so that it need not read every pod, or try every pod again.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use skerry_objects::Kind;
use skerry_protocol::NodeName;

use super::rules::Rules;
use crate::json::Labels;
use crate::store::Key;
use crate::view::{self, Demands, Entry, Gate, PodView, Uid, tally};

#[derive(Default)]
pub(crate) struct Index {
    shared: HashSet<Arc<Demands>>,
    /// The placed pods that have affinity or anti-affinity, counted by node. Only sums are taken from
    /// it, so its order does not matter.
    with_pod_terms: HashMap<Arc<Demands>, BTreeMap<NodeName, u32>>,
    pub(super) last_chosen: Option<NodeName>,
    pub(super) nominees: BTreeSet<Key>,
    /// Waiting pods, by the node that they name or are nominated to.
    pub(super) waiting_for: view::Index<NodeName>,
    /// Waiting pods that a change on any node may help.
    pub(super) roaming: BTreeSet<Key>,
    /// Waiting pods that the arrival of another pod may help.
    pub(super) following: BTreeSet<Key>,
    /// Why a pod has just had to wait, by its controller. Until something changes, that spares each of
    /// its replicas the same search.
    pub(super) verdicts: BTreeMap<Uid, (Likeness, String)>,
}

/// All that the search knows of a replica.
#[derive(PartialEq, Eq)]
pub(super) struct Likeness(Arc<Demands>, Labels, Gate, bool);

impl Likeness {
    /// With its controller. `None` for a pod whose search is its own.
    pub(super) fn of(entry: &Entry) -> Option<(Uid, Self)> {
        let is_plain = |pod: &&PodView| {
            pod.destination().is_none() && !pod.has_claims && pod.standby.is_none()
        };
        let pod = entry.pod().filter(|pod| pod.awaits_node()).filter(is_plain)?;
        let (demands, labels) = (pod.demands.clone(), entry.meta.labels.clone());
        Some((pod.group.clone()?, Self(demands, labels, pod.gate, pod.template.is_some())))
    }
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
    pub(crate) fn update(&mut self, key: &Key, before: Option<&Entry>, after: Option<&Entry>) {
        let is_unplaced = |entry: &Entry| entry.pod().is_some_and(|pod| pod.placement.is_none());
        if key.kind != Kind::Event && !before.into_iter().chain(after).all(is_unplaced) {
            self.verdicts.clear();
        }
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
