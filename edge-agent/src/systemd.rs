//! Tells systemd that a program is up, and still turning. Elsewhere all of this does nothing.

use std::time::Duration;

/// So many signs of life go into each of the watchdog's periods, so that a late one does no harm.
const SIGNS_A_PERIOD: u32 = 4;

#[cfg(target_os = "linux")]
mod manager {
    use sd_notify::NotifyState;
    pub(super) use sd_notify::watchdog_enabled as period;

    pub(super) fn tell(state: &str) {
        if let Err(error) = sd_notify::notify(&[NotifyState::Custom(state)]) {
            tracing::warn!("cannot tell systemd {state}: {error}");
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod manager {
    pub(super) fn period() -> Option<std::time::Duration> {
        None
    }

    pub(super) fn tell(_state: &str) {}
}

/// Whether this process is a service that systemd expects to hear from.
pub(crate) fn is_watching() -> bool {
    std::env::var_os("NOTIFY_SOCKET").is_some()
}

pub fn ready() {
    manager::tell("READY=1");
}

/// Gives a sign of life each time that `probe` finishes, which it must not while the program is
/// stuck. Never resolves.
pub async fn feed_watchdog<T>(mut probe: impl AsyncFnMut()) -> T {
    let Some(period) = manager::period() else { return std::future::pending().await };
    loop {
        probe().await;
        manager::tell("WATCHDOG=1");
        tokio::time::sleep((period / SIGNS_A_PERIOD).max(Duration::from_millis(1))).await;
    }
}
