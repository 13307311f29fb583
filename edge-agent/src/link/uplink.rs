//! Fetches from the controller and asks it for relays, through whichever session is open.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, Weak};
use std::time::Duration;

use skerry_io::{Duplex, Sender, Streams};
use skerry_protocol::keys::VerifyingKey;
use skerry_protocol::lending::Lenders;
use skerry_protocol::parcel::{Answer, Offer, Parcel, Want};
use skerry_protocol::stream::StreamId;
use skerry_protocol::tunnel::Dial;
use skerry_protocol::{Backoff, Digest, Down, Up};
use tokio::sync::{broadcast, watch};
use tokio::time::{Instant, sleep};

use super::window::Window;
use crate::clock::Clock;
use skerry_io::lock;

/// Answers that wait for the slowest download: the full windows of all that run at once. One that
/// is dropped is asked for again.
const ANSWERS: usize = 128;
/// The controller may take minutes to compile, and sends its offer unasked when it has.
const ASK_AGAIN: Backoff = Backoff::new(Duration::from_secs(3), Duration::from_secs(120));

/// A session in which the controller has welcomed this node.
#[derive(Clone)]
pub(super) struct Session {
    pub(super) sender: Sender,
    pub(super) compiles: bool,
    /// The controller lists [`skerry_protocol::capability::CHARTER`].
    pub(super) has_charters: bool,
    pub(super) streams: Weak<Streams>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum FetchError {
    #[error("the controller does not have it ready")]
    Missing,
    #[error("the link to the controller was interrupted")]
    Interrupted,
}

pub(crate) struct Uplink {
    clock: Clock,
    session: watch::Sender<Option<Session>>,
    answers: broadcast::Sender<Down>,
    relays: AtomicU64,
    signers: Mutex<Vec<VerifyingKey>>,
}

impl Uplink {
    pub(crate) fn new(clock: Clock) -> Self {
        Self {
            clock,
            session: watch::Sender::new(None),
            answers: broadcast::Sender::new(ANSWERS),
            relays: 0.into(),
            signers: Mutex::default(),
        }
    }

    /// The key before it still counts, for a download that began before a rotation.
    pub(crate) fn trust(&self, key: VerifyingKey) {
        let mut signers = lock(&self.signers);
        signers.insert(0, key);
        signers.dedup();
        signers.truncate(2);
    }

    /// Of the seals on compiled code, and of tickets.
    pub(crate) fn signers(&self) -> Vec<VerifyingKey> {
        lock(&self.signers).clone()
    }

    pub(super) fn set_session(&self, session: Option<Session>) {
        self.session.send_if_modified(|current| {
            let was_open = std::mem::replace(current, session).is_some();
            was_open || current.is_some()
        });
    }

    pub(super) fn deliver(&self, answer: Down) {
        // Nobody listens when the answer is a late one.
        let _ = self.answers.send(answer);
    }

    pub(crate) fn is_online(&self) -> bool {
        self.session.borrow().is_some()
    }

    /// Whether a controller is there now that compiles for nodes.
    pub(crate) fn compiles(&self) -> bool {
        self.session.borrow().as_ref().is_some_and(|session| session.compiles)
    }

    pub(super) fn has_charters(&self) -> bool {
        self.session.borrow().as_ref().is_some_and(|session| session.has_charters)
    }

    pub(crate) async fn online(&self) {
        // The sender lives in `self`, so this and the waits below cannot fail.
        let _ = self.session.subscribe().wait_for(Option::is_some).await;
    }

    /// Resolves when a session opens that is not the present one.
    pub(crate) async fn next_session(&self) {
        let _ = self.session.subscribe().changed().await;
        self.online().await;
    }

    /// Resolves once there has been no session for this long.
    pub(crate) async fn offline_for(&self, time: Duration) {
        loop {
            let _ = self.session.subscribe().wait_for(Option::is_none).await;
            if tokio::time::timeout(time, self.online()).await.is_err() {
                return;
            }
        }
    }

    pub(crate) fn send(&self, message: &Up) {
        if let Some(session) = &*self.session.borrow() {
            // A message that is not sent is a lost one, and is sent again.
            let _ = session.sender.send(message);
        }
    }

