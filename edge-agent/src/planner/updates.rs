//! When an update begins on this node, and whether it stays. Pure.
//!
//! One that takes another version's place is on trial until it has been ready for a moment. The ledger
//! keeps the version before it for that long, so the way back needs no link.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use skerry_protocol::PodUid;
use skerry_protocol::charter::{READY_WITHIN_SECONDS, Rollback};
use skerry_protocol::pod::{PodSpec, RestartPolicy};
use skerry_protocol::status::{ContainerState, ContainerStatus};

use crate::clock::seconds;
use crate::ledger::{Catalog, Entry, Ledger, Turn};
use crate::planner::gates::Closed;
use crate::planner::survey::{Survey, is_finished};
use crate::planner::{Goal, Readiness};
use crate::pod::Report;

/// A program without a probe is ready from its first instruction, also if its second one crashes.
const STEADY_FOR: Duration = Duration::from_secs(5);
/// With the back-off, the last of these comes after half a minute.
const MAX_RESTARTS: u32 = 3;

/// For a version that takes the device down, or a device that is never on for long.
const MAX_BOOTS: u8 = 5;

/// How a pod does.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Pulse {
    /// It has been told to run, and has acted on that.
    runs: bool,
    is_ready: bool,
    restarts: u32,
    is_crashing: bool,
}

impl Pulse {
    pub(crate) fn of(goal: Goal, report: &Report) -> Self {
        let backs_off = |it: &ContainerStatus| {
            it.restarts > 0
                && matches!(&it.state, ContainerState::Waiting(why) if why.reason == "CrashLoopBackOff")
        };
        let restarts = report.status.containers.iter().map(|it| it.restarts).max().unwrap_or(0);
        Self {
            runs: goal == Goal::Run && report.serial > 0,
            is_ready: report.status.ready,
            restarts,
            is_crashing: report.status.containers.iter().any(backs_off),
        }
    }

    pub(crate) fn is_ready(self) -> bool {
        self.is_ready
    }
}

/// What the node knows beside its ledger.
pub(crate) struct Situation<'a> {
    pub(crate) images: &'a dyn Fn(&PodSpec) -> Readiness,
    pub(crate) pulse: &'a dyn Fn(PodUid) -> Pulse,
    pub(crate) closed: Option<Closed>,
    pub(crate) now: Duration,
}

/// The clock of one trial. A restart of the agent sets it back.
#[derive(Debug, Clone)]
struct Probation {
    began: Duration,
    earlier_restarts: u32,
    /// Since when it has been ready, and its restarts then.
    steady: Option<(Duration, u32)>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Updates {
    probations: BTreeMap<PodUid, Probation>,
    pub(crate) deadline: Option<Duration>,
}

impl Updates {
    /// Returns whether it has changed the ledger, of which `catalog` is the one from before.
    pub(crate) fn advance(
        &mut self,
        ledger: &mut Ledger,
        catalog: &Catalog,
        at: &Situation,
    ) -> bool {
        let (mut earlier, mut turns) = (std::mem::take(&mut self.probations), Vec::new());
        let survey = Survey::of(catalog, ledger);
        self.deadline = None;
        for (&uid, entry) in catalog.iter().filter(|(_, it)| it.stands_in_for.is_none()) {
            let has_ended = is_finished(entry, ledger);
            let turn = match (ledger.turn(uid), survey.updates.get(&uid)) {
                (Some(Turn::Settled), _) | (None, None) => None,
                (Some(Turn::Failed(_)), _) if survey.has_successor(uid) => None,
                // Nothing is left to go back to.
                (Some(_), None) => Some(Turn::Settled),
                (Some(Turn::Failed(_)), _) => None,
                (Some(Turn::Trial), _) if has_ended && !ledger.is_own_heir(uid) => {
                    Some(Turn::Failed("was evicted".into()))
                }
                _ if has_ended => Some(Turn::Settled),
                (Some(Turn::Trial), _) if ledger.boots_on_trial(uid) >= MAX_BOOTS => Some(
                    Turn::Failed(format!("never stayed ready in {MAX_BOOTS} starts of the agent")),
                ),
                (Some(Turn::Trial), _) => self.judge(uid, earlier.remove(&uid), ledger, at),
                (None, Some(outgoing)) => {
                    begin(entry, outgoing, (ledger, catalog), at).inspect(|_| {
                        let overtaken =
                            outgoing.iter().filter(|it| ledger.turn(**it) == Some(&Turn::Trial));
                        turns.extend(overtaken.map(|&old| match (at.pulse)(old).is_ready {
                            true => (old, Turn::Settled),
                            false => {
                                (old, Turn::Failed("was overtaken before it was ready".into()))
                            }
                        }));
                    })
                }
            };
            turns.extend(turn.map(|turn| (uid, turn)));
        }
        let is_spent = |(uid, entry): &(&PodUid, &Entry)| match entry.stands_in_for {
            Some(heir) if heir == **uid => at.closed.is_none(),
            Some(heir) => ledger.turn(heir) == Some(&Turn::Settled) || is_finished(entry, ledger),
            None => ledger.is_own_heir(**uid) && is_finished(entry, ledger),
        };
        let spent = Vec::from_iter(catalog.iter().filter(is_spent).map(|(uid, _)| *uid));
        let is_news = !(turns.is_empty() && spent.is_empty());
        spent.into_iter().for_each(|uid| ledger.let_go(uid));
        turns.into_iter().for_each(|(uid, turn)| ledger.set_turn(uid, turn));
        is_news
    }

