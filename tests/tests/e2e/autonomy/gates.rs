//! Holds and maintenance windows.

use std::time::{Duration, SystemTime};

use serde_json::json;
use skerry_tests::{Agent, Cluster, ensure, eventually, throughout};

use super::{PORT, daemon, runs};
use crate::support::pods::ask;
use crate::support::web;

fn is_staged(cluster: &Cluster, agent: &Agent, running: &str, why: &str) {
    cluster.pod_that("app", "is held", |pod| {
        pod.text("/status/reason") == "Held" && pod.text("/status/message").contains(why)
    });
    let said = cluster.skerry("rollout status ds/app --watch=false").success();
    assert!(said.contains("1 staged"), "{said}");
    runs(agent, running);
    throughout(Duration::from_secs(1), || {
        assert_eq!(ask(agent.port(PORT), "env VERSION").unwrap().trim(), running)
    });
}

#[test]
fn an_update_is_staged_until_the_hold_ends_or_the_window_opens() {
    let cluster = Cluster::start();
    cluster.push_prebuilt("toolbox");
    let (mut agent, link) = cluster.add_agent_behind_proxy("pi", &[]);
    cluster.apply(daemon("one", json!({})));
    cluster.ready_pods("app", 1);

    agent.local("hold").success();
    cluster.apply(daemon("two", json!({})));
    is_staged(&cluster, &agent, "one", "skerry-agent release");
    link.cut();
    agent.process.restart();
    runs(&agent, "one");
    assert!(agent.local("status").success().contains("skerry-agent release"));
    agent.local("release").success();
    runs(&agent, "two");
    link.restore();
    cluster.skerry("rollout status ds/app --timeout 100s").success();
    cluster.ready_pods("app", 1);

    let hour = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() / 3600;
    let window = |from: u64| {
        let hours = format!("{:02}:00-{:02}:00", (hour + from) % 24, (hour + from + 3) % 24);
        cluster
            .skerry(&format!("annotate node pi --overwrite skerry.dev/maintenance-window={hours}"))
            .success()
    };
    cluster
        .skerry("annotate node pi skerry.dev/maintenance-window=nightly")
        .failure(&["02:00-04:00"]);
    window(6);
    cluster.apply(daemon("three", json!({})));
    is_staged(&cluster, &agent, "two", "maintenance window");
    window(23);
    runs(&agent, "three");
}

#[test]
fn an_upgrade_of_the_agent_waits_for_the_hold_to_end() {
    let (cluster, mut agent) = web::one_node();
    agent.process.set_env("REAL_AGENT", skerry_tests::binary("skerry-agent"));
    agent.process.set_env("FAULT", "hang");
    agent.process.restart();
    agent.process.wait_for_log("connected to the controller");
    agent.local("hold").success();
    cluster
        .skerry(&format!("upgrade {} --all --no-wait", env!("CARGO_BIN_EXE_faulty-agent")))
        .success();
    eventually("the new agent is staged", || {
        let said = cluster.skerry("upgrade status").success();
        ensure(said.contains("Waiting"), said)
    });
    throughout(Duration::from_secs(1), || {
        assert!(!agent.process.log().contains("the faulty agent hangs"))
    });
    agent.local("release").success();
    agent.process.wait_for_log("the faulty agent hangs");
}
