//! The pod network across devices.

mod lan;
mod policy;
mod services;
mod site;

use std::collections::BTreeMap;

use serde_json::{Value, json};
use skerry_tests::manifest::pod;
use skerry_tests::{Agent, Cluster, eventually, http};

use crate::support::pods::with;
use crate::support::web::{self, get_through};

/// The host port of the pod `client`.
const CLIENT: u16 = 8000;

fn list(items: impl IntoIterator<Item = Value>) -> Value {
    json!({ "apiVersion": "v1", "kind": "List", "items": Vec::from_iter(items) })
}

/// A pod with a [`web::server`] on this node, labelled `app=APP`.
fn server_on(node: &str, name: &str, app: &str) -> Value {
    let mut pod = pod(name, json!({ "nodeName": node, "containers": [web::server()] }));
    pod["metadata"]["labels"]["app"] = app.into();
    pod
}

/// A pod that does what it is asked at this host port.
fn client_on(node: &str, name: &str, port: u16) -> Value {
    pod(name, with(web::on_host_port(port), json!({ "nodeName": node })))
}

/// The name of the pod that answers the client on `agent` at `host`.
fn name_at(agent: &Agent, host: &str) -> Result<String, String> {
    let name = get_through(agent.port(CLIENT), &format!("http://{host}/env+POD_NAME"))?;
    Ok(name.trim().to_owned())
}

/// The addresses that the client on `agent` finds for a name, in order.
fn resolve(agent: &Agent, name: &str) -> Result<Vec<String>, String> {
    let found = http::get(agent.port(CLIENT), &format!("/resolve+{name}"))?;
    let mut found: Vec<_> = found.lines().map(str::to_owned).collect();
    found.sort();
    Ok(found)
}

/// Waits until twelve requests in a row are shared evenly by exactly these pods.
#[track_caller]
fn shared_by(pods: &[&str], mut ask: impl FnMut() -> Result<String, String>) {
    let even: BTreeMap<_, _> = pods.iter().map(|it| (it.to_string(), 12 / pods.len())).collect();
    eventually(&format!("{pods:?} share the requests"), || {
        let mut counts = BTreeMap::new();
        for _ in 0..12 {
            *counts.entry(ask()?.trim().to_owned()).or_default() += 1;
        }
        skerry_tests::ensure(counts == even, counts)
    });
}

/// The nodes `home` and `near` in one site, and `far` in another.
fn two_sites() -> (Cluster, [Agent; 3]) {
    two_sites_of(Cluster::start())
}

fn two_sites_of(cluster: Cluster) -> (Cluster, [Agent; 3]) {
    cluster.push_prebuilt("toolbox");
    let agents = [("home", "farm"), ("near", "farm"), ("far", "town")].map(|(name, zone)| {
        cluster.add_agent_with(name, &["--label", &format!("topology.kubernetes.io/zone={zone}")])
    });
    (cluster, agents)
}
