//! Which sites a per-site Deployment is for, and which version its waves give each.

use std::collections::BTreeMap;

use serde_json::Value;
use skerry_objects::annotations::IN_SITE;
use skerry_objects::waves::INCOMPLETE;
use skerry_objects::{Kind, SITE, Status};
use skerry_protocol::capability;

use super::in_waves::{self, replicas, version};
use super::revision;
use super::sets::without_hash;
use crate::json::Json;
use crate::reconcile::ownership::controlled;
use crate::reconcile::waves::{Mark, Rollout, Soaks, Unit};
use crate::scheduler::{Effect, Rules};
use crate::state::State;
use crate::store::Key;
use crate::view::View;

pub(super) struct Site {
    /// Some node of it would take a pod now.
    pub is_online: bool,
    /// A bundle is being made for one.
    pub is_visited: bool,
    pub template: Value,
    pub is_latest: bool,
}

/// A site's template, without what makes it that site's.
pub(super) fn plain(template: &Value) -> Value {
    let mut template = without_hash(template);
    template["metadata"]["labels"].set(SITE, Value::Null);
    template.annotate(IN_SITE, None);
    without_hash(&template)
}

/// The zones that have a node for the template, each with whether it is visited.
fn matching_sites<'a>(view: &'a View, template: &Value) -> BTreeMap<&'a str, (Unit<'a>, bool)> {
    let (rules, mut sites) = (Rules::of(&template["spec"]), BTreeMap::new());
    for (name, node) in view.nodes() {
        // One that waits for a spare has no agent, and keeps its pods.
        if (node.can(capability::PODS) || view.usage.contains_key(name)) && rules.wants(name, node)
        {
            let is_welcome = [Effect::NoSchedule, Effect::NoExecute]
                .into_iter()
                .all(|it| rules.tolerates(node, it));
            let shown = if node.zone().is_empty() { "(no zone)" } else { node.zone() };
            let blank = || (Unit { name: shown, by_bundle: true, ..Unit::default() }, false);
            let (site, is_visited) = sites.entry(node.zone()).or_insert_with(blank);
            site.labels.push(&node.labels);
            site.is_online |= node.ready && !node.cordoned && is_welcome;
            site.defers |= node.ready && node.defers();
            site.by_bundle &= node.by_bundle;
            *is_visited |= view.visited.contains(name);
        }
    }
    sites
}

/// That of its worst replica. It is ready once its own rollout is through.
fn mark<'a>(state: &'a State, part: &Value, site: &mut Unit<'a>) -> Result<Mark, Status> {
    let (view, status) = (&state.view, &part["status"]);
    let mut marks = Vec::new();
    for set in controlled(view, part, Kind::ReplicaSet) {
        let set = state.store.require(set)?;
        if revision(&set) == revision(part)
            && without_hash(&set["spec"]["template"]) == part["spec"]["template"]
        {
            for (_, pod) in replicas(view, &set).filter(|(_, pod)| !pod.written_off) {
                marks.push(Mark::of(view, pod));
                site.nodes.extend(pod.node());
            }
        }
    }
    let restarts =
        marks.iter().map(|it| if let Mark::Ready { restarts } = it { *restarts } else { 0 });
    let is_through = status["observedGeneration"] == part["metadata"]["generation"]
        && ["replicas", "updatedReplicas"]
            .iter()
            .all(|it| status[it].count() == part["spec"]["replicas"].count());
    let own = match (site.is_online, is_through) {
        (false, _) => Mark::Offline,
        (true, false) => Mark::Coming,
        (true, true) => Mark::Ready { restarts: restarts.fold(0, u32::saturating_add) },
    };
    Ok(marks.into_iter().fold(own, Mark::max))
}

/// `sets` are the parent's, the latest last, and `parts` its Deployments by site.
pub(super) fn follow<'a>(
    state: &State,
    (key, parent): (&Key, &'a Value),
    sets: &[Value],
    parts: &BTreeMap<String, Value>,
    soaks: &mut Soaks,
) -> Result<(Rollout<'a>, BTreeMap<String, Site>), Status> {
    let template = |set: &Value| without_hash(&set["spec"]["template"]);
    let latest = sets.last().map(template).unwrap_or_default();
    let held = BTreeMap::from_iter(
        parts.iter().map(|(site, it)| (site.as_str(), plain(&it["spec"]["template"]))),
    );
    let mut rollout = Rollout::open(
        parent,
        "sites",
        || version(&latest),
        || {
            let count = |own: Value| held.values().filter(|it| **it == own).count();
            sets.iter().map(|set| (version(&template(set)), count(plain(&template(set))))).collect()
        },
    );
    if sets.is_empty() {
        return Ok((rollout, BTreeMap::new()));
    }
    let stable = in_waves::stable(&rollout, sets).map(|at| template(&sets[at]));
    let (new, old) = (plain(&latest), stable.as_ref().map(plain));
    let mut found = matching_sites(&state.view, &latest);
    // A site that only the stable version is for keeps that until the waves are through.
    let left = stable.iter().flat_map(|it| matching_sites(&state.view, it));
    let left = Vec::from_iter(left.filter(|(site, _)| !found.contains_key(site)));
    for (site, (unit, _)) in &mut found {
        unit.is_stable = held.get(site) == old.as_ref();
        if let Some(part) = parts.get(*site).filter(|_| held.get(site) == Some(&new)) {
            // Looking at the pods of every site is only worth it while something is going on.
            let is_settled = stable.is_none()
                && unit.is_online
                && part["status"].condition(INCOMPLETE).is_null();
            unit.mark = Some(
                match is_settled && part["status"]["replicas"] == part["status"]["updatedReplicas"]
                {
                    true => Mark::Ready { restarts: 0 },
                    false => mark(state, part, unit)?,
                },
            );
        }
    }
    let units = Vec::from_iter(found.values().map(|(unit, _)| unit.clone()));
    let chosen = rollout.cover(&units, (soaks, key), state);
    let all = found.into_iter().zip(chosen).chain(left.into_iter().zip(std::iter::repeat(false)));
    let site = |((name, (unit, is_visited)), is_latest): ((&str, (Unit, bool)), bool)| {
        // A pause does not start the waves, so the template must not get past them.
        let is_kept = rollout.has_waves()
            && parent["spec"]["paused"].is_true()
            && held.get(name).is_some_and(|it| *it != new);
        let is_latest = is_latest && !is_kept;
        let own = held.get(name).filter(|_| rollout.failure().is_none() || stable.is_none());
        let template = own.or(stable.as_ref()).filter(|_| !is_latest).unwrap_or(&latest).clone();
        (name.to_owned(), Site { is_online: unit.is_online, is_visited, template, is_latest })
    };
    let sites = all.map(site).collect();
    Ok((rollout, sites))
}
