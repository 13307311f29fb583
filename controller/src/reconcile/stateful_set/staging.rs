//! The old version runs until the new one can. Two pods cannot share a name, so the images of the
//! next `web-2` are fetched and compiled by a stager, `web-2-next`. That is a gated pod which never
//! runs, asks for nothing and has none of the set's labels.

use serde_json::{Value, json};
use skerry_objects::annotations::GATED;
use skerry_objects::{Kind, REVISION_HASH, Status};

use super::{Set, revision_of};
use crate::json::{Json, containers};
use crate::pins::Pins;
use crate::reconcile::pods;
use crate::state::State;
use crate::state::remove::{Propagation, delete_object};
use crate::store::Key;
use crate::view::{Entry, Gate, Stage};

const SUFFIX: &str = "-next";

fn ordinal(set: &Set, stager: &Key) -> Option<u32> {
    set.ordinal(stager.name.strip_suffix(SUFFIX)?)
}

pub(super) fn is_stager(set: &Set, key: &Key, entry: &Entry) -> bool {
    ordinal(set, key).is_some() && entry.pod().is_some_and(|pod| pod.gate != Gate::Open)
}

/// Marks the members that are staged, and removes the stagers that are of no more use. One stays
/// until its pod has gone, so that the device keeps the images.
pub(super) fn survey(state: &mut State, set: &mut Set, owned: &[Key]) -> Result<(), Status> {
    for key in owned {
        let Some((ordinal, stager)) = ordinal(set, key).zip(state.view.pod(key)) else { continue };
        // With a `nodeName`, the next one would go to the same silent node.
        let is_tied = !set.object["spec"]["template"]["spec"]["nodeName"].text().is_empty();
        let is_away = state.view.is_cut_off(stager);
        let is_sound = stager.stage != Stage::Finished
            && stager.deletion.is_none()
            && (is_tied || !is_away)
            && revision_of(&state.view, key) == Some(set.latest.label());
        match set.members.get_mut(&ordinal).filter(|pod| set.goal.replaces(ordinal, pod)) {
            Some(member) if is_sound => {
                let pod = key.sibling(Kind::Pod, key.name.trim_end_matches(SUFFIX));
                let is_put_off =
                    state.view.pod(&pod).is_some_and(|pod| state.view.is_deferred(pod));
                member.staged |= stager.gate == Gate::Staged && !is_away && !is_put_off
            }
            // It has never run, so there is nothing to wait for.
            _ => drop(delete_object(state, key, Some(0), Propagation::Background)?),
        }
    }
    state.settle();
    Ok(())
}

/// Makes the stagers that are missing. Returns why one cannot go on, if one cannot.
pub(super) fn stage(
    state: &mut State,
    set: &Set,
    ordinals: &[u32],
) -> Result<Option<String>, Status> {
    let mut stall = None;
    for &ordinal in ordinals {
        let pod = set.pod_key(ordinal);
        let key = pod.sibling(Kind::Pod, &format!("{}{SUFFIX}", pod.name));
        let why = match state.store.get(&key)? {
            Some(found) if found.annotation(GATED).is_none() => {
                Some(format!("another pod has the name {}", key.name))
            }
            Some(_) if state.view.pod(&pod).is_some_and(|pod| state.view.is_deferred(pod)) => {
                Some("its node is held, or outside its maintenance window".into())
            }
            Some(stager) => obstacle(&stager["status"]),
            None => create(state, set, &pod, &key).map(|()| None)?,
        };
        let told =
            why.map(|why| format!("{} keeps running until its next version can: {why}", pod.name));
        stall = stall.or(told);
    }
    Ok(stall)
}

fn obstacle(status: &Value) -> Option<String> {
    let unplaced = Some(status.condition("PodScheduled")).filter(|it| it["status"] == "False");
    pods::trouble(status).or(unplaced.map(|it| it["message"].text().to_owned()))
}

/// It is no pod of the user's, so no quota or policy is asked. They judge the pod that follows.
fn create(state: &mut State, set: &Set, old: &Key, key: &Key) -> Result<(), Status> {
    let Some((old, node)) = state.view.pod(old).and_then(|pod| Some((pod, pod.node()?))) else {
        return Ok(());
    };
    let next = set.latest.pod(set.object);
    let image = |it: &Value| json!({ "name": it["name"], "image": it["image"], "imagePullPolicy": it["imagePullPolicy"] });
    let mut spec = json!({ "containers": containers(&next["spec"]).map(image).collect::<Value>() });
    for field in ["imagePullSecrets", "tolerations", "nodeSelector", "nodeName"] {
        spec.set(field, next["spec"][field].clone());
    }
    // It goes where the successor will: to the pod's volumes, or else by preference to its node.
    let here = json!({ "matchFields": [{ "key": "metadata.name", "operator": "In", "values": [node.as_str()] }] });
    let (mut affinity, required) = (Value::Null, "requiredDuringSchedulingIgnoredDuringExecution");
    if old.has_claims {
        affinity.set(required, json!({ "nodeSelectorTerms": [here] }));
    } else {
        affinity.set(required, next["spec"]["affinity"]["nodeAffinity"][required].clone());
        let preferred = json!([{ "weight": 100, "preference": here }]);
        affinity.set("preferredDuringSchedulingIgnoredDuringExecution", preferred);
    }
    spec.set("affinity", json!({ "nodeAffinity": affinity }));
    let template =
        json!({ "spec": spec, "metadata": { "labels": { REVISION_HASH: set.latest.label() } } });
    let mut stager = pods::from_template(set.object, &template, &Pins::of(&next));
    stager["metadata"].set("name", json!(*key.name));
    stager.annotate(GATED, Some("true".into()));
    let admitted = skerry_objects::admit(Kind::Pod, stager, None);
    let mut stager =
        admitted.map_err(|problems| Status::invalid(Kind::Pod, &key.name, problems))?;
    state.insert(key, &mut stager.object)
}
