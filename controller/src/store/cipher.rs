//! Encrypts the rows that hold Secrets, and keeps the key to them in a file of its own.
//!
//! An encrypted row is a format byte, a random nonce, and ChaCha20-Poly1305 of the object. Its name
//! is the associated data, so a Secret that is copied to another row does not open there. Nonces
//! are random, not counted, so that whoever shares the key needs to share nothing else.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use skerry_io::files;
use skerry_protocol::keys;
use tempfile::NamedTempFile;

use super::StoreError;
use crate::key_file::read_text;

/// Holds nothing, encrypted. It tells a wrong key from a damaged Secret, and does so at the start.
pub(super) const PROOF_ROW: &str = "_cipher";
const SECRET_ROWS: &str = "secrets/";
const ROW_FORMAT: u8 = 1;
/// The key file is one line: this, and the key in base64.
const KEY_FORMAT: &str = "skerry-secrets-key-1:";

/// The default has no key and changes nothing, as a store of format 1 needs.
#[derive(Clone, Default)]
pub(super) struct Cipher(Option<Arc<LessSafeKey>>);

impl Cipher {
    /// `None` if there is no such file.
    pub(super) fn read(path: &Path) -> Result<Option<Self>, StoreError> {
        let text = match read_text(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            text => {
                text.map_err(|error| StoreError::key(path, format!("cannot be read ({error})")))?
            }
        };
        let key = text.trim().strip_prefix(KEY_FORMAT).and_then(|key| STANDARD.decode(key).ok());
        let key = key.and_then(|key| UnboundKey::new(&CHACHA20_POLY1305, &key).ok());
        let key = key.ok_or_else(|| StoreError::key(path, "is damaged, or is some other file"))?;
        Ok(Some(Self(Some(Arc::new(LessSafeKey::new(key))))))
    }

    /// Never replaces a key, nor a link to one that is away, since some store may depend on it.
    pub(super) fn read_or_create(path: &Path) -> Result<Self, StoreError> {
        if Self::read(path)?.is_none() {
            create_key(path).map_err(|error| match error.into() {
                full @ StoreError::Full(_) => full,
                other => StoreError::NewKey { path: path.to_owned(), why: other.to_string() },
            })?;
        }
        // One that was found may have been written a moment ago. A read-only place refuses this.
        let _ = File::open(path).and_then(|file| file.sync_all()).and(files::sync_parent(path));
        Self::read(path)?.ok_or_else(|| StoreError::key(path, "is missing"))
    }

    fn key_for(&self, row: &str) -> Option<&LessSafeKey> {
        self.0.as_deref().filter(|_| row.starts_with(SECRET_ROWS) || row == PROOF_ROW)
    }

    /// The row as it is stored.
    pub(super) fn seal(&self, row: &str, bytes: Bytes) -> Result<Bytes, StoreError> {
        let Some(key) = self.key_for(row) else { return Ok(bytes) };
        let (nonce, mut body) = (keys::random().map_err(io::Error::other)?, bytes.to_vec());
        key.seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::from(row),
            &mut body,
        )
        .map_err(|_| StoreError::Io(format!("{row} cannot be encrypted")))?;
        Ok([&[ROW_FORMAT][..], &nonce, &body].concat().into())
    }

    pub(super) fn open<'a>(&self, row: &str, bytes: &'a [u8]) -> Result<Cow<'a, [u8]>, StoreError> {
        let Some(key) = self.key_for(row) else { return Ok(bytes.into()) };
        let opened = || {
            let (nonce, body) =
                bytes.strip_prefix(&[ROW_FORMAT])?.split_first_chunk::<NONCE_LEN>()?;
            let (nonce, mut body) = (Nonce::assume_unique_for_key(*nonce), body.to_vec());
            let length = key.open_in_place(nonce, Aad::from(row), &mut body).ok()?.len();
            body.truncate(length);
            Some(body.into())
        };
        opened().ok_or_else(|| StoreError::Damaged(format!("{row} cannot be decrypted")))
    }
}

/// With mode 0600.
fn create_key(path: &Path) -> io::Result<()> {
    let key: [u8; 32] = keys::random().map_err(io::Error::other)?;
    let path = std::path::absolute(path)?;
    let mut file =
        NamedTempFile::with_prefix_in(files::SCRATCH_PREFIX, path.parent().unwrap_or(&path))?;
    writeln!(file, "{KEY_FORMAT}{}", STANDARD.encode(key))?;
    file.as_file().sync_all()?;
    file.persist_noclobber(&path)?;
    files::sync_parent(&path)
}
