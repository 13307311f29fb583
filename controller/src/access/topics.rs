//! Who may use which of the pods' topics. Every filter here begins with its namespace.

use serde::{Deserialize, Serialize};
use skerry_objects::{Kind, Status};
use skerry_protocol::{Identity, NodeName};

use super::action::Resource;
use super::caller::ADMIN;
use super::{Caller, gate};
use crate::state::State;
use crate::store::Key;
use crate::trust::Record;
use crate::view::View;

const MAX_REMEMBERED: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verb {
    Publish,
    Subscribe,
}

/// What a node's pods have been granted to publish, the latest last. A backlog outlives its pod.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Granted {
    filters: Vec<String>,
}

impl Record for Granted {
    const ROWS: &'static str = "_topics/";
}

fn of_pods(view: &View, node: &NodeName, verb: Verb) -> Vec<String> {
    let mut filters = Vec::new();
    for (key, template) in
        view.pods_of_node(node).filter_map(|(key, pod)| Some((key, pod.template.as_ref()?)))
    {
        let grants = if verb == Verb::Publish { &template.publish } else { &template.subscribe };
        filters.extend(grants.iter().map(|filter| format!("{}/{filter}", key.namespace)));
    }
    filters.sort_unstable();
    filters.dedup();
    filters
}

/// For each assignment. Returns whether any pod of the node may publish.
pub(crate) fn note(state: &mut State, node: &NodeName) -> Result<bool, Status> {
    let current = of_pods(&state.view, node, Verb::Publish);
    if current.is_empty() {
        return Ok(false);
    }
    let Granted { mut filters } = Granted::read(&state.store, node.as_str())?.unwrap_or_default();
    if current.iter().any(|it| !filters.contains(it)) {
        filters.retain(|it| !current.contains(it));
        filters.drain(..filters.len().saturating_sub(MAX_REMEMBERED));
        filters.extend(current);
        Granted { filters }.write(&mut state.store, node.as_str())?;
    }
    Ok(true)
}

/// Filters within which it may do that. `namespace` is the first level of what it asks for.
pub(crate) fn granted(
    state: &State,
    who: &Identity,
    verb: Verb,
    namespace: &str,
) -> Result<Vec<String>, Status> {
    let view = &state.view;
    Ok(match who {
        Identity::Node(node) if verb == Verb::Subscribe => of_pods(view, node, verb),
        Identity::Node(node) => {
            let earlier = Granted::read(&state.store, node.as_str())?.unwrap_or_default();
            [of_pods(view, node, verb), earlier.filters].concat()
        }
        Identity::User(name) => {
            let caller = match name.as_str() {
                ADMIN => Some(Caller::admin()),
                name => gate::user(view, &Key::cluster(Kind::User, name)),
            };
            let (namespace, filter) = match namespace {
                "+" | "#" => ("", "#".to_owned()),
                namespace => (namespace, format!("{namespace}/#")),
            };
            let topics = Resource {
                group: "skerry.dev",
                plural: "topics",
                namespace,
                ..Resource::default()
            };
            let action = topics.to(if verb == Verb::Publish { "publish" } else { "subscribe" });
            Vec::from_iter(
                caller
                    .filter(|it| it.is_master() || view.access.allows(it, &action))
                    .map(|_| filter),
            )
        }
        Identity::Joiner(_) => Vec::new(),
    })
}
