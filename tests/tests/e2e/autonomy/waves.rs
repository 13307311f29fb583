//! Rollouts in waves, and a device that rolls back alone.

use serde_json::json;
use skerry_tests::manifest::{config_map, deployment, node_port_service, pod_spec};
use skerry_tests::{Cluster, ensure, eventually, http, program, run};

use super::{PORT, daemon, runs};
use crate::support::pods::{answers, server};
use crate::support::web;

#[test]
fn a_crashing_version_reaches_only_the_canary_and_a_good_one_all_once_approved() {
    let cluster = Cluster::start();
    cluster.push_prebuilt("toolbox");
    let agents = ["a", "b", "c"].map(|name| cluster.add_agent(name));
    let notes = json!({ "skerry.dev/waves": "1, approve", "skerry.dev/wave-soak": "3s" });
    cluster.apply(daemon("one", notes.clone()));
    let ids = || agents.each_ref().map(|agent| web::instance(agent.port(PORT)));
    let before = ids();
    cluster.ready_pods("app", 3);

    cluster.apply(daemon("bad", notes.clone()));
    cluster
        .skerry("rollout status ds/app --timeout 100s")
        .failure(&["wave 1 of 2 (1) failed", "undone: a crashes"]);
    runs(&agents[0], "one");
    cluster.ready_pods("app", 3);
    assert_eq!(ids()[1..], before[1..]);
    cluster.skerry("rollout approve ds/app").failure(&["no wave that waits for approval"]);
    cluster.skerry("rollout undo ds/app").success();
    cluster.skerry("rollout status ds/app --timeout 100s").success();

    cluster.apply(daemon("two", notes));
    let mut status = cluster.scratch.spawn("status", cluster.command("rollout status ds/app"));
    let said = status.wait_for_log("waits for `skerry rollout approve`");
    assert!(said.contains("1 updated, 0 staged, 0 offline and 0 failed of 3 devices"), "{said}");
    runs(&agents[0], "two");
    assert_eq!(ids()[1..], before[1..]);
    cluster.skerry("rollout approve ds/app").success();
    assert!(status.wait().success());
    agents.iter().for_each(|agent| runs(agent, "two"));
}

#[test]
fn a_typo_in_a_config_map_stops_at_one_replica() {
    let (cluster, agent) = web::one_node();
    cluster.apply(config_map("settings", json!({ "PORT": "80" })));
    let mut container = web::server();
    container["args"] = json!(["serve", "$(PORT)"]);
    container["envFrom"] = json!([{ "configMapRef": { "name": "settings" } }]);
    let mut web = deployment("web", 3, pod_spec(container));
    web["metadata"]["annotations"] =
        json!({ "skerry.dev/waves": "1", "skerry.dev/roll-config": "true" });
    cluster.apply(web);
    cluster.apply(node_port_service("web", 80, web::NODE_PORT));
    let before = web::instances(&agent, &cluster.ready_pods("web", 3));

    cluster.apply(config_map("settings", json!({ "PORT": "8O" })));
    cluster.skerry("rollout status deploy/web --timeout 100s").failure(&["wave 1 of 2 (1) failed"]);
    let after = web::instances(&agent, &cluster.ready_pods("web", 3));
    assert!(
        before.iter().filter(|(pod, id)| after.get(*pod) == Some(id)).count() >= 2,
        "{before:?} {after:?}"
    );
    if let Some(mut kubectl) = program("kubectl") {
        kubectl
            .arg("--kubeconfig")
            .arg(cluster.data_dir.join("admin.conf"))
            .arg("--cache-dir")
            .arg(cluster.scratch.path("kube"));
        run(kubectl.args(["rollout", "status", "deploy/web"]), "")
            .failure(&["exceeded its progress deadline"]);
    }
    cluster.skerry("rollout undo deploy/web").success();
    cluster.skerry("rollout status deploy/web --timeout 100s").success();
}

#[test]
fn a_device_cut_off_after_a_bad_update_rolls_back_and_says_so_later() {
    let cluster = Cluster::start();
    cluster.push_prebuilt("toolbox");
    let (mut agent, link) = cluster.add_agent_behind_proxy("pi", &[]);
    // One that crashes, and one that is never ready.
    let versions = |version: &str| {
        let mut container =
            server(PORT + 1, json!({ "env": [{ "name": "VERSION", "value": version }] }));
        container["readinessProbe"] = json!({ "tcpSocket": { "port": if version == "bad" { 81 } else { 80 } }, "periodSeconds": 1 });
        let mut web = deployment("web", 1, pod_spec(container));
        web["spec"]["template"]["metadata"]["annotations"] =
            json!({ "skerry.dev/rollback-after": "20s" });
        cluster.apply(web);
        cluster.apply(daemon(version, json!({})));
    };
    versions("one");
    cluster.apply(node_port_service("web", 80, web::NODE_PORT));
    ["app", "web"].iter().for_each(|app| drop(cluster.ready_pods(app, 1)));

    versions("bad");
    answers(agent.port(PORT + 1), "env VERSION", "bad\n");
    eventually("the daemon has given way", || {
        ensure(http::get(agent.port(PORT), "/").is_err(), "an answer")
    });
    link.cut();
    let is_back = |agent: &skerry_tests::Agent| {
        runs(agent, "one");
        answers(agent.port(web::NODE_PORT), "env VERSION", "one\n");
    };
    is_back(&agent);
    agent.process.restart();
    is_back(&agent);

    link.restore();
    for app in ["app", "web"] {
        let failed = cluster
            .pod_that(app, "is rolled back", |pod| pod.text("/status/reason") == "RolledBack");
        assert!(failed.text("/status/message").contains("runs the version before"), "{failed:?}");
    }
    let said = cluster.skerry("rollout status ds/app --watch=false").success();
    assert!(said.contains("1 failed of 1 devices"), "{said}");
    is_back(&agent);
    versions("two");
    runs(&agent, "two");
    answers(agent.port(web::NODE_PORT), "env VERSION", "two\n");
    ["app", "web"].iter().for_each(|app| drop(cluster.ready_pods(app, 1)));
}
