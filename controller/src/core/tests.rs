use serde_json::{Value, json};
use skerry_objects::Kind;
use skerry_protocol::api::{Method, Request};
use skerry_protocol::parcel::{Form, Want};
use skerry_protocol::{Down, Refusal, Up};

use super::Input;
use super::bench::{Bench, digest};
use crate::images::Pulled;
use crate::json::{Json, to_bytes};
use crate::output::Output;
use crate::pins::Pins;

mod absence;
mod access;
mod admission;
mod autoscaling;
mod awkward;
mod batch;
mod daemons;
mod deletion;
mod disruption;
mod hardening;
mod network;
mod returns;
mod rollouts;
mod scheduling;
mod sites;
mod standbys;
mod stateful;
mod tenancy;
mod trust;
mod volumes;
mod waves;

fn deployment(replicas: u32, container: &str) -> String {
    format!(
        "apiVersion: apps/v1\nkind: Deployment\nmetadata: {{name: web}}\nspec:\n  replicas: {replicas}\n  \
         selector: {{matchLabels: {{app: web}}}}\n  template:\n    metadata: {{labels: {{app: web}}}}\n    \
         spec: {{containers: [{{name: main, {container}}}]}}\n"
    )
}

fn service(name: &str, port: &str) -> String {
    format!(
        "---\n{{apiVersion: v1, kind: Service, metadata: {{name: {name}}}, spec: {{type: NodePort, selector: {{app: web}}, ports: [{{port: 80, {port}}}]}}}}\n"
    )
}

fn names(objects: &[Value]) -> Vec<String> {
    objects.iter().map(|object| object["metadata"]["name"].text().to_owned()).collect()
}

fn readiness(bench: &mut Bench) -> Vec<String> {
    bench
        .list(Kind::Node)
        .iter()
        .map(|node| node["status"].condition("Ready")["status"].text().to_owned())
        .collect()
}

fn pinned(bench: &mut Bench) -> Vec<skerry_protocol::Digest> {
    bench
        .list(Kind::Pod)
        .iter()
        .flat_map(|pod| Pins::of(pod).digests().collect::<Vec<_>>())
        .collect()
}

#[test]
fn one_commit_takes_a_deployment_to_its_devices() {
    let mut bench = Bench::with_nodes(&["a", "b"]);
    bench.devices.values_mut().for_each(|device| device.deaf = true);
    (bench.commits, bench.spilled) = (0, vec![]);
    bench.apply(&deployment(4, "image: 'app:v1'"));
    assert_eq!(bench.commits, 1);
    assert!(
        matches!(
            bench.spilled[..],
            [Output::Send(_, Down::Assignment(_)), Output::Send(_, Down::Assignment(_))]
        ),
        "{:?}",
        bench.spilled
    );
}

#[test]
fn a_deployment_spreads_scales_rolls_and_is_collected() {
    let mut bench = Bench::with_nodes(&["a", "b", "c"]);
    assert_eq!(bench.apply(&deployment(6, "image: 'app:v1'")), ["created"]);
    assert_eq!(bench.spread(), [2, 2, 2]);
    assert_eq!(bench.apply(&deployment(6, "image: 'app:v1'")), ["unchanged"]);
    assert_eq!(bench.apply(&deployment(3, "image: 'app:v1'")), ["configured"]);
    assert_eq!(bench.spread(), [1, 1, 1]);

    bench.apply(&deployment(3, "image: 'app:v2'"));
    assert_eq!((bench.spread(), pinned(&mut bench)), (vec![1, 1, 1], vec![digest("v2"); 3]));
    let status = bench.list(Kind::Deployment)[0]["status"].clone();
    assert_eq!(
        [&status["availableReplicas"], &status["updatedReplicas"], &status["observedGeneration"]],
        [3, 3, 3]
    );
    assert_eq!(status.condition("Progressing")["reason"], "NewReplicaSetAvailable");

    bench.apply(&deployment(3, "image: 'app:v1'"));
    let mut revisions: Vec<_> =
        bench.list(Kind::ReplicaSet).iter().map(crate::reconcile::deployment::revision).collect();
    revisions.sort_unstable();
    assert_eq!(revisions, [2, 3]);

    bench.delete(Kind::Deployment, "web");
    assert_eq!(
        (bench.list(Kind::ReplicaSet), bench.list(Kind::Pod), bench.spread()),
        (vec![], vec![], vec![0, 0, 0])
    );
}

