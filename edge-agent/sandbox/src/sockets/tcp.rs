//! `wasi:sockets/tcp`: the socket's state machine.

use std::future::poll_fn;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::task::Poll;

use futures::TryFutureExt;
use skerry_podnet::{NetError, TcpBinding, TcpListener};
use wasmtime::component::Resource;
use wasmtime_wasi::p2::bindings::sockets::network::{
    ErrorCode, IpAddressFamily, IpSocketAddress, Network,
};
use wasmtime_wasi::p2::bindings::sockets::tcp::{self, ShutdownType, TcpSocket};
use wasmtime_wasi::p2::bindings::sockets::tcp_create_socket;
use wasmtime_wasi::p2::{DynInputStream, DynOutputStream, DynPollable, Pollable, SocketResult};

use super::attempt::Attempt;
use super::options::{self, Options, accessors};
use super::streams::{Connection, Reader, Writer};
use super::{Quota, Sockets, Tag, code, local_address, no_wait, remote_address};

type Streams = (Resource<DynInputStream>, Resource<DynOutputStream>);

enum Phase {
    Unbound,
    BindStarted(TcpBinding),
    Bound(TcpBinding),
    ListenStarted(TcpListener),
    Listening(TcpListener),
    Connecting(SocketAddr, Attempt<Result<Arc<Connection>, NetError>>),
    Connected(Arc<Connection>),
    Closed,
}

impl Phase {
    /// Why an operation cannot start in this phase.
    fn refusal(&self) -> ErrorCode {
        match self {
            Self::BindStarted(_) | Self::ListenStarted(_) | Self::Connecting(..) => {
                ErrorCode::ConcurrencyConflict
            }
            _ => ErrorCode::InvalidState,
        }
    }
}

pub(super) struct Socket {
    family: IpAddressFamily,
    phase: Phase,
    options: Options,
    /// An accepted socket has none: the pod's limit on incoming connections counts it.
    _share: Option<Quota>,
}

impl Socket {
    /// Moves on by `step`, which gives the phase to be in afterwards, with an error or without.
    fn advance(
        &mut self,
        step: impl FnOnce(Phase) -> Result<Phase, (ErrorCode, Phase)>,
    ) -> SocketResult<()> {
        let result;
        (result, self.phase) = match step(std::mem::replace(&mut self.phase, Phase::Closed)) {
            Ok(next) => (Ok(()), next),
            Err((error, next)) => (Err(error.into()), next),
        };
        result
    }
}

impl Tag for TcpSocket {
    type Ours = Socket;
}

#[async_trait::async_trait]
impl Pollable for Socket {
    async fn ready(&mut self) {
        match &mut self.phase {
            Phase::Connecting(_, attempt) => attempt.finished().await,
            Phase::Listening(listener) => poll_fn(|cx| listener.poll_ready(cx)).await,
            _ => {}
        }
    }
}

impl Sockets<'_> {
    fn streams(&mut self, socket: &Resource<TcpSocket>) -> SocketResult<Streams> {
        let Phase::Connected(connection) = &self.get(socket)?.phase else {
            return Err(ErrorCode::InvalidState.into());
        };
        let input: DynInputStream = Box::new(Reader(connection.clone()));
        let output: DynOutputStream = Box::new(Writer::new(connection.clone()));
        Ok((self.table.push_child(input, socket)?, self.table.push_child(output, socket)?))
    }
}

fn is_unicast(ip: IpAddr) -> bool {
    !ip.is_multicast() && ip != Ipv4Addr::BROADCAST
}

impl tcp_create_socket::Host for Sockets<'_> {
    fn create_tcp_socket(&mut self, family: IpAddressFamily) -> SocketResult<Resource<TcpSocket>> {
        let _share = Some(self.quota.share().ok_or(ErrorCode::NewSocketLimit)?);
        Ok(self.push(Socket {
            family,
            phase: Phase::Unbound,
            options: Options::default(),
            _share,
        })?)
    }
}

