//! Secrets and keys: on disk, in what the programs say, and in what the first release wrote.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use serde_json::{Value, json};
use skerry_tests::{Cluster, Scratch, checkout, program, run};

use crate::clients::tool;
use crate::support::files::beneath;
use crate::support::pods::{launch, mount, secret, toolbox, waits, warned, with};

/// Every value here starts with the first, and its base64 with the second.
const MARKERS: [&str; 2] = ["marker-", "bWFya2Vy"];

fn is_marked(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    MARKERS.iter().any(|marker| text.contains(marker))
}

#[track_caller]
fn holds_no_secret(dir: &Path) {
    for file in beneath(dir) {
        assert!(!is_marked(&fs::read(&file).unwrap()), "{}", file.display());
    }
}

#[test]
fn a_secret_is_in_no_file_log_event_or_error_and_keys_are_private() {
    let Some(_) = program("kubectl") else { return };
    let mut cluster = Cluster::start();
    cluster.controller.set_env("SKERRY_LOG", "debug");
    cluster.restart_controller();
    let mut agent = cluster.add_agent("solo");
    agent.process.set_env("SKERRY_LOG", "debug");
    agent.process.restart();
    cluster.push(&skerry_tests::prebuilt_guest("toolbox-p1"), "toolbox:v1");
    let kubectl = |arguments: &[&str], input: &str| {
        run(tool(&cluster, "kubectl").unwrap().args(arguments), input)
    };

    let mut said = cluster.apply(secret("db", json!({ "password": "marker-1" })));
    kubectl(&["apply", "-f", "-"], &secret("other", json!({ "a": "marker-2" })).to_string())
        .success();
    let from =
        |key| json!({ "name": "P", "valueFrom": { "secretKeyRef": { "name": "db", "key": key } } });
    let user = json!({
        "env": [from("password")],
        "volumeMounts": [mount("db", "/db")],
        "readinessProbe": { "exec": { "command": ["toolbox", "exit", "1", "then", "echo", "$(P)"] } },
    });
    let volumes = json!({ "volumes": [{ "name": "db", "secret": { "secretName": "db" } }] });
    launch(&cluster, "user", toolbox("sleep then echo $(P)", user), volumes);
    launch(&cluster, "astray", toolbox("sleep", json!({ "env": [from("absent")] })), json!({}));
    warned(&cluster, "user", "Unhealthy", "");
    waits(&cluster, "astray", "CreateContainerConfigError", "absent");
    let echoed = kubectl(&["exec", "user", "--", "toolbox", "echo", "marker-3"], "").success();
    assert_eq!(echoed, "marker-3\n");

    let head = "apiVersion: v1\nkind: Secret\nmetadata: {name: bad}\n";
    for rest in [
        "data: {a: marker-not-base64}",
        "stringData: {'no spaces': marker-4}",
        "stringData: marker-5",
        "stringData: {a: [marker-6]}",
        "stringData:\n  a: !marker-7\n",
        "stringData:\n  a: *marker-8\n",
        "stringData:\n  a: marker-9: b\n",
        "stringData: {a: marker-10, a: marker-11}",
        "stringdata: {a: marker-12}",
        "type: kubernetes.io/dockerconfigjson\nstringData: {.dockerconfigjson: '{marker-13'}",
    ] {
        let manifest = format!("{head}{rest}");
        said += &cluster.try_apply(&manifest).failure(&[]);
    }
    for (how, patch) in [
        ("json", r#"[{"op":"test","path":"/data/password","value":"marker-14"}]"#),
        ("json", r#"[{"op":"add","path":"/data/a/b","value":"marker-15"}]"#),
        ("json", r#"["marker-16"]"#),
        ("merge", r#"{"data":{"password":"marker-17"}}"#),
        ("strategic", r#"{"type":"other","stringData":{"password":"marker-18"}}"#),
    ] {
        said += &cluster.skerry(&format!("patch secret db --type {how} -p {patch}")).failure(&[]);
    }
    let changed = secret("db", json!({ "password": "marker-19" }));
    said += &run(&mut cluster.command("diff -f -"), changed.to_string()).stdout;
    let rival = with(
        changed.clone(),
        json!({ "stringData": null, "data": { "password": "bWFya2VyLTIw" } }),
    );
    let rival = kubectl(
        &["apply", "--server-side", "--field-manager=rival", "-f", "-"],
        &rival.to_string(),
    );
    said += &rival.failure(&["conflict"]);
    cluster.apply(
        "{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: p}, \
         spec: {validations: [{expression: 'oldObject.data.password + 1 > 0'}], matchConstraints: {resourceRules: \
         [{apiGroups: [''], apiVersions: [v1], operations: [UPDATE], resources: [secrets]}]}}}\n---\n\
         {apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, \
         metadata: {name: p}, spec: {policyName: p, validationActions: [Deny]}}",
    );
    said += &cluster.try_apply(changed).failure(&["ValidatingAdmissionPolicy"]);

    said += &kubectl(&["describe", "secrets,pods,nodes"], "").success();
    for command in ["describe secrets", "describe pods", "get events,pods,nodes -o yaml", "audit"] {
        said += &cluster.skerry(command).success();
    }
    said +=
        &[cluster.controller.log(), agent.process.log(), agent.local("status").success()].concat();
    let leaks: Vec<_> = said.lines().filter(|line| is_marked(line.as_bytes())).collect();
    assert!(leaks.is_empty(), "{leaks:#?}");
    holds_no_secret(&cluster.data_dir);
    assert!(is_marked(cluster.get("secret db").to_string().as_bytes()));

    cluster.skerry("user create ann").success();
    cluster.skerry("backup fleet.backup").success();
    let mut private = Vec::from(["ann.conf", "fleet.backup"].map(|it| cluster.scratch.path(it)));
    for dir in [&cluster.data_dir, &agent.data_dir] {
        assert_eq!(dir.metadata().unwrap().mode() & 0o777, 0o700, "{}", dir.display());
        // What lies deeper is images, logs and volumes.
        let own: Vec<_> = beneath(dir).into_iter().filter(|it| it.parent() == Some(dir)).collect();
        assert!(own.len() >= 2, "{own:?}");
        private.extend(own.into_iter().filter(|it| it.metadata().unwrap().len() > 0));
    }
    private.retain(|file| file.metadata().unwrap().mode() & 0o777 != 0o600);
    assert!(private.is_empty(), "{private:?}");
}

/// Every object that the release listed is there as it was, but for what reconcilers maintain.
#[track_caller]
fn has_the_released_objects(cluster: &Cluster, fixtures: &Path) {
    let listed: Value =
        serde_json::from_slice(&fs::read(fixtures.join("objects.json")).unwrap()).unwrap();
    let found = cluster.list("secrets,configmaps,deployments,replicasets,pods,images");
    assert_eq!(listed["items"].as_array().unwrap().len(), found.len());
    for old in listed["items"].as_array().unwrap() {
        let new = found.iter().find(|it| it["metadata"]["uid"] == old["metadata"]["uid"]).unwrap();
        assert_eq!((&new["spec"], &new["data"]), (&old["spec"], &old["data"]));
        assert!(old["kind"] != "Secret" || new == old, "{new}");
    }
    holds_no_secret(&cluster.data_dir);
}

#[test]
fn what_the_first_release_stored_opens_whole_and_needs_its_key_from_then_on() {
    let (fixtures, scratch) =
        (checkout().join("tests/fixtures/released"), Arc::<Scratch>::default());
    let mut tar = Command::new("tar");
    tar.args(["--no-same-owner", "-xzf"]).arg(fixtures.join("controller.tar.gz"));
    run(tar.current_dir(scratch.path("")), "").success();
    // It names the address that the release had. Each start writes it anew.
    fs::remove_file(scratch.path("controller/admin.conf")).unwrap();
    let old = fs::read(scratch.path("controller/store.redb")).unwrap();
    assert!(String::from_utf8_lossy(&old).contains("marker-deleted"));

    let mut cluster = Cluster::start_with(scratch, &["--secrets-key", "elsewhere.key"]);
    has_the_released_objects(&cluster, &fixtures);
    cluster.skerry("backup new.backup").success();
    cluster.controller.kill();
    let flags = format!("--data-dir controller --mqtt-listen {}", cluster.broker);
    let refusal =
        cluster.skerry(&format!("controller {flags}")).failure(&["secrets.key, is missing"]);
    assert_eq!(refusal.lines().count(), 1, "{refusal}");
    cluster.restart_controller();
    has_the_released_objects(&cluster, &fixtures);

    // The way back undoes what came after the upgrade, and leaves the devices alone until it is resumed.
    cluster.apply(secret("later", json!({})));
    let downgrade = "downgrade --data-dir controller --secrets-key elsewhere.key";
    cluster.skerry(downgrade).failure(&["another controller"]);
    cluster.controller.kill();
    cluster.skerry(downgrade).success();
    let store = fs::read(cluster.data_dir.join("store.redb")).unwrap();
    assert!(is_marked(&store), "the store is not of the earlier format");
    cluster.restart_controller();
    has_the_released_objects(&cluster, &fixtures);
    cluster.controller.wait_for_log("is HELD");

    // Neither backup needs the key of the store that it came from.
    for backup in [fixtures.join("fleet.backup"), cluster.scratch.path("new.backup")] {
        cluster.controller.kill();
        fs::remove_dir_all(&cluster.data_dir).unwrap();
        fs::remove_file(cluster.scratch.path("elsewhere.key")).unwrap();
        let mut restore =
            cluster.command(&format!("restore {flags} --secrets-key elsewhere.key --resume"));
        assert!(run(restore.arg(backup), "").success().contains("--secrets-key"));
        cluster.restart_controller();
        has_the_released_objects(&cluster, &fixtures);
    }
}
