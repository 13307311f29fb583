//! How many replicas each of a Deployment's ReplicaSets should have next.

use serde_json::Value;

use crate::json::{Json, hundredths};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Goal {
    pub replicas: u64,
    pub strategy: Strategy,
    pub paused: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Strategy {
    Rolling { surge: u64, unavailable: u64 },
    Recreate,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Set {
    pub replicas: u64,
    pub available: u64,
    /// The Deployment's replicas have changed since this set was last sized.
    pub rescaled: bool,
    /// Some pod of it may still run, counting those that are being deleted.
    pub occupied: bool,
    /// Recreate must wait for one of those. It does not wait for an unreachable pod, but for a lease or a claim.
    pub in_the_way: bool,
    /// Of an old set: its pods that keep a pod of the current set stopped, having replaced it.
    pub displacing: u64,
    /// Its pods may be fetched and compiled, but not started.
    pub gated: bool,
    /// That is done, wherever it can be.
    pub staged: bool,
    /// A quota has no room for its next pod, so an old one must make way unprepared, as in Kubernetes.
    pub over_quota: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Plan {
    /// `None` while the set for the current template should not exist yet.
    pub current: Option<u64>,
    pub old: Vec<u64>,
    /// Of the current set.
    pub gated: bool,
}

impl Goal {
    pub(super) fn of(spec: &Value) -> Self {
        let replicas = u64::from(spec["replicas"].count());
        let bounds = &spec["strategy"]["rollingUpdate"];
        // With 10 replicas, 25% is a surge of 3 and 2 unavailable.
        let surge = hundredths(&bounds["maxSurge"], replicas).div_ceil(100);
        let unavailable = (hundredths(&bounds["maxUnavailable"], replicas) / 100).min(replicas);
        let strategy = match spec["strategy"]["type"].text() {
            "Recreate" => Strategy::Recreate,
            // Both can round to zero, and then nothing could ever move.
            _ => Strategy::Rolling {
                surge,
                unavailable: if surge == 0 { unavailable.max(1) } else { unavailable },
            },
        };
        Self { replicas, strategy, paused: spec["paused"].is_true() }
    }

    pub(super) fn minimum_available(&self) -> u64 {
        match self.strategy {
            Strategy::Rolling { unavailable, .. } => self.replicas.saturating_sub(unavailable),
            Strategy::Recreate => self.replicas,
        }
    }
}

/// `old` is ordered from the oldest.
pub(super) fn plan(goal: Goal, current: Option<Set>, old: &[Set]) -> Plan {
    let mut plan = Plan {
        current: current.map(|set| set.replicas),
        old: old.iter().map(|set| set.replicas).collect(),
        gated: goal.paused && current.is_some_and(|set| set.gated),
    };
    if let Some(mut sizes) = share_out(goal, current, old) {
        plan.current = current.and_then(|_| sizes.pop());
        return Plan { old: sizes, ..plan };
    }
    match goal.strategy {
        _ if goal.paused => rescale(goal, &mut plan),
        Strategy::Recreate => recreate(goal, current.unwrap_or_default(), old, &mut plan),
        Strategy::Rolling { surge, .. } => {
            roll(goal, surge, current.unwrap_or_default(), old, &mut plan)
        }
    }
    plan
}

/// The same, while only `limit` replicas may be of the current set. The others stay as they are, those
/// of the set at `stable` before any, and that set makes up for what is missing.
pub(super) fn plan_within(
    goal: Goal,
    (limit, stable): (u64, usize),
    current: Option<Set>,
    old: &[Set],
) -> Plan {
    let limit =
        limit.max(current.map_or(0, |set| set.available.min(set.replicas))).min(goal.replicas);
    let (mut aside, mut left) = (vec![0; old.len()], goal.replicas - limit);
    for at in [stable].into_iter().chain((0..old.len()).rev().filter(|at| *at != stable)) {
        aside[at] = old[at].replicas.min(left);
        left -= aside[at];
    }
    let rest = |set: Set, aside| Set {
        replicas: set.replicas - aside,
        available: set.available.saturating_sub(aside),
        rescaled: false,
        ..set
    };
    let moving = Vec::from_iter(old.iter().zip(&aside).map(|(set, aside)| rest(*set, *aside)));
    let mut plan = plan(Goal { replicas: limit, ..goal }, current.map(|set| rest(set, 0)), &moving);
    aside[stable] += left;
    plan.old.iter_mut().zip(aside).for_each(|(replicas, aside)| *replicas += aside);
    plan
}

/// When `replicas` changes in mid-rollout, each set keeps its proportion, as in Kubernetes: sets of 8
/// and 5 that may have 18 pods between them get 11 and 7. Returns the old sets' sizes and then the
/// current one's.
fn share_out(goal: Goal, current: Option<Set>, old: &[Set]) -> Option<Vec<u64>> {
    let Strategy::Rolling { surge, .. } = goal.strategy else { return None };
    let sets: Vec<Set> = old.iter().copied().chain(current).collect();
    let active = || sets.iter().filter(|set| set.replicas > 0);
    let total: u64 = active().map(|set| set.replicas).sum();
    let allowed = if goal.replicas == 0 { 0 } else { goal.replicas.saturating_add(surge) };
    let unproven = current.is_some_and(|set| set.available == 0);
    // A version that has not shown that it can run gets no share of an increase.
    if active().count() < 2 || !active().any(|set| set.rescaled) || (unproven && allowed > total) {
        return None;
    }
    let share = |set: &Set| {
        (u128::from(set.replicas) * u128::from(allowed) + u128::from(total / 2)) / u128::from(total)
    };
    let mut sizes: Vec<u64> = sets.iter().map(|set| share(set) as u64).collect();
    // The largest takes up what rounding leaves.
    let mut by_size: Vec<usize> = (0..sets.len()).collect();
    by_size.sort_by_key(|&at| std::cmp::Reverse((sets[at].replicas, at)));
    for &at in &by_size {
        sizes[at] = allowed.saturating_sub(sizes.iter().sum::<u64>() - sizes[at]);
    }
    // Kubernetes would give up available pods for the proportion's sake. The bound comes first here.
    let floor = if unproven { goal.replicas } else { goal.minimum_available() };
    let available = |at: usize| sets[at].available.min(sets[at].replicas);
    let kept: u64 = (0..sets.len()).map(|at| sizes[at].min(available(at))).sum();
    let mut short = floor.saturating_sub(kept);
    for (to, from) in by_size.iter().flat_map(|&to| by_size.iter().map(move |&from| (to, from))) {
        let moved = available(to).saturating_sub(sizes[to]).min(short);
        let moved = moved.min(sizes[from].saturating_sub(available(from)));
        sizes[to] += moved;
        sizes[from] -= moved;
        short -= moved;
    }
    Some(sizes)
}

/// Stage the new pods behind a gate, stop the old ones, and open the gate when those are gone.
fn recreate(goal: Goal, current: Set, old: &[Set], plan: &mut Plan) {
    let already_runs = current.replicas > 0 && !current.gated;
    plan.current = Some(goal.replicas);
    plan.gated =
        !already_runs && old.iter().any(|set| set.in_the_way || (set.replicas > 0 && !set.gated));
    for (set, replicas) in old.iter().zip(&mut plan.old) {
        if already_runs || current.staged || current.over_quota || set.gated || goal.replicas == 0 {
            *replicas = 0;
        }
    }
}

fn roll(goal: Goal, surge: u64, current: Set, old: &[Set], plan: &mut Plan) {
    let old_total: u64 = old.iter().map(|set| set.replicas).sum();
    let available = current.available.min(current.replicas);
    let unproven = available == 0 && surge > 0 && !current.over_quota;
    let mut room = goal.replicas.saturating_add(surge).saturating_sub(old_total + current.replicas);
    // Scaling up in a stalled rollout must add pods that work, though not to a set that is cut below.
    if let Some(working) = old
        .iter()
        .rposition(|set| set.available > 0 && set.displacing == 0)
        .filter(|_| unproven && current.replicas > 0)
    {
        let more = goal.replicas.saturating_sub(old_total).min(room);
        plan.old[working] += more;
        room -= more;
    }
    plan.current = Some(current.replicas.saturating_add(room).min(goal.replicas));

    // The old version runs until the new one has shown that it can, where a surge lets it show that.
    let floor = if unproven { goal.replicas } else { goal.minimum_available() };
    let mut spare = (old_total + available).saturating_sub(floor);
    // A broken pod that holds a current one's place gives way whatever the floor, since it serves nobody.
    for (set, replicas) in old.iter().zip(&mut plan.old) {
        let cut = set.displacing.min(set.replicas.saturating_sub(set.available));
        *replicas -= cut;
        spare = spare.saturating_sub(cut);
    }
    // Pods that serve nobody go first. Whatever is spare after them leaves the floor standing.
    for keep_available in [true, false] {
        for (set, replicas) in old.iter().zip(&mut plan.old) {
            let cut =
                replicas.saturating_sub(if keep_available { set.available } else { 0 }).min(spare);
            *replicas -= cut;
            spare -= cut;
        }
    }
}

/// A paused rollout stands still, but the Deployment still follows `replicas`.
fn rescale(goal: Goal, plan: &mut Plan) {
    let mut newest_first: Vec<&mut u64> =
        plan.current.iter_mut().chain(plan.old.iter_mut().rev()).collect();
    newest_first.sort_by_key(|replicas| **replicas == 0);
    let total: u64 = newest_first.iter().map(|replicas| **replicas).sum();
    let mid_rollout = newest_first.get(1).is_some_and(|replicas| **replicas > 0);
    let allowed = match goal.strategy {
        Strategy::Rolling { surge, .. } if mid_rollout && goal.replicas > 0 => {
            goal.replicas.saturating_add(surge)
        }
        _ => goal.replicas,
    };
    let (mut missing, mut excess) =
        (goal.replicas.saturating_sub(total), total.saturating_sub(allowed));
    for replicas in newest_first {
        let cut = excess.min(*replicas);
        *replicas = *replicas + std::mem::take(&mut missing) - cut;
        excess -= cut;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn set((replicas, available): (u64, u64)) -> Set {
        Set {
            replicas,
            available,
            occupied: replicas > 0,
            in_the_way: replicas > 0,
            ..Set::default()
        }
    }

    fn rolling(replicas: u64, surge: u64, unavailable: u64) -> Goal {
        Goal { replicas, strategy: Strategy::Rolling { surge, unavailable }, paused: false }
    }

    #[test]
    fn surge_rounds_up_and_unavailable_down() {
        for (replicas, surge, unavailable, expected) in [
            (10, json!("25%"), json!("25%"), (3, 2)),
            (1, json!("25%"), json!("25%"), (1, 0)),
            (1, json!(0), json!("25%"), (0, 1)),
            (3, json!(2), json!(7), (2, 3)),
        ] {
            let spec = json!({ "replicas": replicas, "strategy": { "rollingUpdate": { "maxSurge": surge, "maxUnavailable": unavailable } } });
            assert_eq!(Goal::of(&spec), rolling(replicas, expected.0, expected.1));
        }
    }

    #[test]
    fn a_wave_moves_only_its_own_replicas() {
        for (name, replicas, limit, current, old, expected) in [
            ("a canary starts beside the rest", 10, 1, (0, 0), vec![(10, 10)], (1, vec![10])),
            ("and then takes one's place", 10, 1, (1, 1), vec![(10, 10)], (1, vec![9])),
            ("nothing moves before an approval", 10, 0, (0, 0), vec![(10, 10)], (0, vec![10])),
            ("a wave keeps to the bounds", 10, 8, (1, 1), vec![(9, 9)], (4, vec![7])),
            ("scaling up adds to the stable version", 14, 1, (1, 1), vec![(9, 9)], (1, vec![13])),
            ("scaling down takes from it", 4, 1, (1, 1), vec![(9, 9)], (1, vec![3])),
            (
                "an abandoned version goes first",
                10,
                2,
                (2, 2),
                vec![(7, 7), (3, 3)],
                (2, vec![7, 1]),
            ),
        ] {
            let old = Vec::from_iter(old.into_iter().map(set));
            let plan = plan_within(rolling(replicas, 3, 2), (limit, 0), Some(set(current)), &old);
            assert_eq!((plan.current.unwrap(), plan.old), expected, "{name}");
        }
    }

    #[test]
    fn plans() {
        let paused = |replicas| Goal { paused: true, ..rolling(replicas, 1, 1) };
        // Sets are (replicas, available).
        let cases = [
            ("the first set gets everything", rolling(3, 1, 0), None, vec![], Some(3), vec![]),
            ("scaling down", rolling(1, 1, 0), Some((3, 3)), vec![(0, 0)], Some(1), vec![0]),
            (
                "a rollout starts with the surge",
                rolling(10, 3, 2),
                None,
                vec![(10, 10)],
                Some(3),
                vec![10],
            ),
            (
                "a version that cannot run stops nothing",
                rolling(10, 3, 2),
                Some((3, 0)),
                vec![(10, 10)],
                Some(3),
                vec![10],
            ),
            (
                "one that can may use maxUnavailable",
                rolling(10, 3, 2),
                Some((3, 1)),
                vec![(10, 10)],
                Some(3),
                vec![7],
            ),
            (
                "without a surge, old pods make the room",
                rolling(4, 0, 1),
                None,
                vec![(4, 4)],
                Some(0),
                vec![3],
            ),
            (
                "a broken version gives way before a good one",
                rolling(3, 1, 0),
                None,
                vec![(3, 3), (1, 0)],
                Some(0),
                vec![3, 0],
            ),
            (
                "scaling a stalled rollout adds what works",
                rolling(10, 3, 2),
                Some((1, 0)),
                vec![(2, 2)],
                Some(3),
                vec![10],
            ),
            (
                "the end of a rollout",
                rolling(3, 1, 0),
                Some((3, 3)),
                vec![(1, 1)],
                Some(3),
                vec![0],
            ),
            (
                "to zero in mid-rollout",
                rolling(0, 0, 1),
                Some((2, 1)),
                vec![(2, 2)],
                Some(0),
                vec![0],
            ),
            ("paused makes no new set", paused(5), None, vec![(0, 0), (3, 3)], None, vec![0, 5]),
            ("paused holds a rollout", paused(4), Some((2, 2)), vec![(3, 3)], Some(2), vec![3]),
            ("paused scales down", paused(1), Some((2, 2)), vec![(3, 3)], Some(0), vec![2]),
        ];
        for (name, goal, current, old, expected, expected_old) in cases {
            let old: Vec<Set> = old.into_iter().map(set).collect();
            assert_eq!(
                plan(goal, current.map(set), &old),
                Plan { current: expected, old: expected_old, gated: false },
                "{name}"
            );
        }
    }

    #[test]
    fn scaling_in_mid_rollout_keeps_the_proportions() {
        let rescaled = |sizes| Set { rescaled: true, ..set(sizes) };
        for (name, goal, current, old, expected) in [
            ("up", rolling(15, 3, 2), (5, 1), (8, 8), (7, 11)),
            ("down", rolling(5, 1, 2), (4, 4), (8, 8), (2, 4)),
            ("down, but not below the bound", rolling(5, 1, 0), (6, 1), (6, 6), (2, 4)),
            ("down in a stall keeps what works", rolling(2, 1, 0), (3, 0), (10, 10), (1, 2)),
            ("up in a stall adds what works", rolling(10, 3, 2), (1, 0), (2, 2), (3, 10)),
            ("to zero", rolling(0, 1, 0), (2, 2), (2, 2), (0, 0)),
        ] {
            let plan = plan(goal, Some(rescaled(current)), &[rescaled(old)]);
            assert_eq!((plan.current.unwrap(), plan.old[0]), expected, "{name}");
        }
    }

    #[test]
    fn recreate_stages_then_stops_then_starts() {
        let goal = Goal { replicas: 3, strategy: Strategy::Recreate, paused: false };
        let (running, gone) = (set((3, 3)), set((0, 0)));
        let staging = Set { gated: true, in_the_way: false, ..set((3, 0)) };
        let staged = Set { staged: true, ..staging };
        let stopping = Set { replicas: 0, ..running };
        for (name, current, old, expected_old, gated) in [
            ("the first version has no gate", None, vec![], vec![], false),
            ("the old runs while the new is fetched", Some(staging), vec![running], vec![3], true),
            ("and stops when it is ready", Some(staged), vec![running], vec![0], true),
            ("the gate holds while it stops", Some(staged), vec![stopping], vec![0], true),
            (
                "but not for an unreachable pod",
                Some(staged),
                vec![Set { in_the_way: false, ..stopping }],
                vec![0],
                false,
            ),
            ("then it opens", Some(staged), vec![gone], vec![0], false),
            (
                "a version that never ran gives way at once",
                None,
                vec![running, staging],
                vec![3, 0],
                true,
            ),
            ("going back never gates what runs", Some(running), vec![staging], vec![0], false),
        ] {
            assert_eq!(
                plan(goal, current, &old),
                Plan { current: Some(3), old: expected_old, gated },
                "{name}"
            );
        }
    }

    /// The Deployment is scaled now and then on the way. No plan may take away an available pod that
    /// the bound needs, though an increase leaves it short for a while.
    #[test]
    fn a_rollout_ends_and_keeps_its_bounds() {
        for seed in 0..1000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (replicas, surge) = (rng.u64(1..20), rng.u64(0..4));
            let mut goal = rolling(replicas, surge, rng.u64(u64::from(surge == 0)..4));
            let mut sets = [Set::default(), set((replicas, replicas))];
            for step in 0..400 {
                let rescaled = (1..20).contains(&step) && rng.u8(..6) == 0;
                if rescaled {
                    goal.replicas = rng.u64(1..30);
                }
                let before: u64 = sets.iter().map(|set| set.available).sum();
                let [current, old] = sets.map(|set| Set { rescaled, ..set });
                let next = plan(goal, Some(current), &[old]);
                for (it, replicas) in sets.iter_mut().zip([next.current.unwrap(), next.old[0]]) {
                    *it = set((replicas, it.available.min(replicas)));
                }
                let [current, old] = sets;
                assert!(current.replicas + old.replicas <= goal.replicas + surge, "seed {seed}");
                let floor = goal.minimum_available().min(before);
                assert!(current.available + old.available >= floor, "seed {seed}");
                for set in &mut sets {
                    set.available = rng.u64(set.available..=set.replicas);
                }
            }
            assert_eq!((sets[0].available, sets[1].replicas), (goal.replicas, 0), "seed {seed}");
        }
    }
}
