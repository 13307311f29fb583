//! A Node object, from its agent's hello and from whether the agent answers.

use std::net::Ipv4Addr;

use jiff::Timestamp;
use serde_json::{Value, json};
use skerry_objects::annotations::LAST_STOP;
use skerry_objects::quantity::Quantity;
use skerry_objects::{Kind, Status};
use skerry_protocol::edge::{RESOURCE_PREFIX, check_device_name};
use skerry_protocol::site::Block;
use skerry_protocol::status::{Cause, NodeStatus, Pressure, Totals};
use skerry_protocol::{Hello, Identity, NodeName, Resources, capability};

use super::pod_status;
use crate::directory;
use crate::events::{self, Event};
use crate::json::{Json, drop_condition, set_condition, truth};
use crate::state::State;
use crate::store::Key;
use crate::view::{
    APPROVED, BY_BUNDLE, CAPABILITIES, CERTIFICATE, CONTAINERS, INGRESS_ADDRESS, KEEP_ALIVE,
    PEER_PORT, Stage, UPDATES_HELD,
};

/// Each node's share of 240.0.0.0/5, a /22. That is enough for 131,072 nodes.
pub(crate) const BLOCK_ADDRESSES: u32 = 1 << (32 - Block::PREFIX);
const POD_NETWORK: std::ops::Range<u32> = 0xf000_0000..0xf800_0000;
/// Seconds of Unix time, the latest first: with `+` when it turned Ready, and with `-` when it ceased to be.
const LINK_HISTORY: &str = "skerry.dev/link-history";
const LINK_CHANGES_KEPT: usize = 12;

pub(super) fn key(name: &NodeName) -> Key {
    Key::cluster(Kind::Node, name.as_str())
}

/// Makes sure that the node has an object and a block of pod addresses.
pub(super) fn ensure(state: &mut State, name: &NodeName) -> Result<(), Status> {
    let key = key(name);
    if state.store.row(&key.row())?.is_none() {
        state.insert(&key, &mut json!({}))?;
    }
    if state.view.node(name).is_none_or(|node| node.block.is_none()) {
        let blocks = &state.view.blocks;
        let next = blocks
            .last_key_value()
            .map_or(POD_NETWORK.start, |(last, _)| last.to_bits() + BLOCK_ADDRESSES);
        let candidates =
            (next..POD_NETWORK.end).chain(POD_NETWORK).step_by(BLOCK_ADDRESSES as usize);
        let block = candidates.map(Ipv4Addr::from_bits).find(|block| !blocks.contains_key(block));
        let block =
            block.ok_or_else(|| Status::forbidden("every block of pod addresses is in use"))?;
        let cidr = format!("{block}/{}", Block::PREFIX);
        state.edit(&key, |node| {
            node["spec"].set("podCIDR", json!(cidr));
            node["spec"].set("podCIDRs", json!([cidr]));
        })?;
    }
    state.settle();
    Ok(())
}

/// A device's text, at a bounded length and with nothing in it that a terminal would obey.
pub(super) fn cut(text: &str) -> String {
    skerry_objects::printable(&Cause::new("", text).message).into_owned()
}

pub(super) fn boot_id(hello: &Hello) -> String {
    format!("{:016x}", hello.run)
}

/// Of a device that is not admitted, it records only what a person needs to judge it.
pub(super) fn introduce(
    state: &mut State,
    name: &NodeName,
    hello: &Hello,
    is_admitted: bool,
) -> Result<(), Status> {
    let run = boot_id(hello);
    let last_stop = cut(&format!("{}: {}", hello.last_stop.reason, hello.last_stop.message));
    if state.store.require(&key(name))?["status"]["nodeInfo"]["bootID"] != run {
        events::record(state, &key(name), Event::normal("AgentStarted", &last_stop))?;
    }
    let registered = directory::stored(&state.store, &Identity::Node(name.clone()))?;
    let certificate = registered.and_then(|it| it.keys().next()).map(|(_, digest)| digest);
    let ingress_address = match hello.ingress_address {
        Some(any) if any.is_unspecified() => hello.host_address,
        given => given,
    };
    state.edit(&key(name), |node| {
        node.annotate(KEEP_ALIVE, Some(hello.keep_alive_seconds.to_string()));
        node.annotate(PEER_PORT, hello.peer_port.map(|port| port.to_string()));
        node.annotate(LAST_STOP, Some(last_stop.clone()));
        // A comma in one would smuggle in another.
        let capabilities = hello.capabilities.iter().filter(|it| !it.contains(','));
        if is_admitted {
            node.annotate(
                CAPABILITIES,
                Some(Vec::from_iter(capabilities.map(|it| cut(it))).join(",")),
            );
            node.annotate(CERTIFICATE, certificate.map(|digest| digest.to_string()));
            node.annotate(INGRESS_ADDRESS, ingress_address.map(|address| address.to_string()));
        }

        let status = &mut node["status"];
        status.set("capacity", resources(&hello.capacity));
        status.set("allocatable", resources(&hello.allocatable));
        let devices =
            hello.capabilities.iter().filter_map(|it| it.strip_prefix(capability::DEVICE));
        for device in devices.filter(|name| check_device_name(name).is_ok()) {
            for list in ["capacity", "allocatable"] {
                status[list].set(&format!("{RESOURCE_PREFIX}{device}"), "1".into());
            }
        }
        let internal =
            hello.host_address.map(|address| json!({ "type": "InternalIP", "address": address }));
        status.set(
            "addresses",
            internal
                .into_iter()
                .chain([json!({ "type": "Hostname", "address": name.as_str() })])
                .collect(),
        );
        let info = json!({
            "architecture": cut(&hello.architecture),
            "operatingSystem": cut(&hello.operating_system),
            "osImage": cut(&hello.os_image),
            "kernelVersion": cut(&hello.kernel),
            "containerRuntimeVersion": cut(&hello.runtime),
            "kubeletVersion": cut(&hello.agent_version),
            "kubeProxyVersion": "", "machineID": "", "systemUUID": "", "bootID": run,
        });
        status.set("nodeInfo", info);
    })
}

