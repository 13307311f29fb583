//! What is kept in memory of a node, and of what its pods take up.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use serde_json::Value;
use skerry_objects::disconnection::OUT_OF_SERVICE;
use skerry_protocol::pod::Transport;

use super::meta::Uid;
use super::pod::{Gate, PodView, Stage};
use crate::json::{Json, Labels};

/// The agent's capabilities, joined by commas.
pub(crate) const CAPABILITIES: &str = "skerry.dev/capabilities";
/// The agent's longest keep-alive, in seconds.
pub(crate) const KEEP_ALIVE: &str = "skerry.dev/keep-alive-seconds";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct NodeView {
    pub labels: Labels,
    pub ready: bool,
    pub was_heard: bool,
    pub cordoned: bool,
    pub out_of_service: bool,
    pub keep_alive_seconds: u64,
    pub under_pressure: bool,
    pub millicores: u64,
    pub memory_bytes: u64,
    pub pods: u64,
    pub capabilities: Vec<String>,
    /// The first address of its block of pod addresses.
    pub block: Option<Ipv4Addr>,
    pub host_address: Option<String>,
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
        }
    }
}

/// A terminating pod holds everything until its device has stopped it. A finished one, and a
/// deleted one that never ran, hold only their addresses.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    pub millicores: u64,
    pub memory_bytes: u64,
    pub pods: u64,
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
