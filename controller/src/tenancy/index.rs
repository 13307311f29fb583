//! What each namespace holds, summed as objects come and go.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;
use skerry_objects::Status;

use super::charge::Charge;
use crate::state::State;
use crate::store::Key;

/// For each namespace, how many objects have each charge. Replicas have the same, so there are few.
#[derive(Default)]
struct Tally(BTreeMap<Arc<str>, BTreeMap<Arc<Charge>, i64>>);

impl Tally {
    /// Returns the one copy of the charge that its objects share.
    fn count(&mut self, key: &Key, charge: Arc<Charge>, change: i64) -> Arc<Charge> {
        let counts = self.0.entry(key.namespace.clone()).or_default();
        let (shared, before) = counts.remove_entry(&*charge).unwrap_or((charge, 0));
        if before + change != 0 {
            counts.insert(shared.clone(), before + change);
        } else if counts.is_empty() {
            self.0.remove(&key.namespace);
        }
        shared
    }

    fn of(&self, namespace: &str) -> impl Iterator<Item = (&Charge, i64)> + use<'_> {
        self.0.get(namespace).into_iter().flatten().map(|(charge, count)| (&**charge, *count))
    }
}

#[derive(Default)]
pub(crate) struct Index {
    tally: Tally,
    /// Of the kinds whose charges vary.
    by_object: BTreeMap<Key, Arc<Charge>>,
}

impl Index {
    /// Takes in every write, after the view has.
    pub(crate) fn update(
        &mut self,
        key: &Key,
        charge: Option<Charge>,
        was_there: bool,
        is_there: bool,
    ) {
        if Charge::varies(key.kind) {
            if let Some(old) = self.by_object.remove(key) {
                self.tally.count(key, old, -1);
            }
            if let Some(charge) = charge {
                let charge = self.tally.count(key, charge.into(), 1);
                self.by_object.insert(key.clone(), charge);
            }
        } else if key.kind.namespaced() && is_there != was_there {
            let change = if is_there { 1 } else { -1 };
            self.tally.count(key, Charge::of(key.kind, &Value::Null).into(), change);
        }
    }

    pub(super) fn charges(
        &self,
        namespace: &str,
    ) -> impl Iterator<Item = (&Charge, i64)> + use<'_> {
        self.tally.of(namespace)
    }
}

/// What the writes that the view has yet to see add and take away. A request keeps one, so that each
/// of its writes is read once.
#[derive(Default)]
pub(crate) struct Unsettled {
    tally: Tally,
    seen: usize,
}

impl Unsettled {
    pub(super) fn catch_up(&mut self, state: &State) -> Result<(), Status> {
        for change in state.unsettled().iter().skip(self.seen) {
            for (bytes, sign) in [(&change.before, -1), (&change.after, 1)] {
                let Some(bytes) = bytes else { continue };
                let charge = Charge::of(change.key.kind, &state.store.parse(bytes)?);
                self.tally.count(&change.key, charge.into(), sign);
            }
            self.seen += 1;
        }
        Ok(())
    }

    pub(super) fn charges(
        &self,
        namespace: &str,
    ) -> impl Iterator<Item = (&Charge, i64)> + use<'_> {
        self.tally.of(namespace)
    }
}
