//! Observes a Deployment's ReplicaSets, and sizes them as its plan says.

use serde_json::{Value, json};
use skerry_objects::annotations::{GATED, OF_A_DEPLOYMENT, WAVE_NODES};
use skerry_objects::{Kind, Status, TEMPLATE_HASH};

use super::in_waves::Bounds;
use super::plan::{self, Goal, Set};
use super::{REVISION, revision};
use crate::events::{self, Event};
use crate::json::Json;
use crate::reconcile::history::{CHANGE_CAUSE, name_version};
use crate::reconcile::ownership::reference_to;
use crate::reconcile::replica_set;
use crate::state::State;
use crate::store::Key;
use crate::view::{Gate, PodView, Stage, View};
use crate::{admission, tenancy};

/// On a set: the replicas that its Deployment had when it was last sized.
const DESIRED: &str = "deployment.kubernetes.io/desired-replicas";

/// Takes the next step. `old` is ordered from the oldest.
pub(super) fn advance(
    state: &mut State,
    key: &Key,
    deployment: &Value,
    current: Option<&Value>,
    old: &[Value],
    bounds: &Bounds,
) -> Result<(), Status> {
    let goal = Goal::of(&deployment["spec"]);
    let old_sets: Vec<Set> = old
        .iter()
        .map(|set| Set { displacing: displacing(state, set, current), ..observe(state, set, goal) })
        .collect();
    let is_put_off = is_put_off(&state.view, old);
    let new = current
        .map(|set| observe(state, set, goal))
        .map(|it| Set { staged: it.staged && !is_put_off, ..it });
    let plan = match bounds.limit {
        Some(limit) => plan::plan_within(goal, limit, new, &old_sets),
        None => plan::plan(goal, new, &old_sets),
    };
    let writes = state.store.revision();
    if let Some(replicas) = plan.current {
        let set_key = match current {
            Some(set) => key_of(key, set),
            None => create(state, key, deployment, replicas)?,
        };
        // Going back to an old template makes its set the newest.
        let number =
            current.map_or(0, revision).max(old.last().map_or(0, revision).saturating_add(1));
        state.edit(&set_key, |set| {
            set.annotate(REVISION, Some(number.to_string()));
            set.annotate(GATED, plan.gated.then(|| "true".to_owned()));
            if let Some(cause) = deployment.annotation(CHANGE_CAUSE) {
                set.annotate(CHANGE_CAUSE, Some(cause.to_owned()));
            }
            set["spec"].set("minReadySeconds", deployment["spec"]["minReadySeconds"].clone());
        })?;
        state.edit(key, |deployment| deployment.annotate(REVISION, Some(number.to_string())))?;
        scale(state, (key, deployment), &set_key, replicas, bounds)?;
    }
    for (set, replicas) in old.iter().zip(plan.old) {
        scale(state, (key, deployment), &key_of(key, set), replicas, bounds)?;
    }
    // An old set keeps its unreachable pods for as long as their successors are not ready.
    let waiting =
        old.iter().zip(&old_sets).filter(|(_, set)| set.occupied).map(|(set, _)| key_of(key, set));
    for set in waiting.collect::<Vec<_>>() {
        replica_set::retire(state, &set)?;
    }
    // Only once the old sets have shed what they will, since that lets such a pod start again.
    if let Some(set) = current.filter(|_| state.store.revision() == writes) {
        replica_set::renew_ousted(state, &key_of(key, set), set)?;
    }
    Ok(())
}

/// Some pod of these sets is on a node that puts updates off.
pub(super) fn is_put_off(view: &View, old: &[Value]) -> bool {
    old.iter()
        .flat_map(|set| pods_of(view, set))
        .any(|pod| pod.is_active() && view.is_deferred(pod))
}

pub(super) fn pods_of<'a>(
    view: &'a View,
    set: &Value,
) -> impl Iterator<Item = &'a PodView> + use<'a> {
    view.pods_of_set(&set["metadata"]["uid"].text().into())
}

pub(super) fn key_of(deployment: &Key, set: &Value) -> Key {
    deployment.sibling(Kind::ReplicaSet, set["metadata"]["name"].text())
}

pub(super) fn without_hash(template: &Value) -> Value {
    // `set` drops what is left empty, so that a template without labels equals its set's.
    let (mut template, mut metadata) = (template.clone(), template["metadata"].clone());
    let mut labels = metadata["labels"].take();
    labels.set(TEMPLATE_HASH, Value::Null);
    metadata.set("labels", labels);
    template.set("metadata", metadata);
    template
}

