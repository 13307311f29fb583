//! A TCP connection as a pair of `wasi:io` streams.
//!
//! The pod network knows at once when a peer has gone. A real socket learns that only by writing,
//! and programs count on it: C's `send` is a write and then a flush, which must not fail because
//! the peer has read those bytes and closed. So only a write reports the peer's end.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Poll;

use bytes::Bytes;
use skerry_podnet::{NetError, TcpStream};
use wasmtime_wasi::p2::{InputStream, OutputStream, Pollable, StreamError, StreamResult};

use super::no_wait;

/// What may be written to a peer that has gone, and is dropped.
const LAST_WRITE: usize = 64 << 10;

/// What a socket and its two streams share.
pub(super) struct Connection {
    pub(super) stream: TcpStream,
    /// The output stream is closed, by a shutdown or after a failure.
    done_writing: AtomicBool,
    /// Either stream has told the guest of a failure.
    has_failed: AtomicBool,
}

impl Connection {
    pub(super) fn new(stream: TcpStream) -> Arc<Self> {
        Arc::new(Self { stream, done_writing: false.into(), has_failed: false.into() })
    }

    pub(super) fn shutdown_write(&self) {
        self.done_writing.store(true, Relaxed);
        self.stream.shutdown_write();
    }

    /// A failure is reported once, and both streams are closed from then on.
    fn failure(&self, error: NetError) -> StreamError {
        if self.has_failed.swap(true, Relaxed) || error == NetError::BrokenPipe {
            StreamError::Closed
        } else {
            StreamError::LastOperationFailed(error.into())
        }
    }
}

pub(super) struct Reader(pub(super) Arc<Connection>);

#[async_trait::async_trait]
impl Pollable for Reader {
    async fn ready(&mut self) {
        poll_fn(|cx| self.0.stream.poll_readable(cx).map(drop)).await;
    }
}

impl InputStream for Reader {
    fn read(&mut self, size: usize) -> StreamResult<Bytes> {
        match self.0.stream.poll_readable(&mut no_wait()) {
            Poll::Pending => Ok(Bytes::new()),
            Poll::Ready(Ok(0)) => Err(StreamError::Closed),
            Poll::Ready(Ok(_)) => Ok(self.0.stream.receive(size).into()),
            Poll::Ready(Err(error)) => Err(self.0.failure(error)),
        }
    }
}

pub(super) struct Writer {
    connection: Arc<Connection>,
    /// What is left of the last `check-write`.
    permit: usize,
    /// It has had its one write after the peer closed.
    has_overrun: bool,
}

impl Writer {
    pub(super) fn new(connection: Arc<Connection>) -> Self {
        Self { connection, permit: 0, has_overrun: false }
    }

    fn check_open(&self) -> StreamResult<()> {
        if self.connection.done_writing.load(Relaxed) { Err(StreamError::Closed) } else { Ok(()) }
    }
}

#[async_trait::async_trait]
impl Pollable for Writer {
    async fn ready(&mut self) {
        poll_fn(|cx| self.connection.stream.poll_writable(cx).map(drop)).await;
    }
}

#[async_trait::async_trait]
impl OutputStream for Writer {
    fn check_write(&mut self) -> StreamResult<usize> {
        self.check_open()?;
        self.permit = match self.connection.stream.poll_writable(&mut no_wait()) {
            Poll::Pending => 0,
            Poll::Ready(room) => room.unwrap_or(LAST_WRITE),
        };
        Ok(self.permit)
    }

    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.check_open()?;
        let left = self.permit.checked_sub(bytes.len());
        self.permit =
            left.ok_or_else(|| StreamError::trap("wrote more than check-write allowed"))?;
        if bytes.is_empty() {
            return Ok(());
        }
        match self.connection.stream.send(bytes.into()) {
            Ok(()) => Ok(()),
            Err(NetError::BrokenPipe) if !std::mem::replace(&mut self.has_overrun, true) => Ok(()),
            Err(error) => {
                self.connection.done_writing.store(true, Relaxed);
                // A reset that follows the end of the peer's stream is only its close.
                match self.connection.stream.poll_readable(&mut no_wait()) {
                    Poll::Ready(Ok(0)) if error == NetError::Reset => Err(StreamError::Closed),
                    _ => Err(self.connection.failure(error)),
                }
            }
        }
    }

    /// What is written is already with the peer.
    fn flush(&mut self) -> StreamResult<()> {
        self.check_open()
    }

    /// Unlike the default, this does not go on to wait for room for a further write.
    async fn blocking_write_and_flush(&mut self, mut bytes: Bytes) -> StreamResult<()> {
        while !bytes.is_empty() {
            let count = self.write_ready().await?.min(bytes.len());
            self.write(bytes.split_to(count))?;
        }
        self.flush()
    }
}
