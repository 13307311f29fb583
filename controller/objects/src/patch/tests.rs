use serde_json::json;

use super::*;
use crate::annotations::LAST_APPLIED;
use crate::testing::{admitted, deployment, object, pod, service, with, yaml};

fn strategic(current: &Value, patch: &str) -> Result<Value, Status> {
    apply(Kind::of(current).unwrap(), PatchType::Strategic, current, &yaml(&format!("{{{patch}}}")))
}

/// Applies a manifest as the server would, and shows on the way that a second time changes nothing.
fn applied(live: Option<&Value>, manifest: &Value) -> Value {
    let once = |live| {
        admitted(three_way(Kind::of(manifest).unwrap(), live, manifest).unwrap(), live).object
    };
    let first = once(live);
    assert_eq!(once(Some(&first)), first);
    first
}

fn env(pod: &Value) -> String {
    let env = pod["spec"]["containers"][0]["env"].as_array().unwrap().iter();
    env.map(|var| {
        format!("{}{}", var["name"].as_str().unwrap(), var["value"].as_str().unwrap_or(""))
    })
    .collect::<Vec<_>>()
    .join(" ")
}

#[test]
fn content_types_name_the_patch() {
    assert_eq!(
        PatchType::from_content_type("application/merge-patch+json; charset=utf-8"),
        Some(PatchType::Merge)
    );
    assert_eq!(PatchType::from_content_type("application/json"), None);
}

#[test]
fn json_and_merge_patches_follow_their_rfcs() {
    let current = json!({"a": [1], "b": 2});
    let patched =
        |kind, patch| apply(Kind::Pod, kind, &current, &patch).map_err(|status| status.code);
    assert_eq!(patched(PatchType::Merge, json!({"a": [3], "b": null})), Ok(json!({"a": [3]})));
    assert_eq!(
        patched(PatchType::Json, json!([{"op": "move", "from": "/b", "path": "/a/-"}])),
        Ok(json!({"a": [1, 2]}))
    );
    assert_eq!(
        patched(PatchType::Json, json!([{"op": "test", "path": "/b", "value": 3}])),
        Err(422)
    );
    assert_eq!(patched(PatchType::Json, json!({})), Err(400));
    assert_eq!(patched(PatchType::Merge, json!([])), Err(400));
    let doubling = vec![json!({"op": "copy", "from": "/a", "path": "/a/-"}); 40];
    assert_eq!(patched(PatchType::Json, doubling.into()), Err(413));
}

#[test]
fn strategic_patches_merge_lists_by_key() {
    let current = pod("env: [{name: A, value: '1'}, {name: B}, {name: C}]", "");
    for (change, want) in [
        ("env: [{name: B, value: '2'}]", "A1 B2 C"),
        ("env: [{name: D}]", "D A1 B C"),
        ("env: [{name: A, value: null}]", "A B C"),
        ("env: [{name: B, $patch: delete}]", "A1 C"),
        ("env: [{$patch: replace}, {name: D}]", "D"),
        ("$setElementOrder/env: [{name: C}, {name: B}, {name: A}]", "C B A1"),
        ("$setElementOrder/env: [{name: A}, {name: C}, {name: D}], env: [{name: D}]", "A1 B C D"),
    ] {
        let patched =
            strategic(&current, &format!("spec: {{containers: [{{name: main, {change}}}]}}"))
                .unwrap();
        assert_eq!(env(&patched), want, "{change}");
        assert_eq!(patched["spec"]["containers"][0]["image"], "hello:1");
    }
}

#[test]
fn strategic_patches_obey_their_directives() {
    let current = with(
        deployment("strategy: {rollingUpdate: {maxSurge: 1}}"),
        "metadata: {labels: {a: b}, finalizers: [p, q]}",
    );
    let patch = "spec: {strategy: {$retainKeys: [type], type: Recreate}, selector: {$patch: delete}}, \
                 metadata: {labels: {$patch: replace, c: d}, $deleteFromPrimitiveList/finalizers: [p], finalizers: [r, q]}";
    let patched = strategic(&current, patch).unwrap();
    assert_eq!(patched["spec"]["strategy"], json!({"type": "Recreate"}));
    assert_eq!(patched["spec"].get("selector"), None);
    assert_eq!(
        patched["metadata"],
        json!({"name": "web", "labels": {"c": "d"}, "finalizers": ["r", "q"]})
    );
    for bad in [
        "$patch: drop",
        "$other: []",
        "$retainKeys: [a], b: 1",
        "spec: {template: {spec: {containers: [{image: a}]}}}",
    ] {
        assert_eq!(strategic(&current, bad).unwrap_err().code, 400, "{bad}");
    }
}

