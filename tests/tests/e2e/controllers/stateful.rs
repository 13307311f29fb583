//! StatefulSets and persistent volumes, and pods that run only once.

use std::fs;

use serde_json::{Value, json};
use skerry_tests::manifest::{deployment, pod, pod_spec, service};
use skerry_tests::{Agent, Cluster, Pod, checkout, ensure, eventually, run};

use crate::clients::tool;
use crate::support::pods::{
    answers, ask, ending, in_phase, launch, mount, once, refuses, server, toolbox, warned, with,
};
use crate::support::{files, web};

fn claim(name: &str, more: Value) -> Value {
    let spec = json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Mi" } } });
    json!({ "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": { "name": name }, "spec": with(spec, more) })
}

fn mounts() -> Value {
    json!({ "volumeMounts": [mount("data", "/data")] })
}

fn claimed(claim: &str) -> Value {
    json!({ "volumes": [{ "name": "data", "persistentVolumeClaim": { "claimName": claim } }] })
}

/// The contents of the files of this name in the device's persistent volumes.
fn on_the_card(agent: &Agent, name: &str) -> Vec<String> {
    let all = files::beneath(&agent.data_dir.join("volumes-v1")).into_iter();
    let named = all.filter(|file| file.ends_with(name));
    let mut contents: Vec<_> = named.filter_map(|file| fs::read_to_string(file).ok()).collect();
    contents.sort();
    contents
}

#[track_caller]
fn volumes_are(cluster: &Cluster, expected: &[&str]) {
    eventually(&format!("the volumes are {expected:?}"), || {
        let volumes = cluster.list("pv");
        ensure(volumes.iter().map(|it| &it["status"]["phase"]).eq(expected), &volumes)
    });
}

#[test]
fn a_stateful_set_keeps_its_names_and_data_through_deletion_reboot_and_rollout() {
    let (cluster, mut agent) = web::one_node();
    let client = web::start_server(&cluster, &agent, "client", 8080);
    let mut headless = service("db", 80);
    headless["spec"]["clusterIP"] = "None".into();
    cluster.apply(headless);
    let version = |image: &str| {
        let container = with(toolbox("serve 80", mounts()), json!({ "image": image }));
        let mut set = deployment("db", 2, pod_spec(container));
        set["kind"] = "StatefulSet".into();
        set["spec"]["serviceName"] = "db".into();
        set["spec"]["volumeClaimTemplates"] = json!([claim("data", json!({}))]);
        set
    };
    let at = |ordinal: u8, script: &str| {
        format!("get http:%2f%2fdb-{ordinal}.db%2f{}", script.replace(' ', "%2b"))
    };
    let each_has_its_own = || {
        for ordinal in [0, 1] {
            let expected = format!("db-{ordinal}\nnote-{ordinal}\n");
            answers(client, &at(ordinal, "env HOSTNAME then cat /data/note"), &expected);
        }
    };
    cluster.apply(version("toolbox:v1"));
    let first = cluster.ready_pods("db", 2);
    for ordinal in [0, 1] {
        answers(client, &at(ordinal, &format!("write /data/note note-{ordinal}")), "");
    }

    cluster.skerry("delete pod db-0 --wait=false").success();
    cluster.pod_that("db", "is a new db-0", |pod| {
        pod.name() == "db-0" && pod.ip() != first[0].ip() && pod.is_ready()
    });
    each_has_its_own();

    // Not even a device that has lost both copies of its cache lets go of its volumes.
    agent.process.kill();
    fs::remove_file(agent.data_dir.join("cache.redb")).unwrap();
    fs::remove_dir_all(agent.data_dir.join("fallback-v1")).unwrap();
    agent.process.restart();
    each_has_its_own();

    let instance = ask(client, &at(1, "id")).unwrap();
    files::push_bytes(&cluster, "toolbox:broken", &files::module(&[0], &[1, 0, 1], &[0xff]));
    cluster.apply(version("toolbox:broken"));
    warned(&cluster, "db", "RolloutStalled", "db-1 keeps running");
    assert_eq!(ask(client, &at(1, "id")), Ok(instance));

    let mut next = version("toolbox:v1");
    next["spec"]["template"]["spec"]["containers"][0]["env"] =
        json!([{ "name": "V", "value": "2" }]);
    cluster.apply(next);
    [1, 0].into_iter().for_each(|ordinal| answers(client, &at(ordinal, "env V"), "2\n"));
    each_has_its_own();
    let kubectl = |verb: &str| {
        let mut command = tool(&cluster, "kubectl")?;
        Some(run(command.args(["rollout", verb, "statefulset/db"]), "").success())
    };
    if let Some(history) = kubectl("history") {
        assert_eq!(history.matches("<none>").count(), 3, "{history}");
        assert!(kubectl("status").unwrap().contains("complete"));
        kubectl("restart");
        assert!(kubectl("status").unwrap().contains("complete"));
        kubectl("undo");
        assert!(kubectl("status").unwrap().contains("complete"));
        let restarted =
            |pod: &Pod| pod.0["metadata"]["annotations"].to_string().contains("restartedAt");
        assert!(!cluster.ready_pods("db", 2).iter().any(restarted));
        each_has_its_own();
    }
    cluster.skerry("delete statefulset db").success();
    cluster.ready_pods("db", 0);
    assert_eq!(on_the_card(&agent, "note"), ["note-0\n", "note-1\n"]);

    agent.process.kill();
    let reset = agent.local("reset");
    assert!(!reset.status.success() && reset.stderr.contains("persistent volumes"), "{reset}");
}

