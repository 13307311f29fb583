//! The people who change the cluster. They know only its API.

mod others;
mod site;

use serde_json::{Value, json};
use skerry_protocol::Digest;
use skerry_protocol::api::{Method, Request};

use self::others::Others;
pub(crate) use self::others::{CRON, DAEMONS, JOB, NODE_MILLICORES, QUOTA_MILLICORES, STATEFUL};
use self::site::Site;
pub(crate) use self::site::{GUARDED, WAVED};
use crate::device::node_name;
use crate::env::Env;
use crate::host::Host;
use crate::oracle::{Oracle, Promise, SERIAL};

const GOOD_IMAGES: [&str; 3] = ["app:v1", "app:v2", "app:v3"];
/// It is stored, and no device can compile it.
pub(crate) const BROKEN_IMAGE: &str = "app:broken";
/// It is ready for a moment, and then ends.
pub(crate) const CRASHING_IMAGE: &str = "app:crashing";
/// Nobody has pushed it.
const MISSING_IMAGE: &str = "app:missing";
pub(crate) const CONFIG_MAP: &str = "settings";
/// It selects the pods of the first Deployment, and so does the policy.
pub(crate) const SERVICE: &str = "app0";
pub(crate) const POLICY: &str = "inward";
pub(crate) const ZONE: &str = "topology.kubernetes.io/zone";
const DEPLOYMENTS: u16 = 3;
const BARE_PODS: [&str; 2] = ["once", "bare"];

pub(crate) fn digest(image: &str) -> Digest {
    Digest::of(image.as_bytes())
}

pub(crate) fn stored_images() -> impl Iterator<Item = &'static str> {
    GOOD_IMAGES.into_iter().chain([BROKEN_IMAGE, CRASHING_IMAGE])
}

/// A Deployment as its user last wrote it. Only `image` and `replicas` change within a run.
struct Workload {
    name: String,
    image: &'static str,
    replicas: usize,
    max_replicas: usize,
    strategy: Value,
    annotations: Value,
    /// A pod spec that lacks its image.
    spec: Value,
}

pub(crate) struct Users {
    workloads: Vec<Workload>,
    others: Others,
    /// In place of all the other workloads.
    site: Option<Site>,
    nodes: usize,
    writes: u64,
}

fn pod_spec(env: &mut Env) -> Value {
    let mut spec = json!({
        "terminationGracePeriodSeconds": env.pick(&[1, 5, 30]),
        "containers": [{ "name": "app" }],
    });
    if env.chance(40) {
        spec["volumes"] = json!([{ "name": "etc", "configMap": { "name": CONFIG_MAP } }]);
        spec["containers"][0]["volumeMounts"] = json!([{ "name": "etc", "mountPath": "/etc" }]);
    }
    spec
}

fn lease(env: &mut Env) -> Value {
    json!({ "skerry.dev/stop-after-disconnect": env.pick(&["30s", "60s"]) })
}

impl Workload {
    fn new(env: &mut Env, number: u16, nodes: usize) -> Self {
        let rolling = |surge: Value, unavailable: Value| {
            let bounds = json!({ "maxSurge": surge, "maxUnavailable": unavailable });
            json!({ "type": "RollingUpdate", "rollingUpdate": bounds })
        };
        let recreate = json!({ "type": "Recreate" });
        let mut strategies = vec![
            recreate.clone(),
            rolling(json!("25%"), json!("25%")),
            rolling(json!(0), json!(1)),
        ];
        let (mut spec, mut annotations, mut max_replicas) = (pod_spec(env), json!({}), 3);
        if env.chance(30) {
            let port = json!({ "containerPort": 80, "hostPort": 8080 + number });
            spec["containers"][0]["ports"] = json!([port]);
            max_replicas = nodes.min(max_replicas);
        } else {
            // With a host port on every node, this would rightly wait for ever.
            strategies.push(rolling(json!(1), json!(0)));
        }
        if env.chance(30) {
            (strategies, annotations, max_replicas) = (vec![recreate], lease(env), 1);
        } else if env.chance(40) {
            spec["tolerations"] = json!([{
                "key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute",
            }]);
            if let Some(seconds) = env.pick(&[None, Some(0), Some(5), Some(90)]) {
                spec["tolerations"][0]["tolerationSeconds"] = seconds.into();
            }
        }
        Self {
            name: format!("app{number}"),
            image: GOOD_IMAGES[0],
            replicas: env.rng.usize(1..=max_replicas),
            max_replicas,
            strategy: env.pick(&strategies),
            annotations,
            spec,
        }
    }

