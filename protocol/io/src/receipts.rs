//! Matches a broker's acknowledgements with what they answer. MQTT has them come in order.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::sync::oneshot;

/// Whether the broker has taken it. An error means that the connection has ended.
pub type Receipt = oneshot::Receiver<bool>;

/// One place for each request that is unanswered, which the connection's queue bounds.
#[derive(Debug, Default)]
pub(crate) struct Receipts(Mutex<VecDeque<Option<oneshot::Sender<bool>>>>);

impl Receipts {
    fn places(&self) -> MutexGuard<'_, VecDeque<Option<oneshot::Sender<bool>>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// For a request whose answer nobody awaits. Returns whether `send` has queued it.
    pub(crate) fn skip(&self, send: impl FnOnce() -> bool) -> bool {
        let mut places = self.places();
        send().then(|| places.push_back(None)).is_some()
    }

    /// `None` unless `send` has queued it.
    pub(crate) fn expect(&self, send: impl FnOnce() -> bool) -> Option<Receipt> {
        let (mut places, (answer, receipt)) = (self.places(), oneshot::channel());
        send().then(|| places.push_back(Some(answer))).map(|()| receipt)
    }

    /// Returns whether the answer was awaited.
    pub(crate) fn answer(&self, is_taken: bool) -> bool {
        self.places().pop_front().flatten().map(|answer| answer.send(is_taken)).is_some()
    }
}
