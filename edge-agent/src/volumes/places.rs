//! Where on the device pods' files may be.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use skerry_io::files::create_private_dir;
use skerry_protocol::pod::HostPathKind;
use skerry_protocol::{Digest, PodUid};
use skerry_sandbox::Capacity;

use super::beneath::{Create, Dir, Found};
use super::persistent::Persistent;
use super::tree::{MAX_ENTRIES, survey, walk};
use crate::AgentError;
use crate::data_dir::{DataDir, entries, remove};
use skerry_io::lock;

const SHARED_MEMORY: &str = "/dev/shm";
/// In a pod's directory, for what a container is shown of a volume.
pub(super) const VIEWS: &str = "views";
/// A pod that holds less than one part in this many of a full disk is not what filled it.
const HOG_PARTS: u64 = 3;

pub(crate) struct Places {
    data_dir: PathBuf,
    pods: PathBuf,
    logs: PathBuf,
    memory: PathBuf,
    /// With links resolved.
    allowed: Vec<PathBuf>,
    pub(crate) persistent: Persistent,
    /// Of the volumes in use, by the device and inode of their directories.
    capacities: Mutex<BTreeMap<(u64, u64), Weak<Capacity>>>,
}

impl Places {
    pub(crate) fn new(data_dir: &DataDir, allowed: &[PathBuf]) -> Result<Self, AgentError> {
        // A directory that is not there yet, such as a disk's, must not keep the pods from starting.
        let resolve = |path: &PathBuf| match std::path::absolute(path) {
            Ok(absolute) if absolute.exists() => Ok(resolve_links(&absolute)),
            Ok(absolute) => {
                tracing::warn!("--allow-path {path:?} does not exist");
                Ok(resolve_links(&absolute))
            }
            Err(error) => Err(AgentError::AllowPath(path.clone(), error)),
        };
        let own = Digest::of(data_dir.root().as_os_str().as_encoded_bytes()).hex();
        Ok(Self {
            data_dir: data_dir.root().to_owned(),
            pods: data_dir.pods(),
            logs: data_dir.logs(),
            memory: Path::new(SHARED_MEMORY).join(format!("skerry-v1-{}", &own[..16])),
            capacities: Mutex::default(),
            persistent: Persistent::new(data_dir.volumes()),
            allowed: allowed.iter().map(resolve).collect::<Result<_, _>>()?,
        })
    }

    pub(crate) fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    pub(crate) fn pod_dir(&self, pod: PodUid) -> PathBuf {
        self.pods.join(pod.to_string())
    }

    pub(super) fn volumes_dir(&self, pod: PodUid) -> PathBuf {
        self.pod_dir(pod).join("volumes")
    }

    /// Any user can make a directory of this name, so it counts only if it is ours alone.
    fn owns_memory(&self) -> bool {
        let user = rustix::process::geteuid().as_raw();
        let found = std::fs::symlink_metadata(&self.memory);
        found.is_ok_and(|found| found.is_dir() && found.uid() == user && found.mode() & 0o077 == 0)
    }

    pub(super) fn memory_dir(&self, pod: PodUid) -> io::Result<PathBuf> {
        create_private_dir(&self.memory)?;
        if !self.owns_memory() {
            return Err(io::Error::other(format!("{:?} is not the agent's alone", self.memory)));
        }
        Ok(self.memory.join(pod.to_string()))
    }

