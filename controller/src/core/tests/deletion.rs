//! Finalizers, the three deletion policies, and garbage collection across custom kinds.

use serde_json::{Value, json};
use skerry_objects::Kind;
use skerry_protocol::api::{Method, Request};

use super::{Bench, deployment, names};
use crate::json::{Json, to_bytes};

const HOLD: &str = "example.com/hold";
const BOXES: &str = "/apis/example.com/v1/boxes";

fn delete(bench: &mut Bench, kind: Kind, name: &str, policy: &str) {
    let request =
        Bench::request(Method::Delete, kind, name).with_param("propagationPolicy", policy);
    assert_eq!(bench.call(request).0, 200);
}

fn set_finalizers(bench: &mut Bench, kind: Kind, name: &str, finalizers: &[&str]) {
    bench.patch(kind, name, json!({ "metadata": { "finalizers": finalizers } }));
}

fn counts(bench: &mut Bench) -> [usize; 3] {
    [Kind::Deployment, Kind::ReplicaSet, Kind::Pod].map(|kind| bench.list(kind).len())
}

/// A Deployment on one node, and the name of one of its two pods, which has a finalizer.
fn with_a_held_pod() -> (Bench, String) {
    let mut bench = Bench::with_nodes(&["a"]);
    bench.apply(&deployment(2, "image: 'app:v1'"));
    let pod = names(&bench.list(Kind::Pod)).remove(0);
    set_finalizers(&mut bench, Kind::Pod, &pod, &[HOLD]);
    (bench, pod)
}

#[test]
fn a_finalizer_keeps_the_record_of_a_pod_that_its_device_has_stopped() {
    let (mut bench, pod) = with_a_held_pod();
    assert!(bench.list(Kind::Pod).iter().all(|pod| pod["metadata"]["managedFields"].is_null()));
    bench.delete(Kind::Pod, &pod);
    let mut bench = bench.restart();
    bench.connect("a");
    bench.wait(120);
    let pods = bench.list(Kind::Pod);
    let held = pods.iter().find(|it| it["metadata"]["name"] == *pod).unwrap();
    assert_eq!(
        (held["status"]["phase"].text(), pods.len(), bench.spread()),
        ("Failed", 3, vec![2])
    );
    set_finalizers(&mut bench, Kind::Pod, &pod, &[]);
    assert_eq!(counts(&mut bench), [1, 1, 2]);
}

#[test]
fn losing_its_finalizer_does_not_remove_a_pod_that_may_still_run() {
    let (mut bench, pod) = with_a_held_pod();
    bench.device("a").deaf = true;
    bench.delete(Kind::Pod, &pod);
    set_finalizers(&mut bench, Kind::Pod, &pod, &[]);
    assert!(names(&bench.list(Kind::Pod)).contains(&pod));
}

#[test]
fn a_deleted_node_leaves_only_the_pods_with_finalizers() {
    let (mut bench, pod) = with_a_held_pod();
    bench.delete(Kind::Node, "a");
    let mut placed = bench.list(Kind::Pod);
    placed.retain(|pod| pod["spec"]["nodeName"] == "a");
    assert_eq!(names(&placed), [pod]);
}

#[test]
fn each_policy_treats_dependents_in_its_own_way() {
    for (policy, while_held, at_last) in [
        ("Background", [0, 0, 1], [0, 0, 0]),
        ("Foreground", [1, 1, 1], [0, 0, 0]),
        ("Orphan", [0, 1, 2], [0, 1, 2]),
    ] {
        let (mut bench, pod) = with_a_held_pod();
        delete(&mut bench, Kind::Deployment, "web", policy);
        let mut bench = bench.restart();
        bench.connect("a");
        assert_eq!(counts(&mut bench), while_held, "{policy}");
        set_finalizers(&mut bench, Kind::Pod, &pod, &[]);
        assert_eq!(counts(&mut bench), at_last, "{policy}");
    }
}

fn reference(owner: &Value) -> Value {
    let metadata = &owner["metadata"];
    json!({
        "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": metadata["name"],
        "uid": metadata["uid"], "blockOwnerDeletion": true,
    })
}

