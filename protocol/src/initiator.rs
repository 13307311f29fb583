//! A client's side of one MQTT connection: keeps a session with the controller open.
//!
//! Times are durations since any fixed moment, never the wall clock.

use std::time::Duration;

use crate::keys::{PublicKey, SecretKey};
use crate::session::{Handshake, Session, SessionError};
use crate::{Backoff, Down, Frame, Rejection, Up};

/// A roll call ends the wait early, so a long limit costs no time and spares a metered link.
const HANDSHAKE_RETRY: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(600));
/// Anyone on the broker can prompt a handshake, so they are never closer together than this.
const HANDSHAKE_SPACING: Duration = Duration::from_millis(500);
/// Spreads a fleet's answers to a roll call.
const ROLL_CALL_SPREAD_MS: u64 = 2000;

#[derive(Debug, PartialEq, Eq)]
#[allow(clippy::large_enum_variant, reason = "nearly every event is a message, and none is stored")]
pub enum Event {
    /// A new session is open. The controller remembers nothing from an earlier one.
    Established,
    Message(Down),
    /// There is no session now. The initiator keeps trying.
    Rejected(Rejection),
    /// The controller has left the broker. The session may still be good when it returns.
    ControllerGone,
}

enum State {
    Idle,
    Opening(Handshake),
    Open(Session),
}

pub struct Initiator {
    up_topic: String,
    key: SecretKey,
    controller: PublicKey,
    state: State,
    retry: Backoff,
    last_handshake: Option<Duration>,
    /// When to start a handshake or, with a session open, to answer a roll call.
    due: Option<Duration>,
}

impl Initiator {
    pub fn new(up_topic: String, key: SecretKey, controller: PublicKey) -> Self {
        let (state, due) = (State::Idle, Some(Duration::ZERO));
        Self { up_topic, key, controller, state, retry: HANDSHAKE_RETRY, last_handshake: None, due }
    }

    /// When [`Initiator::tick`] next has work.
    pub fn deadline(&self) -> Option<Duration> {
        self.due
    }

    /// The frames to publish now.
    pub fn tick(&mut self, now: Duration, random: u64) -> Result<Vec<Frame>, SessionError> {
        if self.due.is_none_or(|due| due > now) {
            return Ok(Vec::new());
        }
        if let State::Open(session) = &mut self.state {
            self.due = None;
            return session.seal(&Up::Present);
        }
        let id = (random >> 32) as u32;
        let (handshake, frame) = Handshake::start(id, &self.up_topic, &self.key, &self.controller)?;
        self.state = State::Opening(handshake);
        self.last_handshake = Some(now);
        self.due = Some(now + self.retry.jittered(random));
        Ok(vec![frame])
    }

    /// No frames come back while no session is open.
    pub fn seal(&mut self, message: &Up) -> Result<Vec<Frame>, SessionError> {
        match &mut self.state {
            State::Open(session) => session.seal(message),
            State::Idle | State::Opening(_) => Ok(Vec::new()),
        }
    }

    pub fn receive(&mut self, frame: Frame, now: Duration, random: u64) -> Option<Event> {
        match frame {
            Frame::Accept { session, noise } => self.accepted(session, &noise),
            Frame::Sealed { session: id, nonce, ciphertext } => {
                let State::Open(session) = &mut self.state else { return None };
                if session.id() != id {
                    return None;
                }
                let message = session.open(nonce, &ciphertext).ok()??;
                self.retry.reset();
                Some(Event::Message(message))
            }
            Frame::Rejected { session, why } if self.session_id() == Some(session) => {
                if matches!(self.state, State::Open(_)) {
                    self.wake_by(now);
                }
                self.state = State::Idle;
                Some(Event::Rejected(why))
            }
            Frame::RollCall => {
                self.wake_by(now + Duration::from_millis(random % ROLL_CALL_SPREAD_MS));
                None
            }
            Frame::Gone => Some(Event::ControllerGone),
            Frame::Initiate { .. } | Frame::Rejected { .. } => None,
        }
    }

    fn accepted(&mut self, id: u32, noise: &[u8]) -> Option<Event> {
        match std::mem::replace(&mut self.state, State::Idle) {
            State::Opening(handshake) if handshake.id() == id => {
                self.state = State::Open(handshake.finish(noise).ok()?);
                self.due = None;
                Some(Event::Established)
            }
            other => {
                self.state = other;
                None
            }
        }
    }

    fn session_id(&self) -> Option<u32> {
        match &self.state {
            State::Idle => None,
            State::Opening(handshake) => Some(handshake.id()),
            State::Open(session) => Some(session.id()),
        }
    }

    fn wake_by(&mut self, at: Duration) {
        let at = self.last_handshake.map_or(at, |last| at.max(last + HANDSHAKE_SPACING));
        self.due = Some(self.due.map_or(at, |due| due.min(at)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::session::{Accepted, accept};

    const CONTROLLER: SecretKey = SecretKey([2; 32]);

    fn secs(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    fn initiator() -> Initiator {
        Initiator::new("up".into(), SecretKey([1; 32]), CONTROLLER.public().unwrap())
    }

    fn shake(initiator: &mut Initiator, now: Duration, id: u64) -> Accepted {
        let frames = initiator.tick(now, id << 32).unwrap();
        let [Frame::Initiate { session, noise }] = &frames[..] else { panic!("{frames:?}") };
        accept(*session, "up", &CONTROLLER, noise).unwrap()
    }

    #[test]
    fn an_unanswered_handshake_backs_off_until_a_roll_call() {
        let mut initiator = initiator();
        let mut now = Duration::ZERO;
        for id in 0..12 {
            now = initiator.deadline().unwrap();
            shake(&mut initiator, now, id);
        }
        assert_eq!(initiator.deadline(), Some(now + secs(300)));
        assert_eq!(initiator.tick(now + secs(1), 0), Ok(vec![]));
        initiator.receive(Frame::RollCall, now + secs(5), 1000);
        assert_eq!(initiator.deadline(), Some(now + secs(6)));
    }

    #[test]
    fn only_the_latest_handshake_is_accepted() {
        let mut initiator = initiator();
        let stale = shake(&mut initiator, secs(0), 1);
        let fresh = shake(&mut initiator, secs(9), 2);
        assert_eq!(initiator.receive(stale.answer, secs(9), 0), None);
        assert_eq!(initiator.receive(fresh.answer.clone(), secs(9), 0), Some(Event::Established));
        assert_eq!(initiator.receive(fresh.answer, secs(9), 0), None);
        assert_eq!(initiator.deadline(), None);
    }

    #[test]
    fn a_restarted_controller_gets_a_new_handshake() {
        let mut initiator = initiator();
        let mut accepted = shake(&mut initiator, secs(0), 1);
        initiator.receive(accepted.answer, secs(0), 0);

        initiator.receive(Frame::RollCall, secs(60), 0);
        let frames = initiator.tick(secs(60), 0).unwrap();
        let [Frame::Sealed { nonce, ciphertext, .. }] = &frames[..] else { panic!("{frames:?}") };
        assert_eq!(accepted.session.open(*nonce, ciphertext), Ok(Some(Up::Present)));

        let why = Rejection::UnknownSession;
        assert_eq!(initiator.receive(Frame::Rejected { session: 7, why }, secs(60), 0), None);
        let event = initiator.receive(Frame::Rejected { session: 1, why }, secs(60), 0);
        assert_eq!(event, Some(Event::Rejected(why)));
        assert_eq!(initiator.seal(&Up::Present), Ok(vec![]));
        shake(&mut initiator, secs(60), 2);
    }
}
