//! A QUIC stream as a tunnel.

use std::io;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use quinn::{RecvStream, SendStream, VarInt};
use skerry_podnet::Tunnel;
use skerry_protocol::tunnel::Verdict;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

use super::line::Use;

pub(super) async fn read_verdict(
    mut tunnel: impl Tunnel + 'static,
) -> io::Result<Result<Box<dyn Tunnel>, Verdict>> {
    Ok(match Verdict::from(tunnel.read_u8().await?) {
        Verdict::Open => Ok(Box::new(tunnel)),
        refusal => Err(refusal),
    })
}

pub(super) struct Stream {
    send: SendStream,
    receive: RecvStream,
    is_shut_down: bool,
    _use: Use,
}

impl Stream {
    pub(super) fn new((send, receive): (SendStream, RecvStream), used: &Use) -> Self {
        used.store(true, Relaxed);
        Self { send, receive, is_shut_down: false, _use: used.clone() }
    }
}

impl Drop for Stream {
    /// quinn would finish the stream, and so pass off a part as the whole.
    fn drop(&mut self) {
        if !self.is_shut_down {
            let _ = self.send.reset(VarInt::from_u32(0));
        }
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        AsyncRead::poll_read(Pin::new(&mut self.receive), cx, buf)
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        AsyncWrite::poll_write(Pin::new(&mut self.send), cx, buf)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.is_shut_down = true;
        Poll::Ready(Ok(self.send.finish()?))
    }
}
