//! The body of a reply, as a thread that may block writes it.

use std::io::{self, Write};

use bytes::Bytes;
use skerry_io::Piece;
use tokio::sync::mpsc;

pub(crate) const PIECE_BYTES: usize = 64 << 10;

pub(crate) struct Pieces<'a>(pub &'a mpsc::Sender<Piece>);

impl Write for Pieces<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = &bytes[..bytes.len().min(PIECE_BYTES)];
        let sent = self.0.blocking_send(Ok(Bytes::copy_from_slice(piece)));
        sent.map(|()| piece.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
