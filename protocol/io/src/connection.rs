//! One MQTT connection, from CONNECT until it fails. Reconnecting means making a new one, so
//! nothing queued for the old one is ever sent late.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rumqttc::v5::mqttbytes::QoS;
use rumqttc::v5::mqttbytes::v5::{
    Filter, LastWill, Packet, PubAckReason, PublishProperties, RetainForwardRule,
    SubscribeReasonCode,
};
use rumqttc::v5::{AsyncClient, Event, EventLoop, MqttOptions};
use rumqttc::{NetworkOptions, Outgoing, TlsConfiguration, Transport};
use skerry_protocol::edge::Stamp;
use skerry_protocol::enrol::BrokerAccess;
use skerry_protocol::{Frame, encode};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use crate::detour::{self, Detour};
use crate::error::{LinkError, connect_error, describe, is_silence};
use crate::receipts::{Receipt, Receipts};
use crate::tls::{ClientCertificate, client_config};
use crate::traffic::{Answered, Meter, Traffic};
use crate::url::BrokerUrl;

/// The largest packet that is taken. Only a plain manifest comes near it.
pub const MAX_PACKET_BYTES: u32 = 256 * 1024;
/// A broker adds properties as it forwards, and silently drops what then passes a client's limit.
const FORWARDING_BYTES: u32 = 4096;
/// Received packets that wait for the owner. Past it, TCP holds the broker back.
const INBOX: usize = 64;
/// rumqttc panics below this.
const MIN_KEEP_ALIVE: Duration = Duration::from_secs(5);
/// How long the broker may be silent after a keep-alive. rumqttc would wait until the next one.
const ANSWER_WITHIN: Duration = Duration::from_secs(25);
/// MQTT's own bytes in a PUBLISH, a PUBACK and a PINGREQ.
const PUBLISH_HEADER: usize = 8;
const PUBACK_BYTES: usize = 4;
const PING_BYTES: usize = 2;

/// What admits a client to the broker. A user and password in the URL come on top.
#[derive(Debug, Clone)]
pub enum Login {
    Certificate(ClientCertificate),
    /// Used only where the URL has none.
    Password {
        user: String,
        password: String,
    },
    Anonymous,
}

impl Login {
    pub(crate) fn certificate(&self) -> Option<&ClientCertificate> {
        if let Self::Certificate(certificate) = self { Some(certificate) } else { None }
    }
}

#[derive(Debug, Clone)]
pub struct Dial {
    pub broker: BrokerAccess,
    pub detour: Detour,
    pub login: Login,
    pub client_id: String,
    pub keep_alive: Duration,
    /// For everything up to the broker's answer to the subscriptions.
    pub timeout: Duration,
    /// The broker publishes [`Frame::Gone`] here when the connection ends.
    pub will_topic: String,
    pub subscriptions: Vec<String>,
    /// Packets that may wait to be sent. More are dropped, like any lost message.
    pub queue: usize,
    pub in_flight: u16,
}

#[derive(Debug)]
pub struct Incoming {
    pub topic: String,
    pub payload: Bytes,
    pub response_topic: Option<String>,
    pub correlation: Option<Bytes>,
}

/// Never waits, so it is safe to call from the task that reads.
#[derive(Debug, Clone)]
pub struct Publisher {
    client: AsyncClient,
    meter: Meter,
    publishes: Arc<Receipts>,
    subscriptions: Arc<Receipts>,
}

impl Publisher {
    pub fn frames(&self, topic: &str, frames: impl IntoIterator<Item = Frame>) {
        for frame in frames {
            let payload = encode(&frame);
            let size = PUBLISH_HEADER + topic.len() + payload.len();
            if !self
                .publishes
                .skip(|| self.client.try_publish(topic, QoS::AtLeastOnce, false, payload).is_ok())
            {
                tracing::debug!(
                    topic,
                    "dropped a message: the connection is closed or its queue is full"
                );
                return;
            }
            self.meter.sent(size, Answered::Yes);
        }
    }

    pub fn json(&self, topic: &str, payload: Vec<u8>, correlation: Option<Bytes>) {
        let content_type = Some("application/json".to_owned());
        let properties =
            PublishProperties { correlation_data: correlation, content_type, ..Default::default() };
        if !self.publishes.skip(|| self.queue(topic, payload.into(), properties)) {
            tracing::debug!(
                topic,
                "dropped a result: the connection is closed or its queue is full"
            );
        }
    }

    fn queue(&self, topic: &str, payload: Bytes, properties: PublishProperties) -> bool {
        self.client
            .try_publish_with_properties(topic, QoS::AtLeastOnce, false, payload, properties)
            .is_ok()
    }

