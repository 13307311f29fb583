//! One table of NetworkPolicy cases, on the local, the direct and the relayed path.

use serde_json::{Value, json};
use skerry_tests::manifest::{pod, service};
use skerry_tests::{ensure, eventually, http};

use super::{client_on, list, two_sites};
use crate::support::pods::toolbox;

/// Name, namespace and `role` label. Their host ports count up from 8000.
const CLIENTS: [(&str, &str, &str); 5] = [
    ("friend", "default", "friend"),
    ("stranger", "default", "none"),
    ("visitor", "lab", "friend"),
    ("listed", "default", "none"),
    ("caged", "default", "friend"),
];
/// Whether each client reaches TCP 80, TCP 81 and UDP 53.
const ALLOWED: [[bool; 3]; 5] = [
    [true, true, true],
    [false, false, false],
    // By its namespace. A pod selector alone means the policy's own.
    [false, true, false],
    // By its address.
    [true, false, false],
    // A friend, but its own egress policy is narrower. Answers still reach it.
    [false, true, true],
];

fn target(node: &str) -> [Value; 2] {
    let name = format!("on-{node}");
    let port = |name: &str, port: u16| json!({ "name": name, "ports": [{ "name": name, "containerPort": port }] });
    let containers = [
        toolbox("serve 80", port("web", 80)),
        toolbox("serve 81", port("admin", 81)),
        toolbox("udp-echo 53", json!({ "name": "names" })),
    ];
    let mut pod = pod(&name, json!({ "nodeName": node, "containers": containers }));
    pod["metadata"]["labels"]["role"] = "target".into();
    let mut service = service(&name, 80);
    service["spec"]["ports"] = json!([
        { "name": "web", "port": 1080, "targetPort": "web" },
        { "name": "admin", "port": 1081, "targetPort": "admin" },
        { "name": "names", "port": 1053, "targetPort": 53, "protocol": "UDP" },
    ]);
    [pod, service]
}

fn policies(listed: &str) -> Value {
    let policy = |name: &str, spec: Value| {
        let metadata = json!({ "name": name });
        json!({ "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": metadata, "spec": spec })
    };
    let labelled = |key: &str, value: &str| json!({ "matchLabels": { key: value } });
    let udp = json!({ "port": 53, "protocol": "UDP" });
    let targets = json!({
        "podSelector": labelled("role", "target"),
        // No egress at all, which must not stop an answer.
        "policyTypes": ["Ingress", "Egress"],
        "ingress": [
            {
                "from": [{ "podSelector": labelled("role", "friend") }],
                "ports": [{ "port": 80, "endPort": 81 }, udp],
            },
            { "from": [{ "namespaceSelector": labelled("team", "lab") }], "ports": [{ "port": "admin" }] },
            { "from": [{ "ipBlock": { "cidr": format!("{listed}/32") } }], "ports": [{ "port": 80 }] },
        ],
    });
    let caged = json!({
        "podSelector": labelled("app", "caged"),
        "policyTypes": ["Ingress", "Egress"],
        "ingress": [{ "from": [{ "ipBlock": { "cidr": "127.0.0.0/8" } }] }],
        "egress": [{ "to": [{ "podSelector": labelled("role", "target") }], "ports": [{ "port": 81 }, udp] }],
    });
    list([policy("targets", targets), policy("caged", caged)])
}

#[test]
fn policies_hold_on_the_local_the_direct_and_the_relayed_path_and_offline() {
    let (mut cluster, [mut home, mut near, _far]) = two_sites();
    let metadata = json!({ "name": "lab", "labels": { "team": "lab" } });
    cluster.apply(json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": metadata }));
    let clients = CLIENTS.into_iter().zip(8000..).map(|((name, namespace, role), port)| {
        let mut pod = client_on("home", name, port);
        pod["metadata"]["namespace"] = namespace.into();
        pod["metadata"]["labels"]["role"] = role.into();
        pod
    });
    let nodes = ["home", "near", "far"];
    cluster.apply(list(clients.chain(nodes.into_iter().flat_map(target))));
    let targets = nodes.map(|node| cluster.ready_pods(&format!("on-{node}"), 1).remove(0));
    let listed = cluster.ready_pods("listed", 1).remove(0);

    let doors: Vec<_> = (8000..8005).map(|port| home.port(port)).collect();
    // A denial must be one by name, so that no other failure passes for it.
    let reaches = |door, host: &str, base: u16| {
        let paths = [
            format!("/get+http://{host}:{}/echo%2Bok", base + 80),
            format!("/get+http://{host}:{}/echo%2Bok", base + 81),
            format!("/udp-send+{host}:{}+ok", base + 53),
        ];
        let verdict = |path: &String| match http::get(door, path) {
            Ok(answer) if answer == "ok\n" => Ok(true),
            Err(error) if error.contains("Permission denied") => Ok(false),
            other => Err(format!("{path}: {other:?}")),
        };
        paths.iter().map(verdict).collect::<Result<Vec<_>, _>>()
    };
    let table_holds = |targets: &[skerry_tests::Pod], expected: [[bool; 3]; 5]| {
        for target in targets {
            for (host, base) in [(target.ip(), 0), (&format!("{}.default", target.name()), 1000)] {
                eventually(&format!("the table holds for {} at {host}", target.name()), || {
                    let seen = doors.iter().map(|door| reaches(*door, host, base));
                    let seen = seen.collect::<Result<Vec<_>, _>>()?;
                    ensure(seen == expected, seen)
                });
            }
        }
    };
    table_holds(&targets, [[true; 3]; 5]);
    cluster.apply(policies(listed.ip()));
    table_holds(&targets, ALLOWED);

    // A status follows the commit of what the node had been told by then.
    cluster.apply(list(["home", "near"].map(|node| super::server_on(node, node, "marker"))));
    cluster.ready_pods("marker", 2);
    cluster.controller.kill();
    home.process.restart();
    near.process.restart();
    table_holds(&targets[..2], ALLOWED);
}