#[test]
fn capacity_and_reclaim_policies_hold_for_a_device_that_comes_and_goes() {
    let cluster = Cluster::start();
    cluster.push_prebuilt("toolbox");
    let (mut agent, uplink) = cluster.add_agent_behind_proxy("far", &[]);
    cluster.apply(json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": { "name": "keep" },
        "provisioner": "local.skerry.dev", "reclaimPolicy": "Retain",
    }));
    for (name, class, port) in [("scratch", "standard", 8080), ("kept", "keep", 8081)] {
        cluster.apply(claim(name, json!({ "storageClassName": class })));
        launch(&cluster, name, server(port, mounts()), claimed(name));
        answers(agent.port(port), &format!("write /data/note {name}"), "");
    }

    let (scratch, instance) = (agent.port(8080), web::instance(agent.port(8080)));
    refuses(scratch, "fill /data/big 1500");
    assert_eq!(ask(scratch, "cat /data/note then fill /data/big 1000").unwrap(), "scratch\n");
    let larger = json!({ "storageClassName": "standard", "resources": { "requests": { "storage": "2Mi" } } });
    cluster.apply(claim("scratch", larger));
    answers(scratch, "fill /data/big 1500", "");
    assert_eq!(web::instance(scratch), instance);

    let volume = cluster.get("pvc kept")["spec"]["volumeName"].as_str().unwrap().to_owned();
    cluster.skerry("delete pod scratch kept").success();
    uplink.cut();
    cluster.wait_for_node("far", false);
    cluster.skerry("delete pvc scratch kept").success();
    volumes_are(&cluster, &["Released"; 2]);
    assert_eq!(on_the_card(&agent, "note"), ["kept\n", "scratch\n"]);
    uplink.restore();
    volumes_are(&cluster, &["Released"]);
    assert_eq!(on_the_card(&agent, "note"), ["kept\n"]);

    let patch = r#"{"spec":{"claimRef":null}}"#;
    cluster.skerry(&format!("patch pv {volume} -p {patch}")).success();
    cluster.apply(claim("heir", json!({ "storageClassName": "keep", "volumeName": volume })));
    launch(&cluster, "heir", server(8080, mounts()), claimed("heir"));
    answers(agent.port(8080), "cat /data/note", "kept\n");

    agent.process.kill();
    fs::remove_dir_all(agent.data_dir.join("volumes-v1")).unwrap();
    agent.process.restart();
    warned(&cluster, "heir", "FailedMount", "its data is lost");
}

#[test]
fn a_pod_that_runs_once_does_so_across_reboots_with_no_link() {
    let cluster = Cluster::start();
    cluster.push_prebuilt("toolbox");
    let (mut agent, uplink) = cluster.add_agent_behind_proxy("far", &[]);
    cluster.apply(claim("data", json!({})));
    for (name, port) in [("finishes", 8080), ("interrupted", 8081)] {
        let script = format!("append /data/runs {name} then serve 80");
        let container =
            with(server(port, mounts()), json!({ "args": script.split(' ').collect::<Vec<_>>() }));
        cluster.apply(pod(name, with(pod_spec(container), with(claimed("data"), once()))));
        answers(agent.port(port), "echo", "\n");
    }
    let witness = web::start_server(&cluster, &agent, "witness", 8082);

    uplink.cut();
    ask(agent.port(8080), "exit 0").unwrap_err();
    eventually("the device knows of the end", || {
        let status = agent.local("pods").success();
        ensure(status.contains("Completed"), status)
    });
    for _ in 0..2 {
        agent.process.restart();
        web::instance(witness);
    }
    uplink.restore();
    for (name, phase, end) in
        [("finishes", "Succeeded", ("Completed", 0)), ("interrupted", "Failed", ("Unknown", 255))]
    {
        let pod = in_phase(&cluster, name, phase);
        assert_eq!((ending(&pod.container("main")["state"]), pod.restarts()), (end, 0));
    }
    assert_eq!(on_the_card(&agent, "runs"), ["finishes\ninterrupted\n"]);
}

#[test]
fn the_example_of_a_host_volume_runs_only_beneath_an_allowed_path() {
    let cluster = Cluster::start();
    cluster.push_prebuilt("toolbox");
    let (disk, allowed) = (cluster.scratch.path("usb"), cluster.scratch.path("allowed"));
    fs::create_dir(&disk).and(fs::create_dir(&allowed)).unwrap();
    let _agent = cluster.add_agent_with("north-pier", &["--allow-path", allowed.to_str().unwrap()]);
    let example =
        fs::read_to_string(checkout().join("manifests/storage/host-volume.yaml")).unwrap();
    let example = example.replace("../../workloads/prebuilt/toolbox.wasm", "toolbox:v1");
    let on = |path: &std::path::Path| example.replace("/mnt/usb", path.to_str().unwrap());

    cluster.apply(on(&disk));
    warned(&cluster, "archiver", "FailedMount", "--allow-path");
    for object in ["pod archiver", "pvc archive", "pv usb-disk"] {
        cluster.skerry(&format!("delete {object}")).success();
    }
    cluster.apply(on(&allowed));
    cluster.log_with("archiver", "greeting");
    assert_eq!(
        (files::beneath(&disk), files::beneath(&allowed)),
        (vec![], vec![allowed.join("greeting")])
    );
}
