//! How a node shares out its cores.

use std::time::Duration;

use serde_json::json;
use skerry_tests::manifest::{container, deployment, node_port_service, pod_spec};
use skerry_tests::{Cluster, eventually, http};

use crate::Figure;
use crate::meter::{cpu_percent, millis, percentile};

const NODE_PORT: u16 = 30080;
const REQUESTS: usize = 3000;

pub(crate) fn throttle() -> Vec<Figure> {
    let cluster = Cluster::start();
    let agent = cluster.add_agent("node");
    cluster.push_prebuilt("toolbox");
    let mut spinner = container("toolbox:v1", &["spin"]);
    spinner["resources"] = json!({ "limits": { "cpu": "250m" } });
    cluster.apply(deployment("spinner", 1, pod_spec(spinner)));
    cluster.ready_pods("spinner", 1);
    let used = cpu_percent(&agent.process, Duration::from_secs(20));
    vec![
        Figure::new("The agent with a spinning pod limited to 250m, of one core", used, "%")
            .between(20.0, 30.0),
    ]
}

/// No pod has a request or a limit, and each HTTP request makes a new connection from the host.
pub(crate) fn latency() -> Vec<Figure> {
    let cluster = Cluster::start();
    let agent = cluster.add_agent("node");
    let spinners = 2 * std::thread::available_parallelism().unwrap().get();
    for (name, image, replicas, arguments) in
        [("web", "hello", 1, &[][..]), ("spinner", "toolbox", spinners, &["spin"])]
    {
        cluster.push_prebuilt(image);
        cluster.apply(deployment(
            name,
            replicas,
            pod_spec(container(&format!("{image}:v1"), arguments)),
        ));
        cluster.ready_pods(name, replicas);
    }
    cluster.apply(node_port_service("web", 80, NODE_PORT));
    let get = || http::get(agent.port(NODE_PORT), "/");
    eventually("the web pod answers", get);

    let p99 = |pause| {
        let sample = |_| {
            std::thread::sleep(pause);
            millis(|| drop(get().unwrap()))
        };
        percentile(&(0..REQUESTS).map(sample).collect::<Vec<_>>(), 99)
    };
    vec![
        Figure::new(
            format!("HTTP p99 beside {spinners} spinning pods, 5 ms between requests"),
            p99(Duration::from_millis(5)),
            "ms",
        )
        .at_most(20.0),
        Figure::new("The same with no pause between requests", p99(Duration::ZERO), "ms")
            .at_most(20.0),
    ]
}
