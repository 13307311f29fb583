use RestartPolicy::{Always, Never, OnFailure};
use Role::{Init, Main, Sidecar};

use super::Command::{Start, Stop};
use super::*;
use crate::fixtures::{container, spec};

/// A pod whose containers start as soon as they are told to.
struct Bench {
    spec: PodSpec,
    pod: Lifecycle,
    now: Duration,
    /// The container whose `postStart` hook takes its time.
    slow_hook: Option<usize>,
}

impl Bench {
    fn new(restart: RestartPolicy, roles: &[Role]) -> Self {
        let containers = roles.iter().map(|role| container(*role, 1)).collect();
        Self::boot(PodSpec { containers, restart, ..spec(1) }, &Outcome::default())
    }

    fn boot(spec: PodSpec, outcome: &Outcome) -> Self {
        let mut pod = Lifecycle::new(&spec, outcome);
        pod.resume();
        Self { spec, pod, now: Duration::ZERO, slow_hook: None }
    }

    fn reboot(&self) -> Self {
        Self::boot(self.spec.clone(), &self.pod.outcome())
    }

    fn step(&mut self) -> Vec<Command> {
        let mut commands = self.pod.step(self.now);
        assert_eq!(self.pod.step(self.now), []);
        for command in &commands {
            if let Start(index) = command {
                self.pod.note(*index, Note::Running, self.now);
                if self.slow_hook != Some(*index) {
                    self.pod.note(*index, Note::PostStartOver, self.now);
                }
            }
        }
        if !commands.is_empty() {
            commands.extend(self.step());
        }
        commands
    }

    fn note(&mut self, index: usize, note: Note) -> Vec<Command> {
        self.pod.note(index, note, self.now);
        self.step()
    }

    fn exit(&mut self, index: usize, code: i32) -> Vec<Command> {
        self.note(index, Note::Exited(code, Cause::new("Error", "")))
    }

    fn status(&self, index: usize) -> ContainerStatus {
        self.pod.containers(|_| Cause::new("ContainerCreating", "")).swap_remove(index)
    }
}

fn stop(index: usize, by: u32) -> Command {
    Stop { index, by: seconds(by) }
}

#[test]
fn restart_policies() {
    let rows = [
        (Always, Main, 0, true, Phase::Running),
        (Always, Main, 1, true, Phase::Running),
        (OnFailure, Main, 0, false, Phase::Succeeded),
        (OnFailure, Main, 1, true, Phase::Running),
        (Never, Main, 0, false, Phase::Succeeded),
        (Never, Main, 1, false, Phase::Failed),
        (Always, Init, 0, false, Phase::Running),
        (Always, Init, 1, true, Phase::Pending),
        (Never, Init, 1, false, Phase::Failed),
        (Never, Sidecar, 0, true, Phase::Pending),
    ];
    for (policy, role, code, restarts, phase) in rows {
        let mut bench = Bench::new(policy, &[role, Main][..if role == Main { 1 } else { 2 }]);
        assert_eq!(bench.step(), [Start(0)]);
        let restarted = bench.exit(0, code).contains(&Start(0));
        assert_eq!((restarted, bench.pod.phase()), (restarts, phase), "{policy:?} {role:?} {code}");
    }
}

#[test]
fn back_off_doubles_to_five_minutes_and_is_forgiven_after_ten() {
    let mut bench = Bench::new(Always, &[Main]);
    bench.step();
    let waits = [1, 1, 1, 1, 1, 1, 1, 599, 600, 1].map(|ran| {
        bench.now += seconds(ran);
        let crashed = bench.now;
        if bench.exit(0, 1).is_empty() {
            let state = bench.status(0).state;
            assert!(
                matches!(state, ContainerState::Waiting(why) if why.reason == "CrashLoopBackOff")
            );
            bench.now = bench.pod.deadline().unwrap();
            assert_eq!(bench.step(), [Start(0)]);
        }
        (bench.now - crashed).as_secs()
    });
    assert_eq!(waits, [0, 10, 20, 40, 80, 160, 300, 300, 0, 10]);
    let status = bench.status(0);
    assert_eq!((status.restarts, status.last.unwrap().exit_code), (10, 1));
    assert_eq!(bench.pod.deadline(), None);
}

