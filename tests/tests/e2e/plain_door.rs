//! Any MQTT client can apply plain YAML or JSON.

use serde_json::{Value, json};
use skerry_tests::manifest::{config_map, pod};
use skerry_tests::{Cluster, ensure, eventually, run};

use crate::support::mqtt::{self, APPLY, RESULT};
use crate::support::web;

const NOTE: &str =
    "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: note\ndata:\n  tide: high\n";

fn apply(cluster: &Cluster, manifest: &str) -> Option<Value> {
    Some(mqtt::apply(
        mqtt::admin("mosquitto_rr", cluster)?,
        &format!("{RESULT}/request-1"),
        manifest,
    ))
}

#[test]
fn mosquitto_rr_applies_yaml_and_gets_the_result() {
    let cluster = Cluster::start();
    for (manifest, action) in
        [(NOTE, "created"), (NOTE, "unchanged"), (&NOTE.replace("high", "low"), "configured")]
    {
        let Some(result) = apply(&cluster, manifest) else { return };
        let expected = json!({
            "kind": "ConfigMap", "resource": "configmap", "namespace": "default", "name": "note",
            "uid": cluster.get("configmap note")["metadata"]["uid"], "action": action, "warnings": [],
        });
        assert_eq!(result, json!({ "applied": true, "results": [expected] }));
    }
    assert_eq!(cluster.get("configmap note")["data"]["tide"], "low");
}

#[test]
fn a_bad_document_comes_back_with_its_line_and_nothing_is_applied() {
    let cluster = Cluster::start();
    let manifest =
        format!("{NOTE}---\n{}", NOTE.replace("note", "slip").replace("\ndata", "\ndate"));
    let Some(result) = apply(&cluster, &manifest) else { return };
    assert_eq!(result["applied"], false);
    // Documents count from 0, as the results do, and lines from 1.
    let error = &result["errors"][0];
    assert_eq!(
        [&error["document"], &error["line"], &error["field"]],
        [&json!(1), &json!(12), &json!("date")]
    );
    assert!(error["message"].to_string().contains("data"), "{result}");
    assert_eq!(cluster.names("configmaps"), [""; 0]);
}

#[test]
fn mosquitto_pub_starts_a_pod() {
    let (cluster, agent) = web::one_node();
    let Some(mut publisher) = mqtt::admin("mosquitto_pub", &cluster) else { return };
    let file = cluster.scratch.write("pod.json", pod("web", web::on_host_port(8080)).to_string());
    run(publisher.args(["-t", APPLY, "-f"]).arg(file), "").success();
    web::instance(agent.port(8080));
}

#[test]
fn without_a_response_topic_of_the_user_the_result_goes_to_the_default_one() {
    let cluster = Cluster::start();
    let Some(mut subscriber) = mqtt::admin("mosquitto_sub", &cluster) else { return };
    subscriber.args(["-t", RESULT]);
    let results = cluster.scratch.spawn("results", subscriber);
    let cases: [(&str, &[&str]); 3] = [
        ("none", &[]),
        ("old-mqtt", &["-V", "311"]),
        ("foreign", &["-D", "publish", "response-topic", "skerry/default/result/other"]),
    ];
    for (name, options) in cases {
        // Nothing tells when the subscriber is ready, and applying twice does no harm.
        eventually(&format!("the result for {name} arrives"), || {
            let mut publisher = mqtt::admin("mosquitto_pub", &cluster).unwrap();
            run(
                publisher.args(options).args(["-t", APPLY, "-s"]),
                config_map(name, json!({})).to_string(),
            )
            .success();
            let log = results.log();
            let mut seen = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            ensure(seen.any(|result| result["results"][0]["name"] == name), &log)
        });
    }
}
