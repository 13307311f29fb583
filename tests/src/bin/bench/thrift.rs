//! What a device spends of its card and its data plan.

use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use skerry_tests::manifest::{container, deployment, pod_spec, service};
use skerry_tests::{Agent, Cluster, Process, run};

use crate::Figure;

const PODS: usize = 20;
const SETTLE: Duration = Duration::from_secs(10);
const IDLE: Duration = Duration::from_secs(600);
/// Two whole keep-alives of a metered node.
const METERED_WINDOW: Duration = Duration::from_secs(540);
const MONTH: Duration = Duration::from_secs(31 * 24 * 3600);
/// IPv4, TCP, and TCP's timestamps.
const SEGMENT_OVERHEAD: u64 = 20 + 20 + 12;

/// Both ways on the agent's connection to the broker, by the kernel's count of bytes and segments.
fn wire_bytes(agent: &Agent) -> u64 {
    let sockets = run(
        Command::new("ss").args([
            "--tcp",
            "--info",
            "--processes",
            "--oneline",
            "state",
            "established",
        ]),
        "",
    )
    .success();
    let socket = sockets
        .lines()
        .find(|line| line.contains(&format!("pid={},", agent.process.id())))
        .unwrap();
    let count = |name: &str| -> u64 {
        socket.split_whitespace().find_map(|word| word.strip_prefix(name)).unwrap().parse().unwrap()
    };
    count("bytes_sent:")
        + count("bytes_received:")
        + (count("segs_out:") + count("segs_in:")) * SEGMENT_OVERHEAD
}

fn deploy(cluster: &Cluster, replicas: usize) {
    cluster.push_prebuilt("hello");
    cluster.apply(deployment("web", replicas, pod_spec(container("hello:v1", &[]))));
    cluster.apply(service("web", 80));
    cluster.ready_pods("web", replicas);
    sleep(SETTLE);
}

pub(crate) fn idle() -> Vec<Figure> {
    let cluster = Cluster::start();
    let (plain, metered) =
        (cluster.add_agent("plain"), cluster.add_agent_with("metered", &["--metered"]));
    deploy(&cluster, 2 * PODS);
    let written = |process: &Process| process.figure("io", "write_bytes");
    let (agent_before, controller_before) = (written(&plain.process), written(&cluster.controller));
    // A file system that the kernel keeps no count for would make any program look idle.
    assert!(agent_before > 0 && controller_before > 0, "set TMPDIR to a directory on a disk");

    let (plain_before, metered_before) = (wire_bytes(&plain), wire_bytes(&metered));
    let monthly =
        |bytes: u64, window: Duration| bytes as f64 * MONTH.div_duration_f64(window) / 1e6;
    sleep(METERED_WINDOW);
    let metered_traffic = monthly(wire_bytes(&metered) - metered_before, METERED_WINDOW);
    sleep(IDLE - METERED_WINDOW);
    vec![
        Figure::new(
            "Disk writes of an agent in 10 idle minutes",
            (written(&plain.process) - agent_before) as f64,
            "bytes",
        )
        .at_most(0.0),
        Figure::new(
            "Those of the controller",
            (written(&cluster.controller) - controller_before) as f64,
            "bytes",
        )
        .at_most(0.0),
        Figure::new(
            "Idle traffic of a device in 31 days",
            monthly(wire_bytes(&plain) - plain_before, IDLE),
            "MB",
        )
        .at_most(25.0),
        Figure::new("The same when metered", metered_traffic, "MB").at_most(2.5),
    ]
}

pub(crate) fn reconnect() -> Vec<Figure> {
    let cluster = Cluster::start();
    let (agent, uplink) = cluster.add_agent_behind_proxy("far", &[]);
    deploy(&cluster, PODS);
    uplink.cut();
    cluster.wait_for_node("far", false);
    uplink.restore();
    cluster.ready_pods("web", PODS);
    sleep(SETTLE);
    vec![
        Figure::new(
            format!("Reconnecting with {PODS} pods and no change"),
            wire_bytes(&agent) as f64 / 1000.0,
            "KB",
        )
        .at_most(10.0),
    ]
}
