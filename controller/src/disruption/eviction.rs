//! Taking a pod away for the cluster's sake and not its owner's.

use skerry_objects::{Problem, Status};

use super::status::{Count, count};
use crate::events::{self, Event};
use crate::json::set_condition;
use crate::state::State;
use crate::state::remove::{Propagation, delete_object};
use crate::store::Key;
use crate::view::{DISRUPTION_TARGET, Stage};

/// Refuses an eviction that the pod's budget cannot spare, in Kubernetes' words. The view holds every
/// earlier request, so two evictions in one turn cannot both take the last pod to spare.
pub(crate) fn check_eviction(state: &State, key: &Key) -> Result<(), Status> {
    let view = &state.view;
    let Some((entry, pod)) = view.objects.get(key).and_then(|it| Some((it, it.pod()?))) else {
        return Ok(());
    };
    if pod.deletion.is_some() || pod.stage <= Stage::Pending {
        return Ok(());
    }
    let budget = match Vec::from_iter(view.disruption.covering(key, &entry.meta.labels))[..] {
        [] => return Ok(()),
        [budget] => budget,
        _ => {
            let why = "This pod has more than one PodDisruptionBudget, which the eviction subresource does not support.";
            return Err(Status::new(500, "InternalError", why));
        }
    };
    let Count { standing, failure, .. } = count(state, budget)?;
    if view.disruption.budgets.get(budget).is_none_or(|it| it.budget.spares(standing, pod.stage)) {
        return Ok(());
    }
    let detail = match failure {
        Some(why) => format!("cannot be counted: {why}"),
        None => format!(
            "needs {} healthy pods and has {} currently",
            standing.desired, standing.healthy
        ),
    };
    let message = "Cannot evict pod as it would violate the pod's disruption budget.";
    Err(Status {
        causes: vec![Problem::new("", format!("The disruption budget {} {detail}", budget.name))],
        ..Status::new(429, "TooManyRequests", message)
    })
}

/// Says why a pod was deleted just now, so that a Job can tell that from a failure of its own.
pub(crate) fn mark(state: &mut State, key: &Key, reason: &str, why: &str) -> Result<(), Status> {
    // One that is written off must go on saying so.
    if state.view.pod(key).is_none_or(|pod| !pod.is_active() || pod.written_off) {
        return Ok(());
    }
    let now = state.now.stamp();
    state.edit(key, |pod| {
        set_condition(&mut pod["status"], DISRUPTION_TARGET, "True", reason, why, &now)
    })
}

/// Deletes a pod with its grace period, whatever its budget says.
pub(crate) fn expel(
    state: &mut State,
    key: &Key,
    reason: &str,
    event: Event,
) -> Result<(), Status> {
    delete_object(state, key, None, Propagation::Background)?;
    mark(state, key, reason, &event.message)?;
    events::record(state, key, event)
}
