//! The two bounded byte queues behind a virtual TCP connection.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Waker};

use tokio::sync::Notify;

use crate::limits::{Charge, Meter};
use crate::pod::Serving;
use crate::{NetError, lock};

/// The most that one direction holds: enough that writer and reader rarely wait for each other.
pub(crate) const WINDOW: usize = 128 << 10;
/// What a direction may hold even when its meter is spent. Stalled connections therefore slow a
/// pod's other connections but never block them.
pub(crate) const MIN_WINDOW: usize = 4 << 10;

#[derive(Clone, Copy, PartialEq)]
enum Writer {
    Open,
    Finished,
    Reset,
}

#[derive(Clone, Copy, PartialEq)]
enum Reader {
    Open,
    /// Shut down for reading: what arrives is dropped.
    Discarding,
    Gone,
    Reset,
}

/// One direction. It holds no memory while it is empty.
struct Pipe {
    data: VecDeque<u8>,
    charge: Charge,
    writer: Writer,
    reader: Reader,
    wake_reader: Option<Waker>,
    wake_writer: Option<Waker>,
}

impl Pipe {
    fn new(meter: Arc<Meter>) -> Mutex<Self> {
        Mutex::new(Self {
            data: VecDeque::new(),
            charge: Charge::new(meter),
            writer: Writer::Open,
            reader: Reader::Open,
            wake_reader: None,
            wake_writer: None,
        })
    }

    fn room(&self) -> Result<usize, NetError> {
        match (self.writer, self.reader) {
            (Writer::Reset, _) | (_, Reader::Reset) => Err(NetError::Reset),
            (Writer::Finished, _) | (_, Reader::Gone) => Err(NetError::BrokenPipe),
            _ => {
                let affordable = self.charge.bytes().saturating_add(self.charge.available());
                Ok(affordable.clamp(MIN_WINDOW, WINDOW).saturating_sub(self.data.len()))
            }
        }
    }

    fn release(&mut self) {
        self.data = VecDeque::new();
        self.charge.set(0);
    }
}

/// Wakes both sides after unlocking, so that neither wakes only to wait for the lock.
fn wake_both(mut pipe: MutexGuard<'_, Pipe>) {
    let wakers = [pipe.wake_reader.take(), pipe.wake_writer.take()];
    drop(pipe);
    wakers.into_iter().flatten().for_each(Waker::wake);
}

struct Connection {
    pipes: [Mutex<Pipe>; 2],
    is_closed: AtomicBool,
    closed: Notify,
    /// Holds up the server's drain until either end has closed.
    serving: Mutex<Option<Serving>>,
}

/// One end of a connection. One task at a time may wait to read, and one to write.
#[derive(Clone)]
pub(crate) struct End {
    connection: Arc<Connection>,
    side: usize,
}

impl End {
    pub(crate) fn pair(meter: &Arc<Meter>) -> (Self, Self) {
        let pipes = [Pipe::new(meter.clone()), Pipe::new(meter.clone())];
        let connection = Arc::new(Connection {
            pipes,
            is_closed: false.into(),
            closed: Notify::new(),
            serving: Mutex::default(),
        });
        (Self { connection: connection.clone(), side: 0 }, Self { connection, side: 1 })
    }

    /// Keeps `serving` until either end closes or resets. Shutting down one direction is neither.
    pub(crate) fn count_as(&self, serving: Serving) {
        *lock(&self.connection.serving) = Some(serving);
    }

