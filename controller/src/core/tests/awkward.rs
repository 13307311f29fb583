//! Manifests and histories that could wedge a reconciler or take a service down.

use super::*;

fn available(bench: &mut Bench) -> u32 {
    bench.list(Kind::Deployment)[0]["status"]["availableReplicas"].count()
}

#[test]
fn a_selector_on_the_template_hash_is_refused_and_a_template_needs_no_labels() {
    let mut bench = Bench::with_nodes(&["a"]);
    let plain = deployment(1, "image: 'app:v1'");
    let (code, body) = bench.call(Bench::apply_request(
        &plain.replace("{app: web}", "{app: web, pod-template-hash: abc}"),
    ));
    assert_eq!(
        (code, body["errors"][0]["field"].text()),
        (422, "spec.selector.matchLabels[pod-template-hash]")
    );

    let unlabelled = plain
        .replace("matchLabels: {app: web}", "matchExpressions: [{key: x, operator: DoesNotExist}]");
    bench.apply(&unlabelled.replace("    metadata: {labels: {app: web}}\n", ""));
    assert_eq!((bench.list(Kind::ReplicaSet).len(), available(&mut bench)), (1, 1));
}

#[test]
fn a_broken_swap_takes_only_what_may_be_unavailable_and_an_undo_brings_that_back() {
    for nodes in [&["a"][..], &["a", "b", "c"]] {
        let (mut bench, replicas) = (Bench::with_nodes(nodes), nodes.len() as u32);
        let version = |tag| {
            deployment(
                replicas,
                &format!("image: 'app:{tag}', ports: [{{containerPort: 80, hostPort: 80}}]"),
            ) + "  strategy: {rollingUpdate: {maxSurge: 100%, maxUnavailable: 1}}"
        };
        bench.apply(&version("v1"));
        let (pods, good) = (
            names(&bench.list(Kind::Pod)),
            bench.device("a").assignment.as_ref().unwrap().pods[0].spec,
        );
        bench.devices.values_mut().for_each(|device| device.works_only = Some(good));
        bench.apply(&version("v2"));
        assert_eq!(available(&mut bench), replicas - 1);
        bench.apply(&version("v1"));
        assert_eq!((available(&mut bench), names(&bench.list(Kind::Pod))), (replicas, pods));
    }
}

#[test]
fn a_restart_neither_skips_nor_repeats_min_ready_seconds() {
    let mut bench = Bench::with_nodes(&["a"]);
    bench.apply(&(deployment(2, "image: 'app:v1'") + "  minReadySeconds: 30"));
    for expected in [0, 2] {
        bench = bench.restart();
        bench.connect("a");
        assert_eq!(available(&mut bench), expected);
        bench.wait(30);
        assert_eq!(available(&mut bench), 2);
    }
}

#[test]
fn a_namespace_is_not_collected_for_an_owner_that_it_cannot_have() {
    let mut bench = Bench::with_nodes(&[]);
    let owners = "[{apiVersion: v1, kind: ConfigMap, name: c, uid: u}]";
    bench.apply(&format!(
        "{{apiVersion: v1, kind: Namespace, metadata: {{name: shop, ownerReferences: {owners}}}}}"
    ));
    assert_eq!(names(&bench.list(Kind::Namespace)), ["default", "shop"]);
}
