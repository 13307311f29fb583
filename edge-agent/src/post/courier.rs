//! Carries the outbox and the subscriptions over one connection to the broker.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use skerry_io::{Client, Publisher, Receipt};
use skerry_protocol::edge::Stamp;
use skerry_protocol::{Backoff, NodeName};
use tokio::time::{Instant, sleep};

use super::Post;
use super::outbox::{Batch, Letter};

/// Half of what the connection lets be under way, so a control message never waits for a place.
const MAX_BATCH: usize = 16;
/// Topics that are known to be taken on this connection.
const MAX_ACCEPTED: usize = 1024;
const BATCH_BYTES: (usize, usize) = (1 << 10, 64 << 10);
/// How long a batch may take beyond the link's own delay. A control message waits for no more than one.
const MAX_QUEUEING: Duration = Duration::from_millis(250);
/// For a connection whose queue control traffic has filled.
const MAKE_WAY_FOR: Duration = Duration::from_millis(200);
/// For the controller to tell the time, by which a backlog's may have to be put right.
const TIME_WITHIN: Duration = Duration::from_secs(5);
const ASK_AGAIN: Backoff = Backoff::new(Duration::from_secs(5), Duration::from_secs(600));

/// Fits the batches to the link.
struct Pace {
    bytes: usize,
    fastest: Duration,
}

impl Pace {
    fn observe(&mut self, sent: usize, took: Duration) {
        self.fastest = self.fastest.min(took);
        let bytes = match took - self.fastest {
            queueing if queueing > MAX_QUEUEING => self.bytes.min(sent) / 2,
            queueing if queueing < MAX_QUEUEING / 2 => self.bytes.max(2 * sent),
            _ => self.bytes,
        };
        self.bytes = bytes.clamp(BATCH_BYTES.0, BATCH_BYTES.1);
    }
}

struct Courier {
    post: Arc<Post>,
    publisher: Publisher,
    prefix: String,
    node: NodeName,
}

impl Post {
    /// Works for as long as it is awaited. Drop it with the connection.
    pub(crate) fn attend(
        self: &Arc<Self>,
        client: &mut Client,
        node: &NodeName,
    ) -> impl Future<Output = Infallible> + use<> {
        let post = self.clone();
        let (publisher, topics) = client.open_post(move |topic, data| post.deliver(topic, &data));
        let courier =
            Courier { post: self.clone(), publisher, prefix: topics.pods(), node: node.clone() };
        async move {
            tokio::select! {
                never = courier.forward() => never,
                never = courier.listen() => never,
            }
        }
    }
}

async fn is_taken(receipt: Receipt) -> bool {
    match receipt.await {
        Ok(is_taken) => is_taken,
        Err(_) => std::future::pending().await,
    }
}

impl Courier {
    async fn forward(&self) -> Infallible {
        let (post, clock, opened) = (&self.post, self.post.clock, Instant::now());
        let mut pace = Pace { bytes: BATCH_BYTES.0, fastest: Duration::MAX };
        let mut accepted = BTreeSet::new();
        loop {
            let size = (pace.bytes, MAX_BATCH);
            let mut batch =
                match post.with_outbox(move |outbox| outbox.next(size, clock.now())).await {
                    Ok(batch) => batch,
                    Err(due) => {
                        tokio::select! {
                            () = post.has_mail.notified() => {}
                            () = clock.until(due) => {}
                        }
                        continue;
                    }
                };
            while !post.time_of_day.is_told() && opened.elapsed() < TIME_WITHIN {
                sleep(MAKE_WAY_FOR).await;
            }
            // Nothing may overtake a message that the broker refuses.
            let untried = batch.letters.iter().position(|(_, it)| !accepted.contains(&it.topic));
            batch.letters.truncate(untried.map_or(MAX_BATCH, |at| at + 1));
            let began = Instant::now();
            let refused = self.send(&batch).await;
            let is_taken = refused.is_none();
            if !is_taken || accepted.len() >= MAX_ACCEPTED {
                accepted.clear();
            }
            accepted
                .extend(batch.letters.last().filter(|_| is_taken).map(|(_, it)| it.topic.clone()));
            pace.observe(
                batch.letters.iter().map(|(_, it)| it.data.len() + it.topic.len() + 128).sum(),
                began.elapsed(),
            );
            if let Some((_, letter)) = refused.and_then(|at| batch.letters.get(at)) {
                let why = format!(
                    "The broker refuses a message on {}{}, so the outbox waits",
                    self.prefix, letter.topic
                );
                post.complain(Vec::from_iter(batch.last_pod), "BrokerRefused", &why);
            }
            post.with_outbox(move |outbox| outbox.conclude(&batch, is_taken, clock.now())).await;
            post.is_stirred.notify_one();
        }
    }

