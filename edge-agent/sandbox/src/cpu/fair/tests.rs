use super::*;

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
        let (mut spinners, mut sleeper) = ([request(spinner), request(spinner)], request(sleeper));
        for _ in 0..500 {
            node.spin(1, &mut spinners, 4);
            let waiting = spinners.iter().chain([&sleeper]).enumerate();
            assert_eq!(node.clock.next(waiting, node.now), Next::Run(2));
            node.clock.begin(&mut sleeper);
            sleeper.charge(Duration::from_millis(1), node.now);
            sleeper.slept();
        }
    }
}

#[test]
fn many_short_bursts_gain_only_the_light_allowance() {
    let (mut clock, mut now) = (Clock::default(), Duration::ZERO);
    let (mut shares, mut ran) = ([request(990), request(0)], [0, 0]);
    for _ in 0..20_000 {
        let Next::Run(i) = clock.next(shares.iter().enumerate(), now) else { panic!("idle") };
        clock.begin(&mut shares[i]);
        now += Duration::from_millis(1);
        shares[i].charge(Duration::from_millis(1), now);
        shares[1].slept();
        ran[i] += 1;
    }
    assert_near(&ran.map(|millis| millis / 20), &[890, 110]);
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
