//! Nodes that go silent, and updates that must not stop what works.

use skerry_protocol::status::Moment;

use super::scheduling::{layout, sized, workload};
use super::*;

pub(super) const V1: &str = "image: 'app:v1'";
pub(super) const V2: &str = "image: 'app:v2'";

/// Past the allowance that nodes have for finding a controller which has just started.
pub(super) fn settled(nodes: &[&str]) -> Bench {
    let mut bench = Bench::with_nodes(nodes);
    bench.wait(60);
    bench
}

/// The node of each pod that is not being deleted, or `-`.
fn placed(bench: &mut Bench) -> String {
    let pods = bench
        .list(Kind::Pod)
        .into_iter()
        .filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
    let mut nodes: Vec<String> =
        pods.map(|pod| pod["spec"]["nodeName"].as_str().unwrap_or("-").to_owned()).collect();
    nodes.sort();
    nodes.concat()
}

fn with_pod_spec(manifest: String, fields: &str) -> String {
    manifest.replace("spec: {containers", &format!("spec: {{{fields}, containers"))
}

fn leased() -> String {
    let annotated =
        "metadata: {labels: {app: web}, annotations: {skerry.dev/stop-after-disconnect: 60s}}";
    deployment(1, V1).replace("metadata: {labels: {app: web}}", annotated)
}

/// How many pods the node is granted.
fn renew(bench: &mut Bench, node: &str) -> usize {
    let peer = bench.device(node).peer.clone();
    bench.core.receive(Input::Message(peer, Up::Renew { asked: Moment(0) }));
    let granted = |output| {
        if let Output::Send(_, Down::Lease { pods, .. }) = output { pods.len() } else { 0 }
    };
    bench.core.finish_turn().unwrap().outputs.into_iter().map(granted).sum()
}

#[test]
fn an_unreachable_pod_is_replaced_and_on_its_return_the_newer_copy_goes() {
    let mut bench = settled(&["a", "b"]);
    bench.apply(&deployment(1, V1));
    let original = names(&bench.list(Kind::Pod));
    bench.unplug("a");
    bench.wait(29);
    assert_eq!(placed(&mut bench), "a");
    bench.wait(1);
    assert_eq!(placed(&mut bench), "ab");

    let mut bench = bench.restart();
    bench.connect("b");
    bench.wait(100);
    assert_eq!(placed(&mut bench), "ab");
    bench.connect("a");
    assert_eq!((names(&bench.list(Kind::Pod)), bench.spread()), (original, vec![1, 0]));
}

#[test]
fn a_replacement_that_found_no_node_never_reaches_the_returning_one() {
    let mut bench = settled(&["a"]);
    bench.apply(&deployment(1, V1));
    bench.unplug("a");
    bench.wait(30);
    assert_eq!(placed(&mut bench), "-a");
    let received = bench.device("a").assignments_received;
    bench.connect("a");
    assert_eq!(
        (bench.list(Kind::Pod).len(), bench.device("a").assignments_received),
        (1, received)
    );
}

#[test]
fn a_toleration_sets_the_wait() {
    for (seconds, after_299, after_300) in [(", tolerationSeconds: 300", "a", "ab"), ("", "a", "a")]
    {
        let mut bench = settled(&["a", "b"]);
        let tolerations = format!(
            "tolerations: [{{key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute{seconds}}}]"
        );
        bench.apply(&with_pod_spec(deployment(1, V1), &tolerations));
        bench.unplug("a");
        bench.wait(299);
        assert_eq!(placed(&mut bench), after_299);
        bench.wait(1);
        assert_eq!(placed(&mut bench), after_300);
    }
}

#[test]
fn nothing_is_replaced_without_a_broker_or_while_most_nodes_are_gone() {
    let mut bench = settled(&["a", "b", "c", "d"]);
    bench.apply(&deployment(4, V1));
    ["a", "b", "c"].into_iter().for_each(|node| bench.unplug(node));
    bench.wait(599);
    assert_eq!(placed(&mut bench), "abcd");
    bench.core.receive(Input::BrokerLost);
    bench.wait(1000);
    bench.core.receive(Input::RollCalled);
    bench.connect("d");
    bench.wait(39);
    assert_eq!(placed(&mut bench), "abcd");
    bench.wait(1);
    assert_eq!(placed(&mut bench), "abcdddd");
}

