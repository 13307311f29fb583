//! `skerry apply`, with manifests as people and tools write them.

use std::fs;

use serde_json::{Value, json};
use skerry_tests::manifest::{config_map, container, deployment, pod_spec};
use skerry_tests::{Cluster, Pod, prebuilt_guest, run};

use crate::support::web;

fn note(name: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\ndata:\n  a: b\n")
}

#[test]
fn says_created_configured_or_unchanged() {
    let cluster = Cluster::start();
    let mut manifest = deployment("web", 2, pod_spec(web::server()));
    assert_eq!(cluster.apply(&manifest), "deployment.apps/web created\n");
    assert_eq!(cluster.apply(&manifest), "deployment.apps/web unchanged\n");
    assert_eq!(cluster.get("deployment web")["metadata"]["generation"], 1);

    manifest["spec"]["replicas"] = 3.into();
    assert_eq!(cluster.apply(&manifest), "deployment.apps/web configured\n");
    assert_eq!(cluster.get("deployment web")["spec"]["replicas"], 3);
}

#[test]
fn merges_three_ways() {
    let cluster = Cluster::start();
    let manifest = |labels: Value, variables: &[&str]| {
        let mut container = container("toolbox:v1", &["sleep"]);
        container["env"] =
            variables.iter().map(|name| json!({ "name": name, "value": "1" })).collect();
        let mut manifest = deployment("web", 1, pod_spec(container));
        manifest["spec"].as_object_mut().unwrap().remove("replicas");
        manifest["metadata"]["labels"] = labels;
        manifest
    };
    cluster.apply(manifest(json!({ "kept": "file", "dropped": "file" }), &["KEPT", "DROPPED"]));
    cluster.skerry("label deployment web kept=hand added=hand --overwrite").success();
    cluster.skerry("scale deployment web --replicas 4").success();

    cluster.apply(manifest(json!({ "kept": "file" }), &["KEPT"]));
    let live = cluster.get("deployment web");
    assert_eq!(live["metadata"]["labels"], json!({ "kept": "file", "added": "hand" }));
    assert_eq!(live["spec"]["replicas"], 4);
    assert_eq!(
        live["spec"]["template"]["spec"]["containers"][0]["env"],
        json!([{ "name": "KEPT", "value": "1" }])
    );
}

#[test]
fn a_dry_run_changes_nothing() {
    let cluster = Cluster::start();
    cluster.apply(config_map("old", json!({ "a": "before" })));
    cluster.scratch.write("notes.yaml", [note("old"), note("new")].join("---\n"));
    for flag in ["--dry-run", "--dry-run=server"] {
        let said = cluster.skerry(&format!("apply -f notes.yaml {flag}")).success();
        assert!(
            said.contains("configmap/old configured (") && said.contains("configmap/new created ("),
            "{said}"
        );
        assert_eq!(said.matches("dry run)").count(), 2, "{said}");
    }
    assert_eq!(cluster.names("configmaps"), ["old"]);
    assert_eq!(cluster.get("configmap old")["data"]["a"], "before");
}

#[test]
fn uploads_an_image_beside_the_manifest_and_waits_for_the_pods() {
    let cluster = Cluster::start();
    let _agent = cluster.add_agent("solo");
    cluster.scratch.write("my app/tool.wasm", fs::read(prebuilt_guest("toolbox")).unwrap());
    let manifest = deployment("web", 2, pod_spec(container("./tool.wasm", &["sleep"])));
    let file = cluster.scratch.write("my app/web.json", manifest.to_string());
    run(cluster.command("apply --wait -f").arg(&file), "").success();
    let pods = cluster.pods("web");
    assert!(pods.len() == 2 && pods.iter().all(Pod::is_ready), "{pods:?}");

    let again = || run(cluster.command("apply -f").arg(&file), "").success();
    assert_eq!(again(), "deployment.apps/web unchanged\n");
    cluster.scratch.write("my app/tool.wasm", fs::read(prebuilt_guest("hello")).unwrap());
    assert_eq!(again(), "deployment.apps/web configured\n");
}

#[test]
fn waiting_for_what_never_runs_fails_with_the_reason() {
    let cluster = Cluster::start();
    cluster.push_prebuilt("toolbox");
    let manifest = deployment("web", 1, pod_spec(web::server()));
    cluster.apply(&manifest);
    cluster.pod_that("web", "is found unschedulable", |pod| {
        pod.condition("PodScheduled")["status"] == "False"
    });
    run(&mut cluster.command("apply -f - --wait --timeout 3s"), manifest.to_string())
        .failure(&["web", "no nodes"]);
}

