//! Why the store cannot be used.

use std::cell::Cell;
use std::io::ErrorKind;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::Once;

use super::disk::FORMAT;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("another controller is using it")]
    InUse,
    #[error(
        "it has format {0}, and this release reads format {FORMAT}; run the release that wrote it, or a later one"
    )]
    Format(u64),
    #[error(
        "it is damaged ({0}). Devices keep running their pods. To bring back your last backup, run \
         `skerry restore FILE --data-dir DIR` on this directory, which sets the damaged store aside"
    )]
    Damaged(String),
    #[error(
        "the key to its Secrets, {}, {why}; put the right file there or name it with \
         --secrets-key, or else run `skerry restore FILE` on an empty directory",
        path.display()
    )]
    Key { path: PathBuf, why: String },
    #[error("the key to its Secrets cannot be written to {}: {why}", path.display())]
    NewKey { path: PathBuf, why: String },
    #[error("its disk is full ({0}), so nothing can be changed until some space is freed")]
    Full(String),
    #[error("this controller no longer leads")]
    Deposed,
    /// By PostgreSQL, until a person acts.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Io(String),
}

impl StoreError {
    pub(super) fn key(path: &Path, why: impl Into<String>) -> Self {
        Self::Key { path: path.to_owned(), why: why.into() }
    }

    /// The disk failed, which says nothing against what is on it.
    pub(crate) fn may_pass(&self) -> bool {
        matches!(self, Self::Full(_) | Self::Io(_) | Self::Deposed)
    }
}

impl<E: Into<redb::Error>> From<E> for StoreError {
    fn from(error: E) -> Self {
        match error.into() {
            redb::Error::DatabaseAlreadyOpen => Self::InUse,
            redb::Error::Corrupted(why) => Self::Damaged(why),
            error @ redb::Error::UpgradeRequired(_) => Self::Damaged(error.to_string()),
            redb::Error::Io(error) => match error.kind() {
                ErrorKind::InvalidData | ErrorKind::UnexpectedEof => {
                    Self::Damaged(error.to_string())
                }
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
                    Self::Full(error.to_string())
                }
                _ => Self::Io(error.to_string()),
            },
            other => Self::Io(other.to_string()),
        }
    }
}

/// redb can panic on a damaged header, which no checksum covers. That is reported as damage, and
/// kept off the terminal.
pub(super) fn without_panic<T>(
    open: impl FnOnce() -> Result<T, StoreError>,
) -> Result<T, StoreError> {
    thread_local!(static EXPECTED: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !EXPECTED.get() {
                usual(info);
            }
        }));
    });
    EXPECTED.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(open));
    EXPECTED.set(false);
    outcome.unwrap_or_else(|_| Err(StoreError::Damaged("its structure makes no sense".into())))
}
