//! When a pod may start, and when it may be stopped.

use std::collections::BTreeSet;

use serde_json::Value;
use skerry_protocol::PodUid;

use super::{Checked, Invariant, Oracle, Violation, demand, holds, image, text};
use crate::broker::End;
use crate::env::Env;
use crate::users::CRASHING_IMAGE;

/// What is known of a pod. It outlasts the object.
#[derive(Debug, Clone, Default)]
pub(super) struct Pod {
    pub name: String,
    /// Its Deployment's uid.
    pub owner: Option<String>,
    /// Its Deployment's name, which one that is deleted and made again keeps.
    app: Option<String>,
    pub image: String,
    pub node: String,
    pub stored: bool,
    /// Its end is on the controller's disk.
    pub completed: bool,
    started: bool,
    /// What no two pods may hold at once: see [`Oracle::post`].
    pub post: Option<String>,
    leased: bool,
    once: bool,
    recreated: bool,
    gated: bool,
    written_off: bool,
    /// The last that the controller heard of it was that it is ready.
    serving: bool,
    /// It was made while a pod of its Deployment had stopped counting.
    replacement: bool,
    /// A user has moved on from its version, though perhaps come back to it since.
    superseded: bool,
    /// Terminating, or gone.
    pub doomed: bool,
    /// It is a standby now.
    pub standby: bool,
    was_standby: bool,
    deleted_by_user: bool,
    /// Some pod has named it in `replaces`.
    pub succeeded: bool,
    /// Its node was unreachable at a time when another version was free to start.
    excused: bool,
}

impl Pod {
    fn is_sibling(&self, other: &Self) -> bool {
        self.owner.is_some() && self.owner == other.owner
    }
}

impl Oracle {
    pub(super) fn follow_pods(&mut self) -> Checked {
        let before = self.pods.clone();
        let seen: Vec<(PodUid, Pod)> = self.all("pods").map(|pod| self.observe(pod)).collect();
        self.pods.values_mut().for_each(|pod| (pod.stored, pod.doomed) = (false, true));
        self.pods.extend(seen);
        let replaced =
            self.all("pods").map(|pod| &pod["metadata"]["annotations"]["skerry.dev/replaces"]);
        for uid in replaced.filter_map(|uid| text(uid).parse().ok()).collect::<Vec<PodUid>>() {
            self.pods.entry(uid).and_modify(|pod| pod.succeeded = true);
        }
        self.excuse_cut_off_versions();
        for (uid, pod) in self.pods.clone() {
            match before.get(&uid) {
                None => {
                    let mut all = self.pods.values().chain(before.values());
                    let replacement =
                        all.any(|it| it.stored && it.written_off && it.is_sibling(&pod));
                    self.pods.insert(uid, Pod { replacement, ..pod });
                }
                Some(old) if pod.doomed && !old.doomed => self.check_deletion(&pod)?,
                Some(_) => {}
            }
        }
        for (device, uid) in &self.running {
            let (node, Pod { name, stored, .. }) = (End::Device(*device), &self.pods[uid]);
            demand!(NoGhosts, *stored, "{name} is gone from the store, and still runs on {node}");
        }
        Ok(())
    }

    fn observe(&self, object: &Value) -> (PodUid, Pod) {
        let (metadata, phase) = (&object["metadata"], text(&object["status"]["phase"]));
        let uid = text(&metadata["uid"]).parse().unwrap();
        let known = self.pods.get(&uid).cloned().unwrap_or_else(|| {
            let set = self.get("replicasets", text(&metadata["ownerReferences"][0]["name"]));
            let owner = set.map(|set| text(&set["metadata"]["ownerReferences"][0]["uid"]));
            let deployment = owner.and_then(|uid| self.deployment(uid));
            Pod {
                name: text(&metadata["name"]).to_owned(),
                owner: owner.map(str::to_owned),
                app: metadata["labels"]["app"].as_str().map(str::to_owned),
                image: image(object).to_owned(),
                leased: !metadata["annotations"]["skerry.dev/stop-after-disconnect"].is_null(),
                once: object["spec"]["restartPolicy"] == "Never",
                recreated: deployment
                    .is_some_and(|it| it["spec"]["strategy"]["type"] == "Recreate"),
                post: self.post(object),
                ..Pod::default()
            }
        });
        let deployment = known.owner.as_ref().and_then(|uid| self.deployment(uid));
        let is_outdated =
            deployment.is_some_and(|it| image(&it["spec"]["template"]) != known.image);
        let standby = !metadata["annotations"]["skerry.dev/standby-for"].is_null();
        let pod = Pod {
            standby,
            was_standby: known.was_standby || standby,
            superseded: known.superseded || is_outdated,
            node: (object["spec"]["nodeName"].as_str())
                .unwrap_or(text(&object["status"]["nominatedNodeName"]))
                .to_owned(),
            stored: true,
            completed: known.completed || matches!(phase, "Succeeded" | "Failed"),
            gated: standby || !metadata["annotations"]["skerry.dev/gated"].is_null(),
            written_off: super::is_written_off(object),
            serving: if phase == "Unknown" { known.serving } else { holds(object, "Ready") },
            doomed: !metadata["deletionTimestamp"].is_null(),
            ..known
        };
        (uid, pod)
    }

