//! Where an object is stored.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::fmt;
use std::ops::Bound;
use std::sync::Arc;

use skerry_objects::{Catalog, Kind};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub kind: Kind,
    /// Empty for a kind without namespaces.
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl Ord for Key {
    fn cmp(&self, other: &Self) -> Ordering {
        let text = |a: &Arc<str>, b| if Arc::ptr_eq(a, b) { Ordering::Equal } else { a.cmp(b) };
        let by_kind = self.kind.cmp(&other.kind);
        by_kind
            .then_with(|| text(&self.namespace, &other.namespace))
            .then_with(|| text(&self.name, &other.name))
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// Keys mostly come in runs of one namespace. With one copy of it, each comparison misses the cache once less.
fn shared(namespace: &str) -> Arc<str> {
    thread_local!(static LAST: RefCell<[Arc<str>; 2]> = RefCell::default());
    LAST.with_borrow_mut(|last| {
        let last = &mut last[usize::from(namespace.is_empty())];
        if **last != *namespace {
            *last = namespace.into();
        }
        last.clone()
    })
}

impl Key {
    pub(crate) fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        Self {
            kind,
            namespace: shared(if kind.namespaced() { namespace } else { "" }),
            name: name.into(),
        }
    }

    pub(crate) fn cluster(kind: Kind, name: &str) -> Self {
        Self::new(kind, "", name)
    }

    /// Another object in the same namespace.
    pub(crate) fn sibling(&self, kind: Kind, name: &str) -> Self {
        Self::new(kind, &self.namespace, name)
    }

    /// The keys of one kind in one namespace, as a range of an ordered collection.
    pub(crate) fn span(kind: Kind, namespace: &str) -> (Bound<Self>, Bound<Self>) {
        (
            Bound::Included(Self::new(kind, namespace, "")),
            Bound::Excluded(Self::new(kind, namespace, "\u{10ffff}")),
        )
    }

    /// The start of every row of a kind, in one namespace or in all.
    pub(crate) fn prefix(kind: Kind, namespace: Option<&str>) -> String {
        let resource =
            if kind.is_custom() { kind.in_group(kind.plural()) } else { kind.plural().into() };
        match namespace {
            Some(namespace) => format!("{resource}/{namespace}/"),
            None => format!("{resource}/"),
        }
    }

    pub(crate) fn row(&self) -> String {
        Self::prefix(self.kind, Some(&self.namespace)) + &self.name
    }

    /// Of an object of a built-in kind.
    pub(crate) fn from_row(row: &str) -> Option<Self> {
        Self::parse(row, Kind::from_plural)
    }

    /// Of an object of a custom kind.
    pub(crate) fn from_custom_row(row: &str, catalog: &Catalog) -> Option<Self> {
        Self::parse(row, |resource| catalog.defined_by(resource))
    }

    /// `kind` is given the row's first part.
    pub(crate) fn parse(row: &str, kind: impl FnOnce(&str) -> Option<Kind>) -> Option<Self> {
        let (resource, rest) = row.split_once('/')?;
        let (namespace, name) = rest.split_once('/')?;
        Some(Self::new(kind(resource)?, namespace, name))
    }

    /// The CustomResourceDefinition of a custom kind.
    pub(crate) fn definition_of(kind: Kind) -> Self {
        Self::cluster(Kind::CustomResourceDefinition, &kind.in_group(kind.plural()))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace.is_empty() {
            f.write_str(&self.name)
        } else {
            write!(f, "{}/{}", self.namespace, self.name)
        }
    }
}
