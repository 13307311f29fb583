//! Waiting for a condition.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// Only a failing test waits this long, so it is sized for a debug build on a very busy machine.
pub const PATIENCE: Duration = Duration::from_secs(120);

const FIRST_PAUSE: Duration = Duration::from_millis(10);
/// Most checks start a process, which would starve the cluster if done without rest.
const LONGEST_PAUSE: Duration = Duration::from_millis(300);

/// Polls until `check` succeeds. Its last error explains a failure.
#[track_caller]
pub fn eventually<T>(what: &str, check: impl FnMut() -> Result<T, String>) -> T {
    within(PATIENCE, what, check)
}

/// [`eventually`], with a deadline of the caller's.
#[track_caller]
pub fn within<T>(limit: Duration, what: &str, mut check: impl FnMut() -> Result<T, String>) -> T {
    let (start, mut pause) = (Instant::now(), FIRST_PAUSE);
    loop {
        match check() {
            Ok(value) => return value,
            Err(seen) if start.elapsed() > limit => {
                panic!("waited {limit:?} until {what}; last seen: {seen}")
            }
            Err(_) => sleep(pause),
        }
        pause = (pause * 3 / 2).min(LONGEST_PAUSE);
    }
}

/// Runs `check` again and again for `period`, to show that something does not happen.
pub fn throughout(period: Duration, mut check: impl FnMut()) {
    let start = Instant::now();
    while start.elapsed() < period {
        check();
        sleep(LONGEST_PAUSE / 3);
    }
    check();
}

/// A condition as a check's result, with what was seen as the error.
pub fn ensure(condition: bool, seen: impl std::fmt::Debug) -> Result<(), String> {
    if condition { Ok(()) } else { Err(format!("{seen:?}")) }
}
