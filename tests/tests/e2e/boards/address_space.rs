//! Agents with as little address space as a Raspberry Pi gives them.

use std::process::Command;

use serde_json::json;
use skerry_tests::manifest::{deployment, pod_spec};
use skerry_tests::{Cluster, Pod, binary, ensure, eventually};

use super::start;
use crate::support::pods::{ask, launch, server, toolbox};
use crate::support::web;

fn agent_within(gibibytes: u64) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", &format!("ulimit -v {} && exec \"$0\" \"$@\"", gibibytes << 20)]);
    command.arg(binary("skerry-agent"));
    command
}

/// Waits until the node offers so many containers and pods.
fn offers(cluster: &Cluster, node: &str, containers: &str, pods: &str) {
    cluster.wait_for_node(node, true);
    eventually(&format!("{node} offers {containers} containers"), || {
        let room = cluster.get(&format!("node {node}"))["status"]["allocatable"].take();
        ensure(room["skerry.dev/containers"] == containers && room["pods"] == pods, room)
    });
}

/// Each pod is ready only once its guest has run far enough to listen.
fn fill(cluster: &Cluster, count: usize) {
    let probe = json!({ "tcpSocket": { "port": 80 }, "periodSeconds": 1, "failureThreshold": 300 });
    let spec = pod_spec(toolbox("serve 80", json!({ "startupProbe": probe })));
    cluster.apply(deployment("many", count, spec));
    eventually(&format!("{count} pods are ready"), || {
        let status = cluster.get("deployment many")["status"].take();
        ensure(status["readyReplicas"] == count, status)
    });
}

#[test]
fn row_20_a_pi_starts_110_pods_by_default_and_500_when_asked() {
    let cluster = Cluster::start();
    cluster.push_prebuilt("toolbox");
    let (mut agent, _) = start(&cluster, agent_within(512), "pi", &["--compile", "controller"]);
    cluster.wait_for_ready_nodes(1);
    offers(&cluster, "pi", "116", "110");
    fill(&cluster, 110);
    let reserved_gibibytes = agent.figure("status", "VmSize") >> 20;
    assert!(reserved_gibibytes >= 110 * 4, "only {reserved_gibibytes} GiB: not the fast layout");

    agent.set_env("SKERRY_MAX_CONTAINERS", "500");
    agent.restart();
    offers(&cluster, "pi", "500", "500");
    fill(&cluster, 500);
    let restarts: u64 = cluster.pods("many").iter().map(Pod::restarts).sum();
    assert_eq!(restarts, 110, "the agent's own restart must be the only cause of one");
}

#[test]
fn a_node_compiles_for_the_compact_layout_where_a_memory_outgrows_its_place() {
    let cluster = Cluster::start();
    cluster.push_prebuilt("toolbox");
    let flags = ["--compile", "device", "--max-containers", "20"];
    let (_agent, address) = start(&cluster, agent_within(16), "small", &flags);
    launch(&cluster, "grower", server(8080, json!({})), json!({}));
    let id = web::instance((address, 8080).into());
    assert!(ask((address, 8080).into(), "alloc 100 then id").unwrap().ends_with(&id));
    offers(&cluster, "small", "20", "110");
}
