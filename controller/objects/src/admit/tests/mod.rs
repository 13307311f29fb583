mod batch;
mod objects;
mod pods;
mod storage;
mod tenancy;
mod workloads;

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

/// Each case is an object, a change to it once it is stored, and the field that refuses.
#[track_caller]
fn assert_fixed<const N: usize>(cases: [(Value, &str, &str); N]) {
    for (old, change, field) in cases {
        let old = stored(old);
        let problems = try_admit(with(old.clone(), change), Some(&old)).err().unwrap_or_default();
        assert_one(&problems, field, "create it again");
    }
}

/// A usual object of a kind that makes pods, with `spec` among its own fields.
fn maker(kind: Kind, spec: &str) -> Value {
    let mut base = deployment("")["spec"].take();
    if matches!(kind, Kind::Job | Kind::CronJob) {
        base = with(base, "selector: null, template: {spec: {restartPolicy: Never}}");
    }
    if kind == Kind::CronJob {
        base = json!({ "schedule": "@daily", "jobTemplate": { "spec": base } });
    }
    object(kind, &format!("spec: {}", with(base, spec)))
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
  priorityClassName: high
  tolerations: [{key: gpu, value: a, effect: NoSchedule}]
  topologySpreadConstraints: [{topologyKey: zone, maxSkew: 1, whenUnsatisfiable: DoNotSchedule}]
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms: [{matchExpressions: [{key: cores, operator: Gt, values: ['2']}]}]
    podAntiAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
      - {weight: 1, podAffinityTerm: {topologyKey: zone, labelSelector: {}, matchLabelKeys: [app]}}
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
  - {name: claimed, persistentVolumeClaim: {claimName: data}}
  - name: all
    projected:
      sources:
      - configMap: {name: c, items: [{key: k, path: a, mode: 0644}]}
      - downwardAPI: {items: [{path: labels, fieldRef: {fieldPath: metadata.labels}}]}
",
    )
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
        workloads::stateful_set("ordinals: {start: 1}, updateStrategy: {type: OnDelete}"),
        maker(Kind::CronJob, "timeZone: UTC"),
        maker(Kind::Job, "completions: 2"),
        workloads::autoscaler("behavior: {scaleUp: {}}"),
        tenancy::limits("{type: Container, max: {cpu: 1}}"),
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
