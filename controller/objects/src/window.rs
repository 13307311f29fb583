//! A node's maintenance window, as in `Sat,Sun 02:00-04:00 Europe/Oslo`.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use skerry_protocol::charter::Window;

use crate::cron::time_zone;
use crate::text::quoted;

const DAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const DAY_MINUTES: u16 = 24 * 60;
const YEAR_SECONDS: i64 = 365 * 24 * 3600;
/// Three years of summer time, for a device that is away for long.
const SHIFTS_AHEAD: usize = 8;
const FORM: &str = "write the hours, with any days before and a time zone after, as in \"02:00-04:00\" or \
                    \"Mon-Fri 22:00-02:00 Europe/Oslo\"";

/// The result is the same for a year at a time, so that it seldom changes an assignment.
pub fn parse(text: &str, now: Timestamp) -> Result<Window, String> {
    let text = text.replace('–', "-").replace(" - ", "-");
    let words = Vec::from_iter(text.split_whitespace());
    let at = words.iter().position(|word| word.contains(':')).ok_or(FORM)?;
    let (opens, closes) = words[at].split_once('-').ok_or(FORM)?;
    let (opens_minute, closes) = minute(opens).zip(minute(closes)).ok_or(FORM)?;
    if opens_minute == closes || opens_minute == DAY_MINUTES {
        return Err("it would never open; a whole day is 00:00-24:00".into());
    }
    let zone = match words[at + 1..] {
        [] => TimeZone::UTC,
        [name] => time_zone(name)?,
        _ => return Err(FORM.into()),
    };
    let from = now.as_second() - now.as_second().rem_euclid(YEAR_SECONDS);
    let from = Timestamp::from_second(from).unwrap_or(now);
    let shifts = zone.following(from).take(SHIFTS_AHEAD).map(|it| (it.timestamp(), it.offset()));
    let offsets = [(Timestamp::UNIX_EPOCH, zone.to_offset(from))].into_iter().chain(shifts);
    Ok(Window {
        days: if at == 0 { 0x7f } else { days(&words[..at].join(","))? },
        opens_minute,
        minutes: (closes + DAY_MINUTES - opens_minute - 1) % DAY_MINUTES + 1,
        offsets: offsets.map(|(from, offset)| (from.as_second(), offset.seconds())).collect(),
    })
}

fn minute(time: &str) -> Option<u16> {
    let (hour, minute) = time.split_once(':').filter(|(_, minute)| minute.len() == 2)?;
    let (hour, minute) =
        (hour.parse::<u8>().ok()?, minute.parse::<u8>().ok().filter(|it| *it < 60)?);
    Some(60 * u16::from(hour) + u16::from(minute)).filter(|it| *it <= DAY_MINUTES)
}

fn days(list: &str) -> Result<u8, String> {
    let day = |word: &str| {
        let found =
            DAYS.iter().position(|day| word.len() >= 3 && day.starts_with(&word.to_lowercase()));
        found.ok_or_else(|| format!("{} is no day; write Mon, Tue and so on", quoted(word)))
    };
    let mut days = 0;
    for part in list.split(',').filter(|part| !part.is_empty()) {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let (first, last) = (day(first)?, day(last)?);
        (0..=(last + 7 - first) % 7).for_each(|step| days |= 1 << ((first + step) % 7));
    }
    if days == 0 { Err(FORM.into()) } else { Ok(days) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_follows_its_zone_through_summer_time() {
        let time = |text: &str| text.parse::<Timestamp>().unwrap();
        let window =
            parse("fri-Mon, Wednesday 23:30 - 1:00 Europe/Oslo", time("2027-01-10T00:00Z"));
        let window = window.unwrap();
        assert_eq!((window.days, window.opens_minute, window.minutes), (0b111_0101, 1410, 90));
        let is_open = |text| window.at(time(text).as_second()).0;
        let times =
            ["2027-01-15T21:45Z", "2027-01-15T22:45Z", "2028-07-14T21:45Z", "2028-07-13T21:45Z"];
        assert_eq!(times.map(is_open), [false, true, true, false]);
        assert_eq!(parse("00:00-24:00", Timestamp::MAX).unwrap().minutes, 1440);
    }

    #[test]
    fn slips_are_named() {
        for (text, why) in [
            ("", "write the hours"),
            ("2-4", "write the hours"),
            ("02:00-25:00", "write the hours"),
            ("02:00-02:00", "never open"),
            ("Sa 02:00-04:00", "\"Sa\" is no day"),
            ("02:00-04:00 europe/oslo", "Europe/Oslo"),
            ("02:00-04:00 Sun UTC", "write the hours"),
        ] {
            assert!(parse(text, Timestamp::UNIX_EPOCH).is_err_and(|it| it.contains(why)), "{text}");
        }
    }
}
