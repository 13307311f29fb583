//! DaemonSets.

use super::*;

fn daemons(image: &str, more: &str) -> String {
    format!(
        "apiVersion: apps/v1\nkind: DaemonSet\nmetadata: {{name: probe}}\nspec:\n  {more}\n  \
         selector: {{matchLabels: {{app: probe}}}}\n  template:\n    metadata: {{labels: {{app: probe}}}}\n    \
         spec: {{containers: [{{name: main, image: '{image}', ports: [{{containerPort: 80, hostPort: 80}}]}}]}}\n"
    )
}

/// The images of the pods of each node, in the order of their names.
fn images(bench: &mut Bench) -> Vec<String> {
    let (pods, nodes) = (bench.list(Kind::Pod), bench.list(Kind::Node));
    let on = |node: &Value| {
        let pods = pods.iter().filter(|pod| pod["spec"]["nodeName"] == node["metadata"]["name"]);
        let mut tags: Vec<_> =
            pods.map(|pod| &pod["spec"]["containers"][0]["image"].text()[4..]).collect();
        tags.sort_unstable();
        tags.join("+")
    };
    nodes.iter().map(on).collect()
}

fn counts(bench: &mut Bench) -> [u32; 3] {
    let status = &bench.get(Kind::DaemonSet, "probe")["status"];
    ["desiredNumberScheduled", "updatedNumberScheduled", "numberAvailable"]
        .map(|it| status[it].count())
}

#[test]
fn a_daemon_follows_the_nodes() {
    let mut bench = Bench::with_nodes(&["a", "b"]);
    bench.patch(Kind::Node, "b", json!({ "spec": { "unschedulable": true } }));
    bench.apply(&daemons("app:v1", ""));
    bench.connect("c");
    assert_eq!(images(&mut bench), ["v1"; 3]);

    let taint = |effect| json!({ "spec": { "taints": [{ "key": "k", "effect": effect }] } });
    bench.patch(Kind::Node, "a", taint("NoSchedule"));
    bench.patch(Kind::Node, "c", taint("NoExecute"));
    assert_eq!(images(&mut bench), ["v1", "v1", ""]);
    assert_eq!(bench.get(Kind::DaemonSet, "probe")["status"]["numberMisscheduled"], 1);
    bench.delete(Kind::DaemonSet, "probe");
    assert_eq!((bench.spread(), bench.list(Kind::ControllerRevision).len()), (vec![0; 3], 0));
}

#[test]
fn offline_devices_use_no_budget_and_catch_up_within_it() {
    let mut bench = Bench::with_nodes(&["a", "b", "c", "d", "e"]);
    bench.apply(&daemons("app:v1", "minReadySeconds: 10"));
    bench.wait(10);
    ["a", "b"].into_iter().for_each(|name| bench.unplug(name));
    bench.apply(&daemons("app:v2", "minReadySeconds: 10"));
    assert_eq!(images(&mut bench), ["v1", "v1", "v2", "v1", "v1"]);
    bench.wait(300);
    assert_eq!(
        (images(&mut bench), counts(&mut bench)),
        (["v1", "v1", "v2", "v2", "v2"].map(String::from).into(), [3; 3])
    );
    let set = bench.get(Kind::DaemonSet, "probe");
    assert!(set["status"].condition("NodesOffline")["message"].text().starts_with("2 matching"));

    ["a", "b"].into_iter().for_each(|name| bench.connect(name));
    assert_eq!(images(&mut bench), ["v2", "v1", "v2", "v2", "v2"]);
    bench.wait(20);
    assert_eq!(counts(&mut bench), [5; 3]);
    let commits = bench.commits;
    bench.wait(600);
    assert_eq!(bench.commits, commits);
}

#[test]
fn a_broken_version_stalls_on_one_device_and_an_undo_restarts_nothing() {
    let mut bench = Bench::with_nodes(&["a", "b"]);
    bench.apply(&daemons("app:v1", ""));
    let before = bench.list(Kind::Pod);
    bench.apply(&daemons("app:v9", ""));
    assert_eq!(
        (images(&mut bench), counts(&mut bench)),
        (vec!["v1+v9".into(), "v1".into()], [2, 0, 2])
    );
    assert!(bench.told("RolloutStalled")[0].contains("has not been pushed"));

    // The tag has moved, and the revision remembers what it meant.
    bench.tag("app:v1", "v2");
    bench.apply(&daemons("app:v1", ""));
    assert_eq!(bench.list(Kind::Pod), before);
    bench.connect("c");
    assert!(bench.list(Kind::Pod).iter().all(|pod| Pins::of(pod).digests().eq([digest("v1")])));
    let mut numbers: Vec<_> =
        bench.list(Kind::ControllerRevision).iter().map(|it| it["revision"].count()).collect();
    numbers.sort_unstable();
    assert_eq!(numbers, [2, 3]);
}

#[test]
fn a_daemon_that_keeps_failing_is_made_ever_more_slowly() {
    let mut bench = Bench::with_nodes(&["a"]);
    bench.apply(&daemons("app:v1", ""));
    for _ in 0..60 {
        let device = bench.device("a");
        let pods = device.assignment.iter().flat_map(|it| &it.pods);
        device.ended.extend(pods.map(|pod| (pod.uid, skerry_protocol::status::Phase::Failed)));
        bench.report("a");
        bench.wait(1);
    }
    assert_eq!(bench.told("SuccessfulCreate").len(), 7);
}
