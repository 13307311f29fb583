//! Nodes that go silent: when their pods are replaced, and that a single copy stays single.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use skerry_tests::manifest::deployment;
use skerry_tests::{Agent, Cluster, Pod, Proxy, ensure, eventually, http, throughout};

use crate::support::web::{self, on_host_port};

const PORT: u16 = 8080;

/// A Deployment `app` of one pod on the node `far`, and a spare node.
fn fleet(annotations: serde_json::Value) -> (Cluster, [Agent; 2], Proxy) {
    let cluster = Cluster::start_with(Arc::default(), &["--replace-after", "2s"]);
    cluster.push_prebuilt("toolbox");
    let (far, uplink) = cluster.add_agent_behind_proxy("far", &[]);
    let mut app = deployment("app", 1, on_host_port(PORT));
    app["spec"]["template"]["metadata"]["annotations"] = annotations;
    app["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 1.into();
    cluster.apply(app);
    cluster.ready_pods("app", 1);
    let spare = cluster.add_agent("spare");
    (cluster, [far, spare], uplink)
}

fn on_spare(pod: &Pod) -> bool {
    pod.node() == "spare" && pod.is_ready()
}

#[test]
fn row_08_a_link_that_goes_silent_gets_one_replacement_and_flapping_gets_no_more() {
    let (cluster, [far, _spare], uplink) = fleet(json!({}));
    let (original, instance) = (cluster.names("pods"), web::instance(far.port(PORT)));

    // Nothing is closed, so only the keep-alive can tell.
    uplink.go_silent();
    cluster.pod_that("app", "is ready on the spare", on_spare);
    assert!(cluster.pods("app").iter().any(|pod| pod.node() == "far" && pod.phase() == "Unknown"));
    uplink.hang_up();
    uplink.restore();
    cluster.ready_pods("app", 1);
    assert_eq!(cluster.names("pods"), original);

    for _ in 0..2 {
        uplink.cut();
        cluster.wait_for_node("far", false);
        throughout(Duration::from_secs(4), || assert_eq!(cluster.names("pods"), original));
        uplink.restore();
        cluster.wait_for_node("far", true);
    }
    assert_eq!(web::instance(far.port(PORT)), instance);
}

#[test]
fn row_08_a_pod_that_must_be_single_never_runs_twice() {
    let (cluster, [mut far, spare], uplink) =
        fleet(json!({ "skerry.dev/stop-after-disconnect": "10s" }));
    let answers = |agent: &Agent| http::get(agent.port(PORT), "/id").is_ok();
    web::instance(far.port(PORT));
    uplink.hang_up();
    uplink.go_silent();
    eventually("the spare takes over", || {
        // In this order, an overlap at any moment between the two looks is seen.
        let taken_over = answers(&spare);
        assert!(!(taken_over && answers(&far)), "two copies run");
        ensure(taken_over, "not yet")
    });

    far.process.restart();
    throughout(Duration::from_secs(2), || assert!(!answers(&far)));
    uplink.hang_up();
    uplink.restore();
    eventually("the far node has dropped its copy", || {
        assert!(!answers(&far), "two copies run");
        far.local("pods").result().and_then(|table| ensure(!table.contains("app-"), table))
    });
    assert!(on_spare(&cluster.ready_pods("app", 1)[0]));
}

#[test]
fn a_leased_pod_stops_without_its_controller_and_starts_again_with_it() {
    let (mut cluster, [far, _spare], _uplink) =
        fleet(json!({ "skerry.dev/stop-after-disconnect": "10s" }));
    let (pods, instance) = (cluster.names("pods"), web::instance(far.port(PORT)));
    throughout(Duration::from_secs(12), || {
        assert_eq!(http::get(far.port(PORT), "/id").as_ref(), Ok(&instance))
    });
    cluster.controller.kill();
    eventually("the pod stops", || ensure(http::get(far.port(PORT), "/id").is_err(), "it answers"));
    cluster.restart_controller();
    assert_ne!(web::instance(far.port(PORT)), instance);
    assert_eq!(cluster.names("pods"), pods);
}

#[test]
fn a_node_tainted_out_of_service_gives_up_its_pods_at_once() {
    let (cluster, [mut far, _spare], _uplink) = fleet(json!({}));
    far.process.kill();
    cluster.wait_for_node("far", false);
    cluster.skerry("taint node far node.kubernetes.io/out-of-service=dead:NoExecute").success();
    assert!(on_spare(&cluster.ready_pods("app", 1)[0]));
}
