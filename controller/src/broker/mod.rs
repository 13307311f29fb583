//! The embedded MQTT broker: `mqtt5` behind our own TLS accept loop. No other module knows that crate.

mod post;
mod rules;
mod seats;
mod settings;
mod visitor;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use mqtt5::broker::client_handler::ClientHandler;
use mqtt5::broker::resource_monitor::{ResourceLimits, ResourceMonitor};
use mqtt5::broker::router::MessageRouter;
use mqtt5::broker::storage::QueueLimits;
use mqtt5::broker::sys_topics::BrokerStats;
use mqtt5::broker::tls_acceptor::TlsStreamWrapper;
use mqtt5::broker::transport::BrokerTransport;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use skerry_protocol::Digest;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{broadcast, mpsc};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

pub(crate) use self::post::Mailboxes;
use self::post::{Post, USERS_REVIEWED_EVERY};
pub(crate) use self::rules::Rules;
use self::rules::{Admission, Guard, Holder};
use self::seats::{Seats, Strangers};
use self::settings::Settings;
pub(crate) use self::visitor::{Visitor, Wrapping};
use crate::engine::Engine;

/// Twice the largest fleet that is planned for, since a device that reconnects briefly has two.
const MAX_CONNECTIONS: usize = 20_000;
const HANDSHAKE_WITHIN: Duration = Duration::from_secs(30);
/// For a connection that is to end to say so, and have its will published.
const LEAVE_WITHIN: Duration = Duration::from_secs(1);
/// What waits for a subscriber that is slow: room for the largest message, in parts.
const QUEUE: QueueLimits = QueueLimits { max_messages: 32_768, max_bytes: 16 << 20 };
const SWEEP_EVERY: Duration = Duration::from_secs(600);

struct Broker {
    tls: TlsAcceptor,
    rules: Arc<Rules>,
    seats: Arc<Seats>,
    post: Arc<Post>,
    settings: Settings,
    router: Arc<MessageRouter>,
    stats: Arc<BrokerStats>,
    monitor: Arc<ResourceMonitor>,
}

/// Serves until it is dropped, which closes every connection.
pub(crate) async fn serve(
    listener: TcpListener,
    tls: TlsAcceptor,
    (rules, engine, mailboxes): (Rules, Engine, Mailboxes),
    mut visitors: mpsc::Receiver<Visitor>,
) {
    // Each device takes a descriptor, and the usual soft limit is 1,024. A refusal leaves that in place.
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    // Zero is no limit. These would drop messages, where `Seats` only slows their sender down.
    let limits = ResourceLimits {
        max_message_rate_per_client: 0,
        max_bandwidth_per_client: 0,
        ..ResourceLimits::default()
    };
    let router = Arc::new(MessageRouter::new().with_fallback_queue_limits(QUEUE));
    let post = Post::start(rules.topics.clone(), engine, router.clone(), mailboxes);
    let broker = Arc::new(Broker {
        tls,
        rules: Arc::new(rules),
        seats: Arc::new(Seats::new()),
        settings: Settings::new(router.clone(), post.clone()),
        post: post.clone(),
        router,
        stats: Arc::new(BrokerStats::new()),
        monitor: Arc::new(ResourceMonitor::new(limits)),
    });
    let (mut connections, mut sweep) = (JoinSet::new(), tokio::time::interval(SWEEP_EVERY));
    let mut reviews = std::pin::pin!(async {
        for round in 1u64.. {
            tokio::time::sleep(USERS_REVIEWED_EVERY).await;
            post.review(round % (SWEEP_EVERY.as_secs() / USERS_REVIEWED_EVERY.as_secs()) == 0)
                .await;
        }
    });
    let mut strangers = Strangers::default();
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, address)) => {
                    let admission = Arc::new(Admission::new());
                    let _ = stream.set_nodelay(true);
                    let way = (stream, address, Wrapping::Tls);
                    let task = connections.spawn(connection(broker.clone(), way, admission.clone()));
                    strangers.add(admission, task).await;
                }
                Err(error) => {
                    tracing::warn!("the broker cannot accept a connection: {error}");
                    // Most likely out of file descriptors, which trying again at once does not help.
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            },
            Some(visitor) = visitors.recv(), if connections.len() < MAX_CONNECTIONS => {
                let admission = Arc::new(Admission::new());
                let task = connections.spawn(visit(broker.clone(), visitor, admission.clone()));
                strangers.add(admission, task).await;
            }
            Some(_) = connections.join_next() => {}
            () = &mut reviews => {}
            _ = sweep.tick() => {
                broker.seats.sweep();
                broker.router.sweep_sessions().await;
            }
        }
    }
}

async fn visit(broker: Arc<Broker>, visitor: Visitor, admission: Arc<Admission>) -> io::Result<()> {
    let (address, wrapping) = ((visitor.address, 0).into(), visitor.wrapping);
    let (stream, carrying) = visitor.bridge()?;
    let mut served = std::pin::pin!(connection(broker, (stream, address, wrapping), admission));
    let mut carrying = Box::pin(carrying);
    tokio::select! {
        outcome = &mut served => {
            // Its last words may say why the client is refused.
            let _ = tokio::time::timeout(LEAVE_WITHIN, carrying).await;
            outcome
        }
        () = &mut carrying => served.await,
    }
}

async fn connection(
    broker: Arc<Broker>,
    (stream, address, wrapping): (TcpStream, SocketAddr, Wrapping),
    admission: Arc<Admission>,
) -> io::Result<()> {
    let (transport, certificate) = match wrapping {
        Wrapping::Bare(certificate) => (BrokerTransport::tcp(stream), certificate),
        Wrapping::Tls => {
            let stream =
                tokio::time::timeout(HANDSHAKE_WITHIN, broker.tls.accept(stream)).await??;
            let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
            let certificate = certificate.map(|certificate| Digest::of(certificate));
            (BrokerTransport::tls(TlsStreamWrapper::new(stream)), certificate)
        }
    };
    let (rules, seats) = (broker.rules.clone(), broker.seats.clone());
    let (leave, told_to_leave) = broadcast::channel(1);
    let handler = ClientHandler::new(
        transport,
        address,
        broker.settings.of(&rules, certificate),
        broker.router.clone(),
        Arc::new(Guard {
            rules,
            seats,
            post: broker.post.clone(),
            certificate,
            admission: admission.clone(),
        }),
        None,
        broker.stats.clone(),
        broker.monitor.clone(),
        told_to_leave,
    );
    let overdue = async {
        let Holder::Member { client_id, seat, .. } = admission.wait().await else {
            return std::future::pending().await;
        };
        seat.cancelled().await;
        let _ = leave.send(());
        tokio::time::sleep(LEAVE_WITHIN).await;
        client_id
    };
    let outcome = tokio::select! {
        ended = handler.run() => Ok(ended),
        client_id = overdue => Err(client_id),
    };
    match outcome {
        Ok(Ok(())) => {}
        Ok(Err(error)) => tracing::debug!(%address, "a connection to the broker ended: {error}"),
        // It was stuck in a write, and so could not clear up after itself.
        Err(client_id) => {
            broker.router.unregister_client(client_id).await;
            broker.router.queue_handle(client_id).clear(None);
            broker.monitor.unregister_connection(client_id, address.ip()).await;
        }
    }
    if let Some(Holder::Member { seat, client_id, connection, .. }) = admission.get() {
        seat.cancel();
        broker.post.leave(client_id, *connection).await;
    }
    Ok(())
}
