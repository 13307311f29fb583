//! Which pods of lower priority would have to make way for one that fits nowhere.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use skerry_protocol::{NodeName, PodUid};

use super::filters;
use super::subject::{Candidate, Resident, Subject};
use super::trial::Trial;
use crate::store::Key;
use crate::view::{Gate, View};

/// The search ends once it has this many nodes to choose from, one of which breaks no budget.
const ENOUGH_NODES: usize = 100;

/// How many more pods each PodDisruptionBudget can spare.
pub(super) struct Allowances<'a> {
    look_up: &'a dyn Fn(&Key) -> u32,
    known: BTreeMap<&'a Key, u32>,
}

impl<'a> Allowances<'a> {
    pub(super) fn new(look_up: &'a dyn Fn(&Key) -> u32) -> Self {
        Self { look_up, known: BTreeMap::new() }
    }

    /// For each pod, whether it would break a budget by going after those before it.
    fn broken_by(&mut self, view: &'a View, pods: &[Resident<'a>]) -> Vec<bool> {
        let (look_up, mut spent) = (self.look_up, BTreeMap::new());
        let breaks = |it: &Resident<'a>| {
            let mut breaks = false;
            for budget in view.disruption.covering(it.key, it.labels) {
                let allowed = *self.known.entry(budget).or_insert_with(|| look_up(budget));
                let spent = spent.entry(budget).or_insert(0);
                *spent += u32::from(it.pod.is_healthy());
                breaks |= it.pod.is_healthy() && *spent > allowed;
            }
            breaks
        };
        pods.iter().map(breaks).collect()
    }
}

/// What it takes to have room on one node.
#[derive(Debug)]
pub(super) struct Clearance<'a> {
    pub node: &'a NodeName,
    /// From the least important.
    pub victims: Vec<Resident<'a>>,
    /// Victims that a budget cannot spare.
    pub violations: usize,
    /// No pod needs to go, or to finish going.
    pub is_clear: bool,
}

impl Clearance<'_> {
    /// Less is better.
    fn harm(&self) -> (usize, Option<i32>, usize, i64) {
        let priorities = || self.victims.iter().map(|it| it.priority());
        (self.violations, priorities().max(), self.victims.len(), priorities().map(i64::from).sum())
    }
}

/// The node where the least harm is done. It reads no pod of a node that has none of lower priority.
pub(super) fn search<'a>(
    subject: &mut Subject<'a>,
    outgoing: &BTreeSet<PodUid>,
    budgets: &mut Allowances<'a>,
) -> Option<Clearance<'a>> {
    let below = subject.own.pod.demands.preempts_below?;
    let has_lower = |it: &Candidate| it.usage.priorities.range(..below).next().is_some();
    let (mut found, mut has_harmless) = (Vec::new(), false);
    for it in subject.candidates().filter(has_lower) {
        let Some(clearance) = clear(subject, it, outgoing, budgets) else { continue };
        has_harmless |= clearance.violations == 0;
        found.push(clearance);
        if has_harmless && found.len() >= ENOUGH_NODES {
            break;
        }
    }
    found.into_iter().min_by_key(Clearance::harm)
}

/// `None` if the pod would not fit even without all that it may displace. The `outgoing` are
/// outdated pods of its own workload, whose room it gets anyway.
pub(super) fn clear<'a>(
    subject: &mut Subject<'a>,
    it: Candidate<'a>,
    outgoing: &BTreeSet<PodUid>,
    budgets: &mut Allowances<'a>,
) -> Option<Clearance<'a>> {
    let (view, own) = (subject.view, subject.own);
    let below = own.pod.demands.preempts_below?;
    // That includes a silent node, whose pods nobody can stop.
    if filters::is_hopeless(subject, &it) {
        return None;
    }
    let (mut leaving, mut lower, mut outranked, mut unstaged) = (vec![], vec![], vec![], vec![]);
    for other in Resident::on(view, it.name).filter(|other| other.pod.uid != own.pod.uid) {
        match (other.pod.nominated, other.priority() < below) {
            _ if other.pod.deletion.is_some() || outgoing.contains(&other.pod.uid) => {
                leaving.push(other)
            }
            (false, true) => lower.push(other),
            (true, true) => outranked.push(other),
            (true, false) if other.pod.gate != Gate::Staged => unstaged.push(other),
            _ => {}
        }
    }
    let mut trial = Trial::new(subject, it);
    [&leaving, &lower, &outranked].into_iter().flatten().for_each(|other| trial.remove(*other));
    if !trial.fits() {
        return None;
    }
    // The room of the other nominees is safe. Those that cannot run yet get their victims later.
    unstaged.into_iter().for_each(|other| trial.remove(other));

    // Of one priority the larger go first, so that fewer do, and then the newer.
    lower.sort_by_key(|other| {
        let (pod, demands) = (other.pod, &other.pod.demands);
        let size = (demands.memory_bytes, demands.millicores);
        (demands.priority, pod.is_healthy(), Reverse(size), Reverse(&pod.created))
    });
    let mut order: Vec<_> = budgets.broken_by(view, &lower).into_iter().zip(lower).collect();
    order.sort_by_key(|(breaks_budget, _)| *breaks_budget);
    // Each is spared if the pod still fits beside it, starting with the one that matters most.
    let mut victims = Vec::new();
    for (_, other) in order.into_iter().rev() {
        trial.restore(other);
        if !trial.fits() {
            trial.remove(other);
            victims.push(other);
        }
    }
    victims.reverse();
    leaving.into_iter().for_each(|other| trial.restore(other));
    Some(Clearance {
        node: it.name,
        violations: budgets.broken_by(view, &victims).into_iter().filter(|breaks| *breaks).count(),
        is_clear: victims.is_empty() && trial.fits(),
        victims,
    })
}
