//! NetworkPolicies, resolved to addresses and port numbers for the pods of one node.
//!
//! A node checks its own end of each connection. It is told of its site's pods only, so where the
//! other end is a pod address outside the site it checks nothing: that connection is relayed, and
//! the controller checks both ends.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::PodUid;
use crate::pod::Transport;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policies {
    /// Those that have a policy, sorted. A pod of one that has no guard is newer than this
    /// document, and is isolated until the next.
    pub namespaces: Vec<String>,
    /// Sorted by pod.
    pub guards: Vec<Guard>,
    pub permits: Vec<Permit>,
}

/// For each direction, the indexes of the pod's permits. `None` where it is not isolated.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Guard {
    pub pod: PodUid,
    pub ingress: Option<Vec<u32>>,
    pub egress: Option<Vec<u32>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Ingress,
    Egress,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Permit {
    /// Sorted.
    pub pods: Vec<Ipv4Addr>,
    pub blocks: Vec<IpBlock>,
    pub ports: Vec<PortRange>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct IpBlock {
    pub cidr: Cidr,
    pub except: Vec<Cidr>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PortRange {
    pub transport: Transport,
    pub first: u16,
    pub last: u16,
}

impl Policies {
    /// Whether a pod of this node may have a connection with `other`. `port` is the one dialled,
    /// after a Service's address has become an endpoint's.
    pub fn allows(
        &self,
        (namespace, pod): (&str, PodUid),
        direction: Direction,
        other: IpAddr,
        (transport, port): (Transport, u16),
    ) -> bool {
        let found = self.guards.binary_search_by_key(&pod, |guard| guard.pod);
        let Some(guard) = found.ok().and_then(|at| self.guards.get(at)) else {
            return self.namespaces.binary_search_by(|name| name.as_str().cmp(namespace)).is_err();
        };
        let indexes = match direction {
            Direction::Ingress => &guard.ingress,
            Direction::Egress => &guard.egress,
        };
        indexes.as_ref().is_none_or(|indexes| {
            let mut permits = indexes.iter().filter_map(|index| self.permits.get(*index as usize));
            permits.any(|permit| permit.covers(other, transport, port))
        })
    }
}

impl Permit {
    pub fn covers(&self, other: IpAddr, transport: Transport, port: u16) -> bool {
        let other = other.to_canonical();
        let is_pod = matches!(other, IpAddr::V4(ip) if self.pods.binary_search(&ip).is_ok());
        (is_pod || self.blocks.iter().any(|block| block.contains(other)))
            && self.ports.iter().any(|range| {
                range.transport == transport && (range.first..=range.last).contains(&port)
            })
    }
}

impl IpBlock {
    pub fn contains(&self, address: IpAddr) -> bool {
        self.cidr.contains(address) && !self.except.iter().any(|cidr| cidr.contains(address))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cidr {
    pub address: IpAddr,
    pub prefix: u8,
}

impl Cidr {
    pub const PODS: Self = Self { address: IpAddr::V4(Ipv4Addr::new(240, 0, 0, 0)), prefix: 5 };
    pub const SERVICES: Self =
        Self { address: IpAddr::V4(Ipv4Addr::new(248, 0, 0, 0)), prefix: 12 };

    pub fn contains(&self, address: IpAddr) -> bool {
        let shared = match (self.address, address) {
            (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            _ => return false,
        };
        shared >= self.prefix.into()
    }
}

impl FromStr for Cidr {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (address, prefix) = text.split_once('/')?;
            let (address, prefix) = (address.parse::<IpAddr>().ok()?, prefix.parse().ok()?);
            (prefix <= if address.is_ipv4() { 32 } else { 128 }).then_some(Self { address, prefix })
        };
        parse().ok_or("must be an address and a prefix length, as in 192.0.2.0/24")
    }
}

impl fmt::Display for Cidr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.address, self.prefix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_is_held_to_its_guard_and_an_unlisted_one_to_its_namespace() {
        let (guarded, unlisted) = (PodUid([1; 16]), PodUid([2; 16]));
        let policies = Policies {
            namespaces: vec!["shop".into()],
            guards: vec![Guard { pod: guarded, ingress: Some(vec![0, 7]), egress: None }],
            permits: vec![Permit {
                pods: vec![[240, 0, 0, 2].into()],
                blocks: vec![IpBlock {
                    cidr: "192.0.2.0/24".parse().unwrap(),
                    except: vec!["192.0.2.128/25".parse().unwrap()],
                }],
                ports: vec![PortRange { transport: Transport::Tcp, first: 80, last: 81 }],
            }],
        };
        let (tcp, udp) = (Transport::Tcp, Transport::Udp);
        for (pod, direction, other, port, allowed) in [
            (("shop", guarded), Direction::Ingress, "240.0.0.2", (tcp, 81), true),
            (("shop", guarded), Direction::Ingress, "240.0.0.3", (tcp, 81), false),
            (("shop", guarded), Direction::Ingress, "240.0.0.2", (tcp, 82), false),
            (("shop", guarded), Direction::Ingress, "240.0.0.2", (udp, 80), false),
            (("shop", guarded), Direction::Ingress, "::ffff:192.0.2.127", (tcp, 80), true),
            (("shop", guarded), Direction::Ingress, "192.0.2.128", (tcp, 80), false),
            (("shop", guarded), Direction::Egress, "240.0.0.3", (udp, 9), true),
            (("shop", unlisted), Direction::Egress, "240.0.0.2", (tcp, 80), false),
            (("farm", unlisted), Direction::Ingress, "240.0.0.3", (tcp, 80), true),
        ] {
            let verdict = policies.allows(pod, direction, other.parse().unwrap(), port);
            assert_eq!(verdict, allowed, "{pod:?} {direction:?} {other} {port:?}");
        }
    }
}
