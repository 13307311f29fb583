//! The keep-alive of a metered link, which shortens when a carrier drops idle connections. Pure.

use std::time::Duration;

pub(crate) const USUAL: Duration = Duration::from_secs(25);
/// The least that the MQTT client takes.
pub(crate) const SHORTEST: Duration = Duration::from_secs(5);
/// A longer interval is tried after this. Each try that fails leaves the node deaf for one
/// interval, so the wait then doubles.
const CALM: Duration = Duration::from_secs(3 * 24 * 3600);
const LONGEST_CALM: Duration = Duration::from_secs(48 * 24 * 3600);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sign {
    Connected,
    /// A keep-alive got no answer, after so long with nothing from the broker.
    Unanswered(Duration),
    /// The connection was closed, or could not be opened.
    Failed,
}

#[derive(Debug)]
pub(crate) struct KeepAlive {
    longest: Duration,
    floor: Duration,
    /// How often the interval has been shortened.
    steps: u32,
    changed_at: Duration,
    calm: Duration,
    /// The present interval is a try at a longer one.
    on_trial: bool,
    /// The last connection died idle. It is an outage, unless the next one opens at the first try.
    suspect: bool,
}

impl KeepAlive {
    /// `metered` is the interval to start with. Without one, it is the usual one for good.
    pub(crate) fn new(metered: Option<Duration>) -> Self {
        let longest = metered.unwrap_or(USUAL);
        let floor = metered.map_or(USUAL, |longest| (longest / 3).clamp(SHORTEST, USUAL));
        let changed_at = Duration::ZERO;
        Self { longest, floor, steps: 0, changed_at, calm: CALM, on_trial: false, suspect: false }
    }

    /// From 270 s these fall just under the time-outs that carriers use: 162, 97, 58, 34 and 25.
    fn after(&self, steps: u32) -> Duration {
        let seconds = (0..steps).fold(self.longest.as_secs(), |seconds, _| seconds * 3 / 5);
        Duration::from_secs(seconds).max(self.floor)
    }

    /// For the next connection. MQTT fixes it when a connection opens.
    pub(crate) fn interval(&self) -> Duration {
        self.after(self.steps + u32::from(self.suspect))
    }

    pub(crate) fn observe(&mut self, sign: Sign, now: Duration) {
        let was_suspect = std::mem::take(&mut self.suspect);
        match sign {
            Sign::Connected if was_suspect => {
                let failed_trial = self.on_trial && now < self.changed_at + CALM;
                self.calm = if failed_trial { (self.calm * 2).min(LONGEST_CALM) } else { CALM };
                (self.steps, self.changed_at, self.on_trial) = (self.steps + 1, now, false);
            }
            // A shorter interval helps only if the connection was idle for longer than that.
            Sign::Unanswered(idle) => {
                let shorter = self.after(self.steps + 1);
                self.suspect = shorter < self.interval() && idle > shorter;
            }
            Sign::Connected | Sign::Failed => {}
        }
    }

    /// When to connect anew after [`KeepAlive::lengthen`].
    pub(crate) fn lengthen_at(&self) -> Option<Duration> {
        (self.steps > 0).then(|| self.changed_at + self.calm)
    }

    pub(crate) fn lengthen(&mut self, now: Duration) {
        (self.steps, self.changed_at, self.on_trial) = (self.steps.saturating_sub(1), now, true);
    }
}

#[cfg(test)]
mod tests {
    use super::Sign::*;
    use super::*;
    use crate::clock::seconds;

    const DAY: u32 = 24 * 3600;

    fn after(start: u32, signs: &[Sign]) -> KeepAlive {
        let mut keep_alive = KeepAlive::new(Some(seconds(start)));
        signs.iter().for_each(|sign| keep_alive.observe(*sign, Duration::ZERO));
        keep_alive
    }

    #[test]
    fn what_shortens_it() {
        let dropped = [Unanswered(seconds(270)), Connected];
        let rows: [(&str, u32, &[Sign], u64); 9] = [
            ("a connection that died idle", 270, &dropped, 162),
            ("already for the connection that tells", 270, &dropped[..1], 162),
            ("each time", 270, &dropped.repeat(3), 58),
            ("down to the usual interval", 270, &dropped.repeat(40), 25),
            ("or a third of a short one", 30, &dropped.repeat(40), 10),
            ("and never under 5 s", 5, &dropped.repeat(40), 5),
            ("not an outage", 270, &[dropped[0], Failed, Connected], 270),
            ("not a closed connection", 270, &[Failed, Connected], 270),
            ("not one that died busy", 270, &[Unanswered(seconds(20)), Connected], 270),
        ];
        for (name, start, signs, expected) in rows {
            assert_eq!(after(start, signs).interval().as_secs(), expected, "{name}");
        }
        let mut unmetered = KeepAlive::new(None);
        dropped.iter().for_each(|sign| unmetered.observe(*sign, Duration::ZERO));
        assert_eq!((unmetered.interval(), unmetered.lengthen_at()), (USUAL, None));
    }

    #[test]
    fn it_tries_longer_after_days_of_calm_and_ever_more_seldom() {
        let dropped = [Unanswered(seconds(270)), Connected];
        assert_eq!(after(270, &[Connected]).lengthen_at(), None);
        let mut keep_alive = after(270, &dropped);
        for day in [3, 9, 21, 45, 93, 141] {
            let now = keep_alive.lengthen_at().unwrap();
            assert_eq!((now, keep_alive.interval()), (seconds(day * DAY), seconds(162)));
            keep_alive.lengthen(now);
            assert_eq!(keep_alive.interval(), seconds(270));
            dropped.iter().for_each(|sign| keep_alive.observe(*sign, now));
        }
    }
}
