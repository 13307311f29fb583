//! What is kept in memory of a Service, and of the endpoints that people write for one.

use std::net::Ipv4Addr;

use serde_json::Value;
use skerry_objects::annotations::SCOPE;
use skerry_protocol::pod::Transport;
use skerry_protocol::site::{Service, ServiceAddress};

use crate::json::{Json, Labels};
use crate::store::Key;
use crate::view::lower::{port_number, transport};

/// On an EndpointSlice: whose endpoints it holds, and who writes it.
pub(crate) const SERVICE_NAME: &str = "kubernetes.io/service-name";
pub(crate) const MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";
/// The manager of the slices that list a Service's pods.
pub(crate) const FROM_PODS: &str = "endpointslice-controller.k8s.io";
/// Kubernetes' default, three hours.
const AFFINITY_SECONDS: u32 = 10_800;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ServiceView {
    /// As a node is told of it, but for its ports and members.
    pub wire: Service,
    pub selector: Labels,
    pub ports: Vec<PortView>,
    pub balanced: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct PortView {
    pub name: String,
    pub transport: Transport,
    pub port: u16,
    pub node_port: Option<u16>,
    pub target: Target,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Target {
    Number(u16),
    Name(String),
}

impl Target {
    pub(super) fn of(port: &Value) -> Option<Self> {
        port.as_str().map(|name| Self::Name(name.into())).or(port_number(port).map(Self::Number))
    }
}

impl ServiceView {
    pub(crate) fn of(key: &Key, service: &Value) -> Self {
        let spec = &service["spec"];
        let ports = spec["ports"].items().iter().filter_map(|port| {
            let number = port_number(&port["port"])?;
            Some(PortView {
                name: port["name"].text().to_owned(),
                transport: transport(port),
                port: number,
                node_port: port_number(&port["nodePort"]),
                target: Target::of(&port["targetPort"]).unwrap_or(Target::Number(number)),
            })
        });
        let is_alias = spec["type"] == "ExternalName";
        let address = match spec["clusterIP"].text().parse() {
            _ if is_alias => {
                let name = spec["externalName"].text().trim_end_matches('.');
                ServiceAddress::Alias(name.to_ascii_lowercase())
            }
            Ok(ip) => ServiceAddress::ClusterIp(ip),
            Err(_) => ServiceAddress::Headless(Vec::new()),
        };
        let timeout = spec["sessionAffinityConfig"]["clientIP"].get("timeoutSeconds");
        Self {
            wire: Service {
                affinity_seconds: (spec["sessionAffinity"] == "ClientIP")
                    .then(|| timeout.map_or(AFFINITY_SECONDS, Json::count)),
                internal_local: spec["internalTrafficPolicy"] == "Local",
                external_local: spec["externalTrafficPolicy"] == "Local",
                publish_not_ready: spec["publishNotReadyAddresses"].is_true(),
                site_only: service.annotation(SCOPE) == Some("site"),
                ..Service::new(&key.namespace, &key.name, address)
            },
            selector: if is_alias { Labels::new() } else { spec["selector"].string_map() },
            ports: ports.collect(),
            balanced: spec["type"] == "LoadBalancer",
        }
    }

    /// A Service without a selector has no pods.
    pub(crate) fn selects(&self, labels: &Labels) -> bool {
        !self.selector.is_empty() && super::has_all(labels, &self.selector)
    }
}

/// An EndpointSlice that does not come from a Service's selector.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct SliceView {
    /// By the name of the Service's port.
    pub ports: Vec<(String, Transport, u16)>,
    pub endpoints: Vec<WrittenEndpoint>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct WrittenEndpoint {
    pub ip: Ipv4Addr,
    pub ready: bool,
    pub hostname: Option<String>,
    pub node: Option<String>,
    pub zone: Option<String>,
}

impl SliceView {
    pub(super) fn of(slice: &Value) -> Option<Self> {
        if slice["metadata"]["labels"][MANAGED_BY] == FROM_PODS {
            return None;
        }
        let ports = slice["ports"].items().iter().filter_map(|port| {
            Some((port["name"].text().to_owned(), transport(port), port_number(&port["port"])?))
        });
        let endpoints = slice["endpoints"].items().iter().filter_map(|endpoint| {
            let text = |field: &str| endpoint[field].as_str().map(str::to_owned);
            Some(WrittenEndpoint {
                // Kubernetes gives later addresses no meaning.
                ip: endpoint["addresses"][0].text().parse().ok()?,
                ready: endpoint["conditions"]["ready"] != false,
                hostname: text("hostname"),
                node: text("nodeName"),
                zone: text("zone"),
            })
        });
        Some(Self { ports: ports.collect(), endpoints: endpoints.collect() })
    }
}

impl std::fmt::Display for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}
