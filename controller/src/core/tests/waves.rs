//! Rollouts in waves, holds, and configuration that rolls.

use super::*;

const NODES: [&str; 4] = ["a", "b", "c", "d"];
const SOAK: u64 = 60;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Shape {
    Daemons,
    Replicas,
    Sites,
}

struct Fleet(Bench, Shape);

impl Fleet {
    /// Each node is a site, and runs one pod of `app:v1`.
    fn start(shape: Shape, notes: &Value) -> Self {
        let mut fleet = Self(Bench::with_nodes(&NODES), shape);
        for node in NODES {
            fleet.0.patch(
                Kind::Node,
                node,
                json!({ "metadata": { "labels": { "topology.kubernetes.io/zone": node } } }),
            );
        }
        fleet.configure("good");
        fleet.apply("v1", notes);
        assert_eq!((fleet.tags().as_str(), fleet.state().as_str()), ("v1 v1 v1 v1", ""));
        fleet
    }

    fn all(notes: Value) -> impl Iterator<Item = Self> {
        [Shape::Daemons, Shape::Replicas, Shape::Sites].into_iter().map(move |shape| {
            eprintln!("{shape:?}");
            Self::start(shape, &notes)
        })
    }

    fn kind(&self) -> Kind {
        if self.1 == Shape::Daemons { Kind::DaemonSet } else { Kind::Deployment }
    }

    fn configure(&mut self, mode: &str) {
        self.0.apply(&json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "settings" }, "data": { "MODE": mode } }).to_string());
    }

    fn apply(&mut self, tag: &str, notes: &Value) {
        let container = json!({
            "name": "main", "image": format!("app:{tag}"), "ports": [{ "containerPort": 80, "hostPort": 80 }],
            "envFrom": [{ "configMapRef": { "name": "settings" } }],
        });
        let labels = json!({ "app": "web" });
        let mut workload = json!({
            "apiVersion": "apps/v1", "kind": self.kind().name(), "metadata": { "name": "web", "annotations": notes },
            "spec": { "selector": { "matchLabels": labels }, "template": { "metadata": { "labels": labels }, "spec": { "containers": [container] } } },
        });
        match self.1 {
            Shape::Daemons => {}
            Shape::Replicas => workload["spec"]["replicas"] = NODES.len().into(),
            Shape::Sites => workload.annotate("skerry.dev/per-site", Some("true".into())),
        }
        self.0.apply(&workload.to_string());
    }

    fn pods(&mut self, show: impl Fn(&Value) -> String) -> String {
        let mut pods = self.0.list(Kind::Pod);
        pods.sort_by_key(|pod| (pod["spec"]["nodeName"].to_string(), show(pod)));
        Vec::from_iter(pods.iter().map(show)).join(" ")
    }

    fn tags(&mut self) -> String {
        self.pods(|pod| pod["spec"]["containers"][0]["image"].text()[4..].to_owned())
    }

    fn updated(&mut self) -> usize {
        let placed = |pod: &Value| match pod["spec"]["nodeName"].is_null() {
            true => String::new(),
            false => pod["spec"]["containers"][0]["image"].to_string(),
        };
        self.pods(placed).matches("v2").count()
    }

    fn workload(&mut self) -> Value {
        self.0.get(self.kind(), "web")
    }

    fn state(&mut self) -> String {
        self.workload()["status"].condition("Waves")["reason"].text().to_owned()
    }

    /// The one node whose pod is not like the others'.
    fn canary(&mut self) -> &'static str {
        let mut spec = |node| self.0.device(node).assignment.as_ref().unwrap().pods[0].spec;
        let specs = NODES.map(&mut spec);
        NODES[specs
            .iter()
            .position(|own| specs.iter().filter(|it| *it == own).count() == 1)
            .unwrap()]
    }

    fn crash(&mut self, node: &str) {
        let device = self.0.device(node);
        device.crashing = Some(device.assignment.as_ref().unwrap().pods[0].spec);
        self.0.report(node);
    }
}

fn waves(list: &str) -> Value {
    json!({ "skerry.dev/waves": list })
}

