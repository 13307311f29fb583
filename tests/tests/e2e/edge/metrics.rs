use std::net::SocketAddr;

use serde_json::json;
use skerry_tests::manifest::{container, pod, pod_spec};
use skerry_tests::{Cluster, ensure, eventually, http, program, run};

fn value(page: &str, series: &str) -> Option<f64> {
    page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

#[test]
fn an_agent_tells_prometheus_of_itself_and_its_pods_with_or_without_a_link() {
    let mut cluster = Cluster::start();
    let address = SocketAddr::from((cluster.scratch.new_address(), 19100));
    let _agent = cluster.add_agent_with("node", &["--metrics-listen", &address.to_string()]);
    cluster.push_prebuilt("toolbox");
    let worker = container("toolbox:v1", &["alloc", "8", "then", "spin", "0.3", "then", "sleep"]);
    cluster.apply(pod("worker", pod_spec(worker)));
    cluster.apply(pod("crasher", pod_spec(container("toolbox:v1", &["exit", "1"]))));
    let once =
        json!({ "restartPolicy": "Never", "containers": [container("toolbox:v1", &["echo"])] });
    cluster.apply(pod("done", once));

    let shows = |series: &str, expected: std::ops::Range<f64>| {
        eventually(&format!("{series} is in {expected:?}"), || {
            let page = http::get(address, "/metrics")?;
            ensure(value(&page, series).is_some_and(|value| expected.contains(&value)), page)
        });
    };
    let of = |name, pod| format!(r#"{name}{{namespace="default",pod="{pod}",container="main"}}"#);
    shows("skerry_agent_link_up", 1.0..1.1);
    shows(r#"skerry_agent_pods{phase="Succeeded"}"#, 1.0..1.1);
    shows(r#"skerry_agent_pod_ready{namespace="default",pod="worker"}"#, 1.0..1.1);
    shows(&of("skerry_agent_container_restarts_total", "crasher"), 1.0..10.0);
    shows(&of("container_cpu_usage_seconds_total", "worker"), 0.001..1.0);
    shows(&of("container_memory_working_set_bytes", "worker"), 8e6..16e6);
    // The image alone is more than this.
    shows("skerry_agent_received_bytes_total", 5e4..5e6);
    shows("skerry_agent_disk_size_bytes", 1e6..1e18);

    let response = http::request(address, "GET", "/metrics", "").unwrap();
    assert!(response.header("content-type").unwrap().starts_with("text/plain; version=0.0.4"));
    if let Some(mut promtool) = program("promtool") {
        run(promtool.args(["check", "metrics"]), &response.body).success();
    }
    let status = |method, path| http::request(address, method, path, "").unwrap().status;
    assert_eq!([status("GET", "/"), status("POST", "/metrics")], [404, 405]);

    cluster.controller.kill();
    shows("skerry_agent_link_up", 0.0..0.1);
}