    /// The clock runs only while the pod is free to run.
    fn judge(
        &mut self,
        uid: PodUid,
        earlier: Option<Probation>,
        ledger: &Ledger,
        at: &Situation,
    ) -> Option<Turn> {
        let Pulse { runs: true, is_ready, restarts, .. } = (at.pulse)(uid) else { return None };
        let Probation { began, earlier_restarts, steady } = earlier.unwrap_or(Probation {
            began: at.now,
            earlier_restarts: restarts,
            steady: None,
        });
        let steady = steady.filter(|(_, then)| *then == restarts).or(Some((at.now, restarts)));
        let steady = steady.filter(|_| is_ready);
        let (within, max_restarts) = match rollback(ledger, uid) {
            Some(Rollback::Never) => return Some(Turn::Settled),
            Some(Rollback::AfterSeconds(within)) => (within, u32::MAX),
            None => (READY_WITHIN_SECONDS, MAX_RESTARTS),
        };
        let due = steady.map_or(began + seconds(within), |(since, _)| since + STEADY_FOR);
        let crashes = restarts.saturating_sub(earlier_restarts);
        match steady {
            Some(_) if due <= at.now => return Some(Turn::Settled),
            None if due <= at.now => {
                return Some(Turn::Failed(format!("was not ready within {within} s")));
            }
            None if crashes >= max_restarts => {
                return Some(Turn::Failed(format!(
                    "was restarted {crashes} times, and never stayed ready"
                )));
            }
            _ => {}
        }
        self.probations.insert(uid, Probation { began, earlier_restarts, steady });
        self.deadline = Some(self.deadline.map_or(due, |other| other.min(due)));
        None
    }
}

fn rollback(ledger: &Ledger, uid: PodUid) -> Option<Rollback> {
    ledger.charter().rollbacks.iter().find(|(pod, _)| *pod == uid).map(|(_, rollback)| *rollback)
}

/// `None` while it must wait.
fn begin(
    entry: &Entry,
    outgoing: &[PodUid],
    (ledger, catalog): (&Ledger, &Catalog),
    at: &Situation,
) -> Option<Turn> {
    let (uid, spec) = (entry.pod.record.uid, &entry.latest);
    let digests = |spec: &PodSpec| Vec::from_iter(spec.containers.iter().map(|it| it.image.digest));
    // A grant that is withdrawn, say, is no new version. Nor is a pod that was here first.
    let is_plain = match ledger.is_own_heir(uid) {
        true => digests(&entry.pod.spec) == digests(spec),
        false => (at.pulse)(uid).runs,
    };
    // A window protects a service, and one that keeps crashing is none. A hold protects a person.
    let is_down = !outgoing.is_empty() && outgoing.iter().all(|old| (at.pulse)(*old).is_crashing);
    let is_open = at.closed.is_none_or(|closed| closed == Closed::Window && is_down);
    if (at.images)(spec) != Readiness::Ready || entry.pod.record.gated || !(is_open || is_plain) {
        return None;
    }
    // To go back to a version that did not work either would only keep the new one from ever running.
    let is_sound = |old: &PodUid| {
        let pulse = (at.pulse)(*old);
        let could_run =
            catalog.get(old).is_some_and(|it| (at.images)(&it.pod.spec) != Readiness::Absent);
        (pulse.is_ready || (!pulse.runs && could_run))
            && !matches!(ledger.turn(*old), Some(Turn::Failed(_)))
    };
    let has_trial = !is_plain
        && spec.restart == RestartPolicy::Always
        && rollback(ledger, uid) != Some(Rollback::Never)
        && outgoing.iter().any(is_sound);
    Some(if has_trial { Turn::Trial } else { Turn::Settled })
}
