//! The MQTT door. It opens sessions, hands what nodes say to the core and what users ask to the API,
//! and seals whatever goes back.

mod allowance;
mod backlog;
mod calls;
mod handle;
mod keys;
mod lobby;
mod plain;
mod relay;
pub(crate) mod roll;
pub(crate) mod sessions;
mod turns;
mod uplink;

use std::collections::BTreeMap;
use std::time::Duration;

use skerry_io::{BrokerUrl, Connection, Dial, Incoming, Publisher, Streams};
use skerry_objects::Status;
use skerry_protocol::api::{Body, Request, Response};
use skerry_protocol::parcel::{Answer, Offer, Parcel};
use skerry_protocol::stream::StreamId;
use skerry_protocol::{ConnectionId, Down, Frame, Identity, Route, Topics, Up, UserName, decode};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use self::backlog::Backlog;
use self::calls::{Admission, Calls};
pub(crate) use self::handle::{Command, GatewayHandle};
use self::lobby::Lobby;
use self::plain::{PlainDoor, Submission};
use self::relay::Relay;
pub(crate) use self::roll::SILENCE;
use self::roll::{Duty, Roll};
pub(crate) use self::sessions::Peer;
use self::sessions::{Sessions, Step};
use self::turns::Turns;
use self::uplink::Signal;
use crate::api::{Api, Content, Reply};
use crate::core::Input;
use crate::directory::Directory;
use crate::engine;

/// Packets read for each one sent, at most. What is over a limit must be dropped faster than it comes.
const READ_AT_ONCE: usize = 16;
/// A few milliseconds of work.
const HANDSHAKES_AT_ONCE: usize = 16;
/// With more than this for the core, a new session would only wait there.
const FEW_WAITING: usize = 1024;

pub(crate) struct Options {
    pub dial: Dial,
    pub url: BrokerUrl,
    /// Where the start has made one already.
    pub connection: Option<Connection>,
    pub topics: Topics,
    pub directory: Directory,
    pub outside_broker: bool,
    pub plain_apply: bool,
}

struct Gateway {
    api: Api,
    topics: Topics,
    directory: Directory,
    sessions: Sessions,
    lobby: Lobby,
    /// Only for the sessions that have made a request or had a stream.
    exchanges: BTreeMap<Peer, Exchanges>,
    plain: PlainDoor,
    relay: Relay,
    publisher: Option<Publisher>,
    for_core: Backlog,
    turns: Turns,
    started: Instant,
    roll: Roll,
    repeat_roll: bool,
    next_query: u64,
}

struct Exchanges {
    calls: Calls,
    streams: Streams,
}

pub(crate) async fn run(options: Options, api: Api, mut commands: mpsc::Receiver<Command>) {
    let (signal, mut signals) = mpsc::channel(READ_AT_ONCE);
    let has_standbys = api.trust.term.is_some();
    let uplink = uplink::run(options.dial, options.url, options.connection, signal, has_standbys);
    let core = api.engine.commands.clone();
    let (authority, directory) = (api.trust.authority.clone(), options.directory.clone());
    let sessions = Sessions::new(options.topics.clone(), authority, directory.clone());
    let mut gateway = Gateway {
        plain: PlainDoor::new(api.clone(), options.plain_apply),
        api,
        sessions,
        lobby: Lobby::default(),
        topics: options.topics,
        directory: options.directory,
        exchanges: BTreeMap::new(),
        relay: Relay::default(),
        publisher: None,
        for_core: Backlog::default(),
        turns: Turns::default(),
        started: Instant::now(),
        roll: Roll::Idle,
        repeat_roll: options.outside_broker,
        next_query: 0,
    };
    tokio::pin!(uplink);
    loop {
        let deadline = gateway.roll.deadline().map(|uptime| gateway.started + uptime);
        tokio::select! {
            Some(command) = commands.recv() => gateway.command(command),
            identities = directory.narrowed() => for identity in identities {
                let peers = gateway.sessions.close_revoked(&identity);
                gateway.end(peers);
            },
            Some(signal) = signals.recv(), if gateway.for_core.has_room() => {
                let more = std::iter::from_fn(|| signals.try_recv().ok()).take(READ_AT_ONCE - 1);
                std::iter::once(signal).chain(more).for_each(|signal| gateway.signal(signal));
            },
            // After all else that is ready, so that sessions are opened no faster than they can be served.
            () = tokio::task::yield_now(), if gateway.for_core.len() < FEW_WAITING && !gateway.lobby.is_empty() => {
                let waiting = Vec::from_iter(std::iter::from_fn(|| gateway.lobby.next()).take(HANDSHAKES_AT_ONCE));
                waiting.into_iter().for_each(|(place, frame)| gateway.frame(place, frame));
            },
            permit = core.reserve(), if gateway.for_core.len() > 0 => match permit {
                Ok(permit) => {
                    // Many at once while the queue is short. Past that it takes turns with users' requests.
                    let spare = core.capacity().saturating_sub(core.max_capacity() / 2);
                    let permits = std::iter::once(permit).chain(core.try_reserve_many(spare).into_iter().flatten());
                    for (permit, input) in permits.zip(std::iter::from_fn(|| gateway.for_core.pop())) {
                        permit.send(engine::Command::Input(input));
                    }
                }
                // The core has stopped, and whoever runs the controller knows.
                Err(_) => gateway.for_core = Backlog::default(),
            },
            () = sleep_until(deadline.unwrap_or(gateway.started)), if deadline.is_some() => gateway.roll_timer(),
            _ = &mut uplink => return,
        }
    }
}

