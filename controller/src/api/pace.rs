//! Holds each of many callers to a rate. One that is a little ahead waits, so a client that sends one
//! request after another is never refused. One that is far ahead is refused at once.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use skerry_objects::Status;

/// Callers that are ahead at one time. Any more share one allowance.
const MAX_CALLERS: usize = 4096;
/// A caller that has rested may send this many seconds' worth at once.
const BURST_SECONDS: u32 = 10;
const LONGEST_WAIT: Duration = Duration::from_secs(1);

pub(crate) struct Pace {
    per_second: u32,
    /// By caller, when all that it has sent would be over at that rate.
    caught_up: Mutex<HashMap<String, Instant>>,
}

impl Pace {
    pub(crate) fn new(per_second: u32) -> Self {
        Self { per_second: per_second.max(1), caught_up: Mutex::default() }
    }

    pub(crate) async fn turn(&self, who: &str) -> Result<(), Status> {
        let wait = self.reserve(who, Instant::now()).ok_or_else(|| {
            let limit = self.per_second;
            let why = format!("{who} is past the limit of {limit} requests a second; try again");
            Status::new(429, "TooManyRequests", why)
        })?;
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
        Ok(())
    }

    /// How long the request must wait. `None` refuses it, and costs the caller nothing.
    pub(crate) fn reserve(&self, who: &str, now: Instant) -> Option<Duration> {
        let mut callers = self.caught_up.lock().unwrap_or_else(PoisonError::into_inner);
        if callers.len() >= MAX_CALLERS && !callers.contains_key(who) {
            callers.retain(|_, caught_up| *caught_up > now);
        }
        let fits = callers.len() < MAX_CALLERS || callers.contains_key(who);
        let caught_up = callers.entry(if fits { who } else { "" }.to_owned()).or_insert(now);
        let next = now.max(*caught_up) + Duration::from_secs(1) / self.per_second;
        let wait = (next - now).saturating_sub(Duration::from_secs(BURST_SECONDS.into()));
        (wait <= LONGEST_WAIT).then(|| *caught_up = next).map(|()| wait)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_passes_then_waits_then_is_refused() {
        let (pace, now) = (Pace::new(4), Instant::now());
        let waits: Vec<_> =
            (0..46).map(|_| pace.reserve("a", now).map(|it| it.as_millis())).collect();
        assert_eq!(waits[..40], [Some(0); 40]);
        assert_eq!(waits[40..], [Some(250), Some(500), Some(750), Some(1000), None, None]);
        assert_eq!(pace.reserve("b", now), Some(Duration::ZERO));
        assert_eq!(pace.reserve("a", now + Duration::from_secs(2)), Some(Duration::ZERO));
    }

    #[test]
    fn one_request_after_another_is_only_slowed() {
        let (pace, start) = (Pace::new(100), Instant::now());
        let end = (0..3000).fold(start, |now, _| now + pace.reserve("a", now).unwrap());
        assert_eq!(end - start, Duration::from_secs(20));
    }

    #[test]
    fn ever_new_callers_take_bounded_memory() {
        let (pace, now) = (Pace::new(1), Instant::now());
        let passed = (0..MAX_CALLERS + 50).filter_map(|n| pace.reserve(&n.to_string(), now));
        assert_eq!(passed.count(), MAX_CALLERS + 11);
        assert!(pace.reserve("later", now + Duration::from_secs(60)).is_some());
        assert_eq!(pace.caught_up.lock().unwrap().len(), 1);
    }
}
