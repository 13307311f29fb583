//! The program's own log.

use std::io::IsTerminal;

use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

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
    // A second call leaves the first one's log in place.
    let _ = tracing_subscriber::registry().with(lines).with(filter).try_init();
    if let Some(error) = problem {
        tracing::warn!("SKERRY_LOG is ignored ({error}); write it as info,skerry_agent=debug");
    }
}
