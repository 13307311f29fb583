//! The broker's settings, by who is connecting. It is known from the certificate, before any MQTT.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use mqtt5::broker::config::BrokerConfig;
use mqtt5::broker::events::{BrokerEventHandler, ClientPublishEvent, PublishAction};
use mqtt5::broker::router::MessageRouter;
use mqtt5::packet::publish::PublishPacket;
use skerry_protocol::session::PART_BYTES;
use skerry_protocol::{Digest, Identity};

use super::post::{Hooks, LINES, Post};
use super::{MAX_CONNECTIONS, Rules};

/// A device sends nothing but frames. This is one, with its topic and MQTT's own bytes.
const DEVICE_PACKET_BYTES: usize = PART_BYTES + 3 * 1024;
/// An agent has two, and a user who follows results a few. Those to the topics of pods do not count.
const MAX_SUBSCRIPTIONS: usize = 16;
/// Messages that wait for a subscriber before those of the router's queue, which counts bytes too.
const LANE: usize = 256;
/// Of QoS 2, which the broker must hold until their sender releases them.
const HELD_MESSAGES: u16 = 64;

pub(super) struct Settings {
    controller: Arc<BrokerConfig>,
    user: Arc<BrokerConfig>,
    device: Arc<BrokerConfig>,
}

impl Settings {
    pub(super) fn new(router: Arc<MessageRouter>, post: Arc<Post>) -> Self {
        // The library keeps nothing: the protocol resends state by itself, and mailboxes are our own.
        let base = BrokerConfig {
            max_clients: MAX_CONNECTIONS,
            max_packet_size: skerry_io::MAX_PACKET_BYTES as usize,
            session_expiry_interval: Duration::ZERO,
            topic_alias_maximum: 0,
            retain_available: false,
            shared_subscription_available: false,
            subscription_identifier_available: false,
            max_subscriptions_per_client: MAX_SUBSCRIPTIONS,
            sys_topics_enabled: false,
            client_channel_capacity: LANE,
            ..BrokerConfig::default()
        };
        let base = base.with_event_handler(Arc::new(Hooks(post.clone())));
        let user = base.clone().with_server_receive_maximum(HELD_MESSAGES);
        let device = BrokerConfig {
            max_packet_size: DEVICE_PACKET_BYTES,
            maximum_qos: 1,
            max_subscriptions_per_client: MAX_SUBSCRIPTIONS - LINES,
            ..base.clone()
        };
        let controller = base
            .with_client_channel_capacity(4 * LANE)
            .with_event_handler(Arc::new(NeverWait(router, post)));
        Self { controller: controller.into(), user: user.into(), device: device.into() }
    }

    /// A stranger counts as a device.
    pub(super) fn of(&self, rules: &Rules, certificate: Option<Digest>) -> Arc<BrokerConfig> {
        let pass = certificate.and_then(|digest| rules.directory.by_certificate(&digest));
        match pass.map(|pass| pass.identity) {
            _ if certificate == Some(rules.controller) => self.controller.clone(),
            Some(Identity::User(_)) => self.user.clone(),
            _ => self.device.clone(),
        }
    }
}

/// The broker holds a publisher up for a subscriber that does not read. The controller publishes to
/// the whole fleet on one connection, so one device could hold up all.
struct NeverWait(Arc<MessageRouter>, Arc<Post>);

impl BrokerEventHandler for NeverWait {
    fn on_client_publish<'a>(
        &'a self,
        event: ClientPublishEvent,
    ) -> Pin<Box<dyn Future<Output = PublishAction> + Send + 'a>> {
        Box::pin(async move {
            // The results of the plain door have properties, which the event does not carry.
            if event.topic.split('/').nth(2) == Some("result") {
                return PublishAction::Continue;
            }
            self.1.tell_devices(&event.topic, &event.payload);
            let publish = PublishPacket::new(&*event.topic, event.payload, event.qos);
            let now = tokio::time::Instant::now();
            self.0.route_message_with_deadline(&publish, Some(&event.client_id), now).await;
            PublishAction::Handled
        })
    }
}
