//! Which of a pod's containers to start and stop, and when. Pure.

#[cfg(test)]
mod tests;

use std::time::Duration;

use skerry_protocol::pod::{PodSpec, RestartPolicy, Role};
use skerry_protocol::status::{Cause, ContainerState, ContainerStatus, Phase, Termination};

use crate::clock::{moment, seconds};
use crate::ledger::outcome::{Outcome, Verdict, interrupted};

// Kubernetes' back-off. The first restart does not wait.
const FIRST_BACK_OFF: Duration = Duration::from_secs(10);
const MAX_BACK_OFF: Duration = Duration::from_secs(300);
const FORGIVEN_AFTER: Duration = Duration::from_secs(600);
/// What a sidecar has for its `preStop` when the others used up the grace period, as in Kubernetes.
const MIN_SIDECAR_GRACE: Duration = Duration::from_secs(2);

/// What a container's instance reports.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Note {
    /// It could not be created. It is tried again after the wait, or when the pod's data changes.
    Blocked(Cause, Option<Duration>),
    /// It may run only once, and starts as soon as the disk knows that.
    Beginning,
    Running,
    /// Its `postStart` hook has passed or failed, or it has none.
    PostStartOver,
    /// Its `postStart` hook and its startup probe have passed.
    Started,
    Ready(bool),
    Exited(i32, Cause),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Command {
    Start(usize),
    /// Gracefully, and by force at `by`.
    Stop {
        index: usize,
        by: Duration,
    },
}

#[derive(Debug, Clone, PartialEq)]
enum State {
    Pending,
    Blocked {
        cause: Cause,
        retry_at: Option<Duration>,
    },
    Creating,
    Running {
        since: Duration,
        started: bool,
        ready: bool,
    },
    BackOff {
        until: Duration,
        wait: Duration,
    },
    /// Stopped with its pod. It runs again if the pod does.
    Stopped(Termination),
    Done(Termination),
}

#[derive(Debug)]
struct Slot {
    role: Role,
    state: State,
    last: Option<Termination>,
    starts: u32,
    /// It has run, or is about to.
    has_begun: bool,
    next_back_off: Duration,
    /// It has been told to stop by then.
    stop_by: Option<Duration>,
    /// The instance is of an earlier definition.
    outdated: bool,
    /// The main containers after it wait for its first try at starting, `postStart` included.
    holds_back: bool,
}

impl Slot {
    fn is_live(&self) -> bool {
        matches!(self.state, State::Creating | State::Running { .. })
    }

    fn due_at(&self) -> Option<Duration> {
        match self.state {
            State::Pending => Some(Duration::ZERO),
            State::BackOff { until, .. } => Some(until),
            State::Blocked { retry_at, .. } => retry_at,
            _ => None,
        }
    }

    fn exit_code(&self) -> Option<i32> {
        if let State::Done(end) = &self.state { Some(end.exit_code) } else { None }
    }

    fn is_ready(&self) -> bool {
        match self.role {
            Role::Init => self.exit_code() == Some(0),
            _ => self.stop_by.is_none() && matches!(self.state, State::Running { ready: true, .. }),
        }
    }

    /// Whether the container after this one may start.
    fn is_cleared(&self) -> bool {
        match self.role {
            Role::Init => self.exit_code() == Some(0),
            _ => matches!(self.state, State::Running { started: true, .. }),
        }
    }

