//! What a node may decide by itself, with or without a link: when a standby starts, when an update
//! takes place, and when one is taken back.

use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

use crate::PodUid;

/// How long a new version has to become ready, unless its pod says otherwise.
pub const READY_WITHIN_SECONDS: u32 = 600;

const DAY: i64 = 24 * 3600;

/// The end of an assignment. Only for an agent that lists [`crate::capability::CHARTER`].
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Charter {
    /// Gated pods, each with the pods that are ahead of it: its owner, and then the earlier standbys.
    pub standbys: Vec<(PodUid, Vec<Ipv4Addr>)>,
    /// Pods that are to run beside an earlier version of themselves, each with that one.
    pub beside: Vec<(PodUid, PodUid)>,
    /// Pods that are no longer listed because of an update, and so stop only when updates may happen.
    pub retiring: Vec<PodUid>,
    /// Pods that say for themselves when they are rolled back.
    pub rollbacks: Vec<(PodUid, Rollback)>,
    pub window: Option<Window>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Rollback {
    Never,
    AfterSeconds(u32),
}

/// The hours of the week in which updates may happen.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    /// A bit for each day on which it opens, from Monday in the lowest.
    pub days: u8,
    /// After local midnight.
    pub opens_minute: u16,
    /// At most a day.
    pub minutes: u16,
    /// From which Unix time on local time is how many seconds ahead of UTC, in order. The first also
    /// holds before its time. So a device needs no table of time zones.
    pub offsets: Vec<(i64, i32)>,
}

impl Window {
    /// Whether it is open at this Unix time, and the seconds for which that is sure to stay so.
    pub fn at(&self, unix: i64) -> (bool, u64) {
        let later = self.offsets.partition_point(|(from, _)| *from <= unix);
        let offset = self.offsets.get(later.saturating_sub(1)).map_or(0, |(_, offset)| *offset);
        // Whole weeks are taken off, so that no clock is wrong enough to overflow.
        let local = unix.rem_euclid(7 * DAY) + i64::from(offset);
        // The first day of 1970 was a Thursday.
        let opens_on = |day: &i64| self.days & (1 << (day + 3).rem_euclid(7)) != 0;
        let today = local.div_euclid(DAY);
        let mut spans = (today - 1..=today + 7).filter(opens_on).map(|day| {
            let opens = day * DAY + 60 * i64::from(self.opens_minute);
            opens..opens + 60 * i64::from(self.minutes)
        });
        let (is_open, lasts) = match spans.find(|span| local < span.end) {
            Some(span) if span.start <= local => (true, span.end - local),
            Some(span) => (false, span.start - local),
            None => (false, 7 * DAY),
        };
        let shift = self.offsets.get(later).map_or(i64::MAX, |(from, _)| from.saturating_sub(unix));
        (is_open, lasts.min(shift).unsigned_abs())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_opens_on_its_days_in_local_time_and_may_span_midnight() {
        const HOUR: i64 = 3600;
        // 5 January 1970.
        const MONDAY: i64 = 4 * DAY;
        let offsets = vec![(0, 3600), (MONDAY + 14 * DAY, 7200)];
        let sunday_night = Window { days: 1 << 6, opens_minute: 23 * 60, minutes: 180, offsets };
        for (unix, is_open, hours) in [
            (MONDAY - 3 * HOUR, false, 1),
            (MONDAY - 2 * HOUR, true, 3),
            (MONDAY, true, 1),
            (MONDAY + HOUR, false, 7 * 24 - 3),
            (MONDAY + 14 * DAY - HOUR, true, 1),
            (MONDAY + 14 * DAY, false, 7 * 24 - 3),
        ] {
            assert_eq!(sunday_night.at(unix), (is_open, hours * 3600), "{unix}");
        }
        for unix in [i64::MIN, i64::MAX] {
            assert!(sunday_night.at(unix).1 > 0);
        }
    }
}
