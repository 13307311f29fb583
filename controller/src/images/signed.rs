//! Which Wasm files are signed, and by whom, as the store remembers it.
//!
//! A signature is verified once, as it comes in, and recorded under the file's digest. Every way to
//! name an image ends in a digest, so the rule is held where a pod gets its digests: as it is made
//! with those of its owner, and as it is pinned.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use skerry_objects::{Kind, Status};
use skerry_protocol::Digest;

use super::Signers;
use crate::events::{self, Event};
use crate::json::{Json, containers, to_bytes};
use crate::pins::Pins;
use crate::state::State;
use crate::store::{Key, Store};

/// The keys that the controller was started with, if any.
const REQUIRED: &str = "_signers";
const FORMAT: u64 = 1;

fn row(image: Digest) -> String {
    format!("_signatures/{image}")
}

fn keys(store: &Store, row: &str) -> Result<BTreeSet<Digest>, Status> {
    let record = store.row(row)?.map(|bytes| store.parse(&bytes)).transpose()?.unwrap_or_default();
    Ok(record["keys"].items().iter().filter_map(|id| id.text().parse().ok()).collect())
}

/// Writes nothing if nothing changes.
fn set_keys(store: &mut Store, row: String, ids: &BTreeSet<Digest>) -> Result<(), Status> {
    if keys(store, &row)? != *ids {
        let listed: Vec<_> = ids.iter().map(Digest::to_string).collect();
        let record = json!({ "version": FORMAT, "keys": listed });
        store.set_row(row, (!ids.is_empty()).then(|| to_bytes(&record)));
    }
    Ok(())
}

/// A key that the cluster requires has signed the file, or it requires none.
pub(crate) fn may_run(store: &Store, image: Digest) -> Result<bool, Status> {
    let required = keys(store, REQUIRED)?;
    Ok(required.is_empty() || !required.is_disjoint(&keys(store, &row(image))?))
}

pub(crate) fn record(store: &mut Store, image: Digest, signer: Digest) -> Result<(), Status> {
    let mut signers = keys(store, &row(image))?;
    signers.insert(signer);
    set_keys(store, row(image), &signers)
}

pub(crate) fn forget(store: &mut Store, image: Digest) -> Result<(), Status> {
    set_keys(store, row(image), &BTreeSet::new())
}

/// The containers then wait for their images like any that is new.
pub(crate) fn drop_unsigned_pins(store: &Store, pod: &mut Value) -> Result<(), Status> {
    let (pins, mut kept, mut any_dropped) = (Pins::of(pod), Pins::default(), false);
    for container in containers(&pod["spec"]) {
        match pins.latest(container) {
            Some((_, digest)) if !may_run(store, digest)? => any_dropped = true,
            _ => pins.current(container).into_iter().for_each(|it| kept.pin(container, it)),
        }
    }
    if any_dropped {
        kept.write(pod);
    }
    Ok(())
}

/// Brings in the rule of this start. A pod that its node has been assigned goes on running, since a
/// mistake in a flag must not stop a fleet, and gets a warning.
pub(crate) fn require(state: &mut State, signers: &Signers) -> Result<(), Status> {
    if !signers.are_required() && !keys(&state.store, REQUIRED)?.is_empty() {
        tracing::warn!("images needed a signature until now; without --image-key they do not");
    }
    set_keys(&mut state.store, REQUIRED.to_owned(), &signers.ids().collect())?;
    let pods = state.view.all(Kind::Pod).filter(|_| signers.are_required());
    let mut unsigned: Vec<(Key, Digest, bool)> = Vec::new();
    for (key, entry) in pods {
        let Some(pod) = entry.pod().filter(|pod| pod.is_active()) else { continue };
        let assigned = pod.template.as_ref().filter(|_| pod.placement.is_some());
        for image in assigned.map_or(&entry.meta.images, |template| &template.images) {
            if !may_run(&state.store, *image)? {
                unsigned.push((key.clone(), *image, assigned.is_some()));
                break;
            }
        }
    }
    for (key, image, is_assigned) in unsigned {
        if is_assigned {
            let why = format!(
                "the cluster knows no signature of {image} by a key that it requires; this pod \
                 was placed before that rule, and runs on"
            );
            events::record(state, &key, Event::warning("UnsignedImage", why))?;
        } else {
            let mut pod = state.store.require(&key)?;
            drop_unsigned_pins(&state.store, &mut pod)?;
            state.store.put(&key, &mut pod)?;
        }
    }
    Ok(())
}
