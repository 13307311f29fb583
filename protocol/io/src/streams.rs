//! Runs the streams of one session, each as a task between a channel and its frames.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use skerry_protocol::stream::{Reader, StreamFrame, StreamId, Writer};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::Duplex;

/// Open streams in one session. A tunnel takes two.
const MAX_STREAMS: usize = 512;
/// Frames that wait for a stream's task. One that is dropped is asked for again.
const FRAME_QUEUE: usize = 256;
/// A reader that gets no data for this long asks for what it may have missed.
const NUDGE_AFTER: Duration = Duration::from_secs(15);
/// While it has missed nothing, the wait doubles up to this, since each nudge costs a metered link.
/// The end of a session ends its streams at once, so these times only make up for lost frames.
const QUIET_NUDGE_AFTER: Duration = Duration::from_secs(240);
/// A reader gives up when so many in a row go unanswered.
const NUDGES: u32 = 3;
/// A writer gives up on a reader that has not shown itself by then,
const FIRST_WORD_WITHIN: Duration = Duration::from_secs(50);
/// and on one that has been silent for this long.
const GIVE_UP_AFTER: Duration = Duration::from_secs(600);

/// Some bytes of a stream, or why it broke off. The channel closes when the stream has ended.
pub type Piece = Result<Bytes, String>;

type Transmit = Arc<dyn Fn(StreamId, StreamFrame) + Send + Sync>;

/// Dropping it breaks off every stream with an error.
pub struct Streams {
    transmit: Transmit,
    open: Mutex<HashMap<StreamId, mpsc::Sender<StreamFrame>>>,
}

impl Streams {
    /// `transmit` sends a frame to the other end, and must not wait.
    pub fn new(transmit: impl Fn(StreamId, StreamFrame) + Send + Sync + 'static) -> Self {
        Self { transmit: Arc::new(transmit), open: Mutex::default() }
    }

    /// Sends what `source` yields. It is dropped when the reader goes away. A repeated id is ignored.
    pub fn write(&self, id: StreamId, source: mpsc::Receiver<Piece>) {
        self.write_until(id, source, CancellationToken::new());
    }

    /// `deserted` is cancelled if the reader goes away before the source has ended.
    fn write_until(
        &self,
        id: StreamId,
        source: mpsc::Receiver<Piece>,
        deserted: CancellationToken,
    ) {
        match self.register(id) {
            Ok(Some(frames)) => {
                let transmit = self.bind(id);
                tokio::spawn(async move {
                    if !write(source, frames, transmit).await.is_finished() {
                        deserted.cancel();
                    }
                });
            }
            Ok(None) => {}
            Err(error) => (self.transmit)(id, StreamFrame::End { offset: 0, error: Some(error) }),
        }
    }

    /// Call it before asking the other end to write. Dropping the receiver closes the stream.
    pub fn read(&self, id: StreamId, sink: mpsc::Sender<Piece>) {
        match self.register(id) {
            Ok(Some(frames)) => drop(tokio::spawn(read(sink, frames, self.bind(id)))),
            Ok(None) => {}
            Err(error) => drop(sink.try_send(Err(error))),
        }
    }

    /// The asker's end of the tunnel `id`. Call it before asking.
    pub fn dial(&self, id: StreamId) -> Duplex {
        self.duplex(id, id.back())
    }

    /// The other end of the tunnel `id`. `None` if it is open already.
    pub fn accept(&self, id: StreamId) -> Option<Duplex> {
        let is_open = |id| self.open().get(&id).is_some_and(|task| !task.is_closed());
        (!is_open(id) && !is_open(id.back())).then(|| self.duplex(id.back(), id))
    }

    fn duplex(&self, read: StreamId, write: StreamId) -> Duplex {
        let (duplex, sink, source) = Duplex::new();
        self.read(read, sink);
        self.write_until(write, source, duplex.deserted.clone());
        duplex
    }

    /// Takes a frame from the other end.
    pub fn deliver(&self, id: StreamId, frame: StreamFrame) {
        match self.open().get(&id).filter(|task| !task.is_closed()) {
            Some(task) => drop(task.try_send(frame)),
            None if frame != StreamFrame::Close => (self.transmit)(id, StreamFrame::Close),
            None => {}
        }
    }

    fn register(&self, id: StreamId) -> Result<Option<mpsc::Receiver<StreamFrame>>, String> {
        let mut open = self.open();
        open.retain(|_, task| !task.is_closed());
        if open.contains_key(&id) {
            return Ok(None);
        }
        if open.len() >= MAX_STREAMS {
            return Err(format!("more than {MAX_STREAMS} streams are open"));
        }
        let (sender, frames) = mpsc::channel(FRAME_QUEUE);
        open.insert(id, sender);
        Ok(Some(frames))
    }

