//! Reading the whole store, as a controller does when it starts.

use std::ops::ControlFlow;
use std::sync::mpsc::{channel, sync_channel};

use serde_json::Value;
use skerry_objects::{Catalog, Status};

use super::{Key, Store, StoreError};

/// With two of them under way, an object is still in a cache when it is visited.
const BATCH: usize = 64;

impl Store {
    /// Visits every committed object in order. Parsing and freeing them takes a third of a start, so a second
    /// thread does both.
    pub(crate) fn each_object(
        &self,
        catalog: &Catalog,
        mut visit: impl FnMut(&Key, &Value),
    ) -> Result<(), Status> {
        let snapshot = self.snapshot()?;
        let (parsed, batches) = sync_channel::<Vec<(Key, Value)>>(2);
        let (visited, spent) = channel();
        let read = move || {
            let (mut batch, mut outcome) = (Vec::new(), Ok(()));
            snapshot.scan("", None, |row, bytes| {
                if let Some(key) = Key::from_row(row).or_else(|| Key::from_custom_row(row, catalog))
                {
                    match serde_json::from_slice(bytes) {
                        Ok(object) => batch.push((key, object)),
                        Err(error) => outcome = Err(StoreError::Damaged(error.to_string())),
                    }
                }
                if batch.len() == BATCH {
                    let _ = parsed.send(std::mem::take(&mut batch));
                    spent.try_iter().for_each(drop);
                }
                if outcome.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            })?;
            let _ = parsed.send(batch);
            outcome
        };
        let outcome = std::thread::scope(|scope| {
            let reader = std::thread::Builder::new().spawn_scoped(scope, read)?;
            for batch in batches {
                batch.iter().for_each(|(key, object)| visit(key, object));
                let _ = visited.send(batch);
            }
            reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        });
        outcome.map_err(|error| self.fail(error))
    }
}
