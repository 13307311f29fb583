//! Room on the disk that is kept back for the cache, so that a full disk can still take the
//! assignment that frees it. All of this blocks.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, fallocate, statvfs};
use rustix::io::Errno;

use crate::data_dir::{open_private, remove};

/// Enough for both copies of an ordinary change to the cache.
const MAX_BYTES: u64 = 4 << 20;
/// A tiny disk gives up no more than one part in this many.
const PARTS: u64 = 32;
/// It is made only with this many times its size free, so that it does not fill the disk itself.
const AMPLE: u64 = 3;

#[derive(Clone)]
pub(super) struct Reserve {
    path: PathBuf,
}

impl Reserve {
    pub(super) fn new(data_dir: &Path) -> Self {
        Self { path: data_dir.join("reserve-v1") }
    }

    /// Makes it unless it is there. Returns `false` if it must wait for more room.
    pub(super) fn keep(&self) -> io::Result<bool> {
        let disk = statvfs(self.path.parent().unwrap_or(&self.path))?;
        let bytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize);
        let size = MAX_BYTES.min(bytes(disk.f_blocks) / PARTS);
        if self.path.metadata().map_or(0, |found| found.len()) >= size {
            return Ok(true);
        }
        if bytes(disk.f_bavail) < size * AMPLE {
            return Ok(false);
        }
        self.allocate(size).inspect_err(|_| remove(&self.path)).map(|()| true)
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        let mut file = open_private(&self.path)?;
        match fallocate(&file, FallocateFlags::empty(), 0, size) {
            Err(Errno::OPNOTSUPP) => io::copy(&mut io::repeat(0).take(size), &mut file).map(drop),
            outcome => Ok(outcome?),
        }
    }

    /// Returns whether there was one.
    pub(super) fn release(&self) -> bool {
        let was_there = std::fs::remove_file(&self.path).is_ok();
        if was_there {
            // Some file systems hand the room out only once the removal is on the disk.
            let _ = skerry_io::files::sync_parent(&self.path);
        }
        was_there
    }
}
