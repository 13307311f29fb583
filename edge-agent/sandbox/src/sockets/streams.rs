//! A TCP connection as a pair of `wasi:io` streams.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use bytes::Bytes;
use skerry_podnet::{NetError, TcpStream};
use wasmtime_wasi::p2::{InputStream, OutputStream, Pollable, StreamError, StreamResult};

use super::no_wait;

/// A stream reports its failure once, and is closed from then on.
fn failure(failed: &mut bool, error: NetError) -> StreamError {
    if std::mem::replace(failed, true) || error == NetError::BrokenPipe {
        StreamError::Closed
    } else {
        StreamError::LastOperationFailed(error.into())
    }
}

pub(super) struct Reader {
    stream: Arc<TcpStream>,
    failed: bool,
}

impl Reader {
    pub(super) fn new(stream: Arc<TcpStream>) -> Self {
        Self { stream, failed: false }
    }
}

#[async_trait::async_trait]
impl Pollable for Reader {
    async fn ready(&mut self) {
        poll_fn(|cx| self.stream.poll_readable(cx).map(drop)).await;
    }
}

impl InputStream for Reader {
    fn read(&mut self, size: usize) -> StreamResult<Bytes> {
        match self.stream.poll_readable(&mut no_wait()) {
            Poll::Pending => Ok(Bytes::new()),
            Poll::Ready(Ok(0)) => Err(StreamError::Closed),
            Poll::Ready(Ok(_)) => Ok(self.stream.receive(size).into()),
            Poll::Ready(Err(error)) => Err(failure(&mut self.failed, error)),
        }
    }
}

pub(super) struct Writer {
    stream: Arc<TcpStream>,
    /// What is left of the last `check-write`.
    permit: usize,
    failed: bool,
}

impl Writer {
    pub(super) fn new(stream: Arc<TcpStream>) -> Self {
        Self { stream, permit: 0, failed: false }
    }
}

#[async_trait::async_trait]
impl Pollable for Writer {
    async fn ready(&mut self) {
        poll_fn(|cx| self.stream.poll_writable(cx).map(drop)).await;
    }
}

#[async_trait::async_trait]
impl OutputStream for Writer {
    fn check_write(&mut self) -> StreamResult<usize> {
        self.permit = match self.stream.poll_writable(&mut no_wait()) {
            Poll::Pending => 0,
            Poll::Ready(room) => room.map_err(|error| failure(&mut self.failed, error))?,
        };
        Ok(self.permit)
    }

    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        let left = self.permit.checked_sub(bytes.len());
        self.permit =
            left.ok_or_else(|| StreamError::trap("wrote more than check-write allowed"))?;
        self.stream.send(bytes.into()).map_err(|error| failure(&mut self.failed, error))
    }

    /// What is written is already with the peer.
    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    /// Unlike the default, this does not go on to wait for room for a further write.
    async fn blocking_write_and_flush(&mut self, mut bytes: Bytes) -> StreamResult<()> {
        while !bytes.is_empty() {
            let count = self.write_ready().await?.min(bytes.len());
            self.write(bytes.split_to(count))?;
        }
        Ok(())
    }
}
