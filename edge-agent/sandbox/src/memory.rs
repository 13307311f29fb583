//! A container's memory limit, shared by its instances and by what the host holds for them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use skerry_podnet::PodNet;
use wasmtime::ResourceLimiter;

/// Each memory reserves gigabytes of address space. Composed components have one for each part.
const MAX_MEMORIES: usize = 8;
/// A Python component links each native library as a module of its own, some with a table.
const MAX_TABLES: usize = 128;
const MAX_CORE_INSTANCES: usize = 1024;
/// Tables are host heap, so they are bounded even where memory is not.
const MAX_TABLE_ELEMENTS: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
#[error("the container went past its memory limit")]
pub(crate) struct OutOfMemory;

pub(crate) struct Budget {
    limit: u64,
    charged: AtomicU64,
    /// The network counts its own buffers.
    net: PodNet,
    largest_instance: AtomicU64,
}

impl Budget {
    pub(crate) fn new(limit: Option<u64>, net: PodNet) -> Arc<Self> {
        let limit = limit.unwrap_or(u64::MAX);
        Arc::new(Self { limit, charged: 0.into(), net, largest_instance: 0.into() })
    }

    pub(crate) fn limit(&self) -> u64 {
        self.limit
    }

    pub(crate) fn used(&self) -> u64 {
        self.charged.load(Relaxed) + self.net.buffered_bytes() as u64
    }

    /// The most that any one instance has held.
    pub(crate) fn largest_instance(&self) -> u64 {
        self.largest_instance.load(Relaxed)
    }

    pub(crate) fn charge(self: &Arc<Self>, bytes: u64) -> Result<Charge, OutOfMemory> {
        let mut charge = Charge { budget: self.clone(), bytes: 0 };
        charge.grow(bytes)?;
        Ok(charge)
    }
}

/// A part of a budget, given back on drop.
pub(crate) struct Charge {
    budget: Arc<Budget>,
    bytes: u64,
}

impl Charge {
    pub(crate) fn grow(&mut self, bytes: u64) -> Result<(), OutOfMemory> {
        let room = self.budget.limit.saturating_sub(self.budget.net.buffered_bytes() as u64);
        let add = |charged: u64| charged.checked_add(bytes).filter(|&total| total <= room);
        self.budget.charged.fetch_update(Relaxed, Relaxed, add).map_err(|_| OutOfMemory)?;
        self.bytes += bytes;
        Ok(())
    }

    fn shrink(&mut self, bytes: u64) {
        self.budget.charged.fetch_sub(bytes, Relaxed);
        self.bytes -= bytes;
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.shrink(self.bytes);
    }
}

/// One instance's share of the budget.
///
/// Growth past the limit is a trap, not a failed `memory.grow`: a guest whose allocator fails
/// mostly aborts, which would hide the cause.
pub(crate) struct Limiter {
    charge: Charge,
    /// The part of the charge that is for the host's side.
    host_bytes: u64,
}

impl Limiter {
    pub(crate) fn new(budget: &Arc<Budget>) -> Result<Self, OutOfMemory> {
        Ok(Self { charge: budget.charge(0)?, host_bytes: 0 })
    }

    pub(crate) fn set_host_bytes(&mut self, bytes: u64) -> Result<(), OutOfMemory> {
        // Only the difference moves, or another instance could take what this one still needs.
        let kept = self.host_bytes.min(bytes);
        self.charge.shrink(std::mem::replace(&mut self.host_bytes, kept) - kept);
        self.grow(bytes - kept)?;
        self.host_bytes = bytes;
        Ok(())
    }

    fn grow(&mut self, bytes: u64) -> Result<(), OutOfMemory> {
        self.charge.grow(bytes)?;
        self.charge.budget.largest_instance.fetch_max(self.charge.bytes, Relaxed);
        Ok(())
    }

    fn growing(&mut self, bytes: u64, within_maximum: bool) -> wasmtime::Result<bool> {
        self.grow(bytes)?;
        if !within_maximum {
            self.charge.shrink(bytes);
        }
        Ok(within_maximum)
    }
}

// wasmtime also reports failures for growth that it never asked about, so a failure refunds
// nothing: a guest could otherwise win back the charge for memory that it holds.
impl ResourceLimiter for Limiter {
    fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        let bytes = desired.saturating_sub(current) as u64;
        self.growing(bytes, desired as u64 <= maximum.map_or(1 << 32, |most| most as u64))
    }

    fn table_growing(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        let bytes = desired.saturating_sub(current).saturating_mul(size_of::<usize>()) as u64;
        self.growing(bytes, desired <= maximum.unwrap_or(usize::MAX).min(MAX_TABLE_ELEMENTS))
    }

    fn instances(&self) -> usize {
        MAX_CORE_INSTANCES
    }

    fn tables(&self) -> usize {
        MAX_TABLES
    }

    fn memories(&self) -> usize {
        MAX_MEMORIES
    }
}
