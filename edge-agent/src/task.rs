//! Small helpers for tasks and locks.

use tokio::task::{JoinError, JoinHandle};
use tracing::{Instrument, Span};

/// A task that ends when this is dropped, so that an agent leaves nothing behind in its process.
pub(crate) struct Task(JoinHandle<()>);

impl Task {
    pub(crate) fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(work.in_current_span()))
    }

    /// Resolves when the task does, and passes its panic on.
    pub(crate) async fn join(mut self) {
        if let Err(Ok(panic)) = (&mut self.0).await.map_err(JoinError::try_into_panic) {
            std::panic::resume_unwind(panic);
        }
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Does disk work away from the thread that keeps the link alive.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let span = Span::current();
    match tokio::task::spawn_blocking(move || span.in_scope(work)).await {
        Ok(value) => value,
        Err(error) => match error.try_into_panic() {
            Ok(panic) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, and drops this task next.
            Err(_) => std::future::pending().await,
        },
    }
}

/// The ways in which one fault shows itself. A log that told of more would wear the card.
const MAX_PROBLEMS: usize = 16;

/// Remembers the problems so far, so that a fault which lasts is not logged at every try.
#[derive(Default)]
pub(crate) struct Complaint(Vec<String>);

impl Complaint {
    pub(crate) fn raise(&mut self, problem: String) {
        if self.0.len() < MAX_PROBLEMS && !self.0.contains(&problem) {
            tracing::warn!("{problem}");
            self.0.push(problem);
        }
    }

    /// Whether there was a problem.
    pub(crate) fn clear(&mut self) -> bool {
        !std::mem::take(&mut self.0).is_empty()
    }
}
