//! The Go, Python and JavaScript examples in `workloads/` run unchanged.

use std::net::SocketAddr;

use serde_json::{Value, json};
use skerry_tests::manifest::{config_map, container, pod, pod_spec};
use skerry_tests::{Agent, Cluster, PATIENCE, foreign_guest, http, within};

use crate::support::consumer::Consumer;

/// An interpreter is megabytes of Wasm, which a debug build compiles for minutes on a busy machine.
const COMPILE_PATIENCE: u32 = 8;

/// A cluster with one node, and the guest pushed as `example:v1`.
fn cluster_with(language: &str) -> Option<(Cluster, Agent)> {
    let guest = foreign_guest(language)?;
    let cluster = Cluster::start();
    cluster.push(&guest, "example:v1");
    let agent = cluster.add_agent("solo");
    Some((cluster, agent))
}

fn wait_for_start(cluster: &Cluster, app: &str) {
    within(PATIENCE * COMPILE_PATIENCE, &format!("{app} starts"), || {
        let pod = cluster.pods(app).remove(0);
        let reason = &pod.container("main")["state"]["waiting"]["reason"];
        assert!(reason.is_null() || reason == "ContainerCreating", "{pod:?}");
        skerry_tests::ensure(pod.phase() != "Pending", pod)
    });
}

/// Runs the example with its port 8080 open to the host.
fn serve(cluster: &Cluster, agent: &Agent, env: Value) -> SocketAddr {
    let mut server = container("example:v1", &[]);
    server["ports"] = json!([{ "containerPort": 8080, "hostPort": 8080 }]);
    server["readinessProbe"] = json!({ "tcpSocket": { "port": 8080 }, "periodSeconds": 1 });
    server["env"] = env;
    let mut web = pod("web", pod_spec(server));
    web["metadata"]["annotations"] = json!({ "skerry.dev/publish": "visits" });
    cluster.apply(web);
    wait_for_start(cluster, "web");
    cluster.ready_pods("web", 1);
    agent.port(8080)
}

fn get_json(address: SocketAddr, path: &str) -> Value {
    serde_json::from_str(&http::get(address, path).unwrap()).unwrap()
}

#[test]
fn go_gets_arguments_variables_and_files_and_gives_an_exit_code() {
    let Some((cluster, _agent)) = cluster_with("go") else { return };
    cluster.apply(config_map("texts", json!({ "tide": "high water\nat noon today\n" })));
    for (name, files, phase, code, line) in [
        ("counts", &["/texts/tide"][..], "Succeeded", 0, "Tally\n/texts/tide: 2 lines, 5 words\n"),
        ("missing", &["/texts/absent"], "Failed", 1, "wordcount: open /texts/absent"),
        ("usage", &[], "Failed", 2, "usage: wordcount"),
    ] {
        let mut wordcount = container("example:v1", files);
        wordcount["env"] = json!([{ "name": "TITLE", "value": "Tally" }]);
        wordcount["volumeMounts"] = json!([{ "name": "texts", "mountPath": "/texts" }]);
        let volumes = json!([{ "name": "texts", "configMap": { "name": "texts" } }]);
        cluster.apply(pod(
            name,
            json!({ "containers": [wordcount], "volumes": volumes, "restartPolicy": "Never" }),
        ));
        wait_for_start(&cluster, name);
        let pod = cluster.pod_that(name, "has ended", |pod| pod.phase() == phase);
        assert_eq!(pod.container("main")["state"]["terminated"]["exitCode"], code);
        cluster.log_with(name, line);
    }
}

#[test]
fn python_serves_http_on_ordinary_sockets() {
    let Some((cluster, agent)) = cluster_with("python") else { return };
    let Some(consumer) = Consumer::start(&cluster) else { return };
    let env = json!([{ "name": "GREETING", "value": "God morgen" }, { "name": "TOPIC", "value": "visits" }]);
    let address = serve(&cluster, &agent, env);
    for visit in 1..=2 {
        assert_eq!(
            get_json(address, "/pier"),
            json!({ "greeting": "God morgen", "path": "/pier", "visit": visit })
        );
    }
    cluster.log_with("web", "\"GET /pier HTTP/1.1\" 200");
    assert_eq!(
        consumer.until(r#"{"greeting": "God morgen", "path": "/pier", "visit": 2}"#).len(),
        2
    );
}

#[test]
fn javascript_handles_fetch_events() {
    let Some((cluster, agent)) = cluster_with("js") else { return };
    let address = serve(&cluster, &agent, json!([]));
    let greeting = json!({ "greeting": "Hello from JavaScript, Åse", "path": "/pier" });
    assert_eq!(get_json(address, "/pier?name=%C3%85se"), greeting);
    assert_eq!(http::request(address, "POST", "/", "ahoy").unwrap().body, "AHOY");
    let refusal = http::request(address, "DELETE", "/", "").unwrap();
    assert_eq!((refusal.status, refusal.header("allow")), (405, Some("GET, POST, PUT")));
    cluster.log_with("web", "GET /pier");

    let Some(consumer) = Consumer::start(&cluster) else { return };
    let refusal = http::request(address, "PUT", "/other", "no").unwrap().body;
    assert!(refusal.starts_with("denied: the pod may not publish"), "{refusal}");
    assert_eq!(http::request(address, "PUT", "/visits", "ahoy").unwrap().status, 200);
    assert_eq!(consumer.until("ahoy").len(), 1);
}
