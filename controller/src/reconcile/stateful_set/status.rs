//! A StatefulSet's `status`.

use serde_json::{Value, json};
use skerry_objects::Status;

use super::Set;
use super::plan::{Health, Member, Version};
use crate::events::{self, Event};
use crate::json::{Json, set_condition, unless_zero};
use crate::reconcile::pods;
use crate::state::State;
use crate::view::Stage;

const STALLED: &str = "RolloutStalled";

/// `refusal` is why a pod could not be made, and `stall` why a rollout cannot go on.
pub(super) fn write(
    state: &mut State,
    set: &Set,
    refusal: Option<String>,
    stall: Option<String>,
) -> Result<(), Status> {
    let staying = || set.members.iter().filter(|(_, pod)| !pod.leaving);
    let count = |is: fn(&Member) -> bool| staying().filter(|(_, pod)| is(pod)).count() as u32;
    let pods = staying().filter_map(|(ordinal, _)| state.view.pod(&set.pod_key(*ordinal)));
    let ready = pods.filter(|pod| matches!(pod.stage, Stage::Ready { .. })).count() as u32;
    let (all, updated) = (set.members.len() as u32, count(|pod| pod.version == Version::Latest));
    let is_done = [all, ready, updated] == [set.object["spec"]["replicas"].count(); 3];
    let (current, at_current) = match is_done || set.current.key == set.latest.key {
        true => (set.latest, updated),
        false => (set.current, count(|pod| pod.version == Version::Current)),
    };
    let mut status = json!({
        "observedGeneration": set.object["metadata"]["generation"],
        "replicas": all,
        "availableReplicas": count(|pod| pod.health == Health::Available),
        "currentRevision": current.label(),
        "updateRevision": set.latest.label(),
        "collisionCount": 0,
    });
    for (field, count) in
        [("readyReplicas", ready), ("updatedReplicas", updated), ("currentReplicas", at_current)]
    {
        status.set(field, unless_zero(count));
    }

    let (old, now) = (&set.object["status"], state.now.stamp());
    let faults = [
        ("ReplicaFailure", "True", "FailedCreate", &refusal),
        ("Progressing", "False", STALLED, &stall),
    ];
    let is_over =
        |it: &Value| faults.iter().any(|(kind, .., why)| it["type"] == *kind && why.is_none());
    status.set(
        "conditions",
        old["conditions"].items().iter().filter(|it| !is_over(it)).cloned().collect(),
    );
    for (kind, truth, reason, why) in faults {
        why.iter().for_each(|why| set_condition(&mut status, kind, truth, reason, why, &now));
    }
    if let Some(why) = stall {
        events::record_once(state, set.key, Event::warning(STALLED, why))?;
    }
    if current.key != set.latest.key {
        let is_stuck =
            |pod: &Member| pod.version == Version::Latest && pod.health != Health::Available;
        let stuck = staying().filter(|(_, pod)| is_stuck(pod));
        let stuck: Vec<_> = stuck.map(|(ordinal, _)| set.pod_key(*ordinal)).collect();
        pods::explain_stall(state, set.key, stuck.iter())?;
    }
    state.edit(set.key, |set| set["status"] = status)
}
