//! Directories whose files the agent writes. They are left alone while they are right.
//!
//! Nothing is synced: after a power cut they are compared with the cache, and made again. WASI
//! has no permission bits, so every file has mode 0600, as a Secret's must.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use rustix::fs::{AtFlags, CWD, linkat};
use skerry_io::files::create_private_dir;

use super::beneath::Dir;
use crate::data_dir::{entries, remove};

/// Through this link, every file of a projected volume changes in one step.
const CURRENT: &str = "..data";
/// Walking a directory of this many entries takes a slow card seconds.
pub(super) const MAX_ENTRIES: usize = 200_000;

#[derive(Debug, Clone)]
pub(super) enum Content {
    Bytes(Bytes),
    /// A hard link to this file.
    Link(Arc<Dir>, OsString),
}

/// By relative path.
pub(super) type Files = BTreeMap<PathBuf, Content>;

/// Everything beneath a directory, with no link followed. What cannot be read is passed over.
pub(super) fn walk(root: &Path) -> impl Iterator<Item = fs::Metadata> + use<> {
    survey(root).flatten()
}

/// Like [`walk`], with `None` for each part that is there and cannot be read.
pub(super) fn survey(root: &Path) -> impl Iterator<Item = Option<fs::Metadata>> + use<> {
    let (mut waiting, mut current) = (vec![root.to_owned()], None::<fs::ReadDir>);
    std::iter::from_fn(move || {
        loop {
            let error = match current.as_mut().and_then(Iterator::next) {
                Some(entry) => match entry.and_then(|entry| Ok((entry.metadata()?, entry))) {
                    Ok((metadata, entry)) => {
                        waiting.extend(metadata.is_dir().then(|| entry.path()));
                        return Some(Some(metadata));
                    }
                    Err(error) => error,
                },
                None => match fs::read_dir(waiting.pop()?) {
                    Ok(next) => {
                        current = Some(next);
                        continue;
                    }
                    Err(error) => error,
                },
            };
            // A disk's `lost+found` is root's. A guest can hide nothing so, since it cannot set a mode.
            if !matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied) {
                return Some(None);
            }
        }
    })
}

fn holds(dir: &Path, files: &Files) -> bool {
    let is_right = |(path, content): (&PathBuf, &Content)| {
        let path = dir.join(path);
        let found = fs::symlink_metadata(&path).ok().filter(fs::Metadata::is_file)?;
        Some(match content {
            Content::Bytes(bytes) => {
                found.len() == bytes.len() as u64 && fs::read(path).ok()? == *bytes
            }
            Content::Link(parent, name) => {
                let source = parent.open_file(name).ok()?.metadata().ok()?;
                (source.dev(), source.ino()) == (found.dev(), found.ino())
            }
        })
    };
    dir.is_dir()
        && walk(dir).filter(|found| !found.is_dir()).take(files.len() + 1).count() == files.len()
        && files.iter().all(|file| is_right(file) == Some(true))
}

/// Makes `dir` hold exactly `files`. No guest may be using it.
pub(super) fn fill(dir: &Path, files: &Files) -> io::Result<()> {
    if holds(dir, files) {
        return Ok(());
    }
    remove(dir);
    create_private_dir(dir)?;
    for (path, content) in files {
        let path = dir.join(path);
        path.parent().map_or(Ok(()), create_private_dir)?;
        match content {
            Content::Bytes(bytes) => {
                File::options()
                    .write(true)
                    .create_new(true)
                    .mode(0o600)
                    .open(path)?
                    .write_all(bytes)?;
            }
            Content::Link(parent, name) => {
                linkat(parent.handle(), name, CWD, &path, AtFlags::empty())?
            }
        }
    }
    Ok(())
}

/// Like [`fill`], while guests read: each sees all of the old files or all of the new. The layout
/// is the kubelet's, which programs that watch their configuration expect.
pub(super) fn publish(dir: &Path, files: &Files) -> io::Result<()> {
    let current = fs::read_link(dir.join(CURRENT)).unwrap_or_default();
    let mut generation = current.to_string_lossy().into_owned();
    if generation.is_empty() || !holds(&dir.join(&generation), files) {
        let number = generation.trim_start_matches('.').parse::<u64>().unwrap_or(0);
        generation = format!("..{}", number.wrapping_add(1));
        fill(&dir.join(&generation), files)?;
        let staged = dir.join("..data_tmp");
        remove(&staged);
        symlink(&generation, &staged)?;
        fs::rename(staged, dir.join(CURRENT))?;
    }
    let tops = || files.keys().filter_map(|path| path.iter().next());
    for top in tops().filter(|top| !dir.join(top).is_symlink()) {
        symlink(Path::new(CURRENT).join(top), dir.join(top))?;
    }
    for (name, path) in entries(dir) {
        if name != CURRENT && name != generation && !tops().any(|top| top == name.as_str()) {
            remove(&path);
        }
    }
    Ok(())
}
