//! The client commands: tables, watches, and failing without a controller.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::json;
use skerry_tests::manifest::config_map;
use skerry_tests::{Client, Cluster};

use crate::support::web;

#[test]
fn tables_have_the_columns_of_kubectl() {
    let (cluster, _agent) = web::one_node();
    let pod = web::deploy(&cluster, 1).remove(0);
    cluster.skerry("rollout status deployment/web").success();
    let table = |what: &str| -> Vec<String> {
        let table = cluster.skerry(&format!("get {what}")).success();
        table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
    };
    for (what, header, row) in [
        ("pods", "NAME READY STATUS RESTARTS AGE", format!("{} 1/1 Running 0 ", pod.name())),
        ("po -o wide", "NAME READY STATUS RESTARTS AGE IP NODE", format!(" {} solo", pod.ip())),
        ("deploy", "NAME READY UP-TO-DATE AVAILABLE AGE", "web 1/1 1 1 ".into()),
        ("rs", "NAME DESIRED CURRENT READY AGE", " 1 1 1 ".into()),
        ("svc web", "NAME TYPE CLUSTER-IP EXTERNAL-IP PORT(S) AGE", " 80:30080/TCP ".into()),
        ("nodes", "NAME STATUS ROLES AGE VERSION", "solo Ready ".into()),
    ] {
        let lines = table(what);
        assert!(
            lines.len() == 2 && lines[0].starts_with(header) && lines[1].contains(&row),
            "{lines:?}"
        );
    }
    cluster.skerry("get pod absent").failure(&["NotFound", "\"absent\" not found"]);
    cluster.skerry("get deploymnets").failure(&["deployments"]);
}

#[test]
fn a_watch_prints_changes_and_outlasts_a_restart_of_the_controller() {
    let mut cluster = Cluster::start();
    cluster.apply(config_map("first", json!({})));
    let mut watch = cluster.scratch.spawn("watch", cluster.command("get configmaps -w"));
    watch.wait_for_log("first");

    cluster.apply(config_map("second", json!({})));
    watch.wait_for_log("second");

    cluster.restart_controller();
    cluster.apply(config_map("third", json!({})));
    assert_eq!(watch.wait_for_log("third").matches("NAME").count(), 1);
}

#[test]
fn without_a_controller_a_command_soon_fails_and_says_what_it_tried() {
    let mut cluster = Cluster::start();
    let fails_soon = |cluster: &Cluster| {
        let start = Instant::now();
        cluster.skerry("get pods").failure(&[&cluster.broker.to_string(), "admin.conf"]);
        assert!(start.elapsed() < Duration::from_secs(10), "{:?}", start.elapsed());
    };
    // A stopped process still accepts connections, and then says nothing.
    cluster.controller.signal(Signal::STOP);
    fails_soon(&cluster);
    cluster.controller.kill();
    fails_soon(&cluster);
}

#[test]
fn without_a_config_a_command_says_how_to_get_one() {
    let client = Client { scratch: Arc::default(), config: None };
    client.skerry("get pods").failure(&["SKERRY_CONFIG", "skerry dev"]);
    client.skerry("get pods --config absent.conf").failure(&["absent.conf"]);
}
