//! All that the node decides by itself, in the order in which it does. Pure.

use std::net::Ipv4Addr;
use std::time::Duration;

use skerry_protocol::PodUid;
use skerry_protocol::pod::PodSpec;
use skerry_protocol::status::{Cause, ROLLED_BACK};

use crate::events::Severity;
use crate::ledger::{Catalog, Ledger, Turn};
use crate::planner::Readiness;
use crate::planner::gates::Gates;
use crate::planner::standby::{Sight, Vigil};
use crate::planner::survey::Leave;
use crate::planner::updates::{Pulse, Situation, Updates};

#[derive(Default)]
pub(super) struct Judge {
    pub(super) gates: Gates,
    pub(super) updates: Updates,
    vigil: Vigil,
    /// What it has decided, until that is told.
    pub(super) events: Vec<(PodUid, Severity, Cause)>,
}

pub(super) struct Senses<'a> {
    pub(super) images: &'a dyn Fn(&PodSpec) -> Readiness,
    pub(super) pulse: &'a dyn Fn(PodUid) -> Pulse,
    pub(super) unix: Option<i64>,
    pub(super) now: Duration,
}

impl Judge {
    /// Returns whether it has changed the ledger. `catalog` is kept in step with that.
    pub(super) fn review_updates(
        &mut self,
        (ledger, catalog): (&mut Ledger, &mut Catalog),
        &Senses { images, pulse, unix, now }: &Senses,
    ) -> bool {
        self.gates.review(ledger, unix, now);
        let on_trial = catalog.keys().filter(|uid| ledger.turn(**uid) == Some(&Turn::Trial));
        let on_trial = Vec::from_iter(on_trial.copied());
        let situation = Situation { images, pulse, closed: self.gates.closed, now };
        if !self.updates.advance(ledger, catalog, &situation) {
            return false;
        }
        *catalog = ledger.catalog();
        for uid in on_trial {
            if let Some(Turn::Failed(why)) = ledger.turn(uid) {
                let message = format!("Going back to the version before, since this one {why}");
                self.events.push((uid, Severity::Warning, Cause::new(ROLLED_BACK, message)));
            }
        }
        true
    }

    pub(super) fn review_standbys(
        &mut self,
        ledger: &Ledger,
        look: impl Fn(Ipv4Addr) -> Sight,
        now: Duration,
    ) {
        let told = |(uid, is_on_duty)| match is_on_duty {
            true => {
                let message =
                    "Starting: the node of the pod that it stands by for is silent on the LAN";
                (uid, Severity::Warning, Cause::new("TookOver", message))
            }
            false => (uid, Severity::Normal, Cause::new("StoodDown", "A pod ahead of it is ready")),
        };
        self.events.extend(self.vigil.review(ledger.charter(), look, now).into_iter().map(told));
    }

    pub(super) fn leave(&self) -> Leave<'_> {
        Leave { closed: self.gates.closed, on_duty: &self.vigil.on_duty }
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        [self.gates.deadline, self.updates.deadline, self.vigil.deadline]
            .into_iter()
            .flatten()
            .min()
    }
}
