//! A file's output stream that writes only what the volume has room for.

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use wasmtime_wasi::p2::{DynOutputStream, OutputStream, Pollable, StreamError, StreamResult};

use super::{Full, Tab};

pub(super) struct Metered {
    stock: DynOutputStream,
    tab: Tab,
    /// `None` when it appends.
    offset: Option<u64>,
    state: State,
}

enum State {
    Open,
    /// These bytes wait for the volume to be measured.
    Charging(Bytes, BoxFuture<'static, Result<(), Full>>),
    Failed(StreamError),
}

impl Metered {
    pub(super) fn new(stock: DynOutputStream, tab: Tab, offset: Option<u64>) -> Self {
        Self { stock, tab, offset, state: State::Open }
    }

    /// Moves past the bytes, and returns what they add to the file.
    fn advance(&mut self, bytes: &Bytes) -> u64 {
        let growth = self.tab.growth(self.offset, bytes.len() as u64);
        self.offset = self.offset.map(|offset| offset.saturating_add(bytes.len() as u64));
        growth
    }

    /// Whether it can take a write. A failure is reported once, and closes the stream.
    fn is_open(&mut self) -> StreamResult<bool> {
        match &mut self.state {
            State::Open => Ok(true),
            State::Charging(..) => Ok(false),
            State::Failed(error) => Err(std::mem::replace(error, StreamError::Closed)),
        }
    }

    /// Takes the verdict on the bytes that wait. It may be dropped and called again.
    async fn settle(&mut self) {
        let State::Charging(bytes, charge) = &mut self.state else { return };
        let outcome = charge.await.map_err(no_space).and_then(|()| self.stock.write(bytes.clone()));
        self.state = outcome.map_or_else(State::Failed, |()| State::Open);
    }
}

fn no_space(_: Full) -> StreamError {
    StreamError::LastOperationFailed(std::io::Error::from(rustix::io::Errno::NOSPC).into())
}

#[async_trait::async_trait]
impl Pollable for Metered {
    async fn ready(&mut self) {
        self.settle().await;
        self.stock.ready().await;
    }
}

#[async_trait::async_trait]
impl OutputStream for Metered {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        if self.check_write()? < bytes.len() {
            return Err(StreamError::trap(
                "write not permitted: it is more than check-write allows",
            ));
        }
        if bytes.is_empty() {
            return Ok(());
        }
        let growth = self.advance(&bytes);
        if self.tab.capacity.try_charge(growth) {
            return self.stock.write(bytes);
        }
        self.state = State::Charging(bytes, self.tab.capacity.clone().charge(growth).boxed());
        Ok(())
    }

    async fn blocking_write_and_flush(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.ready().await;
        self.is_open()?;
        let growth = self.advance(&bytes);
        if let Err(full) = self.tab.capacity.clone().charge(growth).await {
            self.state = State::Failed(StreamError::Closed);
            return Err(no_space(full));
        }
        self.stock.blocking_write_and_flush(bytes).await
    }

    fn flush(&mut self) -> StreamResult<()> {
        self.is_open().and_then(|_| self.stock.flush())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        if self.is_open()? { self.stock.check_write() } else { Ok(0) }
    }

    async fn cancel(&mut self) {
        self.state = State::Failed(StreamError::Closed);
        self.stock.cancel().await;
    }
}
