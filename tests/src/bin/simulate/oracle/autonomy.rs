//! What holds of standbys, waves and holds.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::time::Duration;

use serde_json::Value;
use skerry_protocol::PodUid;

use super::{Checked, Oracle, count, demand, image, is_written_off, text};
use crate::device::{Device, number_of};
use crate::env::seconds;
use crate::users::{CRASHING_IMAGE, DAEMONS, GUARDED, WAVED};

const SILENCE: Duration = seconds(10);
/// With a slow card on top of the silence.
const TAKEOVER_WITHIN: Duration = seconds(17);

#[derive(Default)]
pub(super) struct Autonomy {
    /// The device of every address that a pod with standbys has had.
    holders: BTreeMap<Ipv4Addr, usize>,
    standbys: BTreeMap<PodUid, Standby>,
    /// Since when one device has had no sight of another.
    lost: BTreeMap<(usize, usize), Duration>,
    /// Since when each device's card has said that it is held.
    held: BTreeMap<usize, Duration>,
    /// Since when an update has been due to end each pod. `None` once it is to end for another reason.
    outdated: BTreeMap<PodUid, Option<Duration>>,
}

#[derive(Default)]
struct Standby {
    device: usize,
    /// Every owner that its device may take it to have.
    owners: BTreeSet<Ipv4Addr>,
    /// It is the first in line, and its device has said that it knows of it.
    is_next: bool,
    /// Its device may not have heard that it has moved up.
    was_further_back: bool,
    /// When an owner's node was first out of its sight.
    first_alarm: Option<Duration>,
    /// Since when it should have started.
    needed: Option<Duration>,
}

impl Autonomy {
    pub(super) fn note_hold(&mut self, device: usize, is_held: bool, now: Duration) {
        let since = self.held.remove(&device).unwrap_or(now);
        self.held.extend(is_held.then_some((device, since)));
    }

    pub(super) fn note_end(&mut self, pod: PodUid) {
        self.standbys.entry(pod).and_modify(|it| it.needed = None);
    }
}

fn note<'a>(pod: &'a Value, name: &str) -> &'a str {
    text(&pod["metadata"]["annotations"][format!("skerry.dev/{name}")])
}

fn is_active(pod: &Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_null()
}

impl Oracle {
    pub(crate) fn holder_of(&self, ip: Ipv4Addr) -> Option<usize> {
        self.autonomy.holders.get(&ip).copied()
    }

    pub(crate) fn watched(&self) -> impl Iterator<Item = Ipv4Addr> {
        self.autonomy.holders.keys().copied()
    }

    fn waved(&self) -> Option<&Value> {
        let found = self.get("deployments", WAVED).or(self.get("daemonsets", DAEMONS));
        found.filter(|it| !note(it, "waves").is_empty())
    }

    fn waved_pods(&self) -> impl Iterator<Item = &Value> {
        let app = self.waved().map(|it| &it["metadata"]["name"]);
        self.all("pods").filter(move |pod| Some(&pod["metadata"]["labels"]["app"]) == app)
    }

    /// A first version has no waves, so one that crashes must come after another.
    pub(crate) fn has_every_waved_pod(&self) -> bool {
        self.waved_pods().filter(|pod| is_active(pod)).count() >= self.all("nodes").count()
    }

    pub(super) fn has_failed_wave(&self) -> bool {
        self.waved().is_some_and(|it| note(it, "rollout").contains("Failed"))
    }

    pub(super) fn follow_autonomy(&mut self, now: Duration) -> Checked {
        let mut own = std::mem::take(&mut self.autonomy);
        own.standbys.values_mut().for_each(|it| it.is_next = false);
        for pod in self.all("pods") {
            let uid: PodUid = text(&pod["metadata"]["uid"]).parse().unwrap();
            if !is_active(pod) && note(pod, "superseded").is_empty() {
                own.outdated.insert(uid, None);
            } else if self.pods[&uid].succeeded || !is_active(pod) {
                own.outdated.entry(uid).or_insert(Some(now));
            }
            let Some(device) = pod["spec"]["nodeName"].as_str().map(number_of) else { continue };
            if pod["metadata"]["labels"]["app"] == GUARDED {
                own.holders.insert(text(&pod["status"]["podIP"]).parse().unwrap(), device);
            }
            let ahead = Vec::from_iter(
                note(pod, "standby-behind").split(',').filter_map(|ip| ip.parse().ok()),
            );
            if let Some(owner) = ahead.first() {
                let standby = own.standbys.entry(uid).or_default();
                standby.owners.insert(*owner);
                standby.was_further_back |= ahead.len() > 1;
                let is_known = pod["status"]["reason"] == "Standby" && is_active(pod);
                (standby.device, standby.is_next) =
                    (device, is_known && !standby.was_further_back && standby.owners.len() == 1);
            }
        }
        self.autonomy = own;
        // One that is cut off and written off is followed by another canary.
        let reached = self
            .waved_pods()
            .filter(|pod| image(pod) == CRASHING_IMAGE && is_active(pod) && !is_written_off(pod));
        let reached = Vec::from_iter(reached.map(|pod| text(&pod["metadata"]["name"])));
        demand!(Canary, reached.len() <= 1, "the version that crashes has reached {reached:?}");
        Ok(())
    }

