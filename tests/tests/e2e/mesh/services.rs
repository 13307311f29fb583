//! The kinds of Service, the ways out and the way in, across two sites.

use std::net::Ipv4Addr;

use serde_json::{Value, json};
use skerry_tests::manifest::service;
use skerry_tests::{Cluster, ensure, eventually, http};

use super::{
    CLIENT, client_on, list, name_at, resolve, server_on, shared_by, two_sites, two_sites_of,
};
use crate::support::pods::with;
use crate::support::web::get_through;

/// A Service for the pods of `app`, with more fields in its spec.
fn variant(name: &str, app: &str, more: Value) -> Value {
    let mut service = service(app, 80);
    service["metadata"]["name"] = name.into();
    service["spec"] = with(service["spec"].take(), more);
    service
}

fn node_port(number: u16, policy: &str) -> Value {
    json!({
        "type": "NodePort",
        "externalTrafficPolicy": policy,
        "ports": [{ "port": 80, "nodePort": number }],
    })
}

#[track_caller]
fn fails_with(text: &str, mut ask: impl FnMut() -> Result<String, String>) {
    eventually(&format!("it fails with {text:?}"), || {
        let outcome = ask();
        ensure(outcome.as_ref().is_err_and(|error| error.contains(text)), outcome)
    });
}

#[test]
fn every_kind_of_service_leads_where_it_should() {
    let (cluster, [home, near, far]) = two_sites();
    let mut named = server_on("near", "web-near", "web");
    named["spec"] = with(named["spec"].take(), json!({ "hostname": "db-0", "subdomain": "all" }));
    let mut site_only = variant("site-only", "cloud", json!({}));
    site_only["metadata"]["annotations"] = json!({ "skerry.dev/scope": "site" });
    // As far as `home` knows, a host port of `far` is some program on the LAN.
    let program = far.port(8100);
    let alias = json!({ "type": "ExternalName", "externalName": "web.default.svc.cluster.local", "selector": null });
    let balancer = json!({ "type": "LoadBalancer", "ports": [{ "port": 8088, "targetPort": 80 }] });
    cluster.apply(list([
        client_on("home", "client", CLIENT),
        client_on("far", "legacy-program", program.port()),
        server_on("home", "web-home", "web"),
        named,
        server_on("far", "web-far", "web"),
        server_on("far", "cloud", "cloud"),
        variant("web", "web", node_port(30080, "Cluster")),
        variant("own", "web", with(node_port(30081, "Local"), json!({ "internalTrafficPolicy": "Local" }))),
        variant("sticky", "web", json!({ "sessionAffinity": "ClientIP" })),
        variant("all", "web", json!({ "clusterIP": "None" })),
        variant("alias", "web", alias),
        variant("balancer", "web", balancer),
        variant("cloud", "cloud", json!({})),
        site_only,
        variant("empty", "nobody", json!({})),
        variant("legacy", "none", json!({ "selector": null })),
        json!({
            "apiVersion": "v1", "kind": "Endpoints", "metadata": { "name": "legacy" },
            "subsets": [{ "addresses": [{ "ip": program.ip() }], "ports": [{ "port": program.port() }] }],
        }),
    ]));
    let pods = cluster.ready_pods("web", 3);
    let ip_of = |name: &str| pods.iter().find(|pod| pod.name() == name).unwrap().ip().to_owned();
    let (site, name) = (["web-home", "web-near"], "/env+POD_NAME");

    // The other site's replica gets nothing while this site has its own.
    shared_by(&site, || name_at(&home, "web"));
    shared_by(&site, || name_at(&home, "alias"));
    shared_by(&site, || http::get(near.port(30080), name));
    shared_by(&site, || http::get(home.port(8088), name));
    shared_by(&["web-far"], || http::get(far.port(8088), name));
    shared_by(&["web-home"], || name_at(&home, "own"));
    shared_by(&["web-near"], || http::get(near.port(30081), name));
    let chosen = name_at(&home, "sticky").unwrap();
    (0..6).for_each(|_| assert_eq!(name_at(&home, "sticky").unwrap(), chosen));

    let mut members = site.map(ip_of);
    members.sort();
    assert_eq!(resolve(&home, "all").unwrap(), members);
    assert_eq!(name_at(&home, "db-0.all.default.svc.cluster.local").unwrap(), "web-near");

    shared_by(&["cloud"], || name_at(&home, "cloud"));
    fails_with("refused", || name_at(&home, "site-only"));
    fails_with("refused", || name_at(&home, "empty"));
    fails_with("lookup", || name_at(&home, "nobody"));
    let [a, b, c, _] = ip_of("web-near").parse::<Ipv4Addr>().unwrap().octets();
    for unassigned in [&format!("{a}.{b}.{c}.200"), "247.9.9.9", "248.9.9.9"] {
        fails_with("unreachable", || name_at(&home, unassigned));
    }
    shared_by(&["legacy-program"], || name_at(&home, "legacy"));

    for _ in 0..5 {
        fails_with("lookup", || get_through(home.port(CLIENT), "http://api.invalid/"));
    }
    let event = cluster.event("client", "EgressDenied");
    assert!(event["message"].as_str().unwrap().contains("skerry.dev/egress: \"api.invalid:PORT\""));
    assert_eq!(event["count"], 1);

    let command = cluster.command("port-forward svc/cloud :80");
    let mut forward = cluster.scratch.spawn("port-forward", command);
    let log = forward.wait_for_log(" -> 80");
    let address = log.split_whitespace().find_map(|word| word.parse().ok()).unwrap();
    shared_by(&["cloud"], || http::get(address, name));
}

#[test]
fn a_controller_that_does_not_relay_leaves_each_site_to_itself() {
    let cluster = Cluster::start_with(Default::default(), &["--no-relay"]);
    let (cluster, [home, _near, far]) = two_sites_of(cluster);
    cluster.apply(list([
        client_on("home", "client", CLIENT),
        client_on("far", "far-client", CLIENT),
        server_on("near", "web", "web"),
        variant("web", "web", json!({})),
    ]));
    shared_by(&["web"], || name_at(&home, "web"));
    let address = cluster.skerry("get pod web -o jsonpath={.status.podIP}").result().unwrap();
    assert_eq!(name_at(&home, address.trim()).as_deref(), Ok("web"));
    fails_with("refused", || name_at(&far, "web"));
    fails_with("unreachable", || name_at(&far, address.trim()));
}
