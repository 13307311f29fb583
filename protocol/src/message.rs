//! The messages inside a sealed session. Any of them may be lost, so each is state that is safe to
//! repeat, and whoever needs an answer sends it again until one comes.

use std::net::IpAddr;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::api::{Request, Response};
use crate::assignment::Assignment;
use crate::enrol::{Join, Joined};
use crate::keys::{PublicKey, Signed};
use crate::lending::Lenders;
use crate::parcel::{Offer, Want};
use crate::query::Query;
use crate::rotation::{ClusterKeys, DeviceKeys};
use crate::site::Site;
use crate::status::{Cause, Moment, NodeStatus};
use crate::stream::{StreamFrame, StreamId};
use crate::tunnel::{Dial, Target};
use crate::upkeep::{Orders, Report};
use crate::{Digest, Millicores, NodeName, PodUid, Version};

/// To the controller.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Up {
    /// Answers a roll call or a [`Down::Ping`].
    Present,
    /// From a joiner. Answered by [`Down::Joined`] or [`Down::Refused`].
    Join(Join),
    /// A node's first message in each session. Answered by [`Down::Welcome`] or [`Down::Refused`].
    Hello(Box<Hello>),
    /// Acknowledges the assignment and the site. Answered by [`Down::StatusAck`].
    Status(NodeStatus),
    /// Asks for up to [`crate::parcel::CHUNK_BYTES`] of a document that the assignment names, or of
    /// an offered parcel. Answered by [`Down::Chunk`] or [`Down::Missing`].
    Fetch {
        digest: Digest,
        offset: u64,
    },
    /// Answered by [`Down::Offer`].
    Want(Want),
    /// From a user. Answered by [`Down::Response`]. A repeated id is not carried out twice.
    Request {
        id: StreamId,
        request: Request,
    },
    Stream {
        id: StreamId,
        frame: StreamFrame,
    },
    /// From a node that is assigned a pod with a lease, running or not. Answered by [`Down::Lease`].
    Renew {
        asked: Moment,
    },
    /// From a node: asks for a [`crate::tunnel`] by way of the controller, which writes the stream
    /// `id` and reads `id.back()`.
    Relay {
        id: StreamId,
        dial: Dial,
    },
    /// Answered by [`Down::Keys`]. `held` is the [`ClusterKeys::digest`] of the last answer.
    AskKeys {
        held: Digest,
    },
    /// From a node that is asked for new keys. Answered by [`Down::Rekeyed`].
    Rekey(DeviceKeys),
    /// From a node whose welcome lists [`crate::capability::ORDERS`]. Answered by [`Down::Orders`].
    Report(Report),
    /// Like [`Up::Join`], from a device that takes the name which its token or its board's serial number
    /// stands for. Answered by [`Down::Enrolled`] or [`Down::Refused`].
    Enrol {
        join: Join,
        serial: Option<String>,
    },
    /// Asks which nodes of the site may lend an image. Answered by [`Down::Lenders`], or by
    /// [`Down::Missing`] if the node is not assigned it.
    Seek {
        image: Digest,
    },
}

/// From the controller.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Down {
    /// Answered by [`Up::Present`].
    Ping,
    Joined(Joined),
    Welcome {
        capabilities: Vec<String>,
    },
    Refused(Refusal),
    /// Answered by a status, also when it is a repeat or is refused as old.
    Assignment(Signed<Assignment>),
    /// Answered like an assignment.
    Site(Signed<Site>),
    StatusAck {
        sequence: u64,
    },
    Chunk {
        digest: Digest,
        offset: u64,
        total: u64,
        bytes: Bytes,
    },
    /// The node's current assignment does not name it, or the parcel must be asked for again.
    Missing {
        digest: Digest,
    },
    Offer(Offer),
    Response {
        id: StreamId,
        response: Response,
    },
    /// The node answers by writing the stream `id`.
    Open {
        id: StreamId,
        query: Query,
    },
    Stream {
        id: StreamId,
        frame: StreamFrame,
    },
    /// These pods may run for their `lease_seconds` from `asked`. Any other keeps what it had.
    Lease {
        asked: Moment,
        pods: Vec<PodUid>,
    },
    /// Asks for a [`crate::tunnel`]. The node writes the stream `id` and reads `id.back()`.
    Connect {
        id: StreamId,
        target: Target,
    },
    /// The generations that are not retired, the newest first. Empty when the asker has this list.
    Keys(Vec<ClusterKeys>),
    /// Both the old keys and the new open sessions now, until the new have said hello.
    Rekeyed {
        session_key: PublicKey,
        certificate: Vec<u8>,
    },
    /// For the device's log. In place of a welcome, it says why there is none yet.
    Notice(String),
    /// `seen` is the [`crate::upkeep::digest`] of the node's last report.
    Orders {
        seen: Digest,
        orders: Orders,
    },
    Enrolled {
        name: NodeName,
        certificate: Vec<u8>,
    },
    Lenders(Lenders),
    /// The controller's Unix time, for a node with a maintenance window. Its own clock may be years off.
    Time {
        seconds: i64,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error(
        "the controller does not know this join token; make a new one with `skerry token create`"
    )]
    BadToken,
    #[error(
        "another device has this name; choose one with --name, or `skerry delete node` the other"
    )]
    NameTaken,
    #[error(
        "another device is connected with this identity; on a cloned card, run `skerry-agent reset` and join again"
    )]
    Cloned,
    #[error("{0}")]
    Other(String),
    #[error("the join token has expired; make a new one with `skerry token create`")]
    ExpiredToken,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    /// Drawn at random when the agent starts. It tells a reconnection from a restart or a clone.
    pub run: u64,
    pub agent_version: String,
    /// See [`crate::capability`].
    pub capabilities: Vec<String>,
    /// As Kubernetes spells it: `amd64`, `arm64`, `arm`.
    pub architecture: String,
    pub operating_system: String,
    pub os_image: String,
    pub kernel: String,
    /// The Wasm runtime and its version, as `wasmtime://48`.
    pub runtime: String,
    pub capacity: Resources,
    /// What pods may request: the capacity less what the system and the agent keep.
    pub allocatable: Resources,
    pub labels: Vec<(String, String)>,
    pub host_address: Option<IpAddr>,
    /// The UDP port of `host_address` at which it meets the other agents of its site.
    pub peer_port: Option<u16>,
    /// Where it serves Ingress routes, if it lists [`crate::capability::INGRESS`].
    pub ingress_address: Option<IpAddr>,
    pub assignment: Option<Held>,
    pub site: Option<Held>,
    /// The longest that it leaves between keep-alives, which is how long it takes to miss a broker.
    pub keep_alive_seconds: u16,
    /// How the agent's previous run ended.
    pub last_stop: Cause,
}

/// A document that the agent has on disk. When its content is current, it is not sent again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Held {
    pub version: Version,
    pub content: Digest,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resources {
    pub cpu: Millicores,
    pub memory_bytes: u64,
    pub pods: u32,
    /// Containers that run at once, which its address space bounds.
    pub containers: u32,
}
