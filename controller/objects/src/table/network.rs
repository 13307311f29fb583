//! The cells of Services, their endpoints, Ingresses and NetworkPolicies.

use std::collections::BTreeSet;

use serde_json::Value;

use super::cells::or;
use super::{NONE, UNSET};
use crate::json::{list, plain, text};
use crate::selector::LabelSelector;

/// The first few, and how many more there are.
fn few(mut items: impl Iterator<Item = String>, absent: &str) -> String {
    let shown = items.by_ref().take(3).collect::<Vec<_>>().join(",");
    match items.count() {
        0 => or(shown, absent),
        more => format!("{shown} + {more} more..."),
    }
}

pub(super) fn balancers(object: &Value) -> String {
    let points = list(&object["status"]["loadBalancer"]["ingress"]).iter();
    let names: BTreeSet<_> =
        points.map(|point| text(point.get("ip").unwrap_or(&point["hostname"]))).collect();
    few(names.into_iter().map(str::to_owned), "")
}

pub(super) fn external_address(service: &Value) -> String {
    match text(&service["spec"]["type"]) {
        "ExternalName" => text(&service["spec"]["externalName"]).into(),
        "LoadBalancer" => or(balancers(service), "<pending>"),
        _ => NONE.into(),
    }
}

pub(super) fn endpoints(endpoints: &Value) -> String {
    let Some(subsets) = endpoints["subsets"].as_array() else { return NONE.into() };
    let targets = subsets.iter().flat_map(|subset| {
        let mut ports: Vec<_> =
            list(&subset["ports"]).iter().map(|port| format!(":{}", port["port"])).collect();
        if ports.is_empty() {
            ports.push(String::new());
        }
        ports.into_iter().flat_map(|port| {
            let addresses = list(&subset["addresses"]).iter();
            addresses.map(move |address| format!("{}{port}", text(&address["ip"])))
        })
    });
    few(targets, "")
}

pub(super) fn slice_ports(slice: &Value) -> String {
    let ports = list(&slice["ports"]).iter();
    few(ports.map(|port| or(plain(port.get("port").unwrap_or(&port["name"])), "*")), UNSET)
}

pub(super) fn slice_addresses(slice: &Value) -> String {
    let endpoints = list(&slice["endpoints"]).iter();
    few(endpoints.flat_map(|endpoint| list(&endpoint["addresses"])).map(plain), UNSET)
}

pub(super) fn hosts(ingress: &Value) -> String {
    few(list(&ingress["spec"]["rules"]).iter().filter_map(|rule| rule.get("host")).map(plain), "*")
}

pub(super) fn ingress_ports(ingress: &Value) -> String {
    if ingress["spec"].get("tls").is_some() { "80, 443" } else { "80" }.into()
}

pub(super) fn pod_selector(policy: &Value) -> String {
    or(LabelSelector::from_value(&policy["spec"]["podSelector"]).to_string(), NONE)
}
