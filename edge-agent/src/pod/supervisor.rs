//! One task for each pod, which carries out what its [`Lifecycle`] decides.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use skerry_protocol::Backoff;
use skerry_protocol::pod::Role;
use skerry_protocol::status::Cause;
use tokio::sync::{mpsc, watch};

use super::ground::{self, Ground};
use super::instance::Instance;
use super::lifecycle::{Command, Lifecycle, Note};
use super::status::{image_event, pod_status};
use super::{Context, Order, Outcome, Report, Seat};
use crate::clock::seconds;
use crate::events::Severity::Warning;
use crate::images::{Code, ImageState};
use crate::ledger::Pod;
use crate::logs::ContainerLogs;
use crate::planner::Goal;
use crate::task::{Task, blocking};
use skerry_io::lock;

/// For volumes and host ports, which may wait for something on the device.
const RETRY_GROUND: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));
/// How often volumes with a size limit are measured. Each time walks their files.
const MEASURE_EVERY: Duration = Duration::from_secs(3);
/// A running pod that loses a ConfigMap is often about to be deleted too, so the warning waits.
const WARN_AFTER: Duration = Duration::from_secs(3);
/// An instance waits when its supervisor has this many notes to read.
const NOTES: usize = 4;

/// Starts a supervisor. Dropping the task kills the pod at once.
pub(crate) fn supervise(
    context: Arc<Context>,
    order: Order,
    outcome: &Outcome,
) -> (watch::Sender<Order>, watch::Receiver<Report>, Task) {
    for (image, state) in &order.images {
        if let Some((severity, cause)) = image_event(image, None, state) {
            context.event(&order.pod, severity, cause);
        }
    }
    let (orders, order_receiver) = watch::channel(order.clone());
    let (notes, note_receiver) = mpsc::channel(NOTES);
    let supervisor = Box::new(Supervisor::new(context, order, outcome, notes));
    // No order has been acted on yet.
    let (reports, report_receiver) = watch::channel(Report { serial: 0, ..supervisor.report() });
    (orders, report_receiver, Task::spawn(supervisor.run(order_receiver, note_receiver, reports)))
}

struct Supervisor {
    context: Arc<Context>,
    order: Order,
    /// The order's pod, or an earlier one that must stop before that can run.
    pod: Arc<Pod>,
    lifecycle: Lifecycle,
    seats: Vec<Arc<Seat>>,
    instances: Vec<Option<(watch::Sender<Option<Duration>>, Task)>>,
    notes: mpsc::Sender<(usize, Note)>,
    ground: Option<Ground>,
    /// When to set up the ground, or to bring its volumes up to date.
    groundwork_at: Option<Duration>,
    retry: Backoff,
    obstacle: Option<Cause>,
    obstructed_since: Option<Duration>,
    /// When the lease leaves no more time. The instances watch it themselves, since this task may
    /// be waiting for the disk.
    gone_by: watch::Sender<Option<Duration>>,
    is_recorded: watch::Sender<bool>,
    measure_at: Option<Duration>,
}

/// Whether one can become the other with only the containers that differ restarted.
fn is_same_shape(old: &Pod, new: &Pod) -> bool {
    let (a, b) = (&old.spec, &new.spec);
    let mut pairs = a.containers.iter().zip(&b.containers);
    old.record.ip == new.record.ip
        && (a.containers.len(), &a.volumes, &a.egress)
            == (b.containers.len(), &b.volumes, &b.egress)
        && (a.restart, a.grace_seconds, &a.edge) == (b.restart, b.grace_seconds, &b.edge)
        && pairs.all(|(a, b)| (&a.name, a.role, &a.ports) == (&b.name, b.role, &b.ports))
}

impl Supervisor {
    fn new(
        context: Arc<Context>,
        order: Order,
        outcome: &Outcome,
        notes: mpsc::Sender<(usize, Note)>,
    ) -> Self {
        let pod = order.pod.clone();
        let dir = context.places.pod_dir(pod.record.uid);
        let seat = |name| Seat {
            logs: ContainerLogs::new(name, &dir, context.clock),
            occupant: Mutex::default(),
        };
        let seats: Vec<_> = pod.spec.containers.iter().map(|c| Arc::new(seat(&c.name))).collect();
        lock(&context.roster).insert(pod.record.uid, seats.clone());
        Self {
            lifecycle: Lifecycle::new(&pod.spec, outcome),
            instances: seats.iter().map(|_| None).collect(),
            gone_by: watch::Sender::new(order.lease.map(|lease| lease.gone_by)),
            is_recorded: watch::Sender::new(order.is_recorded),
            obstructed_since: None,
            context,
            order,
            pod,
            seats,
            notes,
            ground: None,
            groundwork_at: Some(Duration::ZERO),
            retry: RETRY_GROUND,
            obstacle: None,
            measure_at: None,
        }
    }

