//! The node's QUIC endpoint, from which lines start and at which they arrive.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::{
    ClientConfig, Connection, ConnectionId, ConnectionIdGenerator, Endpoint, EndpointConfig,
    Incoming, ServerConfig, TokioRuntime, TransportConfig, VarInt,
};
use ring::hmac;
use rustls::pki_types::CertificateDer;
use skerry_io::ClientCertificate;
use skerry_podnet::{Network, is_virtual};
use skerry_protocol::Digest;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span};

use super::line::{self, Greeted};
use super::mdns::Mdns;
use super::peer::Peer;
use super::{Reception, Roll, tls};
use skerry_io::lock;

/// A line that carries nothing for this long is lost, and its tunnels break. Wi-Fi that roams or
/// drops out is mostly back sooner.
const LOST_AFTER_MS: u32 = 10_000;
/// What a tunnel may have on its way or unread: 6 MB/s at a round trip of 10 ms. A line as a whole
/// has no such limit, so a pod that never reads holds up no other.
const TUNNEL_WINDOW: u32 = 64 << 10;
/// On the slow side for a LAN. QUIC's default would wait a second after one lost packet.
const FIRST_ROUND_TRIP: Duration = Duration::from_millis(100);
/// Handshakes with callers who are still unknown. Anyone on the LAN can start one.
const MAX_HANDSHAKES: usize = 64;
const HANDSHAKE_WITHIN: Duration = Duration::from_secs(5);
const CONNECTION_ID_BYTES: usize = 8;

pub(super) struct Post {
    endpoint: Endpoint,
    caller: Mutex<ClientConfig>,
    roll: Arc<Roll>,
    pub(super) network: Network,
    pub(super) reception: Reception,
    pub(super) mdns: Option<Mdns>,
    address: SocketAddr,
    runtime: Handle,
    span: Span,
    closed: CancellationToken,
}

impl Post {
    pub(super) fn open(
        socket: &UdpSocket,
        own: &ClientCertificate,
        roll: Arc<Roll>,
        network: Network,
        reception: Reception,
    ) -> io::Result<Arc<Self>> {
        let (client, server) = configs(own, roll.clone())?;
        let (address, socket) = (socket.local_addr()?, socket.try_clone()?);
        let endpoint =
            Endpoint::new(endpoint_config(own), Some(server), socket, Arc::new(TokioRuntime))?;
        let caller = Mutex::new(client);
        let mdns =
            (!address.ip().is_loopback()).then(|| Mdns::start(Digest::of(&own.der), address));
        let mdns = mdns.transpose().unwrap_or_else(|error| {
            tracing::warn!("no mDNS, so only the controller can tell where nodes move: {error}");
            None
        });
        let (runtime, span, closed) =
            (Handle::current(), Span::current(), CancellationToken::new());
        let post = Arc::new(Self {
            endpoint,
            caller,
            roll,
            network,
            reception,
            mdns,
            address,
            runtime,
            span,
            closed,
        });
        post.spawn(post.clone().listen());
        Ok(post)
    }

    /// New lines show this certificate.
    pub(super) fn recertify(&self, own: &ClientCertificate) -> io::Result<()> {
        let (client, server) = configs(own, self.roll.clone())?;
        *lock(&self.caller) = client;
        self.endpoint.set_server_config(Some(server));
        let announce = |mdns: &Mdns| mdns.announce(Digest::of(&own.der), self.address);
        self.mdns.iter().try_for_each(announce).map_err(io::Error::other)
    }

    pub(super) fn close(&self) {
        self.endpoint.close(VarInt::from_u32(0), b"");
        self.mdns.as_ref().inspect(|mdns| mdns.stop());
        self.closed.cancel();
    }

