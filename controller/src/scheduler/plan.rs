//! What to do about one pod that waits for a node. Pure.
//!
//! A pod that must displace others is first only nominated to a node. That holds its room there, and
//! has the device fetch and compile its images. The victims go when it is staged, and it is bound
//! when they have gone.

use std::collections::BTreeSet;

use skerry_objects::Kind;
use skerry_protocol::{NodeName, PodUid};

use super::outdated::Outdated;
use super::preempt::{self, Allowances, Clearance};
use super::subject::{Candidate, Resident, SAMPLE, Subject};
use super::trial::Trial;
use super::{filters, scores};
use crate::store::Key;
use crate::view::{Gate, PodView, Stage, View};

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Plan {
    /// Naming the pod that it replaces keeps that running until this one's images are on the device.
    Bind { node: NodeName, replaces: Option<PodUid> },
    /// `why` it does not fit as things are.
    Nominate { node: NodeName, why: String },
    /// It keeps its nomination, and these pods go now. There are none while it waits.
    Displace(Vec<Key>),
    /// This standby of its own workload gives up its room.
    Oust(Key),
    /// It has no node, for this reason.
    Wait(String),
}

pub(super) fn plan<'a>(
    subject: &mut Subject<'a>,
    outdated: &Outdated<'a>,
    budgets: &mut Allowances<'a>,
) -> Plan {
    let (view, pod) = (subject.view, subject.own.pod);
    if let Some(swap) = outdated.must_swap.then(|| in_place(subject, &outdated.leaving)).flatten() {
        return swap;
    }
    let outgoing = outdated.leaving.iter().map(|old| old.uid).collect();
    let nominated = pod.node().and_then(|name| Candidate::find(view, name));
    let held = nominated.and_then(|it| preempt::clear(subject, it, &outgoing, budgets));
    if let Some(held) = held.as_ref().filter(|held| held.is_clear) {
        return Plan::Bind { node: held.node.clone(), replaces: None };
    }
    let leaving = outdated.leaving_by_node();
    let marked = |it: Candidate<'a>| Candidate { vacating: leaving.contains_key(it.name), ..it };
    // So that a sample has some of them.
    let is_sampled = pod.named.is_none() && view.blocks.len() > SAMPLE;
    let first = Vec::from_iter(leaving.keys().copied().filter(|_| is_sampled).take(SAMPLE / 2));
    let others = subject.candidates().filter(|it| first.binary_search(&it.name).is_err());
    let candidates =
        first.iter().filter_map(|name| Candidate::find(view, name)).chain(others).map(marked);
    // The whole fleet is counted only to say why none will do.
    let at_home = subject
        .candidates_at_home()
        .and_then(|it| filters::sift(subject, it.into_iter().map(marked)).ok());
    let best = |mut nodes: Vec<Candidate<'a>>| {
        // There it would be an update, and wait, while the rollout waits for it.
        let puts_off = |it: &Candidate| it.node.defers() && outdated.on(it.name).is_some();
        if !nodes.iter().all(puts_off) {
            nodes.retain(|it| !puts_off(it));
        }
        scores::best(subject, nodes)
    };
    let why = match at_home.map_or_else(|| filters::sift(subject, candidates), Ok).map(best) {
        Ok(Some(best)) => {
            let replaces = leaving.get(best.name).copied();
            return Plan::Bind { node: best.name.clone(), replaces };
        }
        refusal => refusal.err().unwrap_or_default(),
    };
    // A swap with a pod that is meant to stay leaves a gap in service, so it comes last.
    in_place(subject, &outdated.leaving)
        .or_else(|| idle_standby(subject))
        .or_else(|| preemption(subject, held, &outgoing, budgets, &why))
        .or_else(|| in_place(subject, &outdated.staying))
        .unwrap_or(Plan::Wait(why))
}

