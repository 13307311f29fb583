//! Carries out the orders to erase persistent volumes. That can take minutes, so the node's loop
//! does not wait for it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use skerry_protocol::status::{Cause, Phase, PodStatus};
use skerry_protocol::{Backoff, PodUid};
use tokio::sync::watch;

use crate::pod::Context;
use crate::task::{Task, blocking};

const RETRY: Backoff = Backoff::new(Duration::from_secs(10), Duration::from_secs(3600));

pub(super) struct Eraser {
    context: Arc<Context>,
    /// The handles, by the order's uid.
    orders: BTreeMap<PodUid, String>,
    under_way: BTreeMap<PodUid, (watch::Receiver<Option<PodStatus>>, Task)>,
}

impl Eraser {
    pub(super) fn new(context: Arc<Context>, orders: BTreeMap<PodUid, String>) -> Self {
        Self { context, orders, under_way: BTreeMap::new() }
    }

    /// They must be on the disk.
    pub(super) fn set(&mut self, orders: BTreeMap<PodUid, String>) {
        self.under_way.retain(|uid, _| orders.get(uid) == self.orders.get(uid));
        self.orders = orders;
    }

    /// Starts on each volume that no pod holds.
    pub(super) fn advance(&mut self, is_held: impl Fn(&str) -> bool) {
        for (uid, handle) in &self.orders {
            if !self.under_way.contains_key(uid) && !is_held(handle) {
                let (sender, receiver) = watch::channel(None);
                let task = Task::spawn(erase(self.context.clone(), *uid, handle.clone(), sender));
                self.under_way.insert(*uid, (receiver, task));
            }
        }
    }

    /// Of the orders that have been tried.
    pub(super) fn statuses(&self) -> Vec<PodStatus> {
        self.under_way.values().filter_map(|(status, _)| status.borrow().clone()).collect()
    }
}

pub(super) fn answer(uid: PodUid, failure: Option<&std::io::Error>) -> PodStatus {
    let phase = if failure.is_some() { Phase::Failed } else { Phase::Succeeded };
    let cause = failure.map(|error| Cause::new("VolumeFailedDelete", error.to_string()));
    PodStatus { uid, phase, initialized: true, ready: false, cause, containers: Vec::new() }
}

async fn erase(
    context: Arc<Context>,
    uid: PodUid,
    handle: String,
    status: watch::Sender<Option<PodStatus>>,
) {
    let mut retry = RETRY;
    loop {
        let (shared, name) = (context.clone(), handle.clone());
        let failure = blocking(move || shared.places.persistent.erase(&name)).await.err();
        status.send_replace(Some(answer(uid, failure.as_ref())));
        context.changed.notify_one();
        match failure {
            Some(error) => tracing::warn!("cannot erase the volume {handle:?}: {error}"),
            None => return tracing::info!("erased the volume {handle:?}"),
        }
        context.clock.until(Some(context.clock.now() + retry.wait())).await;
    }
}
