use super::*;

#[test]
fn defaults_are_those_of_kubernetes() {
    let want = "{replicas: 1, revisionHistoryLimit: 10, progressDeadlineSeconds: 600, selector: {matchLabels: {app: web}},
        strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 25%, maxUnavailable: 25%}},
        template: {metadata: {labels: {app: web}}, spec: {dnsPolicy: ClusterFirst, restartPolicy: Always,
          schedulerName: default-scheduler, securityContext: {}, terminationGracePeriodSeconds: 30,
          containers: [{name: main, image: 'hello:1', imagePullPolicy: IfNotPresent, resources: {},
            terminationMessagePath: /dev/termination-log, terminationMessagePolicy: File}]}}}";
    assert_eq!(stored(deployment("strategy: {}, paused: false"))["spec"], yaml(want));
    assert_eq!(stored(deployment("replicas: 0"))["spec"]["replicas"], 0);
    assert_eq!(
        stored(service(""))["spec"]["ports"],
        json!([{"port": 80, "targetPort": 80, "protocol": "TCP"}])
    );
    assert_eq!(
        stored(service("clusterIP: None, ports: null"))["spec"]["clusterIPs"],
        json!(["None"])
    );
    let namespace = stored(object(Kind::Namespace, "metadata: {namespace: default}"));
    assert_eq!(
        namespace["metadata"],
        json!({"name": "web", "labels": {"kubernetes.io/metadata.name": "web"}})
    );
    let secret =
        stored(object(Kind::Secret, r#"data: {a: eA==, b: "eA\n=="}, stringData: {a: hi, c: ''}"#));
    assert_eq!(secret, object(Kind::Secret, "type: Opaque, data: {a: aGk=, b: eA==, c: ''}"));
}

#[test]
fn exports_from_kubernetes_are_taken() {
    let toleration = |state| {
        format!(
            "{{key: node.kubernetes.io/{state}, operator: Exists, effect: NoExecute, tolerationSeconds: 300}}"
        )
    };
    let spec = format!(
        "serviceAccount: default, serviceAccountName: default, priority: 0, preemptionPolicy: PreemptLowerPriority, \
         tolerations: [{}, {}], volumes: [{{name: kube-api-access-x, projected: {{sources: [{{serviceAccountToken: {{path: token}}}}]}}}}]",
        toleration("not-ready"),
        toleration("unreachable")
    );
    let server = "metadata: {uid: u, resourceVersion: '5', creationTimestamp: '2030-01-01T01:00:00.5+01:00', \
                  managedFields: [{manager: kubectl, fieldsV1: {'f:spec': {}}}]}, status: {containerStatuses: [{imageID: ''}]}";
    let export = admitted(
        with(pod("volumeMounts: [{name: kube-api-access-x, mountPath: /run}]", &spec), server),
        None,
    );
    assert_one(&export.warnings, "spec.volumes[0]", "left out");
    assert_eq!(export.object["spec"]["containers"][0].get("volumeMounts"), None);
    assert_eq!(export.object["metadata"]["creationTimestamp"], "2030-01-01T00:00:00Z");
    assert_eq!(export.object["status"]["containerStatuses"][0]["imageID"], "");

    let export = admitted(service("clusterIP: 10.96.0.7, clusterIPs: [10.96.0.7]"), None);
    assert_one(&export.warnings, "spec.clusterIP", "another cluster");
    assert_eq!(export.object, stored(service("")));
    let silent = object(
        Kind::Node,
        "spec: {taints: [{key: node.kubernetes.io/not-ready, effect: NoSchedule}]}",
    );
    assert_eq!(stored(silent)["spec"], json!({}));
    stored(object(Kind::Namespace, "spec: {finalizers: [kubernetes]}, status: {phase: Active}"));
    let event = stored(object(
        Kind::Event,
        "eventTime: '2030-01-01T00:00:00Z', involvedObject: {kind: Pod}, count: 2",
    ));
    assert_eq!(event["eventTime"], "2030-01-01T00:00:00.000000Z");
    stored(object(
        Kind::Node,
        "metadata: {annotations: {skerry.dev/certificate: k}, labels: {skerry.dev/a: b}}",
    ));
    stored(object(
        Kind::Image,
        &format!(
            "metadata: {{name: 'a+b:1'}}, spec: {{digest: 'sha256:{}', size: 1}}",
            "0".repeat(64)
        ),
    ));
}

#[test]
fn slips_of_name_place_and_type_come_with_their_fix() {
    assert_refused([
        (deployment("replica: 2"), "spec.replica", "did you mean \"replicas\"?"),
        (deployment("containers: []"), "spec.containers", "belongs under spec.template.spec:"),
        (pod("volumes: []", ""), "spec.containers[0].volumes", "belongs under spec:"),
        (pod("limits: {}", ""), "limits", "belongs under spec.containers[0].resources:"),
        (object(Kind::ConfigMap, "zebra: 1"), "zebra", "ConfigMap has apiVersion"),
        (pod("env: [{name: PORT, value: 80}]", ""), "spec.containers[0].env[0].value", "in quotes"),
        (
            object(Kind::Pod, "metadata: {labels: {a.b/c: no}}"),
            "metadata.labels[a.b/c]",
            "booleans",
        ),
        (deployment("replicas: '2'"), "spec.replicas", "remove the quotes"),
        (deployment("replicas: 1.5"), "spec.replicas", "whole number"),
        (deployment("replicas: 3000000000"), "spec.replicas", "out of range"),
        (pod("ports: {containerPort: 80}", ""), "ports", "start each item with `- `"),
        (pod("args: [a, null]", ""), "args[1]", "remove this list item"),
        (
            pod("resources: {limits: {memory: 128MB}}", ""),
            "limits[memory]",
            "quantity \"128MB\"; did you mean \"128Mi\"?",
        ),
        (object(Kind::Secret, "data: {a: not-base64}"), "data[a]", "stringData"),
        (pod("image: “hello”", ""), "image", "curly quotes"),
    ]);
    assert_one(&decode(Kind::Pod, service("")).unwrap_err(), "kind", "expected Pod, found Service");
    assert_eq!(decode(Kind::Pod, json!({"a": 1, "b": 2, "spec": 3})).unwrap_err().len(), 3);
}

#[test]
fn invalid_objects_of_other_kinds_are_refused() {
    let annotated = |annotation: &str| {
        with(pod("", ""), &format!("metadata: {{annotations: {{{annotation}}}}}"))
    };
    let sized = |pointer: &str, bytes: usize| {
        let mut map = object(Kind::ConfigMap, "data: {a: ''}, metadata: {annotations: {a: ''}}");
        *map.pointer_mut(pointer).unwrap() = "x".repeat(bytes).into();
        map
    };
    stored(sized("/data/a", 1 << 20));
    assert_refused([
        (object(Kind::Node, "metadata: {name: My_Pi}"), "metadata.name", "lower case"),
        (object(Kind::Node, "metadata: {name: null}"), "metadata.name", "Required"),
        (object(Kind::Node, "metadata: {labels: {a: b c}}"), "labels[a]", "\"b c\""),
        (
            annotated("skerry.dev/egres: a"),
            "[skerry.dev/egres]",
            "did you mean \"skerry.dev/egress\"?",
        ),
        (annotated("skerry.dev/egress: example.com"), "[skerry.dev/egress]", "port"),
        (
            with(deployment(""), "metadata: {annotations: {skerry.dev/egress: 'a:1'}}"),
            "egress]",
            "spec.template",
        ),
        (
            deployment("selector: {matchLabels: {app: other}}"),
            "spec.template.metadata.labels",
            "`selector` does not match",
        ),
        (deployment("selector: null"), "spec.selector", "Required"),
        (deployment("replicas: -1"), "spec.replicas", "greater than"),
        (deployment("minReadySeconds: 600"), "progressDeadlineSeconds", "minReadySeconds"),
        (deployment("template: {spec: {restartPolicy: Never}}"), "restartPolicy", "Always"),
        (
            deployment("strategy: {rollingUpdate: {maxSurge: 0%, maxUnavailable: 0}}"),
            "maxUnavailable",
            "may not be 0",
        ),
        (deployment("strategy: {rollingUpdate: {maxSurge: '1'}}"), "maxSurge", "without quotes"),
        (deployment("strategy: {type: Recreate, rollingUpdate: {}}"), "rollingUpdate", "Recreate"),
        (service("ports: null"), "spec.ports", "Required"),
        (service("ports: [{name: a, port: 1}, {port: 2}]"), "ports[1].name", "name each"),
        (service("ports: [{name: a, port: 1}, {name: b, port: 1}]"), "ports[1].port", "Duplicate"),
        (service("ports: [{port: 1, nodePort: 30000}]"), "nodePort", "type: NodePort"),
        (
            service("type: NodePort, ports: [{port: 1, nodePort: 8080}]"),
            "nodePort",
            "30000 and 32767",
        ),
        (service("type: NodePort, clusterIP: None"), "clusterIP", "headless"),
        (service("clusterIP: 248.16.0.1"), "clusterIP", "248.0.0.0/12"),
        (object(Kind::ConfigMap, "data: {a/b: c}"), "data[a/b]", "a key must"),
        (
            object(Kind::ConfigMap, "data: {a: c}, binaryData: {a: eA==}"),
            "binaryData[a]",
            "Duplicate",
        ),
        (sized("/data/a", (1 << 20) + 1), "data", "Too long"),
        (sized("/metadata/annotations/a", 1 << 18), "annotations", "Too long"),
        (
            object(Kind::Secret, "type: kubernetes.io/tls, stringData: {tls.crt: a}"),
            "data[tls.key]",
            "Required",
        ),
        (
            object(Kind::Image, "metadata: {name: 'a:1'}, spec: {digest: abc, size: 1}"),
            "spec.digest",
            "sha256:",
        ),
    ]);
}

#[test]
fn updates_keep_what_is_immutable() {
    let frozen = object(Kind::ConfigMap, "immutable: true, data: {a: b}");
    for (old, new, field) in [
        (
            deployment(""),
            deployment("selector: {matchExpressions: [{key: app, operator: Exists}]}"),
            "spec.selector",
        ),
        (pod("", ""), pod("args: [a]", ""), "spec.containers[0].args"),
        (
            pod("", ""),
            with(pod("", ""), "metadata: {annotations: {skerry.dev/egress: 'a:1'}}"),
            "egress]",
        ),
        (service("clusterIP: 248.0.0.1"), service("clusterIP: 248.0.0.2"), "spec.clusterIP"),
        (object(Kind::Secret, ""), object(Kind::Secret, "type: other"), "type"),
        (frozen.clone(), with(frozen.clone(), "data: {a: c}"), "data"),
        (frozen.clone(), with(frozen, "immutable: false"), "immutable"),
    ] {
        assert_one(&try_admit(new, Some(&stored(old))).unwrap_err(), field, "create it again");
    }
    admitted(
        with(pod("image: 'hello:2'", ""), "metadata: {labels: {a: b}}"),
        Some(&stored(pod("", ""))),
    );
}

#[test]
fn a_service_keeps_its_address_and_node_ports() {
    let old = stored(service(
        "type: NodePort, clusterIPs: [248.0.0.9], ports: [{port: 80, nodePort: 30080}]",
    ));
    assert_eq!(admitted(service("type: NodePort"), Some(&old)).object, old);
    let closed = admitted(with(old.clone(), "spec: {type: ClusterIP}"), Some(&old)).object;
    assert_eq!(closed, stored(service("clusterIPs: [248.0.0.9]")));
}
