//! The planner, on views that are made from manifests.

mod filters;
mod preemption;
mod properties;
mod scores;

use serde_json::{Value, json};
use skerry_objects::{Kind, manifest};
use skerry_protocol::{Digest, NodeName, PodUid, capability};

use super::outdated::Outdated;
use super::plan::{Plan, plan};
use super::preempt::Allowances;
use super::subject::{Resident, Subject};
use crate::json::{Json, containers};
use crate::pins::Pins;
use crate::store::Key;
use crate::view::{CAPABILITIES, NodeView, View};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

/// The inside of a YAML map, with `REQUIRED` and `PREFERRED` for those long words.
fn yaml(fields: &str) -> Value {
    let fields = fields.replace("REQUIRED", REQUIRED).replace("PREFERRED", PREFERRED);
    manifest::parse_value(format!("{{{fields}}}").as_bytes()).unwrap()
}

fn merge(into: &mut Value, patch: Value) {
    match (into, patch) {
        (Value::Object(into), Value::Object(patch)) => patch
            .into_iter()
            .for_each(|(key, it)| merge(into.entry(key).or_insert(Value::Null), it)),
        (into, patch) => *into = patch,
    }
}

fn cpu(millicores: u32) -> String {
    format!(
        "containers: [{{name: c, image: app, resources: {{requests: {{cpu: {millicores}m}}}}}}]"
    )
}

#[derive(Default)]
struct World {
    view: View,
    objects: u8,
}

impl World {
    /// Nodes of one core: a1 and a2 in zone a, b1 in zone b, and x in none. The namespaces are
    /// `default` and `shop`.
    fn new() -> Self {
        let mut world = Self::default();
        world.put(Key::cluster(Kind::Namespace, "default"), json!({}));
        world.put(Key::cluster(Kind::Namespace, "shop"), yaml("metadata: {labels: {team: red}}"));
        for name in ["a1", "a2", "b1", "x"] {
            world.node(name, "");
        }
        world
    }

    fn put(&mut self, key: Key, mut object: Value) {
        self.objects += 1;
        let uid = PodUid([self.objects; 16]).to_string();
        merge(&mut object, json!({ "metadata": { "uid": uid, "namespace": *key.namespace } }));
        self.view.update(&key, Some(&object), None);
    }

    fn node(&mut self, name: &str, changes: &str) {
        let mut node = json!({
            "metadata": { "labels": { "host": name }, "annotations": { CAPABILITIES: capability::PODS } },
            "spec": { "podCIDR": format!("240.{}.0.0/22", self.objects) },
            "status": {
                "allocatable": { "cpu": "1", "memory": "1Gi", "pods": "110" },
                "conditions": [{ "type": "Ready", "status": "True" }],
            },
        });
        if name.len() > 1 {
            node["metadata"]["labels"]["zone"] = name[..1].into();
            node["metadata"]["labels"]["rack"] = name[1..].into();
        }
        merge(&mut node, yaml(changes));
        self.put(Key::cluster(Kind::Node, name), node);
    }

    /// `title` is `[NAMESPACE/]APP[-SUFFIX]`. With a node, the pod is ready there.
    fn pod(&mut self, title: &str, node: &str, spec: &str, changes: &str) -> Key {
        let (namespace, name) = title.split_once('/').unwrap_or(("default", title));
        let mut pod = json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": { "name": name, "labels": { "app": name.split('-').next() } },
            "spec": { "containers": [{ "name": "c", "image": "app" }] },
        });
        merge(&mut pod["spec"], yaml(spec));
        let (mut pod, mut pins) =
            (skerry_objects::admit(Kind::Pod, pod, None).unwrap().object, Pins::default());
        containers(&pod["spec"])
            .for_each(|it| pins.pin(it, Digest::of(it["image"].text().as_bytes())));
        pins.write(&mut pod);
        if !node.is_empty() {
            pod["spec"]["nodeName"] = node.into();
            pod["status"] = yaml("phase: Running, conditions: [{type: Ready, status: 'True'}]");
            pod["status"]["podIP"] = format!("241.0.0.{}", self.objects).into();
        }
        merge(&mut pod, yaml(changes));
        let key = Key::new(Kind::Pod, namespace, name);
        self.put(key.clone(), pod);
        key
    }

    fn running(&mut self, title: &str, node: &str, spec: &str) {
        self.pod(title, node, spec, "");
    }

    /// A budget is named after the number of pods that it can spare. No volume can be on node `far`.
    fn ask<T>(&self, key: &Key, question: impl FnOnce(&mut Subject, Plan) -> T) -> T {
        let volumes = |name: &NodeName, _: &NodeView| (name.as_str() == "far").then_some("too far");
        let allowed = |budget: &Key| budget.name.parse().unwrap();
        let own = Resident::find(&self.view, key).unwrap();
        let mut subject = Subject::new(&self.view, own, &volumes);
        let plan = plan(&mut subject, &Outdated::default(), &mut Allowances::new(&allowed));
        question(&mut subject, plan)
    }

    /// The nodes that would take a new pod of the app `web`.
    fn fitting(&mut self, spec: &str) -> String {
        let key = self.pod("web", "", spec, "");
        self.ask(&key, |subject, _| {
            let nodes = super::filters::sift(subject, subject.candidates()).unwrap_or_default();
            Vec::from_iter(nodes.iter().map(|it| it.name.as_str())).join(" ")
        })
    }

    /// The node that such a pod is bound to, or why there is none.
    fn outcome(&mut self, spec: &str) -> String {
        let key = self.pod("web", "", spec, "");
        match self.ask(&key, |_, plan| plan) {
            Plan::Bind { node, .. } => node.to_string(),
            Plan::Wait(why) => why,
            other => panic!("{other:?}"),
        }
    }
}

fn nominee(world: &mut World, name: &str, spec: &str, node: &str, reason: &str) -> Key {
    let address = format!("241.0.1.{}", world.objects);
    let status =
        format!("status: {{nominatedNodeName: {node}, podIP: {address}, reason: '{reason}'}}");
    world.pod(name, "", spec, &status)
}

#[test]
fn replicas_and_daemons_share_their_rules() {
    let mut world = World::new();
    let [one, two] = ["a1", "a2"].map(|node| {
        let term = format!("{{matchFields: [{{key: metadata.name, operator: In, values: [{node}]}}]}}");
        let spec = format!(
            "tolerations: [{{operator: Exists}}], affinity: {{nodeAffinity: {{REQUIRED: {{nodeSelectorTerms: [{term}]}}}}}}"
        );
        let key = world.pod(&format!("agent-{node}"), "", &spec, "");
        assert_eq!(world.ask(&key, |subject, _| subject.candidates().count()), 1);
        world.view.pod(&key).unwrap().demands.clone()
    });
    assert!(std::sync::Arc::ptr_eq(&one, &two));
}
