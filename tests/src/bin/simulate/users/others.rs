//! The workloads other than Deployments, and what bears on their pods: priority, a quota, a budget,
//! an autoscaler that gets no figures, cordons and evictions.

use serde_json::{Value, json};
use skerry_protocol::api::{Method, Request};

use super::{
    BROKEN_IMAGE, GOOD_IMAGES, MISSING_IMAGE, apply_request, collection, delete, pod_spec,
};
use crate::device::node_name;
use crate::env::Env;
use crate::host::Host;
use crate::oracle::{Oracle, Promise};

pub(crate) const DAEMONS: &str = "daemon";
pub(crate) const STATEFUL: &str = "db";
pub(crate) const JOB: &str = "batch";
pub(crate) const CRON: &str = "tick";
/// Of each simulated node. One pod of the Job nearly fills it, and gives way to the others.
pub(crate) const NODE_MILLICORES: u64 = 4000;
pub(crate) const QUOTA_MILLICORES: u64 = 16_000;

pub(super) struct Others {
    nodes: usize,
    /// As last written. Each run has some of the four.
    workloads: Vec<(&'static str, Value)>,
}

pub(super) fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({ "apiVersion": api_version, "kind": kind, "metadata": { "name": name }, "spec": spec })
}

fn template(env: &mut Env, app: &str, millicores: u64) -> Value {
    let mut spec = pod_spec(env);
    spec["containers"][0]["image"] = GOOD_IMAGES[0].into();
    spec["containers"][0]["resources"] = json!({ "requests": { "cpu": format!("{millicores}m") } });
    match app {
        JOB | CRON => spec["restartPolicy"] = "Never".into(),
        _ => spec["priorityClassName"] = "service".into(),
    }
    json!({ "metadata": { "labels": { "app": app } }, "spec": spec })
}

fn daemon_set(env: &mut Env) -> Value {
    let (mut template, surge) = (template(env, DAEMONS, 100), env.rng.u8(..2));
    if surge == 0 {
        template["spec"]["containers"][0]["ports"] =
            json!([{ "containerPort": 80, "hostPort": 9000 }]);
    }
    object(
        "apps/v1",
        "DaemonSet",
        DAEMONS,
        json!({
            "selector": { "matchLabels": { "app": DAEMONS } },
            "updateStrategy": { "rollingUpdate": { "maxSurge": surge, "maxUnavailable": 1 - surge } },
            "template": template,
        }),
    )
}

fn stateful_set(env: &mut Env) -> Value {
    let mut spec = json!({
        "replicas": env.rng.u8(1..=3),
        "podManagementPolicy": env.pick(&["OrderedReady", "Parallel"]),
        "selector": { "matchLabels": { "app": STATEFUL } },
        "template": template(env, STATEFUL, 1000),
    });
    if env.chance(60) {
        let claim = json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Mi" } } });
        let fate = env.pick(&["Retain", "Delete"]);
        spec["volumeClaimTemplates"] = json!([{ "metadata": { "name": "data" }, "spec": claim }]);
        spec["persistentVolumeClaimRetentionPolicy"] =
            json!({ "whenScaled": fate, "whenDeleted": fate });
    }
    object("apps/v1", "StatefulSet", STATEFUL, spec)
}

fn job(env: &mut Env) -> Value {
    object(
        "batch/v1",
        "Job",
        JOB,
        json!({
            "completions": env.rng.u8(1..=4),
            "parallelism": env.rng.u8(1..=3),
            "completionMode": "Indexed",
            "backoffLimit": 100,
            "template": template(env, JOB, 2500),
        }),
    )
}

fn cron_job(env: &mut Env) -> Value {
    object(
        "batch/v1",
        "CronJob",
        CRON,
        json!({
            "schedule": "* * * * *",
            "concurrencyPolicy": env.pick(&["Allow", "Forbid", "Replace"]),
            "jobTemplate": { "spec": { "backoffLimit": 100, "template": template(env, CRON, 100) } },
        }),
    )
}

pub(super) fn write(env: &Env, host: &mut Host, object: &Value) {
    env.trace("user", format_args!("writes {object}"));
    host.request(apply_request(std::slice::from_ref(object)), Promise::Accepted);
}

fn cordon(env: &Env, host: &mut Host, node: usize, cordoned: bool) {
    let node = node_name(node);
    env.trace("user", format_args!("cordons {node}: {cordoned}"));
    let request = Request::new(Method::Patch, format!("/api/v1/nodes/{node}"));
    let patch = json!({ "spec": { "unschedulable": cordoned } }).to_string();
    host.request(request.with_body("application/merge-patch+json", patch), Promise::Accepted);
}

