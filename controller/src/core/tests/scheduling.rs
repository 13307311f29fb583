//! Pods that wait, pods that displace others, and what holds whatever happens.

use std::collections::BTreeMap;

use super::absence::settled;
use super::disruption::{budget, evict};
use super::*;
use crate::work::Work;

pub(super) fn sized(millicores: u32) -> String {
    format!(
        "containers: [{{name: main, image: 'app:v1', resources: {{requests: {{cpu: {millicores}m}}}}}}]"
    )
}

pub(super) fn pod(name: &str, spec: &str) -> String {
    format!(
        "---\n{{apiVersion: v1, kind: Pod, metadata: {{name: {name}, labels: {{app: {name}}}}}, spec: {{{spec}}}}}\n"
    )
}

pub(super) fn workload(name: &str, replicas: u32, spec: &str) -> String {
    format!(
        "---\n{{apiVersion: apps/v1, kind: Deployment, metadata: {{name: {name}}}, spec: {{replicas: {replicas}, \
         selector: {{matchLabels: {{app: {name}}}}}, template: {{metadata: {{labels: {{app: {name}}}}}, spec: {{{spec}}}}}}}}}\n"
    )
}

fn class(name: &str, fields: &str) -> String {
    format!(
        "---\n{{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {{name: {name}}}, {fields}}}\n"
    )
}

fn urgent(name: &str, millicores: u32) -> String {
    class("urgent", "value: 10")
        + &pod(name, &format!("priorityClassName: urgent, {}", sized(millicores)))
}

fn beside(side: &str, app: &str) -> String {
    format!(
        "affinity: {{{side}: {{requiredDuringSchedulingIgnoredDuringExecution: \
         [{{labelSelector: {{matchLabels: {{app: {app}}}}}, topologyKey: kubernetes.io/hostname}}]}}}}"
    )
}

/// Each pod as `APP@NODE`, with `?` for `@` where it is only nominated, and `!` once it is deleted.
pub(super) fn layout(bench: &mut Bench) -> String {
    let describe = |pod: &Value| {
        let place =
            match (pod["spec"]["nodeName"].as_str(), pod["status"]["nominatedNodeName"].as_str()) {
                (Some(node), None) => format!("@{node}"),
                (None, Some(node)) => format!("?{node}"),
                (None, None) => String::new(),
                both => panic!("{both:?}"),
            };
        let end = if pod["metadata"]["deletionTimestamp"].is_null() { "" } else { "!" };
        format!("{}{place}{end}", pod["metadata"]["labels"]["app"].text())
    };
    let mut pods: Vec<_> = bench.list(Kind::Pod).iter().map(describe).collect();
    pods.sort();
    pods.join(" ")
}

fn refusal(bench: &mut Bench, manifest: &str) -> String {
    let (code, body) = bench.call(Bench::apply_request(manifest));
    assert!(code >= 400, "{body}");
    body.to_string()
}

#[test]
fn a_class_gives_a_pod_its_priority() {
    let (mut bench, any) = (Bench::with_nodes(&[]), sized(1));
    bench.apply(&pod("a-before", &any));
    bench.apply(
        &(class("usual", "value: 5, globalDefault: true")
            + &class("polite", "value: 7, preemptionPolicy: Never")
            + &pod("b-default", &any)
            + &pod("c-number", &format!("priority: -3, {any}"))
            + &pod("d-system", &format!("priorityClassName: system-node-critical, {any}"))
            + &workload("e-made", 1, &format!("priorityClassName: polite, {any}"))),
    );
    let rank = |pod: &Value| {
        json!(["priorityClassName", "priority", "preemptionPolicy"].map(|it| &pod["spec"][it]))
    };
    assert_eq!(
        Value::from_iter(bench.list(Kind::Pod).iter().map(rank)),
        json!([
            [null, null, null],
            ["usual", 5, "PreemptLowerPriority"],
            [null, -3, null],
            ["system-node-critical", 2_000_001_000, "PreemptLowerPriority"],
            ["polite", 7, "Never"],
        ])
    );
    assert_eq!(bench.apply(&pod("b-default", &any)), ["unchanged"]);

    let answer = refusal(&mut bench, &class("second", "value: 1, globalDefault: true"));
    assert!(answer.contains("usual is already marked as default"), "{answer}");
    for (name, class, expected, why) in [
        ("f-typo", "typo", json!(["typo", 6, "Never"]), "no PriorityClass with name typo"),
        ("g-other", "usual", json!(["usual", 5, "PreemptLowerPriority"]), "PriorityClass sets 5"),
    ] {
        let manifest = pod(name, &format!("priorityClassName: {class}, priority: 6, {any}"));
        let object = skerry_objects::manifest::parse(manifest.as_bytes()).unwrap().remove(0).value;
        let warning = crate::scheduler::remark(&bench.core.state, Kind::Pod, &object).unwrap();
        assert!(warning.unwrap().message.contains(why));
        bench.apply(&manifest);
        assert_eq!(bench.list(Kind::Pod).last().map(rank), Some(expected));
    }
    let system = Bench::request(Method::Delete, Kind::PriorityClass, "system-cluster-critical");
    assert_eq!(bench.call(system).0, 403);
}

