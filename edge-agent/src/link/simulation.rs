//! The link, the intake and the lessee in virtual time. See [`crate::simulation`].

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use skerry_protocol::assignment::Assignment;
use skerry_protocol::initiator::{Event, Initiator};
use skerry_protocol::keys::{Signable, Signed};
use skerry_protocol::site::Site;
use skerry_protocol::status::{Cause, NodeStatus};
use skerry_protocol::{
    Backoff, Digest, Down, Frame, Held, Hello, Identity, Millicores, Rejection, Resources, Route,
    Topics, Up, capability,
};
use tokio::sync::watch;

use super::state::{self, LinkState, Output};
use crate::clock::moment;
use crate::ledger::{Addressed, Delivery, Documents, Ledger, Verified};
use crate::node::simulation::Node;
use crate::planner::gates::Closed;
use crate::simulation::{Effect, Input, Member};

/// Every document here is one chunk, so a download is no more than a request that is repeated.
const FETCH_AGAIN: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(60));

pub(crate) struct Link {
    member: Member,
    rng: fastrand::Rng,
    run: u64,
    state: LinkState,
    initiator: Option<Initiator>,
    unread: VecDeque<Input>,
    /// A session is open, and all else waits until the inbox says what its hello lists.
    beginning: bool,
    held: Option<Held>,
    online: bool,
    site: Option<Arc<Verified<Site>>>,
    documents: Documents,
    fetching: Option<Fetching>,
    offers: Option<watch::Receiver<Option<Arc<Verified<Assignment>>>>>,
}

struct Fetching {
    assignment: Arc<Verified<Assignment>>,
    missing: BTreeSet<Digest>,
    at: Duration,
    backoff: Backoff,
}

impl Link {
    pub(crate) fn new(member: Member, ledger: &Ledger, seed: u64) -> Self {
        Self {
            member,
            rng: fastrand::Rng::with_seed(seed),
            run: seed,
            state: LinkState::new(),
            initiator: None,
            unread: VecDeque::new(),
            beginning: false,
            held: None,
            online: false,
            site: ledger.site.clone(),
            documents: ledger.documents.clone(),
            fetching: None,
            offers: None,
        }
    }

    pub(crate) fn queue(&mut self, input: Input) {
        self.unread.push_back(input);
    }

    pub(crate) fn is_online(&self) -> bool {
        self.online
    }

    fn is_hushed(&self, node: &Node) -> bool {
        let is_starting = node.snapshot().is_some_and(|snapshot| snapshot.is_starting);
        self.initiator.is_some() && !self.state.is_greeting() && is_starting
    }

    pub(crate) fn deadline(&self, node: &Node) -> Option<Duration> {
        node.snapshot().filter(|_| !self.beginning)?;
        let fetch = self.fetching.as_ref().map(|fetching| fetching.at);
        let deadlines = [
            self.state.deadline().filter(|_| !self.is_hushed(node)),
            self.initiator.as_ref().and_then(Initiator::deadline),
            node.leases.deadline().filter(|_| self.online),
            fetch.filter(|_| self.online),
        ];
        deadlines.into_iter().flatten().min()
    }

    pub(crate) fn poll(&mut self, node: &mut Node, now: Duration, effects: &mut Vec<Effect>) {
        if node.take_news() {
            self.input(state::Input::Changed, now);
        }
        loop {
            if self.beginning {
                let Some(held) = node.inbox.begin_session().now_or_never() else { return };
                (self.held, self.beginning) = (held, false);
                self.input(state::Input::Established, now);
            }
            let Some(input) = self.unread.pop_front() else { break };
            self.read(input, node, now, effects);
        }
        self.fetch(node, now, effects);
        if let Some(asked) = self.online.then(|| node.leases.poll(now)).flatten() {
            self.send(Up::Renew { asked }, effects);
        }
        if let Some(initiator) = &mut self.initiator {
            let frames = initiator.tick(now, self.rng.u64(..)).unwrap_or_default();
            let message = matches!(frames[..], [Frame::Sealed { .. }]).then_some(Up::Present);
            effects.extend((!frames.is_empty()).then_some(Effect::Publish { frames, message }));
        }
        let Some(snapshot) = node.snapshot().filter(|_| !self.is_hushed(node)) else { return };
        match self.state.poll(now) {
            Some(Output::Connect) => effects.push(Effect::Connect),
            Some(Output::Hello) => self.send(self.hello(snapshot.site), effects),
            Some(Output::Status(sequence)) => {
                let status = NodeStatus {
                    sequence,
                    now: moment(now),
                    assignment: snapshot.assignment.map(|held| held.version),
                    site: snapshot.site.map(|held| held.version),
                    pods: snapshot.statuses(),
                    is_held: snapshot.closed == Some(Closed::Hold),
                    ..NodeStatus::default()
                };
                self.send(Up::Status(status), effects);
            }
            None => {}
        }
    }

    fn input(&mut self, input: state::Input, now: Duration) {
        self.state.handle(input, now, self.rng.u64(..));
    }

