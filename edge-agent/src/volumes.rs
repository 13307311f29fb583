//! A pod's volumes on the device. All of this blocks.

mod beneath;
mod mounts;
mod persistent;
mod places;
#[cfg(test)]
mod tests;
mod tree;

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use skerry_io::files::create_private_dir;
use skerry_protocol::pod::{Home, HostPathKind, Projection, Source, VolumeKind};
use skerry_sandbox::Capacity;

use crate::data_dir::file_name;
use crate::ledger::Pod;
use crate::pod::{NodeFacts, values};
use beneath::{Dir, Found};
pub(crate) use mounts::Mounts;
pub(crate) use persistent::Persistent;
pub(crate) use places::Places;
use tree::{Content, Files};

#[derive(Debug, thiserror::Error)]
#[error("cannot mount the volume {volume:?}: {cause}")]
pub(crate) struct VolumeError {
    volume: String,
    cause: io::Error,
}

impl VolumeError {
    fn new(volume: &str, cause: io::Error) -> Self {
        Self { volume: volume.to_owned(), cause }
    }
}

#[derive(Debug)]
enum Prepared {
    /// Its pod is evicted past the limit, and writes fail past the capacity.
    Empty {
        dir: PathBuf,
        limit: Option<u64>,
        capacity: Option<Arc<Capacity>>,
    },
    Projected {
        dir: PathBuf,
        files: Files,
    },
    Host(Found),
    Claimed {
        dir: Arc<Dir>,
        capacity: Arc<Capacity>,
        read_only: bool,
    },
}

impl Prepared {
    fn is_read_only(&self) -> bool {
        matches!(self, Self::Projected { .. } | Self::Claimed { read_only: true, .. })
    }

