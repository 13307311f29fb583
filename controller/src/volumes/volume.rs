//! A volume's phase, and what becomes of it when its claim is gone.

use skerry_objects::Status;

use super::ERASE;
use super::model::{Phase, Volume};
use crate::events::{self, Event};
use crate::json::Json;
use crate::state::State;
use crate::state::remove::{add_finalizer, drop_finalizer, finalize, remove_object};
use crate::store::Key;
use crate::view::View;

pub(super) const PROTECTION: &str = "kubernetes.io/pv-protection";
/// In place of an epoch, on a volume that was written with a claim that this store never had.
const FOREIGN: &str = "unconfirmed";

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Verdict {
    Available,
    Bound,
    /// It has its claim, and its node is gone.
    Lost,
    Retained,
    Erase,
    /// The order to erase it does not come from this store as it is now.
    Unconfirmed,
    /// Its policy is `Delete`, and its directory is the host's.
    Undeletable,
    /// No device has its data, or none that could be told.
    Forget,
}

pub(super) fn judge(view: &View, key: &Key, volume: &Volume, epoch: u64) -> Verdict {
    let Some((claim, Some(uid))) = &volume.claim else { return Verdict::Available };
    let has_node = volume.node.as_ref().map(|node| view.node(node).is_some());
    let claim = view.volumes.claims.get(claim).filter(|claim| claim.uid == *uid);
    match claim.map(|claim| claim.volume.as_ref()) {
        Some(None) => Verdict::Available,
        Some(Some(other)) if other != key => Verdict::Retained,
        Some(_) if has_node == Some(false) => Verdict::Lost,
        Some(_) => Verdict::Bound,
        None if !volume.deletes => Verdict::Retained,
        None if volume.handle().is_none() => Verdict::Undeletable,
        None => match &volume.erase {
            Some(given) if *given != epoch.to_string() => Verdict::Unconfirmed,
            None if volume.phase == Phase::Pending => Verdict::Unconfirmed,
            _ if has_node == Some(true) => Verdict::Erase,
            _ => Verdict::Forget,
        },
    }
}

pub(super) fn reconcile(state: &mut State, key: &Key) -> Result<(), Status> {
    let Some(volume) = state.view.volumes.volumes.get(key).cloned() else { return Ok(()) };
    let epoch = state.store.version().epoch;
    let verdict = judge(&state.view, key, &volume, epoch);
    let node = volume.node.as_ref().map_or("", |node| node.as_str());
    let (phase, reason, message) = match verdict {
        Verdict::Forget => return forget(state, key),
        Verdict::Available => (Phase::Available, "", String::new()),
        Verdict::Bound => (Phase::Bound, "", String::new()),
        Verdict::Retained => (Phase::Released, "", String::new()),
        Verdict::Erase => (Phase::Released, "", format!("waiting for node {node} to erase it")),
        Verdict::Lost => {
            let why = format!("its data is lost with the node {node}, which has been deleted");
            (Phase::Failed, "VolumeLost", why)
        }
        Verdict::Unconfirmed => {
            let why = format!(
                "its claim was deleted before it was restored, so its data is kept. To erase it, \
                 remove the annotation {ERASE}; to use it again, remove spec.claimRef"
            );
            (Phase::Failed, "VolumeFailedDelete", why)
        }
        Verdict::Undeletable => {
            let why =
                "Skerry never erases a directory of the host; empty it, and delete the volume";
            (Phase::Failed, "VolumeFailedDelete", why.into())
        }
    };
    if volume.deleting && !matches!(verdict, Verdict::Bound | Verdict::Lost | Verdict::Erase) {
        return finalize(state, key, PROTECTION);
    }
    // The decision dates from the claim's deletion, though the pods may keep the claim for long.
    let claim = volume.claim.as_ref().and_then(|(claim, _)| state.view.volumes.claims.get(claim));
    let is_doomed = volume.deletes && claim.is_some_and(|claim| claim.deleting);
    let order = match verdict {
        Verdict::Bound if is_doomed => volume.erase.clone().or(Some(epoch.to_string())),
        Verdict::Erase => Some(epoch.to_string()),
        Verdict::Unconfirmed => volume.erase.clone().or(Some(FOREIGN.into())),
        _ => None,
    };
    let now = state.now.stamp();
    state.edit(key, |object| {
        if !volume.deleting {
            add_finalizer(object, PROTECTION);
        }
        object.annotate(ERASE, order);
        let status = &mut object["status"];
        if phase != volume.phase {
            status.set("phase", phase.name().into());
            status.set("lastPhaseTransitionTime", now.into());
        }
        for (field, text) in [("reason", reason), ("message", &message)] {
            status.set(field, (!text.is_empty()).then_some(text).into());
        }
    })?;
    if phase == Phase::Failed && phase != volume.phase {
        events::record(state, key, Event::warning(reason, message))?;
    }
    Ok(())
}

/// Removes the record of a volume whose data is gone.
pub(super) fn forget(state: &mut State, key: &Key) -> Result<(), Status> {
    state.edit(key, |volume| drop_finalizer(volume, PROTECTION))?;
    remove_object(state, key)
}
