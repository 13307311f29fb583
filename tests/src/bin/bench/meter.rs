//! What Linux says of a process, and summaries of samples.

use std::time::{Duration, Instant};

use skerry_tests::{PATIENCE, Process};

fn read(process: &Process, file: &str) -> String {
    std::fs::read_to_string(format!("/proc/{}/{file}", process.id())).unwrap()
}

/// Pages shared with other processes, such as the program's own code, count in full.
pub(crate) fn resident_kib(process: &Process) -> f64 {
    process.figure("smaps_rollup", "Rss") as f64
}

/// Of a process and all that descend from it. A page that they share counts once.
pub(crate) fn family_kib(id: u32) -> f64 {
    let text = |file: std::path::PathBuf| std::fs::read_to_string(file).unwrap_or_default();
    let threads = std::fs::read_dir(format!("/proc/{id}/task")).into_iter().flatten().flatten();
    let children =
        Vec::from_iter(threads.map(|thread| text(thread.path().join("children")))).join(" ");
    let own = text(format!("/proc/{id}/smaps_rollup").into());
    let own =
        own.split_once("Pss:").and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok());
    own.unwrap_or(0.0)
        + children.split_whitespace().map(|it| family_kib(it.parse().unwrap())).sum::<f64>()
}

/// So that what comes next does not meet the end of what came before.
pub(crate) fn rest(seconds: f64) {
    std::thread::sleep(Duration::from_secs_f64(seconds));
}

/// The share of one core that all its threads use over the period.
pub(crate) fn cpu_percent(process: &Process, period: Duration) -> f64 {
    let ticks = || -> f64 {
        let stat = read(process, "stat");
        // User and system time are the 12th and 13th fields after the name.
        stat.rsplit_once(')')
            .unwrap()
            .1
            .split_whitespace()
            .skip(11)
            .take(2)
            .map(|ticks| ticks.parse::<f64>().unwrap())
            .sum()
    };
    let (before, start) = (ticks(), Instant::now());
    std::thread::sleep(period);
    (ticks() - before)
        / rustix::param::clock_ticks_per_second() as f64
        / start.elapsed().as_secs_f64()
        * 100.0
}

pub(crate) fn millis(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64() * 1000.0
}

/// Looks far more often than the harness does.
pub(crate) fn until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "it did not happen");
        std::thread::sleep(Duration::from_millis(1));
    }
}

pub(crate) fn percentile(samples: &[f64], percent: usize) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() * percent).div_ceil(100).max(1) - 1]
}
