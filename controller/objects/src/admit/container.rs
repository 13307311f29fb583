//! One container: its image, ports and resources.

use skerry_protocol::edge::{RESOURCE_PREFIX, check_device_name};
use std::collections::BTreeSet;

use super::pod::Names;
use super::{env, probe, volume};
use crate::image::{ImageRef, is_file_path};
use crate::names;
use crate::problem::{Field, Report};
use crate::quantity::Quantity;

pub(super) const PROTOCOLS: &[&str] = &["TCP", "UDP"];

pub(super) fn check(container: &Field, pod: &Names, grace_seconds: i64, report: &mut Report) {
    report.demand(&container.get("image"), image);
    report.one_of(&container.get("imagePullPolicy"), &["Always", "IfNotPresent", "Never"]);
    ports(&container.get("ports"), report);
    resources(&container.get("resources"), report);
    env::check(container, pod, report);
    probe::check(container, grace_seconds, report);
    volume::check_mounts(&container.get("volumeMounts"), pod, report);
}

/// What applies to an entry of `initContainers` only.
pub(super) fn check_init(container: &Field, report: &mut Report) {
    if let Some(restart) = container.find("restartPolicy") {
        return report.one_of(&restart, &["Always"]);
    }
    for field in ["lifecycle", "startupProbe", "readinessProbe", "livenessProbe"] {
        if let Some(field) = container.find(field) {
            report.forbidden(
                &field,
                "may not be set for init containers without restartPolicy: Always",
            );
        }
    }
}

fn image(image: &str) -> Result<(), &'static str> {
    if is_file_path(image) {
        return Err(
            "the controller cannot read your files; apply this manifest with `skerry apply`, which uploads \
                    the file, or run `skerry push FILE NAME:TAG` and put that name here",
        );
    }
    ImageRef::parse(image).map(drop).map_err(|error| error.why)
}

pub(super) fn port_number(port: &Field, report: &mut Report) {
    report.between(port, 1, u16::MAX.into());
}

pub(super) fn port_number_or_name(port: &Field, report: &mut Report) {
    report.demand(port, names::port_name);
    port_number(port, report);
}

fn ports(ports: &Field, report: &mut Report) {
    let mut seen = BTreeSet::new();
    for port in ports.items() {
        let name = port.get("name");
        report.check(&name, names::port_name);
        if name.is_set() && !seen.insert(name.text()) {
            report.duplicate(&name);
        }
        report.require(&port.get("containerPort"));
        port_number(&port.get("containerPort"), report);
        port_number(&port.get("hostPort"), report);
        report.one_of(&port.get("protocol"), PROTOCOLS);
    }
}

pub(super) fn quantity(field: &Field, report: &mut Report) -> Option<Quantity> {
    let quantity = field.text().parse::<Quantity>().ok()?;
    if quantity.milli() < 0 {
        report.invalid(field, "must be greater than or equal to 0");
    }
    Some(quantity)
}

fn resources(resources: &Field, report: &mut Report) {
    let (limits, requests) = (resources.get("limits"), resources.get("requests"));
    for (resource, amount) in limits.entries().chain(requests.entries()) {
        let Some(quantity) = quantity(&amount, report) else { continue };
        let limit = limits.entry(resource);
        if limit.text().parse::<Quantity>().is_ok_and(|limit| quantity > limit) {
            report.invalid(
                &amount,
                format_args!("must be less than or equal to the limit of {}", limit.text()),
            );
        }
        if let Some(device) = resource.strip_prefix(RESOURCE_PREFIX) {
            let is_limit = limit.text().parse::<Quantity>().is_ok_and(|limit| limit == quantity);
            match check_device_name(device) {
                Err(why) => report.invalid(&amount, why),
                Ok(()) if !is_limit => {
                    report.invalid(&amount, "must be in `limits` too, with the same amount")
                }
                Ok(()) if quantity.value() > 1 || !quantity.is_whole() => {
                    report.invalid(&amount, "must be 1, since a name stands for one device")
                }
                Ok(()) => {}
            }
        }
        if resource == "memory" && !quantity.is_whole() {
            report.warn(
                &amount.path,
                format!(
                    "{quantity} is not a whole number of bytes: m is a thousandth, Mi a mebibyte"
                ),
            );
        }
    }
}
