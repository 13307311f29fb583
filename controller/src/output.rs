//! What the core asks of the world. Each waits until the writes behind it are durable.

use std::collections::BTreeMap;

use skerry_protocol::parcel::Want;
use skerry_protocol::{Digest, Down, Identity, NodeName};

use crate::directory::Credential;
use crate::gateway::Peer;
use crate::images::Pull;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Output {
    Send(Peer, Down),
    /// Have the client open a new session, and so say hello again.
    Dismiss(Peer),
    /// Admit this credential from now on, and no earlier one of the identity.
    Register(Identity, Credential),
    /// Admit no credential of the identity from now on.
    Revoke(Identity),
    /// Offer the node a parcel of an image that it is assigned.
    Offer(Peer, Want),
    /// Send a chunk, if the digest is of a parcel that the node was offered.
    Chunk {
        to: Peer,
        digest: Digest,
        offset: u64,
    },
    /// Ask these nodes what their pods use, for the autoscalers.
    Measure(BTreeMap<NodeName, Peer>),
    Pull(Pull),
    RemoveImage(Digest),
}
