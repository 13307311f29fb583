//! Runs the streams of one session, each as a task between a channel and its frames.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use skerry_protocol::stream::{Reader, StreamFrame, StreamId, Writer};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use crate::Duplex;

/// Open streams in one session. A tunnel takes two.
const MAX_STREAMS: usize = 512;
/// Frames that wait for a stream's task. One that is dropped is asked for again.
const FRAME_QUEUE: usize = 256;
/// A reader shows that it is there, and asks for what it missed, this often.
const NUDGE_EVERY: Duration = Duration::from_secs(15);
/// Either end gives up after hearing nothing for this long.
const GIVE_UP_AFTER: Duration = Duration::from_secs(50);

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
        match self.register(id) {
            Ok(Some(frames)) => drop(tokio::spawn(write(source, frames, self.bind(id)))),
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
        self.write(write, source);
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
) {
    let mut writer = Writer::default();
    let mut heard = Instant::now();
    loop {
        tokio::select! {
            frame = frames.recv() => match frame {
                None | Some(StreamFrame::Close) => return,
                Some(frame) => {
                    heard = Instant::now();
                    writer.receive(&frame);
                }
            },
            piece = source.recv(), if writer.wants_more() => match piece {
                Some(Ok(bytes)) => writer.write(&bytes),
                Some(Err(error)) => writer.finish(Some(error)),
                None => writer.finish(None),
            },
            () = sleep_until(heard + GIVE_UP_AFTER) => return,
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
    let (mut heard, mut nudged) = (Instant::now(), Instant::now());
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
                ack.into_iter().for_each(&transmit);
            }
            frame = frames.recv() => match frame {
                None => break Some("the connection was lost".to_owned()),
                Some(StreamFrame::Close) => break Some("the other end closed the stream".to_owned()),
                Some(frame) => {
                    heard = Instant::now();
                    reader.receive(frame).into_iter().for_each(&transmit);
                }
            },
            () = sleep_until(nudged + NUDGE_EVERY) => {
                if heard.elapsed() >= GIVE_UP_AFTER {
                    break Some("the other end stopped answering".to_owned());
                }
                nudged = Instant::now();
                reader.nudge().into_iter().for_each(&transmit);
            }
        }
    };
    // A stream that was set up for an answer which turned out not to need one has no writer to tell.
    if reader.has_started() {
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
        tokio::time::timeout(NUDGE_EVERY / 2, input.closed()).await.unwrap();
    }

    #[tokio::test(start_paused = true)]
    async fn a_tunnel_carries_a_half_close_and_a_reset() {
        use tokio::io::{AsyncReadExt, AsyncWriteExt};

        let (wire, mut carried) = mpsc::unbounded_channel();
        let ends = [0, 1].map(|from| {
            let wire = wire.clone();
            Streams::new(move |id, frame| drop(wire.send((1 - from, id, frame))))
        });
        let id = StreamId::of_client(1);
        let (mut asker, mut asked) = (ends[0].dial(id), ends[1].accept(id).unwrap());
        assert!(ends[1].accept(id).is_none());
        tokio::spawn(async move {
            while let Some((to, id, frame)) = carried.recv().await {
                Streams::deliver(&ends[to], id, frame);
            }
        });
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
