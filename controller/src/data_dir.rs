//! The names in a controller's data directory, and the lock on it.

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use skerry_io::files;

use crate::error::StartError;
use crate::images::Blobs;
use crate::store::{Location, SECRETS_KEY, SharedStore, StoreError, Term};

pub(crate) const KEYS: &str = "cluster.keys";
pub(crate) const IMAGES: &str = "images";
pub(crate) const AGENTS: &str = "agents";

/// The flags that say where a cluster is kept.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub dir: &'a Path,
    pub secrets_key: Option<&'a Path>,
    pub store: Option<&'a SharedStore>,
}

impl<'a> Place<'a> {
    pub fn at(dir: &'a Path) -> Self {
        Self { dir, secrets_key: None, store: None }
    }
}

pub(crate) struct DataDir {
    pub root: PathBuf,
    /// While this controller leads those that share a store.
    pub term: Option<Arc<Term>>,
    /// For errors: the store's file or its URL.
    pub store_name: PathBuf,
    /// There if the store is shared.
    pub shared_mark: PathBuf,
    pub keys: PathBuf,
    pub store: PathBuf,
    pub images: PathBuf,
    pub agents: PathBuf,
    pub audit: PathBuf,
    pub mailboxes: PathBuf,
    /// Unless the operator keeps it elsewhere.
    pub secrets_key: PathBuf,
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
            root: dir.to_owned(),
            term: None,
            store_name: dir.join("store.redb"),
            shared_mark: dir.join("store.shared"),
            keys: dir.join(KEYS),
            store: dir.join("store.redb"),
            images: dir.join(IMAGES),
            agents: dir.join(AGENTS),
            audit: dir.join("audit"),
            mailboxes: dir.join("mailboxes.redb"),
            secrets_key: dir.join(SECRETS_KEY),
            admin_conf: dir.join("admin.conf"),
            unfinished_restore: dir.join("restore.unfinished"),
            _lock: lock,
        })
    }

    pub(crate) fn locate_store(&self, secrets_key: Option<&Path>) -> Location {
        let mut location = Location::new(&self.store, secrets_key.unwrap_or(&self.secrets_key));
        location.shared = self.term.clone();
        location
    }

    pub(crate) fn open_images(&self) -> Result<Blobs, StartError> {
        Ok(Blobs::open(&self.images).map_err(at(&self.images))?.shared(self.term.as_ref(), IMAGES))
    }

    pub(crate) fn open_agents(&self) -> Result<Blobs, StartError> {
        Ok(Blobs::open_programs(&self.agents)
            .map_err(at(&self.agents))?
            .shared(self.term.as_ref(), AGENTS))
    }

    /// Devices may depend on what is here.
    pub(crate) fn has_been_used(&self) -> bool {
        self.store.exists() || self.admin_conf.exists() || self.shared_mark.exists()
    }

    /// An empty store under the old keys would tell every device to stop its pods.
    pub(crate) fn check(&self) -> Result<(), StartError> {
        if self.term.is_some() {
            Ok(())
        } else if self.shared_mark.exists() {
            Err(StartError::SharedStore)
        } else if self.unfinished_restore.exists() {
            Err(StartError::UnfinishedRestore)
        } else if self.admin_conf.exists() && !self.store.exists() {
            Err(self.store_error(StoreError::Damaged("the file is missing".into())))
        } else {
            Ok(())
        }
    }

    pub(crate) fn store_error(&self, source: StoreError) -> StartError {
        StartError::Store { path: self.store_name.clone(), source }
    }
}
