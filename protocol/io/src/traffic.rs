//! Reckons what a link costs. rumqttc keeps its socket to itself, so MQTT packets are counted as
//! they are, and what TLS, TCP and IPv4 add is worked out from their sizes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// IPv4 and TCP, with timestamps.
const SEGMENT_HEADER: usize = 52;
const SEGMENT_BYTES: usize = 1448;
/// As in TLS 1.3.
const RECORD_HEADER: usize = 22;
const RECORD_BYTES: usize = 16 << 10;
/// Sent and received to open TCP and to subscribe, and for TLS with the embedded broker's certificates.
const OPENING: (usize, usize) = (550, 200);
const TLS_OPENING: (usize, usize) = (900, 900);

/// Bytes over any number of connections.
#[derive(Debug, Default)]
pub struct Traffic {
    sent: AtomicU64,
    received: AtomicU64,
}

impl Traffic {
    pub fn sent(&self) -> u64 {
        self.sent.load(Ordering::Relaxed)
    }

    pub fn received(&self) -> u64 {
        self.received.load(Ordering::Relaxed)
    }
}

/// Whether TCP's acknowledgement of a packet can ride on MQTT's answer to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Answered {
    Yes,
    No,
}

/// Counts for one connection.
#[derive(Debug, Clone)]
pub(crate) struct Meter {
    pub(crate) traffic: Arc<Traffic>,
    pub(crate) tls: bool,
}

impl Meter {
    pub(crate) fn opened(&self) {
        self.add(OPENING);
        if self.tls {
            self.add(TLS_OPENING);
        }
    }

    pub(crate) fn sent(&self, packet: usize, answered: Answered) {
        self.add(self.cost(packet, answered));
    }

    pub(crate) fn received(&self, packet: usize, answered: Answered) {
        let (forth, back) = self.cost(packet, answered);
        self.add((back, forth));
    }

    /// In the packet's own direction, and in the other.
    fn cost(&self, packet: usize, answered: Answered) -> (usize, usize) {
        let records = if self.tls { packet.div_ceil(RECORD_BYTES) } else { 0 };
        let stream = packet + records * RECORD_HEADER;
        let segments = stream.div_ceil(SEGMENT_BYTES);
        let acknowledgements = segments / 2 + usize::from(answered == Answered::No);
        (stream + segments * SEGMENT_HEADER, acknowledgements * SEGMENT_HEADER)
    }

    fn add(&self, (sent, received): (usize, usize)) {
        self.traffic.sent.fetch_add(sent as u64, Ordering::Relaxed);
        self.traffic.received.fetch_add(received as u64, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_keep_alive_is_three_segments_and_a_chunk_is_twelve() {
        let meter = Meter { traffic: Arc::default(), tls: true };
        meter.sent(2, Answered::Yes);
        meter.received(2, Answered::No);
        assert_eq!((meter.traffic.sent(), meter.traffic.received()), (76 + 52, 76));
        assert_eq!(meter.cost(16_500, Answered::Yes), (16_500 + 2 * 22 + 12 * 52, 6 * 52));
    }
}
