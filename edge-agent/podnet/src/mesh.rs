//! What the pod network needs of whoever carries its traffic to other nodes.

use std::net::Ipv4Addr;

use futures::future::BoxFuture;
use skerry_protocol::site::Block;
use skerry_protocol::tunnel::{Dial, Verdict};
use tokio::io::{AsyncRead, AsyncWrite};

/// One [`skerry_protocol::tunnel`]. What was written before a shutdown still arrives after a drop.
/// To drop it without one is a reset.
pub trait Tunnel: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Tunnel for T {}

/// A tunnel whose verdict has been read, or that verdict. `None` when the path gave no answer.
pub type Opened = Option<Result<Box<dyn Tunnel>, Verdict>>;

/// What is known of a pod on another node of the site.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Ready,
    NotReady,
    /// Its node has not been asked lately.
    Unknown,
    /// Its node does not answer directly.
    Away,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    Direct,
    Relay,
}

/// How a tunnel came to this node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    /// From the peer that has this block.
    Direct(Block),
    Relay,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patience {
    /// There are other ways to try.
    Brief,
    /// There are none, so even a node that was away just now is called, and given time.
    Full,
}

pub trait Mesh: Send + Sync {
    /// Never waits. It may call a node that is away, in case that has come back.
    fn standing(&self, pod: Ipv4Addr) -> Standing;

    /// Calls the pod's node if need be, at once. The future waits until it answers or counts as away.
    fn meet(&self, pod: Ipv4Addr, patience: Patience) -> BoxFuture<'static, ()>;

    /// The direct path is open only to a node that has been met.
    fn open(&self, dial: Dial, path: Path) -> BoxFuture<'_, Opened>;
}
