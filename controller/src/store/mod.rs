//! Objects as JSON under one rising revision. Writes gather in memory, where they can be read and
//! undone, until a commit makes the whole group durable with one sync.
//!
//! Rows that start with `_` are the controller's own records, which the API does not show.
//! Secrets are encrypted here, on their way to the [`Disk`], which knows nothing of that.

pub(crate) mod before;
mod cipher;
mod disk;
mod error;
mod everything;
mod key;
mod location;
mod mark;
mod postgres;
mod replica;

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::ControlFlow;

use bytes::Bytes;
use serde_json::Value;
use skerry_objects::Status;
use skerry_protocol::Version;

use cipher::{Cipher, PROOF_ROW};
pub(crate) use disk::Disk;
pub use error::StoreError;
pub(crate) use key::Key;
pub(crate) use location::{Location, NewStore, SECRETS_KEY};
pub(crate) use mark::Mark;
pub(crate) use postgres::{Link, Term};
pub use postgres::{SharedStore, StoreUrl, StoreUrlError};

use crate::json::{Json, to_bytes};

/// One write to an object, as watches see it.
#[derive(Debug, Clone)]
pub(crate) struct Change {
    pub key: Key,
    pub revision: u64,
    pub before: Option<Bytes>,
    pub after: Option<Bytes>,
}

pub(crate) struct Store {
    disk: Disk,
    cipher: Cipher,
    revision: u64,
    pending: BTreeMap<String, Option<Bytes>>,
    /// What `pending` held before each write.
    undo: Vec<(String, Option<Option<Bytes>>)>,
    changes: Vec<Change>,
    /// A failed read fails the next commit too, so nothing decided without it takes effect.
    failure: RefCell<Option<StoreError>>,
}

pub(crate) struct Savepoint {
    revision: u64,
    undo: usize,
    changes: usize,
}

impl Store {
    /// One that encrypts nothing. A controller gets its store from a [`Location`].
    pub(crate) fn new(disk: Disk) -> Self {
        let revision = disk.revision;
        Self {
            disk,
            cipher: Cipher::default(),
            revision,
            pending: BTreeMap::new(),
            undo: Vec::new(),
            changes: Vec::new(),
            failure: RefCell::new(None),
        }
    }

    pub(crate) fn revision(&self) -> u64 {
        self.revision
    }

    /// The version of a document that is derived from the store as it is now.
    pub(crate) fn version(&self) -> Version {
        Version { epoch: self.disk.epoch, generation: self.revision }
    }

    pub(crate) fn row(&self, row: &str) -> Result<Option<Bytes>, Status> {
        match self.pending.get(row) {
            Some(bytes) => Ok(bytes.clone()),
            None => self.committed(row).map_err(|error| self.fail(error)),
        }
    }

    fn committed(&self, row: &str) -> Result<Option<Bytes>, StoreError> {
        let Some(stored) = self.disk.get(row)? else { return Ok(None) };
        Ok(Some(match self.cipher.open(row, &stored)? {
            Cow::Owned(opened) => opened.into(),
            Cow::Borrowed(_) => stored.clone(),
        }))
    }

    pub(crate) fn set_row(&mut self, row: String, bytes: Option<Bytes>) {
        let before = self.pending.insert(row.clone(), bytes);
        self.undo.push((row, before));
    }

    pub(crate) fn get(&self, key: &Key) -> Result<Option<Value>, Status> {
        self.row(&key.row())?.map(|bytes| self.parse(&bytes)).transpose()
    }

    pub(crate) fn require(&self, key: &Key) -> Result<Value, Status> {
        self.get(key)?.ok_or_else(|| Status::not_found(key.kind, &key.name))
    }

    pub(crate) fn parse(&self, bytes: &[u8]) -> Result<Value, Status> {
        serde_json::from_slice(bytes)
            .map_err(|error| self.fail(StoreError::Damaged(error.to_string())))
    }

