//! Mosquitto in place of the embedded broker.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use skerry_tests::manifest::config_map;
use skerry_tests::{Cluster, ensure, eventually, program, run};

use crate::support::mosquitto::{Mosquitto, new_scratch, open_cluster};
use crate::support::mqtt::{self, RESULT};
use crate::support::web::{self, count_on, instances};

#[test]
fn a_deployment_runs_through_mosquitto_and_outlasts_its_restart() {
    let Some((mut broker, cluster)) = open_cluster(&[]) else { return };
    let agents = ["north", "south"].map(|name| cluster.add_agent(name));
    let pods = web::deploy(&cluster, 2);
    assert_eq!(agents.each_ref().map(|agent| count_on(agent, &pods)), [1, 1]);
    let before = agents.each_ref().map(|agent| instances(agent, &pods));

    broker.process.restart();
    eventually("the controller is back", || cluster.skerry("get nodes").result());
    for agent in &agents {
        cluster.wait_for_node(&agent.name, true);
        web::start_server(&cluster, agent, &format!("witness-{}", agent.name), 8080);
    }
    assert_eq!(agents.each_ref().map(|agent| instances(agent, &pods)), before);
    cluster.skerry("scale deployment web --replicas 4").success();
    cluster.ready_pods("web", 4);
}

#[test]
fn the_broker_cannot_read_what_it_carries() {
    let Some((broker, cluster)) = open_cluster(&[]) else { return };
    let Some(mut subscriber) = mqtt::client("mosquitto_sub", broker.address) else { return };
    subscriber.args(["-t", "skerry/#", "-v"]);
    let traffic = cluster.scratch.spawn("traffic", subscriber);
    eventually("the subscriber sees traffic", || {
        cluster.names("nodes");
        ensure(traffic.log().contains("/up/"), "none")
    });

    let agent = cluster.add_agent("solo");
    cluster.push_prebuilt("toolbox");
    let mut spec = web::on_host_port(8080);
    spec["containers"][0]["env"] = json!([{ "name": "WORD", "value": "cormorant" }]);
    cluster.apply(skerry_tests::manifest::pod("web", spec));
    let word =
        eventually("the pod answers", || skerry_tests::http::get(agent.port(8080), "/env+WORD"));
    assert_eq!(word, "cormorant\n");
    let seen = traffic.log();
    assert!(
        seen.contains("/down/node_solo/")
            && !seen.contains("cormorant")
            && !seen.contains("toolbox")
    );
}

#[test]
fn the_plain_door_is_shut_unless_the_operator_opens_it() {
    let knock = |arguments: &[&str]| -> Option<(Value, Vec<String>)> {
        let (broker, cluster) = open_cluster(arguments)?;
        let manifest = config_map("note", json!({})).to_string();
        let result = mqtt::apply(mqtt::client("mosquitto_rr", broker.address)?, RESULT, &manifest);
        Some((result, cluster.names("configmaps")))
    };
    let Some((result, stored)) = knock(&[]) else { return };
    assert!(result["applied"] == false && stored.is_empty(), "{result} {stored:?}");
    assert!(result["errors"][0]["message"].to_string().contains("--allow-plain-apply"), "{result}");

    let (result, stored) = knock(&["--allow-plain-apply"]).unwrap();
    assert!(result["applied"] == true && stored == ["note"], "{result} {stored:?}");
}

#[test]
fn with_the_broker_up_and_no_controller_a_command_soon_fails() {
    let Some((broker, mut cluster)) = open_cluster(&[]) else { return };
    cluster.controller.kill();
    let start = Instant::now();
    cluster.skerry("get pods").failure(&[&broker.address.to_string(), "controller"]);
    assert!(start.elapsed() < Duration::from_secs(10), "{:?}", start.elapsed());
}

#[test]
fn tls_and_passwords_work_and_a_token_does_not_carry_the_password_of_the_controller() {
    let (Some(mut openssl), Some(mut passwd)) = (program("openssl"), program("mosquitto_passwd"))
    else {
        return;
    };
    let (scratch, address) = new_scratch();
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1";
    openssl.current_dir(scratch.path("")).args(request.split(' '));
    run(openssl.args("-subj /CN=ca -keyout ca.key -out ca.crt".split(' ')), "").success();
    let mut openssl = program("openssl").unwrap();
    openssl.current_dir(scratch.path("")).args(request.split(' '));
    openssl.args(
        "-subj /CN=broker -keyout broker.key -out broker.crt -CA ca.crt -CAkey ca.key".split(' '),
    );
    openssl.args([
        "-addext",
        "basicConstraints=CA:FALSE",
        "-addext",
        &format!("subjectAltName=IP:{}", address.ip()),
    ]);
    run(&mut openssl, "").success();
    run(passwd.arg("-U").arg(scratch.write("passwords", "hub:p@ss/word\ndevice:gannet\n")), "")
        .success();
    let settings = "certfile broker.crt\nkeyfile broker.key\npassword_file passwords";
    let Some(_broker) = Mosquitto::start(&scratch, address, settings) else { return };

    let hub = format!("mqtts://hub:p%40ss%2Fword@{address}");
    let device = format!("mqtts://device:gannet@{address}");
    let cluster = Cluster::start_with(scratch, &["--broker", &hub, "--broker-ca", "ca.crt"]);

    let mut bare = cluster.spawn_agent("bare", &["--name", "bare", "--join", &cluster.token()]);
    bare.process.wait_for_log("refused");

    let north = cluster.add_agent_with("north", &["--broker", &device]);
    let token = cluster.skerry(&format!("token create --broker {device}")).success();
    let south = cluster.spawn_agent("south", &["--name", "south", "--join", token.trim()]);
    cluster.wait_for_node("south", true);
    assert_eq!(cluster.names("nodes"), ["north", "south"]);
    let pods = web::deploy(&cluster, 2);
    for agent in [&north, &south] {
        instances(agent, &pods);
        assert!(!agent.process.log().contains("gannet"));
    }
    assert!(!["p@ss", "p%40ss"].iter().any(|password| cluster.controller.log().contains(password)));
}
