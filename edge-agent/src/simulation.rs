//! The agent's decisions without its I/O, for the simulator in `tests`.
//!
//! The link, the node and a pod's supervisor are asynchronous shells around pure parts. Beside each
//! is a module `simulation`, which drives the same parts in the same order, in virtual time.

use std::net::Ipv4Addr;
use std::time::Duration;

use skerry_protocol::assignment::Data;
use skerry_protocol::enrol::Cluster;
use skerry_protocol::keys::SecretKey;
use skerry_protocol::pod::Source;
use skerry_protocol::{ConnectionId, Digest, Frame, NodeName, PodUid, Up, Version};

use crate::ledger::Ledger;
use crate::link::simulation::Link;
pub use crate::link::state::{Input as LinkInput, LinkState, Output as LinkOutput};
use crate::node::simulation::Node;
use crate::planner::Readiness;
pub use crate::planner::standby::Sight;

/// What the cache holds.
pub type Rows = std::collections::BTreeMap<String, bytes::Bytes>;

#[derive(Debug, Clone)]
pub struct Member {
    pub name: NodeName,
    pub key: SecretKey,
    pub cluster: Cluster,
}

/// What an agent would find in its cache.
#[derive(Debug)]
pub struct Persisted {
    pub version: Option<Version>,
    pub ended: Vec<PodUid>,
    pub is_held: bool,
    pub plan: Option<skerry_protocol::site::Plan>,
}

impl Member {
    fn ledger(&self, rows: &Rows) -> Ledger {
        Ledger::from_rows(rows, &self.cluster.signing_key, &self.name)
    }

    pub fn read(&self, rows: &Rows) -> Persisted {
        let ledger = self.ledger(rows);
        let ended = ledger.outcomes.iter().filter(|(_, outcome)| outcome.verdict.is_some());
        Persisted {
            version: ledger.assignment.as_ref().map(|assignment| assignment.held.version),
            is_held: ledger.is_held,
            ended: ended.map(|(uid, _)| *uid).collect(),
            plan: ledger.site.as_ref().map(|site| site.content.plan.clone()),
        }
    }
}

#[derive(Debug)]
pub enum Input {
    Connected(ConnectionId),
    Disconnected,
    Frame(Frame),
    Written,
    /// The image is not on the disk, and is being fetched.
    Absent(Digest),
    Ready(Digest),
    /// The pod's one container runs, and is ready.
    Started(PodUid),
    Exited(PodUid, i32),
    /// A person holds the updates, or releases them.
    Hold(bool),
}

#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "each is carried out at once")]
pub enum Effect {
    Connect,
    HangUp,
    /// `message` is what the frames hold, unless they are a handshake.
    Publish {
        frames: Vec<Frame>,
        message: Option<Up>,
    },
    /// The node does nothing else until [`Input::Written`].
    Write(Rows),
    Prepare(Digest),
    Abandon(Digest),
    Start(PodUid),
    Stop {
        pod: PodUid,
        by: Duration,
    },
}

impl Effect {
    pub fn summary(&self) -> &'static str {
        match self {
            Self::Connect | Self::HangUp => "reconnects",
            Self::Publish { .. } => "sends a message",
            Self::Write(_) => "commits",
            Self::Prepare(_) | Self::Abandon(_) => "works on an image",
            Self::Start(_) | Self::Stop { .. } => "starts or stops a pod",
        }
    }
}

/// One run of an agent. Its times count from its boot.
pub struct Agent {
    link: Link,
    node: Node,
    /// Something has come in since the last poll.
    woken: bool,
}

impl Agent {
    pub fn boot(member: &Member, rows: &Rows, seed: u64) -> Self {
        let ledger = member.ledger(rows);
        let link = Link::new(member.clone(), &ledger, seed);
        Self { link, node: Node::new(ledger, rows.clone()), woken: true }
    }

    pub fn handle(&mut self, input: Input, now: Duration) {
        self.woken = true;
        match input {
            Input::Connected(_) | Input::Disconnected | Input::Frame(_) => self.link.queue(input),
            Input::Hold(is_held) => self.node.hold(is_held),
            Input::Written => self.node.written(),
            Input::Absent(image) => self.node.image(image, Readiness::Absent),
            Input::Ready(image) => self.node.image(image, Readiness::Ready),
            Input::Started(pod) => self.node.container(pod, None, now),
            Input::Exited(pod, code) => self.node.container(pod, Some(code), now),
        }
    }

    /// When [`Agent::poll`] next has work.
    pub fn deadline(&self) -> Option<Duration> {
        let woken = self.woken.then_some(Duration::ZERO);
        [woken, self.node.deadline(), self.link.deadline(&self.node)].into_iter().flatten().min()
    }

    pub fn poll(&mut self, now: Duration) -> Vec<Effect> {
        let mut effects = Vec::new();
        self.woken = false;
        self.node.poll(now, &mut effects);
        self.link.poll(&mut self.node, now, &mut effects);
        effects
    }

    /// Shows it the pods on the LAN that it watches. Returns whether any looks different.
    pub fn look(&mut self, look: impl Fn(Ipv4Addr) -> Sight) -> bool {
        self.node.look(look)
    }

    /// What it would tell its peers of a pod.
    pub fn is_ready_at(&self, pod: Ipv4Addr) -> bool {
        self.node.is_ready_at(pod)
    }

    /// The controller has welcomed it in the session that it has now.
    pub fn is_online(&self) -> bool {
        self.link.is_online()
    }

    /// What a pod reads of a ConfigMap or the like.
    pub fn data(&self, pod: PodUid, source: &Source) -> Option<&Data> {
        self.node.pod(pod)?.source(source)
    }
}
