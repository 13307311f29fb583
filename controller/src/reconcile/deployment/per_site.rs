//! A Deployment that runs its replicas in each site.
//!
//! It has an ordinary Deployment for each, so every site rolls out within bounds of its own. Its own
//! ReplicaSets have no pods. They hold its history, and the digests that all sites share.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use skerry_objects::annotations::IN_SITE;
use skerry_objects::{Kind, SITE, Status};
use skerry_protocol::capability;

use super::sets::{advance, key_of, without_hash};
use super::{REVISION, revision, status, versions};
use crate::api::{Propagation, delete_object, remove_object};
use crate::events::{self, Event};
use crate::json::Json;
use crate::reconcile::ownership::{controlled, is_ending, reference_to};
use crate::scheduler::{Effect, Rules};
use crate::state::State;
use crate::store::Key;
use crate::view::View;

/// In the name of the Deployment for the nodes without a zone.
const UNLABELLED: &str = "unlabelled";
/// Leaves room for what a ReplicaSet and a pod add.
const MAX_NAME: usize = 200;

pub(crate) fn reconcile(state: &mut State, key: &Key) -> Result<(), Status> {
    let Some(parent) = state.store.get(key)?.filter(|_| !is_ending(state, key)) else {
        return Ok(());
    };
    let writes = state.store.revision();
    let version = keep_history(state, key, &parent)?;
    let mut sites = BTreeMap::new();
    let mut parts = Vec::new();
    if let Some(version) = version.filter(|_| state.store.revision() == writes) {
        let template = without_hash(&version["spec"]["template"]);
        sites = matching_sites(&state.view, &template);
        parts = follow_sites(state, key, &parent, &template, &sites)?;
    }
    // After a change it is woken again, once its parts have acted on it.
    if state.store.revision() != writes {
        return Ok(());
    }
    let parts = parts.iter().map(|(site, part)| (site.as_str(), sites[site], part));
    let status = status::of_sites(&parent, &Vec::from_iter(parts), &state.now.stamp());
    state.edit(key, |parent| parent["status"] = status)
}

/// The set of the version that the sites should run. A paused Deployment makes no new one.
fn keep_history(state: &mut State, key: &Key, parent: &Value) -> Result<Option<Value>, Status> {
    let (current, mut old) = versions(state, key, parent)?;
    let mut empty = parent.clone();
    empty["spec"]["replicas"] = 0.into();
    advance(state, key, &empty, current.as_ref(), &old)?;
    let latest = current.filter(|set| old.last().is_none_or(|it| revision(it) < revision(set)));
    let latest = latest.or_else(|| old.pop());
    let keep = parent["spec"]["revisionHistoryLimit"].count() as usize;
    for set in &old[..old.len().saturating_sub(keep)] {
        remove_object(state, &key_of(key, set))?;
    }
    Ok(latest)
}

/// The zones that have a node for the template, each with whether such a node would take a pod now.
fn matching_sites(view: &View, template: &Value) -> BTreeMap<String, bool> {
    let (rules, mut sites) = (Rules::of(&template["spec"]), BTreeMap::new());
    for (name, node) in view.nodes() {
        // One that waits for a spare has no agent, and keeps its pods.
        if (node.can(capability::PODS) || view.usage.contains_key(name)) && rules.wants(name, node)
        {
            let is_welcome = [Effect::NoSchedule, Effect::NoExecute]
                .into_iter()
                .all(|it| rules.tolerates(node, it));
            *sites.entry(node.zone().to_owned()).or_default() |=
                node.ready && !node.cordoned && is_welcome;
        }
    }
    sites
}

