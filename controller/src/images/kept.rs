//! Keeps images readable for a backup while the store goes on collecting them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, Weak};

use skerry_io::lock;
use skerry_protocol::Digest;

use super::Blobs;

/// The images still to be read. One that is about to be removed is opened first: an open file
/// outlives its name, and only those few use up a descriptor.
type Unread = Mutex<BTreeMap<Digest, Option<File>>>;

#[derive(Default)]
pub(super) struct Keepers(Mutex<Vec<Weak<Unread>>>);

pub(crate) struct Kept {
    pub blobs: Blobs,
    unread: Arc<Unread>,
}

impl Keepers {
    pub(super) fn keep(&self, blobs: Blobs, digests: impl Iterator<Item = Digest>) -> Kept {
        let unread = Arc::new(Mutex::new(digests.map(|digest| (digest, None)).collect()));
        let mut keepers = lock(&self.0);
        keepers.retain(|keeper| keeper.strong_count() > 0);
        keepers.push(Arc::downgrade(&unread));
        Kept { blobs, unread }
    }

    /// If the file cannot be opened, its reader gets an error later.
    pub(super) fn before_removal(&self, digest: &Digest, path: &Path) {
        for unread in lock(&self.0).iter().filter_map(Weak::upgrade) {
            if let Some(file @ None) = lock(&unread).get_mut(digest) {
                *file = File::open(path).ok();
            }
        }
    }
}

impl Kept {
    pub(crate) fn digests(&self) -> BTreeSet<Digest> {
        lock(&self.unread).keys().copied().collect()
    }

    pub(crate) fn open(&self, digest: &Digest) -> io::Result<File> {
        let mut unread = lock(&self.unread);
        unread.remove(digest).flatten().map_or_else(|| File::open(self.blobs.path(digest)), Ok)
    }
}
