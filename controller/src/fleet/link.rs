//! One node's live session, as a pure state machine: what it was sent, what it has acknowledged, and
//! when to send again or give up.

use std::collections::BTreeMap;
use std::time::Duration;

use skerry_protocol::status::{Moment, NodeStatus};
use skerry_protocol::{Backoff, Digest, Down, Held, Hello, PodUid, Version};

use super::assignment::Contents;
use super::orders::Briefing;
use crate::gateway::{Peer, SILENCE};

const RESEND: Backoff = Backoff::new(Duration::from_secs(3), Duration::from_secs(120));

/// The latest of one kind of document. An earlier one is never sent again.
#[derive(Debug, Default)]
pub(super) struct Delivery {
    held: Option<Held>,
    /// The version in the node's last status.
    reached: Option<Version>,
    unacknowledged: Option<Resend>,
}

#[derive(Debug)]
struct Resend {
    message: Down,
    at: Duration,
    backoff: Backoff,
}

impl Delivery {
    /// Queues the document, unless the node has or is being sent the same content.
    pub(super) fn offer(&mut self, held: Held, now: Duration, sign: impl FnOnce() -> Down) {
        if self.held.is_none_or(|current| current.content != held.content) {
            self.held = Some(held);
            self.unacknowledged = Some(Resend { message: sign(), at: now, backoff: RESEND });
        }
    }

    /// The node has none, and none is on its way.
    pub(super) fn is_lost(&self) -> bool {
        self.held.is_none()
    }

    /// The node's last status describes the current document.
    pub(super) fn is_reached(&self) -> bool {
        self.reached.is_some() && self.reached == self.held.map(|held| held.version)
    }

    fn acknowledge(&mut self, version: Option<Version>) {
        self.reached = version;
        if self.is_reached() {
            self.unacknowledged = None;
        } else if self.unacknowledged.is_none() {
            // The node has lost what it had, so the next offer goes out whatever its content.
            self.held = None;
        }
    }

    fn due(&mut self, now: Duration) -> Option<Down> {
        let resend = self.unacknowledged.as_mut().filter(|resend| resend.at <= now)?;
        resend.at = now + resend.backoff.wait();
        Some(resend.message.clone())
    }
}

#[derive(Debug)]
pub(super) struct Link {
    pub peer: Peer,
    pub run: u64,
    pub assignment: Delivery,
    pub site: Delivery,
    /// What the current assignment lets the node fetch.
    pub contents: Contents,
    /// The pods of the last status, each with a digest of what was said of it.
    pub reported: BTreeMap<PodUid, Digest>,
    /// A second session with the same key, waiting to learn whether this one still answers.
    pub challenger: Option<Challenger>,
    pub briefing: Option<Briefing>,
    /// It has been sent the time of day.
    pub knows_time: bool,
    /// When the node last sent anything.
    pub heard: Duration,
    /// The assignment and the device's own time in its last status.
    pub last_status: Option<(Option<Version>, Moment)>,
    sequence: Option<u64>,
    /// Since when an answer has been owed.
    asked: Option<Duration>,
}

#[derive(Debug)]
pub(super) struct Challenger {
    pub peer: Peer,
    pub hello: Hello,
    pub wins_at: Duration,
}

impl Link {
    /// Nothing of an earlier session can still arrive, so what the hello lists is what the node has.
    pub(super) fn new(peer: Peer, hello: &Hello, now: Duration) -> Self {
        let holding = |held| Delivery { held, ..Delivery::default() };
        Self {
            peer,
            run: hello.run,
            assignment: holding(hello.assignment),
            site: holding(hello.site),
            contents: Contents::default(),
            reported: BTreeMap::new(),
            challenger: None,
            briefing: None,
            knows_time: false,
            heard: now,
            last_status: None,
            sequence: None,
            asked: None,
        }
    }

    /// Any sealed message shows that the node is there.
    pub(super) fn hear(&mut self, now: Duration) {
        (self.asked, self.heard) = (None, now);
    }

    pub(super) fn call(&mut self, now: Duration) {
        self.asked = Some(now);
    }

    /// Has the site sent again, which is the cheapest thing that a node answers with its status.
    pub(super) fn ask_for_status(&mut self) {
        self.site.held = None;
    }

    /// False for a status that a later one has overtaken.
    pub(super) fn accept(&mut self, status: &NodeStatus) -> bool {
        if self.sequence.is_some_and(|latest| status.sequence < latest) {
            return false;
        }
        self.sequence = Some(status.sequence);
        self.last_status = Some((status.assignment, status.now));
        self.assignment.acknowledge(status.assignment);
        self.site.acknowledge(status.site);
        true
    }

    /// What to send now. Services go first, so that a new pod can resolve them when it starts.
    pub(super) fn due(&mut self, now: Duration) -> Vec<Down> {
        let messages: Vec<Down> =
            self.site.due(now).into_iter().chain(self.assignment.due(now)).collect();
        if !messages.is_empty() {
            self.asked.get_or_insert(now);
        }
        messages
    }

    pub(super) fn is_silent(&self, now: Duration) -> bool {
        self.asked.is_some_and(|since| now >= since + SILENCE)
    }

    pub(super) fn deadline(&self, now: Duration) -> Option<Duration> {
        let resends = [&self.assignment, &self.site]
            .into_iter()
            .filter_map(|delivery| Some(delivery.unacknowledged.as_ref()?.at));
        let silence = self.asked.map(|since| since + SILENCE).filter(|at| *at > now);
        resends
            .chain(silence)
            .chain(self.challenger.as_ref().map(|challenger| challenger.wins_at))
            .min()
    }
}
