//! What a Job has achieved, and which pods it starts and stops next.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::indexes::Indexes;
use crate::reconcile::pods::{BURST, MAX_UNPLACED};

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Goal {
    /// `None` for a work queue, which is done when one pod has succeeded and all have ended.
    pub completions: Option<u32>,
    pub parallelism: u32,
    pub indexed: bool,
    pub backoff_limit: u32,
    pub suspended: bool,
    pub overdue: bool,
    /// A failure is recent, or the Job is being deleted.
    pub may_not_start: bool,
}

/// What the Job's status holds of the pods that have been counted.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Score {
    pub succeeded: u32,
    pub failed: u32,
    pub done: Indexes,
    /// Once reached, it stands.
    pub verdict: Option<Verdict>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Succeeded,
    TooManyFailures,
    TooLate,
}

/// A pod that has not been counted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Worker {
    pub index: Option<u32>,
    pub progress: Progress,
    pub restarts: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Progress {
    Succeeded,
    Failed,
    /// The Job stopped it, so it is no failure.
    Withdrawn,
    /// Deleted, and its device has not confirmed that. Its work is given to no other until then.
    Stopping,
    Unplaced,
    Starting,
    Running,
    /// Its device is away, and may have the result already.
    Unknown,
}

/// Pods are named by their position.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Plan {
    /// With an index each, in an indexed Job.
    pub start: Vec<Option<u32>>,
    pub stop: Vec<usize>,
}

impl Worker {
    pub(super) fn has_ended(&self) -> bool {
        self.progress < Progress::Stopping
    }

    pub(super) fn is_active(&self) -> bool {
        self.progress > Progress::Stopping
    }
}

impl Score {
    /// Takes in the pods that have ended, and draws the conclusion.
    pub(super) fn after(&self, goal: Goal, workers: &[Worker]) -> Self {
        let with = |progress| workers.iter().filter(move |worker| worker.progress == progress);
        let indexes = with(Progress::Succeeded).filter_map(|worker| worker.index);
        let done = self.done.with(indexes.filter(|index| Some(*index) < goal.completions));
        let succeeded = match goal.indexed {
            true => done.len(),
            false => self.succeeded.saturating_add(with(Progress::Succeeded).count() as u32),
        };
        let failed = self.failed.saturating_add(with(Progress::Failed).count() as u32);
        let active = || workers.iter().filter(|worker| worker.is_active());
        let restarts = active().fold(0, |sum, worker| worker.restarts.saturating_add(sum));
        let reached = goal.completions.map_or(succeeded > 0, |wanted| succeeded >= wanted);
        let verdict = if failed > goal.backoff_limit || restarts >= goal.backoff_limit.max(1) {
            Some(Verdict::TooManyFailures)
        } else if reached && active().next().is_none() {
            Some(Verdict::Succeeded)
        } else {
            (goal.overdue && !goal.suspended).then_some(Verdict::TooLate)
        };
        Self { succeeded, failed, done, verdict: self.verdict.or(verdict) }
    }
}

/// `score` has counted the workers that have ended. Those are ordered from the oldest.
pub(super) fn plan(goal: Goal, score: &Score, workers: &[Worker]) -> Plan {
    let mut active: Vec<usize> = (0..workers.len()).filter(|&at| workers[at].is_active()).collect();
    active.sort_by_key(|&at| Reverse(workers[at].progress));
    let wanted = match goal.completions {
        _ if goal.suspended || score.verdict.is_some() => 0,
        Some(completions) => {
            completions.saturating_sub(score.succeeded).min(goal.parallelism) as usize
        }
        None if score.succeeded > 0 => active.len(),
        None => goal.parallelism as usize,
    };
    let mut taken = BTreeSet::new();
    let is_needed = |&at: &usize| {
        let is_open = |index| Some(index) < goal.completions && !score.done.contains(index);
        !goal.indexed
            || workers[at].index.is_some_and(|index| is_open(index) && taken.insert(index))
    };
    let (mut kept, mut stop): (Vec<usize>, Vec<usize>) = active.into_iter().partition(is_needed);
    stop.extend(kept.drain(wanted.min(kept.len())..));

    let present = || workers.iter().filter(|worker| !worker.has_ended());
    let unplaced = present().filter(|worker| worker.progress == Progress::Unplaced).count();
    let room =
        if goal.may_not_start { 0 } else { BURST.min(MAX_UNPLACED.saturating_sub(unplaced)) };
    let count = wanted.saturating_sub(present().count()).min(room);
    let start = if goal.indexed {
        let taken: BTreeSet<u32> = present().filter_map(|worker| worker.index).collect();
        let open = score.done.missing(goal.completions.unwrap_or(0));
        open.filter(|index| !taken.contains(index)).take(count).map(Some).collect()
    } else {
        vec![None; count]
    };
    Plan { start, stop }
}

#[cfg(test)]
mod tests {
    use super::Progress::*;
    use super::*;

