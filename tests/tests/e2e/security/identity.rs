//! Revoking nodes and users, and replacing keys.

use std::fs;
use std::io::{ErrorKind, Read};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use skerry_tests::{
    Agent, Client, Cluster, Herd, PATIENCE, Process, ensure, eventually, http, program, run,
};

use crate::clients::tool;
use crate::identity::refused;
use crate::support::{mqtt, web};

fn kubectl(cluster: &Cluster, client: &Client, arguments: &str) -> Command {
    let mut command = tool(cluster, "kubectl").unwrap();
    command.env("KUBECONFIG", client.config.as_ref().unwrap()).args(arguments.split_whitespace());
    command
}

/// The administrator, with a copy of today's admin.conf.
fn copy_of_admin(cluster: &Cluster, name: &str) -> Client {
    let config = cluster.scratch.path(name);
    fs::copy(cluster.data_dir.join("admin.conf"), &config).unwrap();
    Client { config: Some(config), scratch: cluster.scratch.clone() }
}

/// Starts a server on each, and returns the address of the first and the URL of the second's pod.
fn talking_pair(cluster: &Cluster, from: &Agent, to: &Agent) -> (SocketAddr, String) {
    cluster.push_prebuilt("toolbox");
    let [caller, _] = [from, to].map(|it| web::start_server(cluster, it, &it.name, 8080));
    let url = format!("http://{}/id", cluster.pods(&to.name)[0].ip());
    eventually("the pods talk", || web::get_through(caller, &url));
    (caller, url)
}

#[test]
fn a_revoked_node_is_cut_off_at_once_and_its_peers_drop_it() {
    let mut cluster = Cluster::start_with(Default::default(), &["--no-relay"]);
    let (mut lost, kept) = (cluster.add_agent("lost"), cluster.add_agent("kept"));
    let (caller, url) = talking_pair(&cluster, &lost, &kept);

    let revoked = cluster.skerry("node revoke lost");
    assert!(revoked.stderr.contains("skerry token revoke"), "{revoked}");
    assert!(cluster.skerry("get node lost").success().contains("Revoked"));
    lost.process.wait_for_log("refused the credentials");
    lost.process.wait_for_log("ever more seldom");
    eventually("its peer turns it away", || {
        let answer = web::get_through(caller, &url);
        ensure(answer.is_err(), answer)
    });
    http::get(caller, "/id").expect("a device that has no controller keeps its pods");

    cluster.restart_controller();
    lost.process.restart();
    lost.process.wait_for_log("refused the credentials");
    let join = |dir| cluster.spawn_agent(dir, &["--name", "lost", "--join", &cluster.token()]);
    refused(join("early"), 1, "skerry delete node");
    cluster.skerry("delete node lost").success();
    let _spare = join("spare");
    cluster.wait_for_node("lost", true);
}

/// A connection through a port-forward, which has reached the pod.
fn forward(cluster: &Cluster, mut command: Command, port: u16) -> (Process, TcpStream) {
    let address = SocketAddr::from((cluster.scratch.new_address(), port));
    command.args(["--address", &address.ip().to_string(), &format!("{port}:80")]);
    let process = cluster.scratch.spawn(&format!("forward-{port}"), command);
    web::instance(address);
    (process, TcpStream::connect(address).unwrap())
}

