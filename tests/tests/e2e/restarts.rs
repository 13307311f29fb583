//! The agent restarts a container that exits or passes its memory limit.

use serde_json::json;
use skerry_tests::manifest::pod;
use skerry_tests::{ensure, eventually, http};

use crate::support::web;

#[test]
fn a_container_past_its_memory_limit_is_killed_and_restarted_alone() {
    let (cluster, agent) = web::one_node();
    let neighbour = web::start_server(&cluster, &agent, "neighbour", 8081);
    let mut spec = web::on_host_port(8080);
    spec["containers"][0]["resources"] = json!({ "limits": { "memory": "32Mi" } });
    cluster.apply(pod("hungry", spec));
    let hungry = agent.port(8080);
    let (first, neighbours) = (web::instance(hungry), web::instance(neighbour));

    assert_eq!(http::get(hungry, "/alloc+16+then+id").as_ref(), Ok(&first));
    assert!(http::get(hungry, "/alloc+32+then+id").is_err());

    let pod = cluster.pod_that("hungry", "runs again", |pod| pod.restarts() == 1 && pod.is_ready());
    let end = &pod.container("main")["lastState"]["terminated"];
    assert_eq!((&end["reason"], &end["exitCode"]), (&json!("OOMKilled"), &json!(137)));
    assert_ne!(web::instance(hungry), first);
    assert_eq!(http::get(neighbour, "/id"), Ok(neighbours));
}

#[test]
fn a_container_that_exits_is_restarted_at_its_address_without_the_controller() {
    let (mut cluster, agent) = web::one_node();
    let address = web::start_server(&cluster, &agent, "quitter", 8080);
    let (first, before) = (web::instance(address), cluster.ready_pods("quitter", 1).remove(0));

    cluster.controller.kill();
    assert!(http::get(address, "/exit+3").is_err());
    eventually("a new instance answers", || {
        ensure(http::get(address, "/id")? != first, "the old one")
    });

    cluster.restart_controller();
    let after =
        cluster.pod_that("quitter", "has restarted", |pod| pod.restarts() == 1 && pod.is_ready());
    assert_eq!(after.container("main")["lastState"]["terminated"]["exitCode"], 3);
    assert_eq!(after.ip(), before.ip());
}
