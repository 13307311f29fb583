//! Restart policies, crashes, and the graceful stop.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use serde_json::json;
use skerry_tests::manifest::{node_port_service, pod, pod_spec};
use skerry_tests::{Cluster, PATIENCE, ensure, eventually};

use crate::support::pods::{
    answers, ask, ending, gone, in_phase, launch, mount, once, server, toolbox, waits, warned,
};
use crate::support::web::{self, NODE_PORT};

/// Longer than any test waits, so that whatever ends sooner was not ended by it.
const LONG_GRACE: u64 = 10 * PATIENCE.as_secs();

#[test]
fn each_restart_policy_treats_success_and_failure_in_its_own_way() {
    let (cluster, agent) = web::one_node();
    let policy = |name| json!({ "restartPolicy": name });
    launch(&cluster, "always", server(8080, json!({})), policy("Always"));
    launch(&cluster, "on-failure", server(8081, json!({})), policy("OnFailure"));
    let endings = [
        ("done", "exit 0", "Succeeded", ("Completed", 0)),
        ("failed", "exit 7", "Failed", ("Error", 7)),
        ("trapped", "log before then trap", "Failed", ("Error", 134)),
        ("bottomless", "recurse", "Failed", ("Error", 134)),
    ];
    for (name, script, ..) in endings {
        launch(&cluster, name, toolbox(script, json!({})), once());
    }
    for (name, _, phase, end) in endings {
        let pod = in_phase(&cluster, name, phase);
        assert_eq!((ending(&pod.container("main")["state"]), pod.restarts()), (end, 0), "{name}");
    }
    let log = cluster.skerry("logs trapped").success();
    let (said, frames) = log.split_once("wasm backtrace").expect(&log);
    assert!(said.starts_with("before\n") && said.contains("unreachable"), "{log}");
    assert!(frames.contains("toolbox::crash") && frames.contains("toolbox::main"), "{log}");

    for (name, port, end) in
        [("always", 8080, ("Completed", 0)), ("on-failure", 8081, ("Error", 5))]
    {
        let first = web::instance(agent.port(port));
        ask(agent.port(port), &format!("exit {}", end.1)).unwrap_err();
        let pod = cluster.pod_that(name, "runs again", |pod| pod.restarts() == 1 && pod.is_ready());
        assert_eq!(ending(&pod.container("main")["lastState"]), end);
        assert_ne!(web::instance(agent.port(port)), first);
    }
    ask(agent.port(8081), "exit 0").unwrap_err();
    assert_eq!(in_phase(&cluster, "on-failure", "Succeeded").restarts(), 1);
}

#[test]
fn a_crash_loop_backs_off_and_describe_tells_the_story() {
    let (cluster, _agent) = web::one_node();
    launch(&cluster, "crasher", toolbox("warn no sensor then exit 3", json!({})), json!({}));
    let pod = waits(&cluster, "crasher", "CrashLoopBackOff", "back-off 10s");
    assert_eq!((pod.phase(), pod.is_ready(), pod.restarts()), ("Running", false, 1));
    assert_eq!(ending(&pod.container("main")["lastState"]), ("Error", 3));
    assert!(cluster.skerry("get pods").success().contains("CrashLoopBackOff"));
    assert_eq!(cluster.skerry("logs crasher --previous").success(), "no sensor\n");

    warned(&cluster, "crasher", "BackOff", "restarting failed container main");
    let description = cluster.skerry("describe pod crasher").success();
    let (state, events) = description.split_once("\nEvents:").expect(&description);
    let state = state.split_whitespace().collect::<Vec<_>>().join(" ");
    for fact in ["Last State: Terminated", "Exit Code: 3", "Reason: Error", "Restart Count:"] {
        assert!(state.contains(fact), "{description}");
    }
    let reasons: Vec<_> =
        events.lines().filter_map(|line| line.split_whitespace().nth(1)).collect();
    let story = ["Scheduled", "Pulling", "Pulled", "Created", "Started", "BackOff"];
    assert!(reasons.ends_with(&story), "{description}");

    assert_eq!(waits(&cluster, "crasher", "CrashLoopBackOff", "back-off 20s").restarts(), 2);
}