    fn capacity(&self) -> Option<Arc<Capacity>> {
        match self {
            Self::Empty { capacity, .. } => capacity.clone(),
            Self::Claimed { capacity, .. } => Some(capacity.clone()),
            Self::Projected { .. } | Self::Host(_) => None,
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Volumes {
    /// The pod's own directory.
    dir: PathBuf,
    prepared: BTreeMap<String, Prepared>,
}

impl Volumes {
    /// Makes the volumes that a container mounts, or brings them up to date. One that fails does
    /// not keep the others from their updates.
    pub(crate) fn prepare(
        places: &Places,
        pod: &Pod,
        node: &NodeFacts,
    ) -> Result<Self, VolumeError> {
        let mounts = || pod.spec.containers.iter().flat_map(|container| &container.mounts);
        // The controller takes a claim as used once a pod has run with it, mounted or not.
        let mounted = pod.spec.volumes.iter().filter(|volume| {
            matches!(volume.kind, VolumeKind::Claim { .. })
                || mounts().any(|mount| mount.volume == volume.name)
        });
        let outcomes: Vec<_> = mounted
            .map(|volume| match prepare(&volume.name, &volume.kind, places, pod, node) {
                Ok(prepared) => Ok((volume.name.clone(), prepared)),
                Err(error) => Err(VolumeError::new(&volume.name, error)),
            })
            .collect();
        let prepared = outcomes.into_iter().collect::<Result<_, _>>()?;
        Ok(Self { dir: places.pod_dir(pod.record.uid), prepared })
    }

    fn limited(&self) -> impl Iterator<Item = (&String, &PathBuf, u64)> {
        self.prepared.iter().filter_map(|(name, volume)| match volume {
            Prepared::Empty { dir, limit, .. } => Some((name, dir, (*limit)?)),
            Prepared::Projected { .. } | Prepared::Host(_) | Prepared::Claimed { .. } => None,
        })
    }

    pub(crate) fn has_limits(&self) -> bool {
        self.limited().next().is_some()
    }

    /// Says which volume has outgrown its limit, if one has.
    pub(crate) fn excess(&self) -> Option<String> {
        self.limited().find_map(|(name, dir, limit)| {
            let mut bytes = 0;
            tree::walk(dir).enumerate().find_map(|(count, found)| {
                bytes += found.blocks() * 512;
                let excess = match (bytes > limit, count >= tree::MAX_ENTRIES) {
                    (true, _) => format!("{limit} bytes"),
                    (_, true) => format!("{} files", tree::MAX_ENTRIES),
                    _ => return None,
                };
                Some(format!("Usage of EmptyDir volume {name:?} exceeds the limit of {excess}"))
            })
        })
    }
}

fn prepare(
    name: &str,
    kind: &VolumeKind,
    places: &Places,
    pod: &Pod,
    node: &NodeFacts,
) -> io::Result<Prepared> {
    let dir = places.volumes_dir(pod.record.uid).join(file_name(name));
    match kind {
        VolumeKind::EmptyDir { size_limit, in_memory: false } => {
            create_private_dir(&dir)?;
            // As in Kubernetes it is the eviction that holds it to its size. This bounds how far it
            // gets between two looks.
            let most = size_limit.map(|limit| limit.saturating_mul(2));
            let capacity = most.map(|most| places.capacity(&Dir::open(&dir)?, most)).transpose()?;
            Ok(Prepared::Empty { dir, limit: *size_limit, capacity })
        }
        VolumeKind::EmptyDir { size_limit, in_memory: true } => {
            let dir = places.memory_dir(pod.record.uid)?.join(file_name(name));
            create_private_dir(&dir)?;
            let limits = [*size_limit, pod.memory_limit()].into_iter().flatten();
            let most = limits.fold(node.allocatable.memory_bytes, u64::min);
            let capacity = Some(places.capacity(&Dir::open(&dir)?, most)?);
            Ok(Prepared::Empty { dir, limit: None, capacity })
        }
        VolumeKind::Projected(projections) => {
            let files = project(projections, pod, node)?;
            tree::publish(&dir, &files)?;
            Ok(Prepared::Projected { dir, files })
        }
        VolumeKind::HostPath { path, kind } => host_path(places, path, *kind).map(Prepared::Host),
        VolumeKind::Claim { source, read_only } => claimed(source, *read_only, places, pod),
        VolumeKind::Erase { .. } => Err(io::Error::other("it is an order, and no volume")),
    }
}

fn host_path(places: &Places, path: &str, kind: HostPathKind) -> io::Result<Found> {
    let found = places.host_path(Path::new(path), kind);
    found.map_err(|error| io::Error::other(format!("hostPath {path:?}: {error}")))
}

fn claimed(source: &Source, read_only: bool, places: &Places, pod: &Pod) -> io::Result<Prepared> {
    let backing = pod.backing(source);
    let backing =
        backing.ok_or_else(|| io::Error::other("its claim has no volume on this node"))?;
    let dir = match &backing.home {
        Home::Managed { handle, is_new } => places.persistent.open(handle, *is_new)?,
        Home::Host { path, kind } => match host_path(places, path, *kind)? {
            Found::Dir(dir) => dir,
            Found::File { .. } => {
                return Err(io::Error::other(format!("{path:?} is not a directory")));
            }
        },
    };
    let capacity = places.capacity(&dir, backing.capacity_bytes)?;
    Ok(Prepared::Claimed { dir, capacity, read_only })
}

fn project(projections: &[Projection], pod: &Pod, node: &NodeFacts) -> io::Result<Files> {
    let mut files = Files::new();
    let mut add = |path: &str, bytes| match beneath::steps(Path::new(path)).as_deref() {
        // Names that start with two dots are the volume's own.
        Ok(steps @ [first, ..]) if !first.as_encoded_bytes().starts_with(b"..") => {
            files.insert(steps.iter().collect(), Content::Bytes(bytes));
            Ok(())
        }
        _ => Err(io::Error::other(format!("{path:?} is not a path inside the volume"))),
    };
    for projection in projections {
        match projection {
            Projection::All { source, optional, .. } => {
                for (key, bytes) in
                    values::data(pod, source, *optional).map_err(io::Error::other)?
                {
                    add(key, bytes.clone())?;
                }
            }
            Projection::File { path, value, .. } => {
                if let Some(bytes) = values::resolve(value, pod, node).map_err(io::Error::other)? {
                    add(path, bytes)?;
                }
            }
        }
    }
    Ok(files)
}
