//! Taints, and the tolerations that match them.

use std::fmt;

use serde_json::Value;
use skerry_objects::disconnection::Toleration as Patience;

use super::Rules;
use crate::json::Json;
use crate::view::NodeView;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Effect {
    PreferNoSchedule,
    NoSchedule,
    NoExecute,
}

impl Effect {
    fn of(effect: &Value) -> Option<Self> {
        match effect.text() {
            "PreferNoSchedule" => Some(Self::PreferNoSchedule),
            "NoSchedule" => Some(Self::NoSchedule),
            "NoExecute" => Some(Self::NoExecute),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Taint {
    pub key: String,
    pub value: String,
    pub effect: Effect,
}

impl Taint {
    pub(crate) fn of(taint: &Value) -> Option<Self> {
        let (key, value) = (taint["key"].text().into(), taint["value"].text().into());
        Some(Self { key, value, effect: Effect::of(&taint["effect"])? })
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{{{}: {}}}", self.key, self.value)
    }
}

/// A part that is `None` matches anything.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Toleration {
    key: Option<String>,
    value: Option<String>,
    effect: Option<Effect>,
    seconds: Option<u32>,
}

impl Toleration {
    pub(super) fn of(it: &Value) -> Self {
        let seconds = &it["tolerationSeconds"];
        Self {
            key: Some(it["key"].text().to_owned()).filter(|key| !key.is_empty()),
            value: (it["operator"] != "Exists").then(|| it["value"].text().to_owned()),
            effect: Effect::of(&it["effect"]),
            // A negative number counts as zero.
            seconds: seconds.is_number().then(|| seconds.count()),
        }
    }

    fn matches(&self, key: &str, value: &str, effect: Effect) -> bool {
        self.key.as_ref().is_none_or(|own| own == key)
            && self.value.as_ref().is_none_or(|own| own == value)
            && self.effect.is_none_or(|own| own == effect)
    }
}

impl Rules {
    /// How long the pod bears the taint, if at all. Of several tolerations, the shortest counts.
    pub(crate) fn patience(&self, taint: &Taint) -> Option<Patience> {
        let all = self.tolerations.iter();
        let matching = all.filter(|it| it.matches(&taint.key, &taint.value, taint.effect));
        matching.map(|it| it.seconds.map_or(Patience::Forever, Patience::Seconds)).min()
    }

    /// Every taint of this effect in the node's spec.
    pub(crate) fn tolerates(&self, node: &NodeView, effect: Effect) -> bool {
        self.untolerated(node, effect).next().is_none()
    }

    pub(in crate::scheduler) fn untolerated<'a>(
        &self,
        node: &'a NodeView,
        effect: Effect,
    ) -> impl Iterator<Item = &'a Taint> {
        // A pod that would be evicted at once is not placed there first.
        let repels = |taint| matches!(self.patience(taint), None | Some(Patience::Seconds(0)));
        node.tainted(effect).filter(move |taint| repels(taint))
    }

    /// A NoSchedule taint that Kubernetes derives from a node's state.
    pub(in crate::scheduler) fn tolerates_state(&self, key: &str) -> bool {
        self.tolerations.iter().any(|it| it.matches(key, "", Effect::NoSchedule))
    }
}
