//! When a CronJob is due.

mod fields;
mod instant;

use croner::Cron;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use self::instant::Instant;
use crate::text::quoted;

/// A cron line in a time zone.
///
/// Where clocks change, a line that names one time of day is due once: when a skipped hour ends, and
/// in the first of two repeated hours. Any other line follows the clock on the wall.
#[derive(Clone, Debug)]
pub struct Schedule(Times);

#[derive(Clone, Debug)]
enum Times {
    Calendar(Box<Cron>, TimeZone),
    /// The multiples of this many seconds since 1970.
    Every(i64),
    /// Such as the 30th of February.
    Never,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ScheduleError {
    #[error("{0}")]
    Line(String),
    #[error("{0}")]
    Zone(String),
}

impl Schedule {
    /// Takes the lines and zones that Kubernetes takes. No zone means UTC.
    pub fn parse(line: &str, zone: Option<&str>) -> Result<Self, ScheduleError> {
        let zone = zone.map_or(Ok(TimeZone::UTC), time_zone).map_err(ScheduleError::Zone)?;
        times(line, zone).map(Self).map_err(ScheduleError::Line)
    }

    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        match &self.0 {
            Times::Calendar(cron, zone) => {
                cron.find_next_occurrence(&Instant::of(time, zone)?, false).ok().map(Instant::time)
            }
            Times::Every(period) => multiple(time.as_second().div_euclid(*period) + 1, *period),
            Times::Never => None,
        }
    }

    /// The last time that it was due, which may be `time` itself.
    pub fn latest_until(&self, time: Timestamp) -> Option<Timestamp> {
        match &self.0 {
            Times::Calendar(cron, zone) => {
                let found = cron.find_previous_occurrence(&Instant::of(time, zone)?, true);
                found.ok().map(Instant::time)
            }
            Times::Every(period) => multiple(time.as_second().div_euclid(*period), *period),
            Times::Never => None,
        }
    }

    pub(crate) fn is_never_due(&self) -> bool {
        matches!(self.0, Times::Never)
    }
}

fn multiple(count: i64, period: i64) -> Option<Timestamp> {
    Timestamp::from_second(count.checked_mul(period)?).ok()
}

pub(crate) fn time_zone(name: &str) -> Result<TimeZone, String> {
    // The look-up ignores case, and knows names that stand for the host's own zone.
    let explicit = !["localtime", "posixrules"].contains(&name.to_ascii_lowercase().as_str());
    let zone = TimeZone::get(name).ok().filter(|_| explicit);
    match zone.as_ref().and_then(|zone| Some((zone, zone.iana_name()?))) {
        Some((zone, known)) if known == name => Ok(zone.clone()),
        Some((_, known)) => Err(format!("unknown time zone; did you mean {known:?}?")),
        None => Err("unknown time zone; use a name of the tz database, such as Europe/Oslo".into()),
    }
}

fn times(line: &str, zone: TimeZone) -> Result<Times, String> {
    if line.contains("TZ") {
        return Err("cannot use TZ or CRON_TZ in schedule, use timeZone field instead".into());
    }
    if let Some(period) = line.strip_prefix("@every ") {
        return every(period);
    }
    let line = match line {
        "@yearly" | "@annually" => "0 0 1 1 *",
        "@monthly" => "0 0 1 * *",
        "@weekly" => "0 0 * * 0",
        "@daily" | "@midnight" => "0 0 * * *",
        "@hourly" => "0 * * * *",
        _ if line.starts_with('@') => {
            return Err("unrecognized descriptor; there are @hourly, @daily, @weekly, @monthly, \
                        @yearly and @every DURATION"
                .into());
        }
        _ => line,
    };
    let Some(plain) = fields::spell_out(line)? else { return Ok(Times::Never) };
    let cron = plain.parse::<Cron>().map_err(|error| error.to_string())?;
    Ok(Times::Calendar(Box::new(cron), zone))
}

fn every(period: &str) -> Result<Times, String> {
    // jiff reads more forms than Go does.
    let is_go = period.chars().all(|c| c.is_ascii_digit() || ".hmsuµn".contains(c));
    match period.parse::<SignedDuration>() {
        Ok(period) if is_go => Ok(Times::Every(period.as_secs().max(1))),
        _ => Err(format!("{} is not a duration such as 90s or 1h30m", quoted(period))),
    }
}

#[cfg(test)]
mod tests;
