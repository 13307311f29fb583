//! The envelope: the payload of every MQTT message outside the plain apply topics.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// Only the content of `Sealed` is authenticated. A broker can forge the rest, so the rest may cost
/// a new handshake or mark a node NotReady, and never changes what runs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Frame {
    /// The first Noise message. It carries no request, since it can be replayed.
    Initiate {
        session: u32,
        noise: Bytes,
    },
    /// The second Noise message.
    Accept {
        session: u32,
        noise: Bytes,
    },
    Sealed {
        session: u32,
        nonce: u64,
        ciphertext: Bytes,
    },
    Rejected {
        session: u32,
        why: Rejection,
    },
    /// The will of the connection whose topic it is on.
    Gone,
    /// The controller has connected and asks who is there.
    RollCall,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Rejection {
    #[error("the controller no longer knows this session")]
    UnknownSession,
    #[error(
        "the controller has no such key or token: it was removed, or belongs to another cluster"
    )]
    UnknownKey,
    #[error(
        "the controller has other keys than the ones pinned here: it is another cluster, or was set up anew"
    )]
    WrongController,
    #[error("the controller has too many sessions open for this identity")]
    Busy,
}