/// Returns the Deployment of each site, as it was.
fn follow_sites(
    state: &mut State,
    key: &Key,
    parent: &Value,
    template: &Value,
    sites: &BTreeMap<String, bool>,
) -> Result<Vec<(String, Value)>, Status> {
    let mut parts = BTreeMap::new();
    for part in Vec::from_iter(controlled(&state.view, parent, Kind::Deployment).cloned()) {
        let object = state.store.require(&part)?;
        let site = object["spec"]["selector"]["matchLabels"][SITE].text().to_owned();
        if !object["metadata"]["deletionTimestamp"].is_null() {
            parts.extend(sites.contains_key(&site).then_some((site, object)));
        } else if !sites.contains_key(&site) {
            delete_object(state, &part, None, Propagation::Background)?;
            let message =
                format!("Deleted deployment {}: its site has no matching node", part.name);
            events::record(state, key, Event::normal("SiteRemoved", message))?;
        } else {
            // A site that comes during a pause first gets its pods.
            let has_started = object.annotation(REVISION).is_some();
            let spec = spec_for(&site, parent, template, has_started);
            if object["spec"] != spec {
                state.edit(&part, |part| part["spec"] = spec)?;
            }
            parts.insert(site, object);
        }
    }
    for (site, is_open) in sites.iter().filter(|(site, _)| !parts.contains_key(*site)) {
        let spec = spec_for(site, parent, template, false);
        if adopt(state, &usual_name(key, site), parent, &spec)? || !is_open {
            continue;
        }
        let metadata = json!({
            "labels": spec["selector"]["matchLabels"],
            "ownerReferences": [reference_to(parent)],
        });
        let part = free_name(state, key, site)?;
        state.insert(&part, &mut json!({ "metadata": metadata, "spec": spec }))?;
        events::record(
            state,
            key,
            Event::normal("SiteAdded", format!("Created deployment {}", part.name)),
        )?;
    }
    Ok(parts.into_iter().collect())
}

fn spec_for(site: &str, parent: &Value, template: &Value, may_pause: bool) -> Value {
    let mut spec = parent["spec"].clone();
    spec["template"] = template.clone();
    spec["template"]["metadata"]["labels"].set(SITE, site.into());
    spec["template"].annotate(IN_SITE, Some("true".into()));
    spec["selector"]["matchLabels"].set(SITE, site.into());
    spec.set("revisionHistoryLimit", 0.into());
    if !may_pause {
        spec.set("paused", Value::Null);
    }
    spec
}

/// Takes back what a deletion with `--cascade=orphan` has left.
fn adopt(state: &mut State, part: &Key, parent: &Value, spec: &Value) -> Result<bool, Status> {
    let is_orphan = state.store.get(part)?.is_some_and(|it| {
        it["spec"]["selector"] == spec["selector"]
            && it["metadata"]["ownerReferences"].items().is_empty()
    });
    if is_orphan {
        state.edit(part, |it| {
            it["metadata"].set("ownerReferences", json!([reference_to(parent)]))
        })?;
    }
    Ok(is_orphan)
}

fn usual_name(parent: &Key, site: &str) -> Key {
    let site = if site.is_empty() { UNLABELLED } else { site };
    let site = site.to_lowercase().replace(['_', '.'], "-");
    parent.sibling(Kind::Deployment, &format!("{}-{site}", parent.name))
}

fn free_name(state: &mut State, parent: &Key, site: &str) -> Result<Key, Status> {
    let key = usual_name(parent, site);
    if key.name.len() <= MAX_NAME && state.store.row(&key.row())?.is_none() {
        return Ok(key);
    }
    state.generate_key(Kind::Deployment, &key.namespace, &format!("{}-", key.name))
}

/// For the ReplicaSet of one site: the parent's set of the same version.
pub(crate) fn shared_version(state: &State, set: &Key) -> Result<Option<Key>, Status> {
    let view = &state.view;
    let part = view.controller_of(set, Kind::Deployment);
    let Some(parent) = part.and_then(|part| view.controller_of(part, Kind::Deployment)) else {
        return Ok(None);
    };
    let (Some(parent), Some(set)) = (state.store.get(parent)?, state.store.get(set)?) else {
        return Ok(None);
    };
    let plain = |set: &Value| {
        let mut template = without_hash(&set["spec"]["template"]);
        template["metadata"]["labels"].set(SITE, Value::Null);
        template.annotate(IN_SITE, None);
        without_hash(&template)
    };
    for version in controlled(view, &parent, Kind::ReplicaSet) {
        if plain(&state.store.require(version)?) == plain(&set) {
            return Ok(Some(version.clone()));
        }
    }
    Ok(None)
}
