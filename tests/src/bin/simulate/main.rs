//! Runs the real controller and agents against a seeded schedule of faults, in virtual time.
//! `docs/simulator.md` says what is real, what is modelled and what is checked.

#![allow(clippy::unwrap_used, reason = "a panic ends the run, and is reported with its seed")]

mod broker;
mod device;
mod env;
mod faults;
mod host;
mod lan;
mod oracle;
mod users;
mod world;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use skerry_controller::simulation::Keys;

use crate::oracle::{Invariant, Violation};

const USAGE: &str =
    "usage: cargo xtask simulate [--seeds N] [--from SEED] | --replay SEED | --plant";
/// With no arguments, as in CI.
const QUICK_SEEDS: u64 = 48;
/// One bug fails many seeds, and a few of them are enough.
const MAX_FAILURES: usize = 10;

struct Options {
    seeds: Range<u64>,
    tracing: bool,
}

fn options(arguments: &[String]) -> Option<Options> {
    let (mut from, mut count, mut tracing) = (0u64, QUICK_SEEDS, false);
    for pair in arguments.chunks(2) {
        let [flag, number] = pair else { return None };
        let number = number.parse().ok()?;
        match flag.as_str() {
            "--seeds" if number > 0 => count = number,
            "--from" => from = number,
            "--replay" if arguments.len() == 2 => (from, count, tracing) = (number, 1, true),
            _ => return None,
        }
    }
    Some(Options { seeds: from..from.checked_add(count)?, tracing })
}

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let Some(Options { seeds, tracing }) = options(&arguments) else {
        eprintln!("{USAGE}");
        return ExitCode::from(2);
    };
    let dir = tempfile::tempdir().unwrap();
    let keys = Keys::create(&dir.path().join("keys")).unwrap();
    let (next, passed, failed) =
        (AtomicU64::new(seeds.start), AtomicU64::new(0), AtomicUsize::new(0));
    let take = || {
        let advance = |seed| (seed < seeds.end).then(|| seed + 1);
        next.fetch_update(Relaxed, Relaxed, advance).ok()
    };
    let work = || {
        while let Some(seed) = take().filter(|_| failed.load(Relaxed) < MAX_FAILURES) {
            let outcome = catch_unwind(AssertUnwindSafe(|| world::run(seed, &keys, tracing)));
            match outcome.unwrap_or_else(|_| Err(Violation::new(Invariant::NoPanic, "see above"))) {
                Ok(()) => drop(passed.fetch_add(1, Relaxed)),
                Err(violation) => {
                    failed.fetch_add(1, Relaxed);
                    println!(
                        "seed {seed} broke {violation}\n  cargo xtask simulate --replay {seed}"
                    );
                }
            }
        }
    };
    let started = Instant::now();
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    let (passed, failed) = (passed.into_inner(), failed.into_inner());
    eprintln!("{passed} seeds passed and {failed} failed in {:.1?}", started.elapsed());
    if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