fn create(bench: &mut Bench, path: &str, name: &str, owners: &[&Value]) -> Value {
    let owners: Vec<_> = owners.iter().copied().map(reference).collect();
    let object = json!({ "metadata": { "name": name, "ownerReferences": owners } });
    let (code, body) =
        bench.call(Request::new(Method::Post, path).with_body("", to_bytes(&object)));
    assert_eq!(code, 201, "{body}");
    body
}

#[test]
fn owners_in_a_ring_do_not_wait_for_each_other() {
    let (mut bench, path) = (Bench::with_nodes(&[]), Kind::ConfigMap.path(Some("default"), None));
    let first = create(&mut bench, &path, "first", &[]);
    let second = create(&mut bench, &path, "second", &[&first]);
    bench.patch(
        Kind::ConfigMap,
        "first",
        json!({ "metadata": { "ownerReferences": [reference(&second)] } }),
    );
    delete(&mut bench, Kind::ConfigMap, "first", "Foreground");
    assert_eq!(bench.list(Kind::ConfigMap), [Value::Null; 0]);
}

fn definition(kind: &str, plural: &str, scope: &str) -> String {
    format!(
        "---\n{{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {{name: {plural}.example.com}}, \
         spec: {{group: example.com, scope: {scope}, names: {{kind: {kind}, plural: {plural}}}, \
         versions: [{{name: v1, served: true, storage: true, schema: {{openAPIV3Schema: {{type: object}}}}}}]}}}}\n"
    )
}

fn custom_objects(bench: &Bench) -> Vec<String> {
    let keys = bench.core.state.view.objects.keys().filter(|key| key.kind.is_custom());
    keys.map(|key| key.name.to_string()).collect()
}

#[test]
fn custom_objects_own_and_are_owned_across_a_restart() {
    let mut bench = Bench::with_nodes(&[]);
    bench
        .apply(&(definition("Box", "boxes", "Cluster") + &definition("Toy", "toys", "Namespaced")));
    let (toys, maps) = (
        "/apis/example.com/v1/namespaces/default/toys",
        Kind::ConfigMap.path(Some("default"), None),
    );
    let [red, blue] = ["red", "blue"].map(|name| create(&mut bench, BOXES, name, &[]));
    let toy = create(&mut bench, toys, "shared", &[&red, &blue]);
    create(&mut bench, &maps, "manual", &[&toy]);
    let stranger = json!({ "apiVersion": "other.com/v1", "kind": "Box", "metadata": { "name": "x", "uid": "x" } });
    create(&mut bench, &maps, "foreign", &[&stranger]);

    let mut bench = bench.restart();
    assert_eq!(bench.call(Request::new(Method::Delete, format!("{BOXES}/red"))).0, 200);
    assert_eq!(custom_objects(&bench), ["blue", "shared"]);
    bench.delete(Kind::CustomResourceDefinition, "boxes.example.com");
    assert_eq!(custom_objects(&bench), [""; 0]);
    assert_eq!(names(&bench.list(Kind::ConfigMap)), ["foreign"]);
    assert_eq!(names(&bench.list(Kind::CustomResourceDefinition)), ["toys.example.com"]);
}

#[test]
fn a_namespace_waits_for_its_custom_objects_and_their_finalizers() {
    let mut bench = Bench::with_nodes(&[]);
    let toy = |finalizers: &str| {
        format!(
            "{{apiVersion: example.com/v1, kind: Toy, metadata: {{name: top, namespace: shop, finalizers: [{finalizers}]}}}}\n"
        )
    };
    let namespace = "---\n{apiVersion: v1, kind: Namespace, metadata: {name: shop}}\n";
    let all = toy(HOLD) + namespace + &definition("Toy", "toys", "Namespaced");
    let dry_run = Bench::apply_request(&all).with_param("dryRun", "All");
    assert_eq!(bench.call(dry_run).0, 200);
    assert_eq!(bench.core.state.catalog.custom_kinds().count(), 0);

    assert_eq!(bench.apply(&all), ["created"; 3]);
    bench.delete(Kind::Namespace, "shop");
    assert!(names(&bench.list(Kind::Namespace)).contains(&"shop".to_owned()));
    bench.apply(&toy(""));
    assert!(!names(&bench.list(Kind::Namespace)).contains(&"shop".to_owned()));
    assert_eq!(custom_objects(&bench), [""; 0]);
}
