//! Which nodes share a LAN.

use std::collections::BTreeMap;
use std::fmt;
use std::net::Ipv4Addr;
use std::sync::Arc;

use skerry_protocol::{NodeName, capability};

use super::NodeView;

/// Each is told of all the others, and a home router's network holds no more.
const MAX_IN_ZONE: usize = 250;
/// Unlabelled nodes suit a home lab. In a larger fleet, most are surely not on one LAN.
const MAX_UNLABELLED: usize = 100;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SiteId {
    /// Empty for the unlabelled nodes.
    Zone(Arc<str>),
    Alone(NodeName),
}

impl fmt::Display for SiteId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Zone(zone) => write!(f, "zone/{zone}"),
            Self::Alone(node) => write!(f, "node/{node}"),
        }
    }
}

/// Nodes by their blocks, which were given out in the order of joining.
#[derive(Debug, Default)]
struct Zone {
    inside: BTreeMap<Ipv4Addr, NodeName>,
    /// Past the limit. Each stands alone.
    outside: BTreeMap<Ipv4Addr, NodeName>,
}

#[derive(Debug, Default)]
pub(crate) struct Sites(BTreeMap<Arc<str>, Zone>);

impl Sites {
    pub(super) fn set(&mut self, name: &NodeName, node: &NodeView, present: bool) {
        let Some(block) = node.block.filter(|_| node.can(capability::PODS)) else { return };
        let zone = self.0.entry(node.zone().into()).or_default();
        if present {
            zone.inside.insert(block, name.clone());
            let limit = if node.zone().is_empty() { MAX_UNLABELLED } else { MAX_IN_ZONE };
            if zone.inside.len() > limit {
                zone.outside.extend(zone.inside.pop_last());
            }
        } else if zone.inside.remove(&block).is_some() {
            zone.inside.extend(zone.outside.pop_first());
        } else {
            zone.outside.remove(&block);
        }
        if zone.inside.is_empty() {
            self.0.remove(node.zone());
        }
    }

    /// Also those that stand alone.
    pub(crate) fn in_zone(&self, zone: &str) -> impl Iterator<Item = &NodeName> + use<'_> {
        self.0.get(zone).into_iter().flat_map(|it| it.inside.values().chain(it.outside.values()))
    }

    pub(crate) fn of(&self, name: &NodeName, node: &NodeView) -> SiteId {
        match (self.0.get_key_value(node.zone()), node.block) {
            (Some((id, zone)), Some(block)) if zone.inside.contains_key(&block) => {
                SiteId::Zone(id.clone())
            }
            _ => SiteId::Alone(name.clone()),
        }
    }

    pub(crate) fn members<'a>(&'a self, site: &'a SiteId) -> impl Iterator<Item = &'a NodeName> {
        let (zone, alone) = match site {
            SiteId::Zone(zone) => (self.0.get(zone), None),
            SiteId::Alone(node) => (None, Some(node)),
        };
        zone.into_iter().flat_map(|zone| zone.inside.values()).chain(alone)
    }

    /// The node that a newcomer to a full zone may just have pushed out.
    pub(crate) fn first_outside(&self, zone: &str) -> Option<&NodeName> {
        self.0.get(zone)?.outside.values().next()
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = SiteId> {
        self.0.iter().flat_map(|(id, zone)| {
            let alone = zone.outside.values().cloned().map(SiteId::Alone);
            alone.chain([SiteId::Zone(id.clone())])
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_earliest_hundred_unlabelled_nodes_share_a_site() {
        let nodes: Vec<(NodeName, NodeView)> = (0..102)
            .map(|index| {
                let block = Some(Ipv4Addr::new(240, index, 0, 0));
                let capabilities = vec![capability::PODS.into()];
                let node = NodeView { block, capabilities, ..NodeView::default() };
                (format!("n{index}").parse().unwrap(), node)
            })
            .collect();
        let mut sites = Sites::default();
        let alone = |sites: &Sites| -> Vec<usize> {
            let is_alone =
                |at: &usize| matches!(sites.of(&nodes[*at].0, &nodes[*at].1), SiteId::Alone(_));
            (0..nodes.len()).filter(is_alone).collect()
        };
        nodes.iter().rev().for_each(|(name, node)| sites.set(name, node, true));
        assert_eq!(alone(&sites), [100, 101]);
        sites.set(&nodes[7].0, &nodes[7].1, false);
        assert_eq!(alone(&sites), [7, 101]);
        sites.set(&nodes[7].0, &nodes[7].1, true);
        assert_eq!(alone(&sites), [100, 101]);
        assert_eq!(sites.all().count(), 3);
    }
}
