//! When to connect, greet and report. Pure: time and randomness are arguments.

use std::time::Duration;

use skerry_protocol::Backoff;

pub(crate) const RECONNECT: Backoff =
    Backoff::new(Duration::from_millis(250), Duration::from_secs(30));
/// A try that fails late has cost a TLS handshake.
const METERED_FIRST_WAIT: Duration = Duration::from_secs(2);
/// A refusal lasts until a person acts, and each try costs a metered link a TLS handshake.
const AFTER_REFUSAL: Backoff = Backoff::new(Duration::from_secs(10), Duration::from_secs(4 * 3600));
/// A connection that ends sooner after its welcome is flapping, and does not reset the back-off.
const STEADY_AFTER: Duration = Duration::from_secs(5);
/// For a hello or a status that gets no answer.
const RESEND: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(300));
/// The changes of a burst share a status. Its second need not wait, since one pod's start is two changes.
const SPACING: Duration = Duration::from_millis(25);
/// While a status is unanswered, the next waits this long, so that they never queue on a slow link.
const SPACING_UNANSWERED: Duration = Duration::from_secs(1);
/// A new document changes the status within this time, and one status then serves for both.
const ANSWER_WITHIN: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Input {
    /// A new session is open.
    Established,
    Welcomed,
    /// The session is over, and the connection is not.
    SessionLost,
    Disconnected,
    /// The broker or the controller will not have this node. The connection is closed.
    Refused,
    /// The node's status is different now.
    Changed,
    /// An assignment or a site has come.
    Asked,
    Acknowledged(u64),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Output {
    Connect,
    Hello,
    Status(u64),
}

#[derive(Debug)]
enum Stage {
    Offline {
        retry_at: Duration,
    },
    /// Connecting, or waiting for a session.
    Opening,
    Greeting {
        send_at: Duration,
    },
    Online(Reporting),
}

#[derive(Debug, Default)]
struct Reporting {
    /// When a status falls due that has not been sent yet.
    due: Option<Duration>,
    last_sent: Option<Duration>,
    /// That status was the first for a while.
    began_burst: bool,
    /// The first sequence number that told the latest state, and when to tell it again.
    unanswered: Option<(u64, Duration)>,
}

impl Reporting {
    fn deadline(&self) -> Option<Duration> {
        let spacing = match self.unanswered {
            Some(_) => SPACING_UNANSWERED,
            None if self.began_burst => Duration::ZERO,
            None => SPACING,
        };
        let earliest = self.last_sent.map_or(Duration::ZERO, |sent| sent + spacing);
        self.due.map(|due| due.max(earliest)).or(self.unanswered.map(|(_, again)| again))
    }

    fn owe(&mut self, by: Duration) {
        self.due = Some(self.due.map_or(by, |due| due.min(by)));
    }
}

#[derive(Debug)]
pub struct LinkState {
    stage: Stage,
    sequence: u64,
    welcomed: Option<Duration>,
    reconnect: Backoff,
    after_refusal: Backoff,
    resend: Backoff,
}

impl LinkState {
    #[allow(clippy::new_without_default, reason = "it is public only for the simulators")]
    pub fn new() -> Self {
        Self {
            stage: Stage::Offline { retry_at: Duration::ZERO },
            sequence: 0,
            welcomed: None,
            reconnect: RECONNECT,
            after_refusal: AFTER_REFUSAL,
            resend: RESEND,
        }
    }

    /// It tries a lost link no more often, in the end, than it would send a keep-alive.
    pub(crate) fn metered(keep_alive: Duration) -> Self {
        Self { reconnect: Backoff::new(METERED_FIRST_WAIT, keep_alive), ..Self::new() }
    }

    pub(crate) fn is_greeting(&self) -> bool {
        matches!(self.stage, Stage::Greeting { .. })
    }

    pub fn handle(&mut self, input: Input, now: Duration, random: u64) {
        match (input, &mut self.stage) {
            (Input::Established, _) => {
                self.resend.reset();
                self.stage = Stage::Greeting { send_at: now };
            }
            (Input::Welcomed, Stage::Greeting { .. }) => {
                self.welcomed.get_or_insert(now);
                self.stage = Stage::Online(Reporting { due: Some(now), ..Reporting::default() });
            }
            (Input::SessionLost, _) => self.stage = Stage::Opening,
            (Input::Disconnected | Input::Refused, _) => {
                if self.welcomed.take().is_some_and(|since| now >= since + STEADY_AFTER) {
                    self.reconnect.reset();
                    self.after_refusal.reset();
                }
                let backoff = match input {
                    Input::Refused => &mut self.after_refusal,
                    _ => &mut self.reconnect,
                };
                self.stage = Stage::Offline { retry_at: now + backoff.jittered(random) };
            }
            (Input::Changed, Stage::Online(reporting)) => reporting.owe(now),
            (Input::Asked, Stage::Online(reporting)) => reporting.owe(now + ANSWER_WITHIN),
            (Input::Acknowledged(sequence), Stage::Online(reporting)) => {
                reporting.unanswered.take_if(|(first, _)| *first <= sequence);
            }
            (Input::Welcomed | Input::Changed | Input::Asked | Input::Acknowledged(_), _) => {}
        }
    }

    /// When [`LinkState::poll`] next has work. An idle link has none.
    pub fn deadline(&self) -> Option<Duration> {
        match &self.stage {
            Stage::Offline { retry_at: at } | Stage::Greeting { send_at: at } => Some(*at),
            Stage::Opening => None,
            Stage::Online(reporting) => reporting.deadline(),
        }
    }

    pub fn poll(&mut self, now: Duration) -> Option<Output> {
        self.deadline().filter(|deadline| *deadline <= now)?;
        match &mut self.stage {
            Stage::Opening => None,
            Stage::Offline { .. } => {
                self.stage = Stage::Opening;
                Some(Output::Connect)
            }
            Stage::Greeting { send_at } => {
                *send_at = now + self.resend.wait();
                Some(Output::Hello)
            }
            Stage::Online(reporting) => {
                self.sequence += 1;
                let first = match (reporting.due.take(), reporting.unanswered) {
                    (None, Some((first, _))) => first,
                    _ => {
                        self.resend.reset();
                        self.sequence
                    }
                };
                reporting.unanswered = Some((first, now + self.resend.wait()));
                reporting.began_burst =
                    reporting.last_sent.is_some_and(|at| now > at + 8 * SPACING);
                reporting.last_sent = Some(now);
                Some(Output::Status(self.sequence))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Input::*;
    use super::Output::*;
    use super::*;

    /// What is sent, and at which millisecond, until `end`. The jitter is at its least: half.
    fn outputs(inputs: &[(u64, Input)], end: u64) -> Vec<(u64, Output)> {
        let (mut state, mut sent) = (LinkState::new(), Vec::new());
        for ms in 0..end {
            let now = Duration::from_millis(ms);
            for (_, input) in inputs.iter().filter(|(at, _)| *at == ms) {
                state.handle(*input, now, 0);
            }
            sent.extend(state.poll(now).map(|output| (ms, output)));
        }
        sent
    }

    type Row<'a> = (&'a str, &'a [(u64, Input)], &'a [(u64, Output)]);

    #[test]
    fn connecting() {
        let rows: [Row; 5] = [
            (
                "failures back off",
                &[(1, Disconnected), (200, Disconnected), (500, Disconnected)],
                &[(126, Connect), (450, Connect), (1000, Connect)],
            ),
            ("a refusal waits much longer", &[(1, Refused)], &[(5001, Connect)]),
            (
                "hello is repeated until the welcome, and nothing goes before it",
                &[(1, Established), (5, Changed), (2500, Welcomed), (2510, Acknowledged(1))],
                &[(1, Hello), (2001, Hello), (2500, Status(1))],
            ),
            (
                "a connection that flaps keeps backing off",
                &[(1, Disconnected), (200, Established), (201, Welcomed), (300, Disconnected)],
                &[(126, Connect), (200, Hello), (201, Status(1)), (550, Connect)],
            ),
            (
                "a steady one starts afresh",
                &[
                    (1, Disconnected),
                    (200, Established),
                    (201, Welcomed),
                    (202, Acknowledged(1)),
                    (6000, Disconnected),
                ],
                &[(126, Connect), (200, Hello), (201, Status(1)), (6125, Connect)],
            ),
        ];
        for (name, inputs, expected) in rows {
            assert_eq!(outputs(inputs, 10_000)[1..], *expected, "{name}");
        }
    }

    #[test]
    fn a_metered_link_backs_off_to_its_keep_alive() {
        let mut state = LinkState::metered(Duration::from_secs(270));
        let waits = [(); 10].map(|()| {
            state.handle(Disconnected, Duration::ZERO, 0);
            state.deadline().unwrap().as_secs()
        });
        assert_eq!(waits, [1, 2, 4, 8, 16, 32, 64, 128, 135, 135]);
    }

    #[test]
    fn row_17_a_device_that_is_refused_for_a_month_backs_off_to_a_trickle() {
        let (mut state, mut now, mut tries) = (LinkState::new(), Duration::ZERO, 0);
        while now < Duration::from_secs(30 * 86_400) {
            assert_eq!(state.poll(now), Some(Connect));
            // The jitter is at its least, so this is the most that it can try.
            state.handle(Refused, now, 0);
            (now, tries) = (state.deadline().unwrap(), tries + 1);
        }
        assert!((360..380).contains(&tries), "{tries}");
    }

    #[test]
    fn reporting() {
        let online = [(1, Established), (2, Welcomed), (3, Acknowledged(1))];
        let rows: [Row; 8] = [
            ("an idle link is silent", &[(50, Welcomed)], &[]),
            (
                "a change goes at once",
                &[(100, Changed), (101, Acknowledged(2))],
                &[(100, Status(2))],
            ),
            (
                "a burst shares a status",
                &[(5, Changed), (6, Changed), (20, Changed), (30, Acknowledged(2))],
                &[(27, Status(2))],
            ),
            (
                "a lost status goes again, and a late answer to the first copy will do",
                &[(100, Changed), (6200, Acknowledged(2))],
                &[(100, Status(2)), (2100, Status(3)), (6100, Status(4))],
            ),
            (
                "a change waits for the answer to the status before it",
                &[(100, Changed), (110, Changed), (400, Acknowledged(2)), (401, Acknowledged(3))],
                &[(100, Status(2)), (400, Status(3))],
            ),
            (
                "but not for long, and an old answer does not cover it",
                &[(100, Changed), (110, Changed), (1200, Acknowledged(2)), (3200, Acknowledged(4))],
                &[(100, Status(2)), (1100, Status(3)), (3100, Status(4))],
            ),
            (
                "a document that changes nothing is answered",
                &[(100, Asked), (201, Acknowledged(2))],
                &[(200, Status(2))],
            ),
            (
                "an outage leaves one status, and the sequence goes on",
                &[
                    (50, SessionLost),
                    (60, Changed),
                    (70, Changed),
                    (900, Established),
                    (901, Welcomed),
                    (902, Acknowledged(2)),
                ],
                &[(900, Hello), (901, Status(2))],
            ),
        ];
        for (name, inputs, expected) in rows {
            assert_eq!(outputs(&[&online, inputs].concat(), 20_000)[3..], *expected, "{name}");
        }
    }
}
