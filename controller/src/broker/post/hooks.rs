//! Takes the topics of pods out of the library's hands, as it tells of each packet.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use mqtt5::QoS;
use mqtt5::broker::events::{
    BrokerEventHandler, ClientPublishEvent, ClientSubscribeEvent, ClientUnsubscribeEvent,
    MessageDeliveredEvent, PublishAction, SubAckReasonCode,
};
use mqtt5::broker::router::MessageRouter;
use mqtt5::broker::storage::QueuedMessage;
use skerry_protocol::edge::{MAX_MESSAGE_BYTES, Stamp, covers};
use skerry_protocol::{Identity, decode};

use super::keeper::Order;
use super::{Connected, Letter, Member, Post};

pub(in crate::broker) struct Hooks(pub Arc<Post>);

type Step<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

impl Post {
    /// Returns once the message is in the mailboxes, unless its sender has more to come.
    async fn route(&self, event: ClientPublishEvent, within: &str) {
        let sender = self.connected().members.get(&*event.client_id).map(|it| it.identity.clone());
        let mut letter = Letter {
            topic: event.topic.to_string(),
            data: Bytes::copy_from_slice(&event.payload),
            properties: Vec::new(),
            response_topic: event.response_topic.as_deref().map(str::to_owned),
            correlation: event.correlation_data,
        };
        let mut has_more = event.qos == QoS::AtMostOnce;
        // The event lacks the user properties. So the node that it names is not the sender's own word.
        if let Some(Identity::Node(node)) = &sender
            && let Some(stamp) = letter.correlation.take().and_then(|it| decode::<Stamp>(&it).ok())
        {
            (letter.properties, has_more) = (stamp.properties(node.as_str()), stamp.has_more);
        }
        self.hand_out(&letter, within, (&event.client_id, event.qos));
        if !self.signals.has_mailboxes.load(Relaxed) {
            return;
        }
        self.order(Order::Deposit { topic: within.to_owned(), letter }).await;
        if has_more {
            return;
        }
        let failures = self.ask(Order::Sync).await;
        let seat = self
            .connected()
            .members
            .get(&*event.client_id)
            .filter(|it| Some(it.failures) != failures)
            .map(|it| it.seat.clone());
        // To withhold the acknowledgement is the only way left to say that something was lost.
        if let Some(seat) = seat {
            seat.cancel();
            std::future::pending().await
        }
    }

    fn hand_out(&self, letter: &Letter, within: &str, (sender, qos): (&str, QoS)) {
        let Connected { members, filters, .. } = &mut *self.connected();
        for client in filters.clients(within) {
            let Some(member) = members.get_mut(client) else { continue };
            if let Identity::Node(node) = &member.identity {
                // It has handed its own pods' messages on itself.
                if client == sender || letter.size() > 2 * MAX_MESSAGE_BYTES {
                    continue;
                } else if !member.lane.push(letter) && member.lane.dropped.is_power_of_two() {
                    let dropped = member.lane.dropped;
                    tracing::warn!(%node, dropped, "messages for its pods come faster than its link takes them");
                }
                self.drain(client, member);
                continue;
            }
            let is_assured = qos != QoS::AtMostOnce
                && member.filters.iter().any(|(it, is)| *is && covers(it, within));
            let message = letter.queued(
                client,
                if is_assured { QoS::AtLeastOnce } else { QoS::AtMostOnce },
                None,
            );
            // What made way may have been from its mailbox, which a new connection is sent again.
            if !send(&self.router, client, message) && member.has_mailbox {
                member.seat.cancel();
            }
        }
    }

    fn drain(&self, client: &str, node: &mut Member) {
        while let Some((letter, id)) = node.lane.pop() {
            send(&self.router, client, letter.queued(client, QoS::AtLeastOnce, Some(id)));
        }
    }

