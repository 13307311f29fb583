//! Events: what `describe` tells of an object's past. A repeat raises a count and adds no object.

use serde_json::{Value, json};
use skerry_objects::{Kind, Status, printable, printable_lines};
use skerry_protocol::Digest;

use crate::json::Json;
use crate::state::State;
use crate::store::Key;

/// Past this, the oldest go early.
const MAX_EVENTS: usize = 20_000;
/// Leaves room in a name for the suffix.
const MAX_NAME_PREFIX: usize = 200;

pub(crate) struct Event<'a> {
    pub warning: bool,
    pub reason: &'a str,
    pub message: String,
    pub seen: Option<Sighting<'a>>,
}

/// How a device saw it. The device does the counting, so that a repeated status changes nothing.
pub(crate) struct Sighting<'a> {
    pub node: &'a str,
    pub run: u64,
    pub count: u32,
    pub first: String,
    pub last: String,
}

impl<'a> Event<'a> {
    pub(crate) fn normal(reason: &'a str, message: impl Into<String>) -> Self {
        Self { warning: false, reason, message: message.into(), seen: None }
    }

    pub(crate) fn warning(reason: &'a str, message: impl Into<String>) -> Self {
        Self { warning: true, ..Self::normal(reason, message) }
    }
}

pub(crate) fn record(state: &mut State, about: &Key, event: Event) -> Result<(), Status> {
    write(state, about, event, true)
}

/// For what a loop finds again at each try. A repeat writes nothing.
pub(crate) fn record_once(state: &mut State, about: &Key, event: Event) -> Result<(), Status> {
    write(state, about, event, false)
}

fn write(state: &mut State, about: &Key, event: Event, counted: bool) -> Result<(), Status> {
    let Some(uid) = state.view.objects.get(about).map(|entry| entry.meta.uid.clone()) else {
        return Ok(());
    };
    let Event { warning, reason, message, seen } = event;
    // Much of this text is a device's or a registry's, and kubectl prints it as it is.
    let (reason, message) = (printable(reason), printable_lines(&message));
    let run = seen.as_ref().map_or(0, |seen| seen.run);
    let id = Digest::of(format!("{uid}\0{reason}\0{message}\0{run}").as_bytes()).hex();
    let prefix =
        about.name[..about.name.floor_char_boundary(MAX_NAME_PREFIX)].trim_end_matches(['.', '-']);
    let namespace = if about.kind.namespaced() { &about.namespace } else { "default" };
    let key = Key::new(Kind::Event, namespace, &format!("{prefix}.{}", &id[..16]));

    let now = state.now.stamp();
    let (first, last) = seen.as_ref().map_or((&now, &now), |seen| (&seen.first, &seen.last));
    if let Some(mut stored) = state.store.get(&key)? {
        let count =
            seen.as_ref().map_or(stored["count"].count().saturating_add(1), |seen| seen.count);
        if !counted || count <= stored["count"].count() {
            return Ok(());
        }
        stored.set("count", count.into());
        stored.set("lastTimestamp", json!(last));
        return state.store.put(&key, &mut stored);
    }

    let mut involved = json!({ "apiVersion": about.kind.api_version(), "kind": about.kind.name(), "name": *about.name, "uid": *uid });
    involved.set("namespace", about.kind.namespaced().then_some(&*about.namespace).into());
    let source: Value = match &seen {
        Some(seen) => json!({ "component": "skerry-agent", "host": seen.node }),
        None => json!({ "component": "skerry-controller" }),
    };
    let mut object = json!({
        "involvedObject": involved,
        "type": if warning { "Warning" } else { "Normal" },
        "reason": reason,
        "message": message,
        "source": source,
        "count": seen.as_ref().map_or(1, |seen| seen.count),
        "firstTimestamp": first,
        "lastTimestamp": last,
    });
    state.insert(&key, &mut object)
}

/// Removes the events past the limit, and those last written at or before `revision`.
pub(crate) fn expire(state: &mut State, revision: u64) -> Result<(), Status> {
    let excess = state.view.events.len().saturating_sub(MAX_EVENTS);
    let oldest_first = state.view.events.iter().enumerate();
    let due =
        oldest_first.take_while(|(index, (written, _))| *index < excess || **written <= revision);
    let due: Vec<Key> = due.map(|(_, (_, key))| key.clone()).collect();
    due.iter().try_for_each(|key| crate::state::remove::remove_object(state, key))
}
