//! Where pods go, and why they wait.

use std::time::Duration;

use serde_json::json;
use skerry_tests::manifest::{container, deployment, pod, pod_spec};
use skerry_tests::{Cluster, Pod, ensure, eventually, http, throughout};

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

#[test]
fn a_service_displaces_batch_work_once_its_image_is_on_the_device() {
    let cluster = Cluster::start();
    let (agent, uplink) = cluster.add_agent_behind_proxy("solo", &["--cpu", "1"]);
    cluster.push_prebuilt("toolbox");
    cluster.push_prebuilt("hello");
    let greedy = |port| {
        let mut spec = web::on_host_port(port);
        spec["containers"][0]["resources"] = json!({ "requests": { "cpu": "600m" } });
        spec
    };
    cluster.apply(deployment("batch", 1, greedy(8080)));
    let victim = cluster.ready_pods("batch", 1).remove(0);
    let instance = web::instance(agent.port(8080));
    cluster.apply(json!({
        "apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": { "name": "service" }, "value": 1000,
    }));

    // Enough for the new assignment, and too little for the image.
    uplink.stall_after(8 * 1024);
    let mut service = greedy(8081);
    service["priorityClassName"] = "service".into();
    service["containers"][0]["image"] = "hello:v1".into();
    cluster.apply(deployment("shop", 1, service));
    let nominee = pending(&cluster, "shop", "Insufficient cpu");
    assert_eq!(nominee.text("/status/nominatedNodeName"), "solo");
    eventually("the download stalls", || ensure(uplink.is_stalled(), uplink.bytes_down()));
    throughout(Duration::from_secs(1), || {
        assert_eq!(http::get(agent.port(8080), "/id").as_ref(), Ok(&instance));
    });
    assert!(cluster.pods("batch")[0].is_ready());

    uplink.restore();
    assert_eq!(cluster.ready_pods("shop", 1)[0].name(), nominee.name());
    let answer = eventually("the service answers", || http::get(agent.port(8081), "/"));
    assert!(answer.starts_with("Hello"), "{answer}");
    assert!(http::get(agent.port(8080), "/id").is_err());
    assert!(
        cluster.event(victim.name(), "Preempted")["message"].to_string().contains(nominee.name())
    );
    pending(&cluster, "batch", "Insufficient cpu");

    cluster.skerry("delete deployment shop").success();
    cluster.ready_pods("batch", 1);
}

#[test]
fn a_no_execute_taint_stops_the_pods_that_do_not_tolerate_it() {
    let (cluster, agent) = web::one_node();
    let toleration = json!({ "key": "heat", "value": "high", "effect": "NoExecute" });
    let (mut brief, mut hardy) = (web::on_host_port(8081), web::on_host_port(8082));
    (brief["tolerations"], hardy["tolerations"]) = (json!([toleration]), json!([toleration]));
    brief["tolerations"][0]["tolerationSeconds"] = 2.into();
    cluster.apply(deployment("plain", 1, web::on_host_port(8080)));
    cluster.apply(pod("brief", brief));
    cluster.apply(pod("hardy", hardy));
    let [.., instance] = [8080, 8081, 8082].map(|port| web::instance(agent.port(port)));

    cluster.skerry("taint node solo heat=high:NoExecute").success();
    pending(&cluster, "plain", "1 node(s) had untolerated taint {heat: high}");
    cluster.event("brief", "TaintManagerEviction");
    for port in [8080, 8081] {
        eventually("the pod has stopped", || {
            ensure(http::get(agent.port(port), "/id").is_err(), port)
        });
    }
    assert_eq!(web::instance(agent.port(8082)), instance);

    cluster.skerry("taint node solo heat-").success();
    cluster.ready_pods("plain", 1);
}
