//! The embedded MQTT broker: `mqtt5` behind our own TLS accept loop. No other module knows that crate.

mod rules;

use std::sync::Arc;
use std::time::Duration;

use mqtt5::broker::client_handler::ClientHandler;
use mqtt5::broker::config::BrokerConfig;
use mqtt5::broker::resource_monitor::{ResourceLimits, ResourceMonitor};
use mqtt5::broker::router::MessageRouter;
use mqtt5::broker::storage::QueueLimits;
use mqtt5::broker::sys_topics::BrokerStats;
use mqtt5::broker::tls_acceptor::TlsStreamWrapper;
use mqtt5::broker::transport::BrokerTransport;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use skerry_protocol::Digest;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::broadcast;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use self::rules::Guard;
pub(crate) use self::rules::Rules;

/// Twice the largest fleet that is planned for, since a device that reconnects briefly has two.
const MAX_CONNECTIONS: usize = 20_000;
const HANDSHAKE_WITHIN: Duration = Duration::from_secs(30);
/// An agent has two, and a user who follows results a few.
const MAX_SUBSCRIPTIONS: usize = 16;
/// What waits for a subscriber that is slow: room for the largest message, in parts.
const QUEUE: QueueLimits = QueueLimits { max_messages: 16_384, max_bytes: 16 << 20 };
const SWEEP_EVERY: Duration = Duration::from_secs(600);

struct Broker {
    tls: TlsAcceptor,
    rules: Arc<Rules>,
    config: Arc<BrokerConfig>,
    router: Arc<MessageRouter>,
    stats: Arc<BrokerStats>,
    monitor: Arc<ResourceMonitor>,
    /// Never sent. Connections end when their tasks are dropped.
    shutdown: broadcast::Sender<()>,
}

/// Serves until it is dropped, which closes every connection.
pub(crate) async fn serve(listener: TcpListener, tls: TlsAcceptor, rules: Rules) {
    // Each device takes a descriptor, and the usual soft limit is 1,024. A refusal leaves that in place.
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    // Nothing is retained or outlives its connection: the protocol resends state by itself.
    let config = BrokerConfig {
        max_clients: MAX_CONNECTIONS,
        max_packet_size: skerry_io::MAX_PACKET_BYTES as usize,
        session_expiry_interval: Duration::ZERO,
        topic_alias_maximum: 0,
        retain_available: false,
        shared_subscription_available: false,
        max_subscriptions_per_client: MAX_SUBSCRIPTIONS,
        sys_topics_enabled: false,
        ..BrokerConfig::default()
    };
    // Zero is no limit. A whole fleet may sit behind one address, and an image is many messages.
    let limits = ResourceLimits {
        max_message_rate_per_client: 0,
        max_bandwidth_per_client: 0,
        ..ResourceLimits::default()
    };
    let broker = Arc::new(Broker {
        tls,
        rules: Arc::new(rules),
        config: Arc::new(config),
        router: Arc::new(MessageRouter::new().with_fallback_queue_limits(QUEUE)),
        stats: Arc::new(BrokerStats::new()),
        monitor: Arc::new(ResourceMonitor::new(limits)),
        shutdown: broadcast::channel(1).0,
    });
    let (mut connections, mut sweep) = (JoinSet::new(), tokio::time::interval(SWEEP_EVERY));
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, _)) => drop(connections.spawn(connection(broker.clone(), stream))),
                Err(error) => {
                    tracing::warn!("the broker cannot accept a connection: {error}");
                    // Most likely out of file descriptors, which trying again at once does not help.
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            },
            Some(_) = connections.join_next() => {}
            _ = sweep.tick() => broker.router.sweep_sessions().await,
        }
    }
}

async fn connection(broker: Arc<Broker>, stream: TcpStream) -> std::io::Result<()> {
    let address = stream.peer_addr()?;
    stream.set_nodelay(true)?;
    let stream = tokio::time::timeout(HANDSHAKE_WITHIN, broker.tls.accept(stream)).await??;
    let certificate = stream
        .get_ref()
        .1
        .peer_certificates()
        .and_then(<[_]>::first)
        .map(|certificate| Digest::of(certificate));
    let handler = ClientHandler::new(
        BrokerTransport::tls(TlsStreamWrapper::new(stream)),
        address,
        broker.config.clone(),
        broker.router.clone(),
        Arc::new(Guard::new(broker.rules.clone(), certificate)),
        None,
        broker.stats.clone(),
        broker.monitor.clone(),
        broker.shutdown.subscribe(),
    );
    if let Err(error) = handler.run().await {
        tracing::debug!(%address, "a connection to the broker ended: {error}");
    }
    Ok(())
}
