//! What one client may take of the embedded broker, before and after it has shown who it is.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use skerry_protocol::Identity;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::rules::Admission;
use crate::budget::{Bucket, Rate};
use crate::directory::Pass;

/// Connections that have shown no credentials yet.
const MAX_STRANGERS: usize = 512;
/// Until then a stranger is not put out for a newer one, so that a returning fleet gets through.
const STRANGER_GRACE: Duration = Duration::from_secs(5);
const LOOK_AGAIN: Duration = Duration::from_millis(20);

/// How many connections an identity may have, and how fast it may publish on all of them together.
fn limits(identity: &Identity) -> (usize, Rate) {
    match identity {
        // A dead connection lingers for a keep-alive, and `doctor` and each clone add one.
        Identity::Node(_) => (16, Rate::per_second(1000, 2000)),
        Identity::User(_) => (256, Rate::per_second(5000, 10_000)),
        // A pallet of devices may be switched on with one token.
        Identity::Joiner(_) => (1024, Rate::per_second(1000, 2000)),
    }
}

pub(super) struct Seats {
    members: Mutex<HashMap<Identity, Member>>,
    started: Instant,
}

#[derive(Default)]
struct Member {
    /// The oldest first. Each is cancelled when its connection has ended, or is to.
    connections: VecDeque<CancellationToken>,
    published: Bucket,
}

impl Seats {
    pub(super) fn new() -> Self {
        Self { members: Mutex::default(), started: Instant::now() }
    }

    fn members(&self) -> MutexGuard<'_, HashMap<Identity, Member>> {
        self.members.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Past the limit the oldest connection gives way, since it is the most likely to be dead.
    pub(super) fn take(&self, pass: &Pass) -> CancellationToken {
        let (mut members, seat) = (self.members(), pass.revoked.child_token());
        let connections = &mut members.entry(pass.identity.clone()).or_default().connections;
        connections.retain(|seat| !seat.is_cancelled());
        if connections.len() >= limits(&pass.identity).0 {
            connections.pop_front().inspect(|oldest| oldest.cancel());
        }
        connections.push_back(seat.clone());
        seat
    }

    /// How long a message must wait. Its connection is not read meanwhile, so nothing is lost.
    pub(super) fn pace(&self, identity: &Identity) -> Duration {
        let wait = |member: &mut Member| {
            member.published.borrow(limits(identity).1, 1, self.started.elapsed())
        };
        self.members().get_mut(identity).map_or(Duration::ZERO, wait)
    }

    pub(super) fn sweep(&self) {
        self.members().retain(|_, it| it.connections.iter().any(|seat| !seat.is_cancelled()));
    }
}

/// The oldest first.
#[derive(Default)]
pub(super) struct Strangers(VecDeque<(Instant, Arc<Admission>, AbortHandle)>);

impl Strangers {
    /// Returns once there is room for another. Meanwhile, new connections wait in the kernel's queue.
    pub(super) async fn add(&mut self, admission: Arc<Admission>, task: AbortHandle) {
        self.0.push_back((Instant::now(), admission, task));
        loop {
            self.0.retain(|(_, admission, task)| !admission.initialized() && !task.is_finished());
            if self.0.len() <= MAX_STRANGERS {
                return;
            }
            match self.0.pop_front_if(|(since, ..)| since.elapsed() >= STRANGER_GRACE) {
                Some((.., oldest)) => oldest.abort(),
                None => sleep(LOOK_AGAIN).await,
            }
        }
    }
}
