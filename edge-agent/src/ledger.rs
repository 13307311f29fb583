//! All that the node remembers across a reboot, and how a new assignment changes it. Pure.

mod catalog;
#[cfg(test)]
mod tests;
mod verified;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use skerry_protocol::assignment::{AssignedPod, Assignment};
use skerry_protocol::keys::{Signable, Signers};
use skerry_protocol::pod::Image;
use skerry_protocol::site::Site;
use skerry_protocol::{Digest, NodeName, PodUid, decode, encode};

use crate::cache::Rows;
use crate::intake::Delivery;
use crate::pod::Outcome;
pub(crate) use catalog::{Catalog, Entry, Pod};
pub(crate) use verified::{Addressed, Verified};

/// Images that are remembered after their last use: far more than are kept on the disk.
const MAX_FORMER_IMAGES: usize = 64;

pub(crate) type Documents = BTreeMap<Digest, Bytes>;

/// A version that the assignment has left behind, and that runs until its heir's images are ready.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Kept {
    record: AssignedPod,
    /// A listed pod: the successor, or the pod itself when only its spec has changed.
    heir: PodUid,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Ledger {
    pub(crate) assignment: Option<Arc<Verified<Assignment>>>,
    pub(crate) site: Option<Arc<Verified<Site>>>,
    pub(crate) documents: Documents,
    /// What has ended for good, and must not run again.
    pub(crate) outcomes: BTreeMap<PodUid, Outcome>,
    /// The images that were assigned, the latest first.
    pub(crate) history: Vec<Image>,
    kept: BTreeMap<PodUid, Kept>,
}

impl Ledger {
    fn listed(&self) -> impl Iterator<Item = &AssignedPod> {
        self.assignment.iter().flat_map(|assignment| &assignment.content.pods)
    }

    pub(crate) fn grace_override(&self, uid: PodUid) -> Option<u32> {
        let overrides = &self.assignment.as_ref()?.content.grace_overrides;
        overrides.iter().find(|(pod, _)| *pod == uid).map(|(_, seconds)| *seconds)
    }

    /// The pods that are under way, and of which some container must not start again.
    pub(crate) fn begun(&self) -> impl Iterator<Item = PodUid> {
        let outcomes = self.outcomes.iter();
        outcomes.filter(|(_, it)| it.has_begun() && it.verdict.is_none()).map(|(uid, _)| *uid)
    }

    /// The ledger after a new assignment. `runs` says which pods are worth keeping for an heir.
    pub(crate) fn with(&self, delivery: &Delivery, runs: impl Fn(PodUid) -> bool) -> Self {
        let mut next = Self { assignment: Some(delivery.assignment.clone()), ..self.clone() };
        next.documents.extend(delivery.documents.clone());
        let mut current: BTreeMap<_, _> = self.listed().map(|pod| (pod.uid, pod)).collect();
        current.extend(self.kept.iter().map(|(uid, kept)| (*uid, &kept.record)));
        next.kept = current
            .into_iter()
            .filter(|(uid, _)| runs(*uid))
            .filter_map(|(uid, record)| Some((uid, self.keep(record, &next)?)))
            .collect();
        next.tidy();

        let catalog = next.catalog();
        let listed = catalog.values().filter(|entry| entry.stands_in_for.is_none());
        let latest = listed.flat_map(|entry| &entry.latest.containers).map(|c| &c.image);
        let in_use = catalog.values().flat_map(Entry::images);
        let former = self.history.iter().take(MAX_FORMER_IMAGES + 2 * catalog.len());
        let mut seen = BTreeSet::new();
        let images = latest.chain(in_use).chain(former);
        next.history = images.filter(|i| seen.insert((&i.name, i.digest))).cloned().collect();
        next
    }

