//! When to call the roll, and when to stop waiting for answers. Pure.

use std::time::Duration;

/// A node that owes an answer for this long is NotReady. It matches the broker's verdict on a
/// keep-alive of 25 s.
pub(crate) const SILENCE: Duration = Duration::from_secs(40);
/// An outside broker may lose a will, and only a roll call would show it.
const EVERY: Duration = Duration::from_secs(3600);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Roll {
    /// There is no broker, or it can be relied on.
    Idle,
    Answering {
        since: Duration,
    },
    Due(Duration),
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Duty {
    Call,
    CloseSilentSince(Duration),
}

impl Roll {
    pub(crate) fn deadline(self) -> Option<Duration> {
        match self {
            Self::Idle => None,
            Self::Answering { since } => Some(since + SILENCE),
            Self::Due(at) => Some(at),
        }
    }

    /// What to do now that the deadline has come.
    pub(crate) fn expire(&mut self, outside_broker: bool) -> Duty {
        let Self::Answering { since } = *self else { return Duty::Call };
        *self = if outside_broker { Self::Due(since + EVERY) } else { Self::Idle };
        Duty::CloseSilentSince(since)
    }
}
