//! Renews the node's leases, in a task of its own so that a slow disk cannot hold that up.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use skerry_protocol::status::Moment;
use skerry_protocol::{PodUid, Up};
use tokio::sync::Notify;

use crate::clock::Clock;
use crate::link::Uplink;
use crate::planner::lease::{Lease, Leases, Terms};
use skerry_io::lock;

pub(crate) struct Lessee {
    clock: Clock,
    leases: Mutex<Leases>,
    /// The next renewal may be due at another time.
    rescheduled: Notify,
    /// Wakes the node.
    changed: Arc<Notify>,
}

impl Lessee {
    pub(crate) fn new(clock: Clock, changed: Arc<Notify>) -> Self {
        Self { clock, leases: Mutex::default(), rescheduled: Notify::new(), changed }
    }

    pub(crate) fn set(&self, terms: BTreeMap<PodUid, Terms>) {
        if lock(&self.leases).set(terms) {
            self.rescheduled.notify_one();
        }
    }

    pub(crate) fn reconnected(&self) {
        lock(&self.leases).reconnected();
        self.rescheduled.notify_one();
    }

    pub(crate) fn grant(&self, asked: Moment, pods: &[PodUid]) {
        lock(&self.leases).grant(asked, pods);
        self.rescheduled.notify_one();
        self.changed.notify_one();
    }

    pub(crate) fn lease(&self, pod: PodUid) -> Option<Lease> {
        lock(&self.leases).lease(pod)
    }

    pub(crate) fn next_lapse(&self, now: Duration) -> Option<Duration> {
        lock(&self.leases).next_lapse(now)
    }

    pub(crate) async fn renew(self: Arc<Self>, uplink: Arc<Uplink>) {
        loop {
            uplink.online().await;
            let deadline = {
                let mut leases = lock(&self.leases);
                if let Some(asked) = leases.poll(self.clock.with_suspend()) {
                    uplink.send(&Up::Renew { asked });
                }
                leases.deadline()
            };
            tokio::select! {
                () = self.rescheduled.notified() => {}
                () = self.clock.until_with_suspend(deadline) => {}
            }
        }
    }
}
