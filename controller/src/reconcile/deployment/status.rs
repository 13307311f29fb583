//! A Deployment's status, summed up from its ReplicaSets.

use serde_json::{Value, json};
use skerry_objects::Status;

use super::plan::Goal;
use crate::json::{Json, set_condition, truth, unless_zero};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Tally {
    pub replicas: u32,
    pub updated: u32,
    pub ready: u32,
    pub available: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Progress {
    Paused,
    Complete,
    /// The deadline starts over.
    Advanced,
    Waiting,
    TimedOut,
    /// A wave has failed.
    Undone,
}

impl Tally {
    pub(super) fn of_sets(current: Option<&Value>, old: &[Value]) -> Self {
        let sum = |field: &str| {
            current
                .into_iter()
                .chain(old)
                .map(|set| set["status"][field].count())
                .fold(0, u32::saturating_add)
        };
        let updated = current.map_or(0, |set| set["status"]["replicas"].count());
        Self {
            replicas: sum("replicas"),
            updated,
            ready: sum("readyReplicas"),
            available: sum("availableReplicas"),
        }
    }

    fn of_status(status: &Value) -> Self {
        let [replicas, updated, ready, available] = FIELDS.map(|field| status[field].count());
        Self { replicas, updated, ready, available }
    }

    fn outdated(&self) -> u32 {
        self.replicas.saturating_sub(self.updated)
    }
}

const FIELDS: [&str; 4] = ["replicas", "updatedReplicas", "readyReplicas", "availableReplicas"];
const COMPLETE: &str = "NewReplicaSetAvailable";
pub(super) const REFUSED: &str = "ReplicaSetCreateError";
const TIMED_OUT: &str = "ProgressDeadlineExceeded";

pub(super) fn progress(deployment: &Value, goal: Goal, now: Tally, overdue: bool) -> Progress {
    let status = &deployment["status"];
    let (before, reason) = (Tally::of_status(status), &status.condition("Progressing")["reason"]);
    let edited = status["observedGeneration"] != deployment["metadata"]["generation"];
    if goal.paused {
        Progress::Paused
    } else if [now.replicas, now.updated, now.available]
        .iter()
        .all(|count| u64::from(*count) == goal.replicas)
    {
        Progress::Complete
    } else if *reason == COMPLETE && !edited && now.outdated() == 0 {
        // A pod that fails after the rollout has ended is no matter for its deadline.
        Progress::Complete
    } else if edited
        || now.updated > before.updated
        || now.outdated() < before.outdated()
        || now.ready > before.ready
        || now.available > before.available
    {
        Progress::Advanced
    } else if overdue || *reason == TIMED_OUT {
        Progress::TimedOut
    } else {
        Progress::Waiting
    }
}

pub(super) fn status(
    deployment: &Value,
    goal: Goal,
    tally: Tally,
    progress: Progress,
    set_name: &str,
    now: &str,
) -> Value {
    let mut status = json!({ "observedGeneration": deployment["metadata"]["generation"] });
    status.set("conditions", deployment["status"]["conditions"].clone());
    for (field, count) in
        FIELDS.into_iter().zip([tally.replicas, tally.updated, tally.ready, tally.available])
    {
        status.set(field, unless_zero(count));
    }
    status.set(
        "unavailableReplicas",
        unless_zero(
            deployment["spec"]["replicas"]
                .count()
                .max(tally.replicas)
                .saturating_sub(tally.available),
        ),
    );

    let enough = u64::from(tally.available) >= goal.minimum_available();
    let (reason, message) = if enough {
        ("MinimumReplicasAvailable", "Deployment has minimum availability.")
    } else {
        ("MinimumReplicasUnavailable", "Deployment does not have minimum availability.")
    };
    set_condition(&mut status, "Available", truth(enough), reason, message, now);
    let (state, reason, message) = match progress {
        Progress::Paused => ("Unknown", "DeploymentPaused", "Deployment is paused".to_owned()),
        Progress::Complete => {
            ("True", COMPLETE, format!("ReplicaSet {set_name:?} has successfully progressed."))
        }
        Progress::Advanced | Progress::Waiting => {
            ("True", "ReplicaSetUpdated", format!("ReplicaSet {set_name:?} is progressing."))
        }
        Progress::TimedOut => {
            ("False", TIMED_OUT, format!("ReplicaSet {set_name:?} has timed out progressing."))
        }
        // It is the one reason for which `kubectl rollout status` gives up.
        Progress::Undone => {
            ("False", TIMED_OUT, format!("ReplicaSet {set_name:?} has failed in a wave."))
        }
    };
    set_condition(&mut status, "Progressing", state, reason, &message, now);
    status
}

/// When a policy refuses the set for its template.
pub(super) fn refused(
    deployment: &Value,
    goal: Goal,
    tally: Tally,
    why: &Status,
    now: &str,
) -> Value {
    let mut status = status(deployment, goal, tally, Progress::TimedOut, "", now);
    let message = format!("Failed to create new replica set: {}", why.message);
    set_condition(&mut status, "Progressing", "False", REFUSED, &message, now);
    status
}

/// Repeats the condition of the first set that cannot create its pods, for as long as it has it.
pub(super) fn show_failure<'a>(status: &mut Value, sets: impl Iterator<Item = &'a Value>) {
    const FAILURE: &str = "ReplicaFailure";
    let failure = sets.map(|set| set["status"].condition(FAILURE)).find(|it| !it.is_null());
    let others = status["conditions"].items().iter().filter(|it| it["type"] != FAILURE);
    let conditions: Vec<Value> = others.chain(failure).cloned().collect();
    status.set("conditions", conditions.into());
}

