use super::*;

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
            &spec["volumes"][4]["projected"]["defaultMode"]
        ],
        [420, 420]
    );
    serde_json::from_value::<k8s_openapi::api::core::v1::Pod>(pod.object).unwrap();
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
fn what_is_not_honoured_is_refused_or_warned_about() {
    assert_refused([
        (pod("", "hostNetwork: true"), "spec.hostNetwork", "hostPort"),
        (pod("", "schedulingGates: [{name: a}]"), "schedulingGates", "does not support"),
        (pod("", "volumes: [{name: v, nfs: {}}]"), "nfs", "does not support"),
        (pod("securityContext: {privileged: true}", ""), "privileged", "privileges"),
        (
            pod("resources: {requests: {memroy: 1}}", ""),
            "requests[memroy]",
            "did you mean \"memory\"?",
        ),
        (pod("readinessProbe: {httpGet: {port: 1, scheme: HTTPS}}", ""), "scheme", "tcpSocket"),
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
fn placement_that_makes_no_sense_is_refused() {
    let affinity = |of: &str, when: &str, terms: &str| {
        pod(
            "",
            &format!(
                "affinity: {{{of}: {{{when}DuringSchedulingIgnoredDuringExecution: {terms}}}}}"
            ),
        )
    };
    let nodes =
        |term| affinity("nodeAffinity", "required", &format!("{{nodeSelectorTerms: [{term}]}}"));
    let spread = |fields| {
        let base = yaml("{topologyKey: zone, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}");
        pod("", &format!("topologySpreadConstraints: [{}]", with(base, fields)))
    };
    let tainted = |taints| object(Kind::Node, &format!("spec: {{taints: [{taints}]}}"));
    stored(tainted("{key: a, value: b, effect: NoExecute}, {key: a, effect: PreferNoSchedule}"));
    stored(object(
        Kind::PriorityClass,
        "metadata: {name: system-node-critical}, value: 2000001000",
    ));
    for (object, field, words) in [
        (affinity("nodeAffinity", "preferred", "[{weight: 101}]"), "weight", "1 and 100"),
        (pod("", "tolerations: [{key: a, operator: Exists, value: b}]"), "operator", "empty"),
    ] {
        assert_one(&admitted(object, None).warnings, field, words);
    }
    assert_refused([
        (nodes(""), "nodeSelectorTerms", "at least one"),
        (nodes("{matchExpressions: [{key: a, operator: in, values: [b]}]}"), "operator", "\"In\"?"),
        (nodes("{matchExpressions: [{key: a, operator: Lt}]}"), "values", "single value"),
        (
            nodes("{matchFields: [{key: spec.a, operator: In, values: [b]}]}"),
            "key",
            "metadata.name",
        ),
        (affinity("podAffinity", "required", "[{labelSelector: {}}]"), "topologyKey", "Required"),
        (spread("maxSkew: 0"), "maxSkew", "greater"),
        (spread("minDomains: 2"), "minDomains", "DoNotSchedule"),
        (spread("matchLabelKeys: [a]"), "matchLabelKeys", "labelSelector"),
        (pod("", "tolerations: [{effect: NoSchedule}]"), "operator", "must be Exists"),
        (pod("", "tolerations: [{key: a, tolerationSeconds: 1}]"), "effect", "NoExecute"),
        (tainted("{key: a}"), "effect", "Required"),
        (
            tainted("{key: a, effect: NoExecute}, {key: a, effect: NoExecute}"),
            "[1].key",
            "Duplicate",
        ),
        (object(Kind::PriorityClass, "value: 1000000001"), "value", "1000000000"),
        (object(Kind::PriorityClass, "metadata: {name: system-mine}"), "name", "reserved"),
    ]);
    assert_fixed([(object(Kind::PriorityClass, "value: 1"), "value: 2", "value")]);
}

#[test]
fn a_pod_keeps_the_priority_that_its_class_gave_it() {
    let old = stored(pod("", "priority: 7, preemptionPolicy: Never"));
    assert_eq!(admitted(pod("", ""), Some(&old)).object, old);
}
