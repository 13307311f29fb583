//! Kubernetes' whole control plane, with its rate limits lifted, and nodes that have no kubelet.

use std::net::SocketAddr;

use serde_json::{Value, json};
use skerry_tests::{Kubernetes, Process, Scratch, eventually, http, program, run};

use crate::api::{DEPLOYMENTS, PODS};
use crate::meter::{millis, rest, until};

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

    /// The milliseconds until all its pods have a node. It asks little, since a watch would cost the server.
    pub(crate) fn bind(&self, deployment: &Value) -> f64 {
        let proxy = SocketAddr::from((self.scratch.new_address(), 8001));
        let arguments =
            format!("{} proxy --address={} --accept-hosts=.*", Kubernetes::CONFIG, proxy.ip());
        let _proxy = self.scratch.spawn_with("proxy", program("kubectl").unwrap(), &arguments);
        eventually("the proxy answers", || http::get(proxy, "/readyz"));
        let get = |path: &str| {
            rest(0.05);
            serde_json::from_str::<Value>(&http::get(proxy, path).unwrap()).unwrap()
        };
        let own = format!("{DEPLOYMENTS}/{}", deployment["metadata"]["name"].as_str().unwrap());
        millis(|| {
            let json = ["Content-Type: application/json"];
            assert_eq!(
                http::request_with(proxy, "POST", DEPLOYMENTS, &json, &deployment.to_string())
                    .unwrap()
                    .status,
                201
            );
            until(|| get(&own)["status"]["replicas"] == deployment["spec"]["replicas"]);
            until(|| {
                get(&format!("{PODS}?fieldSelector=spec.nodeName%3D&limit=1"))["items"] == json!([])
            });
        })
    }
}
