use std::net::{Ipv4Addr, SocketAddrV4};

use skerry_protocol::pod::Transport;
use skerry_protocol::site::{Block, Direction, Plan, ServiceAddress};
use skerry_protocol::tunnel::{Dial, Verdict};

use super::*;
use crate::network::relay::route;

/// `a` and `b` share a site, and `c` is elsewhere.
fn two_sites() -> Bench {
    let mut bench = Bench::with_nodes(&["a", "b", "c"]);
    let labels = json!({ "metadata": { "labels": { "topology.kubernetes.io/zone": "far" } } });
    bench.patch(Kind::Node, "c", labels);
    bench
}

fn pod(name: &str, node: &str, labels: &str, spec: &str) -> String {
    let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
    format!(
        "---\n{{apiVersion: v1, kind: Pod, metadata: {{name: {name}, namespace: {namespace}, labels: {{{labels}}}}}, \
         spec: {{nodeName: {node}, containers: [{{name: main, image: 'app:v1', \
         ports: [{{name: http, containerPort: 8080}}]}}], {spec}}}}}\n"
    )
}

fn object(version: &str, kind: &str, metadata: &str, rest: &str) -> String {
    format!(
        "---\n{{apiVersion: {version}, kind: {kind}, metadata: {{name: {metadata}}}, {rest}}}\n"
    )
}

fn plan(bench: &mut Bench, node: &str) -> Plan {
    bench.device(node).site.clone().unwrap().plan
}

fn endpoints(bench: &mut Bench, node: &str) -> Vec<String> {
    plan(bench, node).services[0].ports[0].endpoints.iter().map(ToString::to_string).collect()
}

fn address(bench: &mut Bench, name: &str) -> Ipv4Addr {
    let pods = bench.list(Kind::Pod);
    let pod = pods.iter().find(|pod| pod["metadata"]["name"] == name).unwrap();
    pod["status"]["podIP"].text().parse().unwrap()
}

fn relay(
    bench: &Bench,
    asker: &str,
    from: Ipv4Addr,
    to: Ipv4Addr,
    port: u16,
) -> Result<String, Verdict> {
    let (from, to) = (SocketAddrV4::new(from, 40000), SocketAddrV4::new(to, port));
    let dial = Dial { transport: Transport::Tcp, from, to, only_ready: false };
    route(&bench.core.network, &bench.core.state.view, &asker.parse().unwrap(), &dial)
        .map(ToString::to_string)
}

#[test]
fn a_site_knows_its_own_endpoints_and_borrows_a_few_when_it_has_none() {
    let mut bench = two_sites();
    let pods: String =
        (0..6).map(|n| pod(&format!("p{n}"), ["a", "b"][n % 2], "app: web", "")).collect();
    bench.apply(&(pods + &service("web", "targetPort: http")));
    let all = endpoints(&mut bench, "a");
    assert!(all.len() == 6 && all.iter().all(|endpoint| endpoint.ends_with(":8080")));
    assert_eq!(endpoints(&mut bench, "b"), all);
    let peers = plan(&mut bench, "a").peers;
    assert_eq!(peers.iter().map(|peer| peer.certificate).collect::<Vec<_>>(), [digest("b")]);
    let borrowed = endpoints(&mut bench, "c");
    assert!(borrowed.len() == 3 && borrowed.iter().all(|endpoint| all.contains(endpoint)));

    // A pod that it does not borrow can go without a word to the far site.
    let mut names = (0..6).map(|n| format!("p{n}"));
    let spare =
        names.find(|name| !borrowed.contains(&format!("{}:8080", address(&mut bench, name))));
    let before = bench.device("c").site.clone();
    bench.delete(Kind::Pod, &spare.unwrap());
    assert_eq!(bench.device("c").site, before);

    let mut bench = bench.restart();
    ["a", "b", "c"].into_iter().for_each(|node| bench.connect(node));
    assert_eq!(bench.device("c").site, before);

    let annotate = |bench: &mut Bench, kind, name, key: &str, value: Value| {
        bench.patch(kind, name, json!({ "metadata": { "annotations": { key: value } } }));
        endpoints(bench, "c").len()
    };
    for (kind, name, key, value) in [
        (Kind::Service, "web", "skerry.dev/scope", "site"),
        (Kind::Node, "c", "skerry.dev/relay", "false"),
    ] {
        assert_eq!(annotate(&mut bench, kind, name, key, value.into()), 0, "{key}");
        assert_eq!(annotate(&mut bench, kind, name, key, Value::Null), 3, "{key}");
    }
    bench.apply(&pod("own", "c", "app: web", ""));
    assert_eq!(endpoints(&mut bench, "c"), [format!("{}:8080", address(&mut bench, "own"))]);
}

