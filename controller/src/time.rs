//! Time as an argument.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Now {
    /// Since the controller started. Every timer uses this.
    pub uptime: Duration,
    /// Only ever written into objects, for people to read.
    pub wall: Timestamp,
}

impl Now {
    pub(crate) fn stamp(&self) -> String {
        self.stamp_before(Duration::ZERO)
    }

    /// In Kubernetes' form, to the second.
    pub(crate) fn stamp_before(&self, ago: Duration) -> String {
        let then =
            SignedDuration::try_from(ago).ok().and_then(|ago| self.wall.checked_sub(ago).ok());
        format!("{:.0}", then.unwrap_or(self.wall).max(Timestamp::UNIX_EPOCH))
    }

    pub(crate) fn stamp_after(&self, wait: Duration) -> String {
        format!("{:.0}", self.wall.checked_add(wait).unwrap_or(self.wall))
    }
}
