//! The queues of all workloads, within their limits and the node's. Every call may block on the disk.

use std::collections::BTreeMap;
use std::io::ErrorKind::{QuotaExceeded, StorageFull};
use std::io::{self};
use std::ops::Bound;
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use skerry_protocol::edge::{self, Code, Fault};
use skerry_protocol::{Backoff, PodUid, decode, encode};

use super::queue::{HEADER_BYTES, Queue};
use crate::data_dir::{entries, file_name};

/// With [`LINGER`], this is how much a power cut can lose: 30 s.
pub(super) const SETTLE_EVERY: Duration = Duration::from_secs(25);
/// A younger message is most likely about to be delivered, and then never touches the card.
const LINGER: Duration = Duration::from_secs(5);
const MAX_UNWRITTEN_BYTES: u64 = 64 << 10;
/// Of each, whatever the others have taken of the node's.
const LEAST_ROOM: u64 = 64 << 10;
/// A full outbox drops a file at a time.
const FILES_EACH: u64 = 16;
const FILE_BYTES: (u64, u64) = (4 << 10, 1 << 20);
/// Empty ones are remembered, so that their ids go on counting.
const MAX_IDLE: usize = 256;
const MAX_UNANSWERED: u8 = 3;
/// For a queue whose next message the broker refuses.
const REST: Backoff = Backoff::new(Duration::from_secs(5), Duration::from_secs(600));

/// As it is stored.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Letter {
    pub(super) stream: u64,
    pub(super) number: u64,
    /// The best that the node knew then.
    pub(super) unix_millis: i64,
    /// Of the run of the agent that drew `stream`, with the time that the device was suspended.
    pub(super) uptime_millis: u64,
    /// From its namespace on.
    pub(super) topic: String,
    pub(super) data: Bytes,
}

/// Of one outbox, since the agent's start.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Figures {
    pub(crate) waiting_bytes: u64,
    pub(crate) delivered: u64,
    pub(crate) dropped: u64,
    pub(crate) refused: u64,
}

struct Slot {
    queue: Queue,
    stream: u64,
    numbered: u64,
    file_bytes: u64,
    /// Since when something has been only in memory.
    unwritten_since: Duration,
    /// Until when it is left alone, and for how long the next time.
    rest: Option<(Duration, Backoff)>,
    /// Batches in a row that have been handed out and not concluded.
    unanswered: u8,
    figures: Figures,
    last_pod: Option<PodUid>,
}

/// The oldest messages of one queue, each with the place of its end.
pub(super) struct Batch {
    pub(super) queue: String,
    pub(super) letters: Vec<(u64, Letter)>,
    /// That of this run of the agent.
    pub(super) stream: u64,
    pub(super) last_pod: Option<PodUid>,
}

pub(super) struct Outbox {
    dir: PathBuf,
    max_bytes: u64,
    slots: BTreeMap<String, Slot>,
    /// The queues take turns.
    served: String,
    is_closed: bool,
}

impl Slot {
    fn open(dir: PathBuf) -> Self {
        Self {
            queue: Queue::open(dir),
            stream: fastrand::u64(..)
                ^ skerry_protocol::keys::random().map_or(0, u64::from_le_bytes),
            numbered: 0,
            file_bytes: FILE_BYTES.1,
            unwritten_since: Duration::ZERO,
            rest: None,
            unanswered: 0,
            figures: Figures::default(),
            last_pod: None,
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.queue.flush(self.file_bytes)
    }

    fn rest(&mut self, now: Duration) {
        let (until, backoff) = self.rest.get_or_insert((now, REST));
        *until = now + backoff.wait();
    }
}

impl Outbox {
    pub(super) fn open(dir: PathBuf, max_bytes: u64) -> Self {
        let slots = entries(&dir).map(|(name, path)| (name, Slot::open(path))).collect();
        Self { dir, max_bytes, slots, served: String::new(), is_closed: false }
    }

