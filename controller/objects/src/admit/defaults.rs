//! Kubernetes' defaults. The object has been decoded, so every field has the right type.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use serde_json::{Value, json};

use super::service::has_node_ports;
use super::{access, autoscaler, batch, endpoints, network_policy, storage, tenancy, workload};
use crate::Kind;
use crate::image::ImageRef;
use crate::json::{list, text};

const FILE_MODE: i64 = 0o644;
const AFFINITY_SECONDS: i64 = 3 * 60 * 60;

pub(super) fn apply(kind: Kind, object: &mut Value, old: Option<&Value>) {
    let old_spec = old.map_or(&Value::Null, |old| &old["spec"]);
    let metadata = section(object, "metadata");
    if !kind.namespaced() {
        remove(metadata, "namespace");
    }
    match kind {
        Kind::Namespace => {
            if let Some(name) = metadata.get("name").cloned() {
                metadata["labels"]["kubernetes.io/metadata.name"] = name;
            }
            set(section(object, "spec"), "finalizers", json!(["kubernetes"]));
        }
        Kind::Node
        | Kind::Ingress
        | Kind::Lease
        | Kind::PodDisruptionBudget
        | Kind::ResourceQuota => {
            section(object, "spec");
        }
        Kind::Pod => pod(section(object, "spec"), old_spec),
        Kind::ReplicaSet | Kind::Deployment | Kind::DaemonSet | Kind::StatefulSet => {
            workload::defaults(kind, section(object, "spec"));
        }
        Kind::ControllerRevision => set(object, "revision", 0),
        Kind::Job => batch::job_defaults(object, old_spec),
        Kind::CronJob => batch::cron_defaults(section(object, "spec")),
        Kind::HorizontalPodAutoscaler => autoscaler::defaults(section(object, "spec")),
        Kind::PersistentVolume => storage::volume_defaults(section(object, "spec")),
        Kind::PersistentVolumeClaim => storage::claim_defaults(section(object, "spec")),
        Kind::StorageClass => storage::class_defaults(object),
        Kind::PriorityClass => {
            set(object, "value", 0);
            set(object, "preemptionPolicy", "PreemptLowerPriority");
        }
        Kind::LimitRange => tenancy::limit_defaults(section(object, "spec")),
        Kind::Secret => {
            secret(object);
            access::defaults(kind, object);
        }
        Kind::Service => service(section(object, "spec"), old_spec),
        Kind::Endpoints => endpoints::defaults(object),
        Kind::EndpointSlice => endpoints::slice_defaults(object),
        Kind::NetworkPolicy => network_policy::defaults(section(object, "spec")),
        Kind::ServiceAccount
        | Kind::User
        | Kind::Role
        | Kind::ClusterRole
        | Kind::RoleBinding
        | Kind::ClusterRoleBinding
        | Kind::ValidatingAdmissionPolicy
        | Kind::ValidatingAdmissionPolicyBinding => access::defaults(kind, object),
        Kind::CustomResourceDefinition => crate::custom::definition::defaults(object),
        Kind::Custom(_) | Kind::ConfigMap | Kind::Event | Kind::Image => {}
    }
}

pub(crate) fn set(parent: &mut Value, field: &str, default: impl Into<Value>) {
    if parent.get(field).is_none() {
        parent[field] = default.into();
    }
}

/// The struct in `field`, made if need be.
pub(crate) fn section<'a>(parent: &'a mut Value, field: &str) -> &'a mut Value {
    set(parent, field, json!({}));
    &mut parent[field]
}

pub(super) fn remove(parent: &mut Value, field: &str) -> Option<Value> {
    parent.as_object_mut()?.remove(field)
}

pub(super) fn each<'a>(
    parent: &'a mut Value,
    field: &str,
) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    parent.get_mut(field).and_then(Value::as_array_mut).into_iter().flatten()
}

/// Sets a default in the struct at a JSON pointer, if that struct is there.
fn set_in(parent: &mut Value, pointer: &str, field: &str, default: impl Into<Value>) {
    if let Some(inner) = parent.pointer_mut(pointer) {
        set(inner, field, default);
    }
}

pub(super) fn pod_template(owner_spec: &mut Value) {
    let template = section(owner_spec, "template");
    section(template, "metadata");
    pod_spec(section(template, "spec"));
}

/// What a pod gets beyond the defaults of a template. What its class gave the `old` spec is kept.
fn pod(spec: &mut Value, old: &Value) {
    pod_spec(spec);
    for field in ["priority", "preemptionPolicy"] {
        if let Some(given) = old.get(field) {
            set(spec, field, given.clone());
        }
    }
    set(spec, "enableServiceLinks", true);
    for containers in ["initContainers", "containers"] {
        for resources in each(spec, containers).map(|container| section(container, "resources")) {
            for (resource, limit) in resources["limits"].as_object().cloned().into_iter().flatten()
            {
                set(section(resources, "requests"), &resource, limit);
            }
        }
    }
}

fn pod_spec(spec: &mut Value) {
    set(spec, "dnsPolicy", "ClusterFirst");
    set(spec, "restartPolicy", "Always");
    set(spec, "schedulerName", "default-scheduler");
    set(spec, "securityContext", json!({}));
    set(spec, "terminationGracePeriodSeconds", 30);
    each(spec, "initContainers").for_each(container);
    each(spec, "containers").for_each(container);
    each(spec, "volumes").for_each(volume);
}

