//! Turns the digests that pods name into code that is ready to start.

mod ahead;
mod borrow;
mod fetch;
mod lend;
mod prepare;
mod shelf;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, Weak};

use skerry_protocol::Digest;
use skerry_protocol::pod::Image;
use skerry_protocol::status::Cause;
use skerry_sandbox::{Program, Sandbox};
use tokio::sync::{Notify, Semaphore, watch};

use crate::link::Uplink;
use crate::peers::Peers;
use crate::task::{Task, blocking};
use crate::{Compile, RunArgs, compiler, machine};
pub(crate) use ahead::Engine;
use prepare::Job;
pub(crate) use prepare::{Failure, size};
pub(crate) use shelf::Shelf;
use skerry_io::lock;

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
    pub(crate) shelf: Arc<Shelf>,
    sandbox: Sandbox,
    pub(crate) uplink: Arc<Uplink>,
    asks_for_code: bool,
    compile_memory: u64,
    downloads: Semaphore,
    changed: Arc<Notify>,
    peers: Arc<Peers>,
    /// Changes while any image moves. A peer that waits for one goes by it.
    progress: AtomicU64,
    /// The images that a job is fetching or compiling, and so a peer may wait for.
    under_way: Tally,
    /// What it is asking of which peer.
    asking: Tally,
    /// The images that a bundle brings, which no pod may name yet.
    pub(crate) expected: Tally,
    /// Those that it has put on the shelf, until their jobs know.
    arrived: Mutex<BTreeSet<Digest>>,
}

/// The images for which a [`Mark`] lives.
#[derive(Default)]
pub(crate) struct Tally(Mutex<Vec<Weak<Digest>>>);

pub(crate) type Mark = Arc<Digest>;

impl Tally {
    pub(crate) fn mark(&self, image: Digest) -> Mark {
        let (mut marks, mark) = (lock(&self.0), Arc::new(image));
        marks.retain(|mark| mark.strong_count() > 0);
        marks.push(Arc::downgrade(&mark));
        mark
    }

    fn all(&self) -> BTreeSet<Digest> {
        lock(&self.0).iter().filter_map(|mark| Some(*mark.upgrade()?)).collect()
    }
}

impl Workshop {
    pub(crate) fn announce(&self, images: impl Iterator<Item = Digest>) {
        lock(&self.arrived).extend(images);
        self.changed.notify_one();
    }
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
        (uplink, peers): (Arc<Uplink>, Arc<Peers>),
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
            peers,
            progress: 0.into(),
            under_way: Tally::default(),
            asking: Tally::default(),
            expected: Tally::default(),
            arrived: Mutex::default(),
        };
        Self { workshop: Arc::new(workshop), jobs: BTreeMap::new() }
    }

    /// Works on these images, and on no others. `history` gives the bases for deltas.
    pub(crate) fn want<'a>(&mut self, images: impl Iterator<Item = &'a Image>, history: &[Image]) {
        let wanted: BTreeMap<Digest, &Image> = images.map(|image| (image.digest, image)).collect();
        let arrived = std::mem::take(&mut *lock(&self.workshop.arrived));
        self.jobs.retain(|digest, (state, _)| {
            let waits = !matches!(*state.borrow(), ImageState::Ready(_) | ImageState::Compiling);
            wanted.contains_key(digest) && !(waits && arrived.contains(digest))
        });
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
        blocking(move || workshop.shelf.collect(&(&in_use | &workshop.expected.all()), &history))
            .await;
    }
}