    /// It gives the letter its id. Returns how many older ones have made way.
    pub(super) fn put(
        &mut self,
        (namespace, terms, pod): (&str, &edge::Outbox, PodUid),
        letter: Letter,
        is_durable: bool,
    ) -> Result<u64, Fault> {
        if self.is_closed {
            return Err(Code::Io.with("the agent is stopping"));
        }
        let name = file_name(&format!("{namespace}.{}", terms.name));
        let others: u64 =
            self.slots.iter().filter(|it| *it.0 != name).map(|it| it.1.queue.bytes()).sum();
        let room = terms.bytes.min(self.max_bytes.saturating_sub(others).max(LEAST_ROOM));
        let slot =
            self.slots.entry(name).or_insert_with_key(|name| Slot::open(self.dir.join(name)));
        (slot.last_pod, slot.file_bytes) =
            (Some(pod), (room / FILES_EACH).clamp(FILE_BYTES.0, FILE_BYTES.1));
        let now = Duration::from_millis(letter.uptime_millis);
        let content = encode(&Letter { stream: slot.stream, number: slot.numbered + 1, ..letter });
        let size = (HEADER_BYTES + content.len()) as u64;

        let is_due =
            slot.queue.unwritten_bytes() + size > MAX_UNWRITTEN_BYTES.min(4 * slot.file_bytes);
        let stuck = is_due.then(|| slot.flush().err()).flatten();
        // On a disk that takes nothing, what fits in memory is all the room that there is.
        let is_full = |queue: &Queue| {
            queue.bytes() + size > room
                || (stuck.is_some() && queue.unwritten_bytes() + size > MAX_UNWRITTEN_BYTES)
        };
        let (mut dropped, may_drop) = (0, !terms.refuses && size <= room);
        let lacks_space =
            stuck.as_ref().is_some_and(|it| matches!(it.kind(), StorageFull | QuotaExceeded));
        if may_drop && lacks_space && is_full(&slot.queue) {
            dropped += slot.queue.drop_oldest();
            let _ = slot.flush();
        }
        while may_drop && slot.queue.bytes() + size > room {
            dropped += slot.queue.drop_oldest();
        }
        // Any other error of the disk is no reason to give up what is safe on it.
        while may_drop && is_full(&slot.queue) {
            slot.queue.drop_unwritten();
            dropped += 1;
        }
        slot.figures.dropped += dropped;
        if is_full(&slot.queue) {
            slot.figures.refused += 1;
            return Err(Code::Full.with(match stuck {
                Some(error) => format!("the outbox is full, since the disk takes no more: {error}"),
                None if room < terms.bytes => {
                    "the outbox is full, since the agent's --outbox-size is used up".into()
                }
                None => "the outbox is full; skerry.dev/outbox sets its size".into(),
            }));
        }
        if slot.queue.unwritten_bytes() == 0 {
            slot.unwritten_since = now;
        }
        slot.queue.push(&content);
        if is_durable && let Err(error) = slot.flush() {
            slot.queue.unpush();
            return Err(Code::Io.with(format!("the disk does not take the message: {error}")));
        }
        slot.numbered += 1;
        Ok(dropped)
    }

    /// At least one letter, and more up to `bytes` and `count`. Otherwise when a queue that rests is due.
    pub(super) fn next(
        &mut self,
        (bytes, count): (usize, usize),
        now: Duration,
    ) -> Result<Batch, Option<Duration>> {
        let later =
            self.slots.range::<String, _>((Bound::Excluded(&self.served), Bound::Unbounded));
        let all = later.chain(self.slots.range::<String, _>(..=&self.served));
        let is_due =
            |slot: &Slot| slot.queue.bytes() > 0 && slot.rest.as_ref().is_none_or(|it| it.0 <= now);
        for name in Vec::from_iter(all.filter(|it| is_due(it.1)).map(|it| it.0.clone())) {
            let Some(slot) = self.slots.get_mut(&name) else { continue };
            // It may be this message that has the broker end each connection, and the node needs one.
            if slot.unanswered >= MAX_UNANSWERED {
                tracing::warn!("the link ends whenever the outbox {name} is sent, so that waits");
                slot.unanswered -= 1;
                slot.rest(now);
                continue;
            }
            // After a refusal, one at a time gets as far as can be got.
            let letters =
                match letters(slot, &name, (bytes, if slot.rest.is_some() { 1 } else { count })) {
                    Ok(letters) if letters.is_empty() => continue,
                    Ok(letters) => letters,
                    Err(error) => {
                        tracing::warn!("cannot read the outbox {name} for now: {error}");
                        slot.rest(now);
                        continue;
                    }
                };
            slot.unanswered += 1;
            self.served.clone_from(&name);
            return Ok(Batch {
                queue: name,
                letters,
                stream: slot.stream,
                last_pod: slot.last_pod,
            });
        }
        let waiting = self.slots.values().filter(|it| it.queue.bytes() > 0);
        Err(waiting.filter_map(|it| Some(it.rest.as_ref()?.0)).min())
    }

