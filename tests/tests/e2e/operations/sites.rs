//! One manifest for every site, with settings by fleet, site and device.

use std::time::Duration;

use serde_json::json;
use skerry_tests::manifest::{config_map, deployment, node_port_service, pod_spec};
use skerry_tests::{Agent, Cluster, eventually, http, program, run, throughout};

use crate::clients::tool;
use crate::support::pods::{answers, launch, secret, server, toolbox, with};
use crate::support::web::{self, NODE_PORT, get_through};

const ZONE: &str = "topology.kubernetes.io/zone";

fn shop(cluster: &Cluster, site: &str) -> Agent {
    cluster.add_agent_with(&format!("{site}-1"), &["--label", &format!("{ZONE}={site}")])
}

#[test]
fn one_manifest_runs_in_three_sites_with_their_own_settings_and_no_request_crosses() {
    let cluster = Cluster::start();
    cluster.push_prebuilt("toolbox");
    let [oslo, bergen] = ["oslo", "bergen"].map(|site| shop(&cluster, site));
    cluster.apply(config_map("till", json!({ "TAX": "fleet", "PRINTER": "fleet" })));
    cluster.apply(config_map("till-bergen", json!({ "TAX": "site", "PRINTER": "site" })));
    cluster.apply(config_map("till-bergen-1", json!({ "PRINTER": "device" })));
    for site in ["oslo", "bergen", "bodo"] {
        cluster.apply(secret(&format!("key-{site}"), json!({ "KEY": format!("heron-of-{site}") })));
    }
    let site = format!("$(node.labels.{ZONE})");
    let settings = json!({
        "env": [{ "name": "WHERE", "value": format!("$(node.name) in {site}") }],
        "envFrom": [
            { "configMapRef": { "name": "till" } },
            { "configMapRef": { "name": format!("till-{site}"), "optional": true } },
            { "configMapRef": { "name": "till-$(node.name)", "optional": true } },
            { "secretRef": { "name": format!("key-{site}") } },
        ],
    });
    let mut till = deployment("till", 1, pod_spec(with(web::server(), settings)));
    till["metadata"]["annotations"] = json!({ "skerry.dev/per-site": "true" });
    cluster.apply(till);
    cluster.apply(node_port_service("till", 80, NODE_PORT));
    cluster.ready_pods("till", 2);
    let bodo = shop(&cluster, "bodo");
    cluster.ready_pods("till", 3);
    cluster.skerry("rollout status deployment/till").success();

    let script = "env WHERE then env TAX then env PRINTER then env KEY";
    answers(oslo.port(NODE_PORT), script, "oslo-1 in oslo\nfleet\nfleet\nheron-of-oslo\n");
    answers(bergen.port(NODE_PORT), script, "bergen-1 in bergen\nsite\ndevice\nheron-of-bergen\n");
    answers(bodo.port(NODE_PORT), script, "bodo-1 in bodo\nfleet\nfleet\nheron-of-bodo\n");
    let pod = cluster.pod_that("till", "is in bergen", |pod| pod.node() == "bergen-1");
    let described = cluster.skerry(&format!("describe pod {}", pod.name())).success();
    assert!(
        described.contains("bergen-1 in bergen") && described.contains("key-bergen"),
        "{described}"
    );

    // Without its Secret, the site's next pod cannot start.
    launch(&cluster, "client", server(8080, json!({})), json!({ "nodeName": "bergen-1" }));
    let ask = || get_through(bergen.port(8080), "http://till/env+WHERE");
    assert_eq!(eventually("the client is answered", ask), "bergen-1 in bergen\n");
    let others = [&oslo, &bodo].map(|agent| web::instance(agent.port(NODE_PORT)));
    cluster.skerry("delete secret key-bergen").success();
    cluster.skerry(&format!("delete pod {}", pod.name())).success();
    cluster.pod_that("till", "waits in bergen", |new| {
        new.node() == "bergen-1" && new.name() != pod.name()
    });
    throughout(Duration::from_secs(3), || {
        assert!(ask().is_err() && http::get(bergen.port(NODE_PORT), "/id").is_err());
    });
    assert_eq!([&oslo, &bodo].map(|agent| web::instance(agent.port(NODE_PORT))), others);
    assert_eq!(cluster.pods("till").len(), 3);

    let Some(_) = program("kubectl") else { return };
    cluster.skerry("rollout restart deployment/till").success();
    run(tool(&cluster, "kubectl").unwrap().args(["rollout", "undo", "deployment/till"]), "")
        .success();
}

#[test]
fn a_label_restarts_only_the_pods_that_use_it_and_a_missing_one_is_named() {
    let (cluster, agent) = web::one_node();
    let bystander = web::start_server(&cluster, &agent, "bystander", 8080);
    let before = web::instance(bystander);
    let reads = json!({ "env": [{ "name": "LANE", "value": "$(node.labels.lane)" }] });
    launch(&cluster, "reader", server(8081, reads.clone()), json!({}));
    cluster.pod_that("reader", "names the label", |pod| {
        pod.condition("PodScheduled")["message"]
            .as_str()
            .is_some_and(|it| it.contains("the label lane"))
    });
    for lane in ["one", "two"] {
        cluster.skerry(&format!("label node solo --overwrite lane={lane}")).success();
        answers(agent.port(8081), "env LANE", &format!("{lane}\n"));
    }
    assert_eq!(web::instance(bystander), before);

    let mut absent = reads;
    absent["env"][0]["value"] = "$(node.labels.absent)".into();
    launch(&cluster, "bound", toolbox("sleep", absent), json!({ "nodeName": "solo" }));
    cluster.pod_that("bound", "names the label", |pod| {
        pod.0["status"].to_string().contains("the label absent")
    });
}
