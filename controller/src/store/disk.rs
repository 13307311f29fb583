//! The redb file: rows of bytes, and the numbers that describe them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::ops::{Bound, ControlFlow};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use redb::backends::FileBackend;
use redb::{Database, ReadTransaction, ReadableDatabase, ReadableTable, TableDefinition};
use tempfile::TempPath;

use super::Term;
use super::error::{StoreError, without_panic};
use super::mark::Mark;

pub(super) const FORMAT: u64 = 2;
/// The same but for Secrets, which it holds unencrypted.
pub(super) const CLEAR_FORMAT: u64 = 1;
const ROWS: TableDefinition<&str, &[u8]> = TableDefinition::new("rows");
/// `format`, `epoch`, `revision` and `commits`, in decimal.
const META: TableDefinition<&str, &str> = TableDefinition::new("meta");
/// The system's page cache does the rest, and gives its memory back.
const CACHE_BYTES: usize = 4 << 20;
/// With less free space than this, the next commit would only fail again.
const ROOM_BYTES: usize = 1 << 20;

pub(crate) struct Disk {
    database: Database,
    pub epoch: u64,
    pub revision: u64,
    pub(super) format: u64,
    pub(super) commits: u64,
    mark: Option<File>,
    /// Of the database that this is a [copy](super::replica) of.
    pub(super) shared: Option<Arc<Term>>,
}

impl Disk {
    /// Makes the store if there has never been one.
    pub(crate) fn open(path: &Path) -> Result<Self, StoreError> {
        if !path.try_exists()? && !Mark::path(path).try_exists()? {
            Draft::new(path)?.finish()?;
        }
        let mut disk = Self::open_for_reading(path)?;
        disk.mark = Some(Mark::open(path)?);
        disk.move_on()
    }

    /// Checks the whole file, and needs no free space.
    pub(crate) fn open_for_reading(path: &Path) -> Result<Self, StoreError> {
        let damaged = |why: &str| Err(StoreError::Damaged(why.to_owned()));
        let file = match File::options().read(true).write(true).open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return damaged("the file is missing");
            }
            file => file?,
        };
        if file.metadata()?.len() == 0 {
            return damaged("the file is empty");
        }
        let disk = Self::load(FileBackend::new(file))?;
        if disk.revision == 0 {
            return damaged("it holds no commit");
        } else if Mark::beside(path) > Some(disk.reached()) {
            return damaged("it has lost its latest changes");
        }
        Ok(disk)
    }

    /// On storage that is not a file, and so has no mark.
    pub(crate) fn on(backend: impl redb::StorageBackend) -> Result<Self, StoreError> {
        Self::load(backend)?.move_on()
    }

    /// A generation is a revision. Moving on at each start keeps a new release, which may derive
    /// other assignments from the same objects, from reusing one.
    pub(super) fn move_on(mut self) -> Result<Self, StoreError> {
        self.commit(&BTreeMap::new(), self.revision + 1)?;
        Ok(self)
    }

    pub(super) fn load(backend: impl redb::StorageBackend) -> Result<Self, StoreError> {
        without_panic(|| {
            // Without the check, a damaged file gives panics and wrong answers.
            let database = Database::builder()
                .set_cache_size(CACHE_BYTES)
                .set_check_integrity_on_open(true)
                .create_with_backend(backend)?;
            let mut disk = Self {
                database,
                epoch: 1,
                revision: 0,
                format: FORMAT,
                commits: 0,
                mark: None,
                shared: None,
            };
            let meta = match disk.database.begin_read()?.open_table(META) {
                Err(redb::TableError::TableDoesNotExist(_)) => return Ok(disk),
                meta => meta?,
            };
            let find = |name| -> Result<Option<u64>, StoreError> {
                Ok(meta.get(name)?.and_then(|text| text.value().parse().ok()))
            };
            let number =
                |name| find(name)?.ok_or_else(|| StoreError::Damaged(format!("it has no {name}")));
            disk.format = number("format")?;
            if !(CLEAR_FORMAT..=FORMAT).contains(&disk.format) {
                return Err(StoreError::Format(disk.format));
            }
            (disk.epoch, disk.revision) = (number("epoch")?, number("revision")?);
            disk.commits = find("commits")?.unwrap_or(0);
            Ok(disk)
        })
    }

    /// Tries it out, since a quota can be reached on a disk that has space. The bytes are gone
    /// again before they would reach the card.
    pub(crate) fn has_room(path: &Path) -> bool {
        let trial = tempfile::tempfile_in(path.parent().unwrap_or(path));
        trial.and_then(|mut file| file.write_all(&vec![0; ROOM_BYTES])).is_ok()
    }

    fn reached(&self) -> Mark {
        Mark { epoch: self.epoch, commits: self.commits }
    }

    pub(crate) fn get(&self, row: &str) -> Result<Option<Bytes>, StoreError> {
        let rows = self.database.begin_read()?.open_table(ROWS)?;
        Ok(rows.get(row)?.map(|bytes| Bytes::copy_from_slice(bytes.value())))
    }

    pub(super) fn snapshot(&self) -> Result<Snapshot, StoreError> {
        Ok(Snapshot(self.database.begin_read()?))
    }

    /// All or nothing, and durable on return.
    pub(crate) fn commit(
        &mut self,
        writes: &BTreeMap<String, Option<Bytes>>,
        revision: u64,
    ) -> Result<(), StoreError> {
        if let Some(term) = &self.shared {
            term.commit(writes, [self.format, self.epoch, revision])?;
        }
        let (transaction, commits) = (self.database.begin_write()?, self.commits + 1);
        {
            let mut rows = transaction.open_table(ROWS)?;
            for (row, bytes) in writes {
                match bytes {
                    Some(bytes) => rows.insert(row.as_str(), bytes.as_ref())?,
                    None => rows.remove(row.as_str())?,
                };
            }
            let mut meta = transaction.open_table(META)?;
            for (name, number) in [
                ("format", self.format),
                ("epoch", self.epoch),
                ("revision", revision),
                ("commits", commits),
            ] {
                meta.insert(name, number.to_string().as_str())?;
            }
        }
        transaction.commit()?;
        (self.revision, self.commits) = (revision, commits);
        if let Some(file) = &self.mark {
            self.reached().write(file);
        }
        Ok(())
    }
}

