//! Which of a node's pods a drain takes, leaves, or stops at.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::json::{self, list};

#[derive(Default, clap::Args)]
pub(super) struct Consent {
    /// Leave the pods of DaemonSets where they are
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(action = clap::ArgAction::Set, default_value_t = false, default_missing_value = "true")]
    ignore_daemonsets: bool,
    /// Evict pods that have an emptyDir, whose data is lost
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(action = clap::ArgAction::Set, default_value_t = false, default_missing_value = "true")]
    delete_emptydir_data: bool,
    /// Evict pods that have no controller, and so are not replaced
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(action = clap::ArgAction::Set, default_value_t = false, default_missing_value = "true")]
    force: bool,
}

/// Something about a pod that the user must have agreed to.
struct Concern {
    applies: fn(&Value) -> bool,
    is_accepted: fn(&Consent) -> bool,
    /// The pod is left alone, so nothing else about it matters.
    stays: bool,
    refusal: &'static str,
    warning: &'static str,
}

/// In kubectl's words, which scripts look for.
const CONCERNS: [Concern; 3] = [
    Concern {
        applies: |pod| controller(pod).is_some_and(|owner| owner["kind"] == "DaemonSet"),
        is_accepted: |consent| consent.ignore_daemonsets,
        stays: true,
        refusal: "DaemonSet-managed Pods (use --ignore-daemonsets to ignore)",
        warning: "ignoring DaemonSet-managed Pods",
    },
    Concern {
        applies: |pod| list(&pod["spec"]["volumes"]).iter().any(|it| !it["emptyDir"].is_null()),
        is_accepted: |consent| consent.delete_emptydir_data,
        stays: false,
        refusal: "Pods with local storage (use --delete-emptydir-data to override)",
        warning: "deleting Pods with local storage",
    },
    Concern {
        applies: |pod| controller(pod).is_none(),
        is_accepted: |consent| consent.force,
        stays: false,
        refusal: "Pods that declare no controller (use --force to override)",
        warning: "deleting Pods that declare no controller",
    },
];

fn controller(pod: &Value) -> Option<&Value> {
    list(&pod["metadata"]["ownerReferences"]).iter().find(|owner| owner["controller"] == true)
}

/// `default/web-1`.
pub(super) fn title(pod: &Value) -> String {
    format!("{}/{}", json::namespace(pod).unwrap_or_default(), json::name(pod))
}

/// The pods to evict, and the warnings about them. If one pod is refused, none goes.
pub(super) fn triage(mut pods: Vec<Value>, consent: &Consent) -> Result<(Vec<Value>, Vec<String>)> {
    let (mut refusals, mut warnings) = (BTreeMap::new(), BTreeMap::new());
    pods.retain(|pod| {
        let has_ended = matches!(json::text(&pod["status"]["phase"]), "Succeeded" | "Failed");
        for concern in CONCERNS.iter().filter(|it| !has_ended && (it.applies)(pod)) {
            let (notes, text) = match (concern.is_accepted)(consent) {
                true => (&mut warnings, concern.warning),
                false => (&mut refusals, concern.refusal),
            };
            notes.entry(text).or_insert_with(Vec::new).push(title(pod));
            if concern.stays {
                return false;
            }
        }
        true
    });
    let lines = |notes: BTreeMap<&str, Vec<String>>, start: &str| {
        Vec::from_iter(
            notes.iter().map(|(text, pods)| format!("{start}{text}: {}", pods.join(", "))),
        )
    };
    ensure!(refusals.is_empty(), "{}", lines(refusals, "cannot delete ").join("\n"));
    Ok((pods, lines(warnings, "")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_loss_needs_its_own_flag() {
        let pod = |name: &str, owner: &str, volume: &str, phase: &str| {
            json!({
                "metadata": { "name": name, "namespace": "n", "ownerReferences": [{ "kind": owner, "controller": !owner.is_empty() }] },
                "spec": { "volumes": [{ volume: {} }] },
                "status": { "phase": phase },
            })
        };
        let pods = vec![
            pod("plain", "ReplicaSet", "secret", "Running"),
            pod("daemon", "DaemonSet", "emptyDir", "Running"),
            pod("scratch", "Job", "emptyDir", "Pending"),
            pod("bare", "", "secret", "Running"),
            pod("ended", "", "emptyDir", "Failed"),
        ];
        assert_eq!(
            triage(pods.clone(), &Consent::default()).unwrap_err().to_string(),
            "cannot delete DaemonSet-managed Pods (use --ignore-daemonsets to ignore): n/daemon\n\
             cannot delete Pods that declare no controller (use --force to override): n/bare\n\
             cannot delete Pods with local storage (use --delete-emptydir-data to override): n/scratch"
        );
        let all = || Consent { ignore_daemonsets: true, delete_emptydir_data: true, force: true };
        assert!(triage(pods.clone(), &Consent { force: false, ..all() }).is_err());
        let (taken, warnings) = triage(pods, &all()).unwrap();
        assert_eq!(
            Vec::from_iter(taken.iter().map(json::name)),
            ["plain", "scratch", "bare", "ended"]
        );
        assert_eq!(warnings.len(), 3);
    }
}
