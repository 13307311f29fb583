//! Volumes that outlast their pods. Each that the agent keeps is a directory named by its handle,
//! which holds what the pods wrote and nothing else. No sweep looks there.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;

use skerry_io::files::{create_private_dir, sync_parent};

use super::beneath::Dir;
use crate::data_dir::{entries, file_name, remove, remove_tree};

/// Where a volume is moved before it is emptied, so that no pod ever finds a part of one.
const ERASED: &str = ".erased";

pub(crate) struct Persistent {
    root: PathBuf,
}

impl Persistent {
    pub(crate) fn new(root: PathBuf) -> Self {
        Self { root }
    }

    pub(super) fn open(&self, handle: &str, is_new: bool) -> io::Result<Arc<Dir>> {
        let path = self.root.join(file_name(handle));
        if is_new && !path.exists() {
            create_private_dir(&path)?;
            sync_parent(&path)?;
            sync_parent(&self.root)?;
        }
        Dir::open(&path).map_err(|error| match error.kind() {
            ErrorKind::NotFound => io::Error::other(format!(
                "its data is lost: this device has no {path:?}. Put a copy there, or delete the \
                 claim to start with an empty volume"
            )),
            _ => error,
        })
    }

    /// When it returns without an error the data is gone, across a power cut too.
    pub(crate) fn erase(&self, handle: &str) -> io::Result<()> {
        let name = file_name(handle);
        let (path, doomed) = (self.root.join(&name), self.root.join(ERASED).join(name));
        if path.try_exists()? {
            remove(&doomed);
            create_private_dir(&self.root.join(ERASED))?;
            std::fs::rename(&path, &doomed)?;
            sync_parent(&path)?;
        }
        if doomed.try_exists()? {
            remove_tree(&doomed)?;
            sync_parent(&doomed)?;
        }
        Ok(())
    }

    /// Finishes what a power cut has kept [`Self::erase`] from.
    pub(crate) fn finish_erasing(&self) {
        entries(&self.root.join(ERASED)).for_each(|(_, path)| remove(&path));
    }

    pub(crate) fn handles(&self) -> Vec<String> {
        let names = entries(&self.root).map(|(name, _)| name);
        let mut handles: Vec<_> = names.filter(|name| name != ERASED).collect();
        handles.sort();
        handles
    }
}
