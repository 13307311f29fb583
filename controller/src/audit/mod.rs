//! The audit log: who asked for which write, when, and what came of it.
//!
//! A line is handed to the system before the answer leaves, and is never synced. So a crash of the
//! controller loses no answered request, and a power cut may lose the last seconds.

mod entry;
mod files;
mod read;

use std::net::IpAddr;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use bytes::Bytes;
use skerry_protocol::api::Request;
use tokio::sync::Semaphore;

pub(crate) use self::entry::concerns;
use self::entry::{Call, Entry};
use self::files::Log;
pub(crate) use self::read::{PATH, Wanted};
use crate::api::Pace;

/// Each takes a thread for as long as its client reads.
const READERS_AT_ONCE: usize = 4;
/// Of requests that are turned away at the door, which anyone can send without end.
const TURNED_AWAY_A_SECOND: u32 = 2;

/// The door that a request came through.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Origin {
    Mqtt,
    Https(IpAddr),
}

#[derive(Clone)]
pub(crate) struct Audit(Arc<Shared>);

struct Shared {
    logs: Mutex<Logs>,
    turned_away: Pace,
    readers: Arc<Semaphore>,
}

/// Apart, so that no number of refusals pushes out the record of what was done.
struct Logs {
    accepted: Log,
    refused: Log,
}

impl Audit {
    /// Touches no file yet: a disk that takes no writes must not keep the controller from starting.
    pub(crate) fn new(dir: &Path, bytes: u64) -> Self {
        let accepted = Log::new(dir.join("accepted.log"), bytes / 4 * 3);
        let refused = Log::new(dir.join("refused.log"), bytes / 4);
        Self(Arc::new(Shared {
            logs: Mutex::new(Logs { accepted, refused }),
            turned_away: Pace::new(TURNED_AWAY_A_SECOND),
            readers: Arc::new(Semaphore::new(READERS_AT_ONCE)),
        }))
    }

    /// Passes over a request that only reads. `user` is empty for one that proved nothing.
    pub(crate) async fn record(
        &self,
        origin: Origin,
        user: &str,
        request: &Request,
        (code, answer): (u16, Bytes),
    ) {
        if concerns(request) {
            let call =
                Call { origin, user: user.to_owned(), request: request.clone(), code, answer };
            let audit = self.clone();
            let _ = tokio::task::spawn_blocking(move || audit.write(&call)).await;
        }
    }

    fn write(&self, call: &Call) {
        if matches!(call.code, 401 | 429)
            && self.0.turned_away.reserve("", Instant::now()).is_none()
        {
            self.logs().refused.omitted += 1;
            return;
        }
        let (entries, mut logs) = (Entry::of(call), self.logs());
        let log = if call.code < 400 { &mut logs.accepted } else { &mut logs.refused };
        // Under the lock, so that the lines of a file are in the order of their times.
        let time = format!("{:.6}", jiff::Timestamp::now());
        for entry in entries {
            log.append(&Entry { time: time.clone(), omitted: log.omitted, ..entry }.line());
        }
    }

    fn logs(&self) -> MutexGuard<'_, Logs> {
        self.0.logs.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests;
