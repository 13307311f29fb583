//! Tunnels by way of the controller. They spend the uplink, so their bytes are counted.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use skerry_io::Duplex;
use skerry_podnet::{Arrival, Network, Opened};
use skerry_protocol::tunnel::Dial;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::stream::read_verdict;
use crate::link::{Health, Uplink};

/// The question may be lost like any message.
const ASK_AGAIN: Duration = Duration::from_secs(3);

pub(crate) struct Relay {
    pub(crate) uplink: Arc<Uplink>,
    pub(crate) health: Arc<Health>,
}

impl Relay {
    /// Waits for as long as the session lasts.
    pub(super) async fn open(&self, dial: Dial) -> Opened {
        let (duplex, ask) = self.uplink.relay(dial)?;
        let asking = async {
            loop {
                ask();
                tokio::time::sleep(ASK_AGAIN).await;
            }
        };
        tokio::select! {
            opened = read_verdict(Counted(duplex, self.health.clone())) => opened.ok(),
            never = asking => never,
        }
    }

    pub(crate) async fn answer(&self, network: &Network, dial: Dial, duplex: Duplex) {
        network.answer(dial, Arrival::Relay, Box::new(Counted(duplex, self.health.clone()))).await;
    }
}

struct Counted(Duplex, Arc<Health>);

impl AsyncRead for Counted {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        ready!(Pin::new(&mut self.0).poll_read(cx, buf))?;
        self.1.count_relayed(buf.filled().len() - before);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Counted {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        let count = ready!(Pin::new(&mut self.0).poll_write(cx, buf))?;
        self.1.count_relayed(count);
        Poll::Ready(Ok(count))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
