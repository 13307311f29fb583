//! Connections: how many there may be, and how long they may say nothing.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::time::Duration;

use futures::future::BoxFuture;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustix::net::sockopt;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use skerry_objects::Status;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

use super::Door;
use super::limits::Seat;
use crate::access::Caller;

/// Bounds the head of a request.
const BUFFER_BYTES: usize = 64 << 10;
/// Finds a watcher whose machine has gone without a word.
const PROBE_EVERY: Duration = Duration::from_secs(30);

/// The first byte that a TLS client sends.
const HANDSHAKE: u8 = 22;

/// What hyper is given, and so what an upgrade can take back from it.
pub(super) type Stream = Either<TcpStream, TlsStream<TcpStream>>;

#[derive(Clone)]
pub(crate) struct Wrapping {
    pub tls: TlsAcceptor,
    /// A client may speak plain HTTP instead.
    pub is_optional: bool,
}

/// What the requests of one connection share.
pub(super) struct Connection {
    /// The client's, in DER. It has proved that it holds the key.
    pub certificate: Option<Vec<u8>>,
    pub address: IpAddr,
    /// Empty until a request on it is authenticated.
    seat: Arc<OnceLock<Seat>>,
    sequel: Mutex<Option<BoxFuture<'static, ()>>>,
}

impl Connection {
    /// A request on it was authenticated. It counts as a connection of the first such caller's.
    pub(super) fn seat(&self, door: &Door, caller: &Caller) -> Result<(), Status> {
        if self.seat.get().is_none() {
            let _ = self.seat.set(door.seats.take(caller, &door.limits)?);
        }
        Ok(())
    }

    /// Runs once the connection has left HTTP. It counts against the same limit, and ends with the door.
    pub(super) fn after_upgrade(&self, sequel: impl Future<Output = ()> + Send + 'static) {
        *self.sequel.lock().unwrap_or_else(PoisonError::into_inner) = Some(Box::pin(sequel));
    }
}

/// A connection that has shown no credentials yet.
struct Stranger {
    address: IpAddr,
    seat: Weak<OnceLock<Seat>>,
    task: AbortHandle,
}

/// Closes the oldest of the address that has the most, so that a crowd keeps out nobody else.
fn make_room(strangers: &mut Vec<Stranger>) {
    let mut counts = HashMap::<IpAddr, usize>::new();
    strangers.iter().for_each(|it| *counts.entry(it.address).or_default() += 1);
    let most = counts.values().max();
    if let Some(oldest) = strangers.iter().position(|it| counts.get(&it.address) == most) {
        strangers.remove(oldest).task.abort();
    }
}

/// Serves until it is dropped, which closes every connection.
pub(crate) async fn serve(listener: TcpListener, wrapping: Wrapping, door: Door) {
    // The usual soft limit on descriptors is below that on connections, and there may be no broker
    // here to have raised it.
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let (door, mut connections) = (Arc::new(door), JoinSet::new());
    let mut strangers = Vec::<Stranger>::new();
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            Some(ended) = connections.join_next() => {
                if let Ok(Err(error)) = ended {
                    tracing::debug!("a connection to the API ended: {error}");
                }
                continue;
            }
        };
        let (stream, address) = match accepted {
            Ok((stream, peer)) => (stream, peer.ip().to_canonical()),
            Err(error) => {
                tracing::warn!("the API cannot accept a connection: {error}");
                // Most likely out of file descriptors, which trying again at once does not help.
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            }
        };
        strangers.retain(|it| it.seat.upgrade().is_some_and(|seat| seat.get().is_none()));
        if strangers.len() >= door.limits.strangers {
            make_room(&mut strangers);
        }
        let connection = Connection {
            certificate: None,
            address,
            seat: Arc::default(),
            sequel: Mutex::default(),
        };
        let seat = Arc::downgrade(&connection.seat);
        let task = connections.spawn(converse(door.clone(), wrapping.clone(), stream, connection));
        strangers.push(Stranger { address, seat, task });
    }
}

async fn converse(
    door: Arc<Door>,
    wrapping: Wrapping,
    stream: TcpStream,
    mut connection: Connection,
) -> io::Result<()> {
    tune(&stream)?;
    let open = async {
        let mut first = [HANDSHAKE];
        if wrapping.is_optional && stream.peek(&mut first).await? > 0 && first != [HANDSHAKE] {
            return Ok(Either::Left(stream));
        }
        let stream = wrapping.tls.accept(stream).await?;
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        connection.certificate = certificate.map(|certificate| certificate.to_vec());
        io::Result::Ok(Either::Right(stream))
    };
    let stream: Stream = tokio::time::timeout(door.limits.handshake_within, open).await??;
    let answer =
        |request| async { Ok::<_, Infallible>(Box::pin(door.answer(&connection, request)).await) };
    http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(door.limits.idle_for)
        .max_buf_size(BUFFER_BYTES)
        .max_header_size(BUFFER_BYTES)
        .serve_connection(TokioIo::new(stream), service_fn(answer))
        .with_upgrades()
        .await
        .map_err(io::Error::other)?;
    if let Some(sequel) = connection.sequel.into_inner().unwrap_or_else(PoisonError::into_inner) {
        sequel.await;
    }
    Ok(())
}

fn tune(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    sockopt::set_socket_keepalive(stream, true)?;
    sockopt::set_tcp_keepidle(stream, PROBE_EVERY)?;
    sockopt::set_tcp_keepintvl(stream, PROBE_EVERY)?;
    #[cfg(target_os = "linux")]
    {
        /// A client that takes nothing for ten minutes gives up its place.
        const STALLED_MS: u32 = 600_000;
        sockopt::set_tcp_user_timeout(stream, STALLED_MS)?;
    }
    Ok(())
}