    /// From any thread. The work ends with the post.
    pub(super) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        let work = self.closed.clone().run_until_cancelled_owned(Box::pin(work));
        self.runtime.spawn(work.instrument(self.span.clone()));
    }

    /// Whether a packet may be sent there.
    pub(super) fn reaches(&self, to: SocketAddr) -> bool {
        let (own, ip) = (self.address.ip(), to.ip());
        own.is_ipv4() == ip.is_ipv4()
            && (ip.is_loopback() || !own.is_loopback())
            && !(is_virtual(ip) || ip.is_unspecified() || ip.is_multicast())
    }

    pub(super) async fn call(&self, peer: &Arc<Peer>, at: SocketAddr) -> io::Result<Greeted> {
        let config = lock(&self.caller).clone();
        let connecting = self.endpoint.connect_with(config, at, &at.ip().to_string());
        let connection = connecting.map_err(io::Error::other)?.await?;
        // DHCP may have given the address to another node of the site.
        if !self.identify(&connection).is_some_and(|other| Arc::ptr_eq(&other, peer)) {
            return Err(io::Error::other("another node answers there"));
        }
        line::greet(connection, &self.network).await
    }

    fn identify(&self, connection: &Connection) -> Option<Arc<Peer>> {
        let chain = connection.peer_identity()?.downcast::<Vec<CertificateDer>>().ok()?;
        self.roll.with_certificate(chain.first()?)
    }

    async fn listen(self: Arc<Self>) {
        let handshakes = Arc::new(Semaphore::new(MAX_HANDSHAKES));
        while let Some(incoming) = self.endpoint.accept().await {
            let is_crowded = handshakes.available_permits() < MAX_HANDSHAKES / 2;
            if !self.reaches(incoming.remote_address()) {
                incoming.ignore();
            } else if is_crowded && incoming.may_retry() {
                // The rest of the room is for callers who show that they own their address.
                let _ = incoming.retry();
            } else if let Ok(permit) = handshakes.clone().try_acquire_owned() {
                let (post, from) = (self.clone(), incoming.remote_address());
                self.spawn(async move {
                    if let Ok(Err(error)) = timeout(HANDSHAKE_WITHIN, post.receive(incoming)).await
                    {
                        tracing::debug!(%from, %error, "turned a caller away");
                    }
                    drop(permit);
                });
            } else {
                incoming.ignore();
            }
        }
    }

    async fn receive(self: &Arc<Self>, incoming: Incoming) -> io::Result<()> {
        let connection = incoming.await?;
        let peer = self.identify(&connection).ok_or(io::ErrorKind::PermissionDenied)?;
        line::start(self, &peer, line::greet(connection, &self.network).await?);
        Ok(())
    }
}

fn configs(own: &ClientCertificate, roll: Arc<Roll>) -> io::Result<(ClientConfig, ServerConfig)> {
    let (client, server) = tls::configs(own, roll).map_err(io::Error::other)?;
    let client = QuicClientConfig::try_from(client).map_err(io::Error::other)?;
    let server = QuicServerConfig::try_from(server).map_err(io::Error::other)?;
    let (mut client, mut server) =
        (ClientConfig::new(Arc::new(client)), ServerConfig::with_crypto(Arc::new(server)));
    client.transport_config(transport());
    server.transport_config(transport()).max_incoming(MAX_HANDSHAKES);
    server.incoming_buffer_size_total(1 << 20);
    Ok((client, server))
}

fn transport() -> Arc<TransportConfig> {
    let mut transport = TransportConfig::default();
    transport
        .max_idle_timeout(Some(VarInt::from_u32(LOST_AFTER_MS).into()))
        .keep_alive_interval(Some(line::KEEP_ALIVE))
        .initial_rtt(FIRST_ROUND_TRIP)
        .stream_receive_window(TUNNEL_WINDOW.into())
        .max_concurrent_bidi_streams(line::FIRST_TUNNELS.into())
        .max_concurrent_uni_streams(1_u32.into())
        .datagram_receive_buffer_size(None)
        // Some drivers take such packets and then lose them.
        .enable_segmentation_offload(false);
    Arc::new(transport)
}

/// The reset key outlasts a restart, so that the new agent can end the old one's lines as soon as
/// a packet of theirs arrives.
fn endpoint_config(own: &ClientCertificate) -> EndpointConfig {
    let secret = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &own.key.0), b"skerry peer reset");
    let mut config =
        EndpointConfig::new(Arc::new(hmac::Key::new(hmac::HMAC_SHA256, secret.as_ref())));
    config.cid_generator(|| Box::new(RandomIds));
    config
}

/// quinn's own generator ignores the ids of an earlier run, which would leave them without a reset.
struct RandomIds;

impl ConnectionIdGenerator for RandomIds {
    fn generate_cid(&mut self) -> ConnectionId {
        let id = skerry_protocol::keys::random::<CONNECTION_ID_BYTES>();
        ConnectionId::new(&id.unwrap_or_else(|_| fastrand::u64(..).to_le_bytes()))
    }

    fn cid_len(&self) -> usize {
        CONNECTION_ID_BYTES
    }

    fn cid_lifetime(&self) -> Option<Duration> {
        None
    }
}