    /// A pod's message. `None` if the connection is closed or its queue is full.
    pub fn stamped(
        &self,
        topic: &str,
        payload: Bytes,
        stamp: &Stamp,
        node: &str,
    ) -> Option<Receipt> {
        let (user_properties, compact) = (stamp.properties(node), encode(stamp));
        let labels: usize =
            user_properties.iter().map(|(name, value)| 5 + name.len() + value.len()).sum();
        let size = PUBLISH_HEADER + topic.len() + payload.len() + labels + 3 + compact.len();
        let properties = PublishProperties {
            user_properties,
            correlation_data: Some(compact.into()),
            ..Default::default()
        };
        let receipt = self.publishes.expect(|| self.queue(topic, payload, properties));
        receipt.inspect(|_| self.meter.sent(size, Answered::Yes))
    }

    /// To all that others publish there from now on.
    pub fn subscribe(&self, filter: &str) -> Option<Receipt> {
        let filters = [Filter { nolocal: true, ..fresh(filter) }];
        let receipt = self.subscriptions.expect(|| self.client.try_subscribe_many(filters).is_ok());
        receipt.inspect(|_| self.meter.sent(PUBLISH_HEADER + filter.len(), Answered::Yes))
    }

    pub fn unsubscribe(&self, filter: &str) -> bool {
        self.client.try_unsubscribe(filter).is_ok()
    }
}

/// A retained manifest would be applied again at every reconnection.
fn fresh(filter: &str) -> Filter {
    Filter {
        retain_forward_rule: RetainForwardRule::Never,
        ..Filter::new(filter, QoS::AtLeastOnce)
    }
}

/// Dropping it closes the socket without a DISCONNECT, so the will tells the other end at once.
pub struct Connection {
    publisher: Publisher,
    inbox: mpsc::Receiver<Result<Incoming, LinkError>>,
    /// They end when they are dropped.
    _tasks: JoinSet<()>,
}

impl Connection {
    pub async fn open(dial: &Dial) -> Result<Self, LinkError> {
        Self::open_counted(dial, Arc::default()).await
    }

    pub(crate) async fn open_counted(
        dial: &Dial,
        traffic: Arc<Traffic>,
    ) -> Result<Self, LinkError> {
        let mut urls = dial.broker.url.parse::<BrokerUrl>()?.each();
        // An address that swallows packets must leave time for the others.
        let dial = &Dial { timeout: dial.timeout / urls.len().min(3) as u32, ..dial.clone() };
        loop {
            match Self::open_at(dial, urls.remove(0), traffic.clone()).await {
                Err(LinkError::Unreachable(_)) if !urls.is_empty() => {}
                outcome => return outcome,
            }
        }
    }

    async fn open_at(
        dial: &Dial,
        url: BrokerUrl,
        traffic: Arc<Traffic>,
    ) -> Result<Self, LinkError> {
        let mut tasks = JoinSet::new();
        let late = |_| {
            let way = dial.detour.proxy.as_ref().map(|proxy| format!(" through {proxy}"));
            let (seconds, way) = (dial.timeout.as_secs(), way.unwrap_or_default());
            LinkError::Unreachable(format!("timed out: no answer in {seconds} s{way}"))
        };
        let (deadline, mut local) = (Instant::now() + dial.timeout, None);
        if url.path.is_some() || dial.detour.proxy.is_some() {
            let opening = Box::pin(detour::open(dial, &url, &mut tasks));
            local = Some(timeout_at(deadline, opening).await.map_err(late)??);
        }
        let (options, meter) = (options(dial, &url, local)?, Meter { traffic, tls: url.tls });
        let (client, mut events) = AsyncClient::new(options, dial.queue);
        let filters = dial.subscriptions.iter().map(|topic| fresh(topic));
        client
            .try_subscribe_many(filters)
            .map_err(|error| LinkError::Unreachable(error.to_string()))?;
        let answer = timeout_at(deadline, subscribed(&mut events, &dial.subscriptions)).await;
        let answer = answer.map_err(late)?;
        if !matches!(answer, Err(LinkError::Unreachable(_))) {
            meter.opened();
        }
        answer?;
        let publisher =
            Publisher { client, meter, publishes: Arc::default(), subscriptions: Arc::default() };

        let ((sender, inbox), own) = (mpsc::channel(INBOX), publisher.clone());
        tasks.spawn(async move {
            let error = poll(&mut events, &sender, &own).await;
            drop(events);
            let _ = sender.send(Err(error)).await;
        });
        Ok(Self { publisher, inbox, _tasks: tasks })
    }

    pub fn publisher(&self) -> Publisher {
        self.publisher.clone()
    }

    /// Cancel-safe. An error is final.
    pub async fn recv(&mut self) -> Result<Incoming, LinkError> {
        self.inbox.recv().await.unwrap_or_else(|| Err(LinkError::Lost("it is closed".into())))
    }
}

