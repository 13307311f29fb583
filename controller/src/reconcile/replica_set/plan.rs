//! Which pods a ReplicaSet makes and gives up.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use skerry_protocol::NodeName;

use crate::reconcile::pods::{BURST, MAX_UNPLACED};
use crate::view::Stage;

/// Evicted pods that are kept to show what happened.
const KEEP_FINISHED: usize = 5;

#[derive(Debug, Clone, Copy)]
pub(super) struct Goal {
    pub replicas: usize,
    /// Present when a Deployment has moved on from this set.
    pub awaited_successors: Option<usize>,
    /// How many pods that do not count are left on their unreachable nodes.
    pub keep_written_off: usize,
}

#[derive(Debug, Clone)]
pub(super) struct Replica<'a> {
    pub node: Option<&'a NodeName>,
    pub stage: Stage,
    pub created: &'a str,
    pub standing: Standing,
    pub stand_in: bool,
    /// The update has yet to reach its node.
    pub goes_last: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    Present,
    /// A newer pod has been placed to take over from it.
    Replaced,
    /// Its node is unreachable, and it still counts.
    CutOff,
    /// Its node is unreachable, and it counts no longer. It will again when the node returns.
    WrittenOff,
    Leaving,
    /// Deleted, but it may run until its lease ends or its device returns, and there must never be a
    /// copy more.
    LeavingOnLease,
}

/// Pods are named by their position.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Plan {
    pub create: usize,
    pub delete: Vec<usize>,
    pub write_off: Vec<usize>,
}

impl Replica<'_> {
    pub(super) fn counts(&self) -> bool {
        self.stage != Stage::Finished
            && matches!(self.standing, Standing::Present | Standing::Replaced | Standing::CutOff)
    }

    /// How much would be lost by deleting it. Where there are stand-ins they go before any other pod
    /// that may be serving, so that an outage stops none of those.
    fn worth(&self, beside_stand_ins: bool) -> (bool, bool, bool, Stage, bool) {
        let stage = if let Stage::Ready { .. } = self.stage {
            Stage::Ready { since: None }
        } else {
            self.stage
        };
        let may_serve = matches!(stage, Stage::Unknown | Stage::Ready { .. });
        let is_spared = beside_stand_ins && may_serve && !self.stand_in;
        (self.node.is_some(), self.standing != Standing::Replaced, is_spared, stage, self.goes_last)
    }
}

