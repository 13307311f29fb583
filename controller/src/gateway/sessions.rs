//! The controller's side of every sealed session, as a pure state machine.

use std::collections::BTreeMap;
use std::time::Duration;

use skerry_protocol::keys::{PublicKey, SecretKey};
use skerry_protocol::session::{self, Session, SessionError};
use skerry_protocol::{ConnectionId, Down, Frame, Identity, Rejection, Route, Topics, Up};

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
}

/// A new handshake displaces nothing until it has proved itself.
#[derive(Default)]
struct Slot {
    live: Option<Entry>,
    pending: Option<Entry>,
}

pub(crate) struct Sessions {
    topics: Topics,
    key: SecretKey,
    directory: Directory,
    slots: BTreeMap<(Identity, ConnectionId), Slot>,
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
    pub(crate) fn new(topics: Topics, key: SecretKey, directory: Directory) -> Self {
        Self { topics, key, directory, slots: BTreeMap::new() }
    }

    pub(crate) fn receive(
        &mut self,
        identity: Identity,
        connection: ConnectionId,
        frame: Frame,
        now: Duration,
    ) -> Vec<Step> {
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
        at: (Identity, ConnectionId),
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
        let mut accepted = session::accept(id, &topic, &self.key, noise)
            .map_err(|_| Rejection::WrongController)?;
        if !self.directory.accepts(&identity, &accepted.peer) {
            return Err(Rejection::UnknownKey);
        }
        accepted.session.limit_incoming(max_message);
        let peer = Peer { identity, connection, session: id, key: accepted.peer };
        self.slots.entry(at).or_default().pending =
            Some(Entry { peer, session: accepted.session, heard: now });
        Ok(Some(accepted.answer))
    }

    /// Forgets the identity's stale handshakes, and counts its connections.
    fn make_room(&mut self, identity: &Identity, now: Duration) -> usize {
        let own = (identity.clone(), ConnectionId(0))..=(identity.clone(), ConnectionId(u64::MAX));
        let stale = |slot: &Slot| {
            slot.live.is_none()
                && slot.pending.as_ref().is_none_or(|entry| entry.heard + PENDING_FOR <= now)
        };
        self.slots.extract_if(own.clone(), |_, slot| stale(slot)).for_each(drop);
        self.slots.range(own).count()
    }

    /// `None` for a session that is not known, or whose key no longer is.
    fn open(
        &mut self,
        at: &(Identity, ConnectionId),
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
        let message = match entry.session.open(nonce, ciphertext) {
            Ok(message) => message.map(|message| Step::Message(entry.peer.clone(), message)),
            // The handshake was a replay, and has the number of a session that the client still believes in.
            Err(SessionError::Forged) if !is_proved => return None,
            Err(SessionError::Forged | SessionError::Replayed) => return Some(Vec::new()),
            Err(error) => {
                tracing::debug!(from = %at.0, "ignored a message: {error}");
                None
            }
        };
        entry.heard = now;
        let replaced = slot
            .pending
            .take_if(|entry| entry.peer.session == id)
            .and_then(|proved| slot.live.replace(proved));
        // The message comes first, so that a node's hello moves its link over with no NotReady between.
        Some(message.into_iter().chain(replaced.map(|entry| Step::Closed(entry.peer))).collect())
    }

    /// No frames come back for a session that has ended, or whose key has been replaced.
    pub(crate) fn seal(&mut self, peer: &Peer, message: &Down) -> Result<Vec<Frame>, SessionError> {
        let slot = self.slots.get_mut(&(peer.identity.clone(), peer.connection));
        slot.filter(|_| self.directory.accepts(&peer.identity, &peer.key))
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
        let silent = self.slots.extract_if(.., |_, slot| {
            slot.live.iter().chain(&slot.pending).all(|entry| entry.heard < time)
        });
        silent.filter_map(|(_, slot)| Some(slot.live?.peer)).collect()
    }
}

#[cfg(test)]
mod tests {
    use skerry_protocol::Digest;
    use skerry_protocol::session::Handshake;

    use super::*;
    use crate::directory::Credential;

    const CONTROLLER: SecretKey = SecretKey([1; 32]);
    const DEVICE: SecretKey = SecretKey([2; 32]);

    struct Bench(Sessions);

    impl Bench {
        fn new() -> Self {
            let bench = Self(Sessions::new(
                Topics::new(&"c".parse().unwrap()),
                CONTROLLER,
                Directory::default(),
            ));
            bench.register(&DEVICE);
            bench
        }

