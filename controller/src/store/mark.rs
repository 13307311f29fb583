//! A small file beside the store that says how far the store has come.
//!
//! After a crash, redb takes a damaged last commit for an unfinished one, and falls back to the one
//! before. The mark shows that up. It is written after each commit and never synced: it may be
//! behind the store, but never ahead, and so costs no second sync.

use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use skerry_protocol::{Digest, decode, encode};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Mark {
    pub epoch: u64,
    pub commits: u64,
}

/// Of one size, so that it can be overwritten in place. Its SHA-256 follows it.
#[derive(Serialize, Deserialize)]
struct Stored([u8; 8], [u8; 8]);

impl Mark {
    pub(super) fn path(store: &Path) -> PathBuf {
        store.with_extension("mark")
    }

    /// One that is missing or torn proves nothing.
    pub(crate) fn beside(store: &Path) -> Option<Self> {
        let bytes = std::fs::read(Self::path(store)).ok()?;
        let (body, _) =
            bytes.split_last_chunk().filter(|(body, sum)| Digest::of(body).0 == **sum)?;
        let Stored(epoch, commits) = decode(body).ok()?;
        Some(Self { epoch: u64::from_be_bytes(epoch), commits: u64::from_be_bytes(commits) })
    }

    pub(super) fn open(store: &Path) -> std::io::Result<File> {
        File::options().write(true).create(true).truncate(false).mode(0o600).open(Self::path(store))
    }

    /// A failure leaves it behind the store, which is allowed.
    pub(super) fn write(self, file: &File) {
        let body = encode(&Stored(self.epoch.to_be_bytes(), self.commits.to_be_bytes()));
        let _ = file.write_all_at(&[&body[..], &Digest::of(&body).0].concat(), 0);
    }
}
