//! A redb storage backend that remembers every write, and so can show what a power cut at any point
//! would have left.
//!
//! Run a workload once on a [`Card`], noting [`Card::point`] whenever a commit returns. Then open
//! each of [`Card::cuts`], which must hold every commit that was noted at or before its point.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, io};

use redb::{BackendError, StorageBackend};

const SECTOR: usize = 512;

/// What becomes of the writes since the last sync.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Loss {
    All,
    /// As when only the process dies.
    Nothing,
    /// By this seed, each is kept, dropped, stopped at some byte, or kept in some sectors only.
    Torn(u64),
}

#[derive(Debug)]
pub struct Cut {
    /// How many writes, resizes and syncs were done before the power went.
    pub point: usize,
    pub loss: Loss,
    pub card: Card,
}

/// A file in memory. Clones share it.
#[derive(Clone, Default)]
pub struct Card(Arc<Mutex<History>>);

#[derive(Default)]
struct History {
    first: Vec<u8>,
    steps: Vec<Step>,
    current: Vec<u8>,
}

enum Step {
    Write(usize, Vec<u8>),
    Resize(usize),
    Sync,
}

impl Card {
    /// A card on which these bytes are durable.
    pub fn holding(bytes: Vec<u8>) -> Self {
        Self(Arc::new(Mutex::new(History { first: bytes.clone(), steps: vec![], current: bytes })))
    }

    /// What a reader sees now.
    pub fn bytes(&self) -> Vec<u8> {
        self.history().current.clone()
    }

    /// The number of writes, resizes and syncs so far.
    pub fn point(&self) -> usize {
        self.history().steps.len()
    }

    /// For every point so far: all unsynced writes lost, none lost, and `tears` ways of tearing them.
    pub fn cuts(&self, tears: u64) -> impl Iterator<Item = Cut> + '_ {
        (0..=self.point()).flat_map(move |point| {
            let torn = (0..tears).map(move |tear| Loss::Torn(point as u64 * tears + tear));
            let losses = [Loss::All, Loss::Nothing].into_iter().chain(torn);
            losses.map(move |loss| Cut { point, loss, card: self.cut(point, loss) })
        })
    }

    /// A new card, with what a power cut at `point` leaves of this one.
    pub fn cut(&self, point: usize, loss: Loss) -> Self {
        let history = self.history();
        let steps = &history.steps[..point];
        let synced = steps.iter().rposition(|step| matches!(step, Step::Sync)).unwrap_or(0);
        let (durable, unsynced) = steps.split_at(synced);
        let mut file = history.first.clone();
        durable.iter().for_each(|step| step.apply(&mut file));
        match loss {
            Loss::All => {}
            Loss::Nothing => unsynced.iter().for_each(|step| step.apply(&mut file)),
            Loss::Torn(seed) => {
                let mut rng = fastrand::Rng::with_seed(seed);
                unsynced.iter().for_each(|step| step.tear(&mut file, &mut rng));
            }
        }
        Self::holding(file)
    }

    fn history(&self) -> MutexGuard<'_, History> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn record(&self, step: Step) -> Result<(), BackendError> {
        let mut history = self.history();
        step.apply(&mut history.current);
        history.steps.push(step);
        Ok(())
    }
}

impl Step {
    fn apply(&self, file: &mut Vec<u8>) {
        match self {
            Self::Write(offset, data) => put(file, *offset, data),
            Self::Resize(length) => resize(file, *length),
            Self::Sync => {}
        }
    }

    fn tear(&self, file: &mut Vec<u8>, rng: &mut fastrand::Rng) {
        match (self, rng.u8(..4)) {
            (_, 0) => {}
            (Self::Write(offset, data), 1) => put(file, *offset, &data[..rng.usize(..=data.len())]),
            (Self::Write(offset, data), 2) => {
                for (index, sector) in data.chunks(SECTOR).enumerate().filter(|_| rng.bool()) {
                    put(file, offset + index * SECTOR, sector);
                }
            }
            _ => self.apply(file),
        }
    }
}

fn put(file: &mut Vec<u8>, offset: usize, data: &[u8]) {
    let end = offset + data.len();
    resize(file, file.len().max(end));
    file[offset..end].copy_from_slice(data);
}

/// `Vec::resize` goes byte by byte in a debug build.
fn resize(file: &mut Vec<u8>, length: usize) {
    file.truncate(length);
    file.extend_from_slice(&vec![0; length - file.len()]);
}

impl StorageBackend for Card {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.history().current.len() as u64)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let history = self.history();
        let bytes = history.current.get(offset as usize..).and_then(|rest| rest.get(..out.len()));
        out.copy_from_slice(bytes.ok_or(io::Error::from(io::ErrorKind::UnexpectedEof))?);
        Ok(())
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        self.record(Step::Resize(length as usize))
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.record(Step::Sync)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.record(Step::Write(offset as usize, data.to_vec()))
    }
}

impl fmt::Debug for Card {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Card({} bytes)", self.history().current.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_unsynced_writes_are_lost_or_torn() {
        let card = Card::default();
        card.write(0, &[1; 4 * SECTOR]).unwrap();
        card.sync_data().unwrap();
        card.write(0, &[2; 4 * SECTOR]).unwrap();
        assert_eq!(card.cut(1, Loss::All).bytes(), [0; 0]);
        assert_eq!(card.cut(3, Loss::All).bytes(), [1; 4 * SECTOR]);
        assert_eq!(card.cut(3, Loss::Nothing).bytes(), [2; 4 * SECTOR]);
        let at = |point| card.cuts(16).filter(move |cut| cut.point == point);
        assert!(at(2).all(|cut| cut.card.bytes() == [1; 4 * SECTOR]));
        assert!(at(3).any(|cut| [1, 2].iter().all(|byte| cut.card.bytes().contains(byte))));
    }
}
