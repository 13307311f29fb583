//! The example operator, and the life of its custom resource.

use std::fs;

use serde_json::{Value, json};
use skerry_tests::{Cluster, Process, ensure, eventually};

use crate::support::web;

fn start_operator(cluster: &Cluster) -> Process {
    let mut command = cluster.scratch.command("example-operator");
    command.env("KUBECONFIG", cluster.data_dir.join("admin.conf"));
    cluster.scratch.spawn("operator", command)
}

fn app(name: &str, spec: Value) -> Value {
    json!({ "apiVersion": "example.skerry.dev/v1", "kind": "App", "metadata": { "name": name }, "spec": spec })
}

#[track_caller]
fn wait_until_ready(cluster: &Cluster, name: &str, count: usize) {
    eventually(&format!("{name} reports {count} ready"), || {
        let app = cluster.get(&format!("app {name}"));
        let current = app["status"]["observedGeneration"] == app["metadata"]["generation"];
        ensure(current && app["status"]["readyReplicas"] == count, app)
    });
    cluster.ready_pods(name, count);
}

#[track_caller]
fn wait_until_none(cluster: &Cluster, what: &str) {
    eventually(&format!("there are no {what}"), || {
        let names = cluster.names(what);
        ensure(names.is_empty(), names)
    });
}

#[test]
fn an_operator_turns_a_custom_resource_into_a_deployment() {
    let (mut cluster, _agent) = web::one_node();
    let mut operator = start_operator(&cluster);
    operator.wait_for_log("watching apps");

    let spec = json!({ "image": "toolbox:v1", "args": ["serve", "80"] });
    assert_eq!(cluster.apply(app("shop", spec.clone())), "app.example.skerry.dev/shop created\n");
    assert_eq!(cluster.get("ap shop")["spec"]["replicas"], 1, "the schema's default");
    wait_until_ready(&cluster, "shop", 1);
    assert!(cluster.apply(app("shop", spec.clone())).contains("unchanged"));
    let table = cluster.skerry("get apps").success();
    let words: Vec<_> = table.split_whitespace().collect();
    assert_eq!(words[..7], ["NAME", "IMAGE", "READY", "AGE", "shop", "toolbox:v1", "1"]);
    assert!(cluster.skerry("describe app shop").success().contains("toolbox:v1"));
    cluster
        .try_apply(app("bad", json!({ "image": "a", "replicas": 101 })))
        .failure(&["spec.replicas", "100"]);
    cluster
        .try_apply(app("bad", json!({ "image": "a", "replica": 2 })))
        .failure(&["did you mean \"replicas\""]);

    // Its watch of what it owns brings back a Deployment that someone deletes.
    let first = cluster.get("deployment shop")["metadata"]["uid"].clone();
    cluster.skerry("delete deployment shop --wait=false").success();
    eventually("the Deployment is made again", || {
        let all = cluster.list("deployments");
        ensure(all.iter().any(|it| it["metadata"]["uid"] != first), all)
    });

    // The definition, the object and the ownership come back from a backup, and the operator goes on.
    cluster.skerry("backup fleet.backup").success();
    cluster.controller.kill();
    fs::remove_dir_all(&cluster.data_dir).unwrap();
    let (directory, broker) = (cluster.data_dir.display(), cluster.broker);
    let place = format!("--data-dir {directory} --mqtt-listen {broker}");
    cluster.skerry(&format!("restore fleet.backup --resume {place}")).success();
    cluster.restart_controller();
    cluster.apply(app(
        "shop",
        json!({ "image": "toolbox:v1", "args": ["serve", "80"], "replicas": 2 }),
    ));
    wait_until_ready(&cluster, "shop", 2);

    cluster.apply(app("till", spec));
    wait_until_ready(&cluster, "till", 1);
    cluster.skerry("delete app shop").success();
    wait_until_none(&cluster, "pods -l app=shop");
    assert_eq!(cluster.names("deployments"), ["till"]);

    cluster.skerry("delete crd apps.example.skerry.dev").success();
    wait_until_none(&cluster, "deployments");
    wait_until_none(&cluster, "crds");
    cluster.skerry("get apps").failure(&["doesn't have a resource type"]);
}