    fn stop(&mut self, index: usize, by: Duration) -> Option<Command> {
        (self.is_live() && self.stop_by.is_none_or(|told| by < told)).then(|| {
            self.stop_by = Some(by);
            Command::Stop { index, by }
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Mode {
    /// Nothing runs.
    Idle,
    Running,
    Stopping {
        by: Duration,
    },
}

#[derive(Debug)]
pub(super) struct Lifecycle {
    policy: RestartPolicy,
    grace: Duration,
    slots: Vec<Slot>,
    /// The init containers and sidecars before this index no longer hold up the rest.
    cleared: usize,
    mode: Mode,
    /// It takes effect once the pod is idle.
    verdict: Option<Verdict>,
}

impl Lifecycle {
    pub(super) fn new(spec: &PodSpec, outcome: &Outcome) -> Self {
        let slot = |(index, role)| {
            let ended = outcome.containers.iter().find(|(at, _)| *at == index);
            Slot {
                role,
                state: ended.map_or(State::Pending, |(_, end)| State::Done(end.clone())),
                last: None,
                starts: 0,
                has_begun: ended.is_some(),
                next_back_off: Duration::ZERO,
                stop_by: None,
                outdated: false,
                holds_back: false,
            }
        };
        let slots: Vec<Slot> =
            spec.containers.iter().map(|c| c.role).enumerate().map(slot).collect();
        let main_has_run =
            slots.iter().any(|slot| slot.role == Role::Main && slot.exit_code().is_some());
        let mut lifecycle = Self {
            policy: spec.restart,
            grace: seconds(spec.grace_seconds),
            slots,
            cleared: 0,
            mode: Mode::Idle,
            verdict: outcome.verdict.clone(),
        };
        if main_has_run {
            lifecycle.cleared = lifecycle.init_count();
        }
        if spec.restart == RestartPolicy::Never
            && outcome.has_begun()
            && !spec.containers.is_empty()
        {
            // As with the kubelet, no container starts in what is left of such a pod.
            let phase = lifecycle.final_phase().unwrap_or(Phase::Failed);
            lifecycle.verdict.get_or_insert(Verdict { phase, cause: None });
        }
        lifecycle
    }

    fn init_count(&self) -> usize {
        self.slots.iter().take_while(|slot| slot.role != Role::Main).count()
    }

    pub(super) fn is_idle(&self) -> bool {
        self.mode == Mode::Idle
    }

    pub(super) fn is_running(&self) -> bool {
        self.mode == Mode::Running
    }

    pub(super) fn is_stopping(&self) -> bool {
        matches!(self.mode, Mode::Stopping { .. })
    }

    /// Lets an idle pod run, from its first init container on.
    pub(super) fn resume(&mut self) {
        if !self.is_idle() || self.verdict.is_some() {
            return;
        }
        (self.mode, self.cleared) = (Mode::Running, 0);
        for slot in &mut self.slots {
            match std::mem::replace(&mut slot.state, State::Pending) {
                done @ State::Done(_) if slot.role == Role::Main => slot.state = done,
                State::Stopped(end) | State::Done(end) => slot.last = Some(end),
                _ => {}
            }
            slot.holds_back = slot.role == Role::Main && slot.state == State::Pending;
        }
    }

    /// Stops the pod by this time, unless it already has to be sooner.
    pub(super) fn halt(&mut self, by: Duration) {
        match self.mode {
            Mode::Idle => {}
            Mode::Running => self.mode = Mode::Stopping { by },
            Mode::Stopping { by: told } => self.mode = Mode::Stopping { by: by.min(told) },
        }
    }

    /// Fails the pod for good, unless it has ended already.
    pub(super) fn fail(&mut self, cause: Cause, by: Duration) {
        self.verdict.get_or_insert(Verdict { phase: Phase::Failed, cause: Some(cause) });
        self.halt(by);
    }

    /// The container has a new definition, which replaces a running instance and ends a back-off.
    pub(super) fn redefine(&mut self, index: usize) {
        let Some(slot) = self.slots.get_mut(index) else { return };
        slot.next_back_off = Duration::ZERO;
        slot.outdated = slot.is_live();
        if slot.due_at().is_some() {
            slot.state = State::Pending;
        }
    }

    /// The pod's data has changed, so that a container which lacked some may start now.
    pub(super) fn unblock(&mut self) {
        for slot in &mut self.slots {
            if let State::Blocked { retry_at, .. } = &mut slot.state {
                *retry_at = Some(Duration::ZERO);
            }
        }
    }

    pub(super) fn note(&mut self, index: usize, note: Note, now: Duration) {
        let Some(slot) = self.slots.get_mut(index) else { return };
        if matches!(note, Note::PostStartOver | Note::Blocked(..) | Note::Exited(..)) {
            slot.holds_back = false;
        }
        match (note, &mut slot.state) {
            (Note::Blocked(cause, wait), _) => {
                let wait = if slot.outdated { Some(Duration::ZERO) } else { wait };
                (slot.stop_by, slot.outdated) = (None, false);
                slot.state = State::Blocked { cause, retry_at: wait.map(|wait| now + wait) };
            }
            (Note::Beginning, _) => slot.has_begun = true,
            (Note::Running, state) => {
                slot.has_begun = true;
                *state = State::Running { since: now, started: false, ready: false };
                slot.starts = slot.starts.saturating_add(1);
            }
            (Note::Started, State::Running { started, .. }) => *started = true,
            (Note::Ready(is_ready), State::Running { ready, .. }) => *ready = is_ready,
            (Note::Exited(exit_code, cause), &mut State::Running { since, .. }) => {
                let end =
                    Termination { exit_code, cause, span: Some((moment(since), moment(now))) };
                self.exited(index, end, now.saturating_sub(since), now);
            }
            (Note::PostStartOver | Note::Started | Note::Ready(_) | Note::Exited(..), _) => {}
        }
    }

    fn exited(&mut self, index: usize, end: Termination, ran: Duration, now: Duration) {
        let slot = &mut self.slots[index];
        slot.stop_by = None;
        let outdated = std::mem::take(&mut slot.outdated);
        let restarts = match (slot.role, self.policy) {
            (Role::Sidecar, _) | (Role::Main, RestartPolicy::Always) => true,
            (_, RestartPolicy::Never) => false,
            _ => end.exit_code != 0,
        };
        if self.mode != Mode::Running {
            // `get pods` shows a container's reason in preference to its pod's.
            let fate = self.verdict.as_ref().and_then(|verdict| verdict.cause.clone());
            slot.state = State::Stopped(Termination { cause: fate.unwrap_or(end.cause), ..end });
        } else if outdated {
            (slot.state, slot.last) = (State::Pending, Some(end));
        } else if restarts {
            let wait = if ran >= FORGIVEN_AFTER { Duration::ZERO } else { slot.next_back_off };
            slot.next_back_off = (wait * 2).clamp(FIRST_BACK_OFF, MAX_BACK_OFF);
            (slot.state, slot.last) = (State::BackOff { until: now + wait, wait }, Some(end));
        } else {
            slot.state = State::Done(end);
        }
    }

    /// What to do now. Asked again at once, it has nothing more.
    pub(super) fn step(&mut self, now: Duration) -> Vec<Command> {
        if self.mode == Mode::Running
            && let Some(phase) = self.final_phase()
        {
            self.verdict = Some(Verdict { phase, cause: None });
            self.halt(now + self.grace);
        }
        match self.mode {
            Mode::Idle => Vec::new(),
            Mode::Running => self.start_due(now),
            Mode::Stopping { by } => self.stop_next(by, now),
        }
    }

    fn final_phase(&self) -> Option<Phase> {
        let codes =
            |role| self.slots.iter().filter(move |slot| slot.role == role).map(Slot::exit_code);
        if codes(Role::Init).flatten().any(|code| code != 0) {
            return Some(Phase::Failed);
        }
        let codes: Vec<i32> = codes(Role::Main).collect::<Option<_>>()?;
        Some(if codes.iter().all(|code| *code == 0) { Phase::Succeeded } else { Phase::Failed })
    }

    /// How many containers have had their turn.
    fn admitted(&self) -> usize {
        if !self.is_initialized() {
            return self.cleared + 1;
        }
        self.slots.iter().position(|slot| slot.holds_back).map_or(self.slots.len(), |at| at + 1)
    }

    fn start_due(&mut self, now: Duration) -> Vec<Command> {
        while !self.is_initialized() && self.slots[self.cleared].is_cleared() {
            self.cleared += 1;
        }
        let (admitted, mut commands) = (self.admitted(), Vec::new());
        for (index, slot) in self.slots.iter_mut().enumerate().take(admitted) {
            if slot.outdated {
                commands.extend(slot.stop(index, now + self.grace));
            } else if slot.due_at().is_some_and(|due| due <= now) {
                slot.state = State::Creating;
                commands.push(Command::Start(index));
            }
        }
        commands
    }

    /// Sidecars stop after the rest, one at a time and the last one first.
    fn stop_next(&mut self, mut by: Duration, now: Duration) -> Vec<Command> {
        let live = || self.slots.iter().enumerate().filter(|(_, slot)| slot.is_live());
        let others = live().filter(|(_, slot)| slot.role != Role::Sidecar);
        let mut next: Vec<usize> = others.map(|(index, _)| index).collect();
        if next.is_empty() {
            next.extend(live().next_back().map(|(index, _)| index));
            // An eviction cannot wait. Nor can a lease, whose end each instance watches itself.
            let is_evicted = self.verdict.as_ref().is_some_and(|verdict| verdict.cause.is_some());
            if !is_evicted && !self.grace.is_zero() {
                by = by.max(now + MIN_SIDECAR_GRACE);
            }
        }
        if next.is_empty() {
            self.mode = Mode::Idle;
            for slot in
                self.slots.iter_mut().filter(|slot| matches!(slot.state, State::BackOff { .. }))
            {
                slot.state = slot.last.take().map_or(State::Pending, State::Stopped);
            }
        }
        next.into_iter().filter_map(|index| self.slots[index].stop(index, by)).collect()
    }

    /// When [`Lifecycle::step`] next has work, if no note comes first.
    pub(super) fn deadline(&self) -> Option<Duration> {
        let admitted = if self.mode == Mode::Running { self.admitted() } else { 0 };
        self.slots.iter().take(admitted).filter_map(Slot::due_at).min()
    }

    pub(super) fn is_initialized(&self) -> bool {
        self.cleared >= self.init_count()
    }

    pub(super) fn is_ready(&self) -> bool {
        self.mode == Mode::Running && self.is_initialized() && self.slots.iter().all(Slot::is_ready)
    }

    pub(super) fn is_backing_off(&self, index: usize) -> bool {
        let state = self.slots.get(index).map(|slot| &slot.state);
        matches!(state, Some(State::BackOff { wait, .. }) if !wait.is_zero())
    }

    pub(super) fn is_done(&self, index: usize) -> bool {
        self.slots.get(index).is_some_and(|slot| slot.exit_code().is_some())
    }

    /// How the pod has ended, once it has.
    pub(super) fn verdict(&self) -> Option<&Verdict> {
        self.verdict.as_ref().filter(|_| self.is_idle())
    }

    pub(super) fn phase(&self) -> Phase {
        let has_run = |slot: &Slot| slot.starts > 0 || slot.exit_code().is_some();
        match self.verdict() {
            Some(verdict) => verdict.phase,
            None if self.slots.is_empty() => Phase::Pending,
            None if self.slots.iter().filter(|s| s.role == Role::Main).all(has_run) => {
                Phase::Running
            }
            None => Phase::Pending,
        }
    }

    /// What the next run of the agent is to find, should this one end now.
    pub(super) fn outcome(&self) -> Outcome {
        let verdict = self.verdict().cloned();
        let ended = self.slots.iter().enumerate().filter_map(|(index, slot)| {
            let end = match &slot.state {
                State::Done(end) if slot.role == Role::Main => end,
                State::Done(end) | State::Stopped(end) if verdict.is_some() => end,
                _ if !slot.has_begun || self.policy != RestartPolicy::Never => return None,
                State::Done(end) | State::Stopped(end) => end,
                _ => &interrupted(),
            };
            Some((index, Termination { span: None, ..end.clone() }))
        });
        Outcome { containers: ended.collect(), verdict }
    }

    /// `waiting` explains a container that has not been created yet.
    pub(super) fn containers(&self, waiting: impl Fn(usize) -> Cause) -> Vec<ContainerStatus> {
        let status = |(index, slot): (usize, &Slot)| ContainerStatus {
            state: match &slot.state {
                State::Pending | State::Creating => ContainerState::Waiting(waiting(index)),
                State::Blocked { cause, .. } => ContainerState::Waiting(cause.clone()),
                State::Running { since, .. } => ContainerState::Running { since: moment(*since) },
                State::BackOff { wait, .. } => ContainerState::Waiting(Cause::new(
                    "CrashLoopBackOff",
                    format!("back-off {}s restarting failed container", wait.as_secs()),
                )),
                State::Stopped(end) | State::Done(end) => ContainerState::Terminated(end.clone()),
            },
            last: slot.last.clone(),
            restarts: slot.starts.saturating_sub(1),
            started: matches!(slot.state, State::Running { started: true, .. }),
            ready: slot.is_ready(),
            earlier_image: None,
        };
        self.slots.iter().enumerate().map(status).collect()
    }
}
