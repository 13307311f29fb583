//! Token buckets, with time as an argument.

use std::time::Duration;

/// One unit comes back `every` so long, and at most `burst` are saved up.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Rate {
    every: Duration,
    burst: u32,
}

impl Rate {
    pub(crate) const fn new(every: Duration, burst: u32) -> Self {
        Self { every, burst }
    }

    pub(crate) const fn per_second(count: u64, burst: u32) -> Self {
        Self::new(Duration::from_nanos(1_000_000_000 / count), burst)
    }
}

/// It starts full.
#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Bucket {
    full_at: Duration,
}

impl Bucket {
    /// Takes all of `cost`, or nothing.
    pub(crate) fn take(&mut self, rate: Rate, cost: u32, now: Duration) -> bool {
        let mut after = *self;
        let is_there = after.borrow(rate, cost, now).is_zero();
        if is_there {
            *self = after;
        }
        is_there
    }

    /// Takes `cost` in any case, and returns how long it is until that much was there.
    pub(crate) fn borrow(&mut self, rate: Rate, cost: u32, now: Duration) -> Duration {
        self.full_at = self.full_at.max(now).saturating_add(rate.every * cost);
        self.full_at.saturating_sub(now + rate.every * rate.burst)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_saved_up_once_and_a_refusal_costs_nothing() {
        let (rate, mut bucket) = (Rate::per_second(2, 5), Bucket::default());
        let mut taken =
            |second| (0..100).filter(|_| bucket.take(rate, 1, Duration::from_secs(second))).count();
        assert_eq!([0, 0, 1, 3, 1000].map(&mut taken), [5, 0, 2, 4, 5]);
        assert_eq!(bucket.borrow(rate, 3, Duration::from_secs(1000)), Duration::from_millis(1500));
    }
}
