//! Documents that are known to come from the controller and to be meant for this node.

use bytes::Bytes;
use skerry_protocol::assignment::Assignment;
use skerry_protocol::keys::{KeyError, Signable, Signed, Signers};
use skerry_protocol::site::Site;
use skerry_protocol::{Held, NodeName, encode};

pub(crate) trait Addressed {
    fn node(&self) -> &NodeName;
    fn summary(&self) -> Held;
}

impl Addressed for Assignment {
    fn node(&self) -> &NodeName {
        &self.node
    }

    fn summary(&self) -> Held {
        self.held()
    }
}

impl Addressed for Site {
    fn node(&self) -> &NodeName {
        &self.node
    }

    fn summary(&self) -> Held {
        self.held()
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Unverified {
    #[error(transparent)]
    Signature(#[from] KeyError),
    #[error("it is meant for the node {0}")]
    Misaddressed(NodeName),
}

#[derive(Debug)]
pub(crate) struct Verified<T> {
    pub(crate) content: T,
    pub(crate) held: Held,
    /// With its signature, so that it is verified again when it is read from the disk.
    pub(super) encoded: Bytes,
}

impl<T: Signable + Addressed> Verified<T> {
    pub(crate) fn new(
        signed: Signed<T>,
        key: &impl Signers,
        node: &NodeName,
    ) -> Result<Self, Unverified> {
        let content = signed.verify(key)?;
        if content.node() != node {
            return Err(Unverified::Misaddressed(content.node().clone()));
        }
        Ok(Self { held: content.summary(), content, encoded: encode(&signed).into() })
    }

    /// Whether it is neither older than `current` nor a repeat of it.
    pub(crate) fn supersedes(&self, current: Option<&Self>) -> bool {
        current.is_none_or(|old| self.held.version >= old.held.version && self.held != old.held)
    }
}
