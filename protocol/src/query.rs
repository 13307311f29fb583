//! What the controller asks of a node on demand. Each answer is a stream.

use serde::{Deserialize, Serialize};

use crate::status::Totals;
use crate::{Digest, Millicores, PodUid};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Query {
    /// Answered with the log's bytes.
    Logs(LogQuery),
    /// Answered with one encoded [`Usage`].
    Usage,
    /// Answered with an encoded list of [`PodSummary`], for the pods that the node has now.
    Pods,
    /// Answered with the agent's own latest lines.
    AgentLog { follow: bool, tail_lines: Option<u64> },
    /// Answered with the lines of `skerry-agent doctor`, and then an error if a check has failed.
    Doctor,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PodSummary {
    pub uid: PodUid,
    pub namespace: String,
    pub name: String,
    pub spec: Digest,
    /// It has not ended for good.
    pub active: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogQuery {
    pub pod: PodUid,
    pub container: String,
    /// Goes on until this instance of the container ends.
    pub follow: bool,
    pub previous: bool,
    pub tail_lines: Option<u64>,
    pub since_seconds: Option<u64>,
    /// Starts each line with its time in RFC 3339, counted back from this, the controller's Unix
    /// time in milliseconds.
    pub timestamps_from: Option<i64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// The time over which CPU use was averaged.
    pub window_ms: u32,
    /// The whole device.
    pub node: Load,
    /// The running containers of each pod, by name.
    pub pods: Vec<(PodUid, Vec<(String, Load)>)>,
    pub totals: Totals,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Load {
    pub cpu: Millicores,
    pub memory_bytes: u64,
}
