//! Reading the whole store, as a controller does when it starts.

use std::ops::ControlFlow;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread;

use serde_json::Value;
use skerry_objects::{Catalog, Status};

use super::{Key, Snapshot, Store, StoreError};

/// The readers take batches of this many rows in turn.
const BATCH: usize = 256;
const READERS: usize = 2;

fn read<T>(
    (snapshot, catalog): (Snapshot, &Catalog),
    turn: usize,
    prepare: &impl Fn(&Key, Value) -> T,
    batches: SyncSender<Vec<(Key, T)>>,
) -> Result<(), StoreError> {
    let (mut batch, mut outcome, mut rows) = (Vec::new(), Ok(()), 0);
    snapshot.scan("", None, |row, bytes| {
        let is_own = rows / BATCH % READERS == turn;
        rows += 1;
        if is_own
            && let Some(key) = Key::from_row(row).or_else(|| Key::from_custom_row(row, catalog))
        {
            outcome = serde_json::from_slice(bytes)
                .map(|it| batch.push((key.clone(), prepare(&key, it))));
        }
        let is_full = is_own && rows % BATCH == 0;
        match outcome.is_err() || (is_full && batches.send(std::mem::take(&mut batch)).is_err()) {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        }
    })?;
    let _ = batches.send(batch);
    outcome.map_err(|error| StoreError::Damaged(error.to_string()))
}

impl Store {
    /// Visits every committed object in order, as `prepare` has left it on another thread. That should keep
    /// little of it: to move a parsed object between cores costs more than to parse it.
    pub(crate) fn each_object<T: Send>(
        &self,
        catalog: &Catalog,
        prepare: impl Fn(&Key, Value) -> T + Sync,
        mut visit: impl FnMut(&Key, T),
    ) -> Result<(), Status> {
        let snapshots: Vec<_> = (0..READERS).map(|_| self.snapshot()).collect::<Result<_, _>>()?;
        let outcome = thread::scope(|scope| {
            let (mut readers, mut queues, prepare) = (Vec::new(), Vec::new(), &prepare);
            for (turn, snapshot) in snapshots.into_iter().enumerate() {
                let (batches, queue) = sync_channel(2);
                let work = move || read((snapshot, catalog), turn, prepare, batches);
                readers.push(thread::Builder::new().spawn_scoped(scope, work)?);
                queues.push(queue);
            }
            for (key, prepared) in queues.iter().cycle().map_while(|it| it.recv().ok()).flatten() {
                // Made again, so that it shares its namespace with this thread's other keys.
                visit(&key.sibling(key.kind, &key.name), prepared);
            }
            drop(queues);
            let mut outcomes = readers.into_iter().map(|reader| reader.join());
            outcomes.try_for_each(|it| it.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        });
        outcome.map_err(|error| self.fail(error))
    }
}

#[cfg(test)]
mod tests {
    use redb::backends::InMemoryBackend;
    use serde_json::json;
    use skerry_objects::Kind;

    use super::*;
    use crate::store::Disk;

    #[test]
    fn every_object_comes_once_and_in_order_and_a_damaged_one_is_an_error() {
        let mut store = Store::new(Disk::on(InMemoryBackend::new()).unwrap());
        let (key, mut stored) = (|number| Key::new(Kind::Pod, "a", &format!("p{number:04}")), 0);
        let all = |store: &Store| {
            let mut seen = Vec::new();
            let outcome = store.each_object(
                &Catalog::default(),
                |_, it| it["n"].as_u64(),
                |_, it| seen.extend(it),
            );
            outcome.map(|()| seen)
        };
        for count in [0, 1, BATCH, BATCH + 1, 2 * BATCH, 3 * BATCH - 1, 9 * BATCH] {
            (stored..count).for_each(|n| store.put(&key(n), &mut json!({ "n": n })).unwrap());
            (stored, _) = (count, store.commit().unwrap());
            assert_eq!(all(&store).unwrap(), Vec::from_iter(0..count as u64));
        }
        store.set_row(key(BATCH + 5).row(), Some("{".into()));
        store.commit().unwrap();
        assert!(all(&store).is_err() && store.commit().is_err());
    }
}
