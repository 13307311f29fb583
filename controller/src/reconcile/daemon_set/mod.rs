//! Keeps one pod of a DaemonSet on each device that it matches.

mod places;
mod plan;
mod status;

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use skerry_objects::annotations::GATED;
use skerry_objects::{Kind, Status};
use skerry_protocol::{Backoff, NodeName};

use self::places::Place;
use self::plan::{Device, Health, Strategy};
use super::configs;
use super::history::{History, Revision};
use super::ownership::{claim, controlled, is_ending};
use super::pods::{self, Availability, BURST};
use super::waves::Soaks;
use crate::json::{Json, hundredths};
use crate::reconcile::history::revision_of;
use crate::state::State;
use crate::store::Key;
use crate::view::PodView;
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
    pub(crate) fn reconcile(
        &mut self,
        state: &mut State,
        key: &Key,
        soaks: &mut Soaks,
    ) -> Result<(), Status> {
        let now = state.now.uptime;
        self.failures.retain(|_, (until, _)| now < *until + FORGET_FAILURES_AFTER);
        let Some(set) = state.store.get(key)?.filter(|_| !is_ending(state, key)) else {
            return Ok(());
        };
        let set = configs::resolve(state, key, set)?;
        pods::forget_leavers(state)?;
        let history = History::sync(state, key, &set)?;
        let owned = claim(state, key, &set, Kind::Pod)?;

        let mut availability = Availability::of(&set, &set["status"]["numberAvailable"], now);
        let (mut rollout, places, mut devices) =
            places::observe(state, (key, &set), (&history, &owned), &mut availability, soaks);
        let writes = state.store.revision();
        rollout.save(state, key)?;
        hand_over(state, key, &places)?;
        if state.store.revision() != writes {
            return Ok(());
        }
        let rest_ends = self.hold_failures(key, &places, &mut devices, now);
        for at in availability.next.into_iter().chain(rest_ends) {
            state.queue.wake_at(at, Work::DaemonSet(key.clone()));
        }
        let tally = status::Tally::of(
            devices.iter().zip(places.iter().map(|it| it.version.key == history.latest.key)),
        );
        let plan = plan::plan(strategy(&set, tally.desired as usize), &devices);

        let doomed: Vec<Key> =
            plan.delete.iter().map(|&(at, pod)| places[at].pods[pod].clone()).collect();
        pods::delete(state, key, &doomed)?;
        for pod in plan.release.iter().flat_map(|&at| &places[at].pods) {
            state.edit(pod, |pod| pod.annotate(GATED, None))?;
        }
        let new = plan
            .create
            .iter()
            .map(|at| (at, None))
            .chain(plan.stage.iter().map(|at| (at, Some("true"))));
        // A large fleet is gone over seldom, so more is done each time.
        let new = new.take(BURST.max(places.len() / 4)).map(|(&at, gate)| {
            let mut pod = bound_for(daemon(places[at].version, &set), &places[at].name);
            pod.annotate(GATED, gate.map(str::to_owned));
            (pod, 1)
        });
        let count = |state: &State| controlled(&state.view, &set, Kind::Pod).count();
        let before = count(state);
        let refused = pods::create(state, key, Work::DaemonSet(key.clone()), new)?;
        // With no room in a quota for both, the old pod goes first, on one device at a time.
        let is_blocked = refused.as_deref().is_some_and(crate::tenancy::is_over_quota);
        if is_blocked && doomed.is_empty() && plan::is_at_rest(&devices) {
            let next = plan.create.iter().find(|at| !places[**at].pods.is_empty());
            if let Some(&at) = next.filter(|_| count(state) == before) {
                return pods::supersede(state, key, &places[at].pods);
            }
        }
        // After a change it is woken again, and sums up then.
        let has_made = plan.create.len() + plan.stage.len() > 0 && refused.is_none();
        if !doomed.is_empty() || !plan.release.is_empty() || has_made {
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
        history.trim(state, &set, |it| {
            used.contains(it.label()) || rollout.stable() == Some(it.label())
        })?;
        let mut status = tally.status(&set, &state.now.stamp());
        rollout.show(&mut status, &state.now.stamp());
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

/// A bundle names only the new pod, and it is the device that keeps the old one until that works.
fn hand_over(state: &mut State, key: &Key, places: &[Place]) -> Result<(), Status> {
    let view = &state.view;
    let pods = places.iter().filter(|it| view.visited.contains(&it.name)).flat_map(|place| {
        place.pods.iter().filter(|pod| revision_of(view, pod) != Some(place.version.label()))
    });
    let is_replaced = |pod: &PodView| pod.is_active() && view.successor(pod).is_some();
    let replaced =
        Vec::from_iter(pods.filter(|pod| view.pod(pod).is_some_and(is_replaced)).cloned());
    pods::supersede(state, key, &replaced)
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
fn bound_for(mut pod: Value, node: &NodeName) -> Value {
    let named = json!({ "key": "metadata.name", "operator": "In", "values": [node.as_str()] });
    pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
        json!({ "nodeSelectorTerms": [{ "matchFields": [named] }] });
    pod
}
