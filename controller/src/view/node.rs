//! What is kept in memory of a node, and of what its pods take up.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use jiff::Timestamp;
use serde_json::Value;
use skerry_objects::ZONE;
pub(crate) use skerry_objects::annotations::CERTIFICATE;
use skerry_objects::annotations::{MAINTENANCE_WINDOW, RELAY, SERIAL_NUMBER};
use skerry_objects::disconnection::OUT_OF_SERVICE;
use skerry_protocol::enrol::serial_number;
use skerry_protocol::pod::Transport;
use skerry_protocol::{Digest, capability};

use super::meta::Uid;
use super::pod::PodView;
use crate::json::{Json, Labels};
use crate::scheduler::{Effect, Taint};

/// The agent's capabilities, joined by commas.
pub(crate) const CAPABILITIES: &str = "skerry.dev/capabilities";
/// The agent's longest keep-alive, in seconds.
pub(crate) const KEEP_ALIVE: &str = "skerry.dev/keep-alive-seconds";
pub(crate) const PEER_PORT: &str = "skerry.dev/peer-port";
pub(crate) const INGRESS_ADDRESS: &str = "skerry.dev/ingress-address";
/// These decide what a device is sent and whom it trusts, so only the controller sets them.
pub(crate) const OWNED_ANNOTATIONS: [&str; 4] =
    [CAPABILITIES, CERTIFICATE, PEER_PORT, INGRESS_ADDRESS];
/// The condition of a node at whose device a person holds the updates.
pub(crate) const UPDATES_HELD: &str = "UpdatesHeld";
/// The condition of a node that has a maintenance window.
pub(crate) const IN_WINDOW: &str = "InMaintenanceWindow";
/// The condition of a node that is away, and gets its assignments in files.
pub(crate) const BY_BUNDLE: &str = "ByBundle";
/// The condition that is false while the device waits for approval, or is revoked.
pub(crate) const APPROVED: &str = "Approved";
/// The resource of containers that can run at once.
pub(crate) const CONTAINERS: &str = "skerry.dev/containers";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct NodeView {
    pub labels: Labels,
    pub ready: bool,
    pub ready_changed: Option<Timestamp>,
    pub was_heard: bool,
    pub cordoned: bool,
    pub taints: Vec<Taint>,
    pub out_of_service: bool,
    pub keep_alive_seconds: u64,
    pub memory_pressure: bool,
    pub disk_pressure: bool,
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
    /// Of the device that it was registered for, as it is compared.
    pub serial: Option<String>,
    /// As it is written.
    pub window: Option<String>,
    /// It is held, or outside its window.
    pub is_closed: bool,
    pub by_bundle: bool,
    /// It waits for approval, or is revoked.
    pub is_shut_out: bool,
}

impl NodeView {
    pub(super) fn of(node: &Value) -> Self {
        let status = &node["status"];
        let holds = |condition| status.condition(condition)["status"] == "True";
        let address =
            status["addresses"].items().iter().find(|address| address["type"] == "InternalIP");
        let taints: Vec<_> = node["spec"]["taints"].items().iter().filter_map(Taint::of).collect();
        // It would be sent every TLS key, so the device's own word is not enough.
        let may_serve = node["metadata"]["labels"][crate::trust::labels::INGRESS] == "true";
        Self {
            labels: node["metadata"]["labels"].string_map(),
            ready: holds("Ready"),
            is_shut_out: status.condition(APPROVED)["status"] == "False",
            ready_changed: status.condition("Ready")["lastTransitionTime"].text().parse().ok(),
            was_heard: !status.condition("Ready").is_null(),
            cordoned: node["spec"]["unschedulable"].is_true(),
            out_of_service: (taints.iter()).any(|taint| {
                taint.key == OUT_OF_SERVICE && taint.effect != Effect::PreferNoSchedule
            }),
            taints,
            keep_alive_seconds: node
                .annotation(KEEP_ALIVE)
                .and_then(|text| text.parse::<u16>().ok())
                .unwrap_or(0)
                .into(),
            memory_pressure: holds("MemoryPressure"),
            disk_pressure: holds("DiskPressure"),
            millicores: status["allocatable"]["cpu"].millis().unwrap_or(0),
            memory_bytes: status["allocatable"]["memory"].units().unwrap_or(0),
            pods: status["allocatable"]["pods"].units().unwrap_or(0),
            containers: status["allocatable"][CONTAINERS].units(),
            capabilities: node
                .annotation(CAPABILITIES)
                .into_iter()
                .flat_map(|list| list.split(','))
                .filter(|name| may_serve || *name != capability::INGRESS)
                .map(str::to_owned)
                .collect(),
            block: node["spec"]["podCIDR"]
                .text()
                .split_once('/')
                .and_then(|(address, _)| address.parse().ok()),
            host_address: address.map(|address| address["address"].text().to_owned()),
            serial: node.annotation(SERIAL_NUMBER).and_then(serial_number),
            peer_port: node.annotation(PEER_PORT).and_then(|text| text.parse().ok()),
            certificate: node.annotation(CERTIFICATE).and_then(|text| text.parse().ok()),
            ingress_address: node
                .annotation(INGRESS_ADDRESS)
                .filter(|_| may_serve)
                .and_then(|text| text.parse().ok()),
            no_relay: node.annotation(RELAY) == Some("false"),
            window: node.annotation(MAINTENANCE_WINDOW).map(str::to_owned),
            is_closed: holds(UPDATES_HELD) || status.condition(IN_WINDOW)["status"] == "False",
            by_bundle: holds(BY_BUNDLE),
        }
    }

