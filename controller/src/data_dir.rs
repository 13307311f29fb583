//! The names in a controller's data directory, and the lock on it.

use std::fs::{File, TryLockError};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use skerry_io::files;
use skerry_objects::manifest;

use crate::server::StartError;
use crate::store::{Location, StoreError};

/// Hundreds of keys, and little enough that a wrong path costs nothing.
const MAX_KEY_FILE_BYTES: u64 = 64 << 10;

pub(crate) struct DataDir {
    pub keys: PathBuf,
    pub store: PathBuf,
    pub images: PathBuf,
    pub agents: PathBuf,
    pub audit: PathBuf,
    pub mailboxes: PathBuf,
    /// Unless the operator keeps it elsewhere.
    secrets_key: PathBuf,
    /// Written last at a first start, so it shows that the keys and the store have existed.
    pub admin_conf: PathBuf,
    /// There for as long as a restore has written only some of the rest.
    pub unfinished_restore: PathBuf,
    /// The store has a lock of its own, but the image folders are tidied before it is opened.
    _lock: File,
}

pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> StartError {
    move |source| StartError::File { path: path.to_owned(), source }
}

/// A key file, in whatever encoding an editor or a shell saved it.
pub(crate) fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(MAX_KEY_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64
        > MAX_KEY_FILE_BYTES
    {
        return Err(io::Error::other("it is far too large for a key"));
    }
    manifest::to_text(&bytes).map_err(|_| io::Error::other("it is not text in UTF-8 or UTF-16"))
}

impl DataDir {
    pub(crate) fn create(dir: &Path) -> Result<Self, StartError> {
        if !dir.exists() {
            files::create_private_dir(dir)
                .and_then(|()| files::sync_parent(dir))
                .map_err(at(dir))?;
        }
        Self::open(dir)
    }

    pub(crate) fn open(dir: &Path) -> Result<Self, StartError> {
        let lock = File::open(dir).map_err(at(dir))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                StartError::Store { path: dir.to_owned(), source: StoreError::InUse }
            }
            TryLockError::Error(error) => at(dir)(error),
        })?;
        Ok(Self {
            keys: dir.join("cluster.keys"),
            store: dir.join("store.redb"),
            images: dir.join("images"),
            agents: dir.join("agents"),
            audit: dir.join("audit"),
            mailboxes: dir.join("mailboxes.redb"),
            secrets_key: dir.join("secrets.key"),
            admin_conf: dir.join("admin.conf"),
            unfinished_restore: dir.join("restore.unfinished"),
            _lock: lock,
        })
    }

    pub(crate) fn locate_store(&self, secrets_key: Option<&Path>) -> Location {
        Location::new(&self.store, secrets_key.unwrap_or(&self.secrets_key))
    }

    /// Devices may depend on what is here.
    pub(crate) fn has_been_used(&self) -> bool {
        self.store.exists() || self.admin_conf.exists()
    }

    /// An empty store under the old keys would tell every device to stop its pods.
    pub(crate) fn check(&self) -> Result<(), StartError> {
        if self.unfinished_restore.exists() {
            Err(StartError::UnfinishedRestore)
        } else if self.admin_conf.exists() && !self.store.exists() {
            Err(self.store_error(StoreError::Damaged("the file is missing".into())))
        } else {
            Ok(())
        }
    }

    pub(crate) fn store_error(&self, source: StoreError) -> StartError {
        StartError::Store { path: self.store.clone(), source }
    }
}
