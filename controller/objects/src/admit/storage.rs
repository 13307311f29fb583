//! PersistentVolumes, their claims and their classes.

use serde_json::Value;

use super::container::quantity;
use super::defaults::set;
use super::{metadata, placement, volume};
use crate::json::list;
use crate::names;
use crate::problem::{Field, Report};

/// The last is how the controller records a directory that it had a device make.
pub(super) const SOURCES: [&str; 3] = ["hostPath", "local", "csi"];
const RECLAIM_POLICIES: &[&str] = &["Retain", "Delete"];

pub(super) fn volume_defaults(spec: &mut Value) {
    set(spec, "persistentVolumeReclaimPolicy", "Retain");
    set(spec, "volumeMode", "Filesystem");
}

pub(super) fn claim_defaults(spec: &mut Value) {
    set(spec, "volumeMode", "Filesystem");
}

pub(super) fn class_defaults(class: &mut Value) {
    set(class, "reclaimPolicy", "Delete");
    set(class, "volumeBindingMode", "Immediate");
}

pub(super) fn check_volume(spec: &Field, report: &mut Report) {
    access_modes(spec, report);
    size(&spec.get("capacity"), report);
    report.one_of(&spec.get("persistentVolumeReclaimPolicy"), RECLAIM_POLICIES);
    report.check(&spec.get("storageClassName"), names::dns_subdomain);
    let affinity = spec.get("nodeAffinity");
    if affinity.is_set() && report.require(&affinity.get("required")) {
        placement::check_node_selector(&affinity.get("required"), report);
    }
    let mut sources = SOURCES.into_iter().filter_map(|name| Some((name, spec.find(name)?)));
    match sources.next() {
        Some(("hostPath", host)) => volume::check_host_path(&host, report),
        Some(("local", local)) => {
            report.demand(&local.get("path"), names::absolute_path);
            if !affinity.is_set() {
                report.missing(&affinity, "a local volume must say which node it is on");
            }
        }
        Some((_, provisioned)) => {
            report.require(&provisioned.get("driver"));
            report.require(&provisioned.get("volumeHandle"));
        }
        None => report.missing(spec, "must specify a volume type: hostPath or local"),
    }
    sources
        .for_each(|(_, other)| report.forbidden(&other, "may not specify more than 1 volume type"));
}

pub(super) fn check_claim(spec: &Field, report: &mut Report) {
    access_modes(spec, report);
    size(&spec.get("resources").get("requests"), report);
    metadata::check_selector(&spec.get("selector"), report);
    report.check(&spec.get("volumeName"), names::path_segment);
    // An empty name asks for a volume of no class.
    if spec.value["storageClassName"] != "" {
        report.check(&spec.get("storageClassName"), names::dns_subdomain);
    }
}

pub(super) fn check_class(class: &Field, report: &mut Report) {
    report.demand(&class.get("provisioner"), names::annotation_key);
    report.one_of(&class.get("reclaimPolicy"), RECLAIM_POLICIES);
    report.one_of(&class.get("volumeBindingMode"), &["Immediate", "WaitForFirstConsumer"]);
    for term in class.get("allowedTopologies").items() {
        for expression in term.get("matchLabelExpressions").items() {
            report.demand(&expression.get("key"), names::label_key);
            report.require(&expression.get("values"));
        }
    }
}

fn access_modes(spec: &Field, report: &mut Report) {
    const ONE_POD: &str = "ReadWriteOncePod";
    let modes = spec.get("accessModes");
    if !modes.is_set() {
        report.missing(&modes, "at least 1 access mode is required, such as ReadWriteOnce");
    }
    for mode in modes.items() {
        report.one_of(&mode, &["ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany", ONE_POD]);
    }
    let is_one_pod = |mode: &Value| mode == ONE_POD;
    if list(modes.value).iter().any(is_one_pod) && !list(modes.value).iter().all(is_one_pod) {
        report.forbidden(&modes, "may not use ReadWriteOncePod with other access modes");
    }
}

fn size(amounts: &Field, report: &mut Report) {
    let storage = amounts.entry("storage");
    report.require(&storage);
    if quantity(&storage, report).is_some_and(|size| size.value() == 0) {
        report.invalid(&storage, "must be greater than zero");
    }
    for (_, other) in amounts.entries().filter(|(name, _)| *name != "storage") {
        report.forbidden(&other, "a volume has no resource but `storage`");
    }
}
