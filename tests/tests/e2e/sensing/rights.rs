//! The embedded broker holds users and devices to the topics that they were given.

use std::fs;

use serde_json::json;
use skerry_controller::Kubeconfig;
use skerry_io::{Connection, Credentials, Dial};
use skerry_protocol::capability;
use skerry_protocol::edge::Stamp;
use skerry_tests::{Cluster, Herd, PATIENCE, ensure, eventually};
use tokio::runtime::Runtime;

use super::{console_pod, with_console};
use crate::support::consumer::Consumer;

/// Whether the broker takes a message for that topic, or a subscription to it.
fn is_allowed(who: &Credentials, verb: &str, topic: &str) -> bool {
    let dial = Dial {
        broker: who.broker.clone(),
        detour: Default::default(),
        login: who.login.clone(),
        client_id: format!("{}_probe", who.identity),
        keep_alive: PATIENCE,
        timeout: PATIENCE,
        will_topic: format!("skerry/default/up/{}/0000000000000001", who.identity),
        subscriptions: vec!["skerry/default/controller".into()],
        queue: 8,
        in_flight: 8,
    };
    let stamp = Stamp { stream: 1, number: 1, unix_millis: 1, has_more: false };
    let topic = format!("skerry/default/pods/{topic}");
    Runtime::new().unwrap().block_on(async {
        let connection = Connection::open(&dial).await.unwrap();
        let receipt = match verb {
            "publish" => {
                connection.publisher().stamped(&topic, "probe".into(), &stamp, "another-node")
            }
            _ => connection.publisher().subscribe(&topic),
        };
        receipt.unwrap().await.unwrap()
    })
}

#[test]
fn a_stolen_device_uses_only_the_topics_of_its_own_pods_and_only_in_its_own_name() {
    let Some(cluster) = with_console(Cluster::start()) else { return };
    let Some(consumer) = Consumer::start(&cluster) else { return };
    let _agent = cluster.add_agent("pi");
    let mut herd = Herd::join(&cluster, 1);
    herd.hello.capabilities = [capability::PODS, capability::EDGE].map(String::from).into();
    (herd.hello.allocatable.pods, herd.hello.allocatable.containers) = (1, 1);
    herd.connect();
    cluster.wait_for_node("herd-0", true);
    let grants = [("publish", "readings/$(node.name)/#"), ("subscribe", "orders/$(node.name)")];
    for node in ["pi", "herd-0"] {
        let mut pod = console_pod(node, 8080, &grants, &[]);
        pod["spec"]["nodeName"] = node.into();
        cluster.apply(pod);
    }
    cluster.pod_that("herd-0", "has an address", |pod| !pod.ip().is_empty());
    let (device, _) = herd.device(0);
    for (verb, topic) in [
        ("publish", "default/readings/pi/a"),
        ("publish", "other/readings/herd-0/a"),
        ("publish", "default/orders/herd-0"),
        ("subscribe", "default/orders/+"),
        ("subscribe", "+/orders/herd-0"),
        ("subscribe", "#"),
    ] {
        assert!(!is_allowed(&device, verb, topic), "{verb} {topic}");
    }
    assert!(is_allowed(&device, "subscribe", "default/orders/herd-0"));
    assert!(is_allowed(&device, "publish", "default/readings/herd-0/a"));
    let heard = consumer.until("probe").remove(0);
    assert_eq!((&*heard.topic, &*heard.node), ("readings/herd-0/a", "herd-0"));
}

#[test]
fn a_user_needs_a_role_for_a_namespaces_topics_and_loses_them_with_it() {
    let Some(cluster) = with_console(Cluster::start()) else { return };
    let agent = cluster.add_agent("pi");
    let mut app = super::Console::start(&cluster, &agent, ("app", 8080), &[("publish", "#")]);
    cluster.skerry("user create ann --mqtt-files").success();
    let config = fs::read(cluster.scratch.path("ann.conf")).unwrap();
    let ann = Kubeconfig::parse(&config, None).unwrap().credentials;
    assert!(!is_allowed(&ann, "subscribe", "default/#"));

    let group = "rbac.authorization.k8s.io";
    cluster.apply(json!({
        "apiVersion": format!("{group}/v1"), "kind": "RoleBinding", "metadata": { "name": "listen" },
        "roleRef": { "apiGroup": group, "kind": "ClusterRole", "name": "skerry:subscriber" },
        "subjects": [{ "apiGroup": group, "kind": "User", "name": "ann" }],
    }));
    for (verb, topic) in [
        ("subscribe", "#"),
        ("subscribe", "+/a"),
        ("subscribe", "other/#"),
        ("publish", "default/a"),
    ] {
        assert!(!is_allowed(&ann, verb, topic), "{verb} {topic}");
    }
    let Some(_) = crate::support::mqtt::client("mosquitto_sub", cluster.broker) else { return };
    let consumer = Consumer::with(&cluster, "ann", || {
        let mut client = crate::support::mqtt::client("mosquitto_sub", cluster.broker).unwrap();
        client
            .current_dir(cluster.scratch.path(""))
            .args("--cafile ann-ca.crt --cert ann.crt --key ann.key".split(' '));
        client
    });
    app.ok("publish a allowed");
    consumer.until("allowed");

    cluster.skerry("delete rolebinding listen").success();
    let mut consumer = consumer.0;
    eventually("the consumer is put out", || ensure(!consumer.is_running(), consumer.log()));
    assert!(!is_allowed(&ann, "subscribe", "default/#"));
}
