use serde_json::json;

use super::*;
use crate::testing::{admitted, deployment, object, pod, service, stored, try_admit, with, yaml};

/// The object has one problem, whose field ends with `field` and whose message contains `words`.
#[track_caller]
fn assert_one(problems: &[Problem], field: &str, words: &str) {
    let fits =
        |problem: &Problem| problem.field.ends_with(field) && problem.message.contains(words);
    assert!(
        matches!(problems, [problem] if fits(problem)),
        "wanted {field}: {words}, got {problems:#?}"
    );
}

#[track_caller]
fn assert_refused<const N: usize>(cases: [(Value, &str, &str); N]) {
    for (object, field, words) in cases {
        assert_one(&try_admit(object, None).err().unwrap_or_default(), field, words);
    }
}

/// A template that uses everything that Skerry honours in a pod.
fn full_template() -> Value {
    yaml(
        r"
metadata:
  labels: {app: web}
  annotations: {skerry.dev/egress: 'api.example.com:443, 192.0.2.0/24:502', skerry.dev/image-digests: x}
spec:
  priority: 10
  nodeSelector: {topology.kubernetes.io/zone: north}
  imagePullSecrets: [{name: depot}]
  initContainers:
  - {name: prepare, image: prepare}
  - {name: sidecar, image: 'depot.example.com/a:1', restartPolicy: Always, startupProbe: {exec: {command: [up]}}}
  containers:
  - name: main
    image: nginx:1.14.2
    command: [serve]
    args: ['', $(A)]
    ports: [{name: http, containerPort: 80, hostPort: 8080}, {containerPort: 80, hostPort: 8080, protocol: UDP}]
    resources: {limits: {cpu: 1.5, memory: 0.5Gi}, requests: {cpu: 0.1}}
    envFrom: [{prefix: C_, configMapRef: {name: c}}, {secretRef: {name: s, optional: true}}]
    env:
    - {name: A, valueFrom: {fieldRef: {fieldPath: 'metadata.labels[''app'']'}}}
    - {name: B, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1Mi}}}
    - {name: C, valueFrom: {secretKeyRef: {name: s, key: k}}}
    readinessProbe: {httpGet: {port: http, httpHeaders: [{name: X-Probe, value: a}]}, successThreshold: 2}
    livenessProbe: {tcpSocket: {port: 80}, terminationGracePeriodSeconds: 5}
    lifecycle: {postStart: {httpGet: {port: 80}}, preStop: {sleep: {seconds: 5}}}
    volumeMounts: [{name: scratch, mountPath: /tmp}, {name: all, mountPath: /etc/a, subPath: a, readOnly: true}]
  volumes:
  - {name: scratch, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
  - {name: host, hostPath: {path: /srv, type: Directory}}
  - {name: secret, secret: {secretName: s, defaultMode: 0644}}
  - name: all
    projected:
      sources:
      - configMap: {name: c, items: [{key: k, path: a, mode: 0644}]}
      - downwardAPI: {items: [{path: labels, fieldRef: {fieldPath: metadata.labels}}]}
",
    )
}

