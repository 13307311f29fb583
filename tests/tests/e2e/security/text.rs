//! What a pod or a device says stays text on a terminal.

use serde_json::json;
use skerry_objects::printable_lines;
use skerry_tests::manifest::{config_map, container};
use skerry_tests::{Cluster, program, run};

use crate::clients::tool;
use crate::support::files::{module, push_bytes, sized};
use crate::support::pods::{launch, once, warned};

const HOSTILE: &str = "\x1b]0;title\x07\r\u{9b}2J\u{202e}seen";

#[test]
fn no_control_sequence_reaches_a_terminal_through_get_or_describe() {
    let Some(_) = program("kubectl") else { return };
    let cluster = Cluster::start();
    let _agent = cluster.add_agent("solo");
    // It traps at once, in a function of that name.
    let names = [vec![1, 0], sized(HOSTILE.as_bytes())].concat();
    let section = sized(&[sized(b"name"), vec![1], sized(&names)].concat());
    push_bytes(&cluster, "trap:v1", &[module(&[0], &[1, 0, 1], &[0]), vec![0], section].concat());
    launch(&cluster, "trap", container("trap:v1", &[]), once());
    cluster.pod_that("trap", "has failed", |pod| pod.phase() == "Failed");
    // The output of a probe becomes an event.
    cluster.push(&skerry_tests::prebuilt_guest("toolbox-p1"), "toolbox:v1");
    let mut probed = container("toolbox:v1", &["sleep"]);
    let script = ["toolbox", "echo", HOSTILE, "then", "exit", "1"];
    probed["readinessProbe"] = json!({ "exec": { "command": script } });
    launch(&cluster, "probed", probed, json!({}));
    warned(&cluster, "probed", "Unhealthy", "seen");

    let inert = |what: &str, said: String| {
        assert!(printable_lines(&said) == said && said.contains("seen"), "{what}: {said:?}");
    };
    for command in [
        "describe pod trap",
        "describe events",
        "get events",
        "get events -o json",
        "get pod trap -o yaml",
        "get pod trap -o jsonpath={.status.containerStatuses[0].state.terminated.message}",
    ] {
        inert(command, cluster.skerry(command).success());
        let mut kubectl = tool(&cluster, "kubectl").unwrap();
        inert(command, run(kubectl.args(command.split(' ')), "").success());
    }

    // What a client stores, as a pod with a token could, is kept as it is and escaped by `skerry`.
    cluster.apply(
        config_map("written", json!({ "a": HOSTILE })).to_string().replace('\u{9b}', r"\u009b"),
    );
    for command in ["describe cm written", "get cm written -o json", "get cm written -o yaml"] {
        inert(command, cluster.skerry(command).success());
    }
    assert_eq!(cluster.get("cm written")["data"]["a"], HOSTILE);
}
