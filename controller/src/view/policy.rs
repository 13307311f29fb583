//! What is kept in memory of a NetworkPolicy.

use serde_json::Value;
use skerry_objects::selector::LabelSelector;
use skerry_protocol::pod::Transport;
use skerry_protocol::site::{Cidr, Direction, IpBlock, PortRange};

use crate::json::Json;
use crate::view::lower::{port_number, transport};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct PolicyView {
    pub selector: LabelSelector,
    ingress: Option<Vec<Rule>>,
    egress: Option<Vec<Rule>>,
}

/// Allows any of its peers on any of its ports.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Rule {
    /// Selectors of namespaces and of their pods. Without the first, the policy's own namespace.
    pub pods: Vec<(Option<LabelSelector>, LabelSelector)>,
    pub blocks: Vec<IpBlock>,
    pub ports: Vec<PortRange>,
    pub named_ports: Vec<(Transport, String)>,
}

impl PolicyView {
    pub(crate) fn of(policy: &Value) -> Self {
        let spec = &policy["spec"];
        let rules = |name: &str, field: &str, peers: &str| {
            let applies = spec["policyTypes"].items().iter().any(|it| it == name);
            let rules = spec[field].items().iter();
            applies
                .then(|| rules.map(|it| Rule::of(it[peers].items(), it["ports"].items())).collect())
        };
        Self {
            selector: LabelSelector::from_value(&spec["podSelector"]),
            ingress: rules("Ingress", "ingress", "from"),
            egress: rules("Egress", "egress", "to"),
        }
    }

    /// `None` when it does not isolate its pods in that direction.
    pub(crate) fn rules(&self, direction: Direction) -> Option<&[Rule]> {
        match direction {
            Direction::Ingress => self.ingress.as_deref(),
            Direction::Egress => self.egress.as_deref(),
        }
    }
}

impl Rule {
    /// No peers means anyone, and no ports means all.
    fn of(peers: &[Value], ports: &[Value]) -> Self {
        let mut rule = Self::default();
        for peer in peers {
            let Some(block) = peer.get("ipBlock") else {
                let namespaces = peer.get("namespaceSelector").map(LabelSelector::from_value);
                rule.pods.push((namespaces, LabelSelector::from_value(&peer["podSelector"])));
                continue;
            };
            // One that cannot be read whole allows nothing.
            let except = block["except"].items().iter().map(|cidr| cidr.text().parse());
            if let (Ok(cidr), Ok(except)) = (block["cidr"].text().parse(), except.collect()) {
                rule.blocks.push(IpBlock { cidr, except });
            }
        }
        if peers.is_empty() {
            let whole = |address| IpBlock { cidr: Cidr { address, prefix: 0 }, except: Vec::new() };
            rule.blocks = [[0u8; 4].into(), [0u8; 16].into()].map(whole).into();
        }
        let every = |transport| PortRange { transport, first: 0, last: u16::MAX };
        for port in ports {
            let transport = transport(port);
            match (port["port"].as_str(), port_number(&port["port"])) {
                (Some(name), _) => rule.named_ports.push((transport, name.to_owned())),
                (None, Some(first)) => {
                    let last = port_number(&port["endPort"]).unwrap_or(first);
                    rule.ports.push(PortRange { transport, first, last });
                }
                (None, None) => rule.ports.push(every(transport)),
            }
        }
        if ports.is_empty() {
            rule.ports = [Transport::Tcp, Transport::Udp].map(every).into();
        }
        rule
    }
}
