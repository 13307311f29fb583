//! Two-way connections: between pods on different nodes, and from a user into a pod.
//!
//! The end that is asked writes one [`Verdict`] byte first, and the end that asks writes nothing
//! before it has read that. TCP bytes follow as they are, and the end of a direction is a
//! half-close. Datagrams and the output of a command follow as records: a length of two bytes, big
//! end first, and that many bytes.

use std::net::SocketAddrV4;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::PodUid;
use crate::pod::Transport;

/// A connection from a pod, or from a node's own address, to a pod on another node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dial {
    pub transport: Transport,
    pub from: SocketAddrV4,
    pub to: SocketAddrV4,
    /// It goes by a Service, so a pod that is not ready turns it down.
    pub only_ready: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Verdict {
    Open = 0,
    /// Nothing listens on the port.
    Refused = 1,
    NotReady = 2,
    /// By a NetworkPolicy, or because the asker may not speak for the source.
    Denied = 3,
    /// No pod has the address, its node is away, or the relay is off or full.
    Unreachable = 4,
}

impl From<u8> for Verdict {
    /// One that a later release adds is some kind of refusal.
    fn from(byte: u8) -> Self {
        let known = [Self::Open, Self::Refused, Self::NotReady, Self::Denied, Self::Unreachable];
        known.get(usize::from(byte)).copied().unwrap_or(Self::Unreachable)
    }
}

/// What the controller asks a node to connect it to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Target {
    /// Relayed from another node.
    Pod(Dial),
    /// A TCP port as the pod itself reaches it on localhost, whatever the policies say. In place of
    /// any verdict but `Open`, the stream breaks off with a sentence.
    Port { pod: PodUid, port: u16 },
    /// A fresh instance of the container's image with these arguments, inside the pod. The asker
    /// writes its standard input, and reads records of encoded [`Output`]. It fails like `Port`.
    Exec { pod: PodUid, container: String, command: Vec<String> },
    /// A TCP port of the device itself, if its own settings allow that. It fails like `Port`.
    Host { port: u16 },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Output {
    Stdout(Bytes),
    Stderr(Bytes),
    /// The last.
    Exit(i32),
}
