//! Environment variables, and the downward API that they share with volumes.

use super::pod::Names;
use crate::problem::{Field, Report};
use crate::text::{CURLY_QUOTES, lookalike_hint};
use crate::{names, variables};

const FIELDS_FOR_ENV: &[&str] = &[
    "metadata.name",
    "metadata.namespace",
    "metadata.uid",
    "spec.nodeName",
    "status.hostIP",
    "status.hostIPs",
    "status.podIP",
    "status.podIPs",
];
pub(super) const FIELDS_FOR_FILES: &[&str] = &[
    "metadata.name",
    "metadata.namespace",
    "metadata.uid",
    "metadata.labels",
    "metadata.annotations",
];

pub(super) fn check(container: &Field, pod: &Names, report: &mut Report) {
    for variable in container.get("env").items() {
        report.demand(&variable.get("name"), names::env_name);
        let value = variable.get("value");
        if value.text().starts_with(CURLY_QUOTES) && value.text().ends_with(CURLY_QUOTES) {
            report.warn(
                &value.path,
                format!("the quotes are part of the value{}", lookalike_hint("“")),
            );
        }
        let Some(from) = variable.find("valueFrom") else { continue };
        if value.is_set() {
            report.forbidden(&from, "may not be specified when `value` is not empty");
        }
        report.exactly_one(
            &from,
            &[],
            "fieldRef, resourceFieldRef, configMapKeyRef or secretKeyRef",
        );
        check_downward(&from, FIELDS_FOR_ENV, pod, report);
        for reference in
            ["configMapKeyRef", "secretKeyRef"].into_iter().filter_map(|field| from.find(field))
        {
            report.demand(&reference.get("name"), variables::source_name);
            report.demand(&reference.get("key"), names::data_key);
        }
    }
    for from in container.get("envFrom").items() {
        report.check(&from.get("prefix"), names::env_name);
        report.exactly_one(&from, &["prefix"], "configMapRef or secretRef");
        for reference in
            ["configMapRef", "secretRef"].into_iter().filter_map(|field| from.find(field))
        {
            report.demand(&reference.get("name"), variables::source_name);
        }
    }
}

/// The `fieldRef` and `resourceFieldRef` of a variable or a file.
pub(super) fn check_downward(source: &Field, offered: &[&str], pod: &Names, report: &mut Report) {
    if let Some(reference) = source.find("fieldRef") {
        report.one_of(&reference.get("apiVersion"), &["v1"]);
        field_path(&reference.get("fieldPath"), offered, report);
    }
    let Some(reference) = source.find("resourceFieldRef") else { return };
    let (resource, container) = (reference.get("resource"), reference.get("containerName"));
    report.require(&resource);
    report.one_of(&resource, &["limits.cpu", "limits.memory", "requests.cpu", "requests.memory"]);
    let divisors: &[&str] = if resource.text().ends_with(".cpu") {
        &["1m", "1"]
    } else {
        &["1", "1k", "1M", "1G", "1T", "1P", "1E", "1Ki", "1Mi", "1Gi", "1Ti", "1Pi", "1Ei"]
    };
    report.one_of(&reference.get("divisor"), divisors);
    if container.is_set() && !pod.containers.contains(container.text()) {
        report.invalid(&container, "the pod has no container of this name");
    }
}

fn field_path(path: &Field, offered: &[&str], report: &mut Report) {
    report.require(path);
    let key_in = |map: &str| path.text().strip_prefix(map)?.strip_prefix("['")?.strip_suffix("']");
    if let Some(key) = key_in("metadata.labels") {
        report.check_key(path, key, names::label_key);
    } else if let Some(key) = key_in("metadata.annotations") {
        report.check_key(path, key, names::annotation_key);
    } else {
        report.one_of(
            path,
            &[offered, &["metadata.labels['KEY']", "metadata.annotations['KEY']"]].concat(),
        );
    }
}
