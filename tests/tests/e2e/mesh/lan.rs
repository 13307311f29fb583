//! Devices in network namespaces, cut apart by nftables and moved as by DHCP.

use skerry_protocol::enrol::JoinToken;
use skerry_tests::manifest::service;
use skerry_tests::netns::{Device, Lan};
use skerry_tests::{Cluster, ensure, eventually};

use super::{CLIENT, client_on, list, name_at, server_on, shared_by};
use crate::support::web::get_through;

/// By the node's own count, which reaches the controller with its next status.
fn relayed(cluster: &Cluster, node: &str) -> u64 {
    let node = cluster.get(&format!("node {node}"));
    let count = node["metadata"]["annotations"]["skerry.dev/bytes-relayed"].as_str();
    count.map_or(0, |count| count.parse().unwrap())
}

fn ask(device: &Device, host: &str) -> Result<String, String> {
    device.inside(|agent| name_at(agent, host))
}

#[test]
fn a_cut_breaks_streams_the_relay_takes_over_and_mdns_finds_a_moved_peer() {
    let Some(lan) = Lan::enter() else { return };
    let mut cluster = lan.start_cluster();
    cluster.push_prebuilt("toolbox");
    let [mut home, mut east, mut west] = [("home", 2), ("east", 3), ("west", 4)]
        .map(|(name, host)| lan.add_device(&cluster, name, host));
    cluster.apply(list([
        client_on("home", "client", CLIENT),
        server_on("east", "web-east", "web"),
        server_on("west", "web-west", "web"),
        server_on("east", "sleeper", "sleeper"),
        server_on("east", "only", "only"),
        service("web", 80),
        service("only", 80),
    ]));
    let client = cluster.ready_pods("client", 1).remove(0);
    let sleeper = cluster.ready_pods("sleeper", 1).remove(0);
    let both = ["web-east", "web-west"];
    shared_by(&both, || ask(&home, "web"));

    // The controller's own port is on the LAN, and so outside the cluster.
    for _ in 0..5 {
        let outcome = ask(&home, &cluster.broker.to_string());
        assert!(outcome.as_ref().is_err_and(|it| it.contains("Permission denied")), "{outcome:?}");
    }
    let event = cluster.event("client", "EgressDenied");
    let advice = format!("skerry.dev/egress: \"{}\"", cluster.broker);
    assert!(event["message"].as_str().unwrap().contains(&advice) && event["count"] == 1, "{event}");

    let held = format!("http://{}/log+holding+then+sleep", sleeper.ip());
    let outcome = std::thread::scope(|scope| {
        let call = scope.spawn(|| home.inside(|agent| get_through(agent.port(CLIENT), &held)));
        cluster.log_with("sleeper", "holding");
        east.cut_from(&home);
        call.join().unwrap()
    });
    // So the C library tells of any failed read. A hang would be a timeout of the test's own.
    assert!(outcome.as_ref().is_err_and(|error| error.contains("I/O error")), "{outcome:?}");

    // The relay is only for what has no other way.
    shared_by(&["web-west"], || ask(&home, "web"));
    shared_by(&["only"], || ask(&home, "only"));
    let seen = home.inside(|agent| get_through(agent.port(CLIENT), "http://only/peer"));
    assert_eq!(seen.unwrap().trim(), client.ip());
    cluster.apply(server_on("home", "marker", "marker"));
    eventually("the relayed bytes are counted", || {
        let count = relayed(&cluster, "home");
        ensure(count > 1000, count)
    });

    cluster.skerry("annotate node home skerry.dev/relay=false").success();
    eventually("the relay is off", || {
        let outcome = ask(&home, "only");
        ensure(outcome.as_ref().is_err_and(|error| error.contains("unreachable")), outcome)
    });
    east.mend();
    shared_by(&["only"], || ask(&home, "only"));

    // After a power cut at the site, with no uplink, DHCP hands out other addresses. One of them
    // was another node's.
    cluster.controller.kill();
    [&mut home, &mut east, &mut west].into_iter().for_each(|it| it.agent.process.kill());
    east.move_to(13);
    west.move_to(3);
    west.agent.process.set_env("SKERRY_HOST_ADDRESS", west.address.to_string());
    [&mut home, &mut east, &mut west].into_iter().for_each(Device::restart);
    shared_by(&both, || ask(&home, "web"));

    // And again under a running agent.
    east.move_to(23);
    shared_by(&["only"], || ask(&home, "only"));
}

#[test]
fn a_token_names_the_address_that_the_controller_has_now() {
    let Some(lan) = Lan::enter() else { return };
    let cluster = lan.start_cluster_at_any_address();
    let address = lan.move_switch(9);
    let token: JoinToken = cluster.token().parse().unwrap();
    assert_eq!(token.broker.url, format!("mqtts://{address}:{}", cluster.broker.port()));
}
