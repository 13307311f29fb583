//! One workload's waiting messages: a run of files that are only ever appended to, and the latest in memory.
//!
//! It is no database, since a commit of one would write several times as much to the card, and one flipped
//! bit would cost all of it. A file is named `NUMBER-OFFSET`, where the offset is how much of it has been
//! delivered. A record is a length of four bytes, eight of the SHA-256 of the rest, and the rest.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use bytes::Bytes;
use skerry_io::files::{create_private_dir, sync_parent};
use skerry_protocol::Digest;
use skerry_protocol::edge::MAX_MESSAGE_BYTES;

use crate::data_dir::{entries, open_private, remove};

pub(super) const HEADER_BYTES: usize = 12;
const MAX_RECORD_BYTES: usize = HEADER_BYTES + MAX_MESSAGE_BYTES + 1024;
const READ_BYTES: u64 = 64 << 10;

pub(super) struct Queue {
    dir: PathBuf,
    files: VecDeque<Segment>,
    /// Of the last file. After a start or an error there is none, so nothing follows a torn record.
    writer: Option<File>,
    next_number: u64,
    /// Whole records, which come after those of the files.
    tail: VecDeque<Bytes>,
    tail_bytes: u64,
    /// How many bytes have left it, which says where a record is whatever becomes of those before it.
    head: u64,
}

struct Segment {
    number: u64,
    /// The offset in its name, which lags.
    noted: u64,
    offset: u64,
    size: u64,
}

fn checksum(content: &[u8]) -> [u8; 8] {
    std::array::from_fn({
        let digest = Digest::of(content);
        move |at| digest.0[at]
    })
}

/// The content of the sound record that the bytes start with.
fn parse(bytes: &[u8]) -> Option<&[u8]> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (sum, rest) = rest.split_first_chunk::<8>()?;
    let length = usize::try_from(u32::from_be_bytes(*length))
        .ok()
        .filter(|it| (1..MAX_RECORD_BYTES).contains(it))?;
    rest.get(..length).filter(|content| checksum(content) == *sum)
}

fn records(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        parse(bytes).inspect(|content| bytes = &bytes[HEADER_BYTES + content.len()..])
    })
}

impl Queue {
    /// It reads no more than the names, and makes nothing.
    pub(super) fn open(dir: PathBuf) -> Self {
        let segment = |(name, path): (String, PathBuf)| {
            let (number, offset) = name.split_once('-')?;
            let (noted, size) = (offset.parse().ok()?, path.metadata().ok()?.len());
            Some(Segment { number: number.parse().ok()?, noted, offset: size.min(noted), size })
        };
        let mut files = Vec::from_iter(entries(&dir).filter_map(segment));
        files.sort_by_key(|it| it.number);
        let next_number = files.last().map_or(0, |it| it.number.saturating_add(1));
        Self {
            dir,
            files: files.into(),
            writer: None,
            next_number,
            tail: VecDeque::new(),
            tail_bytes: 0,
            head: 0,
        }
    }

    fn path(&self, segment: &Segment) -> PathBuf {
        self.dir.join(format!("{}-{}", segment.number, segment.noted))
    }

    pub(super) fn bytes(&self) -> u64 {
        self.files.iter().map(|it| it.size - it.offset).sum::<u64>() + self.tail_bytes
    }

    pub(super) fn unwritten_bytes(&self) -> u64 {
        self.tail_bytes
    }

    /// The disk has nothing to learn.
    pub(super) fn is_settled(&self) -> bool {
        self.tail.is_empty()
            && self.files.front().is_none_or(|it| it.noted == it.offset && it.offset < it.size)
    }

    pub(super) fn push(&mut self, content: &[u8]) {
        let record =
            [&(content.len() as u32).to_be_bytes()[..], &checksum(content), content].concat();
        self.tail_bytes += record.len() as u64;
        self.tail.push_back(record.into());
    }

    /// Takes back the last [`Self::push`], unless it has been written.
    pub(super) fn unpush(&mut self) {
        self.tail_bytes -= self.tail.pop_back().map_or(0, |record| record.len() as u64);
    }

