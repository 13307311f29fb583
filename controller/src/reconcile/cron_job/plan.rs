//! Whether a CronJob starts a Job now.

use jiff::{SignedDuration, Timestamp};
use skerry_objects::cron::Schedule;

/// A clock that is set back by less is waited for, so that no run is repeated. By more, it was wrong
/// before or is wrong now, and waiting could take years.
const LONGEST_WAIT: SignedDuration = SignedDuration::from_hours(3);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Concurrency {
    Allow,
    Forbid,
    Replace,
}

pub(super) struct Goal<'a> {
    pub schedule: &'a Schedule,
    pub concurrency: Concurrency,
    pub starting_deadline: Option<SignedDuration>,
}

/// A Job that has not ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Run {
    /// None of its pods has had a node.
    Waiting,
    Begun,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Plan {
    Wait,
    /// The time was missed by more than the starting deadline.
    Missed(Timestamp),
    /// An earlier run forbids it. It is tried again when that ends.
    Blocked(Timestamp),
    /// `delete` are positions among the runs.
    Start {
        scheduled: Timestamp,
        delete: Vec<usize>,
    },
}

pub(super) fn is_far_ahead(last: Timestamp, now: Timestamp) -> bool {
    last.duration_since(now) > LONGEST_WAIT
}

/// Of the times since `last`, only the latest is ever run, however many were missed.
pub(super) fn plan(goal: &Goal, last: Timestamp, runs: &[Run], now: Timestamp) -> Plan {
    let Some(scheduled) = goal.schedule.latest_until(now).filter(|at| *at > last) else {
        return Plan::Wait;
    };
    // The timer fires just after the second that it was set for.
    let late = SignedDuration::from_secs(now.duration_since(scheduled).as_secs());
    if goal.starting_deadline.is_some_and(|allowed| late > allowed) {
        return Plan::Missed(scheduled);
    }
    if goal.concurrency == Concurrency::Forbid && runs.contains(&Run::Begun) {
        return Plan::Blocked(scheduled);
    }
    // While the devices are away, runs would otherwise pile up and all start on their return.
    let gives_way =
        |&at: &usize| runs[at] == Run::Waiting || goal.concurrency == Concurrency::Replace;
    Plan::Start { scheduled, delete: (0..runs.len()).filter(gives_way).collect() }
}

#[cfg(test)]
mod tests {
    use super::Concurrency::*;
    use super::Run::*;
    use super::*;

    fn at(time: &str) -> Timestamp {
        format!("2030-01-01T{time}Z").parse().unwrap()
    }

    #[test]
    fn plans() {
        let schedule = Schedule::parse("*/10 * * * *", None).unwrap();
        let start =
            |time, delete: &[usize]| Plan::Start { scheduled: at(time), delete: delete.to_vec() };
        // The last run was at 08:00.
        for (name, concurrency, deadline, runs, now, expected) in [
            ("not yet", Allow, None, &[][..], "08:09:59", Plan::Wait),
            ("on time", Allow, Some(0), &[], "08:10:00.2", start("08:10:00", &[])),
            ("one run after an outage", Allow, None, &[], "23:35:00", start("23:30:00", &[])),
            (
                "or none, past the deadline",
                Allow,
                Some(60),
                &[],
                "23:35:00",
                Plan::Missed(at("23:30:00")),
            ),
            ("none again when the clock goes back", Allow, None, &[], "07:50:00", Plan::Wait),
            ("beside the last", Allow, None, &[Begun], "08:10:00", start("08:10:00", &[])),
            (
                "in place of one that found no node",
                Allow,
                None,
                &[Begun, Waiting],
                "08:10:00",
                start("08:10:00", &[1]),
            ),
            ("forbidden", Forbid, None, &[Begun], "08:10:00", Plan::Blocked(at("08:10:00"))),
            (
                "but not by one that found no node",
                Forbid,
                None,
                &[Waiting],
                "08:10:00",
                start("08:10:00", &[0]),
            ),
            ("replacing", Replace, None, &[Begun, Waiting], "08:10:00", start("08:10:00", &[0, 1])),
        ] {
            let goal = Goal {
                schedule: &schedule,
                concurrency,
                starting_deadline: deadline.map(SignedDuration::from_secs),
            };
            assert_eq!(plan(&goal, at("08:00:00"), runs, at(now)), expected, "{name}");
        }
    }
}
