//! What a pod or a device says stays text on a terminal.

use serde_json::json;
use skerry_objects::{printable_json, printable_lines};
use skerry_tests::manifest::{config_map, container};
use skerry_tests::{Cluster, program, run};

use crate::clients::tool;
use crate::support::files::{push_bytes, sized};
use crate::support::pods::{launch, warned};

const HOSTILE: &str = "\x1b]0;title\x07\r\u{9b}2J\u{202e}seen";

#[test]
fn no_control_sequence_reaches_a_terminal_through_get_or_describe() {
    let Some(_) = program("kubectl") else { return };
    let cluster = Cluster::start();
    let _agent = cluster.add_agent("solo");
    // It cannot start, for lack of a function of that name, and its status says so.
    let import = [vec![1], sized(b"env"), sized(HOSTILE.as_bytes()), vec![0, 0]].concat();
    let wasm = [&b"\0asm\x01\0\0\0\x01\x04\x01\x60\0\0\x02"[..], &sized(&import)].concat();
    push_bytes(&cluster, "odd:v1", &wasm);
    launch(&cluster, "odd", container("odd:v1", &[]), json!({}));
    cluster
        .pod_that("odd", "names the function", |pod| pod.0["status"].to_string().contains("seen"));
    // The output of a probe becomes an event.
    cluster.push(&skerry_tests::prebuilt_guest("toolbox-p1"), "toolbox:v1");
    let written = config_map("written", json!({ "a": HOSTILE })).to_string();
    cluster.apply(printable_json(&written));
    let mut probed = container("toolbox:v1", &["sleep"]);
    let script = ["toolbox", "env", "a", "then", "exit", "1"];
    probed["envFrom"] = json!([{ "configMapRef": { "name": "written" } }]);
    probed["readinessProbe"] = json!({ "exec": { "command": script } });
    launch(&cluster, "probed", probed, json!({}));
    warned(&cluster, "probed", "Unhealthy", "seen");

    let inert = |what: &str, said: String| {
        assert!(printable_lines(&said) == said && said.contains("seen"), "{what}: {said:?}");
    };
    for command in [
        "describe pod odd",
        "describe pod probed",
        "describe events",
        "get events",
        "get events -o json",
        "get pod odd -o yaml",
        "get pod odd -o jsonpath={.status.containerStatuses[0].state.waiting.message}",
    ] {
        inert(command, cluster.skerry(command).success());
        let mut kubectl = tool(&cluster, "kubectl").unwrap();
        inert(command, run(kubectl.args(command.split(' ')), "").success());
    }

    // What a client stores, as a pod with a token could, is kept as it is and escaped by `skerry`.
    for command in ["describe cm written", "get cm written -o json", "get cm written -o yaml"] {
        inert(command, cluster.skerry(command).success());
    }
    assert_eq!(cluster.get("cm written")["data"]["a"], HOSTILE);
}
