//! Reads the ledger as the planner needs it. Pure.

use std::collections::{BTreeMap, BTreeSet};

use skerry_protocol::PodUid;
use skerry_protocol::pod::PodSpec;
use skerry_protocol::status::{Cause, FALLBACK, HELD, ROLLED_BACK, STANDBY};

use crate::ledger::{Catalog, Entry, Ledger, Pod, Turn};
use crate::planner::gates::Closed;
use crate::planner::lease::Terms;
use crate::planner::{Claims, Desired, Goal, Hold, Readiness};

pub(crate) struct Survey<'a> {
    catalog: &'a Catalog,
    ledger: &'a Ledger,
    /// For each pod that a listed one replaces, that one.
    successors: BTreeMap<PodUid, PodUid>,
    /// The pods that are updates, each with those whose place it takes. That may be its own, or none.
    pub(crate) updates: BTreeMap<PodUid, Vec<PodUid>>,
}

/// What the node itself allows now.
#[derive(Clone, Copy)]
pub(crate) struct Leave<'a> {
    pub(crate) closed: Option<Closed>,
    pub(crate) on_duty: &'a BTreeSet<PodUid>,
}

impl<'a> Survey<'a> {
    pub(crate) fn of(catalog: &'a Catalog, ledger: &'a Ledger) -> Self {
        let listed = catalog.iter().filter(|(_, entry)| entry.stands_in_for.is_none());
        // Of two that name one pod, that which has not ended comes last, and so counts.
        let mut listed = Vec::from_iter(listed);
        listed.sort_by_key(|(_, entry)| !is_finished(entry, ledger));
        let successors = listed.into_iter().filter_map(|(uid, entry)| {
            Some((entry.pod.record.replaces.filter(|old| old != uid)?, *uid))
        });
        let mut survey =
            Self { catalog, ledger, successors: successors.collect(), updates: BTreeMap::new() };
        let lasts = |uid: &PodUid| catalog.get(uid).is_some_and(|it| !is_finished(it, ledger));
        for (uid, entry) in catalog.iter().filter(|(uid, _)| lasts(uid)) {
            let own = (entry.stands_in_for.is_none() && ledger.is_own_heir(*uid)).then_some(*uid);
            for heir in own.into_iter().chain(survey.listed_heir(*uid)) {
                survey.updates.entry(heir).or_default().push(*uid);
            }
        }
        for (new, _) in ledger.charter().beside.iter().filter(|(_, old)| lasts(old)) {
            survey.updates.entry(*new).or_default();
        }
        survey
    }

    /// Of an update that takes place in another pod's stead or beside it, and not within its own.
    fn turn_of_newcomer(&self, uid: PodUid) -> Option<Option<&Turn>> {
        let turn = self.ledger.turn(uid);
        let is_update = self.updates.contains_key(&uid) || matches!(turn, Some(Turn::Failed(_)));
        (is_update && !self.ledger.is_own_heir(uid)).then_some(turn)
    }

    pub(crate) fn has_successor(&self, uid: PodUid) -> bool {
        self.successors.contains_key(&uid)
    }

    /// What the pod's status should say of a decision that the node has made by itself.
    pub(crate) fn remark(&self, uid: PodUid, goal: Goal, leave: Leave) -> Option<Cause> {
        let is_standby = self.ledger.charter().standbys.iter().any(|(it, _)| *it == uid);
        let heirs_turn = self.listed_heir(uid).and_then(|heir| self.ledger.turn(heir));
        let (reason, message) = match (goal, self.ledger.turn(uid), leave.closed) {
            (Goal::Finished, ..) => return None,
            (_, Some(Turn::Failed(why)), _) => {
                (ROLLED_BACK, format!("the device runs the version before, since this one {why}"))
            }
            (Goal::Wait(Hold::Gate), ..) if is_standby => (
                STANDBY,
                "it starts if the node of the pod that it stands by for falls silent".into(),
            ),
            (Goal::Replaced, ..) if heirs_turn == Some(&Turn::Trial) => {
                (FALLBACK, "it runs again unless its successor becomes ready".into())
            }
            (Goal::Wait(Hold::Update), _, Some(closed)) => {
                (HELD, format!("it is staged; {closed}"))
            }
            (Goal::Run, _, Some(closed))
                if self.ledger.is_own_heir(uid) && self.ledger.turn(uid) != Some(&Turn::Trial) =>
            {
                (HELD, format!("it runs on as it was; {closed}"))
            }
            _ => return None,
        };
        Some(Cause::new(reason, message))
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
        leave: Leave,
    ) -> Vec<Desired> {
        // A gated successor ends only a deleted pod, whose end is what the gate waits for.
        let must_stay = |entry: &Entry, heir: &PodUid| {
            let is_gated = self.catalog.get(heir).is_some_and(|it| it.pod.record.gated);
            is_gated && (entry.stands_in_for.is_none() || leave.closed.is_some())
        };
        let desired = |(&uid, entry): (&PodUid, &Entry)| {
            let is_gated = entry.pod.record.gated && !leave.on_duty.contains(&uid);
            let (mut images, mut barred) =
                (readiness(&entry.pod.spec), is_gated.then_some(Hold::Gate));
            match self.turn_of_newcomer(uid).filter(|_| !is_gated) {
                Some(Some(Turn::Failed(_))) => barred = Some(Hold::RolledBack),
                Some(None) if leave.closed.is_some() => barred = Some(Hold::Update),
                // The next turn of the node has the disk know that it begins.
                Some(None) => images = images.min(Readiness::Loading),
                _ => {}
            }
            Desired {
                uid,
                claims: claims(&entry.pod),
                images,
                finished: is_finished(entry, self.ledger),
                barred: barred.or(has_lapsed(uid).then_some(Hold::Lease)),
                heir: self.listed_heir(uid).filter(|heir| !must_stay(entry, heir)),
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

    /// One that has failed passes its place on to its own successor.
    fn listed_heir(&self, uid: PodUid) -> Option<PodUid> {
        let kept_for = || self.catalog.get(&uid)?.stands_in_for.filter(|heir| *heir != uid);
        let first = self.successors.get(&uid).copied().or_else(kept_for);
        let next = |heir: &PodUid| match self.ledger.turn(*heir) {
            Some(Turn::Failed(_)) => self.successors.get(heir).copied(),
            _ => None,
        };
        std::iter::successors(first, next).take(self.catalog.len() + 1).last()
    }
}

pub(crate) fn is_finished(entry: &Entry, ledger: &Ledger) -> bool {
    let record = &entry.pod.record;
    record.finished || ledger.outcomes.get(&record.uid).is_some_and(|ended| ended.verdict.is_some())
}

pub(crate) fn claims(pod: &Pod) -> Claims {
    let ports = pod.spec.containers.iter().flat_map(|container| &container.ports);
    let host_ports = ports.filter_map(|port| Some((port.transport, port.host?))).collect();
    Claims {
        name: pod.title(),
        ip: pod.record.ip,
        host_ports,
        devices: pod.spec.edge.devices.iter().map(|it| it.1.clone()).collect(),
        place_of: pod.record.replaces,
    }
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