    pub(super) fn conclude(&mut self, batch: &Batch, is_taken: bool, now: Duration) {
        let Some((slot, (end, _))) = self.slots.get_mut(&batch.queue).zip(batch.letters.last())
        else {
            return;
        };
        slot.unanswered = 0;
        if is_taken && !self.is_closed {
            slot.queue.advance(*end);
            (slot.rest, slot.figures.delivered) =
                (None, slot.figures.delivered + batch.letters.len() as u64);
        } else {
            slot.rest(now);
        }
    }

    /// Brings the disk up to date. Returns whether it must be called again, or why a write has failed.
    pub(super) fn settle(&mut self, now: Duration) -> io::Result<bool> {
        let mut outcome = Ok(());
        for slot in self.slots.values_mut().filter(|it| !self.is_closed && !it.queue.is_settled()) {
            if now.saturating_sub(slot.unwritten_since) >= LINGER {
                outcome = outcome.and(slot.flush());
            }
            slot.queue.note_progress();
        }
        if self.slots.len() > MAX_IDLE {
            self.slots.retain(|_, it| it.queue.bytes() > 0);
        }
        outcome.map(|()| self.slots.values().any(|it| !it.queue.is_settled()))
    }

    /// Writes all, and touches the disk no more.
    pub(super) fn close(&mut self) -> io::Result<()> {
        let outcome = self.settle(Duration::MAX);
        self.is_closed = true;
        outcome.map(drop)
    }