#[test]
fn a_leased_pod_is_replaced_only_after_lease_grace_and_margin_from_its_last_grant() {
    let mut bench = settled(&["a", "b"]);
    bench.apply(&leased());
    bench.wait(20);
    assert_eq!((renew(&mut bench, "a"), renew(&mut bench, "b")), (1, 0));
    bench.unplug("a");
    // Neither deleting the pod nor deleting its node cuts the wait short.
    let pod = names(&bench.list(Kind::Pod)).remove(0);
    bench.delete(Kind::Pod, &pod);
    bench.delete(Kind::Node, "a");
    bench.wait(99);
    assert_eq!(bench.spread(), [1, 0]);
    bench.wait(1);
    assert_eq!(bench.spread(), [1, 1]);
    bench.connect("a");
    assert_eq!((renew(&mut bench, "a"), bench.spread()), (0, vec![0, 1]));
}

#[test]
fn a_lease_is_waited_out_also_when_its_deployment_is_deleted_and_applied_again() {
    let mut bench = settled(&["a", "b"]);
    bench.apply(&leased());
    bench.unplug("a");
    bench.delete(Kind::Deployment, "web");
    bench.apply(&leased().replace("app:v1", "app:v2"));
    bench.wait(99);
    assert_eq!(bench.spread(), [1, 0]);
    bench.wait(1);
    assert_eq!(bench.spread(), [1, 1]);
}

#[test]
fn a_restarted_controller_counts_a_lease_from_its_own_start() {
    let mut bench = settled(&["a", "b"]);
    bench.apply(&leased());
    bench.unplug("a");
    bench.wait(90);
    let mut bench = bench.restart();
    bench.connect("b");
    bench.wait(99);
    assert_eq!(placed(&mut bench), "a");
    bench.wait(1);
    assert_eq!(placed(&mut bench), "b");
}

#[test]
fn a_node_out_of_service_loses_its_pods_at_once() {
    let mut bench = settled(&["a", "b"]);
    bench.apply(&deployment(2, V1));
    bench.unplug("a");
    bench.patch(Kind::Node, "a", json!({ "spec": { "taints": [{ "key": "node.kubernetes.io/out-of-service", "effect": "NoExecute" }] } }));
    assert_eq!((placed(&mut bench).as_str(), bench.list(Kind::Pod).len()), ("bb", 2));
    bench.connect("a");
    bench.apply(&deployment(3, V1));
    assert_eq!(bench.spread(), [0, 3]);
}

#[test]
fn a_rollout_passes_an_unreachable_pod_and_swaps_it_on_its_return() {
    let mut bench = settled(&["a", "b", "c", "d"]);
    let version =
        |image| deployment(4, &format!("{image}, ports: [{{containerPort: 80, hostPort: 80}}]"));
    bench.apply(&version(V1));
    let stranded = bench.device("a").assignment.as_ref().unwrap().pods[0].uid;
    bench.unplug("a");
    bench.apply(&version(V2));
    assert_eq!(placed(&mut bench), "-abcd");
    assert_eq!(pinned(&mut bench).iter().filter(|it| **it == digest("v1")).count(), 1);

    bench.connect("a");
    assert_eq!(pinned(&mut bench), vec![digest("v2"); 4]);
    assert_eq!(bench.device("a").assignment.as_ref().unwrap().pods[0].replaces, Some(stranded));
}

#[test]
fn an_unreachable_pod_is_retired_once_its_successor_is_ready_elsewhere() {
    let mut bench = settled(&["a", "b"]);
    bench.apply(&deployment(2, V1));
    bench.unplug("a");
    bench.apply(&deployment(2, V2));
    assert_eq!(placed(&mut bench), "bb");
    assert_eq!(
        bench.list(Kind::Deployment)[0]["status"].condition("Progressing")["reason"],
        "NewReplicaSetAvailable"
    );
}

#[test]
fn without_a_surge_the_device_keeps_the_old_pod_for_its_successor() {
    let mut bench = settled(&["a", "b"]);
    let version = |image| {
        deployment(1, image) + "  strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}"
    };
    bench.apply(&version(V1));
    let listed = |bench: &mut Bench| -> Vec<_> {
        bench
            .device("a")
            .assignment
            .as_ref()
            .unwrap()
            .pods
            .iter()
            .map(|pod| (pod.uid, pod.replaces))
            .collect()
    };
    let old = listed(&mut bench);
    bench.apply(&version("image: 'app:v3'"));
    assert_eq!(listed(&mut bench), old);
    bench.tag("app:v3", "v2");
    assert!(matches!(listed(&mut bench)[..], [(_, Some(replaces))] if replaces == old[0].0));
}