fn is_open(connection: &mut TcpStream, after: Duration) -> bool {
    connection.set_read_timeout(Some(after)).unwrap();
    connection.read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

/// Opens a watch and a connection into a pod at each door, and sees `revoke` end them all.
fn ends_all_that_is_open(cluster: &Cluster, client: &Client, revoke: impl FnOnce()) {
    let (watch, raw) = ("get configmaps --watch", "get --raw /api/v1/configmaps?watch=1");
    let mut watches = [("mqtt", client.command(watch)), ("https", kubectl(cluster, client, raw))]
        .map(|(name, command)| cluster.scratch.spawn(name, command));
    watches.iter_mut().for_each(|watch| drop(watch.wait_for_log("first")));
    let mut forwards = [
        forward(cluster, client.command("port-forward one"), 9001),
        forward(cluster, kubectl(cluster, client, "port-forward two"), 9002),
    ];
    assert!(forwards.iter_mut().all(|(_, it)| is_open(it, Duration::from_millis(300))));

    revoke();
    assert!(forwards.iter_mut().all(|(_, it)| !is_open(it, PATIENCE)));
    assert!(!watches[1].wait().success());
    cluster.skerry("label configmap first --overwrite when=after").success();
    client.skerry("get pods").failure(&["refused the credentials"]);
    run(&mut kubectl(cluster, client, "get pods"), "").failure(&["logged in"]);
    assert_eq!(watches[0].log().matches("first").count(), 1, "{}", watches[0].log());
}

#[test]
fn revoking_a_user_or_the_administrator_ends_what_is_open_at_both_doors() {
    let Some(_) = program("kubectl") else { return };
    let (mut cluster, agent) = web::one_node();
    web::start_server(&cluster, &agent, "one", 8081);
    web::start_server(&cluster, &agent, "two", 8082);
    cluster.apply(skerry_tests::manifest::config_map("first", json!({})));
    cluster.skerry("user create ann --group system:masters").success();
    let ann = Client { config: Some(cluster.scratch.path("ann.conf")), ..Client::clone(&cluster) };
    ends_all_that_is_open(&cluster, &ann, || drop(cluster.skerry("user revoke ann").success()));

    cluster.skerry("label configmap first when-").success();
    let laptop = copy_of_admin(&cluster, "laptop.conf");
    ends_all_that_is_open(&cluster, &laptop, || drop(laptop.skerry("user revoke admin").success()));
    cluster.restart_controller();
    laptop.skerry("get pods").failure(&["refused the credentials"]);
}

/// The nodes that are not done with the newest keys, each with why.
#[track_caller]
fn wait_until_behind(cluster: &Cluster, expected: Value) {
    eventually(&format!("the nodes that are behind are {expected}"), || {
        let status = cluster.skerry("keys status -o json").json();
        let nodes = status["nodes"].as_array().unwrap().iter();
        let behind: Value =
            nodes.map(|it| (it["name"].as_str().unwrap(), it["state"].clone())).collect();
        ensure(behind == expected, behind)
    });
}

#[test]
fn row_18_a_device_that_misses_rotations_catches_up_and_one_that_cannot_is_named() {
    let Some(_) = program("kubectl").and(program("mosquitto_pub")) else { return };
    let mut cluster = Cluster::start();
    cluster.push_prebuilt("toolbox");
    let (mut near, mut away) = (cluster.add_agent("near"), cluster.add_agent("away"));
    let address = web::start_server(&cluster, &near, "web", 8080);
    let instance = web::instance(address);
    // Its hello lists no capability, as that of an agent which is too old to follow.
    let mut old = Herd::join(&cluster, 1);
    old.connect();
    cluster.wait_for_node("herd-0", true);
    let (laptop, shelved) = (copy_of_admin(&cluster, "laptop.conf"), cluster.token());
    away.process.kill();

    (0..2).for_each(|_| drop(cluster.skerry("keys rotate").success()));
    wait_until_behind(&cluster, json!({ "away": "Behind", "herd-0": "CannotRotate" }));
    for client in [&laptop, &*cluster] {
        client.skerry("get nodes").success();
        run(&mut kubectl(&cluster, client, "get nodes"), "").success();
    }
    run(mqtt::admin("mosquitto_pub", &cluster).unwrap().args(["-t", mqtt::APPLY, "-n"]), "")
        .success();
    cluster.restart_controller();
    cluster.wait_for_ready_nodes(2);
    laptop.skerry("keys retire").failure(&["skerry keys refresh"]);
    cluster.skerry("keys retire").failure(&["herd-0", "tokens", "skerry backup", "--force"]);
    cluster.skerry("backup fleet.bak").success();
    let refusal = cluster.skerry("keys retire");
    assert!(refusal.stderr.contains("herd-0") && !refusal.stderr.contains("backup"), "{refusal}");
    let retired = cluster.skerry("keys retire --force");
    assert!(retired.stderr.contains("Node herd-0 is locked out"), "{retired}");
    cluster.wait_for_node("herd-0", false);

    laptop.skerry("get nodes").failure(&["skerry keys refresh"]);
    run(&mut kubectl(&cluster, &laptop, "get nodes"), "").failure(&["certificate"]);
    laptop.skerry("keys refresh").success();
    laptop.skerry("get nodes").success();
    run(&mut kubectl(&cluster, &laptop, "get nodes"), "").success();
    refused(cluster.spawn_agent("late", &["--name", "late", "--join", &shelved]), 1, "retired");

    away.process.restart();
    web::start_server(&cluster, &away, "back", 8080);
    wait_until_behind(&cluster, json!({ "herd-0": "CannotRotate" }));
    assert_eq!(web::instance(address), instance);
    assert!(!near.process.log().contains("another cluster"));

    // What is in its cache was signed with a key that has been retired.
    cluster.controller.kill();
    near.process.restart();
    assert_ne!(web::instance(address), instance);
}

#[test]
fn a_device_replaces_its_keys_and_can_still_follow_a_backup_from_before() {
    let mut cluster = Cluster::start_with(Default::default(), &["--no-relay"]);
    let (pi, mut peer) = (cluster.add_agent("pi"), cluster.add_agent("peer"));
    let (caller, url) = talking_pair(&cluster, &pi, &peer);
    let (instance, copy) = (web::instance(caller), cluster.scratch.path("copy"));
    fs::create_dir(&copy).unwrap();
    fs::copy(pi.data_dir.join("identity"), copy.join("identity")).unwrap();
    cluster.skerry("backup before.bak").success();

    peer.process.kill();
    cluster.skerry("node rotate --all").success();
    cluster.skerry("keys rotate").success();
    wait_until_behind(&cluster, json!({ "peer": "Behind" }));
    peer.process.restart();
    wait_until_behind(&cluster, json!({}));
    cluster.event("peer", "KeysRotated");
    eventually("the pods talk again", || web::get_through(caller, &url));
    cluster.spawn_agent("copy", &[]).process.wait_for_log("refused the credentials");

    cluster.controller.kill();
    fs::remove_dir_all(&cluster.data_dir).unwrap();
    let restore = "restore before.bak --data-dir controller --resume --mqtt-listen";
    cluster.skerry(&format!("{restore} {}", cluster.broker)).success();
    cluster.restart_controller();
    web::start_server(&cluster, &pi, "witness", 8081);
    assert_eq!(web::instance(caller), instance);
}
