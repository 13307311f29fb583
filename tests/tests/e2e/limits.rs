//! No pod can take more than its share of a node, or hold up another.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::TcpStream;
use std::thread::available_parallelism;

use serde_json::{Value, json};
use skerry_tests::manifest::{deployment, pod_spec};
use skerry_tests::{Cluster, ensure, eventually};

use crate::support::files::{module, push_bytes};
use crate::support::pods::{ask, ending, in_phase, launch, once, server, toolbox, warned, with};
use crate::support::web;

/// The millicores and MiB in each row of `skerry top`.
fn top(cluster: &Cluster, what: &str) -> BTreeMap<String, (u64, u64)> {
    let table = cluster.skerry(&format!("top {what}")).success();
    let row = |line: &str| {
        let mut words = line.split_whitespace();
        let name = words.next().unwrap().to_owned();
        let mut amount = |unit| words.find_map(|word| word.strip_suffix(unit)?.parse().ok());
        (name, amount("m").zip(amount("Mi")).expect(&table))
    };
    table.lines().skip(1).map(row).collect()
}

#[test]
fn guest_memory_and_what_the_host_holds_for_a_guest_count_against_one_limit() {
    let (cluster, agent) = web::one_node();
    let neighbour = web::start_server(&cluster, &agent, "neighbour", 8080);
    let before = web::instance(neighbour);
    // 256 header sets are 8 MiB.
    let cases = [
        ("within", "alloc 10", ("Completed", 0)),
        ("host-within", "headers 256", ("Completed", 0)),
        ("memory", "alloc 20", ("OOMKilled", 137)),
        ("host", "headers 640", ("OOMKilled", 137)),
        ("both", "alloc 10 then headers 256", ("OOMKilled", 137)),
    ];
    for (name, script, _) in cases {
        let limit = json!({ "resources": { "limits": { "memory": "16Mi" } } });
        launch(&cluster, name, toolbox(script, limit), once());
    }
    for (name, _, end) in cases {
        let pod =
            cluster.pod_that(name, "ends", |pod| matches!(pod.phase(), "Succeeded" | "Failed"));
        assert_eq!(ending(&pod.container("main")["state"]), end, "{name}");
    }
    assert!(cluster.skerry("get pod memory").success().contains("OOMKilled"));

    assert_eq!(ask(neighbour, "alloc 20 then id").unwrap(), before);
    let (pods, nodes) = (top(&cluster, "pods"), top(&cluster, "nodes"));
    assert!(pods.len() == 1 && (20..30).contains(&pods["neighbour"].1), "{pods:?}");
    assert!(nodes.len() == 1 && nodes["solo"].1 > 20, "{nodes:?}");
}

#[test]
fn all_memories_and_tables_of_a_module_count_together() {
    let cluster = Cluster::start();
    let _agent = cluster.add_agent("solo");
    // 160 pages are 10 MiB, and 2^20 functions in a table take 8 MiB on a 64-bit node.
    let (memory, table) = ([0, 0xa0, 1], [0x70, 0, 0x80, 0x80, 0x40]);
    let cases = [
        ("memory", 0, 1, ("Completed", 0)),
        ("two-memories", 0, 2, ("OOMKilled", 137)),
        ("memory-and-tables", 2, 1, ("OOMKilled", 137)),
    ];
    for (name, tables, memories, end) in cases {
        let section = |count: u8, item: &[u8]| [vec![count], item.repeat(count.into())].concat();
        let image = format!("{name}:v1");
        push_bytes(
            &cluster,
            &image,
            &module(&section(tables, &table), &section(memories, &memory), &[]),
        );
        let more = json!({ "image": image, "resources": { "limits": { "memory": "16Mi" } } });
        launch(&cluster, name, toolbox("", more), once());
        let pod =
            cluster.pod_that(name, "ends", |pod| matches!(pod.phase(), "Succeeded" | "Failed"));
        assert_eq!(ending(&pod.container("main")["state"]), end, "{name}");
    }
}

