//! The rows again, as plain files. An index holds the small ones and names the large ones by digest,
//! so that a large one is written once. Renaming the index is the commit.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use skerry_io::files::{create_private_dir, sync_parent, write_private};
use skerry_protocol::Digest;

use super::Rows;
use crate::data_dir::{entries, remove};
use crate::sealed_file::{self, Stored};

const INDEX: &str = "index";
/// A file of its own costs two syncs and a few blocks, which a smaller row would not repay.
const MAX_INLINE_BYTES: usize = 16 << 10;

#[derive(Serialize, Deserialize)]
enum Row {
    Inline(Bytes),
    File(Digest),
}

#[derive(Serialize, Deserialize)]
struct Index(BTreeMap<String, Row>);

impl Stored for Index {
    const HEADER: &'static str = "skerry fallback 1\n";
}

pub(super) struct Fallback {
    dir: PathBuf,
}

impl Fallback {
    pub(super) fn new(dir: PathBuf) -> Self {
        Self { dir }
    }

    /// All of the rows, or an error. It has none if it was never written.
    pub(super) fn read(&self) -> io::Result<Rows> {
        let Some(index) = sealed_file::read::<Index>(&self.dir.join(INDEX))? else {
            return Ok(Rows::new());
        };
        self.sweep(&index);
        let content = |row| match row {
            Row::Inline(bytes) => Ok(bytes),
            Row::File(digest) => match std::fs::read(self.dir.join(digest.hex()))? {
                bytes if Digest::of(&bytes) == digest => Ok(bytes.into()),
                _ => Err(io::Error::other(format!("the file {} is damaged", digest.hex()))),
            },
        };
        index.0.into_iter().map(|(name, row)| Ok((name, content(row)?))).collect()
    }

    pub(super) fn write(&self, rows: &Rows) -> io::Result<()> {
        if !self.dir.is_dir() {
            create_private_dir(&self.dir)?;
            sync_parent(&self.dir)?;
        }
        let store = |bytes: &Bytes| {
            if bytes.len() <= MAX_INLINE_BYTES {
                return Ok(Row::Inline(bytes.clone()));
            }
            let digest = Digest::of(bytes);
            write_private(&self.dir.join(digest.hex()), bytes).map(|()| Row::File(digest))
        };
        let rows = rows.iter().map(|(name, bytes)| Ok((name.clone(), store(bytes)?)));
        let index = Index(rows.collect::<io::Result<_>>()?);
        sealed_file::write(&self.dir.join(INDEX), &index)?;
        self.sweep(&index);
        Ok(())
    }

    /// Removes earlier rows, and whatever a power cut has left.
    fn sweep(&self, index: &Index) {
        let files = index.0.values().filter_map(|row| match row {
            Row::File(digest) => Some(digest.hex()),
            Row::Inline(_) => None,
        });
        let named: BTreeSet<String> = files.chain([INDEX.to_owned()]).collect();
        entries(&self.dir)
            .filter(|(name, _)| !named.contains(name))
            .for_each(|(_, it)| remove(&it));
    }
}
