//! Images over a bad link, and from a registry that hangs.

use std::net::TcpListener;

use serde_json::{Value, json};
use skerry_tests::manifest::deployment;
use skerry_tests::{Cluster, ensure, eventually, http, prebuilt_guest};

use super::far_node;
use crate::support::files::{self, noise, padded_guest, push_bytes, sized};
use crate::support::pods::{answers, ask, launch, server, toolbox, waits};
use crate::support::web;

const MIB: usize = 1 << 20;

#[test]
fn row_13_a_download_that_is_cut_again_and_again_costs_at_most_a_fifth_more() {
    const SIZE: usize = 4 * MIB;
    let cluster = Cluster::start();
    push_bytes(&cluster, "app:v1", &padded_guest(&noise(1, SIZE)));
    let (_agent, uplink) = cluster.add_agent_behind_proxy("far", &[]);
    uplink.stall_after(0);
    launch(
        &cluster,
        "app",
        toolbox("log here then sleep", json!({ "image": "app:v1" })),
        json!({}),
    );
    for _ in 0..6 {
        uplink.stall_after((SIZE / 7) as u64);
        eventually("the link has carried its share", || {
            ensure(uplink.is_stalled(), uplink.bytes_down())
        });
        uplink.hang_up();
    }
    uplink.restore();
    cluster.log_with("app", "here");
    let total = (uplink.bytes_down() + uplink.bytes_up()) as usize;
    assert!((SIZE..SIZE * 12 / 10).contains(&total), "{total}");
}

#[test]
fn row_14_the_old_version_starts_at_once_while_its_successor_downloads() {
    let strategies = [
        json!({}),
        json!({ "rollingUpdate": { "maxSurge": 0, "maxUnavailable": 1 } }),
        json!({ "type": "Recreate" }),
    ];
    let (cluster, mut agent, uplink) = far_node();
    let padding = sized(&[sized(b"padding"), noise(2, MIB)].concat());
    push_bytes(
        &cluster,
        "toolbox:v2",
        &[std::fs::read(prebuilt_guest("toolbox")).unwrap(), vec![0], padding].concat(),
    );
    let ports = [8080, 8081, 8082];
    let deploy = |version: &str| {
        let each = strategies.iter().zip(ports).map(|(strategy, port)| {
            let container = server(port, json!({ "image": format!("toolbox:{version}"), "env": [{ "name": "VERSION", "value": version }] }));
            let mut app = deployment(&format!("app-{port}"), 1, json!({ "containers": [container] }));
            app["spec"]["strategy"] = strategy.clone();
            app
        });
        cluster
            .apply(json!({ "apiVersion": "v1", "kind": "List", "items": each.collect::<Value>() }));
    };
    let all_answer = |agent: &skerry_tests::Agent, version: &str| {
        ports.map(|port| answers(agent.port(port), "env VERSION", &format!("{version}\n")))
    };
    deploy("v1");
    all_answer(&agent, "v1");

    uplink.stall_after(MIB as u64 / 2);
    deploy("v2");
    eventually("the download is under way", || {
        ensure(
            uplink.is_stalled() && !files::with_extension(&agent.data_dir, "part").is_empty(),
            "no",
        )
    });
    for port in ports.map(|port| agent.port(port)) {
        let before = web::instance(port);
        let _ = ask(port, "trap");
        eventually("the old version runs again", || {
            http::get(port, "/id").and_then(|now| ensure(now != before, now))
        });
    }
    super::reboot_offline(&mut agent, &uplink);
    all_answer(&agent, "v1");

    uplink.restore();
    all_answer(&agent, "v2");
    for port in ports {
        cluster.ready_pods(&format!("app-{port}"), 1);
    }
}

#[test]
fn row_15_a_registry_that_hangs_holds_up_no_cached_image() {
    let (cluster, mut agent, _uplink) = far_node();
    // It takes connections into its backlog, and never answers.
    let registry = TcpListener::bind((cluster.scratch.new_address(), 0)).unwrap();
    let image = |name: &str| format!("{}/{name}:1", registry.local_addr().unwrap());
    cluster.push(&prebuilt_guest("toolbox"), &image("cached"));
    launch(&cluster, "cached", server(8080, json!({ "image": image("cached") })), json!({}));
    web::instance(agent.port(8080));
    registry.set_nonblocking(true).unwrap();
    assert!(registry.accept().is_err(), "the registry was asked");

    launch(&cluster, "stuck", toolbox("sleep", json!({ "image": image("other") })), json!({}));
    waits(&cluster, "stuck", "ContainerCreating", "pulling");
    let _hanging = eventually("the registry is asked", || {
        registry.accept().map_err(|error| error.to_string())
    });
    launch(&cluster, "second", server(8081, json!({ "image": image("cached") })), json!({}));
    web::instance(agent.port(8081));
    agent.process.restart();
    web::instance(agent.port(8080));
}
