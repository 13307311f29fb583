//! Holds a volume to its size, with no help from the file system: a call that would take it past
//! that fails as on a full disk, and nothing that is in it is lost.
//!
//! Growth is charged before it happens, and nothing is ever credited. So the sum is an upper bound,
//! and only when it reaches the limit is the volume measured.

mod components;
mod modules;
mod stream;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use wasmtime_wasi::runtime::spawn_blocking;

pub(crate) use self::components::guard as guard_components;
pub(crate) use self::modules::guard as guard_modules;
use crate::{Kind, Mount, lock};

/// Sizes count in whole blocks, and every entry as at least one, which bounds their number too.
const BLOCK: u64 = 4096;

/// Everything in a volume, with no link followed. `None` stands for a part that cannot be read.
type Entries = Box<dyn Iterator<Item = Option<Metadata>>>;

/// The size of one volume. All its mounts, in every container, share it.
pub struct Capacity {
    limit: AtomicU64,
    entries: Box<dyn Fn() -> Entries + Send + Sync>,
    /// At least what is in use. It is held while the volume is measured.
    charged: tokio::sync::Mutex<u64>,
    /// A file that has lost its name takes up room until it is closed.
    open: Mutex<Vec<Weak<File>>>,
}

#[derive(Debug)]
struct Full;

fn cost(bytes: u64) -> u64 {
    bytes.div_ceil(BLOCK).max(1).saturating_mul(BLOCK)
}

impl Capacity {
    /// `entries` lists the volume, and may block. What it cannot read counts as filling it.
    pub fn new<I>(bytes: u64, entries: impl Fn() -> I + Send + Sync + 'static) -> Arc<Self>
    where
        I: Iterator<Item = Option<Metadata>> + 'static,
    {
        Arc::new(Self {
            limit: bytes.into(),
            entries: Box::new(move || Box::new(entries())),
            charged: u64::MAX.into(),
            open: Mutex::default(),
        })
    }

    /// It holds at once, for running guests too.
    pub fn resize(&self, bytes: u64) {
        self.limit.store(bytes, Relaxed);
    }

    fn measure(&self) -> u64 {
        let open: Vec<_> = lock(&self.open).iter().filter_map(Weak::upgrade).collect();
        let open = open.iter().filter_map(|file| file.metadata().ok());
        let nameless = open.filter(|found| found.nlink() == 0).map(Some);
        let (mut seen, mut sum) = (BTreeSet::new(), 0u64);
        for found in (self.entries)().chain(nameless) {
            let Some(found) = found else { return u64::MAX };
            let is_counted = found.is_file() && found.nlink() != 1 && !seen.insert(found.ino());
            let bytes = if found.is_file() && !is_counted { found.len() } else { 0 };
            sum = sum.saturating_add(cost(bytes));
        }
        sum
    }

    fn add(&self, charged: &mut u64, bytes: u64) -> bool {
        let sum = charged.checked_add(bytes).filter(|sum| *sum <= self.limit.load(Relaxed));
        sum.map(|sum| *charged = sum).is_some()
    }

    /// `false` if it cannot tell at once that there is room.
    fn try_charge(&self, bytes: u64) -> bool {
        bytes == 0 || self.charged.try_lock().is_ok_and(|mut charged| self.add(&mut charged, bytes))
    }

    async fn charge(self: Arc<Self>, bytes: u64) -> Result<(), Full> {
        if self.try_charge(bytes) {
            return Ok(());
        }
        let mut charged = self.charged.lock().await;
        if self.add(&mut charged, bytes) {
            return Ok(());
        }
        let this = self.clone();
        *charged = spawn_blocking(move || this.measure()).await;
        if self.add(&mut charged, bytes) { Ok(()) } else { Err(Full) }
    }
}

impl fmt::Debug for Capacity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Capacity({:?})", self.limit)
    }
}

/// An open file or directory in a volume that has a capacity.
#[derive(Clone)]
struct Tab {
    capacity: Arc<Capacity>,
    /// `None` for a directory.
    file: Option<Arc<File>>,
}

impl Tab {
    fn opened(&self, file: Option<Arc<File>>) -> Self {
        let mut open = lock(&self.capacity.open);
        open.retain(|file| file.strong_count() > 0);
        open.extend(file.as_ref().map(Arc::downgrade));
        Self { capacity: self.capacity.clone(), file }
    }

    fn size(&self) -> u64 {
        self.file.as_ref().and_then(|file| file.metadata().ok()).map_or(0, |found| found.len())
    }

    /// What a write would add. Without an offset, it is at the end.
    fn growth(&self, offset: Option<u64>, length: u64) -> u64 {
        let size = self.size();
        cost(offset.unwrap_or(size).saturating_add(length)).saturating_sub(cost(size))
    }

    async fn write(&self, offset: Option<u64>, length: u64) -> Result<(), Full> {
        self.capacity.clone().charge(self.growth(offset, length)).await
    }

    async fn add_entry(&self) -> Result<(), Full> {
        self.capacity.clone().charge(BLOCK).await
    }
}

/// Keeps the volume from being measured, which could miss what is renamed meanwhile.
async fn hold_still(tab: Option<&Tab>) -> Option<tokio::sync::MutexGuard<'_, u64>> {
    Some(tab?.capacity.charged.lock().await)
}

/// One instance's [`Tab`]s, by descriptor.
pub(crate) struct Tabs {
    mounts: Vec<Option<Tab>>,
    open: BTreeMap<u32, Tab>,
}

impl Tabs {
    pub(crate) fn new(mounts: &[Mount], kind: Kind) -> Self {
        let tab = |mount: &Mount| Some(Tab { capacity: mount.capacity.clone()?, file: None });
        let mut tabs = Self { mounts: mounts.iter().map(tab).collect(), open: BTreeMap::new() };
        if kind == Kind::Module {
            // Its mounts are open from the start, after the three standard streams.
            tabs.set_mounts(3..);
        }
        tabs
    }

    fn set_mounts(&mut self, descriptors: impl Iterator<Item = u32>) {
        for (tab, descriptor) in self.mounts.clone().into_iter().zip(descriptors) {
            self.set(descriptor, tab);
        }
    }

    fn get(&self, descriptor: u32) -> Option<Tab> {
        self.open.get(&descriptor).cloned()
    }

    fn set(&mut self, descriptor: u32, tab: Option<Tab>) {
        match tab {
            Some(tab) => self.open.insert(descriptor, tab),
            None => self.open.remove(&descriptor),
        };
    }

    /// A volume is a file system of its own: nothing is linked or renamed into it or out of it.
    fn are_apart(&self, one: u32, other: u32) -> bool {
        let volume = |descriptor| self.open.get(&descriptor).map(|tab| Arc::as_ptr(&tab.capacity));
        volume(one) != volume(other)
    }
}
