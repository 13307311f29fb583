//! Named rows of bytes that are replaced together. They are kept in a redb file, and again in a
//! fallback that shares no byte with it. All of this blocks.

mod fallback;
mod primary;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use bytes::Bytes;
use skerry_protocol::{decode, encode};

use fallback::Fallback;
use primary::Primary;

/// The row that counts the writes. It tells when redb, to mend itself, has gone back by one.
const SERIAL: &str = "serial";

pub(crate) type Rows = BTreeMap<String, Bytes>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum WriteError {
    #[error("cannot write the cache: {0}. Pods keep running, and changes wait for the disk")]
    Primary(#[from] Box<redb::Error>),
    /// The rows are on the disk all the same.
    #[error("cannot write the cache's fallback: {0}")]
    Fallback(#[from] io::Error),
}

impl WriteError {
    pub(crate) fn is_lack_of_room(&self) -> bool {
        let error = match self {
            Self::Primary(error) => match &**error {
                redb::Error::Io(error) => error,
                _ => return false,
            },
            Self::Fallback(error) => error,
        };
        matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
    }
}

pub(crate) struct Cache {
    primary: Primary,
    fallback: Fallback,
    /// The latest rows, whether or not their write succeeded.
    rows: Rows,
    serial: u64,
    is_whole: bool,
}

fn serial(rows: &Rows) -> u64 {
    rows.get(SERIAL).and_then(|bytes| decode(bytes).ok()).unwrap_or(0)
}

impl Cache {
    /// Takes the later of the two copies. It needs no room on the disk, and writes nothing.
    pub(crate) fn open(primary: PathBuf, fallback: PathBuf) -> Result<Self, Box<redb::Error>> {
        let (primary, fallback) = (Primary::new(primary), Fallback::new(fallback));
        let copy = fallback.read().unwrap_or_else(|error| {
            tracing::warn!("the cache's fallback cannot be read, and is made again: {error}");
            Rows::new()
        });
        let (mut rows, is_whole) = match primary.read() {
            // The fallback is written second, so only damage puts it ahead.
            Ok(rows) if serial(&rows) >= serial(&copy) => {
                let is_whole = rows == copy;
                (rows, is_whole)
            }
            Err(error) if copy.is_empty() => return Err(error),
            lost => {
                let why =
                    lost.map_or_else(|error| error.to_string(), |_| "it has lost writes".into());
                // If it must stay where it is, the next write replaces its rows.
                let _ = primary.set_aside(&why);
                tracing::warn!("running the assignment in the cache's fallback");
                (copy, false)
            }
        };
        let serial = serial(&rows);
        rows.remove(SERIAL);
        Ok(Self { primary, fallback, rows, serial, is_whole })
    }

    pub(crate) fn rows(&self) -> &Rows {
        &self.rows
    }

    /// Whether both copies hold the rows.
    pub(crate) fn is_whole(&self) -> bool {
        self.is_whole
    }

    /// Makes both copies hold exactly `rows`. Only what differs is written, and that may be nothing.
    pub(crate) fn write(&mut self, mut rows: Rows) -> Result<(), WriteError> {
        if rows != self.rows {
            (self.rows, self.serial, self.is_whole) = (rows.clone(), self.serial + 1, false);
        }
        if !self.is_whole {
            rows.insert(SERIAL.into(), encode(&self.serial).into());
            self.primary.write(&rows)?;
            self.fallback.write(&rows)?;
            self.is_whole = true;
        }
        Ok(())
    }
}
