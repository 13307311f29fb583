//! The controller's side of [`skerry_protocol::upkeep`].

use std::time::Duration;

use skerry_objects::Status;
use skerry_protocol::upkeep::{Orders, Report, Step, digest};
use skerry_protocol::{Backoff, Digest, Down, NodeName};

use super::Fleet;
use super::node_status::cut;
use crate::output::Output;
use crate::state::State;
use crate::trust::Record;
use crate::upkeep::{Reported, brokers};
use crate::work::Work;

const RESEND: Backoff = Backoff::new(Duration::from_secs(3), Duration::from_secs(600));

/// Of a session whose node has reported.
#[derive(Debug)]
pub(super) struct Briefing {
    report: Digest,
    /// The orders that the report names.
    held: Digest,
    /// The last that were sent since the report, and when to send them again.
    sent: Option<(Digest, Duration, Backoff)>,
}

impl Fleet {
    pub(super) fn take_report(
        &mut self,
        state: &mut State,
        name: &NodeName,
        report: Report,
    ) -> Result<(), Status> {
        let briefing = Briefing { report: digest(&report), held: report.orders, sent: None };
        let before = Reported::read(&state.store, name.as_str())?.and_then(|it| it.upgrade);
        let upgrade = match report.upgrade {
            Some((id, Step::Failed(why))) => Some((id, Step::Failed(cut(&why)))),
            // A device whose disk is full may have forgotten how it ended.
            None => before.filter(|(_, step)| step.is_final()),
            given => given,
        };
        self.rollout.note(state, name, upgrade.as_ref())?;
        let reported = Reported { brokers: Some(report.brokers), via: cut(&report.via), upgrade };
        reported.write(&mut state.store, name.as_str())?;
        if let Some(link) = self.links.get_mut(name) {
            link.briefing = Some(briefing);
        }
        state.queue.wake(Work::Orders(name.clone()));
        Ok(())
    }

    pub(crate) fn review_orders(&self, state: &mut State) {
        state.queue.wake_all(self.links.keys().cloned().map(Work::Orders));
    }

    /// Answers the node's report, and sends its orders until it has them.
    pub(crate) fn give_orders(&mut self, state: &mut State, name: &NodeName) -> Result<(), Status> {
        let (is_held, now) = (self.is_held(), state.now.uptime);
        let Some(link) = self.links.get_mut(name).filter(|_| !is_held) else { return Ok(()) };
        let Some(briefing) = &mut link.briefing else { return Ok(()) };
        let orders = Orders {
            brokers: brokers::announced(&state.store)?,
            upgrade: self.rollout.order_for(name),
        };
        let wanted = digest(&orders);
        briefing.sent.take_if(|(sent, ..)| *sent != wanted);
        let is_news = briefing.sent.is_none();
        let (_, at, backoff) = briefing.sent.get_or_insert((wanted, now, RESEND));
        let is_missing = briefing.held != wanted;
        if is_news || (is_missing && *at <= now) {
            *at = now + backoff.wait();
            let message = Down::Orders { seen: briefing.report, orders };
            state.outputs.push(Output::Send(link.peer.clone(), message));
        }
        if is_missing {
            state.queue.wake_at(*at, Work::Orders(name.clone()));
        }
        Ok(())
    }
}
