//! The thread that keeps the mailboxes: what is published for a consumer with a lasting session is written
//! first, and is sent to it only from the disk.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use bytes::Bytes;
use skerry_protocol::edge::covers;
use skerry_protocol::{decode, encode};
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::shelf::{Change, Failure, Mailbox, Shelf};
use super::{Letter, PacketIds};

const MAX_MAILBOXES: usize = 64;
const MAX_OF_A_USER: usize = 8;
pub(super) const MAX_FILTERS: usize = 16;
const MAX_EXPIRY_SECONDS: u32 = 30 * 24 * 3600;
/// Letters that a consumer has been sent, and has not acknowledged.
const WINDOW: u64 = 32;
/// For what nobody waits for. A crash within it has some letters sent again.
const WRITE_WITHIN: Duration = Duration::from_millis(500);
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(5);

/// Sends a letter with this packet id. Returns false for one that is too large for the client.
pub(super) type Outlet = Box<dyn Fn(Letter, u16) -> bool + Send>;

pub(super) enum Order {
    /// Answered by whether the client has a mailbox now. `expiry_seconds` of zero asks for none.
    Arrive {
        client: String,
        connection: u64,
        user: String,
        is_clean: bool,
        expiry_seconds: u32,
        answer: oneshot::Sender<bool>,
    },
    Attach {
        client: String,
        connection: u64,
        outlet: Outlet,
    },
    Leave {
        client: String,
        connection: u64,
    },
    Filter {
        client: String,
        filter: String,
        is_wanted: bool,
        answer: oneshot::Sender<bool>,
    },
    Acknowledge {
        client: String,
        packet_id: u16,
    },
    /// `topic` begins with its namespace.
    Deposit {
        topic: String,
        letter: Letter,
    },
    /// Answered by the number of failed writes so far, once all before it is on the disk or lost.
    Sync(oneshot::Sender<u64>),
    /// Answered by each mailbox's client, user and filters. Those that have expired go.
    Review(oneshot::Sender<Vec<(String, String, Vec<String>)>>),
    Remove {
        client: String,
    },
}

#[derive(Default)]
struct Consumer {
    connection: u64,
    /// Once it has subscribed.
    outlet: Option<Outlet>,
    ids: PacketIds,
    /// Letters that were too large for it.
    skipped: u64,
    /// The number of the next letter to send, and of the first that is not acknowledged.
    next: u64,
    taken: u64,
    /// By packet id.
    sent: VecDeque<(u16, u64)>,
}

/// What the broker's tasks read without asking.
#[derive(Default)]
pub(super) struct Signals {
    pub has_mailboxes: AtomicBool,
    pub is_failing: AtomicBool,
}

pub(super) struct Keeper {
    path: PathBuf,
    max_bytes: u64,
    signals: Arc<Signals>,
    shelf: Option<Shelf>,
    boxes: BTreeMap<String, Mailbox>,
    changes: BTreeMap<String, Change>,
    consumers: BTreeMap<String, Consumer>,
    failures: u64,
}

fn unix_now() -> i64 {
    jiff::Timestamp::now().as_second()
}

impl Keeper {
    pub(super) fn new(path: PathBuf, max_bytes: u64, signals: Arc<Signals>) -> Self {
        let (boxes, changes, consumers) = Default::default();
        Self { path, max_bytes, signals, shelf: None, boxes, changes, consumers, failures: 0 }
    }

    /// Each order comes with its place in the queue.
    pub(super) fn run(mut self, orders: &Receiver<(Order, OwnedSemaphorePermit)>) {
        if self.path.exists() {
            self.attempt(Self::open);
        }
        let (mut due, mut waiting) = (None::<Instant>, Vec::new());
        loop {
            let is_failing = self.signals.is_failing.load(Relaxed);
            self.signals.has_mailboxes.store(is_failing || !self.boxes.is_empty(), Relaxed);
            let wait = if is_failing { TRY_AGAIN_AFTER } else { WRITE_WITHIN };
            due = due.or((is_failing || !self.changes.is_empty()).then(|| Instant::now() + wait));
            let first = match due {
                Some(at) => orders.recv_timeout(at.saturating_duration_since(Instant::now())),
                None => orders.recv().map_err(RecvTimeoutError::from),
            };
            let is_over = matches!(first, Err(RecvTimeoutError::Disconnected));
            for (order, _place) in first.into_iter().chain(orders.try_iter().take(1024)) {
                waiting.extend(self.obey(order));
            }
            let is_urgent = is_over
                || !waiting.is_empty()
                || self.changes.values().any(|it| it.letters.len() >= 256);
            if due.take_if(|at| (is_urgent && !is_failing) || *at <= Instant::now()).is_some()
                || (is_urgent && !is_failing)
            {
                self.attempt(Self::write);
            }
            waiting.drain(..).for_each(|answer| _ = answer.send(self.failures));
            self.attempt(Self::send);
            if is_over {
                return;
            }
        }
    }

