//! Nodes that come back, and versions that come back, at moments that the simulator found.

use super::absence::{V1, V2, settled};
use super::*;

const MISSING: &str = "image: 'app:typo'";
const NO_SURGE: &str = "  strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}";

fn on_host_port(replicas: u32, image: &str) -> String {
    deployment(replicas, &format!("{image}, ports: [{{containerPort: 80, hostPort: 80}}]"))
}

/// The pods that are not being deleted.
fn live(bench: &mut Bench) -> Vec<String> {
    let mut pods = bench.list(Kind::Pod);
    pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
    names(&pods)
}

#[test]
fn the_stand_in_goes_although_that_leaves_the_pods_less_spread() {
    let mut bench = settled(&["a", "b"]);
    bench.apply(&deployment(3, V1));
    let original = live(&mut bench);
    bench.connect("c");
    bench.unplug("b");
    bench.wait(30);
    assert_eq!(bench.spread(), [2, 1, 1]);
    bench.connect("b");
    assert_eq!(live(&mut bench), original);
}

#[test]
fn the_stand_in_goes_although_another_pod_has_just_been_cut_off() {
    let mut bench = settled(&["a", "b", "c"]);
    bench.apply(&deployment(2, V1));
    let original = live(&mut bench);
    bench.unplug("a");
    bench.wait(30);
    assert_eq!(bench.spread(), [1, 1, 1]);
    bench.unplug("b");
    bench.connect("a");
    assert_eq!(live(&mut bench), original);
}

#[test]
fn a_stand_in_for_a_deleted_pod_becomes_an_ordinary_one() {
    let marked = |bench: &mut Bench| {
        let pods = bench.list(Kind::Pod);
        pods.iter().filter(|pod| pod.annotation("skerry.dev/stand-in").is_some()).count()
    };
    let mut bench = settled(&["a", "b"]);
    bench.apply(&deployment(1, V1));
    let original = live(&mut bench);
    bench.unplug("a");
    bench.wait(30);
    assert_eq!(marked(&mut bench), 1);
    bench.delete(Kind::Pod, &original[0]);
    assert_eq!(marked(&mut bench), 0);
}

#[test]
fn a_successor_that_never_started_passes_its_predecessor_on() {
    let mut bench = settled(&["a"]);
    bench.apply(&(on_host_port(1, V1) + NO_SURGE));
    let first = bench.device("a").assignment.as_ref().unwrap().pods[0].uid;
    bench.apply(&(on_host_port(1, MISSING) + NO_SURGE));
    bench.apply(&(on_host_port(1, V2) + NO_SURGE));
    assert_eq!(pinned(&mut bench), [digest("v2")]);
    assert_eq!(bench.device("a").assignment.as_ref().unwrap().pods[0].replaces, Some(first));
}

#[test]
fn going_back_makes_anew_a_pod_that_has_already_given_way() {
    let mut bench = settled(&["a", "b"]);
    bench.apply(&on_host_port(2, V1));
    bench.unplug("b");
    bench.wait(30);
    bench.apply(&on_host_port(2, V2));
    bench.apply(&on_host_port(2, V1));
    let status = &bench.list(Kind::Deployment)[0]["status"];
    assert_eq!(status["availableReplicas"], 1);
    let mut pods = bench.list(Kind::Pod);
    pods.retain(|pod| pod["status"].condition("Ready")["status"] == "True");
    assert_eq!(pods[0]["spec"]["containers"][0]["image"], "app:v1");
}

#[test]
fn going_back_keeps_the_unreachable_pod_of_that_version() {
    let mut bench = settled(&["a", "b"]);
    bench.apply(&(deployment(1, V1) + NO_SURGE));
    let original = live(&mut bench);
    bench.unplug("a");
    bench.wait(30);
    bench.apply(&(deployment(1, MISSING) + NO_SURGE));
    bench.apply(&(deployment(1, V1) + NO_SURGE));
    bench.connect("a");
    assert_eq!(live(&mut bench), original);
}

#[test]
fn recreate_does_not_wait_to_stage_a_pod_that_has_run_all_along() {
    let version = |image| on_host_port(2, image) + "  strategy: {type: Recreate}";
    let mut bench = settled(&["a", "b"]);
    bench.apply(&version(V1));
    bench.unplug("b");
    bench.apply(&version(V2));
    bench.device("a").slow = true;
    bench.apply(&version(V1));
    bench.connect("b");
    bench.device("a").slow = false;
    bench.connect("a");
    assert_eq!(pinned(&mut bench), [digest("v1"); 2]);
}

#[test]
fn a_session_that_a_late_hello_displaced_is_told_to_start_again() {
    let mut bench = Bench::with_nodes(&["a"]);
    let (live, dead) = (bench.device("a").peer.clone(), bench.peer("a"));
    bench.core.receive(Input::Message(dead, Bench::hello(None, 1)));
    bench.core.receive(Input::Message(live.clone(), Up::Present));
    bench.run();
    assert!(bench.spilled.contains(&Output::Dismiss(live)));
}
