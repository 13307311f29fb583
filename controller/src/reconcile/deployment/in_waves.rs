//! The waves of a Deployment, which count its replicas.

use serde_json::Value;
use skerry_objects::selector::LabelSelector;
use skerry_objects::waves::{self, Reach};

use super::revision;
use super::sets::{pods_of, without_hash};
use crate::json::Json;
use crate::reconcile::history::CHANGE_CAUSE;
use crate::reconcile::waves::{Mark, Member, Rollout, Soaks};
use crate::state::State;
use crate::store::Key;
use crate::view::{Plight, PodView, View};

/// What the waves allow for now.
#[derive(Default)]
pub(super) struct Bounds {
    /// The most replicas of the current set, and the position of the stable set among the old.
    pub limit: Option<(u64, usize)>,
    pub nodes: Option<LabelSelector>,
}

impl Bounds {
    /// The stable version makes up for a canary that is written off. Otherwise a version that takes its
    /// node down would go from one to the next.
    pub(super) fn of(
        view: &View,
        rollout: &Rollout,
        (current, old): (Option<&Value>, &[Value]),
    ) -> Self {
        let stable = stable(rollout, old).or(old.len().checked_sub(1));
        let pods = current.into_iter().flat_map(|set| replicas(view, set));
        let limit = rollout.limit().map(|limit| {
            limit.saturating_sub(pods.filter(|(_, pod)| pod.written_off).count() as u64)
        });
        Self { limit: limit.zip(stable), nodes: rollout.nodes().cloned() }
    }
}

pub(super) fn version(template: &Value) -> String {
    waves::version(&without_hash(template))
}

pub(super) fn stable(rollout: &Rollout, sets: &[Value]) -> Option<usize> {
    let stable = rollout.stable()?;
    sets.iter().rposition(|set| version(&set["spec"]["template"]) == stable)
}

/// A set's pods that are meant to run.
pub(super) fn replicas<'a>(
    view: &'a View,
    set: &Value,
) -> impl Iterator<Item = (&'a Key, &'a PodView)> + use<'a> {
    let pods = view.dependents.get(&set["metadata"]["uid"].text().into());
    let pods = pods.filter_map(|key| Some((key, view.pod(key)?)));
    pods.filter(|(_, pod)| pod.is_active() && pod.standby.is_none())
}

pub(super) fn follow<'a>(
    state: &State,
    (key, deployment): (&Key, &'a Value),
    (current, old): (Option<&Value>, &[Value]),
    soaks: &mut Soaks,
) -> Rollout<'a> {
    let (view, spec) = (&state.view, &deployment["spec"]);
    let all = u64::from(spec["replicas"].count());
    let mut rollout = Rollout::open(
        deployment,
        "replicas",
        || version(&spec["template"]),
        || {
            let count = |set| pods_of(view, set).filter(|pod| pod.is_active()).count();
            old.iter()
                .chain(current)
                .map(|set| (version(&set["spec"]["template"]), count(set)))
                .collect()
        },
    );
    let is_on = |nodes: &LabelSelector, pod: &PodView| {
        pod.node().and_then(|name| view.node(name)).is_some_and(|node| nodes.matches(&node.labels))
    };
    rollout.begin(|reach, before| match reach {
        Reach::Until(share) => before.max(share.of(all as usize).div_ceil(100) as u64),
        Reach::Labelled(nodes) => {
            let there =
                old.iter().flat_map(|set| replicas(view, set)).filter(|(_, pod)| is_on(nodes, pod));
            before + there.count().max(1) as u64
        }
        Reach::Rest => before,
    });
    // Outside a rollout, a pod that fails is no news about an update.
    let is_behind = |pod: &PodView| matches!(pod.plight, Some(Plight::Held | Plight::RolledBack));
    let is_updating = old.iter().any(|set| pods_of(view, set).next().is_some())
        || current.is_some_and(|set| pods_of(view, set).any(is_behind));
    if rollout.stable().is_none() && !is_updating {
        return rollout;
    }
    let due = rollout.limit().unwrap_or(all).min(all);
    let member = |(key, pod): (&Key, &PodView)| Member {
        name: key.name.to_string(),
        mark: Mark::of(view, pod),
        nodes: Vec::from_iter(pod.node().cloned()),
        // When every replica has the version already, none is left to be put on the wave's nodes.
        is_of_wave: due == all || rollout.nodes().is_none_or(|nodes| is_on(nodes, pod)),
    };
    let mut members =
        Vec::from_iter(current.into_iter().flat_map(|set| replicas(view, set)).map(member));
    if (members.len() as u64) < due {
        members.push(Member {
            name: String::new(),
            mark: Mark::Coming,
            nodes: Vec::new(),
            is_of_wave: true,
        });
    }
    rollout.judge(&members, all as usize, (soaks, key), state);
    rollout
}

/// The Deployment and its sets, as they would be had somebody gone back to the set at `stable`.
pub(super) fn turned_back(
    deployment: &Value,
    (current, old): (Option<&Value>, &[Value]),
    stable: usize,
) -> (Value, Value, Vec<Value>) {
    let (mut deployment, mut old) = (deployment.clone(), old.to_vec());
    let stable = old.remove(stable);
    deployment["spec"]["template"] = without_hash(&stable["spec"]["template"]);
    deployment.annotate(CHANGE_CAUSE, None);
    old.extend(current.cloned());
    old.sort_by_key(revision);
    (deployment, stable, old)
}
