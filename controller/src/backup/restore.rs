//! Turns a backup into a data directory, with no controller running on it.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use skerry_io::files;

use super::format::{self, BackupError, Item, Summary};
use crate::authority::Authority;
use crate::core::{Core, Setup};
use crate::data_dir::{DataDir, KEYS, Place, at};
use crate::error::StartError;
use crate::fleet::restoring;
use crate::server::REPLACE_AFTER;
use crate::store::{Disk, Mark, NewStore, StoreError, before};
use crate::time::Now;

#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    #[error("cannot use the backup")]
    Backup(#[from] BackupError),
    #[error(
        "the data directory already holds this cluster, and its store is sound; restore into an \
         empty directory. To go on with an earlier restore, leave out the file"
    )]
    Sound,
    #[error("the data directory already holds another cluster; restore into an empty directory")]
    OtherCluster,
    #[error(
        "the data directory already holds a cluster whose keys cannot be read; restore into an empty directory"
    )]
    UnknownCluster,
    #[error("the database already holds a cluster; restore into an empty one")]
    Occupied,
    #[error("the data directory holds no cluster; name the backup file to restore")]
    NoCluster,
    #[error(
        "it holds no snapshot, so no upgrade has changed its format; start the earlier release on it as it is"
    )]
    NoSnapshot,
    #[error(transparent)]
    Directory(#[from] StartError),
}

impl RestoreError {
    /// A controller is running on the directory.
    pub fn is_in_use(&self) -> bool {
        matches!(self, Self::Directory(StartError::Store { source: StoreError::InUse, .. }))
    }
}

#[derive(Debug)]
pub struct Restored {
    pub summary: Summary,
    /// Where the damaged store now is.
    pub set_aside: Option<PathBuf>,
}

/// Touches `dir` only once the whole backup has been verified. If it is cut short, no controller
/// starts there, and it can be run again. Secrets are encrypted with the key that is there, or with a
/// new one.
pub fn restore(backup: File, place: Place<'_>) -> Result<Restored, RestoreError> {
    let mut backup = rereadable(backup).map_err(BackupError::from)?;
    let (summary, head) = format::read(from_start(&mut backup)?, |_| Ok::<_, BackupError>(()))?;
    let authority = Authority::read(head.keys.clone())
        .map_err(|_| BackupError::Damaged("its keys cannot be read"))?;
    let (dir, secrets_key) = (open(DataDir::create(place.dir)?, place)?, place.secrets_key);
    // Keys that have survived may have been rotated since the backup.
    let present = Authority::open(&dir.keys, false).ok();
    let keys = match &present {
        Some(present) if present.cluster != authority.cluster => {
            return Err(RestoreError::OtherCluster);
        }
        Some(present) if present.generation() >= authority.generation() => present.file(),
        _ => head.keys,
    };
    let mut draft_from = |known: u64| {
        let epoch = next_epoch(known, jiff::Timestamp::now());
        let draft = dir.locate_store(secrets_key).anew(epoch, head.revision);
        let mut draft = draft.map_err(|error| dir.store_error(error))?;
        if unpack(from_start(&mut backup)?, &dir, &mut draft)? != summary {
            return Err(RestoreError::from(BackupError::Damaged("it changed while it was read")));
        }
        Ok((draft, epoch))
    };
    if let Some(term) = &dir.term {
        if term.link.file(KEYS).map_err(|error| dir.store_error(error))?.is_some() {
            return Err(RestoreError::Occupied);
        }
        // The keys come last, so that no controller takes half a store for the cluster.
        let finished = draft_from(head.epoch)?.0.finish().and_then(|()| term.put_file(KEYS, &keys));
        finished.map_err(|error| dir.store_error(error))?;
        dir.copy_files(&term.link)?;
        return Ok(Restored { summary, set_aside: None });
    } else if dir.shared_mark.exists() {
        return Err(StartError::SharedStore.into());
    }
    check_vacant(&dir, &authority)?;

    let marker = &dir.unfinished_restore;
    files::write_private(marker, b"").map_err(at(marker))?;
    files::write_private(&dir.keys, &keys).map_err(at(&dir.keys))?;
    let known = Mark::beside(&dir.store).map_or(head.epoch, |mark| mark.epoch.max(head.epoch));
    let (draft, epoch) = draft_from(known)?;
    let set_aside =
        dir.store.exists().then(|| dir.store.with_extension(format!("damaged-{epoch}")));
    if let Some(aside) = &set_aside {
        fs::rename(&dir.store, aside).map_err(at(aside))?;
    }
    draft.finish().map_err(|error| dir.store_error(error))?;
    fs::remove_file(marker).and_then(|()| files::sync_parent(marker)).map_err(at(marker))?;
    Ok(Restored { summary, set_aside })
}

