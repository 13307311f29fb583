//! Where the controller has said that it is, or is about to be.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use skerry_io::files::write_private;
use skerry_protocol::enrol::{BrokerAccess, Trust};

use crate::sealed_file::{self, Stored};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Book {
    pub announced: Vec<BrokerAccess>,
    /// The last through which the device was welcomed, unless that is its token's or its settings'.
    pub worked: Option<BrokerAccess>,
}

impl Stored for Book {
    const HEADER: &'static str = "skerry brokers 1\n";
}

/// Two, since a device that lost this after a move would have to be visited.
pub(super) fn copies(identity: &Path) -> [PathBuf; 2] {
    ["brokers", "brokers.copy"].map(|name| identity.with_file_name(name))
}

impl Book {
    pub(super) fn read(identity: &Path) -> Self {
        copies(identity).iter().find_map(|path| sealed_file::read(path).ok()?).unwrap_or_default()
    }

    pub(super) fn write(&self, identity: &Path) -> io::Result<()> {
        copies(identity).iter().try_for_each(|path| sealed_file::write(path, self))
    }

    pub(super) fn lists(&self, broker: &BrokerAccess) -> bool {
        self.announced.iter().any(|it| is_same(it, broker))
    }
}

/// Which of the cluster's CAs a device pins is a matter of its keys, and not of the address.
pub(super) fn is_same(one: &BrokerAccess, other: &BrokerAccess) -> bool {
    let is_embedded = |it: &BrokerAccess| matches!(it.trust, Trust::Cluster(_));
    one == other || (one.url == other.url && is_embedded(one) && is_embedded(other))
}

/// The file as it is, for [`put_back`].
pub(crate) fn saved(identity: &Path) -> Option<Vec<u8>> {
    std::fs::read(copies(identity).into_iter().find(|path| is_readable(path))?).ok()
}

/// Returns whether that was needed.
pub(crate) fn put_back(identity: &Path, saved: &[u8]) -> io::Result<bool> {
    let is_lost = !copies(identity).iter().any(|path| is_readable(path));
    copies(identity).iter().filter(|_| is_lost).try_for_each(|path| write_private(path, saved))?;
    Ok(is_lost)
}

fn is_readable(path: &Path) -> bool {
    matches!(sealed_file::read::<Book>(path), Ok(Some(_)))
}
