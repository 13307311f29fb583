//! Who has which volume, and which work a change to that calls for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::Value;
use skerry_objects::Kind;
use skerry_protocol::NodeName;

use super::model::{Claim, Class, Phase, Volume};
use super::{DEFAULT_CLASS, DISK_BYTES, Task};
use crate::json::Json;
use crate::store::Key;
use crate::view::{self, Entry, PodView, View};
use crate::work::{Queue, Work};

#[derive(Default)]
pub(crate) struct Index {
    pub(super) claims: BTreeMap<Key, Claim>,
    pub(super) volumes: BTreeMap<Key, Arc<Volume>>,
    pub(super) classes: BTreeMap<String, Class>,
    /// The bytes in all, of the nodes that have told.
    pub(super) disks: BTreeMap<NodeName, u64>,
    /// The volumes that the controller provides.
    pub(super) on_node: view::Index<NodeName>,
    /// Under a claim the volumes that name it, and under a volume the claims.
    pub(super) naming: view::Index<Key>,
    /// Volumes without a claim.
    pub(super) free: BTreeSet<Key>,
    /// Pods, by their claims.
    users: view::Index<Key>,
    /// Claims, by their pods.
    pub(super) used_by: view::Index<Key>,
    pending: BTreeSet<Key>,
    /// What the latest write replaced, if that was a volume.
    former: Option<Arc<Volume>>,
    /// The claims of the pod that was written last.
    touched: Vec<Key>,
}

/// The pods that name a claim.
pub(super) fn users<'a>(
    view: &'a View,
    claim: &Key,
) -> impl Iterator<Item = (&'a Key, &'a PodView)> + use<'a> {
    view.volumes.users.get(claim).filter_map(|key| Some((key, view.pod(key)?)))
}

impl Index {
    /// Takes in every write, after the view has. `uptime` is `None` while loading.
    pub(crate) fn update(
        &mut self,
        key: &Key,
        object: Option<&Value>,
        before: Option<&Entry>,
        after: Option<&Entry>,
    ) {
        match key.kind {
            Kind::PersistentVolumeClaim => self.set_claim(key, object.map(Claim::of)),
            Kind::PersistentVolume => self.set_volume(key, object.map(Volume::of)),
            Kind::StorageClass => {
                self.classes.remove(&*key.name);
                self.classes.extend(object.map(|class| (key.name.to_string(), Class::of(class))));
            }
            Kind::Node => {
                let Some((name, _)) = before.or(after).and_then(Entry::node) else { return };
                let bytes = object.and_then(|node| node.annotation(DISK_BYTES)?.parse().ok());
                self.disks.remove(name);
                self.disks.extend(bytes.map(|bytes| (name.clone(), bytes)));
            }
            Kind::Pod => {
                // A pod's volumes never change, but another pod may take its name.
                self.touched = self.used_by.get(key).cloned().collect();
                let old = self.touched.len();
                let volumes = object.iter().flat_map(|pod| pod["spec"]["volumes"].items());
                let names =
                    volumes.filter_map(|it| it["persistentVolumeClaim"]["claimName"].as_str());
                self.touched
                    .extend(names.map(|name| key.sibling(Kind::PersistentVolumeClaim, name)));
                for (at, claim) in self.touched.iter().enumerate() {
                    self.users.set(claim.clone(), key, at >= old);
                    self.used_by.set(key.clone(), claim, at >= old);
                }
            }
            _ => {}
        }
    }

    fn set_claim(&mut self, key: &Key, claim: Option<Claim>) {
        if let Some(volume) = self.claims.remove(key).and_then(|old| old.volume) {
            self.naming.set(volume, key, false);
        }
        self.pending.remove(key);
        let Some(claim) = claim else { return };
        claim.volume.iter().for_each(|volume| self.naming.set(volume.clone(), key, true));
        self.pending.extend((claim.phase == Phase::Pending).then(|| key.clone()));
        self.claims.insert(key.clone(), claim);
    }

    fn set_volume(&mut self, key: &Key, volume: Option<Volume>) {
        let volume = volume.map(Arc::new);
        self.former = self.volumes.remove(key);
        self.free.remove(key);
        for (volume, present) in [(&self.former, false), (&volume, true)] {
            let Some(Volume { node, claim, .. }) = volume.as_deref() else { continue };
            node.iter().for_each(|node| self.on_node.set(node.clone(), key, present));
            claim.iter().for_each(|(claim, _)| self.naming.set(claim.clone(), key, present));
            self.free.extend((present && claim.is_none()).then(|| key.clone()));
        }
        self.volumes.extend(volume.map(|volume| (key.clone(), volume)));
    }

