//! Deletion. A pod stays, Terminating, until its device has stopped it, and a namespace until it is empty.

use std::time::Duration;

use serde_json::Value;
use skerry_objects::{Kind, Status};
use skerry_protocol::api::Request;

use super::{Reply, allocate, number};
use crate::json::Json;
use crate::state::State;
use crate::store::Key;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Propagation {
    /// The garbage collector deletes what the object owned.
    Background,
    Orphan,
}

pub(super) fn delete(state: &mut State, key: &Key, request: &Request) -> Result<Reply, Status> {
    let propagation = match request.param("propagationPolicy") {
        None | Some("Background") => Propagation::Background,
        Some("Orphan") => Propagation::Orphan,
        Some(_) => {
            return Err(Status::bad_request("propagationPolicy must be Background or Orphan"));
        }
    };
    if *key == Key::cluster(Kind::Namespace, "default") {
        return Err(Status::forbidden(
            "namespaces \"default\" is forbidden: this namespace may not be deleted",
        ));
    }
    let grace = number(request, "gracePeriodSeconds")?
        .map(|seconds| seconds.try_into().unwrap_or(u32::MAX));
    Ok(Reply::json(200, &delete_object(state, key, grace, propagation)?))
}

/// Returns the object as it last was. A grace period of zero forgets a pod without waiting.
pub(crate) fn delete_object(
    state: &mut State,
    key: &Key,
    grace: Option<u32>,
    propagation: Propagation,
) -> Result<Value, Status> {
    let mut object = state.store.require(key)?;
    if propagation == Propagation::Orphan {
        let uid = object["metadata"]["uid"].text();
        for dependent in state.view.dependents.get(&uid.into()).cloned().collect::<Vec<_>>() {
            state.edit(&dependent, |dependent| crate::reconcile::disown(dependent, uid))?;
        }
    }
    let on_a_device = state
        .view
        .pod(key)
        .is_some_and(|pod| pod.placement.is_some() && pod.stage != crate::view::Stage::Finished);
    match key.kind {
        Kind::Pod if on_a_device && grace != Some(0) => {
            let seconds = grace.unwrap_or(object["spec"]["terminationGracePeriodSeconds"].count());
            let metadata = &mut object["metadata"];
            // Deleting again can only hurry it.
            if metadata
                .get("deletionGracePeriodSeconds")
                .is_none_or(|earlier| seconds < earlier.count())
            {
                metadata.set("deletionGracePeriodSeconds", seconds.into());
                metadata.set(
                    "deletionTimestamp",
                    state.now.stamp_after(Duration::from_secs(seconds.into())).into(),
                );
            }
            state.store.put(key, &mut object)?;
        }
        Kind::Namespace => {
            if object["metadata"]["deletionTimestamp"].is_null() {
                object["metadata"].set("deletionTimestamp", state.now.stamp().into());
                object["status"].set("phase", "Terminating".into());
            }
            state.store.put(key, &mut object)?;
        }
        kind => {
            if kind == Kind::Service {
                allocate::release(state, &object);
            }
            state.store.remove(key)?;
        }
    }
    Ok(object)
}