#[test]
fn an_idle_cluster_writes_and_sends_nothing_even_across_a_restart() {
    let mut bench = Bench::with_nodes(&["a"]);
    bench.apply(&(deployment(2, "image: 'app:v1'") + &service("web", "name: http")));
    let (commits, received) = (bench.commits, bench.device("a").assignments_received);
    bench.wait(600);
    let mut bench = bench.restart();
    bench.connect("a");
    bench.wait(600);
    assert_eq!((bench.commits, bench.device("a").assignments_received), (commits, received));
    assert_eq!(
        bench.device("a").site.as_ref().unwrap().plan.services[0].ports[0].endpoints.len(),
        2
    );
}

#[test]
fn a_tag_resolves_once_for_a_template() {
    let mut bench = Bench::with_nodes(&["a"]);
    bench.apply(&deployment(1, "image: 'app:new'"));
    let waiting =
        bench.list(Kind::Pod)[0]["status"]["containerStatuses"][0]["state"]["waiting"].clone();
    assert_eq!((waiting["reason"].text(), bench.spread()), ("ErrImagePull", vec![0]));
    bench.tag("app:new", "v1");
    bench.tag("app:new", "v2");
    bench.apply(&deployment(3, "image: 'app:new'"));
    assert_eq!((bench.spread(), pinned(&mut bench)), (vec![3], vec![digest("v1"); 3]));
}

#[test]
fn an_image_goes_when_no_name_and_no_revision_needs_it() {
    let mut bench = Bench::with_nodes(&["a"]);
    bench.apply(&deployment(1, "image: 'app:v1'"));
    bench.apply(&deployment(1, "image: 'app:v2'"));
    bench.delete(Kind::Image, "app:v1");
    assert!(!bench.spilled.contains(&Output::RemoveImage(digest("v1"))));
    bench.delete(Kind::Deployment, "web");
    assert!(bench.spilled.contains(&Output::RemoveImage(digest("v1"))));
    assert!(!bench.spilled.contains(&Output::RemoveImage(digest("v2"))));
}

#[test]
fn replicas_share_one_pull_which_backs_off() {
    let mut bench = Bench::with_nodes(&["a"]);
    let pulls = |bench: &mut Bench| -> Vec<_> {
        bench
            .spilled
            .drain(..)
            .filter_map(|output| if let Output::Pull(pull) = output { Some(pull) } else { None })
            .collect()
    };
    bench.apply(&deployment(3, "image: 'depot.example/app:latest'"));
    let [pull] = &pulls(&mut bench)[..] else { panic!("not one pull") };
    bench.core.receive(Input::Pulled(pull.clone(), Err("no route".into())));
    bench.wait(9);
    assert_eq!(pulls(&mut bench), []);
    assert!(bench.list(Kind::Pod)[0]["status"].to_string().contains("no route"));
    bench.wait(1);
    assert_eq!(pulls(&mut bench).len(), 1);
    bench.core.receive(Input::Pulled(
        pull.clone(),
        Ok(Pulled { digest: digest("v3"), size: 8, signer: None }),
    ));
    bench.apply(&deployment(4, "image: 'depot.example/app:latest'"));
    assert_eq!((pinned(&mut bench), pulls(&mut bench)), (vec![digest("v3"); 4], vec![]));
}

#[test]
fn a_broken_image_stalls_with_the_old_pods_serving() {
    let mut bench = Bench::with_nodes(&["a"]);
    bench.apply(&deployment(8, "image: 'app:v1'"));
    bench.apply(&deployment(8, "image: 'nginx:1.14.2'"));
    bench.wait(600);
    let status = bench.list(Kind::Deployment)[0]["status"].clone();
    assert_eq!(
        (status["availableReplicas"].count(), status.condition("Progressing")["reason"].text()),
        (8, "ProgressDeadlineExceeded")
    );
}

#[test]
fn a_pod_with_a_host_port_is_swapped_in_place_unless_that_is_forbidden() {
    let mut bench = Bench::with_nodes(&["a"]);
    let version = |tag| {
        deployment(
            1,
            &format!("image: 'app:{tag}', ports: [{{containerPort: 80, hostPort: 8080}}]"),
        )
    };
    bench.apply(&version("v1"));
    let old = bench.device("a").assignment.as_ref().unwrap().pods[0].uid;
    bench.apply(&version("v2"));
    let replaces: Vec<_> = bench
        .device("a")
        .assignment
        .as_ref()
        .unwrap()
        .pods
        .iter()
        .map(|pod| pod.replaces)
        .collect();
    assert_eq!((replaces, pinned(&mut bench)), (vec![Some(old)], vec![digest("v2")]));

    bench.apply(&(version("v1") + "  strategy: {rollingUpdate: {maxUnavailable: 0}}"));
    assert_eq!((bench.spread(), bench.list(Kind::Pod).len()), (vec![1], 2));
}

