//! wasmtime reads a whole directory into memory to list it, so that is paid for beforehand.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;

use rustix::fs::{Dir, Mode, OFlags, openat};
use wasmtime::component::{Resource, ResourceTable};
use wasmtime_wasi::WasiView;
use wasmtime_wasi::filesystem::{Descriptor, WasiFilesystemView};
use wasmtime_wasi::p1::types::Filetype;
use wasmtime_wasi::p1::wasi_snapshot_preview1::WasiSnapshotPreview1;
use wasmtime_wasi::p2::bindings::filesystem::types::HostDescriptor;
use wasmtime_wasi::p2::{FsError, FsResult, ReaddirIterator};
use wasmtime_wasi::runtime::spawn_blocking;
use wiggle::GuestMemory;

use crate::instance::{MAX_HANDLES, State};
use crate::memory::{Budget, Charge, OutOfMemory};

/// Besides its name. WASI 0.1 keeps each in two lists.
const ENTRY_BYTES: u64 = 96;

/// The charges for an instance's open listings, by handle.
#[derive(Default)]
pub(crate) struct Listings(BTreeMap<u32, Charge>);

impl Listings {
    pub(crate) fn refund_closed(&mut self, table: &ResourceTable) {
        self.0.retain(|handle, _| {
            table.get(&Resource::<ReaddirIterator>::new_borrow(*handle)).is_ok()
        });
    }
}

/// A directory that cannot be read costs nothing, and the listing itself says why.
async fn charge(budget: Arc<Budget>, dir: Arc<File>) -> Result<Charge, OutOfMemory> {
    spawn_blocking(move || {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let entries = openat(&dir, ".", flags, Mode::empty()).and_then(Dir::new);
        let mut charge = budget.charge(0)?;
        for entry in entries.into_iter().flatten().map_while(Result::ok) {
            charge.grow(ENTRY_BYTES + entry.file_name().count_bytes() as u64)?;
        }
        Ok(charge)
    })
    .await
}

fn directory(table: &ResourceTable, handle: u32) -> Option<Arc<File>> {
    match table.get(&Resource::<Descriptor>::new_borrow(handle)).ok()? {
        Descriptor::Dir(dir) => Some(dir.dir.clone()),
        Descriptor::File(_) => None,
    }
}

pub(super) async fn read_directory(
    state: &mut State,
    dir: Resource<Descriptor>,
) -> FsResult<Resource<ReaddirIterator>> {
    let (table, listings) = state.listings();
    listings.refund_closed(table);
    let names = match directory(table, dir.rep()) {
        Some(dir) => Some(charge(state.budget(), dir).await.map_err(FsError::trap)?),
        None => None,
    };
    let listing = state.filesystem().read_directory(dir).await?;
    state.listings().1.0.extend(names.map(|names| (listing.rep(), names)));
    Ok(listing)
}

/// wasmtime does not tell which directory is behind a number, so it is found by its inode.
pub(super) async fn charge_module(
    state: &mut State,
    memory: &mut GuestMemory<'_>,
    fd: i32,
) -> Result<Option<Charge>, OutOfMemory> {
    let found = state.preview1().fd_filestat_get(memory, fd.into()).await.ok();
    let Some(found) = found.filter(|found| found.filetype == Filetype::Directory) else {
        return Ok(None);
    };
    for handle in 0..MAX_HANDLES as u32 {
        let Some(dir) = directory(state.ctx().table, handle) else { continue };
        let hash = state.filesystem().metadata_hash(Resource::new_borrow(handle)).await;
        if hash.is_ok_and(|hash| hash.lower == found.ino) {
            return charge(state.budget(), dir).await.map(Some);
        }
    }
    Ok(None)
}
