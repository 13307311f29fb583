//! Routes the topics of pods, and [`lines`], in place of the library's router.
//!
//! That one holds a publisher up for a slow subscriber, which would delay a device's control traffic, and
//! its lasting sessions acknowledge a message before they write it, and never sync.

mod filters;
mod hooks;
mod keeper;
mod lane;
mod lines;
mod shelf;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Duration;

use bytes::Bytes;
use mqtt5::QoS;
use mqtt5::broker::router::MessageRouter;
use mqtt5::broker::storage::{ClientSession, QueuedMessage};
use mqtt5::packet::connect::ConnectPacket;
use mqtt5::packet::publish::PublishPacket;
use serde::{Deserialize, Serialize};
use skerry_protocol::edge::{MAX_FILTERS, covers};
use skerry_protocol::{Identity, Topics};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::filters::Filters;
pub(super) use self::hooks::Hooks;
use self::keeper::{Keeper, Order, Signals};
use self::lane::Lane;
pub(super) use self::lines::LINES;
use crate::access::topics::{self, Verb};
use crate::engine::Engine;

/// How long a right that is withdrawn may still be used: by a user, and by a node.
pub(super) const USERS_REVIEWED_EVERY: Duration = Duration::from_secs(10);
const NODES_TRUSTED_FOR: Duration = Duration::from_secs(600);
/// Orders that wait for the keeper. Past it, their connections wait.
const ORDERS: usize = 256;

/// A message as it is passed on, and as it is stored.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Letter {
    topic: String,
    data: Bytes,
    properties: Vec<(String, String)>,
    response_topic: Option<String>,
    correlation: Option<Bytes>,
}

struct Member {
    identity: Identity,
    connection: u64,
    seat: CancellationToken,
    has_mailbox: bool,
    /// It has asked for a lasting session, and there was no room for one.
    lacks_mailbox: bool,
    max_packet_bytes: usize,
    /// Those that are served live, each with whether at QoS 1.
    filters: BTreeMap<String, bool>,
    /// What it may publish to, until when that is taken on trust.
    publishes: (Vec<String>, Instant),
    /// The keeper's count of failures when its messages were last known to be safe.
    failures: u64,
    /// For a node.
    lane: Lane,
    lines: BTreeSet<String>,
}

/// The library numbers its own packets from one, and keeps an id of ours unless it is taken.
struct PacketIds(u16);

impl Default for PacketIds {
    /// So that a late acknowledgement on an earlier connection is hardly one of this.
    fn default() -> Self {
        Self(fastrand::u16(..))
    }
}

impl PacketIds {
    fn next(&mut self, is_taken: impl Fn(u16) -> bool) -> u16 {
        loop {
            self.0 = self.0.wrapping_add(1) | 0x8000;
            if !is_taken(self.0) {
                return self.0;
            }
        }
    }
}

#[derive(Default)]
struct Connected {
    members: HashMap<String, Member>,
    filters: Filters,
    lines: Filters,
}

/// Where the mailboxes are kept, and the most that each may hold.
pub(crate) struct Mailboxes {
    pub path: PathBuf,
    pub max_bytes: u64,
}

pub(super) struct Post {
    topics: Topics,
    engine: Engine,
    router: Arc<MessageRouter>,
    connected: Mutex<Connected>,
    connections: AtomicU64,
    keeper: mpsc::Sender<(Order, OwnedSemaphorePermit)>,
    places: Arc<Semaphore>,
    signals: Arc<Signals>,
}

impl Letter {
    /// Of its packet, at most.
    fn size(&self) -> usize {
        let labels: usize =
            self.properties.iter().map(|(name, value)| 5 + name.len() + value.len()).sum();
        let others = [
            self.response_topic.as_ref().map(String::len),
            self.correlation.as_ref().map(Bytes::len),
        ];
        11 + self.topic.len()
            + self.data.len()
            + labels
            + others.iter().flatten().map(|it| 3 + it).sum::<usize>()
    }

    fn queued(&self, client: &str, qos: QoS, packet_id: Option<u16>) -> QueuedMessage {
        let packet = PublishPacket::new(&self.topic, self.data.clone(), qos);
        QueuedMessage {
            user_properties: self.properties.clone(),
            response_topic: self.response_topic.clone(),
            correlation_data: self.correlation.as_ref().map(|it| it.to_vec()),
            ..QueuedMessage::new(packet, client.to_owned(), qos, packet_id)
        }
    }
}