#[test]
fn room_goes_to_the_highest_priority_and_then_to_the_oldest() {
    let mut bench = Bench::with_nodes(&["a"]);
    for (name, priority) in [("holder", 0), ("old", 0), ("new", 0), ("top", 1)] {
        bench.apply(&pod(name, &format!("priority: {priority}, {}", sized(1000))));
        bench.wait(1);
    }
    bench.delete(Kind::Pod, "holder");
    assert_eq!(layout(&mut bench), "new old top@a");
    bench.delete(Kind::Pod, "top");
    assert_eq!(layout(&mut bench), "new old@a");
}

#[test]
fn a_waiting_pod_follows_pods_and_their_labels() {
    let (mut bench, any) = (Bench::with_nodes(&["a"]), sized(1));
    bench.apply(&pod("fan", &format!("{}, {any}", beside("podAffinity", "star"))));
    assert_eq!(layout(&mut bench), "fan");
    bench.apply(&pod("star", &any));
    bench.apply(&pod("foe", &format!("{}, {any}", beside("podAntiAffinity", "star"))));
    assert_eq!(layout(&mut bench), "fan@a foe star@a");
    bench.patch(Kind::Pod, "star", json!({ "metadata": { "labels": { "app": "retired" } } }));
    assert_eq!(layout(&mut bench), "fan@a foe@a retired@a");
}

#[test]
fn replicas_that_keep_apart_on_every_node_can_still_be_updated() {
    let mut bench = Bench::with_nodes(&["a", "b"]);
    let manifest =
        workload("web", 2, &format!("{}, {}", beside("podAntiAffinity", "web"), sized(1)));
    bench.apply(&manifest);
    bench.apply(&manifest.replace("app:v1", "app:v2"));
    assert_eq!(
        (layout(&mut bench), pinned(&mut bench)),
        ("web@a web@b".into(), vec![digest("v2"); 2])
    );
}

#[test]
fn a_victim_runs_until_its_successor_is_staged_and_then_cannot_take_the_room_back() {
    let mut bench = settled(&["a"]);
    bench.apply(&workload("batch", 2, &sized(500)));
    bench.device("a").slow = true;
    bench.apply(&urgent("web", 500).replace("app:v1", "app:late"));
    assert_eq!(layout(&mut bench), "batch@a batch@a web");
    bench.tag("app:late", "v2");
    let mut bench = bench.restart();
    bench.connect("a");
    bench.wait(600);
    assert_eq!(layout(&mut bench), "batch@a batch@a web?a");
    let assigned = &bench.device("a").assignment.as_ref().unwrap().pods;
    assert_eq!(Vec::from_iter(assigned.iter().map(|pod| pod.gated)), [false, false, true]);

    // The device says that it is staged, and is then slow to stop the victim.
    (bench.device("a").slow, bench.device("a").deaf) = (false, true);
    let (peer, status) = (bench.device("a").peer.clone(), bench.device("a").status());
    bench.core.receive(Input::Message(peer, Up::Status(status)));
    bench.run();
    assert_eq!(layout(&mut bench), "batch batch@a batch@a! web?a");
    let marked = |pod: &Value| {
        pod["status"].condition("DisruptionTarget")["reason"] == "PreemptionByScheduler"
    };
    assert_eq!(bench.list(Kind::Pod).into_iter().filter(marked).count(), 1);

    bench.connect("a");
    assert_eq!(layout(&mut bench), "batch batch@a web@a");
    assert_eq!(bench.list(Kind::Pod)[2]["status"].condition("Ready")["status"], "True");
    assert_eq!(bench.told("Preempted"), ["Preempted by pod default/web on node a"]);
}

#[test]
fn a_nomination_ends_when_its_node_will_not_do_or_room_turns_up() {
    let mut bench = settled(&["a", "b"]);
    bench.apply(&(pod("one", &sized(1000)) + &pod("two", &sized(1000))));
    bench.devices.values_mut().for_each(|device| device.slow = true);
    bench.apply(&urgent("web", 500));
    assert_eq!(layout(&mut bench), "one@a two@b web?a");
    bench.unplug("a");
    assert_eq!(layout(&mut bench), "one@a two@b web?b");
    bench.delete(Kind::Node, "b");
    assert_eq!(layout(&mut bench), "one@a web");
    assert!(bench.list(Kind::Pod)[1]["status"]["podIP"].is_null());
    bench.connect("a");
    assert_eq!(layout(&mut bench), "one@a web?a");
    bench.connect("c");
    assert_eq!(layout(&mut bench), "one@a web@c");
    assert_eq!([&bench.spread()[0], &bench.spread()[2]], [&1, &1]);
}

