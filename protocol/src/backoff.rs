//! Doubling waits between tries.

use std::time::Duration;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Backoff {
    first: Duration,
    limit: Duration,
    next: Duration,
}

impl Backoff {
    pub const fn new(first: Duration, limit: Duration) -> Self {
        Self { first, limit, next: first }
    }

    /// The wait before the next try.
    pub fn wait(&mut self) -> Duration {
        let wait = self.next;
        self.next = wait.saturating_mul(2).min(self.limit);
        wait
    }

    /// Between half and all of [`Backoff::wait`], so that a fleet does not retry in step.
    pub fn jittered(&mut self, random: u64) -> Duration {
        let half = self.wait() / 2;
        half + half.mul_f64((random % 1024) as f64 / 1024.0)
    }

    pub fn reset(&mut self) {
        self.next = self.first;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_up_to_its_limit_and_starts_over() {
        let mut backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(10));
        assert_eq!([(); 5].map(|()| backoff.wait().as_secs()), [2, 4, 8, 10, 10]);
        assert_eq!(backoff.jittered(0), Duration::from_secs(5));
        assert_eq!(backoff.jittered(512), Duration::from_millis(7500));
        backoff.reset();
        assert_eq!(backoff.wait(), Duration::from_secs(2));
    }
}
