//! What is kept in memory of a node, and of what its pods take up.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use jiff::Timestamp;
use serde_json::Value;
use skerry_objects::disconnection::OUT_OF_SERVICE;
use skerry_protocol::Digest;
use skerry_protocol::pod::Transport;

use super::meta::Uid;
use super::pod::{Gate, PodView, Stage};
use crate::json::{Json, Labels};

/// The agent's capabilities, joined by commas.
pub(crate) const CAPABILITIES: &str = "skerry.dev/capabilities";
/// The agent's longest keep-alive, in seconds.
pub(crate) const KEEP_ALIVE: &str = "skerry.dev/keep-alive-seconds";
/// The digest of the device's certificate, by which its peers know it.
pub(crate) const CERTIFICATE: &str = "skerry.dev/certificate";
pub(crate) const PEER_PORT: &str = "skerry.dev/peer-port";
pub(crate) const INGRESS_ADDRESS: &str = "skerry.dev/ingress-address";
/// These decide what a device is sent and whom it trusts, so only the controller sets them.
pub(crate) const OWNED_ANNOTATIONS: [&str; 4] =
    [CAPABILITIES, CERTIFICATE, PEER_PORT, INGRESS_ADDRESS];
/// Set to "false" by a person: none of the node's traffic is relayed.
const RELAY: &str = "skerry.dev/relay";
const ZONE: &str = "topology.kubernetes.io/zone";
/// The resource of containers that can run at once.
pub(crate) const CONTAINERS: &str = "skerry.dev/containers";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct NodeView {
    pub labels: Labels,
    pub ready: bool,
    pub ready_changed: Option<Timestamp>,
    pub was_heard: bool,
    pub cordoned: bool,
    pub out_of_service: bool,
    pub keep_alive_seconds: u64,
    pub under_pressure: bool,
    pub millicores: u64,
    pub memory_bytes: u64,
    pub pods: u64,
    pub containers: Option<u64>,
    pub capabilities: Vec<String>,
    /// The first address of its block of pod addresses.
    pub block: Option<Ipv4Addr>,
    pub host_address: Option<String>,
    pub peer_port: Option<u16>,
    pub certificate: Option<Digest>,
    pub ingress_address: Option<IpAddr>,
    pub no_relay: bool,
}

impl NodeView {
    pub(super) fn of(node: &Value) -> Self {
        let status = &node["status"];
        let holds = |condition| status.condition(condition)["status"] == "True";
        let address =
            status["addresses"].items().iter().find(|address| address["type"] == "InternalIP");
        Self {
            labels: node["metadata"]["labels"].string_map(),
            ready: holds("Ready"),
            ready_changed: status.condition("Ready")["lastTransitionTime"].text().parse().ok(),
            was_heard: !status.condition("Ready").is_null(),
            cordoned: node["spec"]["unschedulable"].is_true(),
            out_of_service: node["spec"]["taints"]
                .items()
                .iter()
                .any(|taint| taint["key"] == OUT_OF_SERVICE),
            keep_alive_seconds: node
                .annotation(KEEP_ALIVE)
                .and_then(|text| text.parse::<u16>().ok())
                .unwrap_or(0)
                .into(),
            under_pressure: holds("MemoryPressure") || holds("DiskPressure"),
            millicores: status["allocatable"]["cpu"].millis().unwrap_or(0),
            memory_bytes: status["allocatable"]["memory"].units().unwrap_or(0),
            pods: status["allocatable"]["pods"].units().unwrap_or(0),
            containers: status["allocatable"][CONTAINERS].units(),
            capabilities: node
                .annotation(CAPABILITIES)
                .into_iter()
                .flat_map(|list| list.split(','))
                .map(str::to_owned)
                .collect(),
            block: node["spec"]["podCIDR"]
                .text()
                .split_once('/')
                .and_then(|(address, _)| address.parse().ok()),
            host_address: address.map(|address| address["address"].text().to_owned()),
            peer_port: node.annotation(PEER_PORT).and_then(|text| text.parse().ok()),
            certificate: node.annotation(CERTIFICATE).and_then(|text| text.parse().ok()),
            ingress_address: node.annotation(INGRESS_ADDRESS).and_then(|text| text.parse().ok()),
            no_relay: node.annotation(RELAY) == Some("false"),
        }
    }

    pub(crate) fn can(&self, capability: &str) -> bool {
        self.capabilities.iter().any(|has| has == capability)
    }

    /// Empty without the label.
    pub(crate) fn zone(&self) -> &str {
        self.labels.get(ZONE).map_or("", String::as_str)
    }

    pub(crate) fn host_ip(&self) -> Option<IpAddr> {
        self.host_address.as_ref()?.parse().ok()
    }

    pub(crate) fn peer_address(&self) -> Option<SocketAddr> {
        Some(SocketAddr::new(self.host_ip()?, self.peer_port?))
    }
}

/// A terminating pod holds everything until its device has stopped it. A finished one, and a
/// deleted one that never ran, hold only their addresses.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    pub millicores: u64,
    pub memory_bytes: u64,
    pub pods: u64,
    pub containers: u64,
    /// Counted, because a pod and its replacement hold the same port for a while.
    pub host_ports: BTreeMap<(Transport, u16), u32>,
    /// Active pods by controller.
    pub replicas: BTreeMap<Uid, u32>,
    pub addresses: BTreeSet<Ipv4Addr>,
    pub written_off: u64,
}

impl Usage {
    pub(crate) fn set(&mut self, pod: &PodView, present: bool) {
        if let Some(placement) = &pod.placement {
            super::set(&mut self.addresses, &placement.ip, present);
        }
        let never_ran = pod.gate != Gate::Open || pod.template.is_none();
        if pod.stage == Stage::Finished || (pod.deletion.is_some() && never_ran) {
            return;
        }
        let step = if present { u64::saturating_add } else { u64::saturating_sub };
        self.millicores = step(self.millicores, pod.demands.millicores);
        self.memory_bytes = step(self.memory_bytes, pod.demands.memory_bytes);
        self.pods = step(self.pods, 1);
        self.containers = step(self.containers, pod.demands.containers);
        self.written_off = step(self.written_off, pod.written_off.into());
        for port in &pod.demands.host_ports {
            tally(&mut self.host_ports, port, present);
        }
        if let Some(group) = pod.group.as_ref().filter(|_| pod.is_active()) {
            tally(&mut self.replicas, group, present);
        }
    }
}

fn tally<K: Ord + Clone>(counts: &mut BTreeMap<K, u32>, key: &K, present: bool) {
    match (counts.get(key).copied().unwrap_or(0), present) {
        (count, true) => counts.insert(key.clone(), count + 1),
        (0 | 1, false) => counts.remove(key),
        (count, false) => counts.insert(key.clone(), count - 1),
    };
}
