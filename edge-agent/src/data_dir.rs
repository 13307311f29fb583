//! The layout of the data directory, and the lock that keeps it to one agent.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use skerry_io::files::{SCRATCH_PREFIX, create_private_dir};
use skerry_protocol::{Digest, Hasher};

use crate::AgentError;

pub(crate) const LOCK: &str = "agent.lock";
pub(crate) const IDENTITY: &str = "identity";
pub(crate) const CACHE: &str = "cache.redb";
pub(crate) const FALLBACK: &str = "fallback-v1";

/// Whether the agent makes an entry of this name, besides its lock. The directory may hold others.
pub(crate) fn is_own(name: &str) -> bool {
    let files = [
        IDENTITY,
        "identity.copy",
        "brokers",
        "brokers.copy",
        CACHE,
        "cache.damaged",
        "last-run",
        "agent.sock",
    ];
    let versioned = [
        FALLBACK,
        crate::upgrade::DIR,
        "images-v1",
        "pods-v1",
        "logs-v1",
        "outbox-v1",
        "reserve-v1",
        "volumes-v1",
    ];
    files.contains(&name) || versioned.contains(&name)
}

/// Directories carry their format in their names. Files carry theirs inside.
pub(crate) struct DataDir {
    root: PathBuf,
    _lock: File,
}

impl DataDir {
    pub(crate) fn open(path: &Path) -> Result<Self, AgentError> {
        let unusable = |error| AgentError::DataDir(path.to_owned(), error);
        create_private_dir(path).map_err(unusable)?;
        let root = path.canonicalize().map_err(unusable)?;
        let lock = open_private(&root.join(LOCK)).map_err(unusable)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(AgentError::Locked(path.to_owned())),
            Err(TryLockError::Error(error)) => return Err(unusable(error)),
        }
        rustix::fs::access(&root, rustix::fs::Access::WRITE_OK)
            .map_err(|error| unusable(error.into()))?;
        let leftovers = entries(&root).filter(|(name, _)| name.starts_with(SCRATCH_PREFIX));
        leftovers.for_each(|(_, path)| remove(&path));
        Ok(Self { root, _lock: lock })
    }

    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    pub(crate) fn identity(&self) -> PathBuf {
        self.root.join(IDENTITY)
    }

    pub(crate) fn cache(&self) -> PathBuf {
        self.root.join(CACHE)
    }

    pub(crate) fn fallback(&self) -> PathBuf {
        self.root.join(FALLBACK)
    }

    pub(crate) fn last_run(&self) -> PathBuf {
        self.root.join("last-run")
    }

    pub(crate) fn images(&self) -> PathBuf {
        self.root.join("images-v1")
    }

    pub(crate) fn pods(&self) -> PathBuf {
        self.root.join("pods-v1")
    }

    pub(crate) fn volumes(&self) -> PathBuf {
        self.root.join("volumes-v1")
    }

    pub(crate) fn outbox(&self) -> PathBuf {
        self.root.join("outbox-v1")
    }

    pub(crate) fn logs(&self) -> PathBuf {
        self.root.join("logs-v1")
    }
}

/// The user and group that own a data directory, if this is root and they are someone else. What
/// root made in it, their agent could not use.
pub fn other_owner(dir: &Path) -> Option<(u32, u32)> {
    let found = fs::metadata(dir).ok().filter(|_| rustix::process::geteuid().is_root())?;
    (found.uid() != 0).then(|| (found.uid(), found.gid()))
}

/// Opens a file to read and write, and makes it with mode 0600 if it is new.
pub(crate) fn open_private(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}

pub(crate) fn digest_of(path: &Path) -> io::Result<Digest> {
    let mut hasher = Hasher::default();
    io::copy(&mut io::BufReader::with_capacity(64 << 10, File::open(path)?), &mut hasher)?;
    Ok(hasher.finish())
}

/// The names in a directory with their paths. One that cannot be read has none.
pub(crate) fn entries(dir: &Path) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()))
}

/// Removes a file, link or tree, if it is there. What stays is tried again by the next sweep.
pub(crate) fn remove(path: &Path) {
    let outcome = match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() => remove_tree(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    };
    if let Err(error) = outcome {
        tracing::warn!("cannot remove {path:?}: {error}");
    }
}

/// A guest can nest directories deeper than a stack or a path allows, so the deep ones are first
/// moved to the top.
pub(crate) fn remove_tree(root: &Path) -> io::Result<()> {
    /// So many names of any length fit one path.
    const DEEPEST: usize = 8;
    let mut waiting = vec![(root.to_owned(), 0)];
    while let Some((dir, depth)) = waiting.pop() {
        let inside = fs::read_dir(dir)?.flatten();
        for entry in inside.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
            if depth < DEEPEST {
                waiting.push((entry.path(), depth + 1));
            } else {
                let top = root.join(format!("{:032x}", fastrand::u128(..)));
                fs::rename(entry.path(), &top)?;
                waiting.push((top, 1));
            }
        }
    }
    fs::remove_dir_all(root)
}

/// A name from a manifest as one file name. Names that the controller admits stay as they are.
pub(crate) fn file_name(name: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '.');
    if name.len() <= 96 && name.starts_with(char::is_alphanumeric) && name.chars().all(is_plain) {
        name.to_owned()
    } else {
        Digest::of(name.as_bytes()).hex()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_agent_at_a_time() {
        let dir = tempfile::tempdir().unwrap();
        let _first = DataDir::open(dir.path()).unwrap();
        assert!(matches!(DataDir::open(dir.path()), Err(AgentError::Locked(_))));
        let beneath_a_file = dir.path().join("agent.lock/data");
        assert!(matches!(DataDir::open(&beneath_a_file), Err(AgentError::DataDir(..))));
    }

    #[test]
    fn a_tree_deeper_than_any_path_is_removed() {
        let dir = tempfile::tempdir().unwrap();
        let (tree, next) = (dir.path().join("tree"), dir.path().join("next"));
        fs::create_dir(&tree).unwrap();
        for _ in 0..5000 {
            fs::create_dir(&next).unwrap();
            fs::rename(&tree, next.join("down")).and_then(|()| fs::rename(&next, &tree)).unwrap();
        }
        // A removal that took a frame for each level would overflow this.
        let small = std::thread::Builder::new().stack_size(128 << 10);
        small.spawn(move || remove(&tree)).unwrap().join().unwrap();
        assert_eq!(entries(dir.path()).count(), 0);
    }

    #[test]
    fn odd_names_stay_one_file_name() {
        assert_eq!(file_name("web-0.a"), "web-0.a");
        for odd in ["", "..", "a/b", "a\nb", &"a".repeat(253)] {
            assert_eq!(file_name(odd).len(), 64, "{odd:?}");
        }
    }
}
