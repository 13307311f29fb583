//! Lines in a few files of bounded size: `NAME`, and before it `NAME.1` and so on.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;

use skerry_io::files;

/// Making room drops one of them, and so this share of the log.
const FILES: u64 = 4;

pub(super) struct Log {
    path: PathBuf,
    file_bytes: u64,
    /// With its length. Opened anew after an error, since that may have left half a line.
    newest: Option<(File, u64)>,
    failing: bool,
    /// Lines that were not written since the last that was.
    pub omitted: u64,
}

impl Log {
    pub(super) fn new(path: PathBuf, bytes: u64) -> Self {
        Self { path, file_bytes: bytes / FILES, newest: None, failing: false, omitted: 0 }
    }

    /// A failure stops no request, or a full disk could not be cleared through the API.
    pub(super) fn append(&mut self, line: &[u8]) {
        let written = self.write(line);
        if let (Err(error), false) = (&written, self.failing) {
            tracing::error!("cannot write the audit log {}: {error}", self.path.display());
        }
        self.failing = written.is_err();
        self.omitted = if self.failing { self.omitted + 1 } else { 0 };
    }

    fn write(&mut self, line: &[u8]) -> io::Result<()> {
        let (mut file, mut length) = self.newest.take().map_or_else(|| self.open(), Ok)?;
        if length > 0 && length + line.len() as u64 > self.file_bytes {
            for age in (1..FILES).rev() {
                unless_missing(fs::rename(self.aged(age - 1), self.aged(age)))?;
            }
            (file, length) = self.open()?;
        }
        file.write_all(line)?;
        self.newest = Some((file, length + line.len() as u64));
        Ok(())
    }

    fn open(&self) -> io::Result<(File, u64)> {
        self.path.parent().map(files::create_private_dir).transpose()?;
        let mut file =
            File::options().read(true).append(true).create(true).mode(0o600).open(&self.path)?;
        let (length, mut last) = (file.metadata()?.len(), [b'\n']);
        file.read_at(&mut last, length.saturating_sub(1))?;
        if last == [b'\n'] {
            return Ok((file, length));
        }
        file.write_all(b"\n")?;
        Ok((file, length + 1))
    }

    fn aged(&self, age: u64) -> PathBuf {
        if age == 0 { self.path.clone() } else { self.path.with_added_extension(age.to_string()) }
    }

    /// All of it as it is now, oldest first, whatever is written or dropped while it is read.
    pub(super) fn content(&self) -> io::Result<Box<dyn Read + Send>> {
        let mut content: Box<dyn Read + Send> = Box::new(io::empty());
        for age in (0..FILES).rev() {
            if let Some(file) = unless_missing(File::open(self.aged(age)))? {
                let length = file.metadata()?.len();
                content = Box::new(content.chain(file.take(length)).chain(&b"\n"[..]));
            }
        }
        Ok(content)
    }
}

fn unless_missing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}
