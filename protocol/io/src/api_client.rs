//! API calls over a sealed session.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use skerry_protocol::api::{Body, Request, Response};
use skerry_protocol::session::SessionError;
use skerry_protocol::stream::StreamId;
use skerry_protocol::{Down, Rejection, Up};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::{Client, Credentials, Duplex, Event, LinkError, Piece, Sender, Streams, lock};

/// For the broker and the controller together, so that a command fails within ten seconds.
const CONNECT_WITHIN: Duration = Duration::from_secs(8);
const KEEP_ALIVE: Duration = Duration::from_secs(25);
/// The waits after each time a request is sent. They allow for a large request on a slow link.
const WAITS: [Duration; 3] =
    [Duration::from_secs(5), Duration::from_secs(15), Duration::from_secs(40)];

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error(transparent)]
    Link(#[from] LinkError),
    #[error(transparent)]
    Rejected(#[from] Rejection),
    #[error(transparent)]
    Session(#[from] SessionError),
    #[error(
        "the broker answered, but no controller did; is it running, and connected to this broker?"
    )]
    NoController,
    #[error("{0}")]
    Interrupted(String),
}

#[derive(Debug)]
pub struct Answer {
    pub code: u16,
    pub warnings: Vec<String>,
    /// Empty when the answer is a stream.
    pub body: Bytes,
    pub stream: Option<mpsc::Receiver<Piece>>,
    /// Only from [`ApiClient::tunnel`].
    pub duplex: Option<Duplex>,
}

impl Answer {
    fn new(
        Response { code, warnings, body }: Response,
        stream: Option<mpsc::Receiver<Piece>>,
        duplex: Option<Duplex>,
    ) -> Self {
        let empty = Self { code, warnings, body: Bytes::new(), stream: None, duplex: None };
        match body {
            Body::Whole(body) => Self { body, ..empty },
            Body::Streamed => Self { stream, ..empty },
            Body::Duplex => Self { duplex, ..empty },
        }
    }
}

/// One session. When it breaks, every call fails, and the caller may connect again.
pub struct ApiClient {
    sender: Sender,
    calls: Arc<Mutex<Calls>>,
    next_id: AtomicU64,
    driver: JoinHandle<()>,
}

enum Calls {
    Open { waiting: HashMap<StreamId, oneshot::Sender<Response>>, streams: Streams },
    Broken(String),
}

impl ApiClient {
    pub async fn connect(credentials: &Credentials) -> Result<Self, CallError> {
        let deadline = tokio::time::Instant::now() + CONNECT_WITHIN;
        let mut client = Client::connect(credentials, KEEP_ALIVE, CONNECT_WITHIN).await?;
        loop {
            match tokio::time::timeout_at(deadline, client.next())
                .await
                .map_err(|_| CallError::NoController)??
            {
                Event::Established => break,
                Event::Rejected(why) => return Err(why.into()),
                Event::Message(_) | Event::ControllerGone => {}
            }
        }
        let (sender, transmitter) = (client.sender(), client.sender());
        let streams =
            Streams::new(move |id, frame| drop(transmitter.send(&Up::Stream { id, frame })));
        let calls = Arc::new(Mutex::new(Calls::Open { waiting: HashMap::new(), streams }));
        let driver = tokio::spawn(drive(client, calls.clone()));
        Ok(Self { sender, calls, next_id: AtomicU64::new(0), driver })
    }

    /// Calls may run side by side.
    pub async fn call(&self, request: Request) -> Result<Answer, CallError> {
        let (sink, stream) = mpsc::channel(1);
        let (response, _) = self.ask(request, |streams, id| streams.read(id, sink)).await?;
        Ok(Answer::new(response, Some(stream), None))
    }

    /// A call that is answered with a connection into a pod, or is refused.
    pub async fn tunnel(&self, request: Request) -> Result<Answer, CallError> {
        let (response, duplex) = self.ask(request, Streams::dial).await?;
        Ok(Answer::new(response, None, duplex))
    }

    /// `prepare` sets up the streams that the answer may use.
    async fn ask<T>(
        &self,
        request: Request,
        prepare: impl FnOnce(&Streams, StreamId) -> T,
    ) -> Result<(Response, Option<T>), CallError> {
        let id = StreamId::of_client(self.next_id.fetch_add(1, Ordering::Relaxed));
        let (reply, mut replied) = oneshot::channel();
        let prepared = if let Calls::Open { waiting, streams } = &mut *lock(&self.calls) {
            waiting.retain(|_, reply| !reply.is_closed());
            waiting.insert(id, reply);
            Some(prepare(streams, id))
        } else {
            drop(reply);
            None
        };
        let message = Up::Request { id, request };
        for wait in WAITS {
            self.sender.send(&message)?;
            let Ok(outcome) = timeout(wait, &mut replied).await else { continue };
            let Ok(response) = outcome else { break };
            return Ok((response, prepared));
        }
        Err(CallError::Interrupted(match &*lock(&self.calls) {
            Calls::Broken(why) => why.clone(),
            Calls::Open { .. } => "the controller did not answer within a minute".to_owned(),
        }))
    }
}

impl Drop for ApiClient {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

async fn drive(mut client: Client, calls: Arc<Mutex<Calls>>) {
    let why = loop {
        let message = match client.next().await {
            Ok(Event::Message(message)) => message,
            Ok(Event::ControllerGone) => break "the controller has left the broker".to_owned(),
            Ok(Event::Established) => break "the controller has restarted".to_owned(),
            Ok(Event::Rejected(why)) => break why.to_string(),
            Err(error) => break error.to_string(),
        };
        let Calls::Open { waiting, streams } = &mut *lock(&calls) else { return };
        match message {
            Down::Response { id, response } => {
                drop(waiting.remove(&id).map(|reply| reply.send(response)))
            }
            Down::Stream { id, frame } => streams.deliver(id, frame),
            _ => {}
        }
    };
    *lock(&calls) = Calls::Broken(why);
}
