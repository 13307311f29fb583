//! What each device hears from the controller: its own topic, and the roll call.
//!
//! The library goes over all its subscriptions whenever a client comes or goes. With a fleet's in there, devices
//! that return together would time out, and so come and go for ever. These miss only the controller's will,
//! and this broker ends with the controller.

use bytes::Bytes;
use mqtt5::QoS;
use mqtt5::broker::storage::QueuedMessage;
use mqtt5::packet::publish::PublishPacket;
use skerry_protocol::Identity;

use super::Post;
use super::hooks::send;

/// For each connection. Any more stay with the library.
pub(in crate::broker) const LINES: usize = 2;

impl Post {
    /// Of a subscription that has just been granted.
    pub(super) async fn take_line(&self, client: &str, topic: &str) {
        {
            let connected = &mut *self.connected();
            let is_device = |it: &&mut super::Member| !matches!(it.identity, Identity::User(_));
            let Some(member) = connected.members.get_mut(client).filter(is_device) else { return };
            if !member.lines.contains(topic) && member.lines.len() == LINES {
                return;
            }
            member.lines.insert(topic.to_owned());
            connected.lines.set(topic, client, true);
        }
        self.router.unsubscribe(client, topic, None).await;
    }

    pub(super) fn drop_line(&self, client: &str, topic: &str) {
        let connected = &mut *self.connected();
        connected.members.get_mut(client).map(|it| it.lines.remove(topic));
        connected.lines.set(topic, client, false);
    }

    /// A message of the controller's.
    pub(in crate::broker) fn tell_devices(&self, topic: &str, payload: &Bytes) {
        for client in self.connected().lines.exactly(topic) {
            let packet = PublishPacket::new(topic, payload.clone(), QoS::AtLeastOnce);
            send(
                &self.router,
                client,
                QueuedMessage::new(packet, client.clone(), QoS::AtLeastOnce, None),
            );
        }
    }
}