    pub(crate) fn judge_standbys(
        &mut self,
        now: Duration,
        devices: &[Device],
        is_there: &[bool],
    ) -> Checked {
        let Autonomy { holders, standbys, lost, .. } = &mut self.autonomy;
        let pairs =
            (0..devices.len()).flat_map(|one| (0..devices.len()).map(move |other| (one, other)));
        let apart = pairs.filter(|&(one, other)| !(is_there[one] && is_there[other]));
        *lost = apart.map(|pair| (pair, lost.get(&pair).copied().unwrap_or(now))).collect();
        standbys.retain(|uid, _| self.pods[uid].stored);
        for (uid, standby) in standbys {
            let since = |owner| lost.get(&(standby.device, *holders.get(owner)?)).copied();
            let (pod, alarm) = (&self.pods[uid], standby.owners.iter().filter_map(since).min());
            standby.first_alarm = standby.first_alarm.or(alarm);
            let is_needed = alarm.is_some()
                && standby.is_next
                && devices[standby.device].could_start(&pod.image, now)
                && !self.running.contains(&(standby.device, *uid));
            standby.needed = is_needed.then(|| standby.needed.unwrap_or(now));
            let is_in_time = standby.needed.is_none_or(|since| now <= since + TAKEOVER_WITHIN);
            demand!(Failover, is_in_time, "{} has not taken over", pod.name);
        }
        Ok(())
    }

    pub(super) fn check_takeover(&self, uid: PodUid, now: Duration) -> Checked {
        let pod = &self.pods[&uid];
        let alarm = self.autonomy.standbys.get(&uid).and_then(|it| it.first_alarm);
        let is_due = !pod.standby || alarm.is_some_and(|at| at + SILENCE <= now);
        demand!(
            Failover,
            is_due,
            "{} starts, and its owner's node has not been silent for long",
            pod.name
        );
        Ok(())
    }

    pub(super) fn check_hold(&self, device: usize, uid: PodUid) -> Checked {
        let (held, outdated) = (self.autonomy.held.get(&device), self.autonomy.outdated.get(&uid));
        let is_too_early =
            held.zip(outdated.and_then(Option::as_ref)).is_some_and(|(held, due)| held < due);
        demand!(
            Hold,
            !is_too_early || self.crashes(uid),
            "n{device} is held, and stops {}",
            self.pods[&uid].name
        );
        Ok(())
    }

    /// Of a Deployment in a healed fleet, which is one site.
    pub(super) fn standbys_agree(&self, deployment: &Value) -> Checked {
        let wanted: u64 = note(deployment, "standbys").parse().unwrap_or(0);
        let (name, wanted) =
            (&deployment["metadata"]["name"], wanted * count(&deployment["spec"]["replicas"]));
        let own = self.all("pods").filter(|pod| pod["metadata"]["labels"]["app"] == *name);
        let found = own.filter(|pod| !note(pod, "standby-for").is_empty()).count() as u64;
        demand!(Convergence, found == wanted, "{name} has {found} standbys, not {wanted}");
        Ok(())
    }

    /// For a workload whose last version crashes.
    pub(super) fn is_undone(&self) -> Checked {
        demand!(Convergence, self.has_failed_wave(), "the version that crashes is not undone");
        let images = Vec::from_iter(self.waved_pods().map(image));
        let is_whole =
            images.len() == self.all("nodes").count() && images.iter().all(|it| *it == images[0]);
        demand!(
            Convergence,
            is_whole && images[0] != CRASHING_IMAGE,
            "the undo has left {images:?}"
        );
        Ok(())
    }
}
