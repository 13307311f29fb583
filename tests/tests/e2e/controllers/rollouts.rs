//! Rolling updates under load.

use serde_json::json;
use skerry_tests::manifest::{deployment, pod_spec};
use skerry_tests::{Cluster, Load, ensure, eventually, http, program, run};

use crate::clients::tool;
use crate::support::web::{self, NODE_PORT};

#[test]
fn no_request_fails_during_an_update_its_undo_or_a_stall() {
    let Some(_) = program("kubectl") else { return };
    let cluster = Cluster::start();
    let agents = ["north", "south"].map(|name| cluster.add_agent(name));
    let kubectl = |line: &str| run(tool(&cluster, "kubectl").unwrap().args(line.split(' ')), "");
    web::deploy(&cluster, 4);
    let release = |version: &str, image: &str| {
        let mut server = web::server();
        server["image"] = image.into();
        server["env"] = json!([{ "name": "VERSION", "value": version }]);
        server["readinessProbe"] =
            json!({ "tcpSocket": { "port": 80 }, "periodSeconds": 1, "timeoutSeconds": 30 });
        let mut manifest = deployment("web", 4, pod_spec(server));
        manifest["metadata"]["annotations"] = json!({ "kubernetes.io/change-cause": version });
        cluster.apply(manifest);
    };
    let serves = |version: &str| {
        cluster.skerry("rollout status deployment/web").success();
        let pods = cluster.ready_pods("web", 4);
        assert!(
            pods.iter().all(|pod| pod.text("/spec/containers/0/env/0/value") == version),
            "{pods:?}"
        );
        for agent in &agents {
            eventually("the version answers", || {
                let answer = http::get(agent.port(NODE_PORT), "/env+VERSION")?;
                ensure(answer.trim() == version, answer)
            });
        }
    };
    release("one", "toolbox:v1");
    serves("one");

    let loads = agents.each_ref().map(|agent| Load::start(agent.port(NODE_PORT), "/env+VERSION"));
    release("two", "toolbox:v1");
    serves("two");
    cluster.skerry("rollout undo deployment/web").success();
    serves("one");
    kubectl("rollout undo deployment/web").success();
    serves("two");

    release("three", "toolbox:missing");
    let stall = cluster.event("web", "RolloutStalled");
    assert!(stall["message"].as_str().unwrap().contains("toolbox:missing"), "{stall}");
    assert_eq!(cluster.get("deployment web")["status"]["availableReplicas"], 4);
    let history = kubectl("rollout history deployment/web").success();
    assert!(history.contains("5         two\n6         three"), "{history}");
    kubectl("rollout undo deployment/web").success();
    kubectl("rollout restart deployment/web").success();
    kubectl("rollout status deployment/web").success();
    serves("two");

    for load in loads {
        assert_eq!(Vec::from_iter(load.finish().into_keys()), ["one\n", "two\n"]);
    }
}
