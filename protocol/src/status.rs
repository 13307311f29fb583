//! What a node tells the controller: the whole state of its pods.

use serde::{Deserialize, Serialize};

use crate::{Digest, PodUid, Version};

/// Most events in one status. Past it, the agent drops the oldest.
pub const MAX_EVENTS: usize = 64;
/// Most bytes in a reason or message. Both ends cut longer ones.
pub const MAX_TEXT_BYTES: usize = 1024;

/// The reason of a gated pod that could start at once.
pub const STAGED: &str = "Staged";
/// The reason of a standby that could start at once.
pub const STANDBY: &str = "Standby";
/// The reason of a pod whose update waits for a release, or for the maintenance window.
pub const HELD: &str = "Held";
/// The reason of a replaced pod that runs again should its successor not become ready.
pub const FALLBACK: &str = "Fallback";
/// The reason of a pod that never became ready, and whose predecessor runs in its place.
pub const ROLLED_BACK: &str = "RolledBack";

/// Milliseconds on the agent's monotonic clock. A device's wall clock may be years off, so the
/// controller dates a moment by its distance from [`NodeStatus::now`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Moment(pub u64);

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeStatus {
    /// Rises with each status of one run. The controller ignores an older one.
    pub sequence: u64,
    pub now: Moment,
    /// What is on disk and is being acted on. `pods` covers every pod of this assignment, and every
    /// earlier pod that has not stopped yet: absence from it is how a deletion is confirmed.
    pub assignment: Option<Version>,
    pub site: Option<Version>,
    pub pods: Vec<PodStatus>,
    /// Those that are new or were repeated since the last acknowledged status.
    pub events: Vec<PodEvent>,
    pub pressures: Vec<Pressure>,
    /// They ride along, and never prompt a status themselves.
    pub totals: Totals,
    /// They ride along too, and prompt a status only when one crosses a line that matters.
    pub vitals: Vitals,
    /// A person at the device holds its updates. Only for a controller that lists
    /// [`crate::capability::CHARTER`].
    #[serde(with = "crate::codec::tail")]
    pub is_held: bool,
}

/// The state of the board. What it cannot tell is left out.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vitals {
    /// Bytes free and in all, where the data directory is.
    pub disk: Option<(u64, u64)>,
    pub millidegrees: Option<i32>,
    pub under_voltage: Option<bool>,
}

/// Bytes since the agent started.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    /// On the link to the broker.
    pub sent: u64,
    pub received: u64,
    /// The part of those two that was pods' traffic through the controller.
    pub relayed: u64,
    /// To the disk.
    pub written: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Pressure {
    Memory,
    Disk,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PodStatus {
    pub uid: PodUid,
    pub phase: Phase,
    /// The init containers have completed and the sidecars have started.
    pub initialized: bool,
    /// Services send it traffic.
    pub ready: bool,
    /// Something that befell the pod as a whole, such as `Evicted` or `Replaced`.
    pub cause: Option<Cause>,
    /// In the order of the spec.
    pub containers: Vec<ContainerStatus>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    Pending,
    Running,
    Succeeded,
    Failed,
}

/// A word in CamelCase as Kubernetes has them, and a sentence for people.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cause {
    pub reason: String,
    pub message: String,
}

impl Cause {
    pub fn new(reason: &str, message: impl AsRef<str>) -> Self {
        let cut = |text: &str| text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned();
        Self { reason: cut(reason), message: cut(message.as_ref()) }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContainerStatus {
    pub state: ContainerState,
    /// How the instance before this state ended.
    pub last: Option<Termination>,
    /// In this run of the agent. The controller adds earlier runs, so a restart costs no disk write.
    pub restarts: u32,
    /// It runs, and its startup probe has passed.
    pub started: bool,
    pub ready: bool,
    /// The image that it runs or last ran, where that is not the spec's.
    pub earlier_image: Option<Digest>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum ContainerState {
    Waiting(Cause),
    Running { since: Moment },
    Terminated(Termination),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Termination {
    pub exit_code: i32,
    pub cause: Cause,
    /// From start to end. `None` when it ended in an earlier run of the agent.
    pub span: Option<(Moment, Moment)>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PodEvent {
    pub pod: PodUid,
    pub warning: bool,
    pub cause: Cause,
    /// How often the same has happened to this pod in this run, so that a repeat adds nothing.
    pub count: u32,
    pub first: Moment,
    pub last: Moment,
}
