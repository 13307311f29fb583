//! A file's stream keeps the file open after its descriptor is gone, and holds what it is reading
//! or writing. So streams are counted, and their bytes are charged while they are under way.

use std::sync::Arc;

use bytes::Bytes;
use wasmtime::component::Resource;
use wasmtime::format_err;
use wasmtime_wasi::filesystem::{Descriptor, WasiFilesystemView};
use wasmtime_wasi::p2::bindings::filesystem::types::HostDescriptor;
use wasmtime_wasi::p2::pipe::{ClosedInputStream, ClosedOutputStream};
use wasmtime_wasi::p2::{
    DynInputStream, DynOutputStream, FsError, FsResult, InputStream, OutputStream, Pollable,
    StreamError, StreamResult,
};

use crate::instance::{MAX_OPEN_FILES, State};
use crate::memory::{Budget, Charge};

/// One each way for every open file.
const MAX_STREAMS: usize = 2 * MAX_OPEN_FILES;
/// The most that wasmtime reads at once.
const MAX_READ: usize = 64 << 10;

/// One instance's streams, each of which holds a clone of this.
#[derive(Clone)]
#[allow(clippy::redundant_allocation, reason = "the outer one counts the streams")]
pub(crate) struct FileStreams(Arc<Arc<Budget>>);

impl FileStreams {
    pub(crate) fn new(budget: Arc<Budget>) -> Self {
        Self(Arc::new(budget))
    }

    fn count<S>(&self, stock: S) -> FsResult<Box<Counted<S>>> {
        if Arc::strong_count(&self.0) > MAX_STREAMS {
            let why = format_err!("the program has over {MAX_STREAMS} streams of files open");
            return Err(FsError::trap(why));
        }
        Ok(Box::new(Counted { stock, all: self.clone(), under_way: None }))
    }

    /// Takes over a stream that wasmtime has just made.
    pub(crate) fn adopt(&self, slot: &mut DynOutputStream) -> FsResult<()> {
        *slot = self.count(std::mem::replace(slot, Box::new(ClosedOutputStream)))?;
        Ok(())
    }
}

pub(super) fn read_via_stream(
    state: &mut State,
    file: Resource<Descriptor>,
    offset: u64,
) -> FsResult<Resource<DynInputStream>> {
    let (streams, mut stock) = (state.file_streams().clone(), state.filesystem());
    let stream = stock.read_via_stream(file, offset)?;
    let slot = stock.table.get_mut(&stream)?;
    *slot = streams.count(std::mem::replace(slot, Box::new(ClosedInputStream)))?;
    Ok(stream)
}

struct Counted<S> {
    stock: S,
    all: FileStreams,
    /// How many bytes it may hold, and their charge.
    under_way: Option<(usize, Charge)>,
}

impl<S> Counted<S> {
    fn hold(&mut self, bytes: usize) -> StreamResult<()> {
        self.under_way = None;
        if bytes > 0 {
            let charge = self.all.0.charge(bytes as u64);
            self.under_way =
                Some((bytes, charge.map_err(|error| StreamError::Trap(error.into()))?));
        }
        Ok(())
    }

    /// A read that gives nothing has begun, and one that gives less than was asked is over.
    fn note_read(&mut self, asked: usize, outcome: StreamResult<Bytes>) -> StreamResult<Bytes> {
        let held = self.under_way.as_ref().map_or(0, |(bytes, _)| *bytes);
        self.hold(match outcome.as_ref().map(Bytes::len) {
            Ok(0) => held.max(asked.min(MAX_READ)),
            Ok(given) if given == asked => held.saturating_sub(given),
            _ => 0,
        })?;
        outcome
    }
}

#[async_trait::async_trait]
impl<S: Pollable> Pollable for Counted<S> {
    async fn ready(&mut self) {
        self.stock.ready().await;
    }
}

#[async_trait::async_trait]
impl InputStream for Counted<DynInputStream> {
    fn read(&mut self, size: usize) -> StreamResult<Bytes> {
        let outcome = self.stock.read(size);
        self.note_read(size, outcome)
    }

    async fn blocking_read(&mut self, size: usize) -> StreamResult<Bytes> {
        let outcome = self.stock.blocking_read(size).await;
        self.note_read(size, outcome)
    }

    async fn cancel(&mut self) {
        self.stock.cancel().await;
    }
}

#[async_trait::async_trait]
impl OutputStream for Counted<DynOutputStream> {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.hold(bytes.len())?;
        self.stock.write(bytes)
    }

    async fn blocking_write_and_flush(&mut self, bytes: Bytes) -> StreamResult<()> {
        let outcome = self.stock.blocking_write_and_flush(bytes).await;
        self.under_way = None;
        outcome
    }

    fn flush(&mut self) -> StreamResult<()> {
        self.stock.flush()
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        let room = self.stock.check_write();
        // There is no room for as long as a write is under way.
        if !matches!(room, Ok(0)) {
            self.under_way = None;
        }
        room
    }

    async fn cancel(&mut self) {
        self.stock.cancel().await;
    }
}
