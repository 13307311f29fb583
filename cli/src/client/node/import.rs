//! `skerry node import`: a Node for each row of a spreadsheet, ahead of its device.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Value, json};
use skerry_objects::Kind;
use skerry_objects::annotations::SERIAL_NUMBER;
use skerry_protocol::enrol::serial_number;

use super::sheet::{self, Device, MAX_BYTES};
use crate::api::{Api, Mode, Query};
use crate::config::Options;
use crate::files::read_up_to;
use crate::json::name;
use crate::output::say;

const PROBLEMS_SHOWN: usize = 20;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A CSV with the columns serial and name, and one for each label; - is standard input
    file: PathBuf,
    /// Check it against the cluster, and register nothing
    #[arg(long)]
    dry_run: bool,
}

pub(super) async fn run(args: Args, options: &Options) -> Result<()> {
    let place = || format!("nothing is registered from {}", args.file.display());
    let bytes = read_up_to(&args.file, MAX_BYTES).with_context(place)?;
    let devices = sheet::read(&bytes).map_err(refusal).with_context(place)?;
    import(&Api::connect(options).await?, &devices, args.dry_run).await.with_context(place)
}

async fn import(api: &Api, devices: &[Device], dry_run: bool) -> Result<()> {
    let problems = clashes(devices, &api.list(&Query::all(Kind::Node, None)).await?);
    ensure!(problems.is_empty(), refusal(problems));
    let nodes = Vec::from_iter(devices.iter().map(|device| {
        let annotations = json!({ SERIAL_NUMBER: device.serial });
        let metadata =
            json!({ "name": device.name, "labels": device.labels, "annotations": annotations });
        json!({ "apiVersion": "v1", "kind": "Node", "metadata": metadata })
    }));
    match api.apply_in(&Vec::from_iter(&nodes), Mode::Overlay { dry_run }).await? {
        Ok(results) => {
            let suffix = if dry_run { " (server dry run)" } else { "" };
            results
                .iter()
                .for_each(|it| say(format_args!("node/{} {}{suffix}", it.name, it.action)));
            Ok(())
        }
        Err(refusals) => {
            let named =
                refusals.iter().map(|it| match it.document.and_then(|at| devices.get(at)) {
                    Some(device) => format!("row {}: {}", device.row, it.problem),
                    None => it.problem.to_string(),
                });
            bail!(refusal(named.collect()))
        }
    }
}

/// With the Nodes that the cluster has.
fn clashes(devices: &[Device], nodes: &[Value]) -> Vec<String> {
    let serial = |node: &Value| {
        node["metadata"]["annotations"][SERIAL_NUMBER].as_str().and_then(serial_number)
    };
    let by_name = BTreeMap::from_iter(nodes.iter().map(|node| (name(node), node)));
    let listed = BTreeMap::from_iter(devices.iter().map(|it| (it.name.as_str(), it)));
    // A Node that the file gives another number frees its own.
    let holders = nodes.iter().filter(|node| !listed.contains_key(name(node)));
    let holders = BTreeMap::from_iter(holders.filter_map(|node| Some((serial(node)?, name(node)))));
    let clash = |Device { row, name, serial: given, .. }: &Device| {
        let number = serial_number(given)?;
        let joined = by_name.get(name.as_str()).filter(|node| !node["spec"]["podCIDR"].is_null());
        if let Some(other) = holders.get(&number) {
            Some(format!("row {row}: node {other} has the serial number {given}"))
        } else if joined.is_some_and(|node| {
            serial(node) != Some(number) && (serial(node).is_some() || is_shut_out(node))
        }) {
            // An old copy of the file would otherwise let a replaced device back in.
            Some(format!(
                "row {row}: node {name} is not registered for {given}; to change its device, run \
                 `skerry node replace {name} --serial {given}`"
            ))
        } else {
            None
        }
    };
    devices.iter().filter_map(clash).collect()
}

fn is_shut_out(node: &Value) -> bool {
    crate::json::condition(node, "Approved")["reason"] == "Revoked"
}

fn refusal(mut problems: Vec<String>) -> anyhow::Error {
    if let more @ 1.. = problems.len().saturating_sub(PROBLEMS_SHOWN) {
        problems.truncate(PROBLEMS_SHOWN);
        problems.push(format!("and {more} more"));
    }
    anyhow!(problems.join("\n"))
}
