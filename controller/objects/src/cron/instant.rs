//! Our jiff's times for croner, whose own support is for another version of it.

use std::cmp::Ordering;

use croner::{CivilDate, CivilDateTime, CivilTime, CronDateTime, CronError, Resolution, Weekday};
use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{Timestamp, Zoned};

/// A whole second in a time zone.
#[derive(Clone)]
pub(super) struct Instant(Zoned);

impl Instant {
    pub(super) fn of(time: Timestamp, zone: &TimeZone) -> Option<Self> {
        Self::at_second(time.as_second(), zone)
    }

    fn at_second(second: i64, zone: &TimeZone) -> Option<Self> {
        Some(Self(Timestamp::from_second(second).ok()?.to_zoned(zone.clone())))
    }

    pub(super) fn time(self) -> Timestamp {
        self.0.timestamp()
    }
}

fn on_the_wall(civil: CivilDateTime) -> Option<DateTime> {
    let parts = [civil.month(), civil.day(), civil.hour(), civil.minute(), civil.second()];
    let [month, day, hour, minute, second] = parts.map(|part| i8::try_from(part).unwrap_or(-1));
    DateTime::new(civil.year().try_into().ok()?, month, day, hour, minute, second, 0).ok()
}

impl CronDateTime for Instant {
    fn to_civil(&self) -> CivilDateTime {
        let time = &self.0;
        let [month, day, hour, minute, second] =
            [time.month(), time.day(), time.hour(), time.minute(), time.second()]
                .map(|part| u32::from(part.unsigned_abs()));
        CivilDateTime::new(
            CivilDate::from_parts_unchecked(time.year().into(), month, day),
            CivilTime::from_parts_unchecked(hour, minute, second),
        )
    }

    fn civil_weekday(&self) -> Weekday {
        let days = self.0.weekday().to_sunday_zero_offset();
        Weekday::from_days_from_sunday(days.unsigned_abs().into())
    }

    fn resolve_civil(&self, civil: CivilDateTime) -> Result<Resolution<Self>, CronError> {
        let (wall, zone) = (on_the_wall(civil).ok_or(CronError::InvalidDate)?, self.0.time_zone());
        let with = |offset: Offset| {
            let time = offset.to_timestamp(wall).ok();
            time.and_then(|time| Self::of(time, zone)).ok_or(CronError::InvalidTime)
        };
        Ok(match zone.to_ambiguous_timestamp(wall).offset() {
            AmbiguousOffset::Unambiguous { offset } => Resolution::Single(with(offset)?),
            AmbiguousOffset::Fold { before, after } => {
                Resolution::Ambiguous(with(before)?, with(after)?)
            }
            AmbiguousOffset::Gap { .. } => Resolution::Gap,
        })
    }

    fn checked_add_seconds(&self, seconds: i64) -> Option<Self> {
        Self::at_second(self.0.timestamp().as_second().checked_add(seconds)?, self.0.time_zone())
    }

    fn cmp_instant(&self, other: &Self) -> Ordering {
        self.0.timestamp().cmp(&other.0.timestamp())
    }
}