/// With the lease, if the store is shared.
fn open(mut dir: DataDir, place: Place<'_>) -> Result<DataDir, StartError> {
    if let Some(store) = place.store {
        let link = dir.connect(store)?;
        dir.lead(&link)?.ok_or_else(|| dir.store_error(StoreError::InUse))?;
    }
    Ok(dir)
}

/// The clock sets a second restore of one backup above the first, which devices may have followed.
pub(super) fn next_epoch(known: u64, now: jiff::Timestamp) -> u64 {
    known.saturating_add(1).max(now.as_millisecond().try_into().unwrap_or(0))
}

/// A pipe is copied to a file without a name.
fn rereadable(mut backup: File) -> io::Result<File> {
    if backup.metadata()?.is_file() {
        return Ok(backup);
    }
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut backup, &mut copy)?;
    Ok(copy)
}

fn from_start(backup: &mut File) -> Result<impl Read, BackupError> {
    backup.rewind()?;
    Ok(BufReader::new(backup))
}

fn check_vacant(dir: &DataDir, restored: &Authority) -> Result<(), RestoreError> {
    if !dir.keys.exists() && !dir.has_been_used() {
        return Ok(());
    }
    let present = Authority::open(&dir.keys, false).map_err(|_| RestoreError::UnknownCluster)?;
    if present.cluster != restored.cluster {
        return Err(RestoreError::OtherCluster);
    }
    match Disk::open_for_reading(&dir.store) {
        Ok(_) if dir.unfinished_restore.exists() => {
            // It is the work of that restore, and no controller has run on it.
            Ok(fs::remove_file(&dir.store).map_err(at(&dir.store))?)
        }
        Ok(_) => Err(RestoreError::Sound),
        Err(StoreError::Damaged(_)) => Ok(()),
        Err(error) => Err(dir.store_error(error).into()),
    }
}

fn unpack(backup: impl Read, dir: &DataDir, store: &mut NewStore) -> Result<Summary, RestoreError> {
    let blobs = dir.open_images()?;
    let mut put = |row, bytes| store.put(row, bytes).map_err(|error| dir.store_error(error));
    let (summary, _) = format::read(backup, |item| {
        match item {
            Item::Image(digest, content) => blobs.put(digest, content).map_err(at(&dir.images))?,
            Item::Row(row, bytes) => put(row, bytes)?,
        }
        Ok::<_, RestoreError>(())
    })?;
    put(restoring::ROW.to_owned(), Bytes::from_static(restoring::HELD))?;
    Ok(summary)
}

/// Brings back the store as it was before its last migration. The devices may have moved on since, so it
/// is held like a restored one. Returns where the migrated store now is.
pub fn downgrade(dir: &Path, secrets_key: Option<&Path>) -> Result<PathBuf, RestoreError> {
    let dir = DataDir::open(dir)?;
    if !before::path(&dir.store).exists() {
        return Err(RestoreError::NoSnapshot);
    }
    let held = [(restoring::ROW.to_owned(), Some(Bytes::from_static(restoring::HELD)))].into();
    let next = |known| next_epoch(known, jiff::Timestamp::now());
    Ok(dir
        .locate_store(secrets_key)
        .go_back(next, &held)
        .map_err(|error| dir.store_error(error))?)
}

/// The directory was restored, and has not been resumed.
pub fn is_held(place: Place<'_>) -> Result<bool, RestoreError> {
    Ok(load(place)?.1.fleet.is_held())
}

/// Lets the devices follow the next controller on this directory. False if it was not held.
pub fn resume(place: Place<'_>) -> Result<bool, RestoreError> {
    let (dir, mut core) = load(place)?;
    let held = core.fleet.is_held();
    core.fleet.resume(&mut core.state);
    core.state.commit().map_err(|error| dir.store_error(error))?;
    Ok(held)
}

/// A core that takes no turn, and so decides nothing.
fn load(place: Place<'_>) -> Result<(DataDir, Core), RestoreError> {
    if !place.dir.exists() {
        return Err(RestoreError::NoCluster);
    }
    let (dir, secrets_key) = (open(DataDir::open(place.dir)?, place)?, place.secrets_key);
    dir.term.as_ref().map(|term| dir.copy_files(&term.link)).transpose()?;
    dir.check()?;
    if !dir.has_been_used() {
        return Err(RestoreError::NoCluster);
    }
    let authority = Authority::open(&dir.keys, false)
        .map_err(|source| StartError::Keys { path: dir.keys.clone(), source })?;
    let store = dir.locate_store(secrets_key).open_for_reading();
    let store = store.map_err(|error| dir.store_error(error))?;
    let setup = Setup {
        authority: Arc::new(authority),
        capabilities: Vec::new(),
        stored_images: Vec::new(),
        replace_after: REPLACE_AFTER,
        relay: true,
        seed: fastrand::u64(..),
    };
    let now = Now { uptime: std::time::Duration::ZERO, wall: jiff::Timestamp::now() };
    Ok((dir, Core::load(store, setup, now)))
}
