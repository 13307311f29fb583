//! Which chunks of a download to ask for, and when. Pure.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use skerry_protocol::parcel::CHUNK_BYTES;

const CHUNK: u64 = CHUNK_BYTES as u64;
/// Chunks on their way at once. They are what a cut wastes, and what an assignment queues behind.
const MAX_WIDTH: u64 = 8;
/// The window grows while chunks come closer together than this, and shrinks otherwise.
const BRISK: Duration = Duration::from_millis(250);
/// How long a silence lasts before a chunk is asked for again.
const PATIENCE: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(300));

#[derive(Debug)]
pub(super) struct Window {
    /// Everything before it has been handed on.
    next: u64,
    /// Everything before it has been asked for.
    asked: u64,
    total: Option<u64>,
    /// Chunks that came after a gap.
    early: BTreeMap<u64, Bytes>,
    width: u64,
    heard: Duration,
    patience: Duration,
    deadline: Duration,
}

impl Window {
    pub(super) fn new(from: u64, total: Option<u64>, now: Duration) -> Self {
        let (early, patience) = (BTreeMap::new(), PATIENCE.0);
        let deadline = now + patience;
        Self { next: from, asked: from, total, early, width: 1, heard: now, patience, deadline }
    }

    pub(super) fn is_complete(&self) -> bool {
        self.total.is_some_and(|total| self.next >= total)
    }

    pub(super) fn deadline(&self) -> Duration {
        self.deadline
    }

    /// What was asked in an earlier session will not be answered.
    pub(super) fn restart(&mut self, now: Duration) {
        *self = Self {
            early: std::mem::take(&mut self.early),
            ..Self::new(self.next, self.total, now)
        };
    }

    /// The offsets to ask for now.
    pub(super) fn requests(&mut self, now: Duration) -> Vec<u64> {
        if now >= self.deadline {
            // The link may only be slow, so no more than one chunk is risked twice.
            (self.asked, self.width) = (self.next, 1);
            self.patience = (self.patience * 2).min(PATIENCE.1);
            self.deadline = now + self.patience;
        }
        let end = (self.next + self.width * CHUNK).min(self.total.unwrap_or(u64::MAX));
        let offsets: Vec<u64> = (self.asked..end).step_by(CHUNK_BYTES).collect();
        self.asked = offsets.last().map_or(self.asked, |last| last + CHUNK);
        offsets.into_iter().filter(|offset| !self.early.contains_key(offset)).collect()
    }

    /// Returns the bytes that now follow on from those handed on before.
    pub(super) fn receive(
        &mut self,
        offset: u64,
        total: u64,
        bytes: Bytes,
        now: Duration,
    ) -> Vec<u8> {
        let total = *self.total.get_or_insert(total);
        let in_window = (self.next..self.next + MAX_WIDTH * CHUNK).contains(&offset);
        if !in_window || bytes.is_empty() || offset + bytes.len() as u64 > total {
            return Vec::new();
        }
        if offset == self.next || self.early.len() < MAX_WIDTH as usize {
            self.early.insert(offset, bytes);
        }
        let gap = now.saturating_sub(std::mem::replace(&mut self.heard, now));
        self.patience = (gap * 4).clamp(PATIENCE.0, PATIENCE.1);
        self.deadline = now + self.patience;
        let width = if gap < BRISK { self.width + 1 } else { self.width - 1 };
        self.width = width.clamp(2, MAX_WIDTH);

        let mut run = Vec::new();
        while let Some(bytes) = self.early.remove(&self.next) {
            self.next += bytes.len() as u64;
            run.extend_from_slice(&bytes);
            if bytes.len() != CHUNK_BYTES {
                // The offsets that were asked for no longer line up.
                self.asked = self.next;
                self.early.clear();
            }
        }
        self.asked = self.asked.max(self.next);
        run
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    /// Downloads from `from` over a link that takes `per_chunk` and loses one chunk in `lose_one_in`.
    /// Returns the bytes that were sent, over those that were needed.
    fn download(from: usize, per_chunk: Duration, lose_one_in: u32, seed: u64) -> f64 {
        let mut random = fastrand::Rng::with_seed(seed);
        let content: Bytes = (0..100 * CHUNK_BYTES + 77).map(|at| (at % 251) as u8).collect();
        let (mut now, mut link_free) = (Duration::ZERO, Duration::ZERO);
        let mut window = Window::new(from as u64, None, now);
        let (mut got, mut on_the_way, mut sent) = (Vec::new(), VecDeque::new(), 0);
        while !window.is_complete() {
            for offset in window.requests(now) {
                let start = offset as usize;
                let chunk = content.slice(start..content.len().min(start + CHUNK_BYTES));
                sent += chunk.len();
                link_free = link_free.max(now) + per_chunk;
                if random.u32(..lose_one_in) > 0 {
                    on_the_way.push_back((link_free, offset, chunk));
                }
            }
            match on_the_way.pop_front_if(|(at, ..)| *at < window.deadline()) {
                Some((at, offset, chunk)) => {
                    now = at;
                    got.extend(window.receive(offset, content.len() as u64, chunk, now));
                }
                None => now = window.deadline(),
            }
        }
        assert!(got == content[from..], "seed {seed}");
        sent as f64 / got.len() as f64
    }

    #[test]
    fn a_good_link_carries_each_byte_once_from_any_offset() {
        assert_eq!(download(0, Duration::from_millis(1), u32::MAX, 0), 1.0);
        assert_eq!(download(12_345, Duration::from_millis(1), u32::MAX, 0), 1.0);
    }

    #[test]
    fn a_slow_link_is_not_mistaken_for_a_dead_one() {
        assert!(download(0, Duration::from_secs(20), u32::MAX, 0) < 1.05);
    }

    #[test]
    fn only_what_was_lost_is_sent_again() {
        for seed in 0..5 {
            assert!(download(0, Duration::from_millis(10), 20, seed) < 1.2, "seed {seed}");
        }
    }
}
