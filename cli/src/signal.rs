//! Being told to stop.

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

/// Resolves on SIGINT or SIGTERM, including one that comes before it is awaited.
pub(crate) fn stop_signal() -> Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