    async fn run(
        mut self: Box<Self>,
        mut orders: watch::Receiver<Order>,
        mut notes: mpsc::Receiver<(usize, Note)>,
        reports: watch::Sender<Report>,
    ) {
        loop {
            self.advance().boxed().await;
            let report = self.report();
            if *reports.borrow() != report {
                reports.send_replace(report);
                self.context.changed.notify_one();
            }
            let groundwork_at = self.groundwork_at.filter(|_| self.should_run());
            let deadlines = [self.lifecycle.deadline(), groundwork_at, self.measure_at];
            let lease = self.order.lease.filter(|_| self.lifecycle.is_running());
            tokio::select! {
                () = self.context.clock.until_with_suspend(lease.map(|lease| lease.lapses_at)) => {}
                Ok(()) = orders.changed() => {
                    let order = orders.borrow_and_update().clone();
                    self.take(order);
                }
                Some((index, note)) = notes.recv() => self.heed(index, note).boxed().await,
                () = self.context.clock.until(deadlines.into_iter().flatten().min()) => {}
            }
        }
    }

    fn should_run(&self) -> bool {
        self.order.goal == Goal::Run
            && self.pod == self.order.pod
            && self.lifecycle.verdict().is_none()
            && !self.lifecycle.is_stopping()
            && !self.has_lapsed()
    }

    fn has_lapsed(&self) -> bool {
        self.order.lease.is_some_and(|lease| lease.lapses_at <= self.context.clock.with_suspend())
    }

    fn grace_ends(&self) -> Duration {
        self.context.clock.now()
            + seconds(self.order.grace_seconds.unwrap_or(self.pod.spec.grace_seconds))
    }

    /// Comes before all else, so that a container which its lease has ended never counts as failed.
    fn obey_lease(&mut self) {
        if self.lifecycle.is_running() && self.has_lapsed() {
            let message = "Stopping the pod: the controller has not renewed its lease";
            self.context.event(&self.pod, Warning, Cause::new("LeaseLapsed", message));
            self.lifecycle.halt(self.grace_ends());
        }
    }

    fn take(&mut self, order: Order) {
        self.obey_lease();
        self.gone_by.send_replace(order.lease.map(|lease| lease.gone_by));
        self.is_recorded.send_replace(order.is_recorded);
        if order.restarts != self.order.restarts {
            self.lifecycle.halt(self.grace_ends());
        }
        for (image, state) in &order.images {
            if let Some((severity, cause)) =
                image_event(image, self.order.image(image.digest), state)
            {
                self.context.event(&order.pod, severity, cause);
            }
        }
        if self.pod != order.pod && is_same_shape(&self.pod, &order.pod) {
            let pairs = self.pod.spec.containers.iter().zip(&order.pod.spec.containers);
            for (index, _) in pairs.enumerate().filter(|(_, (old, new))| old != new) {
                self.lifecycle.redefine(index);
            }
            self.lifecycle.unblock();
            self.groundwork_at = Some(Duration::ZERO);
        }
        if is_same_shape(&self.pod, &order.pod) {
            self.pod = order.pod.clone();
        }
        self.order = order;
    }

    async fn heed(&mut self, index: usize, note: Note) {
        self.obey_lease();
        let is_last = matches!(note, Note::Exited(..) | Note::Blocked(..));
        let code = if let Note::Exited(code, _) = note { Some(code) } else { None };
        self.lifecycle.note(index, note, self.context.clock.now());
        self.show_readiness();
        if is_last {
            self.instances[index] = None;
        }
        let Some(code) = code else { return };
        let (container, logs) = (&self.pod.spec.containers[index], &self.seats[index].logs);
        if self.lifecycle.is_backing_off(index) {
            logs.retire();
            let message = format!("Back-off restarting failed container {}", container.name);
            self.context.event(&self.pod, Warning, Cause::new("BackOff", message));
        }
        // An init container that succeeds does so at every boot.
        let is_final = self.lifecycle.is_done(index) && (code != 0 || container.role == Role::Main);
        if is_final || (code != 0 && self.should_run()) {
            logs.save_tail(is_final).await;
        }
    }

    fn show_readiness(&self) {
        if let Some(ground) = &self.ground {
            ground.net.set_ready(self.lifecycle.is_ready());
        }
    }