    /// Recreate does not wait for a node that it cannot reach.
    pub(super) fn excuse_cut_off_versions(&mut self) {
        let stored = || self.pods.iter().filter(|(_, pod)| pod.stored && pod.recreated);
        let has_rival = |pod: &Pod| {
            stored().any(|(_, it)| it.is_sibling(pod) && it.image != pod.image && !it.gated)
        };
        let excused: BTreeSet<PodUid> = stored()
            .filter(|(_, pod)| !pod.node.is_empty() && !self.is_ready(&pod.node) && has_rival(pod))
            .map(|(uid, _)| *uid)
            .collect();
        self.pods.iter_mut().for_each(|(uid, pod)| pod.excused |= excused.contains(uid));
    }

    /// A serving pod of a Deployment is deleted only if a user's change calls for that, or if it is
    /// a replacement that is no longer needed.
    fn check_deletion(&mut self, pod: &Pod) -> Checked {
        let Some(owner) =
            pod.owner.as_ref().filter(|_| !pod.leased && !pod.deleted_by_user && !pod.standby)
        else {
            return Ok(());
        };
        let Some(spec) = self.deployment(owner).map(|it| &it["spec"]) else { return Ok(()) };
        // A rollout back to a version may have less room than that version has pods that return.
        let is_undone = pod.image == CRASHING_IMAGE || self.has_failed_wave();
        if is_undone
            || image(&spec["template"]) != pod.image
            || (pod.superseded && !pod.written_off)
        {
            return Ok(());
        }
        let (name, replicas) = (&pod.name, super::count(&spec["replicas"]));
        let left =
            self.pods.values().filter(|it| !it.doomed && !it.standby && it.is_sibling(pod)).count()
                as u64;
        demand!(
            LinkAlone,
            left >= replicas,
            "{name} is deleted, which leaves {left} of {replicas}"
        );
        if pod.serving && !pod.replacement && !pod.was_standby {
            let shrinkage = self.shrinkage.entry(owner.clone()).or_default();
            demand!(LinkAlone, *shrinkage > 0, "{name} is deleted, and is no replacement");
            *shrinkage -= 1;
        }
        Ok(())
    }

    pub(crate) fn user_deletes(&mut self, name: &str) {
        for pod in self.pods.values_mut().filter(|pod| pod.stored && pod.name == name) {
            pod.deleted_by_user = true;
        }
    }

    pub(crate) fn runs_once(&self, uid: PodUid) -> bool {
        self.pods[&uid].once
    }

    pub(crate) fn crashes(&self, uid: PodUid) -> bool {
        self.pods[&uid].image == CRASHING_IMAGE
    }

    pub(crate) fn starts(&mut self, env: &Env, device: usize, uid: PodUid) -> Checked {
        let node = End::Device(device);
        let Some(pod) = self.pods.get(&uid) else {
            let detail = format!("{node} starts {uid}, which was never committed");
            return Err(Violation::new(Invariant::Durability, detail));
        };
        let name = &pod.name;
        env.trace(node, format_args!("starts {name}"));
        demand!(RunOnce, !pod.completed, "{node} starts {name}, which has completed");
        demand!(RunOnce, !(pod.once && pod.started), "{node} starts {name} again");
        let is_done = pod.post.as_ref().is_some_and(|post| self.done.contains(post));
        demand!(RunOnce, !is_done, "{node} starts {name}, whose index has succeeded");
        demand!(NoGhosts, pod.stored, "{node} starts {name}, which is gone from the store");
        demand!(NoGhosts, pod.node == node.to_string(), "{node} starts {name} of {}", pod.node);
        for (elsewhere, other) in self.running.iter().map(|(at, uid)| (*at, &self.pods[uid])) {
            let beside = format!("{node} starts {name} beside {} on n{elsewhere}", other.name);
            let is_copy = pod.app.is_some() && pod.app == other.app;
            demand!(SingleCopy, !(is_copy && pod.leased), "{beside}");
            demand!(SingleCopy, pod.post.is_none() || pod.post != other.post, "{beside}");
            let overlaps = other.is_sibling(pod) && pod.recreated && other.image != pod.image;
            demand!(Recreate, !overlaps || pod.excused || other.excused, "{beside}");
        }
        demand!(SingleCopy, self.running.insert((device, uid)), "{node} starts {name} twice");
        self.pods.entry(uid).and_modify(|pod| pod.started = true);
        self.check_takeover(uid, env.now)
    }

    pub(crate) fn told_to_stop(&self, env: &Env, device: usize, uid: PodUid) -> Checked {
        let (node, pod) = (End::Device(device), &self.pods[&uid]);
        env.trace(node, format_args!("stops {}", pod.name));
        let is_due =
            pod.leased || pod.doomed || pod.succeeded || pod.was_standby || self.crashes(uid);
        demand!(LinkAlone, is_due, "{node} stops {}, which nobody deleted or replaced", pod.name);
        self.check_hold(device, uid)
    }

    pub(crate) fn ended(&mut self, env: &Env, device: usize, uid: PodUid) {
        env.trace(End::Device(device), format_args!("{} has ended", self.pods[&uid].name));
        self.running.remove(&(device, uid));
        self.autonomy.note_end(uid);
    }

    pub(crate) fn lost_power(&mut self, device: usize) {
        self.running.retain(|(at, _)| *at != device);
    }
}
