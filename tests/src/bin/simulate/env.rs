//! What every part of a run shares: the time, the dice, the events to come and the trace.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::io::Write;
use std::ops::Range;
use std::time::Duration;

use skerry_protocol::{ConnectionId, Down, Up};

use crate::broker::{End, Wire};
use crate::faults::Fault;

#[derive(Debug)]
pub(crate) enum Event {
    /// Reaches a client, if it still holds that connection.
    Wire(End, ConnectionId, Wire),
    /// The broker notices that a connection has died.
    Will(End, ConnectionId),
    /// Each of these two comes again and again until the world heals.
    Fault,
    Change,
    Strike(Fault),
    /// Only has the devices look at the LAN again.
    Glance,
}

pub(crate) struct Env {
    pub now: Duration,
    pub rng: fastrand::Rng,
    /// The last thing that a fleet at rest would not do.
    pub stirred: (Duration, End, &'static str),
    agenda: BTreeMap<(Duration, u64), Event>,
    scheduled: u64,
    tracing: bool,
}

pub(crate) const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

impl Env {
    pub(crate) fn new(seed: u64, tracing: bool) -> Self {
        Self {
            now: Duration::ZERO,
            rng: fastrand::Rng::with_seed(seed),
            stirred: (Duration::ZERO, End::Controller, "starts"),
            agenda: BTreeMap::new(),
            scheduled: 0,
            tracing,
        }
    }

    pub(crate) fn chance(&mut self, percent: u8) -> bool {
        self.rng.u8(..100) < percent
    }

    pub(crate) fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    /// A time that lies this many milliseconds ahead.
    pub(crate) fn in_millis(&mut self, range: Range<u64>) -> Duration {
        self.now + Duration::from_millis(self.rng.u64(range))
    }

    pub(crate) fn schedule(&mut self, at: Duration, event: Event) {
        self.scheduled += 1;
        self.agenda.insert((at, self.scheduled), event);
    }

    pub(crate) fn deadline(&self) -> Option<Duration> {
        self.agenda.first_key_value().map(|((at, _), _)| *at)
    }

    pub(crate) fn due(&mut self) -> Option<Event> {
        Some(self.agenda.first_entry().filter(|first| first.key().0 <= self.now)?.remove())
    }

    pub(crate) fn stir(&mut self, who: End, what: &'static str) {
        self.stirred = (self.now, who, what);
    }

    pub(crate) fn trace(&self, who: impl Display, what: impl Display) {
        if self.tracing {
            let (time, who) = (self.now.as_secs_f64(), who.to_string());
            // A reader such as `head` may have left.
            let _ = writeln!(std::io::stdout(), "{time:9.3} {who:<10} {what}");
        }
    }
}

// These leave out signatures, which differ from one process to the next as the keys do.

pub(crate) fn brief_up(message: &Up) -> impl Display {
    fmt::from_fn(move |f| match message {
        Up::Hello(hello) => write!(f, "Hello, with {:?}", hello.assignment.map(|it| it.version)),
        Up::Status(status) => {
            write!(f, "Status {}, at {:?}:", status.sequence, status.assignment)?;
            status.pods.iter().try_for_each(|pod| {
                let ready = if pod.ready { "+ready" } else { "" };
                write!(f, " {:.8}={:?}{ready}", pod.uid.to_string(), pod.phase)
            })
        }
        other => write!(f, "{other:?}"),
    })
}

pub(crate) fn brief_down(message: &Down) -> impl Display {
    fmt::from_fn(move |f| match message {
        Down::Assignment(_) => f.write_str("Assignment"),
        Down::Site(_) => f.write_str("Site"),
        Down::Chunk { digest, .. } => write!(f, "Chunk of {digest}"),
        other => write!(f, "{other:?}"),
    })
}
