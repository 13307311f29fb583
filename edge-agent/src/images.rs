//! Turns the digests that pods name into code that is ready to start.

mod ahead;
mod fetch;
mod prepare;
mod shelf;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use skerry_protocol::Digest;
use skerry_protocol::pod::Image;
use skerry_protocol::status::Cause;
use skerry_sandbox::{Program, Sandbox};
use tokio::sync::{Notify, Semaphore, watch};

use crate::link::Uplink;
use crate::task::{Task, blocking};
use crate::{Compile, RunArgs, compiler, machine};
pub(crate) use ahead::Engine;
use prepare::Job;
pub(crate) use prepare::{Failure, size};
pub(crate) use shelf::Shelf;

/// Two, so that a small image need not wait for a large one. More would only share the link.
const DOWNLOADS_AT_ONCE: usize = 2;
/// A device with less memory than this cannot spare what compiling a large image takes.
const SMALL_DEVICE_BYTES: u64 = 1 << 30;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum ImageState {
    /// Being looked for on the disk.
    Loading,
    /// With the progress in words.
    Pulling(String),
    Compiling,
    Failed {
        cause: Cause,
        by_disk: bool,
    },
    Ready(Code),
}

#[derive(Debug, Clone)]
pub(crate) struct Code(pub(crate) Arc<Program>);

impl PartialEq for Code {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// What the jobs of all images share.
pub(crate) struct Workshop {
    shelf: Arc<Shelf>,
    sandbox: Sandbox,
    pub(crate) uplink: Arc<Uplink>,
    asks_for_code: bool,
    compile_memory: u64,
    downloads: Semaphore,
    changed: Arc<Notify>,
}

pub(crate) struct Images {
    pub(crate) workshop: Arc<Workshop>,
    jobs: BTreeMap<Digest, (watch::Receiver<ImageState>, Task)>,
}

impl Images {
    /// `changed` is notified whenever an image's state changes.
    pub(crate) fn new(
        dir: PathBuf,
        args: &RunArgs,
        sandbox: Sandbox,
        uplink: Arc<Uplink>,
        changed: Arc<Notify>,
    ) -> Self {
        let asks_for_code = match args.compile {
            Compile::Auto => machine::total_memory() < SMALL_DEVICE_BYTES,
            Compile::Device => false,
            Compile::Controller => true,
        };
        let workshop = Workshop {
            shelf: Arc::new(Shelf::new(dir, &sandbox.fingerprint())),
            sandbox,
            uplink,
            asks_for_code,
            compile_memory: args.compile_memory.unwrap_or_else(compiler::default_memory),
            downloads: Semaphore::new(DOWNLOADS_AT_ONCE),
            changed,
        };
        Self { workshop: Arc::new(workshop), jobs: BTreeMap::new() }
    }

    /// Works on these images, and on no others. `history` gives the bases for deltas.
    pub(crate) fn want<'a>(&mut self, images: impl Iterator<Item = &'a Image>, history: &[Image]) {
        let wanted: BTreeMap<Digest, &Image> = images.map(|image| (image.digest, image)).collect();
        self.jobs.retain(|digest, _| wanted.contains_key(digest));
        for (digest, image) in wanted {
            self.jobs.entry(digest).or_insert_with(|| {
                let versions =
                    history.iter().filter(|v| v.name == image.name && v.digest != digest);
                let bases = versions.map(|version| version.digest).collect();
                let (state, receiver) = watch::channel(ImageState::Loading);
                let job = Job::new(self.workshop.clone(), image.clone(), bases, state);
                (receiver, Task::spawn(job.run()))
            });
        }
    }

    pub(crate) fn state(&self, image: Digest) -> ImageState {
        self.jobs.get(&image).map_or(ImageState::Loading, |(state, _)| state.borrow().clone())
    }

    pub(crate) fn are_loading(&self) -> bool {
        self.jobs.values().any(|(state, _)| *state.borrow() == ImageState::Loading)
    }

    /// Whether an image waits for the disk to take writes again.
    pub(crate) fn lack_disk(&self) -> bool {
        let lacks = |state: &ImageState| matches!(state, ImageState::Failed { by_disk: true, .. });
        self.jobs.values().any(|(state, _)| lacks(&state.borrow()))
    }

    /// Removes the files of unused images, but for the latest one of each name in `history`.
    pub(crate) async fn collect(&self, in_use: BTreeSet<Digest>, history: Vec<Image>) {
        let workshop = self.workshop.clone();
        blocking(move || workshop.shelf.collect(&in_use, &history)).await;
    }
}
