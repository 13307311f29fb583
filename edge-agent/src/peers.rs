//! Carries the pod network to other nodes: over QUIC within the site, and by the controller's relay.
//!
//! A `peer` is called when a pod needs it, and a `line` to it is closed when none has for a while.
//! Until the site has a second node, all of this is one bound socket.

mod line;
mod lookout;
mod mdns;
mod peer;
mod post;
mod relay;
mod stream;
#[cfg(test)]
mod tests;
mod tls;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use skerry_io::ClientCertificate;
use skerry_podnet::{Mesh, Network, Opened, Path, Patience, Standing, Tunnel};
use skerry_protocol::site::{Block, Plan};
use skerry_protocol::tunnel::Dial;
use skerry_protocol::{Digest, NodeName};
use tokio::sync::mpsc;

use crate::task::Complaint;
pub(crate) use line::read;
pub(crate) use lookout::Lookout;
use peer::Peer;
use post::Post;
pub(crate) use relay::Relay;
use skerry_io::lock;

/// For a `--host-address` that the device does not have yet.
const BIND_AGAIN: Duration = Duration::from_secs(5);

/// Takes the streams that are for the agent itself, each with the node that opened it.
type Reception = Arc<OnceLock<mpsc::Sender<(NodeName, Box<dyn Tunnel>)>>>;

/// The other nodes of the site.
#[derive(Default)]
struct Roll(Mutex<BTreeMap<Block, Arc<Peer>>>);

impl Roll {
    fn holder_of(&self, pod: Ipv4Addr) -> Option<Arc<Peer>> {
        lock(&self.0).get(&Block::of(pod)?).cloned()
    }

    fn with_certificate(&self, der: &[u8]) -> Option<Arc<Peer>> {
        let digest = Digest::of(der);
        lock(&self.0).values().find(|peer| peer.certificate == digest).cloned()
    }
}

pub(crate) struct Peers {
    network: Network,
    pub(crate) relay: Relay,
    certificate: Mutex<Option<ClientCertificate>>,
    listen: SocketAddr,
    socket: OnceLock<UdpSocket>,
    post: OnceLock<Arc<Post>>,
    roll: Arc<Roll>,
    reception: Reception,
    complaint: Mutex<Complaint>,
}

impl Peers {
    /// Joins `network` to the other nodes, until this is dropped.
    pub(crate) fn new(
        network: Network,
        relay: Relay,
        certificate: Option<ClientCertificate>,
        listen: SocketAddr,
    ) -> Arc<Self> {
        let peers = Arc::new(Self {
            network,
            relay,
            certificate: certificate.into(),
            listen,
            socket: OnceLock::new(),
            post: OnceLock::new(),
            roll: Arc::default(),
            reception: Arc::default(),
            complaint: Mutex::default(),
        });
        peers.network.set_mesh(Arc::<Self>::downgrade(&peers));
        peers
    }

    /// The port at which peers find this node, if one could be opened.
    pub(crate) fn port(&self) -> Option<u16> {
        Some(self.socket()?.local_addr().ok()?.port())
    }

    /// Opens the port, however long that takes.
    pub(crate) async fn open_port(self: Arc<Self>) {
        while self.socket().is_none() {
            tokio::time::sleep(BIND_AGAIN).await;
        }
        self.open_post();
    }

    /// A node that is no longer listed loses its lines at once.
    pub(crate) fn set(&self, plan: &Plan) {
        let mut roll = lock(&self.roll.0);
        let mut old = std::mem::take(&mut *roll);
        for listed in &plan.peers {
            let is_same = |peer: &Arc<Peer>| peer.certificate == listed.certificate;
            let known = old.get(&listed.block).is_some_and(is_same);
            let kept = known.then(|| old.remove(&listed.block)).flatten();
            let peer = kept.unwrap_or_else(|| Peer::new(listed));
            peer.list_at(listed.address);
            roll.insert(listed.block, peer);
        }
        drop(roll);
        old.values().for_each(|peer| peer.strike());
        self.open_post();
    }

