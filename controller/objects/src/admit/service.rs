//! Services.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use serde_json::Value;

use super::container::{PROTOCOLS, port_number, port_number_or_name};
use super::metadata::check_labels;
use crate::names;
use crate::problem::{Field, Report};

/// Where cluster IPs come from: an address and the length of its prefix.
const SERVICE_NETWORK: (Ipv4Addr, u32) = (Ipv4Addr::new(248, 0, 0, 0), 12);
pub const NODE_PORTS: RangeInclusive<u16> = 30000..=32767;

/// The network's first and last addresses are never given out.
pub(super) fn is_service_address(address: Ipv4Addr) -> bool {
    let (network, prefix) = SERVICE_NETWORK;
    (1..u32::MAX >> prefix).contains(&address.to_bits().wrapping_sub(network.to_bits()))
}

pub(super) fn has_node_ports(spec: &Value) -> bool {
    spec["type"] == "NodePort" || spec["type"] == "LoadBalancer"
}

pub(super) fn check(spec: &Field, report: &mut Report) {
    let (kind, address) = (spec.get("type"), spec.get("clusterIP"));
    report.one_of(&kind, &["ClusterIP", "NodePort", "LoadBalancer", "ExternalName"]);
    let headless = address.text() == "None";
    if headless && has_node_ports(spec.value) {
        report.invalid(&address, format_args!("a {} Service cannot be headless", kind.text()));
    } else if address.is_set() && !headless && !address.text().parse().is_ok_and(is_service_address)
    {
        let (network, prefix) = SERVICE_NETWORK;
        report.invalid(
            &address,
            format_args!(
                "must be None or an address inside {network}/{prefix}; leave it out to be given one"
            ),
        );
    }
    if spec
        .get("clusterIPs")
        .items()
        .enumerate()
        .any(|(index, item)| index > 0 || item.value != address.value)
    {
        report.invalid(&spec.get("clusterIPs"), "must hold only the value of clusterIP");
    }

    check_labels(&spec.get("selector"), report);
    if kind.text() == "ExternalName" {
        external_name(spec, report);
    } else if !headless {
        report.require(&spec.get("ports"));
    }
    ports(&spec.get("ports"), kind.text(), report);
    routing(spec, report);
}

fn external_name(spec: &Field, report: &mut Report) {
    report.demand(&spec.get("externalName"), |name| {
        names::dns_subdomain(name.strip_suffix('.').unwrap_or(name))
    });
    for unused in ["clusterIP", "ipFamilies", "ipFamilyPolicy"].map(|name| spec.find(name)) {
        unused
            .iter()
            .for_each(|field| report.forbidden(field, "may not be set for ExternalName services"));
    }
}

fn routing(spec: &Field, report: &mut Report) {
    const DAY_SECONDS: i64 = 24 * 60 * 60;
    report.one_of(&spec.get("sessionAffinity"), &["ClientIP", "None"]);
    let timeout = spec.get("sessionAffinityConfig").get("clientIP").get("timeoutSeconds");
    report.between(&timeout, 1, DAY_SECONDS);
    let external = spec.get("externalTrafficPolicy");
    report.one_of(&spec.get("internalTrafficPolicy"), &["Cluster", "Local"]);
    report.one_of(&external, &["Cluster", "Local"]);
    if external.is_set() && !has_node_ports(spec.value) {
        report.invalid(&external, "may only be set when `type` is 'NodePort' or 'LoadBalancer'");
    }
    if let Some(allocate) = spec.find("allocateLoadBalancerNodePorts")
        && spec.value["type"] != "LoadBalancer"
    {
        report.forbidden(&allocate, "may only be used when `type` is 'LoadBalancer'");
    }
}

fn ports(ports: &Field, kind: &str, report: &mut Report) {
    let several = ports.items().nth(1).is_some();
    let (mut names, mut numbers) = (BTreeSet::new(), BTreeSet::new());
    for port in ports.items() {
        let (name, protocol, node_port) =
            (port.get("name"), port.get("protocol"), port.get("nodePort"));
        report.check(&name, names::dns_label);
        if several && !name.is_set() {
            report.missing(&name, "a Service with several ports must name each");
        } else if !names.insert(name.text()) {
            report.duplicate(&name);
        }
        report.one_of(&protocol, PROTOCOLS);
        report.require(&port.get("port"));
        port_number(&port.get("port"), report);
        if port.get("port").is_set() {
            port_number_or_name(&port.get("targetPort"), report);
        }
        if node_port.is_set() && kind == "ClusterIP" {
            report.forbidden(
                &node_port,
                "may not be used when `type` is 'ClusterIP'; set `type: NodePort`",
            );
        }
        report.between(&node_port, (*NODE_PORTS.start()).into(), (*NODE_PORTS.end()).into());
        for field in ["port", "nodePort"] {
            if port.value[field]
                .as_i64()
                .is_some_and(|number| !numbers.insert((field, number, protocol.text())))
            {
                report.duplicate(&port.get(field));
            }
        }
    }
}
