//! Names as a pod sees them.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};

use crate::NetError;
use crate::pod::Pod;

/// The longest name and label that DNS carries.
const MAX_NAME: usize = 253;
const MAX_LABEL: usize = 63;

/// A host name in lower case and without a final dot, or `None` if it is not one.
pub(crate) fn normalize(name: &str) -> Option<String> {
    let name = name.strip_suffix('.').unwrap_or(name);
    let valid = |label: &str| {
        (1..=MAX_LABEL).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    (name.len() <= MAX_NAME && name.split('.').all(valid)).then(|| name.to_ascii_lowercase())
}

pub(crate) async fn resolve(pod: &Pod, name: &str) -> Result<Vec<IpAddr>, NetError> {
    let unbracketed = name.strip_prefix('[').and_then(|name| name.strip_suffix(']'));
    if let Ok(ip) = unbracketed.unwrap_or(name).parse::<IpAddr>() {
        return Ok(vec![ip.to_canonical()]);
    }
    let name = normalize(name).ok_or(NetError::InvalidAddress)?;
    let addresses = match within_cluster(pod, &name) {
        Some(addresses) => addresses,
        None => pod.egress.resolve(name).await?,
    };
    if addresses.is_empty() { Err(NetError::NameNotFound) } else { Ok(addresses) }
}

/// `None` leaves the name to the host's resolver.
fn within_cluster(pod: &Pod, name: &str) -> Option<Vec<IpAddr>> {
    let labels: Vec<&str> = name.split('.').collect();
    match labels[..] {
        ["localhost"] => Some(vec![Ipv4Addr::LOCALHOST.into()]),
        [name] => service(pod, name, &pod.namespace),
        [name, namespace] => service(pod, name, namespace),
        [name, namespace, "svc"] | [name, namespace, "svc", "cluster", "local"] => {
            Some(service(pod, name, namespace).unwrap_or_default())
        }
        [.., "cluster", "local"] => Some(Vec::new()),
        _ => None,
    }
}

fn service(pod: &Pod, name: &str, namespace: &str) -> Option<Vec<IpAddr>> {
    let services = pod.node.services();
    let service = services.named(name, namespace)?;
    if let Some(ip) = service.cluster_ip {
        return Some(vec![ip.into()]);
    }
    let endpoints = service.ports.iter().flat_map(|port| &port.endpoints);
    let ips: BTreeSet<Ipv4Addr> = endpoints.map(|endpoint| *endpoint.ip()).collect();
    Some(ips.into_iter().filter(|&ip| pod.node.ready_pod(ip).is_some()).map(IpAddr::V4).collect())
}