    fn send(&mut self, message: Up, effects: &mut Vec<Effect>) {
        if let Some(Ok(frames)) = self.initiator.as_mut().map(|it| it.seal(&message)) {
            effects.push(Effect::Publish { frames, message: Some(message) });
        }
    }

    fn close(&mut self, why: state::Input, now: Duration) {
        (self.initiator, self.online) = (None, false);
        self.unread.clear();
        self.input(why, now);
    }

    fn read(&mut self, input: Input, node: &mut Node, now: Duration, effects: &mut Vec<Effect>) {
        let event = match (input, &mut self.initiator) {
            (Input::Connected(id), _) => {
                let Member { name, key, cluster } = self.member.clone();
                let topic = Topics::new(&cluster.name).topic(&Route::Up(Identity::Node(name), id));
                self.initiator = Some(Initiator::new(topic, key, cluster.session_key));
                return;
            }
            (Input::Disconnected, _) => return self.close(state::Input::Disconnected, now),
            (Input::Frame(frame), Some(it)) => it.receive(frame, now, self.rng.u64(..)),
            _ => return,
        };
        match event {
            Some(Event::Established) => (self.online, self.beginning) = (false, true),
            Some(Event::Rejected(Rejection::UnknownSession | Rejection::Busy)) => {
                self.online = false;
                self.input(state::Input::SessionLost, now);
            }
            Some(Event::Rejected(_) | Event::Message(Down::Refused(_))) => {
                effects.push(Effect::HangUp);
                self.close(state::Input::Refused, now);
            }
            Some(Event::Message(message)) => self.message(message, node, now, effects),
            Some(Event::ControllerGone) | None => {}
        }
    }

    fn message(
        &mut self,
        message: Down,
        node: &mut Node,
        now: Duration,
        effects: &mut Vec<Effect>,
    ) {
        match message {
            Down::Ping => self.send(Up::Present, effects),
            Down::Welcome { .. } if self.state.is_greeting() => {
                self.online = true;
                node.leases.reconnected();
                self.input(state::Input::Welcomed, now);
            }
            Down::Assignment(signed) => {
                self.document(signed, now).into_iter().for_each(|it| node.inbox.receive(it));
            }
            Down::Site(signed) => {
                let site = self.document(signed, now);
                if let Some(site) = site.filter(|new| new.supersedes(self.site.as_deref())) {
                    node.offer_site(self.site.insert(Arc::new(site)).clone());
                }
            }
            Down::StatusAck { sequence } => self.input(state::Input::Acknowledged(sequence), now),
            Down::Chunk { bytes, .. } => {
                let digest = Digest::of(&bytes);
                if self.fetching.as_mut().is_some_and(|it| it.missing.remove(&digest)) {
                    self.documents.insert(digest, bytes);
                }
            }
            Down::Lease { asked, pods } => {
                node.leases.grant(asked, &pods);
                node.wake();
            }
            _ => {}
        }
    }

    fn document<T: Signable + Addressed>(
        &mut self,
        signed: Signed<T>,
        now: Duration,
    ) -> Option<Verified<T>> {
        self.input(state::Input::Asked, now);
        Verified::new(signed, &self.member.cluster.signing_key, &self.member.name).ok()
    }

    fn fetch(&mut self, node: &mut Node, now: Duration, effects: &mut Vec<Effect>) {
        let offers = self.offers.get_or_insert_with(|| node.inbox.offers());
        if offers.has_changed().unwrap_or(false) {
            self.fetching = offers.borrow_and_update().clone().map(|assignment| {
                let mut missing: BTreeSet<Digest> = assignment.content.documents().collect();
                self.documents.retain(|digest, _| missing.remove(digest));
                Fetching { assignment, missing, at: now, backoff: FETCH_AGAIN }
            });
        }
        if let Some(Fetching { assignment, .. }) = self.fetching.take_if(|it| it.missing.is_empty())
        {
            node.deliver(Delivery { assignment, documents: self.documents.clone() });
        }
        if let Some(fetching) = self.fetching.as_mut().filter(|it| self.online && it.at <= now) {
            fetching.at = now + fetching.backoff.wait();
            for digest in fetching.missing.clone() {
                self.send(Up::Fetch { digest, offset: 0 }, effects);
            }
        }
    }

    fn hello(&self, site: Option<Held>) -> Up {
        let resources =
            Resources { cpu: Millicores(4000), memory_bytes: 1 << 30, pods: 110, containers: 110 };
        Up::Hello(Box::new(Hello {
            run: self.run,
            agent_version: env!("CARGO_PKG_VERSION").into(),
            capabilities: [capability::PODS, capability::VOLUMES, capability::CHARTER]
                .map(String::from)
                .into(),
            architecture: "arm64".into(),
            operating_system: "linux".into(),
            os_image: String::new(),
            kernel: String::new(),
            runtime: String::new(),
            capacity: resources,
            allocatable: resources,
            labels: Vec::new(),
            host_address: None,
            peer_port: None,
            ingress_address: None,
            assignment: self.held,
            site,
            keep_alive_seconds: 25,
            last_stop: Cause::new("Unknown", ""),
        }))
    }
}