    fn goal(completions: Option<u32>, parallelism: u32) -> Goal {
        Goal { completions, parallelism, backoff_limit: 1, ..Goal::default() }
    }

    fn worker(progress: Progress) -> Worker {
        Worker { index: None, progress, restarts: 0 }
    }

    #[test]
    fn plans() {
        let (one, queue) = (goal(Some(1), 1), goal(None, 3));
        let (late, suspended) = (Goal { overdue: true, ..one }, Goal { suspended: true, ..one });
        let (won, lost) = (Some(Verdict::Succeeded), Some(Verdict::TooManyFailures));
        for (name, goal, workers, verdict, start, stop) in [
            ("parallelism bounds the start", goal(Some(5), 2), vec![], None, 2, vec![]),
            ("so does what is left", goal(Some(3), 9), vec![Succeeded, Running], None, 1, vec![]),
            ("the last success ends it", one, vec![Succeeded], won, 0, vec![]),
            ("a failure is tried again", one, vec![Failed], None, 1, vec![]),
            ("but not at once", Goal { may_not_start: true, ..one }, vec![Failed], None, 0, vec![]),
            (
                "too many stop the rest",
                goal(Some(3), 3),
                vec![Failed, Failed, Running],
                lost,
                0,
                vec![2],
            ),
            ("a pod that is away is not duplicated", one, vec![Unknown], None, 0, vec![]),
            ("nor one whose deletion is not confirmed", one, vec![Stopping], None, 0, vec![]),
            ("a withdrawn pod is no failure", one, vec![Withdrawn, Withdrawn], None, 1, vec![]),
            (
                "a queue starts no more after a success",
                queue,
                vec![Succeeded, Running],
                None,
                0,
                vec![],
            ),
            ("and ends with its last pod", queue, vec![Succeeded, Failed], won, 0, vec![]),
            (
                "the least advanced go first",
                goal(Some(9), 1),
                vec![Unplaced, Unknown, Running],
                None,
                0,
                vec![2, 0],
            ),
            ("suspending stops all", suspended, vec![Running], None, 0, vec![0]),
            ("so does the deadline", late, vec![Running], Some(Verdict::TooLate), 0, vec![0]),
            ("unless the result is in", late, vec![Succeeded], won, 0, vec![]),
        ] {
            let workers: Vec<Worker> = workers.into_iter().map(worker).collect();
            let score = Score::default().after(goal, &workers);
            let expected = (verdict, Plan { start: vec![None; start], stop });
            assert_eq!((score.verdict, plan(goal, &score, &workers)), expected, "{name}");
        }
    }

    #[test]
    fn restarts_count_against_the_limit() {
        for (backoff_limit, restarts, fails) in
            [(0, 0, false), (0, 1, true), (3, 2, false), (3, 3, true)]
        {
            let goal = Goal { backoff_limit, ..goal(Some(1), 1) };
            let score = Score::default().after(goal, &[Worker { restarts, ..worker(Running) }]);
            assert_eq!(score.verdict.is_some(), fails, "{restarts} of {backoff_limit}");
        }
    }

    #[test]
    fn each_index_succeeds_once_and_never_runs_twice_at_a_time() {
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let completions = rng.u32(1..12);
            let mut goal =
                Goal { indexed: true, backoff_limit: u32::MAX, ..goal(Some(completions), 1) };
            let (mut score, mut workers, mut successes) =
                (Score::default(), Vec::<Worker>::new(), Vec::new());
            for _ in 0..2000 {
                (goal.parallelism, goal.suspended) = (rng.u32(1..5), rng.u8(..20) == 0);
                score = score.after(goal, &workers);
                workers.retain(|worker| !worker.has_ended());
                let next = plan(goal, &score, &workers);
                next.stop.iter().for_each(|&at| workers[at].progress = Stopping);
                workers.extend(next.start.iter().map(|&index| Worker { index, ..worker(Running) }));
                assert!(
                    next.start.is_empty() || workers.len() <= goal.parallelism as usize,
                    "seed {seed}"
                );
                let indexes: BTreeSet<_> = workers.iter().map(|worker| worker.index).collect();
                assert_eq!(indexes.len(), workers.len(), "seed {seed}");
                for worker in &mut workers {
                    let next = match worker.progress {
                        Stopping => [Stopping, Withdrawn, Succeeded, Withdrawn],
                        _ => [Running, Unknown, Succeeded, Failed],
                    };
                    worker.progress = next[rng.usize(..4)];
                    successes.extend(worker.index.filter(|_| worker.progress == Succeeded));
                }
                if score.verdict.is_some() {
                    break;
                }
            }
            successes.sort_unstable();
            assert_eq!(successes, (0..completions).collect::<Vec<_>>(), "seed {seed}");
            assert_eq!(score.verdict, Some(Verdict::Succeeded), "seed {seed}");
        }
    }
}