    async fn advance(&mut self) {
        let clock = self.context.clock;
        if self.should_run() && self.groundwork_at.is_some_and(|at| at <= clock.now()) {
            self.groundwork().await;
        }
        if self.measure_at.is_some_and(|at| at <= clock.now()) {
            self.measure().await;
        }
        self.obey_lease();
        let (now, by) = (clock.now(), self.grace_ends());
        if let Some(cause) = &self.order.eviction {
            self.lifecycle.fail(cause.clone(), now);
        } else if self.order.goal == Goal::Finished {
            let message = "the pod had ended, and its node no longer knows how";
            self.lifecycle.fail(Cause::new("ContainerStatusUnknown", message), by);
        }
        if self.order.goal != Goal::Run || self.pod != self.order.pod {
            self.lifecycle.halt(by);
        }
        let commands = self.lifecycle.step(now);
        self.show_readiness();
        for command in commands {
            match command {
                Command::Start(index) => self.instances[index] = self.start(index),
                Command::Stop { index, by } => {
                    if let Some((stop_by, _)) = &self.instances[index] {
                        stop_by.send_replace(Some(by));
                    }
                }
            }
        }
        if self.lifecycle.is_idle() {
            self.rest();
        }
    }

    /// Lets go of what a stopped pod holds.
    fn rest(&mut self) {
        if self.ground.take().is_some() {
            tracing::info!("pod {} has stopped", self.pod.title());
            (self.groundwork_at, self.measure_at) = (Some(Duration::ZERO), None);
        }
        if self.pod != self.order.pod {
            let (context, outcome) = (self.context.clone(), self.lifecycle.outcome());
            *self = Self::new(context, self.order.clone(), &outcome, self.notes.clone());
        }
    }

    async fn groundwork(&mut self) {
        let (context, pod) = (&self.context, &self.pod);
        let outcome = match &mut self.ground {
            // After a failure, the running pod keeps the files that it has.
            Some(ground) => ground::volumes(context, pod).await.map(|new| ground.volumes = new),
            None => Ground::prepare(context, pod).await.map(|ground| {
                tracing::info!("pod {} starts at {}", pod.title(), pod.record.ip);
                self.measure_at =
                    ground.volumes.has_limits().then(|| context.clock.now() + MEASURE_EVERY);
                self.ground = Some(ground);
                self.lifecycle.resume();
            }),
        };
        self.obstacle = outcome.err();
        self.groundwork_at = None;
        match &self.obstacle {
            Some(cause) => {
                let now = context.clock.now();
                if self.ground.is_none()
                    || now >= *self.obstructed_since.get_or_insert(now) + WARN_AFTER
                {
                    context.event(pod, Warning, cause.clone());
                }
                self.groundwork_at = Some(now + self.retry.wait());
            }
            None => (self.retry, self.obstructed_since) = (RETRY_GROUND, None),
        }
    }

    async fn measure(&mut self) {
        self.measure_at = None;
        let Some(volumes) = self.ground.as_ref().map(|ground| ground.volumes.clone()) else {
            return;
        };
        let excess = blocking(move || volumes.excess()).await;
        let now = self.context.clock.now();
        match excess.map(|message| Cause::new("Evicted", message)) {
            Some(cause) => {
                self.context.event(&self.pod, Warning, cause.clone());
                self.lifecycle.fail(cause, now);
            }
            None => self.measure_at = Some(now + MEASURE_EVERY),
        }
    }

    fn start(&mut self, index: usize) -> Option<(watch::Sender<Option<Duration>>, Task)> {
        let image = self.order.image(self.pod.spec.containers[index].image.digest);
        let (Some(ImageState::Ready(Code(program))), Some(ground)) = (image, &self.ground) else {
            let cause = Cause::new("ContainerCreating", "waiting for its image");
            self.lifecycle.note(
                index,
                Note::Blocked(cause, Some(MEASURE_EVERY)),
                self.context.clock.now(),
            );
            return None;
        };
        let (stop, stop_by) = watch::channel(None);
        let instance = Instance {
            context: self.context.clone(),
            pod: self.pod.clone(),
            index,
            program: program.clone(),
            net: ground.net.clone(),
            volumes: ground.volumes.clone(),
            seat: self.seats[index].clone(),
            notes: self.notes.clone(),
            stop_by,
            gone_by: self.gone_by.subscribe(),
            is_recorded: self.is_recorded.subscribe(),
        };
        Some((stop, Task::spawn(instance.run())))
    }

    fn report(&self) -> Report {
        let ran = |index: usize| self.seats.get(index)?.image();
        let status =
            pod_status(&self.order, &self.pod.spec, &self.lifecycle, self.obstacle.as_ref(), ran);
        Report {
            serial: self.order.serial,
            active: self.ground.is_some(),
            status: Arc::new(status),
            outcome: self.lifecycle.outcome(),
        }
    }
}
