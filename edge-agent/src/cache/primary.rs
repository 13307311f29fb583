//! The redb file.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;

use bytes::Bytes;
use redb::backends::InMemoryBackend;
use redb::{Builder, Database, ReadableDatabase, ReadableTable, StorageBackend, TableDefinition};
use rustix::io::Errno;

use super::Rows;
use crate::data_dir::open_private;

/// The name carries the format's version.
const TABLE: TableDefinition<&str, &[u8]> = TableDefinition::new("rows-v1");
/// The agent reads the rows once and keeps them, so redb needs room for one write's pages only.
const PAGE_CACHE_BYTES: usize = 256 * 1024;

type Outcome<T> = Result<T, Box<redb::Error>>;

pub(super) struct Primary {
    path: PathBuf,
    /// The database and what it holds. After an error redb refuses all work until it is reopened.
    open: Option<(Database, Rows)>,
}

impl Primary {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path, open: None }
    }

    /// Opening a database writes and syncs, so this opens a copy in memory. A damaged file is set
    /// aside, and has no rows.
    pub(super) fn read(&self) -> Outcome<Rows> {
        let read = guarded(|| {
            let bytes = match std::fs::read(&self.path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Rows::new()),
                bytes => bytes?,
            };
            let copy = InMemoryBackend::new();
            copy.set_len(bytes.len() as u64)?;
            copy.write(0, &bytes)?;
            drop(bytes);
            rows(&builder().create_with_backend(copy)?)
        });
        match read {
            Err(error) if is_damage(&error) => self.set_aside(&error).map(|()| Rows::new()),
            other => other,
        }
    }

    pub(super) fn write(&mut self, rows: &Rows) -> Outcome<()> {
        let (database, held) = match self.open.take().map_or_else(|| self.open(), Ok) {
            Err(error) if is_damage(&error) => self.set_aside(&error).and_then(|()| self.open())?,
            open => open?,
        };
        let database = guarded(|| replace(&database, &held, rows).map(|()| database))?;
        self.open = Some((database, rows.clone()));
        Ok(())
    }

    pub(super) fn set_aside(&self, why: &dyn std::fmt::Display) -> Outcome<()> {
        let aside = self.path.with_extension("damaged");
        if self.path.exists() {
            tracing::warn!("the cache is damaged ({why}) and is set aside as {aside:?}");
            std::fs::rename(&self.path, aside).map_err(|error| Box::new(error.into()))?;
        }
        Ok(())
    }

    fn open(&self) -> Outcome<(Database, Rows)> {
        guarded(|| {
            if !self.path.exists() {
                // redb would make it readable by all, and it holds Secrets.
                open_private(&self.path)?;
                skerry_io::files::sync_parent(&self.path)?;
            }
            let database = builder().create(&self.path)?;
            let rows = rows(&database)?;
            Ok((database, rows))
        })
    }
}

/// redb can panic on damage that its own check has not seen.
fn guarded<T>(work: impl FnOnce() -> Result<T, redb::Error>) -> Outcome<T> {
    let unparsable = |_| Err(redb::Error::Corrupted("it cannot be parsed".into()));
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(unparsable).map_err(Box::new)
}

/// A full disk is not damage: the file may be good once there is room.
fn is_damage(error: &redb::Error) -> bool {
    use io::ErrorKind::{InvalidData, InvalidInput, UnexpectedEof};
    match error {
        redb::Error::Io(error) => {
            matches!(error.kind(), InvalidData | InvalidInput | UnexpectedEof)
                || Errno::from_io_error(error) == Some(Errno::IO)
        }
        redb::Error::DatabaseAlreadyOpen | redb::Error::PreviousIo => false,
        _ => true,
    }
}

pub(super) fn builder() -> Builder {
    let mut builder = Database::builder();
    builder.set_cache_size(PAGE_CACHE_BYTES).set_check_integrity_on_open(true);
    builder
}

fn rows(database: &Database) -> Result<Rows, redb::Error> {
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
    Ok(rows)
}

pub(super) fn replace(database: &Database, held: &Rows, rows: &Rows) -> Result<(), redb::Error> {
    if rows == held {
        return Ok(());
    }
    let transaction = database.begin_write()?;
    let mut table = transaction.open_table(TABLE)?;
    for key in held.keys().filter(|key| !rows.contains_key(*key)) {
        table.remove(key.as_str())?;
    }
    for (key, value) in rows.iter().filter(|(key, value)| held.get(*key) != Some(value)) {
        table.insert(key.as_str(), &value[..])?;
    }
    drop(table);
    Ok(transaction.commit()?)
}
