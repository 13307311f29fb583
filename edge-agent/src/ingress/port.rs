//! A TCP port of the host at which the agent itself speaks HTTP.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, Response, StatusCode};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper_util::rt::TokioTimer;
use skerry_protocol::Backoff;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::Instrument;

use crate::task::Complaint;

/// For a port that another program holds, or an address that DHCP has yet to give.
const RETRY: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(10));
/// The pause after a failed accept. It mostly means no descriptors are left, which takes time.
const ACCEPT_AGAIN: Duration = Duration::from_millis(100);
/// For a request's head, counted from the connection's start or from the last answer.
const HEAD_WITHIN: Duration = Duration::from_secs(30);
/// The longest head, which is also the most that hyper buffers each way. Cookies fit.
pub(super) const MAX_HEAD: usize = 32 << 10;

pub(crate) struct Port {
    /// What is served, for the log.
    pub(crate) what: &'static str,
    /// The flag that moves it.
    pub(crate) flag: &'static str,
    pub(crate) address: SocketAddr,
    /// Connections at once. More wait their turn.
    pub(crate) most: usize,
}

impl Port {
    /// Never ends. Dropping it closes the port and every connection.
    pub(crate) async fn serve<F>(self, attend: impl Fn(TcpStream, SocketAddr) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (listener, mut connections) = (self.open().await, JoinSet::new());
        loop {
            tokio::select! {
                Some(_) = connections.join_next() => {}
                accepted = listener.accept(), if connections.len() < self.most => match accepted {
                    Ok((stream, peer)) => {
                        // Best effort: without it the connection is only slower.
                        let _ = stream.set_nodelay(true);
                        connections.spawn(attend(stream, peer).in_current_span());
                    }
                    Err(error) => {
                        tracing::debug!(address = %self.address, %error, "cannot accept");
                        sleep(ACCEPT_AGAIN).await;
                    }
                },
            }
        }
    }

    async fn open(&self) -> TcpListener {
        let (mut retry, mut complaint) = (RETRY, Complaint::default());
        loop {
            match TcpListener::bind(self.address).await {
                Ok(listener) => {
                    let address = listener.local_addr().unwrap_or(self.address);
                    tracing::info!("serving {} at {address}", self.what);
                    return listener;
                }
                Err(error) => complaint.raise(self.explain(&error)),
            }
            sleep(retry.wait()).await;
        }
    }

    fn explain(&self, error: &io::Error) -> String {
        let Self { what, flag, address, .. } = self;
        let why = match error.kind() {
            ErrorKind::AddrInUse => {
                format!("the port is already in use; free it, or choose another with {flag}")
            }
            ErrorKind::PermissionDenied => format!(
                "the agent may not open that port; give it CAP_NET_BIND_SERVICE, \
                 or choose one from 1024 up with {flag}"
            ),
            ErrorKind::AddrNotAvailable => "this device does not have that address".to_owned(),
            _ => error.to_string(),
        };
        format!("cannot serve {what} at {address}, and will keep trying: {why}")
    }
}

/// HTTP/1 with bounds on what a client can hold.
pub(crate) fn server() -> http1::Builder {
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_WITHIN)
        .max_header_size(MAX_HEAD)
        .max_buf_size(MAX_HEAD);
    builder
}

/// An answer of the agent's own, which no browser takes for a page.
pub(crate) fn plain(status: StatusCode, text: impl Into<Bytes>) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(text.into()));
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
