//! Notices a disk that is nearly full before a write fails on it. It only reads.

use std::path::PathBuf;
use std::time::Duration;

const LOOK_EVERY: Duration = Duration::from_secs(10);
/// A disk is short with less than a twentieth free, unless that is more than this.
const ENOUGH_BYTES: u64 = 32 << 20;
const ENOUGH_FILES: u64 = 256;

pub(super) struct Space {
    dir: PathBuf,
    pub(super) look_at: Duration,
    is_short: bool,
}

/// A shortage ends only with twice the room, so that the condition does not flap.
fn is_short(free: u64, total: u64, enough: u64, was_short: bool) -> bool {
    free < (total / 20).min(enough) * if was_short { 2 } else { 1 }
}

impl Space {
    pub(super) fn new(dir: PathBuf) -> Self {
        Self { dir, look_at: Duration::ZERO, is_short: false }
    }

    pub(super) fn is_short(&mut self, now: Duration) -> bool {
        if now >= self.look_at {
            self.look_at = now + LOOK_EVERY;
            self.is_short = rustix::fs::statvfs(&self.dir).is_ok_and(|disk| {
                let bytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize);
                is_short(bytes(disk.f_bavail), bytes(disk.f_blocks), ENOUGH_BYTES, self.is_short)
                    || is_short(disk.f_favail, disk.f_files, ENOUGH_FILES, self.is_short)
            });
        }
        self.is_short
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn when_a_disk_is_short() {
        let rows = [
            ("a large one needs only what is enough", 32, 8000, false, false),
            ("and no less", 31, 8000, false, true),
            ("a small one needs a twentieth", 5, 100, false, false),
            ("a shortage lasts", 63, 8000, true, true),
            ("until there is twice the room", 64, 8000, true, false),
            ("one that gives no figures never is", 0, 0, false, false),
        ];
        for (name, free, total, was_short, expected) in rows {
            assert_eq!(is_short(free, total, 32, was_short), expected, "{name}");
        }
    }
}
