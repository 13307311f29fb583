//! The core, its store and the gateway's sessions without their I/O, for the simulator in `tests`.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use skerry_objects::Status;
use skerry_protocol::api::Request;
use skerry_protocol::enrol::Cluster;
use skerry_protocol::keys::PublicKey;
use skerry_protocol::{ConnectionId, Digest, Down, Frame, Identity, NodeName, Rejection, Topics};

use crate::api::{self, Content, Route};
use crate::authority::Authority;
use crate::core::{Core, Input, Setup};
use crate::directory::{Credential, Directory};
use crate::gateway::Peer;
use crate::gateway::roll::{Duty, Roll};
use crate::gateway::sessions::{Sessions, Step};
use crate::output::Output;
use crate::store::{Disk, Key, Store};
use crate::time::Now;
use crate::{AuthorityError, REPLACE_AFTER, StoreError};

/// Stored objects by their rows, such as `pods/default/web`.
pub type Objects = BTreeMap<String, Bytes>;

#[derive(Clone)]
pub struct Keys(Arc<Authority>);

impl Keys {
    pub fn create(path: &Path) -> Result<Self, AuthorityError> {
        Ok(Self(Arc::new(Authority::open(path, true)?)))
    }

    pub fn cluster(&self) -> Cluster {
        self.0.cluster.clone()
    }
}

/// All that outlasts a run of the controller, but for its store.
pub struct Installation {
    pub keys: Keys,
    /// The devices that have joined.
    pub nodes: Vec<(NodeName, PublicKey)>,
    pub images: Vec<Digest>,
    pub outside_broker: bool,
}

#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "nearly every effect is the large one")]
pub enum Effect {
    Broadcast(Frame),
    /// `message` is what the frames hold, if they are sealed.
    Publish {
        to: Identity,
        connection: ConnectionId,
        frames: Vec<Frame>,
        message: Option<Down>,
    },
}

#[derive(Debug)]
pub struct Change {
    pub row: String,
    pub after: Option<Bytes>,
}

#[derive(Debug)]
pub struct Reply {
    pub code: u16,
    pub body: Bytes,
}

/// What a turn lets out.
#[derive(Debug)]
pub struct Turn {
    pub changes: Vec<Change>,
    /// In the order of the requests.
    pub replies: Vec<Reply>,
    pub effects: Vec<Effect>,
}

enum Command {
    Input(Input),
    Write(Request),
}

/// One run of a controller. Times count from its start, and wall times are in seconds since 1970.
pub struct Controller {
    core: Core,
    sessions: Sessions,
    roll: Roll,
    outside_broker: bool,
    commands: Vec<Command>,
    effects: Vec<Effect>,
}

fn now(uptime: Duration, wall: i64) -> Now {
    Now { uptime, wall: Timestamp::from_second(wall).unwrap_or_default() }
}

impl Installation {
    pub fn start(
        &self,
        backend: impl redb::StorageBackend,
        wall: i64,
        seed: u64,
    ) -> Result<Controller, StoreError> {
        let (authority, directory) = (self.keys.0.clone(), Directory::default());
        for (name, key) in &self.nodes {
            let credential = Credential::Keys { session: *key, certificate: Digest::of(&key.0) };
            directory.insert(Identity::Node(name.clone()), credential);
        }
        let topics = Topics::new(&authority.cluster.name);
        let sessions = Sessions::new(topics, authority.clone(), directory);
        let setup = Setup {
            authority,
            capabilities: Vec::new(),
            stored_images: self.images.clone(),
            replace_after: REPLACE_AFTER,
            relay: true,
            seed,
        };
        Ok(Controller {
            core: Core::load(Store::new(Disk::on(backend)?), setup, now(Duration::ZERO, wall)),
            sessions,
            roll: Roll::Idle,
            outside_broker: self.outside_broker,
            commands: Vec::new(),
            effects: Vec::new(),
        })
    }
}

impl Controller {
    /// What is committed.
    pub fn objects(&self) -> Result<Objects, Status> {
        let mut objects = Objects::new();
        self.core.state.store.scan("", None, |row, bytes| {
            objects.extend(Key::from_row(row).map(|_| (row.into(), Bytes::copy_from_slice(bytes))));
            ControlFlow::Continue(())
        })?;
        Ok(objects)
    }

