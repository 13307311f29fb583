//! Pods that run the toolbox's `serve`, which does what the path of a request says.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde_json::{Value, json};
use skerry_tests::manifest::{container, deployment, node_port_service, pod, pod_spec};
use skerry_tests::{Agent, Cluster, Pod, ensure, eventually, http};

pub(crate) const NODE_PORT: u16 = 30080;

/// A cluster with the toolbox pushed, and one node.
pub(crate) fn one_node() -> (Cluster, Agent) {
    let cluster = Cluster::start();
    cluster.push_prebuilt("toolbox");
    let agent = cluster.add_agent("solo");
    (cluster, agent)
}

/// A container that serves on port 80, and knows its pod's name.
pub(crate) fn server() -> Value {
    let mut server = container("toolbox:v1", &["serve", "80"]);
    server["ports"] = json!([{ "containerPort": 80 }]);
    server["env"] = json!([{ "name": "POD_NAME", "valueFrom": { "fieldRef": { "fieldPath": "metadata.name" } } }]);
    server
}

/// The spec of a pod whose [`server`] is open to the host.
pub(crate) fn on_host_port(port: u16) -> Value {
    let mut server = server();
    server["ports"][0]["hostPort"] = port.into();
    pod_spec(server)
}

/// Starts a pod `name` on the agent's node, and returns its host port once it answers.
pub(crate) fn start_server(cluster: &Cluster, agent: &Agent, name: &str, port: u16) -> SocketAddr {
    let mut spec = on_host_port(port);
    spec["nodeName"] = agent.name.as_str().into();
    cluster.apply(pod(name, spec));
    cluster.ready_pods(name, 1);
    instance(agent.port(port));
    agent.port(port)
}

/// Deploys `web`, which is open on [`NODE_PORT`], and waits for its pods.
pub(crate) fn deploy(cluster: &Cluster, replicas: usize) -> Vec<Pod> {
    cluster.push_prebuilt("toolbox");
    cluster.apply(deployment("web", replicas, pod_spec(server())));
    cluster.apply(node_port_service("web", 80, NODE_PORT));
    cluster.ready_pods("web", replicas)
}

/// Waits for an answer, and returns the id that the instance chose when it started.
#[track_caller]
pub(crate) fn instance(address: SocketAddr) -> String {
    eventually(&format!("{address} answers"), || http::get(address, "/id"))
}

/// Has the server at `address` get a URL through the pod network.
pub(crate) fn get_through(address: SocketAddr, url: &str) -> Result<String, String> {
    http::get(address, &format!("/get+{}", url.replace('+', "%2B")))
}

/// Asks the agent's node port until all those of `pods` that are on its node have answered.
/// Returns the instance id of each, by name.
#[track_caller]
pub(crate) fn instances(agent: &Agent, pods: &[Pod]) -> BTreeMap<String, String> {
    let local: Vec<&str> =
        pods.iter().filter(|pod| pod.node() == agent.name).map(Pod::name).collect();
    assert!(!local.is_empty(), "none of these is on {}: {pods:?}", agent.name);
    let mut seen = BTreeMap::new();
    eventually(&format!("{local:?} all answer on {}", agent.name), || {
        let answer = http::get(agent.port(NODE_PORT), "/env+POD_NAME+then+id")?;
        let (name, id) = answer.trim().split_once('\n').ok_or_else(|| answer.clone())?;
        ensure(local.contains(&name), format_args!("an answer from {name}"))?;
        seen.insert(name.to_owned(), id.to_owned());
        ensure(seen.len() == local.len(), &seen)
    });
    seen
}

pub(crate) fn count_on(agent: &Agent, pods: &[Pod]) -> usize {
    pods.iter().filter(|pod| pod.node() == agent.name).count()
}