    pub(super) fn figures(&self) -> Vec<(String, Figures)> {
        let figures = |slot: &Slot| Figures { waiting_bytes: slot.queue.bytes(), ..slot.figures };
        self.slots.iter().map(|(name, slot)| (name.clone(), figures(slot))).collect()
    }
}

fn letters(
    slot: &mut Slot,
    name: &str,
    (bytes, count): (usize, usize),
) -> io::Result<Vec<(u64, Letter)>> {
    let (records, damaged) = slot.queue.peek(count)?;
    if damaged > 0 {
        tracing::warn!("passed over {damaged} damaged or half-written bytes of the outbox {name}");
    }
    let mut used = 0;
    let fitting = records.into_iter().take_while(|(_, it)| {
        let before = used;
        used += it.len();
        before == 0 || used <= bytes
    });
    // What a later release has written waits for that release.
    fitting.map(|(end, record)| Ok((end, decode(&record).map_err(io::Error::other)?))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::uid;

    const KIB: u64 = 1024;

    fn put(outbox: &mut Outbox, (name, refuses): (&str, bool), second: u64) -> Result<u64, Fault> {
        let terms = edge::Outbox { name: name.into(), bytes: 64 * KIB, refuses };
        outbox.put(("shop", &terms, uid(1)), letter(second), false)
    }

    fn letter(second: u64) -> Letter {
        let (topic, data) = ("shop/a".to_owned(), vec![7; 960].into());
        Letter { stream: 0, number: 0, unix_millis: 0, uptime_millis: 1000 * second, topic, data }
    }

    fn drain(outbox: &mut Outbox) -> Vec<u64> {
        let mut numbers = Vec::new();
        while let Ok(batch) = outbox.next((4096, 16), Duration::ZERO) {
            numbers.extend(batch.letters.iter().map(|(_, it)| it.number));
            outbox.conclude(&batch, true, Duration::ZERO);
        }
        numbers
    }

    #[test]
    fn a_full_outbox_drops_the_oldest_or_refuses_and_counts_them() {
        for refuses in [false, true] {
            let dir = tempfile::tempdir().unwrap();
            let mut outbox = Outbox::open(dir.path().to_owned(), 1 << 20);
            let taken =
                (0..200).filter(|_| put(&mut outbox, ("a", refuses), 0).is_ok()).count() as u64;
            let Figures { waiting_bytes, dropped, refused, .. } = outbox.figures()[0].1;
            assert!((48 * KIB..=64 * KIB).contains(&waiting_bytes), "{waiting_bytes}");
            assert_eq!((refused, dropped > 0), (200 - taken, !refuses));
            assert_eq!(drain(&mut outbox), Vec::from_iter(dropped + 1..=taken));
        }
    }

    #[test]
    fn the_node_has_a_limit_too_and_no_workload_drops_anothers_messages() {
        let dir = tempfile::tempdir().unwrap();
        let mut outbox = Outbox::open(dir.path().to_owned(), 200 * KIB);
        for (name, count) in [("a", 120), ("b", 200), ("c", 200)] {
            let terms = edge::Outbox { name: name.into(), bytes: 1 << 20, refuses: false };
            (0..count)
                .for_each(|_| _ = outbox.put(("shop", &terms, uid(1)), letter(0), false).unwrap());
        }
        let [a, b, c] = [0, 1, 2].map(|at| outbox.figures()[at].1);
        assert!(a.dropped == 0 && a.waiting_bytes + b.waiting_bytes <= 200 * KIB);
        assert!((48 * KIB..=64 * KIB).contains(&c.waiting_bytes), "{c:?}");
    }

    #[test]
    fn a_write_that_fails_costs_nothing_that_is_on_the_disk() {
        let dir = tempfile::tempdir().unwrap();
        let terms = edge::Outbox { name: "a".into(), bytes: 1 << 20, refuses: false };
        let put = |outbox: &mut Outbox, is_durable| {
            outbox.put(("shop", &terms, uid(1)), letter(0), is_durable).unwrap()
        };
        put(&mut Outbox::open(dir.path().to_owned(), 1 << 20), true);
        let mut outbox = Outbox::open(dir.path().to_owned(), 1 << 20);
        // Where its next file would be.
        std::fs::create_dir(dir.path().join("shop.a/1-0")).unwrap();
        let dropped: u64 = (0..100).map(|_| put(&mut outbox, false)).sum();
        assert!(dropped > 0);
        assert_eq!(drain(&mut outbox), Vec::from_iter([1].into_iter().chain(dropped + 1..=100)));
    }

    #[test]
    fn a_batch_that_ends_every_connection_waits_ever_longer() {
        let dir = tempfile::tempdir().unwrap();
        let mut outbox = Outbox::open(dir.path().to_owned(), 1 << 20);
        put(&mut outbox, ("a", false), 0).unwrap();
        let tries = (0..3600)
            .filter(|second| outbox.next((4096, 16), Duration::from_secs(*second)).is_ok());
        assert!((10..20).contains(&tries.count()));
    }

    #[test]
    fn only_what_lingers_is_written() {
        let dir = tempfile::tempdir().unwrap();
        let open = || Outbox::open(dir.path().join("outbox"), 1 << 20);
        let mut outbox = open();
        put(&mut outbox, ("a", false), 10).unwrap();
        assert!(outbox.settle(Duration::from_secs(12)).unwrap());
        assert_eq!((drain(&mut outbox), entries(dir.path()).count()), (vec![1], 0));
        put(&mut outbox, ("a", false), 20).unwrap();
        assert!(!outbox.settle(Duration::from_secs(25)).unwrap());
        assert_eq!(open().figures()[0].1.waiting_bytes, outbox.figures()[0].1.waiting_bytes);
        put(&mut outbox, ("a", false), 26).unwrap();
        outbox.close().unwrap();
        assert_eq!(drain(&mut open()), [2, 3]);
    }

    #[test]
    fn a_disk_that_takes_nothing_bounds_memory_and_fails_a_durable_message() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut outbox = Outbox::open(file.path().to_owned(), 1 << 20);
        let terms = edge::Outbox { name: "a".into(), bytes: 1 << 20, refuses: true };
        let letter = Letter {
            stream: 0,
            number: 0,
            unix_millis: 0,
            uptime_millis: 0,
            topic: "t".into(),
            data: vec![0; 16_000].into(),
        };
        let mut put = |is_durable| {
            outbox.put(("shop", &terms, uid(1)), letter.clone(), is_durable).err().map(|it| it.code)
        };
        assert_eq!(
            [true, false, false, false, false, false].map(&mut put),
            [Some(Code::Io), None, None, None, None, Some(Code::Full)]
        );
        assert_eq!(drain(&mut outbox), [1, 2, 3, 4]);
    }
}
