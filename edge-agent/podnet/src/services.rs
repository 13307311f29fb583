//! The site's plan, arranged for look-up, and the turns and affinities of its Services.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use skerry_protocol::site::{Block, Plan, Policies};
use tokio::time::Instant;

use crate::{Service, ServicePort, Transport, is_virtual, lock};

/// Clients whose endpoint one port of a Service remembers. Past it, the least recent is forgotten.
const MAX_AFFINITIES: usize = 4096;

/// Where an address lies, as seen from this node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Here,
    Site,
    OtherSite,
    /// On the host or its network.
    Outside,
    /// Nothing may be sent there.
    Nowhere,
}

#[derive(Default)]
pub(crate) struct Table {
    /// By `name.namespace`.
    by_name: HashMap<String, Arc<Entry>>,
    by_address: HashMap<Ipv4Addr, Arc<Entry>>,
    peers: HashSet<Block>,
    pub(crate) block: Option<Block>,
    pub(crate) relay: bool,
    pub(crate) policies: Policies,
}

pub(crate) struct Entry {
    pub(crate) service: Service,
    /// One for each port.
    balancers: Vec<Arc<Balancer>>,
}

impl Entry {
    pub(crate) fn port(
        &self,
        transport: Transport,
        number: u16,
    ) -> Option<(&ServicePort, &Arc<Balancer>)> {
        let mut ports = self.service.ports.iter().zip(&self.balancers);
        ports.find(|(port, _)| (port.transport, port.port) == (transport, number))
    }
}

impl Table {
    /// Turns and affinities carry over from `old`.
    pub(crate) fn new(plan: &Plan, old: &Self) -> Self {
        let mut table = Self {
            peers: plan.peers.iter().map(|peer| peer.block).collect(),
            block: plan.block,
            relay: plan.relay,
            policies: plan.policies.clone(),
            ..Self::default()
        };
        // Otherwise the first connection of every node would go to the same endpoint.
        let turn = plan.block.map_or(0, |block| block.first().to_bits() >> (32 - Block::PREFIX));
        for service in &plan.services {
            let name = format!("{}.{}", service.name, service.namespace);
            let balancer = |port: &ServicePort| {
                let kept = old.named(&name).and_then(|old| old.port(port.transport, port.port));
                kept.map_or_else(|| Balancer::new(turn as usize), |(_, kept)| kept.clone())
            };
            let balancers = service.ports.iter().map(balancer).collect();
            let entry = Arc::new(Entry { service: service.clone(), balancers });
            table.by_address.extend(service.cluster_ip().map(|ip| (ip, entry.clone())));
            table.by_name.insert(name, entry);
        }
        table
    }

    /// `name` is `service.namespace`.
    pub(crate) fn named(&self, name: &str) -> Option<&Entry> {
        self.by_name.get(name).map(Arc::as_ref)
    }

    pub(crate) fn at(&self, ip: Ipv4Addr) -> Option<&Entry> {
        self.by_address.get(&ip).map(Arc::as_ref)
    }

    /// Whether a Service or the namespace of one is called this.
    pub(crate) fn has_label(&self, label: &str) -> bool {
        self.by_name.keys().any(|name| name.split('.').any(|part| part == label))
    }

    pub(crate) fn place(&self, ip: Ipv4Addr) -> Place {
        match Block::of(ip) {
            Some(block) if self.block.is_none_or(|own| own == block) => Place::Here,
            Some(block) if self.peers.contains(&block) => Place::Site,
            Some(_) => Place::OtherSite,
            // What listens at a link-local address trusts whoever reaches it, so that takes a grant.
            None if is_virtual(ip.into()) || ip.is_unspecified() || ip.is_link_local() => {
                Place::Nowhere
            }
            None => Place::Outside,
        }
    }
}

/// Spreads the clients of one port of a Service.
pub(crate) struct Balancer {
    turn: AtomicUsize,
    affinities: Mutex<HashMap<IpAddr, (SocketAddr, Instant)>>,
}

impl Balancer {
    fn new(turn: usize) -> Arc<Self> {
        Arc::new(Self { turn: turn.into(), affinities: Mutex::default() })
    }

    /// Counts up with each call, for taking the endpoints in turn.
    pub(crate) fn next_turn(&self) -> usize {
        self.turn.fetch_add(1, Relaxed)
    }

    pub(crate) fn recall(&self, client: IpAddr, within: Duration) -> Option<SocketAddr> {
        let (endpoint, used) = *lock(&self.affinities).get(&client)?;
        (used.elapsed() < within).then_some(endpoint)
    }

    pub(crate) fn remember(&self, client: IpAddr, endpoint: SocketAddr) {
        let mut affinities = lock(&self.affinities);
        affinities.insert(client, (endpoint, Instant::now()));
        if affinities.len() > MAX_AFFINITIES {
            let oldest = affinities.iter().min_by_key(|(_, (_, used))| *used).map(|(ip, _)| *ip);
            oldest.and_then(|ip| affinities.remove(&ip));
        }
    }
}
