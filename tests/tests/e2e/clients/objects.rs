//! kubectl's commands on objects. None of them needs a node.

use serde_json::{Value, json};
use skerry_tests::{Cluster, manifest};

use super::Kubectl;

#[test]
fn kubectl_applies_and_edits_objects() {
    let cluster = Cluster::start();
    let Some(kubectl) = Kubectl::of(&cluster) else { return };
    kubectl.says("version", &["Server Version: v1.34"]);
    kubectl.says("api-resources", &["deployments", "metrics.k8s.io/v1beta1", "PodMetrics"]);
    kubectl
        .says("explain deploy.spec.template.spec.containers.ports", &["containerPort\t<integer>"]);
    applies(&kubectl);
    kustomizes_and_prunes(&cluster, &kubectl);
    edits(&kubectl);
    knows_custom_resources(&kubectl);
}

fn web(variables: &[&str]) -> Value {
    let mut container = manifest::container("hello:v1", &["hello"]);
    container["env"] = variables.iter().map(|name| json!({ "name": name, "value": "1" })).collect();
    manifest::deployment("web", 1, manifest::pod_spec(container))
}

fn container(kubectl: &Kubectl) -> Value {
    kubectl.get("deploy web")["spec"]["template"]["spec"]["containers"][0].take()
}

fn applies(kubectl: &Kubectl) {
    let apply = |object: &Value| kubectl.fed("apply -f -", object);
    assert_eq!(apply(&web(&["A", "B"])).success(), "deployment.apps/web created\n");
    assert_eq!(apply(&web(&["A", "B"])).success(), "deployment.apps/web unchanged\n");
    assert_eq!(kubectl.fed("diff -f -", web(&["A", "B"])).success(), "");
    let diff = kubectl.fed("diff -f -", web(&["A"]));
    assert!(diff.status.code() == Some(1) && diff.stdout.contains("-        - name: B"), "{diff}");

    // kubectl learns from OpenAPI that this list merges by name, so what another added stays.
    kubectl.says("set env deploy/web C=2", &["env updated"]);
    let applied = apply(&web(&["A"]));
    assert_eq!((&*applied.stdout, &*applied.stderr), ("deployment.apps/web configured\n", ""));
    let both = json!([{ "name": "A", "value": "1" }, { "name": "C", "value": "2" }]);
    assert_eq!(container(kubectl)["env"], both);

    let mut slip = web(&[]);
    slip["spec"]["replica"] = 2.into();
    apply(&slip).failure(&["spec.replica"]);
    let warned = kubectl.fed("apply --validate=warn --dry-run=server -f -", slip);
    assert!(
        warned.stderr.starts_with("Warning: ") && warned.stderr.contains("replica"),
        "{warned}"
    );

    let settings = |level| manifest::config_map("settings", json!({ "level": level }));
    kubectl.fed("apply --server-side -f -", settings("1")).success();
    let rival = "apply --server-side --field-manager rival -f -";
    kubectl.fed(rival, settings("2")).failure(&["conflict", ".data.level"]);
    kubectl.fed(&format!("{rival} --force-conflicts"), settings("2")).success();
    assert_eq!(kubectl.get("cm settings")["data"]["level"], "2");

    let list =
        json!({ "apiVersion": "v1", "kind": "List", "items": [manifest::service("db", 80)] });
    assert_eq!(apply(&list).success(), "service/db created\n");
}

fn kustomizes_and_prunes(cluster: &Cluster, kubectl: &Kubectl) {
    let apply = |level| {
        let generator = format!("configMapGenerator: [{{name: made, literals: [level={level}]}}]");
        let labels = "labels: [{pairs: {set: base}}]";
        cluster.scratch.write("base/kustomization.yaml", format!("{labels}\n{generator}\n"));
        kubectl.run("apply -k base --prune -l set=base").success()
    };
    let first = apply(1);
    let name = first.strip_suffix(" created\n").unwrap();
    assert!(apply(2).contains(&format!("{name} pruned")));
    // For the sake of `--prune`, a kind that Skerry lacks can be listed. It still cannot be made.
    let old =
        json!({ "apiVersion": "v1", "kind": "ReplicationController", "metadata": { "name": "a" } });
    kubectl.fed("apply -f -", old).failure(&["is a Kubernetes kind that Skerry does not support"]);
    let left = kubectl.get("cm -l set=base")["items"].take();
    assert_eq!((&left[0]["data"]["level"], &left[1]), (&json!("2"), &Value::Null));
}

