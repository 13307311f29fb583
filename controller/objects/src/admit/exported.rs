//! Removes what another cluster wrote into an object that was exported from it.

use serde_json::{Value, json};

use super::defaults::{each, remove};
use super::service::is_service_address;
use crate::Kind;
use crate::json::{list, text};
use crate::problem::Report;

const MIRRORED_TAINTS: [&str; 3] = [
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
    "node.kubernetes.io/unschedulable",
];

pub(super) fn strip(kind: Kind, object: &mut Value, report: &mut Report) {
    if let Some(metadata) = object.get_mut("metadata") {
        remove(metadata, "managedFields");
        remove(metadata, "selfLink");
    }
    match (kind, object.get_mut("spec")) {
        (Kind::Pod, Some(spec)) => {
            token_volume(spec, report);
            let injected = ["not-ready", "unreachable"].map(|state| {
                let key = format!("node.kubernetes.io/{state}");
                json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300})
            });
            if list(&spec["tolerations"]) == injected {
                remove(spec, "tolerations");
            }
        }
        (Kind::Service, Some(spec)) => foreign_address(spec, report),
        // These taints only mirror the node's conditions and `unschedulable`.
        (Kind::Node, Some(spec)) => {
            let is_mirror = |taint: &Value| MIRRORED_TAINTS.contains(&text(&taint["key"]));
            if list(&spec["taints"]).iter().any(is_mirror) {
                let why = "a taint that mirrors the node's state is left out; cordon the node, or use a key of your own";
                report.warn("spec.taints", why);
            }
            drop_items(spec, "taints", is_mirror);
        }
        _ => {}
    }
}

/// Kubernetes mounts a token for its own API into every pod.
fn token_volume(spec: &mut Value, report: &mut Report) {
    let injected = |volume: &Value| {
        text(&volume["name"]).starts_with("kube-api-access-")
            && volume["projected"]["sources"][0].get("serviceAccountToken").is_some()
    };
    let Some(index) = list(&spec["volumes"]).iter().position(injected) else { return };
    let name = spec["volumes"][index]["name"].clone();
    let named = |item: &Value| item["name"] == name;
    drop_items(spec, "volumes", named);
    for containers in ["initContainers", "containers"] {
        each(spec, containers).for_each(|container| drop_items(container, "volumeMounts", named));
    }
    report.warn(
        &format!("spec.volumes[{index}]"),
        "left out, with its mounts: Kubernetes added this volume for a service account's token",
    );
}

fn drop_items(parent: &mut Value, field: &str, unwanted: impl Fn(&Value) -> bool) {
    if let Some(Value::Array(items)) = parent.get_mut(field) {
        items.retain(|item| !unwanted(item));
        if items.is_empty() {
            remove(parent, field);
        }
    }
}

/// People write `clusterIP` alone; a server repeats it in `clusterIPs`.
fn foreign_address(spec: &mut Value, report: &mut Report) {
    let foreign =
        text(&spec["clusterIP"]).parse().is_ok_and(|address| !is_service_address(address));
    if foreign && spec["clusterIPs"][0] == spec["clusterIP"] {
        remove(spec, "clusterIP");
        remove(spec, "clusterIPs");
        report.warn(
            "spec.clusterIP",
            "left out: it is another cluster's address, so the Service gets one of Skerry's",
        );
    }
}
