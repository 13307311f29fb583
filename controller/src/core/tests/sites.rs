//! One manifest for every site, and settings by site and by device.

use skerry_objects::SITE;
use skerry_objects::annotations::NODE_VALUES;
use skerry_protocol::pod::Source;

use super::*;

fn label(bench: &mut Bench, node: &str, key: &str, value: Option<&str>) {
    bench.patch(Kind::Node, node, json!({ "metadata": { "labels": { key: value } } }));
}

/// A node's zone is the first letter of its name.
fn join(bench: &mut Bench, name: &str) {
    let labels = format!("{{topology.kubernetes.io/zone: '{}'}}", &name[..1]);
    bench.apply(&format!(
        "{{apiVersion: v1, kind: Node, metadata: {{name: {name}, labels: {labels}}}}}"
    ));
    bench.connect(name);
}

fn fleet(names: &[&str]) -> Bench {
    let mut bench = Bench::with_nodes(&[]);
    names.iter().for_each(|name| join(&mut bench, name));
    bench
}

fn per_site(replicas: u32, image: &str) -> String {
    format!(
        "{{apiVersion: apps/v1, kind: Deployment, \
         metadata: {{name: web, annotations: {{skerry.dev/per-site: 'true'}}}}, \
         spec: {{replicas: {replicas}, selector: {{matchLabels: {{app: web}}}}, \
         template: {{metadata: {{labels: {{app: web}}}}, \
         spec: {{containers: [{{name: main, image: '{image}'}}]}}}}}}}}"
    )
}

/// The site and node of each pod that is not being deleted.
fn placed(bench: &mut Bench) -> Vec<String> {
    let pods = bench.list(Kind::Pod);
    let live = pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
    let mut all = Vec::from_iter(live.map(|pod| {
        format!("{}:{}", pod["metadata"]["labels"][SITE].text(), pod["spec"]["nodeName"].text())
    }));
    all.sort();
    all
}

fn counts(bench: &mut Bench) -> [u32; 3] {
    let status = &bench.get(Kind::Deployment, "web")["status"];
    ["replicas", "updatedReplicas", "availableReplicas"].map(|it| status[it].count())
}

#[test]
fn each_site_gets_its_replicas_of_the_same_bytes_and_keeps_them_to_itself() {
    let mut bench = fleet(&["a1", "a2", "b1"]);
    bench.apply(&per_site(2, "app:v1"));
    assert_eq!(placed(&mut bench), ["a:a1", "a:a2", "b:b1", "b:b1"]);
    bench.tag("app:v1", "v2");
    join(&mut bench, "c1");
    assert_eq!(counts(&mut bench), [6; 3]);
    assert!(bench.list(Kind::Pod).iter().all(|pod| Pins::of(pod).digests().eq([digest("v1")])));

    bench.apply(&per_site(1, "app:v1"));
    bench.apply("{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ports: [{port: 80}]}}");
    bench.unplug("b1");
    bench.wait(60);
    assert_eq!(placed(&mut bench)[1..], ["b:", "b:b1", "c:c1"]);
    let status = bench.get(Kind::Deployment, "web")["status"].clone();
    assert!(status.condition("SitesOffline")["message"].text().contains(": b"), "{status}");
    assert_eq!(counts(&mut bench), [2; 3]);
    bench.device("c1").works_only = Some(digest("none"));
    bench.report("c1");
    let plan = bench.device("c1").site.clone().unwrap().plan;
    assert_eq!(plan.services[0].ports[0].endpoints.len(), 1);

    // The last node of a site moves to another.
    bench.connect("b1");
    label(&mut bench, "c1", "topology.kubernetes.io/zone", Some("b"));
    assert_eq!((placed(&mut bench).len(), bench.list(Kind::Deployment).len()), (2, 3));
    let commits = bench.commits;
    bench.wait(900);
    assert_eq!(bench.commits, commits);
    bench.delete(Kind::Deployment, "web");
    assert_eq!((placed(&mut bench).len(), bench.list(Kind::ReplicaSet).len()), (0, 0));
}

