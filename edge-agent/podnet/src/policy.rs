//! Who asks, and whether the NetworkPolicies let them.

use std::net::{IpAddr, SocketAddr};

use skerry_protocol::site::Direction;

use crate::pod::Pod;
use crate::services::{Place, Table};
use crate::{PodNet, Transport};

/// On whose behalf a handle's sockets are made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    Pod,
    /// A probe or a hook, which no policy stops.
    Agent,
    /// A client at a host port, a node port or a load balancer port.
    Door(IpAddr),
    Ingress(IpAddr),
}

impl PodNet {
    /// The address by which policies and affinities know the asker.
    pub(crate) fn client(&self) -> IpAddr {
        match self.origin {
            Origin::Pod | Origin::Agent => self.pod.ip.into(),
            Origin::Door(client) | Origin::Ingress(client) => client,
        }
    }
}

impl Table {
    pub(crate) fn lets_out(&self, from: &PodNet, to: SocketAddr, transport: Transport) -> bool {
        from.origin != Origin::Pod
            || self.allows(&from.pod, Direction::Egress, to.ip(), (transport, to.port()))
    }

    /// Both ends of a connection within the node.
    pub(crate) fn lets_through(&self, from: &PodNet, to: &Pod, port: (Transport, u16)) -> bool {
        let verdict = |pod: &Pod, direction, other| {
            self.policies.allows((&pod.namespace, pod.uid), direction, other, port)
        };
        match from.origin {
            Origin::Agent => true,
            Origin::Pod if from.pod.ip == to.ip => true,
            Origin::Pod if !verdict(&from.pod, Direction::Egress, to.ip.into()) => false,
            _ => verdict(to, Direction::Ingress, from.client()),
        }
    }

    /// This node's end of a connection that leaves it or comes from another.
    pub(crate) fn allows(
        &self,
        pod: &Pod,
        direction: Direction,
        other: IpAddr,
        port: (Transport, u16),
    ) -> bool {
        // This node is not told of the pods there. The controller checks at the relay.
        matches!(other, IpAddr::V4(ip) if self.place(ip) == Place::OtherSite)
            || self.policies.allows((&pod.namespace, pod.uid), direction, other, port)
    }
}
