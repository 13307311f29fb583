//! A pod that means harm. What it must not reach is a file or a listener of the test's own.

use std::fs;
use std::io::ErrorKind;
use std::net::TcpListener;
use std::os::unix::fs::symlink;

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::{Value, json};
use skerry_tests::manifest::{pod, pod_spec};
use skerry_tests::{Cluster, ensure, eventually, found_or_skipped};

use crate::support::files::{self, module, push_bytes};
use crate::support::pods::{answers, ask, ending, launch, mount, once, refuses, server, toolbox};
use crate::support::web;

/// On all that the agent can write to, threads' stacks included. Past it, the agent aborts.
const MEMORY_CAP: u64 = 384 << 20;

#[test]
fn a_pod_reaches_no_file_listener_or_namespace_that_it_was_not_given() {
    let cluster = Cluster::start();
    cluster.push_prebuilt("toolbox");
    // Beside the volume, and within what the agent itself may read.
    let private = cluster.scratch.write("shared/private", "private");
    let agent = cluster.add_agent_with("solo", &["--allow-path", "shared"]);
    let volume = json!({ "name": "v", "hostPath": { "path": cluster.scratch.path("shared/v") } });
    let container = server(8080, json!({ "volumeMounts": [mount("v", "/v")] }));
    launch(&cluster, "hostile", container, json!({ "volumes": [volume] }));
    let hostile = agent.port(8080);

    answers(hostile, "write /v/own x then symlink ../private far then symlink .. up", "");
    for script in [
        "cat /v/../private",
        "cat /v/far",
        "write /v/far x",
        "ls /v/up",
        "link ../private near",
        "rename own ../private",
        &format!("cat {}", private.display()),
    ] {
        refuses(hostile, script);
    }
    assert_eq!(fs::read_to_string(private).unwrap(), "private");

    let listener = TcpListener::bind((agent.address, 0)).unwrap();
    let (ip, port) = (agent.address, listener.local_addr().unwrap().port());
    for host in [ip.to_string(), format!("[::ffff:{ip}]"), ip.to_bits().to_string()] {
        refuses(hostile, &format!("get http://{host}:{port}/"));
        refuses(hostile, &format!("fetch http://{host}:{port}/"));
    }
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);

    cluster
        .apply(json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": "lab" } }));
    let mut other = pod("other", pod_spec(server(8081, json!({}))));
    other["metadata"]["namespace"] = "lab".into();
    cluster.apply(other);
    let address = eventually("the other pod has an address", || {
        let found = cluster.get("pod other -n lab");
        found["status"]["podIP"].as_str().map(str::to_owned).ok_or(found.to_string())
    });
    let visit = format!("get http://{address}/echo%2Bin");
    answers(hostile, &visit, "in\n");
    cluster.apply(json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": { "name": "own", "namespace": "lab" },
        "spec": { "podSelector": {}, "ingress": [{ "from": [{ "podSelector": {} }] }] },
    }));
    eventually("the policy holds", || {
        let outcome = ask(hostile, &visit);
        ensure(outcome.as_ref().is_err_and(|why| why.contains("denied")), outcome)
    });
    refuses(hostile, &format!("fetch http://{address}/"));
}

fn limited(script: &str, image: &str) -> Value {
    let mounts = [mount("disk", "/disk"), mount("memory", "/memory")];
    let resources = json!({ "limits": { "memory": "16Mi" } });
    toolbox(script, json!({ "image": image, "resources": resources, "volumeMounts": mounts }))
}