#[test]
fn apply_removes_only_what_it_once_set() {
    let first = applied(
        None,
        &with(deployment("minReadySeconds: 5"), "metadata: {labels: {mine: a, gone: a}}"),
    );
    let live = with(
        first,
        "metadata: {uid: u, labels: {theirs: a}}, spec: {replicas: 7}, status: {replicas: 7}",
    );
    let exported = "metadata: {uid: other, resourceVersion: '9', creationTimestamp: null, labels: {mine: b}}, status: {}";
    let second = applied(Some(&live), &with(deployment(""), exported));
    assert_eq!(second["metadata"]["labels"], json!({"mine": "b", "theirs": "a"}));
    assert_eq!(
        (&second["spec"]["replicas"], second["spec"].get("minReadySeconds")),
        (&json!(7), None)
    );
    assert_eq!(
        (&second["metadata"]["uid"], second["metadata"].get("resourceVersion")),
        (&json!("u"), None)
    );
    assert_eq!(second["status"], live["status"]);
}

#[test]
fn apply_merges_lists_and_switches_unions() {
    let with_pod = |container, spec| {
        deployment(&format!("template: {{spec: {}}}", pod(container, spec)["spec"]))
    };
    let live = applied(None, &with_pod("env: [{name: A}, {name: B}]", "volumes: [{name: v}]"));
    let live = strategic(
        &live,
        "spec: {template: {spec: {containers: [{name: main, env: [{name: X}]}]}}}",
    )
    .unwrap();
    let next = with_pod(
        "env: [{name: B, value: '2'}, {name: C}, {name: C}]",
        "volumes: [{name: v, configMap: {name: c}}]",
    );
    let after = applied(Some(&live), &with(next, "spec: {strategy: {type: Recreate}}"));
    assert_eq!(env(&after["spec"]["template"]), "X B2 C C");
    assert_eq!(after["spec"]["template"]["spec"]["volumes"][0].get("emptyDir"), None);
    assert_eq!(after["spec"]["strategy"], json!({"type": "Recreate"}));
}

#[test]
fn apply_tells_a_tcp_port_from_its_udp_twin() {
    let (tcp, udp) = ("{name: t, port: 53}", "{name: u, port: 53, protocol: UDP}");
    let mut live = applied(None, &service(&format!("type: NodePort, ports: [{tcp}, {udp}]")));
    live["spec"]["ports"][0]["nodePort"] = 30001.into();
    live["spec"]["ports"][1]["nodePort"] = 30002.into();
    let after = applied(Some(&live), &service(&format!("type: NodePort, ports: [{udp}]")));
    assert_eq!(after["spec"]["ports"], json!([live["spec"]["ports"][1]]));
}

#[test]
fn the_record_is_kubectls_and_stays_small() {
    let small = applied(None, &object(Kind::ConfigMap, "data: {a: '<b>'}"));
    let record = r#"{"apiVersion":"v1","data":{"a":"\u003cb\u003e"},"kind":"ConfigMap","metadata":{"annotations":{},"name":"web"}}"#;
    assert_eq!(small["metadata"]["annotations"][LAST_APPLIED], format!("{record}\n"));
    assert_eq!(applied(Some(&small), &small), small);

    let mut large = object(Kind::ConfigMap, "");
    large["data"]["big"] = "x".repeat(600_000).into();
    let live = applied(Some(&small), &large);
    assert_eq!(live["data"], large["data"]);
    assert_eq!(applied(Some(&live), &small), small);
}

#[test]
fn apply_refuses_metadata_that_is_not_a_mapping() {
    for (fragment, field) in
        [("metadata: web", "metadata"), ("metadata: {annotations: [a]}", "metadata.annotations")]
    {
        assert_eq!(
            three_way(Kind::Pod, None, &object(Kind::Pod, fragment)).unwrap_err().causes[0].field,
            field
        );
    }
}