    /// Not before the client subscribes. It is told that it has no session, so it may have no handler yet.
    async fn attach(&self, client: &str) {
        let found = self
            .connected()
            .members
            .get(client)
            .map(|it| (it.connection, it.max_packet_bytes, it.seat.clone()));
        let Some((connection, max_packet_bytes, seat)) = found else { return };
        let (router, name) = (self.router.clone(), client.to_owned());
        let outlet = move |letter: Letter, packet_id| {
            // The library would drop it without a word, and its acknowledgement never come.
            let fits = letter.size() <= max_packet_bytes;
            if fits
                && !send(&router, &name, letter.queued(&name, QoS::AtLeastOnce, Some(packet_id)))
            {
                seat.cancel();
            }
            fits
        };
        self.order(Order::Attach {
            client: client.to_owned(),
            connection,
            outlet: Box::new(outlet),
        })
        .await;
    }
}

/// Returns false if an older message had to make way.
pub(super) fn send(router: &MessageRouter, client: &str, message: QueuedMessage) -> bool {
    let queue = router.queue_handle(client);
    let outcome = queue.push(message);
    queue.notify();
    outcome.dropped_oldest == 0
}

impl BrokerEventHandler for Hooks {
    fn on_client_subscribe<'a>(&'a self, event: ClientSubscribeEvent) -> Step<'a, ()> {
        Box::pin(async move {
            let (post, client) = (&self.0, &*event.client_id);
            for asked in &event.subscriptions {
                let Some(filter) = post.topics.of_pods(&asked.topic_filter) else {
                    if matches!(asked.result, SubAckReasonCode::GrantedQoS1) {
                        post.take_line(client, &asked.topic_filter).await;
                    }
                    continue;
                };
                let is_assured = match asked.result {
                    SubAckReasonCode::GrantedQoS0 => false,
                    SubAckReasonCode::GrantedQoS1 | SubAckReasonCode::GrantedQoS2 => true,
                    _ => continue,
                };
                // Each wildcard that the router holds slows all that it routes.
                post.router.unsubscribe(client, &asked.topic_filter, None).await;
                let has_mailbox =
                    post.connected().members.get(client).is_some_and(|it| it.has_mailbox);
                let is_kept = has_mailbox && post.keep_filter(client, filter, is_assured).await;
                post.connected().set(client, filter, (!is_kept).then_some(is_assured));
                if has_mailbox {
                    post.attach(client).await;
                }
            }
        })
    }

    fn on_client_unsubscribe<'a>(&'a self, event: ClientUnsubscribeEvent) -> Step<'a, ()> {
        Box::pin(async move {
            event.topic_filters.iter().for_each(|topic| self.0.drop_line(&event.client_id, topic));
            for filter in event.topic_filters.iter().filter_map(|it| self.0.topics.of_pods(it)) {
                self.0.connected().set(&event.client_id, filter, None);
                self.0.keep_filter(&event.client_id, filter, false).await;
            }
        })
    }

    fn on_client_publish<'a>(&'a self, event: ClientPublishEvent) -> Step<'a, PublishAction> {
        Box::pin(async move {
            let topic = event.topic.clone();
            let Some(within) = self.0.topics.of_pods(&topic) else {
                return PublishAction::Continue;
            };
            self.0.route(event, within).await;
            PublishAction::Handled
        })
    }

    fn on_message_delivered<'a>(&'a self, event: MessageDeliveredEvent) -> Step<'a, ()> {
        Box::pin(async move {
            if event.client_id.starts_with("node_") {
                if let Some(node) = self.0.connected().members.get_mut(&*event.client_id) {
                    node.lane.acknowledge(event.packet_id);
                    self.0.drain(&event.client_id, node);
                }
            } else if event.client_id.starts_with("user_")
                && self.0.signals.has_mailboxes.load(Relaxed)
            {
                self.0
                    .order(Order::Acknowledge {
                        client: event.client_id.to_string(),
                        packet_id: event.packet_id,
                    })
                    .await;
            }
        })
    }
}
