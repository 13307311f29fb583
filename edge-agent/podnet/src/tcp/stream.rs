//! One end of a virtual TCP connection.

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::limits::Slot;
use crate::pipe::End;
use crate::pod::Pod;
use crate::{NetError, TcpBinding};

/// What a stream keeps reserved while it lives.
pub(super) enum Owner {
    Client { _port: TcpBinding },
    Counted { _slot: Slot },
}

/// A connection. Dropping it closes it, with a reset if data is left unread.
///
/// Besides tokio's traits it has a readiness interface on `&self`, which moves buffers instead of
/// copying them. One task at a time may wait to read, and one to write.
pub struct TcpStream {
    end: End,
    pod: Arc<Pod>,
    local: SocketAddr,
    peer: SocketAddr,
    _owner: Owner,
}

impl TcpStream {
    pub(super) fn new(
        end: End,
        pod: Arc<Pod>,
        local: SocketAddr,
        peer: SocketAddr,
        owner: Owner,
    ) -> Result<Self, NetError> {
        let stream = Self { end, pod, local, peer, _owner: owner };
        stream.pod.sockets()?.streams.insert(stream.end.id(), stream.end.clone());
        Ok(stream)
    }

    pub fn local_addr(&self) -> SocketAddr {
        self.local
    }

    /// For a client, the address it dialled, even where that is a Service's.
    pub fn peer_addr(&self) -> SocketAddr {
        self.peer
    }

    /// How many bytes wait to be read. Zero is the end of the stream.
    pub fn poll_readable(&self, cx: &mut Context<'_>) -> Poll<Result<usize, NetError>> {
        self.end.poll_readable(cx)
    }

    /// Takes up to `most` of the bytes that wait.
    pub fn receive(&self, most: usize) -> Vec<u8> {
        self.end.take(most)
    }

    /// How many bytes [`send`](Self::send) may be given: at least one.
    pub fn poll_writable(&self, cx: &mut Context<'_>) -> Poll<Result<usize, NetError>> {
        self.end.poll_writable(cx)
    }

    /// Queues all of `bytes`. The caller keeps within what `poll_writable` last allowed.
    pub fn send(&self, bytes: Vec<u8>) -> Result<(), NetError> {
        self.end.put(bytes)
    }

    /// The peer reads what was sent and then the end of the stream. It can still send.
    pub fn shutdown_write(&self) {
        self.end.shutdown_write();
    }

    /// Drops what has arrived and what still does.
    pub fn shutdown_read(&self) {
        self.end.shutdown_read();
    }

    pub fn reset(&self) {
        self.end.reset();
    }
}

impl Drop for TcpStream {
    fn drop(&mut self) {
        self.end.close();
        if let Ok(mut sockets) = self.pod.sockets() {
            sockets.streams.remove(&self.end.id());
        }
    }
}

impl fmt::Debug for TcpStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TcpStream({} to {})", self.local, self.peer)
    }
}

impl AsyncRead for TcpStream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(self.poll_readable(cx))?;
        buf.put_slice(&self.receive(buf.remaining()));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for TcpStream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        let count = ready!(self.poll_writable(cx))?.min(buf.len());
        self.send(buf[..count].to_vec())?;
        Poll::Ready(Ok(count))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.shutdown_write();
        Poll::Ready(Ok(()))
    }
}
