//! Where the node posts its state and the link reads it. Only the latest is kept.

use std::sync::{Arc, Mutex};

use skerry_protocol::status::{Cause, NodeStatus, PodStatus, Pressure, Totals, Vitals};
use skerry_protocol::{Held, PodUid};
use tokio::sync::Notify;

use crate::clock::{Clock, moment};
use crate::events::{Events, Severity};
use crate::ledger::Pod;
use crate::planner::gates::Closed;
use skerry_io::lock;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Snapshot {
    pub(crate) assignment: Option<Held>,
    pub(crate) site: Option<Held>,
    pub(crate) pods: Vec<(Arc<Pod>, Arc<PodStatus>)>,
    /// The answers to orders to erase a volume.
    pub(crate) erasures: Vec<PodStatus>,
    pub(crate) pressures: Vec<Pressure>,
    /// The agent has just started, and the cached pods are still coming up.
    pub(crate) is_starting: bool,
    /// Why no update may happen now.
    pub(crate) closed: Option<Closed>,
}

impl Snapshot {
    pub(crate) fn statuses(&self) -> Vec<PodStatus> {
        self.pods.iter().map(|(_, status)| &**status).chain(&self.erasures).cloned().collect()
    }
}

pub(crate) struct Board {
    clock: Clock,
    snapshot: Mutex<Arc<Snapshot>>,
    events: Mutex<Events>,
    vitals: Mutex<Vitals>,
    news: Notify,
}

impl Board {
    pub(crate) fn new(clock: Clock) -> Self {
        Self {
            clock,
            snapshot: Mutex::default(),
            events: Mutex::default(),
            vitals: Mutex::default(),
            news: Notify::new(),
        }
    }

    pub(crate) fn post(&self, snapshot: Snapshot) {
        let mut posted = lock(&self.snapshot);
        if **posted != snapshot {
            *posted = Arc::new(snapshot);
            self.news.notify_one();
        }
    }

    /// Returns whether it is news, and not just one more repeat.
    pub(crate) fn event(&self, pod: PodUid, severity: Severity, cause: Cause) -> bool {
        let is_news = lock(&self.events).record(pod, severity, cause, self.clock.now());
        if is_news {
            self.news.notify_one();
        }
        is_news
    }

    /// Unless they are news, they wait for a status that has another cause.
    pub(crate) fn post_vitals(&self, vitals: Vitals, is_news: bool) {
        *lock(&self.vitals) = vitals;
        if is_news {
            self.news.notify_one();
        }
    }

    pub(crate) fn vitals(&self) -> Vitals {
        *lock(&self.vitals)
    }

    /// Resolves when there is something to tell the controller.
    pub(crate) async fn news(&self) {
        self.news.notified().await;
    }

    pub(crate) fn snapshot(&self) -> Arc<Snapshot> {
        lock(&self.snapshot).clone()
    }

    /// One without a sequence number is for a file. Its events stay, since nothing will acknowledge it.
    pub(crate) fn status(&self, sequence: Option<u64>, totals: Totals) -> NodeStatus {
        let (snapshot, mut events) = (self.snapshot(), lock(&self.events));
        NodeStatus {
            sequence: sequence.unwrap_or_default(),
            now: moment(self.clock.now()),
            assignment: snapshot.assignment.map(|held| held.version),
            site: snapshot.site.map(|held| held.version),
            pods: snapshot.statuses(),
            events: match sequence {
                Some(sequence) => events.outgoing(sequence),
                None => events.unacknowledged(),
            },
            pressures: snapshot.pressures.clone(),
            totals,
            vitals: self.vitals(),
            is_held: snapshot.closed == Some(Closed::Hold),
        }
    }

    pub(crate) fn acknowledge(&self, sequence: u64) {
        lock(&self.events).acknowledge(sequence);
    }
}