#[test]
fn endpoints_and_slices_follow_the_pods() {
    let mut bench = two_sites();
    let spec =
        "spec: {clusterIP: None, selector: {app: web}, ports: [{port: 80, targetPort: http}]}";
    bench.apply(&object("v1", "Service", "web", spec));
    assert_eq!(bench.list(Kind::EndpointSlice)[0]["endpoints"], json!([]));
    bench.apply(
        &(pod("one", "a", "app: web", "hostname: first, subdomain: web")
            + &pod("other", "a", "", "")),
    );
    let ip = address(&mut bench, "one");
    let subset = bench.list(Kind::Endpoints)[0]["subsets"][0].take();
    assert_eq!(subset["ports"], json!([{ "port": 8080, "protocol": "TCP" }]));
    assert_eq!(
        (&subset["addresses"][0]["ip"], &subset["addresses"][0]["hostname"]),
        (&json!(ip), &json!("first"))
    );
    let ServiceAddress::Headless(members) = plan(&mut bench, "b").services.remove(0).address else {
        panic!()
    };
    assert_eq!((members.len(), members[0].hostname.as_deref()), (1, Some("first")));

    let peer = bench.device("a").peer.clone();
    bench.core.receive(Input::Closed(peer));
    bench.run();
    let slices = bench.list(Kind::EndpointSlice);
    assert_eq!(
        (slices.len(), &slices[0]["endpoints"][0]["conditions"]["ready"]),
        (1, &json!(false))
    );
    assert_eq!(
        bench.list(Kind::Endpoints)[0]["subsets"][0]["notReadyAddresses"][0]["ip"],
        json!(ip)
    );
    for kind in [Kind::Endpoints, Kind::EndpointSlice] {
        let stored = bench.list(kind).remove(0);
        assert!(skerry_objects::admit(kind, stored.clone(), None).is_ok(), "{stored}");
    }
    bench.delete(Kind::Service, "web");
    assert!(bench.list(Kind::Endpoints).is_empty() && bench.list(Kind::EndpointSlice).is_empty());
}

#[test]
fn a_large_service_is_split_into_slices() {
    let mut bench = two_sites();
    bench.apply(&(deployment(250, "image: 'app:v1'") + &service("web", "")));
    bench.wait(2);
    let slices = bench.list(Kind::EndpointSlice);
    let sizes = slices.iter().map(|slice| slice["endpoints"].items().len());
    assert!(sizes.clone().all(|size| size <= 100) && sizes.sum::<usize>() == 250);
}

#[test]
fn written_endpoints_go_to_the_nodes_that_can_reach_them() {
    let mut bench = two_sites();
    let subsets = "subsets: [{ports: [{port: 502}], notReadyAddresses: [{ip: 192.0.2.9}], addresses: \
                   [{ip: 127.0.0.1, nodeName: a}, {ip: 192.0.2.1, nodeName: a}, {ip: 192.0.2.2}]}]";
    bench.apply(
        &(object("v1", "Service", "plc", "spec: {ports: [{port: 80}]}")
            + &object("v1", "Endpoints", "plc", subsets)),
    );
    assert_eq!(endpoints(&mut bench, "a"), ["127.0.0.1:502", "192.0.2.1:502", "192.0.2.2:502"]);
    assert_eq!(endpoints(&mut bench, "b"), ["192.0.2.1:502", "192.0.2.2:502"]);
    assert_eq!(endpoints(&mut bench, "c"), ["192.0.2.2:502"]);
    bench.delete(Kind::Endpoints, "plc");
    assert!(endpoints(&mut bench, "a").is_empty() && bench.list(Kind::EndpointSlice).is_empty());
}

#[test]
fn the_address_of_a_deleted_pod_is_not_the_next_one_given_out() {
    let mut bench = two_sites();
    bench.apply(&pod("first", "a", "", ""));
    let first = address(&mut bench, "first");
    bench.delete(Kind::Pod, "first");
    let mut bench = bench.restart();
    bench.apply(&pod("second", "a", "", ""));
    assert!(address(&mut bench, "second") > first);
}

