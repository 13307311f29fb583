//! The controller's side of every sealed session, as a pure state machine.

use std::collections::BTreeMap;
use std::ops::{RangeBounds, RangeInclusive};
use std::sync::Arc;
use std::time::Duration;

use skerry_protocol::keys::PublicKey;
use skerry_protocol::session::{self, Session, SessionError};
use skerry_protocol::{ConnectionId, Down, Frame, Identity, Rejection, Route, Topics, Up};

use super::allowance::Allowance;
use super::keys;
use crate::authority::Authority;
use crate::budget::{Bucket, Rate};
use crate::directory::Directory;

/// A handshake may be a replay, so one that no sealed frame follows is soon forgotten.
const PENDING_FOR: Duration = Duration::from_secs(60);

/// One session, with an identity whose key has been proved.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Peer {
    pub identity: Identity,
    pub connection: ConnectionId,
    pub session: u32,
    pub key: PublicKey,
    /// Of the cluster's keys, which is the one that the client pins.
    pub generation: u32,
}

#[derive(Debug, PartialEq, Eq)]
#[allow(clippy::large_enum_variant, reason = "most steps are messages, and none is kept")]
pub(crate) enum Step {
    /// Publish this to the connection.
    Answer(Frame),
    Message(Peer, Up),
    Closed(Peer),
}

struct Entry {
    peer: Peer,
    session: Session,
    heard: Duration,
    /// The frames that have opened since the last whole message.
    parts: u32,
    /// The last [`Up::Enrol`].
    enrolment: Option<Box<Up>>,
}

impl Entry {
    fn steps(&mut self, authority: &Authority, mut message: Up) -> Vec<Step> {
        // A device on a slow link takes the controller for an earlier one, and asks by its host name.
        match (&message, &self.enrolment) {
            (Up::Enrol { .. }, _) => self.enrolment = Some(message.clone().into()),
            (Up::Join(_), Some(enrolment)) => message = *enrolment.clone(),
            _ => {}
        }
        let answer = match keys::answer(authority, &message) {
            _ if authority.is_retired(self.peer.generation) => {
                keys::answer_retired(authority, &message)
            }
            None => return vec![Step::Message(self.peer.clone(), message)],
            answer => answer,
        };
        let frames = answer.and_then(|answer| self.session.seal(&answer).ok());
        frames.into_iter().flatten().map(Step::Answer).collect()
    }
}

/// A new handshake displaces nothing until it has proved itself.
#[derive(Default)]
struct Slot {
    live: Option<Entry>,
    pending: Option<Entry>,
}

pub(crate) struct Sessions {
    topics: Topics,
    authority: Arc<Authority>,
    directory: Directory,
    slots: BTreeMap<Place, Slot>,
    /// Of nodes and tokens. They outlast sessions, so that a new one gains nothing.
    allowances: BTreeMap<Identity, Allowance>,
    strangers: Bucket,
}

/// For all who are not registered. An outside broker still lets a revoked device publish.
const STRANGERS: Rate = Rate::per_second(100, 2000);

type Place = (Identity, ConnectionId);

fn places(identity: &Identity) -> RangeInclusive<Place> {
    (identity.clone(), ConnectionId(0))..=(identity.clone(), ConnectionId(u64::MAX))
}

/// How many connections an identity may have, and how long a message from it may be.
fn limits(identity: &Identity) -> (usize, usize) {
    match identity {
        // Dead connections linger until their wills come, and there may be a clone.
        Identity::Node(_) => (16, 2 << 20),
        Identity::User(_) => (256, session::MAX_MESSAGE_BYTES),
        // A pallet of devices may be switched on with one token.
        Identity::Joiner(_) => (1024, 0),
    }
}

impl Sessions {
    pub(crate) fn new(topics: Topics, authority: Arc<Authority>, directory: Directory) -> Self {
        let (slots, allowances, strangers) = Default::default();
        Self { topics, authority, directory, slots, allowances, strangers }
    }

