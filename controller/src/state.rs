//! The cluster as the API and the reconcilers share it: the store, its view and the work queue.

pub(crate) mod allocate;
pub(crate) mod remove;

use std::ops::ControlFlow;

use serde_json::{Value, json};
use skerry_objects::{Catalog, Kind, Status};
use skerry_protocol::PodUid;

use crate::images::signed;
use crate::json::Json;
use crate::output::Output;
use crate::reconcile::{definition, garbage, job};
use crate::store::{Change, Key, Store, StoreError};
use crate::time::Now;
use crate::view::{Sketch, View};
use crate::wake;
use crate::work::Queue;

/// Without vowels or look-alikes, so that a generated name spells nothing.
pub(crate) const NAME_ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
/// With five characters more, a generated name still fits a DNS label.
const MAX_NAME_PREFIX: usize = 58;

pub(crate) struct State {
    pub store: Store,
    /// Trails the store until [`State::settle`], so that a request can be undone in the store alone.
    pub view: View,
    /// Trails the store as the view does.
    pub catalog: Catalog,
    pub queue: Queue,
    pub now: Now,
    pub rng: fastrand::Rng,
    /// What to do once the writes so far are durable.
    pub outputs: Vec<Output>,
    settled: usize,
}

impl State {
    /// Projects every stored object, and wakes all the work that each could call for.
    pub(crate) fn load(store: Store, now: Now, seed: u64) -> Self {
        let (mut view, mut queue, mut catalog) =
            (View::default(), Queue::default(), Catalog::default());
        // A failure stays in the store, and fails the first commit.
        let _ = store.scan(&Key::prefix(Kind::CustomResourceDefinition, None), None, |_, bytes| {
            store.parse(bytes).iter().for_each(|definition| catalog.add(definition));
            ControlFlow::Continue(())
        });
        let prepare = |key: &Key, object: Value| {
            let sketch = Sketch::of(key, &object, None);
            (if sketch.suffices() { Value::Null } else { object }, sketch)
        };
        let _ = store.each_object(&catalog, prepare, |key, (object, sketch)| {
            view.enter(key, Some(&object), Some(sketch));
            wake::after_change(&view, key, None, &mut queue);
            garbage::after_change(&view, &catalog, key, None, &mut queue);
        });
        Self {
            store,
            view,
            catalog,
            queue,
            now,
            rng: fastrand::Rng::with_seed(seed),
            outputs: Vec::new(),
            settled: 0,
        }
    }

    /// Brings the view and the queue up to date with the store.
    pub(crate) fn settle(&mut self) {
        for change in &self.store.changes()[self.settled..] {
            let object = change.after.as_ref().and_then(|bytes| self.store.parse(bytes).ok());
            let before = self.view.update(&change.key, object.as_ref(), Some(self.now.uptime));
            wake::after_change(&self.view, &change.key, before.as_ref(), &mut self.queue);
            match (change.key.kind, &object) {
                (Kind::CustomResourceDefinition, Some(definition)) => self.catalog.add(definition),
                (Kind::CustomResourceDefinition, None) => self.catalog.remove(&change.key.name),
                _ => {}
            }
            let (view, queue) = (&self.view, &mut self.queue);
            garbage::after_change(view, &self.catalog, &change.key, before.as_ref(), queue);
        }
        self.settled = self.store.changes().len();
    }

    /// The writes that the view has yet to see.
    pub(crate) fn unsettled(&self) -> &[Change] {
        &self.store.changes()[self.settled..]
    }

    pub(crate) fn commit(&mut self) -> Result<Vec<Change>, StoreError> {
        self.settle();
        self.settled = 0;
        self.store.commit()
    }

    /// Stores a new object, with the metadata that the server sets.
    pub(crate) fn insert(&mut self, key: &Key, object: &mut Value) -> Result<(), Status> {
        if self.store.row(&key.row())?.is_some() {
            return Err(Status::already_exists(key.kind, &key.name));
        }
        let mut uid = self.rng.u128(..).to_le_bytes();
        // The bits that mark a random UUID.
        (uid[6], uid[8]) = (uid[6] & 0x0f | 0x40, uid[8] & 0x3f | 0x80);
        object.set("apiVersion", key.kind.api_version().into());
        object.set("kind", key.kind.name().into());
        let metadata = &mut object["metadata"];
        metadata.set("name", json!(*key.name));
        metadata.set("namespace", key.kind.namespaced().then_some(&*key.namespace).into());
        metadata.set("uid", PodUid(uid).to_string().into());
        metadata.set("creationTimestamp", self.now.stamp().into());
        metadata.set("generation", has_generation(key.kind).then_some(1).into());
        for field in
            ["resourceVersion", "deletionTimestamp", "deletionGracePeriodSeconds", "selfLink"]
        {
            metadata.set(field, Value::Null);
        }
        if key.kind == Kind::Job {
            job::generate_selector(object);
        }
        if key.kind.has_status() {
            object["status"] = first_status(key.kind, object, self.now);
        }
        if key.kind == Kind::Pod {
            signed::drop_unsigned_pins(&self.store, object)?;
        }
        self.store.put(key, object)
    }

