use std::collections::BTreeSet;
use std::sync::Arc;

use skerry_protocol::assignment::{AssignedPod, Assignment};
use skerry_protocol::charter::{Charter, Window};
use skerry_protocol::keys::SigningKey;
use skerry_protocol::status::Phase;
use skerry_protocol::{Digest, Version, encode};

use super::*;
use crate::fixtures::{record, spec, uid};
use crate::ledger::outcome::Verdict;
use crate::ledger::{Delivery, Verified};
use crate::planner::gates::Gates;
use crate::planner::plan;
use crate::planner::survey::Leave;

/// A pod's number, the version of its spec, and the pod that it replaces.
type Listed = (u8, u8, Option<u8>);

const CRASHES: u8 = 6;
const HANGS: u8 = 7;
const NEVER_ARRIVES: u8 = 8;
/// The number of a pod.
const GATED: u8 = 9;

/// A node whose pods start and stop at once.
#[derive(Default)]
struct Rig {
    ledger: Ledger,
    updates: Updates,
    /// With the version of each, and the second in which that started.
    running: BTreeMap<PodUid, (u8, u64)>,
    second: u64,
}

fn key() -> SigningKey {
    SigningKey::from_seed(&[1; 32]).unwrap()
}

fn images(it: &PodSpec) -> Readiness {
    if *it == spec(NEVER_ARRIVES) { Readiness::Absent } else { Readiness::Ready }
}

impl Rig {
    fn with(pods: &[Listed]) -> Self {
        let mut rig = Self::default();
        rig.assign(pods, Charter::default());
        rig
    }

    fn pulse(&self, uid: PodUid) -> Pulse {
        let Some(&(version, since)) = self.running.get(&uid) else { return Pulse::default() };
        let age = (self.second - since) as u32;
        match version {
            CRASHES => Pulse {
                runs: true,
                is_ready: age % 10 < 3,
                restarts: age / 10,
                is_crashing: age % 10 >= 3,
            },
            version => {
                Pulse { runs: true, is_ready: version != HANGS, restarts: 0, is_crashing: false }
            }
        }
    }

    fn assign(&mut self, pods: &[Listed], charter: Charter) -> Vec<u8> {
        let pod = |&(number, version, replaces): &Listed| AssignedPod {
            replaces: replaces.map(uid),
            gated: number == GATED,
            ..record(number, &spec(version))
        };
        let empty = Assignment::empty("n".parse().unwrap(), Version { epoch: 1, generation: 1 });
        let assignment = Assignment { pods: pods.iter().map(pod).collect(), charter, ..empty };
        let signed = key().sign(&assignment);
        let documents = pods.iter().map(|pod| encode(&spec(pod.1)));
        let delivery = Delivery {
            assignment: Arc::new(
                Verified::new(signed, &key().verifying(), &assignment.node).unwrap(),
            ),
            documents: documents.map(|bytes| (Digest::of(&bytes), bytes.into())).collect(),
        };
        let runs = |uid| self.running.contains_key(&uid);
        self.ledger = self.ledger.with(&delivery, runs, |uid| self.pulse(uid).is_ready);
        self.after(1)
    }

    /// The versions that run then.
    fn after(&mut self, seconds: u64) -> Vec<u8> {
        for _ in 0..seconds {
            self.second += 1;
            let (now, mut gates) = (Duration::from_secs(self.second), Gates::default());
            gates.review(&self.ledger, Some(0), now);
            let (mut ledger, mut updates) = (self.ledger.clone(), self.updates.clone());
            let (pulse, closed) = (&|uid| self.pulse(uid), gates.closed);
            let situation = Situation { images: &images, pulse, closed, now };
            updates.advance(&mut ledger, &self.ledger.catalog(), &situation);
            (self.ledger, self.updates) = (ledger, updates);

            let catalog = self.ledger.catalog();
            let leave = Leave { closed: gates.closed, on_duty: &BTreeSet::new() };
            let desired = Survey::of(&catalog, &self.ledger).desired(images, |_| false, leave);
            let due = plan(&desired, &[]).into_iter().filter(|(_, goal)| *goal == Goal::Run);
            let run = |(uid, _)| {
                let version = (1..9).find(|it| *catalog[&uid].pod.spec == spec(*it)).unwrap();
                let same = self.running.get(&uid).filter(|(old, _)| *old == version);
                (uid, same.copied().unwrap_or((version, self.second)))
            };
            self.running = due.map(run).collect();
        }
        self.running.values().map(|(version, _)| *version).collect()
    }