    /// This end of a new relayed tunnel, and how to ask for it. `None` without a controller.
    pub(crate) fn relay(&self, dial: Dial) -> Option<(Duplex, impl Fn() + use<>)> {
        let session = self.session.borrow().clone();
        let Session { sender, streams, .. } =
            session.filter(|it| !it.sender.controller_is_gone())?;
        let id = StreamId::of_client(self.relays.fetch_add(1, Relaxed));
        Some((streams.upgrade()?.dial(id), move || drop(sender.send(&Up::Relay { id, dial }))))
    }

    /// Asks until the controller offers a parcel, or says why it cannot.
    pub(crate) async fn offer(&self, want: &Want) -> Result<Parcel, String> {
        let ask = || {
            self.send(&Up::Want(want.clone()));
            None
        };
        let heed = |answer| match answer {
            Down::Offer(Offer { want: theirs, answer }) if theirs == *want => match answer {
                Answer::Ready(parcel) => Some(Ok(parcel)),
                Answer::Unavailable(why) => Some(Err(why)),
                Answer::Preparing => None,
            },
            _ => None,
        };
        self.inquire(ask, heed).await
    }

    /// `None` if the controller will not say who may lend the image.
    pub(crate) async fn lenders(&self, image: Digest) -> Option<Lenders> {
        let ask = || match self.has_charters() {
            true => {
                self.send(&Up::Seek { image });
                None
            }
            false => Some(None),
        };
        let heed = |answer| match answer {
            Down::Lenders(lenders) if lenders.image == image => Some(Some(lenders)),
            Down::Missing { digest } if digest == image => Some(None),
            _ => None,
        };
        self.inquire(ask, heed).await
    }

    /// Asks again and again while there is a session, until either function has a result.
    async fn inquire<T>(&self, ask: impl Fn() -> Option<T>, heed: impl Fn(Down) -> Option<T>) -> T {
        let (mut answers, mut again) = (self.answers.subscribe(), ASK_AGAIN);
        let mut session = self.session.subscribe();
        let mut timer = std::pin::pin!(sleep(Duration::ZERO));
        loop {
            let is_online = session.borrow().is_some();
            let result = tokio::select! {
                _ = session.changed() => {
                    again.reset();
                    timer.as_mut().reset(Instant::now());
                    None
                }
                () = &mut timer, if is_online => {
                    timer.as_mut().reset(Instant::now() + again.wait());
                    ask()
                }
                answer = answers.recv() => answer.ok().and_then(&heed),
            };
            if let Some(result) = result {
                return result;
            }
        }
    }

    /// Starts to fetch a document or a parcel, from the offset `from`.
    pub(crate) fn download(&self, digest: Digest, from: u64, total: Option<u64>) -> Download<'_> {
        Download {
            uplink: self,
            digest,
            window: Window::new(from, total, self.clock.now()),
            session: self.session.subscribe(),
            answers: self.answers.subscribe(),
        }
    }
}

pub(crate) struct Download<'a> {
    uplink: &'a Uplink,
    digest: Digest,
    window: Window,
    session: watch::Receiver<Option<Session>>,
    answers: broadcast::Receiver<Down>,
}

impl Download<'_> {
    /// The next bytes, or `None` at the end. After [`FetchError::Interrupted`] it may be called
    /// again, and goes on where it was.
    pub(crate) async fn next(&mut self) -> Result<Option<Vec<u8>>, FetchError> {
        let (clock, digest) = (self.uplink.clock, self.digest);
        while !self.window.is_complete() {
            let is_online = self.uplink.is_online();
            if is_online {
                for offset in self.window.requests(clock.now()) {
                    self.uplink.send(&Up::Fetch { digest, offset });
                }
            }
            tokio::select! {
                biased;
                answer = self.answers.recv() => match answer {
                    Ok(Down::Chunk { digest: of, offset, total, bytes }) if of == digest => {
                        let run = self.window.receive(offset, total, bytes, clock.now());
                        if !run.is_empty() {
                            return Ok(Some(run));
                        }
                    }
                    Ok(Down::Missing { digest: of }) if of == digest => return Err(FetchError::Missing),
                    _ => {}
                },
                _ = self.session.changed() => {
                    self.window.restart(clock.now());
                    return Err(FetchError::Interrupted);
                }
                () = clock.until(Some(self.window.deadline())), if is_online => {}
            }
        }
        Ok(None)
    }
}
