//! A pod's spec as a whole.

use std::collections::BTreeSet;

use super::{container, metadata, placement, volume};
use crate::names;
use crate::problem::{Field, Report};

/// What one part of a pod may refer to in another.
pub(super) struct Names<'a> {
    pub containers: BTreeSet<&'a str>,
    pub volumes: BTreeSet<&'a str>,
}

/// `pod` is a Pod or a template for one. `claims` names the volumes that its StatefulSet adds.
pub(super) fn check(pod: &Field, claims: &[&str], report: &mut Report) {
    let spec = pod.get("spec");
    let (init, main, volumes) =
        (spec.get("initContainers"), spec.get("containers"), spec.get("volumes"));
    report.require(&main);
    let mut names = Names {
        containers: unique_names(init.items().chain(main.items()), report),
        volumes: unique_names(volumes.items(), report),
    };
    names.volumes.extend(claims);
    volumes.items().for_each(|volume| volume::check(&volume, &names, report));
    for container in init.items() {
        container::check_init(&container, report);
    }
    for restart in main.items().filter_map(|container| container.find("restartPolicy")) {
        report.forbidden(
            &restart,
            "only a sidecar under initContainers has its own restartPolicy; set the pod's",
        );
    }

    let grace = spec.get("terminationGracePeriodSeconds");
    report.between(&grace, 0, u32::MAX.into());
    let mut host_ports = BTreeSet::new();
    for container in init.items().chain(main.items()) {
        container::check(&container, &names, grace.value.as_i64().unwrap_or(0), report);
        // Init containers end before the others start, so only sidecars keep their ports.
        if container.path.starts_with(&init.path) && container.find("restartPolicy").is_none() {
            continue;
        }
        for port in container.get("ports").items() {
            if port.value["hostPort"]
                .as_i64()
                .is_some_and(|host| !host_ports.insert((host, port.get("protocol").text())))
            {
                report.duplicate(&port.get("hostPort"));
            }
        }
    }

    report.one_of(&spec.get("restartPolicy"), &["Always", "OnFailure", "Never"]);
    report.check(&spec.get("nodeName"), names::dns_subdomain);
    report.check(&spec.get("hostname"), names::dns_label);
    report.check(&spec.get("subdomain"), names::dns_label);
    metadata::check_labels(&spec.get("nodeSelector"), report);
    placement::check(&spec, report);
    for secret in spec.get("imagePullSecrets").items() {
        report.demand(&secret.get("name"), names::dns_subdomain);
    }
}

pub(super) fn unique_names<'a>(
    items: impl Iterator<Item = Field<'a>>,
    report: &mut Report,
) -> BTreeSet<&'a str> {
    let mut seen = BTreeSet::new();
    for name in items.map(|item| item.get("name")) {
        report.demand(&name, names::dns_label);
        if !seen.insert(name.text()) {
            report.duplicate(&name);
        }
    }
    seen
}
