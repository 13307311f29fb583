//! Pods outlast a dead controller, a dead agent and a cut link.

use std::net::SocketAddr;
use std::time::Duration;

use skerry_tests::{Agent, Cluster, Pod, eventually, http, throughout};

use crate::support::web::{self, get_through, instances, start_server};

#[test]
fn pods_outlast_the_controller_and_come_back_without_it() {
    let mut cluster = Cluster::start();
    let (mut north, south) = (cluster.add_agent("north"), cluster.add_agent("south"));
    let pods = web::deploy(&cluster, 4);
    let gateway = start_server(&cluster, &north, "gateway", 8080);
    let (north_before, south_before) = (instances(&north, &pods), instances(&south, &pods));
    each_is_at_its_address(gateway, &north, &pods);

    cluster.controller.kill();
    throughout(Duration::from_secs(3), || {
        assert_eq!(instances(&north, &pods), north_before);
        assert_eq!(instances(&south, &pods), south_before);
    });

    north.process.kill();
    assert!(http::get(gateway, "/").is_err());
    north.process.restart();
    let north_after = instances(&north, &pods);
    assert!(north_after.iter().all(|(name, id)| north_before[name] != *id), "{north_after:?}");
    each_is_at_its_address(gateway, &north, &pods);

    cluster.restart_controller();
    // A new pod runs only once its node has taken a whole assignment from this controller.
    start_server(&cluster, &north, "witness-north", 8081);
    start_server(&cluster, &south, "witness-south", 8081);
    assert_eq!(placements(&cluster.ready_pods("web", 4)), placements(&pods));
    assert_eq!(instances(&north, &pods), north_after);
    assert_eq!(instances(&south, &pods), south_before);
    let mut undisturbed = cluster.pods("web").into_iter().filter(|pod| pod.node() == "south");
    assert!(undisturbed.all(|pod| pod.restarts() == 0));
}

fn each_is_at_its_address(gateway: SocketAddr, agent: &Agent, pods: &[Pod]) {
    for pod in pods.iter().filter(|pod| pod.node() == agent.name) {
        let url = format!("http://{}/env+POD_NAME", pod.ip());
        assert_eq!(
            eventually(&format!("{url} answers"), || get_through(gateway, &url)).trim(),
            pod.name()
        );
    }
}

fn placements(pods: &[Pod]) -> Vec<[&str; 3]> {
    pods.iter().map(|pod| [pod.text("/metadata/uid"), pod.node(), pod.ip()]).collect()
}

#[test]
fn a_lost_link_stops_no_pod_and_a_returning_link_restarts_none() {
    let cluster = Cluster::start();
    cluster.push_prebuilt("toolbox");
    let (agent, uplink) = cluster.add_agent_behind_proxy("far", &[]);
    let kept = start_server(&cluster, &agent, "kept", 8080);
    let doomed = start_server(&cluster, &agent, "doomed", 8081);
    let instance = web::instance(kept);

    uplink.cut();
    cluster.wait_for_node("far", false);
    cluster.skerry("delete pod doomed --wait=false").success();
    let table = cluster.skerry("get pod doomed").success();
    assert!(table.contains("Terminating"), "{table}");
    assert_eq!(http::get(kept, "/id").as_ref(), Ok(&instance));
    assert!(http::get(doomed, "/id").is_ok());

    uplink.restore();
    cluster.wait_for_node("far", true);
    cluster.ready_pods("doomed", 0);
    assert!(http::get(doomed, "/id").is_err());
    assert_eq!(cluster.ready_pods("kept", 1)[0].restarts(), 0);
    assert_eq!(http::get(kept, "/id"), Ok(instance));
}