/// A site's name, whether it is within reach, its Deployment, and whether that has the latest template.
pub(super) type Part<'a> = (&'a str, bool, &'a Value, bool);

/// Of a per-site Deployment. A site that is away is left out, so that a rollout can end without it.
pub(super) fn of_sites(parent: &Value, sites: &[Part], is_undone: bool, now: &str) -> Value {
    const SHOWN: usize = 10;
    let named = |test: &dyn Fn(bool, &Value) -> bool| {
        let found =
            sites.iter().filter(|(_, is_online, part, _)| test(*is_online, &part["status"]));
        let names =
            Vec::from_iter(found.map(|it| if it.0.is_empty() { "(no zone)" } else { it.0 }));
        let more = if names.len() > SHOWN { ", ..." } else { "" };
        let shown = names[..names.len().min(SHOWN)].join(", ");
        (!names.is_empty())
            .then(|| format!("{} of {} sites: {shown}{more}", names.len(), sites.len()))
    };
    let online = || sites.iter().filter(|it| it.1).map(|(_, _, part, _)| &part["status"]);
    let sum = |field: &str| online().map(|it| it[field].count()).fold(0, u32::saturating_add);
    let mut status = json!({ "observedGeneration": parent["metadata"]["generation"] });
    status.set("conditions", parent["status"]["conditions"].clone());
    for field in FIELDS.into_iter().chain(["unavailableReplicas"]) {
        status.set(field, unless_zero(sum(field)));
    }
    let updated =
        sites.iter().filter(|it| it.1 && it.3).map(|it| it.2["status"]["updatedReplicas"].count());
    status.set("updatedReplicas", unless_zero(updated.fold(0, u32::saturating_add)));
    // kubectl compares the sums with the replicas of one site. It waits for as long as this is the larger.
    let each = parent["spec"]["replicas"].count();
    let due = online().map(|it| it["replicas"].count().max(each)).fold(0, u32::saturating_add);
    status.set("replicas", unless_zero(due));

    let short = named(&|is_online, it| is_online && it.condition("Available")["status"] != "True");
    let (holds, reason, message) = match short {
        Some(sites) => (false, "MinimumReplicasUnavailable", format!("Too few pods in {sites}")),
        None if online().next().is_none() => {
            (false, "NoSites", "No ready node can take the pods.".into())
        }
        None => (true, "MinimumReplicasAvailable", "Each site has minimum availability.".into()),
    };
    set_condition(&mut status, "Available", truth(holds), reason, &message, now);
    let late =
        named(&|is_online, it| is_online && it.condition("Progressing")["status"] == "False");
    let busy =
        named(&|is_online, it| is_online && it.condition("Progressing")["reason"] != COMPLETE);
    let (state, reason, message) = match (late, busy) {
        _ if parent["spec"]["paused"].is_true() => {
            ("Unknown", "DeploymentPaused", "Deployment is paused".into())
        }
        _ if is_undone => ("False", TIMED_OUT, "The new version has failed in a wave.".into()),
        (Some(sites), _) => ("False", TIMED_OUT, format!("The rollout has stalled in {sites}")),
        (_, Some(sites)) => ("True", "ReplicaSetUpdated", format!("Progressing in {sites}")),
        _ if sites.iter().any(|it| it.1 && !it.3) => {
            ("True", "ReplicaSetUpdated", "Some sites wait for their wave.".into())
        }
        _ => ("True", COMPLETE, "Each site within reach has successfully progressed.".into()),
    };
    set_condition(&mut status, "Progressing", state, reason, &message, now);
    let (holds, reason, message) = match named(&|is_online, _| !is_online) {
        Some(sites) => (
            true,
            "NodesNotReady",
            format!("Not counted, with no node that can take a pod, are {sites}"),
        ),
        None => (false, "AllSitesOnline", String::new()),
    };
    set_condition(&mut status, "SitesOffline", truth(holds), reason, &message, now);
    let failure = online().map(|it| json!({ "status": it }));
    show_failure(&mut status, Vec::from_iter(failure).iter());
    status
}