    fn reboot(&mut self) -> Vec<u8> {
        let ledger =
            Ledger::from_rows(&self.ledger.rows(), &key().verifying(), &"n".parse().unwrap());
        *self = Self { ledger, ..Self::default() };
        self.ledger.note_boot();
        self.after(1)
    }
}

/// The predecessor is unlisted, is still listed, or is the pod's own earlier spec.
fn updates_to(version: u8) -> [Vec<Listed>; 3] {
    [
        vec![(2, version, Some(1))],
        vec![(1, 1, None), (2, version, Some(1))],
        vec![(1, version, None)],
    ]
}

#[test]
fn a_version_that_never_stays_ready_is_taken_back_for_good() {
    for (version, seconds) in [(CRASHES, 32), (HANGS, 600)] {
        for update in updates_to(version) {
            let mut rig = Rig::with(&[(1, 1, None)]);
            rig.assign(&update, Charter::default());
            assert_eq!(rig.reboot(), [version], "{update:?}");
            assert_eq!(rig.after(seconds), [version], "{update:?}");
            assert_eq!(rig.after(2), [1], "{update:?}");
            assert_eq!(rig.reboot(), [1], "{update:?}");
            assert_eq!(rig.assign(&update, Charter::default()), [1], "{update:?}");
        }
    }
}

#[test]
fn a_version_that_has_been_ready_stays_and_its_predecessor_is_forgotten() {
    let mut rig = Rig::with(&[(1, 1, None)]);
    assert_eq!(rig.assign(&[(2, 2, Some(1))], Charter::default()), [2]);
    assert_eq!(rig.ledger.documents.len(), 2);
    rig.after(6);
    assert_eq!((rig.ledger.documents.len(), rig.updates.deadline), (1, None));
}

#[test]
fn a_pod_sets_its_own_time_or_none() {
    for (rollback, after) in [(Rollback::AfterSeconds(50), 1), (Rollback::Never, CRASHES)] {
        let mut rig = Rig::with(&[(1, 1, None)]);
        let charter = Charter { rollbacks: vec![(uid(2), rollback)], ..Charter::default() };
        rig.assign(&[(2, CRASHES, Some(1))], charter);
        assert_eq!((rig.after(45), rig.after(15)), (vec![CRASHES], vec![after]));
    }
}

#[test]
fn there_is_no_going_back_to_a_version_that_was_not_ready_either() {
    let mut rig = Rig::with(&[(1, HANGS, None)]);
    rig.assign(&[(2, CRASHES, Some(1))], Charter::default());
    assert_eq!(rig.after(700), [CRASHES]);
}

#[test]
fn one_working_version_runs_while_a_third_is_fetched() {
    for (second, meanwhile) in [(2, 2), (HANGS, 1)] {
        let mut rig = Rig::with(&[(1, 1, None)]);
        rig.assign(&[(2, second, Some(1))], Charter::default());
        assert_eq!(rig.assign(&[(3, NEVER_ARRIVES, Some(2))], Charter::default()), [meanwhile]);
        assert_eq!(rig.assign(&[(4, CRASHES, Some(3))], Charter::default()), [CRASHES]);
        assert_eq!(rig.after(40), [meanwhile]);
    }
    let mut rig = Rig::with(&[(1, 1, None)]);
    rig.assign(&[(1, 1, None), (2, CRASHES, Some(1))], Charter::default());
    assert_eq!(rig.after(40), [1]);
    rig.assign(&[(1, 1, None), (2, CRASHES, Some(1)), (3, 3, Some(2))], Charter::default());
    assert_eq!(rig.after(10), [3]);
}