    pub(crate) fn receive(
        &mut self,
        identity: Identity,
        connection: ConnectionId,
        frame: Frame,
        now: Duration,
    ) -> Vec<Step> {
        if self.directory.credential(&identity).is_none() {
            if frame != Frame::Gone && !self.strangers.take(STRANGERS, 1, now) {
                return Vec::new();
            }
        } else if !matches!(identity, Identity::User(_)) {
            let allowance = self.allowances.entry(identity.clone()).or_default();
            if !allowance.admits_frame(&identity, &frame, now) {
                return Vec::new();
            }
        }
        let at = (identity, connection);
        let unknown =
            |session| Step::Answer(Frame::Rejected { session, why: Rejection::UnknownSession });
        match frame {
            Frame::Initiate { session, noise } => match self.initiate(at, session, &noise, now) {
                Ok(answer) => answer.map(Step::Answer).into_iter().collect(),
                Err(why) => vec![Step::Answer(Frame::Rejected { session, why })],
            },
            Frame::Sealed { session, nonce, ciphertext } => self
                .open(&at, session, nonce, &ciphertext, now)
                .unwrap_or_else(|| vec![unknown(session)]),
            // If the will is false, or fired late, the answer makes the client open a new session.
            Frame::Gone => match self.slots.remove(&at).and_then(|slot| slot.live) {
                Some(Entry { peer, .. }) => vec![unknown(peer.session), Step::Closed(peer)],
                None => Vec::new(),
            },
            Frame::Accept { .. } | Frame::Rejected { .. } | Frame::RollCall => Vec::new(),
        }
    }

    fn initiate(
        &mut self,
        at: Place,
        id: u32,
        noise: &[u8],
        now: Duration,
    ) -> Result<Option<Frame>, Rejection> {
        let (identity, connection) = at.clone();
        self.directory.credential(&identity).ok_or(Rejection::UnknownKey)?;
        let (max_connections, max_message) = limits(&identity);
        match self.slots.get(&at) {
            Some(slot)
                if slot.live.iter().chain(&slot.pending).any(|entry| entry.peer.session == id) =>
            {
                return Ok(None);
            }
            Some(_) => {}
            None => (self.make_room(&identity, now) < max_connections)
                .then_some(())
                .ok_or(Rejection::Busy)?,
        }
        let topic = self.topics.topic(&Route::Up(identity.clone(), connection));
        let (mut accepted, generation) =
            self.authority.accept(id, &topic, noise).ok_or(Rejection::WrongController)?;
        if !self.directory.accepts(&identity, &accepted.peer) {
            return Err(Rejection::UnknownKey);
        }
        accepted.session.limit_incoming(max_message);
        let peer = Peer { identity, connection, session: id, key: accepted.peer, generation };
        self.slots.entry(at).or_default().pending =
            Some(Entry { peer, session: accepted.session, heard: now, parts: 0, enrolment: None });
        Ok(Some(accepted.answer))
    }

    /// Forgets the identity's stale handshakes, and counts its connections.
    fn make_room(&mut self, identity: &Identity, now: Duration) -> usize {
        let stale = |slot: &Slot| {
            slot.live.is_none()
                && slot.pending.as_ref().is_none_or(|entry| entry.heard + PENDING_FOR <= now)
        };
        self.slots.extract_if(places(identity), |_, slot| stale(slot)).for_each(drop);
        self.slots.range(places(identity)).count()
    }

