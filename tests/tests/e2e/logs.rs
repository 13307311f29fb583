//! `skerry logs`, and where else a container's output goes.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::time::{Duration, Instant};

use serde_json::json;
use skerry_tests::manifest::{deployment, pod, pod_spec};
use skerry_tests::{Cluster, PATIENCE, ensure, eventually};

use crate::support::pods::{ask, in_phase, launch, once, toolbox};
use crate::support::{files, web};

#[test]
fn logs_takes_the_flags_of_kubectl() {
    let (cluster, agent) = web::one_node();
    let logs = |arguments: &str| cluster.skerry(&format!("logs {arguments}")).success();
    let talker = web::start_server(&cluster, &agent, "talker", 8080);
    ask(talker, "log one then warn two then log three").unwrap();
    assert_eq!(logs("talker"), "listening on 80\none\ntwo\nthree\n");
    assert_eq!(logs("talker --tail 2"), "two\nthree\n");
    assert_eq!(logs("talker --since 1h"), logs("talker"));
    cluster.skerry("logs talker --previous").failure(&["previous", "not found"]);

    let containers = ["left", "right"]
        .map(|name| toolbox(&format!("log I am {name} then sleep"), json!({ "name": name })));
    cluster.apply(pod("pair", json!({ "containers": containers })));
    assert_eq!(cluster.log_with("pair -c right", "I am"), "I am right\n");
    assert_eq!(cluster.log_with("pair -c left", "I am"), "I am left\n");
    cluster.skerry("logs pair -c middle").failure(&["middle"]);

    let crowd = toolbox("env POD_NAME then sleep", json!({ "env": web::server()["env"] }));
    cluster.apply(deployment("crowd", 3, pod_spec(crowd)));
    let names: Vec<String> =
        cluster.ready_pods("crowd", 3).iter().map(|it| it.name().into()).collect();
    eventually("-l gives the log of each pod", || {
        let mut lines: Vec<String> = logs("-l app=crowd").lines().map(String::from).collect();
        lines.sort();
        ensure(lines == names, lines)
    });

    eventually("the first lines are 3 s old", || {
        ensure(logs("talker --since 3s").is_empty(), "no")
    });
    eventually("--since gives a new line and no old one", || {
        ask(talker, "log fresh")?;
        let log = logs("talker --since 3s");
        ensure(!log.is_empty() && log.lines().all(|line| line == "fresh"), log)
    });

    let mut follower =
        cluster.scratch.spawn("follower", cluster.command("logs talker -f --tail 1"));
    follower.wait_for_log("fresh");
    ask(talker, "log live").unwrap();
    follower.wait_for_log("live");
    ask(talker, "log last words then exit 1").unwrap_err();
    assert!(follower.wait().success());
    assert_eq!(follower.log(), "fresh\nlive\nlast words\n");

    cluster.pod_that("talker", "runs again", |pod| pod.restarts() == 1);
    assert_eq!(cluster.log_with("talker", "listening"), "listening on 80\n");
    assert_eq!(logs("talker --previous --tail 1"), "last words\n");

    launch(&cluster, "flood", toolbox("flood 30000", json!({})), once());
    in_phase(&cluster, "flood", "Succeeded");
    let log = logs("flood");
    assert!(log.starts_with("line ") && log.ends_with("\nline 30000\n"));
    assert!((16 << 10..=128 << 10).contains(&log.len()), "{}", log.len());
}

#[test]
fn only_the_tail_of_a_crash_is_saved_and_it_outlives_the_agent() {
    let (cluster, mut agent) = web::one_node();
    let talker = web::start_server(&cluster, &agent, "talker", 8080);
    let data_dir = agent.data_dir.clone();
    let is_on_disk = |text: &str| {
        let holds =
            |file| String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).contains(text);
        files::beneath(&data_dir).into_iter().any(holds)
    };
    ask(talker, "log first mishap").unwrap();
    assert!(!is_on_disk("first mishap"));
    let began = Instant::now();
    ask(talker, "trap").unwrap_err();
    eventually("the tail is saved", || ensure(is_on_disk("first mishap"), "not yet"));

    web::instance(talker);
    ask(talker, "log second mishap then trap").unwrap_err();
    cluster.event("talker", "BackOff");

    agent.process.restart();
    web::instance(talker);
    let log = cluster.log_with("talker --previous", "mishap");
    assert!(log.contains("toolbox::crash"), "{log}");
    // Saves are at least a minute apart.
    assert!(log.contains("first mishap") || began.elapsed() > Duration::from_secs(60), "{log}");
}

#[test]
fn an_agent_can_keep_all_logs_on_disk_or_send_them_to_the_journal() {
    let cluster = Cluster::start();
    cluster.push_prebuilt("toolbox-p1");
    let socket = cluster.scratch.path("journal.socket");
    let journal = UnixDatagram::bind(&socket).unwrap();
    journal.set_read_timeout(Some(PATIENCE)).unwrap();
    let disk = cluster.add_agent_with("disk", &["--pod-logs", "disk"]);
    let arguments = ["--pod-logs", "journal", "--journal-socket", socket.to_str().unwrap()];
    let _journal = cluster.add_agent_with("journal", &arguments);
    for node in ["disk", "journal"] {
        let script = "log high water then warn gale then sleep";
        let container = toolbox(script, json!({ "image": "toolbox-p1:v1" }));
        launch(&cluster, node, container, json!({ "nodeName": node }));
    }

    for expected in [["MESSAGE=high water", "PRIORITY=6"], ["MESSAGE=gale", "PRIORITY=3"]] {
        let mut entry = [0; 4096];
        let length = journal.recv(&mut entry).unwrap();
        let entry = String::from_utf8_lossy(&entry[..length]);
        for field in expected.iter().chain(&["SKERRY_POD=journal", "SKERRY_CONTAINER=main"]) {
            assert!(entry.lines().any(|line| line == *field), "no {field} in {entry}");
        }
    }
    eventually("the log is on the disk, in Kubernetes' format", || {
        let file = files::with_extension(&disk.data_dir, "log").pop().ok_or("no file")?;
        let text = fs::read_to_string(file).unwrap();
        let lines: Vec<_> =
            text.lines().filter_map(|line| Some(line.split_once("Z ")?.1)).collect();
        ensure(lines == ["stdout F high water", "stderr F gale"], &text)
    });
    for node in ["disk", "journal"] {
        assert_eq!(cluster.skerry(&format!("logs {node}")).success(), "high water\ngale\n");
    }
}
