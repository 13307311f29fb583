//! One protocol's port space within a pod. IPv4 and IPv6 addresses never conflict.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::RangeInclusive;

use crate::NetError;

/// The ports handed out for port 0, as on Linux.
const EPHEMERAL: RangeInclusive<u16> = 32768..=60999;

pub(crate) struct Ports<T> {
    bound: BTreeMap<(u16, IpAddr), T>,
    last_ephemeral: u16,
}

impl<T> Default for Ports<T> {
    fn default() -> Self {
        Self { bound: BTreeMap::new(), last_ephemeral: *EPHEMERAL.end() }
    }
}

impl<T> Ports<T> {
    pub(crate) fn bind(&mut self, address: SocketAddr, value: T) -> Result<SocketAddr, NetError> {
        let ip = address.ip();
        let port = match address.port() {
            0 => {
                let later = self.last_ephemeral + 1..=*EPHEMERAL.end();
                let port = later.chain(EPHEMERAL).find(|&port| self.is_free(ip, port));
                self.last_ephemeral = port.ok_or(NetError::AddressInUse)?;
                self.last_ephemeral
            }
            port if self.is_free(ip, port) => port,
            _ => return Err(NetError::AddressInUse),
        };
        self.bound.insert((port, ip), value);
        Ok(SocketAddr::new(ip, port))
    }

    fn is_free(&self, ip: IpAddr, port: u16) -> bool {
        let mut taken = self
            .bound
            .range((port, Ipv4Addr::UNSPECIFIED.into())..)
            .map_while(|(&(other_port, other), _)| (other_port == port).then_some(other));
        !taken.any(|other| other == ip || other == wildcard(ip) || ip == wildcard(other))
    }

    pub(crate) fn get_mut(&mut self, bound: SocketAddr) -> Option<&mut T> {
        self.bound.get_mut(&(bound.port(), bound.ip()))
    }

    pub(crate) fn release(&mut self, bound: SocketAddr) -> Option<T> {
        self.bound.remove(&(bound.port(), bound.ip()))
    }

    /// What receives traffic sent to `to`.
    pub(crate) fn receiver(&self, to: SocketAddr) -> Option<&T> {
        [to.ip(), wildcard(to.ip())].into_iter().find_map(|ip| self.bound.get(&(to.port(), ip)))
    }

    pub(crate) fn into_values(self) -> impl Iterator<Item = T> {
        self.bound.into_values()
    }
}

/// The unspecified address of the same family.
pub(crate) fn wildcard(ip: IpAddr) -> IpAddr {
    match ip {
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    }
}
