//! Decides where traffic goes. Every connection and datagram passes through [`route`].

use std::net::{SocketAddr, SocketAddrV4};
use std::sync::Arc;

use crate::pod::Pod;
use crate::{NetError, Protocol, is_virtual};

/// A port of a pod on this node.
pub(crate) struct Endpoint {
    pub(crate) pod: Arc<Pod>,
    pub(crate) address: SocketAddr,
}

pub(crate) enum Route {
    /// To the first of these that takes it. There may be none.
    Local(Vec<Endpoint>),
    /// Out through the host's network, to the address as dialled.
    Host,
}

pub(crate) fn route(
    from: &Arc<Pod>,
    protocol: Protocol,
    to: SocketAddr,
) -> Result<Route, NetError> {
    let ip = to.ip();
    // The host would read an unspecified address as its own loopback, and a mapped one as IPv4.
    if to.port() == 0 || ip.is_unspecified() || ip != ip.to_canonical() {
        return Err(NetError::InvalidAddress);
    }
    match to {
        SocketAddr::V4(to) if is_virtual(ip) => within_cluster(from, protocol, to),
        // A pod's own `localhost` hides the host's.
        _ if ip.is_loopback() && (!from.egress.allows(to) || is_bound(from, protocol, to)?) => {
            Ok(Route::Local(vec![Endpoint { pod: from.clone(), address: to }]))
        }
        _ if from.egress.allows(to) => Ok(Route::Host),
        _ => {
            tracing::debug!(pod = %from.ip, %to, "no egress grant");
            Err(NetError::Denied)
        }
    }
}

fn within_cluster(from: &Pod, protocol: Protocol, to: SocketAddrV4) -> Result<Route, NetError> {
    if let Some(pod) = from.node.pod(*to.ip()) {
        return Ok(Route::Local(vec![Endpoint { pod, address: to.into() }]));
    }
    let services = from.node.services();
    // What is neither here nor a Service is unassigned, or on another node.
    let backends = services.at(protocol, to).ok_or(NetError::Unreachable)?;
    let ready = |&address: &SocketAddrV4| {
        Some(Endpoint { pod: from.node.ready_pod(*address.ip())?, address: address.into() })
    };
    let mut endpoints: Vec<_> = backends.endpoints.iter().filter_map(ready).collect();
    if let Some(first) = backends.next_turn().checked_rem(endpoints.len()) {
        endpoints.rotate_left(first);
    }
    Ok(Route::Local(endpoints))
}

fn is_bound(pod: &Pod, protocol: Protocol, address: SocketAddr) -> Result<bool, NetError> {
    let sockets = pod.sockets()?;
    Ok(match protocol {
        Protocol::Tcp => crate::tcp::listener_for(&sockets, address).is_some(),
        Protocol::Udp => sockets.udp.receiver(address).is_some(),
    })
}
