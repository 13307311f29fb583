//! Ingresses.

use std::net::IpAddr;

use super::container::port_number;
use crate::problem::{Field, Report};
use crate::{INGRESS_CLASS, names};

pub(super) fn check(spec: &Field, report: &mut Report) {
    let class = spec.get("ingressClassName");
    report.check(&class, names::dns_subdomain);
    if class.is_set() && class.text() != INGRESS_CLASS {
        let why = format!("this Ingress is not served: use the class {INGRESS_CLASS:?}, or none");
        report.warn(&class.path, why);
    }
    match spec.find("defaultBackend") {
        Some(default) => backend(&default, report),
        None if spec.find("rules").is_none() => {
            report.invalid(spec, "either `defaultBackend` or `rules` must be specified");
        }
        None => {}
    }
    for rule in spec.get("rules").items() {
        report.check(&rule.get("host"), host);
        let Some(http) = rule.find("http") else { continue };
        report.require(&http.get("paths"));
        for route in http.get("paths").items() {
            path(&route, report);
            backend(&route.get("backend"), report);
        }
    }
    for tls in spec.get("tls").items() {
        tls.get("hosts").items().for_each(|name| report.check(&name, host));
        report.check(&tls.get("secretName"), names::dns_subdomain);
    }
}

fn host(text: &str) -> Result<(), &'static str> {
    if text.parse::<IpAddr>().is_ok() {
        return Err("must be a DNS name, not an IP address");
    }
    names::dns_subdomain(text.strip_prefix("*.").unwrap_or(text))
}

fn path(route: &Field, report: &mut Report) {
    let (path, kind) = (route.get("path"), route.get("pathType"));
    report.require(&kind);
    report.one_of(&kind, &["Exact", "ImplementationSpecific", "Prefix"]);
    let (text, literal) = (path.text(), matches!(kind.text(), "Exact" | "Prefix"));
    if !text.starts_with('/') && (literal || path.is_set()) {
        report.invalid(&path, "must be an absolute path");
    }
    let inner = ["//", "/./", "/../", "%2f", "%2F"].into_iter().find(|part| text.contains(part));
    let last = ["/..", "/."].into_iter().find(|part| text.ends_with(part));
    if let Some(part) = inner.or(last).filter(|_| literal) {
        report.invalid(&path, format_args!("must not contain '{part}'"));
    }
}

fn backend(backend: &Field, report: &mut Report) {
    report.exactly_one(backend, &[], "service");
    let Some(service) = backend.find("service") else { return };
    report.demand(&service.get("name"), names::service_name);
    let port = service.get("port");
    report.exactly_one(&port, &[], "name or number");
    report.check(&port.get("name"), names::port_name);
    port_number(&port.get("number"), report);
}
