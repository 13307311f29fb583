//! The redb file: rows of bytes, and the numbers that describe them.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::{Bound, ControlFlow};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use bytes::Bytes;
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};

const FORMAT: u64 = 1;
const ROWS: TableDefinition<&str, &[u8]> = TableDefinition::new("rows");
/// `format`, `epoch` and `revision`, in decimal.
const META: TableDefinition<&str, &str> = TableDefinition::new("meta");
/// The system's page cache does the rest, and gives its memory back.
const CACHE_BYTES: usize = 4 << 20;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("another controller is using it")]
    InUse,
    #[error(
        "it has format {0}, and this release reads format {FORMAT}; run the release that wrote it, or a later one"
    )]
    Format(u64),
    #[error("it is damaged ({0}); put back a copy of the data directory")]
    Damaged(String),
    #[error("{0}")]
    Io(String),
}

impl<E: Into<redb::Error>> From<E> for StoreError {
    fn from(error: E) -> Self {
        match error.into() {
            redb::Error::DatabaseAlreadyOpen => Self::InUse,
            redb::Error::Corrupted(why) => Self::Damaged(why),
            redb::Error::Io(error) if error.kind() == std::io::ErrorKind::InvalidData => {
                Self::Damaged(error.to_string())
            }
            other => Self::Io(other.to_string()),
        }
    }
}

pub(crate) struct Disk {
    database: Database,
    pub epoch: u64,
    pub revision: u64,
}

impl Disk {
    pub(crate) fn open(path: &Path) -> Result<Self, StoreError> {
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(path)?;
        skerry_io::files::sync_parent(path)?;
        Self::on(redb::backends::FileBackend::new(file))
    }

    pub(crate) fn on(backend: impl redb::StorageBackend) -> Result<Self, StoreError> {
        // Without the check, a damaged file gives panics and wrong answers.
        let database = Database::builder()
            .set_cache_size(CACHE_BYTES)
            .set_check_integrity_on_open(true)
            .create_with_backend(backend)?;
        let mut disk = Self { database, epoch: 1, revision: 0 };
        match disk.database.begin_read()?.open_table(META) {
            Ok(meta) => {
                let number = |name| -> Result<u64, StoreError> {
                    let number = meta.get(name)?.and_then(|text| text.value().parse().ok());
                    number.ok_or_else(|| StoreError::Damaged(format!("it has no {name}")))
                };
                match number("format")? {
                    FORMAT => (disk.epoch, disk.revision) = (number("epoch")?, number("revision")?),
                    other => return Err(StoreError::Format(other)),
                }
            }
            Err(redb::TableError::TableDoesNotExist(_)) => {}
            Err(error) => return Err(error.into()),
        }
        // A generation is a revision. Moving on at each start keeps a new release, which may derive
        // other assignments from the same objects, from reusing one.
        disk.commit(&BTreeMap::new(), disk.revision + 1)?;
        Ok(disk)
    }

    pub(crate) fn get(&self, row: &str) -> Result<Option<Bytes>, StoreError> {
        let rows = self.database.begin_read()?.open_table(ROWS)?;
        Ok(rows.get(row)?.map(|bytes| Bytes::copy_from_slice(bytes.value())))
    }

    /// Visits the rows that start with `prefix` in order, from the one after `after`.
    pub(crate) fn scan(
        &self,
        prefix: &str,
        after: Option<&str>,
        mut visit: impl FnMut(&str, &[u8]) -> ControlFlow<()>,
    ) -> Result<(), StoreError> {
        let rows = self.database.begin_read()?.open_table(ROWS)?;
        let start = after.map_or(Bound::Included(prefix), Bound::Excluded);
        for entry in rows.range((start, Bound::Unbounded))? {
            let (row, bytes) = entry?;
            if !row.value().starts_with(prefix) || visit(row.value(), bytes.value()).is_break() {
                break;
            }
        }
        Ok(())
    }

    /// All or nothing, and durable on return.
    pub(crate) fn commit(
        &mut self,
        writes: &BTreeMap<String, Option<Bytes>>,
        revision: u64,
    ) -> Result<(), StoreError> {
        let transaction = self.database.begin_write()?;
        {
            let mut rows = transaction.open_table(ROWS)?;
            for (row, bytes) in writes {
                match bytes {
                    Some(bytes) => rows.insert(row.as_str(), bytes.as_ref())?,
                    None => rows.remove(row.as_str())?,
                };
            }
            let mut meta = transaction.open_table(META)?;
            for (name, number) in
                [("format", FORMAT), ("epoch", self.epoch), ("revision", revision)]
            {
                meta.insert(name, number.to_string().as_str())?;
            }
        }
        transaction.commit()?;
        self.revision = revision;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_and_revision_outlive_the_process_that_holds_the_lock() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("store.redb");
        let mut disk = Disk::open(&path).unwrap();
        disk.commit(&[("a".to_owned(), Some("1".into()))].into(), 7).unwrap();
        assert!(matches!(Disk::open(&path), Err(StoreError::InUse)));
        drop(disk);
        let disk = Disk::open(&path).unwrap();
        assert_eq!((disk.get("a").unwrap(), disk.revision), (Some("1".into()), 8));
    }

    #[test]
    fn a_later_format_and_a_foreign_file_are_refused() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("store.redb");
        let transaction = Disk::open(&path).unwrap().database;
        let write = transaction.begin_write().unwrap();
        write.open_table(META).unwrap().insert("format", "2").unwrap();
        write.commit().unwrap();
        drop(transaction);
        assert!(matches!(Disk::open(&path), Err(StoreError::Format(2))));

        std::fs::write(&path, [7; 9000]).unwrap();
        assert!(matches!(Disk::open(&path), Err(StoreError::Damaged(_))));
    }
}
