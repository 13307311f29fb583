//! Kubernetes' NodeSelector: terms on a node's labels and name.

use std::cmp::Ordering;

use serde_json::{Value, json};
use skerry_objects::selector::LabelSelector;
use skerry_protocol::NodeName;

use crate::json::{Json, Labels};

/// One of its terms must hold. With none, it selects nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct NodeSelector(Vec<NodeTerm>);

/// All of its parts must hold. With none, it selects nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct NodeTerm {
    labels: LabelSelector,
    /// `Gt` and `Lt`: how a label must compare with a number.
    bounds: Vec<(String, Ordering, Option<i64>)>,
    /// Whether the node's name must be among these, or must not.
    names: Vec<(bool, Vec<String>)>,
}

impl NodeSelector {
    pub(crate) fn of(selector: &Value) -> Self {
        Self(selector["nodeSelectorTerms"].items().iter().map(NodeTerm::of).collect())
    }

    pub(crate) fn matches(&self, name: &NodeName, labels: &Labels) -> bool {
        self.0.iter().any(|term| term.matches(name, labels))
    }

    /// If the selector allows only one name, takes that out and leaves whatever else it asks.
    pub(super) fn take_name(selector: &mut Option<Self>) -> Option<NodeName> {
        let [term] = &mut selector.as_mut()?.0[..] else { return None };
        let [(true, names)] = &term.names[..] else { return None };
        let [name] = &names[..] else { return None };
        let name = name.parse().ok()?;
        term.names.clear();
        if term.is_empty() {
            *selector = None;
        }
        Some(name)
    }
}

impl NodeTerm {
    pub(super) fn of(term: &Value) -> Self {
        let (mut plain, mut bounds) = (Vec::new(), Vec::new());
        for expression in term["matchExpressions"].items() {
            let side = match expression["operator"].text() {
                "Gt" => Ordering::Greater,
                "Lt" => Ordering::Less,
                _ => {
                    plain.push(expression);
                    continue;
                }
            };
            let bound = expression["values"][0].text().parse().ok();
            bounds.push((expression["key"].text().to_owned(), side, bound));
        }
        // `metadata.name` is the only field that may be matched.
        let names = term["matchFields"].items().iter().map(|field| {
            let names = field["values"].items().iter().map(|name| name.text().to_owned());
            (field["operator"] == "In", names.collect())
        });
        Self {
            labels: LabelSelector::from_value(&json!({ "matchExpressions": plain })),
            bounds,
            names: names.collect(),
        }
    }

    fn is_empty(&self) -> bool {
        self.labels.is_empty() && self.bounds.is_empty() && self.names.is_empty()
    }

    pub(super) fn matches(&self, name: &NodeName, labels: &Labels) -> bool {
        let is_within = |(label, side, bound): &(String, Ordering, Option<i64>)| {
            let number = labels.get(label).and_then(|text| text.parse::<i64>().ok());
            number.zip(*bound).is_some_and(|(number, bound)| number.cmp(&bound) == *side)
        };
        let is_named = |(among, names): &(bool, Vec<String>)| {
            names.iter().any(|it| it == name.as_str()) == *among
        };
        !self.is_empty()
            && self.labels.matches(labels)
            && self.bounds.iter().all(is_within)
            && self.names.iter().all(is_named)
    }
}
