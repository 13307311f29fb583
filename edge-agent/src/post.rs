//! Pods' messages: handed to the pods of this node at once, and kept until the broker has them.

mod courier;
mod listeners;
mod outbox;
mod queue;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use skerry_protocol::PodUid;
use skerry_protocol::edge::{self, Fault, MAX_MESSAGE_BYTES};
use skerry_protocol::status::Cause;
use skerry_sandbox::Subscription;
use tokio::sync::Notify;

use crate::board::Board;
use crate::clock::{Clock, TimeOfDay};
use crate::events::Severity;
use crate::task::{Complaint, blocking};
use listeners::Listeners;
pub(crate) use outbox::Figures;
use outbox::{Letter, Outbox, SETTLE_EVERY};
use skerry_io::lock;

pub(crate) struct Post {
    clock: Clock,
    time_of_day: Arc<TimeOfDay>,
    board: Arc<Board>,
    listeners: Arc<Listeners>,
    outbox: Mutex<Outbox>,
    /// As of the last call, for those who must not wait for the disk.
    figures: Mutex<Vec<(String, Figures)>>,
    complaint: Mutex<Complaint>,
    has_mail: Notify,
    /// The disk may be behind.
    is_stirred: Notify,
}

/// Writes what is still in memory when the agent stops.
struct Closer(Arc<Post>);

impl Drop for Closer {
    fn drop(&mut self) {
        if let Err(error) = lock(&self.0.outbox).close() {
            tracing::warn!("the last messages of the outbox are lost: {error}");
        }
    }
}

impl Post {
    pub(crate) async fn open(
        (dir, max_bytes): (PathBuf, u64),
        (clock, time_of_day): (Clock, Arc<TimeOfDay>),
        board: Arc<Board>,
    ) -> (Arc<Self>, impl Drop) {
        let outbox = blocking(move || Outbox::open(dir, max_bytes)).await;
        let post = Arc::new(Self {
            clock,
            time_of_day,
            board,
            listeners: Arc::default(),
            figures: Mutex::new(outbox.figures()),
            outbox: Mutex::new(outbox),
            complaint: Mutex::default(),
            has_mail: Notify::new(),
            is_stirred: Notify::new(),
        });
        (post.clone(), Closer(post))
    }

    /// It is carried out in full, also if the caller goes away.
    async fn with_outbox<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Outbox) -> T + Send + 'static,
    ) -> T {
        let post = self.clone();
        blocking(move || {
            let mut outbox = lock(&post.outbox);
            let outcome = work(&mut outbox);
            *lock(&post.figures) = outbox.figures();
            outcome
        })
        .await
    }

    /// By outbox, which is named `NAMESPACE.WORKLOAD.KIND`.
    pub(crate) fn figures(&self) -> Vec<(String, Figures)> {
        lock(&self.figures).clone()
    }

    /// Keeps the disk up to date. With no messages, it sleeps.
    pub(crate) async fn run(self: Arc<Self>) {
        let clock = self.clock;
        loop {
            self.is_stirred.notified().await;
            tokio::time::sleep(SETTLE_EVERY).await;
            let outcome = self.with_outbox(move |outbox| outbox.settle(clock.with_suspend())).await;
            if let Err(error) = &outcome {
                lock(&self.complaint).raise(format!("cannot write the outbox for now: {error}"));
            }
            if outcome.unwrap_or(true) {
                self.is_stirred.notify_one();
            }
        }
    }

    /// The topic has been checked, and lies within the namespace.
    pub(crate) async fn publish(
        self: &Arc<Self>,
        (namespace, terms, pod): (&str, &edge::Outbox, PodUid),
        (topic, data): (&str, Bytes),
        is_durable: bool,
    ) -> Result<(), Fault> {
        let (post, namespace, terms, topic) =
            (self.clone(), namespace.to_owned(), terms.clone(), format!("{namespace}/{topic}"));
        let (unix_millis, uptime_millis) =
            (self.time_of_day.millis(), self.clock.with_suspend().as_millis() as u64);
        self.with_outbox(move |outbox| {
            let letter = Letter { stream: 0, number: 0, unix_millis, uptime_millis, topic: topic.clone(), data: data.clone() };
            if outbox.put((&namespace, &terms, pod), letter, is_durable)? > 0 {
                let why = "The outbox is full, so its oldest messages are dropped; skerry.dev/outbox sets its size";
                post.complain(vec![pod], "OutboxFull", why);
            }
            post.deliver(&topic, &data);
            post.has_mail.notify_one();
            post.is_stirred.notify_one();
            Ok(())
        })
        .await
    }

    pub(crate) fn subscribe(
        &self,
        (namespace, pod): (&str, PodUid),
        filter: &str,
    ) -> Result<Subscription, Fault> {
        self.listeners.add(pod, format!("{namespace}/{filter}"))
    }

    fn deliver(&self, topic: &str, data: &Bytes) {
        if data.len() > MAX_MESSAGE_BYTES {
            let why = format!("A message of over {MAX_MESSAGE_BYTES} bytes was not passed on");
            return self.complain(self.listeners.pods_of(topic), "MessageDropped", &why);
        }
        // A slice of the connection's buffer would keep all of that.
        let slow = self.listeners.deliver(topic, &Bytes::copy_from_slice(data));
        if !slow.is_empty() {
            self.complain(
                slow,
                "MessageDropped",
                "Messages come faster than the pod receives them",
            );
        }
    }

    fn complain(&self, pods: Vec<PodUid>, reason: &str, why: &str) {
        lock(&self.complaint).raise(why.to_owned());
        pods.into_iter()
            .for_each(|pod| _ = self.board.event(pod, Severity::Warning, Cause::new(reason, why)));
    }
}