#[test]
fn recreate_stops_nothing_until_every_new_pod_is_staged() {
    let mut bench = settled(&["a", "b"]);
    let version = |image| {
        deployment(2, &format!("{image}, ports: [{{containerPort: 80, hostPort: 80}}]"))
            + "  strategy: {type: Recreate}"
    };
    let gates = |bench: &mut Bench| -> Vec<bool> {
        let mut gates: Vec<_> = bench
            .devices
            .values()
            .flat_map(|device| &device.assignment.as_ref().unwrap().pods)
            .map(|pod| pod.gated)
            .collect();
        gates.sort_unstable();
        gates
    };
    bench.apply(&version(V1));
    bench.apply(&version("image: 'app:typo'"));
    assert_eq!(gates(&mut bench), [false, false]);
    bench.device("b").slow = true;
    bench.apply(&version(V2));
    assert_eq!(gates(&mut bench), [false, false, true, true]);

    bench.device("b").slow = false;
    bench.connect("b");
    assert_eq!(
        (gates(&mut bench), pinned(&mut bench)),
        (vec![false, false], vec![digest("v2"); 2])
    );
}

/// One pod of the app `one` for each kind of owner that must not duplicate it.
fn singular() -> [String; 4] {
    let of = |kind, spec: &str| {
        workload("one", 1, &format!("{spec} {}", sized(1))).replace("Deployment", kind)
    };
    let job = of("Job", "restartPolicy: Never,").replace("apps/v1", "batch/v1");
    let claim = "---\n{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, \
                 spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}";
    [
        of("DaemonSet", "nodeSelector: {kubernetes.io/hostname: a},").replace("replicas: 1,", ""),
        of("StatefulSet", ""),
        job.replace("replicas: 1, selector: {matchLabels: {app: one}},", ""),
        of("Deployment", "volumes: [{name: v, persistentVolumeClaim: {claimName: data}}],") + claim,
    ]
}

#[test]
fn a_singular_pod_outlasts_silence_and_taints_and_goes_only_with_its_node() {
    let taint = |key| json!({ "spec": { "taints": [{ "key": key, "effect": "NoExecute" }] } });
    // A daemon belongs to its node, and a claim's next pod waits for its volume.
    for (manifest, afterwards) in singular().iter().zip(["", "one@b", "one@b", "one"]) {
        for by_deletion in [false, true] {
            let mut bench = super::volumes::fleet(&["a", "b"]);
            bench.apply(manifest);
            let original = bench.list(Kind::Pod)[0]["metadata"]["uid"].take();
            bench.unplug("a");
            bench.patch(Kind::Node, "a", taint("heat"));
            bench.wait(120);
            assert_eq!(layout(&mut bench), "one@a", "{manifest}");
            let pod = bench.list(Kind::Pod).remove(0);
            assert!(
                pod["metadata"]["uid"] == original
                    && pod["status"].condition("DisruptionTarget").is_null()
            );

            match by_deletion {
                true => bench.delete(Kind::Node, "a"),
                false => bench.patch(Kind::Node, "a", taint("node.kubernetes.io/out-of-service")),
            }
            bench.wait(30);
            assert_eq!(layout(&mut bench), afterwards, "{manifest}");
        }
    }
}

#[test]
fn a_singular_pod_with_a_lease_is_replaced_when_that_has_run_out() {
    for manifest in &singular()[1..3] {
        let mut bench = settled(&["a", "b"]);
        let annotated = "labels: {app: one}, annotations: {skerry.dev/stop-after-disconnect: 60s}";
        bench.apply(&manifest.replace("labels: {app: one}", annotated));
        bench.unplug("a");
        bench.wait(99);
        assert_eq!(layout(&mut bench), "one@a", "{manifest}");
        bench.wait(30);
        assert_eq!(layout(&mut bench), "one@b", "{manifest}");
    }
}

#[test]
fn a_taint_that_a_singular_pod_missed_takes_effect_on_its_return() {
    let mut bench = settled(&["a", "b"]);
    bench.apply(&singular()[1]);
    bench.unplug("a");
    bench.patch(
        Kind::Node,
        "a",
        json!({ "spec": { "taints": [{ "key": "heat", "effect": "NoExecute" }] } }),
    );
    bench.connect("a");
    assert_eq!((layout(&mut bench).as_str(), bench.spread()), ("one@b", vec![0, 1]));
}
