//! A pod as an agent sees it. The controller has filled in defaults and resolved port names and
//! image tags. Whatever differs between replicas stays symbolic, so that they share one document.

use serde::{Deserialize, Serialize};

use crate::assignment::Data;
use crate::edge::Edge;
use crate::{Digest, Grant, Millicores, decode, encode};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PodSpec {
    /// Init containers and sidecars in the order they start, then the main containers.
    pub containers: Vec<Container>,
    pub volumes: Vec<Volume>,
    pub restart: RestartPolicy,
    pub grace_seconds: u32,
    /// Under memory pressure, lower goes first.
    pub priority: i32,
    pub egress: Vec<Grant>,
    /// The pod runs only within this many seconds of asking for a lease that was then granted, and
    /// so never straight after a start of the agent. When the lease lapses it is stopped, and is gone
    /// by the end of `grace_seconds` whatever else allows more. A later grant starts it again.
    pub lease_seconds: Option<u32>,
    #[serde(with = "crate::codec::tail")]
    pub edge: Edge,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum RestartPolicy {
    Always,
    OnFailure,
    Never,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Init,
    /// An init container with `restartPolicy: Always`.
    Sidecar,
    Main,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Container {
    pub name: String,
    pub role: Role,
    pub image: Image,
    /// With a command, the guest's arguments are `command` then `args`. Without one, they are the
    /// container's name then `args`. `$(VAR)` is expanded in both.
    pub command: Vec<String>,
    pub args: Vec<String>,
    /// Read first, in order. `env` follows and wins.
    pub env_from: Vec<EnvFrom>,
    pub env: Vec<(String, Value)>,
    pub ports: Vec<Port>,
    pub requests: Amounts,
    pub limits: Amounts,
    pub mounts: Vec<Mount>,
    pub startup: Option<Probe>,
    pub readiness: Option<Probe>,
    pub liveness: Option<Probe>,
    pub post_start: Option<Action>,
    pub pre_stop: Option<Action>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    /// Without tag or digest. Versions of one name make good bases for each other's deltas.
    pub name: String,
    pub digest: Digest,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amounts {
    pub cpu: Option<Millicores>,
    pub memory_bytes: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Transport {
    Tcp,
    Udp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Port {
    pub transport: Transport,
    pub container: u16,
    pub host: Option<u16>,
}

/// Keyed data that can change while the pod runs.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Source {
    ConfigMap(String),
    Secret(String),
    Labels,
    Annotations,
    /// The [`Backing`] of a PersistentVolumeClaim. Only for an agent that lists
    /// [`crate::capability::VOLUMES`].
    Claim(String),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct EnvFrom {
    pub source: Source,
    pub prefix: String,
    pub optional: bool,
}

/// The content of a variable or of a file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Value {
    /// In a variable, `$(VAR)` is expanded from the variables before it.
    Text(String),
    /// A missing label or annotation is empty. Any other missing key is an error, unless it is
    /// optional: then the variable or file is left out.
    Key {
        source: Source,
        key: String,
        optional: bool,
    },
    /// Every key, as `key="value"` lines.
    Listing(Source),
    PodName,
    PodNamespace,
    PodUid,
    PodIp,
    NodeName,
    HostIp,
    /// The node's allocatable millicores over the divisor, rounded up. Stands for an absent limit.
    NodeCpu {
        divisor: u64,
    },
    /// The node's allocatable bytes over the divisor, rounded up.
    NodeMemory {
        divisor: u64,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Probe {
    pub action: Action,
    pub initial_delay_seconds: u32,
    pub period_seconds: u32,
    pub timeout_seconds: u32,
    pub success_threshold: u32,
    pub failure_threshold: u32,
    /// Replaces the pod's grace period when this probe stops the container.
    pub grace_seconds: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    /// A fresh instance of the container's image, with exactly these arguments.
    Exec(Vec<String>),
    HttpGet {
        port: PortRef,
        path: String,
        headers: Vec<(String, String)>,
    },
    Tcp(PortRef),
    Sleep {
        seconds: u32,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum PortRef {
    Number(u16),
    /// A name that none of the container's ports has. The action fails and says so.
    Unknown(String),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    pub volume: String,
    pub path: String,
    /// Empty for the whole volume.
    pub sub_path: String,
    pub read_only: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Volume {
    pub name: String,
    pub kind: VolumeKind,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum VolumeKind {
    EmptyDir {
        size_limit: Option<u64>,
        in_memory: bool,
    },
    /// A `configMap`, `secret`, `downwardAPI` or `projected` volume. Always read-only.
    Projected(Vec<Projection>),
    HostPath {
        path: String,
        kind: HostPathKind,
    },
    /// Whatever backs the claim. `source` is a [`Source::Claim`].
    Claim {
        source: Source,
        read_only: bool,
    },
    /// The order to delete the data of a [`Home::Managed`] volume, which nothing else ever does. It
    /// is the one volume of a pod without containers, and that pod has succeeded when it is done.
    Erase {
        handle: String,
    },
}

/// The persistent volume behind a claim. It can change while a pod runs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backing {
    pub home: Home,
    pub capacity_bytes: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Home {
    /// A directory that the agent keeps. It makes one only for a new volume, so that data which has
    /// been lost is never taken for none.
    Managed {
        handle: String,
        is_new: bool,
    },
    Host {
        path: String,
        kind: HostPathKind,
    },
}

impl Backing {
    const KEY: &str = "backing";

    pub fn to_data(&self) -> Data {
        Data::from([(Self::KEY.to_owned(), encode(self).into())])
    }

    pub fn from_data(data: &Data) -> Option<Self> {
        decode(data.get(Self::KEY)?).ok()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Projection {
    /// One file for each key.
    All {
        source: Source,
        optional: bool,
        mode: u32,
    },
    File {
        path: String,
        value: Value,
        mode: u32,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum HostPathKind {
    Any,
    Directory,
    DirectoryOrCreate,
    File,
    FileOrCreate,
}

impl PodSpec {
    /// One that runs nothing.
    pub fn empty() -> Self {
        Self {
            containers: Vec::new(),
            volumes: Vec::new(),
            restart: RestartPolicy::Never,
            grace_seconds: 0,
            priority: 0,
            egress: Vec::new(),
            lease_seconds: None,
            edge: Edge::default(),
        }
    }

    /// See [`VolumeKind::Erase`].
    pub fn erasing(handle: &str) -> Self {
        let kind = VolumeKind::Erase { handle: handle.to_owned() };
        Self { volumes: vec![Volume { name: String::new(), kind }], ..Self::empty() }
    }

    /// The handle of the volume to erase, if this is such an order.
    pub fn erases(&self) -> Option<&str> {
        match (&self.containers[..], &self.volumes[..]) {
            ([], [Volume { kind: VolumeKind::Erase { handle }, .. }]) => Some(handle),
            _ => None,
        }
    }

    /// Every source that the pod reads, each once.
    pub fn sources(&self) -> std::collections::BTreeSet<&Source> {
        let env_from = self.containers.iter().flat_map(|c| &c.env_from).map(|from| &from.source);
        let env =
            self.containers.iter().flat_map(|c| &c.env).filter_map(|(_, value)| value.source());
        let projections = self.volumes.iter().flat_map(|volume| match &volume.kind {
            VolumeKind::Projected(projections) => projections.as_slice(),
            _ => &[],
        });
        let files = projections.filter_map(|projection| match projection {
            Projection::All { source, .. } => Some(source),
            Projection::File { value, .. } => value.source(),
        });
        let claims = self.volumes.iter().filter_map(|volume| match &volume.kind {
            VolumeKind::Claim { source, .. } => Some(source),
            _ => None,
        });
        env_from.chain(env).chain(files).chain(claims).collect()
    }
}

impl Value {
    pub fn source(&self) -> Option<&Source> {
        match self {
            Self::Key { source, .. } | Self::Listing(source) => Some(source),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bytes_of_persistent_volumes_never_change() {
        let claim = VolumeKind::Claim { source: Source::Claim("c".into()), read_only: true };
        assert_eq!(encode(&claim), b"\x01\x03\x04\x01c\x01");
        assert_eq!(encode(&PodSpec::erasing("v")), b"\x01\0\x01\0\x04\x01v\x02\0\0\0\0");
        let managed = Home::Managed { handle: "v".into(), is_new: true };
        let host = Home::Host { path: "/".into(), kind: HostPathKind::Directory };
        for (home, bytes) in [(managed, b"\x01\0\x01v\x01\x07"), (host, b"\x01\x01\x01/\x01\x07")] {
            let backing = Backing { home, capacity_bytes: 7 };
            assert_eq!(backing.to_data()["backing"], bytes[..]);
            assert_eq!(Backing::from_data(&backing.to_data()), Some(backing));
        }
    }
}
