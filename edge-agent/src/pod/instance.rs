//! One run of one container: its creation, hooks and probes, and its graceful stop.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use skerry_podnet::PodNet;
use skerry_protocol::pod::{Container, Probe, RestartPolicy, Transport};
use skerry_protocol::status::Cause;
use skerry_sandbox::{Config, Cpu, Exit, Program};
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use super::actions::Subject;
use super::grants::Grants;
use super::lifecycle::Note;
use super::probes::{Prober, once_listening};
use super::values::{Invocation, invocation};
use super::{Context, Occupant, Seat};
use crate::clock::seconds;
use crate::events::Severity::{self, Normal, Warning};
use crate::ledger::Pod;
use crate::logs::Log;
use crate::task::blocking;
use crate::volumes::{Mounts, Volumes};

/// A mount can fail for reasons on the device, of whose end nothing tells.
const RETRY_MOUNT: Duration = Duration::from_secs(10);
/// Where a `wasi:http` handler is served when its container names no port.
const DEFAULT_HTTP_PORT: u16 = 80;

pub(super) struct Instance {
    pub(super) context: Arc<Context>,
    pub(super) pod: Arc<Pod>,
    /// The container's place in the pod's spec.
    pub(super) index: usize,
    pub(super) program: Arc<Program>,
    pub(super) net: PodNet,
    pub(super) volumes: Arc<Volumes>,
    pub(super) seat: Arc<Seat>,
    pub(super) notes: mpsc::Sender<(usize, Note)>,
    /// The time by which it must have stopped, once there is one.
    pub(super) stop_by: watch::Receiver<Option<Duration>>,
    /// The end of its lease and grace period, in time that counts suspend.
    pub(super) gone_by: watch::Receiver<Option<Duration>>,
    /// Follows [`super::Order::is_recorded`].
    pub(super) is_recorded: watch::Receiver<bool>,
}

/// Why a container is stopped.
struct Dismissal {
    message: String,
    by: Duration,
}

impl Instance {
    fn container(&self) -> &Container {
        &self.pod.spec.containers[self.index]
    }

    async fn note(&self, note: Note) {
        // The supervisor outlives its instances.
        let _ = self.notes.send((self.index, note)).await;
    }

    fn event(&self, severity: Severity, reason: &str, message: String) {
        self.context.event(&self.pod, severity, Cause::new(reason, message));
    }

    pub(super) async fn run(self) {
        let name = &self.container().name;
        let (invocation, mounts) = match self.prepare().await {
            Ok(prepared) => prepared,
            Err((why, retry)) => {
                self.event(Warning, "Failed", format!("Cannot create container {name}: {why}"));
                let cause = Cause::new("CreateContainerConfigError", why);
                return self.note(Note::Blocked(cause, retry)).await;
            }
        };
        let may_start = self.pod.spec.restart != RestartPolicy::Never || self.begin().await;
        // The disk may have taken so long that the pod's time is over. The note's place is taken
        // first, so that no wait comes between the start and the watch on the lease.
        let Ok(first_note) = self.notes.reserve().await else { return };
        let now = self.context.clock.with_suspend();
        if !may_start || self.gone_by.borrow().is_some_and(|by| by <= now) {
            let cause = Cause::new("ContainerCreating", "");
            return first_note.send((self.index, Note::Blocked(cause, Some(Duration::ZERO))));
        }
        self.event(Normal, "Created", format!("Created container {name}"));
        let log = self.seat.logs.begin(&self.pod, self.context.outlet.as_ref());
        let config = self.config(invocation, &mounts, log.clone());
        let running = self.context.sandbox.start(&self.program, config.clone());
        let occupant = Arc::new(Occupant { running, program: self.program.clone(), config });
        self.seat.occupy(&occupant, self.container().image.digest);
        self.event(Normal, "Started", format!("Started container {name}"));
        first_note.send((self.index, Note::Running));

        let Context { sandbox, network, .. } = &*self.context;
        let Occupant { running, program, config } = &*occupant;
        let subject = Subject { sandbox, network, program, config, running };
        let life = async {
            let dismissal = tokio::select! {
                biased;
                _ = running.wait() => return None,
                by = self.told_to_stop() => Dismissal { message: format!("Stopping container {name}"), by },
                dismissal = self.tend(&subject) => dismissal,
            };
            self.stop(&dismissal, &subject).boxed().await;
            Some(dismissal)
        };
        let dismissal = tokio::select! {
            biased;
            dismissal = life => dismissal,
            () = self.out_of_lease() => {
                running.kill();
                Some(Dismissal { message: "The pod's lease has lapsed".into(), by: Duration::ZERO })
            }
        };
        let exit = running.wait().await;
        let cause = self.explain(&exit, dismissal);
        if matches!(exit, Exit::Trap { .. } | Exit::FailedToStart(_) | Exit::OutOfMemory) {
            log.remark(&exit.to_string());
        }
        log.end();
        self.note(Note::Exited(exit.code().into(), cause)).await;
    }

