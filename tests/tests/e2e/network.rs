//! Pod addresses, Service names, and the ways in from the host.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, TcpStream};

use serde_json::json;
use skerry_tests::manifest::{pod, service};
use skerry_tests::{ensure, eventually, http};

use crate::support::web::{self, NODE_PORT, get_through};

#[test]
fn ten_pods_on_port_80_reach_each_other_by_address_and_by_name() {
    let (cluster, agent) = web::one_node();
    let apps: Vec<(String, u16)> = (0..10).map(|n| (format!("app-{n}"), 8000 + n)).collect();
    let objects = apps
        .iter()
        .flat_map(|(name, port)| [pod(name, web::on_host_port(*port)), service(name, 80)]);
    cluster
        .apply(json!({ "apiVersion": "v1", "kind": "List", "items": objects.collect::<Vec<_>>() }));
    let pods: Vec<_> = apps.iter().map(|(name, _)| cluster.ready_pods(name, 1).remove(0)).collect();

    let addresses: BTreeSet<Ipv4Addr> = pods.iter().map(|pod| pod.ip().parse().unwrap()).collect();
    assert_eq!(addresses.len(), 10);
    assert!(addresses.iter().all(|ip| (240..248).contains(&ip.octets()[0])), "{addresses:?}");

    for ((_, port), from) in apps.iter().zip(&pods) {
        for to in pods.iter().filter(|to| to.name() != from.name()) {
            for host in [to.ip(), to.name()] {
                let url = format!("http://{host}/env+POD_NAME+then+peer");
                let answer =
                    eventually(&format!("{url} answers"), || get_through(agent.port(*port), &url));
                assert_eq!(answer, format!("{}\n{}\n", to.name(), from.ip()));
            }
        }
    }

    let cluster_ip = cluster.get("service app-1")["spec"]["clusterIP"].as_str().unwrap().to_owned();
    for name in ["app-1", "app-1.default", "app-1.default.svc", "app-1.default.svc.cluster.local"] {
        let found = http::get(agent.port(8000), &format!("/resolve+{name}")).unwrap();
        assert_eq!(found.trim(), cluster_ip, "{name}");
    }
    assert_eq!(
        get_through(agent.port(8000), &format!("http://{cluster_ip}/env+POD_NAME")).unwrap(),
        "app-1\n"
    );
}

#[test]
fn host_ports_and_node_ports_open_on_the_host_address_and_close_with_their_owner() {
    let (cluster, agent) = web::one_node();
    let host_port = web::start_server(&cluster, &agent, "single", 8080);
    let pods = web::deploy(&cluster, 3);
    assert_eq!(http::get(host_port, "/env+POD_NAME").unwrap(), "single\n");
    assert_eq!(web::instances(&agent, &pods).len(), 3);

    let elsewhere = cluster.scratch.new_address();
    for closed in [(elsewhere, 8080), (elsewhere, NODE_PORT), (agent.address, 80)] {
        assert!(TcpStream::connect(closed).is_err(), "{closed:?} is open");
    }

    cluster.skerry("delete pod/single service/web").success();
    for port in [8080, NODE_PORT] {
        eventually(&format!("port {port} closes"), || {
            ensure(TcpStream::connect(agent.port(port)).is_err(), "open")
        });
    }
}
