//! Deployments in mid-rollout.

use super::*;

fn sizes(bench: &mut Bench) -> Vec<u32> {
    let mut sets = bench.list(Kind::ReplicaSet);
    sets.sort_by_key(crate::reconcile::deployment::revision);
    sets.iter().map(|set| set["spec"]["replicas"].count()).collect()
}

#[test]
fn scaling_a_paused_rollout_keeps_its_proportions() {
    let mut bench = Bench::with_nodes(&["a"]);
    bench.apply(&deployment(8, "image: 'app:v1'"));
    bench.patch(Kind::Deployment, "web", json!({ "spec": { "minReadySeconds": 10 } }));
    bench.wait(10);
    bench.apply(&deployment(8, "image: 'app:v2'"));
    bench.wait(10);
    bench.patch(Kind::Deployment, "web", json!({ "spec": { "paused": true } }));
    assert_eq!(sizes(&mut bench), [4, 6]);
    bench.patch(Kind::Deployment, "web", json!({ "spec": { "replicas": 16 } }));
    assert_eq!(sizes(&mut bench), [8, 12]);
    bench.patch(Kind::Deployment, "web", json!({ "spec": { "paused": false } }));
    bench.wait(60);
    assert_eq!(sizes(&mut bench), [0, 16]);
}

#[test]
fn a_stalled_rollout_names_its_cause() {
    let mut bench = Bench::with_nodes(&["a"]);
    bench.apply(&deployment(2, "image: 'app:v1'"));
    bench.apply(&deployment(2, "image: 'app:v9'"));
    assert_eq!(sizes(&mut bench), [2, 1]);
    assert!(
        bench.told("RolloutStalled")[0]
            .contains("ErrImagePull: image \"app:v9\" has not been pushed")
    );
}

#[test]
fn a_deployment_that_a_finalizer_holds_still_tells_what_it_has() {
    let mut bench = Bench::with_nodes(&["a"]);
    bench.apply(&deployment(2, "image: 'app:v1'"));
    bench.patch(
        Kind::Deployment,
        "web",
        json!({ "metadata": { "finalizers": ["example.com/hold"] } }),
    );
    bench.delete(Kind::Deployment, "web");
    bench.unplug("a");
    assert!(bench.get(Kind::Deployment, "web")["status"]["readyReplicas"].is_null());
}
