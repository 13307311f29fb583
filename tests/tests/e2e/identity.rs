//! Joining, and who is let in.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::Duration;

use serde_json::json;
use skerry_tests::manifest::config_map;
use skerry_tests::{Agent, Cluster, http, run, throughout};

use crate::support::{mqtt, web};

/// The agent must give up, rather than try for ever.
#[track_caller]
pub(crate) fn refused(mut agent: Agent, code: i32, phrase: &str) {
    assert_eq!(agent.process.wait().code(), Some(code));
    assert!(agent.process.log().contains(phrase), "expected {phrase:?}");
}

#[test]
fn a_device_without_a_good_token_is_told_so() {
    let cluster = Cluster::start();
    let token = cluster.token();
    assert_eq!(token.lines().count(), 1);
    let join =
        |name: &str, token: &str| cluster.spawn_agent(name, &["--name", name, "--join", token]);
    refused(cluster.spawn_agent("bare", &["--name", "bare"]), 2, "--join");
    refused(join("guess", "let-me-in"), 2, "not a join token");
    refused(join("short", &token[..token.len() - 9]), 2, "cut short");
    assert_eq!(cluster.names("nodes"), [""; 0]);

    // A failed try leaves nothing in the data directory that hinders the next.
    let _agent = join("short", &token);
    cluster.wait_for_node("short", true);
}

#[test]
fn a_taken_name_is_refused_and_its_owner_is_left_alone() {
    let (cluster, agent) = web::one_node();
    let address = web::start_server(&cluster, &agent, "web", 8080);
    let (instance, uid) =
        (web::instance(address), cluster.get("node solo")["metadata"]["uid"].clone());

    refused(
        cluster.spawn_agent("second", &["--name", "solo", "--join", &cluster.token()]),
        1,
        "--name",
    );
    assert_eq!(cluster.get("node solo")["metadata"]["uid"], uid);
    web::start_server(&cluster, &agent, "witness", 8081);
    assert_eq!(http::get(address, "/id"), Ok(instance));
}

#[test]
fn a_token_is_needed_once() {
    let (cluster, mut agent) = web::one_node();
    assert!(agent.process.interrupt().success());
    cluster.wait_for_node("solo", false);
    let agent = cluster.spawn_agent("solo", &[]);
    cluster.wait_for_node("solo", true);
    web::start_server(&cluster, &agent, "web", 8080);
}

#[test]
fn row_19_of_two_devices_with_one_identity_the_first_keeps_its_pods() {
    let (cluster, mut agent) = web::one_node();
    agent.process.kill();
    run(Command::new("cp").arg("-a").arg(&agent.data_dir).arg(cluster.scratch.path("clone")), "")
        .success();
    agent.process.restart();
    let address = web::start_server(&cluster, &agent, "web", 8080);
    let instance = web::instance(address);

    let clone = cluster.spawn_agent("clone", &[]);
    assert_eq!(cluster.event("solo", "ClonedIdentity")["type"], "Warning");
    web::start_server(&cluster, &agent, "later", 8081);
    throughout(Duration::from_secs(2), || {
        assert_eq!(http::get(address, "/id").as_ref(), Ok(&instance));
        assert!([8080, 8081].iter().all(|port| http::get(clone.port(*port), "/id").is_err()));
    });

    // The clone's will must not take the first device's node down.
    drop(clone);
    web::start_server(&cluster, &agent, "last", 8082);
    cluster.wait_for_node("solo", true);
    assert_eq!(http::get(address, "/id"), Ok(instance));
}

#[test]
fn keys_are_readable_only_by_their_owner() {
    let (cluster, agent) = web::one_node();
    let files = ["admin.conf", "admin.key"].map(|name| cluster.data_dir.join(name));
    for path in files.iter().chain([&cluster.data_dir, &agent.data_dir]) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{}", path.display());
    }
}

#[test]
fn the_broker_admits_only_the_certificates_of_its_cluster() {
    let (cluster, other) = (Cluster::start(), Cluster::start());
    let Some(bare) = mqtt::stranger("mosquitto_pub", &cluster) else { return };
    let mut named = mqtt::stranger("mosquitto_pub", &cluster).unwrap();
    named.args(["-i", "admin", "-u", "admin"]);
    let mut foreign = mqtt::stranger("mosquitto_pub", &cluster).unwrap();
    mqtt::present_admin_of(&other, &mut foreign);

    let publish = |mut client: Command, name: &str| {
        run(client.args(["-t", mqtt::APPLY, "-s"]), config_map(name, json!({})).to_string())
    };
    for client in [bare, named, foreign] {
        publish(client, "unwelcome").failure(&[]);
    }
    publish(mqtt::admin("mosquitto_pub", &cluster).unwrap(), "welcome").success();
    skerry_tests::eventually("the administrator's manifest is applied", || {
        cluster.skerry("get configmap welcome").result()
    });
    assert_eq!(cluster.names("configmaps"), ["welcome"]);
}

#[test]
fn an_identity_is_held_to_its_own_topics() {
    let cluster = Cluster::start();
    let _agent = cluster.add_agent("solo");
    let say = |name: &str, arguments: &[&str]| {
        let output = run(mqtt::admin(name, &cluster)?.args(arguments), "");
        Some(output.stdout + &output.stderr)
    };
    let subscribe = |filter| say("mosquitto_sub", &["-t", filter, "-E"]);
    let publish = |topic| say("mosquitto_pub", &["-t", topic, "-m", "{}"]);
    let (Some(subscribed), Some(published)) = (subscribe(mqtt::RESULT), publish(mqtt::APPLY))
    else {
        return;
    };
    assert_eq!((subscribed.as_str(), published.as_str()), ("", ""));

    let to_node = "skerry/default/down/node_solo/0000000000000001";
    for filter in [
        "#",
        "skerry/default/result/other",
        "skerry/default/apply/+",
        "skerry/default/up/+/+",
        to_node,
    ] {
        let said = subscribe(filter).unwrap();
        assert!(said.contains("denied"), "{filter}: {said}");
    }
    let from_node = "skerry/default/up/node_solo/0000000000000001";
    for topic in ["skerry/default/apply/other", "skerry/default/controller", from_node, to_node] {
        let said = publish(topic).unwrap();
        assert!(said.contains("Not authorized"), "{topic}: {said}");
    }
}
