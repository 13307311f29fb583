//! Endpoints and EndpointSlices: where a Service leads.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use serde_json::Value;

use super::container::{PROTOCOLS, port_number};
use super::defaults::{each, set};
use super::service::is_service_address;
use crate::names;
use crate::problem::{Field, Report};

/// Kubernetes' limits on one slice and on one of its endpoints.
const MAX_ENDPOINTS: usize = 1000;
const MAX_ADDRESSES: usize = 100;

pub(super) fn defaults(endpoints: &mut Value) {
    for subset in each(endpoints, "subsets") {
        each(subset, "ports").for_each(|port| set(port, "protocol", "TCP"));
    }
}

pub(super) fn slice_defaults(slice: &mut Value) {
    for port in each(slice, "ports") {
        set(port, "name", "");
        set(port, "protocol", "TCP");
    }
}

pub(super) fn check(endpoints: &Field, report: &mut Report) {
    for subset in endpoints.get("subsets").items() {
        let (ready, unready) = (subset.get("addresses"), subset.get("notReadyAddresses"));
        if !ready.is_set() && !unready.is_set() {
            report.missing(&subset, "must specify `addresses` or `notReadyAddresses`");
        }
        for endpoint in ready.items().chain(unready.items()) {
            report.demand(&endpoint.get("ip"), address);
            whereabouts(&endpoint, report);
        }
        let several = subset.get("ports").items().nth(1).is_some();
        for port in subset.get("ports").items() {
            report.require(&port.get("port"));
            if several {
                report.require(&port.get("name"));
            }
        }
        ports(&subset.get("ports"), report);
    }
}

pub(super) fn check_slice(slice: &Field, report: &mut Report) {
    let family = slice.get("addressType");
    report.require(&family);
    report.one_of(&family, &["FQDN", "IPv4", "IPv6"]);
    report.at_most_items(&slice.get("endpoints"), MAX_ENDPOINTS);
    for endpoint in slice.get("endpoints").items() {
        let addresses = endpoint.get("addresses");
        report.require(&addresses);
        report.at_most_items(&addresses, MAX_ADDRESSES);
        if family.text() == "IPv4" {
            addresses.items().for_each(|item| report.check(&item, address));
        }
        whereabouts(&endpoint, report);
    }
    ports(&slice.get("ports"), report);
}

fn whereabouts(endpoint: &Field, report: &mut Report) {
    report.check(&endpoint.get("hostname"), names::dns_label);
    report.check(&endpoint.get("nodeName"), names::dns_subdomain);
}

fn ports(ports: &Field, report: &mut Report) {
    let mut seen = BTreeSet::new();
    for port in ports.items() {
        let name = port.get("name");
        if !name.text().is_empty() {
            report.check(&name, names::dns_label);
        }
        if !seen.insert(name.text()) {
            report.duplicate(&name);
        }
        port_number(&port.get("port"), report);
        report.one_of(&port.get("protocol"), PROTOCOLS);
    }
}

/// Loopback passes, unlike in Kubernetes: it is how a Service fronts a program on the host.
fn address(text: &str) -> Result<(), &'static str> {
    let address: Ipv4Addr =
        text.parse().map_err(|_| "must be an IPv4 address, such as 10.9.8.7")?;
    if address.is_unspecified() || address.is_broadcast() || address.is_multicast() {
        Err("must be the address of one host")
    } else if address.is_link_local() {
        Err("may not be in the link-local range (169.254.0.0/16)")
    } else if is_service_address(address) {
        Err("may not be the address of a Service")
    } else {
        Ok(())
    }
}