    pub fn connected(&mut self, now: Duration) {
        self.roll = Roll::Answering { since: now };
        self.effects.push(Effect::Broadcast(Frame::RollCall));
        self.commands.push(Command::Input(Input::RollCalled));
    }

    pub fn disconnected(&mut self) {
        self.roll = Roll::Idle;
        self.commands.push(Command::Input(Input::BrokerLost));
    }

    pub fn receive(&mut self, from: Identity, on: ConnectionId, frame: Frame, now: Duration) {
        for step in self.sessions.receive(from.clone(), on, frame, now) {
            match step {
                Step::Answer(frame) => self.answer(from.clone(), on, frame),
                Step::Closed(peer) => self.commands.push(Command::Input(Input::Closed(peer))),
                Step::Message(peer, message) => {
                    self.commands.push(Command::Input(Input::Message(peer, message)));
                }
            }
        }
    }

    /// Any request that writes.
    pub fn request(&mut self, request: Request) {
        self.commands.push(Command::Write(request));
    }

    /// When [`Controller::turn`] next has work.
    pub fn deadline(&self) -> Option<Duration> {
        let waiting = !self.commands.is_empty() || !self.effects.is_empty();
        let timers = [self.core.state.queue.deadline(), self.roll.deadline()];
        timers.into_iter().flatten().chain(waiting.then_some(Duration::ZERO)).min()
    }

    pub fn turn(&mut self, uptime: Duration, wall: i64) -> Result<Turn, StoreError> {
        if self.roll.deadline().is_some_and(|at| at <= uptime) {
            match self.roll.expire(self.outside_broker) {
                Duty::Call => self.connected(uptime),
                Duty::CloseSilentSince(since) => self.close_silent(since),
            }
        }
        self.core.state.now = now(uptime, wall);
        let mut replies = Vec::new();
        for command in std::mem::take(&mut self.commands) {
            match command {
                Command::Input(input) => self.core.receive(input),
                Command::Write(request) => replies.push(self.write(&request)),
            }
        }
        let turn = self.core.finish_turn()?;
        for output in turn.outputs {
            if let Output::Dismiss(peer) = &output {
                self.dismiss(peer);
            }
            if let Output::Measure(_) = &output {
                self.commands.push(Command::Input(Input::Measured(Default::default())));
            }
            // The rest are about images and joining, which the simulator models.
            if let Output::Send(peer, message) = output {
                let frames = self.sessions.seal(&peer, &message).unwrap_or_default();
                let Peer { identity: to, connection, .. } = peer;
                self.effects.push(Effect::Publish {
                    to,
                    connection,
                    frames,
                    message: Some(message),
                });
            }
        }
        let changes =
            turn.changes.into_iter().map(|it| Change { row: it.key.row(), after: it.after });
        Ok(Turn { changes: changes.collect(), replies, effects: std::mem::take(&mut self.effects) })
    }

    fn write(&mut self, request: &Request) -> Reply {
        let state = &mut self.core.state;
        let reply =
            Route::parse(&request.path).and_then(|route| api::mutate(state, route, request));
        state.settle();
        let api::Reply { code, content, .. } = reply.unwrap_or_else(api::Reply::from);
        Reply { code, body: if let Content::Whole(body) = content { body } else { Bytes::new() } }
    }

    fn answer(&mut self, to: Identity, connection: ConnectionId, frame: Frame) {
        self.effects.push(Effect::Publish { to, connection, frames: vec![frame], message: None });
    }

    fn dismiss(&mut self, peer: &Peer) {
        let frame = Frame::Rejected { session: peer.session, why: Rejection::UnknownSession };
        self.answer(peer.identity.clone(), peer.connection, frame);
    }

    fn close_silent(&mut self, since: Duration) {
        for peer in self.sessions.close_silent_since(since) {
            self.dismiss(&peer);
            self.commands.push(Command::Input(Input::Closed(peer)));
        }
    }
}
