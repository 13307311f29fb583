//! Flags that several commands share.

use std::time::Duration;

use jiff::SignedDuration;
use skerry_protocol::api::Request;
use tokio::time::{Instant, sleep_until};

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum DryRun {
    #[default]
    None,
    /// The controller checks the change and stores nothing
    Server,
    /// Nothing is sent to the controller
    Client,
}

#[derive(clap::Args)]
pub(crate) struct DryRunFlag {
    /// Change nothing. Alone, it means --dry-run=server
    #[arg(long = "dry-run", value_name = "WHERE", value_enum, num_args = 0..=1)]
    #[arg(require_equals = true, default_value_t, default_missing_value = "server")]
    pub(super) mode: DryRun,
}

impl DryRun {
    pub(super) fn suffix(self) -> &'static str {
        match self {
            Self::None => "",
            Self::Server => " (server dry run)",
            Self::Client => " (dry run)",
        }
    }

    /// The request as it should be sent, if at all.
    pub(super) fn guard(self, request: Request) -> Option<Request> {
        match self {
            Self::None => Some(request),
            Self::Server => Some(request.with_param("dryRun", "All")),
            Self::Client => None,
        }
    }
}

pub(crate) fn duration(text: &str) -> Result<Duration, &'static str> {
    let signed = if text == "0" { Some(SignedDuration::ZERO) } else { text.parse().ok() };
    let duration = signed.and_then(|signed| signed.try_into().ok());
    duration.ok_or("write a duration with its unit, as in 90s, 5m or 1h30m")
}

/// Rounded up, since zero often means for ever.
pub(super) fn whole_seconds(time: Duration) -> u64 {
    time.as_secs().saturating_add((time.subsec_nanos() > 0).into())
}

/// When a `--timeout` ends. One of zero never does.
#[derive(Clone, Copy)]
pub(super) struct Deadline(Option<Instant>);

impl Deadline {
    pub(super) fn after(timeout: Duration) -> Self {
        Self(Instant::now().checked_add(timeout).filter(|_| !timeout.is_zero()))
    }

    pub(super) async fn passed(self) {
        match self.0 {
            Some(deadline) => sleep_until(deadline).await,
            None => std::future::pending().await,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_durations_as_kubectl_writes_them() {
        for (text, millis) in [("0", 0), ("90s", 90_000), ("1h30m", 5_400_000), ("1.5s", 1500)] {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "30", "-5s", "soon"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}
