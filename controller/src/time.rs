//! Time as an argument.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Now {
    /// Since the controller started. Every timer uses this.
    pub uptime: Duration,
    /// For people to read, for cron lines, and for how long the controller was stopped.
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

/// Times something that began at a stored stamp, perhaps before the controller did. It consults the
/// wall clock once for each stamp, so a jump of that clock afterwards changes nothing.
#[derive(Debug, Default)]
pub(crate) struct Stopwatch {
    stamp: String,
    first_read: Duration,
    elapsed_then: Duration,
}

impl Stopwatch {
    pub(crate) fn since(&mut self, stamp: &str, now: Now) -> Duration {
        if self.stamp != stamp {
            // Stamps are cut to the second, and nothing should end early for that.
            let seconds =
                stamp.parse().map_or(0, |then: Timestamp| now.wall.as_second() - then.as_second());
            let elapsed_then = Duration::from_secs(seconds.try_into().unwrap_or(0));
            *self = Self { stamp: stamp.to_owned(), first_read: now.uptime, elapsed_then };
        }
        self.elapsed_then + now.uptime.saturating_sub(self.first_read)
    }
}
