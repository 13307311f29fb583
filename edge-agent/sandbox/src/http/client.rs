//! Outgoing requests, through the pod's network and nothing else.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::uri::{Scheme, Uri};
use http::{HeaderValue, Request, Response};
use http_body_util::BodyExt;
use rustls::pki_types::ServerName;
use skerry_podnet::{NetError, PodNet, TcpStream};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::timeout;
use tokio_util::either::Either;
use wasmtime_wasi_http::io::TokioIo;
use wasmtime_wasi_http::{Error, RequestOptions, WasiBody, WasiHttpHooks};

use super::body::Timed;
use super::{BODY_CHUNK, MAX_HEAD, Proxy, Tls, header_bytes};
use crate::Exit;
use crate::container::Container;

/// Requests that one container has in flight. More fail at once.
const MAX_REQUESTS: usize = 64;
/// hyper's and rustls's buffers for one request.
const REQUEST_BYTES: u64 = 96 << 10;
/// For each step for which the guest sets no timeout. Long polls fit; a dead link does end.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

type Reply = Result<Response<WasiBody>, Error>;
type Pending<T> = Box<dyn Future<Output = Result<T, Error>> + Send>;
type Transport = Either<TcpStream, Box<tokio_rustls::client::TlsStream<TcpStream>>>;

/// What a container's instances share.
pub(crate) struct Client {
    tls: Arc<Tls>,
    proxy: Option<Arc<Proxy>>,
    slots: Arc<Semaphore>,
}

impl Client {
    pub(crate) fn new(tls: Arc<Tls>, proxy: Option<Arc<Proxy>>) -> Self {
        Self { tls, proxy, slots: Arc::new(Semaphore::new(MAX_REQUESTS)) }
    }
}

pub(crate) struct Hooks {
    pub(crate) container: Arc<Container>,
}

impl WasiHttpHooks for Hooks {
    fn send_request(
        &mut self,
        mut request: Request<WasiBody>,
        options: Option<RequestOptions>,
        _: Pending<()>,
    ) -> Pending<(Response<WasiBody>, Pending<()>)> {
        let container = self.container.clone();
        let Ok(slot) = container.client.slots.clone().try_acquire_owned() else {
            return Box::new(async { Err(Error::ConnectionLimitReached) });
        };
        // A copy, because the original keeps the whole of the guest's text, fragment and all.
        let uri = request.uri().to_string();
        let head = request.method().as_str().len() + uri.len() + header_bytes(request.headers());
        let Ok(uri) = uri.parse() else {
            return Box::new(async { Err(Error::HttpRequestUriInvalid) });
        };
        *request.uri_mut() = uri;
        let Ok(buffers) = container.control.budget.charge(REQUEST_BYTES + head as u64) else {
            container.control.end(Exit::OutOfMemory);
            return Box::new(std::future::pending());
        };
        let (reply, replied) = oneshot::channel();
        // The work runs as a task of the container, so that TLS counts against its CPU.
        let work = self.container.spawn(async move {
            let _held = (slot, buffers);
            exchange(&container, request, options.unwrap_or_default(), reply).await;
        });
        let work = work.drop_guard();
        Box::new(async move {
            let response = replied.await.map_err(|_| Error::ConnectionTerminated)??;
            // wasmtime keeps this for as long as the guest keeps the response's body.
            let keep_working: Pending<()> = Box::new(async move {
                let _work = work;
                std::future::pending().await
            });
            Ok((response, keep_working))
        })
    }

    fn p2_outgoing_body_chunk_size(&mut self) -> usize {
        BODY_CHUNK
    }

    /// The default logs a warning, with which a guest could flood the agent's log.
    fn p2_error_from_hyper(
        &mut self,
        _: &hyper::Error,
    ) -> wasmtime_wasi_http::p2::bindings::http::types::ErrorCode {
        wasmtime_wasi_http::p2::bindings::http::types::ErrorCode::HttpProtocolError
    }
}

