//! Virtual UDP.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};

use crate::limits::Slot;
use crate::{NetError, PodNet};

mod far;
mod inbox;
mod sender;

pub(crate) use far::host_visitor;
pub(crate) use inbox::{Inbox, inbox_at};
use sender::Sender;

/// The largest payload that IPv4 carries.
pub const MAX_DATAGRAM: usize = 65507;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Datagram {
    pub from: SocketAddr,
    pub data: Vec<u8>,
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
        let inbox = Arc::new(Inbox::new(net.scope.meter.clone()));
        let address = net.pod.sockets()?.udp.bind(address, inbox.clone())?;
        Ok(Self { net, address, inbox, _slot: slot })
    }

    /// Once the socket has a peer, this is the address that the peer sees.
    pub fn local_addr(&self) -> SocketAddr {
        let seen = self.peer_addr().and_then(|peer| self.net.pod.source(self.address, peer).ok());
        seen.unwrap_or(self.address)
    }

    pub fn peer_addr(&self) -> Option<SocketAddr> {
        self.inbox.state().peer
    }

    /// Receives only from `peer` from now on, or again from anyone.
    pub fn set_peer(&self, peer: Option<SocketAddr>) {
        let mut state = self.inbox.state();
        (state.peer, state.error) = (peer, None);
    }

    /// A socket keeps to one endpoint of a Service for as long as that endpoint serves. What a
    /// NetworkPolicy stops is dropped, and only a connected socket hears of it.
    pub fn send_to(&self, data: Vec<u8>, to: SocketAddr) -> Result<(), NetError> {
        if data.len() > MAX_DATAGRAM {
            return Err(NetError::DatagramTooLarge);
        }
        if self.net.pod.is_detached() {
            return Err(NetError::Detached);
        }
        let from = self.net.pod.source(self.address, to)?;
        Sender { net: self.net.clone(), inbox: self.inbox.clone(), from, to }.send(data)
    }

    /// Ready when [`poll_recv`](Self::poll_recv) would be.
    pub fn poll_ready(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.inbox.poll_ready(cx)
    }

    pub fn poll_recv(&self, cx: &mut Context<'_>) -> Poll<Result<Datagram, NetError>> {
        self.inbox.poll_recv(cx)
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