/// A replica comes before a standby that does not run.
fn idle_standby(subject: &mut Subject) -> Option<Plan> {
    let (view, own) = (subject.view, subject.own);
    let set =
        view.controller_of(own.key, Kind::ReplicaSet).filter(|_| own.pod.standby.is_none())?;
    let workload = view.objects.get(view.controller_of(set, Kind::Deployment).unwrap_or(set))?;
    let sets = view.dependents.get(&workload.meta.uid).filter(|it| it.kind == Kind::ReplicaSet);
    let sets = sets.filter_map(|set| view.objects.get(set)).chain([workload]);
    let standbys = sets.flat_map(|set| view.standbys_of_set(&set.meta.uid));
    standbys.filter(|(_, it)| it.is_active() && it.stage == Stage::Pending).find_map(
        |(key, standby)| {
            let mut trial = Trial::new(subject, Candidate::find(view, standby.node()?)?);
            trial.remove(Resident::find(view, key)?);
            trial.fits().then(|| Plan::Oust(key.clone()))
        },
    )
}

/// `held` is what its present nomination takes.
fn preemption<'a>(
    subject: &mut Subject<'a>,
    held: Option<Clearance<'a>>,
    outgoing: &BTreeSet<PodUid>,
    budgets: &mut Allowances<'a>,
    why: &str,
) -> Option<Plan> {
    let pod = subject.own.pod;
    let could_run = pod.template.is_some() && (pod.nominated || pod.gate == Gate::Open);
    if !could_run || subject.own.insists() {
        return None;
    }
    // Moving means fetching again, which only a budget is worth.
    let violations = held.as_ref().map_or(usize::MAX, |held| held.violations);
    let other = (violations > 0).then(|| preempt::search(subject, outgoing, budgets)).flatten();
    if let Some(other) = other.filter(|other| other.violations < violations) {
        return Some(Plan::Nominate { node: other.node.clone(), why: why.to_owned() });
    }
    let due = held?.victims.into_iter().filter(|_| pod.gate == Gate::Staged);
    Some(Plan::Displace(due.map(|victim| victim.key.clone()).collect()))
}

/// The node of the first old pod in whose place this one fits. Without this, a device with one host
/// port, or no memory to spare, could never be updated. Both count against the node until the old is deleted.
pub(super) fn in_place<'a>(subject: &mut Subject<'a>, olds: &[&'a PodView]) -> Option<Plan> {
    let view = subject.view;
    olds.iter().find_map(|old| {
        let it = Candidate::find(view, old.node()?)?;
        subject.own.wants(it.name, it.node).then_some(())?;
        // A pod that never got to start passes on the deleted one that still runs for it.
        let predecessor = awaited(view, old).map(|predecessor| predecessor.uid);
        let (going, staying): (Vec<_>, Vec<_>) = Resident::on(view, it.name)
            .partition(|other| [Some(old.uid), predecessor].contains(&Some(other.pod.uid)));
        // A node that has just returned need not first report on a pod that is to go anyway.
        let has_reported = it.node.ready && !staying.iter().any(|other| other.pod.written_off);
        let ready = has_reported || view.visited.contains(it.name);
        let mut trial = Trial::new(subject, Candidate { ready, ..it });
        going.into_iter().for_each(|other| trial.remove(other));
        let replaces = predecessor.or(Some(old.uid));
        trial.fits().then(|| Plan::Bind { node: it.name.clone(), replaces })
    })
}

/// The deleted pod whose place this one has yet to take.
fn awaited<'a>(view: &'a View, pod: &PodView) -> Option<&'a PodView> {
    let placement = pod.placement.as_ref()?;
    let mut others = view.pods_of_node(&placement.node).map(|(_, other)| other);
    let old = others.find(|it| Some(it.uid) == placement.replaces && it.deletion.is_some())?;
    let is_free = view.successor(old).is_none_or(|successor| successor.uid == pod.uid);
    (is_free && old.stage != Stage::Finished && pod.stage <= Stage::Unknown).then_some(old)
}
