//! A pod that cannot run says why in its status and in an event, and harms no other.

use std::fs;

use serde_json::json;
use skerry_tests::manifest::{config_map, pod, pod_spec};
use skerry_tests::prebuilt_guest;

use crate::support::files::push_bytes;
use crate::support::pods::{ask, launch, mount, toolbox, waits, warned};
use crate::support::web;

/// A prebuilt guest in which one name has become another of the same length.
fn renamed(guest: &str, from: &str, to: &str) -> Vec<u8> {
    let mut bytes = fs::read(prebuilt_guest(guest)).unwrap();
    while let Some(at) = bytes.windows(from.len()).position(|found| found == from.as_bytes()) {
        bytes[at..at + from.len()].copy_from_slice(to.as_bytes());
    }
    bytes
}

#[test]
fn a_bad_image_is_named_for_what_it_is() {
    let (cluster, agent) = web::one_node();
    let neighbour = web::start_server(&cluster, &agent, "neighbour", 8080);
    let before = web::instance(neighbour);

    cluster.scratch.write("notes.wasm", "high water at noon\n");
    cluster.skerry("push notes.wasm notes:v1").failure(&["notes.wasm", "not a Wasm file"]);
    let whole = fs::read(prebuilt_guest("toolbox-p1")).unwrap();
    let cases = [
        ("truncated", whole[..whole.len() / 2].to_vec(), "the image is damaged"),
        ("library", b"\0asm\x01\0\0\0".to_vec(), "no entry point"),
        ("component", renamed("handler", "wasi:cli/stderr", "acme:gpio/relay"), "acme:gpio/relay"),
        ("module", renamed("toolbox-p1", "fd_write", "gpio_set"), "gpio_set"),
    ];
    for (name, bytes, _) in &cases {
        let image = format!("{name}:v1");
        push_bytes(&cluster, &image, bytes);
        launch(&cluster, name, toolbox("sleep", json!({ "image": image })), json!({}));
    }
    for (name, _, why) in cases {
        assert_eq!(waits(&cluster, name, "CreateContainerError", why).phase(), "Pending");
        warned(&cluster, name, "Failed", why);
        assert_eq!(ask(neighbour, "id").unwrap(), before);
    }
    cluster.skerry("delete pod truncated library component module").success();
}

#[test]
fn a_missing_key_or_a_bad_probe_port_is_named() {
    let (cluster, agent) = web::one_node();
    let neighbour = web::start_server(&cluster, &agent, "neighbour", 8080);
    let before = web::instance(neighbour);

    cluster.apply(config_map("site", json!({ "pier": "north" })));
    let source = json!({ "configMapKeyRef": { "name": "site", "key": "tide" } });
    let env = json!({ "env": [{ "name": "TIDE", "valueFrom": source }] });
    launch(&cluster, "variable", toolbox("env TIDE then sleep", env), json!({}));
    let items = json!({ "name": "site", "items": [{ "key": "tide", "path": "level" }] });
    let reader =
        toolbox("cat /site/level then sleep", json!({ "volumeMounts": [mount("site", "/site")] }));
    launch(
        &cluster,
        "file",
        reader,
        json!({ "volumes": [{ "name": "site", "configMap": items }] }),
    );
    let probed = |name, port| {
        let probe =
            json!({ "readinessProbe": { "httpGet": { "port": port }, "periodSeconds": 1 } });
        cluster.try_apply(pod(name, pod_spec(toolbox("serve 80", probe))))
    };
    probed("impossible", json!(70000)).failure(&["readinessProbe.httpGet.port", "65535"]);
    probed("closed", json!(81)).success();
    let accepted = probed("unnamed", json!("web"));
    assert!(accepted.stderr.contains("no port of this name"), "{accepted}");
    accepted.success();

    waits(&cluster, "variable", "CreateContainerConfigError", "tide");
    warned(&cluster, "variable", "Failed", "tide");
    waits(&cluster, "file", "ContainerCreating", "tide");
    warned(&cluster, "file", "FailedMount", "tide");
    for (name, why) in [("closed", ":81"), ("unnamed", "no port named \"web\"")] {
        warned(&cluster, name, "Unhealthy", why);
        let pod = cluster.pod_that(name, "runs", |pod| pod.phase() == "Running");
        assert_eq!(pod.condition("Ready")["reason"], "ContainersNotReady");
    }

    cluster.apply(config_map("site", json!({ "pier": "north", "tide": "low\n" })));
    cluster.log_with("variable", "low");
    cluster.log_with("file", "low");
    assert_eq!(ask(neighbour, "id").unwrap(), before);
}