#[test]
fn two_load_balancers_cannot_have_one_port() {
    let mut bench = two_sites();
    let balancer =
        |name| object("v1", "Service", name, "spec: {type: LoadBalancer, ports: [{port: 80}]}");
    bench.apply(&balancer("one"));
    assert!(plan(&mut bench, "a").services[0].ports[0].balanced);
    let (code, body) = bench.call(Bench::apply_request(&balancer("two")));
    assert!(code == 422 && body.to_string().contains("default/one"), "{body}");
    bench.delete(Kind::Service, "one");
    bench.apply(&balancer("two"));
}

#[test]
fn the_relay_serves_only_a_node_that_speaks_for_itself() {
    let mut bench = two_sites();
    bench.apply(&(pod("near", "a", "", "") + &pod("far", "c", "", "")));
    let (near, far) = (address(&mut bench, "near"), address(&mut bench, "far"));
    let door = Block::of(near).unwrap().node_address();
    assert_eq!(relay(&bench, "a", near, far, 80), Ok("c".into()));
    assert_eq!(relay(&bench, "a", door, far, 80), Ok("c".into()));
    assert_eq!(relay(&bench, "b", near, far, 80), Err(Verdict::Denied));
    assert_eq!(relay(&bench, "b", door, far, 80), Err(Verdict::Denied));
    assert_eq!(relay(&bench, "a", near, [127, 0, 0, 1].into(), 80), Err(Verdict::Unreachable));
    bench.patch(
        Kind::Node,
        "c",
        json!({ "metadata": { "annotations": { "skerry.dev/relay": "false" } } }),
    );
    assert_eq!(relay(&bench, "a", near, far, 80), Err(Verdict::Unreachable));
}

#[test]
fn a_site_and_the_relay_read_policies_alike() {
    let mut bench = two_sites();
    bench.apply(
        &[
            object("v1", "Namespace", "shop, labels: {team: blue}", ""),
            pod("server", "a", "app: server", ""),
            pod("client", "b", "app: client", ""),
            pod("shop/guest", "b", "app: client", ""),
        ]
        .concat(),
    );
    let to_server =
        |rule: &str| format!("podSelector: {{matchLabels: {{app: server}}}}, ingress: [{rule}]");
    let from_client = |rule: &str| {
        format!(
            "podSelector: {{matchLabels: {{app: client}}}}, policyTypes: [Egress], egress: [{rule}]"
        )
    };
    let (blue, clients) = (
        "namespaceSelector: {matchLabels: {team: blue}}",
        "podSelector: {matchLabels: {app: client}}",
    );
    // Whether the client reaches ports 8080 and 9000, and then whether the guest does.
    for (spec, expected) in [
        (to_server(""), [false, false, false, false]),
        (to_server("{}"), [true, true, true, true]),
        (to_server(&format!("{{from: [{{{clients}}}]}}")), [true, true, false, false]),
        (to_server(&format!("{{from: [{{{blue}}}]}}")), [false, false, true, true]),
        (to_server(&format!("{{from: [{{{blue}}}, {{{clients}}}]}}")), [true, true, true, true]),
        (
            to_server(&format!("{{from: [{{{blue}, podSelector: {{matchLabels: {{a: b}}}}}}]}}")),
            [false; 4],
        ),
        (
            to_server("{from: [{namespaceSelector: {}}], ports: [{port: http}]}"),
            [true, false, true, false],
        ),
        (to_server("{ports: [{port: 8999, endPort: 9001}]}"), [false, true, false, true]),
        (to_server("{ports: [{protocol: UDP}]}"), [false; 4]),
        (to_server("{from: [{ipBlock: {cidr: 0.0.0.0/0, except: [240.0.0.0/4]}}]}"), [false; 4]),
        (from_client(""), [false, false, true, true]),
        (from_client("{ports: [{port: http}]}"), [true, false, true, true]),
        (
            from_client("{to: [{podSelector: {}}], ports: [{port: 9000}]}"),
            [false, true, true, true],
        ),
    ] {
        bench.apply(&object(
            "networking.k8s.io/v1",
            "NetworkPolicy",
            "rule",
            &format!("spec: {{{spec}}}"),
        ));
        let server = address(&mut bench, "server");
        let cases = [("client", 8080), ("client", 9000), ("guest", 8080), ("guest", 9000)];
        for ((name, port), expected) in cases.into_iter().zip(expected) {
            let client = address(&mut bench, name);
            let mut allows = |node, own, direction, other: Ipv4Addr| {
                let pods = bench.device(node).assignment.clone().unwrap().pods;
                let pod = pods.iter().find(|pod| pod.ip == own).unwrap();
                let port = (Transport::Tcp, port);
                plan(&mut bench, node).policies.allows(
                    (&pod.namespace, pod.uid),
                    direction,
                    other.into(),
                    port,
                )
            };
            let direct = allows("b", client, Direction::Egress, server)
                && allows("a", server, Direction::Ingress, client);
            let relayed = relay(&bench, "b", client, server, port).is_ok();
            assert_eq!((direct, relayed), (expected, expected), "{name}:{port} under {spec}");
        }
        bench.delete(Kind::NetworkPolicy, "rule");
    }
}

