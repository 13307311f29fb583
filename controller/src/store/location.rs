//! A store's file and the file of its key: opening them, and writing a whole store anew.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use redb::backends::FileBackend;

use super::cipher::{Cipher, PROOF_ROW};
use super::disk::{CLEAR_FORMAT, Disk, Draft};
use super::{Link, Mark, Store, StoreError, Term, before, replica};

/// Rows are committed in groups of this size, which bounds the memory that a new store takes.
pub(super) const BATCH_BYTES: usize = 4 << 20;
/// Its name in a data directory, and in a shared store.
pub(crate) const SECRETS_KEY: &str = "secrets.key";

pub(crate) struct Location {
    pub path: PathBuf,
    key_file: PathBuf,
    /// Kept, since the key may have come from a drive that is gone when the store is opened again.
    cipher: OnceLock<Cipher>,
    /// With it, the rows are in PostgreSQL, and `path` only says where their copy goes.
    pub shared: Option<Arc<Term>>,
}

impl Location {
    pub(crate) fn new(path: &Path, key_file: &Path) -> Self {
        Self {
            path: path.to_owned(),
            key_file: key_file.to_owned(),
            cipher: OnceLock::new(),
            shared: None,
        }
    }

    fn dir(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// For a store that has no key yet. One that the operator keeps elsewhere stays out of the database.
    fn new_cipher(&self) -> Result<Cipher, StoreError> {
        let cipher = Cipher::read_or_create(&self.key_file)?;
        if let Some(term) =
            self.shared.as_ref().filter(|_| self.key_file == self.dir().join(SECRETS_KEY))
        {
            term.put_file(SECRETS_KEY, &std::fs::read(&self.key_file)?)?;
        }
        Ok(cipher)
    }

    /// Makes the store and its key if there has never been either, and encrypts a store that is not.
    pub(crate) fn open(&self) -> Result<Store, StoreError> {
        let mut disk = match &self.shared {
            Some(term) => replica::copy(term, self.dir())?.move_on()?,
            None => Disk::open(&self.path)?,
        };
        if disk.format == CLEAR_FORMAT {
            drop(disk);
            before::take(&self.path, &Cipher::read_or_create(&self.key_file)?)?;
            self.encrypt(Disk::open(&self.path)?)?;
            disk = Disk::open(&self.path)?;
        } else if disk.get(PROOF_ROW)?.is_none() {
            let proof = self.new_cipher()?.seal(PROOF_ROW, Bytes::new())?;
            disk.commit(&[(PROOF_ROW.to_owned(), Some(proof))].into(), disk.revision)?;
        }
        self.unlock(disk)
    }

    /// Needs no free space, and so takes a store that is not encrypted as it is.
    pub(crate) fn open_for_reading(&self) -> Result<Store, StoreError> {
        self.unlock(match &self.shared {
            Some(term) => replica::copy(term, self.dir())?,
            None => Disk::open_for_reading(&self.path)?,
        })
    }

    fn unlock(&self, disk: Disk) -> Result<Store, StoreError> {
        let Some(proof) = disk.get(PROOF_ROW)? else { return Ok(Store::new(disk)) };
        let cipher = self.cipher_for(&proof)?;
        Ok(Store { cipher: self.cipher.get_or_init(|| cipher).clone(), ..Store::new(disk) })
    }

    /// For a standby: whether it has the key to that store.
    pub(crate) fn check_key(&self, link: &Link) -> Result<(), StoreError> {
        link.row(PROOF_ROW)?.map_or(Ok(()), |proof| self.cipher_for(&proof).map(drop))
    }

    fn cipher_for(&self, proof: &[u8]) -> Result<Cipher, StoreError> {
        let refuse = |why| StoreError::key(&self.key_file, why);
        let cipher = match self.cipher.get() {
            Some(cipher) => cipher.clone(),
            None => Cipher::read(&self.key_file)?.ok_or_else(|| refuse("is missing"))?,
        };
        cipher.open(PROOF_ROW, proof).map_err(|_| refuse("is not the one that this store has"))?;
        Ok(cipher)
    }

    /// Into a new file, since the free pages of the old one hold Secrets too. The key is durable
    /// before the new file gets its name, and until then the old one is whole.
    fn encrypt(&self, old: Disk) -> Result<(), StoreError> {
        // Otherwise a link would be replaced, and the file behind it stay as it is.
        let real = Self::new(&self.path.canonicalize()?, &self.key_file);
        let mut new = real.anew(old.epoch, old.revision)?;
        new.draft.disk.commits = old.commits;
        let mut copied = Ok(());
        old.snapshot()?.scan("", None, |row, bytes| {
            copied = new.put(row.to_owned(), Bytes::copy_from_slice(bytes));
            if copied.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        copied?;
        new.finish()?;
        tracing::info!("the store's Secrets are now encrypted, with {}", self.key_file.display());
        Ok(())
    }

    /// Puts the snapshot from before the last migration in the store's place, with these rows added and
    /// an epoch above the present one. Returns where the present store then is.
    pub(crate) fn go_back(
        &self,
        next_epoch: impl FnOnce(u64) -> u64,
        rows: &BTreeMap<String, Option<Bytes>>,
    ) -> Result<PathBuf, StoreError> {
        let cipher = Cipher::read(&self.key_file)?;
        let cipher = cipher.ok_or_else(|| StoreError::key(&self.key_file, "is missing"))?;
        let earlier = before::unpack(&self.path, &cipher)?;
        let mut disk = Disk::on(FileBackend::new(earlier.reopen()?))?;
        disk.epoch = next_epoch(Mark::beside(&self.path).map_or(0, |it| it.epoch).max(disk.epoch));
        disk.commit(rows, disk.revision)?;
        let (real, epoch) = (self.path.canonicalize().unwrap_or(self.path.clone()), disk.epoch);
        drop(disk);
        // A second name, so that there is a store at every moment.
        let aside = real.with_extension(format!("upgraded-{epoch}"));
        if real.exists() {
            std::fs::hard_link(&real, &aside)?;
        }
        skerry_io::files::persist(earlier, &real)?;
        Ok(aside)
    }

    /// A store that takes this one's place when it is finished.
    pub(crate) fn anew(&self, epoch: u64, revision: u64) -> Result<NewStore, StoreError> {
        let mut draft = match &self.shared {
            Some(term) => Draft::shared(term, self.dir())?,
            None => Draft::new(&self.path)?,
        };
        let cipher = self.new_cipher()?;
        (draft.disk.epoch, draft.disk.revision) = (epoch, revision);
        let mut new = NewStore { draft, cipher, batch: BTreeMap::new(), bytes: 0 };
        new.put(PROOF_ROW.to_owned(), Bytes::new())?;
        // A database with a commit and no keys is known for an unfinished restore.
        if self.shared.is_some() {
            new.commit()?;
        }
        Ok(new)
    }
}

pub(crate) struct NewStore {
    draft: Draft,
    cipher: Cipher,
    batch: BTreeMap<String, Option<Bytes>>,
    bytes: usize,
}

impl NewStore {
    pub(crate) fn put(&mut self, row: String, bytes: Bytes) -> Result<(), StoreError> {
        let bytes = self.cipher.seal(&row, bytes)?;
        self.bytes += row.len() + bytes.len();
        self.batch.insert(row, Some(bytes));
        if self.bytes >= BATCH_BYTES { self.commit() } else { Ok(()) }
    }

    pub(crate) fn finish(mut self) -> Result<(), StoreError> {
        self.commit()?;
        self.draft.finish()
    }

    fn commit(&mut self) -> Result<(), StoreError> {
        self.bytes = 0;
        let disk = &mut self.draft.disk;
        disk.commit(&std::mem::take(&mut self.batch), disk.revision)
    }
}

#[cfg(test)]
mod tests;
