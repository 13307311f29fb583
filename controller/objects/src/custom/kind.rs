//! The names of a custom kind, kept for the life of the process so that a `Kind` stays `Copy`.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::sync::{Mutex, PoisonError};

use crate::kind::Row;
use crate::names;

/// Names are never freed. This many take about 2 MiB, and a restart forgets those no longer in use.
pub(super) const MAX_KINDS: usize = 8192;

type Names = (&'static str, &'static str, &'static str, bool);

static KNOWN: Mutex<BTreeMap<Names, &'static Row>> = Mutex::new(BTreeMap::new());

/// Two are equal when they are versions of one resource, since those share their objects.
#[derive(Clone, Copy, Debug)]
pub struct CustomKind(&'static Row);

impl CustomKind {
    /// `None` once the process has seen too many.
    pub fn new(api_version: &str, name: &str, plural: &str, namespaced: bool) -> Option<Self> {
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        let by_any_text: &BTreeMap<(&str, &str, &str, bool), &'static Row> = &known;
        if let Some(&row) = by_any_text.get(&(api_version, name, plural, namespaced)) {
            return Some(Self(row));
        }
        if known.len() >= MAX_KINDS {
            return None;
        }
        let row = Box::leak(Box::new(Row {
            name: name.to_owned().leak(),
            api_version: api_version.to_owned().leak(),
            singular: name.to_lowercase().leak(),
            plural: plural.to_owned().leak(),
            short: &[],
            namespaced,
            name_rule: names::dns_subdomain,
        }));
        known.insert((row.api_version, row.name, row.plural, namespaced), row);
        Some(Self(row))
    }

    pub(crate) fn row(self) -> &'static Row {
        self.0
    }

    fn identity(self) -> (&'static str, &'static str) {
        (self.0.plural, self.0.api_version.split('/').next().unwrap_or_default())
    }
}

impl PartialEq for CustomKind {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for CustomKind {}

impl PartialOrd for CustomKind {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for CustomKind {
    fn cmp(&self, other: &Self) -> Ordering {
        self.identity().cmp(&other.identity())
    }
}

impl Hash for CustomKind {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}
