//! Who hears a message, and what a pod is refused.

use serde_json::json;
use skerry_tests::{Cluster, run};

use super::{Console, console_pod, example, with_console};
use crate::support::consumer::{Consumer, PREFIX};
use crate::support::mosquitto::open_cluster;
use crate::support::mqtt;
use crate::support::pods::warned;

#[test]
fn what_is_not_granted_or_too_large_gives_an_error_and_an_event() {
    let Some(cluster) = with_console(Cluster::start()) else { return };
    let Some(consumer) = Consumer::start(&cluster) else { return };
    let agent = cluster.add_agent_with("pi", &["--device", "port=serial:/dev/null"]);
    let grants = [("publish", "readings/$(node.name)/#"), ("subscribe", "orders/+")];
    let mut app = Console::start(&cluster, &agent, ("app", 8080), &grants);
    let largest = "x".repeat(16 << 10);
    for (call, code, reason, text) in [
        (
            "publish readings/other/a x",
            "Denied",
            "NotGranted",
            "may not publish to \"readings/other/a\"",
        ),
        ("subscribe #", "Denied", "NotGranted", "may not subscribe to \"#\""),
        ("subscribe orders/#", "Denied", "NotGranted", "skerry.dev/subscribe must cover that"),
        ("subscribe ../+/#", "Invalid", "InvalidCall", "lies within its namespace"),
        ("subscribe $share/g/#", "Invalid", "InvalidCall", "$share"),
        ("publish readings/pi/+ x", "Invalid", "InvalidCall", "has no wildcard"),
        (&format!("durable readings/pi/a {largest}x"), "TooLarge", "TooLarge", "16384 bytes"),
        ("serial port", "Denied", "NotGranted", "devices.skerry.dev/port: 1"),
        ("i2c /dev/i2c-1", "Invalid", "InvalidCall", "a device's name"),
    ] {
        app.fails(call, code, text);
        warned(&cluster, "app", reason, text);
    }
    app.ok(&format!("publish readings/pi/å {largest}"));
    let heard = consumer.until(&largest);
    assert_eq!((heard.len(), &*heard[0].topic, &*heard[0].node), (1, "readings/pi/å", "pi"));

    for (grant, value, why) in [
        ("publish", "../other/#", "within its namespace"),
        ("subscribe", "orders/*", "wildcards are"),
        ("outbox", "16", "at least 64Ki"),
        ("publsh", "a", "skerry.dev/publish"),
    ] {
        cluster.try_apply(console_pod("bad", 1, &[(grant, value)], &[])).failure(&[why]);
    }
    let mut greedy = console_pod("bad", 1, &[], &[]);
    greedy["spec"]["containers"][0]["resources"] =
        json!({ "limits": { "devices.skerry.dev/port": 2 } });
    cluster.try_apply(greedy).failure(&["must be 1"]);
}

