//! A Job's status, which is also its only record of the pods that it has counted.

use serde_json::{Value, json};

use super::indexes::Indexes;
use super::plan::{Goal, Score, Verdict};
use crate::events::Event;
use crate::json::{Json, set_condition, truth, unless_zero};

/// The pods that it has now.
#[derive(Debug, Default)]
pub(super) struct Crew {
    pub active: u32,
    pub ready: u32,
    pub terminating: u32,
}

/// The condition that holds the verdict, the one that follows when the last pod has stopped, and why.
fn words(verdict: Verdict) -> [&'static str; 4] {
    match verdict {
        Verdict::Succeeded => [
            "SuccessCriteriaMet",
            "Complete",
            "CompletionsReached",
            "Reached expected number of succeeded pods",
        ],
        Verdict::TooManyFailures => [
            "FailureTarget",
            "Failed",
            "BackoffLimitExceeded",
            "Job has reached the specified backoff limit",
        ],
        Verdict::TooLate => [
            "FailureTarget",
            "Failed",
            "DeadlineExceeded",
            "Job was active longer than specified deadline",
        ],
    }
}

/// The condition `Complete` or `Failed`, once the Job has either.
pub(crate) fn ending(job: &Value) -> Option<&Value> {
    let conditions = ["Complete", "Failed"].map(|kind| job["status"].condition(kind));
    conditions.into_iter().find(|condition| condition["status"] == "True")
}

pub(super) fn score(status: &Value) -> Score {
    let is_recorded = |verdict: &Verdict| {
        let [kind, _, reason, _] = words(*verdict);
        status.condition(kind)["reason"] == reason
    };
    Score {
        succeeded: status["succeeded"].count(),
        failed: status["failed"].count(),
        done: Indexes::parse(status["completedIndexes"].text()),
        verdict: [Verdict::Succeeded, Verdict::TooManyFailures, Verdict::TooLate]
            .into_iter()
            .find(is_recorded),
    }
}

/// The next status, and the event that goes with it.
pub(super) fn next(
    old: &Value,
    goal: Goal,
    score: &Score,
    crew: &Crew,
    now: &str,
) -> (Value, Option<Event<'static>>) {
    let mut status = json!({ "ready": crew.ready, "terminating": crew.terminating, "uncountedTerminatedPods": {} });
    for (field, count) in
        [("active", crew.active), ("succeeded", score.succeeded), ("failed", score.failed)]
    {
        status.set(field, unless_zero(count));
    }
    status.set("completedIndexes", (score.done.len() > 0).then(|| score.done.to_string()).into());
    status.set("conditions", old["conditions"].clone());
    let (was_suspended, mut event) = (old.condition("Suspended")["status"] == "True", None);
    // Resuming starts the deadline over.
    let running = old["startTime"].as_str().filter(|_| !was_suspended).unwrap_or(now);
    status.set("startTime", if goal.suspended { old["startTime"].clone() } else { running.into() });

    if let Some(verdict) = score.verdict {
        let [target, last, reason, message] = words(verdict);
        set_condition(&mut status, target, "True", reason, message, now);
        if crew.active + crew.terminating == 0 {
            set_condition(&mut status, last, "True", reason, message, now);
            status.set("completionTime", (verdict == Verdict::Succeeded).then_some(now).into());
            event = Some(match verdict {
                Verdict::Succeeded => Event::normal("Completed", "Job completed"),
                _ => Event::warning(reason, message),
            });
        }
    } else if goal.suspended != was_suspended {
        let (happened, reason, message) = match goal.suspended {
            true => ("Suspended", "JobSuspended", "Job suspended"),
            false => ("Resumed", "JobResumed", "Job resumed"),
        };
        set_condition(&mut status, "Suspended", truth(goal.suspended), reason, message, now);
        event = Some(Event::normal(happened, message));
    }
    (status, event)
}
