//! Which pods may run on a lease, and when to ask for more. Pure. Its times count suspend.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use skerry_protocol::PodUid;
use skerry_protocol::pod::PodSpec;
use skerry_protocol::status::Moment;

use crate::clock::{moment, seconds};

/// Requests whose answers still count. An older answer would be of next to no use.
const MAX_ASKED: usize = 32;
/// The longest wait before a request that got no answer is first repeated.
const FIRST_REPEAT: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Terms {
    lease: Duration,
    grace: Duration,
}

impl Terms {
    /// The stricter of what the spec that runs and the assigned one say.
    pub(crate) fn of(running: &PodSpec, latest: &PodSpec) -> Option<Self> {
        let lease = running.lease_seconds.into_iter().chain(latest.lease_seconds).min()?;
        let grace = running.grace_seconds.min(latest.grace_seconds);
        Some(Self { lease: seconds(lease), grace: seconds(grace) })
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Lease {
    /// The pod may run before this.
    pub(crate) lapses_at: Duration,
    /// Nothing of the pod may be left after this.
    pub(crate) gone_by: Duration,
}

#[derive(Debug, Default)]
pub(crate) struct Leases {
    terms: BTreeMap<PodUid, Terms>,
    /// When each pod's latest grant was asked for, and on which terms.
    grants: BTreeMap<PodUid, (Moment, Terms)>,
    asked: VecDeque<Moment>,
    /// Requests since the last answer that covered every pod.
    unanswered: u32,
    /// A request is due whenever the last one was.
    urgent: bool,
}

fn time(moment: Moment) -> Duration {
    Duration::from_millis(moment.0)
}

impl Leases {
    /// `terms` are those of every unfinished pod that has a lease. Returns whether they are new.
    pub(crate) fn set(&mut self, terms: BTreeMap<PodUid, Terms>) -> bool {
        self.urgent |= terms.iter().any(|(uid, new)| self.terms.get(uid) != Some(new));
        self.grants.retain(|uid, _| terms.contains_key(uid));
        std::mem::replace(&mut self.terms, terms) != self.terms
    }

    /// A new session is open.
    pub(crate) fn reconnected(&mut self) {
        (self.urgent, self.unanswered) = (true, 0);
    }

    /// When [`Leases::poll`] next has work.
    pub(crate) fn deadline(&self) -> Option<Duration> {
        let third = self.terms.values().map(|terms| terms.lease).min()? / 3;
        let Some(last) = self.asked.back().filter(|_| !self.urgent) else {
            return Some(Duration::ZERO);
        };
        let wait = self.unanswered.checked_sub(1).map_or(third, |repeats| {
            (third / 4).min(FIRST_REPEAT).saturating_mul(2u32.saturating_pow(repeats))
        });
        Some(time(*last) + wait.min(third))
    }

    /// The renewal to send now. Call it only while there is a session.
    pub(crate) fn poll(&mut self, now: Duration) -> Option<Moment> {
        self.deadline().filter(|deadline| *deadline <= now)?;
        if self.asked.len() == MAX_ASKED {
            self.asked.pop_front();
        }
        self.asked.push_back(moment(now));
        (self.urgent, self.unanswered) = (false, self.unanswered.saturating_add(1));
        Some(moment(now))
    }

    pub(crate) fn grant(&mut self, asked: Moment, pods: &[PodUid]) {
        if !self.asked.contains(&asked) {
            return;
        }
        for (uid, terms) in self.terms.iter().filter(|(uid, _)| pods.contains(uid)) {
            if self.grants.get(uid).is_none_or(|(earlier, _)| *earlier < asked) {
                self.grants.insert(*uid, (asked, *terms));
            }
        }
        if self.terms.keys().all(|uid| pods.contains(uid)) {
            self.unanswered = 0;
        }
    }

    /// `None` for a pod that needs none. One that was never granted has lapsed from the start.
    pub(crate) fn lease(&self, pod: PodUid) -> Option<Lease> {
        let now = self.terms.get(&pod)?;
        // Terms that have grown since the grant do not stretch it.
        let lease = |(asked, then): &(Moment, Terms)| {
            let lapses_at = time(*asked) + then.lease.min(now.lease);
            Lease { lapses_at, gone_by: lapses_at + then.grace.min(now.grace) }
        };
        Some(self.grants.get(&pod).map(lease).unwrap_or_default())
    }

    pub(crate) fn next_lapse(&self, now: Duration) -> Option<Duration> {
        let lapses = self.grants.keys().filter_map(|uid| Some(self.lease(*uid)?.lapses_at));
        lapses.filter(|at| *at > now).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{spec, uid};

    #[derive(Clone, Copy)]
    enum Step {
        /// Each pod's number and lease.
        Assign(&'static [(u8, u64)]),
        Grant(u64, &'static [u8]),
        Reconnect,
    }
    use Step::*;

    const ONE: (u64, Step) = (0, Assign(&[(1, 60)]));
    const GRACE: Duration = Duration::from_secs(30);

    /// The state after 70 s, and the seconds at which it asked.
    fn play(steps: &[(u64, Step)]) -> (Leases, Vec<u64>) {
        let (mut leases, mut asked) = (Leases::default(), Vec::new());
        let terms = |&(pod, lease): &(u8, u64)| {
            (uid(pod), Terms { lease: Duration::from_secs(lease), grace: GRACE })
        };
        for second in 0..70 {
            for (_, step) in steps.iter().filter(|(at, _)| *at == second) {
                match *step {
                    Assign(pods) => drop(leases.set(pods.iter().map(terms).collect())),
                    Grant(at, pods) => {
                        let pods: Vec<_> = pods.iter().copied().map(uid).collect();
                        leases.grant(Moment(at * 1000), &pods);
                    }
                    Reconnect => leases.reconnected(),
                }
            }
            asked.extend(leases.poll(Duration::from_secs(second)).map(|at| at.0 / 1000));
        }
        (leases, asked)
    }

    #[test]
    fn when_it_asks() {
        let granted = |at| (at + 1, Grant(at, &[1]));
        let none = |at| (at, Assign(&[]));
        type Row<'a> = (&'a str, &'a [(u64, Step)], &'a [u64]);
        let rows: [Row; 8] = [
            ("never without a leased pod", &[(5, Reconnect)], &[]),
            ("at once, then each third", &[ONE, granted(0), granted(20), none(41)], &[0, 20, 40]),
            ("sooner with no answer", &[ONE], &[0, 2, 6, 14, 30, 50]),
            ("or one that leaves a pod out", &[ONE, (1, Grant(0, &[])), none(7)], &[0, 2, 6]),
            ("at once in a new session", &[ONE, granted(0), (5, Reconnect), none(6)], &[0, 5]),
            (
                "at once for a new pod, and then by the shortest lease",
                &[
                    ONE,
                    granted(0),
                    (4, Assign(&[(1, 60), (2, 9)])),
                    (5, Grant(4, &[1, 2])),
                    none(8),
                ],
                &[0, 4, 7],
            ),
            ("not for the same pods again", &[ONE, granted(0), (4, ONE.1), none(9)], &[0]),
            ("not after the last has ended", &[ONE, granted(0), none(3)], &[0]),
        ];
        for (name, steps, expected) in rows {
            assert_eq!(play(steps).1, expected, "{name}");
        }
    }

    #[test]
    fn when_it_lapses() {
        let granted = (3, Grant(2, &[1]));
        type Row<'a> = (&'a str, &'a [(u64, Step)], Option<u64>);
        let rows: [Row; 10] = [
            ("a pod without terms needs none", &[granted], None),
            ("nothing runs without a grant", &[ONE], Some(0)),
            ("it counts from the asking", &[ONE, (25, Grant(2, &[1]))], Some(62)),
            ("a time that was never asked is void", &[ONE, (9, Grant(3, &[1]))], Some(0)),
            ("a late answer does not shorten it", &[ONE, granted, (4, Grant(0, &[1]))], Some(62)),
            ("a pod left out keeps what it had", &[ONE, granted, (23, Grant(22, &[2]))], Some(62)),
            ("a renewal extends it", &[ONE, granted, (23, Grant(22, &[1]))], Some(82)),
            ("shorter terms apply at once", &[ONE, granted, (9, Assign(&[(1, 5)]))], Some(7)),
            ("longer ones need a grant", &[ONE, granted, (9, Assign(&[(1, 600)]))], Some(62)),
            (
                "a pod that returns starts anew",
                &[ONE, granted, (5, Assign(&[])), (6, ONE.1)],
                Some(0),
            ),
        ];
        for (name, steps, expected) in rows {
            let leases = play(steps).0;
            let lease = leases.lease(uid(1));
            assert_eq!(lease.map(|lease| lease.lapses_at.as_secs()), expected, "{name}");
            let held = lease.filter(|lease| *lease != Lease::default());
            assert!(held.is_none_or(|lease| lease.gone_by == lease.lapses_at + GRACE), "{name}");
            assert_eq!(leases.next_lapse(Duration::ZERO), held.map(|it| it.lapses_at), "{name}");
        }
    }

    #[test]
    fn an_earlier_spec_that_still_runs_obeys_the_stricter_terms() {
        let leased = PodSpec { lease_seconds: Some(60), grace_seconds: 90, ..spec(2) };
        let expected = Some(Terms { lease: seconds(60), grace: GRACE });
        assert_eq!(Terms::of(&spec(1), &spec(2)), None);
        assert_eq!([Terms::of(&spec(1), &leased), Terms::of(&leased, &spec(1))], [expected; 2]);
    }
}