impl Others {
    pub(super) fn new(env: &mut Env, nodes: usize) -> Self {
        let all = [
            ("daemonsets", daemon_set(env)),
            ("statefulsets", stateful_set(env)),
            ("jobs", job(env)),
            ("cronjobs", cron_job(env)),
        ];
        Self { nodes, workloads: all.into_iter().filter(|_| env.chance(50)).collect() }
    }

    pub(super) fn set_up(&self, env: &Env, host: &mut Host) {
        let class = json!({ "apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": { "name": "service" }, "value": 100 });
        let target = json!({ "apiVersion": "apps/v1", "kind": "StatefulSet", "name": STATEFUL });
        let limits = json!([{ "type": "Container", "defaultRequest": { "cpu": "1m" } }]);
        let rules = [
            class,
            object("v1", "LimitRange", "least", json!({ "limits": limits })),
            object(
                "v1",
                "ResourceQuota",
                "most",
                json!({ "hard": { "requests.cpu": format!("{QUOTA_MILLICORES}m") } }),
            ),
            object(
                "policy/v1",
                "PodDisruptionBudget",
                STATEFUL,
                json!({ "maxUnavailable": 1, "selector": { "matchLabels": { "app": STATEFUL } } }),
            ),
            object(
                "autoscaling/v2",
                "HorizontalPodAutoscaler",
                STATEFUL,
                json!({ "scaleTargetRef": target, "maxReplicas": 3 }),
            ),
        ];
        rules
            .iter()
            .chain(self.workloads.iter().map(|(_, it)| it))
            .for_each(|it| write(env, host, it));
    }

    pub(super) fn act(&mut self, env: &mut Env, host: &mut Host, oracle: &Oracle) {
        if self.workloads.is_empty() || env.chance(10) {
            let (node, cordoned) = (env.rng.usize(..self.nodes), env.chance(50));
            return cordon(env, host, node, cordoned);
        }
        let at = env.rng.usize(..self.workloads.len());
        let (plural, workload) = &mut self.workloads[at];
        let name = workload["metadata"]["name"].as_str().unwrap().to_owned();
        let spec = &mut workload["spec"];
        match (*plural, env.rng.u8(..10)) {
            (_, 0) => delete(env, host, plural, &name),
            (_, 1..3) => {
                let mut pods = oracle.pod_names();
                pods.retain(|pod| pod.starts_with(&name));
                if !pods.is_empty() {
                    evict(env, host, &pods);
                }
                return;
            }
            ("jobs", 3..6) => spec["parallelism"] = env.rng.u8(1..=3).into(),
            ("jobs" | "cronjobs", _) => spec["suspend"] = env.chance(40).into(),
            ("statefulsets", 3..5) => spec["replicas"] = env.rng.u8(0..=3).into(),
            (_, 9) => {
                spec["template"]["spec"]["containers"][0]["image"] =
                    env.pick(&[BROKEN_IMAGE, MISSING_IMAGE]).into()
            }
            _ => spec["template"]["spec"]["containers"][0]["image"] = env.pick(&GOOD_IMAGES).into(),
        }
        write(env, host, workload);
    }

    /// Undoes whatever rightly keeps a fleet from coming to rest.
    pub(super) fn repair(&mut self, env: &mut Env, host: &mut Host) {
        (0..self.nodes).for_each(|node| cordon(env, host, node, false));
        for (plural, workload) in &mut self.workloads {
            let spec = &mut workload["spec"];
            match *plural {
                "jobs" | "cronjobs" => spec["suspend"] = (*plural == "cronjobs").into(),
                _ => {
                    let image = &mut spec["template"]["spec"]["containers"][0]["image"];
                    if GOOD_IMAGES.iter().all(|good| image != good) {
                        *image = env.pick(&GOOD_IMAGES).into();
                    }
                }
            }
            write(env, host, workload);
        }
    }

    pub(super) fn stateful_replicas(&self) -> Option<u64> {
        self.workloads.iter().find_map(|(_, workload)| workload["spec"]["replicas"].as_u64())
    }
}

fn evict(env: &mut Env, host: &mut Host, pods: &[String]) {
    let name = env.pick(pods);
    env.trace("user", format_args!("evicts {name}"));
    let body =
        json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": { "name": name } });
    let request = Request::new(Method::Post, format!("{}/{name}/eviction", collection("pods")));
    host.request(request.with_body("", body.to_string()), Promise::Accepted);
}
