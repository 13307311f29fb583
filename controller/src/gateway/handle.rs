//! How other tasks reach a session.

use serde::de::DeserializeOwned;
use skerry_io::{Duplex, Piece};
use skerry_protocol::query::Query;
use skerry_protocol::stream::StreamId;
use skerry_protocol::tunnel::Target;
use skerry_protocol::{Down, decode};
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};

use super::Peer;
use crate::api::Reply;

const QUEUE: usize = 1024;
const MAX_ANSWER_BYTES: usize = 1 << 20;

pub(crate) enum Command {
    Send(Peer, Down),
    Dismiss(Peer),
    /// What was queued before it has been sent.
    Release([OwnedSemaphorePermit; 2]),
    Reply(Peer, StreamId, Reply),
    Query(Peer, Query, mpsc::Sender<Piece>),
    Connect(Peer, Target, oneshot::Sender<Duplex>),
    /// End the sessions under keys that have been retired.
    CloseRetired,
    /// Forget every session and call the roll, so that each node says hello again.
    Reset,
}

#[derive(Clone)]
pub(crate) struct GatewayHandle(pub(super) mpsc::Sender<Command>);

impl GatewayHandle {
    pub(crate) fn new() -> (Self, mpsc::Receiver<Command>) {
        let (sender, receiver) = mpsc::channel(QUEUE);
        (Self(sender), receiver)
    }

    /// The gateway never waits for anything but its input, so waiting for it cannot deadlock.
    pub(crate) async fn submit(&self, command: Command) {
        let _ = self.0.send(command).await;
    }

    /// For the core's thread.
    pub(crate) fn submit_blocking(&self, command: Command) {
        let _ = self.0.blocking_send(command);
    }

    /// Asks a node for a tunnel. Its verdict is yet to be read. `None` if the node is not connected.
    pub(crate) async fn connect(&self, peer: Peer, target: Target) -> Option<Duplex> {
        let (reply, replied) = oneshot::channel();
        self.submit(Command::Connect(peer, target, reply)).await;
        replied.await.ok()
    }

    /// Puts a query to a node that answers it with one encoded value.
    pub(crate) async fn ask<T: DeserializeOwned>(&self, peer: Peer, query: Query) -> Option<T> {
        let mut pieces = self.query(peer, query).await;
        let mut answer = Vec::new();
        while let Some(piece) = pieces.recv().await.filter(|_| answer.len() < MAX_ANSWER_BYTES) {
            answer.extend_from_slice(&piece.ok()?);
        }
        decode(&answer).ok()
    }

    /// Asks a node, and gives its answer as it comes.
    pub(crate) async fn query(&self, peer: Peer, query: Query) -> mpsc::Receiver<Piece> {
        let (sink, answer) = mpsc::channel(1);
        self.submit(Command::Query(peer, query, sink)).await;
        answer
    }
}
