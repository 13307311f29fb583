//! The agent's time. It is monotonic, because a device's wall clock may be years off, or jump.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use skerry_protocol::status::Moment;
use tokio::time::Instant;

use skerry_io::lock;

/// Timers stand still while the device is suspended, so one that must not is looked at this often.
const SUSPEND_CHECK: Duration = Duration::from_millis(500);

fn since_boot() -> Duration {
    #[cfg(target_os = "linux")]
    let clock = ClockId::Boottime;
    // On macOS it is this one that goes on during sleep.
    #[cfg(not(target_os = "linux"))]
    let clock = ClockId::Monotonic;
    Duration::try_from(clock_gettime(clock)).unwrap_or_default()
}

/// Counts from the start of this run of the agent.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Clock {
    began: Instant,
    began_since_boot: Duration,
}

impl Clock {
    pub(crate) fn start() -> Self {
        Self { began: Instant::now(), began_since_boot: since_boot() }
    }

    pub(crate) fn now(self) -> Duration {
        self.began.elapsed()
    }

    /// Goes on while the device is suspended, as the controller's time does.
    pub(crate) fn with_suspend(self) -> Duration {
        since_boot().saturating_sub(self.began_since_boot)
    }

    /// Like [`Clock::until`], for a time of [`Clock::with_suspend`].
    pub(crate) async fn until_with_suspend(self, deadline: Option<Duration>) {
        let Some(deadline) = deadline else { return std::future::pending().await };
        while let Some(left) = deadline.checked_sub(self.with_suspend()) {
            tokio::time::sleep(left.min(SUSPEND_CHECK)).await;
        }
    }

    /// Never resolves for `None`.
    pub(crate) async fn until(self, deadline: Option<Duration>) {
        match deadline.and_then(|deadline| self.began.checked_add(deadline)) {
            Some(deadline) => tokio::time::sleep_until(deadline).await,
            None => std::future::pending().await,
        }
    }
}

/// Unix time, for maintenance windows and pods' messages. It is the controller's once that has told it in this run.
#[derive(Debug, Default)]
pub(crate) struct TimeOfDay {
    at_boot: Mutex<Option<i64>>,
    /// With the device's own clock, when it was told.
    agreed: AtomicBool,
}

impl TimeOfDay {
    pub(crate) fn set(&self, unix: i64) {
        *lock(&self.at_boot) = Some(unix.saturating_sub_unsigned(since_boot().as_secs()));
        self.agreed.store(
            own_millis().abs_diff(unix.saturating_mul(1000)) <= AGREES_WITHIN_MILLIS,
            Relaxed,
        );
    }

    /// By the device's own clock, which is finer and may be kept in step, unless that is known to be wrong.
    pub(crate) fn millis(&self) -> i64 {
        let told = lock(&self.at_boot).filter(|_| !self.agreed.load(Relaxed));
        let told = told.map(|it| {
            it.saturating_mul(1000).saturating_add_unsigned(since_boot().as_millis() as u64)
        });
        told.filter(|told| told.abs_diff(own_millis()) > AGREES_WITHIN_MILLIS)
            .unwrap_or_else(own_millis)
    }

    pub(crate) fn is_told(&self) -> bool {
        lock(&self.at_boot).is_some()
    }

    /// `None` early in the agent's run, while the controller may yet correct the device's clock.
    pub(crate) fn after(&self, uptime: Duration) -> Option<i64> {
        (self.is_told() || uptime >= Duration::from_secs(60)).then(|| self.now())
    }

    fn now(&self) -> i64 {
        let told = lock(&self.at_boot).map(|it| it.saturating_add_unsigned(since_boot().as_secs()));
        told.unwrap_or_else(|| clock_gettime(ClockId::Realtime).tv_sec)
    }
}

fn own_millis() -> i64 {
    let now = clock_gettime(ClockId::Realtime);
    now.tv_sec.saturating_mul(1000).saturating_add(now.tv_nsec / 1_000_000)
}

/// The controller's time is in seconds, and has come over a slow link.
pub(crate) const AGREES_WITHIN_MILLIS: u64 = 60_000;

pub(crate) fn moment(time: Duration) -> Moment {
    Moment(time.as_millis() as u64)
}

pub(crate) fn seconds(count: u32) -> Duration {
    Duration::from_secs(count.into())
}