    /// Waits until a reboot would not run it again. Returns `false` if it is told to stop first.
    async fn begin(&self) -> bool {
        self.note(Note::Beginning).await;
        let mut is_recorded = self.is_recorded.clone();
        tokio::select! {
            biased;
            _ = self.told_to_stop() => false,
            outcome = is_recorded.wait_for(|is| *is) => outcome.is_ok(),
        }
    }

    /// An error comes with the wait after which to try again unasked.
    async fn prepare(&self) -> Result<(Invocation, Mounts), (String, Option<Duration>)> {
        let invocation = invocation(self.container(), &self.pod, &self.context.facts)
            .map_err(|error| (error.to_string(), None))?;
        if self.container().mounts.is_empty() {
            return Ok((invocation, Mounts::default()));
        }
        let (volumes, pod, index) = (self.volumes.clone(), self.pod.clone(), self.index);
        let mounts = blocking(move || volumes.mounts(&pod.spec.containers[index])).await;
        Ok((invocation, mounts.map_err(|error| (error.to_string(), Some(RETRY_MOUNT)))?))
    }

    fn config(
        &self,
        Invocation { args, env }: Invocation,
        mounts: &Mounts,
        log: Arc<Log>,
    ) -> Config {
        let Container { name, requests, limits, ports, .. } = self.container();
        let millis = |cpu: skerry_protocol::Millicores| u32::try_from(cpu.0).unwrap_or(u32::MAX);
        let allocatable = self.context.facts.allocatable.memory_bytes;
        let first_tcp = ports.iter().find(|port| port.transport == Transport::Tcp);
        Config {
            args,
            env,
            mounts: mounts.list.clone(),
            memory_limit: Some(limits.memory_bytes.unwrap_or(allocatable).min(allocatable)),
            cpu: Cpu {
                request_millis: requests.cpu.map_or(0, millis),
                limit_millis: limits.cpu.map(millis),
            },
            http_port: first_tcp.map_or(DEFAULT_HTTP_PORT, |port| port.container),
            edge: Arc::new(Grants::new(self.context.clone(), self.pod.clone(), name)),
            ..Config::new(self.net.clone(), log)
        }
    }

    async fn told_to_stop(&self) -> Duration {
        let by = self.stop_by.clone().wait_for(Option::is_some).await.ok().and_then(|by| *by);
        by.unwrap_or_default()
    }

    async fn out_of_lease(&self) {
        let mut gone_by = self.gone_by.clone();
        loop {
            let by = *gone_by.borrow_and_update();
            tokio::select! {
                biased;
                Ok(()) = gone_by.changed() => {}
                () = self.context.clock.until_with_suspend(by) => return,
            }
        }
    }

