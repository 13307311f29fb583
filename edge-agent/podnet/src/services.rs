//! The table of Services, as the agent hands it over.

use std::collections::HashMap;
use std::fmt;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Protocol {
    Tcp,
    Udp,
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Tcp => "TCP",
            Self::Udp => "UDP",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Service {
    pub name: String,
    pub namespace: String,
    /// `None` is a headless Service, whose name resolves to its ready endpoints.
    pub cluster_ip: Option<Ipv4Addr>,
    pub ports: Vec<ServicePort>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServicePort {
    pub protocol: Protocol,
    pub port: u16,
    /// Pod address and target port. List pods whether or not they are ready: traffic goes to
    /// those that are attached here and [marked ready](crate::PodNet::set_ready).
    pub endpoints: Vec<SocketAddrV4>,
}

#[derive(Default)]
pub(crate) struct Table {
    /// By `name.namespace`.
    by_name: HashMap<String, Service>,
    by_address: HashMap<(Protocol, SocketAddrV4), Backends>,
}

pub(crate) struct Backends {
    pub(crate) endpoints: Vec<SocketAddrV4>,
    turn: AtomicUsize,
}

impl Backends {
    /// Counts up with each call, for taking the endpoints in turn.
    pub(crate) fn next_turn(&self) -> usize {
        self.turn.fetch_add(1, Relaxed)
    }
}

impl Table {
    pub(crate) fn new(services: Vec<Service>) -> Self {
        let mut table = Self::default();
        for service in services {
            if let Some(ip) = service.cluster_ip {
                for port in &service.ports {
                    let backends = Backends { endpoints: port.endpoints.clone(), turn: 0.into() };
                    let address = SocketAddrV4::new(ip, port.port);
                    table.by_address.insert((port.protocol, address), backends);
                }
            }
            table.by_name.insert(format!("{}.{}", service.name, service.namespace), service);
        }
        table
    }

    pub(crate) fn named(&self, name: &str, namespace: &str) -> Option<&Service> {
        self.by_name.get(&format!("{name}.{namespace}"))
    }

    pub(crate) fn at(&self, protocol: Protocol, address: SocketAddrV4) -> Option<&Backends> {
        self.by_address.get(&(protocol, address))
    }
}
