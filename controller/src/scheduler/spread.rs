//! Topology spread: how many of a constraint's pods each domain has.

use std::collections::BTreeMap;

use skerry_protocol::NodeName;

use super::filters;
use super::rules::Spread;
use super::subject::Resident;
use crate::view::{NodeView, View, tally};

pub(super) struct Skew<'a> {
    view: &'a View,
    own: Resident<'a>,
    rule: &'a Spread,
    /// Pods, for every domain that has a node which counts.
    domains: BTreeMap<&'a str, u32>,
    /// How many domains have each number of pods, so that the least is at hand.
    levels: BTreeMap<u32, u32>,
}

impl<'a> Skew<'a> {
    pub(super) fn new(view: &'a View, own: Resident<'a>, rule: &'a Spread) -> Self {
        let mut skew = Self { view, own, rule, domains: BTreeMap::new(), levels: BTreeMap::new() };
        let domains = view.nodes().filter_map(|(name, node)| skew.domain(name, node));
        skew.domains = domains.map(|domain| (domain, 0)).collect();
        skew.levels.insert(0, skew.domains.len() as u32);
        Resident::within(view, &own.key.namespace).for_each(|other| skew.count(other, true));
        skew
    }

    /// `None` for a node that does not count.
    fn domain(&self, name: &NodeName, node: &'a NodeView) -> Option<&'a str> {
        let (rule, rules) = (self.rule, self.own.rules());
        let mut alike = rules.spread.iter().filter(|other| other.required == rule.required);
        let counts = alike.all(|it| node.labels.contains_key(&it.topology))
            && (!rule.honours_affinity || self.own.wants(name, node))
            && (!rule.honours_taints || (node.ready && filters::barrier(rules, node).is_none()));
        node.labels.get(&rule.topology).filter(|_| counts).map(String::as_str)
    }

    pub(super) fn count(&mut self, other: Resident, present: bool) {
        let is_replica = other.key.namespace == self.own.key.namespace
            && other.pod.is_active()
            && !other.pod.written_off
            && other.pod.standby.is_none()
            && self.rule.selects(other.labels);
        let Some(name) = other.pod.node().filter(|_| is_replica) else { return };
        let domain = self.view.node(name).and_then(|node| self.domain(name, node));
        let Some(pods) = domain.and_then(|domain| self.domains.get_mut(domain)) else { return };
        tally(&mut self.levels, pods, false);
        *pods = if present { *pods + 1 } else { pods.saturating_sub(1) };
        tally(&mut self.levels, pods, true);
    }

    /// How far the node's domain would be above the emptiest, with the pod. `None` if it is in none.
    fn with_pod_on(&self, node: &NodeView) -> Option<u32> {
        let pods = self.domains.get(node.labels.get(&self.rule.topology)?.as_str());
        let least = match self.levels.first_key_value() {
            Some((least, _)) if self.domains.len() >= self.rule.min_domains as usize => *least,
            _ => 0,
        };
        let with_pod = pods.copied().unwrap_or(0) + u32::from(self.rule.selects(self.own.labels));
        Some(with_pod.saturating_sub(least))
    }

    pub(super) fn objection(&self, node: &NodeView) -> Option<&'static str> {
        match self.rule.required.then(|| self.with_pod_on(node))? {
            None => Some(
                "node(s) didn't match pod topology spread constraints (missing required label)",
            ),
            Some(skew) if skew > self.rule.max_skew => {
                Some("node(s) didn't match pod topology spread constraints")
            }
            Some(_) => None,
        }
    }

    /// By how much a constraint that is only a wish would be exceeded.
    pub(super) fn excess(&self, node: &NodeView) -> Option<u32> {
        match self.rule.required {
            true => Some(0),
            false => Some(self.with_pod_on(node)?.saturating_sub(self.rule.max_skew)),
        }
    }
}
