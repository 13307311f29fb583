//! The agent's time. It is monotonic, because a device's wall clock may be years off, or jump.

use std::time::Duration;

use skerry_protocol::status::Moment;
use tokio::time::Instant;

/// Counts from the start of this run of the agent.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Clock(Instant);

impl Clock {
    pub(crate) fn start() -> Self {
        Self(Instant::now())
    }

    pub(crate) fn now(self) -> Duration {
        self.0.elapsed()
    }

    /// Never resolves for `None`.
    pub(crate) async fn until(self, deadline: Option<Duration>) {
        match deadline.and_then(|deadline| self.0.checked_add(deadline)) {
            Some(deadline) => tokio::time::sleep_until(deadline).await,
            None => std::future::pending().await,
        }
    }
}

pub(crate) fn moment(time: Duration) -> Moment {
    Moment(time.as_millis() as u64)
}

pub(crate) fn seconds(count: u32) -> Duration {
    Duration::from_secs(count.into())
}
