//! A bad manifest gets an error that says where and why, and applies nothing.

use std::time::{Duration, Instant};

use skerry_tests::Cluster;
use skerry_tests::manifest::{container, pod, pod_spec};

const GOOD: &str = "\
apiVersion: v1
kind: ConfigMap
metadata:
  name: before
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gauge
spec:
  replicas: 2
  selector:
    matchLabels: {app: gauge}
  template:
    metadata:
      labels: {app: gauge}
    spec:
      containers:
        - name: main
          image: toolbox:v1
          env:
            - name: RATE
              value: \"50\"
          resources:
            limits:
              memory: 64Mi
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: after
";

#[test]
fn an_error_names_the_file_the_line_and_the_fix() {
    let cluster = Cluster::start();
    let slips: [(&str, &str, &[&str]); 8] = [
        ("replicas: 2", "replica: 2", &["gauge.yaml:11", "spec.replica", "replicas"]),
        ("replicas: 2", "replicas: -2", &["gauge.yaml:11", "spec.replicas"]),
        ("64Mi", "64MB", &["gauge.yaml:26", "limits", "quantit", "64Mi"]),
        ("\"50\"", "50", &["gauge.yaml:23", "env[0].value", "quote"]),
        ("  labels: {app: gauge}", "  labels: {app: guage}", &["gauge.yaml:16", "selector"]),
        ("apps/v1", "extensions/v1beta1", &["gauge.yaml:6", "extensions/v1beta1", "apps/v1"]),
        ("kind: Deployment", "kind: Deploymnet", &["gauge.yaml:7", "Deployment"]),
        ("  name: gauge", "\tname: gauge", &["gauge.yaml:9", "tab"]),
    ];
    for (right, wrong, phrases) in slips {
        cluster.scratch.write("gauge.yaml", GOOD.replace(right, wrong));
        cluster.skerry("apply -f gauge.yaml").failure(phrases);
        assert_eq!(cluster.names("configmaps,deployments"), [""; 0], "{wrong}");
    }
    cluster.scratch.write("gauge.yaml", GOOD);
    assert_eq!(cluster.skerry("apply -f gauge.yaml").success().matches("created").count(), 3);
}

#[test]
fn a_document_that_only_the_controller_can_fault_stops_the_whole_file() {
    let cluster = Cluster::start();
    cluster
        .try_apply(GOOD.replace("name: after", "name: after\n  namespace: nowhere"))
        .failure(&["nowhere"]);
    assert_eq!(cluster.names("configmaps,deployments"), [""; 0]);

    cluster.apply(GOOD);
    let relabelled = GOOD.replace("{app: gauge}", "{app: meter}").replace("before", "extra");
    cluster.try_apply(relabelled).failure(&["spec.selector", "immutable"]);
    assert_eq!(cluster.names("configmaps"), ["after", "before"]);
}

#[test]
fn what_is_not_a_manifest_is_named() {
    let cluster = Cluster::start();
    cluster.scratch.write("empty.yaml", "# Nothing.\n");
    cluster.scratch.write("binary.yaml", b"\0asm\x01\0\0\0\xff\xfe");
    for file in ["absent.yaml", "empty.yaml", "binary.yaml"] {
        cluster.skerry(&format!("apply -f {file}")).failure(&[file]);
    }
    cluster.try_apply(GOOD.replace("toolbox:v1", "./absent.wasm")).failure(&["absent.wasm"]);
    assert_eq!(cluster.names("configmaps,deployments"), [""; 0]);
}

#[test]
fn a_manifest_past_a_limit_is_refused_quickly() {
    let cluster = Cluster::start();
    let head = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: big}\n";
    // A thousand million strings, if it were expanded.
    let mut aliases = format!("{head}l0: &l0 [x, x, x, x, x, x, x, x, x, x]\n");
    for level in 1..9 {
        aliases +=
            &format!("l{level}: &l{level} [{}]\n", vec![format!("*l{}", level - 1); 10].join(", "));
    }
    let cases = [
        (format!("{head}data: {{a: {}}}\n", "x".repeat(4 << 20)), "3 MiB"),
        (format!("{head}data: {{a: {}}}\n", "x".repeat(2 << 20)), "1048576"),
        (format!("{head}data: {}{}\n", "[".repeat(100_000), "]".repeat(100_000)), "64"),
        (format!("{}1{}", "{\"a\":".repeat(100_000), "}".repeat(100_000)), "64"),
        (aliases, "alias"),
    ];
    for (manifest, limit) in cases {
        let start = Instant::now();
        let message = cluster.try_apply(manifest).failure(&[limit]);
        assert!(start.elapsed() < Duration::from_secs(30), "{limit}: {:?}", start.elapsed());
        assert!(message.len() < 2000, "{limit}: the error has {} bytes", message.len());
    }
    assert_eq!(cluster.names("configmaps"), [""; 0]);
}

#[test]
fn a_field_that_cannot_be_honoured_is_refused_or_warned_about_by_name() {
    let cluster = Cluster::start();
    let mut spec = pod_spec(container("toolbox:v1", &[]));
    spec["hostNetwork"] = true.into();
    cluster.try_apply(pod("shared", spec)).failure(&["spec.hostNetwork"]);

    let mut spec = pod_spec(container("toolbox:v1", &[]));
    spec["containers"][0]["tty"] = true.into();
    let output = cluster.try_apply(pod("terminal", spec));
    assert!(
        output.stderr.contains("Warning") && output.stderr.contains("containers[0].tty"),
        "{output}"
    );
    assert_eq!(output.success(), "pod/terminal created\n");
}

#[test]
fn a_linux_image_gets_a_status_that_explains_wasm() {
    let cluster = Cluster::start();
    let _agent = cluster.add_agent("solo");
    cluster.apply(pod("nginx", pod_spec(container("nginx:1.14.2", &[]))));
    let message =
        |pod: &skerry_tests::Pod| pod.container("main")["state"]["waiting"]["message"].to_string();
    let pod =
        cluster.pod_that("nginx", "explains itself", |pod| message(pod).contains("skerry push"));
    assert!(["Wasm", "WebAssembly"].iter().any(|word| message(&pod).contains(word)), "{pod:?}");
    assert_eq!(pod.phase(), "Pending");
    let (table, description) =
        (cluster.skerry("get pods").success(), cluster.skerry("describe pod nginx").success());
    assert!(table.contains("ErrImagePull") || table.contains("ImagePullBackOff"), "{table}");
    assert!(description.contains("skerry push"), "{description}");
}
