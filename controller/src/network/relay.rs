//! Whether the controller carries a connection between two nodes.

use std::net::Ipv4Addr;

use skerry_protocol::NodeName;
use skerry_protocol::site::{Block, Direction};
use skerry_protocol::tunnel::{Dial, Verdict};

use super::policy::Resolver;
use super::{Network, Placed};
use crate::view::View;

/// The node to pass the dial on to. Policies are checked for both ends, since neither node knows
/// the pods of another site.
pub(crate) fn route<'a>(
    network: &Network,
    view: &'a View,
    asker: &NodeName,
    dial: &Dial,
) -> Result<&'a NodeName, Verdict> {
    let find = |ip: Ipv4Addr| {
        let node = view.blocks.get(&Block::of(ip)?.first())?;
        Placed::on(view, node).find(|it| it.ip == ip)
    };
    let (from, to) = (*dial.from.ip(), *dial.to.ip());
    let own = view.node(asker).and_then(|node| Block::of(node.block?));
    let source = find(from).filter(|it| it.node == asker);
    if source.is_none() && own.map(Block::node_address) != Some(from) {
        return Err(Verdict::Denied);
    }
    let relays = |node| network.relay && view.node(node).is_some_and(|node| !node.no_relay);
    let target = find(to).filter(|it| it.node != asker && relays(asker) && relays(it.node));
    let target = target.filter(|it| !view.is_cut_off(it.pod)).ok_or(Verdict::Unreachable)?;

    let ends: Vec<_> = source.into_iter().chain([target]).collect();
    let policies = Resolver::new(view, &ends, &ends).for_pods(ends.iter().copied());
    let allows = |it: Placed, direction, other: Ipv4Addr| {
        let port = (dial.transport, dial.to.port());
        policies.allows((&it.key.namespace, it.pod.uid), direction, other.into(), port)
    };
    let is_allowed = source.is_none_or(|source| allows(source, Direction::Egress, to))
        && allows(target, Direction::Ingress, from);
    is_allowed.then_some(target.node).ok_or(Verdict::Denied)
}