#[test]
fn each_wave_soaks_before_the_next_also_across_a_restart() {
    let notes = waves("1, 50%");
    for mut fleet in Fleet::all(notes.clone()) {
        fleet.apply("v2", &notes);
        fleet.0.wait(SOAK - 1);
        assert_eq!((fleet.updated(), fleet.state().as_str()), (1, "Soaking"));
        fleet.0.wait(3);
        assert_eq!(fleet.updated(), 2);
        fleet.0 = fleet.0.restart();
        NODES.iter().for_each(|node| fleet.0.connect(node));
        fleet.0.wait(SOAK - 1);
        assert_eq!(fleet.updated(), 2);
        fleet.0.wait(3);
        assert_eq!((fleet.tags().as_str(), fleet.state().as_str()), ("v2 v2 v2 v2", "Soaking"));
        fleet.0.wait(SOAK);
        assert_eq!((fleet.state().as_str(), fleet.0.told("WavesPassed").len()), ("", 1));
    }
}

#[test]
fn a_wave_that_fails_is_undone_until_the_next_version() {
    let notes = waves("1, 50%");
    for mut fleet in Fleet::all(notes.clone()) {
        fleet.apply("v2", &notes);
        let canary = fleet.canary();
        fleet.0.wait(SOAK + 2);
        fleet.crash(canary);
        assert_eq!((fleet.tags().as_str(), fleet.state().as_str()), ("v1 v1 v1 v1", "WaveFailed"));
        fleet.apply("v2", &notes);
        fleet.0.wait(3 * SOAK);
        assert_eq!((fleet.tags().as_str(), fleet.0.told("WaveFailed").len()), ("v1 v1 v1 v1", 1));

        fleet.apply("v1", &notes);
        assert_eq!(fleet.state(), "");
        fleet.0.device(canary).crashing = None;
        fleet.apply("v2", &notes);
        assert_eq!((fleet.updated(), fleet.state().as_str()), (1, "Soaking"));
    }
}

#[test]
fn a_failure_within_the_threshold_holds_up_nobody() {
    let notes = json!({ "skerry.dev/waves": "2", "skerry.dev/wave-max-failures": "1" });
    let mut fleet = Fleet::start(Shape::Daemons, &notes);
    fleet.apply("v2", &notes);
    fleet.crash("a");
    fleet.0.wait(3 * SOAK);
    assert_eq!((fleet.tags().as_str(), fleet.state().as_str()), ("v2 v2 v2 v2", ""));
}

#[test]
fn a_canary_does_not_pass_offline_even_if_nobody_has_noticed() {
    let notes = waves("1");
    for mut fleet in Fleet::all(notes.clone()) {
        fleet.apply("v2", &notes);
        let canary = fleet.canary();
        fleet.0.device(canary).deaf = true;
        fleet.0.wait(3 * SOAK);
        assert_eq!((fleet.updated(), fleet.state().as_str()), (1, "Offline"));
        fleet.0.connect(canary);
        fleet.0.wait(SOAK - 1);
        assert_eq!(fleet.updated(), 1);
        fleet.0.wait(3);
        assert_eq!(fleet.updated(), 4);
    }
}

#[test]
fn a_wave_goes_to_its_label_and_the_next_waits_for_approval() {
    let notes = waves("ring=early, approve");
    for mut fleet in Fleet::all(notes.clone()) {
        fleet.0.patch(Kind::Node, "c", json!({ "metadata": { "labels": { "ring": "early" } } }));
        fleet.apply("v2", &notes);
        fleet.0.wait(700);
        assert_eq!(
            (fleet.tags().as_str(), fleet.state().as_str()),
            ("v1 v1 v2 v1", "AwaitingApproval")
        );
        assert_ne!(fleet.workload()["status"].condition("Progressing")["status"], "False");
        let word = skerry_objects::waves::approval(&fleet.workload()).unwrap();
        for (word, updated) in [("yes", 1), (&word, 4)] {
            fleet.0.patch(
                fleet.kind(),
                "web",
                json!({ "metadata": { "annotations": { "skerry.dev/approved": word } } }),
            );
            assert_eq!(fleet.updated(), updated);
        }
    }
}

