//! What the old agent needs in order to come back, in case the new one leaves it unreadable.
//!
//! It is put back only then. Otherwise the old agent goes on from what the new one has learnt, and so
//! neither returns to an older assignment nor runs again what has ended.

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};
use skerry_io::files::write_private;

use crate::cache::{Cache, Rows};
use crate::data_dir::{CACHE, FALLBACK, IDENTITY, remove};
use crate::ledger::Ledger;
use crate::sealed_file::{self, Stored};
use crate::{RunArgs, identity};

pub(super) const FILE: &str = "before";

#[derive(Serialize, Deserialize)]
struct Snapshot {
    identity: Vec<u8>,
    brokers: Option<Vec<u8>>,
    rows: Rows,
}

impl Stored for Snapshot {
    const HEADER: &'static str = "skerry snapshot 1\n";
}

fn cache(args: &RunArgs) -> io::Result<Cache> {
    Cache::open(args.data_dir.join(CACHE), args.data_dir.join(FALLBACK)).map_err(io::Error::other)
}

pub(super) fn take(args: &RunArgs, dir: &Path) -> io::Result<()> {
    let identity = std::fs::read(args.data_dir.join(IDENTITY))?;
    let brokers = identity::brokers::saved(&args.data_dir.join(IDENTITY));
    sealed_file::write(
        &dir.join(FILE),
        &Snapshot { identity, brokers, rows: cache(args)?.rows().clone() },
    )
}

/// Safe to cut short, and to repeat.
pub(super) fn restore_if_need_be(args: &RunArgs, dir: &Path) -> io::Result<()> {
    let Some(Snapshot { identity, brokers, rows }) = sealed_file::read(&dir.join(FILE))? else {
        return Ok(());
    };
    let path = args.data_dir.join(IDENTITY);
    if !identity::is_readable(&path) {
        tracing::warn!("the identity is put back as it was before the upgrade");
        write_private(&path, &identity)?;
    }
    if let Some(saved) = brokers
        && identity::brokers::put_back(&path, &saved)?
    {
        tracing::warn!("the controller's addresses are put back as they were before the upgrade");
    }
    let member = identity::peek(&path, args).map_err(io::Error::other)?;
    let member = member.ok_or_else(|| io::Error::other("the device has no identity"))?;
    let version = |rows: &Rows| {
        Ledger::from_rows(rows, &member.signers(), &member.name)
            .assignment
            .map(|it| it.held.version)
    };
    if cache(args).ok().and_then(|cache| version(cache.rows())) < version(&rows) {
        tracing::warn!("the cache is put back as it was before the upgrade");
        [CACHE, FALLBACK].iter().for_each(|name| remove(&args.data_dir.join(name)));
        cache(args)?.write(rows).map_err(io::Error::other)?;
    }
    Ok(())
}
