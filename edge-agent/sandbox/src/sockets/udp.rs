//! `wasi:sockets/udp`.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use skerry_podnet::Datagram;
use wasmtime::component::Resource;
use wasmtime::format_err;
use wasmtime_wasi::p2::bindings::sockets::network::{
    ErrorCode, IpAddressFamily, IpSocketAddress, Network,
};
use wasmtime_wasi::p2::bindings::sockets::udp::{
    self, IncomingDatagram, IncomingDatagramStream, OutgoingDatagram, OutgoingDatagramStream,
    UdpSocket,
};
use wasmtime_wasi::p2::bindings::sockets::udp_create_socket;
use wasmtime_wasi::p2::{DynPollable, Pollable, SocketError, SocketResult};

use super::options::{Options, accessors};
use super::{Quota, Sockets, Tag, code, local_address, no_wait, remote_address};

/// Datagrams moved by one call, which bounds the time that it takes.
const MAX_BATCH: u64 = 16;

type Bound = Arc<skerry_podnet::UdpSocket>;

enum Phase {
    Unbound,
    BindStarted(Bound),
    Bound(Bound),
}

pub(super) struct Socket {
    family: IpAddressFamily,
    phase: Phase,
    options: Options,
    _share: Quota,
}

impl Socket {
    fn bound(&self) -> SocketResult<&Bound> {
        match &self.phase {
            Phase::Bound(socket) => Ok(socket),
            _ => Err(ErrorCode::InvalidState.into()),
        }
    }
}

pub(super) struct Incoming(Bound);

pub(super) struct Outgoing {
    socket: Bound,
    family: IpAddressFamily,
    /// From the last `check-send`.
    permit: u64,
}

impl Outgoing {
    fn send(&self, datagram: OutgoingDatagram) -> SocketResult<()> {
        let named = datagram.remote_address.map(|to| remote_address(self.family, to));
        let to = match (named.transpose()?, self.socket.peer_addr()) {
            (Some(to), None) | (None, Some(to)) => to,
            (Some(to), Some(peer)) if to == peer => to,
            _ => return Err(ErrorCode::InvalidArgument.into()),
        };
        Ok(self.socket.send_to(datagram.data, to).map_err(code)?)
    }
}

impl Tag for UdpSocket {
    type Ours = Socket;
}

impl Tag for IncomingDatagramStream {
    type Ours = Incoming;
}

impl Tag for OutgoingDatagramStream {
    type Ours = Outgoing;
}

#[async_trait::async_trait]
impl Pollable for Socket {
    async fn ready(&mut self) {}
}

#[async_trait::async_trait]
impl Pollable for Incoming {
    async fn ready(&mut self) {
        poll_fn(|cx| self.0.poll_ready(cx)).await;
    }
}

#[async_trait::async_trait]
impl Pollable for Outgoing {
    async fn ready(&mut self) {}
}

impl udp_create_socket::Host for Sockets<'_> {
    async fn create_udp_socket(
        &mut self,
        family: IpAddressFamily,
    ) -> SocketResult<Resource<UdpSocket>> {
        let _share = self.quota.share().ok_or(ErrorCode::NewSocketLimit)?;
        Ok(self.push(Socket {
            family,
            phase: Phase::Unbound,
            options: Options::default(),
            _share,
        })?)
    }
}

impl udp::Host for Sockets<'_> {}

