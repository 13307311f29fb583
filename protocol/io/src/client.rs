//! A connection with a sealed session on it: what an agent or a user's command holds.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use skerry_protocol::enrol::{BrokerAccess, Cluster, JoinToken};
use skerry_protocol::initiator::{Event, Initiator};
use skerry_protocol::keys::SecretKey;
use skerry_protocol::session::{MAX_MESSAGE_BYTES, PART_BYTES, SessionError};
use skerry_protocol::{ConnectionId, Frame, Identity, Route, Topics, Up, decode};
use tokio::time::{Instant, sleep_until};

use crate::{Connection, Detour, Dial, LinkError, Login, Publisher, Traffic};

/// Room for the largest message and as much again.
const QUEUE: usize = 2 * MAX_MESSAGE_BYTES / PART_BYTES;
const IN_FLIGHT: u16 = 32;

#[derive(Debug, Clone)]
pub struct Credentials {
    pub cluster: Cluster,
    pub broker: BrokerAccess,
    pub detour: Detour,
    pub identity: Identity,
    pub key: SecretKey,
    pub login: Login,
}

impl Credentials {
    /// Those of a device that is about to register `key`.
    pub fn joiner(token: &JoinToken, key: SecretKey) -> Self {
        let identity = Identity::Joiner(token.id.clone());
        let login = Login::Password {
            user: identity.to_string(),
            password: token.secret.broker_password(),
        };
        let JoinToken { cluster, broker, .. } = token.clone();
        Self { cluster, broker, detour: Detour::default(), identity, key, login }
    }
}

/// Seals and publishes, from any task, without waiting.
#[derive(Clone)]
pub struct Sender(Arc<Shared>);

struct Shared {
    initiator: Mutex<Initiator>,
    publisher: Publisher,
    up_topic: String,
    controller_is_gone: AtomicBool,
}

impl Sender {
    /// Without an open session the message is lost, as any message may be.
    pub fn send(&self, message: &Up) -> Result<(), SessionError> {
        self.publish(|initiator| initiator.seal(message))
    }

    /// Whether the controller's will is the last that was heard of it.
    pub fn controller_is_gone(&self) -> bool {
        self.0.controller_is_gone.load(Ordering::Relaxed)
    }

    /// Holds the lock while publishing, so that the parts of two messages never mix.
    fn publish(
        &self,
        make: impl FnOnce(&mut Initiator) -> Result<Vec<Frame>, SessionError>,
    ) -> Result<(), SessionError> {
        let mut initiator = self.initiator();
        self.0.publisher.frames(&self.0.up_topic, make(&mut initiator)?);
        Ok(())
    }

    fn initiator(&self) -> MutexGuard<'_, Initiator> {
        self.0.initiator.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Takes the rest of a pod topic, from its namespace on, and the message. It must not block.
type Listener = Box<dyn Fn(&str, Bytes) + Send + Sync>;

pub struct Client {
    connection: Connection,
    sender: Sender,
    opened: Instant,
    topics: Topics,
    listener: Option<Listener>,
}

impl Client {
    /// Connects to the broker. The session follows as [`Event::Established`].
    pub async fn connect(
        credentials: &Credentials,
        keep_alive: Duration,
        timeout: Duration,
    ) -> Result<Self, LinkError> {
        Self::connect_counted(credentials, keep_alive, timeout, Arc::default()).await
    }

    /// Like [`Client::connect`], and adds the connection's bytes to `traffic`.
    pub async fn connect_counted(
        credentials: &Credentials,
        keep_alive: Duration,
        timeout: Duration,
        traffic: Arc<Traffic>,
    ) -> Result<Self, LinkError> {
        let Credentials { cluster, broker, detour, identity, key, login } = credentials.clone();
        let id = ConnectionId(
            fastrand::u64(..) ^ skerry_protocol::keys::random().map_or(0, u64::from_le_bytes),
        );
        let topics = Topics::new(&cluster.name);
        let up_topic = topics.topic(&Route::Up(identity.clone(), id));
        let dial = Dial {
            broker,
            detour,
            login,
            client_id: format!("{identity}_{id}"),
            keep_alive,
            timeout,
            will_topic: up_topic.clone(),
            subscriptions: vec![
                topics.topic(&Route::Down(identity, id)),
                topics.topic(&Route::Controller),
            ],
            queue: QUEUE,
            in_flight: IN_FLIGHT,
        };
        let connection = Connection::open_counted(&dial, traffic).await?;
        let initiator = Mutex::new(Initiator::new(up_topic.clone(), key, cluster.session_key));
        let sender = Sender(Arc::new(Shared {
            initiator,
            publisher: connection.publisher(),
            up_topic,
            controller_is_gone: false.into(),
        }));
        Ok(Self { connection, sender, opened: Instant::now(), topics, listener: None })
    }

    pub fn sender(&self) -> Sender {
        self.sender.clone()
    }

    /// For pods' messages, which pass by the session. `listener` hears them while [`Self::next`] is awaited.
    pub fn open_post(
        &mut self,
        listener: impl Fn(&str, Bytes) + Send + Sync + 'static,
    ) -> (Publisher, Topics) {
        self.listener = Some(Box::new(listener));
        (self.connection.publisher(), self.topics.clone())
    }

    /// Keeps the session open while it is awaited. Cancel-safe. After an error, connect anew.
    pub async fn next(&mut self) -> Result<Event, LinkError> {
        loop {
            self.sender
                .publish(|initiator| initiator.tick(self.opened.elapsed(), fastrand::u64(..)))?;
            let deadline = self.sender.initiator().deadline();
            let incoming = tokio::select! {
                incoming = self.connection.recv() => incoming?,
                () = sleep_until(self.opened + deadline.unwrap_or_default()), if deadline.is_some() => continue,
            };
            if let Some(topic) = self.topics.of_pods(&incoming.topic) {
                self.listener.iter().for_each(|listener| listener(topic, incoming.payload.clone()));
                continue;
            }
            let Ok(frame) = decode(&incoming.payload) else { continue };
            self.sender.0.controller_is_gone.store(matches!(frame, Frame::Gone), Ordering::Relaxed);
            if let Some(event) =
                self.sender.initiator().receive(frame, self.opened.elapsed(), fastrand::u64(..))
            {
                return Ok(event);
            }
        }
    }
}