    fn bind(&self, id: StreamId) -> impl Fn(StreamFrame) + Send + Sync + use<> {
        let transmit = self.transmit.clone();
        move |frame| transmit(id, frame)
    }

    fn open(&self) -> MutexGuard<'_, HashMap<StreamId, mpsc::Sender<StreamFrame>>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn write(
    mut source: mpsc::Receiver<Piece>,
    mut frames: mpsc::Receiver<StreamFrame>,
    transmit: impl Fn(StreamFrame),
) -> Writer {
    let mut writer = Writer::default();
    let mut until = Instant::now() + FIRST_WORD_WITHIN;
    loop {
        tokio::select! {
            frame = frames.recv() => match frame {
                None | Some(StreamFrame::Close) => return writer,
                Some(frame) => {
                    until = Instant::now() + GIVE_UP_AFTER;
                    writer.receive(&frame);
                }
            },
            piece = source.recv(), if writer.wants_more() => match piece {
                Some(Ok(bytes)) => writer.write(&bytes),
                Some(Err(error)) => writer.finish(Some(error)),
                None => writer.finish(None),
            },
            () = sleep_until(until) => return writer,
        }
        // Pieces that are already waiting share a frame, which spares a metered link.
        if source.is_empty() || !writer.wants_more() {
            std::iter::from_fn(|| writer.next_frame()).for_each(&transmit);
        }
    }
}

