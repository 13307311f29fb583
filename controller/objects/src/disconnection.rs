//! What a manifest says about devices that cannot be reached: leases, tolerations and the one taint.

use std::ops::RangeInclusive;

use jiff::SignedDuration;
use serde_json::Value;

use crate::annotations::STOP_AFTER_DISCONNECT;
use crate::problem::{Field, Report, list, text};

/// Kubernetes' taint for a node that it has lost touch with. Tolerating it sets the wait.
pub const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
/// An operator's word that a node is off and will stay so.
pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

/// A shorter lease would lapse at every hiccup of a mobile link.
const LEASE_SECONDS: RangeInclusive<i64> = 5..=3600;

/// Reads the annotation [`STOP_AFTER_DISCONNECT`].
pub fn lease_seconds(text: &str) -> Result<u32, &'static str> {
    let lease =
        text.trim().parse::<SignedDuration>().ok().filter(|lease| lease.subsec_nanos() == 0);
    let seconds =
        lease.map(|lease| lease.as_secs()).filter(|seconds| LEASE_SECONDS.contains(seconds));
    seconds
        .map(|seconds| seconds as u32)
        .ok_or("must be a time from 5s to 1h with its unit, such as 60s or 5m")
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Toleration {
    Seconds(u32),
    Forever,
}

/// How a pod spec tolerates a taint with the effect NoExecute. Of several, the shortest wins.
pub fn toleration(spec: &Value, taint: &str) -> Option<Toleration> {
    let matching = list(&spec["tolerations"]).iter().filter(|it| {
        [taint, ""].contains(&text(&it["key"]))
            && ["NoExecute", ""].contains(&text(&it["effect"]))
            && text(&it["value"]).is_empty()
    });
    let seconds = |it: &Value| {
        it["tolerationSeconds"].as_i64().map(|seconds| seconds.clamp(0, u32::MAX.into()) as u32)
    };
    matching.map(|it| seconds(it).map_or(Toleration::Forever, Toleration::Seconds)).min()
}

pub(crate) fn check_tolerations(spec: &Field, report: &mut Report) {
    for toleration in spec.get("tolerations").items() {
        let [key, operator, effect] =
            ["key", "operator", "effect"].map(|name| toleration.get(name));
        report.one_of(&operator, &["Equal", "Exists"]);
        report.one_of(&effect, &["NoSchedule", "PreferNoSchedule", "NoExecute"]);
        if key.text().is_empty() && operator.text() != "Exists" {
            report.invalid(&operator, "operator must be Exists when `key` is empty, which means \"match all values and all keys\"");
        }
        if toleration.get("tolerationSeconds").is_set() && effect.text() != "NoExecute" {
            report.invalid(&effect, "effect must be 'NoExecute' when `tolerationSeconds` is set");
        }
        if !["", UNREACHABLE, "node.kubernetes.io/not-ready", OUT_OF_SERVICE].contains(&key.text())
        {
            report.warn(
                &key.path,
                format!(
                    "has no effect: nodes have no taints but {UNREACHABLE} and {OUT_OF_SERVICE}"
                ),
            );
        }
    }
}

pub(crate) fn check_taints(spec: &Field, report: &mut Report) {
    for taint in spec.get("taints").items() {
        if taint.get("key").text() != OUT_OF_SERVICE {
            let advice =
                "keep pods off a node with `unschedulable`, or with labels and `nodeSelector`";
            report.forbidden(
                &taint.get("key"),
                format_args!("the one taint that Skerry has is {OUT_OF_SERVICE}; {advice}"),
            );
        }
        if report.require(&taint.get("effect")) {
            report.one_of(&taint.get("effect"), &["NoExecute"]);
        }
    }
}

/// A lease keeps a replacement from overlapping the pod that it replaces. A surge overlaps on purpose.
pub(crate) fn check_strategy(deployment_spec: &Field, report: &mut Report) {
    let leased = !deployment_spec.value["template"]["metadata"]["annotations"]
        [STOP_AFTER_DISCONNECT]
        .is_null();
    let strategy = deployment_spec.get("strategy").get("type");
    if leased && strategy.text() == "RollingUpdate" {
        report.warn(&strategy.path, "a rolling update runs old and new pods side by side; use Recreate if they must never overlap");
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_lease_needs_a_unit_and_a_sensible_length() {
        assert_eq!(
            ["60s", "5m", "1m30s", "1h"].map(|text| lease_seconds(text).unwrap()),
            [60, 300, 90, 3600]
        );
        for bad in ["60", "", "4s", "2h", "-60s", "5.5s", "soon"] {
            assert!(lease_seconds(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn the_shortest_matching_toleration_counts() {
        let timed = |seconds: i64| json!({ "key": UNREACHABLE, "effect": "NoExecute", "tolerationSeconds": seconds });
        for (tolerations, expected) in [
            (json!([]), None),
            (
                json!([{ "key": "gpu", "operator": "Exists" }, { "operator": "Exists", "effect": "NoSchedule" }]),
                None,
            ),
            (json!([{ "operator": "Exists" }]), Some(Toleration::Forever)),
            (
                json!([{ "operator": "Exists" }, timed(90), timed(20)]),
                Some(Toleration::Seconds(20)),
            ),
            (json!([timed(-1)]), Some(Toleration::Seconds(0))),
        ] {
            assert_eq!(
                toleration(&json!({ "tolerations": tolerations }), UNREACHABLE),
                expected,
                "{tolerations}"
            );
        }
    }
}
