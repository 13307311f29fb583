//! Which node a pod should go to: filters, then a score.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use skerry_protocol::{NodeName, capability};

use crate::fleet::BLOCK_ADDRESSES;
use crate::view::{Demands, NodeView, Uid, Usage, has_all};

#[derive(Debug, Clone, Copy)]
pub(super) struct Candidate<'a> {
    pub name: &'a NodeName,
    pub node: &'a NodeView,
    pub usage: &'a Usage,
    /// An outdated pod of the same Deployment is about to stop here.
    pub vacating: bool,
}

/// Gives the reason when the node will not do.
type Filter = fn(&Demands, &Candidate) -> Option<&'static str>;

/// A node is counted under the first reason that it gives. A pod that names its node goes there
/// even while the node is cordoned or away, as in Kubernetes.
const FILTERS: &[Filter] = &[
    |pod, it| {
        pod.node_name
            .as_ref()
            .is_some_and(|name| name != it.name.as_str())
            .then_some("node(s) didn't match the requested node name")
    },
    |pod, it| {
        (!has_all(&it.node.labels, &pod.node_selector))
            .then_some("node(s) didn't match Pod's node affinity/selector")
    },
    |pod, it| {
        // A node that has just returned is ready once it has said which of its pods still run.
        let away = !it.node.ready || it.usage.written_off > 0;
        (pod.node_name.is_none() && away).then_some("node(s) were not ready")
    },
    |pod, it| (pod.node_name.is_none() && it.node.cordoned).then_some("node(s) were unschedulable"),
    |pod, it| {
        (pod.node_name.is_none() && it.node.under_pressure)
            .then_some("node(s) were short of memory or disk")
    },
    |pod, it| {
        (it.node.out_of_service && !pod.tolerates_out_of_service)
            .then_some("node(s) were out of service")
    },
    |pod, it| {
        let lacking = pod.capabilities.iter().find(|needed| !it.node.can(needed))?;
        Some(match *lacking {
            capability::HOST_PATH => {
                "node(s) allow no hostPath volumes (start the agent with --allow-path)"
            }
            _ => "node(s) have an agent that lacks a capability which the pod needs",
        })
    },
    |pod, it| {
        let taken = pod.host_ports.iter().any(|port| it.usage.host_ports.contains_key(port));
        taken.then_some("node(s) didn't have free ports for the requested pod ports")
    },
    |pod, it| {
        exceeds(pod.millicores, it.usage.millicores, it.node.millicores)
            .then_some("Insufficient cpu")
    },
    |pod, it| {
        exceeds(pod.memory_bytes, it.usage.memory_bytes, it.node.memory_bytes)
            .then_some("Insufficient memory")
    },
    |_, it| exceeds(1, it.usage.pods, it.node.pods).then_some("Too many pods"),
    |pod, it| {
        exceeds(pod.containers, it.usage.containers, it.node.containers?)
            .then_some("node(s) had no room for more containers (see the agent's --max-containers)")
    },
    |_, it| {
        free_address(it, it.usage.addresses.last().copied())
            .is_none()
            .then_some("node(s) had no free pod address")
    },
];

fn exceeds(wanted: u64, used: u64, allocatable: u64) -> bool {
    wanted > 0 && used.saturating_add(wanted) > allocatable
}

pub(super) fn objection(pod: &Demands, candidate: &Candidate) -> Option<&'static str> {
    FILTERS.iter().find_map(|filter| filter(pod, candidate))
}

/// Lower is better: the fewest replicas of the same set, then a place that is being vacated, then
/// the emptiest node.
fn score(pod: &Demands, group: Option<&Uid>, it: &Candidate) -> (u32, bool, u128, u64) {
    let share = |wanted: u64, used: u64, allocatable: u64| {
        (u128::from(wanted) + u128::from(used)) * 100 / u128::from(allocatable.max(1))
    };
    let load = share(pod.millicores, it.usage.millicores, it.node.millicores)
        + share(pod.memory_bytes, it.usage.memory_bytes, it.node.memory_bytes);
    (
        group.and_then(|group| it.usage.replicas.get(group)).copied().unwrap_or(0),
        !it.vacating,
        load,
        it.usage.pods,
    )
}

/// The best node, or a sentence that counts the nodes by reason.
pub(super) fn choose<'a>(
    pod: &Demands,
    group: Option<&Uid>,
    nodes: impl Iterator<Item = Candidate<'a>>,
) -> Result<Candidate<'a>, String> {
    let mut objections = BTreeMap::new();
    let fitting = nodes.filter(|it| {
        objection(pod, it).map(|reason| *objections.entry(reason).or_insert(0usize) += 1).is_none()
    });
    if let Some(best) = fitting.min_by_key(|it| score(pod, group, it)) {
        return Ok(best);
    }
    if objections.is_empty() {
        return Err(
            "no nodes available to schedule pods; join a device with `skerry token create`".into(),
        );
    }
    let total: usize = objections.values().sum();
    let mut reasons: Vec<_> = objections.into_iter().collect();
    reasons.sort_by_key(|(_, count)| Reverse(*count));
    let reasons: Vec<String> =
        reasons.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
    Err(format!("0/{total} nodes are available: {}.", reasons.join(", ")))
}

