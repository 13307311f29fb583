//! The latest output of one instance, with the time of each line. Pure.

use std::collections::VecDeque;
use std::io::Write;

use serde::{Deserialize, Serialize};

/// About 2,000 lines. A ring takes only as much memory as it has been given output.
const MAX_BYTES: usize = 128 << 10;
/// Each costs 16 bytes. Lines that are written in the same millisecond share one.
const MAX_MARKS: usize = 4096;

/// Offsets count from the instance's first byte, and times are in milliseconds.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Ring {
    bytes: VecDeque<u8>,
    start: u64,
    /// A line was written at the time of the last mark that is not after its first byte.
    marks: VecDeque<(u64, i64)>,
    pub(super) ended: bool,
}

#[derive(Debug)]
pub(super) struct Cursor {
    pub(super) offset: u64,
    in_line: bool,
}

impl Ring {
    pub(super) fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    pub(super) fn is_in_line(&self) -> bool {
        self.bytes.back().is_some_and(|last| *last != b'\n')
    }

    pub(super) fn write(&mut self, bytes: &[u8], now: i64) {
        for piece in bytes.chunks(MAX_BYTES / 2) {
            let starts_a_line = !self.is_in_line() || piece[..piece.len() - 1].contains(&b'\n');
            if starts_a_line && self.marks.back().is_none_or(|(_, time)| *time != now) {
                if self.marks.len() == MAX_MARKS {
                    self.forget(self.marks[1].0);
                }
                self.marks.push_back((self.end(), now));
            }
            self.forget((self.end() + piece.len() as u64).saturating_sub(MAX_BYTES as u64));
            let size = (self.bytes.len() + piece.len()).next_power_of_two();
            self.bytes.reserve_exact(size - self.bytes.len());
            self.bytes.extend(piece);
        }
    }

    /// Drops what comes before `offset`, and the rest of that line if another follows.
    fn forget(&mut self, offset: u64) {
        if offset > self.start {
            let start = self.line_from(offset).filter(|line| *line < self.end()).unwrap_or(offset);
            self.bytes.drain(..(start - self.start) as usize);
            self.start = start;
        }
        while self.marks.get(1).is_some_and(|(at, _)| *at <= self.start) {
            self.marks.pop_front();
        }
    }

    /// The first start of a line at or after `offset`.
    fn line_from(&self, offset: u64) -> Option<u64> {
        let Some(before) = offset.checked_sub(self.start + 1) else { return Some(self.start) };
        let ahead = self.bytes.range(before as usize..).position(|byte| *byte == b'\n')?;
        Some(offset + ahead as u64)
    }

    /// Where to read from, for the last `lines` lines of those written at or after `since`.
    pub(super) fn cursor(&self, lines: Option<u64>, since: Option<i64>) -> Cursor {
        let by_time = since.map_or(self.start, |since| {
            let mark = self.marks.iter().find(|(_, time)| *time >= since);
            mark.and_then(|(offset, _)| self.line_from(*offset)).unwrap_or(self.end())
        });
        let by_count = match lines.map(|lines| usize::try_from(lines).unwrap_or(usize::MAX)) {
            None => self.start,
            Some(0) => self.end(),
            Some(lines) => {
                let mut breaks =
                    self.bytes.iter().enumerate().rev().skip(1).filter(|(_, b)| **b == b'\n');
                self.start + breaks.nth(lines - 1).map_or(0, |(at, _)| at as u64 + 1)
            }
        };
        Cursor { offset: by_time.max(by_count), in_line: false }
    }

