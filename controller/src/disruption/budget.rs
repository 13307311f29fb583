//! The arithmetic of a PodDisruptionBudget. Pure.

use serde_json::Value;

use crate::json::Json;
use crate::view::Stage;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Amount {
    Pods(u32),
    Percent(u32),
}

impl Amount {
    fn of(amount: &Value) -> Option<Self> {
        match amount {
            Value::Number(_) => Some(Self::Pods(amount.count())),
            _ => amount.text().strip_suffix('%')?.parse().ok().map(Self::Percent),
        }
    }

    /// A percentage rounds up, whichever way it is meant.
    fn out_of(self, pods: u32) -> u32 {
        match self {
            Self::Pods(count) => count,
            Self::Percent(percent) => {
                (u64::from(percent.min(100)) * u64::from(pods)).div_ceil(100) as u32
            }
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Bound {
    MinAvailable(Amount),
    MaxUnavailable(Amount),
    /// As in Kubernetes, a budget that states neither expects no pods, and so allows nothing.
    Unstated,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Budget {
    pub bound: Bound,
    /// `unhealthyPodEvictionPolicy: AlwaysAllow`.
    pub frees_unhealthy: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Standing {
    pub expected: u32,
    pub healthy: u32,
    pub desired: u32,
}

impl Standing {
    pub(super) fn allowed(self) -> u32 {
        if self.expected == 0 { 0 } else { self.healthy.saturating_sub(self.desired) }
    }
}

impl Budget {
    pub(super) fn of(spec: &Value) -> Self {
        let most = Amount::of(&spec["maxUnavailable"]).map(Bound::MaxUnavailable);
        let least = Amount::of(&spec["minAvailable"]).map(Bound::MinAvailable);
        Self {
            bound: most.or(least).unwrap_or(Bound::Unstated),
            frees_unhealthy: spec["unhealthyPodEvictionPolicy"] == "AlwaysAllow",
        }
    }

    /// It is relative to the replicas that its pods' controllers want.
    pub(super) fn needs_scale(self) -> bool {
        !matches!(self.bound, Bound::MinAvailable(Amount::Pods(_)) | Bound::Unstated)
    }

    /// `total` is those replicas where it needs them, and otherwise the number of its pods.
    pub(super) fn standing(self, total: u32, healthy: u32) -> Standing {
        let (expected, desired) = match self.bound {
            Bound::MinAvailable(amount) => (total, amount.out_of(total)),
            Bound::MaxUnavailable(amount) => (total, total.saturating_sub(amount.out_of(total))),
            Bound::Unstated => (0, 0),
        };
        Standing { expected, healthy, desired }
    }

    /// Whether a pod that has started may be evicted.
    pub(super) fn spares(self, standing: Standing, stage: Stage) -> bool {
        let is_met = standing.desired > 0 && standing.healthy >= standing.desired;
        let is_healthy = matches!(stage, Stage::Ready { .. });
        standing.allowed() > 0 || (!is_healthy && (self.frees_unhealthy || is_met))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn how_many_pods_a_budget_can_spare() {
        // The total and the healthy, then the desired and the allowed.
        for (spec, (total, healthy), expected) in [
            (json!({ "minAvailable": 2 }), (3, 3), (2, 1)),
            (json!({ "minAvailable": 2 }), (3, 1), (2, 0)),
            (json!({ "minAvailable": 0 }), (1, 1), (0, 1)),
            (json!({ "minAvailable": "50%" }), (7, 7), (4, 3)),
            (json!({ "minAvailable": "100%" }), (3, 3), (3, 0)),
            (json!({ "maxUnavailable": 0 }), (3, 3), (3, 0)),
            (json!({ "maxUnavailable": 1 }), (3, 2), (2, 0)),
            // A surge is healthy too.
            (json!({ "maxUnavailable": 1 }), (3, 4), (2, 2)),
            (json!({ "maxUnavailable": 5 }), (3, 3), (0, 3)),
            (json!({ "maxUnavailable": "1%" }), (1, 1), (0, 1)),
            (json!({ "maxUnavailable": 1 }), (0, 2), (0, 0)),
            (json!({}), (3, 3), (0, 0)),
        ] {
            let standing = Budget::of(&spec).standing(total, healthy);
            assert_eq!(
                (standing.desired, standing.allowed()),
                expected,
                "{spec} {total} {healthy}"
            );
        }
    }

    #[test]
    fn an_unhealthy_pod_may_go_while_the_budget_is_met_or_if_the_policy_says_so() {
        let ready = Stage::Ready { since: None };
        for (policy, healthy, stage, spared) in [
            ("IfHealthyBudget", 3, ready, true),
            ("IfHealthyBudget", 2, ready, false),
            ("IfHealthyBudget", 2, Stage::Running, true),
            ("IfHealthyBudget", 1, Stage::Unknown, false),
            ("AlwaysAllow", 1, Stage::Running, true),
            ("AlwaysAllow", 2, ready, false),
        ] {
            let budget =
                Budget::of(&json!({ "minAvailable": 2, "unhealthyPodEvictionPolicy": policy }));
            let standing = budget.standing(3, healthy);
            assert_eq!(budget.spares(standing, stage), spared, "{policy} {healthy} {stage:?}");
        }
    }
}
