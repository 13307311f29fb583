//! Whether updates may happen now. Pure.

use std::fmt;
use std::time::Duration;

use crate::ledger::Ledger;

/// The device's own clock may be set at any time.
const LOOK_AGAIN: Duration = Duration::from_secs(60);
/// For how long a person at the device can open the window.
const OPENED_FOR: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Closed {
    Hold,
    Window,
}

impl fmt::Display for Closed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Hold => "updates wait for `skerry-agent release` on the device",
            Self::Window => "updates wait for the node's maintenance window",
        })
    }
}

#[derive(Debug, Default)]
pub(crate) struct Gates {
    pub(crate) closed: Option<Closed>,
    pub(crate) deadline: Option<Duration>,
    opened_until: Duration,
}

impl Gates {
    pub(crate) fn open_window(&mut self, now: Duration) {
        self.opened_until = now + OPENED_FOR;
    }

    /// `unix` is the best that the node knows of the time of day. Without that, a window is closed.
    pub(crate) fn review(&mut self, ledger: &Ledger, unix: Option<i64>, now: Duration) {
        let window = ledger
            .charter()
            .window
            .as_ref()
            .map(|window| unix.map_or((false, 1), |unix| window.at(unix)));
        self.deadline = window.map(|(_, lasts)| now + LOOK_AGAIN.min(Duration::from_secs(lasts)));
        self.closed = match window {
            _ if ledger.is_held => Some(Closed::Hold),
            Some((false, _)) if self.opened_until <= now => Some(Closed::Window),
            _ => None,
        };
    }
}
