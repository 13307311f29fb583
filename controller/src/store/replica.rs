//! The leader's copy of a shared store, from which it reads. A reconciler reads a row at a time, and a
//! round trip for each would be most of its time.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use redb::backends::FileBackend;
use redb::{BackendError, StorageBackend};

use super::disk::{Disk, FORMAT};
use super::location::BATCH_BYTES;
use super::{StoreError, Term};

/// A file with no name, which nothing reads after a crash.
#[derive(Debug)]
struct Unsynced(FileBackend);

impl StorageBackend for Unsynced {
    fn len(&self) -> Result<u64, BackendError> {
        self.0.len()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.0.read(offset, out)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        self.0.set_len(len)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.0.write(offset, data)
    }
}

/// In that directory. Its commits go to the database first.
pub(super) fn copy(term: &Arc<Term>, dir: &Path) -> Result<Disk, StoreError> {
    let mut disk = Disk::load(Unsynced(FileBackend::new(tempfile::tempfile_in(dir)?)))?;
    let [format, epoch, revision] = term.position()?.unwrap_or([FORMAT, disk.epoch, 0]);
    if format != FORMAT {
        return Err(StoreError::Format(format));
    }
    let (mut batch, mut bytes) = (BTreeMap::new(), 0);
    term.read(|name, content| {
        bytes += content.len();
        batch.insert(name, Some(content));
        if bytes >= BATCH_BYTES {
            bytes = 0;
            disk.commit(&std::mem::take(&mut batch), revision)?;
        }
        Ok(())
    })?;
    disk.commit(&batch, revision)?;
    (disk.epoch, disk.shared) = (epoch, Some(term.clone()));
    Ok(disk)
}