    /// After an error, redb must be opened again, and what was not written is lost.
    fn attempt(&mut self, work: fn(&mut Self) -> Result<(), Failure>) {
        if let Err(error) = work(self) {
            if !self.signals.is_failing.swap(true, Relaxed) {
                let path = self.path.display();
                tracing::error!(
                    "cannot use {path}, so devices keep their pods' messages for now: {error}"
                );
            }
            (self.shelf, self.failures) = (None, self.failures + 1);
            self.changes.clear();
        }
    }

    fn open(&mut self) -> Result<(), Failure> {
        let (shelf, mut boxes) = Shelf::open(&self.path)?;
        for (client, mailbox) in &mut boxes {
            mailbox.left_at = mailbox
                .left_at
                .or(Some(unix_now()))
                .filter(|_| !self.consumers.contains_key(client));
        }
        (self.shelf, self.boxes) = (Some(shelf), boxes);
        Ok(())
    }

    fn write(&mut self) -> Result<(), Failure> {
        let was_failing = self.signals.is_failing.load(Relaxed);
        if self.changes.is_empty() && !was_failing {
            return Ok(());
        }
        if self.shelf.is_none() {
            let wanted = std::mem::take(&mut self.boxes);
            self.open().inspect_err(|_| self.boxes = wanted.clone())?;
            // The disk knows which letters there are, and memory who wants which. In a new file the
            // numbers go on, since a consumer knows how far it is.
            for (client, mailbox) in wanted {
                let empty =
                    Mailbox { first: mailbox.next, next: mailbox.next, ..Mailbox::default() };
                let Mailbox { first, next, bytes, .. } =
                    self.boxes.remove(&client).unwrap_or(empty);
                self.changes.entry(client.clone()).or_default();
                self.boxes.insert(client, Mailbox { first, next, bytes, ..mailbox });
            }
        }
        let changes = std::mem::take(&mut self.changes);
        let gone =
            Vec::from_iter(changes.iter().filter(|(client, _)| !self.boxes.contains_key(*client)));
        let gone = gone.into_iter().map(|(client, change)| (client.as_str(), None, change));
        let kept = self
            .boxes
            .iter_mut()
            .filter_map(|(client, it)| Some((client.as_str(), Some(it), changes.get(client)?)));
        self.shelf
            .as_ref()
            .map(|shelf| shelf.write(gone.chain(kept), self.max_bytes))
            .transpose()?;
        self.signals.is_failing.store(false, Relaxed);
        Ok(())
    }

    fn send(&mut self) -> Result<(), Failure> {
        let Some(shelf) = &self.shelf else { return Ok(()) };
        for (client, consumer) in &mut self.consumers {
            let (Some(mailbox), Some(outlet)) = (self.boxes.get(client), &consumer.outlet) else {
                continue;
            };
            consumer.next = consumer.next.max(mailbox.first);
            while consumer.next < mailbox.next && (consumer.sent.len() as u64) < WINDOW {
                let end = mailbox.next.min(consumer.next + WINDOW - consumer.sent.len() as u64);
                for (number, letter) in
                    (consumer.next..).zip(shelf.read(client, consumer.next..end)?)
                {
                    let id = consumer.ids.next(|id| consumer.sent.iter().any(|it| it.0 == id));
                    if outlet(decode(&letter)?, id) {
                        consumer.sent.push_back((id, number));
                        continue;
                    }
                    consumer.skipped += 1;
                    if consumer.skipped.is_power_of_two() {
                        tracing::warn!(
                            "{} messages were too large for the client {client:?}",
                            consumer.skipped
                        );
                    }
                }
                consumer.next = end;
            }
        }
        Ok(())
    }

    fn touch(&mut self, client: &str) -> &mut Change {
        self.changes.entry(client.to_owned()).or_default()
    }

    fn remove(&mut self, client: &str) {
        self.consumers.remove(client);
        if self.boxes.remove(client).is_some() {
            self.touch(client);
            // At once, since another of the same name may follow.
            self.attempt(Self::write);
        }
    }

