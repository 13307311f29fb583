//! How fast an autoscaler follows its metrics: stabilization windows, rates and limits.

use std::time::Duration;

use serde_json::Value;

use super::proposal::Tolerance;
use crate::json::Json;

/// The longest window that the API allows. Nothing older is remembered.
const MEMORY: Duration = Duration::from_secs(3600);
const DOWN_WINDOW_SECONDS: u64 = 300;
const TOLERANCE: f64 = 0.1;

#[derive(Debug, Default)]
pub(super) struct Pace {
    proposals: Vec<(Duration, u32)>,
    changes: Vec<(Duration, i64)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Step {
    pub replicas: u32,
    /// The reason and message, if recent proposals held it back.
    pub stabilized: Option<[&'static str; 2]>,
    /// The same, if a rate or a limit did.
    pub limited: Option<[&'static str; 2]>,
}

pub(super) fn tolerance(spec: &Value) -> Tolerance {
    let [up, down] = ["scaleUp", "scaleDown"].map(|way| {
        spec["behavior"][way]["tolerance"]
            .millis()
            .map_or(TOLERANCE, |millis| millis as f64 / 1000.0)
    });
    Tolerance { up, down }
}

/// The fewest and the most replicas.
pub(super) fn limits(spec: &Value) -> (u32, u32) {
    let min = spec["minReplicas"].count().max(1);
    (min, spec["maxReplicas"].count().max(min))
}

impl Pace {
    /// With the present size as its first proposal, so that a restart of the controller cannot cut a
    /// window short.
    pub(super) fn new(current: u32, now: Duration) -> Self {
        Self { proposals: vec![(now, current)], changes: Vec::new() }
    }

    pub(super) fn scaled(&mut self, from: u32, to: u32, now: Duration) {
        self.changes.retain(|(at, _)| now < *at + MEMORY);
        self.changes.push((now, i64::from(to) - i64::from(from)));
    }

    pub(super) fn step(
        &mut self,
        spec: &Value,
        current: u32,
        proposed: u32,
        now: Duration,
    ) -> Step {
        self.proposals.retain(|(at, _)| now < *at + MEMORY);
        let (up, down) = (&spec["behavior"]["scaleUp"], &spec["behavior"]["scaleDown"]);
        let recent = |rules: &Value, default: u64| {
            let window = Duration::from_secs(
                rules["stabilizationWindowSeconds"].as_u64().unwrap_or(default),
            );
            self.proposals
                .iter()
                .filter(move |(at, _)| now < *at + window)
                .map(|(_, replicas)| *replicas)
        };
        let lowest = recent(up, 0).fold(proposed, u32::min);
        let stable =
            current.clamp(lowest, recent(down, DOWN_WINDOW_SECONDS).fold(proposed, u32::max));
        self.proposals.push((now, proposed));

        let (min, max) = limits(spec);
        let fastest_up = match up.is_null() {
            true => current.saturating_mul(2).max(4),
            false => self.reach(up, 1, current, now).max(current),
        };
        let fastest_down =
            if down.is_null() { 0 } else { self.reach(down, -1, current, now).min(current) };
        let replicas = stable.clamp(fastest_down, fastest_up).clamp(min, max);
        let limited = match replicas {
            _ if replicas == stable => None,
            _ if replicas == max && stable > max => Some([
                "TooManyReplicas",
                "the desired replica count is more than the maximum replica count",
            ]),
            _ if replicas == min && stable < min => Some([
                "TooFewReplicas",
                "the desired replica count is less than the minimum replica count",
            ]),
            _ if stable > replicas => Some([
                "ScaleUpLimit",
                "the desired replica count is increasing faster than the maximum scale rate",
            ]),
            _ => Some([
                "ScaleDownLimit",
                "the desired replica count is decreasing faster than the maximum scale rate",
            ]),
        };
        let stabilized = (stable != proposed).then_some(match stable > proposed {
            true => [
                "ScaleDownStabilized",
                "recent recommendations were higher than the current one, so the highest applies",
            ],
            false => [
                "ScaleUpStabilized",
                "recent recommendations were lower than the current one, so the lowest applies",
            ],
        });
        Step { replicas, stabilized, limited }
    }

    /// How far the policies let it go, upward for a `sign` of 1. Each counts from the size at the
    /// start of its period.
    fn reach(&self, rules: &Value, sign: i64, current: u32, now: Duration) -> u32 {
        let reaches = rules["policies"].items().iter().map(|policy| {
            let period = Duration::from_secs(policy["periodSeconds"].count().into());
            let since: i64 =
                self.changes.iter().filter(|(at, _)| now < *at + period).map(|it| it.1).sum();
            let (start, value) =
                ((i64::from(current) - since).max(0), u64::from(policy["value"].count()));
            let stride = if policy["type"] == "Pods" {
                value
            } else {
                (start as u64).saturating_mul(value).div_ceil(100)
            };
            start + sign * stride.min(u32::MAX.into()) as i64
        });
        let chosen = match rules["selectPolicy"].text() {
            "Disabled" => None,
            "Min" => reaches.min_by_key(|reach| sign * reach),
            _ => reaches.max_by_key(|reach| sign * reach),
        };
        chosen.map_or(current, |reach| reach.clamp(0, u32::MAX.into()) as u32)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The sizes after each of the proposals, which come a minute apart.
    fn follow(behavior: Value, mut current: u32, proposals: &[u32]) -> Vec<u32> {
        let spec = json!({ "minReplicas": 2, "maxReplicas": 20, "behavior": behavior });
        let mut pace = Pace::new(current, Duration::ZERO);
        let steps = proposals.iter().zip(1..).map(|(&proposed, minute)| {
            let now = Duration::from_secs(60 * minute);
            let next = pace.step(&spec, current, proposed, now).replicas;
            pace.scaled(std::mem::replace(&mut current, next), next, now);
            next
        });
        steps.collect()
    }

    #[test]
    fn paces() {
        let pods = |value: u32, seconds: u32| json!({ "type": "Pods", "value": value, "periodSeconds": seconds });
        let half = json!({ "type": "Percent", "value": 50, "periodSeconds": 60 });
        let down = |select: &str| json!({ "scaleDown": { "stabilizationWindowSeconds": 0, "selectPolicy": select, "policies": [pods(2, 60), half] } });
        for (name, behavior, current, proposals, expected) in [
            ("up doubles, to the limit", Value::Null, 2, &[99; 4][..], &[4, 8, 16, 20][..]),
            ("down waits five minutes", Value::Null, 8, &[0; 5], &[8, 8, 8, 8, 2]),
            (
                "for the highest in that time",
                Value::Null,
                8,
                &[0, 5, 0, 0, 0, 0, 0],
                &[8, 8, 8, 8, 5, 5, 2],
            ),
            (
                "a window holds a spike",
                json!({ "scaleUp": { "stabilizationWindowSeconds": 90, "policies": [pods(9, 15)] } }),
                2,
                &[9, 2, 9, 9],
                &[2, 2, 2, 9],
            ),
            (
                "a rate spans its period",
                json!({ "scaleUp": { "policies": [pods(3, 120)] } }),
                2,
                &[99; 3],
                &[5, 5, 8],
            ),
            ("the bolder policy", down("Max"), 16, &[0; 3], &[8, 4, 2]),
            ("the gentler one", down("Min"), 16, &[0; 2], &[14, 12]),
            ("neither", down("Disabled"), 16, &[0], &[16]),
            ("the limits come first", down("Disabled"), 30, &[30], &[20]),
        ] {
            assert_eq!(follow(behavior, current, proposals), expected, "{name}");
        }
    }
}