async fn read(
    sink: mpsc::Sender<Piece>,
    mut frames: mpsc::Receiver<StreamFrame>,
    transmit: impl Fn(StreamFrame),
) {
    let mut reader = Reader::default();
    let (mut told, mut quiet) = (Instant::now(), NUDGE_AFTER);
    let (mut nudge_at, mut unanswered, mut has_writer) = (told + quiet, 0, false);
    let error = loop {
        if let Some(end) = reader.end() {
            break end.clone();
        }
        tokio::select! {
            biased;
            () = sink.closed() => break None,
            Ok(permit) = sink.reserve(), if reader.has_data() => {
                let (bytes, ack) = reader.take();
                permit.send(Ok(bytes));
                let now = Instant::now();
                (nudge_at, quiet) = (now + NUDGE_AFTER, NUDGE_AFTER);
                // A trickle fills no chunk, and its writer must still hear of the reader.
                let reminder = (now - told >= NUDGE_AFTER).then(|| reader.ack());
                if let Some(ack) = ack.or(reminder) {
                    told = now;
                    transmit(ack);
                }
            }
            frame = frames.recv() => match frame {
                None => break Some("the connection was lost".to_owned()),
                Some(StreamFrame::Close) => break Some("the other end closed the stream".to_owned()),
                Some(frame) => {
                    let is_idle = matches!(&frame, StreamFrame::Data { bytes, .. } if bytes.is_empty());
                    (unanswered, has_writer) = (0, true);
                    let rewind = reader.receive(frame);
                    if is_idle && rewind.is_none() {
                        quiet = (quiet * 2).min(QUIET_NUDGE_AFTER);
                        nudge_at = Instant::now() + quiet;
                    }
                    rewind.into_iter().for_each(&transmit);
                }
            },
            () = sleep_until(nudge_at) => {
                if unanswered == NUDGES {
                    break Some("the other end stopped answering".to_owned());
                }
                (told, unanswered) = (Instant::now(), unanswered + 1);
                nudge_at = told + NUDGE_AFTER;
                reader.nudge().into_iter().for_each(&transmit);
            }
        }
    };
    // A stream that was set up for an answer which turned out not to need one has no writer to tell.
    if has_writer {
        transmit(StreamFrame::Close);
    }
    drop(frames);
    if reader.has_data() {
        let _ = sink.send(Ok(reader.take().0)).await;
    }
    if let Some(error) = error {
        let _ = sink.send(Err(error)).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A stream from one end to the other, over a wire that loses the frames which `lose` picks.
    fn stream(
        lose: impl Fn(u32) -> bool + Send + 'static,
    ) -> (mpsc::Sender<Piece>, mpsc::Receiver<Piece>) {
        let (wire, mut carried) = mpsc::unbounded_channel();
        let ends = [0, 1].map(|from| {
            let wire = wire.clone();
            Streams::new(move |id, frame| drop(wire.send((1 - from, id, frame))))
        });
        let ((input, source), (sink, output)) = (mpsc::channel(1), mpsc::channel(1));
        ends[0].write(StreamId(1), source);
        ends[1].read(StreamId(1), sink);
        tokio::spawn(async move {
            for count in 0.. {
                let (to, id, frame): (usize, _, _) = carried.recv().await.unwrap();
                if !lose(count) {
                    ends[to].deliver(id, frame);
                }
            }
        });
        (input, output)
    }

    #[tokio::test(start_paused = true)]
    async fn a_lossy_stream_delivers_everything_and_then_its_error() {
        let (input, mut output) = stream(|count| count % 7 == 3);
        tokio::spawn(async move {
            for byte in 0..40 {
                input.send(Ok(vec![byte; 10_000].into())).await.unwrap();
            }
            input.send(Err("the end".into())).await.unwrap();
        });
        let mut got = Vec::new();
        let error = loop {
            match output.recv().await.unwrap() {
                Ok(bytes) => got.extend_from_slice(&bytes),
                Err(error) => break error,
            }
        };
        assert_eq!(error, "the end");
        assert!(got.into_iter().eq((0..40).flat_map(|byte| [byte; 10_000])));
    }

    #[tokio::test(start_paused = true)]
    async fn a_quiet_stream_stays_open_until_its_reader_leaves() {
        let (input, mut output) = stream(|_| false);
        tokio::time::sleep(10 * GIVE_UP_AFTER).await;
        input.send(Ok("late".into())).await.unwrap();
        assert_eq!(output.recv().await, Some(Ok("late".into())));
        drop(output);
        tokio::time::timeout(NUDGE_AFTER / 2, input.closed()).await.unwrap();
    }

    #[tokio::test(start_paused = true)]
    async fn neither_a_quiet_stream_nor_a_trickle_costs_much() {
        use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

        let frames = Arc::new(AtomicU32::new(0));
        let counter = frames.clone();
        let (input, mut output) = stream(move |_| counter.fetch_add(1, Relaxed) == u32::MAX);
        tokio::time::sleep(Duration::from_secs(3600)).await;
        assert!((45..60).contains(&frames.swap(0, Relaxed)));
        for _ in 0..200 {
            input.send(Ok("line".into())).await.unwrap();
            assert_eq!(output.recv().await, Some(Ok("line".into())));
            tokio::time::sleep(Duration::from_secs(5)).await;
        }
        assert!((200..270).contains(&frames.load(Relaxed)));
    }

    fn tunnel() -> (Duplex, Duplex) {
        let (wire, mut carried) = mpsc::unbounded_channel();
        let ends = [0, 1].map(|from| {
            let wire = wire.clone();
            Streams::new(move |id, frame| drop(wire.send((1 - from, id, frame))))
        });
        let id = StreamId::of_client(1);
        let (asker, asked) = (ends[0].dial(id), ends[1].accept(id).unwrap());
        assert!(ends[1].accept(id).is_none());
        tokio::spawn(async move {
            while let Some((to, id, frame)) = carried.recv().await {
                Streams::deliver(&ends[to], id, frame);
            }
        });
        (asker, asked)
    }

    #[tokio::test(start_paused = true)]
    async fn a_splice_ends_when_its_client_has_left_a_hung_server() {
        use tokio::io::{AsyncReadExt, AsyncWriteExt};

        let ((mut client, mut middle), (mut far, _server)) = (tunnel(), tokio::io::duplex(64));
        middle.write_u8(0).await.unwrap();
        client.read_u8().await.unwrap();
        client.shutdown().await.unwrap();
        let mut splice = std::pin::pin!(middle.splice(&mut far));
        assert!(tokio::time::timeout(10 * GIVE_UP_AFTER, &mut splice).await.is_err());
        drop(client);
        assert!(tokio::time::timeout(GIVE_UP_AFTER, splice).await.unwrap().is_err());
    }

    #[tokio::test(start_paused = true)]
    async fn a_tunnel_carries_a_half_close_and_a_reset() {
        use tokio::io::{AsyncReadExt, AsyncWriteExt};

        let (mut asker, mut asked) = tunnel();
        let (sent, mut got) = (vec![7; 300_000], Vec::new());
        let write = async { asker.write_all(&sent).await.and(asker.shutdown().await) };
        tokio::try_join!(write, asked.read_to_end(&mut got)).unwrap();
        assert!(got == sent);

        crate::write_record(&mut asked, b"late").await.unwrap();
        drop(asked);
        assert_eq!(crate::read_record(&mut asker).await.unwrap().unwrap(), "late");
        let reset = asker.read_u8().await.unwrap_err();
        assert_eq!(reset.kind(), std::io::ErrorKind::ConnectionReset);
    }

    #[tokio::test(start_paused = true)]
    async fn both_ends_give_up_on_a_dead_wire() {
        let (input, mut output) = stream(|_| true);
        assert_eq!(output.recv().await, Some(Err("the other end stopped answering".into())));
        assert!(input.is_closed());
    }
}
