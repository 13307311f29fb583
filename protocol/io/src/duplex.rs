//! Two streams of a session, one each way, as one connection.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, PollSender};

use crate::Piece;

/// The most that one write takes, which bounds what waits in the channel.
const PIECE_BYTES: usize = 16 << 10;
/// For the last bytes of an end that has left to be passed on.
const LINGER: Duration = Duration::from_secs(60);

/// Shutting it down ends the outgoing stream well. Dropping it before that is a reset.
#[derive(Debug)]
pub struct Duplex {
    input: mpsc::Receiver<Piece>,
    unread: Bytes,
    /// `None` once shut down. The permit keeps room for the error of a reset.
    output: Option<(PollSender<Piece>, mpsc::OwnedPermit<Piece>)>,
    /// The other end has stopped reading, before this one was shut down.
    pub(crate) deserted: CancellationToken,
}

impl Duplex {
    /// Also returns where its input is to be put, and where its output appears.
    pub(crate) fn new() -> (Self, mpsc::Sender<Piece>, mpsc::Receiver<Piece>) {
        let ((sink, input), (output, source)) = (mpsc::channel(1), mpsc::channel(3));
        let last = output.clone().try_reserve_owned().ok();
        let output = last.map(|last| (PollSender::new(output), last));
        (
            Self { input, unread: Bytes::new(), output, deserted: CancellationToken::new() },
            sink,
            source,
        )
    }

    /// Resets it. The other end's read fails with `why`.
    pub fn abort(&mut self, why: impl ToString) {
        if let Some((_, last)) = self.output.take() {
            last.send(Err(why.to_string()));
        }
    }

    /// Resolves once the other end has stopped reading, which is all that shows of its leaving after
    /// it has shut its own side down.
    pub fn deserted(&self) -> impl Future<Output = ()> + use<> {
        self.deserted.clone().cancelled_owned()
    }

    /// Copies both ways until both have ended. A failure resets this connection with its cause.
    pub async fn splice(
        &mut self,
        other: &mut (impl AsyncRead + AsyncWrite + Unpin),
    ) -> io::Result<()> {
        // Otherwise only a write would show that, and a hung server never writes.
        let deserted = self.deserted();
        let left = async {
            deserted.await;
            tokio::time::sleep(LINGER).await;
        };
        let copied = tokio::select! {
            copied = tokio::io::copy_bidirectional(self, other) => copied,
            () = left => Err(io::ErrorKind::BrokenPipe.into()),
        };
        copied.map(drop).inspect_err(|error| self.abort(error))
    }
}

impl Drop for Duplex {
    fn drop(&mut self) {
        self.abort("the connection was reset");
    }
}

impl AsyncRead for Duplex {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        while self.unread.is_empty() {
            match ready!(self.input.poll_recv(cx)) {
                Some(Ok(bytes)) => self.unread = bytes,
                Some(Err(why)) => {
                    return Poll::Ready(Err(io::Error::new(io::ErrorKind::ConnectionReset, why)));
                }
                None => return Poll::Ready(Ok(())),
            }
        }
        let count = self.unread.len().min(buf.remaining());
        buf.put_slice(&self.unread[..count]);
        self.unread.advance(count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Duplex {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        let broken = || io::Error::from(io::ErrorKind::BrokenPipe);
        let (output, _) = self.output.as_mut().ok_or_else(broken)?;
        ready!(output.poll_reserve(cx)).map_err(|_| broken())?;
        let piece = &buf[..buf.len().min(PIECE_BYTES)];
        output.send_item(Ok(Bytes::copy_from_slice(piece))).map_err(|_| broken())?;
        Poll::Ready(Ok(piece.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.output = None;
        Poll::Ready(Ok(()))
    }
}

/// Writes one record of a [`skerry_protocol::tunnel`].
pub async fn write_record(to: &mut (impl AsyncWrite + Unpin), record: &[u8]) -> io::Result<()> {
    let length = u16::try_from(record.len()).map_err(|_| io::ErrorKind::InvalidInput)?;
    to.write_all(&[&length.to_be_bytes(), record].concat()).await
}

/// `None` when the stream ends between records. Dropping the future loses a part of one.
pub async fn read_record(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Option<Bytes>> {
    let mut high = [0];
    if from.read(&mut high).await? == 0 {
        return Ok(None);
    }
    let mut record = vec![0; u16::from_be_bytes([high[0], from.read_u8().await?]).into()];
    from.read_exact(&mut record).await?;
    Ok(Some(record.into()))
}
