//! Who runs next: weighted fair shares under hard limits. Pure arithmetic on a given clock.
//!
//! Each container has a virtual time, which advances by the CPU it uses divided by its weight.
//! The one furthest behind runs. With requests of 300m and 100m, a 5 ms slice moves the first by
//! 16.7 and the second by 50, so the first runs three slices to the other's one.

use std::time::Duration;

use super::SLICE;
use crate::Cpu;

/// The weight of a container that requests nothing: 1% of a core beside a full request.
const MIN_WEIGHT: u32 = 10;
/// How much of its own CPU time a container can be behind. It lets one that was asleep go first,
/// and keeps one that slept for an hour from having the node to itself afterwards.
const MAX_LAG: Duration = Duration::from_millis(10);
/// How long a limited container can save up its allowance: the period that Linux uses.
const MAX_SAVING: Duration = Duration::from_millis(100);
/// Short bursts between sleeps, up to this part of a core, are charged at [`LIGHT_WEIGHT`]. A
/// mostly idle server then answers at once even if it requests nothing and its neighbours do.
const LIGHT_MILLIS: u32 = 100;
const LIGHT_WEIGHT: u32 = 1000;

/// A rate of CPU use.
#[derive(Clone, Debug)]
struct Allowance {
    millis: u32,
    /// When the rate will have paid for all that was spent.
    paid_at: Duration,
}

impl Allowance {
    fn new(millis: u32) -> Self {
        Self { millis, paid_at: Duration::ZERO }
    }

    fn spend(&mut self, cpu: Duration, now: Duration) {
        let from = self.paid_at.max(now.saturating_sub(cpu + MAX_SAVING));
        self.paid_at = from + cpu * 1000 / self.millis;
    }
}

/// One container's account.
#[derive(Clone, Debug)]
pub(super) struct Share {
    weight: u32,
    limit: Option<Allowance>,
    light: Allowance,
    virtual_time: i128,
    since_sleep: Duration,
}

impl Share {
    pub(super) fn new(cpu: Cpu) -> Self {
        Self {
            weight: cpu.request_millis.max(MIN_WEIGHT),
            limit: cpu.limit_millis.filter(|&millis| millis > 0).map(Allowance::new),
            light: Allowance::new(LIGHT_MILLIS),
            virtual_time: i128::MIN,
            since_sleep: Duration::ZERO,
        }
    }

    /// Records a run that used `cpu` and ended at `now`.
    pub(super) fn charge(&mut self, cpu: Duration, now: Duration) {
        self.since_sleep += cpu;
        let mut weight = self.weight;
        if self.since_sleep < SLICE && self.light.paid_at <= now {
            self.light.spend(cpu, now);
            weight = weight.max(LIGHT_WEIGHT);
        }
        self.virtual_time += scaled(cpu, weight);
        if let Some(limit) = &mut self.limit {
            limit.spend(cpu, now);
        }
    }

    /// Records that the last run ended in a wait, and was not cut short.
    pub(super) fn slept(&mut self) {
        self.since_sleep = Duration::ZERO;
    }

    /// Lifts the limit and clears the debt.
    pub(super) fn forgive(&mut self) {
        *self = Self::new(Cpu { request_millis: self.weight, limit_millis: None });
    }

    pub(super) fn is_throttled(&self, now: Duration) -> bool {
        self.may_run_at() > now
    }

    fn may_run_at(&self) -> Duration {
        self.limit.as_ref().map_or(Duration::ZERO, |limit| limit.paid_at)
    }
}

fn scaled(cpu: Duration, weight: u32) -> i128 {
    cpu.as_nanos() as i128 * 1000 / i128::from(weight)
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Next<K> {
    Run(K),
    /// All that want to run are throttled until then.
    WaitUntil(Duration),
    Idle,
}

/// The node's virtual time: the furthest at which anyone has been chosen to run.
#[derive(Default)]
pub(super) struct Clock(i128);

impl Clock {
    /// Chooses among the containers that want to run. The first wins a tie.
    pub(super) fn next<'a, K>(
        &self,
        waiting: impl Iterator<Item = (K, &'a Share)> + Clone,
        now: Duration,
    ) -> Next<K> {
        let allowed = waiting.clone().filter(|(_, share)| !share.is_throttled(now));
        match allowed.min_by_key(|(_, share)| self.position(share)) {
            Some((key, _)) => Next::Run(key),
            None => waiting
                .map(|(_, share)| share.may_run_at())
                .min()
                .map_or(Next::Idle, Next::WaitUntil),
        }
    }

    /// Records that `share` starts a run.
    pub(super) fn begin(&mut self, share: &mut Share) {
        share.virtual_time = self.position(share);
        self.0 = self.0.max(share.virtual_time);
    }

    fn position(&self, share: &Share) -> i128 {
        share.virtual_time.max(self.0 - scaled(MAX_LAG, share.weight))
    }
}

#[cfg(test)]
mod tests;
