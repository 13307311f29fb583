//! Several containers in a pod, the order in which they start, and what each is given.

use std::collections::BTreeMap;

use serde_json::json;
use skerry_tests::manifest::{config_map, pod};

use crate::support::pods::{
    answers, ask, ending, in_phase, launch, mount, once, refuses, secret, server, toolbox, waits,
    with,
};
use crate::support::web;

#[test]
fn containers_share_localhost_and_volumes_and_start_in_order() {
    let (cluster, agent) = web::one_node();
    let volumes = json!([{ "name": "work", "emptyDir": {} }]);
    let part = |name: &str, script: &str| {
        toolbox(script, json!({ "name": name, "volumeMounts": [mount("work", "/work")] }))
    };
    let front = server(8080, json!({ "volumeMounts": [mount("work", "/shared")] }));
    let containers = [front, part("back", "serve 127.0.0.1:9000")];
    cluster.apply(pod("pair", json!({ "containers": containers, "volumes": volumes })));
    let pair = cluster.ready_pods("pair", 1).remove(0);
    let script = "get http://localhost:9000/write%2B/work/note%2Bahoy then cat /shared/note";
    answers(agent.port(8080), script, "ahoy\n");

    let stranger = web::start_server(&cluster, &agent, "stranger", 8081);
    refuses(stranger, "get http://localhost:9000/");
    refuses(stranger, &format!("get http://{}:9000/", pair.ip()));

    // The sidecar is slow to listen, and the container after it does not try twice.
    let probe =
        json!({ "tcpSocket": { "port": 9000 }, "periodSeconds": 1, "failureThreshold": 99 });
    let sidecar = json!({ "restartPolicy": "Always", "startupProbe": probe });
    let init = [
        part("first", "sleep 0.3 then append /work/order first"),
        with(part("sidecar", "append /work/order sidecar then sleep 0.5 then serve 9000"), sidecar),
        part("second", "get http://localhost:9000/append+/work/order+second"),
    ];
    let main = part("main", "get http://localhost:9000/cat+/work/order");
    let more = with(once(), json!({ "initContainers": init, "volumes": volumes }));
    launch(&cluster, "ordered", main, more);
    let ordered = in_phase(&cluster, "ordered", "Succeeded");
    assert_eq!(cluster.skerry("logs ordered -c main").success(), "first\nsidecar\nsecond\n");
    assert_eq!(ending(&ordered.container("first")["state"]), ("Completed", 0));
    assert!(ordered.container("sidecar")["state"]["terminated"].is_object(), "{ordered:?}");

    let init = |script| json!({ "initContainers": [toolbox(script, json!({ "name": "init" }))] });
    launch(&cluster, "held", toolbox("sleep", json!({})), init("log holding then sleep"));
    launch(&cluster, "foiled", toolbox("sleep", json!({})), with(once(), init("exit 4")));
    cluster.log_with("held -c init", "holding");
    let held = waits(&cluster, "held", "PodInitializing", "");
    assert!(held.phase() == "Pending" && held.condition("Initialized")["status"] == "False");
    let foiled = in_phase(&cluster, "foiled", "Failed");
    assert_eq!(ending(&foiled.container("init")["state"]), ("Error", 4));
    assert!(foiled.container("main")["state"]["waiting"].is_object(), "{foiled:?}");
    let table = cluster.skerry("get pods held foiled").success();
    assert!(table.contains("Init:0/1") && table.contains("Init:Error"), "{table}");
}

#[test]
fn a_container_gets_its_command_and_exactly_the_variables_of_its_manifest() {
    let (cluster, agent) = web::one_node();
    cluster.apply(config_map("site", json!({ "PIER": "north", "TIDE": "low" })));
    cluster.apply(secret("keys", json!({ "WORD": "gannet" })));
    let from = |name: &str, source| json!({ "name": name, "valueFrom": source });
    let field = |name, path: &str| from(name, json!({ "fieldRef": { "fieldPath": path } }));
    let memory = json!({ "resource": "limits.memory", "divisor": "1Mi" });
    let env = json!([
        { "name": "TIDE", "value": "high" },
        from("BERTH", json!({ "configMapKeyRef": { "name": "site", "key": "PIER" } })),
        from("PASSWORD", json!({ "secretKeyRef": { "name": "keys", "key": "WORD" } })),
        from("SPARE", json!({ "configMapKeyRef": { "name": "no", "key": "no", "optional": true } })),
        from("MEMORY", json!({ "resourceFieldRef": memory })),
        field("NAME", "metadata.name"),
        field("SPACE", "metadata.namespace"),
        field("APP", "metadata.labels['app']"),
        field("NODE", "spec.nodeName"),
        field("IP", "status.podIP"),
        { "name": "JOINED", "value": "$(PIER)/$(NAME) $$(NAME) $(LATER)" },
        { "name": "LATER", "value": "80" },
    ]);
    let more = json!({
        "command": ["toolbox", "log", "command", "$(TIDE)"],
        "args": ["args", "two words", "$(UNSET)", "then", "serve", "$(LATER)"],
        "env": env,
        "envFrom": [{ "configMapRef": { "name": "site" } }, { "secretRef": { "name": "keys" }, "prefix": "KEY_" }],
        "resources": { "limits": { "memory": "48Mi" } },
    });
    launch(&cluster, "told", server(8080, more), json!({}));
    let pod = cluster.ready_pods("told", 1).remove(0);

    let log = cluster.log_with("told", "listening");
    assert_eq!(log, "command high args two words $(UNSET)\nlistening on 80\n");
    let printed = ask(agent.port(8080), "env").unwrap();
    let seen: BTreeMap<_, _> = printed.lines().filter_map(|line| line.split_once('=')).collect();
    let expected = BTreeMap::from([
        ("APP", "told"),
        ("BERTH", "north"),
        ("HOSTNAME", "told"),
        ("IP", pod.ip()),
        ("JOINED", "north/told $(NAME) $(LATER)"),
        ("KEY_WORD", "gannet"),
        ("LATER", "80"),
        ("MEMORY", "48"),
        ("NAME", "told"),
        ("NODE", "solo"),
        ("PASSWORD", "gannet"),
        ("PIER", "north"),
        ("SPACE", "default"),
        ("TIDE", "high"),
    ]);
    assert_eq!(seen, expected);
}
