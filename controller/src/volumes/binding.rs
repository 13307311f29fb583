//! The writes that make a volume, and that tie it to a claim or to a node.

use serde_json::{Value, json};
use skerry_objects::{Kind, Status};
use skerry_protocol::NodeName;

use super::model::{Class, HOSTNAME};
use super::{DRIVER, UNUSED};
use crate::events::{self, Event};
use crate::json::Json;
use crate::state::State;
use crate::store::Key;

fn reference_to(claim: &Value) -> Value {
    let metadata = &claim["metadata"];
    json!({
        "apiVersion": "v1", "kind": claim["kind"],
        "namespace": metadata["namespace"], "name": metadata["name"], "uid": metadata["uid"],
    })
}

/// Makes each name the other. Nothing is written if they do.
pub(super) fn join(state: &mut State, claim_key: &Key, volume_key: &Key) -> Result<(), Status> {
    let (mut claim, mut volume) =
        (state.store.require(claim_key)?, state.store.require(volume_key)?);
    if volume["spec"]["claimRef"]["uid"] != claim["metadata"]["uid"] {
        volume["spec"].set("claimRef", reference_to(&claim));
        state.store.put(volume_key, &mut volume)?;
    }
    claim.annotate("pv.kubernetes.io/bind-completed", Some("yes".into()));
    claim["spec"].set("volumeName", json!(*volume_key.name));
    claim["status"].set("phase", "Bound".into());
    claim["status"].set("accessModes", volume["spec"]["accessModes"].clone());
    claim["status"].set("capacity", volume["spec"]["capacity"].clone());
    state.store.put(claim_key, &mut claim)
}

/// Makes a volume that has no node yet, and binds it. Its name follows from the claim, so a store
/// that is restored from before this finds the same directory again.
pub(super) fn provision(state: &mut State, claim_key: &Key, class: &Class) -> Result<Key, Status> {
    let claim = state.store.require(claim_key)?;
    let (spec, name) = (&claim["spec"], format!("pvc-{}", claim["metadata"]["uid"].text()));
    let mut volume = json!({
        "metadata": { "annotations": { "pv.kubernetes.io/provisioned-by": DRIVER, UNUSED: "true" } },
        "spec": {
            "capacity": { "storage": spec["resources"]["requests"]["storage"] },
            "accessModes": spec["accessModes"],
            "storageClassName": spec["storageClassName"],
            "persistentVolumeReclaimPolicy": class.policy,
            "volumeMode": "Filesystem",
            "csi": { "driver": DRIVER, "volumeHandle": name },
            "claimRef": reference_to(&claim),
        },
    });
    let key = Key::cluster(Kind::PersistentVolume, &name);
    state.insert(&key, &mut volume)?;
    join(state, claim_key, &key)?;
    let message = format!("Successfully provisioned volume {name}");
    events::record(state, claim_key, Event::normal("ProvisioningSucceeded", message))?;
    Ok(key)
}

/// From now on, the volume's data is on this node.
pub(super) fn settle_on(state: &mut State, volume: &Key, node: &NodeName) -> Result<(), Status> {
    let rule = json!({ "key": HOSTNAME, "operator": "In", "values": [node.as_str()] });
    let required = json!({ "nodeSelectorTerms": [{ "matchExpressions": [rule] }] });
    state.edit(volume, |volume| volume["spec"].set("nodeAffinity", json!({ "required": required })))
}