/// Without capabilities it is given no pod and belongs to no site, and without a certificate no peer
/// knows it.
pub(super) fn shut_out(
    state: &mut State,
    name: &NodeName,
    reason: &str,
    why: &str,
) -> Result<(), Status> {
    let (now, mut is_news) = (state.now.stamp(), false);
    state.edit(&key(name), |node| {
        [CAPABILITIES, CERTIFICATE, INGRESS_ADDRESS].iter().for_each(|it| node.annotate(it, None));
        drop_condition(&mut node["status"], BY_BUNDLE);
        is_news = node["status"].condition(APPROVED)["reason"] != reason;
        set_condition(&mut node["status"], APPROVED, "False", reason, why, &now);
    })?;
    if is_news { events::record(state, &key(name), Event::warning(reason, why)) } else { Ok(()) }
}

pub(super) fn let_in(state: &mut State, name: &NodeName) -> Result<(), Status> {
    let now = state.now.stamp();
    state.edit(&key(name), |node| {
        set_condition(&mut node["status"], APPROVED, "True", APPROVED, "", &now)
    })
}

fn resources(resources: &Resources) -> Value {
    let canonical = |text: String| {
        text.parse::<Quantity>().map(|quantity| quantity.to_string()).unwrap_or_else(|_| "0".into())
    };
    json!({
        "cpu": canonical(format!("{}m", resources.cpu.0)),
        "memory": canonical(format!("{}Ki", resources.memory_bytes / 1024)),
        "pods": canonical(resources.pods.to_string()),
        CONTAINERS: canonical(resources.containers.to_string()),
    })
}

pub(super) fn take_status(
    state: &mut State,
    name: &NodeName,
    status: &NodeStatus,
) -> Result<(), Status> {
    let now = state.now.stamp();
    state.edit(&key(name), |node| {
        for (annotation, bytes) in totals(&status.totals) {
            node.annotate(annotation, Some(bytes.to_string()));
        }
        match status.is_held {
            true => {
                let why = "until `skerry-agent release` is run on the device";
                set_condition(
                    &mut node["status"],
                    UPDATES_HELD,
                    "True",
                    "HeldAtTheDevice",
                    why,
                    &now,
                )
            }
            false => drop_condition(&mut node["status"], UPDATES_HELD),
        }
        for (pressure, kind) in
            [(Pressure::Memory, "MemoryPressure"), (Pressure::Disk, "DiskPressure")]
        {
            let holds = status.pressures.contains(&pressure);
            set_condition(
                &mut node["status"],
                kind,
                truth(holds),
                &format!("AgentHas{}{kind}", if holds { "" } else { "No" }),
                "",
                &now,
            );
        }
    })
}

/// By the names that they have on a Node and in its metrics.
pub(crate) fn totals(totals: &Totals) -> [(&'static str, u64); 4] {
    [
        ("skerry.dev/bytes-sent", totals.sent),
        ("skerry.dev/bytes-received", totals.received),
        ("skerry.dev/bytes-relayed", totals.relayed),
        ("skerry.dev/bytes-written", totals.written),
    ]
}

fn note_link(node: &mut Value, sign: char, at: Timestamp) {
    let change = format!("{sign}{}", at.as_second());
    let earlier = node.annotation(LINK_HISTORY).unwrap_or_default().split_whitespace();
    let changes = Vec::from_iter([&*change].into_iter().chain(earlier).take(LINK_CHANGES_KEPT));
    node.annotate(LINK_HISTORY, Some(changes.join(" ")));
}

pub(super) fn set_ready(state: &mut State, name: &NodeName) -> Result<(), Status> {
    if state.view.node(name).is_none_or(|node| node.ready) {
        return Ok(());
    }
    tracing::info!(node = %name, "node is ready");
    let (now, wall) = (state.now.stamp(), state.now.wall);
    state.edit(&key(name), |node| {
        note_link(node, '+', wall);
        drop_condition(&mut node["status"], BY_BUNDLE);
        set_condition(
            &mut node["status"],
            "Ready",
            "True",
            "AgentReady",
            "the agent is connected",
            &now,
        )
    })?;
    events::record(
        state,
        &key(name),
        Event::normal("NodeReady", format!("Node {name} status is now: NodeReady")),
    )
}

/// Unreachable is not dead: the node's pods become Unknown, and nothing is deleted.
pub(super) fn set_unreachable(state: &mut State, name: &NodeName, why: &str) -> Result<(), Status> {
    if state.view.node(name).is_none_or(|node| !node.ready) {
        return Ok(());
    }
    tracing::info!(node = %name, why, "node is not ready");
    let (now, wall) = (state.now.stamp(), state.now.wall);
    state.edit(&key(name), |node| {
        note_link(node, '-', wall);
        set_condition(&mut node["status"], "Ready", "Unknown", "NodeStatusUnknown", why, &now)
    })?;
    let running: Vec<Key> = state
        .view
        .pods_of_node(name)
        .filter(|(_, pod)| pod.stage >= Stage::Running)
        .map(|(key, _)| key.clone())
        .collect();
    for pod in &running {
        state.edit(pod, |pod| pod_status::unreachable(pod, &now))?;
    }
    events::record(
        state,
        &key(name),
        Event::warning("NodeNotReady", format!("Node {name} status is now: NodeNotReady ({why})")),
    )
}
