//! A DaemonSet on devices that come and go.

use serde_json::json;
use skerry_tests::manifest::daemon_set;
use skerry_tests::{Cluster, http, program, run};

use crate::clients::tool;
use crate::support::pods::answers;
use crate::support::web;

#[test]
fn a_daemon_set_rolls_past_an_offline_device_which_then_catches_up() {
    let Some(_) = program("kubectl") else { return };
    let cluster = Cluster::start();
    let kubectl = |line: &str| run(tool(&cluster, "kubectl").unwrap().args(line.split(' ')), "");
    cluster.push_prebuilt("toolbox");
    let (away, uplink) = cluster.add_agent_behind_proxy("away", &[]);
    let near = cluster.add_agent("near");
    let release = |version: &str, image: &str| {
        let mut spec = web::on_host_port(8080);
        spec["containers"][0]["image"] = image.into();
        spec["containers"][0]["env"] = json!([{ "name": "VERSION", "value": version }]);
        cluster.apply(daemon_set("probe", spec));
    };
    release("one", "toolbox:v1");
    [&away, &near].into_iter().for_each(|agent| answers(agent.port(8080), "env VERSION", "one\n"));

    uplink.cut();
    cluster.wait_for_node("away", false);
    release("two", "toolbox:v1");
    kubectl("rollout status daemonset/probe").success();
    answers(near.port(8080), "env VERSION", "two\n");
    answers(away.port(8080), "env VERSION", "one\n");
    assert!(
        cluster.get("daemonset probe")["status"]["conditions"][0]["message"]
            .to_string()
            .contains("1 matching")
    );
    uplink.restore();
    answers(away.port(8080), "env VERSION", "two\n");
    cluster.ready_pods("probe", 2);

    // A version that cannot run stops nothing, and nor does its undo.
    let instances = || [&away, &near].map(|agent| http::get(agent.port(8080), "/id").unwrap());
    let before = instances();
    release("three", "toolbox:missing");
    cluster.event("probe", "RolloutStalled");
    kubectl("rollout undo daemonset/probe").success();
    cluster.skerry("rollout status daemonset/probe").success();
    cluster.ready_pods("probe", 2);
    assert_eq!(instances(), before);

    cluster.skerry("rollout undo daemonset/probe --to-revision 1").success();
    [&away, &near].into_iter().for_each(|agent| answers(agent.port(8080), "env VERSION", "one\n"));
}
