//! Files that survive a power cut whole, and that only their owner reads.

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::SocketAddr;
use std::path::Path;

use tempfile::NamedTempFile;

/// How the name of a file starts that [`write_private`] has not finished. A power cut may leave one.
pub const SCRATCH_PREFIX: &str = ".tmp";

/// Makes the directory and its parents, with mode 0700 where they are new.
pub fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Replaces the file with mode 0600. After a power cut it holds the old bytes or the new. A file
/// that already has these bytes is not written, which spares the card.
pub fn write_private(path: &Path, bytes: &[u8]) -> io::Result<()> {
    if std::fs::read(path).is_ok_and(|old| old == bytes) {
        return Ok(());
    }
    let mut file = NamedTempFile::with_prefix_in(SCRATCH_PREFIX, parent(path))?;
    file.write_all(bytes)?;
    persist(file, path)
}

/// Gives a finished temporary file its name, durably. Both must be on one file system.
pub fn persist(file: NamedTempFile, path: &Path) -> io::Result<()> {
    file.as_file().sync_all()?;
    file.persist(path)?;
    sync_parent(path)
}

/// Makes the file's name durable after it was created or renamed.
pub fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(parent(path))?.sync_all()
}

/// A socket's path holds about 100 bytes. A longer one goes through the open directory.
pub fn with_socket_path<T>(
    dir: &Path,
    name: &str,
    work: impl FnOnce(&Path) -> io::Result<T>,
) -> io::Result<T> {
    let path = dir.join(name);
    if SocketAddr::from_pathname(&path).is_ok() {
        return work(&path);
    }
    let dir = File::open(dir)?;
    work(Path::new(&format!("/proc/self/fd/{}/{name}", dir.as_raw_fd())))
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn writes_privately_and_only_what_changed() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("key");
        write_private(&path, b"one").unwrap();
        let first = path.metadata().unwrap();
        assert_eq!(first.mode() & 0o777, 0o600);
        write_private(&path, b"one").unwrap();
        assert_eq!(path.metadata().unwrap().ino(), first.ino());
        write_private(&path, b"two").unwrap();
        assert_eq!(std::fs::read(&path).unwrap(), b"two");
        assert_eq!(dir.path().read_dir().unwrap().count(), 1);
    }
}
