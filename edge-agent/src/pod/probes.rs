//! Runs one probe at its period, and turns its results into verdicts.

use std::time::Duration;

use skerry_protocol::Backoff;
use skerry_protocol::pod::Probe;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::actions::{ActionError, Subject};
use crate::clock::seconds;

/// A guest needs a moment to open its port. The first probe is tried again within this time before
/// its failure counts, so that a pod is ready in milliseconds and not after a whole period.
const WARM_UP: Duration = Duration::from_secs(2);
const WARM_UP_TRIES: Backoff = Backoff::new(Duration::from_millis(20), Duration::from_millis(500));

/// Counts like results in a row.
#[derive(Debug, Default)]
struct Tally {
    passed: bool,
    run: u32,
}

impl Tally {
    /// The verdict, if the run has reached its threshold.
    fn count(&mut self, passed: bool, probe: &Probe) -> Option<bool> {
        self.run = if passed == self.passed { self.run.saturating_add(1) } else { 1 };
        self.passed = passed;
        let threshold = if passed { probe.success_threshold } else { probe.failure_threshold };
        (self.run >= threshold).then_some(passed)
    }
}

pub(super) struct Prober<'a> {
    probe: &'a Probe,
    tally: Tally,
    due: Instant,
}

impl<'a> Prober<'a> {
    /// The initial delay counts from `started`, when the container began to run.
    pub(super) fn new(probe: &'a Probe, started: Instant) -> Self {
        Self { probe, tally: Tally::default(), due: started + seconds(probe.initial_delay_seconds) }
    }

    /// Probes until there is a verdict, which may be the same as the last. `failed` hears of
    /// each failure.
    pub(super) async fn verdict(
        &mut self,
        subject: &Subject<'_>,
        failed: impl Fn(ActionError),
    ) -> bool {
        let (probe, period) = (self.probe, seconds(self.probe.period_seconds.max(1)));
        let limit = probe.timeout_seconds.max(1);
        let attempt = || async move {
            let outcome = timeout(seconds(limit), subject.perform(&probe.action)).await;
            outcome.unwrap_or(Err(ActionError::TimedOut(limit)))
        };
        loop {
            sleep_until(self.due).await;
            self.due = Instant::now() + period;
            let patience = if self.tally.run == 0 { WARM_UP.min(period) } else { Duration::ZERO };
            let passed = warming_up(patience, attempt).await.map_err(&failed).is_ok();
            if let Some(verdict) = self.tally.count(passed, probe) {
                return verdict;
            }
        }
    }
}

/// Tries again for as long as the guest may not have opened its port yet.
pub(super) async fn once_listening<F>(attempt: impl Fn() -> F) -> Result<(), ActionError>
where
    F: Future<Output = Result<(), ActionError>>,
{
    warming_up(WARM_UP, attempt).await
}

async fn warming_up<F>(patience: Duration, attempt: impl Fn() -> F) -> Result<(), ActionError>
where
    F: Future<Output = Result<(), ActionError>>,
{
    let (end, mut tries) = (Instant::now() + patience, WARM_UP_TRIES);
    loop {
        match (attempt().await, tries.wait()) {
            (Err(ActionError::Dial(..)), wait) if Instant::now() + wait < end => sleep(wait).await,
            (outcome, _) => return outcome,
        }
    }
}

#[cfg(test)]
mod tests {
    use skerry_protocol::pod::Action;

    use super::*;

    #[test]
    fn a_verdict_needs_its_threshold_in_a_row() {
        let probe = Probe {
            action: Action::Sleep { seconds: 0 },
            initial_delay_seconds: 0,
            period_seconds: 1,
            timeout_seconds: 1,
            success_threshold: 2,
            failure_threshold: 3,
            grace_seconds: None,
        };
        for (results, expected) in [("+++", ".++"), ("----", "..--"), ("--+--++", "......+")] {
            let mut tally = Tally::default();
            let verdicts = results.chars().map(|result| match tally.count(result == '+', &probe) {
                None => '.',
                Some(_) => result,
            });
            assert_eq!(verdicts.collect::<String>(), expected);
        }
    }
}
