//! Writes the ledger to the cache, and keeps trying while the disk refuses.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use skerry_protocol::Backoff;

use super::reserve::Reserve;
use crate::cache::{Cache, WriteError};
use crate::clock::Clock;
use crate::ledger::Ledger;
use crate::task::{Complaint, blocking};
use skerry_io::lock;

const RETRY: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));

pub(super) struct Store {
    clock: Clock,
    cache: Arc<Mutex<Cache>>,
    retry: Backoff,
    /// Present while writes fail.
    retry_at: Option<Duration>,
    complaint: Complaint,
    reserve: Reserve,
    /// The reserve may be missing.
    wants_reserve: bool,
    lacked_room: bool,
}

impl Store {
    pub(super) fn new(cache: Cache, data_dir: &Path, clock: Clock) -> Self {
        let cache = Arc::new(Mutex::new(cache));
        Self {
            clock,
            cache,
            retry: RETRY,
            retry_at: None,
            complaint: Complaint::default(),
            reserve: Reserve::new(data_dir),
            wants_reserve: true,
            lacked_room: false,
        }
    }

    /// Whether the latest write found no room, even with the reserve. Each is told of once.
    pub(super) fn take_lack_of_room(&mut self) -> bool {
        std::mem::take(&mut self.lacked_room)
    }

    /// Room has been made, so a write that failed need not wait.
    pub(super) fn hurry(&mut self) {
        self.retry_at = self.retry_at.map(|_| self.clock.now());
    }

    pub(super) async fn keep_reserve(&mut self) {
        if self.wants_reserve && self.retry_at.is_none() {
            let reserve = self.reserve.clone();
            let outcome = blocking(move || reserve.keep()).await;
            // To try again and again after an error would wear the card.
            self.wants_reserve = matches!(outcome, Ok(false));
            if let Err(error) = outcome {
                tracing::warn!("cannot keep room in reserve for a full disk: {error}");
            }
        }
    }

    pub(super) fn retry_at(&self) -> Option<Duration> {
        self.retry_at
    }

    pub(super) fn is_due(&self) -> bool {
        self.retry_at.is_none_or(|at| at <= self.clock.now())
    }

    /// Returns whether the ledger is on the disk. Its fallback may still need another try.
    pub(super) async fn write(&mut self, ledger: &Ledger) -> bool {
        let (cache, rows, reserve) = (self.cache.clone(), ledger.rows(), self.reserve.clone());
        let (outcome, has_failed) = blocking(move || {
            let mut cache = lock(&cache);
            match cache.write(rows.clone()) {
                Ok(()) => (Ok(()), false),
                Err(_) if reserve.release() => (cache.write(rows), true),
                failure => (failure, true),
            }
        })
        .await;
        self.wants_reserve |= has_failed;
        self.lacked_room = outcome.as_ref().is_err_and(WriteError::is_lack_of_room);
        match &outcome {
            Ok(()) => {
                if self.complaint.clear() {
                    tracing::info!("the cache can be written again");
                }
                self.retry.reset();
                self.retry_at = None;
            }
            Err(error) => {
                self.complaint.raise(error.to_string());
                self.retry_at = Some(self.clock.now() + self.retry.wait());
            }
        }
        !matches!(outcome, Err(WriteError::Primary(_)))
    }
}
