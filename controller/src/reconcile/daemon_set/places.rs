//! Observes a DaemonSet's devices, and has its waves say which version each should have.

use std::collections::BTreeMap;

use serde_json::Value;
use skerry_protocol::NodeName;

use super::plan::{Daemon, Device, Fit, Health};
use crate::reconcile::history::{History, Revision, revision_of};
use crate::reconcile::pods::Availability;
use crate::reconcile::waves::{Mark, Rollout, Soaks, Unit};
use crate::scheduler::{Effect, Rules};
use crate::state::State;
use crate::store::Key;
use crate::view::{Gate, NodeView, Plight, PodView, Stage, View};

/// A device, the keys of its pods, and the version that it should have.
pub(super) struct Place<'a> {
    pub name: NodeName,
    pub pods: Vec<Key>,
    pub version: &'a Revision,
}

/// Each with its version, from the oldest.
type Pods<'a> = Vec<(&'a Key, &'a PodView, &'a str)>;

fn fit(rules: &Rules, name: &NodeName, node: Option<&NodeView>) -> Fit {
    match node.filter(|node| rules.wants(name, node)) {
        Some(node) if !rules.tolerates(node, Effect::NoExecute) => match node.ready {
            true => Fit::Unwanted,
            false => Fit::Tolerated,
        },
        Some(node) if !rules.tolerates(node, Effect::NoSchedule) => Fit::Tolerated,
        Some(_) => Fit::Wanted,
        None => Fit::Unwanted,
    }
}

/// Every node, and every name of a node that a pod is meant for.
fn by_node<'a>(view: &'a View, owned: &'a [Key]) -> BTreeMap<&'a NodeName, Pods<'a>> {
    let mut by_node: BTreeMap<_, Pods> = view.nodes().map(|(name, _)| (name, Vec::new())).collect();
    for (key, pod) in owned.iter().filter_map(|key| Some((key, view.pod(key)?))) {
        if let Some(name) = pod.destination() {
            by_node.entry(name).or_default().push((key, pod, revision_of(view, key).unwrap_or("")));
        }
    }
    by_node.values_mut().for_each(|pods| pods.sort_by_key(|(_, pod, _)| &pod.created));
    by_node
}

fn daemons(pods: &Pods, version: &str, availability: &mut Availability) -> Vec<Daemon> {
    // Also one that is being deleted: a device keeps that running until its successor can start.
    let is_live =
        |uid| pods.iter().any(|(_, pod, _)| pod.uid == uid && pod.stage != Stage::Finished);
    let daemon = |(_, pod, own): &(&Key, &PodView, &str)| Daemon {
        current: *own == version,
        challenger: pod.placement.as_ref().is_none_or(|it| it.replaces.is_some_and(is_live)),
        gated: pod.gate != Gate::Open && !pod.nominated,
        fallback: pod.plight == Some(Plight::Fallback) && *own != version,
        health: match pod.stage {
            _ if pod.deletion.is_some() => Health::Leaving,
            Stage::Finished => Health::Ended,
            Stage::Unknown => Health::Unknown,
            Stage::Pending | Stage::Running => Health::Unready,
            stage if availability.has(stage) => Health::Available,
            Stage::Ready { .. } => Health::Ready,
        },
    };
    pods.iter().map(daemon).collect()
}

pub(super) fn observe<'a>(
    state: &State,
    (key, set): (&Key, &'a Value),
    (history, owned): (&'a History, &[Key]),
    availability: &mut Availability,
    soaks: &mut Soaks,
) -> (Rollout<'a>, Vec<Place<'a>>, Vec<Device>) {
    let (view, latest) = (&state.view, &history.latest);
    let (by_node, versions) = (by_node(view, owned), || history.earlier.iter().chain([latest]));
    let mut rollout = Rollout::open(
        set,
        "devices",
        || latest.label().to_owned(),
        || {
            let count = |label| {
                by_node
                    .values()
                    .flatten()
                    .filter(|(_, pod, own)| pod.is_active() && *own == label)
                    .count()
            };
            versions().map(|it| (it.label().to_owned(), count(it.label()))).collect()
        },
    );
    let named = |label: &str| versions().find(|it| it.label() == label);
    let stable = rollout.stable().and_then(named);
    let rules_of = |version: &Revision| Rules::of(&super::daemon(version, set)["spec"]);
    let (rules, stable_rules) = (rules_of(latest), stable.map(rules_of));

    let wanted = by_node.iter().filter_map(|(name, pods)| {
        let node = view.node(name)?;
        let has = |label: &str| pods.iter().any(|(_, pod, own)| pod.is_active() && *own == label);
        let newest = pods.iter().rfind(|(.., own)| *own == latest.label());
        let is_updating = stable.is_some() || pods.iter().any(|(.., own)| *own != latest.label());
        let unit = Unit {
            name: name.as_str(),
            site: node.zone(),
            labels: vec![&node.labels],
            nodes: vec![name],
            // Outside a rollout, a pod that fails is no news about an update.
            mark: newest
                .map(|(_, pod, _)| Mark::of(view, pod))
                .filter(|it| is_updating || !matches!(it, Mark::Failed(_))),
            is_stable: stable.is_some_and(|it| has(it.label())),
            is_online: node.ready,
            defers: node.defers(),
            by_bundle: node.by_bundle,
        };
        let fit = fit(&rules, name, Some(node));
        (fit == Fit::Wanted || (fit == Fit::Tolerated && !node.ready)).then_some(unit)
    });
    let units = Vec::from_iter(wanted);
    let chosen = rollout.cover(&units, (soaks, key), state);
    let reached =
        units.iter().zip(chosen).filter(|it| it.1).map(|(unit, _)| (unit.name, unit.mark));
    let reached = BTreeMap::from_iter(reached);

    let observed = by_node.iter().map(|(name, pods)| {
        let (node, mark) = (view.node(name), reached.get(name.as_str()));
        // One that no wave has reached keeps what it has. Of two, the older is the one that works.
        let kept = pods.iter().find(|(_, pod, _)| pod.is_active()).and_then(|(.., own)| named(own));
        let (version, rules) = match stable.zip(stable_rules.as_ref()) {
            Some((stable, rules)) if mark.is_none() => {
                (kept.filter(|_| rollout.failure().is_none()).unwrap_or(stable), rules)
            }
            _ => (latest, &rules),
        };
        let is_passed_over = stable.is_some() && mark.is_none();
        let has_failed = pods.iter().any(|(_, pod, own)| {
            *own == latest.label() && matches!(Mark::of(view, pod), Mark::Failed(_))
        });
        let device = Device {
            fit: fit(rules, name, node),
            connected: node.is_some_and(|node| node.ready),
            defers: node.is_some_and(NodeView::defers),
            visited: view.visited.contains(*name),
            excused: rollout.has_waves()
                && rollout.failure().is_none()
                && (is_passed_over || has_failed),
            pods: daemons(pods, version.label(), availability),
        };
        let pods = pods.iter().map(|(key, ..)| (*key).clone()).collect();
        (Place { name: (*name).clone(), pods, version }, device)
    });
    let (places, devices) = observed.unzip();
    (rollout, places, devices)
}
