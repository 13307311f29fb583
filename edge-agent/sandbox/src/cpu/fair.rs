//! Who runs next: weighted fair shares under hard limits. Pure arithmetic on a given clock.
//!
//! Each container has a virtual time, which advances by the CPU it uses divided by its weight.
//! The one furthest behind runs. With requests of 300m and 100m, a 5 ms slice moves the first by
//! 16.7 and the second by 50, so the first runs three slices to the other's one.

use std::time::Duration;

use crate::Cpu;

/// The weight of a container that requests nothing: 1% of a core beside a full request.
const MIN_WEIGHT: u32 = 10;
/// How much of its own CPU time a container can be behind. It lets one that was asleep go first,
/// and keeps one that slept for an hour from having the node to itself afterwards.
const MAX_LAG: Duration = Duration::from_millis(10);
/// How long a limited container can save up its allowance: the period that Linux uses.
const MAX_SAVING: Duration = Duration::from_millis(100);

/// One container's account.
#[derive(Clone, Debug)]
pub(super) struct Share {
    weight: u32,
    limit_millis: Option<u32>,
    virtual_time: i128,
    /// When its limit will have paid for all the CPU that it has used.
    paid_at: Duration,
}

impl Share {
    pub(super) fn new(cpu: Cpu) -> Self {
        Self {
            weight: cpu.request_millis.max(MIN_WEIGHT),
            limit_millis: cpu.limit_millis.filter(|&millis| millis > 0),
            virtual_time: i128::MIN,
            paid_at: Duration::ZERO,
        }
    }

    /// Records a run that used `cpu` and ended at `now`.
    pub(super) fn charge(&mut self, cpu: Duration, now: Duration) {
        self.virtual_time += self.scaled(cpu);
        if let Some(millis) = self.limit_millis {
            let from = self.paid_at.max(now.saturating_sub(cpu + MAX_SAVING));
            self.paid_at = from + cpu * 1000 / millis;
        }
    }

    /// Lifts the limit and clears the debt.
    pub(super) fn forgive(&mut self) {
        *self = Self::new(Cpu { request_millis: self.weight, limit_millis: None });
    }

    pub(super) fn is_throttled(&self, now: Duration) -> bool {
        self.paid_at > now
    }

    fn scaled(&self, cpu: Duration) -> i128 {
        cpu.as_nanos() as i128 * 1000 / i128::from(self.weight)
    }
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
            None => {
                waiting.map(|(_, share)| share.paid_at).min().map_or(Next::Idle, Next::WaitUntil)
            }
        }
    }

    /// Records that `share` starts a run.
    pub(super) fn begin(&mut self, share: &mut Share) {
        share.virtual_time = self.position(share);
        self.0 = self.0.max(share.virtual_time);
    }

    fn position(&self, share: &Share) -> i128 {
        share.virtual_time.max(self.0 - share.scaled(MAX_LAG))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpu::SLICE;

    fn request(request_millis: u32) -> Share {
        Share::new(Cpu { request_millis, limit_millis: None })
    }

    fn limit(millis: u32) -> Share {
        Share::new(Cpu { request_millis: millis, limit_millis: Some(millis) })
    }

    #[derive(Default)]
    struct Node {
        clock: Clock,
        now: Duration,
    }

    impl Node {
        /// Lets single-threaded guests spin for `slices`, and returns the millicores each got.
        fn spin(&mut self, cores: usize, shares: &mut [Share], slices: u32) -> Vec<u32> {
            let mut ran = vec![0; shares.len()];
            let mut on_core = vec![None; cores];
            for _ in 0..slices {
                for core in 0..cores {
                    on_core[core] = None;
                    let waiting =
                        shares.iter().enumerate().filter(|(i, _)| !on_core.contains(&Some(*i)));
                    if let Next::Run(i) = self.clock.next(waiting, self.now) {
                        self.clock.begin(&mut shares[i]);
                        on_core[core] = Some(i);
                    }
                }
                self.now += SLICE;
                for &i in on_core.iter().flatten() {
                    shares[i].charge(SLICE, self.now);
                    ran[i] += 1;
                }
            }
            ran.iter().map(|count| count * 1000 / slices).collect()
        }
    }

    #[track_caller]
    fn assert_near(got: &[u32], expected: &[u32]) {
        let near = got.iter().zip(expected).all(|(got, expected)| got.abs_diff(*expected) <= 15);
        assert!(near, "got {got:?}, expected about {expected:?}");
    }

    #[test]
    fn cores_are_shared_by_weight_and_capped_by_limits() {
        for (cores, mut shares, expected) in [
            (1, vec![request(300), request(100)], vec![750, 250]),
            (1, vec![request(0), request(0)], vec![500, 500]),
            (1, vec![request(990), request(0)], vec![990, 10]),
            (1, vec![limit(250)], vec![250]),
            (1, vec![limit(250), request(0)], vec![250, 750]),
            (2, vec![request(100); 4], vec![500; 4]),
            // The first cannot use its weight on one thread. The others still share by theirs.
            (2, vec![request(4000), request(200), request(100)], vec![1000, 667, 333]),
        ] {
            assert_near(&Node::default().spin(cores, &mut shares, 4000), &expected);
        }
    }

    #[test]
    fn a_guest_that_wakes_goes_before_spinners_whatever_their_weight() {
        for (spinner, sleeper) in [(0, 0), (1000, 0), (0, 1000)] {
            let mut node = Node::default();
            let (mut spinners, mut sleeper) =
                ([request(spinner), request(spinner)], request(sleeper));
            for _ in 0..50 {
                node.spin(1, &mut spinners, 20);
                let waiting = spinners.iter().chain([&sleeper]).enumerate();
                assert_eq!(node.clock.next(waiting, node.now), Next::Run(2));
                node.clock.begin(&mut sleeper);
                sleeper.charge(Duration::from_micros(300), node.now);
            }
        }
    }

    #[test]
    fn a_long_sleep_earns_no_long_run() {
        let mut node = Node::default();
        let mut shares = [request(100), request(100), limit(100)];
        node.spin(1, &mut shares[..1], 10_000);
        assert_near(&node.spin(1, &mut shares, 400), &[450, 450, 100]);
    }

    #[test]
    fn a_throttled_guest_waits_until_its_limit_has_paid() {
        let (mut clock, mut share) = (Clock::default(), limit(250));
        let ms = Duration::from_millis;
        clock.begin(&mut share);
        // 50 ms of CPU cost 200 ms. The run itself paid 50 of them, and savings 100.
        share.charge(ms(50), ms(1000));
        assert_eq!(clock.next([((), &share)].into_iter(), ms(1000)), Next::WaitUntil(ms(1050)));
        assert_eq!(clock.next([((), &share)].into_iter(), ms(1050)), Next::Run(()));
        share.forgive();
        assert_eq!(clock.next([((), &share)].into_iter(), ms(1000)), Next::Run(()));
    }
}