#[test]
fn an_unanswered_assignment_is_resent_and_then_costs_readiness_but_no_pod() {
    let mut bench = Bench::with_nodes(&["a"]);
    bench.apply(&deployment(1, "image: 'app:v1'"));
    bench.device("a").deaf = true;
    bench.apply(&deployment(2, "image: 'app:v1'"));
    bench.wait(39);
    assert_eq!(readiness(&mut bench), ["True"]);
    bench.wait(1);
    assert_eq!(readiness(&mut bench), ["Unknown"]);
    assert!(bench.list(Kind::Pod).iter().any(|pod| pod["status"]["phase"] == "Unknown"));

    bench.device("a").deaf = false;
    bench.wait(5);
    assert_eq!((readiness(&mut bench), bench.spread()), (vec!["True".to_owned()], vec![2]));
    assert_eq!(bench.list(Kind::Deployment)[0]["status"]["availableReplicas"], 2);
}

#[test]
fn silence_counts_only_while_there_is_a_broker() {
    let mut bench = Bench::with_nodes(&["a", "b"]).restart();
    bench.core.receive(Input::BrokerLost);
    bench.wait(100);
    bench.core.receive(Input::RollCalled);
    bench.connect("a");
    bench.wait(39);
    assert_eq!(readiness(&mut bench), ["True", "True"]);
    bench.wait(1);
    assert_eq!(readiness(&mut bench), ["True", "Unknown"]);
}

#[test]
fn a_deleted_pod_terminates_until_its_device_has_seen_that() {
    let mut bench = Bench::with_nodes(&["a"]);
    bench.apply(&deployment(1, "image: 'app:v1'"));
    let (name, old_connection) =
        (names(&bench.list(Kind::Pod)).remove(0), bench.device("a").peer.clone());
    bench.core.receive(Input::Closed(old_connection.clone()));
    bench.delete(Kind::Pod, &name);
    bench.wait(100);
    assert!(names(&bench.list(Kind::Pod)).contains(&name));

    bench.connect("a");
    bench.core.receive(Input::Closed(old_connection));
    assert!(!names(&bench.list(Kind::Pod)).contains(&name));
    assert_eq!((readiness(&mut bench), bench.spread()), (vec!["True".to_owned()], vec![1]));
}

#[test]
fn a_clone_is_refused_while_the_first_answers_and_a_rebooted_device_is_not() {
    let mut bench = Bench::with_nodes(&["a"]);
    let clone = bench.peer("a");
    bench.core.receive(Input::Message(clone.clone(), Bench::hello(None, 2)));
    bench.wait(10);
    assert!(bench.spilled.contains(&Output::Send(clone, Down::Refused(Refusal::Cloned))));
    assert!(bench.list(Kind::Event).iter().any(|event| event["reason"] == "ClonedIdentity"));

    bench.device("a").run = 3;
    bench.connect("a");
    bench.wait(5);
    bench.apply(&deployment(1, "image: 'app:v1'"));
    assert_eq!(bench.spread(), [1]);
}

#[test]
fn a_node_reaches_only_what_its_own_pods_need() {
    let mut bench = Bench::with_nodes(&["a", "b"]);
    bench.apply("{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {k: v}}");
    bench.apply(&deployment(1, "image: 'app:v1', envFrom: [{secretRef: {name: s}}]"));
    let secret = bench.device("a").assignment.as_ref().unwrap().pods[0].sources[0].1;
    let mut stolen = bench.device("a").status();
    stolen.pods[0].ready = false;
    for (node, allowed) in [("a", true), ("b", false)] {
        let peer = bench.device(node).peer.clone();
        bench.core.receive(Input::Message(peer.clone(), Up::Fetch { digest: secret, offset: 0 }));
        bench.core.receive(Input::Message(
            peer,
            Up::Want(Want { image: digest("v1"), form: Form::Wasm { base: None } }),
        ));
        let outputs = bench.core.finish_turn().unwrap().outputs;
        assert_eq!(
            outputs.iter().any(|output| matches!(output, Output::Send(_, Down::Chunk { .. }))),
            allowed
        );
        assert_eq!(outputs.iter().any(|output| matches!(output, Output::Offer(..))), allowed);
    }
    let peer = bench.device("b").peer.clone();
    bench.core.receive(Input::Message(
        peer,
        Up::Status(skerry_protocol::status::NodeStatus { sequence: 99, ..stolen }),
    ));
    bench.device("b").deaf = true;
    bench.run();
    assert_eq!(bench.list(Kind::Deployment)[0]["status"]["readyReplicas"], 1);
}

