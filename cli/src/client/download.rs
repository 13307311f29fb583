//! A stream from the controller that goes into a file.

use std::io::{self, Read};
use std::path::Path;

use anyhow::{Result, ensure};
use bytes::Bytes;
use skerry_io::Piece;
use tokio::sync::mpsc;

/// For a thread that may block.
pub(super) struct Download {
    pieces: mpsc::Receiver<Piece>,
    rest: Bytes,
}

impl Download {
    pub(super) fn of(pieces: mpsc::Receiver<Piece>) -> Self {
        Self { pieces, rest: Bytes::new() }
    }
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.rest.is_empty() {
            let Some(piece) = self.pieces.blocking_recv() else { return Ok(0) };
            self.rest = piece.map_err(io::Error::other)?;
        }
        self.rest.split_to(self.rest.len().min(buffer.len())).as_ref().read(buffer)
    }
}

/// The finished file is renamed into place, which would replace a device or a pipe.
pub(super) fn ensure_replaceable(file: &Path, other_way: &str) -> Result<()> {
    let is_free = file.metadata().ok().is_none_or(|existing| existing.is_file());
    ensure!(is_free, "{} is not a regular file; name one{other_way}", file.display());
    Ok(())
}