impl udp::HostUdpSocket for Sockets<'_> {
    async fn start_bind(
        &mut self,
        this: Resource<UdpSocket>,
        _: Resource<Network>,
        address: IpSocketAddress,
    ) -> SocketResult<()> {
        let net = self.net;
        let socket = self.get(&this)?;
        match socket.phase {
            Phase::Unbound => {}
            Phase::BindStarted(_) => return Err(ErrorCode::ConcurrencyConflict.into()),
            Phase::Bound(_) => return Err(ErrorCode::InvalidState.into()),
        }
        let bound = net.bind_udp(local_address(socket.family, address)?).map_err(code)?;
        socket.phase = Phase::BindStarted(Arc::new(bound));
        Ok(())
    }

    fn finish_bind(&mut self, this: Resource<UdpSocket>) -> SocketResult<()> {
        let socket = self.get(&this)?;
        let Phase::BindStarted(bound) = &socket.phase else {
            return Err(ErrorCode::NotInProgress.into());
        };
        socket.phase = Phase::Bound(bound.clone());
        Ok(())
    }

    async fn stream(
        &mut self,
        this: Resource<UdpSocket>,
        peer: Option<IpSocketAddress>,
    ) -> SocketResult<(Resource<IncomingDatagramStream>, Resource<OutgoingDatagramStream>)> {
        let state = self.get(&this)?;
        let (socket, family) = (state.bound()?.clone(), state.family);
        socket.set_peer(peer.map(|peer| remote_address(family, peer)).transpose()?);
        let incoming = self.push(Incoming(socket.clone()))?;
        Ok((incoming, self.push(Outgoing { socket, family, permit: 0 })?))
    }

    fn local_address(&mut self, this: Resource<UdpSocket>) -> SocketResult<IpSocketAddress> {
        Ok(self.get(&this)?.bound()?.local_addr().into())
    }

    fn remote_address(&mut self, this: Resource<UdpSocket>) -> SocketResult<IpSocketAddress> {
        Ok(self.get(&this)?.bound()?.peer_addr().ok_or(ErrorCode::InvalidState)?.into())
    }

    fn address_family(&mut self, this: Resource<UdpSocket>) -> wasmtime::Result<IpAddressFamily> {
        Ok(self.get(&this)?.family)
    }

    accessors! {
        UdpSocket;
        unicast_hop_limit, set_unicast_hop_limit: hop_limit as u8;
        receive_buffer_size, set_receive_buffer_size: receive_buffer as u64;
        send_buffer_size, set_send_buffer_size: send_buffer as u64;
    }

    fn subscribe(&mut self, this: Resource<UdpSocket>) -> wasmtime::Result<Resource<DynPollable>> {
        self.pollable(this)
    }

    fn drop(&mut self, this: Resource<UdpSocket>) -> wasmtime::Result<()> {
        self.delete(this)
    }
}

impl udp::HostIncomingDatagramStream for Sockets<'_> {
    fn receive(
        &mut self,
        this: Resource<IncomingDatagramStream>,
        most: u64,
    ) -> SocketResult<Vec<IncomingDatagram>> {
        let Incoming(socket) = self.get(&this)?;
        let (mut received, peer) = (Vec::new(), socket.peer_addr());
        for _ in 0..most.min(MAX_BATCH) {
            match socket.poll_recv(&mut no_wait()) {
                // It came before the socket had a peer, and the stream is for that peer alone.
                Poll::Ready(Ok(datagram)) if peer.is_some_and(|peer| peer != datagram.from) => {}
                Poll::Ready(Ok(Datagram { from, data })) => {
                    received.push(IncomingDatagram { data, remote_address: from.into() });
                }
                Poll::Ready(Err(error)) if received.is_empty() => return Err(code(error).into()),
                _ => break,
            }
        }
        Ok(received)
    }

    fn subscribe(
        &mut self,
        this: Resource<IncomingDatagramStream>,
    ) -> wasmtime::Result<Resource<DynPollable>> {
        self.pollable(this)
    }

    fn drop(&mut self, this: Resource<IncomingDatagramStream>) -> wasmtime::Result<()> {
        self.delete(this)
    }
}

impl udp::HostOutgoingDatagramStream for Sockets<'_> {
    fn check_send(&mut self, this: Resource<OutgoingDatagramStream>) -> SocketResult<u64> {
        self.get(&this)?.permit = MAX_BATCH;
        Ok(MAX_BATCH)
    }

    fn send(
        &mut self,
        this: Resource<OutgoingDatagramStream>,
        datagrams: Vec<OutgoingDatagram>,
    ) -> SocketResult<u64> {
        let stream = self.get(&this)?;
        if datagrams.len() as u64 > std::mem::take(&mut stream.permit) {
            return Err(SocketError::trap(format_err!("sent more than check-send allowed")));
        }
        let mut sent = 0;
        for datagram in datagrams {
            match stream.send(datagram) {
                Ok(()) => sent += 1,
                Err(error) if sent == 0 => return Err(error),
                Err(_) => break,
            }
        }
        Ok(sent)
    }

    fn subscribe(
        &mut self,
        this: Resource<OutgoingDatagramStream>,
    ) -> wasmtime::Result<Resource<DynPollable>> {
        self.pollable(this)
    }

    async fn drop(&mut self, this: Resource<OutgoingDatagramStream>) -> wasmtime::Result<()> {
        self.delete(this)
    }
}
