//! Service addresses and node ports. Each is claimed by a row of the store, so a request that is
//! undone gives its claims back, and two Services in one file cannot take the same.

use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use serde_json::{Value, json};
use skerry_objects::{Problem, Status};

use crate::json::Json;
use crate::state::State;
use crate::store::Key;

/// 248.0.0.0/12, without its first and last address.
const ADDRESSES: RangeInclusive<u32> = 0xf800_0001..=0xf80f_fffe;
const NODE_PORTS: RangeInclusive<u32> =
    *skerry_objects::NODE_PORTS.start() as u32..=*skerry_objects::NODE_PORTS.end() as u32;

fn address_row(address: impl std::fmt::Display) -> String {
    format!("_claims/address/{address}")
}

fn port_row(port: u32) -> String {
    format!("_claims/node-port/{port}")
}

/// Every node opens a load balancer's ports, so no two Services can have the same.
fn balancer_rows(spec: &Value) -> impl Iterator<Item = String> {
    let ports = spec["ports"].items().iter().filter(|_| spec["type"] == "LoadBalancer");
    ports.map(|port| match port["port"].count() {
        number if NODE_PORTS.contains(&number) => port_row(number),
        number => format!("_claims/balancer/{}/{number}", port["protocol"].text()),
    })
}

pub(crate) fn release(state: &mut State, service: &Value) {
    let spec = &service["spec"];
    let ports = spec["ports"]
        .items()
        .iter()
        .filter_map(|port| port.get("nodePort"))
        .map(|port| port_row(port.count()));
    for row in ports.chain(balancer_rows(spec)).chain([address_row(spec["clusterIP"].text())]) {
        state.store.set_row(row, None);
    }
}

/// Claims what the Service names, and picks what it leaves open.
pub(crate) fn assign(
    state: &mut State,
    key: &Key,
    service: &mut Value,
    old: Option<&Value>,
) -> Result<(), Status> {
    if let Some(old) = old {
        if old["spec"] == service["spec"] {
            return Ok(());
        }
        release(state, old);
    }
    let spec = &mut service["spec"];
    if spec["type"] == "ExternalName" {
        return Ok(());
    }
    if spec["clusterIP"].text().is_empty() {
        let address = free(state, ADDRESSES, "Service addresses", |bits| {
            address_row(Ipv4Addr::from_bits(bits))
        })?;
        spec.set("clusterIP", Ipv4Addr::from_bits(address).to_string().into());
    }
    spec.set("clusterIPs", json!([spec["clusterIP"]]));
    if spec["clusterIP"] != "None" {
        claim(
            state,
            key,
            address_row(spec["clusterIP"].text()),
            "spec.clusterIP".into(),
            &spec["clusterIP"],
        )?;
    }
    for (index, row) in balancer_rows(spec).enumerate() {
        claim(state, key, row, format!("spec.ports[{index}].port"), &spec["ports"][index]["port"])?;
    }
    let picks = match spec["type"].text() {
        "NodePort" => true,
        "LoadBalancer" => spec["allocateLoadBalancerNodePorts"] != false,
        _ => return Ok(()),
    };
    let mut ports: Vec<_> =
        spec["ports"].as_array_mut().into_iter().flatten().enumerate().collect();
    // Named ports first, so that a picked one cannot be among them.
    ports.sort_by_key(|(_, port)| port["nodePort"].count() == 0);
    for (index, port) in ports {
        if port["nodePort"].count() == 0 {
            if !picks {
                continue;
            }
            port.set("nodePort", free(state, NODE_PORTS, "node ports", port_row)?.into());
        }
        claim(
            state,
            key,
            port_row(port["nodePort"].count()),
            format!("spec.ports[{index}].nodePort"),
            &port["nodePort"],
        )?;
    }
    Ok(())
}

fn claim(
    state: &mut State,
    key: &Key,
    row: String,
    field: String,
    value: &Value,
) -> Result<(), Status> {
    let claimant = key.to_string();
    match state.store.row(&row)? {
        Some(holder) if holder != claimant => {
            let message = format!(
                "{value} is already allocated, to the Service {}",
                String::from_utf8_lossy(&holder)
            );
            Err(Status::invalid(key.kind, &key.name, vec![Problem::new(field, message)]))
        }
        _ => {
            state.store.set_row(row, Some(claimant.into()));
            Ok(())
        }
    }
}

/// Starts at random, so that what was just released is seldom handed out again.
fn free(
    state: &mut State,
    range: RangeInclusive<u32>,
    what: &str,
    row: impl Fn(u32) -> String,
) -> Result<u32, Status> {
    let start = state.rng.u32(range.clone());
    for candidate in (start..=*range.end()).chain(*range.start()..start) {
        if state.store.row(&row(candidate))?.is_none() {
            return Ok(candidate);
        }
    }
    Err(Status::new(500, "InternalError", format!("all {what} are in use")))
}
