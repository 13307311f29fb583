//! The steps of `wasi:sockets` that the commands share.

use std::net::SocketAddr;

use wasip2::clocks::monotonic_clock::subscribe_duration;
use wasip2::io::poll::{Pollable, poll};
use wasip2::io::streams::{InputStream, OutputStream};
pub(crate) use wasip2::sockets::instance_network::instance_network as network;
use wasip2::sockets::network::{
    ErrorCode, IpAddressFamily, IpSocketAddress, Ipv4SocketAddress, Ipv6SocketAddress,
};
use wasip2::sockets::tcp::TcpSocket;
pub(crate) use wasip2::sockets::tcp_create_socket::create_tcp_socket;
pub(crate) use wasip2::sockets::udp_create_socket::create_udp_socket;

pub(crate) const V4: IpAddressFamily = IpAddressFamily::Ipv4;
pub(crate) const V6: IpAddressFamily = IpAddressFamily::Ipv6;
/// In nanoseconds. Only a failing run waits this long.
const PATIENCE: u64 = 20_000_000_000;

/// The streams come first, since their socket must outlive them.
pub(crate) struct Connection {
    pub(crate) input: InputStream,
    pub(crate) output: OutputStream,
    pub(crate) socket: TcpSocket,
}

pub(crate) fn lower(address: SocketAddr) -> IpSocketAddress {
    let port = address.port();
    match address {
        SocketAddr::V4(v4) => {
            IpSocketAddress::Ipv4(Ipv4SocketAddress { address: v4.ip().octets().into(), port })
        }
        SocketAddr::V6(v6) => {
            let address = v6.ip().segments().into();
            IpSocketAddress::Ipv6(Ipv6SocketAddress { address, port, flow_info: 0, scope_id: 0 })
        }
    }
}

pub(crate) fn lift(address: IpSocketAddress) -> SocketAddr {
    match address {
        IpSocketAddress::Ipv4(it) => (<[u8; 4]>::from(it.address), it.port).into(),
        IpSocketAddress::Ipv6(it) => (<[u16; 8]>::from(it.address), it.port).into(),
    }
}

pub(crate) fn family(address: SocketAddr) -> IpAddressFamily {
    if address.is_ipv4() { V4 } else { V6 }
}

/// Returns whether it became ready.
pub(crate) fn wait(pollable: Pollable) -> bool {
    poll(&[&pollable, &subscribe_duration(PATIENCE)]).contains(&0)
}

pub(crate) fn bind(at: SocketAddr) -> Result<TcpSocket, ErrorCode> {
    let socket = create_tcp_socket(family(at))?;
    socket.start_bind(&network(), lower(at))?;
    socket.finish_bind().map(|()| socket)
}

pub(crate) fn listen(at: SocketAddr) -> Result<TcpSocket, ErrorCode> {
    let socket = bind(at)?;
    socket.start_listen()?;
    socket.finish_listen().map(|()| socket)
}

pub(crate) fn connect(socket: TcpSocket, to: SocketAddr) -> Result<Connection, ErrorCode> {
    socket.start_connect(&network(), lower(to))?;
    wait(socket.subscribe());
    let (input, output) = socket.finish_connect()?;
    Ok(Connection { input, output, socket })
}

pub(crate) fn accept(listener: &TcpSocket) -> Result<Connection, ErrorCode> {
    let (socket, input, output) = listener.accept()?;
    Ok(Connection { input, output, socket })
}