    /// Of several the newest counts, as in Kubernetes, and any before the one made at the start.
    pub(super) fn default_class(&self) -> Option<&str> {
        let marked = self.classes.iter().filter_map(|(name, class)| {
            Some((class.default_since.as_ref()?, name != DEFAULT_CLASS, name))
        });
        marked.max().map(|(.., name)| name.as_str())
    }

    /// The volume that the claim names, if that names the claim too.
    pub(super) fn bound_volume(&self, key: &Key) -> Option<(&Key, &Arc<Volume>)> {
        let claim = self.claims.get(key).filter(|claim| claim.phase != Phase::Pending)?;
        let found = self.volumes.get_key_value(claim.volume.as_ref()?);
        found.filter(|(_, volume)| volume.is_for(key, claim))
    }

    /// The volumes without a claim that would do for this one, the smallest first.
    pub(super) fn offers(&self, claim: &Claim) -> Vec<(&Key, &Arc<Volume>)> {
        let free = self.free.iter().filter_map(|key| self.volumes.get_key_value(key));
        let mut offers: Vec<_> = free
            .filter(|(key, _)| self.naming.get(key).next().is_none())
            .filter(|(_, volume)| claim.mismatch(volume).is_none())
            .filter(|(_, volume)| claim.selector.iter().all(|it| it.matches(&volume.labels)))
            .collect();
        offers.sort_by_key(|(_, volume)| volume.backing.capacity_bytes);
        offers
    }

    /// What the node's disk has beyond the capacities of its volumes. `None` if that is not known.
    pub(super) fn room(&self, node: &NodeName) -> Option<u64> {
        let volumes = self.on_node.get(node).filter_map(|key| self.volumes.get(key));
        let sizes = volumes.map(|volume| volume.backing.capacity_bytes);
        Some(sizes.fold(*self.disks.get(node)?, u64::saturating_sub))
    }

    /// For the node's volumes and their claims.
    pub(super) fn work_on(&self, node: &NodeName) -> impl Iterator<Item = Work> + use<'_> {
        let volumes = self.on_node.get(node);
        volumes.flat_map(|volume| self.naming.get(volume).chain([volume])).map(work)
    }
}

fn work(key: &Key) -> Work {
    let task = if key.kind == Kind::PersistentVolume { Task::Volume } else { Task::Claim };
    Work::Volumes(task(key.clone()))
}

/// The view already holds the change. `before` is what it replaced.
pub(crate) fn wake(view: &View, key: &Key, before: Option<&Entry>, queue: &mut Queue) {
    let (index, after) = (&view.volumes, view.objects.get(key));
    let wake_the_waiting = |queue: &mut Queue| {
        queue.wake_all(index.pending.iter().map(work).chain([Work::ScheduleAll]));
    };
    match key.kind {
        Kind::PersistentVolumeClaim => {
            queue.wake_all(index.naming.get(key).chain([key]).map(work));
            wake_users(view, key, queue);
        }
        Kind::PersistentVolume => {
            queue.wake(work(key));
            for volume in index.former.iter().chain(index.volumes.get(key)) {
                queue.wake_all(volume.node.clone().map(Work::Assign));
                queue.wake_all(volume.claim.iter().map(|(claim, _)| work(claim)));
                // The room that it had may let another grow.
                let freed = volume.node.clone().filter(|_| after.is_none());
                queue.wake_all(freed.map(|node| Work::Volumes(Task::Disk(node))));
            }
            for claim in index.naming.get(key) {
                queue.wake(work(claim));
                wake_users(view, claim, queue);
            }
            if after.is_none() || index.free.contains(key) {
                wake_the_waiting(queue);
            }
        }
        Kind::StorageClass => wake_the_waiting(queue),
        Kind::Node if before.is_none() || after.is_none() => {
            let node = before.or(after).and_then(Entry::node);
            queue.wake_all(node.map(|(name, _)| Work::Volumes(Task::Disk(name.clone()))));
        }
        Kind::Pod if before != after => queue.wake_all(index.touched.iter().map(work)),
        _ => {}
    }
}

fn wake_users(view: &View, claim: &Key, queue: &mut Queue) {
    for (key, pod) in users(view, claim) {
        match pod.node() {
            Some(node) => queue.wake(Work::Assign(node.clone())),
            None => {
                // A StatefulSet makes a deleted claim again for a pod that waits.
                let set = view.controller_of(key, Kind::StatefulSet).cloned();
                queue.wake_all(set.map(Work::StatefulSet).into_iter().chain([Work::ScheduleAll]));
            }
        }
    }
}
