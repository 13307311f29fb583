//! One-way byte streams with flow control, inside a session. They carry watches and logs, and in
//! pairs they carry a [`crate::tunnel`].
//!
//! The reader drives recovery: after a gap or a silence it asks the writer to go back, so the
//! writer needs no timer but the one that gives up.

use bytes::{Buf, Bytes, BytesMut};
use serde::{Deserialize, Serialize};

use crate::parcel::CHUNK_BYTES;

/// Most bytes on their way. It keeps a log from filling a slow link ahead of an assignment.
pub const WINDOW_BYTES: usize = 4 * CHUNK_BYTES;

/// Chosen by the end that asks, and unique in its session.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StreamId(pub u64);

impl StreamId {
    /// For the controller's `n`th question in a session.
    pub fn of_controller(n: u64) -> Self {
        Self(n << 2)
    }

    /// For a node's or a user's `n`th question in a session.
    pub fn of_client(n: u64) -> Self {
        Self(n << 2 | 2)
    }

    pub fn is_of_client(self) -> bool {
        self.0 & 3 == 2
    }

    /// The stream that the asker of a tunnel writes.
    pub fn back(self) -> Self {
        Self(self.0 | 1)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum StreamFrame {
    /// From the writer. Empty when it only shows that the writer is there.
    Data { offset: u64, bytes: Bytes },
    /// From the writer, after all data.
    End { offset: u64, error: Option<String> },
    /// From the reader: it has passed on everything before `offset`.
    Ack { offset: u64 },
    /// From the reader: send everything from `offset` again.
    Rewind { offset: u64 },
    /// From either end: the stream is over, or unknown.
    Close,
}

#[derive(Debug, Default)]
pub struct Writer {
    /// Everything from `acked` on.
    buffer: BytesMut,
    acked: u64,
    sent: u64,
    end: Option<Option<String>>,
    end_sent: bool,
    owes_answer: bool,
}

impl Writer {
    /// Whether to take more from the source. One piece may overshoot the window.
    pub fn wants_more(&self) -> bool {
        self.end.is_none() && self.buffer.len() < WINDOW_BYTES
    }

    pub fn is_finished(&self) -> bool {
        self.end.is_some()
    }

    pub fn write(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    pub fn finish(&mut self, error: Option<String>) {
        self.end = Some(error);
    }

    pub fn receive(&mut self, frame: &StreamFrame) {
        match *frame {
            StreamFrame::Ack { offset } if (self.acked..=self.written()).contains(&offset) => {
                self.buffer.advance((offset - self.acked) as usize);
                self.acked = offset;
                self.sent = self.sent.max(offset);
            }
            StreamFrame::Rewind { offset } if (self.acked..=self.written()).contains(&offset) => {
                self.sent = offset;
                self.end_sent = false;
                self.owes_answer = true;
            }
            _ => {}
        }
    }

    /// The next frame to send, until there is none.
    pub fn next_frame(&mut self) -> Option<StreamFrame> {
        let offset = self.sent;
        let start = (offset - self.acked) as usize;
        let stop = self.buffer.len().min(WINDOW_BYTES).min(start + CHUNK_BYTES).max(start);
        let owes_answer = std::mem::take(&mut self.owes_answer);
        match &self.end {
            Some(error) if offset == self.written() && !self.end_sent => {
                self.end_sent = true;
                Some(StreamFrame::End { offset, error: error.clone() })
            }
            _ if start < stop || owes_answer => {
                self.sent += (stop - start) as u64;
                Some(StreamFrame::Data {
                    offset,
                    bytes: Bytes::copy_from_slice(&self.buffer[start..stop]),
                })
            }
            _ => None,
        }
    }

    fn written(&self) -> u64 {
        self.acked + self.buffer.len() as u64
    }
}

#[derive(Debug, Default)]
pub struct Reader {
    /// Received, and not yet taken.
    buffer: BytesMut,
    received: u64,
    acked: u64,
    end: Option<Option<String>>,
    /// A gap was reported, and the frames behind it need not report it again.
    rewinding: bool,
}

impl Reader {
    /// Returns a frame to send back.
    pub fn receive(&mut self, frame: StreamFrame) -> Option<StreamFrame> {
        match frame {
            StreamFrame::Data { offset, .. } | StreamFrame::End { offset, .. }
                if offset > self.received =>
            {
                let first = !std::mem::replace(&mut self.rewinding, true);
                return first.then_some(StreamFrame::Rewind { offset: self.received });
            }
            StreamFrame::Data { offset, bytes } => {
                let fresh = usize::try_from(self.received - offset)
                    .ok()
                    .and_then(|seen| bytes.get(seen..))?;
                if self.buffer.len() + fresh.len() <= WINDOW_BYTES {
                    self.buffer.extend_from_slice(fresh);
                    self.received += fresh.len() as u64;
                    self.rewinding = false;
                }
            }
            StreamFrame::End { error, .. } => self.end = Some(error),
            StreamFrame::Ack { .. } | StreamFrame::Rewind { .. } | StreamFrame::Close => {}
        }
        None
    }

    pub fn has_data(&self) -> bool {
        !self.buffer.is_empty()
    }

    /// What has arrived, and the acknowledgement if one is due.
    pub fn take(&mut self) -> (Bytes, Option<StreamFrame>) {
        let due = self.received - self.acked >= CHUNK_BYTES as u64;
        if due {
            self.acked = self.received;
        }
        (self.buffer.split().freeze(), due.then_some(StreamFrame::Ack { offset: self.acked }))
    }

    /// How the writer ended it, once it has. Data may still wait to be taken.
    pub fn end(&self) -> Option<&Option<String>> {
        self.end.as_ref()
    }

    /// For all that has been taken.
    pub fn ack(&self) -> StreamFrame {
        StreamFrame::Ack { offset: self.received - self.buffer.len() as u64 }
    }

    /// What to send after a silence. The writer always answers it.
    pub fn nudge(&self) -> [StreamFrame; 2] {
        [self.ack(), StreamFrame::Rewind { offset: self.received }]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_writer_stops_at_the_window() {
        let mut writer = Writer::default();
        writer.write(&vec![7; 3 * WINDOW_BYTES]);
        assert!(!writer.wants_more());
        assert_eq!(std::iter::from_fn(|| writer.next_frame()).count(), WINDOW_BYTES / CHUNK_BYTES);
        writer.receive(&StreamFrame::Ack { offset: u64::MAX });
        assert_eq!(writer.next_frame(), None);
        writer.receive(&StreamFrame::Ack { offset: CHUNK_BYTES as u64 });
        assert_eq!(std::iter::from_fn(|| writer.next_frame()).count(), 1);
    }

    #[test]
    fn bytes_arrive_in_order_through_loss_repeats_and_reordering() {
        for seed in 0..100 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut content = vec![0; rng.usize(..300_000)];
            rng.fill(&mut content);
            let (mut writer, mut reader) = (Writer::default(), Reader::default());
            let (mut source, mut got) = (content.as_slice(), Vec::new());
            let (mut down, mut up) = (Vec::new(), Vec::new());
            let carry = |rng: &mut fastrand::Rng, wire: &mut Vec<StreamFrame>| {
                let at = if rng.u8(..8) == 0 { rng.usize(..wire.len().max(1)) } else { 0 };
                let frame = wire.get(at).cloned()?;
                if rng.u8(..8) != 0 {
                    wire.remove(at);
                }
                (rng.u8(..8) != 0).then_some(frame)
            };
            for step in 0.. {
                assert!(step < 100_000, "seed {seed} is stuck");
                if writer.wants_more() {
                    match source.split_off(..rng.usize(1..30_000).min(source.len())) {
                        Some(piece) if !piece.is_empty() => writer.write(piece),
                        _ => writer.finish(None),
                    }
                }
                down.extend(std::iter::from_fn(|| writer.next_frame()));
                up.extend(carry(&mut rng, &mut down).and_then(|frame| reader.receive(frame)));
                if rng.bool() {
                    let (bytes, ack) = reader.take();
                    got.extend_from_slice(&bytes);
                    up.extend(ack);
                }
                carry(&mut rng, &mut up).inspect(|frame| writer.receive(frame));
                if reader.end().is_some() && !reader.has_data() {
                    break;
                }
                if down.is_empty() && up.is_empty() {
                    up.extend(reader.nudge());
                }
            }
            assert!(got == content, "seed {seed}");
        }
    }
}
