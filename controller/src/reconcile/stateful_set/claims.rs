//! The claims that a StatefulSet makes for each ordinal, and how long they last.

use serde_json::{Value, json};
use skerry_objects::{Kind, Status};

use super::Set;
use crate::admission;
use crate::events::{self, Event};
use crate::json::Json;
use crate::reconcile::ownership::reference_to;
use crate::reconcile::pods::controller_name;
use crate::state::State;
use crate::state::remove::disown;
use crate::store::Key;

/// Each template, with the key of its claim for this ordinal.
fn claims<'a>(set: &'a Set, ordinal: u32) -> impl Iterator<Item = (&'a Value, Key)> {
    set.object["spec"]["volumeClaimTemplates"].items().iter().map(move |template| {
        let name = format!("{}-{}", template["metadata"]["name"].text(), set.pod_key(ordinal).name);
        (template, set.key.sibling(Kind::PersistentVolumeClaim, &name))
    })
}

/// A claim takes the place of the pod's own volume of that name.
pub(super) fn mount(set: &Set, ordinal: u32, spec: &mut Value) {
    let claimed: Vec<Value> = claims(set, ordinal)
        .map(|(template, key)| {
            let source = json!({ "claimName": *key.name });
            json!({ "name": template["metadata"]["name"], "persistentVolumeClaim": source })
        })
        .collect();
    let own = spec["volumes"].items().iter();
    let own = own.filter(|volume| claimed.iter().all(|it| it["name"] != volume["name"]));
    let volumes = claimed.iter().chain(own).cloned().collect();
    spec.set("volumes", volumes);
}

/// Makes those that are missing.
pub(super) fn ensure(state: &mut State, set: &Set, ordinal: u32) -> Result<(), Status> {
    for (template, key) in claims(set, ordinal) {
        match state.view.objects.get(&key) {
            Some(entry) if entry.meta.deleting => {
                let why = format!("persistentvolumeclaim {:?} is being deleted", key.name);
                return Err(Status::forbidden(why));
            }
            Some(_) => {}
            None => create(state, set, template, &key)?,
        }
    }
    Ok(())
}

fn create(state: &mut State, set: &Set, template: &Value, key: &Key) -> Result<(), Status> {
    let mut labels = template["metadata"]["labels"].string_map();
    labels.extend(set.object["spec"]["selector"]["matchLabels"].string_map());
    let mut metadata = json!({ "name": *key.name, "namespace": *key.namespace });
    metadata.set("labels", json!(labels));
    metadata.set("annotations", template["metadata"]["annotations"].clone());
    let claim = json!({
        "apiVersion": "v1", "kind": key.kind.name(), "metadata": metadata, "spec": template["spec"],
    });
    let mut claim = skerry_objects::admit(key.kind, claim, None)
        .map_err(|problems| Status::invalid(key.kind, &key.name, problems))?
        .object;
    admission::complete(state, key, &mut claim, None)?;
    admission::review_own(state, &controller_name(set.key), key, &claim)?;
    state.insert(key, &mut claim)?;
    // A quota must count this claim before it judges the next.
    state.settle();
    let message = format!("Created claim: {}", key.name);
    events::record(state, set.key, Event::normal("SuccessfulCreate", message))
}

/// Follows the retention policy: a claim that is to go with the set or with its pod is owned by that,
/// and the garbage collector does the rest.
pub(super) fn set_owners(state: &mut State, set: &Set) -> Result<(), Status> {
    let policy = &set.object["spec"]["persistentVolumeClaimRetentionPolicy"];
    let (with_set, set_uid) =
        (policy["whenDeleted"] == "Delete", set.object["metadata"]["uid"].text());
    for &ordinal in set.members.keys() {
        let pod = set.pod_key(ordinal);
        let Some(pod_uid) = state.view.objects.get(&pod).map(|it| it.meta.uid.clone()) else {
            continue;
        };
        let with_pod = policy["whenScaled"] == "Delete" && !set.goal.ordinals.contains(&ordinal);
        let wanted = if with_pod { Some(&*pod_uid) } else { with_set.then_some(set_uid) };
        for (_, key) in claims(set, ordinal) {
            let Some(claim) = state.view.objects.get(&key).map(|it| &it.meta) else { continue };
            let is_ours = |uid: &str| uid == set_uid || uid == &*pod_uid;
            let owners = claim.owners.iter().map(|owner| &*owner.uid).filter(|uid| is_ours(uid));
            if owners.eq(wanted) || claim.controller().is_some_and(|owner| !is_ours(&owner.uid)) {
                continue;
            }
            let owner = if with_pod { &state.store.require(&pod)? } else { set.object };
            state.edit(&key, |claim| {
                [set_uid, &*pod_uid].into_iter().for_each(|uid| disown(claim, uid));
                let others = claim["metadata"]["ownerReferences"].items().iter().cloned();
                let owners = others.chain(wanted.map(|_| reference_to(owner))).collect();
                claim["metadata"].set("ownerReferences", owners);
            })?;
        }
    }
    // The claims of pods that were scaled away are spared too, when the policy turns to `Retain`.
    let owned = state.view.dependents.get(&set_uid.into()).filter(|_| !with_set);
    let owned: Vec<_> =
        owned.filter(|key| key.kind == Kind::PersistentVolumeClaim).cloned().collect();
    owned.iter().try_for_each(|key| state.edit(key, |claim| disown(claim, set_uid)))
}
