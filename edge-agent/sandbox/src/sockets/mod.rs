//! `wasi:sockets` over the pod's virtual network.
//!
//! This implements the traits that wasmtime-wasi generates. Their signatures name its own socket
//! types, but those serve only as tags on handles: what the table holds is ours.

mod attempt;
mod lookup;
mod options;
mod streams;
mod tcp;
mod udp;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::task::{Context, Waker};

use skerry_podnet::{Limits, NetError, PodNet};
use wasmtime::component::{HasData, Linker, Resource, ResourceTable, ResourceTableError};
use wasmtime_wasi::p2::bindings::sockets as wasi;
use wasmtime_wasi::p2::bindings::sockets::network::{
    ErrorCode, IpAddressFamily, IpSocketAddress, Network,
};
use wasmtime_wasi::p2::{DynPollable, Pollable, SocketError, SocketResult};

use crate::instance::State;

pub(crate) struct Sockets<'a> {
    pub(crate) table: &'a mut ResourceTable,
    pub(crate) net: &'a PodNet,
    pub(crate) quota: &'a Quota,
}

/// Counts an instance's sockets and lookups, each of which holds a share. The pod's own limit
/// sees a socket only once it is bound, and a program expects to be refused when it makes one.
#[derive(Default)]
pub(crate) struct Quota(Arc<()>);

impl Quota {
    fn share(&self) -> Option<Self> {
        (Arc::strong_count(&self.0) <= Limits::default().sockets).then(|| Self(self.0.clone()))
    }
}

struct HasSockets;

impl HasData for HasSockets {
    type Data<'a> = Sockets<'a>;
}

pub(crate) fn add_to_linker(l: &mut Linker<State>) -> wasmtime::Result<()> {
    wasi::network::add_to_linker::<_, HasSockets>(l, &Default::default(), State::pod_sockets)?;
    wasi::instance_network::add_to_linker::<_, HasSockets>(l, State::pod_sockets)?;
    wasi::ip_name_lookup::add_to_linker::<_, HasSockets>(l, State::pod_sockets)?;
    wasi::tcp::add_to_linker::<_, HasSockets>(l, State::pod_sockets)?;
    wasi::tcp_create_socket::add_to_linker::<_, HasSockets>(l, State::pod_sockets)?;
    wasi::udp::add_to_linker::<_, HasSockets>(l, State::pod_sockets)?;
    wasi::udp_create_socket::add_to_linker::<_, HasSockets>(l, State::pod_sockets)
}

/// Pairs a handle's tag with the type that stands behind it.
trait Tag: 'static {
    type Ours: Send + 'static;
}

impl Sockets<'_> {
    fn push<T: Tag>(&mut self, value: T::Ours) -> Result<Resource<T>, ResourceTableError> {
        Ok(Resource::new_own(self.table.push(value)?.rep()))
    }

    fn get<T: Tag>(&mut self, handle: &Resource<T>) -> Result<&mut T::Ours, ResourceTableError> {
        self.table.get_mut(&Resource::new_borrow(handle.rep()))
    }

    fn delete<T: Tag>(&mut self, handle: Resource<T>) -> wasmtime::Result<()> {
        self.table.delete(Resource::<T::Ours>::new_own(handle.rep()))?;
        Ok(())
    }

    fn pollable<T: Tag<Ours: Pollable>>(
        &mut self,
        handle: Resource<T>,
    ) -> wasmtime::Result<Resource<DynPollable>> {
        wasmtime_wasi::p2::subscribe(self.table, Resource::<T::Ours>::new_borrow(handle.rep()))
    }
}

/// A guest has one network, so the handle carries nothing.
impl Tag for Network {
    type Ours = ();
}

impl wasi::instance_network::Host for Sockets<'_> {
    fn instance_network(&mut self) -> wasmtime::Result<Resource<Network>> {
        Ok(self.push(())?)
    }
}

impl wasi::network::HostNetwork for Sockets<'_> {
    fn drop(&mut self, this: Resource<Network>) -> wasmtime::Result<()> {
        self.delete(this)
    }
}

impl wasi::network::Host for Sockets<'_> {
    fn convert_error_code(&mut self, error: SocketError) -> wasmtime::Result<ErrorCode> {
        error.downcast()
    }

    fn network_error_code(
        &mut self,
        error: Resource<wasmtime::Error>,
    ) -> wasmtime::Result<Option<ErrorCode>> {
        Ok(self.table.get(&error)?.downcast_ref().copied().map(code))
    }
}

fn code(error: NetError) -> ErrorCode {
    match error {
        NetError::AddressInUse => ErrorCode::AddressInUse,
        NetError::AddressNotLocal => ErrorCode::AddressNotBindable,
        NetError::InvalidAddress => ErrorCode::InvalidArgument,
        NetError::Refused => ErrorCode::ConnectionRefused,
        NetError::Reset | NetError::BrokenPipe => ErrorCode::ConnectionReset,
        NetError::Unreachable => ErrorCode::RemoteUnreachable,
        NetError::Denied => ErrorCode::AccessDenied,
        NetError::TimedOut => ErrorCode::Timeout,
        NetError::TooManySockets => ErrorCode::NewSocketLimit,
        NetError::DatagramTooLarge => ErrorCode::DatagramTooLarge,
        NetError::NameNotFound => ErrorCode::NameUnresolvable,
        NetError::LookupFailed => ErrorCode::TemporaryResolverFailure,
        NetError::Detached => ErrorCode::ConnectionAborted,
    }
}

/// For asking without waiting. A guest that wants to wait polls, with its real waker.
fn no_wait() -> Context<'static> {
    Context::from_waker(Waker::noop())
}

/// An address to bind. It is of the socket's family, and not an IPv4 address in IPv6 dress.
fn local_address(family: IpAddressFamily, address: IpSocketAddress) -> SocketResult<SocketAddr> {
    let address = SocketAddr::from(address);
    match (family, address.ip()) {
        (IpAddressFamily::Ipv4, IpAddr::V4(_)) => Ok(address),
        (IpAddressFamily::Ipv6, IpAddr::V6(ip)) if ip.to_ipv4_mapped().is_none() => Ok(address),
        _ => Err(ErrorCode::InvalidArgument.into()),
    }
}

/// An address to send to, which must also name a host and a port.
fn remote_address(family: IpAddressFamily, address: IpSocketAddress) -> SocketResult<SocketAddr> {
    let address = local_address(family, address)?;
    if address.port() == 0 || address.ip().is_unspecified() {
        return Err(ErrorCode::InvalidArgument.into());
    }
    Ok(address)
}