#[test]
fn it_rolls_out_pauses_and_keeps_one_history() {
    let mut bench = fleet(&["a1", "b1"]);
    let images = |bench: &mut Bench| {
        let image = |pod: &Value| pod["spec"]["containers"][0]["image"].text()[4..].to_owned();
        Vec::from_iter(bench.list(Kind::Pod).iter().map(image)).join(" ")
    };
    bench.apply(&per_site(1, "app:v1"));
    bench.patch(Kind::Deployment, "web", json!({ "spec": { "paused": true } }));
    bench.apply(&per_site(1, "app:v2"));
    join(&mut bench, "c1");
    assert_eq!(images(&mut bench), "v1 v1 v1");
    bench.patch(Kind::Deployment, "web", json!({ "spec": { "paused": false } }));
    assert_eq!((images(&mut bench), counts(&mut bench)), ("v2 v2 v2".into(), [3; 3]));

    bench.apply(&per_site(1, "app:v9"));
    bench.wait(601);
    let status = &bench.get(Kind::Deployment, "web")["status"];
    assert_eq!(status.condition("Progressing")["reason"], "ProgressDeadlineExceeded");
    assert_eq!(counts(&mut bench), [6, 3, 3]);
    let is_own = |set: &Value| set["metadata"]["ownerReferences"][0]["name"] == "web";
    assert_eq!(bench.list(Kind::ReplicaSet).into_iter().filter(is_own).count(), 3);
}

#[test]
fn a_label_reaches_only_the_pods_that_use_it_and_a_missing_one_is_named() {
    let mut bench = fleet(&["a1", "b1"]);
    for shop in ["one", "two"] {
        bench.apply(&format!("{{apiVersion: v1, kind: Secret, metadata: {{name: key-{shop}}}, stringData: {{k: {shop}}}}}"));
    }
    label(&mut bench, "a1", "shop", Some("one"));
    bench.apply(
        "{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: till}, spec: {selector: {matchLabels: {app: till}}, \
         template: {metadata: {labels: {app: till}, annotations: {skerry.dev/egress: 'a.example:$(node.labels.shop)'}}, \
         spec: {containers: [{name: main, image: 'app:v1', envFrom: [{secretRef: {name: key-$(node.labels.shop)}}, \
         {configMapRef: {name: $(node.labels.extra), optional: true}}]}]}}}}",
    );
    let sent = |bench: &mut Bench, node| {
        let pods = bench.device(node).assignment.clone().unwrap().pods;
        Vec::from_iter(pods.into_iter().flat_map(|pod| pod.sources).map(|(source, _)| source))
    };
    assert_eq!(
        (sent(&mut bench, "a1"), sent(&mut bench, "b1")),
        (vec![Source::Secret("key-one".into())], vec![])
    );
    assert!(bench.told("FailedScheduling")[0].contains("lack the label shop"));
    assert!(bench.told("InvalidGrant")[0].contains("a.example:one"));

    label(&mut bench, "b1", "shop", Some("two"));
    assert_eq!(sent(&mut bench, "b1"), [Source::Secret("key-two".into())]);
    let received = bench.device("a1").assignments_received;
    label(&mut bench, "a1", "colour", Some("red"));
    assert_eq!(bench.device("a1").assignments_received, received);
    label(&mut bench, "a1", "shop", Some("two"));
    assert_eq!(sent(&mut bench, "a1"), [Source::Secret("key-two".into())]);
    let noted = |pod: &Value| pod.annotation(NODE_VALUES) == Some(r#"{"node.labels.shop":"two"}"#);
    assert!(bench.list(Kind::Pod).iter().all(noted));
    label(&mut bench, "a1", "shop", None);
    assert_eq!((sent(&mut bench, "a1"), bench.told("MissingNodeLabel").len()), (vec![], 1));
}

#[test]
fn a_site_that_repels_the_pods_is_not_waited_for_and_orphans_are_taken_back() {
    let mut bench = fleet(&["a1", "b1"]);
    let taint = json!({ "spec": { "taints": [{ "key": "gateway", "effect": "NoSchedule" }] } });
    bench.patch(Kind::Node, "b1", taint);
    bench.apply(&per_site(1, "app:v1"));
    assert_eq!((placed(&mut bench), counts(&mut bench)), (vec!["a:a1".into()], [1; 3]));

    let pods = bench.list(Kind::Pod);
    bench.patch(Kind::Deployment, "web", json!({ "metadata": { "finalizers": ["orphan"] } }));
    bench.delete(Kind::Deployment, "web");
    bench.apply(&per_site(1, "app:v1"));
    assert_eq!((bench.list(Kind::Pod), bench.list(Kind::Deployment).len()), (pods, 2));
}

#[test]
fn the_label_alone_ties_no_pod_to_a_site_and_a_name_that_cannot_exist_is_reported() {
    let mut bench = fleet(&["a1"]);
    label(&mut bench, "a1", "shop", Some("Oslo"));
    bench.apply(
        "{apiVersion: v1, kind: Pod, metadata: {name: own, labels: {skerry.dev/site: z}}, spec: {containers: \
         [{name: main, image: 'app:v1', envFrom: [{configMapRef: {name: c-$(node.labels.shop), optional: true}}]}]}}",
    );
    assert_eq!(placed(&mut bench), ["z:a1"]);
    assert!(bench.told("InvalidName")[0].contains("c-Oslo"));
}
