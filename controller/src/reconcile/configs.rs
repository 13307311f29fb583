//! Makes a change to a ConfigMap or Secret a new version of the workloads that ask for it.
//!
//! Their pods read immutable copies, whose names are part of the version. A name is random, since one
//! made from the content would let anybody who sees a pod guess at its Secret.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use skerry_objects::annotations::COPY_OF;
use skerry_objects::{Kind, Status, references};

use super::deployment;
use super::ownership::{controlled, reference_to};
use crate::json::{Json, template_of};
use crate::state::State;
use crate::state::remove::remove_object;
use crate::store::Key;

const VERSIONS: [Kind; 2] = [Kind::ReplicaSet, Kind::ControllerRevision];

/// The workload with the template that its pods are to have.
pub(super) fn resolve(state: &mut State, key: &Key, mut workload: Value) -> Result<Value, Status> {
    if state.view.roll_config.contains(key) {
        let mut spec = workload["spec"]["template"]["spec"].clone();
        for (kind, pointer) in references::of(&spec) {
            let Some(name) = spec.pointer_mut(&pointer) else { continue };
            if let Some(copy) = copy_of(state, &workload, &key.sibling(kind, name.text()))? {
                *name = json!(*copy.name);
            }
        }
        workload["spec"]["template"]["spec"] = spec;
    }
    prune(state, key, &workload)?;
    Ok(workload)
}

/// `None` leaves the name as it is: that of a copy, as after an undo, or of something that never existed.
fn copy_of(state: &mut State, workload: &Value, original: &Key) -> Result<Option<Key>, Status> {
    let view = &state.view;
    let Some(object) = state.store.get(original)? else {
        return last_copy(state, workload, original);
    };
    let content = |key: &Key| view.objects.get(key).map(|entry| &entry.detail);
    for copy in
        controlled(view, workload, original.kind).filter(|it| content(it) == content(original))
    {
        if state.store.require(copy)?.annotation(COPY_OF) == Some(&original.name) {
            return Ok(Some(copy.clone()));
        }
    }
    if object.annotation(COPY_OF).is_some() {
        return Ok(None);
    }
    let metadata = json!({ "annotations": { COPY_OF: *original.name }, "ownerReferences": [reference_to(workload)] });
    let mut copy = json!({ "metadata": metadata, "immutable": true });
    copy.set("type", (original.kind == Kind::Secret).then_some("Opaque").into());
    for field in ["data", "binaryData"] {
        copy.set(field, object[field].clone());
    }
    let key =
        state.generate_key(original.kind, &original.namespace, &format!("{}-", original.name))?;
    state.insert(&key, &mut copy)?;
    state.settle();
    Ok(Some(key))
}

/// A deletion is no new version, so the workload keeps the copy that its latest version has.
fn last_copy(state: &State, workload: &Value, original: &Key) -> Result<Option<Key>, Status> {
    let mut latest = None;
    for key in VERSIONS.into_iter().flat_map(|kind| controlled(&state.view, workload, kind)) {
        let version = state.store.require(key)?;
        let number = version["revision"].as_u64().unwrap_or(deployment::revision(&version));
        for copy in named_in(key, &template_of(key.kind, &version)["spec"])
            .filter(|it| it.kind == original.kind)
        {
            let is_copy = state
                .store
                .get(&copy)?
                .is_some_and(|it| it.annotation(COPY_OF) == Some(&original.name));
            latest = latest.max(is_copy.then_some((number, copy)));
        }
    }
    Ok(latest.map(|(_, copy)| copy))
}

fn named_in(holder: &Key, spec: &Value) -> impl Iterator<Item = Key> {
    let named =
        |(kind, at): (Kind, String)| holder.sibling(kind, spec.pointer(&at).map_or("", Json::text));
    references::of(spec).into_iter().map(named)
}

/// Removes the copies that no pod reads and no kept version names.
fn prune(state: &mut State, key: &Key, workload: &Value) -> Result<(), Status> {
    let view = &state.view;
    let owned =
        |kinds: [Kind; 2]| kinds.into_iter().flat_map(|kind| controlled(view, workload, kind));
    let unread =
        owned([Kind::ConfigMap, Kind::Secret]).filter(|it| view.readers.get(it).next().is_none());
    let mut unused = BTreeSet::from_iter(unread.cloned());
    if unused.is_empty() {
        return Ok(());
    }
    let mut spare = |spec: &Value| named_in(key, spec).for_each(|copy| _ = unused.remove(&copy));
    spare(&workload["spec"]["template"]["spec"]);
    for version in owned(VERSIONS) {
        spare(&template_of(version.kind, &state.store.require(version)?)["spec"]);
    }
    for copy in &unused {
        if state.store.require(copy)?.annotation(COPY_OF).is_some() {
            remove_object(state, copy)?;
        }
    }
    Ok(())
}