fn edits(kubectl: &Kubectl) {
    let mut watch = kubectl.spawn("watch", "get deploy -w");
    watch.wait_for_log("web ");
    kubectl.says("scale deploy web --replicas 3", &["scaled"]);
    watch.wait_for_log("0/3");
    kubectl.says("set image deploy/web main=hello:v2", &["image updated"]);
    kubectl.says("set resources deploy/web --limits memory=32Mi", &["updated"]);
    assert_eq!(container(kubectl)["resources"]["limits"]["memory"], "32Mi");
    kubectl.says("label deploy web tier=front", &["labeled"]);
    kubectl.says(
        "get deploy -l tier=front -o wide --show-labels",
        &["IMAGES", "hello:v2", "tier=front"],
    );
    assert_eq!(kubectl.says("get deploy -l tier=back -o name", &[]), "");
    for (kind, patch, replicas) in [
        ("strategic", r#"{"spec":{"replicas":4}}"#, 4),
        ("merge", r#"{"spec":{"replicas":5}}"#, 5),
        ("json", r#"[{"op":"replace","path":"/spec/replicas","value":2}]"#, 2),
    ] {
        kubectl.says(&format!("patch deploy web --type {kind} -p {patch}"), &["patched"]);
        assert_eq!(kubectl.get("deploy web")["spec"]["replicas"], replicas);
    }
    kubectl.says("expose deploy web --port 80 --type NodePort", &["service/web exposed"]);
    kubectl.says(
        "get all",
        &["pod/web-", "service/web", "deployment.apps/web", "replicaset.apps/web-"],
    );
    kubectl.says("describe deploy web", &["Replicas:", "hello:v2", "Events:"]);
    kubectl.says("describe service web", &["NodePort:", "app=web"]);

    kubectl.says("auth can-i delete pods", &["yes"]);
    assert_eq!(kubectl.run("auth can-i delete pods --as nobody").stdout, "no\n");
    kubectl.says("delete deploy,service web", &["deployment.apps \"web\" deleted"]);
    kubectl.run("get deploy web").failure(&["(NotFound): deployments.apps \"web\" not found"]);
}

fn knows_custom_resources(kubectl: &Kubectl) {
    let size = json!({ "type": "integer", "description": "How many leaves it has." });
    let spec = json!({ "type": "object", "properties": { "size": size } });
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": { "name": "ferns.garden.example" },
        "spec": {
            "group": "garden.example",
            "scope": "Namespaced",
            "names": { "kind": "Fern", "plural": "ferns", "shortNames": ["fn"] },
            "versions": [{
                "name": "v1", "served": true, "storage": true,
                "schema": { "openAPIV3Schema": { "type": "object", "properties": { "spec": spec } } },
                "additionalPrinterColumns": [{ "name": "Size", "type": "integer", "jsonPath": ".spec.size" }],
            }],
        },
    });
    kubectl.fed("apply -f -", definition).success();
    kubectl.says("wait --for condition=Established crd/ferns.garden.example", &["condition met"]);
    for size in [7, 4321] {
        let fern = json!({
            "apiVersion": "garden.example/v1", "kind": "Fern", "metadata": { "name": "a" }, "spec": { "size": size },
        });
        kubectl.fed("apply -f -", fern).success();
    }
    kubectl.says("get fn", &["SIZE", "4321"]);
    kubectl.says("explain fern.spec.size", &["How many leaves it has."]);
}

/// kubectl can print the JSON of what it would send as protobuf, which checks the table of fields.
#[test]
fn what_kubectl_sends_as_protobuf_arrives_as_it_would_in_json() {
    let cluster = Cluster::start();
    let Some(kubectl) = Kubectl::of(&cluster) else { return };
    cluster.scratch.write("binary", [0, 159, 146, 150]);
    for what in [
        "namespace shop",
        "deployment web --image hello:v1 --replicas 0 --port 80 -- a b",
        "configmap settings --from-literal empty= --from-literal a=é --from-file binary",
        "secret generic keys --type example.com/keys --from-file binary",
        "service nodeport web --tcp 80:http --node-port 30080",
        "serviceaccount robot",
        "role reader --verb get,list --resource pods,deploy --resource-name a",
        "clusterrole prober --verb get --non-resource-url /metrics",
        "rolebinding readers --role reader --user ann --serviceaccount default:robot",
        "clusterrolebinding probers --clusterrole prober --group ops",
        "ingress web --rule shop.example/a*=web:80,tls=keys --default-backend web:http",
        "job once --image hello:v1 -- a",
        "cronjob daily --image hello:v1 --schedule @daily --restart Never",
        "pdb web --selector app=web --max-unavailable 0",
        "quota share -n shop --hard pods=0,cpu=500m --scopes NotTerminating",
        "priorityclass high --value=-5 --global-default --preemption-policy Never",
    ] {
        let create = |options| kubectl.run(&format!("create -o json {options} {what}"));
        let sent = create("-v 8");
        assert!(
            sent.stderr.contains("Content-Type: application/vnd.kubernetes.protobuf"),
            "{sent}"
        );
        assert_within(&create("--dry-run=client").json(), &sent.json(), what);
    }

    // `debug --copy-to` is the command that sends a whole pod, whatever is in it.
    let mut pod = manifest::pod("rich", rich_spec());
    pod["metadata"]["annotations"] = json!({ "a": "b" });
    kubectl.fed("create -f -", pod).success();
    let options = "--share-processes=false --profile legacy --keep-annotations --keep-liveness --keep-readiness --keep-startup";
    let sent =
        kubectl.run(&format!("debug rich -v 8 --copy-to copy --set-image main=hello:v1 {options}"));
    assert!(
        sent.status.success()
            && sent.stderr.contains("Content-Type: application/vnd.kubernetes.protobuf"),
        "{sent}"
    );
    let mut copy = kubectl.get("pod copy")["spec"].take();
    copy.as_object_mut().unwrap().remove("shareProcessNamespace");
    assert_eq!(copy, kubectl.get("pod rich")["spec"]);
}

/// The server adds defaults, so it may have more fields, but no other values.
#[track_caller]
fn assert_within(sent: &Value, stored: &Value, place: &str) {
    match sent {
        Value::Null => {}
        Value::Object(fields) => {
            fields.iter().filter(|(name, _)| *name != "status").for_each(|(name, value)| {
                assert_within(value, &stored[name], &format!("{place}.{name}"));
            })
        }
        Value::Array(items) => {
            assert_eq!(stored.as_array().map(Vec::len), Some(items.len()), "{place}");
            items.iter().enumerate().for_each(|(at, item)| assert_within(item, &stored[at], place));
        }
        _ => assert_eq!(sent, stored, "{place}"),
    }
}

fn rich_spec() -> Value {
    let items = json!([{ "key": "a", "path": "b", "mode": 256 }]);
    json!({
        "terminationGracePeriodSeconds": 0,
        "automountServiceAccountToken": false,
        "nodeSelector": { "a": "b" },
        "tolerations": [{ "key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 0 }],
        "initContainers": [{ "name": "side", "image": "hello:v1", "restartPolicy": "Always" }],
        "containers": [{
            "name": "main",
            "image": "hello:v1",
            "command": ["hello"],
            "args": ["", "a"],
            "ports": [{ "name": "http", "containerPort": 80, "hostPort": 8080 }],
            "resources": { "limits": { "memory": "32Mi" }, "requests": { "cpu": "10m" } },
            "envFrom": [{ "prefix": "A_", "configMapRef": { "name": "settings", "optional": false } }],
            "env": [
                { "name": "B", "valueFrom": { "secretKeyRef": { "name": "keys", "key": "binary" } } },
                { "name": "C", "valueFrom": { "fieldRef": { "fieldPath": "status.podIP" } } },
                { "name": "D", "valueFrom": { "resourceFieldRef": { "resource": "limits.memory", "divisor": "1Mi" } } },
            ],
            "livenessProbe": { "httpGet": { "port": "http", "httpHeaders": [{ "name": "a", "value": "b" }] } },
            "readinessProbe": { "tcpSocket": { "port": 80 }, "periodSeconds": 3 },
            "startupProbe": { "exec": { "command": ["hello"] }, "failureThreshold": 9 },
            "lifecycle": { "preStop": { "exec": { "command": ["hello"] } } },
            "volumeMounts": [{ "name": "a", "mountPath": "/a", "subPath": "b", "readOnly": true }],
        }],
        "volumes": [
            { "name": "a", "configMap": { "name": "settings", "items": items } },
            { "name": "b", "emptyDir": { "sizeLimit": "1Mi" } },
            { "name": "c", "hostPath": { "path": "/srv", "type": "Directory" } },
            { "name": "d", "projected": { "sources": [{ "secret": { "name": "keys", "items": items } }] } },
        ],
    })
}