    /// `None` for a session that is not known, or whose key no longer is.
    fn open(
        &mut self,
        at: &Place,
        id: u32,
        nonce: u64,
        ciphertext: &[u8],
        now: Duration,
    ) -> Option<Vec<Step>> {
        let slot = self.slots.get_mut(at)?;
        let is_proved = slot.live.as_ref().is_some_and(|entry| entry.peer.session == id);
        let entry =
            slot.live.iter_mut().chain(&mut slot.pending).find(|entry| entry.peer.session == id)?;
        if !self.directory.accepts(&at.0, &entry.peer.key) {
            return None;
        }
        let message: Option<Up> = match entry.session.open(nonce, ciphertext) {
            Ok(message) => message,
            // The handshake was a replay, and has the number of a session that the client still believes in.
            Err(SessionError::Forged) if !is_proved => return None,
            Err(SessionError::Forged | SessionError::Replayed) => return Some(Vec::new()),
            Err(error) => {
                tracing::debug!(from = %at.0, "ignored a message: {error}");
                None
            }
        };
        (entry.heard, entry.parts) = (now, entry.parts.saturating_add(1));
        let message = message.and_then(|mut message| {
            let parts = std::mem::take(&mut entry.parts);
            let allowance = self.allowances.get_mut(&at.0);
            allowance.is_none_or(|it| it.admits(&at.0, &mut message, parts, now)).then_some(message)
        });
        let steps = message.map(|message| entry.steps(&self.authority, message));
        let replaced = slot
            .pending
            .take_if(|entry| entry.peer.session == id)
            .and_then(|proved| slot.live.replace(proved));
        // The message comes first, so that a node's hello moves its link over with no NotReady between.
        let closed = replaced.map(|entry| Step::Closed(entry.peer));
        Some(steps.into_iter().flatten().chain(closed).collect())
    }

    /// No frames come back for a session that has ended, or whose keys no longer hold.
    pub(crate) fn seal(&mut self, peer: &Peer, message: &Down) -> Result<Vec<Frame>, SessionError> {
        let slot = self.slots.get_mut(&(peer.identity.clone(), peer.connection));
        slot.filter(|_| self.directory.accepts(&peer.identity, &peer.key))
            .filter(|_| !self.authority.is_retired(peer.generation))
            .and_then(|slot| slot.live.as_mut())
            .filter(|entry| entry.peer == *peer)
            .map_or(Ok(Vec::new()), |entry| entry.session.seal(message))
    }

    pub(crate) fn is_live(&self, peer: &Peer) -> bool {
        self.slots
            .get(&(peer.identity.clone(), peer.connection))
            .and_then(|slot| slot.live.as_ref())
            .is_some_and(|entry| entry.peer == *peer)
    }

    /// Ends the sessions that have sent nothing since `time`, as after a roll call.
    pub(crate) fn close_silent_since(&mut self, time: Duration) -> Vec<Peer> {
        let is_silent =
            |slot: &Slot| slot.live.iter().chain(&slot.pending).all(|entry| entry.heard < time);
        close(&mut self.slots, .., is_silent)
    }

    /// Ends the identity's sessions whose key is no longer its own.
    pub(crate) fn close_revoked(&mut self, identity: &Identity) -> Vec<Peer> {
        if self.directory.credential(identity).is_none() {
            self.allowances.remove(identity);
        }
        let is_revoked = |entry: &Entry| !self.directory.accepts(identity, &entry.peer.key);
        let is_over = |slot: &Slot| slot.live.iter().chain(&slot.pending).take(1).all(is_revoked);
        close(&mut self.slots, places(identity), is_over)
    }

    pub(crate) fn close_retired(&mut self) -> Vec<Peer> {
        let is_retired = |entry: &Entry| self.authority.is_retired(entry.peer.generation);
        close(&mut self.slots, .., |slot| slot.live.as_ref().is_some_and(is_retired))
    }
}

fn close(
    slots: &mut BTreeMap<Place, Slot>,
    among: impl RangeBounds<Place>,
    is_over: impl Fn(&Slot) -> bool,
) -> Vec<Peer> {
    let over = slots.extract_if(among, |_, slot| is_over(slot));
    over.filter_map(|(_, slot)| Some(slot.live?.peer)).collect()
}

#[cfg(test)]
mod tests;
