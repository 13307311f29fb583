//! What a node knows of the network around it: its peers, and the Services, policies and Ingress
//! routes as they apply there. It changes often, and is persisted lazily.

mod ingress;
mod policy;

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};

use serde::{Deserialize, Serialize};

pub use self::ingress::{Backend, HostCertificate, Ingress, PathRule, Route, host_matches};
pub use self::policy::{Cidr, Direction, Guard, IpBlock, Permit, Policies, PortRange};
use crate::keys::Signable;
use crate::pod::Transport;
use crate::{Digest, Held, NodeName, Version, encode};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Site {
    pub node: NodeName,
    pub version: Version,
    pub plan: Plan,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    /// The addresses of this node's pods.
    pub block: Option<Block>,
    /// The other nodes of the site.
    pub peers: Vec<Peer>,
    /// Whether the controller relays this node's traffic.
    pub relay: bool,
    pub services: Vec<Service>,
    pub policies: Policies,
    /// Empty unless the node lists [`crate::capability::INGRESS`].
    pub ingress: Ingress,
}

/// One node's pod addresses, by the first of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Block(Ipv4Addr);

impl Block {
    pub const PREFIX: u8 = 22;

    /// The block that holds `address`. `None` unless that is a pod address.
    pub fn of(address: Ipv4Addr) -> Option<Self> {
        let first = address.to_bits() & (u32::MAX << (32 - Self::PREFIX));
        Cidr::PODS.contains(address.into()).then_some(Self(first.into()))
    }

    pub fn first(self) -> Ipv4Addr {
        self.0
    }

    /// No pod has this address. What enters by the node's host ports, node ports and Ingress
    /// appears to come from it on other nodes.
    pub fn node_address(self) -> Ipv4Addr {
        (self.0.to_bits() | 1).into()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peer {
    pub name: NodeName,
    /// The only addresses that it may speak for.
    pub block: Block,
    /// Where it last told the controller that it meets peers.
    pub address: Option<SocketAddr>,
    /// Of its certificate in DER, which is how it is known.
    pub certificate: Digest,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Service {
    pub namespace: String,
    pub name: String,
    pub address: ServiceAddress,
    pub ports: Vec<ServicePort>,
    /// A client keeps its endpoint until it has made no connection for this long.
    pub affinity_seconds: Option<u32>,
    /// Pods reach only the endpoints on their own node.
    pub internal_local: bool,
    /// Node ports and load balancer ports lead only to endpoints on their own node.
    pub external_local: bool,
    /// Endpoints get traffic and names whether or not they are ready.
    pub publish_not_ready: bool,
    /// Its traffic is never relayed.
    pub site_only: bool,
}

/// What a Service's name resolves to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum ServiceAddress {
    ClusterIp(Ipv4Addr),
    /// Those of these that are ready.
    Headless(Vec<Member>),
    /// Another name, inside the cluster or outside. In lower case, without a final dot.
    Alias(String),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub ip: Ipv4Addr,
    /// Its own label under the Service's name. Its address with dashes is one in any case.
    pub hostname: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServicePort {
    pub transport: Transport,
    pub port: u16,
    pub node_port: Option<u16>,
    /// A load balancer: the node opens `port` itself, as it does a node port.
    pub balanced: bool,
    /// There are three sorts, told apart by address:
    /// - Pods of the site are listed ready or not. The node that runs one knows that first, knows
    ///   it offline, and tells its peers.
    /// - Pods elsewhere were ready when listed. They are for when the site has no ready endpoint.
    /// - Any other address is a program on the host or the LAN, and is dialled without a grant.
    pub endpoints: Vec<SocketAddrV4>,
}

impl Service {
    /// One with no ports and every default.
    pub fn new(namespace: &str, name: &str, address: ServiceAddress) -> Self {
        Self {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            address,
            ports: Vec::new(),
            affinity_seconds: None,
            internal_local: false,
            external_local: false,
            publish_not_ready: false,
            site_only: false,
        }
    }

    pub fn cluster_ip(&self) -> Option<Ipv4Addr> {
        match self.address {
            ServiceAddress::ClusterIp(ip) => Some(ip),
            ServiceAddress::Headless(_) | ServiceAddress::Alias(_) => None,
        }
    }
}

impl Plan {
    pub fn digest(&self) -> Digest {
        Digest::of(&encode(self))
    }
}

impl Site {
    pub fn held(&self) -> Held {
        Held { version: self.version, content: self.plan.digest() }
    }
}

impl Signable for Site {
    const CONTEXT: &'static str = "skerry site";
}
