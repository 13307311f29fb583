//! How a node gets an image from another node of its site.
//!
//! On a stream between the two, the borrower writes an empty record and then a [`Request`]. The lender
//! answers with records of [`Reply`].

use serde::{Deserialize, Serialize};

use crate::keys::{Signable, Signed};
use crate::{Digest, NodeName};

/// The controller's word that the node is assigned the image.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ticket {
    pub node: NodeName,
    pub image: Digest,
}

impl Signable for Ticket {
    const CONTEXT: &'static str = "skerry image ticket";
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lenders {
    pub image: Digest,
    pub ticket: Signed<Ticket>,
    /// To be asked in this order. They have the image, or have sought it earlier, so no two nodes wait
    /// for each other. With none, the node is the one to use the uplink.
    pub peers: Vec<NodeName>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    /// `content` is the digest of the ticket's image, or of code that was compiled from it.
    Borrow { ticket: Signed<Ticket>, content: Digest },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    /// Also for a ticket that is not the asker's.
    Absent,
    /// Another reply follows. The number changes while the lender's own transfers get somewhere.
    Pending { progress: u64 },
    /// So many bytes follow.
    Sending { size: u64 },
}
