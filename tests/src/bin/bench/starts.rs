//! From a manifest to running pods.

use std::sync::Arc;

use skerry_tests::manifest::{container, daemon_set, deployment, pod_spec};
use skerry_tests::{Cluster, Scratch, SmallDisk, ensure, eventually};

use crate::Figure;
use crate::api::{Api, DEPLOYMENTS, PODS};
use crate::meter::{millis, percentile, rest};
use crate::peers::kubernetes::ControlPlane;
use crate::peers::nomad::Nomad;

const ROUNDS: usize = 31;
const NODES: usize = 10;
const REPLICAS: usize = 1000;
const CROWDED_ROUNDS: usize = 5;

fn hello(name: &str, replicas: usize) -> serde_json::Value {
    deployment(name, replicas, pod_spec(container("hello:v1", &[])))
}

fn empty(api: &Api) {
    eventually("no pod is left", || ensure(api.list(PODS).is_empty(), "some"));
}

/// Every node has fetched and compiled the image when this returns.
fn warm(cluster: &Cluster, nodes: usize) -> Api {
    cluster.push_prebuilt("hello");
    cluster.apply(daemon_set("warm", pod_spec(container("hello:v1", &[]))));
    cluster.ready_pods("warm", nodes);
    cluster.skerry("delete daemonset warm").success();
    let api = Api::connect(cluster);
    empty(&api);
    api
}

fn one_pod(scratch: Arc<Scratch>) -> f64 {
    let cluster = Cluster::start_with(scratch, &[]);
    let _agent = cluster.add_agent("node");
    let api = warm(&cluster, 1);
    let mut pods = api.watch(PODS);
    let round = |_| {
        rest(0.3);
        let taken = millis(|| {
            api.apply(&[hello("web", 1)]);
            pods.until(|event| event["object"]["status"]["phase"] == "Running");
        });
        api.delete(DEPLOYMENTS, "web");
        pods.until(|event| event["type"] == "DELETED");
        taken
    };
    percentile(&Vec::from_iter((0..ROUNDS).map(round)), 50)
}

pub(crate) fn one() -> Vec<Figure> {
    let nomad = Nomad::start();
    let round = |number| {
        // Its client reports on a timer, which the rounds must not fall in step with.
        rest(0.3 + fastrand::f64() / 5.0);
        let name = format!("job-{number}");
        (millis(|| nomad.run(&name, 1)), nomad.stop(&name)).0
    };
    let theirs = percentile(&Vec::from_iter((0..ROUNDS).map(round)), 50);
    drop(nomad);

    let (ours, scratch) = (one_pod(Arc::default()), Arc::<Scratch>::default());
    let _memory = ["controller", "node"]
        .map(|name| SmallDisk::mount(&scratch.path(name), 256 << 20).unwrap());
    vec![
        Figure::new("Apply until running, median", ours, "ms")
            .against("Nomad", theirs)
            .at_most(theirs / 10.0),
        Figure::new(
            "Of that, what a disk in memory saves: the syncs",
            ours - one_pod(scratch),
            "ms",
        ),
    ]
}

pub(crate) fn thousand() -> Vec<Figure> {
    let theirs = |_| {
        let plane = ControlPlane::start(NODES);
        plane.bind(&hello("warm", NODES));
        rest(2.0);
        plane.bind(&hello("web", REPLICAS))
    };
    let theirs = percentile(&Vec::from_iter((0..3).map(theirs)), 50);

    let cluster = Cluster::start();
    let _agents =
        Vec::from_iter((0..NODES).map(|number| cluster.add_agent(&format!("node-{number}"))));
    let api = warm(&cluster, NODES);
    let mut deployments = api.watch(DEPLOYMENTS);
    let round = |_| {
        rest(2.0);
        let taken = millis(|| {
            api.apply(&[hello("web", REPLICAS)]);
            deployments.until(|event| event["object"]["status"]["readyReplicas"] == REPLICAS);
        });
        api.delete(DEPLOYMENTS, "web");
        deployments.until(|event| event["type"] == "DELETED");
        empty(&api);
        taken
    };
    let ours = percentile(&Vec::from_iter((0..CROWDED_ROUNDS).map(round)), 50);
    let figure = Figure::new("1,000 replicas until all run, median", ours, "ms");
    vec![
        figure.against("Kubernetes, only to bind them", theirs).at_most((theirs / 2.0).min(2000.0)),
    ]
}
