//! The node's side of the network: which pods are here, and which Services exist.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::sync::{Arc, Mutex, Weak};

use crate::pod::Pod;
use crate::services::Table;
use crate::{
    Door, DoorError, GATEWAY, Grant, Limits, NetError, PodNet, Protocol, Service, TcpStream, lock,
};

/// The node itself holds probes and the UDP flows of every door, so it needs more than a pod.
const GATEWAY_LIMITS: Limits =
    Limits { sockets: 16384, incoming: 0, host_sockets: 0, buffered_bytes: 8 << 20 };

/// A pod's place in the network.
#[derive(Clone, Debug)]
pub struct PodConfig {
    pub ip: Ipv4Addr,
    /// Where short Service names are looked up.
    pub namespace: String,
    /// What the pod may reach outside the cluster.
    pub egress: Vec<Grant>,
    pub limits: Limits,
}

impl PodConfig {
    /// A pod with the default limits and no way out of the cluster.
    pub fn new(ip: Ipv4Addr, namespace: impl Into<String>) -> Self {
        Self { ip, namespace: namespace.into(), egress: Vec::new(), limits: Limits::default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AttachError {
    #[error("another pod on this node still has the address {0}")]
    InUse(Ipv4Addr),
    #[error("{0} is not a pod address: those lie in 240.0.0.0/5")]
    NotVirtual(Ipv4Addr),
}

#[derive(Default)]
pub(crate) struct Node {
    pods: Mutex<HashMap<Ipv4Addr, Weak<Pod>>>,
    services: Mutex<Arc<Table>>,
}

impl Node {
    pub(crate) fn pod(&self, ip: Ipv4Addr) -> Option<Arc<Pod>> {
        let pod = lock(&self.pods).get(&ip)?.upgrade()?;
        (!pod.is_detached()).then_some(pod)
    }

    pub(crate) fn ready_pod(&self, ip: Ipv4Addr) -> Option<Arc<Pod>> {
        self.pod(ip).filter(|pod| pod.is_ready())
    }

    pub(crate) fn services(&self) -> Arc<Table> {
        lock(&self.services).clone()
    }
}

/// The pod network of one node. Clones share it.
#[derive(Clone)]
pub struct Network {
    node: Arc<Node>,
    gateway: PodNet,
}

impl Default for Network {
    fn default() -> Self {
        Self::new()
    }
}

impl Network {
    pub fn new() -> Self {
        let node = Arc::new(Node::default());
        let config = PodConfig { limits: GATEWAY_LIMITS, ..PodConfig::new(GATEWAY, "") };
        let gateway = PodNet::new(node.clone(), config);
        lock(&node.pods).insert(GATEWAY, Arc::downgrade(&gateway.pod));
        Self { node, gateway }
    }

    /// Adds a pod, not yet ready. It stays until [`PodNet::detach`], or until its last handle and
    /// socket are gone.
    pub fn attach(&self, config: PodConfig) -> Result<PodNet, AttachError> {
        let ip = config.ip;
        if !(240..248).contains(&ip.octets()[0]) {
            return Err(AttachError::NotVirtual(ip));
        }
        let mut pods = lock(&self.node.pods);
        pods.retain(|_, pod| pod.upgrade().is_some_and(|pod| !pod.is_detached()));
        if pods.contains_key(&ip) {
            return Err(AttachError::InUse(ip));
        }
        let net = PodNet::new(self.node.clone(), config);
        pods.insert(ip, Arc::downgrade(&net.pod));
        Ok(net)
    }

    /// Replaces all Services. Open connections are not affected.
    pub fn set_services(&self, services: Vec<Service>) {
        *lock(&self.node.services) = Arc::new(Table::new(services));
    }

    /// Connects the agent itself to a pod, ready or not, or to a Service. The server sees
    /// [`GATEWAY`] as its peer.
    pub async fn dial(&self, to: SocketAddrV4) -> Result<TcpStream, NetError> {
        self.gateway.connect(to.into()).await
    }

    /// Listens on the real address `listen` and forwards to `target`, which is a pod's address
    /// (a `hostPort`) or a Service's cluster IP and port (a NodePort). The target need not exist
    /// yet. The door's work runs on the calling tokio runtime.
    pub fn open_door(
        &self,
        protocol: Protocol,
        listen: SocketAddr,
        target: SocketAddrV4,
    ) -> Result<Door, DoorError> {
        Door::open(self.gateway.clone(), protocol, listen, target.into())
    }
}
