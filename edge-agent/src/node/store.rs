//! Writes the ledger to the cache, and keeps trying while the disk refuses.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use skerry_protocol::Backoff;

use crate::cache::{Cache, WriteError};
use crate::clock::Clock;
use crate::ledger::Ledger;
use crate::task::{Complaint, blocking, lock};

const RETRY: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));

pub(super) struct Store {
    clock: Clock,
    cache: Arc<Mutex<Cache>>,
    retry: Backoff,
    /// Present while writes fail.
    retry_at: Option<Duration>,
    complaint: Complaint,
}

impl Store {
    pub(super) fn new(cache: Cache, clock: Clock) -> Self {
        let cache = Arc::new(Mutex::new(cache));
        Self { clock, cache, retry: RETRY, retry_at: None, complaint: Complaint::default() }
    }

    pub(super) fn retry_at(&self) -> Option<Duration> {
        self.retry_at
    }

    pub(super) fn is_due(&self) -> bool {
        self.retry_at.is_none_or(|at| at <= self.clock.now())
    }

    /// Returns whether the ledger is on the disk. Its fallback may still need another try.
    pub(super) async fn write(&mut self, ledger: &Ledger) -> bool {
        let (cache, rows) = (self.cache.clone(), ledger.rows());
        let outcome = blocking(move || lock(&cache).write(rows)).await;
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
