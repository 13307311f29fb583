//! The link to the controller: carries out what [`LinkState`] decides, and hands on what arrives.

mod cable;
mod errands;
mod health;
mod inbox;
pub(crate) mod keep_alive;
mod orders;
mod scout;
pub(crate) mod simulation;
pub(crate) mod state;
mod tunnels;
mod uplink;
mod window;

use std::sync::Arc;
use std::time::Duration;

use skerry_io::{BrokerUrl, Client, Event, LinkError, Streams};
use skerry_protocol::enrol::BrokerAccess;
use skerry_protocol::keys::{Signable, Signed};
use skerry_protocol::site::Site;
use skerry_protocol::{Down, Held, Hello, Refusal, Rejection, Up, capability};
use tokio::sync::watch;

use crate::board::Board;
use crate::clock::Clock;
use crate::identity::Member;
use crate::ledger::{Addressed, Verified};
use crate::lessee::Lessee;
use crate::queries::Queries;
use crate::task::Complaint;
use crate::{AgentError, machine};
pub use cable::Cable;
use errands::Errands;
pub(crate) use health::{Health, LinkReport, NO_CONTROLLER};
pub(crate) use inbox::Inbox;
use keep_alive::{KeepAlive, Sign};
pub(crate) use orders::Dispatch;
use orders::Reporter;
use scout::{Need, Scout};
pub(crate) use state::RECONNECT;
use state::{Input, LinkState, Output};
pub(crate) use tunnels::Tunnels;
use uplink::Session;
pub(crate) use uplink::{FetchError, Uplink};

/// Allows for a TLS handshake over a slow radio.
pub(crate) const CONNECT_WITHIN: Duration = Duration::from_secs(20);

/// The newest that has arrived.
pub(crate) type Sites = watch::Sender<Option<Arc<Verified<Site>>>>;

pub(crate) struct Link {
    pub(crate) clock: Clock,
    pub(crate) member: Member,
    /// Without what may differ from one session to the next.
    pub(crate) hello: Hello,
    /// The keep-alive that a metered link starts with.
    pub(crate) metered: Option<Duration>,
    pub(crate) health: Arc<Health>,
    pub(crate) board: Arc<Board>,
    pub(crate) uplink: Arc<Uplink>,
    pub(crate) queries: Queries,
    pub(crate) tunnels: Tunnels,
    pub(crate) lessee: Arc<Lessee>,
    pub(crate) inbox: Arc<Inbox>,
    pub(crate) sites: Sites,
    pub(crate) cable: Cable,
    pub(crate) dispatch: Arc<Dispatch>,
}

#[derive(Debug, thiserror::Error)]
enum Ending {
    #[error(transparent)]
    Link(#[from] LinkError),
    #[error(transparent)]
    Rejected(Rejection),
    #[error(transparent)]
    Refused(Refusal),
}

struct Driver {
    link: Link,
    broker: String,
    state: LinkState,
    keep_alive: KeepAlive,
    /// A connection that gives way to a new one. Its will would mark the node NotReady meanwhile.
    retiring: Option<Client>,
    complaint: Complaint,
    bad_document: Complaint,
    /// Those of the current session.
    streams: Option<Arc<Streams>>,
    /// The assignment that was committed when the session began.
    held: Option<Held>,
    errands: Errands,
    reporter: Reporter,
    scout: Scout,
    /// The connection is to give way to a new one.
    is_outdated: bool,
}

impl Link {
    pub(crate) async fn run(self) {
        let mut driver = Driver {
            state: self.metered.map_or_else(LinkState::new, LinkState::metered),
            keep_alive: KeepAlive::new(self.metered),
            retiring: None,
            broker: shown(&self.member.credentials.broker),
            reporter: Reporter::new(),
            scout: Scout::new(self.health.traffic.clone()),
            link: self,
            complaint: Complaint::default(),
            bad_document: Complaint::default(),
            streams: None,
            held: None,
            errands: Errands::default(),
            is_outdated: false,
        };
        loop {
            let clock = driver.link.clock;
            let connects = tokio::select! {
                () = clock.until(driver.state.deadline()) => {
                    driver.state.poll(clock.now()) == Some(Output::Connect)
                }
                Some(broker) = driver.scout.found() => {
                    driver.move_to(broker);
                    driver.input(Input::SessionLost);
                    true
                }
            };
            if connects {
                let ending = loop {
                    match driver.connection().await {
                        Ok(old) => driver.retiring = Some(old),
                        Err(ending) => break ending,
                    }
                };
                driver.disconnected(&ending);
            }
        }
    }
}

/// An old or a repeated one is ignored.
pub(crate) fn offer_site(sites: &Sites, site: Verified<Site>) {
    if site.supersedes(sites.borrow().as_deref()) {
        sites.send_replace(Some(Arc::new(site)));
    }
}

fn shown(broker: &BrokerAccess) -> String {
    broker.url.parse::<BrokerUrl>().map_or_else(|_| "the broker".to_owned(), |url| url.to_string())
}

impl Driver {
    fn look(&mut self, need: Need) {
        self.scout.look(need, self.link.member.other_brokers(need == Need::Better));
    }