    /// For when the controller knows the device by another certificate, as its peers soon will.
    pub(crate) fn recertify(&self, own: &ClientCertificate) {
        let mut certificate = lock(&self.certificate);
        if certificate.replace(own.clone()).as_ref() != Some(own)
            && let Some(Err(error)) = self.post.get().map(|post| post.recertify(own))
        {
            self.complain(format!("cannot show other nodes the new certificate: {error}"));
        }
    }

    pub(crate) fn are_listed(&self) -> bool {
        !lock(&self.roll.0).is_empty()
    }

    /// The streams that other agents open with [`Peers::visit`]. Only the first call gets any.
    pub(crate) fn visitors(&self, room: usize) -> mpsc::Receiver<(NodeName, Box<dyn Tunnel>)> {
        let (sender, receiver) = mpsc::channel(room);
        self.reception.get_or_init(|| sender);
        receiver
    }

    /// Calls the node at once. The future gives a stream to its agent, unless it is away.
    pub(crate) fn visit(
        &self,
        name: &NodeName,
    ) -> impl Future<Output = Option<Box<dyn Tunnel>>> + use<> {
        let peer = lock(&self.roll.0).values().find(|peer| peer.name == *name).cloned();
        let way = peer.zip(self.post.get());
        let call = way.map(|(peer, post)| (peer.meet(post, Patience::Brief), peer));
        async move {
            let (met, peer) = call?;
            met.await;
            peer.line()?.visit().await.ok()
        }
    }

    fn complain(&self, problem: String) {
        lock(&self.complaint).raise(problem);
    }

    fn socket(&self) -> Option<&UdpSocket> {
        if self.socket.get().is_none() {
            match self.bind() {
                Ok(socket) => drop(self.socket.set(socket)),
                Err(error) => self.complain(format!(
                    "cannot open UDP port {} for the other nodes of the site: {error}. \
                     Pods run, and the agent keeps trying",
                    self.listen
                )),
            }
        }
        self.socket.get()
    }

    fn bind(&self) -> io::Result<UdpSocket> {
        UdpSocket::bind(self.listen).or_else(|error| match error.kind() {
            ErrorKind::AddrInUse | ErrorKind::PermissionDenied => {
                let socket = UdpSocket::bind((self.listen.ip(), 0))?;
                self.complain(format!(
                    "cannot open UDP port {} for the other nodes of the site: {error}. \
                     They are met at {} instead; free the port, or choose one with --peer-port",
                    self.listen,
                    socket.local_addr()?.port()
                ));
                Ok(socket)
            }
            _ => Err(error),
        })
    }

    fn open_post(&self) {
        let certificate = lock(&self.certificate);
        if self.post.get().is_some() || lock(&self.roll.0).is_empty() {
            return;
        }
        let (Some(socket), Some(certificate)) = (self.socket(), &*certificate) else { return };
        let (roll, reception) = (self.roll.clone(), self.reception.clone());
        match Post::open(socket, certificate, roll, self.network.clone(), reception) {
            Ok(post) => drop(self.post.set(post)),
            Err(error) => self.complain(format!("cannot meet other nodes directly: {error}")),
        }
    }

    fn way_to(&self, pod: Ipv4Addr) -> Option<(Arc<Peer>, &Arc<Post>)> {
        self.roll.holder_of(pod).zip(self.post.get())
    }
}

impl Drop for Peers {
    fn drop(&mut self) {
        self.post.get().inspect(|post| post.close());
    }
}

impl Mesh for Peers {
    fn standing(&self, pod: Ipv4Addr) -> Standing {
        self.way_to(pod).map_or(Standing::Away, |(peer, post)| peer.standing(post, pod))
    }

    fn meet(&self, pod: Ipv4Addr, patience: Patience) -> BoxFuture<'static, ()> {
        match self.way_to(pod) {
            Some((peer, post)) => peer.meet(post, patience).boxed(),
            None => std::future::ready(()).boxed(),
        }
    }

    fn open(&self, dial: Dial, path: Path) -> BoxFuture<'_, Opened> {
        match path {
            Path::Direct => {
                async move { self.roll.holder_of(*dial.to.ip())?.open(dial).await }.boxed()
            }
            Path::Relay => self.relay.open(dial).boxed(),
        }
    }
}
