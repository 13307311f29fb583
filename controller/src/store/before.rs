//! The store's file as it was before a migration, which is the way back to the earlier release.
//!
//! It may hold Secrets in the clear, so it is encrypted like them. A line names the format. Each piece
//! follows its length in four bytes, big-endian, and is sealed with its number. An empty one is the last.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use skerry_io::files;
use tempfile::NamedTempFile;

use super::StoreError;
use super::cipher::Cipher;

const HEADER: &[u8] = b"skerry store snapshot 1\n";
const PIECE_BYTES: u64 = 1 << 20;

pub(crate) fn path(store: &Path) -> PathBuf {
    store.with_extension("before-upgrade")
}

fn row(number: u64) -> String {
    format!("secrets/snapshot/{number}")
}

fn scratch(store: &Path) -> io::Result<NamedTempFile> {
    let store = std::path::absolute(store)?;
    NamedTempFile::with_prefix_in(files::SCRATCH_PREFIX, store.parent().unwrap_or(&store))
}

/// The store is closed.
pub(super) fn take(store: &Path, cipher: &Cipher) -> Result<(), StoreError> {
    let (source, mut out) = (File::open(store)?, scratch(store)?);
    out.write_all(HEADER)?;
    for number in 0.. {
        let mut piece = Vec::new();
        let is_last = (&source).take(PIECE_BYTES).read_to_end(&mut piece)? == 0;
        let sealed = cipher.seal(&row(number), piece.into())?;
        out.write_all(&[&(sealed.len() as u32).to_be_bytes(), &sealed[..]].concat())?;
        if is_last {
            break;
        }
    }
    Ok(files::persist(out, &path(store))?)
}

/// Into a file beside the store.
pub(super) fn unpack(store: &Path, cipher: &Cipher) -> Result<NamedTempFile, StoreError> {
    let unreadable = || StoreError::Io("its snapshot is damaged, or has another key".into());
    let (mut source, mut out) = (BufReader::new(File::open(path(store))?), scratch(store)?);
    let mut read = |length: u64| {
        let mut bytes = Vec::new();
        (&mut source).take(length.min(2 * PIECE_BYTES)).read_to_end(&mut bytes).map(|_| bytes)
    };
    if read(HEADER.len() as u64)? != HEADER {
        return Err(unreadable());
    }
    for number in 0.. {
        let length = u32::from_be_bytes(read(4)?.try_into().map_err(|_| unreadable())?);
        let sealed = read(length.into())?;
        let piece = cipher.open(&row(number), &sealed).map_err(|_| unreadable())?;
        if piece.is_empty() {
            break;
        }
        out.write_all(&piece)?;
    }
    Ok(out)
}
