//! Small manifests as JSON, for tests to adjust. Every pod is labelled `app=NAME`.

use serde_json::{Value, json};

/// A container named `main`.
pub fn container(image: &str, arguments: &[&str]) -> Value {
    json!({ "name": "main", "image": image, "args": arguments })
}

/// The spec of a pod with one container.
pub fn pod_spec(container: Value) -> Value {
    json!({ "containers": [container] })
}

pub fn pod(name: &str, spec: Value) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": { "name": name, "labels": { "app": name } },
        "spec": spec,
    })
}

pub fn deployment(name: &str, replicas: usize, spec: Value) -> Value {
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": { "name": name },
        "spec": {
            "replicas": replicas,
            "selector": { "matchLabels": { "app": name } },
            "template": { "metadata": { "labels": { "app": name } }, "spec": spec },
        },
    })
}

pub fn daemon_set(name: &str, spec: Value) -> Value {
    let mut set = deployment(name, 0, spec);
    set["kind"] = "DaemonSet".into();
    set["spec"].as_object_mut().unwrap().remove("replicas");
    set
}

/// Its pods are not restarted.
pub fn job(name: &str, mut spec: Value) -> Value {
    spec["restartPolicy"] = "Never".into();
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": { "name": name },
        "spec": { "template": { "metadata": { "labels": { "app": name } }, "spec": spec } },
    })
}

/// A Service for the app of the same name.
pub fn service(name: &str, port: u16) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": { "name": name },
        "spec": { "selector": { "app": name }, "ports": [{ "port": port }] },
    })
}

pub fn node_port_service(name: &str, port: u16, node_port: u16) -> Value {
    let mut service = service(name, port);
    service["spec"]["type"] = "NodePort".into();
    service["spec"]["ports"][0]["nodePort"] = node_port.into();
    service
}

pub fn config_map(name: &str, data: Value) -> Value {
    json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": name }, "data": data })
}