fn container(container: &mut Value) {
    let floats = ImageRef::parse(text(&container["image"]))
        .is_ok_and(|image| image.tag.map_or(image.digest.is_none(), |tag| tag == "latest"));
    set(container, "imagePullPolicy", if floats { "Always" } else { "IfNotPresent" });
    set(container, "resources", json!({}));
    set(container, "terminationMessagePath", "/dev/termination-log");
    set(container, "terminationMessagePolicy", "File");
    each(container, "ports").for_each(|port| set(port, "protocol", "TCP"));
    each(container, "env")
        .for_each(|variable| set_in(variable, "/valueFrom/fieldRef", "apiVersion", "v1"));
    let probes = ["/startupProbe", "/readinessProbe", "/livenessProbe"];
    for probe in probes {
        set_in(container, probe, "timeoutSeconds", 1);
        set_in(container, probe, "periodSeconds", 10);
        set_in(container, probe, "successThreshold", 1);
        set_in(container, probe, "failureThreshold", 3);
    }
    for handler in probes.into_iter().chain(["/lifecycle/postStart", "/lifecycle/preStop"]) {
        if let Some(handler) = container.pointer_mut(handler) {
            set_in(handler, "/httpGet", "path", "/");
            set_in(handler, "/httpGet", "scheme", "HTTP");
        }
    }
}

fn volume(volume: &mut Value) {
    if volume.as_object().is_some_and(|fields| fields.keys().all(|field| field == "name")) {
        set(volume, "emptyDir", json!({}));
    }
    for source in ["/configMap", "/secret", "/downwardAPI", "/projected"] {
        set_in(volume, source, "defaultMode", FILE_MODE);
    }
    downward_api(volume);
    if let Some(projected) = volume.get_mut("projected") {
        each(projected, "sources").for_each(downward_api);
    }
}

fn downward_api(source: &mut Value) {
    if let Some(downward) = source.get_mut("downwardAPI") {
        each(downward, "items").for_each(|item| set_in(item, "/fieldRef", "apiVersion", "v1"));
    }
}

fn secret(secret: &mut Value) {
    set(secret, "type", "Opaque");
    if let Some(Value::Object(entries)) = remove(secret, "stringData") {
        for (key, value) in entries {
            secret["data"][key] =
                base64::engine::general_purpose::STANDARD.encode(text(&value)).into();
        }
    }
}

/// `old` is the stored spec, or null. What was allocated to it is kept.
fn service(spec: &mut Value, old: &Value) {
    set(spec, "type", "ClusterIP");
    set(spec, "sessionAffinity", "None");
    if spec["sessionAffinity"] == "ClientIP" {
        let by_client = section(section(spec, "sessionAffinityConfig"), "clientIP");
        set(by_client, "timeoutSeconds", AFFINITY_SECONDS);
    } else {
        remove(spec, "sessionAffinityConfig");
    }
    for port in each(spec, "ports") {
        set(port, "protocol", "TCP");
        if let Some(number) = port.get("port").cloned() {
            set(port, "targetPort", number);
        }
    }
    if spec["type"] == "ExternalName" {
        let unused = ["clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy"];
        shed(spec, old, &unused);
        remove(spec, "internalTrafficPolicy");
    } else {
        service_address(spec, old);
    }
    if spec["type"] == "LoadBalancer" {
        set(spec, "allocateLoadBalancerNodePorts", true);
    } else {
        shed(spec, old, &["allocateLoadBalancerNodePorts"]);
    }
    if has_node_ports(spec) {
        set(spec, "externalTrafficPolicy", "Cluster");
        keep_node_ports(spec, list(&old["ports"]));
    } else if has_node_ports(old) {
        shed(spec, old, &["externalTrafficPolicy"]);
        for port in each(spec, "ports") {
            if list(&old["ports"]).iter().any(|old| old.get("nodePort") == port.get("nodePort")) {
                remove(port, "nodePort");
            }
        }
    }
}

/// Drops what a Service's former type called for, unless the update itself changes it.
fn shed(spec: &mut Value, old: &Value, fields: &[&str]) {
    for field in fields {
        if spec.get(field) == old.get(field) {
            remove(spec, field);
        }
    }
}

fn service_address(spec: &mut Value, old: &Value) {
    set(spec, "internalTrafficPolicy", "Cluster");
    set(spec, "ipFamilyPolicy", "SingleStack");
    set(spec, "ipFamilies", json!(["IPv4"]));
    if let Some(address) = spec.pointer("/clusterIPs/0").or(old.get("clusterIP")).cloned() {
        set(spec, "clusterIP", address);
    }
    if let Some(addresses) =
        old.get("clusterIPs").filter(|_| spec.get("clusterIP") == old.get("clusterIP"))
    {
        set(spec, "clusterIPs", addresses.clone());
    }
    if spec["clusterIP"] == "None" {
        set(spec, "clusterIPs", json!(["None"]));
    }
}

/// A port without a node port gets the one it had under the same name, unless another asks for it.
fn keep_node_ports(spec: &mut Value, old: &[Value]) {
    let asked: BTreeSet<_> =
        list(&spec["ports"]).iter().filter_map(|port| port["nodePort"].as_i64()).collect();
    let before: BTreeMap<_, _> =
        old.iter().map(|port| (text(&port["name"]), port["nodePort"].as_i64())).collect();
    for port in each(spec, "ports") {
        if let Some(&Some(number)) = before.get(text(&port["name"]))
            && !asked.contains(&number)
        {
            set(port, "nodePort", number);
        }
    }
}