    fn keep(&self, record: &AssignedPod, next: &Self) -> Option<Kept> {
        let listed = |uid| next.listed().find(|pod| pod.uid == uid);
        if let Some(now) = listed(record.uid) {
            let record = AssignedPod { spec: record.spec, ..now.clone() };
            return (record.spec != now.spec).then_some(Kept { record, heir: now.uid });
        }
        let successor = |uid| next.listed().find(|pod| pod.replaces == Some(uid));
        // When a successor is itself replaced before it could run, its own successor inherits.
        let inheritor = || {
            let kept_for = self.kept.get(&record.uid).map(|kept| kept.heir);
            let is_heir = |pod: &&AssignedPod| {
                pod.uid != record.uid
                    && (Some(pod.uid) == kept_for || pod.replaces == Some(record.uid))
            };
            let former = self.listed().find(is_heir)?;
            match listed(former.uid) {
                Some(heir) => (heir.replaces == former.replaces).then_some(heir),
                None => successor(former.uid),
            }
        };
        let heir = successor(record.uid).or_else(inheritor)?;
        Some(Kept { record: record.clone(), heir: heir.uid })
    }

    /// Forgets the kept versions whose heirs can run. `can_run` gets the kept pod and its heir.
    /// Returns whether there were any.
    pub(crate) fn swap(&mut self, can_run: impl Fn(PodUid, PodUid) -> bool) -> bool {
        let before = self.kept.len();
        self.kept.retain(|uid, kept| !can_run(*uid, kept.heir));
        let swapped = self.kept.len() < before;
        if swapped {
            self.tidy();
        }
        swapped
    }

    fn records(&self) -> impl Iterator<Item = &AssignedPod> {
        self.listed().chain(self.kept.values().map(|kept| &kept.record))
    }

    fn tidy(&mut self) {
        let named: BTreeSet<Digest> = self.records().flat_map(AssignedPod::documents).collect();
        let pods: BTreeSet<PodUid> = self.records().map(|record| record.uid).collect();
        self.documents.retain(|digest, _| named.contains(digest));
        self.outcomes.retain(|uid, _| pods.contains(uid));
    }

    pub(crate) fn rows(&self) -> Rows {
        let mut rows = Rows::new();
        if let Some(assignment) = &self.assignment {
            rows.insert("assignment".into(), assignment.encoded.clone());
            rows.insert("kept".into(), encode(&self.kept).into());
            rows.insert("outcomes".into(), encode(&self.outcomes).into());
            rows.insert("history".into(), encode(&self.history).into());
        }
        rows.extend(self.site.iter().map(|site| ("site".into(), site.encoded.clone())));
        rows.extend(self.documents.iter().map(|(at, bytes)| (at.to_string(), bytes.clone())));
        rows
    }

    /// An assignment that is not whole, or is from an earlier membership, is left out.
    pub(crate) fn from_rows(rows: &Rows, key: &impl Signers, node: &NodeName) -> Self {
        fn row<T: DeserializeOwned>(rows: &Rows, name: &str) -> Option<T> {
            decode(rows.get(name)?).ok()
        }
        fn signed<T: Signable + Addressed>(
            (rows, key, node): (&Rows, &impl Signers, &NodeName),
            name: &str,
        ) -> Option<Arc<Verified<T>>> {
            Verified::new(row(rows, name)?, key, node).ok().map(Arc::new)
        }
        let documents = rows.iter().filter_map(|(name, bytes)| {
            let digest = name.parse().ok().filter(|digest| *digest == Digest::of(bytes))?;
            Some((digest, bytes.clone()))
        });
        let ledger = Self {
            assignment: signed((rows, key, node), "assignment"),
            site: signed((rows, key, node), "site"),
            documents: documents.collect(),
            outcomes: row(rows, "outcomes").unwrap_or_default(),
            history: row(rows, "history").unwrap_or_default(),
            kept: row(rows, "kept").unwrap_or_default(),
        };
        let is_held = |digest| ledger.documents.contains_key(&digest);
        if ledger.assignment.is_some() && ledger.records().flat_map(|r| r.documents()).all(is_held)
        {
            return ledger;
        }
        if rows.contains_key("assignment") {
            tracing::warn!(
                "the cached assignment is not this node's; waiting for the controller's"
            );
        }
        Self { site: ledger.site, ..Self::default() }
    }
}
