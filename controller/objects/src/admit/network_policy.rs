//! NetworkPolicies.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::container::{PROTOCOLS, port_number, port_number_or_name};
use super::defaults::{each, section, set};
use super::metadata::check_selector;
use crate::problem::{Field, Report};

/// Each list of rules, with the field in which a rule names its peers.
const DIRECTIONS: [(&str, &str); 2] = [("ingress", "from"), ("egress", "to")];

pub(super) fn defaults(spec: &mut Value) {
    section(spec, "podSelector");
    let egress = spec.get("egress").is_some();
    set(
        spec,
        "policyTypes",
        if egress { json!(["Ingress", "Egress"]) } else { json!(["Ingress"]) },
    );
    for (direction, _) in DIRECTIONS {
        for rule in each(spec, direction) {
            each(rule, "ports").for_each(|port| set(port, "protocol", "TCP"));
        }
    }
}

pub(super) fn check(spec: &Field, report: &mut Report) {
    check_selector(&spec.get("podSelector"), report);
    let types = spec.get("policyTypes");
    report.at_most_items(&types, DIRECTIONS.len());
    types.items().for_each(|kind| report.one_of(&kind, &["Ingress", "Egress"]));
    for (direction, peers) in DIRECTIONS {
        for rule in spec.get(direction).items() {
            rule.get("ports").items().for_each(|item| ports(&item, report));
            rule.get(peers).items().for_each(|item| peer(&item, report));
        }
    }
}

fn ports(ports: &Field, report: &mut Report) {
    report.one_of(&ports.get("protocol"), PROTOCOLS);
    let (first, last) = (ports.get("port"), ports.get("endPort"));
    if first.is_set() {
        port_number_or_name(&first, report);
    }
    port_number(&last, report);
    match (first.value.as_i64(), last.value.as_i64()) {
        (None, Some(_)) => report.invalid(&last, "may only be specified when `port` is a number"),
        (Some(first), Some(end)) if end < first => {
            report.invalid(&last, "must be greater than or equal to `port`");
        }
        _ => {}
    }
}

fn peer(peer: &Field, report: &mut Report) {
    check_selector(&peer.get("podSelector"), report);
    check_selector(&peer.get("namespaceSelector"), report);
    if peer.keys().next().is_none() {
        report.missing(peer, "must specify a peer");
    }
    let Some(block) = peer.find("ipBlock") else { return };
    if peer.keys().nth(1).is_some() {
        report.forbidden(peer, "may not specify both ipBlock and another peer");
    }
    if !report.require(&block.get("cidr")) {
        return;
    }
    let Some(whole) = network(&block.get("cidr"), report) else { return };
    for exception in block.get("except").items() {
        if network(&exception, report).is_some_and(|part| !whole.surrounds(&part)) {
            report.invalid(&exception, "must be a strict subset of `cidr`");
        }
    }
}

struct Network {
    /// The address, from the highest bit down.
    bits: u128,
    width: u32,
    prefix: u32,
}

impl Network {
    fn parse(text: &str) -> Option<Self> {
        let (address, prefix) = text.split_once('/')?;
        let (bits, width) = match address.parse().ok()? {
            IpAddr::V4(address) => (u128::from(address.to_bits()) << 96, 32),
            IpAddr::V6(address) => (address.to_bits(), 128),
        };
        let digits = Some(prefix).filter(|digits| !digits.starts_with('+'))?;
        Some(Self { bits, width, prefix: digits.parse().ok().filter(|prefix| *prefix <= width)? })
    }

    fn surrounds(&self, part: &Self) -> bool {
        self.width == part.width
            && self.prefix < part.prefix
            && (self.bits ^ part.bits).leading_zeros() >= self.prefix
    }
}

fn network(field: &Field, report: &mut Report) -> Option<Network> {
    let network = Network::parse(field.text());
    if network.is_none() {
        report.invalid(field, "must be a network in CIDR notation, such as 10.9.8.0/24");
    }
    network
}