/// `local` is the socket of a detour, which has seen to TLS.
fn options(dial: &Dial, url: &BrokerUrl, local: Option<String>) -> Result<MqttOptions, LinkError> {
    let mut network = NetworkOptions::new();
    network.set_tcp_nodelay(true);
    let mut options =
        MqttOptions::new(&dial.client_id, local.as_ref().unwrap_or(&url.host), url.port);
    options
        .set_keep_alive(dial.keep_alive.max(MIN_KEEP_ALIVE))
        .set_connection_timeout(dial.timeout.as_secs() + 1)
        .set_max_packet_size(Some(MAX_PACKET_BYTES + FORWARDING_BYTES))
        .set_outgoing_inflight_upper_limit(dial.in_flight)
        .set_network_options(network)
        .set_last_will(LastWill::new(
            &dial.will_topic,
            encode(&Frame::Gone),
            QoS::AtLeastOnce,
            false,
            None,
        ));
    match (&url.login, &dial.login) {
        (Some((user, password)), _) | (None, Login::Password { user, password }) => {
            options.set_credentials(user, password);
        }
        (None, Login::Certificate(_) | Login::Anonymous) => {}
    }
    if local.is_some() {
        options.set_transport(Transport::Unix);
    } else if url.tls {
        let (trust, roots) = (&dial.broker.trust, &dial.detour.extra_roots);
        let config = client_config(trust, roots, &url.host, dial.login.certificate())?;
        options.set_transport(Transport::Tls(TlsConfiguration::Rustls(Arc::new(config))));
    }
    Ok(options)
}

async fn subscribed(events: &mut EventLoop, topics: &[String]) -> Result<(), LinkError> {
    loop {
        if let Event::Incoming(Packet::SubAck(ack)) = events.poll().await.map_err(connect_error)? {
            let mut codes = ack.return_codes.iter().zip(topics);
            return match codes.find(|(code, _)| !matches!(code, SubscribeReasonCode::Success(_))) {
                Some((code, topic)) => {
                    Err(LinkError::Refused(format!("a subscription to {topic} ({code:?})")))
                }
                None => Ok(()),
            };
        }
    }
}

async fn poll(
    events: &mut EventLoop,
    inbox: &mpsc::Sender<Result<Incoming, LinkError>>,
    Publisher { meter, publishes, subscriptions, .. }: &Publisher,
) -> LinkError {
    // rumqttc's keep-alive does not run while a write is stuck on a silent link.
    let patience = 2 * events.options.keep_alive().max(MIN_KEEP_ALIVE);
    // A detour passes on a reset as a plain end.
    let is_bridged = matches!(events.options.transport(), Transport::Unix);
    // When the last packet came, and when a keep-alive went that is not answered yet.
    let (mut heard, mut pinged) = (Instant::now(), None::<Instant>);
    loop {
        let deadline = pinged.map_or(Instant::now() + patience, |at| at.max(heard) + ANSWER_WITHIN);
        let packet = match (timeout_at(deadline, events.poll()).await, pinged) {
            (Ok(Ok(Event::Incoming(packet))), _) => packet,
            (Ok(Ok(Event::Outgoing(Outgoing::PingReq))), _) => {
                meter.sent(PING_BYTES, Answered::Yes);
                pinged = Some(Instant::now());
                continue;
            }
            (Ok(Ok(Event::Outgoing(_))), _) => continue,
            (Ok(Err(error)), _) if pinged.is_none() || !(is_bridged || is_silence(&error)) => {
                return LinkError::Lost(describe(&error));
            }
            (_, Some(at)) => return LinkError::Unanswered { idle: at.duration_since(heard) },
            (_, None) => return LinkError::Lost("the broker takes no data".into()),
        };
        let answered = if let Packet::Publish(_) = packet { Answered::Yes } else { Answered::No };
        meter.received(packet.size(), answered);
        match packet {
            Packet::Publish(publish) => {
                meter.sent(PUBACK_BYTES, Answered::No);
                let properties = publish.properties.unwrap_or_default();
                let incoming = Incoming {
                    topic: String::from_utf8_lossy(&publish.topic).into_owned(),
                    payload: publish.payload,
                    response_topic: properties.response_topic,
                    correlation: properties.correlation_data,
                };
                if inbox.send(Ok(incoming)).await.is_err() {
                    return LinkError::Lost("it is closed".into());
                }
            }
            Packet::PubAck(ack) => {
                let is_taken = matches!(
                    ack.reason,
                    PubAckReason::Success | PubAckReason::NoMatchingSubscribers
                );
                if !publishes.answer(is_taken) && ack.reason == PubAckReason::NotAuthorized {
                    return LinkError::Refused("a publish; check its topic rules".into());
                }
            }
            Packet::SubAck(ack) => {
                subscriptions
                    .answer(matches!(ack.return_codes[..], [SubscribeReasonCode::Success(_)]));
            }
            Packet::PingResp(_) => pinged = None,
            _ => {}
        }
        heard = Instant::now();
    }
}
