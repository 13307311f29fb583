//! What an update may not change.

use std::collections::HashSet;

use serde_json::Value;

use super::defaults::{each, remove};
use super::{batch, storage};
use crate::Kind;
use crate::annotations::{EGRESS, OUTBOX, PER_SITE, PUBLISH, STOP_AFTER_DISCONNECT, SUBSCRIBE};
use crate::json::{list, text};
use crate::problem::{Field, Report};
use crate::quantity::Quantity;

pub(super) fn check(kind: Kind, new: &Field, old: &Value, report: &mut Report) {
    let per_site = new.get("metadata").get("annotations").entry(PER_SITE);
    if (*per_site.value == "true") != (old["metadata"]["annotations"][PER_SITE] == "true")
        && kind == Kind::Deployment
    {
        report
            .forbidden(&per_site, "field is immutable; delete the Deployment and create it again");
    }
    let mut keep = |path: &str, why: &str| {
        let field = path.split('.').fold(new.clone(), |field, name| field.get(name));
        if field.value != path.split('.').fold(old, |value, name| &value[name]) {
            report.forbidden(
                &field,
                format_args!("field is immutable{why}; delete the {kind} and create it again"),
            );
        }
    };
    keep("metadata.name", "");
    fixed(kind).split_whitespace().for_each(|path| keep(path, ""));
    match kind {
        Kind::PersistentVolume => {
            storage::SOURCES.iter().for_each(|source| keep(&format!("spec.{source}"), ""));
            if old["spec"].get("nodeAffinity").is_some() {
                keep("spec.nodeAffinity", " once it is set");
            }
        }
        Kind::PersistentVolumeClaim => {
            for field in ["volumeName", "storageClassName"] {
                if old["spec"].get(field).is_some() {
                    keep(&format!("spec.{field}"), " once it is set");
                }
            }
        }
        Kind::Service
            if old["spec"].get("clusterIP").is_some()
                && new.value["spec"]["type"] != "ExternalName" =>
        {
            keep("spec.clusterIP", "")
        }
        _ => {}
    }
    if old["immutable"] == true && !kind.is_custom() {
        ["immutable", "data", "binaryData"]
            .into_iter()
            .for_each(|field| keep(field, " when `immutable` is set"));
    }
    let (finalizers, before) = (new.get("metadata").get("finalizers"), &old["metadata"]);
    if !before["deletionTimestamp"].is_null() {
        let known: HashSet<_> = list(&before["finalizers"]).iter().collect();
        if list(finalizers.value).iter().any(|name| !known.contains(name)) {
            let why = "no new finalizers can be added if the object is being deleted";
            report.forbidden(&finalizers, why);
        }
    }
    match kind {
        Kind::Pod => pod(new, old, report),
        Kind::Job => job(new, old, report),
        Kind::PersistentVolumeClaim => claim_size(new, old, report),
        _ => {}
    }
}

/// The fields that never change.
fn fixed(kind: Kind) -> &'static str {
    match kind {
        Kind::ReplicaSet | Kind::Deployment | Kind::DaemonSet => "spec.selector",
        Kind::StatefulSet => {
            "spec.selector spec.serviceName spec.podManagementPolicy spec.volumeClaimTemplates"
        }
        Kind::ControllerRevision => "data",
        Kind::Job => "spec.selector spec.completions spec.completionMode",
        Kind::PersistentVolumeClaim => "spec.accessModes spec.selector spec.resources.limits",
        Kind::StorageClass => "provisioner parameters reclaimPolicy volumeBindingMode",
        Kind::PriorityClass => "value preemptionPolicy",
        Kind::ResourceQuota => "spec.scopes",
        Kind::EndpointSlice => "addressType",
        Kind::CustomResourceDefinition => "spec.scope spec.names.kind",
        Kind::Secret => "type",
        _ => "",
    }
}

fn job(new: &Field, old: &Value, report: &mut Report) {
    let [after, before] = [new.value, old].map(|job| batch::fixed_template(&job["spec"], old));
    if let Some(changed) =
        difference(Field { value: &after, path: "spec.template".into() }, &before)
    {
        report.forbidden(&changed, "field is immutable; delete the Job and create it again");
    }
}

fn claim_size(new: &Field, old: &Value, report: &mut Report) {
    let request = new.get("spec").get("resources").get("requests").entry("storage");
    let [after, before, held] = [
        request.value,
        &old["spec"]["resources"]["requests"]["storage"],
        &old["status"]["capacity"]["storage"],
    ]
    .map(|size| text(size).parse::<Quantity>().ok());
    if after != before && old["status"]["phase"] != "Bound" {
        let why = "only a bound claim can be resized; delete it and create it again";
        report.forbidden(&request, why);
    } else if after < before && after <= held {
        report.forbidden(&request, "field can not be less than status.capacity");
    }
}

fn pod(new: &Field, old: &Value, report: &mut Report) {
    let (mut after, mut before) = (new.value["spec"].clone(), old["spec"].clone());
    for spec in [&mut after, &mut before] {
        remove(spec, "tolerations");
        for containers in ["initContainers", "containers"] {
            for container in each(spec, containers) {
                remove(container, "image");
            }
        }
    }
    const ADVICE: &str = "delete the pod and create it again, or use a Deployment";
    if let Some(changed) = difference(Field { value: &after, path: "spec".into() }, &before) {
        report.forbidden(
            &changed,
            format_args!(
                "pod updates may not change fields other than a container's image; {ADVICE}"
            ),
        );
    }
    // These are part of what the pod was started with, like its spec.
    for (name, what) in [
        (EGRESS, "grants are"),
        (PUBLISH, "grants are"),
        (SUBSCRIBE, "grants are"),
        (OUTBOX, "outbox is"),
        (STOP_AFTER_DISCONNECT, "lease is"),
    ] {
        let annotation = new.get("metadata").get("annotations").entry(name);
        if *annotation.value != old["metadata"]["annotations"][name] {
            report.forbidden(
                &annotation,
                format_args!("a pod's {what} fixed when it is created; {ADVICE}"),
            );
        }
    }
}

/// The first and innermost field that differs.
fn difference<'a>(new: Field<'a>, old: &Value) -> Option<Field<'a>> {
    match (new.value, old) {
        (Value::Object(after), Value::Object(before)) => {
            after.keys().chain(before.keys()).find_map(|name| {
                (after.get(name) != before.get(name))
                    .then(|| difference(new.get(name), &old[name]))?
            })
        }
        (Value::Array(after), Value::Array(before)) if after.len() == before.len() => {
            new.items().zip(before).find_map(|(item, old)| difference(item, old))
        }
        (after, before) => (after != before).then_some(new),
    }
}
