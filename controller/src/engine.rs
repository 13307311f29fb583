//! The core's thread. Requests that arrive during a sync gather into the next turn, so a busy
//! controller commits in groups by itself, and an idle one sleeps.

use std::sync::Arc;
use std::time::{Duration, Instant};

use skerry_objects::Status;
use skerry_protocol::Backoff;
use tokio::sync::{mpsc, oneshot};

use crate::api::Watches;
use crate::authority::Authority;
use crate::core::{Core, Input, Setup};
use crate::effects::Effects;
use crate::gateway;
use crate::images::{Signers, signed};
use crate::output::Output;
use crate::store::{Disk, Location, Store, StoreError, unavailable};
use crate::time::Now;

/// Commands that may wait. Past it, callers wait, and the gateway stops reading from the broker.
const QUEUE: usize = 1024;
const COMMANDS_IN_A_TURN: usize = 256;
const REOPEN: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));
/// A store that fails again sooner than this goes on backing off, since each return calls the roll.
const STEADY_AFTER: Duration = Duration::from_secs(60);

/// Each gets the store's error in place of its argument when the turn cannot be committed.
type Read = Box<dyn FnOnce(Result<(&Core, &mut Watches), Status>) + Send>;
type Write = Box<dyn FnOnce(Result<&mut Core, Status>) -> Confirm + Send>;
type Confirm = Box<dyn FnOnce(Result<(), Status>) + Send>;

#[allow(clippy::large_enum_variant, reason = "most commands are inputs, and the queue is bounded")]
pub(crate) enum Command {
    Input(Input),
    Read(Read),
    Write(Write),
    Stop,
}

#[derive(Clone)]
pub(crate) struct Engine {
    pub commands: mpsc::Sender<Command>,
}

impl Engine {
    pub(crate) fn new() -> (Self, mpsc::Receiver<Command>) {
        let (commands, receiver) = mpsc::channel(QUEUE);
        (Self { commands }, receiver)
    }

    /// Sees only what is durable.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Core, &mut Watches) -> Result<T, Status> + Send + 'static,
    ) -> Result<T, Status> {
        let (reply, replied) = oneshot::channel();
        let read: Read = Box::new(move |core| {
            drop(reply.send(core.and_then(|(core, watches)| read(core, watches))))
        });
        self.ask(Command::Read(read), replied).await
    }

    /// Returns once the write is durable.
    pub(crate) async fn write<T: Send + 'static>(
        &self,
        write: impl FnOnce(&mut Core) -> Result<T, Status> + Send + 'static,
    ) -> Result<T, Status> {
        let (reply, replied) = oneshot::channel();
        let write: Write = Box::new(move |core| {
            let outcome = core.and_then(write);
            Box::new(move |committed| drop(reply.send(committed.and(outcome))))
        });
        self.ask(Command::Write(write), replied).await
    }

    async fn ask<T>(
        &self,
        command: Command,
        replied: oneshot::Receiver<Result<T, Status>>,
    ) -> Result<T, Status> {
        let _ = self.commands.send(command).await;
        replied.await.unwrap_or_else(|_| {
            Err(Status::new(503, "ServiceUnavailable", "the controller is stopping"))
        })
    }
}

pub(crate) struct Thread {
    pub commands: mpsc::Receiver<Command>,
    pub store: Location,
    pub signers: Signers,
    pub authority: Arc<Authority>,
    pub capabilities: Vec<String>,
    pub replace_after: Duration,
    pub relay: bool,
    pub effects: Effects,
    pub started: Instant,
}

impl Thread {
    /// Reports the first load on `loaded`, and ends if the store cannot even be read. A disk that
    /// takes no writes, as when it is full, is ridden out. With a shared store, any error ends it, so that
    /// another controller can try.
    pub(crate) fn run(mut self, loaded: oneshot::Sender<Result<(), StoreError>>) {
        let is_shared = self.store.shared.is_some();
        let mut opened = match self.load() {
            Err(error) if is_shared || !error.may_pass() || self.load_for_reading().is_err() => {
                return drop(loaded.send(Err(error)));
            }
            opened => opened,
        };
        let _ = loaded.send(Ok(()));
        let mut backoff = REOPEN;
        loop {
            let (since, mut unanswered) = (Instant::now(), Vec::new());
            let Err(error) = opened.and_then(|core| self.serve(core, &mut unanswered)) else {
                return;
            };
            if is_shared {
                return tracing::error!("cannot use the store: {error}");
            }
            tracing::error!("cannot use the store, and will keep trying: {error}");
            if since.elapsed() > STEADY_AFTER {
                backoff = REOPEN;
            }
            if !self.wait_for_room(&unavailable(&error), unanswered, &mut backoff) {
                return;
            }
            opened = self.load();
            if opened.is_ok() {
                tracing::info!("the store takes writes again");
                // The new core knows no session.
                self.effects.gateway.submit_blocking(gateway::Command::Reset);
            }
        }
    }