/// The rows as of one commit, as they are stored.
pub(super) struct Snapshot(ReadTransaction);

impl Snapshot {
    /// Visits the rows that start with `prefix` in order, from the one after `after`.
    pub(super) fn scan(
        &self,
        prefix: &str,
        after: Option<&str>,
        mut visit: impl FnMut(&str, &[u8]) -> ControlFlow<()>,
    ) -> Result<(), StoreError> {
        let rows = self.0.open_table(ROWS)?;
        let start = after.map_or(Bound::Included(prefix), Bound::Excluded);
        for entry in rows.range((start, Bound::Unbounded))? {
            let (row, bytes) = entry?;
            if !row.value().starts_with(prefix) || visit(row.value(), bytes.value()).is_break() {
                break;
            }
        }
        Ok(())
    }
}

/// A new store under another name. So a file that has the store's name was once whole, and a crash
/// at the first start is never taken for damage.
pub(super) struct Draft {
    pub disk: Disk,
    /// Its name now and later, unless it is shared. The file goes unless it is finished, since it may
    /// be what has filled the disk.
    names: Option<(TempPath, PathBuf)>,
}

impl Draft {
    pub(super) fn new(path: &Path) -> Result<Self, StoreError> {
        let name = path.with_extension("new");
        let mut options = File::options();
        let file =
            options.read(true).write(true).create(true).truncate(true).mode(0o600).open(&name)?;
        let name = TempPath::try_from_path(name)?;
        Ok(Self { disk: Disk::load(FileBackend::new(file))?, names: Some((name, path.to_owned())) })
    }

    /// It empties the database.
    pub(super) fn shared(term: &Arc<Term>, dir: &Path) -> Result<Self, StoreError> {
        term.clear()?;
        Ok(Self { disk: super::replica::copy(term, dir)?, names: None })
    }

    pub(super) fn finish(self) -> Result<(), StoreError> {
        self.disk.move_on()?.database.close()?;
        let Some((name, path)) = self.names else { return Ok(()) };
        name.persist(&path).map_err(|failed| failed.error)?;
        Ok(skerry_io::files::sync_parent(&path)?)
    }
}

#[cfg(test)]
mod tests;
