//! How the link is doing, for a person at the device.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use skerry_io::{Sender, Traffic};
use skerry_protocol::status::Totals;

use crate::clock::Clock;
use crate::machine;
use skerry_io::lock;

pub(crate) const NO_CONTROLLER: &str =
    "the broker answers, but the controller does not; is it running, and connected to this broker?";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct LinkReport {
    pub(crate) broker: String,
    /// Why the link is down, if it is.
    pub(crate) trouble: Option<String>,
    /// Since when it has been up, or down.
    pub(crate) since: Duration,
    /// `None` unless it waits to connect.
    pub(crate) next_try: Option<Duration>,
    pub(crate) keep_alive: Duration,
}

pub(crate) struct Health {
    clock: Clock,
    pub(crate) traffic: Arc<Traffic>,
    relayed: AtomicU64,
    report: Mutex<LinkReport>,
    /// When the controller left a session open. No event tells of its return to that session.
    left: Mutex<Option<(Duration, Sender)>>,
}

impl Health {
    pub(crate) fn new(clock: Clock) -> Self {
        let report =
            LinkReport { trouble: Some("it is being opened".into()), ..Default::default() };
        Self {
            clock,
            traffic: Arc::default(),
            relayed: 0.into(),
            report: report.into(),
            left: Mutex::default(),
        }
    }

    pub(crate) fn connecting(&self, broker: &str, keep_alive: Duration) {
        let mut report = lock(&self.report);
        (report.broker, report.keep_alive, report.next_try) = (broker.to_owned(), keep_alive, None);
    }

    pub(crate) fn up(&self) {
        self.change(None, None);
    }

    pub(crate) fn down(&self, why: impl ToString, next_try_in: Option<Duration>) {
        self.change(Some(why.to_string()), next_try_in.map(|wait| self.clock.now() + wait));
    }

    pub(crate) fn controller_left(&self, sender: Sender) {
        *lock(&self.left) = Some((self.clock.now(), sender));
    }

    fn change(&self, trouble: Option<String>, next_try: Option<Duration>) {
        let before = self.report();
        let is_same = before.trouble.is_some() == trouble.is_some();
        let since = if is_same { before.since } else { self.clock.now() };
        *lock(&self.left) = None;
        *lock(&self.report) = LinkReport { trouble, since, next_try, ..before };
    }

    pub(crate) fn report(&self) -> LinkReport {
        let report = lock(&self.report).clone();
        match &*lock(&self.left) {
            Some((since, sender)) if report.trouble.is_none() && sender.controller_is_gone() => {
                let trouble = Some("the controller has left the broker".into());
                LinkReport { trouble, since: *since, ..report }
            }
            _ => report,
        }
    }

    pub(crate) fn count_relayed(&self, bytes: usize) {
        self.relayed.fetch_add(bytes as u64, Relaxed);
    }

    pub(crate) fn totals(&self) -> Totals {
        let (sent, received) = (self.traffic.sent(), self.traffic.received());
        Totals {
            sent,
            received,
            relayed: self.relayed.load(Relaxed),
            written: machine::bytes_written(),
        }
    }
}