    pub(super) fn host_path(&self, path: &Path, kind: HostPathKind) -> io::Result<Found> {
        let path = resolve_links(path);
        let beneath = |root: &PathBuf| Some((root.clone(), path.strip_prefix(root).ok()?));
        let Some((root, rest)) = self.allowed.iter().filter_map(beneath).min() else {
            return Err(io::Error::other("it is not beneath an --allow-path of the node's agent"));
        };
        // It holds the node's keys, and code that the agent runs.
        if path.starts_with(&self.data_dir) || self.data_dir.starts_with(&path) {
            return Err(io::Error::other("it overlaps the agent's data directory"));
        }
        let create = match kind {
            HostPathKind::Any | HostPathKind::DirectoryOrCreate => Create::Directory,
            HostPathKind::FileOrCreate => Create::File,
            HostPathKind::Directory | HostPathKind::File => Create::Nothing,
        };
        match (Dir::open(&root)?.find(rest, create)?, kind) {
            (Found::Dir(_), HostPathKind::File | HostPathKind::FileOrCreate) => {
                Err(io::Error::other("it is not a file"))
            }
            (Found::File { .. }, HostPathKind::Directory | HostPathKind::DirectoryOrCreate) => {
                Err(io::Error::other("it is not a directory"))
            }
            (found, _) => Ok(found),
        }
    }

    /// All pods that mount one directory share what this returns.
    pub(super) fn capacity(&self, dir: &Arc<Dir>, bytes: u64) -> io::Result<Arc<Capacity>> {
        let found = dir.handle().metadata()?;
        let mut capacities = lock(&self.capacities);
        capacities.retain(|_, capacity| capacity.strong_count() > 0);
        let known = capacities.entry((found.dev(), found.ino())).or_default();
        let capacity = known.upgrade().unwrap_or_else(|| {
            let dir = dir.clone();
            Capacity::new(bytes, move || survey(&dir.pinned_path()))
        });
        capacity.resize(bytes);
        *known = Arc::downgrade(&capacity);
        Ok(capacity)
    }

    /// Removes the volumes of a pod that will not run again. Its logs stay.
    pub(crate) fn clear(&self, pod: PodUid) {
        remove(&self.pod_dir(pod).join(VIEWS));
        remove(&self.volumes_dir(pod));
        if self.owns_memory() {
            remove(&self.memory.join(pod.to_string()));
        }
    }

    /// The pod whose volumes hold the most of a full disk, if that is a substantial share. On a
    /// disk that has run out of inodes, it is files that count.
    pub(crate) fn disk_hog(&self, pods: &BTreeSet<PodUid>) -> Option<PodUid> {
        let disk = rustix::fs::statvfs(&self.data_dir).ok()?;
        let lacks_inodes = disk.f_files > 0 && disk.f_favail == 0;
        let substantial = if lacks_inodes {
            (disk.f_files / HOG_PARTS).min(MAX_ENTRIES as u64)
        } else {
            disk.f_blocks.saturating_mul(disk.f_frsize) / HOG_PARTS
        };
        let size = |found: std::fs::Metadata| if lacks_inodes { 1 } else { found.blocks() * 512 };
        let held = |pod| walk(&self.volumes_dir(pod)).take(MAX_ENTRIES).map(size).sum::<u64>();
        let (most, pod) = pods.iter().map(|pod| (held(*pod), *pod)).max()?;
        (most >= substantial.max(1)).then_some(pod)
    }

    /// Removes the volumes and logs of every pod but these.
    pub(crate) fn sweep(&self, pods: &BTreeSet<PodUid>) {
        let memory = self.owns_memory().then_some(&self.memory);
        for (name, path) in
            [&self.pods, &self.logs].into_iter().chain(memory).flat_map(|dir| entries(dir))
        {
            let owner = name.rsplit('_').next().and_then(|uid| uid.parse().ok());
            if owner.is_some_and(|owner| !pods.contains(&owner)) {
                remove(&path);
            }
        }
        // It goes only when it is empty, and cannot be while a pod may be about to use it.
        if pods.is_empty() && memory.is_some() {
            let _ = std::fs::remove_dir(&self.memory);
        }
    }
}

/// Resolves links in as much of the path as exists.
fn resolve_links(path: &Path) -> PathBuf {
    let resolved = path.ancestors().find_map(|existing| {
        let rest = path.strip_prefix(existing).ok()?;
        Some(existing.canonicalize().ok()?.iter().chain(rest).collect())
    });
    resolved.unwrap_or_else(|| path.to_owned())
}
