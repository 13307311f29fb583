//! Failover with no controller.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;
use skerry_tests::manifest::{deployment, node_port_service, pod_spec};
use skerry_tests::{
    Client, Cluster, Pod, checkout, ensure, eventually, http, run, throughout, within,
};

use crate::support::pods::answers;
use crate::support::web::{self, NODE_PORT};

const FAILOVER_WITHIN: Duration = Duration::from_secs(15);

fn line(client: &Client, app: &str) -> (Pod, Pod) {
    let standby = client.pod_that(app, "stands by", |pod| pod.text("/status/reason") == "Standby");
    (client.pod_that(app, "is ready", Pod::is_ready), standby)
}

fn served_by(door: SocketAddr) -> Result<String, String> {
    http::get(door, "/env+POD_NAME").map(|name| name.trim().to_owned())
}

#[test]
fn a_standby_takes_over_with_the_controller_dead_and_stands_down_with_no_gap() {
    let mut cluster = Cluster::start();
    cluster.push_prebuilt("toolbox");
    let mut agents = ["a", "b", "c"].map(|name| cluster.add_agent(name));
    let mut web = deployment("web", 1, pod_spec(web::server()));
    web["metadata"]["annotations"] = json!({ "skerry.dev/standbys": "1" });
    cluster.apply(&web);
    cluster.apply(node_port_service("web", 80, NODE_PORT));
    let (owner, standby) = line(&cluster, "web");
    assert!(owner.node() != standby.node() && owner.ip() != standby.ip());
    assert!(cluster.skerry("get deploy web").success().contains(" 1/1 "));
    // The owner's node, the standby's, and one with neither pod.
    agents.sort_by_key(|it| (it.name != owner.node(), it.name != standby.node()));
    let door = agents[2].port(NODE_PORT);
    for agent in &agents {
        answers(agent.port(NODE_PORT), "env POD_NAME", &format!("{}\n", owner.name()));
    }

    cluster.controller.kill();
    agents[0].process.kill();
    let killed = Instant::now();
    let heir = within(FAILOVER_WITHIN, "the Service answers again", || served_by(door));
    eprintln!("answered again after {:?}", killed.elapsed());
    assert!(
        heir == standby.name() && killed.elapsed() < FAILOVER_WITHIN,
        "{heir} {:?}",
        killed.elapsed()
    );

    let serves = || drop(served_by(door).unwrap());
    cluster.restart_controller();
    eventually("the controller sees the standby serve", || {
        serves();
        let pods = cluster.pods("web");
        ensure(pods.iter().any(|pod| pod.name() == standby.name() && pod.is_ready()), pods)
    });
    agents[0].process.restart();
    eventually("the standby has stood down", || {
        serves();
        let pods = cluster.pods("web");
        let reason = |pod: &Pod| pod.text("/status/reason").to_owned();
        ensure(
            pods.iter().any(|pod| pod.name() == standby.name() && reason(pod) == "Standby"),
            &pods,
        )
    });
    throughout(Duration::from_secs(1), || assert_eq!(served_by(door).unwrap(), owner.name()));
    assert_eq!(cluster.pods("web").len(), 2);
    cluster.event(standby.name(), "TookOver");

    web["spec"]["template"]["metadata"]["annotations"] =
        json!({ "skerry.dev/stop-after-disconnect": "60s" });
    web["spec"]["strategy"] = json!({ "type": "Recreate" });
    cluster.try_apply(&web).failure(&["skerry.dev/standbys", "LAN is split"]);
    web["metadata"]["annotations"] = json!({ "skerry.dev/standby": "1" });
    cluster.try_apply(&web).failure(&["did you mean \"skerry.dev/standbys\""]);
}

#[test]
fn dev_cuts_and_restores_a_link_and_the_power() {
    let client = Client { scratch: Arc::default(), config: None };
    client.skerry("dev cut dev-1").failure(&["no `skerry dev` is running"]);
    let mut dev = client.scratch.spawn("dev", client.command("dev --nodes 2"));
    assert!(dev.wait_for_log("Ctrl-C").contains("dev cut dev-2"));
    run(client.command("apply -f").arg(checkout().join("manifests/site/standby.yaml")), "")
        .success();
    let (owner, standby) = line(&client, "till");
    let door =
        (standby.text("/status/hostIP").parse::<std::net::Ipv4Addr>().unwrap(), 30090).into();
    let answers_from = |pod: &Pod| {
        eventually(&format!("{} answers", pod.node()), || {
            http::get(door, "/")
                .and_then(|page| ensure(page.contains(&format!("node: {}", pod.node())), page))
        })
    };
    let order = |verb: &str| client.skerry(&format!("dev {verb} {}", owner.node())).success();
    client.skerry("dev cut dev-9").failure(&["there are dev-1, dev-2"]);

    order("cut");
    client.wait_for_node(owner.node(), false);
    answers_from(&owner);
    order("restore");
    client.wait_for_node(owner.node(), true);
    order("cut --power");
    answers_from(&standby);
    order("restore");
    line(&client, "till");
    answers_from(&owner);
    assert_eq!(dev.interrupt().code(), Some(0));
}