    fn move_to(&mut self, broker: BrokerAccess) {
        self.broker = shown(&broker);
        tracing::info!("the controller answers at {}; moving there", self.broker);
        self.link.member.use_broker(broker);
    }

    fn update_report(&mut self) {
        let Link { member, dispatch, clock, .. } = &self.link;
        self.reporter.update(member.stored_brokers, &self.broker, dispatch, clock.now());
    }

    fn input(&mut self, input: Input) {
        self.state.handle(input, self.link.clock.now(), fastrand::u64(..));
    }

    fn end_session(&mut self) {
        self.streams = None;
        self.errands.set(&[], Duration::ZERO);
        self.reporter.end_session(&self.link.dispatch);
        self.link.uplink.set_session(None);
    }

    fn disconnected(&mut self, ending: &Ending) {
        self.end_session();
        self.retiring = None;
        match ending {
            Ending::Link(LinkError::Untrusted(_) | LinkError::Intercepted(_))
            | Ending::Rejected(Rejection::WrongController) => self.link.member.try_other_pins(),
            Ending::Link(LinkError::Refused(_)) | Ending::Rejected(Rejection::UnknownKey) => {
                self.link.member.try_other_keys()
            }
            _ => {}
        }
        self.look(Need::Any);
        let (input, outlook) = match ending {
            Ending::Link(
                LinkError::Unreachable(_)
                | LinkError::Lost(_)
                | LinkError::Unanswered { .. }
                | LinkError::Session(_),
            ) => (Input::Disconnected, "keeps trying"),
            _ => (Input::Refused, "tries again ever more seldom"),
        };
        self.complaint.raise(format!(
            "no link to {}: {ending}. Pods keep running, and the agent {outlook}",
            self.broker
        ));
        self.input(input);
        let sign = match ending {
            Ending::Link(LinkError::Unanswered { idle }) => Sign::Unanswered(*idle),
            _ => Sign::Failed,
        };
        let now = self.link.clock.now();
        self.keep_alive.observe(sign, now);
        self.link.health.down(ending, self.state.deadline().map(|at| at.saturating_sub(now)));
    }

