//! The ledger's pods with their documents decoded. Replicas share what they have in common.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use skerry_protocol::assignment::{AssignedPod, Data};
use skerry_protocol::pod::{Backing, Container, Home, Image, PodSpec, Role, Source};
use skerry_protocol::{Digest, PodUid, decode};

use super::{Documents, Ledger, Turn};

/// All that it takes to run a pod, but for its images.
#[derive(Debug)]
pub(crate) struct Pod {
    pub(crate) record: AssignedPod,
    /// It has no containers if this release cannot read it.
    pub(crate) spec: Arc<PodSpec>,
    pub(crate) sources: Vec<(Source, Arc<Data>)>,
}

/// The record names all the rest by digest.
impl PartialEq for Pod {
    fn eq(&self, other: &Self) -> bool {
        self.record == other.record
    }
}

impl Pod {
    pub(crate) fn source(&self, source: &Source) -> Option<&Data> {
        self.sources.iter().find(|(known, _)| known == source).map(|(_, data)| &**data)
    }

    pub(crate) fn backing(&self, claim: &Source) -> Option<Backing> {
        Backing::from_data(self.source(claim).filter(|_| matches!(claim, Source::Claim(_)))?)
    }

    /// Whether it mounts the persistent volume that the agent keeps under this handle.
    pub(crate) fn mounts(&self, volume: &str) -> bool {
        let mut backings = self.sources.iter().filter_map(|(source, _)| self.backing(source));
        backings.any(|it| matches!(it.home, Home::Managed { handle, .. } if handle == volume))
    }

    /// The containers that run side by side.
    fn lasting(&self) -> impl Iterator<Item = &Container> {
        self.spec.containers.iter().filter(|container| container.role != Role::Init)
    }

    pub(crate) fn memory_request(&self) -> u64 {
        self.lasting().filter_map(|c| c.requests.memory_bytes).fold(0, u64::saturating_add)
    }

    /// `None` if any container has none.
    pub(crate) fn memory_limit(&self) -> Option<u64> {
        let sum = self.lasting().try_fold(0u64, |sum, c| sum.checked_add(c.limits.memory_bytes?));
        let mut limits = self.spec.containers.iter().map(|c| c.limits.memory_bytes);
        limits.try_fold(sum?, |most, limit| Some(most.max(limit?)))
    }

    /// As `namespace/name`.
    pub(crate) fn title(&self) -> String {
        format!("{}/{}", self.record.namespace, self.record.name).escape_debug().to_string()
    }
}

/// A pod that the node should have.
#[derive(Debug)]
pub(crate) struct Entry {
    /// What to run now. Its spec is an earlier one until its update begins, and if that fails.
    pub(crate) pod: Arc<Pod>,
    pub(crate) latest: Arc<PodSpec>,
    /// The listed pod for which this unlisted one stands in, or else itself.
    pub(crate) stands_in_for: Option<PodUid>,
}

impl Entry {
    /// Those of both specs, with repeats.
    pub(crate) fn images(&self) -> impl Iterator<Item = &Image> {
        self.pod.spec.containers.iter().chain(&self.latest.containers).map(|c| &c.image)
    }
}

pub(crate) type Catalog = BTreeMap<PodUid, Entry>;

struct Decoded<'a, T>(&'a Documents, BTreeMap<Digest, Option<Arc<T>>>);

impl<T: DeserializeOwned> Decoded<'_, T> {
    fn get(&mut self, digest: Digest) -> Option<Arc<T>> {
        let read = || decode(self.0.get(&digest)?).ok().map(Arc::new);
        self.1.entry(digest).or_insert_with(read).clone()
    }
}

impl Ledger {
    pub(crate) fn catalog(&self) -> Catalog {
        let mut specs = Decoded(&self.documents, BTreeMap::new());
        let mut data = Decoded(&self.documents, BTreeMap::new());
        let mut entry = |record: &AssignedPod, latest, stands_in_for| {
            let mut spec = |digest| specs.get(digest).unwrap_or_else(|| PodSpec::empty().into());
            let sources = record.sources.iter();
            let sources = sources.filter_map(|(source, at)| Some((source.clone(), data.get(*at)?)));
            let pod =
                Pod { record: record.clone(), spec: spec(record.spec), sources: sources.collect() };
            (record.uid, Entry { pod: Arc::new(pod), latest: spec(latest), stands_in_for })
        };
        let mut catalog: Catalog = self.listed().map(|pod| entry(pod, pod.spec, None)).collect();
        for (uid, kept) in &self.kept {
            catalog.extend([match self.listed().find(|pod| pod.uid == *uid) {
                Some(_) if self.turn(*uid) == Some(&Turn::Trial) => continue,
                Some(listed) => entry(&kept.record, listed.spec, None),
                None => entry(&kept.record, kept.record.spec, Some(kept.heir)),
            }]);
        }
        catalog.retain(|_, entry| entry.latest.erases().is_none());
        catalog
    }

    /// Of the versions that it may go back to, which the catalog may lack during a trial.
    pub(crate) fn kept_images(&self) -> Vec<Digest> {
        let mut specs = Decoded::<PodSpec>(&self.documents, BTreeMap::new());
        let specs =
            Vec::from_iter(self.kept.values().filter_map(|kept| specs.get(kept.record.spec)));
        specs.iter().flat_map(|spec| &spec.containers).map(|it| it.image.digest).collect()
    }

    /// The handles of the volumes that the assignment says to erase, by the order's uid.
    pub(crate) fn erasures(&self) -> BTreeMap<PodUid, String> {
        let mut specs = Decoded::<PodSpec>(&self.documents, BTreeMap::new());
        let order = |pod: &AssignedPod| Some((pod.uid, specs.get(pod.spec)?.erases()?.to_owned()));
        self.listed().filter_map(order).collect()
    }
}