    /// Writes and syncs what is in memory. A file grows no further once it has `file_bytes`.
    pub(super) fn flush(&mut self, file_bytes: u64) -> io::Result<()> {
        if self.tail.is_empty() {
            return Ok(());
        }
        let has_room = self.files.back().is_some_and(|it| it.size < file_bytes);
        let mut file = match self.writer.take().filter(|_| has_room) {
            Some(file) => file,
            None => self.begin_file()?,
        };
        let (bytes, Some(last)) = (self.tail.make_contiguous().concat(), self.files.back_mut())
        else {
            return Ok(());
        };
        if let Err(error) = file.write_all(&bytes).and_then(|()| file.sync_data()) {
            let _ = file.set_len(last.size);
            if let Some(empty) = self.files.pop_back_if(|it| it.size == 0) {
                remove(&self.path(&empty));
            }
            return Err(error);
        }
        last.size += std::mem::take(&mut self.tail_bytes);
        (self.tail, self.writer) = (VecDeque::new(), Some(file));
        Ok(())
    }

    fn begin_file(&mut self) -> io::Result<File> {
        if self.files.is_empty() {
            create_private_dir(&self.dir)?;
            self.dir.ancestors().take(2).try_for_each(sync_parent)?;
        }
        let segment = Segment { number: self.next_number, noted: 0, offset: 0, size: 0 };
        let path = self.path(&segment);
        let file = open_private(&path)?;
        sync_parent(&path)?;
        self.next_number += 1;
        self.files.push_back(segment);
        Ok(file)
    }

