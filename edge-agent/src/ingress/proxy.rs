//! One client's connection: each request goes to its Service, and the answer comes back.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http::uri::Authority;
use http::{Method, Request, Response, StatusCode, Version};
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper::service::service_fn;
use hyper::upgrade::{self, OnUpgrade};
use hyper_util::rt::TokioIo;
use skerry_podnet::{NetError, TcpStream};
use skerry_protocol::site::Backend;
use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional};

use super::Rules;
use super::activity::Activity;
use super::headers::{self, Client};
use super::port::{MAX_HEAD, plain, server};
use super::target::Target;
use crate::task::Task;
use skerry_io::lock;

// All three count from when a byte last moved between the client and the agent.
const ANSWER_WITHIN: Duration = Duration::from_secs(60);
/// Longer than [`ANSWER_WITHIN`], so that the client is told of that.
const STALLED_AFTER: Duration = Duration::from_secs(75);
/// A WebSocket may rightly be silent. This only frees the place of one whose client has vanished.
const WEBSOCKET_IDLE: Duration = Duration::from_secs(3600);

/// Why the agent answers in the backend's place.
#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("{0}")]
    BadRequest(&'static str),
    #[error("an Ingress opens no tunnels")]
    Connect,
    #[error("no Ingress rule matches this host and path")]
    NoRule,
    #[error("the Service {0} does not exist, or lacks the port that the Ingress names")]
    NoService(String),
    #[error("the Service {0} has no ready endpoint that takes connections: {1}")]
    NoEndpoint(String, NetError),
    #[error("the Service {0} gave no valid HTTP answer: {1}")]
    BadAnswer(String, String),
    #[error("the Service {0} did not answer in time")]
    Silence(String),
}

impl Refusal {
    fn status(&self) -> StatusCode {
        match self {
            Self::BadRequest(_) => StatusCode::BAD_REQUEST,
            Self::Connect => StatusCode::NOT_IMPLEMENTED,
            Self::NoRule => StatusCode::NOT_FOUND,
            Self::NoService(_) | Self::NoEndpoint(..) => StatusCode::SERVICE_UNAVAILABLE,
            Self::BadAnswer(..) => StatusCode::BAD_GATEWAY,
            Self::Silence(_) => StatusCode::GATEWAY_TIMEOUT,
        }
    }
}

fn title(backend: &Backend) -> String {
    format!("{}/{}", backend.namespace, backend.service)
}

pub(super) struct Proxy {
    rules: Arc<Rules>,
    client: Client,
    activity: Activity,
    /// Drives the latest request's connection to its backend, which so ends with the client's.
    upstream: Mutex<Option<Task>>,
    /// The client's and the backend's side, once both have agreed on a WebSocket.
    upgrade: Mutex<Option<(OnUpgrade, OnUpgrade)>>,
}

impl Proxy {
    pub(super) async fn converse<T>(rules: Arc<Rules>, client: Client, stream: T)
    where
        T: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    {
        let (activity, stream) = Activity::watch(stream);
        let (upstream, upgrade) = Default::default();
        let proxy = Self { rules, client, activity, upstream, upgrade };
        let requests = server()
            .preserve_header_case(true)
            .title_case_headers(true)
            .serve_connection(TokioIo::new(stream), service_fn(|request| proxy.answer(request)))
            .with_upgrades();
        // A failed connection concerns only its client.
        if let Some(Ok(())) = proxy.activity.unless_quiet(STALLED_AFTER, requests).await {
            proxy.activity.unless_quiet(WEBSOCKET_IDLE, proxy.carry_websocket()).await;
        }
    }

    async fn carry_websocket(&self) {
        let Some((client, backend)) = lock(&self.upgrade).take() else { return };
        if let Ok((client, backend)) = tokio::try_join!(client, backend) {
            let _ = copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(backend)).await;
        }
    }

    async fn answer(
        &self,
        request: Request<Incoming>,
    ) -> Result<Response<Either<Incoming, Full<Bytes>>>, Infallible> {
        Ok(match self.route(request).await {
            Ok(response) => response.map(Either::Left),
            Err(refusal) => {
                tracing::debug!(peer = %self.client.peer, "Ingress: {refusal}");
                lock(&self.upstream).take();
                plain(refusal.status(), format!("{refusal}\n")).map(Either::Right)
            }
        })
    }

    async fn route(&self, mut request: Request<Incoming>) -> Result<Response<Incoming>, Refusal> {
        if request.method() == Method::CONNECT {
            return Err(Refusal::Connect);
        }
        let target = Target::of(&request).map_err(Refusal::BadRequest)?;
        let backend = lock(&self.rules.ingress).backend(&target.host, &target.path).cloned();
        let backend = backend.ok_or(Refusal::NoRule)?;

        let is_websocket =
            request.version() == Version::HTTP_11 && headers::is_websocket(request.headers());
        let upgrade = is_websocket.then(|| upgrade::on(&mut request));
        let host = target.authority.as_ref().map_or(&*backend.service, Authority::as_str);
        headers::for_backend(&mut request, self.client, host, is_websocket);

        let bad_answer = |why: String| Refusal::BadAnswer(title(&backend), why);
        let exchange = async {
            let stream = self.dial(&backend).await?;
            self.send(stream, request).await.map_err(|error| bad_answer(error.to_string()))
        };
        let answer = self.activity.unless_quiet(ANSWER_WITHIN, exchange).await;
        let mut response = answer.ok_or_else(|| Refusal::Silence(title(&backend)))??;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let agreed = upgrade.filter(|_| headers::is_websocket(response.headers()));
            let client =
                agreed.ok_or_else(|| bad_answer("it switched protocols unasked".into()))?;
            *lock(&self.upgrade) = Some((client, upgrade::on(&mut response)));
        }
        headers::for_client(&mut response);
        Ok(response)
    }

    async fn dial(&self, backend: &Backend) -> Result<TcpStream, Refusal> {
        let Backend { namespace, service, port } = backend;
        let port = port.ok_or_else(|| Refusal::NoService(title(backend)))?;
        let dialled = self.rules.network.dial_service(self.client.peer, namespace, service, port);
        dialled.await.map_err(|error| match error {
            NetError::NameNotFound => Refusal::NoService(title(backend)),
            NetError::TimedOut => Refusal::Silence(title(backend)),
            _ => Refusal::NoEndpoint(title(backend), error),
        })
    }

    async fn send(
        &self,
        stream: TcpStream,
        request: Request<Incoming>,
    ) -> hyper::Result<Response<Incoming>> {
        let (mut sender, connection) = http1::Builder::new()
            .max_header_size(MAX_HEAD)
            .max_buf_size(MAX_HEAD)
            .preserve_header_case(true)
            .title_case_headers(true)
            .handshake(TokioIo::new(stream))
            .await?;
        let response = sender.send_request(request);
        // Its failure shows in the response, or in the response's body.
        let driver = Task::spawn(async { drop(connection.with_upgrades().await) });
        *lock(&self.upstream) = Some(driver);
        response.await
    }
}
