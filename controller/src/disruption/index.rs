//! The budgets and their pods.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use skerry_objects::Kind;
use skerry_objects::selector::LabelSelector;
use skerry_protocol::NodeName;

use super::budget::Budget;
use super::taints::Exposure;
use crate::json::Labels;
use crate::store::Key;
use crate::view::Entry;

#[derive(Default)]
pub(crate) struct Index {
    pub(super) budgets: BTreeMap<Key, Covered>,
    /// The timers of tolerations. They are not stored, so a restart starts them over.
    pub(super) exposure: BTreeMap<NodeName, Exposure>,
}

pub(super) struct Covered {
    pub budget: Budget,
    /// Without one, it covers no pod. An empty one covers its whole namespace.
    selector: Option<LabelSelector>,
    pub pods: BTreeSet<Key>,
}

fn selects(selector: Option<&LabelSelector>, labels: &Labels) -> bool {
    selector.is_some_and(|selector| selector.matches(labels))
}

impl Index {
    /// Takes in every write, which `objects` already holds.
    pub(crate) fn update(
        &mut self,
        key: &Key,
        object: Option<&Value>,
        objects: &BTreeMap<Key, Entry>,
    ) {
        match key.kind {
            Kind::PodDisruptionBudget => {
                let old = self.budgets.remove(key);
                let Some(spec) = object.map(|object| &object["spec"]) else { return };
                let given = &spec["selector"];
                let selector = given.is_object().then(|| LabelSelector::from_value(given));
                let pods = match old.filter(|old| old.selector == selector) {
                    Some(old) => old.pods,
                    None => (objects.range(Key::span(Kind::Pod, &key.namespace)))
                        .filter(|(_, pod)| selects(selector.as_ref(), &pod.meta.labels))
                        .map(|(key, _)| key.clone())
                        .collect(),
                };
                self.budgets
                    .insert(key.clone(), Covered { budget: Budget::of(spec), selector, pods });
            }
            Kind::Pod if !self.budgets.is_empty() => {
                let labels = objects.get(key).map(|pod| &pod.meta.labels);
                let span = Key::span(Kind::PodDisruptionBudget, &key.namespace);
                for (_, it) in self.budgets.range_mut(span) {
                    if labels.is_some_and(|labels| selects(it.selector.as_ref(), labels)) {
                        it.pods.insert(key.clone());
                    } else {
                        it.pods.remove(key);
                    }
                }
            }
            _ => {}
        }
    }

    /// The budgets that select a pod with these labels.
    pub(crate) fn covering<'a, 'l>(
        &'a self,
        pod: &Key,
        labels: &'l Labels,
    ) -> impl Iterator<Item = &'a Key> + use<'a, 'l> {
        let near = self.budgets.range(Key::span(Kind::PodDisruptionBudget, &pod.namespace));
        near.filter(move |(_, it)| selects(it.selector.as_ref(), labels)).map(|(key, _)| key)
    }
}