#[test]
fn a_pod_that_tries_to_exhaust_a_capped_agent_harms_only_itself() {
    let cluster = Cluster::start();
    cluster.push_prebuilt("toolbox");
    cluster.push_prebuilt("sockets");
    // A hundred tables of 8 MiB.
    let tables = [vec![100], [0x70, 0, 0x80, 0x80, 0x40].repeat(100)].concat();
    push_bytes(&cluster, "tables:v1", &module(&tables, &[1, 0, 1], &[]));
    let mut agent = cluster.add_agent_with("solo", &["--memory", "128Mi", "--pod-logs", "disk"]);
    let cap = Rlimit { current: Some(MEMORY_CAP), maximum: Some(MEMORY_CAP) };
    prlimit(Pid::from_raw(agent.process.id().cast_signed()), Resource::Data, cap).unwrap();
    let neighbour = web::start_server(&cluster, &agent, "neighbour", 8080);
    let before = web::instance(neighbour);

    // These two keep at it while the others take their turns.
    let slowly = json!({ "resources": { "limits": { "cpu": "200m" } } });
    launch(&cluster, "logs", toolbox("flood", slowly), json!({}));
    launch(&cluster, "sockets", toolbox("hoard tcp", json!({ "image": "sockets:v1" })), json!({}));
    cluster.log_with("sockets", "refused after 1024");

    const LIMIT: &str = "memory limit";
    let nameless = "resize /memory/a 12000 then hold /memory/a 1 then rm /memory/a \
                    then resize /memory/b 12000";
    let attempts = [
        ("memory", "alloc 1000", LIMIT),
        ("tables", "", LIMIT),
        ("stack", "recurse", "stack exhausted"),
        ("handles", "handles 10000000", "resource table"),
        ("fields", "headers 30000", LIMIT),
        ("methods", "methods 30000", LIMIT),
        ("bodies", "bodies 30000", LIMIT),
        ("files", "write /disk/f x then hold /disk/f 30000", "files open"),
        ("reads", "fill /disk/f 64 then readers f 30000", LIMIT),
        ("writes", "write /disk/f x then writers f 30000", LIMIT),
        ("volume", "fill /memory/f 1000000", "error"),
        ("nameless", nameless, "No space"),
        ("depth", "nest /disk 100 then echo nested then exit 1", "nested"),
        ("random", "random 1000000000", "exceeds limit"),
        ("poll", "poll 100000", "handle limit"),
        ("print", "shout 8000", "check-write"),
    ];
    let mut spec = once();
    spec["volumes"] = json!([
        { "name": "disk", "emptyDir": {} },
        { "name": "memory", "emptyDir": { "medium": "Memory" } },
    ]);
    for (name, script, why) in attempts {
        let image = if script.is_empty() { "tables:v1" } else { "toolbox:v1" };
        launch(&cluster, name, limited(script, image), spec.clone());
        let ended = cluster.pod_that(name, "fails", |pod| {
            assert_eq!(ask(neighbour, "id").unwrap(), before, "during {name}");
            pod.phase() == "Failed"
        });
        let reason = if why == LIMIT { "OOMKilled" } else { "Error" };
        assert_eq!(ending(&ended.container("main")["state"]).0, reason, "{name}");
        let log = cluster.skerry(&format!("logs {name}")).success();
        assert!(log.contains(why), "{name}: {log}");
    }

    eventually("every volume is removed, however deep", || {
        let pods = fs::read_dir(agent.data_dir.join("pods-v1")).unwrap();
        let left = pods.filter(|pod| pod.as_ref().unwrap().path().join("volumes").exists()).count();
        ensure(left == 0, left)
    });
    assert!(cluster.log_with("logs", "line").len() <= 128 << 10);
    let on_disk = files::beneath(&agent.data_dir.join("logs-v1"));
    assert!(on_disk.iter().filter_map(|file| file.metadata().ok()).all(|it| it.len() <= 1 << 20));
    assert_eq!(ask(neighbour, "id").unwrap(), before);
    assert!(agent.process.is_running());
    cluster.wait_for_node("solo", true);
    let events = cluster.skerry("get events -A").success();
    assert!(!events.contains("NodeNotReady") && !events.contains("Evicted"), "{events}");
}

#[test]
fn the_kernel_keeps_the_agent_to_its_own_files() {
    let cluster = Cluster::start();
    cluster.push_prebuilt("toolbox-p1");
    let mut agent = cluster.add_agent_with("solo", &["--pod-logs", "disk"]);
    let findings = agent.local("doctor").success();
    let has_landlock = !findings.contains("has no Landlock");
    if found_or_skipped("Landlock", has_landlock.then(Default::default)).is_none() {
        return;
    }
    assert!(findings.contains("ok       confinement"), "{findings}");
    assert!(agent.local("doctor --unconfined").success().contains("warning  confinement"));

    // The link has the running agent itself try to write outside its directory.
    let elsewhere = cluster.scratch.path("elsewhere");
    fs::create_dir(&elsewhere).and(symlink(&elsewhere, agent.data_dir.join("logs-v1"))).unwrap();
    launch(&cluster, "talker", toolbox("tick 0.1", json!({ "image": "toolbox-p1:v1" })), json!({}));
    agent.process.wait_for_log("Permission denied");
    assert_eq!(fs::read_dir(&elsewhere).unwrap().count(), 0);

    // One that is there at the start is the owner's wish.
    agent.process.restart();
    eventually("the logs go there", || ensure(!files::beneath(&elsewhere).is_empty(), "no file"));
}