    /// Reads on, up to the offset `until`. With `epoch`, which is the Unix time of the ring's time
    /// zero, each line starts with its time.
    pub(super) fn read(&self, cursor: &mut Cursor, until: u64, epoch: Option<i64>) -> Vec<u8> {
        let mut text = Vec::new();
        if cursor.offset < self.start {
            let (gap, lost) = (if cursor.in_line { "\n" } else { "" }, self.start - cursor.offset);
            let _ = writeln!(
                text,
                "{gap}[skerry: {lost} bytes were overwritten before they were read]"
            );
            *cursor = Cursor { offset: self.start, in_line: false };
        }
        let until = until.clamp(cursor.offset, self.end());
        for byte in
            self.bytes.range((cursor.offset - self.start) as usize..(until - self.start) as usize)
        {
            if let Some(epoch) = epoch.filter(|_| !cursor.in_line) {
                let mark = self.marks.partition_point(|(at, _)| *at <= cursor.offset);
                let time = self.marks.get(mark.saturating_sub(1)).map_or(0, |(_, time)| *time);
                let time = jiff::Timestamp::from_millisecond(epoch.saturating_add(time));
                let _ = write!(text, "{:.3} ", time.unwrap_or_default());
            }
            text.push(*byte);
            *cursor = Cursor { offset: cursor.offset + 1, in_line: *byte != b'\n' };
        }
        text
    }

    /// A copy of at most the last `bytes`, with each time changed by `shift`.
    pub(super) fn tail(&self, bytes: u64, shift: impl Fn(i64) -> i64) -> Self {
        let marks = self.marks.iter().map(|(at, time)| (*at, shift(*time))).collect();
        let mut tail = Self { bytes: self.bytes.clone(), start: self.start, marks, ended: true };
        tail.forget(self.end().saturating_sub(bytes));
        tail
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(ring: &Ring, lines: Option<u64>, since: Option<i64>, epoch: Option<i64>) -> String {
        String::from_utf8(ring.read(&mut ring.cursor(lines, since), u64::MAX, epoch)).unwrap()
    }

    fn sample() -> Ring {
        let mut ring = Ring::default();
        for (text, time) in [("one\ntw", 1000), ("o\nthree\n", 2000), ("", 2500), ("four", 3000)] {
            ring.write(text.as_bytes(), time);
        }
        ring
    }

    #[test]
    fn tail_and_since_choose_whole_lines() {
        for (lines, since, expected) in [
            (None, None, "one\ntwo\nthree\nfour"),
            (Some(0), None, ""),
            (Some(2), None, "three\nfour"),
            (Some(u64::MAX), None, "one\ntwo\nthree\nfour"),
            (None, Some(2000), "three\nfour"),
            (Some(1), Some(0), "four"),
            (None, Some(3001), ""),
        ] {
            assert_eq!(read(&sample(), lines, since, None), expected, "{lines:?} {since:?}");
        }
    }

    #[test]
    fn a_line_has_the_time_of_its_first_byte() {
        let expected = "1970-01-01T00:01:01.000Z two\n1970-01-01T00:01:02.000Z three\n\
                        1970-01-01T00:01:03.000Z four";
        assert_eq!(read(&sample(), Some(3), None, Some(60_000)), expected);
        let saved = sample().tail(6, |time| time + 500);
        assert_eq!(read(&saved, None, None, Some(0)), "1970-01-01T00:00:03.500Z four");
    }

    #[test]
    fn a_flood_stays_bounded_and_a_slow_reader_is_told() {
        for line in ["x\n".to_owned(), "y".repeat(99) + "\n", "z".repeat(300_000)] {
            let mut ring = Ring::default();
            let mut cursor = ring.cursor(None, None);
            for time in 0..(1_000_000 / line.len()).min(10_000) {
                ring.write(line.as_bytes(), time as i64);
                assert!(ring.bytes.capacity() <= MAX_BYTES && ring.marks.len() <= MAX_MARKS);
            }
            let text = String::from_utf8(ring.read(&mut cursor, u64::MAX, None)).unwrap();
            let (notice, kept) = text.split_once('\n').unwrap();
            assert!(notice.contains("overwritten") && kept.len() >= 8000);
            assert!(kept.starts_with(&line[..line.len().min(100)]));
        }
    }
}
