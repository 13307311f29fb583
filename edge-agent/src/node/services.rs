//! Hands the site's plan to the pod network, and keeps node ports and load balancer ports open.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};
use std::time::Duration;

use skerry_podnet::{Door, Network};
use skerry_protocol::Backoff;
use skerry_protocol::pod::Transport;
use skerry_protocol::site::Site;

use crate::task::Complaint;

/// For a port that another program holds.
const RETRY: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));

#[derive(Default)]
struct NodePort {
    service: String,
    pods: Vec<Ipv4Addr>,
    door: Option<Door>,
    complaint: Complaint,
}

/// Why a node port is closed, and the pods that it would lead to.
pub(crate) struct Closed {
    pub(crate) why: String,
    pub(crate) pods: Vec<Ipv4Addr>,
}

pub(crate) struct Services {
    network: Network,
    listen: IpAddr,
    /// By transport, host port and the Service's own address.
    ports: BTreeMap<(Transport, u16, SocketAddrV4), NodePort>,
    retry: Backoff,
    retry_at: Option<Duration>,
}

impl Services {
    pub(crate) fn new(network: Network, listen: IpAddr) -> Self {
        Self { network, listen, ports: BTreeMap::new(), retry: RETRY, retry_at: None }
    }

    /// Node ports that stay the same stay open. New ones wait for [`Services::open_due`].
    pub(crate) fn set(&mut self, site: &Site) {
        self.network.set_plan(&site.plan);
        let mut old = std::mem::take(&mut self.ports);
        for service in &site.plan.services {
            let Some(ip) = service.cluster_ip() else { continue };
            for port in &service.ports {
                for number in port.node_port.into_iter().chain(port.balanced.then_some(port.port)) {
                    let key = (port.transport, number, SocketAddrV4::new(ip, port.port));
                    let node_port = NodePort {
                        service: format!("{}/{}", service.namespace, service.name),
                        pods: port.endpoints.iter().map(|endpoint| *endpoint.ip()).collect(),
                        ..old.remove(&key).or_else(|| self.ports.remove(&key)).unwrap_or_default()
                    };
                    self.ports.insert(key, node_port);
                }
            }
        }
        self.retry.reset();
        self.retry_at = Some(Duration::ZERO);
    }

    pub(crate) fn deadline(&self) -> Option<Duration> {
        self.retry_at
    }

    pub(crate) fn open_due(&mut self, now: Duration) -> Vec<Closed> {
        let mut closed = Vec::new();
        if self.retry_at.is_none_or(|at| at > now) {
            return closed;
        }
        for (&(transport, number, target), port) in
            self.ports.iter_mut().filter(|(_, p)| p.door.is_none())
        {
            match self.network.open_door(transport, SocketAddr::new(self.listen, number), target) {
                Ok(door) => {
                    tracing::info!("the Service {} is at {}", port.service, door.local_addr());
                    port.door = Some(door);
                }
                Err(error) => {
                    let why =
                        format!("the Service {} has no node port here: {error}", port.service);
                    port.complaint.raise(why.clone());
                    closed.push(Closed { why, pods: port.pods.clone() });
                }
            }
        }
        self.retry_at = (!closed.is_empty()).then(|| now + self.retry.wait());
        closed
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use skerry_protocol::Version;
    use skerry_protocol::site::{Plan, Service, ServiceAddress, ServicePort};

    use super::*;

    #[tokio::test]
    async fn a_taken_node_port_is_reported_and_opened_once_it_is_free() {
        let squatter = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = squatter.local_addr().unwrap();
        let port = ServicePort {
            transport: Transport::Tcp,
            port: 80,
            node_port: Some(address.port()),
            balanced: false,
            endpoints: vec![],
        };
        let address_in_cluster = ServiceAddress::ClusterIp([248, 0, 0, 1].into());
        let service =
            Service { ports: vec![port], ..Service::new("default", "web", address_in_cluster) };
        let plan = Plan { services: vec![service], ..Plan::default() };
        let version = Version { epoch: 1, generation: 1 };
        let site = Site { node: "node".parse().unwrap(), version, plan };

        let mut services = Services::new(Network::new(), address.ip());
        services.set(&site);
        assert!(services.open_due(Duration::ZERO)[0].why.contains("default/web"));
        drop(squatter);
        assert!(services.open_due(services.deadline().unwrap()).is_empty());
        assert!(services.deadline().is_none() && TcpListener::bind(address).is_err());
    }
}