#[test]
fn containers_start_in_order_and_sidecars_stop_last_in_reverse() {
    let mut bench = Bench::new(Always, &[Sidecar, Init, Sidecar, Main, Main]);
    assert_eq!(bench.step(), [Start(0)]);
    assert_eq!(bench.pod.deadline(), None);
    assert_eq!(bench.note(0, Note::Started), [Start(1)]);
    assert_eq!(bench.exit(0, 1), [Start(0)], "a sidecar's crash holds nothing up");
    assert_eq!(bench.exit(1, 0), [Start(2)]);
    assert!(!bench.pod.is_initialized());
    assert_eq!(bench.note(2, Note::Started), [Start(3), Start(4)]);
    for index in [3, 4, 0, 2] {
        assert!(!bench.pod.is_ready());
        bench.note(index, Note::Ready(true));
    }
    assert!(bench.pod.is_ready());

    bench.pod.halt(seconds(30));
    assert!(!bench.pod.is_ready());
    assert_eq!(bench.step(), [stop(3, 30), stop(4, 30)]);
    assert_eq!(bench.exit(3, 137), []);
    bench.pod.halt(seconds(5));
    assert_eq!(bench.step(), [stop(4, 5)], "a shorter grace period counts");
    assert_eq!(bench.exit(4, 137), [stop(2, 5)]);
    assert_eq!(bench.exit(2, 137), [stop(0, 5)]);
    bench.exit(0, 137);
    assert!(bench.pod.is_idle());
    assert_eq!(bench.pod.outcome(), Outcome::default(), "being stopped is not having finished");
    bench.pod.resume();
    assert_eq!(bench.step(), [Start(0)]);
}

#[test]
fn a_pod_ends_with_its_main_containers_whatever_its_sidecar_says() {
    let mut bench = Bench::new(Never, &[Sidecar, Main]);
    bench.step();
    bench.note(0, Note::Started);
    assert_eq!(bench.exit(1, 0), [stop(0, 30)]);
    assert_eq!(bench.pod.phase(), Phase::Running);
    assert_eq!(bench.reboot().step(), []);
    bench.exit(0, 137);
    assert_eq!(bench.pod.phase(), Phase::Succeeded);
}

#[test]
fn what_has_finished_does_not_run_again_after_a_reboot() {
    let mut bench = Bench::new(OnFailure, &[Init, Main, Main]);
    bench.step();
    bench.exit(0, 0);
    bench.exit(1, 0);
    let mut bench = bench.reboot();
    assert_eq!(bench.step(), [Start(0)]);
    assert_eq!(bench.exit(0, 0), [Start(2)]);
    bench.exit(2, 0);
    let mut again = bench.reboot();
    assert_eq!((again.step(), again.pod.phase()), (vec![], Phase::Succeeded));
    assert!(again.pod.is_initialized());
    assert_eq!(again.pod.outcome(), bench.pod.outcome());
}

#[test]
fn a_reboot_fails_a_pod_that_runs_only_once_if_any_of_it_had_begun() {
    type Row<'a> = (&'a str, &'a [Role], &'a [usize], Phase, &'a [Option<i32>]);
    let rows: [Row; 5] = [
        ("while it runs", &[Main], &[], Phase::Failed, &[Some(255)]),
        ("in an init container", &[Init, Main], &[], Phase::Failed, &[Some(255), None]),
        ("after one", &[Init, Main], &[0], Phase::Failed, &[Some(0), Some(255)]),
        ("with one of two done", &[Main, Main], &[1], Phase::Failed, &[Some(255), Some(0)]),
        (
            "while its sidecar stops",
            &[Sidecar, Main],
            &[1],
            Phase::Succeeded,
            &[Some(255), Some(0)],
        ),
    ];
    for (name, roles, exits, phase, codes) in rows {
        let mut bench = Bench::new(Never, roles);
        bench.step();
        bench.note(0, Note::Started);
        exits.iter().for_each(|index| drop(bench.exit(*index, 0)));
        let mut after = bench.reboot();
        assert_eq!((after.step(), after.pod.phase()), (vec![], phase), "{name}");
        assert!(after.pod.slots.iter().map(Slot::exit_code).eq(codes.iter().copied()), "{name}");
        assert_eq!(after.reboot().pod.outcome(), after.pod.outcome(), "{name}");
    }
}

