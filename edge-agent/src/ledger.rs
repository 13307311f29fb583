//! All that the node remembers across a reboot, and how a new assignment changes it. Pure.

mod catalog;
pub(crate) mod outcome;
#[cfg(test)]
mod tests;
mod verified;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use skerry_protocol::assignment::{AssignedPod, Assignment};
use skerry_protocol::charter::Charter;
use skerry_protocol::keys::{Signable, Signers};
use skerry_protocol::pod::{Image, Source};
use skerry_protocol::site::Site;
use skerry_protocol::{Digest, NodeName, PodUid, decode, encode};

use crate::cache::Rows;
use crate::pod::Outcome;
pub(crate) use catalog::{Catalog, Entry, Pod};
pub(crate) use verified::{Addressed, Unverified, Verified};

/// Images that are remembered after their last use: far more than are kept on the disk.
const MAX_FORMER_IMAGES: usize = 64;

pub(crate) type Documents = BTreeMap<Digest, Bytes>;

/// A version that the assignment has left behind. It runs until its heir may, and is there to go back
/// to until that has become ready.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Kept {
    record: AssignedPod,
    /// Its listed successor. Or the pod itself, when only its spec has changed or it is retiring.
    heir: PodUid,
}

/// How far an update is, once it has begun.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Turn {
    Trial,
    Settled,
    /// For this reason, the earlier version runs.
    Failed(String),
}

/// An assignment with every document that it names.
#[derive(Clone)]
pub(crate) struct Delivery {
    pub(crate) assignment: Arc<Verified<Assignment>>,
    pub(crate) documents: Documents,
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
    /// A person at the device holds its updates.
    pub(crate) is_held: bool,
    kept: BTreeMap<PodUid, Kept>,
    /// Of listed pods, each for the spec with this digest.
    turns: BTreeMap<PodUid, (Digest, Turn)>,
    /// How often the agent has started during each trial.
    boots: BTreeMap<PodUid, u8>,
}

impl Ledger {
    fn listed(&self) -> impl Iterator<Item = &AssignedPod> {
        self.assignment.iter().flat_map(|assignment| &assignment.content.pods)
    }

    pub(crate) fn charter(&self) -> &Charter {
        static NONE: LazyLock<Charter> = LazyLock::new(Charter::default);
        self.assignment.as_ref().map_or(&NONE, |assignment| &assignment.content.charter)
    }

    pub(crate) fn turn(&self, uid: PodUid) -> Option<&Turn> {
        self.turns.get(&uid).map(|(_, turn)| turn)
    }

    /// A settled update lets go of the versions that were kept for it.
    pub(crate) fn set_turn(&mut self, uid: PodUid, turn: Turn) {
        let Some(spec) = self.listed().find(|pod| pod.uid == uid).map(|pod| pod.spec) else {
            return;
        };
        self.kept.retain(|_, kept| kept.heir != uid || turn != Turn::Settled);
        self.turns.insert(uid, (spec, turn));
        self.tidy();
    }

    /// For each start of the agent. Returns whether a trial is under way, and so there is news to write.
    pub(crate) fn note_boot(&mut self) -> bool {
        let trials = self.turns.iter().filter(|(_, (_, turn))| *turn == Turn::Trial);
        self.boots =
            trials.map(|(uid, _)| (*uid, self.boots_on_trial(*uid).saturating_add(1))).collect();
        !self.boots.is_empty()
    }

    pub(crate) fn boots_on_trial(&self, uid: PodUid) -> u8 {
        self.boots.get(&uid).copied().unwrap_or(0)
    }

    /// Whether an earlier spec of this listed pod is kept.
    pub(crate) fn is_own_heir(&self, uid: PodUid) -> bool {
        self.kept.get(&uid).is_some_and(|kept| kept.heir == uid)
    }

