//! A one-to-many index.

use std::collections::{BTreeMap, BTreeSet};

use crate::store::Key;

#[derive(Debug)]
pub(crate) struct Index<K>(BTreeMap<K, BTreeSet<Key>>);

impl<K> Default for Index<K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord> Index<K> {
    pub(crate) fn get(&self, under: &K) -> impl Iterator<Item = &Key> + use<'_, K> {
        self.0.get(under).into_iter().flatten()
    }

    pub(crate) fn set(&mut self, under: K, key: &Key, present: bool) {
        if present {
            self.0.entry(under).or_default().insert(key.clone());
        } else if self.0.get_mut(&under).is_some_and(|keys| keys.remove(key) && keys.is_empty()) {
            self.0.remove(&under);
        }
    }
}