#[test]
fn only_a_node_that_serves_ingress_gets_its_routes_and_keys() {
    let mut bench = two_sites();
    let path = |path: &str, kind: &str, service: &str| {
        format!(
            "{{path: {path}, pathType: {kind}, backend: {{service: {{name: {service}, port: {{name: http}}}}}}}}"
        )
    };
    let paths =
        [path("/", "Prefix", "root"), path("/a", "Prefix", "web"), path("/a", "Exact", "exact")]
            .join(", ");
    let spec = format!(
        "spec: {{tls: [{{hosts: [a.test], secretName: key}}], \
         defaultBackend: {{service: {{name: rest, port: {{number: 80}}}}}}, rules: [\
         {{host: '*.test', http: {{paths: [{}]}}}}, {{host: a.test, http: {{paths: [{paths}]}}}}]}}",
        path("/a/b", "Prefix", "wild")
    );
    bench.apply(
        &(object("networking.k8s.io/v1", "Ingress", "in", &spec) + &service("web", "name: http")),
    );
    let reasons: Vec<_> =
        bench.list(Kind::Event).iter().map(|event| event["reason"].clone()).collect();
    assert!(
        ["NoIngressNode", "NoBackend", "NoCertificate"]
            .iter()
            .all(|it| reasons.contains(&json!(it)))
    );

    let Up::Hello(mut hello) = Bench::hello(None, 1) else { panic!() };
    hello.capabilities.push(skerry_protocol::capability::INGRESS.into());
    hello.ingress_address = Some([192, 0, 2, 1].into());
    let peer = bench.peer("a");
    bench.device("a").peer = peer.clone();
    bench.core.receive(Input::Message(peer, Up::Hello(hello)));
    bench.run();
    bench.apply(&object("v1", "Secret", "key", "stringData: {tls.crt: c, tls.key: k}"));
    // It did not ask for this when it joined, so it takes a person's word.
    assert_eq!(plan(&mut bench, "a").ingress, Default::default());
    bench.patch(
        Kind::Node,
        "a",
        json!({ "metadata": { "labels": { "skerry.dev/ingress": "true" } } }),
    );
    let ingress = plan(&mut bench, "a").ingress;
    for (host, path, service, port) in [
        ("a.test", "/a", "exact", None),
        ("a.test", "/a/b", "web", Some(80)),
        ("a.test", "/ab", "root", None),
        ("b.test", "/a/b", "wild", None),
        ("b.test", "/", "rest", None),
    ] {
        let backend = ingress.backend(host, path).unwrap();
        assert_eq!((backend.service.as_str(), backend.port), (service, port), "{host}{path}");
    }
    assert_eq!(ingress.certificates[0].key, "k");
    assert_eq!(plan(&mut bench, "b").ingress, Default::default());
    assert_eq!(
        bench.list(Kind::Ingress)[0]["status"]["loadBalancer"]["ingress"],
        json!([{ "ip": "192.0.2.1" }])
    );
}

#[test]
fn a_node_that_is_away_falls_behind_only_when_its_assignment_changes() {
    let mut bench = two_sites();
    bench.apply(&pod("old", "a", "", ""));
    let peer = bench.device("a").peer.clone();
    bench.core.receive(Input::Closed(peer));
    let lag = |bench: &mut Bench| {
        bench.run();
        bench.wait(5);
        bench.core.fleet.figures(&bench.core.state)[0].lag.as_secs()
    };
    assert_eq!(lag(&mut bench), 0);
    bench.apply(&pod("new", "a", "", ""));
    assert_eq!(lag(&mut bench), 5);
    bench.connect("a");
    assert_eq!(lag(&mut bench), 0);
}
