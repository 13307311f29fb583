//! The part of a UDP socket that senders reach, and the flows by which answers find it.

use std::collections::{HashMap, VecDeque};
use std::net::{SocketAddr, SocketAddrV4};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use tokio::time::Instant;

use super::Datagram;
use super::far::Outbox;
use crate::host::UdpFlow;
use crate::limits::{Charge, Meter, dequeue};
use crate::pod::Pod;
use crate::route::Way;
use crate::{NetError, lock};

/// What one socket queues before it drops, about as on Linux.
const MAX_QUEUED: usize = 256 << 10;
/// Charged on top of each payload, so that empty datagrams are bounded too.
pub(super) const OVERHEAD: usize = 128;
/// Answers pass the policies for this long after a question, as in Linux's connection tracking.
pub(super) const FLOW_IDLE: Duration = Duration::from_secs(120);

/// By the address as dialled, the latest first. Past `MAX`, the oldest goes.
pub(super) struct Flows<T, const MAX: usize>(VecDeque<(SocketAddr, T)>);

impl<T, const MAX: usize> Flows<T, MAX> {
    pub(super) fn get(&self, to: SocketAddr) -> Option<&T> {
        self.0.iter().find(|(dialled, _)| *dialled == to).map(|(_, flow)| flow)
    }

    pub(super) fn take(&mut self, to: SocketAddr) -> Option<T> {
        let index = self.0.iter().position(|(dialled, _)| *dialled == to)?;
        self.0.remove(index).map(|(_, flow)| flow)
    }

    pub(super) fn put(&mut self, to: SocketAddr, flow: T) {
        self.0.push_front((to, flow));
        self.0.truncate(MAX);
    }
}

impl<T, const MAX: usize> Default for Flows<T, MAX> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

pub(super) struct FarFlow {
    pub(super) outbox: Outbox,
    /// Empty while an endpoint is being sought.
    pub(super) reached: Arc<OnceLock<(SocketAddrV4, Way)>>,
}

#[derive(Default)]
pub(super) struct Ways {
    /// To pods on this node: the endpoint, and when it was last sent to.
    local: Flows<(SocketAddr, Instant), 128>,
    /// Each takes one of the pod's few descriptors.
    pub(super) outside: Flows<(SocketAddr, UdpFlow), 32>,
    pub(super) far: Flows<FarFlow, 128>,
    /// Back to sockets on other nodes. The pod's limit on visitors bounds them.
    pub(super) visitors: HashMap<SocketAddr, Outbox>,
}

impl Ways {
    /// The endpoint on this node or its host that `to` last led to.
    pub(super) fn usual(&self, to: SocketAddr) -> Option<SocketAddr> {
        self.local.get(to).map(|flow| flow.0).or_else(|| self.outside.get(to).map(|flow| flow.0))
    }

    pub(super) fn note_local(&mut self, to: SocketAddr, endpoint: SocketAddr) {
        self.local.0.retain(|&(dialled, (other, _))| dialled != to && other != endpoint);
        self.local.put(to, (endpoint, Instant::now()));
    }

    pub(super) fn forget_near(&mut self, to: SocketAddr) {
        self.local.take(to);
        self.outside.take(to);
    }

    fn local_to(&self, endpoint: SocketAddr) -> Option<(SocketAddr, Instant)> {
        let mut flows = self.local.0.iter();
        flows.find(|(_, (other, _))| *other == endpoint).map(|&(to, (_, used))| (to, used))
    }
}

pub(crate) struct Inbox(Mutex<State>);

pub(super) struct State {
    queue: VecDeque<Datagram>,
    charge: Charge,
    waker: Option<Waker>,
    pub(super) peer: Option<SocketAddr>,
    /// Reported once, by the next receive.
    pub(super) error: Option<NetError>,
    pub(super) closed: bool,
    pub(super) ways: Ways,
}

pub(crate) fn inbox_at(pod: &Pod, address: SocketAddr) -> Option<Arc<Inbox>> {
    pod.sockets().ok()?.udp.receiver(address).cloned()
}

impl Inbox {
    pub(super) fn new(meter: Arc<Meter>) -> Self {
        Self(Mutex::new(State {
            queue: VecDeque::new(),
            charge: Charge::new(meter),
            waker: None,
            peer: None,
            error: None,
            closed: false,
            ways: Ways::default(),
        }))
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0)
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state();
        change(&mut state);
        let waker = state.waker.take();
        drop(state);
        waker.into_iter().for_each(Waker::wake);
    }

    /// The answer of a Service's endpoint seems to come from the Service.
    pub(super) fn deliver(&self, from: SocketAddr, data: Vec<u8>) {
        self.update(|state| {
            let from = state.ways.local_to(from).map_or(from, |(dialled, _)| dialled);
            let cost = data.len() + OVERHEAD;
            let total = state.charge.bytes() + cost;
            let fits =
                state.queue.is_empty() || (total <= MAX_QUEUED && cost <= state.charge.available());
            if fits && !state.closed && state.peer.is_none_or(|peer| peer == from) {
                state.charge.set(total);
                state.queue.push_back(Datagram { from, data });
            }
        });
    }

    /// Whether a datagram from `from`, on this node, would be an answer.
    pub(super) fn expects(&self, from: SocketAddr) -> bool {
        self.state().ways.local_to(from).is_some_and(|(_, used)| used.elapsed() < FLOW_IDLE)
    }

    /// Only a connected socket hears that a datagram found nobody.
    pub(super) fn report(&self, to: SocketAddr, error: NetError) {
        self.update(|state| {
            if state.peer == Some(to) {
                state.error = Some(error);
            }
        });
    }

    pub(super) fn add_visitor(&self, from: SocketAddr, outbox: Outbox) {
        let mut state = self.state();
        if !state.closed {
            state.ways.visitors.insert(from, outbox);
        }
    }

    /// A newer flow from the same address stays.
    pub(super) fn drop_visitor(&self, from: SocketAddr) {
        let visitors = &mut self.state().ways.visitors;
        if visitors.get(&from).is_some_and(|outbox| !outbox.is_open()) {
            visitors.remove(&from);
        }
    }

    pub(super) fn poll_ready(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = self.state();
        if state.closed || state.error.is_some() || !state.queue.is_empty() {
            return Poll::Ready(());
        }
        state.waker = Some(cx.waker().clone());
        Poll::Pending
    }

    pub(super) fn poll_recv(&self, cx: &mut Context<'_>) -> Poll<Result<Datagram, NetError>> {
        ready!(self.poll_ready(cx));
        let mut state = self.state();
        let Some(datagram) = dequeue(&mut state.queue) else {
            return Poll::Ready(Err(state.error.take().unwrap_or(NetError::Detached)));
        };
        let left = state.charge.bytes() - datagram.data.len() - OVERHEAD;
        state.charge.set(left);
        Poll::Ready(Ok(datagram))
    }

    pub(crate) fn close(&self) {
        self.update(|state| {
            state.closed = true;
            state.queue = VecDeque::new();
            state.charge.set(0);
            state.ways = Ways::default();
        });
    }
}
