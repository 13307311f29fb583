//! A pod's side of the network.

use std::collections::HashMap;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};

use skerry_protocol::PodUid;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::egress::Egress;
use crate::limits::{Meter, Slots};
use crate::network::Node;
use crate::pipe::End;
use crate::policy::Origin;
use crate::ports::{Ports, wildcard};
use crate::tcp::Backlog;
use crate::udp::Inbox;
use crate::{NetError, PodConfig, TcpBinding, TcpListener, TcpStream, UdpSocket, dns, lock};

pub(crate) struct Pod {
    pub(crate) node: Arc<Node>,
    pub(crate) ip: Ipv4Addr,
    pub(crate) namespace: String,
    pub(crate) uid: PodUid,
    pub(crate) egress: Egress,
    pub(crate) own_slots: Slots,
    pub(crate) incoming_slots: Slots,
    pub(crate) host_slots: Slots,
    pub(crate) far_slots: Slots,
    pub(crate) relay_slots: Slots,
    pub(crate) visitor_slots: Slots,
    /// What is in transit for clients on other nodes, whose own meters are out of reach.
    pub(crate) visitors: Arc<Meter>,
    ready: AtomicBool,
    detached: AtomicBool,
    sockets: Mutex<Sockets>,
}

/// Everything that detaching must close. Sockets take this lock as they drop, so none may be
/// dropped while it is held.
#[derive(Default)]
pub(crate) struct Sockets {
    /// A bound port has a backlog once it listens.
    pub(crate) tcp: Ports<Option<Arc<Backlog>>>,
    pub(crate) udp: Ports<Arc<Inbox>>,
    pub(crate) streams: HashMap<usize, End>,
}

impl Pod {
    pub(crate) fn is_ready(&self) -> bool {
        self.ready.load(SeqCst) && !self.is_detached()
    }

    pub(crate) fn is_detached(&self) -> bool {
        self.detached.load(SeqCst)
    }

    pub(crate) fn sockets(&self) -> Result<MutexGuard<'_, Sockets>, NetError> {
        let sockets = lock(&self.sockets);
        if self.is_detached() { Err(NetError::Detached) } else { Ok(sockets) }
    }

    pub(crate) fn check_local(&self, ip: IpAddr) -> Result<(), NetError> {
        let local = ip.is_unspecified() || ip.is_loopback() || ip == self.ip;
        if local { Ok(()) } else { Err(NetError::AddressNotLocal) }
    }

    /// The address that traffic from a socket bound at `bound` carries on its way to `to`.
    pub(crate) fn source(&self, bound: SocketAddr, to: SocketAddr) -> Result<SocketAddr, NetError> {
        let ip = match (bound.ip(), to.ip()) {
            (from, to) if from.is_ipv4() != to.is_ipv4() => return Err(NetError::InvalidAddress),
            (from, to) if from.is_loopback() && self.check_local(to).is_err() => {
                return Err(NetError::Unreachable);
            }
            (from, _) if !from.is_unspecified() => from,
            (_, IpAddr::V4(to)) if to.is_loopback() => Ipv4Addr::LOCALHOST.into(),
            (_, IpAddr::V4(_)) => self.ip.into(),
            (_, to) if to.is_loopback() => to,
            (_, IpAddr::V6(_)) => self.ip.to_ipv6_mapped().into(),
        };
        Ok(SocketAddr::new(ip, bound.port()))
    }
}

/// The sockets made through one handle and its clones: a whole pod's, or one container's.
pub(crate) struct Scope {
    pub(crate) meter: Arc<Meter>,
    pub(crate) stopping: CancellationToken,
    serving: watch::Sender<usize>,
    parent: Option<Arc<Scope>>,
}

impl Scope {
    fn and_parents(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |scope| scope.parent.as_deref())
    }
}

/// Counts one incoming connection as open for as long as it lives.
pub(crate) struct Serving(Arc<Scope>);

impl Serving {
    pub(crate) fn new(scope: Arc<Scope>) -> Self {
        scope.and_parents().for_each(|scope| scope.serving.send_modify(|count| *count += 1));
        Self(scope)
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        self.0.and_parents().for_each(|scope| scope.serving.send_modify(|count| *count -= 1));
    }
}

/// A handle on one pod's address, `localhost` and ports. Clones share them.
#[derive(Clone)]
pub struct PodNet {
    pub(crate) pod: Arc<Pod>,
    pub(crate) scope: Arc<Scope>,
    pub(crate) origin: Origin,
}

impl fmt::Debug for PodNet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PodNet({})", self.ip())
    }
}