    /// Returns the connection when it is time to try one with a longer keep-alive, new keys or another broker.
    async fn connection(&mut self) -> Result<Client, Ending> {
        let Link { clock, health, member, cable, .. } = &self.link;
        let cable = cable.clone();
        cable.until(false).await;
        let (clock, interval, traffic) =
            (*clock, self.keep_alive.interval(), health.traffic.clone());
        health.connecting(&self.broker, interval);
        let connecting =
            Client::connect_counted(&member.credentials, interval, CONNECT_WITHIN, traffic);
        let (mut client, mut steps) = (connecting.await?, self.link.dispatch.step.subscribe());
        health.down(NO_CONTROLLER, None);
        self.look(Need::Maybe);
        self.keep_alive.observe(Sign::Connected, clock.now());
        let mut courier =
            Box::pin(self.link.queries.post.attend(&mut client, &self.link.member.name));
        loop {
            let deadline = self.state.deadline().filter(|_| !self.is_hushed());
            tokio::select! {
                biased;
                () = cable.until(true) => return Err(LinkError::Lost("it has been cut".into()).into()),
                () = self.link.board.news() => self.input(Input::Changed),
                () = clock.until(deadline) => {}
                () = clock.until(self.keep_alive.lengthen_at()) => {
                    self.keep_alive.lengthen(clock.now());
                    self.is_outdated = true;
                }
                () = clock.until(self.errands.deadline()) => {
                    for message in self.errands.due(clock.now(), || self.link.member.held_keys()) {
                        client.sender().send(&message).map_err(LinkError::from)?;
                    }
                }
                () = clock.until(self.reporter.deadline()) => {
                    if let Some(report) = self.reporter.due(clock.now()) {
                        client.sender().send(&Up::Report(report)).map_err(LinkError::from)?;
                    }
                }
                Ok(()) = steps.changed() => self.update_report(),
                Some(broker) = self.scout.found() => {
                    self.move_to(broker);
                    self.is_outdated = true;
                }
                event = client.next() => self.event(event?, &client).await?,
                never = &mut courier => match never {},
            }
            if std::mem::take(&mut self.is_outdated) {
                self.end_session();
                self.input(Input::SessionLost);
                return Ok(client);
            }
            if self.is_hushed() {
                continue;
            }
            let message = match self.state.poll(self.link.clock.now()) {
                Some(Output::Hello) => Up::Hello(Box::new(self.hello())),
                Some(Output::Status(sequence)) => {
                    let mut status =
                        self.link.board.status(Some(sequence), self.link.health.totals());
                    status.is_held &= self.link.uplink.has_charters();
                    Up::Status(status)
                }
                Some(Output::Connect) | None => continue,
            };
            client.sender().send(&message).map_err(LinkError::from)?;
        }
    }

    /// A status that caught the pods half started would take them out of the controller's count.
    fn is_hushed(&self) -> bool {
        !self.state.is_greeting() && self.link.board.snapshot().is_starting
    }

    fn hello(&self) -> Hello {
        let (assignment, site) = (self.held, self.link.board.snapshot().site);
        let host_address = machine::host_address(self.link.hello.host_address);
        let keep_alive_seconds =
            self.keep_alive.interval().as_secs().try_into().unwrap_or(u16::MAX);
        let peer_port = self.link.tunnels.context.peers.port();
        let capabilities =
            [&self.link.hello.capabilities[..], &[capability::TRUST.into()]].concat();
        Hello {
            capabilities,
            assignment,
            site,
            host_address,
            peer_port,
            keep_alive_seconds,
            ..self.link.hello.clone()
        }
    }

    async fn event(&mut self, event: Event, client: &Client) -> Result<(), Ending> {
        match event {
            Event::Established => {
                self.end_session();
                self.look(Need::Better);
                self.link.health.down("waiting for the controller's welcome", None);
                self.held = self.link.inbox.begin_session().await;
                let sender = client.sender();
                let transmit = move |id, frame| drop(sender.send(&Up::Stream { id, frame }));
                self.streams = Some(Arc::new(Streams::new(transmit)));
                self.input(Input::Established);
            }
            Event::Rejected(Rejection::UnknownSession | Rejection::Busy) => {
                self.end_session();
                self.link
                    .health
                    .down("the controller has ended the session; opening another", None);
                self.input(Input::SessionLost);
            }
            Event::Rejected(why) => return Err(Ending::Rejected(why)),
            Event::ControllerGone => {
                self.look(Need::Maybe);
                self.link.health.controller_left(client.sender());
                self.complaint
                    .raise("the controller has left the broker. Pods keep running".into());
            }
            Event::Message(message) => self.message(message, client).await?,
        }
        Ok(())
    }

