//! Backups: one file with the keys, every row of the store and the images that those need.
//! `docs/backup.md` describes their use and their format.

mod format;
mod preview;
mod restore;
mod take;

use std::io::{self, BufReader, Read, Seek};
use std::path::Path;

pub use format::{BackupError, Summary};
pub(crate) use preview::preview;
pub use preview::{NodePreview, Outlook};
pub use restore::{RestoreError, Restored, downgrade, is_held, restore, resume};
pub(crate) use take::{Backups, take};

/// Reads a backup to its end, and succeeds only if all of it is there and intact.
pub fn verify(backup: impl Read) -> Result<Summary, BackupError> {
    format::read(BufReader::new(backup), |_| Ok::<_, BackupError>(())).map(|(summary, _)| summary)
}

/// Writes a backup that only its owner can read. `path` changes only once the file has been verified.
pub fn save(mut backup: impl Read, path: &Path) -> Result<Summary, BackupError> {
    let dir = path.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut file = tempfile::NamedTempFile::with_prefix_in(".skerry-backup-", dir)?;
    io::copy(&mut backup, file.as_file_mut())?;
    file.rewind()?;
    let summary = verify(&file)?;
    skerry_io::files::persist(file, path)?;
    Ok(summary)
}

#[cfg(test)]
mod tests;