pub(super) fn plan(goal: Goal, replicas: &[Replica]) -> Plan {
    let has_stand_ins = replicas.iter().any(|it| it.stand_in && it.standing != Standing::Leaving);
    let worth = |at: usize| Reverse(replicas[at].worth(has_stand_ins));
    // Each group runs from what is most worth keeping.
    let group = |belongs: fn(&Replica) -> bool| {
        let mut group: Vec<usize> =
            (0..replicas.len()).filter(|&at| belongs(&replicas[at])).collect();
        group.sort_by_key(|&at| (worth(at), replicas[at].created));
        group
    };
    let mut counted = group(|it| it.counts());
    let finished = group(|it| it.stage == Stage::Finished && it.standing != Standing::Leaving);
    let written_off =
        group(|it| it.stage != Stage::Finished && it.standing == Standing::WrittenOff);
    let on_lease = group(|it| it.standing == Standing::LeavingOnLease).len();

    // The third pod on a node goes before the second on any other, which keeps the rest spread.
    let mut on_node = BTreeMap::new();
    let mut crowding = vec![0; replicas.len()];
    for &at in &counted {
        let count = on_node.entry(replicas[at].node).or_insert(0);
        *count += 1;
        crowding[at] = *count;
    }
    counted.sort_by_key(|&at| (worth(at), crowding[at], replicas[at].stage, replicas[at].created));

    // A device that is away may be all that serves its site, so a rollout retires its pod only once a
    // successor is ready. Until then the pod merely stops counting.
    let surplus = counted.iter().skip(goal.replicas).rev();
    let (write_off, mut delete): (Vec<usize>, Vec<usize>) = surplus.partition(|&&at| {
        goal.awaited_successors.is_some() && replicas[at].standing == Standing::CutOff
    });
    delete.extend(written_off.iter().skip(goal.keep_written_off));
    delete.extend(&finished[..finished.len().saturating_sub(KEEP_FINISHED)]);

    let unplaced = on_node.get(&None).copied().unwrap_or(0);
    let create = goal
        .replicas
        .saturating_sub(counted.len() + on_lease)
        .min(BURST)
        .min(MAX_UNPLACED.saturating_sub(unplaced));
    Plan { create, delete, write_off }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::Standing::*;
    use super::*;

    const READY: Stage = Stage::Ready { since: None };

    /// Pods are (node, stage, standing), from the oldest.
    fn planned(
        replicas: usize,
        awaited_successors: Option<usize>,
        pods: &[(&str, Stage, Standing)],
    ) -> Plan {
        let nodes: Vec<Option<NodeName>> =
            pods.iter().map(|(node, ..)| node.parse().ok()).collect();
        let times: Vec<String> = (0..pods.len()).map(|at| format!("{at:05}")).collect();
        let replica = |at: usize| Replica {
            node: nodes[at].as_ref(),
            stage: pods[at].1,
            created: &times[at],
            standing: pods[at].2,
            stand_in: false,
            goes_last: false,
        };
        plan(
            Goal {
                replicas,
                awaited_successors,
                keep_written_off: awaited_successors.unwrap_or(replicas),
            },
            &(0..pods.len()).map(replica).collect::<Vec<_>>(),
        )
    }

    #[test]
    fn scaling() {
        let later = Stage::Ready { since: Some(Duration::from_secs(9)) };
        let cases = [
            ("enough", 2, vec![("a", READY), ("b", Stage::Pending)], 0, vec![]),
            ("a finished pod does not count", 1, vec![("a", Stage::Finished)], 1, vec![]),
            ("large counts come in bursts", 2_000_000_000, vec![], BURST, vec![]),
            (
                "and stop while nothing fits",
                5000,
                vec![("", Stage::Pending); MAX_UNPLACED],
                0,
                vec![],
            ),
            ("the newest goes", 1, vec![("a", READY), ("b", READY)], 0, vec![1]),
            ("the one ready for least time goes", 1, vec![("a", later), ("b", READY)], 0, vec![0]),
            (
                "the least advanced go first",
                1,
                vec![
                    ("a", Stage::Running),
                    ("", Stage::Pending),
                    ("b", Stage::Unknown),
                    ("c", Stage::Pending),
                    ("d", READY),
                ],
                0,
                vec![1, 3, 2, 0],
            ),
            (
                "what stays is spread",
                2,
                vec![("a", READY), ("a", READY), ("a", READY), ("b", READY), ("b", READY)],
                0,
                vec![2, 4, 1],
            ),
            (
                "old evicted pods are cleared",
                0,
                vec![("a", Stage::Finished); KEEP_FINISHED + 2],
                0,
                vec![0, 1],
            ),
        ];
        for (name, wanted, pods, create, delete) in cases {
            let pods: Vec<_> =
                pods.into_iter().map(|(node, stage)| (node, stage, Present)).collect();
            assert_eq!(
                planned(wanted, None, &pods),
                Plan { create, delete, write_off: vec![] },
                "{name}"
            );
        }
    }

    #[test]
    fn unreachable_pods() {
        let (cut_off, written_off) =
            (("a", Stage::Unknown, CutOff), ("a", Stage::Unknown, WrittenOff));
        let (ready, replaced) = (("b", READY, Present), ("c", READY, Replaced));
        // (replicas, awaited successors, pods) and (create, delete, write off).
        let cases = [
            ("it counts at first", (1, None, vec![cut_off]), (0, vec![], vec![])),
            ("then it is replaced, and kept", (1, None, vec![written_off]), (1, vec![], vec![])),
            (
                "also beside its replacement",
                (1, None, vec![written_off, ready]),
                (0, vec![], vec![]),
            ),
            ("but not past a scale to zero", (0, None, vec![written_off]), (0, vec![0], vec![])),
            ("a scale-down takes it first", (1, None, vec![cut_off, ready]), (0, vec![0], vec![])),
            (
                "a rollout does not wait for it",
                (1, Some(2), vec![cut_off, ready]),
                (0, vec![], vec![0]),
            ),
            (
                "keeps it while a successor is missing",
                (0, Some(1), vec![written_off]),
                (0, vec![], vec![]),
            ),
            ("and retires it then", (0, Some(0), vec![written_off]), (0, vec![0], vec![])),
            (
                "a pod with a successor goes first",
                (1, Some(1), vec![replaced, ready]),
                (0, vec![0], vec![]),
            ),
            (
                "a deleted pod is replaced at once",
                (1, None, vec![("a", READY, Leaving)]),
                (1, vec![], vec![]),
            ),
            (
                "unless it has a lease",
                (1, None, vec![("a", READY, LeavingOnLease)]),
                (0, vec![], vec![]),
            ),
        ];
        for (name, (replicas, awaited, pods), (create, delete, write_off)) in cases {
            assert_eq!(
                planned(replicas, awaited, &pods),
                Plan { create, delete, write_off },
                "{name}"
            );
        }
    }
}
