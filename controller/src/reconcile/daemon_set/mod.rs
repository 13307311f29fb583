//! Keeps one pod of a DaemonSet on each device that it matches.

mod plan;
mod status;

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use skerry_objects::{Kind, REVISION_HASH, Status};
use skerry_protocol::{Backoff, NodeName};

use self::plan::{Daemon, Device, Fit, Health, Strategy};
use super::history::{History, Revision};
use super::ownership::{claim, controlled, is_ending};
use super::pods::{self, Availability, BURST};
use crate::json::{Json, hundredths};
use crate::scheduler::{Effect, Rules};
use crate::state::State;
use crate::store::Key;
use crate::view::{Stage, View};
use crate::work::Work;

/// As in Kubernetes. A daemon tolerates pressure, so a device may evict it again and again.
const AFTER_FAILURE: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(900));
const FORGET_FAILURES_AFTER: Duration = Duration::from_secs(1800);

/// What Kubernetes has every daemon tolerate.
const TOLERATED: [(&str, &str); 6] = [
    ("not-ready", "NoExecute"),
    ("unreachable", "NoExecute"),
    ("disk-pressure", "NoSchedule"),
    ("memory-pressure", "NoSchedule"),
    ("pid-pressure", "NoSchedule"),
    ("unschedulable", "NoSchedule"),
];

#[derive(Default)]
pub(crate) struct DaemonSets {
    /// For each set and node where a pod has failed, the time before which no other is cleared away.
    failures: BTreeMap<(Key, NodeName), (Duration, Backoff)>,
}

/// A device, and the keys of its pods.
struct Place {
    name: NodeName,
    pods: Vec<Key>,
}

/// Whether a new pod takes the old one's place, and does not start beside it.
pub(crate) fn swaps(set: &Value) -> bool {
    !matches!(strategy(set, 1), Strategy::Surge(_))
}

/// Both bounds round up: of 12 devices, 10% is 2.
fn strategy(set: &Value, devices: usize) -> Strategy {
    let update = &set["spec"]["updateStrategy"];
    let [surge, unavailable] = ["maxSurge", "maxUnavailable"].map(|bound| {
        hundredths(&update["rollingUpdate"][bound], devices.max(1) as u64).div_ceil(100) as usize
    });
    match update["type"].text() {
        "OnDelete" => Strategy::OnDelete,
        _ if surge > 0 => Strategy::Surge(surge),
        _ => Strategy::Swap(unavailable.max(1)),
    }
}

impl DaemonSets {
    pub(crate) fn reconcile(&mut self, state: &mut State, key: &Key) -> Result<(), Status> {
        let now = state.now.uptime;
        self.failures.retain(|_, (until, _)| now < *until + FORGET_FAILURES_AFTER);
        let Some(set) = state.store.get(key)?.filter(|_| !is_ending(state, key)) else {
            return Ok(());
        };
        let history = History::sync(state, key, &set)?;
        let owned = claim(state, key, &set, Kind::Pod)?;
        let pod = daemon(&history.latest, &set);

        let mut availability = Availability::of(&set, &set["status"]["numberAvailable"], now);
        let (places, mut devices) = observe(
            &state.view,
            &Rules::of(&pod["spec"]),
            &history.latest,
            &owned,
            &mut availability,
        );
        let rest_ends = self.hold_failures(key, &places, &mut devices, now);
        for at in availability.next.into_iter().chain(rest_ends) {
            state.queue.wake_at(at, Work::DaemonSet(key.clone()));
        }
        let tally = status::Tally::of(&devices);
        let plan = plan::plan(strategy(&set, tally.desired as usize), &devices);

        let doomed: Vec<Key> =
            plan.delete.iter().map(|&(at, pod)| places[at].pods[pod].clone()).collect();
        pods::delete(state, key, &doomed)?;
        let new = plan.create.iter().take(BURST).map(|&at| (bound_for(&pod, &places[at].name), 1));
        let count = |state: &State| controlled(&state.view, &set, Kind::Pod).count();
        let before = count(state);
        let refused = pods::create(state, key, Work::DaemonSet(key.clone()), new)?;
        // With no room in a quota for both, the old pod goes first, on one device at a time.
        let is_blocked = refused.as_deref().is_some_and(crate::tenancy::is_over_quota);
        if is_blocked && doomed.is_empty() && plan::is_at_rest(&devices) {
            let next = plan.create.iter().find(|at| !places[**at].pods.is_empty());
            if let Some(&at) = next.filter(|_| count(state) == before) {
                return pods::delete(state, key, &places[at].pods);
            }
        }
        // After a change it is woken again, and sums up then.
        if !doomed.is_empty() || (!plan.create.is_empty() && refused.is_none()) {
            return Ok(());
        }
        if tally.updated < tally.desired {
            let all =
                places.iter().zip(&devices).flat_map(|(place, it)| place.pods.iter().zip(&it.pods));
            let waiting = all.filter(|(_, pod)| pod.current && pod.health == Health::Unready);
            pods::explain_stall(state, key, waiting.map(|(key, _)| key))?;
        }
        let labels = owned.iter().filter_map(|pod| revision_of(&state.view, pod));
        let used: std::collections::BTreeSet<String> = labels.map(str::to_owned).collect();
        history.trim(state, &set, |revision| used.contains(revision.label()))?;
        let status = tally.status(&set, &state.now.stamp());
        state.edit(key, |set| set["status"] = status)
    }

