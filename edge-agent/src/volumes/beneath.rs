//! Finds a path beneath a directory that a guest can write to.
//!
//! The guest may put a link in the way at any moment. So each step is opened without following
//! links, and the result is held open and never looked up by name again.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{AtFlags, FileType, Mode, OFlags, mkdirat, openat, statat};
use rustix::io::Errno;

#[derive(Debug)]
pub(super) struct Dir {
    handle: File,
    path: PathBuf,
}

#[derive(Debug, Clone)]
pub(super) enum Found {
    Dir(Arc<Dir>),
    File { parent: Arc<Dir>, name: OsString },
}

/// What to make when the path leads to nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Create {
    Nothing,
    Directory,
    File,
}

const NO_LINKS: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC).union(OFlags::NONBLOCK);

fn refusal(why: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, why)
}

/// The names in a relative path that does not climb.
pub(super) fn steps(path: &Path) -> io::Result<Vec<&std::ffi::OsStr>> {
    let step = |component| match component {
        Component::Normal(name) => Ok(name),
        _ => Err(refusal("the path must be relative, and have no `..`")),
    };
    path.components().filter(|component| *component != Component::CurDir).map(step).collect()
}

impl Dir {
    /// For a directory that no guest can replace.
    pub(super) fn open(path: &Path) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self { handle: File::open(path)?, path: path.to_owned() }))
    }

    /// A path that leads to this very directory, for as long as it is held.
    pub(super) fn pinned_path(&self) -> PathBuf {
        let pinned = PathBuf::from(format!("/proc/self/fd/{}", self.handle.as_raw_fd()));
        if pinned.exists() { pinned } else { self.path.clone() }
    }

    pub(super) fn handle(&self) -> &File {
        &self.handle
    }

    pub(super) fn open_file(&self, name: &std::ffi::OsStr) -> io::Result<File> {
        let file = File::from(openat(&self.handle, name, NO_LINKS, Mode::empty())?);
        if file.metadata()?.is_file() { Ok(file) } else { Err(refusal("it is not a regular file")) }
    }

    pub(super) fn find(self: &Arc<Self>, path: &Path, create: Create) -> io::Result<Found> {
        let (steps, mut dir) = (steps(path)?, self.clone());
        for (index, name) in steps.iter().copied().enumerate() {
            let is_last = index + 1 == steps.len();
            let kind = match (statat(&dir.handle, name, AtFlags::SYMLINK_NOFOLLOW), create) {
                (Err(Errno::NOENT), Create::Directory) => {
                    match mkdirat(&dir.handle, name, Mode::from_raw_mode(0o755)) {
                        // Another container may have been quicker.
                        Ok(()) | Err(Errno::EXIST) => FileType::Directory,
                        Err(error) => return Err(error.into()),
                    }
                }
                (Err(Errno::NOENT), Create::File) if is_last => {
                    openat(
                        &dir.handle,
                        name,
                        NO_LINKS | OFlags::CREATE,
                        Mode::from_raw_mode(0o644),
                    )?;
                    FileType::RegularFile
                }
                (found, _) => FileType::from_raw_mode(found?.st_mode),
            };
            match kind {
                FileType::Directory => {
                    let handle =
                        openat(&dir.handle, name, NO_LINKS | OFlags::DIRECTORY, Mode::empty())?;
                    dir = Arc::new(Self { handle: handle.into(), path: dir.path.join(name) });
                }
                FileType::RegularFile if is_last => {
                    return Ok(Found::File { parent: dir, name: name.to_owned() });
                }
                FileType::RegularFile => return Err(ErrorKind::NotADirectory.into()),
                FileType::Symlink => return Err(refusal("the path has a symbolic link in it")),
                _ => return Err(refusal("only directories and regular files can be mounted")),
            }
        }
        Ok(Found::Dir(dir))
    }
}