    /// Sets the object's resource version and writes it, unless it is what is stored already.
    pub(crate) fn put(&mut self, key: &Key, object: &mut Value) -> Result<(), Status> {
        let before = self.row(&key.row())?;
        if before.as_ref().is_none_or(|before| *before != to_bytes(object)) {
            object["metadata"].set("resourceVersion", (self.revision + 1).to_string().into());
            self.record(key, before, Some(to_bytes(object)));
        }
        Ok(())
    }

    pub(crate) fn remove(&mut self, key: &Key) -> Result<(), Status> {
        if let Some(before) = self.row(&key.row())? {
            self.record(key, Some(before), None);
        }
        Ok(())
    }

    fn record(&mut self, key: &Key, before: Option<Bytes>, after: Option<Bytes>) {
        self.revision += 1;
        self.set_row(key.row(), after.clone());
        self.changes.push(Change { key: key.clone(), revision: self.revision, before, after });
    }

    /// Sees only what is committed.
    pub(crate) fn scan(
        &self,
        prefix: &str,
        after: Option<&str>,
        visit: impl FnMut(&str, &[u8]) -> ControlFlow<()>,
    ) -> Result<(), Status> {
        self.snapshot()?.scan(prefix, after, visit).map_err(|error| self.fail(error))
    }

    /// Of what is committed.
    pub(crate) fn snapshot(&self) -> Result<Snapshot, Status> {
        let rows = self.disk.snapshot().map_err(|error| self.fail(error))?;
        let (epoch, revision) = (self.disk.epoch, self.disk.revision);
        Ok(Snapshot { rows, cipher: self.cipher.clone(), epoch, revision })
    }

    /// The changes since the last commit.
    pub(crate) fn changes(&self) -> &[Change] {
        &self.changes
    }

    pub(crate) fn savepoint(&self) -> Savepoint {
        Savepoint { revision: self.revision, undo: self.undo.len(), changes: self.changes.len() }
    }

    pub(crate) fn roll_back(&mut self, to: Savepoint) {
        for (row, before) in self.undo.drain(to.undo..).rev() {
            match before {
                Some(bytes) => self.pending.insert(row, bytes),
                None => self.pending.remove(&row),
            };
        }
        self.changes.truncate(to.changes);
        self.revision = to.revision;
    }

    /// After an error the store must be opened again.
    pub(crate) fn commit(&mut self) -> Result<Vec<Change>, StoreError> {
        if let Some(error) = self.failure.take() {
            return Err(error);
        }
        if !self.pending.is_empty() {
            let mut writes = std::mem::take(&mut self.pending);
            for (row, bytes) in &mut writes {
                *bytes = bytes.take().map(|bytes| self.cipher.seal(row, bytes)).transpose()?;
            }
            self.disk.commit(&writes, self.revision)?;
        }
        self.undo = Vec::new();
        Ok(std::mem::take(&mut self.changes))
    }

    fn fail(&self, error: StoreError) -> Status {
        let status = unavailable(&error);
        self.failure.replace(Some(error));
        status
    }
}

/// The store as of one commit. Any thread may read it while later commits go on.
pub(crate) struct Snapshot {
    rows: disk::Snapshot,
    cipher: Cipher,
    pub epoch: u64,
    pub revision: u64,
}

impl Snapshot {
    /// Visits the rows that start with `prefix` in order, from the one after `after`, decrypted.
    pub(crate) fn scan(
        &self,
        prefix: &str,
        after: Option<&str>,
        mut visit: impl FnMut(&str, &[u8]) -> ControlFlow<()>,
    ) -> Result<(), StoreError> {
        let mut outcome = Ok(());
        self.rows.scan(prefix, after, |row, bytes| match self.cipher.open(row, bytes) {
            // It belongs to this store's key, and must not travel with the rest.
            _ if row == PROOF_ROW => ControlFlow::Continue(()),
            Ok(bytes) => visit(row, &bytes),
            Err(error) => {
                outcome = Err(error);
                ControlFlow::Break(())
            }
        })?;
        outcome
    }
}

pub(crate) fn unavailable(error: &StoreError) -> Status {
    Status::new(503, "ServiceUnavailable", format!("the controller cannot use its store: {error}"))
}
