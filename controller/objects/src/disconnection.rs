//! What a manifest says about devices that cannot be reached: leases, rollbacks and tolerations.

use std::ops::RangeInclusive;

use jiff::SignedDuration;
use serde_json::Value;
use skerry_protocol::charter::Rollback;

use crate::Kind;
use crate::annotations::STOP_AFTER_DISCONNECT;
use crate::json::{list, text};
use crate::problem::{Field, Report};

/// Kubernetes' taint for a node that it has lost touch with. Tolerating it sets the wait.
pub const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
/// An operator's word that a node is off and will stay so.
pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

/// A shorter lease would lapse at every hiccup of a mobile link.
const LEASE_SECONDS: RangeInclusive<i64> = 5..=3600;
const ROLLBACK_SECONDS: RangeInclusive<i64> = 1..=24 * 3600;

/// Reads the annotation [`STOP_AFTER_DISCONNECT`].
pub fn lease_seconds(text: &str) -> Result<u32, &'static str> {
    whole_seconds(text, LEASE_SECONDS)
        .ok_or("must be a time from 5s to 1h with its unit, such as 60s or 5m")
}

/// Reads the annotation [`crate::annotations::ROLLBACK_AFTER`].
pub fn rollback(text: &str) -> Result<Rollback, &'static str> {
    let time = whole_seconds(text, ROLLBACK_SECONDS).map(Rollback::AfterSeconds);
    time.or((text.trim() == "never").then_some(Rollback::Never))
        .ok_or("must be never, or a time from 1s to 24h with its unit, such as 90s or 5m")
}

pub(crate) fn whole_seconds(text: &str, allowed: RangeInclusive<i64>) -> Option<u32> {
    let time = text.trim().parse::<SignedDuration>().ok().filter(|it| it.subsec_nanos() == 0)?;
    time.as_secs().try_into().ok().filter(|_| allowed.contains(&time.as_secs()))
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

/// A lease lets a replacement start without overlapping the pod that it replaces. A surge overlaps on
/// purpose, and a pod with a claim has nowhere else to go.
pub(crate) fn check_lease(kind: Kind, spec: &Field, report: &mut Report) {
    if spec.value["template"]["metadata"]["annotations"][STOP_AFTER_DISCONNECT].is_null() {
        return;
    }
    let (strategy, update) = (spec.get("strategy").get("type"), spec.get("updateStrategy"));
    let surge = update.get("rollingUpdate").get("maxSurge");
    let surges = update.value["type"] == "RollingUpdate" && surge.value != 0 && surge.value != "0%";
    match kind {
        Kind::Deployment if strategy.text() == "RollingUpdate" => report.warn(
            &strategy.path,
            "a rolling update runs old and new pods side by side; use Recreate if they must never overlap",
        ),
        Kind::DaemonSet if surges => report.warn(
            &surge.path,
            "a surge runs old and new pods side by side; use maxUnavailable if they must never overlap",
        ),
        Kind::StatefulSet if spec.get("volumeClaimTemplates").is_set() => report.warn(
            &spec.get("volumeClaimTemplates").path,
            "a claim ties its pod to one node, so a pod that stops for a lost link is not replaced elsewhere",
        ),
        _ => {}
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
