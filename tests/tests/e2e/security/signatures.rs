//! Signed images, with the real cosign. It signs with keys alone, and calls no service.

use std::fs;

use serde_json::json;
use skerry_tests::manifest::{container, deployment, pod, pod_spec};
use skerry_tests::{Cluster, prebuilt_guest, program, run};

use crate::clients::tool;
use crate::registry::Registry;
use crate::support::files::padded_guest;
use crate::support::pods::{launch, waits, warned};

const OFFLINE: &str = "--use-signing-config=false --tlog-upload=false --yes";
const UNSIGNED: &str = "not signed by a key that the cluster requires";

#[track_caller]
fn cosign(cluster: &Cluster, arguments: &str) {
    let mut command = tool(cluster, "cosign").unwrap();
    run(command.env("COSIGN_PASSWORD", "").args(arguments.split_whitespace()), "").success();
}

fn sleeper(image: &str) -> serde_json::Value {
    container(image, &["log", "started", "then", "sleep"])
}

#[test]
fn only_what_a_required_key_has_signed_is_started() {
    let Some(_) = program("cosign") else { return };
    let mut cluster = Cluster::start();
    for key in ["release", "staging", "stranger"] {
        cosign(&cluster, &format!("generate-key-pair --output-key-prefix {key}"));
    }
    let _agent = cluster.add_agent("solo");
    fs::copy(prebuilt_guest("toolbox-p1"), cluster.scratch.path("app.wasm")).unwrap();
    cluster.skerry("push app.wasm app:v1").success();
    cluster.apply(deployment("before", 1, pod_spec(sleeper("app:v1"))));
    let running = cluster.ready_pods("before", 1).remove(0);

    let mistaken = cluster.skerry("controller --data-dir other --image-key release.key");
    mistaken.failure(&["release.key", "a private key"]);
    let keys = ["release.pub", "staging.pub"].map(|it| fs::read(cluster.scratch.path(it)).unwrap());
    cluster
        .controller
        .set_env("SKERRY_CONTROLLER_IMAGE_KEY", cluster.scratch.write("keys.pub", keys.concat()));
    cluster.restart_controller();
    warned(&cluster, running.name(), "UnsignedImage", "runs on");
    cluster.skerry("scale deployment before --replicas 2").success();
    waits(&cluster, "before", "ErrImagePull", UNSIGNED);

    from_a_registry(&cluster);
    from_files(&cluster);
    of_an_agent(&cluster);
    let now = cluster.ready_pods("before", 2);
    assert!(now.iter().any(|pod| pod.name() == running.name() && pod.restarts() == 0));
}

/// Each image has content of its own, since a signature is remembered for the file.
fn from_a_registry(cluster: &Cluster) {
    let Some(registry) = Registry::start(cluster, json!({})) else { return };
    let push = |name: &str| {
        cluster.scratch.write("layer.wasm", padded_guest(name.as_bytes()));
        let digest = registry.push(&format!("app:{name}"), "layer.wasm");
        format!("{}/app@{digest}", registry.address)
    };
    let sign = |key: &str, more: &str, image: &str| {
        cosign(
            cluster,
            &format!("sign --key {key}.key {OFFLINE} --allow-http-registry {more} {image}"),
        );
    };
    let bundled = push("bundled");
    sign("stranger", "", &bundled);
    sign("release", "", &bundled);
    sign("staging", "--new-bundle-format=false", &push("classic"));
    sign("stranger", "", &push("foreign"));
    let moved = push("moved");
    sign("release", "", &moved);
    cluster.scratch.write("layer.wasm", padded_guest(b"what the tag names now"));
    registry.push("app:moved", "layer.wasm");
    let attested = push("attested");
    cluster.scratch.write("scan.json", "{}");
    let attest = "attest --key release.key --allow-http-registry --predicate scan.json";
    cosign(cluster, &format!("{attest} {OFFLINE} {attested}"));

    for name in ["bundled", "classic", "foreign", "moved", "attested"] {
        registry.launch(name, &format!("app:{name}"), json!({}));
    }
    for name in ["foreign", "moved", "attested"] {
        waits(cluster, name, "ErrImagePull", UNSIGNED);
    }
    for name in ["bundled", "classic"] {
        cluster.log_with(name, "pulled");
    }
}

fn of_an_agent(cluster: &Cluster) {
    fs::copy(env!("CARGO_BIN_EXE_faulty-agent"), cluster.scratch.path("agent")).unwrap();
    let upgrade = || cluster.skerry("upgrade agent -l kubernetes.io/hostname=nobody");
    upgrade().failure(&["has no signature"]);
    for (key, refusal) in [("stranger", "by no key"), ("release", "matches the selector")] {
        cosign(
            cluster,
            &format!("sign-blob --key {key}.key {OFFLINE} --bundle agent.sigstore.json agent"),
        );
        upgrade().failure(&[refusal]);
    }
}

fn from_files(cluster: &Cluster) {
    let sign = |key: &str, more: &str| {
        cosign(cluster, &format!("sign-blob --key {key}.key {OFFLINE} {more}"));
    };
    cluster.skerry("push app.wasm app:v1").failure(&["only signed images", "cosign sign-blob"]);
    sign("stranger", "--bundle app.wasm.sigstore.json app.wasm");
    cluster.skerry("push app.wasm app:v1").failure(&["app.wasm.sigstore.json", "by no key"]);
    cluster.skerry("push app.wasm app:v1 --signature release.pub").failure(&["not a bundle"]);

    cluster.scratch.write("local.wasm", padded_guest(b"local"));
    let manifest = pod("local", pod_spec(sleeper("./local.wasm")));
    cluster.try_apply(&manifest).failure(&["only signed images"]);
    sign("release", "--bundle local.wasm.sigstore.json local.wasm");
    cluster.apply(&manifest);
    cluster.log_with("local", "started");

    // Neither the signature of another file nor the file's digest gets it in.
    let borrowed = cluster.skerry("push app.wasm app:v1 --signature local.wasm.sigstore.json");
    borrowed.failure(&["of another file"]);
    let digest = cluster.get("image app:v1")["spec"]["digest"].take();
    launch(cluster, "direct", sleeper(&format!("app@{}", digest.as_str().unwrap())), json!({}));
    waits(cluster, "direct", "ErrImagePull", UNSIGNED);

    sign("staging", "--new-bundle-format=false --output-signature bare.sig app.wasm");
    cluster.skerry("push app.wasm app:v1 --signature bare.sig").success();
    cluster.log_with("direct", "started");
}