#[test]
fn a_held_device_is_staged_and_holds_up_no_other() {
    for mut fleet in Fleet::all(json!({})) {
        fleet.0.device("a").is_held = true;
        fleet.0.report("a");
        fleet.apply("v2", &json!({}));
        fleet.0.wait(700);
        assert!(fleet.tags().ends_with("v2 v2 v2 v2"), "{}", fleet.tags());
        let status = fleet.workload()["status"].clone();
        assert!(
            status.condition("UpdateIncomplete")["message"]
                .text()
                .starts_with("3 updated, 1 staged"),
            "{status}"
        );
        assert_ne!(status.condition("Progressing")["status"], "False");
        fleet.0.device("a").is_held = false;
        fleet.0.report("a");
        assert_eq!(fleet.tags(), "v2 v2 v2 v2");
        assert!(fleet.workload()["status"].condition("UpdateIncomplete").is_null());
    }
}

#[test]
fn a_change_of_configuration_is_a_version() {
    let notes = json!({ "skerry.dev/waves": "1", "skerry.dev/roll-config": "true" });
    for mut fleet in Fleet::all(notes) {
        let modes = |fleet: &mut Fleet| {
            let maps = fleet.0.list(Kind::ConfigMap);
            fleet.pods(|pod| {
                let name = &pod["spec"]["containers"][0]["envFrom"][0]["configMapRef"]["name"];
                maps.iter().find(|it| it["metadata"]["name"] == *name).unwrap()["data"]["MODE"]
                    .text()
                    .to_owned()
            })
        };
        fleet.configure("typo");
        assert_eq!(modes(&mut fleet).matches("typo").count(), 1);
        let canary = fleet.canary();
        fleet.crash(canary);
        assert_eq!(
            (modes(&mut fleet).as_str(), fleet.state().as_str()),
            ("good good good good", "WaveFailed")
        );

        fleet.0.patch(fleet.kind(), "web", json!({ "spec": { "revisionHistoryLimit": 0 } }));
        fleet.configure("new");
        fleet.0.wait(3 * SOAK);
        fleet.0.delete(Kind::ConfigMap, "settings");
        assert_eq!(modes(&mut fleet), "new new new new");
        let copies = |fleet: &mut Fleet| {
            names(&fleet.0.list(Kind::ConfigMap))
                .iter()
                .filter(|it| it.starts_with("settings-"))
                .count()
        };
        assert_eq!(copies(&mut fleet), 1);
        fleet.0.delete(fleet.kind(), "web");
        assert_eq!(copies(&mut fleet), 0);
    }
}

#[test]
fn a_template_that_fits_no_node_takes_nothing_down() {
    for mut fleet in Fleet::all(waves("1")) {
        let nowhere =
            json!({ "spec": { "template": { "spec": { "nodeSelector": { "ring": "typo" } } } } });
        fleet.0.patch(fleet.kind(), "web", nowhere);
        fleet.0.wait(3 * SOAK);
        assert_eq!(fleet.0.spread(), [1; 4]);
        assert_ne!(fleet.state(), "");
    }
}

#[test]
fn a_daemon_that_is_down_beyond_the_wave_does_not_hold_it_up() {
    let mut fleet = Fleet::start(Shape::Daemons, &waves("1"));
    fleet.crash("d");
    fleet.apply("v2", &waves("1"));
    assert_eq!(fleet.tags(), "v2 v1 v1 v1");
}

#[test]
fn neither_an_edited_list_nor_a_pause_lets_a_version_past_its_waves() {
    for mut fleet in Fleet::all(waves("1, 50%, 75%")) {
        fleet.apply("v2", &waves("1, 50%, 75%"));
        fleet.0.wait(SOAK + 2);
        fleet.apply("v2", &waves("1, approve"));
        assert_eq!((fleet.updated(), fleet.state().as_str()), (2, "AwaitingApproval"));
    }
    let mut fleet = Fleet::start(Shape::Replicas, &waves("1"));
    fleet.apply("v2", &waves("1"));
    fleet.0.patch(Kind::Deployment, "web", json!({ "spec": { "paused": true, "replicas": 20 } }));
    assert_eq!((fleet.tags().matches("v2").count(), fleet.tags().matches("v1").count()), (1, 19));
}
