//! Reads the ledger as the planner needs it. Pure.

use std::collections::BTreeMap;

use skerry_protocol::PodUid;
use skerry_protocol::pod::PodSpec;

use crate::lease::Terms;
use crate::ledger::{Catalog, Entry, Ledger, Pod};
use crate::planner::{Claims, Desired, Goal, Hold, Readiness};

pub(crate) struct Survey<'a> {
    catalog: &'a Catalog,
    ledger: &'a Ledger,
    /// For each pod that a listed one replaces, that one.
    successors: BTreeMap<PodUid, PodUid>,
}

impl<'a> Survey<'a> {
    pub(crate) fn of(catalog: &'a Catalog, ledger: &'a Ledger) -> Self {
        let listed = catalog.iter().filter(|(_, entry)| entry.stands_in_for.is_none());
        let successors = listed.filter_map(|(uid, entry)| {
            Some((entry.pod.record.replaces.filter(|old| old != uid)?, *uid))
        });
        Self { catalog, ledger, successors: successors.collect() }
    }

    /// Of every unfinished pod that has a lease.
    pub(crate) fn terms(&self) -> BTreeMap<PodUid, Terms> {
        let unfinished = self.catalog.iter().filter(|(_, entry)| !is_finished(entry, self.ledger));
        unfinished
            .filter_map(|(uid, it)| Some((*uid, Terms::of(&it.pod.spec, &it.latest)?)))
            .collect()
    }

    pub(crate) fn desired(
        &self,
        readiness: impl Fn(&PodSpec) -> Readiness,
        has_lapsed: impl Fn(PodUid) -> bool,
    ) -> Vec<Desired> {
        let desired = |(&uid, entry): (&PodUid, &Entry)| {
            let gate = entry.pod.record.gated.then_some(Hold::Gate);
            Desired {
                uid,
                claims: claims(&entry.pod),
                images: readiness(&entry.pod.spec),
                finished: is_finished(entry, self.ledger),
                barred: gate.or(has_lapsed(uid).then_some(Hold::Lease)),
                heir: self.listed_heir(uid),
            }
        };
        self.catalog.iter().map(desired).collect()
    }

    /// A pod that is on its way out remembers its `former` heir, or that heir's successor.
    pub(crate) fn heir(&self, uid: PodUid, former: Option<PodUid>) -> Option<PodUid> {
        self.listed_heir(uid).or_else(|| {
            let former = former.filter(|_| !self.catalog.contains_key(&uid))?;
            if self.catalog.contains_key(&former) { Some(former) } else { self.listed_heir(former) }
        })
    }

    fn listed_heir(&self, uid: PodUid) -> Option<PodUid> {
        self.successors.get(&uid).copied().or_else(|| self.catalog.get(&uid)?.stands_in_for)
    }
}

pub(crate) fn is_finished(entry: &Entry, ledger: &Ledger) -> bool {
    let record = &entry.pod.record;
    record.finished || ledger.outcomes.get(&record.uid).is_some_and(|ended| ended.verdict.is_some())
}

pub(crate) fn claims(pod: &Pod) -> Claims {
    let ports = pod.spec.containers.iter().flat_map(|container| &container.ports);
    let host_ports = ports.filter_map(|port| Some((port.transport, port.host?))).collect();
    Claims { name: pod.title(), ip: pod.record.ip, host_ports }
}

/// Whether a pod runs, or would with a lease, or if its images had been looked at yet.
pub(crate) fn would_run(goal: Goal, images: Readiness) -> bool {
    matches!(goal, Goal::Run | Goal::Wait(Hold::Lease))
        || (goal == Goal::Wait(Hold::Images) && images > Readiness::Absent)
}

/// Whether a pod with this goal is expected to become ready after a start of the agent.
pub(crate) fn is_coming_up(goal: Goal) -> bool {
    matches!(goal, Goal::Run | Goal::Wait(Hold::Images | Hold::Lease))
}

/// Lets go of each earlier version whose heir can run. Returns whether there was one.
pub(crate) fn swap(
    ledger: &mut Ledger,
    catalog: &Catalog,
    readiness: impl Fn(&PodSpec) -> Readiness,
) -> bool {
    ledger.swap(|kept, heir| {
        catalog.get(&heir).is_none_or(|entry| {
            let spec = if kept == heir { &entry.latest } else { &entry.pod.spec };
            entry.pod.record.finished || readiness(spec) == Readiness::Ready
        })
    })
}
