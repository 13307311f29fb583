//! How a budget stands. It is counted afresh for each eviction, so its stored status only informs.

use std::collections::BTreeSet;

use serde_json::json;
use skerry_objects::{Kind, Status};

use super::budget::Standing;
use crate::events::{self, Event};
use crate::json::{Json, set_condition, truth};
use crate::state::State;
use crate::store::Key;
use crate::view::{PodView, View};

#[derive(Default)]
pub(super) struct Count {
    pub standing: Standing,
    /// Why the number of pods that it should have is not known. It then allows nothing.
    pub failure: Option<String>,
    /// It is relative to replicas, and some of its pods have no controller.
    has_unmanaged: bool,
}

/// How many more of its healthy pods a budget can spare.
pub(crate) fn allowed(state: &State, budget: &Key) -> Result<u32, Status> {
    Ok(count(state, budget)?.standing.allowed())
}

pub(super) fn count(state: &State, key: &Key) -> Result<Count, Status> {
    let (view, mut count) = (&state.view, Count::default());
    let Some(covered) = view.disruption.budgets.get(key) else { return Ok(count) };
    let pods = || covered.pods.iter().filter_map(|key| view.objects.get_key_value(key));
    // A standby is no replica, and counts only while it serves.
    let pods = || {
        pods()
            .filter(|(_, it)| it.pod().is_none_or(|pod| pod.standby.is_none() || pod.is_healthy()))
    };
    let healthy = pods().filter(|(_, it)| it.pod().is_some_and(PodView::is_healthy)).count() as u32;
    if !covered.budget.needs_scale() {
        count.standing = covered.budget.standing(pods().count() as u32, healthy);
        return Ok(count);
    }
    let mut owners = BTreeSet::new();
    for (key, pod) in pods() {
        match pod.meta.controller().and_then(|owner| owner.locate(key, &state.catalog)) {
            Some(owner) => drop(owners.insert(owner)),
            None => count.has_unmanaged = true,
        }
    }
    let mut total = 0u32;
    for workload in BTreeSet::from_iter(owners.iter().map(|owner| workload(view, owner))) {
        match replicas(state, workload)? {
            Ok(replicas) => total = total.saturating_add(replicas),
            Err(why) => {
                let standing = Standing { healthy, ..Standing::default() };
                return Ok(Count { standing, failure: Some(why), ..count });
            }
        }
    }
    Ok(Count { standing: covered.budget.standing(total, healthy), ..count })
}

/// A Deployment speaks for all of its ReplicaSets.
fn workload<'a>(view: &'a View, owner: &'a Key) -> &'a Key {
    view.controller_of(owner, Kind::Deployment).unwrap_or(owner)
}

fn replicas(state: &State, workload: &Key) -> Result<Result<u32, String>, Status> {
    let (resource, kind) = (state.catalog.resource(workload.kind), workload.kind.name());
    let Some(path) = resource.replicas_path() else {
        let advice = "give minAvailable as a number";
        return Ok(Err(format!("{kind} {} has no number of replicas; {advice}", workload.name)));
    };
    // One that was deleted wants none.
    let object = state.store.get(workload)?.unwrap_or_default();
    Ok(Ok(path.into_iter().fold(&object, |value, field| &value[field]).count()))
}

pub(super) fn write(state: &mut State, key: &Key) -> Result<(), Status> {
    let (Count { standing, failure, has_unmanaged }, now) = (count(state, key)?, state.now.stamp());
    let allowed = standing.allowed();
    let reason = match &failure {
        Some(_) => "SyncFailed",
        None if allowed > 0 => "SufficientPods",
        None => "InsufficientPods",
    };
    state.edit(key, |budget| {
        let generation = &budget["metadata"]["generation"];
        let mut status = json!({
            "observedGeneration": generation,
            "expectedPods": standing.expected.min(i32::MAX as u32),
            "currentHealthy": standing.healthy,
            "desiredHealthy": standing.desired.min(i32::MAX as u32),
            "disruptionsAllowed": allowed,
            "conditions": [budget["status"].condition("DisruptionAllowed")],
        });
        if status["conditions"][0].is_null() {
            status["conditions"] = json!([]);
        }
        set_condition(&mut status, "DisruptionAllowed", truth(allowed > 0), reason, "", &now);
        // This type of condition always has a message.
        status["conditions"][0]["message"] = failure.as_deref().unwrap_or_default().into();
        status["conditions"][0]["observedGeneration"] = generation.clone();
        budget["status"] = status;
    })?;
    if let Some(why) = failure {
        events::record_once(state, key, Event::warning("CalculateExpectedPodCountFailed", why))?;
    }
    if has_unmanaged {
        let why = "some of its pods have no controller, and count only if minAvailable is a number";
        events::record_once(state, key, Event::warning("UnmanagedPods", why))?;
    }
    Ok(())
}
