//! Kubernetes' whole control plane, with its rate limits lifted, and nodes that have no kubelet.

use serde_json::{Value, json};
use skerry_tests::{Kubernetes, Process, Scratch, eventually, program, run};

use crate::meter::{millis, until};

const UNLIMITED: &str =
    "--kube-api-qps=100000 --kube-api-burst=100000 --leader-elect=false --secure-port=0";

pub(crate) struct ControlPlane {
    pub processes: Vec<Process>,
    scratch: Scratch,
}

impl ControlPlane {
    pub(crate) fn start(nodes: usize) -> Self {
        let scratch = Scratch::default();
        let mut plane =
            Self { processes: Kubernetes::start(&scratch, true).unwrap().processes, scratch };
        eventually("the API server is ready", || plane.kubectl("get --raw /readyz", &Value::Null));
        // That controller would find the nodes silent.
        for (name, own) in
            [("kube-controller-manager", "--controllers=*,-nodelifecycle"), ("kube-scheduler", "")]
        {
            let arguments = format!("{} {UNLIMITED} {own}", Kubernetes::CONFIG);
            plane.processes.push(plane.scratch.spawn_with(
                name,
                program(name).unwrap(),
                &arguments,
            ));
        }
        for number in 0..nodes {
            let room = json!({ "cpu": "4", "memory": "1Gi", "pods": "110" });
            let status = json!({ "capacity": room, "allocatable": room, "conditions": [{ "type": "Ready", "status": "True" }] });
            let node =
                json!({ "metadata": { "name": format!("node-{number}") }, "status": status });
            plane.kubectl("create --raw /api/v1/nodes -f -", &node).unwrap();
        }
        plane
    }

    fn kubectl(&self, arguments: &str, input: &Value) -> Result<String, String> {
        let mut kubectl = self.scratch.isolate(program("kubectl").unwrap());
        run(kubectl.arg(Kubernetes::CONFIG).args(arguments.split(' ')), input.to_string()).result()
    }

    /// The milliseconds from the answer to its creation until all its pods have a node.
    pub(crate) fn bind(&self, deployment: &Value) -> f64 {
        let (name, count) = (
            deployment["metadata"]["name"].as_str().unwrap(),
            deployment["spec"]["replicas"].as_u64().unwrap(),
        );
        let path = format!(
            "{}?watch=1&labelSelector=app%3D{name}&fieldSelector=spec.nodeName%21%3D",
            crate::api::PODS
        );
        let watch = self.scratch.spawn_with(
            name,
            program("kubectl").unwrap(),
            &format!("{} get --raw {path}", Kubernetes::CONFIG),
        );
        self.kubectl(&format!("create --raw {} -f -", crate::api::DEPLOYMENTS), deployment)
            .unwrap();
        millis(|| {
            until(|| {
                // The log is megabytes.
                std::thread::sleep(std::time::Duration::from_millis(25));
                watch.log().matches(r#"{"type":"ADDED""#).count() as u64 == count
            })
        })
    }
}