#[test]
fn a_daemon_gets_a_cordoned_node_and_its_larger_version_displaces_only_for_the_difference() {
    let mut bench = settled(&["a"]);
    bench.apply(&workload("batch", 4, &sized(250)));
    bench.patch(Kind::Node, "a", json!({ "spec": { "unschedulable": true } }));
    let daemon = |millicores| {
        let spec = sized(millicores)
            .replace("resources", "ports: [{containerPort: 1, hostPort: 80}], resources");
        let manifest =
            workload("agent", 1, &format!("priorityClassName: system-node-critical, {spec}"));
        manifest.replace("Deployment", "DaemonSet").replace("replicas: 1,", "")
    };
    bench.apply(&daemon(250));
    assert_eq!(layout(&mut bench), "agent@a batch batch@a batch@a batch@a");
    let old = bench.list(Kind::Pod)[0]["metadata"]["uid"].take();
    bench.apply(&daemon(500));
    assert_eq!(layout(&mut bench), "agent@a batch batch batch@a batch@a");
    assert_eq!(
        bench.list(Kind::Pod)[0].annotation(skerry_objects::annotations::REPLACES),
        old.as_str()
    );
}

const NODES: [&str; 4] = ["a", "b", "c", "d"];
const APPS: [&str; 4] = ["low", "apart", "port", "top"];
/// Of the app `low`.
const MIN_AVAILABLE: usize = 2;

fn is_healthy(pod: &&Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_null()
        && pod["status"].condition("Ready")["status"] == "True"
}

/// Returns the answer to an eviction, if that is what it did.
fn disturb(bench: &mut Bench, rng: &mut fastrand::Rng, context: &str) -> Option<u16> {
    let (node, app) = (NODES[rng.usize(..4)], APPS[rng.usize(..4)]);
    let mut spec = |spec: Value| bench.patch(Kind::Node, node, json!({ "spec": spec }));
    match rng.u8(..12) {
        0 => spec(json!({ "unschedulable": rng.u8(..3) == 0 })),
        1 => spec(
            json!({ "taints": (rng.u8(..3) == 0).then(|| [json!({ "key": "k", "effect": "NoExecute" })]) }),
        ),
        2 => bench.unplug(node),
        3 => bench.device(node).deaf = true,
        4..=6 => {
            bench.device(node).slow = rng.u8(..3) == 0;
            bench.connect(node);
        }
        7 => bench.wait(20),
        8 | 9 => bench.patch(Kind::Deployment, app, json!({ "spec": { "replicas": rng.u8(..6) } })),
        _ => {
            let mut pods = bench.list(Kind::Pod);
            pods.retain(|pod| pod["metadata"]["labels"]["app"] == "low" && is_healthy(&pod));
            let code = evict(bench, pods.first()?["metadata"]["name"].text()).0;
            assert_eq!(code, if pods.len() > MIN_AVAILABLE { 201 } else { 429 }, "{context}");
            return Some(code);
        }
    }
    None
}

#[test]
fn whatever_happens_no_node_is_oversubscribed_no_budget_broken_and_no_pod_left_waiting() {
    let (mut answers, mut preemptions) = (BTreeMap::new(), 0);
    for seed in 0..6 {
        let (mut bench, mut rng) = (settled(&NODES), fastrand::Rng::with_seed(seed));
        let port =
            sized(200).replace("resources", "ports: [{containerPort: 1, hostPort: 80}], resources");
        bench.apply(
            &(class("urgent", "value: 10")
                + &budget("low", &format!("minAvailable: {MIN_AVAILABLE}"))
                + &workload("low", 5, &sized(300))
                + &workload(
                    "apart",
                    2,
                    &format!("{}, {}", beside("podAntiAffinity", "top"), sized(100)),
                )
                + &workload("port", 2, &port)
                + &workload("top", 0, &format!("priorityClassName: urgent, {}", sized(600)))),
        );
        for step in 0..60 {
            let context = format!("seed {seed}, step {step}");
            *answers.entry(disturb(&mut bench, &mut rng, &context)).or_insert(0) += 1;
            let (pods, before) = (bench.list(Kind::Pod), layout(&mut bench));
            for node in NODES {
                let here = || pods.iter().filter(|pod| pod["spec"]["nodeName"] == node);
                let count =
                    |app| here().filter(|pod| pod["metadata"]["labels"]["app"] == app).count();
                let cpu = |pod: &Value| {
                    pod["spec"]["containers"][0]["resources"]["requests"]["cpu"].millis()
                };
                assert!(here().filter_map(cpu).sum::<u64>() <= 1000, "{context}: {before}");
                assert!(
                    count("port") <= 1 && count("apart") * count("top") == 0,
                    "{context}: {before}"
                );
            }
            bench.core.state.queue.wake(Work::ScheduleAll);
            bench.run();
            assert_eq!(layout(&mut bench), before, "{context}: a change woke nobody");
        }
        preemptions += bench.told("Preempted").len();
    }
    assert!(answers.len() == 3 && preemptions > 0, "{answers:?} {preemptions}");
}
