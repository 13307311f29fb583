//! Faults that edge fleets meet. Each test is named for its row of the table in `docs/offline.md`.

mod brokers;
mod cards;
mod downloads;
mod links;
mod reboots;
mod silence;

use std::net::SocketAddr;

use serde_json::{Value, json};
use skerry_tests::{Agent, Cluster, Proxy};

use crate::support::pods::{launch, mount, server};
use crate::support::web;

/// A cluster with the toolbox, and one node whose uplink the test controls.
fn far_node() -> (Cluster, Agent, Proxy) {
    let cluster = Cluster::start();
    cluster.push_prebuilt("toolbox");
    let (agent, uplink) = cluster.add_agent_behind_proxy("far", &[]);
    (cluster, agent, uplink)
}

/// Starts a server on a host port, with each volume mounted at `/NAME`.
fn serve_with_volumes(
    cluster: &Cluster,
    agent: &Agent,
    name: &str,
    port: u16,
    volumes: Value,
) -> SocketAddr {
    let names = volumes.as_array().unwrap().iter().map(|volume| volume["name"].as_str().unwrap());
    let mounts: Value = names.map(|name| mount(name, &format!("/{name}"))).collect();
    launch(
        cluster,
        name,
        server(port, json!({ "volumeMounts": mounts })),
        json!({ "volumes": volumes }),
    );
    cluster.ready_pods(name, 1);
    web::instance(agent.port(port));
    agent.port(port)
}

fn config_volume(name: &str) -> Value {
    json!({ "name": name, "configMap": { "name": name } })
}

/// A power cut, with the uplink down when the power returns.
fn reboot_offline(agent: &mut Agent, uplink: &Proxy) {
    agent.process.kill();
    uplink.cut();
    agent.process.restart();
}

fn reasons(cluster: &Cluster, object: &str) -> Vec<String> {
    let events = cluster.list(&format!("events --field-selector involvedObject.name={object}"));
    events.iter().map(|event| event["reason"].as_str().unwrap().to_owned()).collect()
}