    /// Forgets a version that was kept.
    pub(crate) fn let_go(&mut self, uid: PodUid) {
        self.kept.remove(&uid);
        self.tidy();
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
    pub(crate) fn with(
        &self,
        delivery: &Delivery,
        runs: impl Fn(PodUid) -> bool,
        is_ready: impl Fn(PodUid) -> bool,
    ) -> Self {
        // A trial that is overtaken ends as it stands, so that one version is left to run meanwhile.
        let mut before = self.clone();
        for (&uid, (spec, _)) in self.turns.iter().filter(|(_, (_, turn))| *turn == Turn::Trial) {
            if !delivery.assignment.content.pods.iter().any(|it| (it.uid, it.spec) == (uid, *spec))
            {
                let turn = if is_ready(uid) { Turn::Settled } else { Turn::Failed(String::new()) };
                before.set_turn(uid, turn);
            }
        }
        before.followed_by(delivery, |uid| {
            let mut heirs = (before.kept.get(&uid).map(|kept| kept.heir).into_iter())
                .chain(before.listed().filter(|it| it.replaces == Some(uid)).map(|it| it.uid));
            let is_fallback =
                heirs.any(|it| before.turn(it).is_some_and(|it| *it != Turn::Settled));
            is_fallback || (runs(uid) && !matches!(before.turn(uid), Some(Turn::Failed(_))))
        })
    }

    fn followed_by(&self, delivery: &Delivery, is_of_use: impl Fn(PodUid) -> bool) -> Self {
        let mut next = Self { assignment: Some(delivery.assignment.clone()), ..self.clone() };
        next.documents.extend(delivery.documents.clone());
        let mut current: BTreeMap<_, _> = self.listed().map(|pod| (pod.uid, pod)).collect();
        current.extend(self.kept.iter().map(|(uid, kept)| (*uid, &kept.record)));
        next.kept = current
            .into_iter()
            .filter(|(uid, _)| is_of_use(*uid))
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
        let successor = |uid| {
            next.listed().filter(|pod| pod.replaces == Some(uid)).min_by_key(|pod| pod.finished)
        };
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
        // The controller has not heard that this one took over, and names its predecessor once more.
        let rival = || record.replaces.filter(|old| listed(*old).is_none()).and_then(successor);
        let retiring = next.charter().retiring.contains(&record.uid).then_some(record.uid);
        let heir = successor(record.uid)
            .or_else(inheritor)
            .or_else(rival)
            .map(|heir| heir.uid)
            .or(retiring)?;
        // It may run for weeks yet, and the controller sends nothing for it. Its successor reads the same.
        let mut record = record.clone();
        for (source, digest) in &mut record.sources {
            let fellows = next
                .listed()
                .filter(|it| it.namespace == record.namespace)
                .flat_map(|it| &it.sources);
            let mut shared =
                fellows.filter(|(it, _)| matches!(it, Source::ConfigMap(_) | Source::Secret(_)));
            *digest = shared.find(|(it, _)| it == source).map_or(*digest, |(_, latest)| *latest);
        }
        Some(Kept { record, heir })
    }

    fn records(&self) -> impl Iterator<Item = &AssignedPod> {
        self.listed().chain(self.kept.values().map(|kept| &kept.record))
    }

    fn tidy(&mut self) {
        let named: BTreeSet<Digest> = self.records().flat_map(AssignedPod::documents).collect();
        let pods: BTreeSet<PodUid> = self.records().map(|record| record.uid).collect();
        let specs: BTreeSet<_> = self.listed().map(|pod| (pod.uid, pod.spec)).collect();
        self.turns.retain(|uid, (spec, _)| specs.contains(&(*uid, *spec)));
        self.boots
            .retain(|uid, _| self.turns.get(uid).is_some_and(|(_, turn)| *turn == Turn::Trial));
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
        rows.extend((!self.turns.is_empty()).then(|| ("turns".into(), encode(&self.turns).into())));
        rows.extend((!self.boots.is_empty()).then(|| ("boots".into(), encode(&self.boots).into())));
        rows.extend(self.is_held.then(|| ("hold".into(), encode(&true).into())));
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
            is_held: row(rows, "hold").unwrap_or_default(),
            kept: row(rows, "kept").unwrap_or_default(),
            boots: row(rows, "boots").unwrap_or_default(),
            turns: row(rows, "turns").unwrap_or_default(),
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
        Self { site: ledger.site, is_held: ledger.is_held, ..Self::default() }
    }
}