    /// Unique among the ends that exist.
    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.connection).addr() + self.side
    }

    fn incoming(&self) -> MutexGuard<'_, Pipe> {
        lock(&self.connection.pipes[self.side])
    }

    fn outgoing(&self) -> MutexGuard<'_, Pipe> {
        lock(&self.connection.pipes[1 - self.side])
    }

    /// How many bytes wait to be read. Zero is the end of the stream.
    pub(crate) fn poll_readable(&self, cx: &mut Context<'_>) -> Poll<Result<usize, NetError>> {
        let mut pipe = self.incoming();
        match (pipe.data.len(), pipe.reader, pipe.writer) {
            (0, Reader::Reset, _) | (0, Reader::Open, Writer::Reset) => {
                Poll::Ready(Err(NetError::Reset))
            }
            (0, Reader::Open, Writer::Open) => {
                pipe.wake_reader = Some(cx.waker().clone());
                Poll::Pending
            }
            (waiting, ..) => Poll::Ready(Ok(waiting)),
        }
    }

    pub(crate) fn take(&self, most: usize) -> Vec<u8> {
        let mut pipe = self.incoming();
        let bytes = if most >= pipe.data.len() {
            let all = std::mem::take(&mut pipe.data);
            pipe.release();
            all.into()
        } else {
            let (front, back) = pipe.data.as_slices();
            let split = most.min(front.len());
            let some = [&front[..split], &back[..most - split]].concat();
            pipe.data.drain(..most);
            some
        };
        wake_both(pipe);
        bytes
    }

    /// How many bytes may be written now: at least one.
    pub(crate) fn poll_writable(&self, cx: &mut Context<'_>) -> Poll<Result<usize, NetError>> {
        let mut pipe = self.outgoing();
        match pipe.room() {
            Ok(0) => {
                pipe.wake_writer = Some(cx.waker().clone());
                Poll::Pending
            }
            result => Poll::Ready(result),
        }
    }

    pub(crate) fn put(&self, bytes: Vec<u8>) -> Result<(), NetError> {
        let mut pipe = self.outgoing();
        pipe.room()?;
        if pipe.reader == Reader::Discarding || bytes.is_empty() {
            return Ok(());
        }
        if pipe.data.is_empty() {
            pipe.data = bytes.into();
        } else {
            pipe.data.extend(&bytes);
        }
        let held = pipe.data.capacity();
        pipe.charge.set(held);
        wake_both(pipe);
        Ok(())
    }

    pub(crate) fn shutdown_write(&self) {
        self.end_writing(Writer::Finished);
    }

    pub(crate) fn shutdown_read(&self) {
        self.end_reading(Reader::Discarding);
    }

    /// From now on the other end's writes fail.
    pub(crate) fn stop_reading(&self) {
        self.end_reading(Reader::Gone);
    }

    /// Whether the other end has reset the connection.
    pub(crate) fn was_reset(&self) -> bool {
        self.outgoing().reader == Reader::Reset
    }

    /// As in TCP, closing with unread data is a reset.
    pub(crate) fn close(&self) {
        let unread = !self.incoming().data.is_empty();
        if unread {
            return self.reset();
        }
        self.end_reading(Reader::Gone);
        self.end_writing(Writer::Finished);
        self.announce_close();
    }

    /// The other end still reads what was sent before.
    pub(crate) fn reset(&self) {
        self.end_reading(Reader::Reset);
        self.end_writing(Writer::Reset);
        self.announce_close();
    }

    fn announce_close(&self) {
        lock(&self.connection.serving).take();
        self.connection.is_closed.store(true, SeqCst);
        self.connection.closed.notify_one();
    }

    /// Resolves, for one waiter at a time, when either end has closed.
    pub(crate) async fn closed(&self) {
        if !self.connection.is_closed.load(SeqCst) {
            self.connection.closed.notified().await;
        }
    }

    fn end_writing(&self, how: Writer) {
        let mut pipe = self.outgoing();
        if pipe.writer == Writer::Open {
            pipe.writer = how;
        }
        wake_both(pipe);
    }

    fn end_reading(&self, how: Reader) {
        let mut pipe = self.incoming();
        if matches!(pipe.reader, Reader::Open | Reader::Discarding) {
            pipe.reader = how;
        }
        pipe.release();
        wake_both(pipe);
    }
}