impl Gateway {
    fn signal(&mut self, signal: Signal) {
        match signal {
            Signal::Up(publisher) => {
                self.publisher = Some(publisher);
                self.call_roll();
            }
            Signal::Down => {
                (self.publisher, self.roll) = (None, Roll::Idle);
                self.for_core.push(Input::BrokerLost);
            }
            Signal::Packet(incoming) => match self.topics.route(&incoming.topic) {
                Some(Route::Up(identity, connection)) => {
                    let (place, frame) = ((identity, connection), decode(&incoming.payload).ok());
                    if let Some(frame) = frame.and_then(|frame| self.lobby.enter(&place, frame)) {
                        self.frame(place, frame);
                    }
                }
                Some(Route::Apply(user)) => self.manifest(user, incoming),
                _ => {}
            },
        }
    }

    fn call_roll(&mut self) {
        let Some(publisher) = &self.publisher else { return };
        publisher.frames(&self.topics.topic(&Route::Controller), [Frame::RollCall]);
        self.roll = Roll::Answering { since: self.started.elapsed() };
        self.for_core.push(Input::RollCalled);
    }

    fn roll_timer(&mut self) {
        let Duty::CloseSilentSince(since) = self.roll.expire(self.repeat_roll) else {
            return self.call_roll();
        };
        let peers = self.sessions.close_silent_since(since);
        self.end(peers);
    }

    /// Tells each, so that one which may still have a session opens a new one.
    fn end(&mut self, peers: Vec<Peer>) {
        for peer in peers {
            self.dismiss(&peer);
            self.closed(peer);
        }
    }

    fn dismiss(&self, peer: &Peer) {
        let why = skerry_protocol::Rejection::UnknownSession;
        let rejected = Frame::Rejected { session: peer.session, why };
        self.publish(&peer.identity, peer.connection, vec![rejected]);
    }

    fn frame(&mut self, (identity, connection): (Identity, ConnectionId), frame: Frame) {
        for step in
            self.sessions.receive(identity.clone(), connection, frame, self.started.elapsed())
        {
            match step {
                Step::Answer(frame) => self.publish(&identity, connection, vec![frame]),
                Step::Closed(peer) => self.closed(peer),
                Step::Message(peer, Up::Stream { id, frame }) => {
                    self.exchanges(&peer).streams.deliver(id, frame)
                }
                Step::Message(peer, Up::Request { id, request }) => self.request(peer, id, request),
                Step::Message(peer, Up::Relay { id, dial }) => {
                    let may = matches!(peer.identity, Identity::Node(_)) && id.is_of_client();
                    if may && let Some(near) = self.exchanges(&peer).streams.accept(id) {
                        tokio::spawn(self.relay.clone().carry(self.api.clone(), peer, dial, near));
                    }
                }
                Step::Message(peer, fetch @ Up::Fetch { .. }) => {
                    self.turns.submit(&self.api, peer, fetch)
                }
                Step::Message(peer, message) => self.for_core.push(Input::Message(peer, message)),
            }
        }
    }

    fn closed(&mut self, peer: Peer) {
        self.exchanges.remove(&peer);
        if let Identity::Node(_) = peer.identity {
            self.for_core.push(Input::Closed(peer));
        }
    }

    fn manifest(&mut self, user: UserName, incoming: Incoming) {
        let (Some(publisher), Some(_)) =
            (self.publisher.clone(), self.directory.credential(&Identity::User(user.clone())))
        else {
            return;
        };
        // The controller may publish anywhere, so a user must not be able to aim it elsewhere.
        let own = Route::Result(user.clone());
        let asked = incoming
            .response_topic
            .clone()
            .filter(|topic| self.topics.route(topic).as_ref() == Some(&own));
        self.plain.submit(Submission {
            user,
            answer_topic: asked.unwrap_or_else(|| self.topics.topic(&own)),
            incoming,
            publisher,
        });
    }

