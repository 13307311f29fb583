//! What is kept in memory of an Ingress.

use std::sync::Arc;

use serde_json::Value;
use skerry_objects::INGRESS_CLASS as CLASS;
use skerry_protocol::site::PathRule;

use super::Target;
use crate::json::Json;

/// What `ingressClassName` replaced. Charts still set it.
const CLASS_ANNOTATION: &str = "kubernetes.io/ingress.class";

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct IngressView {
    pub created: Arc<str>,
    pub rules: Vec<(String, PathRule, BackendView)>,
    pub default_backend: Option<BackendView>,
    /// Hosts, and the name of their Secret.
    pub tls: Vec<(Vec<String>, String)>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct BackendView {
    pub service: String,
    pub port: Target,
}

impl IngressView {
    /// `None` for one that is meant for another ingress controller.
    pub(super) fn of(ingress: &Value) -> Option<Self> {
        let spec = &ingress["spec"];
        let class = spec["ingressClassName"].as_str().or(ingress.annotation(CLASS_ANNOTATION));
        if class.is_some_and(|class| class != CLASS) {
            return None;
        }
        let rules = spec["rules"].items().iter().flat_map(|rule| {
            rule["http"]["paths"].items().iter().filter_map(|path| {
                let text = path["path"].text().to_owned();
                let matcher =
                    if path["pathType"] == "Exact" { PathRule::Exact } else { PathRule::Prefix };
                Some((rule["host"].text().to_owned(), matcher(text), backend(&path["backend"])?))
            })
        });
        let tls = spec["tls"].items().iter().filter_map(|tls| {
            let hosts = tls["hosts"].items().iter().map(|host| host.text().to_owned());
            Some((hosts.collect(), tls["secretName"].as_str()?.to_owned()))
        });
        Some(Self {
            created: ingress["metadata"]["creationTimestamp"].text().into(),
            rules: rules.collect(),
            default_backend: backend(&spec["defaultBackend"]),
            tls: tls.collect(),
        })
    }
}

fn backend(backend: &Value) -> Option<BackendView> {
    let (service, port) = (backend["service"]["name"].as_str()?, &backend["service"]["port"]);
    let port = Target::of(&port["number"]).or_else(|| Target::of(&port["name"]))?;
    Some(BackendView { service: service.to_owned(), port })
}