#[test]
fn ownership_follows_labels_and_orphans_are_adopted() {
    let mut bench = Bench::with_nodes(&["a"]);
    bench.apply(&deployment(2, "image: 'app:v1'"));
    let pods = names(&bench.list(Kind::Pod));
    bench.call(
        Bench::request(Method::Delete, Kind::Deployment, "web")
            .with_param("propagationPolicy", "Orphan"),
    );
    bench.apply(&deployment(2, "image: 'app:v1'"));
    assert_eq!(names(&bench.list(Kind::Pod)), pods);

    bench.patch(Kind::Pod, &pods[0], json!({ "metadata": { "labels": { "app": "quarantine" } } }));
    assert_eq!(bench.spread(), [3]);
    bench.delete(Kind::Deployment, "web");
    assert_eq!(names(&bench.list(Kind::Pod)), pods[..1]);
}

#[test]
fn deleting_a_namespace_or_a_node_takes_its_pods() {
    let mut bench = Bench::with_nodes(&["a", "b"]);
    let in_shop =
        deployment(2, "image: 'app:v1'").replace("{name: web}", "{name: web, namespace: shop}");
    bench.apply(&(in_shop + "---\n{apiVersion: v1, kind: Namespace, metadata: {name: shop}}"));
    bench.delete(Kind::Node, "b");
    assert_eq!(bench.spread(), [2, 0]);
    bench.delete(Kind::Namespace, "shop");
    assert_eq!(
        (names(&bench.list(Kind::Namespace)), bench.spread()),
        (vec!["default".to_owned()], vec![0, 0])
    );
}

#[test]
fn a_refused_or_dry_apply_leaves_nothing_and_keeps_no_port() {
    let mut bench = Bench::with_nodes(&[]);
    let (code, body) = bench.call(Bench::apply_request(
        &(service("one", "nodePort: 30001") + &service("two", "nodePort: 30001")),
    ));
    assert_eq!(
        (code, &body["errors"][0]["document"], body["errors"][0]["field"].text()),
        (422, &json!(1), "spec.ports[0].nodePort")
    );
    assert_eq!(
        bench
            .call(
                Bench::apply_request(&service("one", "nodePort: 30001"))
                    .with_param("dryRun", "All")
            )
            .0,
        200
    );
    assert_eq!(bench.list(Kind::Service), [] as [Value; 0]);

    assert_eq!(
        bench.apply(&(service("two", "nodePort: 30001") + &service("auto", "name: a"))),
        ["created"; 2]
    );
    assert_eq!(
        bench.apply(&(service("two", "nodePort: 30001") + &service("auto", "name: a"))),
        ["unchanged"; 2]
    );
    bench.delete(Kind::Service, "two");
    assert_eq!(bench.apply(&service("one", "nodePort: 30001")), ["created"]);
}

#[test]
fn create_update_and_list_keep_kubernetes_rules() {
    let mut bench = Bench::with_nodes(&[]);
    let collection = Kind::ConfigMap.path(Some("default"), None);
    let create = |bench: &mut Bench, metadata| {
        bench.call(
            Request::new(Method::Post, &collection)
                .with_body("", to_bytes(&json!({ "metadata": metadata }))),
        )
    };
    let (code, mut first) = create(&mut bench, json!({ "name": "a" }));
    assert_eq!(
        [
            code,
            create(&mut bench, json!({ "name": "a" })).0,
            create(&mut bench, json!({ "name": "b", "namespace": "x" })).0
        ],
        [201, 409, 400]
    );
    assert_eq!([create(&mut bench, json!({})).0, create(&mut bench, json!(7)).0], [422, 400]);

    first["data"] = json!({ "k": "v" });
    let update = Bench::request(Method::Put, Kind::ConfigMap, "a").with_body("", to_bytes(&first));
    assert_eq!([bench.call(update.clone()).0, bench.call(update).0], [200, 409]);

    for _ in 0..5 {
        create(&mut bench, json!({ "generateName": "gen-", "labels": { "made": "yes" } }));
    }
    let (mut token, mut pages) = (String::new(), vec![]);
    while pages.is_empty() || !token.is_empty() {
        let request = Request::new(Method::Get, &collection)
            .with_param("labelSelector", "made")
            .with_param("limit", 2);
        let page = bench.call(request.with_param("continue", &token)).1;
        token = page["metadata"]["continue"].text().to_owned();
        pages.push(page["items"].items().len());
    }
    assert_eq!(pages, [2, 2, 1]);
}
