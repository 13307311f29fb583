//! Volumes and their mounts.

use std::collections::BTreeSet;

use super::container::quantity;
use super::env::{FIELDS_FOR_FILES, check_downward};
use super::pod::Names;
use crate::names;
use crate::problem::{Field, Report};
use crate::text::{did_you_mean, quoted};

pub(super) fn check(volume: &Field, pod: &Names, report: &mut Report) {
    report.exactly_one(
        volume,
        &["name"],
        "emptyDir, configMap, secret, downwardAPI, projected, hostPath or persistentVolumeClaim",
    );
    quantity(&volume.get("emptyDir").get("sizeLimit"), report);
    if let Some(host) = volume.find("hostPath") {
        check_host_path(&host, report);
    }
    if let Some(claim) = volume.find("persistentVolumeClaim") {
        report.demand(&claim.get("claimName"), names::dns_subdomain);
    }
    let mut paths = BTreeSet::new();
    files(volume, "secretName", pod, &mut paths, report);
    let projected = volume.get("projected");
    mode(&projected.get("defaultMode"), report);
    for source in projected.get("sources").items() {
        report.exactly_one(&source, &[], "configMap, secret or downwardAPI");
        files(&source, "name", pod, &mut paths, report);
    }
}

pub(super) fn check_host_path(host: &Field, report: &mut Report) {
    report.demand(&host.get("path"), names::absolute_path);
    report.one_of(&host.get("type"), &["Directory", "DirectoryOrCreate", "File", "FileOrCreate"]);
}

/// The sources of files that a volume and a projection have in common, but for the name of the
/// field that names a Secret. `paths` gathers the files of the whole volume.
fn files<'a>(
    source: &Field<'a>,
    secret_name: &str,
    pod: &Names,
    paths: &mut BTreeSet<&'a str>,
    report: &mut Report,
) {
    for (field, name) in
        [("configMap", Some("name")), ("secret", Some(secret_name)), ("downwardAPI", None)]
    {
        let Some(from) = source.find(field) else { continue };
        if let Some(name) = name {
            report.demand(&from.get(name), crate::variables::source_name);
        }
        mode(&from.get("defaultMode"), report);
        for item in from.get("items").items() {
            let path = item.get("path");
            report.demand(&path, names::projected_path);
            if !paths.insert(path.text()) {
                report.duplicate(&path);
            }
            mode(&item.get("mode"), report);
            if name.is_some() {
                report.demand(&item.get("key"), names::data_key);
                continue;
            }
            report.exactly_one(&item, &["path", "mode"], "fieldRef or resourceFieldRef");
            check_downward(&item, FIELDS_FOR_FILES, pod, report);
            if let Some(resource) = item.find("resourceFieldRef") {
                report.require(&resource.get("containerName"));
            }
        }
    }
}

fn mode(mode: &Field, report: &mut Report) {
    if mode.value.as_i64().is_some_and(|bits| !(0..=0o777).contains(&bits)) {
        report.invalid(
            mode,
            "must be between 0 and 0777; write octal with a leading zero, as in 0644 (420 in JSON)",
        );
    }
}

pub(super) fn check_mounts(mounts: &Field, pod: &Names, report: &mut Report) {
    let mut paths = BTreeSet::new();
    for mount in mounts.items() {
        if report.is_full() {
            return;
        }
        let (name, path) = (mount.get("name"), mount.get("mountPath"));
        if report.require(&name) && !pod.volumes.contains(name.text()) {
            let hint = did_you_mean(name.text(), pod.volumes.iter().copied());
            report.error(
                &name.path,
                format!("Not found: the pod has no volume {}{hint}", quoted(name.text())),
            );
        }
        report.demand(&path, names::no_backsteps);
        if !paths.insert(path.text().trim_matches('/')) {
            report.invalid(&path, "must be unique");
        }
        report.check(&mount.get("subPath"), names::relative_path);
    }
}
