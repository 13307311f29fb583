//! Removes what has lost its reason to exist: objects without owners, pods of nodes that are
//! deleted or out of service, and the content of deleted namespaces and definitions.

use skerry_objects::finalizers::{CUSTOM_OBJECTS, FOREGROUND};
use skerry_objects::{Catalog, Kind, Status};

use crate::state::State;
use crate::state::remove::{Propagation, delete_object, disown, finalize, remove_object};
use crate::store::Key;
use crate::view::{Entry, JOB_TRACKING, Meta, Uid, View};
use crate::work::{Queue, Work};

#[derive(Debug, PartialEq, Eq)]
enum Verdict {
    Keep,
    /// It has an owner left, and drops the references to these others.
    Disown(Vec<Uid>),
    Delete(Propagation),
    /// What this finalizer waited for is gone: the object's dependents, or the Job that would count it.
    Release(&'static str),
    /// No device will ever confirm it.
    Forget,
}

fn judge(view: &View, catalog: &Catalog, key: &Key) -> Verdict {
    let Some(entry) = view.objects.get(key) else { return Verdict::Keep };
    if entry.meta.waits_for_dependents && !is_blocked(view, &entry.meta) {
        return Verdict::Release(FOREGROUND);
    }
    let has_job = view
        .controller_of(key, Kind::Job)
        .and(entry.meta.controller())
        .is_some_and(|job| view.has(job));
    if entry.meta.tracked && !has_job {
        return Verdict::Release(JOB_TRACKING);
    }
    // The scheduler ends a nomination, unless the pod is deleted.
    let pod = entry.pod().filter(|pod| !pod.nominated || pod.deletion.is_some());
    if let Some((pod, name)) = pod.and_then(|pod| Some((pod, pod.node()?))) {
        let given_up = view
            .node(name)
            .is_none_or(|node| node.out_of_service && !pod.demands.tolerates_out_of_service);
        match (given_up, view.is_cut_off(pod) && pod.lease().is_none()) {
            (true, true) => return Verdict::Forget,
            // A lease is waited out even so, in case the operator is wrong about the device.
            (true, false) => return Verdict::Delete(Propagation::Background),
            (false, _) => {}
        }
    }
    let is_put_off = entry.pod().is_some_and(|pod| pod.is_superseded());
    if (entry.meta.deleting && !is_put_off) || *key == Key::cluster(Kind::Namespace, "default") {
        return Verdict::Keep;
    }
    by_owners(view, catalog, key, &entry.meta)
}

fn dependents<'a>(view: &'a View, owner: &Meta) -> impl Iterator<Item = &'a Meta> + use<'a> {
    view.dependents.get(&owner.uid).filter_map(|key| Some(&view.objects.get(key)?.meta))
}

fn is_blocked(view: &View, owner: &Meta) -> bool {
    dependents(view, owner)
        .filter(|dependent| dependent.uid != owner.uid)
        .any(|dependent| dependent.owners.iter().any(|it| it.blocks && it.uid == owner.uid))
}

fn by_owners(view: &View, catalog: &Catalog, key: &Key, meta: &Meta) -> Verdict {
    let (mut lost, mut awaited) = (Vec::new(), false);
    for owner in &meta.owners {
        // One of a kind that Skerry lacks may well exist.
        let Some(place) = owner.locate(key, catalog) else { continue };
        let found = view.objects.get(&place).filter(|it| it.meta.uid == owner.uid);
        if found.is_none_or(|it| it.meta.waits_for_dependents) {
            lost.push(owner.uid.clone());
            awaited |= found.is_some();
        }
    }
    // Owners in a ring would wait for each other for ever.
    let in_ring = || dependents(view, meta).any(|dependent| dependent.waits_for_dependents);
    match lost.len() {
        0 => Verdict::Keep,
        count if count < meta.owners.len() => Verdict::Disown(lost),
        _ if awaited && dependents(view, meta).next().is_some() && !in_ring() => {
            Verdict::Delete(Propagation::Foreground)
        }
        _ => Verdict::Delete(Propagation::Background),
    }
}

pub(crate) fn collect(state: &mut State, key: &Key) -> Result<(), Status> {
    match judge(&state.view, &state.catalog, key) {
        Verdict::Keep => Ok(()),
        Verdict::Disown(lost) => {
            state.edit(key, |object| lost.iter().for_each(|uid| disown(object, uid)))
        }
        Verdict::Delete(propagation) => delete_object(state, key, None, propagation).map(drop),
        Verdict::Release(finalizer) => finalize(state, key, finalizer),
        Verdict::Forget => remove_object(state, key),
    }
}

/// Empties a deleted namespace or CustomResourceDefinition, and then removes it.
pub(crate) fn namespace(state: &mut State, key: &Key) -> Result<(), Status> {
    let view = &state.view;
    if !view.objects.get(key).is_some_and(|entry| entry.meta.deleting) {
        return Ok(());
    }
    let content: Vec<&Key> = if key.kind == Kind::Namespace {
        let kinds = Kind::ALL.iter().copied().chain(state.catalog.custom_kinds());
        let kinds = kinds.filter(|kind| kind.namespaced());
        kinds.flat_map(|kind| view.keys_in(kind, &key.name)).collect()
    } else {
        let kind = state.catalog.defined_by(&key.name);
        kind.into_iter().flat_map(|kind| view.all(kind)).map(|(key, _)| key).collect()
    };
    if content.is_empty() {
        state.edit(key, |object| crate::state::remove::drop_finalizer(object, CUSTOM_OBJECTS))?;
        return remove_object(state, key);
    }
    let left: Vec<Key> = content
        .into_iter()
        .filter(|key| view.objects.get(key).is_some_and(|entry| !entry.meta.deleting))
        .cloned()
        .collect();
    left.iter()
        .try_for_each(|key| delete_object(state, key, None, Propagation::Background).map(drop))
}

/// Wakes what waits for a change to this object: see [`crate::wake::after_change`].
pub(crate) fn after_change(
    view: &View,
    catalog: &Catalog,
    key: &Key,
    before: Option<&Entry>,
    queue: &mut Queue,
) {
    let waits = |entry: Option<&Entry>| entry.is_some_and(|it| it.meta.waits_for_dependents);
    let after = view.objects.get(key);
    if let Some(owner) = after.filter(|_| waits(after) && !waits(before)) {
        queue.wake_all(view.dependents.get(&owner.meta.uid).cloned().map(Work::Collect));
    }
    let owners = before.into_iter().flat_map(|entry| &entry.meta.owners);
    let owners = owners.filter_map(|owner| owner.locate(key, catalog));
    queue.wake_all(owners.filter(|owner| waits(view.objects.get(owner))).map(Work::Collect));
    // This runs after all collection, which needs the definition to see that an owner is gone.
    match key.kind {
        Kind::CustomResourceDefinition => queue.wake(Work::Namespace(key.clone())),
        Kind::Custom(_) if after.is_none() => {
            queue.wake(Work::Namespace(Key::definition_of(key.kind)))
        }
        _ => {}
    }
}
