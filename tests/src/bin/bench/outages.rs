//! Starting with no network, and losing a node.

use std::time::Duration;

use serde_json::{Value, json};
use skerry_tests::manifest::{container, deployment, pod, pod_spec};
use skerry_tests::{Cluster, ensure, http, within};

use crate::Figure;
use crate::meter::{millis, percentile, until};

const PODS: u16 = 110;
const FIRST_PORT: u16 = 20000;
const BOOTS: usize = 9;

/// The files are in the page cache, so a card's read time comes on top.
pub(crate) fn boot() -> Vec<Figure> {
    let mut cluster = Cluster::start();
    let mut agent = cluster.add_agent("node");
    cluster.push_prebuilt("hello");
    let ports = FIRST_PORT..FIRST_PORT + PODS;
    let pods = ports.clone().map(|port| {
        let mut web = container("hello:v1", &[]);
        web["ports"] = json!([{ "containerPort": 80, "hostPort": port }]);
        pod(&format!("web-{port}"), pod_spec(web))
    });
    let list = json!({ "apiVersion": "v1", "kind": "List", "items": pods.collect::<Value>() });
    let manifest = cluster.scratch.write("pods.json", list.to_string());
    cluster.skerry(&format!("apply --wait -f {}", manifest.display())).success();
    cluster.controller.kill();

    let boot = |_| {
        agent.process.kill();
        millis(|| {
            agent.process.restart();
            ports.clone().for_each(|port| until(|| http::get(agent.port(port), "/").is_ok()));
        })
    };
    let samples: Vec<f64> = (0..BOOTS).map(boot).collect();
    vec![
        Figure::new(
            format!("Agent start with no network until {PODS} pods answer, median"),
            percentile(&samples, 50),
            "ms",
        ),
        Figure::new(format!("The slowest of those {BOOTS}"), percentile(&samples, 100), "ms")
            .at_most(1000.0),
    ]
}

/// The link goes silent just after the node's last packet, which is the worst moment.
pub(crate) fn failover() -> Vec<Figure> {
    let cluster = Cluster::start();
    cluster.push_prebuilt("hello");
    let (_far, uplink) = cluster.add_agent_behind_proxy("far", &[]);
    cluster.apply(deployment("web", 1, pod_spec(container("hello:v1", &[]))));
    cluster.ready_pods("web", 1);
    let _spare = cluster.add_agent("spare");
    let sent = uplink.bytes_up();
    until(|| uplink.bytes_up() > sent);
    let taken = millis(|| {
        uplink.go_silent();
        within(Duration::from_secs(300), "a replacement is ready", || {
            let pods = cluster.pods("web");
            ensure(pods.iter().any(|pod| pod.node() == "spare" && pod.is_ready()), pods)
        });
    });
    vec![
        Figure::new("Silent node until its pod's replacement is ready", taken / 1000.0, "s")
            .at_most(75.0),
    ]
}