    /// Returns an answer that must wait for the disk.
    fn obey(&mut self, order: Order) -> Option<oneshot::Sender<u64>> {
        match order {
            Order::Arrive { client, connection, user, is_clean, expiry_seconds, answer } => {
                let has_mailbox = self.arrive(&client, user, is_clean, expiry_seconds);
                let taken = self.changes.get(&client).map_or(0, |it| it.taken);
                let consumer = Consumer { connection, next: taken, taken, ..Consumer::default() };
                self.consumers.extend(has_mailbox.then_some((client, consumer)));
                _ = answer.send(has_mailbox);
            }
            Order::Attach { client, connection, outlet } => {
                self.consumers.get_mut(&client).filter(|it| it.connection == connection)?.outlet =
                    Some(outlet);
            }
            Order::Leave { client, connection } => {
                let is_latest =
                    self.consumers.get(&client).is_some_and(|it| it.connection == connection);
                let mailbox = self.boxes.get_mut(&client).filter(|_| is_latest)?;
                mailbox.left_at = Some(unix_now());
                match mailbox.filters.is_empty() || mailbox.expiry_seconds == 0 {
                    true => self.remove(&client),
                    false => _ = (self.consumers.remove(&client), self.touch(&client)),
                }
            }
            Order::Filter { client, filter, is_wanted, answer } => {
                let filters = &mut self.boxes.get_mut(&client)?.filters;
                if filters.contains(&filter) != is_wanted
                    && (!is_wanted || filters.len() < MAX_FILTERS)
                {
                    filters.retain(|it| *it != filter);
                    filters.extend(is_wanted.then(|| filter.clone()));
                    self.touch(&client);
                    self.attempt(Self::write);
                }
                _ = answer
                    .send(self.boxes.get(&client).is_some_and(|it| it.filters.contains(&filter)));
            }
            Order::Acknowledge { client, packet_id } => {
                let consumer = self.consumers.get_mut(&client)?;
                consumer.sent.retain(|(sent, _)| *sent != packet_id);
                consumer.taken = consumer.sent.front().map_or(consumer.next, |(_, number)| *number);
                self.touch(&client).taken = self.consumers.get(&client)?.taken;
            }
            Order::Deposit { .. } if self.signals.is_failing.load(Relaxed) => self.failures += 1,
            Order::Deposit { topic, letter } => {
                let letter = Bytes::from(encode(&letter));
                for (client, _) in self
                    .boxes
                    .iter()
                    .filter(|(_, it)| it.filters.iter().any(|it| covers(it, &topic)))
                {
                    self.changes.entry(client.clone()).or_default().letters.push(letter.clone());
                }
            }
            Order::Sync(answer) if self.changes.values().all(|it| it.letters.is_empty()) => {
                _ = answer.send(self.failures)
            }
            Order::Sync(answer) => return Some(answer),
            Order::Review(answer) => {
                let has_expired = |it: &Mailbox| {
                    it.left_at
                        .is_some_and(|at| unix_now().saturating_sub(at) >= it.expiry_seconds.into())
                };
                let expired = Vec::from_iter(
                    self.boxes.iter().filter(|it| has_expired(it.1)).map(|it| it.0.clone()),
                );
                expired.iter().for_each(|client| self.remove(client));
                _ = answer.send(
                    self.boxes
                        .iter()
                        .map(|(client, it)| (client.clone(), it.user.clone(), it.filters.clone()))
                        .collect(),
                );
            }
            Order::Remove { client } => self.remove(&client),
        }
        None
    }

    fn arrive(&mut self, client: &str, user: String, is_clean: bool, expiry_seconds: u32) -> bool {
        self.consumers.remove(client);
        if is_clean {
            self.remove(client);
        }
        let has_room = self.boxes.len() < MAX_MAILBOXES
            && self.boxes.values().filter(|it| it.user == user).count() < MAX_OF_A_USER;
        if !self.boxes.contains_key(client) && (expiry_seconds == 0 || !has_room) {
            return false;
        }
        let mailbox = self.boxes.entry(client.to_owned()).or_default();
        if mailbox.dropped > 0 {
            tracing::warn!(
                "the mailbox of {client:?} was full, and has dropped its {} oldest messages",
                mailbox.dropped
            );
        }
        (mailbox.user, mailbox.expiry_seconds) = (user, expiry_seconds.min(MAX_EXPIRY_SECONDS));
        (mailbox.left_at, mailbox.dropped) = (None, 0);
        // One that never subscribes to pods' topics never reaches the disk.
        if !mailbox.filters.is_empty() {
            self.touch(client);
        }
        true
    }
}
