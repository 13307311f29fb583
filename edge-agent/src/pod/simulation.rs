//! A supervisor in virtual time, for a pod of one container whose spec does not change. See
//! [`crate::simulation`].

use std::sync::Arc;
use std::time::Duration;

use skerry_protocol::pod::RestartPolicy;
use skerry_protocol::status::Cause;

use super::lifecycle::{Command, Lifecycle, Note};
use super::status::pod_status;
use super::{Order, Outcome, Report};
use crate::clock::seconds;
use crate::ledger::Entry;
use crate::planner::Goal;
use crate::planner::lease::Lease;
use crate::simulation::Effect;

pub(crate) struct Supervisor {
    pub(crate) order: Order,
    pub(crate) report: Report,
    lifecycle: Lifecycle,
    /// An order or a note has come since the last report.
    woken: bool,
    /// Its container is due, and may have to wait for the disk.
    is_beginning: bool,
}

fn report(order: &Order, lifecycle: &Lifecycle) -> Report {
    Report {
        serial: order.serial,
        active: !lifecycle.is_idle(),
        status: Arc::new(pod_status(order, &order.pod.spec, lifecycle, None, |_| None)),
        outcome: lifecycle.outcome(),
    }
}

impl Supervisor {
    pub(crate) fn new(entry: &Entry, goal: Goal, outcome: &Outcome) -> Self {
        let order = Order {
            serial: 1,
            goal,
            pod: entry.pod.clone(),
            latest: entry.latest.clone(),
            images: Vec::new(),
            grace_seconds: None,
            remark: None,
            eviction: None,
            lease: None,
            restarts: 0,
            is_recorded: false,
        };
        let lifecycle = Lifecycle::new(&order.pod.spec, outcome);
        let report = Report { serial: 0, ..report(&order, &lifecycle) };
        Self { order, report, lifecycle, woken: true, is_beginning: false }
    }

    /// Without an entry the pod is on its way out, and keeps the lease that it had.
    pub(crate) fn take(
        &mut self,
        entry: Option<&Entry>,
        (goal, remark): (Goal, Option<Cause>),
        lease: Option<Lease>,
        grace_seconds: Option<u32>,
        now: Duration,
    ) {
        self.obey_lease(now);
        let mut order = Order { goal, remark, ..self.order.clone() };
        order.grace_seconds = grace_seconds.or(order.grace_seconds);
        if let Some(entry) = entry {
            (order.pod, order.latest) = (entry.pod.clone(), entry.latest.clone());
            order.lease = lease.or(order.lease.filter(|_| goal == Goal::Finished));
        }
        if order != self.order {
            (self.order, self.woken) = (Order { serial: order.serial + 1, ..order }, true);
        }
    }

    pub(crate) fn confirm(&mut self) {
        if !std::mem::replace(&mut self.order.is_recorded, true) {
            (self.order.serial, self.woken) = (self.order.serial + 1, true);
        }
    }

    pub(crate) fn heed(&mut self, exit_code: Option<i32>, now: Duration) {
        self.obey_lease(now);
        let notes = match exit_code {
            Some(code) => vec![Note::Running, Note::Exited(code, Cause::new("Completed", ""))],
            None => vec![Note::Running, Note::Started, Note::Ready(true)],
        };
        // A container may be stopped before it has reported its start.
        let has_started = self.report.status.containers.iter().any(|it| it.started);
        for note in notes.into_iter().skip(has_started.into()) {
            self.lifecycle.note(0, note, now);
        }
        self.woken = true;
    }

    pub(crate) fn is_active(&self) -> bool {
        self.report.active || self.order.goal == Goal::Run
    }

    pub(crate) fn deadline(&self) -> Option<Duration> {
        let lapse = self.order.lease.filter(|_| self.lifecycle.is_running()).map(|it| it.lapses_at);
        let woken = self.woken.then_some(Duration::ZERO);
        [woken, lapse, self.lifecycle.deadline()].into_iter().flatten().min()
    }

    fn has_lapsed(&self, now: Duration) -> bool {
        self.order.lease.is_some_and(|lease| lease.lapses_at <= now)
    }

    fn grace_ends(&self, now: Duration) -> Duration {
        now + seconds(self.order.grace_seconds.unwrap_or(self.order.pod.spec.grace_seconds))
    }

    fn obey_lease(&mut self, now: Duration) {
        if self.lifecycle.is_running() && self.has_lapsed(now) {
            self.lifecycle.halt(self.grace_ends(now));
            self.woken = true;
        }
    }

    /// Returns whether it has a new report.
    pub(crate) fn advance(&mut self, now: Duration, effects: &mut Vec<Effect>) -> bool {
        if self.deadline().is_none_or(|at| at > now) {
            return false;
        }
        self.obey_lease(now);
        let (by, pod) = (self.grace_ends(now), self.order.pod.record.uid);
        match self.order.goal {
            Goal::Run if self.has_lapsed(now) => {}
            Goal::Run => self.lifecycle.resume(),
            Goal::Finished => self.lifecycle.fail(Cause::new("ContainerStatusUnknown", ""), by),
            Goal::Wait(_) | Goal::Replaced | Goal::Remove => self.lifecycle.halt(by),
        }
        let was_idle = self.lifecycle.is_idle();
        let mut is_called_off = false;
        for command in self.lifecycle.step(now) {
            match command {
                Command::Start(_) => self.is_beginning = true,
                Command::Stop { .. } if std::mem::take(&mut self.is_beginning) => {
                    let cause = Cause::new("ContainerCreating", "");
                    self.lifecycle.note(0, Note::Blocked(cause, Some(Duration::ZERO)), now);
                    is_called_off = true;
                }
                Command::Stop { by, .. } => {
                    let by = self.order.lease.map_or(by, |lease| by.min(lease.gone_by));
                    effects.push(Effect::Stop { pod, by });
                }
            }
        }
        let runs_once = self.order.pod.spec.restart == RestartPolicy::Never;
        if self.is_beginning && runs_once {
            self.lifecycle.note(0, Note::Beginning, now);
        }
        if (self.order.is_recorded || !runs_once) && std::mem::take(&mut self.is_beginning) {
            effects.push(Effect::Start(pod));
        }
        // One that has just come to rest may be meant to run again.
        self.woken = is_called_off || (!was_idle && self.lifecycle.is_idle());
        let new = report(&self.order, &self.lifecycle);
        std::mem::replace(&mut self.report, new) != self.report
    }
}
