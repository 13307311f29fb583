//! The program's own log.

use std::collections::VecDeque;
use std::io::{self, IsTerminal};
use std::sync::LazyLock;

use bytes::Bytes;
use skerry_io::Piece;
use tokio::sync::{mpsc, watch};
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

/// Of the latest lines, which `skerry node logs` shows.
const KEPT_BYTES: usize = 64 << 10;

#[derive(Default)]
struct Kept {
    lines: VecDeque<Bytes>,
    bytes: usize,
    /// How many have made room.
    dropped: usize,
}

static KEPT: LazyLock<watch::Sender<Kept>> = LazyLock::new(watch::Sender::default);

/// It is given each line in one write.
struct Keeper;

impl io::Write for Keeper {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        KEPT.send_modify(|kept| {
            kept.lines.push_back(Bytes::copy_from_slice(line));
            kept.bytes += line.len();
            while let Some(oldest) = kept.lines.pop_front_if(|_| kept.bytes > KEPT_BYTES) {
                (kept.bytes, kept.dropped) = (kept.bytes - oldest.len(), kept.dropped + 1);
            }
        });
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A reader that falls behind misses what has made room meanwhile.
pub(crate) async fn serve(follow: bool, tail_lines: Option<u64>, out: &mpsc::Sender<Piece>) {
    let (mut news, tail) = (KEPT.subscribe(), tail_lines.and_then(|it| usize::try_from(it).ok()));
    let end = |kept: &Kept| kept.dropped + kept.lines.len();
    let mut next = end(&news.borrow()).saturating_sub(tail.unwrap_or(usize::MAX));
    loop {
        let text: Vec<u8> = {
            let kept = news.borrow_and_update();
            let skipped = std::mem::replace(&mut next, end(&kept)).saturating_sub(kept.dropped);
            kept.lines.iter().skip(skipped).flatten().copied().collect()
        };
        let is_read = text.is_empty() || out.send(Ok(text.into())).await.is_ok();
        if !is_read || !follow || news.changed().await.is_err() {
            return;
        }
    }
}

/// Logs to standard error. `SKERRY_LOG` is a level, or a list such as `info,skerry_agent=debug`.
pub fn init_logging() {
    let setting = std::env::var("SKERRY_LOG").ok().filter(|text| !text.trim().is_empty());
    // Libraries report each failed try, which Skerry reports once and in its own words.
    let usual = || Targets::new().with_default(LevelFilter::OFF).with_target("skerry", Level::INFO);
    let (filter, problem) = match setting.map(|text| text.parse::<Targets>()) {
        None => (usual(), None),
        Some(Ok(filter)) if filter.default_level().is_some() => (filter, None),
        Some(Ok(filter)) => (usual().with_targets(filter), None),
        Some(Err(error)) => (usual(), Some(error)),
    };
    let colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_ansi(colour)
        .with_target(false)
        .log_internal_errors(false);
    let kept =
        tracing_subscriber::fmt::layer().with_writer(|| Keeper).with_ansi(false).with_target(false);
    // A second call leaves the first one's log in place.
    let _ = tracing_subscriber::registry().with(kept).with(lines).with(filter).try_init();
    if let Some(error) = problem {
        tracing::warn!("SKERRY_LOG is ignored ({error}); write it as info,skerry_agent=debug");
    }
}
