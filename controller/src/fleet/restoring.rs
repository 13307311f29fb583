//! A store that was restored from a backup is behind its fleet. It sends the devices nothing until
//! the operator has seen what would stop.

use skerry_objects::Status;

use crate::store::Store;

/// A restore writes this row with [`HELD`]. It is absent in the ordinary course of things.
pub(crate) const ROW: &str = "_restored";
pub(crate) const HELD: &[u8] = b"held";
const RESUMED: &[u8] = b"resumed";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Restoring {
    No,
    Held,
    /// Lately, so that leases from before the restore may still run.
    Resumed,
}

impl Restoring {
    pub(super) fn of(store: &Store) -> Result<Self, Status> {
        Ok(match store.row(ROW)?.as_deref() {
            None => Self::No,
            Some(RESUMED) => Self::Resumed,
            Some(_) => Self::Held,
        })
    }

    pub(super) fn write(self, store: &mut Store) {
        let value = match self {
            Self::No => None,
            Self::Held => Some(HELD),
            Self::Resumed => Some(RESUMED),
        };
        store.set_row(ROW.to_owned(), value.map(bytes::Bytes::from_static));
    }
}