#[test]
fn pods_hear_each_other_once_and_on_one_node_with_no_uplink() {
    let Some(cluster) = with_console(Cluster::start()) else { return };
    let ((north, link), south) =
        (cluster.add_agent_behind_proxy("north", &[]), cluster.add_agent("south"));
    let grants = [("publish", "#"), ("subscribe", "#")];
    let mut speaker = Console::start(&cluster, &north, ("speaker", 8080), &grants);
    let mut near = Console::start(&cluster, &north, ("near", 8081), &grants);
    let mut far = Console::start(&cluster, &south, ("far", 8080), &grants);
    cluster
        .apply(json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": "other" } }));
    let mut pod = console_pod("stranger", 8082, &grants, &[]);
    (pod["metadata"]["namespace"], pod["spec"]["nodeName"]) = ("other".into(), "north".into());
    cluster.apply(pod);
    let mut stranger = Console::at(north.port(8082));
    stranger.ok("subscribe #");
    far.ok("subscribe news/+");
    far.tune_in(|text| drop(speaker.ok(&format!("publish news/a {text}"))));

    near.ok("subscribe news/#");
    link.cut();
    cluster.wait_for_node("north", false);
    speaker.ok("publish news/a offline");
    assert_eq!(near.receive(), "news/a offline");
    link.restore();
    assert_eq!(far.receive(), "news/a offline");

    // The broker does not send the node its own message back, and a person can speak to pods too.
    let Some(_) = mqtt::admin("mosquitto_pub", &cluster) else { return };
    let order = |text: &str| {
        let mut publish = mqtt::admin("mosquitto_pub", &cluster).unwrap();
        run(publish.args(["-t", &format!("{PREFIX}news/b"), "-m", text]), "").success();
    };
    let first = skerry_tests::eventually("the order is heard", || {
        order("ahoy");
        Some(near.ok("receive 200")).filter(|it| !it.is_empty()).ok_or_else(String::new)
    });
    assert_eq!((first, far.receive()), ("news/b ahoy".into(), "news/b ahoy".into()));
    assert_eq!(stranger.ok("receive 0"), "");

    // A burst is paced to the node, and not cut short.
    let burst = Vec::from_iter((0..120).map(|number| format!("{number:.<1000}")));
    let mut publish = mqtt::admin("mosquitto_pub", &cluster).unwrap();
    run(publish.args(["-t", &format!("{PREFIX}news/c"), "-l"]), burst.join("\n") + "\n").success();
    let heard =
        std::iter::repeat_with(|| far.receive()).filter(|it| !it.ends_with("ahoy")).take(120);
    assert!(heard.eq(burst.iter().map(|text| format!("news/c {text}"))));
}

#[test]
fn messages_go_both_ways_through_mosquitto_and_wait_while_it_is_down() {
    let Some((mut broker, cluster)) = open_cluster(&[]) else { return };
    let Some(cluster) = with_console(cluster) else { return };
    let agent = cluster.add_agent("pi");
    let mut app = Console::start(
        &cluster,
        &agent,
        ("app", 8080),
        &[("publish", "up"), ("subscribe", "down")],
    );
    let client = |name| mqtt::client(name, broker.address).unwrap();
    let order = |text: &str| {
        drop(run(client("mosquitto_pub").args(["-t", &format!("{PREFIX}down"), "-m", text]), ""))
    };
    app.ok("subscribe down");
    app.tune_in(order);

    // It forgets its sessions, so the device must not be back before the consumer.
    broker.process.kill();
    app.ok("durable up kept");
    let mut agent = agent;
    agent.process.signal(rustix::process::Signal::STOP);
    broker.process.restart();
    broker.process.wait_for_log("running");
    let consumer = Consumer::with(&cluster, "any", || client("mosquitto_sub"));
    agent.process.signal(rustix::process::Signal::CONT);
    let kept = consumer.until("kept").remove(0);
    assert!(kept.id.ends_with("-1") && kept.node == "pi" && kept.unix_millis > 0, "{kept:?}");
    app.tune_in(order);
}

#[test]
fn the_temperature_example_publishes_what_sysfs_says() {
    // Not every machine has a thermal zone. This is a number behind the same kind of link.
    const PLACE: &str = "/sys/class/net/lo";
    let (cluster, Some(example)) = (Cluster::start(), example("temperature")) else { return };
    let Some(consumer) = Consumer::start(&cluster) else { return };
    let _agent = cluster.add_agent_with("pi", &["--allow-path", PLACE]);
    let example = example.replace("/sys/class/thermal/thermal_zone0", PLACE);
    cluster.apply(
        example.replace("env:\n", "env:\n            - { name: FILE, value: /thermal/mtu }\n"),
    );
    let number: f64 =
        std::fs::read_to_string(format!("{PLACE}/mtu")).unwrap().trim().parse().unwrap();
    let reading = format!(r#"{{"celsius":{}}}"#, number / 1000.0);
    assert_eq!(consumer.until(&reading)[0].topic, "readings/pi/temperature");
}
