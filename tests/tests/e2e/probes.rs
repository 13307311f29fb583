//! Startup, readiness and liveness probes, each by `httpGet`, `tcpSocket` and `exec`.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};

use serde_json::{Value, json};
use skerry_tests::manifest::{node_port_service, pod};
use skerry_tests::{Agent, Cluster, Pod, ensure, eventually};

use crate::support::pods::{answers, ask, ending, mount, toolbox, warned, with};
use crate::support::web::{self, NODE_PORT};

const MEANS: [&str; 3] = ["http", "tcp", "exec"];

/// A pod whose container `main` is probed. A second container decides what the probe finds.
struct Subject {
    name: &'static str,
    switch: SocketAddr,
    /// The port of the `tcpSocket` probe, as the host reaches it.
    probed_port: SocketAddr,
}

impl Subject {
    /// `probes` puts a probe, which fails at first, into the fields of a container.
    fn each(cluster: &Cluster, agent: &Agent, probes: impl Fn(Value) -> Value) -> Vec<Self> {
        let start = |(name, port): (&'static str, u16)| {
            let action = match name {
                "http" => json!({ "httpGet": { "port": "web", "path": "/cat+/state/good" } }),
                "tcp" => json!({ "tcpSocket": { "port": 7 } }),
                _ => json!({ "exec": { "command": ["toolbox", "cat", "/state/good"] } }),
            };
            let timing = json!({ "periodSeconds": 1, "timeoutSeconds": 60, "failureThreshold": 2 });
            let mounts = json!({ "volumeMounts": [mount("state", "/state")] });
            let ports = json!({ "ports": [{ "name": "web", "containerPort": 8000 }] });
            let main = with(toolbox("serve 8000", ports), probes(with(action, timing)));
            let ports = [(80, port), (7, port + 100)]
                .map(|(own, host)| json!({ "containerPort": own, "hostPort": host }));
            let switch = toolbox("serve 80", json!({ "name": "switch", "ports": ports }));
            let spec = json!({
                "containers": [with(main, mounts.clone()), with(switch, mounts)],
                "volumes": [{ "name": "state", "emptyDir": {} }],
                "terminationGracePeriodSeconds": 1,
            });
            cluster.apply(pod(name, spec));
            Self { name, switch: agent.port(port), probed_port: agent.port(port + 100) }
        };
        MEANS.into_iter().zip(8080..).map(start).collect()
    }

    fn heal(&self) {
        web::instance(self.switch);
        if self.name == "tcp" {
            // This request is never answered: it makes the switch a server on the probed port.
            let mut stream = TcpStream::connect(self.switch).unwrap();
            stream.write_all(b"GET /serve+7 HTTP/1.0\r\n\r\n").unwrap();
        } else {
            ask(self.switch, "write /state/good").unwrap();
        }
    }

    fn spoil(&self) {
        if self.name == "tcp" {
            // The switch starts again as it was at first.
            ask(self.probed_port, "exit 0").unwrap_err();
        } else {
            ask(self.switch, "rm /state/good").unwrap();
        }
    }

    #[track_caller]
    fn until(&self, cluster: &Cluster, what: &str, condition: impl Fn(&Value) -> bool) -> Pod {
        cluster.pod_that(self.name, what, |pod| condition(pod.container("main")))
    }

    /// Waits for the event of a failed probe of this kind.
    #[track_caller]
    fn complains(&self, cluster: &Cluster, kind: &str) {
        let why = match self.name {
            "http" => "HTTP probe failed with statuscode: 500",
            "tcp" => "dial tcp",
            _ => "exited with code 1: error: No such file",
        };
        warned(cluster, self.name, "Unhealthy", &format!("{kind} probe failed: {why}"));
    }
}

#[test]
fn readiness_decides_who_gets_traffic_and_restarts_nothing() {
    let (cluster, agent) = web::one_node();
    let subjects = Subject::each(&cluster, &agent, |probe| json!({ "readinessProbe": probe }));
    cluster.apply(node_port_service("exec", 8000, NODE_PORT));
    let service = agent.port(NODE_PORT);
    for subject in &subjects {
        subject.complains(&cluster, "Readiness");
        assert!(!subject.until(&cluster, "runs", |main| main["started"] == true).is_ready());
    }
    ask(service, "id").unwrap_err();

    subjects.iter().for_each(Subject::heal);
    for subject in &subjects {
        cluster.ready_pods(subject.name, 1);
    }
    answers(service, "ls /state", "good\n");

    subjects.iter().for_each(Subject::spoil);
    for subject in &subjects {
        let pod = subject.until(&cluster, "is not ready", |main| main["ready"] == false);
        assert!(!pod.is_ready() && pod.container("main")["restartCount"] == 0, "{pod:?}");
    }
    eventually("it leaves its Service", || ensure(ask(service, "id").is_err(), "answers"));
}

#[test]
fn liveness_waits_for_startup_and_then_restarts_a_container_that_fails_it() {
    let (cluster, agent) = web::one_node();
    let subjects = Subject::each(&cluster, &agent, |probe| {
        let startup = with(probe.clone(), json!({ "failureThreshold": 1000 }));
        json!({ "startupProbe": startup, "livenessProbe": probe })
    });
    for subject in &subjects {
        subject.complains(&cluster, "Startup");
        // By now the liveness probe would have failed often enough, had it been running.
        eventually("the startup probe keeps failing", || {
            let event = cluster.event(subject.name, "Unhealthy");
            ensure(event["count"].as_u64() >= Some(4), event)
        });
        let pod = cluster.pods(subject.name).remove(0);
        assert!(pod.container("main")["started"] == false && pod.restarts() == 0, "{pod:?}");
        assert!(!pod.is_ready());
    }

    subjects.iter().for_each(Subject::heal);
    for subject in &subjects {
        assert_eq!(cluster.ready_pods(subject.name, 1)[0].restarts(), 0);
    }

    subjects.iter().for_each(Subject::spoil);
    for subject in &subjects {
        subject.complains(&cluster, "Liveness");
        let pod = subject.until(&cluster, "restarts", |main| main["restartCount"] == 1);
        assert_eq!(ending(&pod.container("main")["lastState"]), ("Error", 137));
    }
}

#[test]
fn a_container_that_never_passes_its_startup_probe_is_restarted() {
    let (cluster, agent) = web::one_node();
    for subject in Subject::each(&cluster, &agent, |probe| json!({ "startupProbe": probe })) {
        subject.until(&cluster, "restarts", |main| main["restartCount"].as_u64() >= Some(1));
        let killing = cluster.event(subject.name, "Killing");
        assert_eq!(killing["message"], "Container main failed its startup probe");
    }
}
