//! Virtual UDP.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker, ready};

use crate::host::UdpFlow;
use crate::limits::{Charge, Slot};
use crate::route::{Endpoint, Route, route};
use crate::{NetError, PodNet, Protocol, lock};

/// The largest payload that IPv4 carries.
pub const MAX_DATAGRAM: usize = 65507;
/// What one socket queues before it drops, about as on Linux.
const MAX_QUEUED: usize = 256 << 10;
/// Charged on top of each payload, so that empty datagrams are bounded too.
const OVERHEAD: usize = 128;
/// Services, and outside addresses, that one socket keeps a way back from. The oldest go first.
const MAX_FLOWS: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Datagram {
    pub from: SocketAddr,
    pub data: Vec<u8>,
}

/// The part of a socket that senders reach.
pub(crate) struct Inbox(Mutex<State>);

struct State {
    queue: VecDeque<Datagram>,
    charge: Charge,
    waker: Option<Waker>,
    peer: Option<SocketAddr>,
    /// Reported once, by the next receive.
    error: Option<NetError>,
    closed: bool,
    /// The endpoint in use for each Service, whose answers must seem to come from the Service.
    services: VecDeque<(SocketAddr, SocketAddr)>,
    outside: VecDeque<(SocketAddr, UdpFlow)>,
}

impl Inbox {
    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = lock(&self.0);
        change(&mut state);
        let waker = state.waker.take();
        drop(state);
        waker.into_iter().for_each(Waker::wake);
    }

    fn deliver(&self, from: SocketAddr, data: Vec<u8>) {
        self.update(|state| {
            let via = state.services.iter().find(|(_, endpoint)| *endpoint == from);
            let from = via.map_or(from, |&(service, _)| service);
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

    /// Only a connected socket hears that a datagram found nobody.
    fn report(&self, to: SocketAddr, error: NetError) {
        self.update(|state| {
            if state.peer == Some(to) {
                state.error = Some(error);
            }
        });
    }

    pub(crate) fn close(&self) {
        self.update(|state| {
            state.closed = true;
            state.queue = VecDeque::new();
            state.charge.set(0);
            state.outside.clear();
        });
    }
}

/// A bound UDP socket. Sending never waits. One task at a time may wait to receive.
pub struct UdpSocket {
    net: PodNet,
    address: SocketAddr,
    inbox: Arc<Inbox>,
    _slot: Slot,
}

impl UdpSocket {
    pub(crate) fn new(net: PodNet, address: SocketAddr) -> Result<Self, NetError> {
        net.pod.check_local(address.ip())?;
        let slot = net.pod.own_slots.take()?;
        let inbox = Arc::new(Inbox(Mutex::new(State {
            queue: VecDeque::new(),
            charge: Charge::new(net.scope.meter.clone()),
            waker: None,
            peer: None,
            error: None,
            closed: false,
            services: VecDeque::new(),
            outside: VecDeque::new(),
        })));
        let address = net.pod.sockets()?.udp.bind(address, inbox.clone())?;
        Ok(Self { net, address, inbox, _slot: slot })
    }

    /// Once the socket has a peer, this is the address that the peer sees.
    pub fn local_addr(&self) -> SocketAddr {
        let seen = self.peer_addr().and_then(|peer| self.net.pod.source(self.address, peer).ok());
        seen.unwrap_or(self.address)
    }

    pub fn peer_addr(&self) -> Option<SocketAddr> {
        lock(&self.inbox.0).peer
    }

    /// Receives only from `peer` from now on, or again from anyone.
    pub fn set_peer(&self, peer: Option<SocketAddr>) {
        let mut state = lock(&self.inbox.0);
        (state.peer, state.error) = (peer, None);
    }

    /// A socket keeps to one endpoint of a Service for as long as that endpoint serves.
    pub fn send_to(&self, data: Vec<u8>, to: SocketAddr) -> Result<(), NetError> {
        let pod = &self.net.pod;
        if data.len() > MAX_DATAGRAM {
            return Err(NetError::DatagramTooLarge);
        }
        if pod.is_detached() {
            return Err(NetError::Detached);
        }
        let from = pod.source(self.address, to)?;
        match route(pod, Protocol::Udp, to)? {
            Route::Host => return self.send_outside(&data, to),
            Route::Local(endpoints) => match self.choose(endpoints, to) {
                Some(inbox) => inbox.deliver(from, data),
                None => self.inbox.report(to, NetError::Refused),
            },
        }
        Ok(())
    }

    fn choose(&self, mut endpoints: Vec<Endpoint>, to: SocketAddr) -> Option<Arc<Inbox>> {
        let mut state = lock(&self.inbox.0);
        endpoints.sort_by_key(|endpoint| !state.services.contains(&(to, endpoint.address)));
        let (chosen, inbox) = endpoints.iter().find_map(|Endpoint { pod, address }| {
            Some((*address, pod.sockets().ok()?.udp.receiver(*address)?.clone()))
        })?;
        state.services.retain(|&(service, endpoint)| service != to && endpoint != chosen);
        if chosen != to {
            state.services.push_front((to, chosen));
            state.services.truncate(MAX_FLOWS);
        }
        Some(inbox)
    }

    fn send_outside(&self, data: &[u8], to: SocketAddr) -> Result<(), NetError> {
        let mut state = lock(&self.inbox.0);
        let known = state.outside.iter().position(|(address, _)| *address == to);
        let flow = match known.and_then(|index| state.outside.remove(index)) {
            Some((_, flow)) => flow,
            None => {
                state.outside.truncate(MAX_FLOWS - 1);
                let inbox = self.inbox.clone();
                let deliver = move |received| match received {
                    Ok(data) => inbox.deliver(to, data),
                    Err(error) => inbox.report(to, error),
                };
                UdpFlow::open(to, self.net.pod.host_slots.take()?, deliver)
                    .map_err(NetError::from_host)?
            }
        };
        let sent = flow.send(data).map_err(NetError::from_host);
        state.outside.push_front((to, flow));
        sent
    }

    /// Ready when [`poll_recv`](Self::poll_recv) would be.
    pub fn poll_ready(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = lock(&self.inbox.0);
        if state.closed || state.error.is_some() || !state.queue.is_empty() {
            return Poll::Ready(());
        }
        state.waker = Some(cx.waker().clone());
        Poll::Pending
    }

    pub fn poll_recv(&self, cx: &mut Context<'_>) -> Poll<Result<Datagram, NetError>> {
        ready!(self.poll_ready(cx));
        let mut state = lock(&self.inbox.0);
        let Some(datagram) = state.queue.pop_front() else {
            return Poll::Ready(Err(state.error.take().unwrap_or(NetError::Detached)));
        };
        let left = state.charge.bytes() - datagram.data.len() - OVERHEAD;
        state.charge.set(left);
        Poll::Ready(Ok(datagram))
    }

    pub async fn recv(&self) -> Result<Datagram, NetError> {
        poll_fn(|cx| self.poll_recv(cx)).await
    }
}

impl Drop for UdpSocket {
    fn drop(&mut self) {
        let _inbox = self.net.pod.sockets().map(|mut sockets| sockets.udp.release(self.address));
        self.inbox.close();
    }
}
