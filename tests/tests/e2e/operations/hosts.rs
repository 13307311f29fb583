//! `skerry node logs`, `doctor` and `tunnel`.

use std::io::{Read, Write};
use std::net::TcpListener;

use serde_json::json;
use skerry_tests::{Cluster, run};

#[test]
fn bytes_pass_through_the_tunnel_only_to_the_ports_that_the_device_allows() {
    let cluster = Cluster::start();
    let listener = TcpListener::bind((cluster.scratch.new_address(), 0)).unwrap();
    let (address, port) = (listener.local_addr().unwrap(), listener.local_addr().unwrap().port());
    let _open = cluster.add_agent_with("open", &["--allow-tunnel", &address.to_string()]);
    let _closed = cluster.add_agent("closed");
    let sent = String::from_iter((0..60_000).map(|number| format!("{number}\r\n\0\x1b")));
    // Like sshd it speaks first, and it answers only after the client's end.
    let server = std::thread::spawn(move || {
        let (mut stream, mut bytes) = (listener.accept().unwrap().0, Vec::new());
        stream.write_all(b"hello\n").unwrap();
        stream.read_to_end(&mut bytes).unwrap();
        stream.write_all(&bytes).unwrap();
    });
    let echoed = run(&mut cluster.command(&format!("node tunnel open {port}")), &sent).success();
    assert!(echoed == format!("hello\n{sent}"), "{} bytes came back", echoed.len());
    server.join().unwrap();

    cluster.skerry(&format!("node tunnel open {port}")).failure(&["refused"]);
    cluster.skerry("node tunnel open 9").failure(&["--allow-tunnel 9"]);
    cluster.skerry(&format!("node tunnel closed {port}")).failure(&["allows no tunnel"]);
    let audit = cluster.skerry("audit -o json").success();
    let is_recorded = |line: &str| {
        line.contains("nodes.skerry.dev/tunnel") && line.contains(&format!("\"{port}\""))
    };
    assert_eq!(audit.lines().filter(|line| is_recorded(line)).count(), 3, "{audit}");
}

#[test]
fn a_devices_log_and_checks_take_a_role_of_their_own() {
    let cluster = Cluster::start();
    let mut agent = cluster.add_agent("pi");
    assert!(cluster.skerry("node logs pi").success().contains("joined the cluster default as pi"));
    assert_eq!(cluster.skerry("node logs pi --tail 1").success().lines().count(), 1);
    let checks = cluster.skerry("node doctor pi").stdout;
    assert!(["clock", "disk", "broker"].iter().all(|it| checks.contains(it)), "{checks}");

    let api = "rbac.authorization.k8s.io";
    cluster.apply(json!({
        "apiVersion": format!("{api}/v1"), "kind": "ClusterRole", "metadata": { "name": "support" },
        "rules": [
            { "apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"] },
            { "apiGroups": ["skerry.dev"], "resources": ["nodes/logs"], "verbs": ["create"] },
        ],
    }));
    cluster.apply(json!({
        "apiVersion": format!("{api}/v1"), "kind": "ClusterRoleBinding", "metadata": { "name": "support" },
        "roleRef": { "apiGroup": api, "kind": "ClusterRole", "name": "support" },
        "subjects": [{ "apiGroup": api, "kind": "User", "name": "support" }],
    }));
    cluster.skerry("node logs pi --as support").success();
    for command in
        ["node doctor pi", "node tunnel pi", "node replace pi", "brokers clear", "upgrade stop"]
    {
        cluster.skerry(&format!("{command} --as support")).failure(&["Forbidden"]);
    }
    let audit = cluster.skerry("audit").success();
    assert!(
        audit.contains("nodes.skerry.dev/logs") && audit.contains("nodes.skerry.dev/doctor"),
        "{audit}"
    );

    agent.process.kill();
    cluster.wait_for_node("pi", false);
    cluster.skerry("node logs pi").failure(&["is not connected"]);
    cluster.skerry("node logs nobody").failure(&["not found"]);
}
