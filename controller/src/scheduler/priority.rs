//! PriorityClasses, and the priority that they give a new pod.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use skerry_objects::{Kind, Status};

use crate::access::is_forbidden;
use crate::json::Json;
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
        Kind::Pod if old.is_none() => rank(state, &mut object["spec"])?,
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

/// Returns why the pod is refused, if it is.
fn rank(state: &State, spec: &mut Value) -> Result<Option<String>, Status> {
    let class = match spec["priorityClassName"].text() {
        // A number without a class is kept. It never lets the pod displace more than zero would.
        "" if !spec["priority"].is_null() => None,
        "" => default_class(state)?,
        name => match state.store.get(&Key::cluster(Kind::PriorityClass, name))? {
            None => return Ok(Some(format!("no PriorityClass with name {name} was found"))),
            class => class,
        },
    };
    let Some(class) = class else { return Ok(None) };
    let name = &class["metadata"]["name"];
    for (field, value) in [
        ("priorityClassName", name.clone()),
        ("priority", class["value"].as_i64().unwrap_or(0).into()),
        ("preemptionPolicy", class["preemptionPolicy"].as_str().unwrap_or(PREEMPTS).into()),
    ] {
        let given = &spec[field];
        if !given.is_null() && *given != "" && *given != value {
            let why =
                format!("{field} is {given}, but its PriorityClass sets {value}; leave it out");
            return Ok(Some(why));
        }
        spec.set(field, value);
    }
    Ok(None)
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
