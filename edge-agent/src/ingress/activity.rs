//! When bytes last moved on a client's connection. Time-outs count from there, so that a long
//! upload or download is never cut, and a stalled one always is, whichever side has stalled.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, sleep_until};

use skerry_io::lock;

#[derive(Clone)]
pub(super) struct Activity(Arc<Mutex<Instant>>);

impl Activity {
    pub(super) fn watch<T>(stream: T) -> (Self, Watched<T>) {
        let activity = Self(Arc::new(Mutex::new(Instant::now())));
        (activity.clone(), Watched { stream, activity })
    }

    /// Runs `work` until nothing has moved for `limit`.
    pub(super) async fn unless_quiet<F: Future>(
        &self,
        limit: Duration,
        work: F,
    ) -> Option<F::Output> {
        let quiet = async {
            let deadline = || *lock(&self.0) + limit;
            while deadline() > Instant::now() {
                sleep_until(deadline()).await;
            }
        };
        tokio::select! {
            biased;
            output = work => Some(output),
            () = quiet => None,
        }
    }

    fn note<T>(&self, poll: Poll<T>) -> Poll<T> {
        if poll.is_ready() {
            *lock(&self.0) = Instant::now();
        }
        poll
    }
}

pub(super) struct Watched<T> {
    stream: T,
    activity: Activity,
}

impl<T: AsyncRead + Unpin> AsyncRead for Watched<T> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { stream, activity } = self.get_mut();
        activity.note(Pin::new(stream).poll_read(cx, buffer))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Watched<T> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let Self { stream, activity } = self.get_mut();
        activity.note(Pin::new(stream).poll_write(cx, bytes))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
