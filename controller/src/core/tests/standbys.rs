//! Standbys, as the controller keeps them.

use super::*;

fn guarded(standbys: u8, image: &str) -> String {
    let metadata = format!("{{name: web, annotations: {{skerry.dev/standbys: '{standbys}'}}}}");
    deployment(1, &format!("image: '{image}'")).replace("{name: web}", &metadata)
}

/// The node of the one replica that counts, and those of the standbys in their order.
fn line(bench: &mut Bench) -> Vec<String> {
    let mut pods = bench.list(Kind::Pod);
    pods.retain(|pod| pod["status"].condition("DisruptionTarget").is_null());
    pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
    pods.sort_by_key(|pod| pod.annotation("skerry.dev/standby-behind").map(str::len));
    for (at, pod) in pods.iter().enumerate() {
        let ahead = Vec::from_iter(pods[..at].iter().map(|it| it["status"]["podIP"].text()));
        assert_eq!(pod.annotation("skerry.dev/standby-behind").unwrap_or(""), ahead.join(","));
    }
    pods.iter().map(|pod| pod["spec"]["nodeName"].text().to_owned()).collect()
}

#[test]
fn standbys_line_up_in_their_owners_site_and_are_no_replicas() {
    let mut bench = Bench::with_nodes(&["a", "b", "c", "far"]);
    bench.patch(
        Kind::Node,
        "far",
        json!({ "metadata": { "labels": { "topology.kubernetes.io/zone": "z" } } }),
    );
    bench.apply(&guarded(3, "app:v1"));
    let mut nodes = line(&mut bench);
    nodes.sort();
    assert_eq!(nodes, ["", "a", "b", "c"]);
    let status = &bench.get(Kind::Deployment, "web")["status"];
    assert_eq!([&status["replicas"], &status["readyReplicas"]], [1, 1]);

    bench.apply(&guarded(1, "app:v2"));
    assert_eq!(pinned(&mut bench), [digest("v2"); 2]);
    bench.apply(&guarded(0, "app:v2"));
    assert_eq!(bench.list(Kind::Pod).len(), 1);
}

#[test]
fn a_standby_that_serves_takes_the_place_of_an_owner_that_is_written_off() {
    let mut bench = Bench::with_nodes(&["a", "b", "c"]);
    bench.apply(&guarded(1, "app:v1"));
    let before = line(&mut bench);
    bench.unplug(&before[0]);
    bench.device(&before[1]).on_duty = true;
    bench.report(&before[1]);
    let serving = bench.device(&before[1]).assignment.clone().unwrap().pods[0].uid;
    bench.wait(400);
    let after = line(&mut bench);
    assert_eq!((after.len(), &after[0]), (2, &before[1]));
    let pods = bench.device(&before[1]).assignment.clone().unwrap().pods;
    assert_eq!((pods.len(), pods[0].uid, pods[0].gated), (1, serving, false));

    bench.device(&before[1]).on_duty = false;
    bench.connect(&before[0]);
    let after = line(&mut bench);
    assert_eq!((after.len(), &after[0]), (2, &before[0]));
}

#[test]
fn a_standby_whose_node_stays_away_is_made_elsewhere() {
    let mut bench = Bench::with_nodes(&["a", "b", "c"]);
    bench.apply(&guarded(1, "app:v1"));
    let before = line(&mut bench);
    bench.unplug(&before[1]);
    bench.wait(100);
    assert_eq!(line(&mut bench), before);
    bench.wait(300);
    let after = line(&mut bench);
    assert!(
        after[0] == before[0] && !before.contains(&after[1]) && !after[1].is_empty(),
        "{after:?}"
    );
}
