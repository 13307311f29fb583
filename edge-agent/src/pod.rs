//! Runs pods. The node gives each pod's supervisor an [`Order`], and reads its [`Report`].

mod actions;
mod grants;
mod ground;
mod instance;
mod lifecycle;
mod probes;
pub(crate) mod simulation;
mod status;
mod supervisor;
pub(crate) mod values;
pub(crate) mod visits;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, Weak};

use skerry_devices::Devices;
use skerry_podnet::Network;
use skerry_protocol::pod::{Image, PodSpec};
use skerry_protocol::status::{Cause, PodStatus};
use skerry_protocol::{Digest, PodUid};
use skerry_sandbox::{Config, Program, Running, Sandbox, Usage};
use tokio::sync::Notify;

use crate::board::Board;
use crate::clock::{Clock, TimeOfDay};
use crate::events::Severity;
use crate::images::ImageState;
use crate::ledger::Pod;
pub(crate) use crate::ledger::outcome::Outcome;
use crate::lessee::Lessee;
use crate::logs::{ContainerLogs, Outlet};
use crate::peers::{Lookout, Peers};
use crate::planner::Goal;
use crate::planner::lease::Lease;
use crate::post::Post;
use crate::volumes::Places;
use skerry_io::lock;
pub(crate) use supervisor::supervise;
pub(crate) use values::NodeFacts;

/// What all pods of a node share.
pub(crate) struct Context {
    pub(crate) clock: Clock,
    pub(crate) board: Arc<Board>,
    pub(crate) sandbox: Sandbox,
    pub(crate) network: Network,
    pub(crate) peers: Arc<Peers>,
    /// Where host ports are opened.
    pub(crate) listen: IpAddr,
    pub(crate) facts: NodeFacts,
    pub(crate) places: Places,
    pub(crate) outlet: Option<Outlet>,
    pub(crate) roster: Arc<Roster>,
    pub(crate) lessee: Arc<Lessee>,
    pub(crate) lookout: Lookout,
    pub(crate) time_of_day: Arc<TimeOfDay>,
    pub(crate) post: Arc<Post>,
    pub(crate) devices: Devices,
    /// Wakes the node after a new report.
    pub(crate) changed: Arc<Notify>,
}

impl Context {
    pub(crate) fn event(&self, pod: &Pod, severity: Severity, cause: Cause) {
        event(&self.board, pod, severity, cause);
    }
}

fn event(board: &Board, pod: &Pod, severity: Severity, cause: Cause) {
    let line = format!("{}: {}", cause.reason, cause.message).replace(char::is_control, " ");
    match (board.event(pod.record.uid, severity, cause), severity) {
        (true, Severity::Warning) => tracing::warn!("pod {}: {line}", pod.title()),
        _ => tracing::debug!("pod {}: {line}", pod.title()),
    }
}

/// The whole of what the node wants of a pod.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Order {
    /// Rises with each order.
    pub(crate) serial: u64,
    pub(crate) goal: Goal,
    pub(crate) pod: Arc<Pod>,
    /// The spec in the assignment, which `pod` may not have reached yet.
    pub(crate) latest: Arc<PodSpec>,
    /// Those of both specs.
    pub(crate) images: Vec<(Image, ImageState)>,
    /// Replaces the spec's grace period.
    pub(crate) grace_seconds: Option<u32>,
    /// What to say of a decision that the node has made by itself.
    pub(crate) remark: Option<Cause>,
    pub(crate) eviction: Option<Cause>,
    pub(crate) lease: Option<Lease>,
    /// Rises each time that someone at the device asks for a restart.
    pub(crate) restarts: u64,
    /// The disk knows that the pod has begun. With `restartPolicy: Never`, nothing starts before.
    pub(crate) is_recorded: bool,
}

impl Order {
    fn image(&self, digest: Digest) -> Option<&ImageState> {
        self.images.iter().find(|(image, _)| image.digest == digest).map(|(_, state)| state)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Report {
    /// The order that has been acted on.
    pub(crate) serial: u64,
    /// The pod has its address and host ports, and containers may be running.
    pub(crate) active: bool,
    pub(crate) status: Arc<PodStatus>,
    pub(crate) outcome: Outcome,
}

/// Every pod's containers, for whoever asks about their logs or their usage.
pub(crate) type Roster = Mutex<BTreeMap<PodUid, Vec<Arc<Seat>>>>;

/// A container's place in its pod, which outlasts each of its instances.
pub(crate) struct Seat {
    pub(crate) logs: ContainerLogs,
    /// The latest instance, and its image.
    occupant: Mutex<Option<(Weak<Occupant>, Digest)>>,
}

/// A running container, and what it was started from.
struct Occupant {
    running: Running,
    program: Arc<Program>,
    config: Config,
}

impl Seat {
    fn occupy(&self, occupant: &Arc<Occupant>, image: Digest) {
        *lock(&self.occupant) = Some((Arc::downgrade(occupant), image));
    }

    /// To hold this would keep the container alive.
    fn occupant(&self) -> Option<Arc<Occupant>> {
        lock(&self.occupant).as_ref()?.0.upgrade()
    }

    fn image(&self) -> Option<Digest> {
        lock(&self.occupant).as_ref().map(|(_, image)| *image)
    }

    /// `None` unless the container is running.
    pub(crate) fn usage(&self) -> Option<Usage> {
        Some(self.occupant()?.running.usage())
    }
}
