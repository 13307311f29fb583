//! An autoscaler and real load.

use std::thread;

use serde_json::json;
use skerry_tests::manifest::{deployment, node_port_service, pod_spec};
use skerry_tests::{ensure, eventually, http};

use crate::support::web::{self, NODE_PORT};

#[test]
fn an_autoscaler_follows_processor_load_up_and_down() {
    let (cluster, agent) = web::one_node();
    let mut server = web::server();
    // So little that even a busy machine gives the pods several times as much.
    server["resources"] = json!({ "requests": { "cpu": "10m" }, "limits": { "cpu": "100m" } });
    cluster.apply(deployment("web", 1, pod_spec(server)));
    cluster.apply(node_port_service("web", 80, NODE_PORT));
    cluster.ready_pods("web", 1);
    cluster.apply(json!({ "apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": { "name": "web" }, "spec": {
        "scaleTargetRef": { "apiVersion": "apps/v1", "kind": "Deployment", "name": "web" },
        "maxReplicas": 3,
        "behavior": { "scaleDown": { "stabilizationWindowSeconds": 0 } },
    }}));

    let port = agent.port(NODE_PORT);
    thread::scope(|scope| {
        let watcher = scope.spawn(|| cluster.ready_pods("web", 3));
        while !watcher.is_finished() {
            let _ = http::get(port, "/spin+0.5");
        }
    });
    let event = cluster.event("web", "SuccessfulRescale");
    assert!(event["message"].as_str().unwrap().contains("cpu above target"), "{event}");

    cluster.ready_pods("web", 1);
    eventually("the table shows the idle pod", || {
        let table = cluster.skerry("get hpa web").result()?;
        ensure(table.contains("cpu: 0%/80%"), table)
    });
}