impl PodNet {
    pub(crate) fn new(node: Arc<Node>, config: PodConfig) -> Self {
        let PodConfig { ip, namespace, uid, egress, on_denial, limits } = config;
        let pod = Pod {
            node,
            ip,
            namespace,
            uid,
            egress: Egress::new(egress, on_denial),
            own_slots: Slots::new(limits.sockets),
            incoming_slots: Slots::new(limits.incoming),
            host_slots: Slots::new(limits.host_sockets),
            far_slots: Slots::new(limits.far_sockets),
            relay_slots: Slots::new(limits.relayed_sockets),
            visitor_slots: Slots::new(limits.visitors),
            visitors: Meter::new(limits.buffered_bytes),
            ready: false.into(),
            detached: false.into(),
            sockets: Mutex::default(),
        };
        let scope = Scope {
            meter: Meter::new(limits.buffered_bytes),
            stopping: CancellationToken::new(),
            serving: watch::Sender::new(0),
            parent: None,
        };
        Self { pod: Arc::new(pod), scope: Arc::new(scope), origin: Origin::Pod }
    }

    pub(crate) fn on_behalf_of(&self, origin: Origin) -> Self {
        Self { origin, ..self.clone() }
    }

    /// A handle on the same pod whose [`close_listeners`](Self::close_listeners),
    /// [`drained`](Self::drained) and [`buffered_bytes`](Self::buffered_bytes) cover only the
    /// sockets made through it. Those of `self` cover the new handle's too.
    pub fn for_container(&self) -> Self {
        let scope = Scope {
            meter: self.scope.meter.child(),
            stopping: self.scope.stopping.child_token(),
            serving: watch::Sender::new(0),
            parent: Some(self.scope.clone()),
        };
        Self { pod: self.pod.clone(), scope: Arc::new(scope), origin: self.origin }
    }

    pub fn ip(&self) -> Ipv4Addr {
        self.pod.ip
    }

    /// Whether Services send the pod traffic. Its own address answers either way.
    pub fn set_ready(&self, ready: bool) {
        if self.pod.ready.swap(ready, SeqCst) != ready {
            self.pod.node.readiness.send_replace(());
        }
    }

    /// Takes the pod off the network and frees its address. Its connections are reset, and all
    /// that is tried through its handles from now on fails.
    pub fn detach(&self) {
        self.pod.detached.store(true, SeqCst);
        self.set_ready(false);
        let Sockets { tcp, udp, streams } = std::mem::take(&mut *lock(&self.pod.sockets));
        streams.values().for_each(End::reset);
        tcp.into_values().flatten().for_each(|backlog| backlog.close());
        udp.into_values().for_each(|inbox| inbox.close());
    }

    /// Refuses new TCP connections from now on, at present and future listeners alike.
    /// Connections already made can still be accepted. After them `accept` waits for ever: an
    /// error would make most servers exit with requests in flight.
    pub fn close_listeners(&self) {
        self.scope.stopping.cancel();
    }

    /// Resolves once [`close_listeners`](Self::close_listeners) was called.
    pub async fn listeners_closed(&self) {
        self.scope.stopping.cancelled().await;
    }

    /// Resolves when no incoming connection is open or waits to be accepted. One whose client has
    /// gone does not count; one that it has only half closed does.
    pub async fn drained(&self) {
        // The sender lives in `self`, so the wait cannot fail.
        let _ = self.scope.serving.subscribe().wait_for(|&count| count == 0).await;
    }

    /// Memory held for data in transit; see [`Limits::buffered_bytes`](crate::Limits).
    pub fn buffered_bytes(&self) -> usize {
        self.scope.meter.used()
    }

    /// Reserves a TCP port. Port 0 picks a free one.
    pub fn bind_tcp(&self, address: SocketAddr) -> Result<TcpBinding, NetError> {
        TcpBinding::new(self.clone(), address)
    }

    pub fn listen(&self, address: SocketAddr) -> Result<TcpListener, NetError> {
        self.bind_tcp(address)?.listen()
    }

    pub async fn connect(&self, to: SocketAddr) -> Result<TcpStream, NetError> {
        self.bind_tcp(SocketAddr::new(wildcard(to.ip()), 0))?.connect(to).await
    }

    pub fn bind_udp(&self, address: SocketAddr) -> Result<UdpSocket, NetError> {
        UdpSocket::new(self.clone(), address)
    }

    /// Looks up an IP literal, `localhost`, a Service (`svc`, `svc.ns`, `svc.ns.svc` or
    /// `svc.ns.svc.cluster.local`), a member of a headless one (`host.svc` and so on) or a granted
    /// host. The answer is never empty.
    pub async fn resolve(&self, name: &str) -> Result<Vec<IpAddr>, NetError> {
        dns::resolve(&self.pod, name).await
    }
}