impl Post {
    pub(super) fn start(
        topics: Topics,
        engine: Engine,
        router: Arc<MessageRouter>,
        mailboxes: Mailboxes,
    ) -> Arc<Self> {
        let ((keeper, orders), signals) = (mpsc::channel(), Arc::<Signals>::default());
        // Until it has looked, every message is for it to judge.
        signals.has_mailboxes.store(true, Relaxed);
        let work = Keeper::new(mailboxes.path, mailboxes.max_bytes, signals.clone());
        if let Err(error) =
            std::thread::Builder::new().name("mailboxes".into()).spawn(move || work.run(&orders))
        {
            tracing::error!("cannot keep mailboxes, so devices keep their pods' messages: {error}");
            signals.is_failing.store(true, Relaxed);
        }
        let (connected, connections, places) =
            (Mutex::default(), 0.into(), Arc::new(Semaphore::new(ORDERS)));
        Arc::new(Self { topics, engine, router, connected, connections, keeper, places, signals })
    }

    fn connected(&self) -> MutexGuard<'_, Connected> {
        self.connected.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn order(&self, order: Order) {
        if let Ok(place) = self.places.clone().acquire_owned().await {
            // Without a keeper, an answer never comes, and that is taken for a failure.
            let _ = self.keeper.send((order, place));
        }
    }

    async fn ask<T>(&self, order: impl FnOnce(oneshot::Sender<T>) -> Order) -> Option<T> {
        let (answer, answered) = oneshot::channel();
        self.order(order(answer)).await;
        answered.await.ok()
    }

    /// Returns the number by which [`Self::leave`] knows the connection.
    pub(super) async fn arrive(
        &self,
        identity: &Identity,
        connect: &ConnectPacket,
        seat: CancellationToken,
    ) -> u64 {
        let (client, connection) =
            (connect.client_id.clone(), self.connections.fetch_add(1, Relaxed));
        let (mut has_mailbox, mut lacks_mailbox) = (false, false);
        if let Identity::User(user) = identity
            && !client.starts_with("auto-")
        {
            // MQTT 3.1.1 has no expiry, and means for ever.
            let expiry_seconds = ClientSession::expiry_from_connect(connect).unwrap_or(u32::MAX);
            let (client, user, is_clean) = (client.clone(), user.to_string(), connect.clean_start);
            if expiry_seconds > 0 || self.signals.has_mailboxes.load(Relaxed) {
                has_mailbox = self
                    .ask(|answer| Order::Arrive {
                        client,
                        connection,
                        user,
                        is_clean,
                        expiry_seconds,
                        answer,
                    })
                    .await
                    == Some(true);
            }
            lacks_mailbox = expiry_seconds > 0 && !has_mailbox;
        }
        let member = Member {
            identity: identity.clone(),
            connection,
            seat,
            has_mailbox,
            lacks_mailbox,
            max_packet_bytes: connect
                .properties
                .get_maximum_packet_size()
                .map_or(usize::MAX, |it| it as usize),
            filters: BTreeMap::new(),
            publishes: (Vec::new(), Instant::now()),
            failures: 0,
            lane: Lane::default(),
            lines: BTreeSet::new(),
        };
        let mut connected = self.connected();
        connected.remove(&client);
        connected.members.insert(client, member);
        connection
    }

    pub(super) async fn leave(&self, client: &str, connection: u64) {
        let left = {
            let mut connected = self.connected();
            let is_latest =
                connected.members.get(client).is_some_and(|it| it.connection == connection);
            // Something may have been queued since the library cleared up.
            let left = is_latest.then(|| connected.remove(client)).flatten();
            left.inspect(|_| _ = self.router.queue_handle(client).clear(None))
        };
        if left.is_some_and(|it| it.has_mailbox) {
            self.order(Order::Leave { client: client.to_owned(), connection }).await;
        }
    }

    /// `None` if the core cannot say.
    async fn granted(&self, who: &Identity, verb: Verb, filter: &str) -> Option<Vec<String>> {
        let (who, namespace) =
            (who.clone(), filter.split('/').next().unwrap_or_default().to_owned());
        self.engine
            .read(move |core, _| topics::granted(&core.state, &who, verb, &namespace))
            .await
            .ok()
    }

    async fn may_hear(&self, who: &Identity, filter: &str) -> Option<bool> {
        Some(self.granted(who, Verb::Subscribe, filter).await?.iter().any(|it| covers(it, filter)))
    }

