//! The controller's machine: its process, its disk, its wall clock and its connection.

use std::time::Duration;

use skerry_controller::simulation::{Controller, Effect, Installation};
use skerry_powercut::{Card, Loss};
use skerry_protocol::api::Request;
use skerry_protocol::{Backoff, ConnectionId, Down, Identity};

use crate::broker::{Broker, End, Packet, Wire};
use crate::device::{node_name, number_of};
use crate::env::{Env, brief_down, seconds};
use crate::faults::Crash;
use crate::oracle::{Checked, Invariant, Oracle, Promise, Violation};

const ME: End = End::Controller;
const REDIAL: Backoff = Backoff::new(Duration::from_millis(200), seconds(5));
/// In one turn, which is far more than so small a cluster calls for.
const MAX_CHANGES: usize = 1000;

pub(crate) struct Host {
    installation: Installation,
    disk: Card,
    process: Option<Process>,
    /// While there is no process.
    start_at: Duration,
    /// The wall clock's reading at the start of the run, in seconds since 1970.
    pub wall_origin: i64,
    /// It takes effect at the next commit.
    pub doomed: Option<Crash>,
}

struct Process {
    controller: Controller,
    started: Duration,
    connection: Option<ConnectionId>,
    dial_at: Option<Duration>,
    redial: Backoff,
    /// What arrives until then shares a turn.
    turn_at: Option<Duration>,
    /// One for each request of the next turn.
    promises: Vec<Promise>,
}

impl Host {
    pub(crate) fn new(installation: Installation) -> Self {
        Self {
            installation,
            disk: Card::default(),
            process: None,
            start_at: Duration::ZERO,
            wall_origin: 1_800_000_000,
            doomed: None,
        }
    }

    /// A request to a controller that is down fails, and is forgotten.
    pub(crate) fn request(&mut self, request: Request, promise: Promise) {
        if let Some(process) = &mut self.process {
            process.controller.request(request);
            process.promises.push(promise);
        }
    }

    pub(crate) fn wire(&mut self, env: &mut Env, id: ConnectionId, wire: Wire) {
        let Some(process) = self.process.as_mut().filter(|it| it.connection == Some(id)) else {
            return;
        };
        let uptime = env.now - process.started;
        match wire {
            Wire::Connected => {
                env.trace(ME, "connects, and calls the roll");
                process.redial.reset();
                process.controller.connected(uptime);
            }
            Wire::Lost => {
                process.controller.disconnected();
                process.connection = None;
                process.dial_at = Some(env.now + process.redial.jittered(env.rng.u64(..)));
            }
            Wire::Packet(Packet { from: End::Device(number), connection, frame }) => {
                let from = Identity::Node(node_name(number));
                process.controller.receive(from, connection, frame, uptime);
            }
            Wire::Packet(_) => {}
        }
    }

    pub(crate) fn deadline(&self) -> Option<Duration> {
        let Some(process) = &self.process else { return Some(self.start_at) };
        let work = process.controller.deadline().map(|uptime| process.started + uptime);
        [process.turn_at.or(work), process.dial_at].into_iter().flatten().min()
    }

    pub(crate) fn step(
        &mut self,
        env: &mut Env,
        broker: &mut Broker,
        oracle: &mut Oracle,
    ) -> Checked {
        let Some(process) = &mut self.process else { return self.start(env, oracle) };
        if process.dial_at.take_if(|at| *at <= env.now).is_some() {
            process.connection = Some(broker.dial(env, ME));
        } else if process.turn_at.take_if(|at| *at <= env.now).is_some() {
            return self.turn(env, broker, oracle);
        } else {
            let wait = if env.chance(3) { 50..600 } else { 0..4 };
            process.turn_at = Some(env.in_millis(wait));
        }
        Ok(())
    }

    fn wall(&self, env: &Env) -> i64 {
        self.wall_origin.saturating_add_unsigned(env.now.as_secs())
    }

    fn start(&mut self, env: &mut Env, oracle: &mut Oracle) -> Checked {
        env.trace(ME, "starts");
        let (wall, seed) = (self.wall(env), env.rng.u64(..));
        let controller = self.installation.start(self.disk.clone(), wall, seed).map_err(failed)?;
        oracle.reopened(&controller.objects().map_err(failed)?)?;
        self.process = Some(Process {
            controller,
            started: env.now,
            connection: None,
            dial_at: Some(env.in_millis(1..50)),
            redial: REDIAL,
            turn_at: Some(env.now),
            promises: Vec::new(),
        });
        Ok(())
    }

    fn turn(&mut self, env: &mut Env, broker: &mut Broker, oracle: &mut Oracle) -> Checked {
        let wall = self.wall(env);
        let Some(process) = &mut self.process else { return Ok(()) };
        let before = self.disk.point();
        let turn = process.controller.turn(env.now - process.started, wall).map_err(failed)?;
        if turn.changes.len() > MAX_CHANGES {
            return Err(Violation::new(Invariant::Silence, "the reconcilers go round in circles"));
        }
        let has_committed = self.disk.point() > before;
        let crash = self.doomed.take_if(|_| has_committed);
        if crash == Some(Crash::BeforeCommit) {
            env.trace(ME, "is about to commit");
            self.disk = self.disk.cut(before, Loss::All);
            self.kill(env, broker);
            return Ok(());
        }
        if has_committed {
            env.stir(ME, "commits");
        }
        let replies = std::mem::take(&mut process.promises).into_iter().zip(turn.replies);
        oracle.committed(env, turn.changes, replies.collect())?;
        if crash.is_some() {
            self.kill(env, broker);
            return Ok(());
        }
        let Some(connection) = process.connection else { return Ok(()) };
        let packet = |frame| Packet { from: ME, connection, frame };
        for effect in turn.effects {
            match effect {
                Effect::Broadcast(frame) => broker.broadcast(env, &packet(frame)),
                Effect::Publish { to, connection, frames, message } => {
                    let Identity::Node(name) = to else { continue };
                    let to = End::Device(number_of(name.as_str()));
                    match &message {
                        Some(it) => env.trace(ME, format_args!("to {to}: {}", brief_down(it))),
                        None => env.trace(ME, format_args!("to {to}: accepts or rejects")),
                    }
                    if !matches!(message, Some(Down::Lease { .. })) {
                        env.stir(ME, "sends a message");
                    }
                    for frame in frames {
                        broker.publish(env, packet(frame), to, Some(connection));
                    }
                }
            }
        }
        Ok(())
    }

    /// The disk is left as it is at this instant: the store is not closed.
    pub(crate) fn kill(&mut self, env: &mut Env, broker: &mut Broker) {
        self.disk = Card::holding(self.disk.bytes());
        if self.process.take().is_none() {
            return;
        }
        let pause = env.pick(&[100..3_000, 100..3_000, 3_000..150_000]);
        self.start_at = env.in_millis(pause);
        env.trace(ME, format_args!("is killed until {:?}", self.start_at));
        if self.installation.outside_broker {
            broker.sever(env, ME, env.now, env.now);
        } else {
            broker.stop(env, self.start_at);
        }
    }

    pub(crate) fn heal(&mut self, env: &Env) {
        (self.doomed, self.start_at) = (None, env.now);
    }

    /// Checks what the disk holds, by starting from it once more.
    pub(crate) fn audit(&mut self, env: &mut Env, oracle: &mut Oracle) -> Checked {
        self.disk = Card::holding(self.disk.bytes());
        self.start(env, oracle)
    }
}

fn failed(error: impl std::fmt::Display) -> Violation {
    Violation::new(Invariant::Durability, format!("the store failed: {error}"))
}