#[test]
fn reads_directories_and_several_documents() {
    let cluster = Cluster::start();
    let sparse = format!("# Nothing yet.\n---\n---\n{}---\n{}...\n---\n", note("one"), note("two"));
    cluster.scratch.write("site/a.yaml", sparse);
    cluster.scratch.write("site/b.yml", note("three"));
    let list =
        json!({ "apiVersion": "v1", "kind": "List", "items": [config_map("four", json!({}))] });
    cluster.scratch.write("site/c.json", list.to_string());
    cluster.scratch.write("site/notes.txt", "not: [a manifest");
    cluster.scratch.write("site/deeper/d.yaml", note("five"));

    let said = cluster.skerry("apply -f site").success();
    assert_eq!(
        said,
        ["one", "two", "three", "four"].map(|name| format!("configmap/{name} created\n")).concat()
    );
    let said = cluster.skerry("apply -R -f site").success();
    assert!(
        said.contains("configmap/five created") && said.matches("unchanged").count() == 4,
        "{said}"
    );

    cluster.skerry("delete -R -f site").success();
    assert_eq!(cluster.names("configmaps"), [""; 0]);
}

#[test]
fn what_get_prints_applies_again_here_and_in_another_cluster() {
    let (cluster, other) = (Cluster::start(), Cluster::start());
    let awkward = json!({ "yes": "no", "mode": "0644", "none": "null", "lines": " a\n\nb: #c\n", "town": "Åre", "blank": "" });
    cluster.apply(config_map("awkward", awkward.clone()));
    cluster.apply(deployment("web", 2, pod_spec(web::server())));
    let before = cluster.get("deployment web");

    for format in ["yaml", "json"] {
        let exported =
            cluster.skerry(&format!("get deployment/web configmap/awkward -o {format}")).success();
        for target in [&cluster, &other] {
            target.apply(&exported);
            assert_eq!(target.get("configmap awkward")["data"], awkward);
            assert_eq!(target.get("deployment web")["spec"], before["spec"]);
        }
    }
    assert_eq!(cluster.get("deployment web")["metadata"]["uid"], before["metadata"]["uid"]);
    assert_eq!(cluster.list("replicasets").len(), 1);
}

#[test]
fn reads_what_editors_save() {
    let cluster = Cluster::start();
    let text = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: NAME\ndata:\n  skipper: Åse Ødegård ⛵\n  verse: |\n    ebb\n    flow\n";
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| {
        text.encode_utf16().flat_map(bytes).collect::<Vec<u8>>()
    };
    let named = |name: &str, ending: &str| text.replace("NAME", name).replace('\n', ending);
    let marked = |name: &str, ending: &str| format!("\u{feff}{}", named(name, ending));
    let files = [
        ("crlf", named("crlf", "\r\n").into_bytes()),
        ("cr", named("cr", "\r").into_bytes()),
        ("bom", marked("bom", "\r\n").into_bytes()),
        ("little", utf16(&marked("little", "\r\n"), u16::to_le_bytes)),
        ("big", utf16(&marked("big", "\n"), u16::to_be_bytes)),
    ];
    for (name, bytes) in files {
        cluster.scratch.write("saved.yaml", &bytes);
        assert_eq!(
            cluster.skerry("apply -f saved.yaml").success(),
            format!("configmap/{name} created\n")
        );
        assert_eq!(
            run(&mut cluster.command("apply -f -"), bytes).success(),
            format!("configmap/{name} unchanged\n")
        );
        let data = &cluster.get(&format!("configmap {name}"))["data"];
        assert_eq!(data, &json!({ "skipper": "Åse Ødegård ⛵", "verse": "ebb\nflow\n" }), "{name}");
    }
}

#[test]
fn reads_yaml_as_kubectl_does() {
    let cluster = Cluster::start();
    cluster.apply(
        "
apiVersion: apps/v1
kind: Deployment
metadata: {name: gauge}
spec:
  selector:
    matchLabels: &labels {app: gauge}
  template:
    metadata:
      labels: {<<: *labels, tier: field}
    spec:
      containers:
        - name: main
          image: toolbox:v1
          resources:
            limits: {cpu: 0.25, memory: 33554432}
      volumes:
        - name: settings
          configMap: {name: gauge, defaultMode: 0440}
",
    );
    let spec = &cluster.get("deployment gauge")["spec"];
    assert_eq!(
        spec["strategy"]["rollingUpdate"],
        json!({ "maxSurge": "25%", "maxUnavailable": "25%" })
    );
    assert_eq!(spec["template"]["metadata"]["labels"], json!({ "app": "gauge", "tier": "field" }));
    let pod = &spec["template"]["spec"];
    assert_eq!(
        pod["containers"][0]["resources"]["limits"],
        json!({ "cpu": "250m", "memory": "33554432" })
    );
    assert_eq!(pod["volumes"][0]["configMap"]["defaultMode"], 0o440);
}
