//! Whether a wave has passed or failed. Pure.

use std::collections::BTreeMap;
use std::time::Duration;

use skerry_objects::waves::Waves;
use skerry_protocol::NodeName;

use super::members::Mark;
use super::witness::{Pending, Witnesses};
use crate::view::Pulse;

/// Named in the reason for a failure.
const MAX_NAMED: usize = 3;

/// A device, a site or a replica that a wave has reached.
#[derive(Debug, Clone)]
pub(crate) struct Member {
    pub name: String,
    pub mark: Mark,
    /// Where its pods of the new version are.
    pub nodes: Vec<NodeName>,
    /// False for one that the label of the present wave does not match.
    pub is_of_wave: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Verdict {
    Pass,
    Fail(String),
    Wait(Cause),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    Updating,
    Staged,
    Soaking,
    Offline,
    NoMembers,
}

/// Since when each member has had its mark. They start over with the controller, which cannot know
/// what happened while it was away.
#[derive(Debug, Default)]
pub(super) struct Clocks(BTreeMap<String, (Mark, Duration, Witnesses)>);

impl Clocks {
    /// With what may change the verdict though no pod changes.
    pub(super) fn judge(
        &mut self,
        (waves, is_last): (&Waves, bool),
        members: &[Member],
        pulses: &dyn Fn(&NodeName) -> Option<Pulse>,
        now: Duration,
    ) -> (Verdict, Pending) {
        let (mut earlier, mut pending) = (std::mem::take(&mut self.0), Pending::default());
        let (mut failed, mut causes, mut dues) = (Vec::new(), Vec::new(), Vec::new());
        let (mut offline, mut is_proven) = (0, false);
        for Member { name, mark, nodes, is_of_wave } in members {
            let known = earlier.remove(name).filter(|(before, ..)| before == mark);
            let (_, since, mut witnesses) = known.unwrap_or((*mark, now, Witnesses::default()));
            // After the last wave there is no other to protect.
            if matches!(mark, Mark::Ready { .. }) && !is_last && !waves.soak.is_zero() {
                witnesses.hear(nodes, pulses, (waves.soak, now), &mut pending);
            }
            self.0.insert(name.clone(), (*mark, since, witnesses));
            let mut waits = |time: Duration, cause| {
                let is_early = now < since + time;
                dues.extend(is_early.then_some(since + time));
                causes.extend(is_early.then_some(cause));
                is_early
            };
            match *mark {
                Mark::Ready { .. } => {
                    is_proven |= !waits(waves.soak, Cause::Soaking) && *is_of_wave
                }
                Mark::Starting(within) => {
                    if !waits(Duration::from_secs(within.into()), Cause::Updating) {
                        failed.push(format!("{name} was not ready within {within} s"));
                    }
                }
                Mark::Coming => causes.push(Cause::Updating),
                Mark::Staged => causes.push(Cause::Staged),
                Mark::Offline => offline += 1,
                Mark::Failed(why) => failed.push(format!("{name} {why}")),
            }
        }
        causes.extend((pending != Pending::default()).then_some(Cause::Soaking));
        pending.times.extend(dues);
        let allowed = waves.max_failures.of(members.len()) / 100;
        let first = [Cause::Staged, Cause::Updating, Cause::Soaking]
            .into_iter()
            .find(|it| causes.contains(it));
        let verdict = match first {
            _ if failed.len() > allowed
                || (!failed.is_empty() && failed.len() == members.len()) =>
            {
                let more = failed
                    .len()
                    .checked_sub(MAX_NAMED + 1)
                    .map(|it| format!("{} more failed", it + 1));
                Verdict::Fail(
                    Vec::from_iter(failed.into_iter().take(MAX_NAMED).chain(more)).join(", "),
                )
            }
            Some(cause) => Verdict::Wait(cause),
            // The last wave leaves those that are away to catch up.
            None if is_proven && (is_last || failed.len() + offline <= allowed) => Verdict::Pass,
            None if offline > 0 => Verdict::Wait(Cause::Offline),
            None => Verdict::Wait(Cause::NoMembers),
        };
        (verdict, pending)
    }
}

#[cfg(test)]
mod tests {
    use skerry_objects::waves::Share;

