//! The addresses in the status of a LoadBalancer Service and of an Ingress.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde_json::{Value, json};
use skerry_objects::{Kind, Status};

use super::ingress;
use crate::events::{self, Event};
use crate::json::Json;
use crate::state::State;
use crate::store::Key;
use crate::view::{Detail, NodeView, View};

/// Every such node serves, and a status that named them all would grow with the fleet.
const MAX_ADDRESSES: usize = 16;

/// Nodes that are away stay listed, since they go on serving their LAN.
fn addresses(view: &View, of: impl Fn(&NodeView) -> Option<IpAddr>) -> Value {
    let found = view.nodes().filter_map(|(_, node)| of(node)).take(MAX_ADDRESSES);
    let entries = found.collect::<BTreeSet<_>>().into_iter().map(|ip| json!({ "ip": ip }));
    let mut balancer = json!({});
    balancer.set("ingress", entries.collect());
    balancer
}

pub(super) fn balancer(state: &mut State, key: &Key) -> Result<(), Status> {
    let Some(service) = state.view.service(key) else { return Ok(()) };
    let balancer =
        if service.balanced { addresses(&state.view, NodeView::host_ip) } else { json!({}) };
    state.edit(key, |service| service["status"]["loadBalancer"] = balancer)
}

/// Also says what keeps the Ingress from working.
pub(crate) fn ingress(state: &mut State, key: &Key) -> Result<(), Status> {
    let (mut balancer, mut troubles) = (json!({}), BTreeSet::new());
    if let Some(Detail::Ingress(it)) = state.view.objects.get(key).map(|entry| &entry.detail) {
        balancer = addresses(&state.view, |node| node.ingress_address);
        if balancer.get("ingress").is_none() {
            let advice = "no node serves it; start an agent with --ingress-address";
            troubles.insert(("NoIngressNode", advice.to_owned()));
        }
        for backend in it.rules.iter().map(|(.., backend)| backend).chain(&it.default_backend) {
            if ingress::lower(&state.view, key, backend).port.is_none() {
                let (service, port) = (&backend.service, &backend.port);
                troubles.insert((
                    "NoBackend",
                    format!("there is no Service {service} with the TCP port {port}"),
                ));
            }
        }
        for (hosts, name) in &it.tls {
            if ingress::certificate(&state.store, &key.sibling(Kind::Secret, name), hosts)?
                .is_none()
            {
                troubles.insert((
                    "NoCertificate",
                    format!("there is no Secret {name} with tls.crt and tls.key"),
                ));
            }
        }
    }
    for (reason, message) in troubles {
        events::record(state, key, Event::warning(reason, message))?;
    }
    state.edit(key, |ingress| ingress["status"]["loadBalancer"] = balancer)
}
