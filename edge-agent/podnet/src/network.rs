//! The node's side of the network: which pods are here, and what lies around it.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use skerry_protocol::PodUid;
use skerry_protocol::site::Block;
use skerry_protocol::tunnel::Dial;
use tokio::runtime::Handle;
use tokio::sync::watch;

use crate::limits::Meter;
use crate::pod::Pod;
use crate::policy::Origin;
use crate::route::Route;
use crate::services::Table;
use crate::{
    Arrival, Door, DoorError, GATEWAY, Grant, Limits, Mesh, NetError, OnDenial, Plan, PodNet,
    Standing, TcpStream, Transport, Tunnel, door, lock, tcp, tunnel,
};

/// The node itself holds probes, and whatever passes through its doors and its Ingress, so it
/// needs more than a pod.
const GATEWAY_LIMITS: Limits = Limits {
    sockets: 16384,
    incoming: 0,
    host_sockets: 2048,
    far_sockets: 2048,
    relayed_sockets: 64,
    visitors: 0,
    buffered_bytes: 8 << 20,
};

/// A pod's place in the network.
#[derive(Clone)]
pub struct PodConfig {
    pub ip: Ipv4Addr,
    /// Where short Service names are looked up.
    pub namespace: String,
    /// By which the policies know it.
    pub uid: PodUid,
    /// What the pod may reach outside the cluster.
    pub egress: Vec<Grant>,
    /// Hears, at a bounded rate, of what the pod lacked a grant for.
    pub on_denial: Option<OnDenial>,
    pub limits: Limits,
}

impl PodConfig {
    /// A pod with the default limits and no way out of the cluster.
    pub fn new(ip: Ipv4Addr, namespace: impl Into<String>) -> Self {
        let (namespace, uid, limits) = (namespace.into(), PodUid([0; 16]), Limits::default());
        Self { ip, namespace, uid, egress: Vec::new(), on_denial: None, limits }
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
    table: Mutex<Arc<Table>>,
    mesh: OnceLock<(Weak<dyn Mesh>, Handle)>,
    /// Marked whenever a pod turns ready or stops being so.
    pub(crate) readiness: watch::Sender<()>,
}

impl Node {
    pub(crate) fn pod(&self, ip: Ipv4Addr) -> Option<Arc<Pod>> {
        let pod = lock(&self.pods).get(&ip)?.upgrade()?;
        (!pod.is_detached()).then_some(pod)
    }

    pub(crate) fn table(&self) -> Arc<Table> {
        lock(&self.table).clone()
    }

    pub(crate) fn mesh(&self) -> Option<Arc<dyn Mesh>> {
        self.mesh.get()?.0.upgrade()
    }

    pub(crate) fn standing(&self, pod: Ipv4Addr) -> Standing {
        self.mesh().map_or(Standing::Away, |mesh| mesh.standing(pod))
    }

    /// Runs a tunnel's work beside the mesh's own, which saves its bytes a change of thread.
    pub(crate) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.mesh.get().map_or_else(Handle::current, |(_, runtime)| runtime.clone()).spawn(work);
    }
}

/// The pod network of one node. Clones share it.
#[derive(Clone)]
pub struct Network {
    node: Arc<Node>,
    gateway: PodNet,
    ingress: Arc<Meter>,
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
        let gateway = PodNet::new(node.clone(), config).on_behalf_of(Origin::Agent);
        lock(&node.pods).insert(GATEWAY, Arc::downgrade(&gateway.pod));
        Self { node, gateway, ingress: Meter::new(door::MAX_BUFFERED) }
    }

    /// Adds a pod, not yet ready. It stays until [`PodNet::detach`], or until its last handle and
    /// socket are gone.
    pub fn attach(&self, config: PodConfig) -> Result<PodNet, AttachError> {
        let ip = config.ip;
        Block::of(ip).ok_or(AttachError::NotVirtual(ip))?;
        let mut pods = lock(&self.node.pods);
        pods.retain(|_, pod| pod.upgrade().is_some_and(|pod| !pod.is_detached()));
        if pods.contains_key(&ip) {
            return Err(AttachError::InUse(ip));
        }
        let net = PodNet::new(self.node.clone(), config);
        pods.insert(ip, Arc::downgrade(&net.pod));
        Ok(net)
    }

    /// Replaces the peers, Services and policies. Open TCP connections are not affected.
    pub fn set_plan(&self, plan: &Plan) {
        let table = Arc::new(Table::new(plan, &self.node.table()));
        *lock(&self.node.table) = table;
    }

    /// Joins the node to others, for as long as `mesh` lives. Only the first call counts. Tunnels
    /// run on the calling tokio runtime.
    pub fn set_mesh(&self, mesh: Weak<dyn Mesh>) {
        self.node.mesh.get_or_init(|| (mesh, Handle::current()));
    }

    /// The addresses of the pods that are ready, in order.
    pub fn ready_pods(&self) -> Vec<Ipv4Addr> {
        let pods: Vec<_> = lock(&self.node.pods).values().filter_map(Weak::upgrade).collect();
        let mut ready: Vec<_> = pods.iter().filter(|it| it.is_ready()).map(|it| it.ip).collect();
        ready.sort_unstable();
        ready
    }

    /// Changes when [`ready_pods`](Self::ready_pods) does.
    pub fn readiness(&self) -> watch::Receiver<()> {
        self.node.readiness.subscribe()
    }

    /// Gives a verdict on a tunnel from another node, and carries its traffic to the end.
    pub async fn answer(&self, dial: Dial, arrival: Arrival, tunnel: Box<dyn Tunnel>) {
        tunnel::answer(&self.node, dial, arrival, tunnel).await;
    }

    /// Connects the agent itself to a pod, ready or not, or to a Service. On this node no policy
    /// applies, and the server sees [`GATEWAY`] as its peer.
    pub async fn dial(&self, to: SocketAddrV4) -> Result<TcpStream, NetError> {
        self.gateway.connect(to.into()).await
    }

    /// Connects an outside client to any ready endpoint of a Service, headless or not. Policies
    /// and affinity apply as at a node port. Without such a TCP port, the error is
    /// [`NetError::NameNotFound`].
    pub async fn dial_service(
        &self,
        client: SocketAddr,
        namespace: &str,
        name: &str,
        port: u16,
    ) -> Result<TcpStream, NetError> {
        let net = self.gateway.on_behalf_of(Origin::Ingress(door::known_as(client)));
        let route = Route::to_service(&net, &format!("{name}.{namespace}"), port);
        tcp::dial(&net, route.ok_or(NetError::NameNotFound)?, door::shown_as(client), &self.ingress)
            .await
    }

    /// Listens on the real address `listen` and forwards to `target`, which is a pod's address
    /// (a `hostPort`) or a Service's cluster IP and port (a NodePort). The target need not exist
    /// yet. The door's work runs on the calling tokio runtime.
    pub fn open_door(
        &self,
        transport: Transport,
        listen: SocketAddr,
        target: SocketAddrV4,
    ) -> Result<Door, DoorError> {
        Door::open(self.gateway.clone(), transport, listen, target.into())
    }
}