    fn manifest(&self) -> Value {
        let (labels, mut spec) = (json!({ "app": self.name }), self.spec.clone());
        spec["containers"][0]["image"] = self.image.into();
        let metadata = json!({ "labels": labels, "annotations": self.annotations });
        json!({ "apiVersion": "apps/v1", "kind": "Deployment", "metadata": { "name": self.name }, "spec": {
            "replicas": self.replicas,
            "strategy": self.strategy,
            "selector": { "matchLabels": labels },
            "template": { "metadata": metadata, "spec": spec },
        }})
    }
}

fn collection(plural: &str) -> String {
    let group = match plural {
        "deployments" | "daemonsets" | "statefulsets" => "apis/apps/v1",
        "jobs" | "cronjobs" => "apis/batch/v1",
        "networkpolicies" => "apis/networking.k8s.io/v1",
        _ => "api/v1",
    };
    format!("/{group}/namespaces/default/{plural}")
}

fn apply_request(items: &[Value]) -> Request {
    let body = json!({ "items": items }).to_string();
    Request::new(Method::Post, "/apis/skerry.dev/v1/apply").with_body("", body)
}

impl Users {
    pub(crate) fn new(env: &mut Env, nodes: usize, on_site: bool) -> Self {
        let count = env.rng.u16(1..=DEPLOYMENTS);
        Self {
            workloads: (0..count).map(|n| Workload::new(env, n, nodes)).collect(),
            others: Others::new(env, nodes),
            site: on_site.then(|| Site::new(env, nodes)),
            nodes,
            writes: 0,
        }
    }

    pub(crate) fn set_up(&mut self, env: &mut Env, host: &mut Host) {
        let image = |name| {
            let spec = json!({ "digest": digest(name).to_string(), "size": 8 });
            json!({ "apiVersion": "skerry.dev/v1", "kind": "Image", "metadata": { "name": name }, "spec": spec })
        };
        let spec = json!({ "selector": { "app": SERVICE }, "ports": [{ "port": 80 }] });
        let service = json!({ "apiVersion": "v1", "kind": "Service", "metadata": { "name": SERVICE }, "spec": spec });
        let items: Vec<_> = stored_images().map(image).chain([service]).collect();
        host.request(apply_request(&items), Promise::Accepted);
        self.configure(env, host);
        if let Some(site) = &self.site {
            return site.set_up(env, host);
        }
        self.others.set_up(env, host);
        (0..self.workloads.len()).for_each(|at| self.deploy(env, host, at));
    }

    pub(crate) fn act(&mut self, env: &mut Env, host: &mut Host, oracle: &mut Oracle) {
        if let Some(site) = &mut self.site {
            return site.act(env, host, oracle);
        } else if env.chance(45) {
            return self.others.act(env, host, oracle);
        }
        let at = env.rng.usize(..self.workloads.len());
        let workload = &mut self.workloads[at];
        match env.rng.u8(..23) {
            0..4 => workload.replicas = env.rng.usize(0..=workload.max_replicas),
            4..9 => workload.image = env.pick(&GOOD_IMAGES),
            9..11 => workload.image = env.pick(&[BROKEN_IMAGE, BROKEN_IMAGE, MISSING_IMAGE]),
            11..13 => return self.configure(env, host),
            13..15 => {
                let name = env.pick(&BARE_PODS);
                delete(env, host, "pods", name);
                return self.create_pod(env, host, name);
            }
            15..18 => {
                let pods = oracle.pod_names();
                if !pods.is_empty() {
                    let name = env.pick(&pods);
                    oracle.user_deletes(&name);
                    delete(env, host, "pods", &name);
                }
                return;
            }
            18..21 => return self.rewire(env, host),
            _ => {
                delete(env, host, "deployments", &workload.name);
                // Otherwise its next change makes it again.
                if env.chance(50) {
                    return;
                }
            }
        }
        self.deploy(env, host, at);
    }

