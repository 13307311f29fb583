//! The audit log of both doors, and a real client under a limit.

use std::sync::Arc;

use serde_json::{Value, json};
use skerry_tests::manifest::config_map;
use skerry_tests::{Client, Cluster, program, run};

use crate::clients::tool;
use crate::support::web;

#[test]
fn every_write_is_in_the_audit_log_and_kubectl_past_its_rate_is_only_slowed() {
    let Some(_) = program("kubectl") else { return };
    let mut cluster = Cluster::start_with(Arc::default(), &["--api-rate", "10"]);
    cluster.push_prebuilt("toolbox");
    let agent = cluster.add_agent("solo");
    web::start_server(&cluster, &agent, "web", 8080);
    cluster.skerry("user create ann").success();
    let ann = Client { config: Some(cluster.scratch.path("ann.conf")), ..cluster.clone() };
    let kubectl = |config: &str, arguments: &str, input: &str| {
        let mut command = tool(&cluster, "kubectl").unwrap();
        run(command.env("KUBECONFIG", config).args(arguments.split(' ')), input)
    };
    let admin = |arguments: &str| kubectl("controller/admin.conf", arguments, "");
    admin("create rolebinding ann --clusterrole edit --user ann").success();

    ann.apply(config_map("by-mqtt", json!({ "a": "b" })));
    kubectl("ann.conf", "create configmap by-https", "").success();
    ann.skerry("token create").failure(&["forbidden"]);
    kubectl("ann.conf", "exec web -- toolbox echo hi", "").success();
    admin("delete configmap by-mqtt --as ann --dry-run=server").success();
    let stranger = format!("--server https://{}:6443 --token forged", cluster.broker.ip());
    let stranger = format!("{stranger} --certificate-authority controller/ca.crt");
    kubectl("/dev/null", &format!("{stranger} delete --raw /api/v1/nodes/solo"), "")
        .failure(&["Unauthorized"]);
    let mut forward = cluster.scratch.spawn(
        "forward",
        ann.command(&format!("port-forward web 8081:80 --address {}", agent.address)),
    );
    forward.wait_for_log("Forwarding from");
    web::instance(agent.port(8081));
    cluster.skerry("backup fleet.backup").success();
    ann.skerry("audit").failure(&["cannot list resource \"audit\""]);

    // Each object takes two requests, so this is well past the burst of 100.
    let many = (0..80).map(|name| config_map(&format!("many-{name}"), json!({})));
    let many = json!({ "apiVersion": "v1", "kind": "List", "items": Value::from_iter(many) });
    kubectl("ann.conf", "apply -f -", &many.to_string()).success();

    // Nothing was synced, and nothing that was answered is lost with the process.
    cluster.restart_controller();
    let log = cluster.skerry("audit --since 1h -o json").success();
    let brief = |line: &str| {
        let entry: Value = line.parse().unwrap();
        assert!(entry["version"] == 1 && entry["time"].as_str().unwrap().ends_with('Z'), "{line}");
        let fields = ["user", "asUser", "door", "verb", "resource", "name", "detail"];
        let words = Vec::from_iter(fields.iter().filter_map(|field| entry[field].as_str()));
        let dry = if entry["dryRun"] == true { " dry" } else { "" };
        format!("{} {}{dry}", words.join(" "), entry["code"])
    };
    let mut entries = log.lines().map(brief);
    for expected in [
        "admin mqtt create tokens.skerry.dev 201",
        "admin https create rolebindings.rbac.authorization.k8s.io ann 201",
        "ann mqtt apply configmaps by-mqtt created 200",
        "ann https create configmaps by-https 201",
        "ann mqtt create tokens.skerry.dev 403",
        "ann https create pods/exec web toolbox 200",
        "admin ann https delete configmaps by-mqtt 200 dry",
        " https delete nodes solo 401",
        "ann mqtt create pods/portforward web 80 200",
        "admin mqtt export backup.skerry.dev 200",
    ] {
        assert!(entries.any(|entry| entry == expected), "{expected} is not in its place:\n{log}");
    }
    assert!(entries.map(|entry| entry.ends_with(" 201")).eq([true; 80]), "{log}");

    let table = cluster.skerry("audit --user ann -n default --tail 1").success();
    let words: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().skip(1).collect();
    assert_eq!(words, ["ann", "create", "configmaps", "default", "many-79", "ok"]);
}
