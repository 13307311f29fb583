//! How guests' memories share the process's address space.

use std::sync::Arc;

use tokio::sync::{AcquireError, OwnedSemaphorePermit, Semaphore};

use crate::target::STACK;

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
/// Each instance takes about seven of the 65,530 mappings that Linux allows a process.
const MAX_INSTANCES: u64 = 8000;
/// One instance in so many is kept for exec probes and for handlers' concurrent requests.
const SPARE_ONE_IN: u64 = 16;

/// Code is compiled for one layout, and all the guests of a node have the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Layout {
    /// On a 64-bit machine each memory reserves all that a guest can address, so that its accesses
    /// need no checks. A 32-bit machine has only this layout, and checks them.
    #[default]
    Fast,
    /// Each memory reserves a little, and moves when it outgrows that. The checks that this needs
    /// halve the speed of a tight loop.
    Compact,
}

/// What is set aside for one memory, in bytes.
pub(crate) struct Reservation {
    pub(crate) initial: u64,
    /// On either side.
    pub(crate) guard: u64,
    /// Beyond its new size, when it has to move.
    pub(crate) growth: u64,
}

impl Layout {
    pub(crate) fn reservation(self, is_32_bit: bool) -> Reservation {
        match self {
            _ if is_32_bit => Reservation { initial: 10 * MIB, guard: 0, growth: 4 * MIB },
            Self::Fast => Reservation { initial: 4 * GIB, guard: 32 * MIB, growth: 2 * GIB },
            Self::Compact => Reservation { initial: 64 * MIB, guard: 64 << 10, growth: 64 * MIB },
        }
    }

    /// How many instances with one memory each fit into `space` bytes.
    fn instances(self, space: u64, is_32_bit: bool) -> u32 {
        let Reservation { initial, guard, .. } = self.reservation(is_32_bit);
        // The rest is for the agent itself, compiled code, the gaps that they leave, and memories
        // that outgrow a small reservation.
        let usable = space - (space / 3).min(8 * GIB);
        (usable / (initial + 2 * guard + STACK as u64)).min(MAX_INSTANCES) as u32
    }
}

/// A node's layout, and what fits with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Floor {
    pub layout: Layout,
    /// How many containers may run at once.
    pub containers: u32,
    /// How many more instances there is room for.
    spare: u32,
}

impl Floor {
    /// The fast layout, unless `wanted` containers need the compact one. `space` is in bytes.
    pub fn plan(space: u64, wanted: Option<u32>) -> Self {
        Self::plan_for(space, wanted, cfg!(target_pointer_width = "32"))
    }

    fn plan_for(space: u64, wanted: Option<u32>, is_32_bit: bool) -> Self {
        let with = |layout: Layout| {
            let instances = layout.instances(space, is_32_bit);
            let fit = instances - u64::from(instances).div_ceil(SPARE_ONE_IN) as u32;
            let containers = wanted.map_or(fit, |wanted| wanted.min(fit));
            Self { layout, containers, spare: instances - containers }
        };
        let (fast, compact) = (with(Layout::Fast), with(Layout::Compact));
        let is_enough = fast.containers >= wanted.unwrap_or(1);
        if is_enough || compact.containers <= fast.containers { fast } else { compact }
    }

    /// What handlers may borrow. A quarter stays free for exec probes, which cannot wait.
    pub(crate) fn loans(self) -> Arc<Semaphore> {
        Arc::new(Semaphore::new((self.spare - self.spare.div_ceil(4)) as usize))
    }
}

/// The address space for a container's instances: its own for one, and loans for any more. So a
/// burst of requests queues, and never takes the room that another container needs to start.
pub(crate) struct Room {
    own: Arc<Semaphore>,
    loans: Arc<Semaphore>,
}

impl Room {
    pub(crate) fn new(loans: Arc<Semaphore>) -> Self {
        Self { own: Arc::new(Semaphore::new(1)), loans }
    }

    /// Waits for room for one instance, which lasts until the result is dropped.
    pub(crate) async fn take(&self) -> Result<OwnedSemaphorePermit, AcquireError> {
        tokio::select! {
            biased;
            own = self.own.clone().acquire_owned() => own,
            loan = self.loans.clone().acquire_owned() => loan,
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::Layout::{Compact, Fast};
    use super::*;

    #[test]
    fn the_layout_is_fast_unless_more_is_asked_than_fits() {
        const PI: u64 = 512 * GIB;
        let rows = [
            // (512 - 8) GiB / (4 GiB + 66 MiB) is 124, of which 8 are spare.
            ("a Pi offers what fits", PI, None, false, (Fast, 116)),
            ("or less, if asked", PI, Some(20), false, (Fast, 20)),
            ("up to the last that fits", PI, Some(116), false, (Fast, 116)),
            ("one more takes the other layout", PI, Some(117), false, (Compact, 117)),
            ("which has its own limit", PI, Some(u32::MAX), false, (Compact, 7316)),
            ("a PC runs out of mappings first", 1 << 47, None, false, (Fast, 7500)),
            ("where the other layout is no help", 1 << 47, Some(9000), false, (Fast, 7500)),
            ("a space that fits no fast guest", 6 * GIB, None, false, (Compact, 57)),
            ("32 bits have one layout", 3 * GIB, Some(500), true, (Fast, 159)),
            ("no space", 0, None, false, (Fast, 0)),
        ];
        for (name, space, wanted, is_32_bit, expected) in rows {
            let floor = Floor::plan_for(space, wanted, is_32_bit);
            assert_eq!((floor.layout, floor.containers), expected, "{name}");
        }
    }

    #[test]
    fn a_busy_handler_leaves_its_neighbour_room() {
        let loans = Floor::plan_for(512 * GIB, None, false).loans();
        let (busy, neighbour) = (Room::new(loans.clone()), Room::new(loans));
        let mut taken: Vec<_> = (0..16).map_while(|_| busy.take().now_or_never()).collect();
        assert_eq!(taken.len(), 1 + 6);
        let own = neighbour.take().now_or_never();
        assert!(own.is_some() && neighbour.take().now_or_never().is_none());
        taken.pop();
        assert!(neighbour.take().now_or_never().is_some());
    }
}
