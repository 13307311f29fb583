//! A namespace with a quota and a limit range, as `manifests/tenancy.yaml` has it.

use serde_json::json;
use skerry_tests::{Cluster, checkout, ensure, eventually, manifest, run};

#[test]
fn a_team_gets_its_defaults_and_no_more_than_its_share() {
    let cluster = Cluster::start();
    let _agent = cluster.add_agent("solo");
    let team = |command: &str| cluster.skerry(&format!("-n team-red {command}"));
    let apply = |object: String| run(&mut cluster.command("-n team-red apply -f -"), object);
    let example = checkout().join("manifests/tenancy.yaml");
    run(cluster.command("apply --wait -f").arg(example), "").success();

    team("scale deploy greeter --replicas 9").success();
    team("wait deploy/greeter --for jsonpath={.status.readyReplicas}=4 --timeout 2m").success();
    team("rollout status deploy/greeter --timeout 1s").failure(&[
        "exceeded quota: share, requested: limits.memory=16Mi, used: limits.memory=64Mi",
    ]);
    let pods = cluster.list("pods -n team-red");
    assert_eq!(pods.len(), 4);
    assert_eq!(
        pods[0]["spec"]["containers"][0]["resources"]["limits"],
        json!({ "memory": "16Mi" })
    );
    let table = team("get quota").success();
    assert!(table.contains("requests.cpu: 40m/500m") && table.contains("64Mi/64Mi"), "{table}");
    let sheets = team("describe quota,limits").success();
    let words = Vec::from_iter(sheets.split_whitespace()).join(" ");
    assert!(words.contains("cpu 40m 500m") && words.contains("memory - 32Mi 4Mi 16Mi"), "{sheets}");

    cluster.push_prebuilt("toolbox");
    let once = |limit: &str| {
        let mut container = manifest::container("toolbox:v1", &["echo"]);
        container["resources"] = json!({ "limits": { "memory": limit } });
        let mut spec = manifest::pod_spec(container);
        spec["restartPolicy"] = "Never".into();
        manifest::pod("once", spec).to_string()
    };
    apply(once("33Mi")).failure(&["maximum memory usage per Container is 32Mi"]);
    apply(once("8Mi")).failure(&["pods \"once\" is forbidden: exceeded quota"]);
    apply(manifest::node_port_service("greeter", 80, 30080).to_string()).failure(&["nodeports"]);
    cluster.apply(once("33Mi"));

    // What a pod held is free again once it is gone, or has ended.
    team("scale deploy greeter --replicas 1").success();
    eventually("there is room", || apply(once("8Mi")).result());
    eventually("only the greeter counts", || {
        let ended = cluster.get("pod once -n team-red")["status"]["phase"] == "Succeeded";
        let used = cluster.get("quota share -n team-red")["status"]["used"].take();
        ensure(ended && used["limits.memory"] == "16Mi", used)
    });
}