/// The next after `last`. Addresses that look like a network, a gateway or a broadcast are left out.
pub(super) fn free_address(it: &Candidate, last: Option<Ipv4Addr>) -> Option<Ipv4Addr> {
    let block = it.node.block?.to_bits();
    let last = last.map_or(0, |address| address.to_bits() % BLOCK_ADDRESSES);
    let mut addresses = (1..=BLOCK_ADDRESSES)
        .map(|step| Ipv4Addr::from_bits(block + (last + step) % BLOCK_ADDRESSES));
    addresses.find(|address| {
        !matches!(address.octets()[3], 0 | 1 | 255) && !it.usage.addresses.contains(address)
    })
}

#[cfg(test)]
mod tests {
    use skerry_protocol::pod::Transport;

    use super::*;

    fn node() -> NodeView {
        let (block, capabilities) =
            (Some(Ipv4Addr::new(240, 0, 4, 0)), vec![capability::PODS.into()]);
        NodeView {
            ready: true,
            millicores: 1000,
            memory_bytes: 1000,
            pods: 3,
            capabilities,
            block,
            ..NodeView::default()
        }
    }

    fn pick(pod: &Demands, nodes: &[(NodeView, Usage)]) -> Result<String, String> {
        let names: Vec<NodeName> =
            (0..nodes.len()).map(|at| format!("n{at}").parse().unwrap()).collect();
        let candidates = names.iter().zip(nodes).map(|(name, (node, usage))| Candidate {
            name,
            node,
            usage,
            vacating: false,
        });
        choose(pod, Some(&"set".into()), candidates).map(|it| it.name.to_string())
    }

    #[test]
    fn every_node_is_counted_under_its_reason() {
        let port = (Transport::Tcp, 80);
        let pod = Demands {
            millicores: 500,
            memory_bytes: 500,
            host_ports: vec![port],
            capabilities: vec![capability::PODS],
            ..Demands::default()
        };
        let free = Usage::default;
        let nodes = [
            (NodeView { ready: false, ..node() }, free()),
            (NodeView { ready: false, ..node() }, free()),
            (NodeView { cordoned: true, ..node() }, free()),
            (NodeView { capabilities: vec![], ..node() }, free()),
            (node(), Usage { millicores: 501, ..free() }),
            (node(), Usage { memory_bytes: 501, ..free() }),
            (node(), Usage { pods: 3, ..free() }),
            (node(), Usage { host_ports: [(port, 1)].into(), ..free() }),
        ];
        assert_eq!(
            pick(&pod, &nodes).unwrap_err(),
            "0/8 nodes are available: 2 node(s) were not ready, 1 Insufficient cpu, 1 Insufficient memory, 1 Too many pods, \
             1 node(s) didn't have free ports for the requested pod ports, \
             1 node(s) have an agent that lacks a capability which the pod needs, 1 node(s) were unschedulable."
        );
        assert_eq!(
            pick(
                &pod,
                &[(node(), Usage { millicores: 500, memory_bytes: 500, pods: 2, ..free() })]
            ),
            Ok("n0".into())
        );
        assert_eq!(pick(&Demands { node_name: Some("n1".into()), ..pod }, &nodes), Ok("n1".into()));
    }

    #[test]
    fn spreading_comes_before_load() {
        let sibling = Usage { replicas: [("set".into(), 1)].into(), pods: 1, ..Usage::default() };
        let busy = |millicores| Usage { millicores, pods: 2, ..Usage::default() };
        assert_eq!(
            pick(
                &Demands::default(),
                &[(node(), sibling), (node(), busy(900)), (node(), busy(800))]
            ),
            Ok("n2".into())
        );
    }

    #[test]
    fn a_block_hands_out_each_address_once_and_then_fills_gaps() {
        let (name, node, mut usage) = ("n".parse().unwrap(), node(), Usage::default());
        while let Some(address) = free_address(
            &Candidate { name: &name, node: &node, usage: &usage, vacating: false },
            usage.addresses.last().copied(),
        ) {
            assert!(usage.addresses.insert(address));
        }
        assert_eq!(usage.addresses.len(), 4 * 253);
        assert_eq!(
            (usage.addresses.first(), usage.addresses.last()),
            (Some(&[240, 0, 4, 2].into()), Some(&[240, 0, 7, 254].into()))
        );
        let freed = Ipv4Addr::new(240, 0, 5, 9);
        usage.addresses.remove(&freed);
        assert_eq!(
            free_address(
                &Candidate { name: &name, node: &node, usage: &usage, vacating: false },
                usage.addresses.last().copied()
            ),
            Some(freed)
        );
    }
}
