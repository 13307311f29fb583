//! Merges every Ingress into the one list that a node serves.

use std::cmp::Reverse;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use skerry_objects::{Kind, Status};
use skerry_protocol::pod::Transport;
use skerry_protocol::site::{Backend, HostCertificate, Ingress, PathRule, Route};

use crate::json::Json;
use crate::store::{Key, Store};
use crate::view::{BackendView, Target, View};

pub(super) fn merge(view: &View, store: &Store) -> Result<Ingress, Status> {
    // Where two say the same, the older holds, so that a new Ingress cannot take over a host.
    let mut all: Vec<_> = view.ingresses().collect();
    all.sort_by_key(|(_, ingress)| &ingress.created);
    let (mut routes, mut fallbacks, mut certificates) = (Vec::new(), Vec::new(), Vec::new());
    for (key, ingress) in all {
        let route = |host: &str, path, backend| Route {
            host: host.to_owned(),
            path,
            backend: lower(view, key, backend),
        };
        let rules = ingress.rules.iter();
        routes
            .extend(rules.clone().map(|(host, path, backend)| route(host, path.clone(), backend)));
        if let Some(backend) = &ingress.default_backend {
            let hosts = rules.map(|(host, ..)| host.as_str()).chain([""]);
            fallbacks.extend(hosts.map(|host| route(host, PathRule::Prefix("/".into()), backend)));
        }
        for (hosts, name) in &ingress.tls {
            certificates.extend(certificate(store, &key.sibling(Kind::Secret, name), hosts)?);
        }
    }
    routes.sort_by_key(precedence);
    fallbacks.sort_by_key(precedence);
    fallbacks.dedup();
    routes.append(&mut fallbacks);
    Ok(Ingress { routes, certificates })
}

/// A named host before a wildcard before any; then the longest path; then exact before prefix.
fn precedence(route: &Route) -> (bool, bool, Reverse<usize>, bool) {
    let (path, is_prefix) = match &route.path {
        PathRule::Exact(path) => (path.as_str(), false),
        PathRule::Prefix(path) => (path.trim_end_matches('/'), true),
    };
    (route.host.is_empty(), route.host.starts_with('*'), Reverse(path.len()), is_prefix)
}

pub(super) fn lower(view: &View, ingress: &Key, backend: &BackendView) -> Backend {
    let service = view.service(&ingress.sibling(Kind::Service, &backend.service));
    let mut ports = service.into_iter().flat_map(|service| &service.ports);
    let port = ports.find(|port| {
        port.transport == Transport::Tcp
            && match &backend.port {
                Target::Number(number) => port.port == *number,
                Target::Name(name) => port.name == *name,
            }
    });
    Backend {
        namespace: ingress.namespace.to_string(),
        service: backend.service.clone(),
        port: port.map(|port| port.port),
    }
}

pub(super) fn certificate(
    store: &Store,
    key: &Key,
    hosts: &[String],
) -> Result<Option<HostCertificate>, Status> {
    Ok(store.get(key)?.and_then(|secret| {
        let entry = |name: &str| STANDARD.decode(secret["data"].get(name)?.text()).ok();
        Some(HostCertificate {
            hosts: hosts.to_vec(),
            secret: key.to_string(),
            chain: entry("tls.crt")?.into(),
            key: entry("tls.key")?.into(),
        })
    }))
}
