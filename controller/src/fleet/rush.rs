//! Nodes that lose their connections together, as when a broker or a carrier hiccups. Pure.
//!
//! To mark a node NotReady, and Ready again, rewrites all its pods twice. For a large fleet that takes longer
//! than its return, so those past a rate get time to come back first.

use std::collections::BTreeMap;
use std::time::Duration;

use skerry_protocol::NodeName;

use crate::budget::{Bucket, Rate};

const AT_ONCE: u32 = 250;
const MARKED: Rate = Rate::per_second(10, AT_ONCE);
/// About twice what it takes to let one back in.
const GRACE_PER_NODE: Duration = Duration::from_millis(10);

pub(super) fn grace(fleet: usize) -> Duration {
    GRACE_PER_NODE * u32::try_from(fleet).unwrap_or(u32::MAX)
}

#[derive(Default)]
pub(super) struct Rush {
    marked: Bucket,
    /// Until when each is waited for.
    awaited: BTreeMap<NodeName, Duration>,
}

impl Rush {
    /// For a node that seems gone, in a fleet of that size. `None` if it is to be marked now.
    pub(super) fn reprieve(
        &mut self,
        node: &NodeName,
        fleet: usize,
        now: Duration,
    ) -> Option<Duration> {
        if !self.awaited.contains_key(node) && self.marked.take(MARKED, 1, now) {
            return None;
        }
        Some(*self.awaited.entry(node.clone()).or_insert(now + grace(fleet)))
    }

    pub(super) fn deadline(&self, node: &NodeName) -> Option<Duration> {
        self.awaited.get(node).copied()
    }

    pub(super) fn forget(&mut self, node: &NodeName) {
        self.awaited.remove(node);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_are_marked_at_once_and_the_rest_have_one_deadline_each() {
        let (mut rush, node) = (Rush::default(), |number| format!("n{number}").parse().unwrap());
        let waits =
            Vec::from_iter((0..1000).map(|it| rush.reprieve(&node(it), 1000, Duration::ZERO)));
        let later = Some(Duration::from_secs(10));
        assert_eq!(waits, [vec![None; 250], vec![later; 750]].concat());
        assert_eq!(rush.reprieve(&node(999), 1000, Duration::from_secs(5)), later);
        rush.forget(&node(999));
        assert_eq!(rush.reprieve(&node(999), 1000, Duration::from_secs(5)), None);
    }
}
