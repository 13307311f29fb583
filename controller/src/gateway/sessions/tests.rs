use skerry_protocol::Digest;
use skerry_protocol::keys::SecretKey;
use skerry_protocol::session::Handshake;

use super::*;
use crate::authority::Change;
use crate::directory::Credential;

const DEVICE: SecretKey = SecretKey([2; 32]);

struct Bench(Sessions, tempfile::TempDir);

impl Bench {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let authority = Arc::new(Authority::open(&dir.path().join("keys"), true).unwrap());
        let topics = Topics::new(&authority.cluster.name);
        let bench = Self(Sessions::new(topics, authority, Directory::default()), dir);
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
        Handshake::start(id, &topic, key, &self.0.authority.cluster.session_key).unwrap()
    }

    /// An open session, and the handshake frame that a broker could have recorded.
    fn open(&mut self, connection: u64, id: u32) -> (Session, Frame) {
        let (handshake, initiate) = self.initiate(connection, id, &DEVICE);
        let steps = self.send(connection, initiate.clone());
        let [Step::Answer(Frame::Accept { noise, .. })] = &steps[..] else { panic!("{steps:?}") };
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

#[test]
fn a_revocation_ends_a_session_that_says_nothing() {
    let mut bench = Bench::new();
    let (mut session, _) = bench.open(1, 1);
    bench.speak(1, &mut session);
    assert_eq!(bench.0.close_revoked(&node()), []);
    bench.0.directory.remove(&node());
    assert_eq!(bench.0.close_revoked(&node()).len(), 1);
    assert!(bench.0.slots.is_empty() && bench.0.allowances.is_empty());
}

#[test]
fn a_session_under_retired_keys_learns_the_new_ones_and_nothing_else() {
    let mut bench = Bench::new();
    let (authority, path) = (bench.0.authority.clone(), bench.1.path().join("keys"));
    authority.change(&path, Change::Rotate).unwrap();
    let (mut session, _) = bench.open(1, 1);
    let steps = bench.speak(1, &mut session);
    let [Step::Message(peer, _)] = &steps[..] else { panic!("{steps:?}") };
    assert_eq!((peer.generation, bench.0.close_retired()), (1, vec![]));

    authority.change(&path, Change::Retire).unwrap();
    assert_eq!(bench.0.seal(peer, &Down::Ping), Ok(vec![]));
    assert_eq!(bench.0.close_retired(), std::slice::from_ref(peer));
    let (mut session, _) = bench.open(1, 2);
    assert_eq!(bench.speak(1, &mut session), []);
    let ask = session.seal(&Up::AskKeys { held: Digest::of(b"") }).unwrap().remove(0);
    let steps = bench.send(1, ask);
    let [Step::Answer(Frame::Sealed { nonce, ciphertext, .. })] = &steps[..] else {
        panic!("{steps:?}")
    };
    assert_eq!(session.open(*nonce, ciphertext), Ok(Some(Down::Keys(authority.public_keys()))));
}

#[test]
fn handshakes_past_a_nodes_allowance_cost_nothing() {
    let mut bench = Bench::new();
    let answered =
        (0..300).filter(|id| !bench.send(1, bench.initiate(1, *id, &DEVICE).1).is_empty());
    assert_eq!(answered.count(), 100);
}
