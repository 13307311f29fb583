//! What a pod's spec says about where it may run, read once into a form that is quick to test.

mod nodes;
mod pods;
mod taints;

use std::collections::BTreeMap;

use serde_json::Value;
use skerry_objects::annotations::{IN_SITE, STANDBY_FOR, WAVE_NODES};
use skerry_objects::selector::LabelSelector;
use skerry_objects::{SITE, variables};
use skerry_protocol::NodeName;

pub(crate) use self::nodes::NodeSelector;
use self::nodes::NodeTerm;
pub(super) use self::pods::{PodTerm, Pull, Spread};
use self::taints::Toleration;
pub(crate) use self::taints::{Effect, Taint};
use crate::json::{Json, Labels};
use crate::view::{NodeView, has_all};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Rules {
    /// A pod's view moves this out, so that a DaemonSet's pods can share the rest.
    pub named: Option<Box<Named>>,
    selector: Labels,
    /// The only zone in which it runs and serves.
    pub site: Option<String>,
    /// The variables that it uses, each with whether it cannot run without.
    variables: BTreeMap<String, bool>,
    /// The nodes of the wave that it is for.
    pub wave: Option<LabelSelector>,
    required: Option<NodeSelector>,
    /// With their weights.
    preferred: Vec<(i64, NodeTerm)>,
    tolerations: Vec<Toleration>,
    pub(super) pod_terms: Vec<PodTerm>,
    pub(super) spread: Vec<Spread>,
}

/// The only node that a pod can go to.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Named {
    pub node: NodeName,
    /// By `nodeName`, which in Kubernetes passes the scheduler by: only what the node itself would
    /// check applies.
    pub insists: bool,
}

impl Rules {
    /// The rules that concern nodes alone.
    pub(crate) fn of(spec: &Value) -> Self {
        let affinity = &spec["affinity"]["nodeAffinity"];
        let mut required = affinity.get(REQUIRED).filter(|it| !it.is_null()).map(NodeSelector::of);
        let named = match spec["nodeName"].text() {
            "" => NodeSelector::take_name(&mut required).map(|node| Named { node, insists: false }),
            name => {
                let named = name.parse().ok().map(|node| Named { node, insists: true });
                if named.is_none() {
                    // No node can have such a name.
                    required = Some(NodeSelector::default());
                }
                named
            }
        };
        let weighted = |it: &Value| (it["weight"].count().into(), NodeTerm::of(&it["preference"]));
        Self {
            named: named.map(Box::new),
            selector: spec["nodeSelector"].string_map(),
            required,
            preferred: affinity[PREFERRED].items().iter().map(weighted).collect(),
            tolerations: spec["tolerations"].items().iter().map(Toleration::of).collect(),
            ..Self::default()
        }
    }

    /// With the rules that concern other pods, which depend on this one's namespace and labels.
    pub(crate) fn of_pod(pod: &Value, labels: &Labels) -> Self {
        let (spec, namespace) = (&pod["spec"], pod["metadata"]["namespace"].text());
        let constraints = spec["topologySpreadConstraints"].items();
        // A standby is tied to its owner's site, and is no replica.
        let constraints = if pod.annotation(STANDBY_FOR).is_some() { &[] } else { constraints };
        Self {
            pod_terms: PodTerm::all(&spec["affinity"], namespace, labels),
            spread: constraints.iter().map(|it| Spread::of(it, labels)).collect(),
            site: labels.get(SITE).filter(|_| pod.annotation(IN_SITE).is_some()).cloned(),
            variables: variables::used(pod),
            wave: pod.annotation(WAVE_NODES).and_then(|text| LabelSelector::parse(text).ok()),
            ..Self::of(spec)
        }
    }

    /// By `nodeName`, `nodeSelector` and required node affinity.
    pub(crate) fn wants(&self, name: &NodeName, node: &NodeView) -> bool {
        self.named.as_ref().is_none_or(|named| named.node == *name)
            && self.is_for_site_of(node)
            && has_all(&node.labels, &self.selector)
            && self.required.as_ref().is_none_or(|it| it.matches(name, &node.labels))
    }

    pub(crate) fn is_for_site_of(&self, node: &NodeView) -> bool {
        self.site.as_ref().is_none_or(|site| site == node.zone())
    }

    pub(crate) fn missing_label(&self, node: &NodeView) -> Option<&str> {
        let needed = self.variables.iter().filter(|(_, is_needed)| **is_needed);
        let mut labels = needed.filter_map(|(name, _)| variables::label_of(name));
        labels.find(|label| !node.labels.contains_key(*label))
    }

    /// Its node's labels matter also once it is placed.
    pub(crate) fn follows_labels(&self) -> bool {
        self.site.is_some() || !self.variables.is_empty()
    }

    pub(super) fn has_preferences(&self) -> bool {
        !self.preferred.is_empty()
    }

    /// The sum of the weights of the preferred terms that the node meets.
    pub(super) fn liking(&self, name: &NodeName, node: &NodeView) -> i64 {
        let met = self.preferred.iter().filter(|(_, term)| term.matches(name, &node.labels));
        met.map(|(weight, _)| weight).sum()
    }

    /// Other pods' coming and going can change where this one fits, wherever they are.
    pub(super) fn minds_others(&self) -> bool {
        !self.pod_terms.is_empty() || !self.spread.is_empty()
    }
}