    /// Changes a stored object, if it is there. Nothing is written when nothing changes.
    pub(crate) fn edit(
        &mut self,
        key: &Key,
        change: impl FnOnce(&mut Value),
    ) -> Result<(), Status> {
        let Some(mut object) = self.store.get(key)? else { return Ok(()) };
        // Placing a pod changes its spec, but not what it asks for.
        let old = (has_generation(key.kind) && key.kind != Kind::Pod).then(|| object.clone());
        change(&mut object);
        if let Some(old) = old {
            count_generation(key.kind, &old, &mut object);
        }
        self.store.put(key, &mut object)
    }

    /// A key with a random suffix that no object has.
    pub(crate) fn generate_key(
        &mut self,
        kind: Kind,
        namespace: &str,
        prefix: &str,
    ) -> Result<Key, Status> {
        let prefix = &prefix[..prefix.floor_char_boundary(MAX_NAME_PREFIX)];
        loop {
            let suffix: String = (0..5)
                .map(|_| char::from(NAME_ALPHABET[self.rng.usize(..NAME_ALPHABET.len())]))
                .collect();
            let key = Key::new(kind, namespace, &format!("{prefix}{suffix}"));
            if self.store.row(&key.row())?.is_none() {
                return Ok(key);
            }
        }
    }
}

fn has_generation(kind: Kind) -> bool {
    matches!(
        kind,
        Kind::Pod
            | Kind::Deployment
            | Kind::ReplicaSet
            | Kind::DaemonSet
            | Kind::StatefulSet
            | Kind::Job
            | Kind::CronJob
            | Kind::PodDisruptionBudget
            | Kind::PriorityClass
            | Kind::EndpointSlice
            | Kind::Ingress
            | Kind::CustomResourceDefinition
            | Kind::Custom(_)
            | Kind::NetworkPolicy
            | Kind::ValidatingAdmissionPolicy
            | Kind::ValidatingAdmissionPolicyBinding
    )
}

/// What an object asks for: all of it but its metadata and status.
fn intent(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    let fields = object.as_object().into_iter().flatten();
    fields.filter(|(name, _)| !matches!(name.as_str(), "metadata" | "status"))
}

pub(crate) fn count_generation(kind: Kind, old: &Value, object: &mut Value) {
    if has_generation(kind) && intent(old).ne(intent(object)) {
        next_generation(object);
    }
}

/// Leaves an object without a generation as it is.
pub(crate) fn next_generation(object: &mut Value) {
    if let Some(generation) = object["metadata"]["generation"].as_u64() {
        object["metadata"].set("generation", (generation + 1).into());
    }
}

fn first_status(kind: Kind, object: &Value, now: Now) -> Value {
    match kind {
        Kind::Pod => json!({ "phase": "Pending", "qosClass": qos_class(&object["spec"]) }),
        Kind::Namespace => json!({ "phase": "Active" }),
        Kind::Service | Kind::Ingress => json!({ "loadBalancer": {} }),
        Kind::CustomResourceDefinition => definition::status(&object["spec"], &Value::Null, now),
        Kind::ReplicaSet => json!({ "replicas": 0 }),
        Kind::StatefulSet => json!({ "replicas": 0, "availableReplicas": 0 }),
        Kind::DaemonSet => json!({
            "currentNumberScheduled": 0, "desiredNumberScheduled": 0, "numberMisscheduled": 0, "numberReady": 0,
        }),
        Kind::HorizontalPodAutoscaler => json!({ "desiredReplicas": 0 }),
        Kind::PersistentVolume => {
            json!({ "phase": "Pending", "lastPhaseTransitionTime": now.stamp() })
        }
        Kind::PersistentVolumeClaim => json!({ "phase": "Pending" }),
        Kind::PodDisruptionBudget => json!({
            "currentHealthy": 0, "desiredHealthy": 0, "disruptionsAllowed": 0, "expectedPods": 0,
        }),
        _ => json!({}),
    }
}

fn qos_class(spec: &Value) -> &'static str {
    let amounts: Vec<_> = crate::json::containers(spec)
        .flat_map(|container| {
            ["cpu", "memory"].map(|name| {
                ["requests", "limits"].map(|list| container["resources"][list][name].millis())
            })
        })
        .collect();
    if amounts.iter().all(|[request, limit]| request.is_none() && limit.is_none()) {
        "BestEffort"
    } else if amounts.iter().all(|[request, limit]| request.is_some() && request == limit) {
        "Guaranteed"
    } else {
        "Burstable"
    }
}
