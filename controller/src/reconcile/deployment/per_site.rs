//! A Deployment that runs its replicas in each site.
//!
//! It has an ordinary Deployment for each, so every site rolls out within bounds of its own. Its own
//! ReplicaSets have no pods. They hold its history, and the digests that all sites share.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use skerry_objects::annotations::{IN_SITE, STANDBYS};
use skerry_objects::{Kind, SITE, Status};

use super::in_waves::{self, Bounds};
use super::sets::{advance, key_of};
use super::site_waves::{self, Site, plain};
use super::{REVISION, revision, status, versions};
use crate::events::{self, Event};
use crate::json::Json;
use crate::reconcile::configs;
use crate::reconcile::ownership::{controlled, is_ending, reference_to};
use crate::reconcile::waves::{Rollout, Soaks};
use crate::state::State;
use crate::state::remove::{Propagation, delete_object, remove_object};
use crate::store::Key;

/// In the name of the Deployment for the nodes without a zone.
const UNLABELLED: &str = "unlabelled";
/// Leaves room for what a ReplicaSet and a pod add.
const MAX_NAME: usize = 200;

pub(crate) fn reconcile(state: &mut State, key: &Key, soaks: &mut Soaks) -> Result<(), Status> {
    let Some(parent) = state.store.get(key)?.filter(|_| !is_ending(state, key)) else {
        return Ok(());
    };
    let parent = configs::resolve(state, key, parent)?;
    let writes = state.store.revision();
    let sets = keep_history(state, key, &parent)?;
    // After a change it is woken again, once its sets or parts have acted on it.
    if state.store.revision() != writes {
        return Ok(());
    }
    let mut parts = BTreeMap::new();
    for part in controlled(&state.view, &parent, Kind::Deployment) {
        let object = state.store.require(part)?;
        parts.insert(object["spec"]["selector"]["matchLabels"][SITE].text().to_owned(), object);
    }
    let (mut rollout, sites) = site_waves::follow(state, (key, &parent), &sets, &parts, soaks)?;
    rollout.save(state, key)?;
    trim(state, (key, &parent), &sets, &rollout)?;
    follow_sites(state, (key, &parent), &sites, &parts)?;
    if state.store.revision() != writes {
        return Ok(());
    }
    let parts = parts.iter().filter_map(|(name, part)| {
        sites.get(name).map(|site| (name.as_str(), site.is_online, part, site.is_latest))
    });
    let now = state.now.stamp();
    let mut status =
        status::of_sites(&parent, &Vec::from_iter(parts), rollout.failure().is_some(), &now);
    rollout.show(&mut status, &now);
    state.edit(key, |parent| parent["status"] = status)
}

/// Its sets, of which the last has the version that the sites should run. A paused Deployment makes no
/// new one.
fn keep_history(state: &mut State, key: &Key, parent: &Value) -> Result<Vec<Value>, Status> {
    let (current, mut sets) = versions(state, key, parent)?;
    let mut empty = parent.clone();
    empty["spec"]["replicas"] = 0.into();
    advance(state, key, &empty, current.as_ref(), &sets, &Bounds::default())?;
    sets.extend(current);
    sets.sort_by_key(revision);
    Ok(sets)
}

fn trim(
    state: &mut State,
    (key, parent): (&Key, &Value),
    sets: &[Value],
    rollout: &Rollout,
) -> Result<(), Status> {
    let keep = parent["spec"]["revisionHistoryLimit"].count() as usize + 1;
    let excess = (0..sets.len().saturating_sub(keep))
        .filter(|at| Some(*at) != in_waves::stable(rollout, sets));
    excess.into_iter().try_for_each(|at| remove_object(state, &key_of(key, &sets[at])))
}

fn follow_sites(
    state: &mut State,
    (key, parent): (&Key, &Value),
    sites: &BTreeMap<String, Site>,
    parts: &BTreeMap<String, Value>,
) -> Result<(), Status> {
    let standbys = parent.annotation(STANDBYS).map(str::to_owned);
    for (name, object) in
        parts.iter().filter(|(_, it)| it["metadata"]["deletionTimestamp"].is_null())
    {
        let part = key.sibling(Kind::Deployment, object["metadata"]["name"].text());
        let Some(site) = sites.get(name) else {
            delete_object(state, &part, None, Propagation::Background)?;
            let message =
                format!("Deleted deployment {}: its site has no matching node", part.name);
            events::record(state, key, Event::normal("SiteRemoved", message))?;
            continue;
        };
        // A site that comes during a pause first gets its pods.
        let spec = spec_for(name, parent, &site.template, object.annotation(REVISION).is_some());
        if object["spec"] != spec || object.annotation(STANDBYS) != standbys.as_deref() {
            state.edit(&part, |part| {
                part["spec"] = spec;
                part.annotate(STANDBYS, standbys.clone());
            })?;
        }
    }
    for (name, site) in sites.iter().filter(|(name, _)| !parts.contains_key(*name)) {
        let spec = spec_for(name, parent, &site.template, false);
        if adopt(state, &usual_name(key, name), parent, &spec)?
            || !(site.is_online || site.is_visited)
        {
            continue;
        }
        let metadata = json!({
            "labels": spec["selector"]["matchLabels"],
            "ownerReferences": [reference_to(parent)],
        });
        let part = free_name(state, key, name)?;
        state.insert(&part, &mut json!({ "metadata": metadata, "spec": spec }))?;
        events::record(
            state,
            key,
            Event::normal("SiteAdded", format!("Created deployment {}", part.name)),
        )?;
    }
    Ok(())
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
    let plain = |set: &Value| plain(&set["spec"]["template"]);
    for version in controlled(view, &parent, Kind::ReplicaSet) {
        if plain(&state.store.require(version)?) == plain(&set) {
            return Ok(Some(version.clone()));
        }
    }
    Ok(None)
}