#[test]
fn a_full_template_passes_quietly_and_so_does_its_pod() {
    let web = admitted(deployment(&format!("template: {}", full_template())), None);
    assert_eq!(web.warnings, []);
    let template = &web.object["spec"]["template"];
    let resources =
        json!({"limits": {"cpu": "1500m", "memory": "512Mi"}, "requests": {"cpu": "100m"}});
    assert_eq!(template["spec"]["containers"][0]["resources"], resources);

    let pod = with(
        template.clone(),
        "apiVersion: v1, kind: Pod, metadata: {name: web-1}, spec: {nodeName: pi}",
    );
    let pod = admitted(pod, None);
    assert_eq!(pod.warnings, []);
    let spec = &pod.object["spec"];
    assert_eq!(
        spec["containers"][0]["resources"]["requests"],
        json!({"cpu": "100m", "memory": "512Mi"})
    );
    assert_eq!(spec["initContainers"][0]["resources"], json!({}));
    assert_eq!(spec["initContainers"][0]["imagePullPolicy"], "Always");
    assert_eq!(spec["containers"][0]["livenessProbe"]["failureThreshold"], 3);
    assert_eq!(
        [
            &spec["volumes"][2]["secret"]["defaultMode"],
            &spec["volumes"][3]["projected"]["defaultMode"]
        ],
        [420, 420]
    );
    serde_json::from_value::<k8s_openapi::api::core::v1::Pod>(pod.object).unwrap();
}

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
        "metadata: {annotations: {skerry.dev/key: k}, labels: {skerry.dev/a: b}}",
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
fn invalid_pods_are_refused() {
    let mount = |mount: &str| pod(&format!("volumeMounts: [{mount}]"), "volumes: [{name: data}]");
    let volume = |source: &str| pod("", &format!("volumes: [{{name: v, {source}}}]"));
    let from = |source: &str| pod(&format!("env: [{{name: A, valueFrom: {{{source}}}}}]"), "");
    assert_refused([
        (object(Kind::Pod, ""), "spec.containers", "Required"),
        (pod("image: ./app.wasm", ""), "image", "skerry apply"),
        (
            pod("", "initContainers: [{name: main, image: a}]"),
            "spec.containers[0].name",
            "Duplicate",
        ),
        (
            pod("", "initContainers: [{name: a, image: a, lifecycle: {}}]"),
            "lifecycle",
            "restartPolicy: Always",
        ),
        (pod("restartPolicy: Never", ""), "restartPolicy", "sidecar"),
        (pod("", "restartPolicy: never"), "restartPolicy", "did you mean \"Never\"?"),
        (pod("ports: [{containerPort: 70000}]", ""), "containerPort", "65535"),
        (pod("ports: [{containerPort: 1, protocol: SCTP}]", ""), "protocol", "TCP, UDP"),
        (
            pod("ports: [{containerPort: 1, hostPort: 9}, {containerPort: 2, hostPort: 9}]", ""),
            "[1].hostPort",
            "Duplicate",
        ),
        (
            pod("resources: {limits: {cpu: 1}, requests: {cpu: 1001m}}", ""),
            "requests[cpu]",
            "limit of 1",
        ),
        (pod("resources: {requests: {cpu: -1}}", ""), "requests[cpu]", "greater than"),
        (pod("env: [{name: A=B}]", ""), "name", "'='"),
        (from(""), "valueFrom", "must specify one of"),
        (
            from("fieldRef: {fieldPath: status.podIp}"),
            "fieldPath",
            "did you mean \"status.podIP\"?",
        ),
        (from("configMapKeyRef: {name: c}"), "key", "Required"),
        (from("resourceFieldRef: {resource: limits.cpu, divisor: 1Mi}"), "divisor", "1m, 1"),
        (pod("livenessProbe: {}", ""), "livenessProbe", "must specify one of"),
        (pod("livenessProbe: {tcpSocket: {port: '80'}}", ""), "port", "without quotes"),
        (
            pod("livenessProbe: {tcpSocket: {port: 1}, successThreshold: 2}", ""),
            "successThreshold",
            "must be 1",
        ),
        (
            pod(r#"livenessProbe: {httpGet: {port: 1, path: "/\r\nA: b"}}"#, ""),
            "path",
            "line breaks",
        ),
        (pod("lifecycle: {preStop: {sleep: {seconds: 31}}}", ""), "seconds", "(30)"),
        (mount("{name: date, mountPath: /a}"), "name", "did you mean \"data\"?"),
        (mount("{name: data, mountPath: /a, subPath: a/../..}"), "subPath", "'..'"),
        (
            mount("{name: data, mountPath: /a}, {name: data, mountPath: /a/}"),
            "[1].mountPath",
            "unique",
        ),
        (volume("emptyDir: {}, secret: {secretName: s}"), "secret", "together with emptyDir"),
        (volume("configMap: {name: c, defaultMode: 644}"), "defaultMode", "0644"),
        (volume("configMap: {name: c, items: [{key: k, path: ..data}]}"), "path", "'..'"),
        (volume("hostPath: {path: srv}"), "path", "absolute"),
    ]);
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
fn what_is_not_honoured_is_refused_or_warned_about() {
    assert_refused([
        (pod("", "hostNetwork: true"), "spec.hostNetwork", "hostPort"),
        (pod("", "activeDeadlineSeconds: 5"), "activeDeadlineSeconds", "does not support"),
        (pod("", "volumes: [{name: v, nfs: {}}]"), "nfs", "does not support"),
        (
            pod(
                "",
                "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {}}}",
            ),
            "Execution",
            "nodeSelector",
        ),
        (pod("securityContext: {privileged: true}", ""), "privileged", "privileges"),
        (
            pod("resources: {requests: {memroy: 1}}", ""),
            "requests[memroy]",
            "did you mean \"memory\"?",
        ),
        (pod("readinessProbe: {httpGet: {port: 1, scheme: HTTPS}}", ""), "scheme", "tcpSocket"),
        (
            object(Kind::Node, "spec: {taints: [{key: gpu, effect: NoExecute}]}"),
            "spec.taints[0].key",
            "unschedulable",
        ),
        (service("externalIPs: [192.0.2.1]"), "spec.externalIPs", "own addresses"),
        (service("type: LoadBalancer, loadBalancerClass: a"), "loadBalancerClass", "own addresses"),
        (with(service(""), "metadata: {annotations: {skerry.dev/scope: node}}"), "scope]", "site"),
        (
            with(pod("", ""), "metadata: {annotations: {skerry.dev/scope: site}}"),
            "scope]",
            "on a Service",
        ),
    ]);
    for (object, field, words) in [
        (
            pod("securityContext: {runAsNonRoot: true, privileged: false}", "hostNetwork: false"),
            "runAsNonRoot",
            "no effect",
        ),
        (pod("", "tolerations: [{key: gpu, operator: Exists}]"), "tolerations[0].key", "no taints"),
        (pod("resources: {requests: {memory: 64m}}", ""), "requests[memory]", "Mi"),
        (pod("readinessProbe: {tcpSocket: {port: http}}", ""), "port", "no port of this name"),
        (pod("env: [{name: A, value: “1”}]", ""), "value", "curly"),
        (
            pod("", "volumes: [{name: v, secret: {secretName: s, defaultMode: 0400}}]"),
            "defaultMode",
            "permission bits",
        ),
        (
            object(Kind::Ingress, "spec: {ingressClassName: nginx, rules: [{}]}"),
            "ingressClassName",
            "not served",
        ),
    ] {
        assert_one(&admitted(object, None).warnings, field, words);
    }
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

/// Every JSON pointer in a value.
fn pointers(value: &Value, here: String, all: &mut Vec<String>) {
    match value {
        Value::Object(fields) => fields.iter().for_each(|(key, value)| {
            pointers(value, format!("{here}/{}", key.replace('/', "~1")), all)
        }),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .for_each(|(index, item)| pointers(item, format!("{here}/{index}"), all)),
        _ => {}
    }
    all.push(here);
}

#[test]
fn any_value_in_any_field_is_refused_or_admitted_for_good() {
    let odd = [
        json!(null),
        json!(0),
        json!(-1),
        json!(""),
        json!("x"),
        json!(false),
        json!([]),
        json!({}),
        json!([{}]),
    ];
    let full_pod = with(full_template(), "apiVersion: v1, kind: Pod, metadata: {name: web}");
    let door = service("type: NodePort, clusterIPs: [248.0.0.9]");
    for base in [
        full_pod,
        deployment("strategy: {type: Recreate}"),
        door,
        object(Kind::Secret, "stringData: {a: b}"),
    ] {
        let (kind, mut all) = (Kind::of(&base).unwrap(), Vec::new());
        pointers(&base, String::new(), &mut all);
        for (pointer, value) in
            all.iter().flat_map(|pointer| odd.iter().map(move |value| (pointer, value)))
        {
            let mut object = base.clone();
            *object.pointer_mut(pointer).unwrap() = value.clone();
            let Ok(merged) = crate::patch::three_way(kind, None, &object) else { continue };
            if let Ok(first) = admit(kind, merged, None) {
                let again = crate::patch::three_way(kind, Some(&first.object), &object).unwrap();
                let again = admit(kind, again, Some(&first.object)).map(|again| again.object);
                assert_eq!(again, Ok(first.object), "{pointer} = {value}");
            }
        }
    }
}
