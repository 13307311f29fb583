//! What a pod holds while it runs: its volumes, its address and its host ports.

use std::net::{SocketAddr, SocketAddrV4};
use std::sync::Arc;

use skerry_podnet::{Door, PodConfig, PodNet};
use skerry_protocol::status::Cause;
use skerry_protocol::{Grant, GrantTarget};

use super::Context;
use crate::ledger::Pod;
use crate::services::protocol;
use crate::task::blocking;
use crate::volumes::Volumes;

pub(super) struct Ground {
    pub(super) volumes: Arc<Volumes>,
    pub(super) net: PodNet,
    _doors: Vec<Door>,
}

impl Ground {
    /// The error is the event to record.
    pub(super) async fn prepare(context: &Arc<Context>, pod: &Arc<Pod>) -> Result<Self, Cause> {
        let volumes = volumes(context, pod).await?;
        let failed =
            |error: &dyn std::fmt::Display| Cause::new("FailedCreatePodSandBox", error.to_string());
        let ip = pod.record.ip;
        let mut doors = Vec::new();
        for port in pod.spec.containers.iter().flat_map(|container| &container.ports) {
            let Some(host) = port.host else { continue };
            let (listen, target) =
                (SocketAddr::new(context.listen, host), SocketAddrV4::new(ip, port.container));
            let door = context.network.open_door(protocol(port.transport), listen, target);
            doors.push(door.map_err(|error| failed(&error))?);
        }
        let egress = pod.spec.egress.iter().map(grant).collect::<Result<_, _>>();
        let config = PodConfig {
            egress: egress.map_err(|error| failed(&error))?,
            ..PodConfig::new(ip, &pod.record.namespace)
        };
        let net = context.network.attach(config).map_err(|error| failed(&error))?;
        Ok(Self { volumes, net, _doors: doors })
    }
}

impl Drop for Ground {
    fn drop(&mut self) {
        self.net.detach();
    }
}

/// Makes the pod's volumes, or brings them up to date.
pub(super) async fn volumes(context: &Arc<Context>, pod: &Arc<Pod>) -> Result<Arc<Volumes>, Cause> {
    if pod.spec.volumes.is_empty() {
        return Ok(Arc::default());
    }
    let (context, pod) = (context.clone(), pod.clone());
    let volumes = blocking(move || Volumes::prepare(&context.places, &pod, &context.facts)).await;
    volumes.map(Arc::new).map_err(|error| Cause::new("FailedMount", error.to_string()))
}

fn grant(
    Grant { target, port }: &Grant,
) -> Result<skerry_podnet::Grant, skerry_podnet::GrantError> {
    match target {
        GrantTarget::Host(name) => format!("{name}:{port}"),
        GrantTarget::Network { address, prefix } if address.is_ipv4() => {
            format!("{address}/{prefix}:{port}")
        }
        GrantTarget::Network { address, prefix } => format!("[{address}/{prefix}]:{port}"),
    }
    .parse()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_network_takes_every_form_of_grant() {
        let sent =
            Grant::parse_list("Example.com:443, 192.0.2.7:1, 192.0.2.0/24:502, [2001:db8::]/32:53");
        let meant = "example.com:443, 192.0.2.7:1, 192.0.2.0/24:502, [2001:db8::/32]:53";
        let taken: Result<Vec<_>, _> = sent.unwrap().iter().map(grant).collect();
        assert_eq!(taken.unwrap(), skerry_podnet::Grant::parse_list(meant).unwrap());
    }
}
