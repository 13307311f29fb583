//! The board's disk, temperature and power supply. Watching them writes nothing, and sends nothing
//! until one of them crosses a line.

use std::fs::read_to_string;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use skerry_protocol::status::Vitals;

use crate::board::Board;
use crate::clock::Clock;
use crate::data_dir::entries;
use crate::task::blocking;

const LOOK_EVERY: Duration = Duration::from_secs(30);
/// The Pi's alarm tells only of the last two seconds.
const ALARM_LASTS: Duration = Duration::from_secs(2);
/// How long a value must stay down to count as down. So a fault that comes and goes costs at most
/// two statuses a line in this time, and looks like the one fault that it is.
const CALM: Duration = Duration::from_secs(30 * 60);

/// The lines that matter, and how far under one a value must go to have left it.
struct Scale {
    lines: &'static [i64],
    margin: i64,
}

/// Percent in use.
const DISK: Scale = Scale { lines: &[80, 90, 95], margin: 2 };
/// Millidegrees. A Pi slows itself down from 80 °C.
const HEAT: Scale = Scale { lines: &[70_000, 80_000], margin: 5_000 };
const ALARM: Scale = Scale { lines: &[1], margin: 0 };

/// How many lines a value is past. It rises at once, and falls only after [`CALM`].
#[derive(Clone, Copy, Default)]
struct Level {
    past: usize,
    held_at: Duration,
}

impl Level {
    /// Returns whether it has changed.
    fn update(&mut self, scale: &Scale, value: Option<i64>, now: Duration) -> bool {
        let Some(value) = value else { return false };
        let past = |value| scale.lines.iter().filter(|line| value >= **line).count();
        let near = past(value + scale.margin);
        let before = self.past;
        if near >= self.past {
            *self = Self { past: self.past.max(past(value)), held_at: now };
        } else if now >= self.held_at + CALM {
            *self = Self { past: near, held_at: now };
        }
        self.past != before
    }
}

#[derive(Default)]
struct Levels {
    disk: Level,
    heat: Level,
    alarm: Level,
}

impl Levels {
    /// What to report of a reading, and whether it is worth a status of its own.
    fn judge(&mut self, read: Vitals, now: Duration) -> (Vitals, bool) {
        let is_news = self.disk.update(&DISK, read.disk.map(percent_used), now)
            | self.heat.update(&HEAT, read.millidegrees.map(i64::from), now)
            | self.alarm.update(&ALARM, read.under_voltage.map(i64::from), now);
        let under_voltage = read.under_voltage.map(|_| self.alarm.past > 0);
        (Vitals { under_voltage, ..read }, is_news)
    }
}

pub(crate) fn percent_used((free, total): (u64, u64)) -> i64 {
    (u128::from(total.saturating_sub(free)) * 100 / u128::from(total.max(1))) as i64
}

pub(crate) fn read(data_dir: &Path) -> Vitals {
    let number = |file: PathBuf| read_to_string(file).ok()?.trim().parse::<i32>().ok();
    let disk = rustix::fs::statvfs(data_dir).ok().filter(|disk| disk.f_blocks > 0).map(|disk| {
        (disk.f_bavail.saturating_mul(disk.f_frsize), disk.f_blocks.saturating_mul(disk.f_frsize))
    });
    let supply = entries("/sys/class/hwmon".as_ref()).find(|(_, sensor)| {
        read_to_string(sensor.join("name")).is_ok_and(|name| name.trim() == "rpi_volt")
    });
    let zones = entries("/sys/class/thermal".as_ref());
    Vitals {
        disk,
        millidegrees: zones.filter_map(|(_, zone)| number(zone.join("temp"))).max(),
        under_voltage: supply
            .and_then(|(_, sensor)| number(sensor.join("in0_lcrit_alarm")))
            .map(|alarm| alarm != 0),
    }
}

/// Posts a first reading, and returns the work that keeps it fresh for good.
pub(crate) async fn watch(
    board: Arc<Board>,
    clock: Clock,
    data_dir: PathBuf,
) -> impl Future<Output = ()> {
    let look = move || {
        let data_dir = data_dir.clone();
        blocking(move || read(&data_dir))
    };
    let mut levels = Levels::default();
    let (mut vitals, _) = levels.judge(look().await, clock.now());
    board.post_vitals(vitals, false);
    async move {
        loop {
            tokio::time::sleep(vitals.under_voltage.map_or(LOOK_EVERY, |_| ALARM_LASTS)).await;
            let is_news;
            (vitals, is_news) = levels.judge(look().await, clock.now());
            board.post_vitals(vitals, is_news);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The minutes at which a status is due, with one reading a minute.
    fn news(readings: impl IntoIterator<Item = Vitals>) -> Vec<u64> {
        let mut levels = Levels::default();
        let is_news = |(minute, read)| {
            levels.judge(read, Duration::from_secs(60 * minute)).1.then_some(minute)
        };
        (0..).zip(readings).filter_map(is_news).collect()
    }

    #[test]
    fn only_crossing_a_line_is_news() {
        // Degrees by minute, for four hours.
        type Row = (&'static str, fn(i32) -> i32, &'static [u64]);
        let rows: [Row; 6] = [
            ("a cool board may drift", |minute| 30 + minute % 40, &[]),
            ("each line is told at once", |minute| 60 + minute, &[10, 20]),
            ("hovering at one is told once", |minute| 69 + minute % 2, &[1]),
            ("and so are swings under load", |minute| [50, 85][minute as usize / 10 % 2], &[10]),
            ("just under it is no recovery", |minute| if minute < 5 { 72 } else { 66 }, &[0]),
            ("well under it is, in time", |minute| if minute < 5 { 85 } else { 60 }, &[0, 34]),
        ];
        for (name, degrees, expected) in rows {
            let reading =
                |minute| Vitals { millidegrees: Some(degrees(minute) * 1000), ..Vitals::default() };
            assert_eq!(news((0..240).map(reading)), expected, "{name}");
        }
        let filling =
            (0..=100).rev().map(|free| Vitals { disk: Some((free, 100)), ..Vitals::default() });
        assert_eq!(news(filling), [80, 90, 95]);
    }

    #[test]
    fn a_dip_of_the_supply_stays_on_show() {
        let mut levels = Levels::default();
        let mut at = |minute: u64, alarm| {
            let read = Vitals { under_voltage: Some(alarm), ..Vitals::default() };
            let (vitals, is_news) = levels.judge(read, Duration::from_secs(60 * minute));
            (vitals.under_voltage.unwrap(), is_news)
        };
        let seen = [at(0, false), at(1, true), at(30, false), at(31, false)];
        assert_eq!(seen, [(false, false), (true, true), (true, false), (false, true)]);
    }
}