    /// The oldest records, each with the place of its end, and how many damaged bytes were passed over.
    pub(super) fn peek(&mut self, most: usize) -> io::Result<(Vec<(u64, Bytes)>, u64)> {
        let mut damaged = 0;
        while let Some(first) = self.files.iter().find(|it| it.offset < it.size) {
            let (left, path) = (first.size - first.offset, self.path(first));
            let mut bytes = vec![0; left.min(READ_BYTES) as usize];
            let lost = match File::open(path)
                .and_then(|file| file.read_exact_at(&mut bytes, first.offset))
            {
                Ok(()) => match (0..bytes.len()).find(|at| parse(&bytes[*at..]).is_some()) {
                    Some(0) => return Ok((self.placed(records(&bytes).take(most)), damaged)),
                    Some(at) => at as u64,
                    // A record may begin in these bytes, and end beyond them.
                    None if left > READ_BYTES => READ_BYTES - MAX_RECORD_BYTES as u64,
                    None => left,
                },
                // A card gives this for a block that it has lost.
                Err(error)
                    if error.raw_os_error() == Some(rustix::io::Errno::IO.raw_os_error()) =>
                {
                    left.min(4096)
                }
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof
                    ) =>
                {
                    left
                }
                Err(error) => return Err(error),
            };
            damaged += lost;
            self.advance(self.head + lost);
        }
        Ok((
            self.placed(self.tail.iter().take(most).map(|record| &record[HEADER_BYTES..])),
            damaged,
        ))
    }

    fn placed<'a>(&self, contents: impl Iterator<Item = &'a [u8]>) -> Vec<(u64, Bytes)> {
        let mut end = self.head;
        let place = |content: &[u8]| {
            end += (HEADER_BYTES + content.len()) as u64;
            (end, Bytes::copy_from_slice(content))
        };
        contents.map(place).collect()
    }

    /// Lets go of all before that place, which may have gone already.
    pub(super) fn advance(&mut self, to: u64) {
        for segment in &mut self.files {
            let step = to.saturating_sub(self.head).min(segment.size - segment.offset);
            (segment.offset, self.head) = (segment.offset + step, self.head + step);
        }
        while let Some(record) = self.tail.pop_front_if(|_| self.head < to) {
            (self.head, self.tail_bytes) =
                (self.head + record.len() as u64, self.tail_bytes - record.len() as u64);
        }
        // The file that is being written stays, or each durable message would make a new one.
        self.remove_spent(usize::from(self.writer.is_some()));
    }

    fn remove_spent(&mut self, keep: usize) {
        while self.files.len() > keep
            && let Some(spent) = self.files.pop_front_if(|it| it.offset == it.size)
        {
            remove(&self.path(&spent));
        }
        self.writer.take_if(|_| self.files.is_empty());
    }

    /// Drops the oldest file, or else the oldest record. Returns how many messages that was.
    pub(super) fn drop_oldest(&mut self) -> u64 {
        let (bytes, count) = match self.files.iter().find(|it| it.offset < it.size) {
            Some(first) => {
                let content = fs::read(self.path(first)).unwrap_or_default();
                (
                    first.size - first.offset,
                    records(content.get(first.offset as usize..).unwrap_or_default()).count(),
                )
            }
            None => self.tail.front().map_or((0, 0), |record| (record.len() as u64, 1)),
        };
        self.advance(self.head + bytes);
        self.remove_spent(0);
        count as u64
    }

    /// Drops the oldest record in memory, and leaves the files alone.
    pub(super) fn drop_unwritten(&mut self) {
        if self.bytes() == self.tail_bytes {
            self.drop_oldest();
        } else {
            self.tail_bytes -= self.tail.pop_front().map_or(0, |record| record.len() as u64);
        }
    }

    /// Has the disk know what has been delivered. If that is lost, those messages are only repeated.
    pub(super) fn note_progress(&mut self) {
        self.remove_spent(0);
        match self.files.front() {
            Some(first) if first.noted != first.offset => {
                let moved = Segment { noted: first.offset, ..*first };
                let _ =
                    fs::rename(self.path(first), self.path(&moved)).map(|()| self.files[0] = moved);
            }
            Some(_) => {}
            None => drop(fs::remove_dir(&self.dir)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drain(queue: &mut Queue) -> Vec<u32> {
        let mut numbers = Vec::new();
        while let [found @ .., (end, _)] = &queue.peek(7).unwrap().0[..] {
            let all = queue.peek(found.len() + 1).unwrap().0;
            numbers
                .extend(all.iter().map(|(_, it)| u32::from_be_bytes(*it.first_chunk().unwrap())));
            queue.advance(*end);
        }
        numbers
    }

    fn content(number: u32, padding: usize) -> Vec<u8> {
        [&number.to_be_bytes()[..], &vec![0; padding]].concat()
    }

    /// What was flushed and not delivered is all there after a crash, in order, with repeats only before it.
    #[test]
    fn no_crash_loses_what_was_flushed() {
        for seed in 0..30 {
            let (dir, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(seed));
            let open = || Queue::open(dir.path().join("outbox/q"));
            let (mut queue, mut next, mut flushed, mut delivered) = (open(), 0, 0, 0);
            for _ in 0..60 {
                match rng.u8(..8) {
                    0..4 => {
                        queue.push(&content(next, rng.usize(..3000)));
                        next += 1;
                    }
                    4 => (flushed, _) = (next, queue.flush(4096).unwrap()),
                    5 => queue.note_progress(),
                    _ => {
                        for (end, record) in queue.peek(rng.usize(1..4)).unwrap().0 {
                            assert_eq!(record[..4], u32::to_be_bytes(delivered), "seed {seed}");
                            queue.advance(end);
                            delivered += 1;
                        }
                    }
                }
            }
            let found = drain(&mut open());
            assert!(
                found.is_sorted() && found.ends_with(&Vec::from_iter(delivered..flushed)),
                "seed {seed}: {found:?}"
            );
        }
    }

    #[test]
    fn damage_costs_only_the_records_that_it_touches() {
        let dir = tempfile::tempdir().unwrap();
        let mut queue = Queue::open(dir.path().to_owned());
        (0..40).for_each(|number| queue.push(&content(number, 9984)));
        queue.flush(u64::MAX).unwrap();
        let mut bytes = fs::read(dir.path().join("0-0")).unwrap();
        bytes[10_001] ^= 1;
        bytes[50_000..200_000].fill(0xff);
        bytes.pop();
        fs::write(dir.path().join("0-0"), bytes).unwrap();

        let mut queue = Queue::open(dir.path().to_owned());
        queue.push(&content(40, 0));
        queue.flush(u64::MAX).unwrap();
        assert_eq!(
            drain(&mut queue),
            Vec::from_iter([0, 2, 3, 4].into_iter().chain(20..39).chain([40]))
        );
        queue.note_progress();
        assert!(queue.is_settled() && !dir.path().exists());
    }

    #[test]
    fn an_answer_for_what_has_been_dropped_meanwhile_takes_nothing_else() {
        let dir = tempfile::tempdir().unwrap();
        let mut queue = Queue::open(dir.path().to_owned());
        for number in 0..4 {
            queue.push(&content(number, 0));
            queue.flush(32).unwrap();
        }
        let sent = queue.peek(1).unwrap().0;
        assert_eq!(queue.drop_oldest(), 2);
        queue.advance(sent[0].0);
        assert_eq!(drain(&mut queue), [2, 3]);
    }
}
