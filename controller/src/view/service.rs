//! What is kept in memory of a Service.

use std::net::Ipv4Addr;

use serde_json::Value;
use skerry_protocol::pod::Transport;

use crate::fleet::lower::{port_number, transport};
use crate::json::{Json, Labels};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ServiceView {
    pub cluster_ip: Option<Ipv4Addr>,
    pub selector: Labels,
    pub ports: Vec<PortView>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct PortView {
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

impl ServiceView {
    pub(crate) fn of(service: &Value) -> Self {
        let spec = &service["spec"];
        let ports = spec["ports"].items().iter().filter_map(|port| {
            let number = port_number(&port["port"])?;
            let target = match &port["targetPort"] {
                Value::String(name) => Target::Name(name.clone()),
                target => Target::Number(port_number(target).unwrap_or(number)),
            };
            Some(PortView {
                transport: transport(port),
                port: number,
                node_port: port_number(&port["nodePort"]),
                target,
            })
        });
        Self {
            cluster_ip: spec["clusterIP"].text().parse().ok(),
            selector: spec["selector"].string_map(),
            ports: ports.collect(),
        }
    }

    /// A Service without a selector has no pods.
    pub(crate) fn selects(&self, labels: &Labels) -> bool {
        !self.selector.is_empty() && super::has_all(labels, &self.selector)
    }
}