impl tcp::Host for Sockets<'_> {}

impl tcp::HostTcpSocket for Sockets<'_> {
    async fn start_bind(
        &mut self,
        this: Resource<TcpSocket>,
        _: Resource<Network>,
        address: IpSocketAddress,
    ) -> SocketResult<()> {
        let net = self.net;
        let socket = self.get(&this)?;
        let Phase::Unbound = socket.phase else { return Err(socket.phase.refusal().into()) };
        let address = local_address(socket.family, address)?;
        if !is_unicast(address.ip()) {
            return Err(ErrorCode::InvalidArgument.into());
        }
        socket.phase = Phase::BindStarted(net.bind_tcp(address).map_err(code)?);
        Ok(())
    }

    fn finish_bind(&mut self, this: Resource<TcpSocket>) -> SocketResult<()> {
        self.get(&this)?.advance(|phase| match phase {
            Phase::BindStarted(binding) => Ok(Phase::Bound(binding)),
            other => Err((ErrorCode::NotInProgress, other)),
        })
    }

    fn start_connect(
        &mut self,
        this: Resource<TcpSocket>,
        _: Resource<Network>,
        address: IpSocketAddress,
    ) -> SocketResult<()> {
        let net = self.net;
        let socket = self.get(&this)?;
        let to = remote_address(socket.family, address)?;
        if !is_unicast(to.ip()) {
            return Err(ErrorCode::InvalidArgument.into());
        }
        let any: IpAddr =
            if to.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        socket.advance(|phase| {
            let binding = match phase {
                Phase::Bound(binding) => binding,
                Phase::Unbound => {
                    net.bind_tcp((any, 0).into()).map_err(|error| (code(error), Phase::Closed))?
                }
                other => return Err((other.refusal(), other)),
            };
            let local = binding.local_addr();
            Ok(Phase::Connecting(
                local,
                Attempt::start(binding.connect(to).map_ok(Connection::new)),
            ))
        })
    }

    fn finish_connect(&mut self, this: Resource<TcpSocket>) -> SocketResult<Streams> {
        self.get(&this)?.advance(|phase| match phase {
            Phase::Connecting(local, mut attempt) => match attempt.outcome() {
                Some(Ok(connection)) => Ok(Phase::Connected(connection.clone())),
                Some(Err(error)) => Err((code(*error), Phase::Closed)),
                None => Err((ErrorCode::WouldBlock, Phase::Connecting(local, attempt))),
            },
            other => Err((ErrorCode::NotInProgress, other)),
        })?;
        self.streams(&this)
    }

    async fn start_listen(&mut self, this: Resource<TcpSocket>) -> SocketResult<()> {
        self.get(&this)?.advance(|phase| match phase {
            Phase::Bound(binding) => {
                binding.listen().map(Phase::ListenStarted).map_err(|e| (code(e), Phase::Closed))
            }
            other => Err((other.refusal(), other)),
        })
    }

    fn finish_listen(&mut self, this: Resource<TcpSocket>) -> SocketResult<()> {
        self.get(&this)?.advance(|phase| match phase {
            Phase::ListenStarted(listener) => Ok(Phase::Listening(listener)),
            other => Err((ErrorCode::NotInProgress, other)),
        })
    }

    fn accept(
        &mut self,
        this: Resource<TcpSocket>,
    ) -> SocketResult<(Resource<TcpSocket>, Resource<DynInputStream>, Resource<DynOutputStream>)>
    {
        let Socket { family, phase: Phase::Listening(listener), options, .. } = self.get(&this)?
        else {
            return Err(ErrorCode::InvalidState.into());
        };
        let Poll::Ready(stream) = listener.poll_accept(&mut no_wait()) else {
            return Err(ErrorCode::WouldBlock.into());
        };
        let phase = Phase::Connected(Connection::new(stream.map_err(code)?));
        let accepted = Socket { family: *family, phase, options: *options, _share: None };
        let accepted = self.push(accepted)?;
        let (input, output) = self.streams(&accepted)?;
        Ok((accepted, input, output))
    }

    fn local_address(&mut self, this: Resource<TcpSocket>) -> SocketResult<IpSocketAddress> {
        let address = match &mut self.get(&this)?.phase {
            Phase::Bound(binding) => binding.local_addr(),
            Phase::ListenStarted(listener) | Phase::Listening(listener) => listener.local_addr(),
            Phase::Connecting(bound, attempt) => match attempt.outcome() {
                Some(Ok(connection)) => connection.stream.local_addr(),
                _ => *bound,
            },
            Phase::Connected(connection) => connection.stream.local_addr(),
            _ => return Err(ErrorCode::InvalidState.into()),
        };
        Ok(address.into())
    }

    fn remote_address(&mut self, this: Resource<TcpSocket>) -> SocketResult<IpSocketAddress> {
        match &self.get(&this)?.phase {
            Phase::Connected(connection) => Ok(connection.stream.peer_addr().into()),
            _ => Err(ErrorCode::InvalidState.into()),
        }
    }

    fn is_listening(&mut self, this: Resource<TcpSocket>) -> wasmtime::Result<bool> {
        Ok(matches!(self.get(&this)?.phase, Phase::Listening(_)))
    }

    fn address_family(&mut self, this: Resource<TcpSocket>) -> wasmtime::Result<IpAddressFamily> {
        Ok(self.get(&this)?.family)
    }

    /// The size is a hint. The pod's limit on incoming connections bounds the backlog instead.
    fn set_listen_backlog_size(
        &mut self,
        this: Resource<TcpSocket>,
        size: u64,
    ) -> SocketResult<()> {
        match self.get(&this)?.phase {
            Phase::Connecting(..) | Phase::Connected(_) | Phase::Closed => {
                Err(ErrorCode::InvalidState.into())
            }
            _ => options::set(&mut 0, size),
        }
    }

    fn keep_alive_enabled(&mut self, this: Resource<TcpSocket>) -> SocketResult<bool> {
        Ok(self.get(&this)?.options.keep_alive)
    }

    fn set_keep_alive_enabled(&mut self, this: Resource<TcpSocket>, on: bool) -> SocketResult<()> {
        self.get(&this)?.options.keep_alive = on;
        Ok(())
    }

    accessors! {
        TcpSocket;
        keep_alive_idle_time, set_keep_alive_idle_time: keep_alive_idle as u64;
        keep_alive_interval, set_keep_alive_interval: keep_alive_interval as u64;
        keep_alive_count, set_keep_alive_count: keep_alive_count as u32;
        hop_limit, set_hop_limit: hop_limit as u8;
        receive_buffer_size, set_receive_buffer_size: receive_buffer as u64;
        send_buffer_size, set_send_buffer_size: send_buffer as u64;
    }

    fn subscribe(&mut self, this: Resource<TcpSocket>) -> wasmtime::Result<Resource<DynPollable>> {
        self.pollable(this)
    }

    fn shutdown(&mut self, this: Resource<TcpSocket>, how: ShutdownType) -> SocketResult<()> {
        let Phase::Connected(connection) = &self.get(&this)?.phase else {
            return Err(ErrorCode::InvalidState.into());
        };
        if how != ShutdownType::Send {
            connection.stream.shutdown_read();
        }
        if how != ShutdownType::Receive {
            connection.shutdown_write();
        }
        Ok(())
    }

    fn drop(&mut self, this: Resource<TcpSocket>) -> wasmtime::Result<()> {
        // As with wasmtime's own sockets, the peer reads to a clean end even if data is left
        // unread here. A server that ignores a request's body still gets its answer through.
        if let Phase::Connected(connection) = &self.get(&this)?.phase {
            connection.shutdown_write();
        }
        self.delete(this)
    }
}
