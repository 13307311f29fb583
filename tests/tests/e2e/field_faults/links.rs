//! What happens while a node is away, and on its return.

use serde_json::json;
use skerry_tests::manifest::config_map;
use skerry_tests::{Cluster, Herd, ensure, eventually, http};

use super::{config_volume, far_node, reasons, serve_with_volumes};
use crate::support::pods::{answers, ask, launch, secret, server};
use crate::support::web::{self, instances, start_server};

#[test]
fn row_07_a_returning_link_brings_one_status_and_restarts_no_healthy_pod() {
    let (cluster, agent, uplink) = far_node();
    let pods = web::deploy(&cluster, 10);
    let restless = start_server(&cluster, &agent, "restless", 8080);
    let before = instances(&agent, &pods);
    uplink.cut();
    cluster.wait_for_node("far", false);

    // Far more happens than one status could list.
    for _ in 0..40 {
        let old = web::instance(restless);
        agent.local("restart restless").success();
        eventually("it runs anew", || {
            http::get(restless, "/id").and_then(|now| ensure(now != old, now))
        });
    }
    let sent = uplink.bytes_up();
    uplink.restore();
    cluster.pod_that("restless", "shows all its restarts", |pod| {
        pod.restarts() == 40 && pod.is_ready()
    });
    assert!(cluster.ready_pods("web", 10).iter().all(|pod| pod.restarts() == 0));
    // Most of it is the TLS handshake.
    assert!(uplink.bytes_up() - sent < 5000, "{} bytes", uplink.bytes_up() - sent);
    assert_eq!(instances(&agent, &pods), before);
}

#[test]
fn row_10_of_a_pod_made_again_under_its_name_only_the_new_one_runs() {
    let (cluster, agent, uplink) = far_node();
    let make = |word: &str, port| {
        launch(
            &cluster,
            "app",
            server(port, json!({ "env": [{ "name": "WORD", "value": word }] })),
            json!({ "nodeName": "far" }),
        );
    };
    make("old", 8080);
    answers(agent.port(8080), "env WORD", "old\n");
    uplink.cut();
    cluster.wait_for_node("far", false);
    cluster.skerry("delete pod app --force --grace-period 0").success();
    make("new", 8081);
    assert_eq!(ask(agent.port(8080), "env WORD").unwrap(), "old\n");

    uplink.restore();
    answers(agent.port(8081), "env WORD", "new\n");
    eventually("the old one stops", || ensure(ask(agent.port(8080), "id").is_err(), "it answers"));
    assert_eq!(cluster.ready_pods("app", 1)[0].restarts(), 0);
}

#[test]
fn row_11_a_config_map_and_a_secret_that_changed_meanwhile_arrive_on_return() {
    let (cluster, agent, uplink) = far_node();
    let set = |word: &str| {
        cluster.apply(config_map("settings", json!({ "word": word })));
        cluster.apply(secret("keys", json!({ "word": word })));
    };
    set("one");
    let volumes =
        json!([config_volume("settings"), { "name": "keys", "secret": { "secretName": "keys" } }]);
    let app = serve_with_volumes(&cluster, &agent, "app", 8080, volumes);
    let before = web::instance(app);
    uplink.cut();
    set("two");
    set("three");
    assert_eq!(ask(app, "cat /settings/word then cat /keys/word").unwrap(), "oneone");
    uplink.restore();
    answers(app, "cat /settings/word then cat /keys/word", "threethree");
    assert_eq!(web::instance(app), before);
}

/// The benchmark does the same with thousands.
#[test]
fn row_21_a_crowd_that_reconnects_at_once_leaves_connected_nodes_ready() {
    const CROWD: usize = 300;
    let cluster = Cluster::start();
    let _steady = cluster.add_agent("steady");
    let mut herd = Herd::join(&cluster, CROWD);
    for _ in 0..2 {
        herd.connect();
        cluster.wait_for_ready_nodes(CROWD + 1);
        herd.disconnect();
        cluster.wait_for_ready_nodes(1);
    }
    assert!(!reasons(&cluster, "steady").contains(&"NodeNotReady".to_owned()));
}

#[test]
fn a_metered_node_shortens_its_keep_alive_when_the_carrier_drops_idle_connections() {
    let cluster = Cluster::start();
    let (agent, uplink) = cluster.add_agent_behind_proxy("far", &["--metered=12"]);
    let keep_alive = || -> Result<u64, String> {
        let status = agent.local("status").result()?;
        let line = status
            .lines()
            .find(|line| line.to_lowercase().contains("keep-alive"))
            .ok_or(&status)?;
        line.split(|c: char| !c.is_ascii_digit())
            .find_map(|number| number.parse().ok())
            .ok_or(status.clone())
    };
    assert_eq!(keep_alive(), Ok(12));
    uplink.forget_when_idle_for(std::time::Duration::from_secs(10));
    eventually("the keep-alive is shorter than the carrier's patience", || {
        keep_alive().and_then(|seconds| ensure(seconds < 10, seconds))
    });
    cluster.push_prebuilt("toolbox");
    start_server(&cluster, &agent, "witness", 8080);
}
