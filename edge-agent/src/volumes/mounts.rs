//! Turns a container's mounts into the directories that its guest is given.
//!
//! WASI mounts only directories. A single file is therefore shown in a private directory, a view,
//! which is mounted at the file's parent.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use skerry_protocol::pod::{Container, Mount};

use super::beneath::{Create, Dir, Found, steps};
use super::places::VIEWS;
use super::tree::{self, Content, Files};
use super::{Prepared, VolumeError, Volumes};
use crate::data_dir::file_name;

/// A read-only file that cannot be linked is copied, through memory.
const MAX_COPY_BYTES: u64 = 8 << 20;

/// It must be held for as long as the container runs.
#[derive(Default)]
pub(crate) struct Mounts {
    pub(crate) list: Vec<skerry_sandbox::Mount>,
    pinned: Vec<Arc<Dir>>,
}

enum Shown {
    Path(PathBuf),
    Pinned(Arc<Dir>),
    /// Part of a projected volume. As in Kubernetes, it does not follow updates.
    Snapshot(Files),
    File(Content),
}

impl Volumes {
    /// No instance of the container may be running.
    pub(crate) fn mounts(&self, container: &Container) -> Result<Mounts, VolumeError> {
        let views = self.dir.join(VIEWS).join(file_name(&container.name));
        let mut mounts = Mounts::default();
        let mut singles: BTreeMap<&Path, Vec<(&Mount, Content, bool)>> = BTreeMap::new();
        for (index, mount) in container.mounts.iter().enumerate() {
            let failed = |error| VolumeError::new(&mount.volume, error);
            let volume = self.prepared.get(&mount.volume);
            let volume =
                volume.ok_or_else(|| failed(io::Error::other("the pod has no such volume")))?;
            let read_only = mount.read_only || volume.is_read_only();
            let shown = show(volume, Path::new(&mount.sub_path)).map_err(|error| {
                io::Error::other(format!("subPath {:?}: {error}", mount.sub_path))
            });
            let host_path = match shown.map_err(failed)? {
                Shown::Path(path) => path,
                Shown::Pinned(dir) => {
                    mounts.pinned.push(dir.clone());
                    dir.pinned_path()
                }
                Shown::Snapshot(files) => {
                    let view = views.join(format!("part-{index}"));
                    tree::fill(&view, &files).map_err(failed)?;
                    view
                }
                Shown::File(content) => {
                    let parent = Path::new(&mount.path).parent().unwrap_or(Path::new("/"));
                    singles.entry(parent).or_default().push((mount, content, read_only));
                    continue;
                }
            };
            mounts.list.push(skerry_sandbox::Mount {
                host_path,
                guest_path: normalised(Path::new(&mount.path)),
                read_only,
                capacity: volume.capacity(),
            });
        }
        for (index, (parent, group)) in singles.into_iter().enumerate() {
            let failed = |error| VolumeError::new(&group[0].0.volume, error);
            if mounts.list.iter().any(|mount| Path::new(&mount.guest_path) == parent) {
                return Err(failed(io::Error::other(format!(
                    "a single file cannot be mounted in {parent:?}, where a whole volume is; \
                     combine the two in a projected volume, or mount the file elsewhere"
                ))));
            }
            let host_path = views.join(format!("files-{index}"));
            let first = |wanted| group.iter().find(|(.., read_only)| *read_only == wanted);
            if let (Some((fixed, ..)), Some((writable, ..))) = (first(true), first(false)) {
                return Err(failed(io::Error::other(format!(
                    "the read-only file {:?} cannot be in one directory with the writable file \
                     {:?}; mount one of them elsewhere, or make both readOnly",
                    fixed.path, writable.path
                ))));
            }
            let read_only = first(false).is_none();
            view(&host_path, &group).map_err(failed)?;
            let guest_path = normalised(parent);
            let mut volumes =
                group.iter().filter_map(|(mount, ..)| self.prepared.get(&mount.volume));
            let capacity = volumes.find_map(Prepared::capacity);
            mounts.list.push(skerry_sandbox::Mount { host_path, guest_path, read_only, capacity });
        }
        Ok(mounts)
    }
}

/// Guests match a mount's path as text, so it must have no `//`, `/./` or trailing slash.
fn normalised(path: &Path) -> String {
    path.components().collect::<PathBuf>().to_string_lossy().into_owned()
}

fn show(volume: &Prepared, sub_path: &Path) -> io::Result<Shown> {
    let sub_path: PathBuf = steps(sub_path)?.into_iter().collect();
    let is_whole = sub_path.as_os_str().is_empty();
    let found = match volume {
        Prepared::Empty { dir, .. } | Prepared::Projected { dir, .. } if is_whole => {
            return Ok(Shown::Path(dir.clone()));
        }
        Prepared::Projected { files, .. } => {
            let within = |(path, content): (&PathBuf, &Content)| {
                Some((path.strip_prefix(&sub_path).ok()?.to_owned(), content.clone()))
            };
            return Ok(match files.get(&sub_path) {
                Some(content) => Shown::File(content.clone()),
                None => Shown::Snapshot(files.iter().filter_map(within).collect()),
            });
        }
        Prepared::Empty { dir, .. } => Dir::open(dir)?.find(&sub_path, Create::Directory)?,
        Prepared::Host(Found::Dir(dir)) | Prepared::Claimed { dir, .. } => {
            dir.find(&sub_path, Create::Directory)?
        }
        Prepared::Host(file) if is_whole => file.clone(),
        Prepared::Host(_) => return Err(io::Error::other("it is a file, so it has no subPath")),
    };
    Ok(match found {
        Found::Dir(dir) => Shown::Pinned(dir),
        Found::File { parent, name } => Shown::File(Content::Link(parent, name)),
    })
}

fn view(dir: &Path, group: &[(&Mount, Content, bool)]) -> io::Result<()> {
    let device = dir.ancestors().find_map(|dir| dir.metadata().ok()).map(|found| found.dev());
    let mut files = Files::new();
    for (mount, content, read_only) in group {
        let name = Path::new(&mount.path).file_name();
        let name = name.ok_or_else(|| io::Error::other("a file's mountPath must end in a name"))?;
        let mut content = content.clone();
        if let Content::Link(parent, name) = &content {
            let file = parent.open_file(name)?;
            let found = file.metadata()?;
            // Linux lets only a file's owner link to it for certain.
            let user = rustix::process::geteuid();
            let is_own = user.is_root() || found.uid() == user.as_raw();
            let is_near = Some(found.dev()) == device;
            if *read_only && !(is_near && is_own) {
                content = Content::Bytes(copy(file)?.into());
            } else if !is_near {
                return Err(io::Error::other(
                    "a writable file must be on the file system of the agent's data directory; \
                     mount its directory instead, or make it readOnly",
                ));
            }
        }
        files.insert(name.into(), content);
    }
    tree::fill(dir, &files)
}

fn copy(file: std::fs::File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if file.take(MAX_COPY_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_COPY_BYTES {
        let limit = MAX_COPY_BYTES >> 20;
        return Err(io::Error::other(format!(
            "the file is over {limit} MiB; mount its directory instead"
        )));
    }
    Ok(bytes)
}