        fn register(&self, key: &SecretKey) {
            self.0.directory.insert(
                node(),
                Credential::Keys { session: key.public().unwrap(), certificate: Digest::of(b"") },
            );
        }

        fn send(&mut self, connection: u64, frame: Frame) -> Vec<Step> {
            self.0.receive(node(), ConnectionId(connection), frame, Duration::ZERO)
        }

        fn initiate(&self, connection: u64, id: u32, key: &SecretKey) -> (Handshake, Frame) {
            let topic = self.0.topics.topic(&Route::Up(node(), ConnectionId(connection)));
            Handshake::start(id, &topic, key, &CONTROLLER.public().unwrap()).unwrap()
        }

        /// An open session, and the handshake frame that a broker could have recorded.
        fn open(&mut self, connection: u64, id: u32) -> (Session, Frame) {
            let (handshake, initiate) = self.initiate(connection, id, &DEVICE);
            let steps = self.send(connection, initiate.clone());
            let [Step::Answer(Frame::Accept { noise, .. })] = &steps[..] else {
                panic!("{steps:?}")
            };
            (handshake.finish(noise).unwrap(), initiate)
        }

        fn speak(&mut self, connection: u64, session: &mut Session) -> Vec<Step> {
            self.send(connection, session.seal(&Up::Present).unwrap().remove(0))
        }
    }

    fn node() -> Identity {
        "node_pi".parse().unwrap()
    }

    fn rejected(session: u32, why: Rejection) -> Step {
        Step::Answer(Frame::Rejected { session, why })
    }

    #[test]
    fn only_the_registered_key_speaks_for_an_identity() {
        let mut bench = Bench::new();
        let stranger = SecretKey([3; 32]);
        assert_eq!(
            bench.send(1, bench.initiate(1, 7, &stranger).1),
            [rejected(7, Rejection::UnknownKey)]
        );
        let (mut session, _) = bench.open(1, 8);
        assert!(matches!(bench.speak(1, &mut session)[..], [Step::Message(_, Up::Present)]));
        bench.register(&stranger);
        assert_eq!(bench.speak(1, &mut session), [rejected(8, Rejection::UnknownSession)]);
    }

    #[test]
    fn a_replayed_handshake_does_not_disturb_the_live_session() {
        let mut bench = Bench::new();
        let (mut first, recorded) = bench.open(1, 1);
        let old_message = first.seal(&Up::Present).unwrap().remove(0);
        bench.send(1, old_message.clone());
        let (mut second, _) = bench.open(1, 2);
        assert!(
            matches!(&bench.speak(1, &mut second)[..], [Step::Message(..), Step::Closed(peer)] if peer.session == 1)
        );

        bench.send(1, recorded);
        assert_eq!(bench.send(1, old_message), [rejected(1, Rejection::UnknownSession)]);
        assert!(matches!(bench.speak(1, &mut second)[..], [Step::Message(..)]));
    }

    #[test]
    fn a_client_learns_of_a_false_will_even_behind_a_replay_of_its_handshake() {
        let mut bench = Bench::new();
        let (mut session, recorded) = bench.open(1, 1);
        bench.speak(1, &mut session);
        bench.send(1, Frame::Gone);
        bench.send(1, recorded);
        assert_eq!(bench.speak(1, &mut session), [rejected(1, Rejection::UnknownSession)]);
    }

    #[test]
    fn a_will_ends_only_its_own_connection() {
        let mut bench = Bench::new();
        let ((mut old, _), (mut new, _)) = (bench.open(1, 1), bench.open(2, 2));
        bench.speak(1, &mut old);
        bench.speak(2, &mut new);
        assert!(
            matches!(&bench.send(1, Frame::Gone)[..], [Step::Answer(_), Step::Closed(peer)] if peer.connection == ConnectionId(1))
        );
        assert!(matches!(bench.speak(2, &mut new)[..], [Step::Message(..)]));
    }

    #[test]
    fn an_identity_has_a_bounded_number_of_connections() {
        let mut bench = Bench::new();
        for connection in 0..16 {
            bench.open(connection, 1);
        }
        let (_, one_more) = bench.initiate(16, 1, &DEVICE);
        assert_eq!(bench.send(16, one_more.clone()), [rejected(1, Rejection::Busy)]);
        assert!(matches!(
            bench.0.receive(node(), ConnectionId(16), one_more, PENDING_FOR)[..],
            [Step::Answer(Frame::Accept { .. })]
        ));
    }
}
