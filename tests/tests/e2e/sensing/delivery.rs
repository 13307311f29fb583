//! What becomes of messages when a device, the controller or a consumer is away, or out of room.

use std::collections::HashSet;
use std::ops::Range;
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::process::Signal;
use skerry_tests::{Cluster, SmallDisk, ensure, eventually, http};

use super::{Console, with_console};
use crate::support::consumer::{Consumer, Message};
use crate::support::pods::warned;

fn now() -> u128 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis()
}

fn publish(app: &mut Console, numbers: Range<u32>) {
    numbers.for_each(|number| drop(app.ok(&format!("durable readings {number}"))));
}

/// As a consumer would drop repeats.
fn without_repeats(mut messages: Vec<Message>) -> Vec<Message> {
    let mut seen = HashSet::new();
    messages.retain(|it| seen.insert(it.id.clone()));
    messages
}

fn numbers(messages: &[Message]) -> Vec<u32> {
    messages.iter().map(|it| it.text.trim_end_matches('.').parse().unwrap()).collect()
}

#[test]
fn ten_thousand_durable_readings_arrive_in_order_whoever_is_killed_or_away() {
    let Some(mut cluster) = with_console(Cluster::start()) else { return };
    let Some(mut consumer) = Consumer::start(&cluster) else { return };
    let (mut agent, link) = cluster.add_agent_behind_proxy("pi", &[]);
    let mut app = Console::start(&cluster, &agent, ("app", 8080), &[("publish", "readings")]);
    publish(&mut app, 0..2000);
    let mut heard = consumer.until("1999");
    consumer.0.kill();

    publish(&mut app, 2000..3000);
    link.cut();
    let outage = now();
    publish(&mut app, 3000..5000);
    // In the middle of a call, whose reading the pod then cannot know to be safe.
    app.send("durable readings 5000");
    agent.process.restart();
    let mut app = Console::at(agent.port(8080));
    publish(&mut app, 5000..7000);
    let outage = outage..=now();

    // The controller is killed while it takes the backlog.
    let before = link.bytes_up();
    link.restore();
    eventually("the backlog flows", || ensure(link.bytes_up() > before + 100_000, link.bytes_up()));
    cluster.restart_controller();
    publish(&mut app, 7000..9000);
    consumer.0.restart();
    publish(&mut app, 9000..10_000);

    heard.extend(consumer.until("9999"));
    let heard = without_repeats(heard);
    let mut numbers = numbers(&heard);
    numbers.dedup_by(|a, b| (*a, *b) == (5000, 5000));
    assert!(
        numbers.iter().copied().eq(0..10_000),
        "{:?}",
        numbers.windows(2).find(|it| it[0] + 1 != it[1])
    );
    assert!(heard[3000..7000].iter().all(|it| outage.contains(&it.unix_millis)));
    eventually("the outbox is empty", || {
        let status = agent.local("status").success();
        ensure(status.contains("default.app.pod: 0 B waiting"), status)
    });
}

#[test]
fn a_full_outbox_drops_the_oldest_or_refuses_and_a_stop_loses_nothing() {
    let Some(cluster) = with_console(Cluster::start()) else { return };
    let Some(consumer) = Consumer::start(&cluster) else { return };
    let metrics = (cluster.scratch.new_address(), 9100).into();
    let (mut agent, link) =
        cluster.add_agent_behind_proxy("pi", &["--metrics-listen", &format!("{metrics}")]);
    let start = |name, port, outbox| {
        Console::start(&cluster, &agent, (name, port), &[("publish", name), ("outbox", outbox)])
    };
    let (mut drops, mut refuses) =
        (start("drops", 8080, "64Ki"), start("refuses", 8081, "64Ki, refuse"));
    link.cut();
    let text = |number: u32| format!("{number:.<1000}");
    (0..100).for_each(|number| drop(drops.ok(&format!("publish drops {}", text(number)))));
    let taken = (0..100)
        .filter(|number| refuses.call(&format!("publish refuses {}", text(*number))) == "ok")
        .count() as u32;
    refuses.fails(&format!("durable refuses {}", text(0)), "Full", "skerry.dev/outbox");
    let page = http::get(metrics, "/metrics").unwrap();
    let count = |name: &str, outbox: &str| -> u32 {
        let start = format!("skerry_outbox_{name}_total{{outbox=\"default.{outbox}.pod\"}} ");
        page.lines().find_map(|line| line.strip_prefix(&start)).unwrap().parse().unwrap()
    };
    assert!(
        (55..64).contains(&taken) && count("refused", "refuses") == 101 - taken,
        "{taken}\n{page}"
    );

    // Nobody asked for these to be durable.
    agent.process.signal(Signal::TERM);
    agent.process.wait();
    agent.process.restart();
    let mut refuses = Console::at(agent.port(8081));
    refuses.fails(&format!("publish refuses {}", text(0)), "Full", "full");
    link.restore();
    let expected = [Vec::from_iter(count("dropped", "drops")..100), Vec::from_iter(0..taken)];
    eventually("all that was kept has arrived", || {
        let all = without_repeats(consumer.messages());
        let (drops, refuses): (Vec<_>, _) = all.into_iter().partition(|it| it.topic == "drops");
        let found = [numbers(&drops), numbers(&refuses)];
        ensure(found == expected, found)
    });
    assert!((50..64).contains(&expected[0].len()), "{page}");
    warned(&cluster, "refuses", "Full", "the outbox is full");
}

#[test]
fn a_controller_with_a_full_disk_leaves_messages_with_the_device() {
    let scratch = std::sync::Arc::<skerry_tests::Scratch>::default();
    let Some(disk) = SmallDisk::mount(&scratch.path("controller"), 64 << 20) else { return };
    let Some(mut cluster) = with_console(Cluster::start_with(scratch, &[])) else { return };
    let Some(mut consumer) = Consumer::start(&cluster) else { return };
    consumer.0.kill();
    let agent = cluster.add_agent("pi");
    let mut app = Console::start(&cluster, &agent, ("app", 8080), &[("publish", "readings")]);
    cluster.ready_pods("app", 1);
    disk.fill();
    let text = |number: u32| format!("{number:.<16000}");
    (0..200).for_each(|number| drop(app.ok(&format!("publish readings {}", text(number)))));
    cluster.controller.wait_for_log("devices keep their pods' messages");
    disk.free();
    consumer.0.restart();
    assert_eq!(numbers(&without_repeats(consumer.until(&text(199)))), Vec::from_iter(0..200));
}

#[test]
fn a_mailbox_is_bounded_and_keeps_the_newest() {
    let cluster = Cluster::start_with(Default::default(), &["--mailbox-size", "1"]);
    let Some(mut cluster) = with_console(cluster) else { return };
    let Some(mut consumer) = Consumer::start(&cluster) else { return };
    consumer.0.kill();
    let agent = cluster.add_agent("pi");
    let mut app = Console::start(&cluster, &agent, ("app", 8080), &[("publish", "readings")]);
    let text = |number: u32| format!("{number:.<10000}");
    (0..150).for_each(|number| drop(app.ok(&format!("publish readings {}", text(number)))));
    eventually("the broker has them all", || {
        let status = agent.local("status").success();
        ensure(status.contains("150 delivered"), status)
    });
    cluster.restart_controller();
    consumer.0.restart();
    let kept = numbers(&consumer.until(&text(149)));
    assert!((95..=104).contains(&kept.len()) && kept.iter().copied().eq(kept[0]..150), "{kept:?}");
    cluster.controller.wait_for_log(&format!("has dropped its {} oldest messages", kept[0]));
}
