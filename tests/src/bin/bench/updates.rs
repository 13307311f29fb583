//! How quickly and how cheaply a change reaches a device.

use skerry_protocol::parcel;
use skerry_tests::manifest::{container, deployment, node_port_service, pod_spec};
use skerry_tests::{Cluster, ensure, eventually, foreign_guest, http};

use crate::Figure;
use crate::meter::{millis, percentile, until};

const NODE_PORT: u16 = 30080;
const ROUNDS: usize = 30;

/// From starting `skerry delete` until another instance answers HTTP.
pub(crate) fn replacement() -> Vec<Figure> {
    let cluster = Cluster::start();
    let agent = cluster.add_agent("node");
    cluster.push_prebuilt("toolbox");
    cluster.apply(deployment("web", 1, pod_spec(container("toolbox:v1", &["serve", "80"]))));
    cluster.apply(node_port_service("web", 80, NODE_PORT));
    let instance = || http::get(agent.port(NODE_PORT), "/id");
    let round = |_| {
        let pod = cluster.ready_pods("web", 1).remove(0);
        let old = eventually("the pod answers", instance);
        millis(|| {
            cluster.skerry(&format!("delete pod {} --wait=false", pod.name())).success();
            until(|| instance().is_ok_and(|new| new != old));
        })
    };
    let samples: Vec<f64> = (0..ROUNDS).map(round).collect();
    vec![
        Figure::new(
            "Deleting a pod until its replacement answers, median",
            percentile(&samples, 50),
            "ms",
        ),
        Figure::new(format!("The slowest of those {ROUNDS}"), percentile(&samples, 100), "ms")
            .at_most(1000.0),
    ]
}

/// `cargo xtask bench` builds `hello` twice, with one line changed. Bytes are those of the TCP
/// stream to the device, so they include TLS, MQTT and sealing.
pub(crate) fn delta() -> Vec<Figure> {
    let [before, after] = ["hello-before", "hello-after"].map(|name| foreign_guest(name).unwrap());
    let compressed = parcel::pack(&std::fs::read(&after).unwrap(), None).unwrap().len() as f64;
    let cluster = Cluster::start();
    let (_agent, link) = cluster.add_agent_behind_proxy("node", &[]);
    cluster.push(&before, "hello:1");
    cluster.push(&before, "hello:same");
    cluster.push(&after, "hello:2");

    let rollout = |image| {
        let start = link.bytes_down();
        cluster.apply(deployment("web", 1, pod_spec(container(image, &[]))));
        eventually("the rollout ends", || {
            ensure(cluster.ready_pods("web", 1)[0].container("main")["image"] == image, image)
        });
        (link.bytes_down() - start) as f64
    };
    let (_, overhead, update) = (rollout("hello:1"), rollout("hello:same"), rollout("hello:2"));
    vec![
        Figure::new("The hello guest, compressed", compressed, "bytes"),
        Figure::new("A rollout that needs no image, to the device", overhead, "bytes"),
        Figure::new("A rollout of a one-line change, to the device", update, "bytes"),
        Figure::new(
            "The change alone, of the compressed guest",
            (update - overhead) / compressed * 100.0,
            "%",
        )
        .at_most(10.0),
    ]
}
