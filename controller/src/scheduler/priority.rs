//! PriorityClasses, and the priority that they give a new pod.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use skerry_objects::{Kind, Problem, Status};

use crate::access::is_forbidden;
use crate::json::{Json, template_of};
use crate::state::State;
use crate::store::Key;

const PREEMPTS: &str = "PreemptLowerPriority";
/// Kubernetes' two, which rank above any that a user can make.
const SYSTEM_CLASSES: [(&str, i32, &str); 2] = [
    ("system-node-critical", 2_000_001_000, "For pods that a node cannot do without."),
    ("system-cluster-critical", 2_000_000_000, "For pods that the cluster cannot do without."),
];

pub(crate) fn bootstrap(state: &mut State) -> Result<(), Status> {
    for (name, value, description) in SYSTEM_CLASSES {
        let key = Key::cluster(Kind::PriorityClass, name);
        if !state.view.objects.contains_key(&key) {
            let mut class =
                json!({ "value": value, "preemptionPolicy": PREEMPTS, "description": description });
            state.insert(&key, &mut class)?;
        }
    }
    Ok(())
}

pub(crate) fn is_system_class(key: &Key) -> bool {
    key.kind == Kind::PriorityClass && SYSTEM_CLASSES.iter().any(|(name, ..)| **name == *key.name)
}

/// Gives a new pod its class's priority, and keeps the default class the only one.
pub(crate) fn complete(
    state: &State,
    key: &Key,
    object: &mut Value,
    old: Option<&Value>,
) -> Result<(), Status> {
    let refusal = match key.kind {
        Kind::Pod if old.is_none() => return rank(state, &mut object["spec"]),
        Kind::PriorityClass if object["globalDefault"].is_true() => {
            let other = default_class(state)?.map(|class| class["metadata"]["name"].clone());
            other.filter(|name| *name != *key.name).map(|name| {
                let name = name.text();
                format!(
                    "PriorityClass {name} is already marked as default. Only one default can exist"
                )
            })
        }
        _ => None,
    };
    refusal.map_or(Ok(()), |why| {
        Err(Status::forbidden(format!("{}: {why}", is_forbidden(key))).about(key.kind, &key.name))
    })
}

fn named_class(state: &State, name: &str) -> Result<Option<Value>, Status> {
    state.store.get(&Key::cluster(Kind::PriorityClass, name))
}

/// Kubernetes refuses both of these. Manifests have them from when Skerry had no classes.
pub(crate) fn remark(state: &State, kind: Kind, object: &Value) -> Result<Option<Problem>, Status> {
    let spec = &(if kind == Kind::Pod { object } else { template_of(kind, object) })["spec"];
    let name = spec["priorityClassName"].text();
    if name.is_empty() {
        return Ok(None);
    }
    Ok(match named_class(state, name)?.map(|class| class["value"].as_i64().unwrap_or(0)) {
        None => Some(Problem::new(
            "priorityClassName",
            format!("has no effect: no PriorityClass with name {name} was found"),
        )),
        Some(value) if !spec["priority"].is_null() && spec["priority"] != value => {
            Some(Problem::new("priority", format!("has no effect: its PriorityClass sets {value}")))
        }
        Some(_) => None,
    })
}

fn rank(state: &State, spec: &mut Value) -> Result<(), Status> {
    let class = match spec["priorityClassName"].text() {
        // A number without a class is kept. It never lets the pod displace more than zero would.
        "" if !spec["priority"].is_null() => return Ok(()),
        "" => default_class(state)?,
        name => named_class(state, name)?,
    };
    let Some(class) = class else {
        // Nor may a number beside a class that nobody has made.
        if spec["priority"].as_i64() > Some(0) {
            spec.set("preemptionPolicy", "Never".into());
        }
        return Ok(());
    };
    spec.set("priorityClassName", class["metadata"]["name"].clone());
    spec.set("priority", class["value"].as_i64().unwrap_or(0).into());
    if spec["preemptionPolicy"] != "Never" {
        spec.set("preemptionPolicy", class["preemptionPolicy"].as_str().unwrap_or(PREEMPTS).into());
    }
    Ok(())
}

/// The view lacks what this same request has written, so that is looked at too.
fn default_class(state: &State) -> Result<Option<Value>, Status> {
    let settled = state.view.all(Kind::PriorityClass).map(|(key, _)| key);
    let written = state.unsettled().iter().map(|change| &change.key);
    let keys = settled.chain(written.filter(|key| key.kind == Kind::PriorityClass));
    for key in BTreeSet::from_iter(keys.filter(|key| !is_system_class(key))) {
        if let Some(class) = state.store.get(key)?.filter(|it| it["globalDefault"].is_true()) {
            return Ok(Some(class));
        }
    }
    Ok(None)
}
