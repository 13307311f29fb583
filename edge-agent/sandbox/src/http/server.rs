//! Serves a handler component on a port of the pod, with a fresh instance for each request.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use http::header::{HOST, HeaderValue};
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use skerry_podnet::TcpStream;
use tokio::sync::{Semaphore, oneshot};
use wasmtime::Store;
use wasmtime_wasi_http::io::TokioIo;
use wasmtime_wasi_http::p2::bindings::ProxyPre;
use wasmtime_wasi_http::p2::bindings::http::types::{ErrorCode, Scheme};
use wasmtime_wasi_http::{WasiBody, WasiHttpView};

use super::MAX_HEAD;
use super::body::{FromGuest, Timed};
use super::gate::Gate;
use crate::container::Container;
use crate::instance::{State, new_store};
use crate::{Exit, Stream};

/// hyper's usual buffers for one connection.
const CONNECTION_BYTES: u64 = 24 << 10;
/// Connections served at once, if a quarter of the memory limit pays for so many. Others wait.
const MAX_CONNECTIONS: u64 = 1024;
/// How long a client may keep silent, between requests or within one.
const CLIENT_PATIENCE: Duration = Duration::from_secs(60);

type Reply = oneshot::Sender<Result<Response<WasiBody>, ErrorCode>>;

struct Server {
    pre: ProxyPre<State>,
    gate: Gate,
    container: Arc<Container>,
}

/// Returns only if the container has to end.
pub(crate) async fn serve(container: &Arc<Container>, pre: &ProxyPre<State>) -> Result<Exit, Exit> {
    let (control, port) = (&container.control, container.config.http_port);
    // A trial shows at once a handler that cannot start, and tells the gate an instance's size.
    pre.instantiate_async(new_store(container)?).await.map_err(Exit::from_start)?;
    let mut listener = (control.net.listen((Ipv4Addr::UNSPECIFIED, port).into()))
        .map_err(|error| Exit::FailedToStart(format!("cannot listen on port {port}: {error}")))?;

    let gate = Gate::new(control.budget.clone());
    let server = Arc::new(Server { pre: pre.clone(), gate, container: container.clone() });
    let slots = (control.budget.limit() / 4 / CONNECTION_BYTES).clamp(1, MAX_CONNECTIONS);
    let slots = Arc::new(Semaphore::new(slots as usize));
    loop {
        let slot = slots.clone().acquire_owned().await;
        // Accepting fails only when the pod has been taken off the network.
        let stream = listener.accept().await.map_err(|_| Exit::Killed)?;
        let buffers = control.budget.charge(CONNECTION_BYTES).map_err(|_| Exit::OutOfMemory)?;
        let server = server.clone();
        container.spawn(async move {
            let _held = (slot, buffers);
            server.converse(stream).await;
        });
    }
}

impl Server {
    async fn converse(self: Arc<Self>, stream: TcpStream) {
        let asked = tokio::sync::Notify::new();
        let service = hyper::service::service_fn(|request| {
            asked.notify_one();
            self.clone().respond(request)
        });
        let mut connection = pin!(
            hyper::server::conn::http1::Builder::new()
                .timer(Timer)
                .header_read_timeout(CLIENT_PATIENCE)
                .max_buf_size(MAX_HEAD)
                .serve_connection(TokioIo::new(stream), service)
        );
        // A client that has connected is owed one answer, even if the stop has begun.
        let stopping = async {
            asked.notified().await;
            self.container.control.net.listeners_closed().await;
        };
        // A failed connection concerns only its client.
        tokio::select! {
            _ = connection.as_mut() => return,
            () = stopping => connection.as_mut().graceful_shutdown(),
        }
        let _ = connection.await;
    }

    async fn respond(
        self: Arc<Self>,
        mut request: Request<Incoming>,
    ) -> Result<Response<WasiBody>, Infallible> {
        // wasi:http needs an authority, which an HTTP/1.0 client may leave out.
        let host =
            request.headers_mut().entry(HOST).or_insert(HeaderValue::from_static("localhost"));
        if host.to_str().is_err() {
            return Ok(plain(StatusCode::BAD_REQUEST, "the Host header is not valid\n"));
        }
        let pass = (self.gate.enter().await, self.container.room.take().await);
        let (reply, replied) = oneshot::channel();
        let crashed = Arc::new(AtomicBool::new(false));
        let (server, flag) = (self.clone(), crashed.clone());
        let guest = self.container.spawn(async move {
            let _pass = pass;
            server.run_guest(request, reply, &flag).await;
        });
        // If the client leaves before the answer begins, the guest is stopped with this future.
        let guest = guest.drop_guard();
        let answer = replied.await;
        guest.disarm();
        Ok(match answer {
            Ok(Ok(response)) => response.map(|body| FromGuest { body, crashed }.boxed_unsync()),
            failure => {
                match failure {
                    Ok(Err(code)) => self.log(&format!("the handler gave up: {code}")),
                    _ if crashed.load(SeqCst) => {}
                    _ => self.log("the handler returned without an answer"),
                }
                plain(StatusCode::INTERNAL_SERVER_ERROR, "the handler failed: see its log\n")
            }
        })
    }

    async fn run_guest(&self, request: Request<Incoming>, reply: Reply, crashed: &AtomicBool) {
        let mut store = match new_store(&self.container) {
            Ok(store) => store,
            Err(exit) => return self.container.control.end(exit),
        };
        // The store outlives the report: dropping it is what lets the client see the outcome.
        match self.call(&mut store, request, reply).await.map_err(Exit::from_run) {
            Ok(()) | Err(Exit::Code(0)) => {}
            Err(exit) => {
                crashed.store(true, SeqCst);
                match exit {
                    Exit::OutOfMemory => self.container.control.end(exit),
                    _ => self.log(&format!("a request failed: {exit}")),
                }
            }
        }
    }

    async fn call(
        &self,
        store: &mut Store<State>,
        request: Request<Incoming>,
        reply: Reply,
    ) -> wasmtime::Result<()> {
        let mut http = store.data_mut().http();
        let reply = http.new_response_outparam(reply)?;
        let request = request.map(|body| Timed::new(body, CLIENT_PATIENCE));
        let request = http.new_incoming_request(Scheme::Http, request)?;
        let proxy = self.pre.instantiate_async(&mut *store).await?;
        proxy.wasi_http_incoming_handler().call_handle(store, request, reply).await
    }

    fn log(&self, text: &str) {
        // Part of it is the guest's wording, of any length.
        let text = &text[..text.floor_char_boundary(MAX_HEAD / 2)];
        self.container.config.output.write(Stream::Stderr, format!("{text}\n").as_bytes());
    }
}

fn plain(status: StatusCode, text: &'static str) -> Response<WasiBody> {
    let mut response = Response::new(Full::from(text).map_err(Into::into).boxed_unsync());
    *response.status_mut() = status;
    response
}

/// tokio's timers, in the shape that hyper asks for.
struct Timer;

struct Sleep(Pin<Box<tokio::time::Sleep>>);

impl hyper::rt::Timer for Timer {
    fn sleep(&self, duration: Duration) -> Pin<Box<dyn hyper::rt::Sleep>> {
        self.sleep_until(Instant::now() + duration)
    }

    fn sleep_until(&self, deadline: Instant) -> Pin<Box<dyn hyper::rt::Sleep>> {
        Box::pin(Sleep(Box::pin(tokio::time::sleep_until(deadline.into()))))
    }
}

impl hyper::rt::Sleep for Sleep {}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.0.as_mut().poll(cx)
    }
}
