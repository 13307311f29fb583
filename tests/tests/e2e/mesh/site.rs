//! Three agents of one site, as separate processes on the loopback.

use std::net::UdpSocket;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use serde_json::json;
use skerry_tests::manifest::{deployment, node_port_service, service};
use skerry_tests::{Cluster, Pod, ensure, eventually, http};

use super::{CLIENT, client_on, list, name_at, resolve, shared_by};
use crate::support::pods::{mount, with};
use crate::support::web::{self, NODE_PORT, get_through};

/// Two replicas for the nodes labelled `role=server`. Each is ready while it has `/data/ok`.
fn deploy(cluster: &Cluster) {
    let probe = json!({
        "httpGet": { "path": "/cat+/data/ok", "port": 80 },
        "periodSeconds": 1, "timeoutSeconds": 30, "failureThreshold": 1,
    });
    let more = json!({
        "args": ["write", "/data/ok", "yes", "then", "serve", "80"],
        "readinessProbe": probe,
        "volumeMounts": [mount("data", "/data")],
    });
    let spec = json!({
        "nodeSelector": { "role": "server" },
        "containers": [with(web::server(), more)],
        "volumes": [{ "name": "data", "emptyDir": {} }],
    });
    let mut headless = service("web", 80);
    (headless["metadata"]["name"], headless["spec"]["clusterIP"]) = ("all".into(), "None".into());
    let web = node_port_service("web", 80, NODE_PORT);
    cluster.apply(list([deployment("web", 2, spec), web, headless]));
}

/// Stops the load when the test ends, however it does.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[test]
fn a_client_is_balanced_over_two_other_devices_through_stops_restarts_and_deaths() {
    let mut cluster = Cluster::start();
    cluster.push_prebuilt("toolbox");
    let mut home = cluster.add_agent("home");
    let mut east = cluster.add_agent_with("east", &["--label", "role=server"]);
    let mut west = cluster.add_agent_with("west", &["--label", "role=server"]);
    cluster.apply(client_on("home", "client", CLIENT));
    deploy(&cluster);
    let client = cluster.ready_pods("client", 1).remove(0);
    let first = cluster.ready_pods("web", 2);
    shared_by(&[first[0].name(), first[1].name()], || name_at(&home, "web"));
    let seen = get_through(home.port(CLIENT), "http://web/peer").unwrap();
    assert_eq!(seen.trim(), client.ip());

    // Both replicas stop under load, from a pod and through a node port.
    let stopped = AtomicBool::new(false);
    let load = |ask: &(dyn Fn() -> Result<String, String> + Sync)| {
        std::iter::repeat_with(ask).take_while(|_| !stopped.load(Relaxed)).collect::<Vec<_>>()
    };
    let (slow, pod_port, node_port) = ("/sleep+0.03", home.port(CLIENT), home.port(NODE_PORT));
    let (mut pods, answers) = std::thread::scope(|scope| {
        let stop = Stop(&stopped);
        let loads = [
            scope.spawn(|| load(&|| get_through(pod_port, &format!("http://web{slow}")))),
            scope.spawn(|| load(&|| http::get(node_port, slow))),
        ];
        let mut pods = Vec::new();
        for old in &first {
            cluster.skerry(&format!("delete pod {}", old.name())).success();
            pods = cluster.ready_pods("web", 2);
        }
        drop(stop);
        (pods, loads.map(|load| load.join().unwrap()))
    });
    for answers in answers {
        let lost: Vec<_> = answers.iter().filter(|answer| answer.is_err()).collect();
        assert!(!answers.is_empty() && lost.is_empty(), "of {}: {lost:?}", answers.len());
    }
    pods.sort_by(|a, b| a.node().cmp(b.node()));
    assert_eq!(pods.iter().map(Pod::node).collect::<Vec<_>>(), ["east", "west"]);
    let (in_east, in_west) = (pods[0].name(), pods[1].name());
    shared_by(&[in_east, in_west], || name_at(&home, "web"));
    // A status follows the commit of what the node had been told by then.
    cluster.apply(super::server_on("home", "marker", "marker"));
    cluster.ready_pods("marker", 1);

    cluster.controller.kill();
    [&mut home, &mut east, &mut west].into_iter().for_each(|agent| agent.process.kill());
    // Nobody calls this node, so it is no worse off at another port.
    let _squatter = UdpSocket::bind(home.port(7473)).unwrap();
    [&mut home, &mut east, &mut west].into_iter().for_each(|agent| agent.process.restart());
    shared_by(&[in_east, in_west], || name_at(&home, "web"));
    home.process.wait_for_log("--peer-port");

    let tell_west = |path: &str| {
        get_through(home.port(CLIENT), &format!("http://{}/{path}", pods[1].ip())).unwrap();
    };
    tell_west("rm+/data/ok");
    shared_by(&[in_east], || name_at(&home, "web"));
    assert_eq!(resolve(&home, "all").unwrap(), [pods[0].ip()]);
    tell_west("write+/data/ok+yes");
    shared_by(&[in_east, in_west], || name_at(&home, "web"));
    assert_eq!(resolve(&home, "all").unwrap().len(), 2);

    // The request whose turn it is waits until the death is noticed, and then goes elsewhere.
    east.process.kill();
    let died = Instant::now();
    for _ in 0..4 {
        assert_eq!(name_at(&home, "web").unwrap(), in_west);
    }
    println!("went round a dead peer in {:?}", died.elapsed());
    eventually("the dead node's pod has no name", || {
        resolve(&home, "all").and_then(|found| ensure(found == [pods[1].ip()], found))
    });
    east.process.restart();
    shared_by(&[in_east, in_west], || name_at(&home, "web"));
}
