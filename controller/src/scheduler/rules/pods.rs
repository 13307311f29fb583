//! The rules that place a pod by where other pods are.

use serde_json::{Value, json};
use skerry_objects::Kind;
use skerry_objects::selector::LabelSelector;

use super::{PREFERRED, REQUIRED};
use crate::json::{Json, Labels};
use crate::store::Key;
use crate::view::View;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::scheduler) enum Pull {
    /// Required affinity.
    Toward,
    /// Required anti-affinity.
    Away,
    /// A preference, whose weight is negative for anti-affinity.
    Weight(i64),
}

/// A term of pod affinity or anti-affinity.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(in crate::scheduler) struct PodTerm {
    pub pull: Pull,
    /// Nodes that have the same value for this label are one place.
    pub topology: String,
    selector: Option<LabelSelector>,
    namespaces: Vec<String>,
    namespace_selector: Option<LabelSelector>,
}

impl PodTerm {
    pub(super) fn all(affinity: &Value, namespace: &str, labels: &Labels) -> Vec<Self> {
        let mut terms = Vec::new();
        for (field, pull, sign) in
            [("podAffinity", Pull::Toward, 1), ("podAntiAffinity", Pull::Away, -1)]
        {
            let required = affinity[field][REQUIRED].items().iter().map(|term| (pull, term));
            let preferred = affinity[field][PREFERRED].items().iter().map(|it| {
                (Pull::Weight(sign * i64::from(it["weight"].count())), &it["podAffinityTerm"])
            });
            let both = required.chain(preferred);
            terms.extend(both.map(|(pull, term)| Self::of(pull, term, namespace, labels)));
        }
        terms
    }

    fn of(pull: Pull, term: &Value, namespace: &str, labels: &Labels) -> Self {
        let listed = term["namespaces"].items().iter().map(|name| name.text().to_owned());
        let (mut namespaces, selector) = (Vec::from_iter(listed), &term["namespaceSelector"]);
        if namespaces.is_empty() && selector.is_null() {
            namespaces.push(namespace.to_owned());
        }
        Self {
            pull,
            topology: term["topologyKey"].text().to_owned(),
            selector: pod_selector(term, labels),
            namespaces,
            namespace_selector: selector.is_object().then(|| LabelSelector::from_value(selector)),
        }
    }

    pub(in crate::scheduler) fn reaches(&self, view: &View, namespace: &str) -> bool {
        self.namespaces.iter().any(|name| name == namespace)
            || self.namespace_selector.as_ref().is_some_and(|selector| {
                let entry = view.objects.get(&Key::cluster(Kind::Namespace, namespace));
                entry.is_some_and(|entry| selector.matches(&entry.meta.labels))
            })
    }

    pub(in crate::scheduler) fn selects(&self, view: &View, pod: &Key, labels: &Labels) -> bool {
        self.selector.as_ref().is_some_and(|selector| selector.matches(labels))
            && self.reaches(view, &pod.namespace)
    }
}

/// A topology spread constraint.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(in crate::scheduler) struct Spread {
    /// `DoNotSchedule`, and not `ScheduleAnyway`.
    pub required: bool,
    pub topology: String,
    pub max_skew: u32,
    pub min_domains: u32,
    /// Only nodes that the pod's selector and node affinity allow are counted.
    pub honours_affinity: bool,
    /// Only nodes whose taints it tolerates are.
    pub honours_taints: bool,
    selector: Option<LabelSelector>,
}

impl Spread {
    pub(super) fn of(constraint: &Value, labels: &Labels) -> Self {
        Self {
            required: constraint["whenUnsatisfiable"] != "ScheduleAnyway",
            topology: constraint["topologyKey"].text().to_owned(),
            max_skew: constraint["maxSkew"].count().max(1),
            min_domains: constraint["minDomains"].count(),
            honours_affinity: constraint["nodeAffinityPolicy"] != "Ignore",
            honours_taints: constraint["nodeTaintsPolicy"] == "Honor",
            selector: pod_selector(constraint, labels),
        }
    }

    pub(in crate::scheduler) fn selects(&self, labels: &Labels) -> bool {
        self.selector.as_ref().is_some_and(|selector| selector.matches(labels))
    }
}

/// `labelSelector`, narrowed by those of the pod's own labels that the term names. Without a
/// selector, a term is about no pod.
fn pod_selector(term: &Value, own: &Labels) -> Option<LabelSelector> {
    let mut selector = Some(&term["labelSelector"]).filter(|it| it.is_object())?.clone();
    let mut expressions = selector["matchExpressions"].items().to_vec();
    for (field, operator) in [("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")] {
        let pairs = term[field].items().iter().filter_map(|key| own.get_key_value(key.text()));
        expressions
            .extend(pairs.map(
                |(key, value)| json!({ "key": key, "operator": operator, "values": [value] }),
            ));
    }
    selector.set("matchExpressions", expressions.into());
    Some(LabelSelector::from_value(&selector))
}