    /// Runs the `postStart` hook and the probes. Returns when one of them condemns the container.
    async fn tend(&self, subject: &Subject<'_>) -> Dismissal {
        let (container, began) = (self.container(), Instant::now());
        let condemn = |what: &str, probe: Option<&Probe>| {
            let grace = probe.and_then(|probe| probe.grace_seconds);
            Dismissal {
                message: format!("Container {} failed its {what}", container.name),
                by: self.context.clock.now()
                    + seconds(grace.unwrap_or(self.pod.spec.grace_seconds)),
            }
        };
        let unhealthy = |kind: &'static str| {
            move |error| self.event(Warning, "Unhealthy", format!("{kind} probe failed: {error}"))
        };
        let hooked = match &container.post_start {
            Some(hook) => once_listening(|| subject.perform(hook)).boxed().await,
            None => Ok(()),
        };
        self.note(Note::PostStartOver).await;
        if let Err(error) = hooked {
            self.event(Warning, "FailedPostStartHook", format!("PostStart hook failed: {error}"));
            return condemn("postStart hook", None);
        }
        if let Some(probe) = &container.startup
            && !Prober::new(probe, began).verdict(subject, unhealthy("Startup")).boxed().await
        {
            return condemn("startup probe", Some(probe));
        }
        self.note(Note::Started).await;

        let readiness = async {
            let Some(probe) = &container.readiness else {
                self.note(Note::Ready(true)).await;
                return std::future::pending().await;
            };
            let (mut prober, mut ready) = (Prober::new(probe, began), false);
            loop {
                let verdict = prober.verdict(subject, unhealthy("Readiness")).boxed().await;
                if std::mem::replace(&mut ready, verdict) != verdict {
                    self.note(Note::Ready(verdict)).await;
                }
            }
        };
        let liveness = async {
            let Some(probe) = &container.liveness else { return std::future::pending().await };
            let mut prober = Prober::new(probe, began);
            while prober.verdict(subject, unhealthy("Liveness")).boxed().await {}
            condemn("liveness probe", Some(probe))
        };
        tokio::select! {
            never = readiness => never,
            dismissal = liveness => dismissal,
        }
    }

    /// WASI has no signals. The container leaves its Services, runs `preStop`, takes no more
    /// connections, and is dropped when the open ones have closed or its time is up.
    async fn stop(&self, dismissal: &Dismissal, subject: &Subject<'_>) {
        let running = subject.running;
        self.note(Note::Ready(false)).await;
        self.event(Normal, "Killing", dismissal.message.clone());
        let gently = async {
            if let Some(hook) = &self.container().pre_stop
                && let Err(error) = subject.perform(hook).await
            {
                self.event(Warning, "FailedPreStopHook", format!("PreStop hook failed: {error}"));
            }
            running.close_listeners();
            running.drained().await;
        };
        let time_is_up = async {
            let mut stop_by = self.stop_by.clone();
            loop {
                let by =
                    stop_by.borrow_and_update().map_or(dismissal.by, |by| by.min(dismissal.by));
                tokio::select! {
                    () = self.context.clock.until(Some(by)) => return,
                    Ok(()) = stop_by.changed() => {}
                }
            }
        };
        tokio::select! {
            biased;
            _ = running.wait() => {}
            () = time_is_up => {}
            () = gently => {}
        }
        running.kill();
    }

    fn explain(&self, exit: &Exit, dismissal: Option<Dismissal>) -> Cause {
        match exit {
            Exit::Code(0) => Cause::new("Completed", ""),
            Exit::Code(_) => Cause::new("Error", ""),
            Exit::OutOfMemory => Cause::new("OOMKilled", exit.to_string()),
            Exit::Trap { message, .. } => Cause::new("Error", message),
            Exit::Killed => {
                Cause::new("Error", dismissal.map(|why| why.message).unwrap_or_default())
            }
            Exit::FailedToStart(why) => {
                let name = &self.container().name;
                self.event(Warning, "Failed", format!("Cannot start container {name}: {why}"));
                Cause::new("StartError", why)
            }
        }
    }
}
