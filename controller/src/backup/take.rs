//! Streams a backup from a live controller. The core only opens a snapshot; another thread reads it.

use std::collections::BTreeSet;
use std::io::{self, BufWriter, Write};
use std::ops::ControlFlow;
use std::sync::Arc;

use skerry_io::Piece;
use skerry_objects::{Kind, Status};
use skerry_protocol::Digest;
use tokio::sync::{Semaphore, mpsc};

use super::format::{Hashed, Head, Writer};
use crate::api::{Api, PIECE_BYTES, Pieces};
use crate::authority::Authority;
use crate::images::Kept;
use crate::store::Snapshot;
use crate::view::View;

/// Each takes a thread, and keeps the store from reusing its pages.
const AT_ONCE: usize = 4;
/// Of the images that are named in warnings.
const MAX_WARNINGS: usize = 20;

#[derive(Clone)]
pub(crate) struct Backups {
    authority: Arc<Authority>,
    slots: Arc<Semaphore>,
}

impl Backups {
    pub(crate) fn new(authority: Arc<Authority>) -> Self {
        Self { authority, slots: Arc::new(Semaphore::new(AT_ONCE)) }
    }
}

/// The file's bytes, and warnings.
pub(crate) async fn take(api: &Api) -> Result<(mpsc::Receiver<Piece>, Vec<String>), Status> {
    let slot = api.backups.slots.clone().try_acquire_owned().map_err(|_| {
        let message = format!("{AT_ONCE} backups are under way; try again when one has ended");
        Status::new(429, "TooManyRequests", message)
    })?;
    let blobs = api.blobs.clone();
    // In one step of the core, so that no image is collected between the snapshot and its keeping.
    let opened = api.engine.read(move |core, _| {
        let view = &core.state.view;
        let kept = blobs.keep(|digest| view.image_users.get(digest).next().is_some());
        let kept = kept.map_err(|error| {
            Status::new(500, "InternalError", format!("cannot list the images: {error}"))
        })?;
        Ok((core.state.store.snapshot()?, lost_images(view, &kept.digests()), kept))
    });
    let (snapshot, warnings, kept) = opened.await?;
    let (engine, generation) = (api.engine.clone(), api.backups.authority.generation());
    let (keys, (sender, pieces)) = (api.backups.authority.file(), mpsc::channel(1));
    tokio::task::spawn_blocking(move || {
        let out = BufWriter::with_capacity(PIECE_BYTES, Pieces(&sender));
        match write(out, keys, snapshot, &kept) {
            Err(error) => drop(sender.blocking_send(Err(error.to_string()))),
            // A full disk takes no note, and the backup is good all the same.
            Ok(()) => drop(tokio::runtime::Handle::current().block_on(
                engine.write(move |core| crate::trust::note_backup(&mut core.state, generation)),
            )),
        }
        drop(slot);
    });
    Ok((pieces, warnings))
}

/// Images that the controller once had, and that its disk has lost.
fn lost_images(view: &View, kept: &BTreeSet<Digest>) -> Vec<String> {
    let mut seen = BTreeSet::new();
    let needs = view.objects.iter().flat_map(|(key, entry)| {
        let digests = match view.pod(key).and_then(|pod| pod.template.as_ref()) {
            Some(template) => &template.images[..],
            None if key.kind == Kind::Image => &entry.meta.images,
            None => &[],
        };
        digests.iter().map(move |digest| (key, digest))
    });
    let lost = needs.filter(|(_, digest)| !kept.contains(digest) && seen.insert(**digest));
    let warning = |(key, digest): (&crate::store::Key, _)| {
        format!(
            "the backup lacks the image {digest} of {} {key}, as the controller does; push it again",
            key.kind
        )
    };
    lost.map(warning).take(MAX_WARNINGS).collect()
}

pub(super) fn write(
    out: impl Write,
    keys: Vec<u8>,
    snapshot: Snapshot,
    kept: &Kept,
) -> io::Result<()> {
    let (taken, epoch, revision) =
        (jiff::Timestamp::now().as_second(), snapshot.epoch, snapshot.revision);
    let mut writer = Writer::new(out, &Head { taken, epoch, revision, keys })?;
    let mut written = Ok(());
    let scanned = snapshot.scan("", None, |row, bytes| {
        written = writer.row(row, bytes);
        if written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    scanned.map_err(|error| io::Error::other(format!("cannot read the store: {error}")))?;
    written?;
    // The images may take long, and meanwhile the store should reuse its pages.
    drop(snapshot);
    for digest in kept.digests() {
        let failed = |why: &dyn std::fmt::Display| {
            io::Error::other(format!("cannot read the image {digest}: {why}"))
        };
        let file = kept.open(&digest).map_err(|error| failed(&error))?;
        let (size, mut content) = (file.metadata()?.len(), Hashed::new(file));
        writer.image(digest, size, &mut content).map_err(|error| failed(&error))?;
        if content.digest() != digest {
            return Err(failed(&kept.blobs.discard_damaged(&digest)));
        }
    }
    writer.finish()
}
