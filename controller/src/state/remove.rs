//! How an object goes. It stays, marked as deleted, while it has finalizers; a pod also until its
//! device has stopped it, and a namespace or a CustomResourceDefinition until it is empty.

use std::time::Duration;

use serde_json::Value;
use skerry_objects::annotations::SUPERSEDED;
use skerry_objects::finalizers::{CUSTOM_OBJECTS, FOREGROUND, ORPHAN};
use skerry_objects::{Kind, Status};

use crate::json::{Json, set_condition};
use crate::state::{State, allocate, next_generation};
use crate::store::Key;
use crate::time::Now;
use crate::view::Stage;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Propagation {
    /// The garbage collector deletes what the object owned, unless a finalizer asks otherwise.
    Background,
    /// The object stays until what it owns is gone.
    Foreground,
    Orphan,
}

/// Returns the object as it last was. A grace period of zero forgets a pod without waiting.
pub(crate) fn delete_object(
    state: &mut State,
    key: &Key,
    grace: Option<u32>,
    propagation: Propagation,
) -> Result<Value, Status> {
    let mut object = state.store.require(key)?;
    if propagation == Propagation::Foreground {
        drop_finalizer(&mut object, ORPHAN);
        add_finalizer(&mut object, FOREGROUND);
    } else if propagation == Propagation::Orphan || has_finalizer(&object, ORPHAN) {
        let uid = object["metadata"]["uid"].text().to_owned();
        let dependents = state.view.dependents.get(&uid.as_str().into());
        for dependent in dependents.filter(|it| *it != key).cloned().collect::<Vec<_>>() {
            state.edit(&dependent, |dependent| disown(dependent, &uid))?;
        }
        [ORPHAN, FOREGROUND].into_iter().for_each(|name| drop_finalizer(&mut object, name));
    }
    match key.kind {
        Kind::Pod if is_on_a_device(state, key) && grace != Some(0) => {
            let seconds = grace.unwrap_or(object["spec"]["terminationGracePeriodSeconds"].count());
            mark(&mut object, seconds, state.now);
            // Whoever deletes it now means it, whatever an update may have put off.
            object.annotate(SUPERSEDED, None);
        }
        Kind::Namespace if !is_marked(&object) => {
            object["metadata"].set("deletionTimestamp", state.now.stamp().into());
            object["status"].set("phase", "Terminating".into());
        }
        Kind::CustomResourceDefinition if !is_marked(&object) => {
            add_finalizer(&mut object, CUSTOM_OBJECTS);
            let (now, why) = (state.now.stamp(), "its objects are being deleted");
            let reason = "InstanceDeletionPending";
            set_condition(&mut object["status"], "Terminating", "True", reason, why, &now);
            object["metadata"].set("deletionTimestamp", now.into());
        }
        Kind::Namespace | Kind::CustomResourceDefinition => {}
        _ => return remove(state, key, &mut object).map(|()| object),
    }
    state.store.put(key, &mut object)?;
    Ok(object)
}

/// Removes an object that waits for nothing more, if it is there. Finalizers keep it.
pub(crate) fn remove_object(state: &mut State, key: &Key) -> Result<(), Status> {
    state.store.get(key)?.map_or(Ok(()), |mut object| remove(state, key, &mut object))
}

fn remove(state: &mut State, key: &Key, object: &mut Value) -> Result<(), Status> {
    if object["metadata"]["finalizers"].items().is_empty() {
        if key.kind == Kind::Service {
            allocate::release(state, object);
        }
        return state.store.remove(key);
    }
    mark(object, 0, state.now);
    if is_on_a_device(state, key) {
        // Nothing runs any more, so the record must not hold room, a lease or an endpoint.
        let status = &mut object["status"];
        status.set("phase", "Failed".into());
        for condition in ["Ready", "ContainersReady"] {
            set_condition(status, condition, "False", "PodFailed", "", &state.now.stamp());
        }
    }
    state.store.put(key, object)
}

/// Takes one finalizer off an object.
pub(crate) fn finalize(state: &mut State, key: &Key, finalizer: &str) -> Result<(), Status> {
    let Some(mut object) = state.store.get(key)? else { return Ok(()) };
    drop_finalizer(&mut object, finalizer);
    put_or_remove(state, key, &mut object)
}

/// Stores a changed object, or removes it if its finalizers were all that kept it.
pub(crate) fn put_or_remove(
    state: &mut State,
    key: &Key,
    object: &mut Value,
) -> Result<(), Status> {
    let waits = matches!(key.kind, Kind::Namespace | Kind::CustomResourceDefinition)
        || is_on_a_device(state, key)
        || !object["metadata"]["finalizers"].items().is_empty();
    if is_marked(object) && !waits {
        remove(state, key, object)
    } else {
        state.store.put(key, object)
    }
}

fn is_on_a_device(state: &State, key: &Key) -> bool {
    state.view.pod(key).is_some_and(|pod| pod.placement.is_some() && pod.stage != Stage::Finished)
}

fn is_marked(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// Deleting again can only hurry it.
fn mark(object: &mut Value, seconds: u32, now: Now) {
    if !is_marked(object) {
        next_generation(object);
    }
    let metadata = &mut object["metadata"];
    if metadata.get("deletionGracePeriodSeconds").is_none_or(|earlier| seconds < earlier.count()) {
        let deadline = now.stamp_after(Duration::from_secs(seconds.into()));
        metadata.set("deletionGracePeriodSeconds", seconds.into());
        metadata.set("deletionTimestamp", deadline.into());
    }
}

fn has_finalizer(object: &Value, name: &str) -> bool {
    object["metadata"]["finalizers"].items().iter().any(|finalizer| finalizer == name)
}

pub(crate) fn add_finalizer(object: &mut Value, name: &str) {
    if !has_finalizer(object, name) {
        let all = object["metadata"]["finalizers"].items().iter().cloned().chain([name.into()]);
        let all = all.collect();
        object["metadata"].set("finalizers", all);
    }
}

pub(crate) fn drop_finalizer(object: &mut Value, name: &str) {
    let others = object["metadata"]["finalizers"].items().iter().filter(|other| *other != name);
    let others = others.cloned().collect();
    object["metadata"].set("finalizers", others);
}

pub(crate) fn disown(object: &mut Value, owner_uid: &str) {
    let others = object["metadata"]["ownerReferences"]
        .items()
        .iter()
        .filter(|reference| reference["uid"] != owner_uid);
    let others = others.cloned().collect();
    object["metadata"].set("ownerReferences", others);
}
