//! Finds a claim its volume, and keeps the claim for as long as a pod has it.

use serde_json::json;
use skerry_objects::Status;
use skerry_protocol::pod::Home;

use super::index::users;
use super::model::{Claim, Class, Phase};
use super::{ON_FORMER_DEVICE, UNUSED, binding};
use crate::events::{self, Event};
use crate::json::{Json, set_condition};
use crate::state::State;
use crate::state::remove::{add_finalizer, finalize};
use crate::store::Key;
use crate::view::{Stage, View};

pub(super) const PROTECTION: &str = "kubernetes.io/pvc-protection";

pub(super) enum Verdict {
    Bind(Key),
    Provision(Class),
    TakeClass(String),
    /// The scheduler decides, when it places the first pod.
    AwaitPod(Class),
    /// With the reason of its event.
    Stuck(&'static str, String),
    Lost(String),
}

pub(super) fn judge(view: &View, key: &Key, claim: &Claim) -> Verdict {
    let index = &view.volumes;
    if let Some(volume) = &claim.volume {
        return judge_named(view, key, claim, volume);
    }
    // As in Kubernetes, a volume that is reserved for a claim may be of any class.
    let reserved = index.naming.get(key).find(|volume| {
        index.volumes.get(volume).is_some_and(|it| {
            let is_enough = it.backing.capacity_bytes >= claim.bytes;
            it.is_for(key, claim) && is_enough && claim.modes.is_subset(&it.modes) && !it.deleting
        })
    });
    if let Some(volume) = reserved {
        return Verdict::Bind(volume.clone());
    }
    if let Some(name) = index.default_class().filter(|_| claim.class.is_none()) {
        return Verdict::TakeClass(name.to_owned());
    }
    let (name, offers) = (claim.class_name(), index.offers(claim));
    let class = index.classes.get(name);
    match (class, offers.first(), class.and_then(|class| claim.refusal(class))) {
        (_, None, Some(why)) => Verdict::Stuck("ProvisioningFailed", why),
        (Some(class), ..) if class.waits_for_pod => Verdict::AwaitPod(class.clone()),
        (_, Some((volume, _)), _) => Verdict::Bind((*volume).clone()),
        (Some(class), None, None) => Verdict::Provision(class.clone()),
        (None, ..) if name.is_empty() => {
            let why = "no persistent volumes available for this claim and no storage class is set";
            Verdict::Stuck("FailedBinding", why.into())
        }
        (None, ..) => {
            let why = format!("storageclass.storage.k8s.io {name:?} not found");
            Verdict::Stuck("ProvisioningFailed", why)
        }
    }
}

fn judge_named(view: &View, key: &Key, claim: &Claim, named: &Key) -> Verdict {
    let (name, was_bound) = (&named.name, claim.phase != Phase::Pending);
    let without = |why| {
        if was_bound { Verdict::Lost(why) } else { Verdict::Stuck("FailedBinding", why) }
    };
    let Some(volume) = view.volumes.volumes.get(named) else {
        return without(format!("its volume {name:?} does not exist"));
    };
    if volume.claim.is_some() && !volume.is_for(key, claim) {
        return without(format!("its volume {name:?} is bound to a different claim"));
    }
    if let Some(node) = volume.node.as_ref().filter(|node| view.node(node).is_none()) {
        return without(format!(
            "its data is lost with the node {node}, which has been deleted. Join that device \
             again, or delete the claim to start with an empty volume"
        ));
    }
    match claim.mismatch(volume).filter(|_| volume.claim.is_none() && !was_bound) {
        Some(why) => {
            Verdict::Stuck("VolumeMismatch", format!("Cannot bind to volume {name:?}: {why}"))
        }
        None => Verdict::Bind(named.clone()),
    }
}

pub(super) fn reconcile(state: &mut State, key: &Key) -> Result<(), Status> {
    let view = &state.view;
    let Some(claim) = view.volumes.claims.get(key) else { return Ok(()) };
    if claim.deleting && users(view, key).all(|(_, pod)| pod.node().is_none()) {
        return finalize(state, key, PROTECTION);
    }
    let (verdict, phase) = (judge(view, key, claim), claim.phase);
    if !claim.deleting {
        state.edit(key, |claim| add_finalizer(claim, PROTECTION))?;
    }
    match verdict {
        Verdict::Bind(volume) => {
            mark_used(state, key, &volume)?;
            expand(state, key, &volume)?;
            binding::join(state, key, &volume)
        }
        Verdict::Provision(class) => binding::provision(state, key, &class).map(drop),
        Verdict::TakeClass(name) => {
            state.edit(key, |claim| claim["spec"].set("storageClassName", name.into()))
        }
        Verdict::AwaitPod(_) => {
            let message = "waiting for first consumer to be created before binding";
            events::record_once(state, key, Event::normal("WaitForFirstConsumer", message))
        }
        Verdict::Stuck(reason, why) => events::record_once(state, key, Event::warning(reason, why)),
        Verdict::Lost(_) if phase == Phase::Lost => Ok(()),
        Verdict::Lost(why) => {
            state.edit(key, |claim| claim["status"].set("phase", Phase::Lost.name().into()))?;
            events::record(state, key, Event::warning("ClaimLost", why))
        }
    }
}

/// Once a pod has run with the volume, a device that lacks its directory has lost it.
fn mark_used(state: &mut State, claim: &Key, key: &Key) -> Result<(), Status> {
    let volume = state.view.volumes.volumes.get(key);
    if !volume.is_some_and(|it| matches!(it.backing.home, Home::Managed { is_new: true, .. })) {
        return Ok(());
    }
    let mut has_run = false;
    for (pod, seen) in users(&state.view, claim) {
        has_run |= match seen.stage {
            Stage::Pending => false,
            Stage::Finished => {
                let pod = state.store.require(pod)?;
                pod["status"]["phase"] == "Succeeded" && pod.annotation(ON_FORMER_DEVICE).is_none()
            }
            _ => true,
        };
    }
    if has_run { state.edit(key, |volume| volume.annotate(UNUSED, None)) } else { Ok(()) }
}

/// A running pod has the new capacity with its node's next assignment.
fn expand(state: &mut State, key: &Key, volume_key: &Key) -> Result<(), Status> {
    let index = &state.view.volumes;
    let Some((claim, (_, volume))) = index.claims.get(key).zip(index.bound_volume(key)) else {
        return Ok(());
    };
    let more = claim.bytes.saturating_sub(volume.backing.capacity_bytes);
    let grows = more > 0 && volume.handle().is_some();
    let room = volume.node.as_ref().and_then(|node| Some((node, index.room(node)?)));
    if let Some((node, room)) = room.filter(|(_, room)| grows && *room < more) {
        let why = format!("the disk of node {node} has only {} MiB that no volume has", room >> 20);
        let now = state.now.stamp();
        state.edit(key, |claim| {
            set_condition(&mut claim["status"], "ControllerResizeError", "True", "", &why, &now)
        })?;
        return events::record_once(state, key, Event::warning("VolumeResizeFailed", why));
    }
    state.edit(key, |claim| {
        let conditions = claim["status"]["conditions"].items().iter();
        let others =
            conditions.filter(|it| it["type"] != "ControllerResizeError").cloned().collect();
        claim["status"].set("conditions", others);
    })?;
    if !grows {
        return Ok(());
    }
    let size = state.store.require(key)?["spec"]["resources"]["requests"]["storage"].take();
    let message = format!("Resized volume {} to {}", volume_key.name, size.text());
    state.edit(volume_key, |volume| volume["spec"].set("capacity", json!({ "storage": size })))?;
    events::record(state, key, Event::normal("VolumeResizeSuccessful", message))
}