pub(super) fn observe(state: &State, set: &Value, goal: Goal) -> Set {
    let (view, replicas) = (&state.view, set["spec"]["replicas"].count());
    let pods = || pods_of(view, set).filter(|pod| pod.stage != Stage::Finished);
    let mut standbys = view.standbys_of_set(&set["metadata"]["uid"].text().into());
    // A pod that has no device within reach cannot be staged, and is not waited for. Nor is one with
    // no gate, which is left from an earlier time of this version.
    let prepared = |pod: &PodView| {
        pod.gate != Gate::Closed
            || (!pod.unpinned && (pod.node().is_none() || view.is_cut_off(pod)))
    };
    Set {
        replicas: replicas.into(),
        available: set["status"]["availableReplicas"].count().into(),
        rescaled: set.annotation(DESIRED).is_some_and(|text| text != goal.replicas.to_string()),
        occupied: pods().next().is_some(),
        // A standby may have started without a word.
        in_the_way: standbys.any(|(_, pod)| pod.node().is_some() && !view.is_cut_off(pod))
            || pods().any(|pod| {
                let is_single = pod.lease().is_some() || pod.has_claims;
                pod.gate == Gate::Open && (is_single || !view.is_cut_off(pod))
            }),
        over_quota: pods().next().is_none()
            && tenancy::is_over_quota(set["status"].condition("ReplicaFailure")["message"].text()),
        displacing: 0,
        gated: set.annotation(GATED).is_some(),
        staged: set.annotation(GATED).is_some()
            && pods().any(PodView::is_active)
            && pods().filter(|pod| pod.is_active()).all(prepared),
    }
}

/// How many pods of an old set hold the place of a pod of the current one, as after an undo.
fn displacing(state: &State, old: &Value, current: Option<&Value>) -> u64 {
    let uid = |set: &Value| set["metadata"]["uid"].text().into();
    let (view, old) = (&state.view, Some(uid(old)));
    let pods = current.into_iter().flat_map(|set| view.pods_of_set(&uid(set)));
    let is_stopped = |pod: &&PodView| pod.is_active() && pod.stage < Stage::Ready { since: None };
    pods.filter(is_stopped)
        .filter_map(|pod| view.successor(pod))
        .filter(|successor| successor.group == old)
        .count() as u64
}

/// Makes the set for a template, with no replicas yet. Policies see it with those it is about to get.
fn create(state: &mut State, key: &Key, deployment: &Value, replicas: u64) -> Result<Key, Status> {
    let mut template = without_hash(&deployment["spec"]["template"]);
    let (set_key, hash) = name_version(state, key, Kind::ReplicaSet, &template)?;
    let mut selector = deployment["spec"]["selector"].clone();
    template["metadata"]["labels"].set(TEMPLATE_HASH, json!(hash));
    selector["matchLabels"].set(TEMPLATE_HASH, json!(hash));
    let mut set = json!({
        "apiVersion": Kind::ReplicaSet.api_version(),
        "kind": Kind::ReplicaSet.name(),
        "metadata": {
            "name": *set_key.name,
            "namespace": *key.namespace,
            "labels": template["metadata"]["labels"],
            "ownerReferences": [reference_to(deployment)],
        },
        "spec": { "replicas": replicas, "selector": selector, "template": template },
    });
    // Such a set only records a version. Those of the sites are reviewed.
    if !state.view.per_site.contains(key) {
        admission::review_own(state, "deployment-controller", &set_key, &set)?;
    }
    set["spec"].set("replicas", 0.into());
    state.insert(&set_key, &mut set)?;
    Ok(set_key)
}

pub(super) fn scale(
    state: &mut State,
    (key, deployment): (&Key, &Value),
    set_key: &Key,
    replicas: u64,
    bounds: &Bounds,
) -> Result<(), Status> {
    let mut before = replicas;
    state.edit(set_key, |set| {
        before = set["spec"]["replicas"].count().into();
        set["spec"].set("replicas", replicas.into());
        if replicas > 0 {
            set.annotate(DESIRED, Some(deployment["spec"]["replicas"].count().to_string()));
        }
        set.annotate(
            WAVE_NODES,
            bounds.nodes.as_ref().filter(|_| replicas > 0).map(ToString::to_string),
        );
        for name in OF_A_DEPLOYMENT {
            set.annotate(name, deployment.annotation(name).map(str::to_owned));
        }
    })?;
    if before == replicas {
        return Ok(());
    }
    let way = if replicas > before { "up" } else { "down" };
    let message = format!("Scaled {way} replica set {} from {before} to {replicas}", set_key.name);
    events::record(state, key, Event::normal("ScalingReplicaSet", message))
}
