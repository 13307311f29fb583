//! Carries out what a probe or a hook asks for.

use std::net::SocketAddrV4;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http::header::{ACCEPT, CONNECTION, HOST, USER_AGENT};
use http::{HeaderValue, Request};
use http_body_util::Empty;
use hyper_util::rt::TokioIo;
use skerry_podnet::{Network, TcpStream};
use skerry_protocol::pod::{Action, PortRef};
use skerry_sandbox::{Config, Exit, Kind, Output, Program, Running, Sandbox, Stream};

use crate::clock::seconds;
use skerry_io::lock;

/// How much of an `exec`'s output goes into its event.
const MAX_EXEC_OUTPUT: usize = 512;
/// Only the head of an answer is read.
const MAX_HEAD_BYTES: usize = 32 << 10;

/// A running container, as its probes and hooks see it.
pub(super) struct Subject<'a> {
    pub(super) sandbox: &'a Sandbox,
    pub(super) network: &'a Network,
    pub(super) program: &'a Program,
    pub(super) config: &'a Config,
    pub(super) running: &'a Running,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum ActionError {
    #[error("the container has no port named {0:?}")]
    UnknownPort(String),
    #[error("dial tcp {0}: {1}")]
    Dial(SocketAddrV4, skerry_podnet::NetError),
    #[error("the request is not valid HTTP: {0}")]
    Request(#[from] http::Error),
    #[error("no HTTP answer: {0}")]
    Http(#[from] hyper::Error),
    #[error("HTTP probe failed with statuscode: {0}")]
    Status(u16),
    #[error("a wasi:http handler has no command to exec; use httpGet")]
    NoCommand,
    #[error("{0}")]
    Exec(String),
    #[error("timed out after {0}s")]
    TimedOut(u32),
}

impl Subject<'_> {
    /// Takes as long as it takes. Dropping it ends whatever it began.
    pub(super) async fn perform(&self, action: &Action) -> Result<(), ActionError> {
        // Boxed, so that a container pays for these futures only while one runs.
        match action {
            Action::Exec(args) => Box::pin(self.exec(args)).await,
            Action::HttpGet { port, path, headers } => {
                Box::pin(self.get(port, path, headers)).await
            }
            Action::Tcp(port) => Box::pin(self.dial(port)).await.map(drop),
            Action::Sleep { seconds: count } => {
                tokio::time::sleep(seconds(*count)).await;
                Ok(())
            }
        }
    }

    async fn dial(&self, port: &PortRef) -> Result<TcpStream, ActionError> {
        let address = match port {
            PortRef::Number(port) => SocketAddrV4::new(self.config.net.ip(), *port),
            PortRef::Unknown(name) => return Err(ActionError::UnknownPort(name.clone())),
        };
        self.network.dial(address).await.map_err(|error| ActionError::Dial(address, error))
    }

    async fn get(
        &self,
        port: &PortRef,
        path: &str,
        headers: &[(String, String)],
    ) -> Result<(), ActionError> {
        let stream = self.dial(port).await?;
        let slash = if path.starts_with('/') { "" } else { "/" };
        let request = Request::get(format!("{slash}{}", path.replace(' ', "%20")));
        let request =
            headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        let mut request = request.body(Empty::<Bytes>::new())?;
        let host = stream.peer_addr().to_string();
        let usual = [
            (HOST, &*host),
            (USER_AGENT, "kube-probe/skerry"),
            (ACCEPT, "*/*"),
            (CONNECTION, "close"),
        ];
        for (name, value) in usual {
            let value = HeaderValue::from_str(value).map_err(http::Error::from)?;
            request.headers_mut().entry(name).or_insert(value);
        }
        let mut client = hyper::client::conn::http1::Builder::new();
        let client = client.title_case_headers(true).max_buf_size(MAX_HEAD_BYTES);
        let (mut sender, connection) = client.handshake(TokioIo::new(stream)).await?;
        let exchange = async {
            let response = sender.send_request(request).await?;
            match response.status().as_u16() {
                200..400 => Ok(()),
                other => Err(ActionError::Status(other)),
            }
        };
        // The connection may end first, with the answer or its error waiting for `exchange`.
        let connection = async {
            let _ = connection.await;
            std::future::pending().await
        };
        tokio::select! {
            outcome = exchange => outcome,
            never = connection => never,
        }
    }

    async fn exec(&self, args: &[String]) -> Result<(), ActionError> {
        if self.program.kind() == Kind::HttpHandler {
            return Err(ActionError::NoCommand);
        }
        let output = Arc::new(Capture::default());
        let config = Config { args: args.to_vec(), output: output.clone(), ..self.config.clone() };
        let exit = self.sandbox.exec(self.running, self.program, config).wait().await;
        if exit == Exit::Code(0) {
            return Ok(());
        }
        let (exit, output) = (exit.to_string(), lock(&output.0));
        let headline = exit.lines().next().unwrap_or_default();
        Err(ActionError::Exec(match String::from_utf8_lossy(&output).trim() {
            "" => headline.to_owned(),
            said => format!("{headline}: {said}"),
        }))
    }
}

#[derive(Default)]
struct Capture(Mutex<Vec<u8>>);

impl Output for Capture {
    fn write(&self, _: Stream, bytes: &[u8]) {
        let mut kept = lock(&self.0);
        let room = MAX_EXEC_OUTPUT - kept.len();
        kept.extend_from_slice(&bytes[..bytes.len().min(room)]);
    }
}
