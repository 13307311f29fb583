//! A fleet follows its controller to another address.

use std::net::SocketAddr;

use skerry_tests::{Cluster, ensure, eventually};

use crate::support::web;

#[track_caller]
fn every_node(cluster: &Cluster, field: &str, expected: impl Into<serde_json::Value>) {
    let expected = expected.into();
    eventually(&format!("every node has {field}: {expected}"), || {
        let status = cluster.skerry("brokers status -o json").json();
        ensure(status["nodes"].as_array().unwrap().iter().all(|it| it[field] == expected), &status)
    });
}

#[test]
fn a_fleet_follows_its_controller_to_a_new_port_and_survives_a_wrong_address() {
    let (mut cluster, running) = web::one_node();
    let mut rebooted = cluster.add_agent("rebooted");
    let server = web::start_server(&cluster, &running, "web", 8080);
    let instance = web::instance(server);
    let (old, new) = (cluster.broker, SocketAddr::new(cluster.broker.ip(), 18884));

    cluster.skerry(&format!("brokers set mqtt://{new}")).failure(&["has no TLS"]);
    cluster.skerry(&format!("brokers set mqtts://{new}")).success();
    every_node(&cluster, "knows", true);
    // Nothing listens there yet, so the old address must still be known after a restart.
    rebooted.process.restart();
    rebooted.process.wait_for_log(&format!("connected to the controller through mqtts://{old}"));
    rebooted.process.kill();

    cluster.controller.kill();
    let mut moved = cluster.scratch.command("skerry");
    moved
        .args(["controller", "--mqtt-listen", &new.to_string(), "--data-dir"])
        .arg(&cluster.data_dir);
    cluster.controller = cluster.scratch.spawn("moved", moved);
    cluster.controller.wait_for_log("The controller is listening");
    rebooted.process.restart();
    every_node(&cluster, "via", format!("mqtts://{new}"));
    cluster.wait_for_ready_nodes(2);
    assert_eq!(web::instance(server), instance);

    // While the old address works too, they move without a break.
    let door = format!("wss://{}:6443/mqtt", new.ip());
    cluster.skerry(&format!("brokers set {door}")).success();
    every_node(&cluster, "via", door.as_str());
    assert!(cluster.skerry("brokers status").success().starts_with(&format!("Brokers: {door}\n")));
}
