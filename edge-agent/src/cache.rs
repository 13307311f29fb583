//! The redb file: named rows of bytes, replaced together in one transaction.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};

use crate::data_dir::open_private;

/// The name carries the format's version.
const TABLE: TableDefinition<&str, &[u8]> = TableDefinition::new("rows-v1");
/// The agent reads the rows once and keeps them, so redb needs room for one write's pages only.
const PAGE_CACHE_BYTES: usize = 256 * 1024;

pub(crate) type Rows = BTreeMap<String, Bytes>;

pub(crate) struct Cache {
    path: PathBuf,
    /// The database and what it holds. After an error redb refuses all work until it is reopened.
    open: Option<(Database, Rows)>,
}

impl Cache {
    pub(crate) fn new(path: PathBuf) -> Self {
        Self { path, open: None }
    }

    pub(crate) fn read(&mut self) -> Result<Rows, redb::Error> {
        let open = self.take()?;
        Ok(self.open.insert(open).1.clone())
    }

    /// Makes the file hold exactly `rows`. Only what differs is written, and that may be nothing.
    pub(crate) fn write(&mut self, rows: Rows) -> Result<(), redb::Error> {
        let (database, held) = self.take()?;
        if rows != held {
            let transaction = database.begin_write()?;
            let mut table = transaction.open_table(TABLE)?;
            for key in held.keys().filter(|key| !rows.contains_key(*key)) {
                table.remove(key.as_str())?;
            }
            for (key, value) in rows.iter().filter(|(key, value)| held.get(*key) != Some(value)) {
                table.insert(key.as_str(), &value[..])?;
            }
            drop(table);
            transaction.commit()?;
        }
        self.open = Some((database, rows));
        Ok(())
    }

    fn take(&mut self) -> Result<(Database, Rows), redb::Error> {
        if let Some(open) = self.open.take() {
            return Ok(open);
        }
        // redb can panic on a damaged header, before its own check has begun.
        let opened = std::panic::catch_unwind(|| open(&self.path))
            .unwrap_or_else(|_| Err(redb::Error::Corrupted("it cannot be parsed".into())));
        match opened {
            Err(error) if is_damage(&error) => {
                let aside = self.path.with_extension("damaged");
                tracing::warn!(
                    "the cache is damaged ({error}) and is set aside as {aside:?}; \
                     the controller will send the assignment again"
                );
                std::fs::rename(&self.path, aside)?;
                open(&self.path)
            }
            other => other,
        }
    }
}

/// A full or failing disk is not damage: the file may be good once the disk is.
fn is_damage(error: &redb::Error) -> bool {
    use io::ErrorKind::{InvalidData, InvalidInput, UnexpectedEof};
    match error {
        redb::Error::Io(error) => {
            matches!(error.kind(), InvalidData | InvalidInput | UnexpectedEof)
        }
        redb::Error::DatabaseAlreadyOpen | redb::Error::PreviousIo => false,
        _ => true,
    }
}

fn open(path: &Path) -> Result<(Database, Rows), redb::Error> {
    if !path.exists() {
        // redb would make it readable by all, and it holds Secrets.
        open_private(path)?;
        skerry_io::files::sync_parent(path)?;
    }
    let database = Database::builder()
        .set_cache_size(PAGE_CACHE_BYTES)
        .set_check_integrity_on_open(true)
        .create(path)?;
    let mut rows = Rows::new();
    match database.begin_read()?.open_table(TABLE) {
        Err(redb::TableError::TableDoesNotExist(_)) => {}
        table => {
            for row in table?.iter()? {
                let (key, value) = row?;
                rows.insert(key.value().to_owned(), Bytes::copy_from_slice(value.value()));
            }
        }
    }
    Ok((database, rows))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn rows(keys: &[&str]) -> Rows {
        keys.iter().map(|key| (key.to_string(), key.repeat(3000).into())).collect()
    }

    #[test]
    fn rows_are_replaced_privately_and_not_rewritten() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("cache.redb");
        let mut cache = Cache::new(path.clone());
        cache.write(rows(&["a", "b"])).unwrap();
        cache.write(rows(&["b", "c"])).unwrap();
        let before = fs::read(&path).unwrap();
        cache.write(rows(&["b", "c"])).unwrap();
        assert!(fs::read(&path).unwrap() == before);
        drop(cache);
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(Cache::new(path).read().unwrap(), rows(&["b", "c"]));
    }

    #[test]
    fn a_damaged_file_gives_the_right_rows_or_is_set_aside() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("cache.redb");
        Cache::new(path.clone()).write(rows(&["a", "b"])).unwrap();
        let good = fs::read(&path).unwrap();
        let in_a_row = good.windows(64).position(|bytes| bytes == [b'a'; 64]).unwrap();
        let flip = |at: usize| [&good[..at], &[!good[at]], &good[at + 1..]].concat();
        for bad in [flip(0), flip(13), flip(in_a_row), good[..100].to_vec(), good[..5000].to_vec()]
        {
            fs::write(&path, &bad).unwrap();
            let _ = fs::remove_file(path.with_extension("damaged"));
            let mut cache = Cache::new(path.clone());
            let read = cache.read().unwrap();
            let set_aside = read.is_empty() && path.with_extension("damaged").exists();
            assert!(set_aside || read == rows(&["a", "b"]));
            cache.write(rows(&["c"])).unwrap();
        }
    }
}
