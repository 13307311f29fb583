//! Pod addresses. They go round a node's block, so that one is given out again as late as can be: a
//! peer that is offline still takes it for the earlier pod's, in its Services and its policies.

use std::net::Ipv4Addr;

use skerry_protocol::NodeName;
use skerry_protocol::site::Block;

use super::subject::Candidate;
use crate::fleet::BLOCK_ADDRESSES;
use crate::state::State;
use crate::view::{NodeView, Usage};

/// Gives out the node's next address.
pub(super) fn take(state: &mut State, node: &NodeName) -> Option<Ipv4Addr> {
    let it = Candidate::find(&state.view, node)?;
    // This row holds the address that the block gave out last.
    let cursor = format!("_cursors/{}", Block::of(it.node.block?)?.first());
    // A failure stays in the store, and fails the commit.
    let last = state.store.row(&cursor).ok()?;
    let last = last.and_then(|bytes| str::from_utf8(&bytes).ok()?.parse().ok());
    let address = free(it.node, it.usage, last)?;
    state.store.set_row(cursor, Some(address.to_string().into()));
    Some(address)
}

/// The next after `last`. Addresses that look like a network, a gateway or a broadcast are left out.
pub(super) fn free(node: &NodeView, usage: &Usage, last: Option<Ipv4Addr>) -> Option<Ipv4Addr> {
    let block = node.block?.to_bits();
    let last = last.map_or(0, |address| address.to_bits() % BLOCK_ADDRESSES);
    let mut addresses = (1..=BLOCK_ADDRESSES)
        .map(|step| Ipv4Addr::from_bits(block + (last + step) % BLOCK_ADDRESSES));
    addresses.find(|address| {
        !matches!(address.octets()[3], 0 | 1 | 255) && !usage.addresses.contains(address)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_hands_out_each_address_once_and_then_fills_gaps() {
        let node = NodeView { block: Some(Ipv4Addr::new(240, 0, 4, 0)), ..NodeView::default() };
        let next = |usage: &Usage| free(&node, usage, usage.addresses.last().copied());
        let mut usage = Usage::default();
        while let Some(address) = next(&usage) {
            assert!(usage.addresses.insert(address));
        }
        assert_eq!(usage.addresses.len(), 4 * 253);
        assert_eq!(
            (usage.addresses.first(), usage.addresses.last()),
            (Some(&[240, 0, 4, 2].into()), Some(&[240, 0, 7, 254].into()))
        );
        let freed = Ipv4Addr::new(240, 0, 5, 9);
        usage.addresses.remove(&freed);
        assert_eq!(next(&usage), Some(freed));
    }
}