    /// Lets an ended pod rest while its device's last failure is recent. Returns when the first rest ends.
    fn hold_failures(
        &mut self,
        set: &Key,
        places: &[Place],
        devices: &mut [Device],
        now: Duration,
    ) -> Option<Duration> {
        let mut first: Option<Duration> = None;
        for (place, device) in places.iter().zip(devices) {
            for pod in device.pods.iter_mut().filter(|pod| pod.health == Health::Ended) {
                let (until, backoff) = self
                    .failures
                    .entry((set.clone(), place.name.clone()))
                    .or_insert((now, AFTER_FAILURE));
                if now < *until {
                    pod.health = Health::Resting;
                    first = Some(first.map_or(*until, |first| first.min(*until)));
                } else {
                    *until = now + backoff.wait();
                }
            }
        }
        first
    }
}

fn revision_of<'a>(view: &'a View, pod: &Key) -> Option<&'a str> {
    view.objects.get(pod)?.meta.labels.get(REVISION_HASH).map(String::as_str)
}

/// Every node, and every name of a node that a pod is meant for.
fn observe(
    view: &View,
    rules: &Rules,
    latest: &Revision,
    owned: &[Key],
    availability: &mut Availability,
) -> (Vec<Place>, Vec<Device>) {
    let mut by_node: BTreeMap<_, Vec<_>> =
        view.nodes().map(|(name, _)| (name, Vec::new())).collect();
    for (key, pod) in owned.iter().filter_map(|key| Some((key, view.pod(key)?))) {
        if let Some(name) = pod.destination() {
            by_node.entry(name).or_default().push((key, pod));
        }
    }
    let observed = by_node.into_iter().map(|(name, mut pods)| {
        pods.sort_by_key(|(_, pod)| &pod.created);
        let node = view.node(name);
        let fit = match node.filter(|node| rules.wants(name, node)) {
            Some(node) if !rules.tolerates(node, Effect::NoExecute) => match node.ready {
                true => Fit::Unwanted,
                false => Fit::Tolerated,
            },
            Some(node) if !rules.tolerates(node, Effect::NoSchedule) => Fit::Tolerated,
            Some(_) => Fit::Wanted,
            None => Fit::Unwanted,
        };
        // Also one that is being deleted: a device keeps that running until its successor can start.
        let is_live =
            |uid| pods.iter().any(|(_, pod)| pod.uid == uid && pod.stage != Stage::Finished);
        let daemons = pods.iter().map(|(key, pod)| Daemon {
            current: revision_of(view, key) == Some(latest.label()),
            challenger: pod.placement.as_ref().is_none_or(|it| it.replaces.is_some_and(is_live)),
            health: match pod.stage {
                _ if pod.deletion.is_some() => Health::Leaving,
                Stage::Finished => Health::Ended,
                Stage::Unknown => Health::Unknown,
                Stage::Pending | Stage::Running => Health::Unready,
                stage if availability.has(stage) => Health::Available,
                Stage::Ready { .. } => Health::Ready,
            },
        });
        let device =
            Device { fit, connected: node.is_some_and(|node| node.ready), pods: daemons.collect() };
        (
            Place {
                name: name.clone(),
                pods: pods.iter().map(|(key, _)| (*key).clone()).collect(),
            },
            device,
        )
    });
    observed.unzip()
}

fn daemon(revision: &Revision, set: &Value) -> Value {
    let mut pod = revision.pod(set);
    let mut tolerations = pod["spec"]["tolerations"].items().to_vec();
    for (name, effect) in TOLERATED {
        let key = format!("node.kubernetes.io/{name}");
        tolerations.retain(|it| it["key"] != key || it["effect"] != effect);
        tolerations.push(json!({ "key": key, "operator": "Exists", "effect": effect }));
    }
    pod["spec"].set("tolerations", tolerations.into());
    pod
}

/// The scheduler binds it, so it waits for room, and may preempt, like any other pod.
fn bound_for(pod: &Value, node: &NodeName) -> Value {
    let named = json!({ "key": "metadata.name", "operator": "In", "values": [node.as_str()] });
    let mut pod = pod.clone();
    pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
        json!({ "nodeSelectorTerms": [{ "matchFields": [named] }] });
    pod
}
