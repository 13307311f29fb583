//! Cordon, drain and disruption budgets, with both command lines.

use serde_json::json;
use skerry_tests::manifest::{container, pod, pod_spec};
use skerry_tests::{Cluster, Load, Output, ensure, eventually, http, run};

use crate::clients::tool;
use crate::support::web::{self, NODE_PORT, count_on};

const REFUSED: &str = "Cannot evict pod as it would violate the pod's disruption budget";

/// `command` runs one of the two programs with the given arguments.
fn drains_under_load(cluster: &Cluster, command: impl Fn(&str) -> Output) {
    let [gate, old, new] = ["gate", "old", "new"].map(|name| cluster.add_agent(name));
    let says = |arguments: &str, expected: &str| assert_eq!(command(arguments).success(), expected);
    says("taint node gate role=gate:NoSchedule", "node/gate tainted\n");
    says("cordon new", "node/new cordoned\n");
    says("cordon node/new", "node/new already cordoned\n");
    assert!(cluster.skerry("get node new").success().contains("Ready,SchedulingDisabled"));
    assert_eq!(count_on(&old, &web::deploy(cluster, 2)), 2);
    cluster.apply(json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": { "name": "web" },
        "spec": { "maxUnavailable": 1, "selector": { "matchLabels": { "app": "web" } } },
    }));
    cluster.apply(pod("bare", pod_spec(container("toolbox:v1", &["sleep"]))));
    cluster.ready_pods("bare", 1);
    eventually("the gate leads to the pods", || http::get(gate.port(NODE_PORT), "/id"));
    let load = Load::start(gate.port(NODE_PORT), "/env+POD_NAME");

    command("drain old")
        .failure(&["declare no controller (use --force to override): default/bare"]);
    assert!(command("drain old --force --dry-run=server").success().contains("(server dry run)"));
    assert_eq!(count_on(&old, &cluster.ready_pods("web", 2)), 2);

    // With nowhere for a replacement to go, the budget keeps the second pod.
    command("drain old --force --timeout 3s").failure(&[REFUSED, "pending nodes to be drained"]);
    eventually("one pod serves and one waits", || {
        let pods = cluster.pods("web");
        ensure(pods.len() == 2 && count_on(&old, &pods) == 1, pods)
    });
    assert_eq!(cluster.get("pdb web")["status"]["disruptionsAllowed"], 0);

    says("uncordon new", "node/new uncordoned\n");
    let said = command("drain old --force").success();
    assert!(said.contains(" evicted\n") && said.ends_with("node/old drained\n"), "{said}");
    assert_eq!(cluster.names("pods --field-selector spec.nodeName=old"), [] as [&str; 0]);
    assert_eq!(count_on(&new, &cluster.ready_pods("web", 2)), 2);
    let answers = load.finish();
    assert!(answers.len() >= 2, "{answers:?}");
}

#[test]
fn no_request_fails_while_skerry_drains_a_node() {
    let cluster = Cluster::start();
    drains_under_load(&cluster, |arguments| cluster.skerry(arguments));

    cluster.skerry("drain").failure(&["NODE"]);
    cluster.skerry("drain typo").failure(&["\"typo\" not found"]);
    cluster.skerry("cordon pod/bare").failure(&["works on nodes"]);
    // The agents have ended, so no device confirms a deletion.
    cluster.wait_for_node("new", false);
    let drain = "drain -l kubernetes.io/hostname=new --disable-eviction --grace-period 1";
    cluster.skerry(&format!("{drain} --timeout 1s")).failure(&["Node new is offline", "timed out"]);
    let said = cluster.skerry(&format!("{drain} --skip-wait-for-delete-timeout 1")).success();
    assert!(said.ends_with("node/new drained\n"), "{said}");
}

#[test]
fn no_request_fails_while_kubectl_drains_a_node() {
    let cluster = Cluster::start();
    if tool(&cluster, "kubectl").is_some() {
        drains_under_load(&cluster, |arguments| {
            run(tool(&cluster, "kubectl").unwrap().args(arguments.split_whitespace()), "")
        });
    }
}
