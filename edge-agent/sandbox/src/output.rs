//! A guest's standard output and error.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite};
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamError, StreamResult};

/// The most that an [`Output`] is given at once.
const MAX_WRITE: usize = 64 << 10;
/// What a guest that ignores `check-write` may print in one call, or while there is no room.
const MAX_OVERRUN: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// Receives what a container prints, and the backtraces of a handler's failed requests.
pub trait Output: Send + Sync + 'static {
    /// Takes up to 64 KiB of raw bytes, cut anywhere. It is called on a guest thread, on the
    /// container's CPU account, and must not block.
    fn write(&self, stream: Stream, bytes: &[u8]);

    /// While this is pending, the guest waits before it prints more.
    fn poll_room(&self, _: &mut Context<'_>) -> Poll<()> {
        Poll::Ready(())
    }

    /// The guest's standard input, where someone attends to it. Otherwise that is empty.
    fn take_input(&self) -> Option<Pin<Box<dyn AsyncRead + Send + Sync>>> {
        None
    }
}

#[derive(Clone)]
pub(crate) struct Pipe {
    output: Arc<dyn Output>,
    stream: Stream,
    /// Bytes printed since there was last room, through any clone.
    overrun: Arc<AtomicUsize>,
}

impl Pipe {
    pub(crate) fn new(output: Arc<dyn Output>, stream: Stream) -> Self {
        Self { output, stream, overrun: Arc::default() }
    }

    fn has_room(&self) -> bool {
        self.output.poll_room(&mut Context::from_waker(Waker::noop())).is_ready()
    }

    fn print(&self, bytes: &[u8]) {
        bytes.chunks(MAX_WRITE).for_each(|chunk| self.output.write(self.stream, chunk));
    }
}

impl IsTerminal for Pipe {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Pipe {
    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        Box::new(self.clone())
    }

    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }
}

#[async_trait::async_trait]
impl Pollable for Pipe {
    async fn ready(&mut self) {
        poll_fn(|cx| self.output.poll_room(cx)).await;
    }
}

impl OutputStream for Pipe {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        let overrun = bytes.len() + if self.has_room() { 0 } else { self.overrun.load(Relaxed) };
        if overrun > MAX_OVERRUN {
            return Err(StreamError::trap("printed far more than check-write allowed"));
        }
        self.overrun.store(overrun, Relaxed);
        self.print(&bytes);
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(if self.has_room() { MAX_WRITE } else { 0 })
    }
}

impl AsyncWrite for Pipe {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.output.poll_room(cx));
        self.print(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
