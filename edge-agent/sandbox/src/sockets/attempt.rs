//! Work that a guest starts now and asks about later: a connect, or a name lookup.

use std::pin::Pin;
use std::task::Poll;

use futures::FutureExt;
use futures::future::{MaybeDone, maybe_done};
use wasmtime_wasi::runtime::{AbortOnDropJoinHandle, spawn};

use super::no_wait;

/// Dropping it gives the work up.
pub(super) struct Attempt<T>(MaybeDone<AbortOnDropJoinHandle<T>>);

impl<T: Send + Unpin + 'static> Attempt<T> {
    /// What cannot finish at once goes on by itself. Left to the guest's polls, it would stand
    /// still while the guest does something else, and hold whatever it shares with other pods.
    pub(super) fn start(work: impl Future<Output = T> + Send + 'static) -> Self {
        let mut work = work.boxed();
        Self(match work.poll_unpin(&mut no_wait()) {
            Poll::Ready(outcome) => MaybeDone::Done(outcome),
            Poll::Pending => maybe_done(spawn(work)),
        })
    }

    pub(super) fn outcome(&mut self) -> Option<&mut T> {
        let _ = self.0.poll_unpin(&mut no_wait());
        Pin::new(&mut self.0).output_mut()
    }

    pub(super) async fn finished(&mut self) {
        (&mut self.0).await;
    }
}
