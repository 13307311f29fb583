//! The device's side of [`skerry_protocol::upkeep`].

use std::time::Duration;

use skerry_protocol::upkeep::{Orders, Report, Step, Upgrade, digest};
use skerry_protocol::{Backoff, Digest};
use tokio::sync::watch;

const RESEND: Backoff = Backoff::new(Duration::from_secs(3), Duration::from_secs(600));

/// A rollout, and how far the device is in it.
type Progress = (u64, Step);

/// What passes between the link and the upgrader.
#[derive(Default)]
pub(crate) struct Dispatch {
    pub(crate) step: watch::Sender<Option<Progress>>,
    /// The order, and the step that the controller had seen when it gave it.
    pub(crate) order: watch::Sender<(Option<Upgrade>, Option<Progress>)>,
}

pub(super) struct Reporter {
    orders: Digest,
    /// `None` without a session whose controller wants one.
    report: Option<Report>,
    resend: Option<(Duration, Backoff)>,
    pub(super) is_wanted: bool,
}

impl Reporter {
    pub(super) fn new() -> Self {
        Self { orders: digest(&Orders::default()), report: None, resend: None, is_wanted: false }
    }

    pub(super) fn end_session(&mut self, dispatch: &Dispatch) {
        // The rollout may stop meanwhile.
        dispatch.order.send_modify(|(_, seen)| *seen = None);
        *self = Self { orders: self.orders, ..Self::new() };
    }

    pub(super) fn update(
        &mut self,
        brokers: Digest,
        via: &str,
        dispatch: &Dispatch,
        now: Duration,
    ) {
        let (orders, via, upgrade) = (self.orders, via.to_owned(), dispatch.step.borrow().clone());
        let report = self.is_wanted.then_some(Report { orders, brokers, via, upgrade });
        if report != self.report {
            self.resend = report.is_some().then_some((now, RESEND));
            self.report = report;
        }
    }

    pub(super) fn take(&mut self, seen: Digest, orders: &Orders, dispatch: &Dispatch) {
        self.orders = digest(orders);
        let seen = self.report.as_ref().filter(|report| digest(report) == seen);
        if seen.is_some() {
            self.resend = None;
        }
        dispatch.order.send_replace((orders.upgrade, seen.and_then(|it| it.upgrade.clone())));
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        self.resend.as_ref().map(|(at, _)| *at)
    }

    /// For when the deadline has come.
    pub(super) fn due(&mut self, now: Duration) -> Option<Report> {
        let (at, backoff) = self.resend.as_mut()?;
        *at = now + backoff.wait();
        self.report.clone()
    }
}