/// Makes one request on a connection of its own, and drives that until the body has been read.
async fn exchange(
    container: &Container,
    mut request: Request<WasiBody>,
    options: RequestOptions,
    reply: oneshot::Sender<Reply>,
) {
    let limit = |chosen: Option<Duration>| chosen.unwrap_or(DEFAULT_TIMEOUT);
    let handshake = async {
        let connected =
            timeout(limit(options.connect_timeout), connect(container, &mut request)).await;
        let transport = TokioIo::new(connected.map_err(|_| Error::ConnectionTimeout)??);
        let mut builder = hyper::client::conn::http1::Builder::new();
        Ok(builder.max_buf_size(MAX_HEAD).handshake(transport).await?)
    };
    let (mut sender, connection) = match handshake.await {
        Ok(parts) => parts,
        Err(error) => return drop(reply.send(Err(error))),
    };
    let patience = limit(options.between_bytes_timeout);
    let respond = async move {
        let head = timeout(limit(options.first_byte_timeout), sender.send_request(request)).await;
        // Nobody listens if the guest has given up.
        let _ = reply.send(match head {
            Ok(Ok(mut response)) => {
                response.headers_mut().values_mut().for_each(detach);
                Ok(response.map(|body| Timed::new(body, patience).boxed_unsync()))
            }
            Ok(Err(error)) => Err(error.into()),
            Err(_) => Err(Error::ConnectionReadTimeout),
        });
    };
    // A failure of the connection reaches the guest through the response or its body.
    let _ = tokio::join!(respond, connection);
}

/// hyper's values are slices of its buffer, all of which the shortest would keep.
fn detach(value: &mut HeaderValue) {
    if let Ok(copy) = HeaderValue::from_bytes(value.as_bytes()) {
        *value = copy;
    }
}

/// Also gives the request the form that the other end expects.
async fn connect(
    container: &Container,
    request: &mut Request<WasiBody>,
) -> Result<Transport, Error> {
    let (uri, net) = (request.uri().clone(), &container.control.net);
    let written = uri.host().ok_or(Error::HttpRequestUriInvalid)?;
    let (host, secure) = (written.trim_matches(['[', ']']), uri.scheme() == Some(&Scheme::HTTPS));
    let port = uri.port_u16().unwrap_or(if secure { 443 } else { 80 });
    // Only a proxy is sent the scheme and the host in the request line.
    *request.uri_mut() = uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
    let stream = match container.client.proxy.as_ref().filter(|it| it.serves(net, written, port)) {
        None => dial(net, host, port).await.map_err(network_error)?,
        Some(proxy) => {
            let mut stream = proxy.dial(net).await.map_err(network_error)?;
            match secure {
                true => proxy.tunnel(&mut stream, written, port).await?,
                false => proxy.address(request, written, port)?,
            }
            stream
        }
    };
    if !secure {
        return Ok(Either::Left(stream));
    }
    let name = ServerName::try_from(host.to_owned()).map_err(|_| Error::HttpRequestUriInvalid)?;
    let secured = container.client.tls.connector().await?.connect(name, stream).await;
    Ok(Either::Right(Box::new(secured.map_err(tls_error)?)))
}

async fn dial(net: &PodNet, host: &str, port: u16) -> Result<TcpStream, NetError> {
    let mut failure = NetError::NameNotFound;
    for ip in net.resolve(host).await? {
        match net.connect(SocketAddr::new(ip, port)).await {
            Ok(stream) => return Ok(stream),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

fn network_error(error: NetError) -> Error {
    match error {
        NetError::NameNotFound | NetError::LookupFailed => {
            Error::DnsError { rcode: Some(error.to_string()), info_code: None }
        }
        NetError::Denied => Error::DestinationIpProhibited,
        NetError::Unreachable => Error::DestinationIpUnroutable,
        NetError::Refused => Error::ConnectionRefused,
        NetError::TimedOut => Error::ConnectionTimeout,
        NetError::TooManySockets => Error::ConnectionLimitReached,
        NetError::InvalidAddress => Error::HttpRequestUriInvalid,
        _ => Error::ConnectionTerminated,
    }
}

fn tls_error(error: std::io::Error) -> Error {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(_)) => Error::TlsCertificateError,
        _ => Error::TlsProtocolError,
    }
}
