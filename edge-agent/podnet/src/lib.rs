//! The pod network of one node: virtual sockets, Services, DNS, policy and the ways in and out.
//!
//! A [`Network`] exists once per node. Each pod is [attached](Network::attach) under its virtual
//! address and gets a [`PodNet`], which is its own `localhost` and port space. A connection
//! between pods is a pair of bounded in-memory pipes, so nothing here needs root or kernel state.
//!
//! Real sockets appear in two places only: a [`Door`] leads in from a host port, and a [`Grant`]
//! or a Service's outside endpoint leads out. Traffic for other nodes is handed to a [`Mesh`]. All
//! three need a tokio runtime with I/O and timers.

mod dns;
mod door;
mod egress;
mod error;
mod grant;
mod host;
mod limits;
mod mesh;
mod network;
mod pipe;
mod pod;
mod policy;
mod ports;
mod proxied;
mod route;
mod services;
mod tcp;
#[cfg(test)]
mod tests;
mod tunnel;
mod udp;

use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use door::{Door, DoorError, MAX_DOOR_CONNECTIONS};
pub use egress::{Denial, OnDenial};
pub use error::NetError;
pub use limits::Limits;
pub use mesh::{Arrival, Mesh, Opened, Path, Patience, Standing, Tunnel};
pub use network::{AttachError, Network, PodConfig};
pub use pod::PodNet;
pub use skerry_protocol::Grant;
pub use skerry_protocol::pod::Transport;
pub use skerry_protocol::site::{Plan, Service, ServiceAddress, ServicePort};
pub use tcp::{TcpBinding, TcpListener, TcpStream};
pub use udp::{Datagram, MAX_DATAGRAM, UdpSocket};

/// The address under which pods see the node itself: probes, and clients on the host's loopback.
/// It lies just past the Service range.
pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(248, 16, 0, 1);

/// Whether `ip` is in 240.0.0.0/4, which holds every pod and Service and never reaches the host.
pub fn is_virtual(ip: IpAddr) -> bool {
    matches!(ip.to_canonical(), IpAddr::V4(ip) if ip.octets()[0] >= 240)
}

/// Every critical section here leaves its data whole, so a poisoned lock is still good.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
