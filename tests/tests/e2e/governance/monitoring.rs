use std::fs;
use std::net::SocketAddr;

use serde_json::{Value, json};
use skerry_tests::manifest::{pod, pod_spec};
use skerry_tests::{Cluster, checkout, ensure, eventually, http, program, run};

use super::{apply_example, extract, kubectl};
use crate::clients::tool;
use crate::support::pods::toolbox;

#[test]
fn the_alert_rules_raise_one_alert_for_one_cause() {
    let Some(mut promtool) = program("promtool") else { return };
    let cases = checkout().join("tests/tests/e2e/governance/alerts.test.yml");
    run(promtool.args(["test", "rules"]).arg(cases), "").success();
}

#[test]
fn prometheus_scrapes_the_fleet_and_a_pod_that_it_discovers() {
    let Some(_) =
        ["kubectl", "promtool", "prometheus"].into_iter().try_for_each(|it| program(it).map(drop))
    else {
        return;
    };
    let cluster = Cluster::start();
    let mut agent = cluster.add_agent_with("pi", &["--label", "topology.kubernetes.io/zone=north"]);
    cluster.push_prebuilt("toolbox");
    apply_example(&cluster, "monitoring/account.yaml");
    for file in ["token", "ca.crt"] {
        let template = format!("index .data {file:?}");
        extract(&cluster, &cluster, "get secret prometheus -n monitoring", &template, file);
    }
    for file in ["prometheus.yml", "alerts.yml"] {
        let sample =
            fs::read_to_string(checkout().join("manifests/monitoring").join(file)).unwrap();
        let here = sample.replace("127.0.0.1", &cluster.broker.ip().to_string());
        cluster.scratch.write(file, here.replace("scrape_interval: 1m", "scrape_interval: 2s"));
    }
    let address = SocketAddr::from((cluster.scratch.new_address(), 9090));
    let mut command = tool(&cluster, "prometheus").unwrap();
    command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=series"]);
    command.arg(format!("--web.listen-address={address}"));
    let mut prometheus = cluster.scratch.spawn("prometheus", command);
    prometheus.wait_for_log("Server is ready");

    for (name, scrape) in [("gauge", "true"), ("unlisted", "false")] {
        let more = json!({
            "ports": [{ "name": "metrics", "containerPort": 9100 }],
            "env": [{ "name": "FIGURES", "value": "tide_metres 2.5" }],
        });
        let mut pod = pod(name, pod_spec(toolbox("serve 9100", more)));
        pod["metadata"]["labels"]["prometheus.io/scrape"] = scrape.into();
        pod["metadata"]["annotations"] = json!({ "prometheus.io/path": "/env+FIGURES" });
        cluster.apply(pod);
        cluster.ready_pods(name, 1);
    }
    let sample = |name: &str, holds: fn(f64) -> bool| {
        eventually(&format!("Prometheus has {name}"), || {
            let answer = http::get(address, &format!("/api/v1/query?query={name}"))?;
            let answer: Value = serde_json::from_str(&answer).map_err(|error| error.to_string())?;
            let found = &answer["data"]["result"];
            let value = found[0]["value"][1].as_str().and_then(|value| value.parse().ok());
            ensure(value.is_some_and(holds) && found[1].is_null(), &answer)?;
            Ok(found[0]["metric"].clone())
        })
    };
    let labels = sample("tide_metres", |value| value == 2.5);
    assert_eq!([&labels["namespace"], &labels["pod"], &labels["node"]], ["default", "gauge", "pi"]);
    assert_eq!(sample("skerry_site_ready_nodes", |value| value == 1.0)["site"], "north");
    let labels = sample("skerry_node_received_bytes_total", |value| value > 0.0);
    assert_eq!([&labels["node"], &labels["site"]], ["pi", "north"]);
    sample("skerry_node_disk_size_bytes", |value| value > 0.0);

    // The rules name only what the controller exports, and that passes Prometheus' own lint.
    let exported = kubectl(&cluster, &cluster, "get --raw /metrics").success();
    run(program("promtool").unwrap().args(["check", "metrics"]), &exported).success();
    let rules = fs::read_to_string(cluster.scratch.path("alerts.yml")).unwrap();
    for name in rules
        .split(|c: char| !c.is_ascii_lowercase() && c != '_')
        .filter(|it| it.starts_with("skerry_"))
    {
        assert!(exported.contains(&format!("# TYPE {name} ")), "{name}");
    }

    agent.process.kill();
    sample("skerry_site_ready_nodes", |value| value == 0.0);
    sample("skerry_node_last_seen_timestamp_seconds", |value| value > 0.0);
}