#[test]
fn a_device_may_have_taken_any_of_the_versions_that_name_one_predecessor() {
    for (skips, meanwhile) in [(true, 1), (false, 2)] {
        let mut rig = Rig::with(&[(1, 1, None)]);
        if !skips {
            rig.assign(&[(2, 2, Some(1))], Charter::default());
        }
        assert_eq!(rig.assign(&[(3, NEVER_ARRIVES, Some(1))], Charter::default()), [meanwhile]);
        assert_eq!(rig.assign(&[(4, CRASHES, Some(1))], Charter::default()), [CRASHES]);
        assert_eq!(rig.after(40), [meanwhile]);
    }
}

#[test]
fn a_hold_keeps_every_kind_of_update_waiting_but_turns_none_back() {
    let beside = Charter { beside: vec![(uid(2), uid(1))], ..Charter::default() };
    let retiring = Charter { retiring: vec![uid(1)], ..Charter::default() };
    let swaps = updates_to(2).map(|update| (update, Charter::default(), vec![2]));
    let others =
        [(vec![(1, 1, None), (2, 2, None)], beside, vec![1, 2]), (vec![], retiring, vec![])];
    for (update, charter, released) in swaps.into_iter().chain(others) {
        let mut rig = Rig::with(&[(1, 1, None)]);
        rig.ledger.is_held = true;
        assert_eq!(rig.assign(&update, charter), [1], "{update:?}");
        assert_eq!((rig.reboot(), rig.after(700)), (vec![1], vec![1]), "{update:?}");
        rig.ledger.is_held = false;
        assert_eq!(rig.after(1), released, "{update:?}");
        rig.ledger.is_held = true;
        assert_eq!(rig.reboot(), released, "{update:?}");
    }
}

#[test]
fn a_gated_successor_stops_only_a_deleted_pod_on_an_open_device() {
    for (is_listed, is_held, running) in
        [(true, false, vec![1]), (false, true, vec![1]), (false, false, vec![])]
    {
        let mut rig = Rig::with(&[(1, 1, None)]);
        rig.ledger.is_held = is_held;
        let pods = [(GATED, 2, Some(1)), (1, 1, None)];
        assert_eq!(rig.assign(&pods[..1 + usize::from(is_listed)], Charter::default()), running);
    }
}

#[test]
fn a_version_that_crashes_is_mended_outside_the_window_but_not_during_a_hold() {
    let never = Window { days: 0, opens_minute: 0, minutes: 1, offsets: Vec::new() };
    for (old, is_held, running) in [(1, false, 1), (CRASHES, false, 2), (CRASHES, true, CRASHES)] {
        let mut rig = Rig::with(&[(1, old, None)]);
        rig.ledger.is_held = is_held;
        rig.assign(
            &[(2, 2, Some(1))],
            Charter { window: Some(never.clone()), ..Charter::default() },
        );
        assert_eq!(rig.after(20), [running]);
    }
}

#[test]
fn a_trial_that_no_run_of_the_agent_sees_through_is_given_up() {
    for update in updates_to(HANGS) {
        let mut rig = Rig::with(&[(1, 1, None)]);
        rig.assign(&update, Charter::default());
        assert_eq!(
            [(); 5].map(|()| rig.reboot()[0]),
            [HANGS, HANGS, HANGS, HANGS, 1],
            "{update:?}"
        );
    }
}

#[test]
fn a_version_that_is_evicted_on_trial_gives_its_place_back() {
    for update in &updates_to(HANGS)[..2] {
        let mut rig = Rig::with(&[(1, 1, None)]);
        rig.assign(update, Charter::default());
        let verdict = Verdict { phase: Phase::Failed, cause: None };
        rig.ledger.outcomes.entry(uid(2)).or_default().verdict = Some(verdict);
        assert_eq!((rig.after(2), rig.reboot()), (vec![1], vec![1]), "{update:?}");
    }
}

#[test]
fn there_is_no_going_back_to_a_version_that_never_arrived() {
    let mut rig = Rig::with(&[(1, NEVER_ARRIVES, None)]);
    rig.assign(&[(1, NEVER_ARRIVES, None), (2, CRASHES, Some(1))], Charter::default());
    assert_eq!(rig.after(100), [CRASHES]);
}

#[test]
fn a_hold_delays_neither_a_deletion_nor_a_new_workload() {
    let mut rig = Rig::with(&[(1, 1, None)]);
    rig.ledger.is_held = true;
    assert_eq!(rig.assign(&[(2, 2, None)], Charter::default()), [2]);
}
