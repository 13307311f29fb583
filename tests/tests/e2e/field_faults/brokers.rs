//! Brokers that go away, replay, lose messages and fire wills late.

use std::sync::Arc;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;
use skerry_protocol::{Frame, encode};
use skerry_tests::manifest::config_map;
use skerry_tests::{Cluster, Process, ensure, eventually, run, throughout};

use super::{config_volume, serve_with_volumes};
use crate::support::mosquitto::{Mosquitto, OPEN, new_scratch, open_cluster};
use crate::support::mqtt;
use crate::support::pods::{answers, ask};
use crate::support::web::{self, instances, start_server};

#[test]
fn row_09_a_broker_that_is_down_past_every_time_out_evicts_nothing() {
    let Some((mut broker, cluster)) = open_cluster(&["--replace-after", "1s"]) else { return };
    let agents = ["north", "south"].map(|name| cluster.add_agent(name));
    let pods = web::deploy(&cluster, 2);
    let all = || agents.each_ref().map(|agent| instances(agent, &pods));
    let (names, before) = (cluster.names("pods"), all());

    broker.process.kill();
    throughout(Duration::from_secs(45), || {
        assert_eq!(all(), before);
        std::thread::sleep(Duration::from_secs(1));
    });
    broker.process.restart();
    eventually("the controller is back", || cluster.skerry("get nodes").result());
    for agent in &agents {
        start_server(&cluster, agent, &format!("witness-{}", agent.name), 8080);
    }
    assert_eq!((cluster.names("pods -l app=web"), all()), (names, before));
    assert_eq!(cluster.list("events --field-selector reason=SuccessfulCreate").len(), 2);
}

/// Records what crosses the broker for nodes, as lines of a topic and a payload in hex.
fn record(broker: &Mosquitto, cluster: &Cluster) -> Option<Process> {
    let mut subscriber = mqtt::client("mosquitto_sub", broker.address)?;
    subscriber.args(["-t", "skerry/#", "-F", "%t %x"]);
    let tape = cluster.scratch.spawn("tape", subscriber);
    eventually("the recorder hears", || {
        ensure(cluster.names("nodes").is_empty() && tape.log().contains("/up/"), "nothing")
    });
    Some(tape)
}

fn recorded(tape: &Process, node: &str) -> Vec<(String, Vec<u8>)> {
    let read = |line: &str| {
        let (topic, hex) =
            line.split_once(' ').filter(|(topic, _)| topic.contains(&format!("/node_{node}/")))?;
        let bytes = hex
            .as_bytes()
            .chunks_exact(2)
            .map(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok());
        Some((topic.to_owned(), bytes.collect::<Option<_>>()?))
    };
    tape.log().lines().filter_map(read).collect()
}

fn publish(broker: &Mosquitto, topic: &str, payload: &[u8]) {
    run(mqtt::client("mosquitto_pub", broker.address).unwrap().args(["-t", topic, "-s"]), payload)
        .success();
}

#[test]
fn row_12_a_broker_that_replays_old_messages_takes_the_agent_nowhere() {
    let Some((broker, cluster)) = open_cluster(&[]) else { return };
    let Some(tape) = record(&broker, &cluster) else { return };
    cluster.push_prebuilt("toolbox");
    let mut agent = cluster.add_agent("far");
    cluster.apply(config_map("settings", json!({ "word": "old" })));
    let app = serve_with_volumes(&cluster, &agent, "app", 8080, json!([config_volume("settings")]));
    let old = recorded(&tape, "far");
    assert!(old.iter().filter(|(topic, _)| topic.contains("/down/")).count() > 5);
    cluster.apply(config_map("settings", json!({ "word": "new" })));
    answers(app, "cat /settings/word", "new");

    // Into the session that they came from, and then into a later one.
    for port in [8081, 8082] {
        let instance = web::instance(app);
        let (live, _) = recorded(&tape, "far")
            .into_iter()
            .rfind(|(topic, _)| topic.contains("/down/"))
            .unwrap();
        for (topic, payload) in &old {
            publish(
                &broker,
                &if topic.contains("/down/") {
                    live.clone()
                } else {
                    live.replace("/down/", "/up/")
                },
                payload,
            );
            assert_eq!(ask(app, "cat /settings/word").unwrap(), "new");
        }
        start_server(&cluster, &agent, &format!("witness-{port}"), port);
        assert_eq!(web::instance(app), instance);
        agent.process.restart();
        start_server(&cluster, &agent, &format!("later-{port}"), port + 10);
    }
}

#[test]
fn row_22_both_sides_converge_after_acknowledged_messages_are_dropped_and_a_will_comes_late() {
    let (scratch, address) = new_scratch();
    let rules = scratch.write("rules", "pattern readwrite #\n");
    let Some(mut broker) =
        Mosquitto::start(&scratch, address, &format!("{OPEN}\nacl_file {}", rules.display()))
    else {
        return;
    };
    let cluster =
        Cluster::start_with(Arc::clone(&scratch), &["--broker", &format!("mqtt://{address}")]);
    let Some(tape) = record(&broker, &cluster) else { return };
    cluster.push_prebuilt("toolbox");
    let mut agent = cluster.add_agent("far");
    cluster.apply(config_map("settings", json!({ "word": "start" })));
    let app = serve_with_volumes(&cluster, &agent, "app", 8080, json!([config_volume("settings")]));

    // Mosquitto acknowledges what may be written, and delivers only what may be read.
    let mut deliver = |directions: &[&str]| {
        let readable = directions
            .iter()
            .map(|direction| format!("pattern read skerry/default/{direction}/node_far/#\n"));
        let rest = "pattern write #\npattern read skerry/default/controller\npattern read skerry/default/+/user_admin/#\n";
        scratch.write("rules", readable.collect::<String>() + rest);
        let reloads = broker.process.log().matches("Reloading").count();
        broker.process.signal(Signal::HUP);
        eventually("Mosquitto reloads", || {
            ensure(broker.process.log().matches("Reloading").count() > reloads, reloads)
        });
    };
    for (word, delivered) in [("one", "up"), ("two", "down")] {
        deliver(&[delivered]);
        cluster.apply(config_map("settings", json!({ "word": word })));
        throughout(Duration::from_secs(1), || {
            assert_ne!(ask(app, "cat /settings/word").unwrap(), word)
        });
        deliver(&["up", "down"]);
        answers(app, "cat /settings/word", word);
    }

    let connection =
        || recorded(&tape, "far").into_iter().rfind(|(topic, _)| topic.contains("/up/")).unwrap().0;
    let old = connection();
    agent.process.restart();
    start_server(&cluster, &agent, "witness", 8081);
    let (instance, sent) = (web::instance(app), recorded(&tape, "far").len());
    publish(&broker, &old, &encode(&Frame::Gone));
    cluster.ready_pods("app", 1);
    // Even the will of the live connection is got over.
    let live = recorded(&tape, "far")[..sent]
        .iter()
        .rfind(|(topic, _)| topic.contains("/up/"))
        .unwrap()
        .0
        .clone();
    publish(&broker, &live, &encode(&Frame::Gone));
    start_server(&cluster, &agent, "last", 8082);
    cluster.wait_for_node("far", true);
    assert_eq!(web::instance(app), instance);
}