    /// Here and below, a topic or a filter begins with its namespace.
    pub(super) async fn may_publish(&self, (client, who): (&str, &Identity), topic: &str) -> bool {
        let is_among = |grants: &[String]| grants.iter().any(|it| covers(it, topic));
        if self.signals.is_failing.load(Relaxed) {
            return false;
        } else if self
            .connected()
            .members
            .get(client)
            .is_some_and(|it| Instant::now() < it.publishes.1 && is_among(&it.publishes.0))
        {
            return true;
        }
        let (grants, failures) = (
            self.granted(who, Verb::Publish, topic).await.unwrap_or_default(),
            self.ask(Order::Sync).await,
        );
        let (is_granted, mut connected) = (is_among(&grants), self.connected());
        let Some((member, failures)) = connected.members.get_mut(client).zip(failures) else {
            return false;
        };
        if member.publishes.0.is_empty() {
            member.failures = failures;
        }
        let trusted =
            if matches!(who, Identity::Node(_)) { NODES_TRUSTED_FOR } else { USERS_REVIEWED_EVERY };
        if !grants.is_empty() {
            member.publishes = (grants, Instant::now() + trusted);
        }
        is_granted
    }

    /// A mailbox gets the filter here, so that it is on the disk before the client is told.
    pub(super) async fn may_subscribe(
        &self,
        (client, who): (&str, &Identity),
        filter: &str,
    ) -> bool {
        let most =
            if matches!(who, Identity::Node(_)) { 2 * MAX_FILTERS } else { keeper::MAX_FILTERS };
        let has_room = |it: &Member| {
            !it.lacks_mailbox && (it.filters.len() < most || it.filters.contains_key(filter))
        };
        let has_mailbox =
            self.connected().members.get(client).filter(|it| has_room(it)).map(|it| it.has_mailbox);
        match has_mailbox {
            None => false,
            Some(_) if filter.len() > 1024 || self.may_hear(who, filter).await != Some(true) => {
                false
            }
            Some(true) => self.keep_filter(client, filter, true).await,
            Some(false) => true,
        }
    }

    async fn keep_filter(&self, client: &str, filter: &str, is_wanted: bool) -> bool {
        let (client, filter) = (client.to_owned(), filter.to_owned());
        self.ask(|answer| Order::Filter { client, filter, is_wanted, answer }).await == Some(true)
    }

    /// Ends the subscriptions whose right is gone: those of users, and with `all` those of nodes too.
    pub(super) async fn review(&self, all: bool) {
        let live: Vec<_> = {
            let connected = self.connected();
            let due = connected
                .members
                .iter()
                .filter(|(_, it)| all || matches!(it.identity, Identity::User(_)));
            due.flat_map(|(client, it)| {
                it.filters
                    .keys()
                    .map(move |filter| (client.clone(), it.identity.clone(), filter.clone()))
            })
            .collect()
        };
        for (client, who, filter) in live {
            if self.may_hear(&who, &filter).await == Some(false) {
                self.connected().set(&client, &filter, None);
            }
        }
        if !self.signals.has_mailboxes.load(Relaxed) {
            return;
        }
        for (client, user, filters) in self.ask(Order::Review).await.unwrap_or_default() {
            let Ok(who) = user.parse().map(Identity::User) else { continue };
            for filter in filters {
                if self.may_hear(&who, &filter).await == Some(false) {
                    // What waits is no more its business than what is to come. It may come back for the rest.
                    self.order(Order::Remove { client: client.clone() }).await;
                    self.connected().members.get(&client).inspect(|it| it.seat.cancel());
                }
            }
        }
    }
}

impl Connected {
    /// With whether at QoS 1, or `None` to end it.
    fn set(&mut self, client: &str, filter: &str, is_assured: Option<bool>) {
        let Some(member) = self.members.get_mut(client) else { return };
        match is_assured {
            Some(is_assured) => member.filters.insert(filter.to_owned(), is_assured),
            None => member.filters.remove(filter),
        };
        self.filters.set(filter, client, is_assured.is_some());
    }

    fn remove(&mut self, client: &str) -> Option<Member> {
        let member = self.members.remove(client)?;
        member.filters.keys().for_each(|filter| self.filters.set(filter, client, false));
        member.lines.iter().for_each(|topic| self.lines.set(topic, client, false));
        Some(member)
    }
}
