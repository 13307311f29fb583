//! Which of a StatefulSet's pods to make, to get ready for their next version, and to delete.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::Range;

use crate::reconcile::pods::{BURST, MAX_UNPLACED};

#[derive(Debug, Clone)]
pub(super) struct Goal {
    pub ordinals: Range<u32>,
    /// `OrderedReady`.
    pub ordered: bool,
    /// Pods below this ordinal stay at the current version.
    pub update_from: u32,
    /// `RollingUpdate`.
    pub rolls: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Version {
    Latest,
    /// That of the last rollout to have finished.
    Current,
    /// That of a rollout which was given up.
    Abandoned,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Health {
    Finished,
    Pending,
    /// It runs, and is not ready or not yet for long enough.
    Unready,
    /// It ran when its node fell silent, and probably still does.
    Away,
    Available,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Member {
    pub version: Version,
    pub health: Health,
    pub leaving: bool,
    /// The images of the latest version are ready for its successor, or it has never run.
    pub staged: bool,
}

pub(super) type Members = BTreeMap<u32, Member>;

/// Pods are named by their ordinals.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Plan {
    pub create: Vec<(u32, Version)>,
    pub delete: Vec<u32>,
    /// Their turn has come, and they run until their successors can.
    pub stage: Vec<u32>,
}

impl Member {
    fn is_up(&self) -> bool {
        matches!(self.health, Health::Available | Health::Away) && !self.leaving
    }

    /// Whether the pods after it need not wait for it.
    fn lets_pass(&self) -> bool {
        self.is_up() || self.health == Health::Away
    }
}

impl Goal {
    /// Whether a rollout is to replace the pod, now or later.
    pub(super) fn replaces(&self, ordinal: u32, pod: &Member) -> bool {
        let is_covered = self.ordinals.contains(&ordinal) && ordinal >= self.update_from;
        is_covered && self.rolls && pod.version != Version::Latest
    }
}

pub(super) fn plan(goal: &Goal, pods: &Members) -> Plan {
    let is_over = |(_, pod): &(&u32, &Member)| pod.health == Health::Finished && !pod.leaving;
    let mut plan = Plan { create: missing(goal, pods), ..Plan::default() };
    plan.delete.extend(pods.iter().filter(is_over).map(|(ordinal, _)| *ordinal));

    let surplus = || pods.iter().rev().filter(|(ordinal, _)| !goal.ordinals.contains(ordinal));
    let passed = pods.range(goal.ordinals.clone()).filter(|(_, pod)| pod.lets_pass()).count();
    let at_once =
        if goal.ordered { usize::from(passed == goal.ordinals.len()) } else { usize::MAX };
    let due = surplus().take(at_once).filter(|it| !it.1.leaving && !is_over(it));
    plan.delete.extend(due.map(|(ordinal, _)| *ordinal));

    let is_shrinking = goal.ordered && surplus().any(|(_, pod)| pod.health != Health::Away);
    update(goal, pods, is_shrinking, &mut plan);
    plan
}

fn missing(goal: &Goal, pods: &Members) -> Vec<(u32, Version)> {
    let pending = pods.values().filter(|pod| pod.health == Health::Pending).count();
    let mut ordinals = goal.ordinals.clone();
    if goal.ordered {
        let next = ordinals.find(|ordinal| !pods.get(ordinal).is_some_and(Member::lets_pass));
        ordinals = next.map_or(0..0, |next| next..next + 1);
    }
    let version = |at| if at < goal.update_from { Version::Current } else { Version::Latest };
    let absent = ordinals.filter(|ordinal| !pods.contains_key(ordinal));
    let limit = BURST.min(MAX_UNPLACED.saturating_sub(pending));
    absent.take(limit).map(|ordinal| (ordinal, version(ordinal))).collect()
}

/// From the highest ordinal down. A pod that is away is passed over, and catches up on its return.
fn update(goal: &Goal, pods: &Members, is_shrinking: bool, plan: &mut Plan) {
    let members = || pods.range(goal.ordinals.clone());
    let up = members().filter(|(_, pod)| pod.is_up()).count();
    let can_spare_one = up == goal.ordinals.len() && !is_shrinking;
    // Every pod above is up, and has had its turn.
    let mut is_next = true;
    for (&ordinal, pod) in members().rev().filter(|(_, pod)| pod.health != Health::Away) {
        let is_outdated = goal.replaces(ordinal, pod);
        // To replace a pod that is down costs nothing. Kubernetes waits for it to be ready, so that
        // there not even an undo mends a rollout that has failed.
        let is_due = match pod.is_up() {
            true => is_next && can_spare_one,
            false => is_next || pod.version == Version::Abandoned,
        };
        if is_outdated && is_due && !pod.leaving && pod.health != Health::Finished {
            if pod.staged { &mut plan.delete } else { &mut plan.stage }.push(ordinal);
        }
        is_next &= pod.is_up() && !is_outdated;
    }
}