    pub(crate) fn can(&self, capability: &str) -> bool {
        self.capabilities.iter().any(|has| has == capability)
    }

    pub(crate) fn offers(&self, device: &str) -> bool {
        self.capabilities.iter().any(|has| has.strip_prefix(capability::DEVICE) == Some(device))
    }

    /// Its agent puts updates of its pods off now.
    pub(crate) fn defers(&self) -> bool {
        self.is_closed && self.can(capability::CHARTER)
    }

    pub(crate) fn tainted(&self, effect: Effect) -> impl Iterator<Item = &Taint> {
        self.taints.iter().filter(move |taint| taint.effect == effect)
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

/// Of the pods that [hold room](PodView::holds_room). The others hold only their addresses and images.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    pub millicores: u64,
    pub memory_bytes: u64,
    pub pods: u64,
    pub containers: u64,
    /// Counted, because a pod and its replacement hold the same port for a while.
    pub host_ports: BTreeMap<(Transport, u16), u32>,
    pub devices: BTreeMap<String, u32>,
    /// Active pods by controller.
    pub replicas: BTreeMap<Uid, u32>,
    /// Pods by their priority.
    pub priorities: BTreeMap<i32, u32>,
    /// What the node has or is fetching, with the number of containers that use each.
    pub images: BTreeMap<Digest, u32>,
    pub addresses: BTreeSet<Ipv4Addr>,
    pub written_off: u64,
}

impl Usage {
    pub(crate) fn set(&mut self, pod: &PodView, present: bool) {
        if let Some(placement) = &pod.placement {
            super::set(&mut self.addresses, &placement.ip, present);
        }
        for image in pod.template.iter().flat_map(|template| &template.images) {
            tally(&mut self.images, image, present);
        }
        if !pod.holds_room() {
            return;
        }
        let step = if present { u64::saturating_add } else { u64::saturating_sub };
        self.millicores = step(self.millicores, pod.demands.millicores);
        self.memory_bytes = step(self.memory_bytes, pod.demands.memory_bytes);
        self.pods = step(self.pods, 1);
        self.containers = step(self.containers, pod.demands.containers);
        self.written_off = step(self.written_off, pod.written_off.into());
        tally(&mut self.priorities, &pod.demands.priority, present);
        pod.demands.devices.iter().for_each(|device| tally(&mut self.devices, device, present));
        for port in &pod.demands.host_ports {
            tally(&mut self.host_ports, port, present);
        }
        if let Some(group) = pod.group.as_ref().filter(|_| pod.is_active() && pod.standby.is_none())
        {
            tally(&mut self.replicas, group, present);
        }
    }
}

/// Counts one up or down, and keeps no zeros.
pub(crate) fn tally<K: Ord + Clone>(counts: &mut BTreeMap<K, u32>, key: &K, present: bool) {
    match (counts.get(key).copied().unwrap_or(0), present) {
        (count, true) => counts.insert(key.clone(), count + 1),
        (0 | 1, false) => counts.remove(key),
        (count, false) => counts.insert(key.clone(), count - 1),
    };
}