#[test]
fn only_a_pod_that_runs_once_is_written_down_before_it_starts() {
    let mut once = Bench::new(Never, &[Main]);
    once.pod.step(once.now);
    once.note(0, Note::Blocked(Cause::new("CreateContainerConfigError", ""), None));
    assert_eq!(once.reboot().step(), [Start(0)], "it had not begun");
    once.pod.note(0, Note::Beginning, once.now);
    let before_the_start = once.pod.outcome();
    assert!(before_the_start.has_begun());
    once.note(0, Note::Running);
    assert_eq!(once.pod.outcome(), before_the_start, "one write is enough");

    for policy in [Always, OnFailure] {
        let mut bench = Bench::new(policy, &[Init, Main]);
        bench.step();
        bench.exit(0, 0);
        bench.exit(1, 1);
        assert_eq!(bench.pod.outcome(), Outcome::default());
    }
}

#[test]
fn a_new_definition_replaces_only_its_container_and_ends_a_back_off() {
    let mut bench = Bench::new(OnFailure, &[Main, Main]);
    bench.step();
    bench.pod.redefine(1);
    assert_eq!(bench.step(), [stop(1, 30)]);
    assert_eq!(bench.exit(1, 0), [Start(1)]);
    bench.exit(1, 1);
    assert_eq!(bench.exit(1, 1), []);
    bench.pod.redefine(1);
    assert_eq!(bench.step(), [Start(1)]);
}

#[test]
fn a_blocked_container_waits_for_new_data() {
    let mut bench = Bench::new(Never, &[Main]);
    bench.pod.step(bench.now);
    let cause = Cause::new("CreateContainerConfigError", "no such key");
    assert_eq!(bench.note(0, Note::Blocked(cause.clone(), None)), []);
    assert_eq!(bench.status(0).state, ContainerState::Waiting(cause));
    assert_eq!((bench.pod.phase(), bench.pod.deadline()), (Phase::Pending, None));
    bench.pod.unblock();
    assert_eq!((bench.step(), bench.status(0).restarts), (vec![Start(0)], 0));
}

#[test]
fn an_evicted_pod_fails_for_good() {
    let mut bench = Bench::new(Always, &[Main]);
    bench.step();
    bench.pod.fail(Cause::new("Evicted", ""), Duration::ZERO);
    assert_eq!(bench.step(), [stop(0, 0)]);
    assert_eq!((bench.exit(0, 137), bench.pod.phase()), (vec![], Phase::Failed));
    let state = bench.status(0).state;
    assert!(matches!(state, ContainerState::Terminated(end) if end.cause.reason == "Evicted"));
    assert_eq!(bench.reboot().step(), []);
}

#[test]
fn a_main_container_waits_for_one_try_of_the_post_start_hook_before_it() {
    let cause = || Cause::new("Error", "");
    for (note, next) in [
        (Note::PostStartOver, &[Start(1), Start(2)][..]),
        (Note::Blocked(cause(), None), &[Start(1), Start(2)]),
        (Note::Exited(128, cause()), &[Start(0), Start(1), Start(2)]),
    ] {
        let mut bench = Bench { slow_hook: Some(0), ..Bench::new(Always, &[Main, Main, Main]) };
        assert_eq!((bench.step(), bench.pod.deadline()), (vec![Start(0)], None));
        assert_eq!(bench.note(0, note), next);
    }
}

#[test]
fn a_sidecar_has_two_seconds_to_stop_unless_its_pod_is_evicted() {
    for (main_ends, evicted, by) in
        [(10, false, 30), (29, false, 31), (30, false, 32), (30, true, 30)]
    {
        let mut bench = Bench::new(Always, &[Sidecar, Main]);
        bench.step();
        bench.note(0, Note::Started);
        bench.pod.halt(seconds(30));
        if evicted {
            bench.pod.fail(Cause::new("Evicted", ""), seconds(30));
        }
        assert_eq!(bench.step(), [stop(1, 30)]);
        bench.now = seconds(main_ends);
        assert_eq!(bench.exit(1, 137), [stop(0, by)]);
        bench.now += seconds(1);
        assert_eq!(bench.step(), [], "the time is given once");
    }
}
