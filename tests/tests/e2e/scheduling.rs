//! Where pods go, and why they wait.

use serde_json::json;
use skerry_tests::manifest::{container, deployment, pod, pod_spec};
use skerry_tests::{Cluster, Pod};

use crate::support::web;

#[track_caller]
fn pending(cluster: &Cluster, app: &str, reason: &str) -> Pod {
    let pod = cluster.pod_that(app, &format!("waits with {reason:?}"), |pod| {
        pod.condition("PodScheduled")["message"].to_string().contains(reason)
    });
    assert_eq!((pod.phase(), pod.node()), ("Pending", ""));
    assert_eq!(pod.condition("PodScheduled")["reason"], "Unschedulable");
    pod
}

#[test]
fn a_node_reports_its_architecture_and_capacity() {
    let cluster = Cluster::start();
    let _agent = cluster
        .add_agent_with("small", &["--cpu", "1500m", "--memory", "256Mi", "--label", "shelf=top"]);
    let node = cluster.get("node small");
    let architecture = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    assert_eq!(node["status"]["nodeInfo"]["architecture"], architecture);
    assert_eq!(node["metadata"]["labels"]["kubernetes.io/arch"], architecture);
    assert_eq!(node["metadata"]["labels"]["shelf"], "top");
    assert_eq!(node["status"]["allocatable"]["cpu"], "1500m");
    assert_eq!(node["status"]["allocatable"]["memory"], "256Mi");
}

#[test]
fn a_node_selector_is_honoured_and_a_new_label_unblocks_a_pod() {
    let cluster = Cluster::start();
    cluster.push_prebuilt("toolbox");
    let _agents =
        [cluster.add_agent_with("roof", &["--label", "sensor=wind"]), cluster.add_agent("cellar")];
    let needing = |sensor: &str| json!({ "containers": [web::server()], "nodeSelector": { "sensor": sensor } });

    cluster.apply(deployment("wind", 3, needing("wind")));
    assert!(cluster.ready_pods("wind", 3).iter().all(|pod| pod.node() == "roof"));

    cluster.apply(pod("damp", needing("damp")));
    pending(&cluster, "damp", "0/2 nodes are available");
    assert!(cluster.event("damp", "FailedScheduling")["message"].to_string().contains("selector"));
    let description = cluster.skerry("describe pod damp").success();
    assert!(description.contains("FailedScheduling"), "{description}");

    cluster.skerry("label node cellar sensor=damp").success();
    assert_eq!(cluster.ready_pods("damp", 1)[0].node(), "cellar");
}

#[test]
fn a_pod_that_does_not_fit_says_why_and_runs_once_there_is_room() {
    let cluster = Cluster::start();
    cluster.push_prebuilt("toolbox");
    let requesting = |requests| {
        let mut container = container("toolbox:v1", &["sleep"]);
        container["resources"] = json!({ "requests": requests });
        pod_spec(container)
    };
    cluster.apply(pod("first", requesting(json!({ "memory": "100Mi" }))));
    pending(&cluster, "first", "no nodes");

    let agent = cluster.add_agent_with("small", &["--cpu", "1", "--memory", "128Mi"]);
    cluster.ready_pods("first", 1);
    web::start_server(&cluster, &agent, "holder", 8080);
    cluster.apply(pod("second", requesting(json!({ "memory": "100Mi" }))));
    cluster.apply(pod("busy", requesting(json!({ "cpu": "1100m" }))));
    cluster.apply(pod("rival", web::on_host_port(8080)));
    pending(&cluster, "second", "Insufficient memory");
    pending(&cluster, "busy", "Insufficient cpu");
    pending(&cluster, "rival", "free ports");

    cluster.skerry("delete pods first holder").success();
    cluster.ready_pods("second", 1);
    cluster.ready_pods("rival", 1);
    pending(&cluster, "busy", "Insufficient cpu");
}
