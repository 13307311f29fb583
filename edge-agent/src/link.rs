//! The link to the controller: carries out what [`LinkState`] decides, and hands on what arrives.

mod inbox;
mod state;
mod uplink;
mod window;

use std::sync::Arc;
use std::time::Duration;

use skerry_io::{BrokerUrl, Client, Event, LinkError, Streams};
use skerry_protocol::assignment::Site;
use skerry_protocol::keys::{Signable, Signed};
use skerry_protocol::{Down, Held, Hello, Refusal, Rejection, Up, capability};
use tokio::sync::watch;

use crate::board::Board;
use crate::clock::Clock;
use crate::identity::Member;
use crate::ledger::{Addressed, Verified};
use crate::lessee::Lessee;
use crate::machine;
use crate::queries::Queries;
use crate::task::Complaint;
pub(crate) use inbox::Inbox;
pub(crate) use state::RECONNECT;
use state::{Input, LinkState, Output};
use uplink::Session;
pub(crate) use uplink::{FetchError, Uplink};

pub(crate) const KEEP_ALIVE: Duration = Duration::from_secs(25);
/// Allows for a TLS handshake over a slow radio.
pub(crate) const CONNECT_WITHIN: Duration = Duration::from_secs(20);

pub(crate) struct Link {
    pub(crate) clock: Clock,
    pub(crate) member: Member,
    /// Without what may differ from one session to the next.
    pub(crate) hello: Hello,
    pub(crate) board: Arc<Board>,
    pub(crate) uplink: Arc<Uplink>,
    pub(crate) queries: Queries,
    pub(crate) lessee: Arc<Lessee>,
    pub(crate) inbox: Arc<Inbox>,
    /// The newest that has arrived.
    pub(crate) sites: watch::Sender<Option<Arc<Verified<Site>>>>,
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
    complaint: Complaint,
    bad_document: Complaint,
    /// Those of the current session.
    streams: Option<Streams>,
    /// The assignment that was committed when the session began.
    held: Option<Held>,
}

impl Link {
    pub(crate) async fn run(self) {
        let url = self.member.credentials.broker.url.parse::<BrokerUrl>();
        let broker = url.map_or_else(|_| "the broker".to_owned(), |url| url.to_string());
        let mut driver = Driver {
            link: self,
            broker,
            state: LinkState::new(),
            complaint: Complaint::default(),
            bad_document: Complaint::default(),
            streams: None,
            held: None,
        };
        loop {
            driver.link.clock.until(driver.state.deadline()).await;
            if driver.state.poll(driver.link.clock.now()) == Some(Output::Connect) {
                let Err(ending) = driver.connection().await;
                driver.disconnected(&ending);
            }
        }
    }
}

impl Driver {
    fn input(&mut self, input: Input) {
        self.state.handle(input, self.link.clock.now(), fastrand::u64(..));
    }

    fn end_session(&mut self) {
        self.streams = None;
        self.link.uplink.set_session(None);
    }

    fn disconnected(&mut self, ending: &Ending) {
        self.end_session();
        let (input, outlook) = match ending {
            Ending::Link(
                LinkError::Unreachable(_) | LinkError::Lost(_) | LinkError::Session(_),
            ) => (Input::Disconnected, "keeps trying"),
            _ => (Input::Refused, "tries again ever more seldom"),
        };
        self.complaint.raise(format!(
            "no link to {}: {ending}. Pods keep running, and the agent {outlook}",
            self.broker
        ));
        self.input(input);
    }

    async fn connection(&mut self) -> Result<std::convert::Infallible, Ending> {
        let credentials = &self.link.member.credentials;
        let mut client = Client::connect(credentials, KEEP_ALIVE, CONNECT_WITHIN).await?;
        loop {
            let deadline = self.state.deadline().filter(|_| !self.is_hushed());
            tokio::select! {
                biased;
                () = self.link.board.news() => self.input(Input::Changed),
                () = self.link.clock.until(deadline) => {}
                event = client.next() => self.event(event?, &client).await?,
            }
            if self.is_hushed() {
                continue;
            }
            let message = match self.state.poll(self.link.clock.now()) {
                Some(Output::Hello) => Up::Hello(Box::new(self.hello())),
                Some(Output::Status(sequence)) => Up::Status(self.link.board.status(sequence)),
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
        Hello { assignment, site, host_address, ..self.link.hello.clone() }
    }

    async fn event(&mut self, event: Event, client: &Client) -> Result<(), Ending> {
        match event {
            Event::Established => {
                self.end_session();
                self.held = self.link.inbox.begin_session().await;
                let sender = client.sender();
                let transmit = move |id, frame| drop(sender.send(&Up::Stream { id, frame }));
                self.streams = Some(Streams::new(transmit));
                self.input(Input::Established);
            }
            Event::Rejected(Rejection::UnknownSession | Rejection::Busy) => {
                self.end_session();
                self.input(Input::SessionLost);
            }
            Event::Rejected(why) => return Err(Ending::Rejected(why)),
            Event::ControllerGone => {
                self.complaint
                    .raise("the controller has left the broker. Pods keep running".into());
            }
            Event::Message(message) => self.message(message, client)?,
        }
        Ok(())
    }

    fn message(&mut self, message: Down, client: &Client) -> Result<(), Ending> {
        match message {
            Down::Ping => client.sender().send(&Up::Present).map_err(LinkError::from)?,
            Down::Refused(why) => return Err(Ending::Refused(why)),
            Down::Welcome { capabilities } if self.state.is_greeting() => {
                tracing::info!("connected to the controller through {}", self.broker);
                self.complaint.clear();
                let compiles = capabilities.iter().any(|name| name == capability::COMPILE);
                self.link.uplink.set_session(Some(Session { sender: client.sender(), compiles }));
                self.link.lessee.reconnected();
                self.input(Input::Welcomed);
            }
            Down::Assignment(signed) => {
                if let Some(assignment) = self.document(signed) {
                    self.link.inbox.receive(assignment);
                }
            }
            Down::Site(signed) => {
                let latest = self.link.sites.borrow().clone();
                if let Some(site) =
                    self.document(signed).filter(|new| new.supersedes(latest.as_deref()))
                {
                    self.link.sites.send_replace(Some(Arc::new(site)));
                }
            }
            Down::StatusAck { sequence } => {
                self.link.board.acknowledge(sequence);
                self.input(Input::Acknowledged(sequence));
            }
            Down::Chunk { .. } | Down::Missing { .. } | Down::Offer(_) => {
                self.link.uplink.deliver(message);
            }
            Down::Open { id, query } => {
                if let Some(streams) = &self.streams {
                    streams.write(id, self.link.queries.answer(query));
                }
            }
            Down::Stream { id, frame } => {
                if let Some(streams) = &self.streams {
                    streams.deliver(id, frame);
                }
            }
            Down::Lease { asked, pods } => self.link.lessee.grant(asked, &pods),
            Down::Welcome { .. } | Down::Joined(_) | Down::Response { .. } => {}
        }
        Ok(())
    }

    fn document<T: Signable + Addressed>(&mut self, signed: Signed<T>) -> Option<Verified<T>> {
        self.input(Input::Asked);
        let Member { name, credentials } = &self.link.member;
        Verified::new(signed, &credentials.cluster.signing_key, name)
            .map_err(|error| self.bad_document.raise(format!("refused a {}: {error}", T::CONTEXT)))
            .ok()
    }
}