    /// Returns the first that the broker refuses.
    async fn send(&self, batch: &Batch) -> Option<usize> {
        let mut receipts = Vec::new();
        for (at, (_, letter)) in batch.letters.iter().enumerate() {
            let (topic, has_more) =
                (format!("{}{}", self.prefix, letter.topic), at + 1 < batch.letters.len());
            let stamp = Stamp {
                stream: letter.stream,
                number: letter.number,
                unix_millis: self.time_of(letter, batch),
                has_more,
            };
            receipts.push(loop {
                match self.publisher.stamped(
                    &topic,
                    letter.data.clone(),
                    &stamp,
                    self.node.as_str(),
                ) {
                    Some(receipt) => break is_taken(receipt),
                    None => sleep(MAKE_WAY_FOR).await,
                }
            });
        }
        futures::future::join_all(receipts).await.into_iter().position(|is_taken| !is_taken)
    }

    /// A message of this run is dated anew if the device has since learned that its clock was wrong.
    fn time_of(&self, letter: &Letter, batch: &Batch) -> i64 {
        let age = (self.post.clock.with_suspend().as_millis() as u64)
            .saturating_sub(letter.uptime_millis);
        let reckoned = self.post.time_of_day.millis().saturating_sub_unsigned(age);
        let is_wrong = letter.stream == batch.stream
            && reckoned.abs_diff(letter.unix_millis) > crate::clock::AGREES_WITHIN_MILLIS;
        if is_wrong && self.post.time_of_day.is_told() { reckoned } else { letter.unix_millis }
    }

    async fn listen(&self) -> Infallible {
        let (mut filters, mut held, mut again) =
            (self.post.listeners.filters.subscribe(), BTreeSet::new(), ASK_AGAIN);
        loop {
            let wanted = filters.borrow_and_update().clone();
            for filter in Vec::from_iter(wanted.difference(&held).cloned()) {
                let Some(receipt) = self.publisher.subscribe(&format!("{}{filter}", self.prefix))
                else {
                    break;
                };
                if is_taken(receipt).await {
                    held.insert(filter);
                } else {
                    let why =
                        format!("The broker refuses a subscription to {}{filter}", self.prefix);
                    self.post.complain(self.post.listeners.pods_of(&filter), "BrokerRefused", &why);
                }
            }
            held.retain(|it| {
                wanted.contains(it) || !self.publisher.unsubscribe(&format!("{}{it}", self.prefix))
            });
            if held == wanted {
                again.reset();
            }
            tokio::select! {
                _ = filters.changed() => {}
                () = sleep(if held == wanted { Duration::ZERO } else { again.wait() }), if held != wanted => {}
            }
            // Pods that open and close subscriptions all the time must not fill the link with that.
            sleep(MAKE_WAY_FOR).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_fit_the_link_whatever_its_delay() {
        for (bytes_a_second, delay) in
            [(2_000, 0.8), (50_000, 0.05), (50_000, 0.7), (10_000_000, 0.001)]
        {
            let mut pace = Pace { bytes: BATCH_BYTES.0, fastest: Duration::MAX };
            for _ in 0..50 {
                let on_the_wire = pace.bytes as f64 / f64::from(bytes_a_second);
                assert!(on_the_wire <= 1.1, "{bytes_a_second}: {}", pace.bytes);
                pace.observe(pace.bytes, Duration::from_secs_f64(delay + on_the_wire));
            }
            assert!(
                pace.bytes >= BATCH_BYTES.1.min(bytes_a_second as usize / 10),
                "{bytes_a_second}: {}",
                pace.bytes
            );
        }
    }
}
