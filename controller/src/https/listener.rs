//! Connections: how many there may be, and how long they may say nothing.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures::future::BoxFuture;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustix::net::sockopt;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tokio_rustls::TlsAcceptor;

use super::Door;

/// Each watch takes one, so this is twice the limit on watches. More wait to be accepted.
const MAX_CONNECTIONS: usize = 2048;
/// Connections that have shown no credentials yet. The oldest makes room for a new one, so that
/// idle strangers cannot keep users out.
const MAX_STRANGERS: usize = 256;
const HANDSHAKE_WITHIN: Duration = Duration::from_secs(10);
/// For the head of the next request. Go's clients hang up after 90 s, and should be the first to.
const IDLE_FOR: Duration = Duration::from_secs(100);
/// Bounds the head of a request.
const BUFFER_BYTES: usize = 64 << 10;
/// Finds a watcher whose machine has gone without a word.
const PROBE_EVERY: Duration = Duration::from_secs(30);

/// What the requests of one connection share.
pub(super) struct Connection {
    /// The client's, in DER. It has proved that it holds the key.
    pub certificate: Option<Vec<u8>>,
    trusted: Arc<AtomicBool>,
    sequel: Mutex<Option<BoxFuture<'static, ()>>>,
}

impl Connection {
    /// A request on it was authenticated.
    pub(super) fn trust(&self) {
        self.trusted.store(true, Ordering::Relaxed);
    }

    /// Runs once the connection has left HTTP. It counts against the same limit, and ends with the door.
    pub(super) fn after_upgrade(&self, sequel: impl Future<Output = ()> + Send + 'static) {
        *self.sequel.lock().unwrap_or_else(PoisonError::into_inner) = Some(Box::pin(sequel));
    }
}

/// Serves until it is dropped, which closes every connection.
pub(crate) async fn serve(listener: TcpListener, tls: TlsAcceptor, door: Door) {
    let (door, mut connections) = (Arc::new(door), JoinSet::new());
    let mut strangers = VecDeque::<(Arc<AtomicBool>, AbortHandle)>::new();
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => accepted,
            Some(ended) = connections.join_next() => {
                if let Ok(Err(error)) = ended {
                    tracing::debug!("a connection to the API ended: {error}");
                }
                continue;
            }
        };
        let stream = match accepted {
            Ok((stream, _)) => stream,
            Err(error) => {
                tracing::warn!("the API cannot accept a connection: {error}");
                // Most likely out of file descriptors, which trying again at once does not help.
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            }
        };
        strangers.retain(|(trusted, task)| !trusted.load(Ordering::Relaxed) && !task.is_finished());
        if strangers.len() >= MAX_STRANGERS
            && let Some((_, oldest)) = strangers.pop_front()
        {
            oldest.abort();
        }
        let trusted = Arc::new(AtomicBool::new(false));
        let task = connections.spawn(converse(door.clone(), tls.clone(), stream, trusted.clone()));
        strangers.push_back((trusted, task));
    }
}

async fn converse(
    door: Arc<Door>,
    tls: TlsAcceptor,
    stream: TcpStream,
    trusted: Arc<AtomicBool>,
) -> io::Result<()> {
    tune(&stream)?;
    let stream = tokio::time::timeout(HANDSHAKE_WITHIN, tls.accept(stream)).await??;
    let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let certificate = certificate.map(|certificate| certificate.to_vec());
    let connection = Connection { certificate, trusted, sequel: Mutex::default() };
    let answer =
        |request| async { Ok::<_, Infallible>(Box::pin(door.answer(&connection, request)).await) };
    http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_FOR)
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