    fn request(&mut self, peer: Peer, id: StreamId, request: Request) {
        match (self.exchanges(&peer).calls.admit(id), peer.identity.clone()) {
            (Admission::Ignore, _) => {}
            (Admission::Repeat(response), _) => self.send(&peer, &Down::Response { id, response }),
            (Admission::Run, Identity::User(user)) => {
                let api = self.api.clone();
                tokio::spawn(async move {
                    let reply = api.call_as(&user, request).await;
                    api.gateway.submit(Command::Reply(peer, id, reply)).await
                });
            }
            (Admission::Run, _) => {
                self.reply(&peer, id, Status::forbidden("only a user may call the API").into())
            }
        }
    }

    fn command(&mut self, command: Command) {
        match command {
            Command::Send(peer, mut message) => {
                // A parcel is made once for all nodes, and they may pin different generations.
                if let Down::Offer(Offer { answer: Answer::Ready(Parcel { seal, .. }), .. }) =
                    &mut message
                {
                    let authority = &self.api.trust.authority;
                    *seal = seal.as_ref().and_then(|it| authority.sign_again(peer.generation, it));
                }
                self.send(&peer, &message)
            }
            Command::CloseRetired => {
                let peers = self.sessions.close_retired();
                self.end(peers);
            }
            Command::Release(turn) => drop(turn),
            Command::Dismiss(peer) => self.dismiss(&peer),
            Command::Reply(peer, id, reply) => self.reply(&peer, id, reply),
            Command::Query(peer, _, sink) if !self.sessions.is_live(&peer) => {
                drop(sink.try_send(Err("the node is not connected".into())))
            }
            Command::Query(peer, query, sink) => {
                let id = self.next_id();
                self.exchanges(&peer).streams.read(id, sink);
                self.send(&peer, &Down::Open { id, query });
            }
            Command::Connect(peer, _, _) if !self.sessions.is_live(&peer) => {}
            Command::Connect(peer, target, reply) => {
                let id = self.next_id();
                drop(reply.send(self.exchanges(&peer).streams.dial(id)));
                self.send(&peer, &Down::Connect { id, target });
            }
            Command::Reset => {
                self.sessions.close_silent_since(Duration::MAX);
                self.exchanges.clear();
                self.call_roll();
            }
        }
    }

    fn next_id(&mut self) -> StreamId {
        self.next_query += 1;
        StreamId::of_controller(self.next_query)
    }

    fn reply(&mut self, peer: &Peer, id: StreamId, Reply { code, warnings, content }: Reply) {
        let Some(exchanges) = self.exchanges.get_mut(peer) else { return };
        let body = match content {
            Content::Whole(body) => Body::Whole(body),
            Content::Stream(source) => {
                exchanges.streams.write(id, source);
                Body::Streamed
            }
            Content::Duplex(mut pod) => {
                if let Some(mut user) = exchanges.streams.accept(id) {
                    tokio::spawn(async move { user.splice(&mut pod).await });
                }
                Body::Duplex
            }
        };
        let response = Response { code, warnings, body };
        exchanges.calls.finish(id, response.clone());
        self.send(peer, &Down::Response { id, response });
    }

    fn exchanges(&mut self, peer: &Peer) -> &mut Exchanges {
        self.exchanges.entry(peer.clone()).or_insert_with(|| {
            let (gateway, peer) = (self.api.gateway.clone(), peer.clone());
            // A frame that finds the queue full is lost, and the stream asks for it again.
            let transmit = move |id, frame| {
                drop(gateway.0.try_send(Command::Send(peer.clone(), Down::Stream { id, frame })))
            };
            Exchanges { calls: Calls::default(), streams: Streams::new(transmit) }
        })
    }

    fn send(&mut self, peer: &Peer, message: &Down) {
        match self.sessions.seal(peer, message) {
            Ok(frames) => self.publish(&peer.identity, peer.connection, frames),
            Err(error) => tracing::warn!(to = %peer.identity, "cannot send: {error}"),
        }
    }

    fn publish(&self, identity: &Identity, connection: ConnectionId, frames: Vec<Frame>) {
        if let Some(publisher) = &self.publisher {
            publisher
                .frames(&self.topics.topic(&Route::Down(identity.clone(), connection)), frames);
        }
    }
}