/// A connection on which a server has been sent all of a request but its last line.
fn open_request(server: SocketAddr) -> TcpStream {
    web::instance(server);
    let mut stream = TcpStream::connect(server).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(b"GET /echo+finished HTTP/1.0\r\n").unwrap();
    // Connections are accepted in order, so after this answer the guest holds the first one.
    web::instance(server);
    stream
}

#[test]
fn a_stop_leaves_the_service_runs_pre_stop_and_waits_for_open_connections() {
    let cluster = Cluster::start();
    cluster.push_prebuilt("toolbox");
    let trace = cluster.scratch.write("host/trace", "");
    let host = trace.parent().unwrap().to_str().unwrap();
    let agent = cluster.add_agent_with("solo", &["--allow-path", host]);
    let start = |name, port, grace: u64, hook| {
        let more =
            json!({ "lifecycle": { "preStop": hook }, "volumeMounts": [mount("host", "/host")] });
        let volumes = json!([{ "name": "host", "hostPath": { "path": host } }]);
        let spec = json!({ "terminationGracePeriodSeconds": grace, "volumes": volumes });
        launch(&cluster, name, server(port, more), spec);
    };
    let by_exec =
        |script: &str| json!({ "exec": { "command": script.split(' ').collect::<Vec<_>>() } });
    let by_http = json!({ "httpGet": { "port": 80, "path": "/append+/host/trace+http" } });
    start("patient", 8080, LONG_GRACE, by_http);
    start("bounded", 8081, 2, by_exec("toolbox append /host/trace exec"));
    start("stuck", 8082, 1, by_exec("toolbox spin"));
    start("lingering", 8083, LONG_GRACE, json!({ "sleep": { "seconds": LONG_GRACE } }));

    let mut open = open_request(agent.port(8080));
    cluster.skerry("delete pod patient --wait=false").success();
    eventually("the listener closes", || ensure(ask(agent.port(8080), "id").is_err(), "answers"));
    assert_eq!(fs::read_to_string(&trace).unwrap(), "http\n");
    assert!(cluster.skerry("get pod patient").success().contains("Terminating"));
    open.write_all(b"\r\n").unwrap();
    let mut answer = String::new();
    open.read_to_string(&mut answer).unwrap();
    assert!(answer.ends_with("\r\n\r\nfinished\n"), "{answer}");
    drop(open);
    gone(&cluster, "patient");
    cluster.event("patient", "Killing");

    let mut open = open_request(agent.port(8081));
    web::instance(agent.port(8082));
    let began = Instant::now();
    cluster.skerry("delete pod bounded stuck --wait=false").success();
    let outcome = open.read(&mut [0]).map_err(|error| error.kind());
    assert!(matches!(outcome, Ok(0) | Err(std::io::ErrorKind::ConnectionReset)), "{outcome:?}");
    assert!(began.elapsed() >= Duration::from_secs(2));
    gone(&cluster, "bounded");
    gone(&cluster, "stuck");
    assert_eq!(fs::read_to_string(&trace).unwrap(), "http\nexec\n");

    cluster.apply(node_port_service("lingering", 80, NODE_PORT));
    answers(agent.port(NODE_PORT), "env POD_NAME", "lingering\n");
    cluster.skerry("delete pod lingering --wait=false").success();
    eventually("it leaves its Service", || ensure(ask(agent.port(NODE_PORT), "id").is_err(), "in"));
    assert_eq!(ask(agent.port(8083), "env POD_NAME").unwrap(), "lingering\n");
    cluster.skerry("delete pod lingering --grace-period 1").success();

    cluster.apply(pod("usual", pod_spec(web::server())));
    assert_eq!(cluster.get("pod usual")["spec"]["terminationGracePeriodSeconds"], 30);
}