    /// A rollout to an image that cannot run is meant to stall, so these are put right.
    pub(crate) fn repair(&mut self, env: &mut Env, host: &mut Host, oracle: &mut Oracle) {
        if let Some(site) = &mut self.site {
            return site.repair(env, host);
        }
        self.others.repair(env, host);
        oracle.stateful_replicas = self.others.stateful_replicas();
        for at in 0..self.workloads.len() {
            let workload = &mut self.workloads[at];
            if oracle.image_of(&workload.name).is_some_and(|image| !GOOD_IMAGES.contains(&image)) {
                workload.image = env.pick(&GOOD_IMAGES);
                self.deploy(env, host, at);
            }
        }
    }

    fn deploy(&mut self, env: &Env, host: &mut Host, at: usize) {
        let mut manifest = self.workloads[at].manifest();
        let promise = self.stamp(env, "deployments", &mut manifest);
        host.request(apply_request(&[manifest]), promise);
    }

    fn configure(&mut self, env: &Env, host: &mut Host) {
        let data = json!({ "value": self.writes.to_string() });
        let mut manifest = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": CONFIG_MAP }, "data": data });
        let promise = self.stamp(env, "configmaps", &mut manifest);
        host.request(apply_request(&[manifest]), promise);
    }

    /// Moves a node to another site, or puts the policy on or off.
    fn rewire(&mut self, env: &mut Env, host: &mut Host) {
        if env.chance(60) {
            let node = node_name(env.rng.usize(..self.nodes));
            let zone = env.pick(&[None, Some("north"), Some("south")]);
            env.trace("user", format_args!("moves {node} to {zone:?}"));
            let patch = json!({ "metadata": { "labels": { ZONE: zone } } }).to_string();
            let request = Request::new(Method::Patch, format!("/api/v1/nodes/{node}"));
            host.request(
                request.with_body("application/merge-patch+json", patch),
                Promise::Accepted,
            );
        } else if env.chance(70) {
            let pods = json!({ "podSelector": { "matchLabels": { "app": SERVICE } } });
            let spec =
                json!({ "podSelector": pods["podSelector"], "ingress": [{ "from": [pods] }] });
            let mut policy = json!({ "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": { "name": POLICY }, "spec": spec });
            let promise = self.stamp(env, "networkpolicies", &mut policy);
            host.request(apply_request(&[policy]), promise);
        } else {
            delete(env, host, "networkpolicies", POLICY);
        }
    }

    /// It is refused while a pod of that name is Terminating.
    fn create_pod(&mut self, env: &mut Env, host: &mut Host, name: &str) {
        let mut spec = pod_spec(env);
        spec["containers"][0]["image"] = env.pick(&GOOD_IMAGES).into();
        spec["restartPolicy"] = if name == "once" { "Never" } else { "Always" }.into();
        let annotations = if name != "once" && env.chance(40) { lease(env) } else { json!({}) };
        let metadata = json!({ "name": name, "annotations": annotations });
        let mut pod =
            json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec });
        let promise = self.stamp(env, "pods", &mut pod);
        let request = Request::new(Method::Post, collection("pods"));
        host.request(request.with_body("", pod.to_string()), promise);
    }

    /// Numbers the write, so that it can be told from every other.
    fn stamp(&mut self, env: &Env, plural: &str, object: &mut Value) -> Promise {
        self.writes += 1;
        object["metadata"]["annotations"][SERIAL] = self.writes.to_string().into();
        env.trace("user", format_args!("writes {object}"));
        let name = object["metadata"]["name"].as_str().unwrap();
        Promise::Holds(format!("{plural}/default/{name}"), self.writes)
    }
}

fn delete(env: &Env, host: &mut Host, plural: &str, name: &str) {
    env.trace("user", format_args!("deletes {plural}/{name}"));
    let request = Request::new(Method::Delete, format!("{}/{name}", collection(plural)));
    // These come again under the same name, by writes that carry no promise of their own.
    let returns = [DAEMONS, STATEFUL, JOB, CRON].iter().any(|it| name.starts_with(it));
    let gone = Promise::Gone(format!("{plural}/default/{name}"));
    host.request(request, if returns { Promise::Accepted } else { gone });
}
