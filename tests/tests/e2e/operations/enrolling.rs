//! Devices that are registered ahead of time, and spares.

use serde_json::json;
use skerry_tests::Cluster;
use skerry_tests::manifest::{deployment, pod_spec};

use crate::support::pods::{answers, gone, in_phase, launch, mount, once, server, toolbox, with};

const SHEET: &str = "\u{feff}Serial;Name;Site;Labels\r\n00A1;till-1;oslo;role=till\r\n;;;\r\n\r\nb2;till-2;bodo;\r\n";

fn import(cluster: &Cluster, sheet: &str) -> skerry_tests::Output {
    cluster
        .skerry(&format!("node import {}", cluster.scratch.write("devices.csv", sheet).display()))
}

#[test]
fn a_spreadsheet_registers_devices_that_then_join_by_their_serial_numbers() {
    let cluster = Cluster::start();
    import(&cluster, &format!("{SHEET}a1;till-3;;\r\n")).failure(&["row 6", "also in row 2"]);
    import(&cluster, &format!("{SHEET}c3;till-3;new york;\r\n"))
        .failure(&["row 6", "not a valid label"]);
    assert_eq!(cluster.names("nodes"), [""; 0]);
    assert_eq!(import(&cluster, SHEET).success(), "node/till-1 created\nnode/till-2 created\n");
    import(&cluster, "serial,name\nB2,other\n").failure(&["row 2", "node till-2 has"]);

    let token = cluster.skerry("token create --registered").success();
    let join = |dir, serial| {
        cluster.spawn_agent(
            dir,
            &["--join", token.trim(), "--serial-number", serial, "--label", "role=safe"],
        )
    };
    let _first = join("first", "00000000000000a1");
    cluster.wait_for_node("till-1", true);
    let labels = &cluster.get("node till-1")["metadata"]["labels"];
    assert_eq!(
        (&labels["topology.kubernetes.io/zone"], &labels["role"]),
        (&json!("oslo"), &json!("till"))
    );
    join("stranger", "c3").process.wait_for_log("no node has this device's serial number, c3");
    join("twin", "a1").process.wait_for_log("has been joined already");
    let mut named = cluster.spawn_agent("named", &["--join", token.trim(), "--name", "till-2"]);
    named.process.wait_for_log("leave out --name");

    let mut plain = cluster.spawn_agent("plain", &["--join", &cluster.token(), "--name", "till-2"]);
    plain.process.wait_for_log("registered for a device with another serial number");

    // Neither a sheet with other columns nor a manifest takes a label away.
    assert_eq!(import(&cluster, "serial,name\n00A1,till-1").success(), "node/till-1 unchanged\n");
    cluster.apply(json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": "till-1" } }));
    assert_eq!(cluster.get("node till-1")["metadata"]["labels"], *labels);
    cluster.skerry("node replace till-1 --force --serial d4").success();
    import(&cluster, SHEET).failure(&["row 2", "skerry node replace till-1"]);
    join("thief", "a1").process.wait_for_log("no node has this device's serial number");
    let mut spare = join("spare", "d4");
    spare.process.wait_for_log("joined the cluster default as till-1");
    cluster.wait_for_node("till-1", true);
}

#[test]
fn a_spare_takes_over_the_name_the_labels_and_the_pods_of_a_dead_device() {
    let cluster = Cluster::start();
    cluster.push_prebuilt("toolbox");
    let mut dead = cluster.add_agent_with("till", &["--label", "role=till"]);
    cluster.apply(json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": { "name": "sales" },
        "spec": { "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Mi" } } },
    }));
    let volumes =
        json!({ "volumes": [{ "name": "v", "persistentVolumeClaim": { "claimName": "sales" } }] });
    let prepare = toolbox("write /data/sale 0", json!({ "volumeMounts": [mount("v", "/data")] }));
    launch(&cluster, "prepare", prepare, with(volumes.clone(), once()));
    in_phase(&cluster, "prepare", "Succeeded");
    launch(
        &cluster,
        "ledger",
        server(8080, json!({ "volumeMounts": [mount("v", "/data")] })),
        volumes,
    );
    launch(&cluster, "payment", toolbox("sleep", json!({})), once());
    cluster.apply(deployment("web", 1, pod_spec(server(8081, json!({})))));
    answers(dead.port(8080), "write /data/sale 1 then ls /data", "sale\n");
    in_phase(&cluster, "payment", "Running");
    let uid = cluster.ready_pods("ledger", 1)[0].text("/metadata/uid").to_owned();

    cluster.skerry("node replace till").failure(&["is connected", "--force"]);
    dead.process.kill();
    cluster.wait_for_node("till", false);
    let earlier = cluster.skerry("token create --node till").success();
    let replaced = cluster.skerry("node replace till");
    assert!(replaced.stderr.contains("of the claim default/sales"), "{}", replaced.stderr);
    gone(&cluster, "payment");
    cluster
        .spawn_agent("other", &["--join", earlier.trim()])
        .process
        .wait_for_log("node till has been joined already");
    assert_eq!(
        cluster.get("node till")["metadata"]["annotations"].get("skerry.dev/certificate"),
        None
    );

    let spare =
        cluster.spawn_agent("spare", &["--join", replaced.success().trim(), "--label", "extra=1"]);
    answers(spare.port(8080), "ls /data then write /data/sale 2 then ls /data", "sale\n");
    answers(spare.port(8081), "echo hi", "hi\n");
    assert_eq!(cluster.ready_pods("ledger", 1)[0].text("/metadata/uid"), uid);
    let labels = &cluster.get("node till")["metadata"]["labels"];
    assert_eq!((&labels["role"], labels.get("extra")), (&json!("till"), None));

    dead.process.restart();
    dead.process.wait_for_log("refused the credentials");
    cluster.wait_for_node("till", true);
}
