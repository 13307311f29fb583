//! Pod affinity and anti-affinity: how many pods that matter are in each place.

use std::collections::BTreeMap;

use skerry_objects::Kind;

use super::rules::{PodTerm, Pull};
use super::subject::Resident;
use crate::view::{NodeView, View};

/// What a placed pod's required affinity for the new one adds to a place's score, as in Kubernetes.
const REQUIRED_WEIGHT: i64 = 1;

/// Sums, by a node label and its value. None is zero.
#[derive(Debug, Default)]
struct Places<'a>(BTreeMap<&'a str, BTreeMap<&'a str, i64>>);

impl<'a> Places<'a> {
    fn add(&mut self, term: &'a PodTerm, node: &'a NodeView, amount: i64) {
        let Some(value) = node.labels.get(&term.topology) else { return };
        let sums = self.0.entry(&term.topology).or_default();
        let sum = sums.entry(value).or_default();
        *sum += amount;
        if *sum == 0 {
            sums.remove(value.as_str());
        }
    }

    fn at(&self, label: &str, node: &NodeView) -> Option<i64> {
        self.0.get(label)?.get(node.labels.get(label)?.as_str()).copied()
    }

    /// Over all the places that the node is in.
    fn around(&self, node: &NodeView) -> i64 {
        self.0.keys().filter_map(|label| self.at(label, node)).sum()
    }

    fn is_empty(&self) -> bool {
        self.0.values().all(BTreeMap::is_empty)
    }
}

pub(super) struct Neighbours<'a> {
    view: &'a View,
    own: Resident<'a>,
    /// Pods that meet all of the pod's required affinity.
    sought: Places<'a>,
    /// It meets all of that itself, so it may be the first of its group.
    is_own_kind: bool,
    /// Pods that its required anti-affinity is about.
    shunned: Places<'a>,
    /// Pods whose required anti-affinity is about it.
    hostile: Places<'a>,
    /// The weights of preferences, in both directions.
    favour: Places<'a>,
}

impl<'a> Neighbours<'a> {
    pub(super) fn new(view: &'a View, own: Resident<'a>) -> Self {
        let [sought, shunned, hostile, favour] = Default::default();
        let mut all = Self { view, own, sought, is_own_kind: false, shunned, hostile, favour };
        all.is_own_kind = all.is_sought(own);
        let terms = &own.rules().pod_terms;
        if !terms.is_empty() {
            let namespaces = view.all(Kind::Namespace).map(|(key, _)| &*key.name);
            for namespace in namespaces.filter(|it| terms.iter().any(|term| term.reaches(view, it)))
            {
                Resident::within(view, namespace).for_each(|other| all.count_for_own(other, 1));
            }
        }
        // Replicas share their terms, so each is tested once however many pods have it.
        for (rules, nodes) in view.scheduling.with_pod_terms() {
            for term in rules.pod_terms.iter().filter(|it| it.selects(view, own.key, own.labels)) {
                for (name, pods) in nodes {
                    if let Some(node) = view.node(name) {
                        all.count_term_of_other(term, node, (*pods).into());
                    }
                }
            }
        }
        all
    }

    pub(super) fn count(&mut self, other: Resident<'a>, present: bool) {
        let (view, own, step) = (self.view, self.own, if present { 1 } else { -1 });
        self.count_for_own(other, step);
        for term in
            other.rules().pod_terms.iter().filter(|it| it.selects(view, own.key, own.labels))
        {
            if let Some(node) = other.pod.node().and_then(|name| view.node(name)) {
                self.count_term_of_other(term, node, step);
            }
        }
    }

    fn required(&self) -> impl Iterator<Item = &'a PodTerm> + use<'a> {
        self.own.rules().pod_terms.iter().filter(|term| term.pull == Pull::Toward)
    }

    fn is_sought(&self, other: Resident) -> bool {
        self.required().all(|term| term.selects(self.view, other.key, other.labels))
    }

    fn count_for_own(&mut self, other: Resident<'a>, step: i64) {
        let (view, terms) = (self.view, &self.own.rules().pod_terms);
        for term in terms.iter().filter(|term| term.selects(view, other.key, other.labels)) {
            let Some(node) = other.pod.node().and_then(|name| view.node(name)) else { return };
            match term.pull {
                // A nominee may yet go elsewhere.
                Pull::Toward if other.pod.nominated || !self.is_sought(other) => {}
                Pull::Toward => self.sought.add(term, node, step),
                Pull::Away => self.shunned.add(term, node, step),
                Pull::Weight(weight) => self.favour.add(term, node, weight * step),
            }
        }
    }

    fn count_term_of_other(&mut self, term: &'a PodTerm, node: &'a NodeView, pods: i64) {
        match term.pull {
            Pull::Toward => self.favour.add(term, node, REQUIRED_WEIGHT * pods),
            Pull::Away => self.hostile.add(term, node, pods),
            Pull::Weight(weight) => self.favour.add(term, node, weight * pods),
        }
    }

    pub(super) fn objection(&self, node: &NodeView) -> Option<&'static str> {
        let is_first = self.is_own_kind && self.sought.is_empty();
        let is_met = |term: &PodTerm| {
            node.labels.contains_key(&term.topology)
                && (is_first || self.sought.at(&term.topology, node).is_some())
        };
        if !self.required().all(is_met) {
            Some("node(s) didn't match pod affinity rules")
        } else if self.shunned.around(node) > 0 {
            Some("node(s) didn't match pod anti-affinity rules")
        } else if self.hostile.around(node) > 0 {
            Some("node(s) didn't satisfy existing pods anti-affinity rules")
        } else {
            None
        }
    }

    pub(super) fn has_favourites(&self) -> bool {
        !self.favour.is_empty()
    }

    pub(super) fn favour(&self, node: &NodeView) -> i64 {
        self.favour.around(node)
    }
}
