//! What a pod may hold, and the counters that keep it there.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::NetError;

/// Bounds on one pod's use of the network.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Sockets that the pod binds or dials.
    pub sockets: usize,
    /// Connections to the pod, accepted or waiting. Larger than `sockets`, so that one client
    /// cannot fill a server.
    pub incoming: usize,
    /// Sockets that lead out of the cluster. Each takes one of the agent's file descriptors.
    pub host_sockets: usize,
    /// Connections and UDP flows that the pod opens to other nodes. Each may hold a tunnel's window
    /// of unread bytes.
    pub far_sockets: usize,
    /// Those of them that go by the relay, which takes few from one node.
    pub relayed_sockets: usize,
    /// Connections and UDP flows that come from other nodes.
    pub visitors: usize,
    /// Bytes in transit. Both directions of a connection count against the pod that dialled, so
    /// a client that never reads costs the server nothing. Past the limit, connections go on
    /// with a small window and datagrams are dropped. Visitors share as much again.
    pub buffered_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            sockets: 1024,
            incoming: 4096,
            host_sockets: 64,
            far_sockets: 256,
            relayed_sockets: 32,
            visitors: 1024,
            buffered_bytes: 2 << 20,
        }
    }
}

/// A bounded count of sockets.
pub(crate) struct Slots(Arc<Semaphore>);

pub(crate) type Slot = OwnedSemaphorePermit;

impl Slots {
    pub(crate) fn new(count: usize) -> Self {
        Self(Arc::new(Semaphore::new(count.min(Semaphore::MAX_PERMITS))))
    }

    pub(crate) fn take(&self) -> Result<Slot, NetError> {
        self.0.clone().try_acquire_owned().map_err(|_| NetError::TooManySockets)
    }
}

/// Counts buffered bytes. A container's meter also feeds its pod's, whose limit it shares.
pub(crate) struct Meter {
    limit: usize,
    used: AtomicUsize,
    parent: Option<Arc<Meter>>,
}

impl Meter {
    pub(crate) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, used: AtomicUsize::new(0), parent: None })
    }

    pub(crate) fn child(self: &Arc<Self>) -> Arc<Self> {
        Arc::new(Self { limit: self.limit, used: AtomicUsize::new(0), parent: Some(self.clone()) })
    }

    pub(crate) fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub(crate) fn available(&self) -> usize {
        match &self.parent {
            Some(parent) => parent.available(),
            None => self.limit.saturating_sub(self.used()),
        }
    }
}

/// Bytes on a meter, given back on drop.
pub(crate) struct Charge {
    meter: Arc<Meter>,
    bytes: usize,
}

impl Charge {
    pub(crate) fn new(meter: Arc<Meter>) -> Self {
        Self { meter, bytes: 0 }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn available(&self) -> usize {
        self.meter.available()
    }

    pub(crate) fn set(&mut self, bytes: usize) {
        // Atomic addition wraps, so this also subtracts.
        let change = bytes.wrapping_sub(self.bytes);
        self.bytes = bytes;
        for meter in std::iter::successors(Some(&self.meter), |meter| meter.parent.as_ref()) {
            meter.used.fetch_add(change, Relaxed);
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

/// Takes the oldest item. Only items are counted, so a queue must not keep the room of a burst:
/// a pod could leave that behind in each of its sockets.
pub(crate) fn dequeue<T>(queue: &mut VecDeque<T>) -> Option<T> {
    const SMALL: usize = 8;
    let item = queue.pop_front();
    if queue.capacity() > SMALL.max(4 * queue.len()) {
        queue.shrink_to(SMALL.max(2 * queue.len()));
    }
    item
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drained_queue_gives_its_room_back() {
        let mut queue: VecDeque<_> = (0..4096).collect();
        assert!(std::iter::from_fn(|| dequeue(&mut queue)).eq(0..4096));
        assert!(queue.capacity() <= 8);
    }
}
