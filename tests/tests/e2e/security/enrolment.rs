//! What a join token lets a device become.

use std::time::Duration;

use serde_json::{Value, json};
use skerry_tests::manifest::pod;
use skerry_tests::{Agent, Cluster, ensure, eventually, http, throughout};

use crate::identity::refused;
use crate::support::web;

const ZONE: &str = "topology.kubernetes.io/zone";

fn token(cluster: &Cluster, flags: &str) -> String {
    cluster.skerry(&format!("token create {flags}")).success().trim().to_owned()
}

/// The flags are split at spaces.
fn join(cluster: &Cluster, name: &str, token: &str, flags: &str) -> Agent {
    let own = ["--name", name, "--join", token].into_iter();
    cluster.spawn_agent(name, &Vec::from_iter(own.chain(flags.split_whitespace())))
}

fn labels(cluster: &Cluster, node: &str) -> Value {
    cluster.get(&format!("node {node}"))["metadata"]["labels"].take()
}

#[test]
fn a_token_has_a_lifetime_a_use_count_and_labels_and_can_be_revoked() {
    let cluster = Cluster::start();
    for (flags, phrase) in [
        ("--label no/such/key=1", "not a valid label"),
        ("--label a=1 --label a=2", "twice"),
        ("--allow-label node-restriction.kubernetes.io/tier", "no device may set"),
        ("--uses 0", "--uses"),
    ] {
        cluster.skerry(&format!("token create {flags}")).failure(&[phrase]);
    }
    let brief = token(&cluster, "--ttl 1s");
    let once = token(&cluster, &format!("--uses 1 --label {ZONE}=north --allow-label shelf"));
    let greedy = format!(
        "--label {ZONE}=south --label shelf=top --label tier=bank --ingress-address {}",
        cluster.scratch.new_address()
    );
    let mut agent = join(
        &cluster,
        "pi",
        &once,
        &format!("{greedy} --ingress-http-port 8080 --ingress-https-port 8443"),
    );
    cluster.wait_for_node("pi", true);
    let got = labels(&cluster, "pi");
    assert_eq!([&got[ZONE], &got["shelf"]], ["north", "top"]);
    assert!(got["tier"].is_null() && got["skerry.dev/ingress"].is_null(), "{got}");
    let advice =
        format!("skerry label node pi --overwrite skerry.dev/ingress=true tier=bank {ZONE}=south");
    assert!(cluster.event("pi", "LabelRefused")["message"].as_str().unwrap().ends_with(&advice));
    agent.process.wait_for_log(&advice);
    refused(join(&cluster, "second", &once, ""), 1, "used up");

    // A later start with other flags changes nothing either.
    drop(agent);
    cluster.spawn_agent("pi", &["--label", "shelf=low"]).process.wait_for_log("shelf=low");
    assert_eq!(labels(&cluster, "pi"), got);

    let listed = eventually("the first token has expired", || {
        let listed = cluster.skerry("token list -o json").json()["items"].take();
        ensure(listed[0]["state"] == "Expired", &listed).map(|()| listed)
    });
    assert_eq!(
        (&listed[1]["state"], &listed[1]["labels"]),
        (&json!("UsedUp"), &json!({ ZONE: "north" }))
    );
    let table = cluster.skerry("token list").success();
    assert!(table.contains("1/1") && !table.contains("skerry-"), "{table}");
    refused(join(&cluster, "late", &brief, ""), 1, "expired");

    let (plain, id) = (token(&cluster, ""), listed[0]["id"].as_str().unwrap());
    cluster.skerry(&format!("token revoke {id} {plain}")).success();
    cluster.skerry(&format!("token revoke {id}")).failure(&["no token with the id"]);
    refused(join(&cluster, "barred", &plain, ""), 1, "refused the credentials");
    assert_eq!(cluster.names("nodes"), ["pi"]);
}

#[test]
fn a_device_that_waits_for_approval_runs_nothing() {
    let cluster = Cluster::start();
    cluster.push_prebuilt("toolbox");
    let mut agent =
        join(&cluster, "pi", &token(&cluster, "--require-approval"), "--label shelf=top");
    agent.process.wait_for_log("skerry node approve pi");
    assert!(agent.local("status").stdout.contains("waits for approval"));
    assert!(cluster.skerry("get nodes -l shelf=top").success().contains("AwaitingApproval"));

    let mut spec = web::on_host_port(8080);
    spec["nodeName"] = "pi".into();
    cluster.apply(pod("web", spec));
    throughout(Duration::from_secs(2), || assert!(http::get(agent.port(8080), "/id").is_err()));
    assert_eq!(cluster.pods("web")[0].phase(), "Pending");

    cluster.skerry("node approve nobody").failure(&["not found"]);
    cluster.skerry("node approve pi").success();
    web::instance(agent.port(8080));
}