    async fn message(&mut self, message: Down, client: &Client) -> Result<(), Ending> {
        match message {
            Down::Ping => client.sender().send(&Up::Present).map_err(LinkError::from)?,
            Down::Refused(why) => return Err(Ending::Refused(why)),
            Down::Welcome { capabilities } if self.state.is_greeting() => {
                tracing::info!("connected to the controller through {}", self.broker);
                self.complaint.clear();
                self.link.health.up();
                self.retiring = None;
                let lists = |wanted| capabilities.iter().any(|name| name == wanted);
                let streams = self.streams.as_ref().map(Arc::downgrade).unwrap_or_default();
                self.link.uplink.trust(self.link.member.credentials.cluster.signing_key);
                self.link.uplink.set_session(Some(Session {
                    sender: client.sender(),
                    compiles: lists(capability::COMPILE),
                    has_charters: lists(capability::CHARTER),
                    streams,
                }));
                self.follow_welcome(&capabilities).await;
                self.link.lessee.reconnected();
                self.input(Input::Welcomed);
            }
            Down::Welcome { capabilities } => self.follow_welcome(&capabilities).await,
            Down::Notice(text) => {
                let text = text.replace(char::is_control, " ");
                if self.state.is_greeting() {
                    self.link.health.down(&text, None);
                }
                self.complaint.raise(text);
            }
            Down::Keys(list) => match self.link.member.pin(list).await {
                Ok(is_new) => {
                    self.errands.keys_are_fetched();
                    self.is_outdated = is_new;
                    if is_new {
                        tracing::info!("the cluster has new keys, and this device has pinned them");
                    }
                }
                Err(error) => self.cannot_keep_keys(&error),
            },
            Down::Rekeyed { session_key, certificate } => {
                let Some(keys) = self.errands.offered(session_key) else { return Ok(()) };
                match self.link.member.rekey(keys, certificate).await {
                    Ok(()) => {
                        tracing::info!("this device has new keys");
                        self.errands.keys_are_replaced();
                        self.is_outdated = true;
                    }
                    Err(error) => self.cannot_keep_keys(&error),
                }
            }
            Down::Assignment(signed) => {
                if let Some(assignment) = self.document(signed) {
                    self.link.inbox.receive(assignment);
                }
            }
            Down::Site(signed) => {
                if let Some(site) = self.document(signed) {
                    offer_site(&self.link.sites, site);
                }
            }
            Down::StatusAck { sequence } => {
                self.link.board.acknowledge(sequence);
                self.input(Input::Acknowledged(sequence));
            }
            Down::Chunk { .. } | Down::Missing { .. } | Down::Offer(_) | Down::Lenders(_) => {
                self.link.uplink.deliver(message);
            }
            Down::Time { seconds } => {
                self.link.tunnels.context.time_of_day.set(seconds);
                self.link.tunnels.context.changed.notify_one();
            }
            Down::Open { id, query } => {
                if let Some(streams) = &self.streams {
                    streams.write(id, self.link.queries.answer(query));
                }
            }
            Down::Connect { id, target } => {
                if let Some(tunnel) = self.streams.as_ref().and_then(|streams| streams.accept(id)) {
                    self.link.tunnels.answer(target, tunnel);
                }
            }
            Down::Stream { id, frame } => {
                if let Some(streams) = &self.streams {
                    streams.deliver(id, frame);
                }
            }
            Down::Lease { asked, pods } => self.link.lessee.grant(asked, &pods),
            Down::Orders { seen, orders } => {
                self.reporter.take(seen, &orders, &self.link.dispatch);
                if let Err(error) = self.link.member.learn_brokers(orders.brokers).await {
                    self.complaint
                        .raise(format!("cannot store the controller's addresses: {error}"));
                }
                self.look(Need::Better);
                self.update_report();
            }
            Down::Joined(_) | Down::Enrolled { .. } | Down::Response { .. } => {}
        }
        Ok(())
    }

    async fn follow_welcome(&mut self, capabilities: &[String]) {
        self.errands.set(capabilities, self.link.clock.now());
        self.reporter.is_wanted = capabilities.iter().any(|name| name == capability::ORDERS);
        self.update_report();
        // Until it is resumed, a restored controller does not tell the peers which keys it knows.
        if !capabilities.iter().any(|name| name == capability::HELD) {
            self.link.tunnels.context.peers.recertify(&self.link.member.certificate());
            if let Err(error) = self.link.member.confirm_keys().await {
                self.cannot_keep_keys(&error);
            }
        }
    }

    fn cannot_keep_keys(&mut self, error: &AgentError) {
        self.complaint.raise(format!("cannot store new keys for now: {error}"));
    }

    fn document<T: Signable + Addressed>(&mut self, signed: Signed<T>) -> Option<Verified<T>> {
        self.input(Input::Asked);
        let Member { name, credentials, .. } = &self.link.member;
        Verified::new(signed, &credentials.cluster.signing_key, name)
            .map_err(|error| self.bad_document.raise(format!("refused a {}: {error}", T::CONTEXT)))
            .ok()
    }
}