    use super::Mark::*;
    use super::*;

    const READY: Mark = Ready { restarts: 0 };

    fn waves(allowed: u32) -> Waves {
        Waves {
            waves: Vec::new(),
            soak: Duration::from_secs(60),
            max_failures: Share::Count(allowed),
        }
    }

    fn members(marks: &[Mark]) -> Vec<Member> {
        let member = |(at, mark): (usize, &Mark)| Member {
            name: format!("d{at}"),
            mark: *mark,
            nodes: vec![],
            is_of_wave: true,
        };
        marks.iter().enumerate().map(member).collect()
    }

    #[test]
    fn verdicts() {
        let (bad, fail) = (Failed("crashes"), |why: &str| Verdict::Fail(why.into()));
        for (name, allowed, is_last, marks, after, expected) in [
            ("a canary soaks", 0, false, vec![READY], 59, Verdict::Wait(Cause::Soaking)),
            ("and passes", 0, false, vec![READY], 60, Verdict::Pass),
            ("but never offline", 0, false, vec![Offline], 9999, Verdict::Wait(Cause::Offline)),
            ("whatever is allowed", 5, false, vec![Offline], 9999, Verdict::Wait(Cause::Offline)),
            (
                "one that is offline holds up the rest",
                0,
                false,
                vec![READY, Offline],
                60,
                Verdict::Wait(Cause::Offline),
            ),
            ("unless it could fail too", 1, false, vec![READY, Offline], 60, Verdict::Pass),
            ("or the wave is the last", 0, true, vec![READY, Offline], 60, Verdict::Pass),
            (
                "a held one is waited for",
                1,
                true,
                vec![READY, Staged],
                9999,
                Verdict::Wait(Cause::Staged),
            ),
            (
                "a download may take any time",
                0,
                false,
                vec![Coming],
                9999,
                Verdict::Wait(Cause::Updating),
            ),
            (
                "a start may not",
                0,
                false,
                vec![Starting(30)],
                30,
                fail("d0 was not ready within 30 s"),
            ),
            ("a failure within the threshold", 1, false, vec![READY, bad], 60, Verdict::Pass),
            ("one too many", 1, false, vec![READY, bad, bad], 0, fail("d1 crashes, d2 crashes")),
            ("a lone canary that fails is enough", 1, false, vec![bad], 0, fail("d0 crashes")),
            (
                "a few are named",
                0,
                false,
                vec![bad; 5],
                0,
                fail("d0 crashes, d1 crashes, d2 crashes, 2 more failed"),
            ),
            ("an empty wave proves nothing", 0, false, vec![], 60, Verdict::Wait(Cause::NoMembers)),
        ] {
            let mut clocks = Clocks::default();
            let mut at = |now| {
                clocks
                    .judge(
                        (&waves(allowed), is_last),
                        &members(&marks),
                        &|_| None,
                        Duration::from_secs(now),
                    )
                    .0
            };
            at(0);
            assert_eq!(at(after), expected, "{name}");
        }
    }

    #[test]
    fn a_restart_or_an_outage_starts_the_soak_over() {
        for setback in [Ready { restarts: 1 }, Offline] {
            let mut clocks = Clocks::default();
            let mut at = |now, mark| {
                clocks.judge(
                    (&waves(0), false),
                    &members(&[mark]),
                    &|_| None,
                    Duration::from_secs(now),
                )
            };
            at(0, READY);
            at(50, setback);
            let (verdict, pending) = at(61, READY);
            assert_eq!(
                (verdict, pending.times),
                (Verdict::Wait(Cause::Soaking), vec![Duration::from_secs(121)])
            );
        }
    }
}