    fn now(&self) -> Now {
        Now { uptime: self.started.elapsed(), wall: jiff::Timestamp::now() }
    }

    fn load(&self) -> Result<Core, StoreError> {
        let mut core = self.core_on(self.store.open()?)?;
        // It fails only with the store, and then so does the turn.
        let _ = signed::require(&mut core.state, &self.signers);
        core.finish_turn()?.outputs.into_iter().for_each(|output| self.effects.carry_out(output));
        Ok(core)
    }

    /// A core that must take no turn.
    fn load_for_reading(&self) -> Result<Core, StoreError> {
        let mut core = self.core_on(self.store.open_for_reading()?)?;
        let outputs = core.state.outputs.drain(..);
        let credentials = outputs.filter(|output| matches!(output, Output::Register(..)));
        credentials.for_each(|output| self.effects.carry_out(output));
        Ok(core)
    }

    fn core_on(&self, store: Store) -> Result<Core, StoreError> {
        let Self { authority, capabilities, effects, .. } = self;
        let seed =
            u64::from_le_bytes(skerry_protocol::keys::random().map_err(std::io::Error::other)?);
        let setup = Setup {
            authority: authority.clone(),
            capabilities: capabilities.clone(),
            replace_after: self.replace_after,
            relay: self.relay,
            stored_images: effects.blobs.list()?,
            seed,
        };
        Ok(Core::load(store, setup, self.now()))
    }

    fn next_commands(&mut self, deadline: Option<Instant>) -> Vec<Command> {
        let mut commands = Vec::new();
        self.effects.runtime.block_on(async {
            let due = async {
                match deadline {
                    Some(at) if at <= Instant::now() => {}
                    Some(at) => tokio::time::sleep_until(at.into()).await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                biased;
                count = self.commands.recv_many(&mut commands, COMMANDS_IN_A_TURN) => if count == 0 { commands.push(Command::Stop) },
                () = due => {}
            }
        });
        commands
    }

    /// Returns `Ok` when it is told to stop. After an error, `reads` has those of the failed turn.
    fn serve(&mut self, mut core: Core, reads: &mut Vec<Read>) -> Result<(), StoreError> {
        let mut watches = Watches::new(core.state.store.revision());
        loop {
            let commands = self.next_commands(
                core.state.queue.deadline().and_then(|uptime| self.started.checked_add(uptime)),
            );
            core.state.now = self.now();
            let (mut confirms, mut stop) = (Vec::new(), false);
            for command in commands {
                match command {
                    Command::Input(input) => core.receive(input),
                    Command::Read(read) => reads.push(read),
                    Command::Write(write) => {
                        confirms.push(write(Ok(&mut core)));
                        core.state.settle();
                    }
                    Command::Stop => stop = true,
                }
            }
            core.pace.is_busy = self.commands.len() >= COMMANDS_IN_A_TURN / 4;
            let turn = core.finish_turn().map(|turn| {
                turn.outputs.into_iter().for_each(|output| self.effects.carry_out(output));
                watches.publish(turn.changes);
            });
            let committed = turn.as_ref().copied().map_err(unavailable);
            confirms.into_iter().for_each(|confirm| confirm(committed.clone()));
            if turn.is_ok() {
                reads.drain(..).for_each(|read| read(Ok((&core, &mut watches))));
            }
            if stop {
                return Ok(());
            }
            turn?;
        }
    }

    /// Answers reads from what is durable, and writes with `refusal`. False when it is told to stop.
    fn wait_for_room(&mut self, refusal: &Status, reads: Vec<Read>, backoff: &mut Backoff) -> bool {
        let core = self.load_for_reading().ok();
        let mut reader = core.map(|core| (Watches::new(core.state.store.revision()), core));
        let mut commands: Vec<_> = reads.into_iter().map(Command::Read).collect();
        let mut until = Instant::now() + backoff.wait();
        loop {
            for command in commands {
                match (command, &mut reader) {
                    (Command::Input(_), _) => {}
                    (Command::Read(read), Some((watches, core))) => read(Ok((core, watches))),
                    (Command::Read(read), None) => read(Err(refusal.clone())),
                    (Command::Write(write), _) => write(Err(refusal.clone()))(Ok(())),
                    (Command::Stop, _) => return false,
                }
            }
            if Instant::now() >= until {
                if Disk::has_room(&self.store.path) {
                    return true;
                }
                until = Instant::now() + backoff.wait();
            }
            commands = self.next_commands(Some(until));
        }
    }
}
