//! Keeps a site whose pods come and go all day from wearing out the card of every node in it.

use std::time::Duration;

use skerry_protocol::site::Plan;

/// So many changes are written at once, which covers a rollout.
const BURST: u32 = 32;
/// After that, one in this time.
const SPACING: Duration = Duration::from_secs(60);

/// Whether only Services differ. To lose anything else could leave a pod open or a stranger trusted.
pub(super) fn may_wait(old: &Plan, new: &Plan) -> bool {
    let Plan { block, peers, relay, services: _, policies, ingress } = new;
    (&old.block, &old.peers, &old.relay, &old.policies, &old.ingress)
        == (block, peers, relay, policies, ingress)
}

#[derive(Default)]
pub(super) struct Pace {
    is_asked: bool,
    /// When the writes so far will have been made up for.
    rested_at: Duration,
}

impl Pace {
    pub(super) fn ask(&mut self) {
        self.is_asked = true;
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        self.is_asked.then(|| self.rested_at.saturating_sub((BURST - 1) * SPACING))
    }

    /// Whether to write now.
    pub(super) fn take_due(&mut self, now: Duration) -> bool {
        let is_due = self.deadline().is_some_and(|at| at <= now);
        if is_due {
            (self.is_asked, self.rested_at) = (false, self.rested_at.max(now) + SPACING);
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_written_at_once_and_a_storm_once_a_minute() {
        let mut pace = Pace::default();
        let written = (0..200).filter(|second| {
            pace.ask();
            pace.take_due(Duration::from_secs(*second))
        });
        assert!(written.eq((0..32).chain([60, 120, 180])));
        assert_eq!(pace.deadline(), Some(Duration::from_secs(240)));
        assert!(pace.take_due(Duration::from_secs(240)) && pace.deadline().is_none());
    }
}
