//! What the core keeps out: a device's control sequences, and images that nobody has signed.

use serde_json::{Value, json};
use skerry_objects::{Kind, printable_lines};
use skerry_protocol::Up;
use skerry_protocol::status::{Cause, ContainerState, Moment, PodEvent, Termination};

use super::deployment;
use crate::core::Input;
use crate::core::bench::{Bench, digest};
use crate::images::testing::Signer;
use crate::images::{Signers, signed};
use crate::json::Json;
use crate::work::Work;

const HOSTILE: &str = "\x1b[2J\x07\r\u{9b}1m\u{202e}\u{2066}seen";

fn strings(value: &Value) -> Vec<&str> {
    match value {
        Value::Array(items) => items.iter().flat_map(strings).collect(),
        Value::Object(fields) => {
            fields.iter().flat_map(|(key, value)| [vec![&**key], strings(value)].concat()).collect()
        }
        other => vec![other.text()],
    }
}

#[test]
fn no_text_of_a_device_is_stored_with_its_control_characters() {
    let mut bench = Bench::with_nodes(&["a"]);
    bench.apply(&deployment(1, "image: 'app:v1'"));
    let (cause, peer) = (Cause::new(HOSTILE, HOSTILE), bench.peer("a"));
    let earlier = std::mem::replace(&mut bench.device("a").peer, peer.clone());
    bench.core.receive(Input::Closed(earlier));
    let Up::Hello(mut hello) = Bench::hello(Some(bench.device("a")), 99) else { unreachable!() };
    for text in [
        &mut hello.agent_version,
        &mut hello.architecture,
        &mut hello.operating_system,
        &mut hello.os_image,
        &mut hello.kernel,
        &mut hello.runtime,
    ] {
        *text = HOSTILE.into();
    }
    hello.capabilities.push(HOSTILE.into());
    hello.labels.push((HOSTILE.into(), HOSTILE.into()));
    hello.last_stop = cause.clone();
    bench.core.receive(Input::Message(peer.clone(), Up::Hello(hello)));
    bench.run();

    let mut status = bench.device("a").status();
    let (pod, at) = (&mut status.pods[0], Moment(0));
    pod.cause = Some(cause.clone());
    pod.containers[0].state = ContainerState::Waiting(cause.clone());
    pod.containers[0].restarts = 1;
    pod.containers[0].last =
        Some(Termination { exit_code: 1, cause: cause.clone(), span: Some((at, at)) });
    status.events.push(PodEvent {
        pod: pod.uid,
        warning: true,
        cause,
        count: 1,
        first: at,
        last: at,
    });
    bench.core.receive(Input::Message(peer, Up::Status(status)));
    bench.run();

    for (kind, at_least) in [(Kind::Node, 6), (Kind::Pod, 6), (Kind::Event, 3)] {
        let objects = Value::from(bench.list(kind));
        let texts = strings(&objects);
        assert!(texts.iter().all(|text| printable_lines(text) == *text), "{objects}");
        assert!(texts.iter().filter(|text| text.contains("seen")).count() >= at_least, "{objects}");
    }
}

#[test]
fn a_new_rule_stops_no_pod_and_lets_no_unsigned_one_start() {
    let (mut bench, old, new) = (Bench::with_nodes(&["a"]), Signer::generate(), Signer::generate());
    let require = |bench: &mut Bench, signers: &Signers| {
        signed::require(&mut bench.core.state, signers).unwrap();
        bench.run();
    };
    let sign = |bench: &mut Bench, signer: &Signer| {
        signed::record(&mut bench.core.state.store, digest("v1"), signer.id()).unwrap();
        bench.core.state.queue.wake(Work::PinAll);
        bench.run();
    };
    let scale = |bench: &mut Bench, replicas| {
        bench.apply(&deployment(replicas, "image: 'app:v1'"));
        bench.spread()[0]
    };
    let pod = |name: &str, image: &str, selector: Value| {
        let spec =
            json!({ "nodeSelector": selector, "containers": [{ "name": "main", "image": image }] });
        json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": name }, "spec": spec })
            .to_string()
    };
    assert_eq!(scale(&mut bench, 2), 2);
    bench.apply(&pod("pinned-but-not-placed", "app:v2", json!({ "far": "yes" })));

    require(&mut bench, &old.alone());
    let events = bench.list(Kind::Event);
    assert_eq!(events.iter().filter(|event| event["reason"] == "UnsignedImage").count(), 2);
    bench.patch(Kind::Node, "a", json!({ "metadata": { "labels": { "far": "yes" } } }));
    bench.apply(&pod("by-digest", &format!("app@{}", digest("v2")), json!({})));
    // The third replica comes with its ReplicaSet's digest.
    assert_eq!(scale(&mut bench, 3), 2);
    let pods = bench.list(Kind::Pod);
    assert_eq!(pods.iter().filter(|pod| pod.to_string().contains("is not signed")).count(), 3);

    sign(&mut bench, &new);
    assert_eq!(bench.spread(), [2]);
    sign(&mut bench, &old);
    assert_eq!(bench.spread(), [3]);
    let mut bench = bench.restart();
    bench.connect("a");
    require(&mut bench, &new.alone());
    assert_eq!(scale(&mut bench, 4), 4);
    require(&mut bench, &Signer::generate().alone());
    assert_eq!(scale(&mut bench, 5), 4);
    require(&mut bench, &Signers::default());
    bench.core.state.queue.wake(Work::PinAll);
    assert_eq!(scale(&mut bench, 5), 7);
}