#[test]
fn a_full_node_evicts_the_lowest_priority_first() {
    let cluster = Cluster::start();
    cluster.push_prebuilt("toolbox");
    let agent = cluster.add_agent_with("solo", &["--memory", "64Mi"]);
    let pods = [("middle", 5, 8080), ("low", -1, 8081), ("high", 100, 8082)];
    let [middle, low, high] = pods.map(|(name, priority, port)| {
        launch(&cluster, name, server(port, json!({})), json!({ "priority": priority }));
        (agent.port(port), web::instance(agent.port(port)))
    });
    ask(middle.0, "alloc 20").unwrap();
    ask(low.0, "alloc 14").unwrap();

    ask(high.0, "alloc 32").unwrap();
    let evicted = in_phase(&cluster, "low", "Failed");
    assert_eq!(evicted.text("/status/reason"), "Evicted");
    assert!(evicted.text("/status/message").contains("memory"), "{evicted:?}");
    warned(&cluster, "low", "Evicted", "memory");
    assert_eq!(ask(middle.0, "id").unwrap(), middle.1);

    ask(high.0, "alloc 16").unwrap();
    assert_eq!(in_phase(&cluster, "middle", "Failed").text("/status/reason"), "Evicted");
    assert_eq!(ask(high.0, "id").unwrap(), high.1);

    // Alone and with no limit, it still cannot have more than the node offers.
    ask(high.0, "alloc 64").unwrap_err();
    let pod = cluster.pod_that("high", "runs again", |pod| pod.restarts() == 1);
    assert_eq!(ending(&pod.container("main")["lastState"]), ("OOMKilled", 137));
}

fn spinner(resources: Value) -> Value {
    toolbox("log spinning then spin", json!({ "resources": resources }))
}

#[test]
fn spinning_and_blocked_guests_hold_up_nobody_get_their_share_and_stop_when_told() {
    let (cluster, agent) = web::one_node();
    launch(&cluster, "capped", spinner(json!({ "limits": { "cpu": "100m" } })), json!({}));
    cluster.log_with("capped", "spinning");
    // Each sample is of one second, in which the machine may give the agent little.
    let used: u64 = (0..2).map(|_| top(&cluster, "pods")["capped"].0).sum();
    assert!((20..300).contains(&used), "{used}");

    let cores = available_parallelism().unwrap().get();
    for (name, request) in [("heavy", "400m"), ("light", "50m")] {
        let spec = pod_spec(spinner(json!({ "requests": { "cpu": request } })));
        cluster.apply(deployment(name, cores, spec));
    }
    let brief = json!({ "terminationGracePeriodSeconds": 1 });
    launch(&cluster, "asleep", toolbox("sleep", json!({})), json!({}));
    launch(&cluster, "deaf", server(8081, json!({})), brief);
    let probe = json!({ "httpGet": { "port": 80 }, "periodSeconds": 1, "timeoutSeconds": 20 });
    let probes = json!({ "readinessProbe": probe, "livenessProbe": with(probe.clone(), json!({ "failureThreshold": 1 })) });
    launch(&cluster, "neighbour", server(8080, probes), json!({}));
    for (name, count) in [("heavy", cores), ("light", cores), ("asleep", 1), ("neighbour", 1)] {
        cluster.ready_pods(name, count);
    }
    // It blocks in a read of a socket on which nothing comes, with this connection open.
    web::instance(agent.port(8081));
    let mut held = TcpStream::connect(agent.port(8081)).unwrap();
    held.write_all(b"GET /udp-echo+7 HTTP/1.0\r\n\r\n").unwrap();
    cluster.log_with("deaf", "listening on 7");

    let neighbour = web::instance(agent.port(8080));
    for _ in 0..50 {
        assert_eq!(ask(agent.port(8080), "id").unwrap(), neighbour);
    }
    eventually("the requests of 8 to 1 show in the use of the processor", || {
        let pods = top(&cluster, "pods");
        let [heavy, light] = ["heavy", "light"].map(|app| {
            pods.iter()
                .filter(|(name, _)| name.starts_with(app))
                .map(|(_, used)| used.0)
                .sum::<u64>()
        });
        ensure(light > 0 && heavy > 4 * light, pods)
    });

    cluster.skerry("delete deployment heavy light").success();
    cluster.skerry("delete pod capped asleep deaf").success();
    eventually("only the neighbour is left", || {
        let names = cluster.names("pods");
        ensure(names == ["neighbour"], names)
    });
    assert_eq!(ask(agent.port(8080), "id").unwrap(), neighbour);
    let events = cluster.skerry("get events -A").success();
    assert!(!events.contains("Unhealthy") && !events.contains("NodeNotReady"), "{events}");
}
