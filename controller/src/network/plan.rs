//! What the nodes of one site are told of the network.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddrV4;

use skerry_objects::Status;
use skerry_protocol::site::{
    Block, Ingress, Member, Peer, Plan, Service, ServiceAddress, ServicePort,
};
use skerry_protocol::{NodeName, capability};

use super::policy::Resolver;
use super::{Network, Placed, ingress};
use crate::store::{Key, Store};
use crate::view::{NodeView, ServiceView, SiteId, SliceView, Stage, View, WrittenEndpoint};

/// Holds what is the same for the whole site, so that it is worked out once.
pub(crate) struct Planner<'a> {
    view: &'a View,
    relay: bool,
    peers: Vec<Peer>,
    services: Vec<Backed<'a>>,
    policies: Resolver<'a>,
}

struct Backed<'a> {
    service: &'a ServiceView,
    /// A pod that is being deleted stays, since its device takes it out of service when it really stops.
    own: Vec<Placed<'a>>,
    borrowed: Vec<Placed<'a>>,
    slices: Vec<&'a SliceView>,
}

impl<'a> Planner<'a> {
    pub(crate) fn new(network: &Network, view: &'a View, site: &SiteId) -> Self {
        let nodes = || view.sites.members(site);
        let pods: Vec<_> = nodes().flat_map(|node| Placed::on(view, node)).collect();
        let mut members: BTreeMap<&Key, Vec<Placed>> = BTreeMap::new();
        let is_at_home = |it: &&Placed| {
            view.node(it.node).is_some_and(|node| it.pod.demands.rules.is_for_site_of(node))
        };
        for pod in pods.iter().filter(is_at_home) {
            for service in view.services_of(&pod.key.namespace, pod.labels) {
                members.entry(service).or_default().push(*pod);
            }
        }
        let services = view.services().map(|(key, service)| {
            let own = members.remove(key).unwrap_or_default();
            // The pods of a node that has just returned are most likely as they were.
            let will_do = |it: &Placed| {
                it.is_ready(service) || (it.pod.stage == Stage::Unknown && !view.is_cut_off(it.pod))
            };
            let picks =
                if own.iter().any(will_do) { Vec::new() } else { network.lender.picks(key, site) };
            let picks: BTreeSet<_> = picks.into_iter().chain(network.lender.named(key)).collect();
            let picks = picks.into_iter().filter_map(|key| Placed::of(view, key));
            let borrowed = picks.filter(|pick| own.iter().all(|it| it.ip != pick.ip)).collect();
            Backed { service, own, borrowed, slices: view.written_slices(key).collect() }
        });
        let peers = nodes().filter_map(|name| {
            let node = view.node(name)?;
            Some(Peer {
                name: name.clone(),
                block: Block::of(node.block?)?,
                address: node.peer_address(),
                certificate: node.certificate?,
            })
        });
        Self {
            view,
            relay: network.relay,
            peers: peers.collect(),
            services: services.collect(),
            policies: Resolver::new(view, &pods, &pods),
        }
    }

    pub(crate) fn plan(&self, store: &Store, name: &NodeName) -> Result<Plan, Status> {
        let Some(node) = self.view.node(name) else { return Ok(Plan::default()) };
        let relay = self.relay && !node.no_relay;
        let is_for_node = |endpoint: &WrittenEndpoint| self.reaches(name, node, endpoint);
        Ok(Plan {
            block: node.block.and_then(Block::of),
            peers: self.peers.iter().filter(|peer| peer.name != *name).cloned().collect(),
            relay,
            services: self.services.iter().map(|it| it.lower(relay, is_for_node)).collect(),
            policies: self.policies.for_pods(Placed::on(self.view, name)),
            ingress: if node.can(capability::INGRESS) {
                ingress::merge(self.view, store)?
            } else {
                Ingress::default()
            },
        })
    }

    /// An address on a LAN or on a host means something only there, so an endpoint that says where
    /// it is goes only to the nodes that can reach it.
    fn reaches(&self, name: &NodeName, node: &NodeView, endpoint: &WrittenEndpoint) -> bool {
        let is_near = |host: &String| {
            let is_peer = || self.peers.iter().any(|peer| peer.name.as_str() == host);
            host == name.as_str() || (!endpoint.ip.is_loopback() && is_peer())
        };
        Block::of(endpoint.ip).is_some()
            || (endpoint.node.as_ref().is_none_or(is_near)
                && endpoint.zone.as_ref().is_none_or(|zone| zone == node.zone()))
    }
}

impl Backed<'_> {
    fn lower(&self, relay: bool, is_for_node: impl Fn(&WrittenEndpoint) -> bool) -> Service {
        let (view, mut service) = (self.service, self.service.wire.clone());
        let pods = || self.own.iter().chain(self.borrowed.iter().filter(move |_| relay));
        let written: Vec<_> = (self.slices.iter())
            .flat_map(|slice| slice.endpoints.iter().map(move |endpoint| (slice, endpoint)))
            .filter(|(_, it)| (it.ready || view.wire.publish_not_ready) && is_for_node(it))
            .collect();
        match &mut service.address {
            ServiceAddress::Alias(_) => return service,
            ServiceAddress::ClusterIp(_) => {}
            ServiceAddress::Headless(members) => {
                let pods = pods().map(|it| (it.ip, it.hostname(view).map(str::to_owned)));
                let all = pods.chain(written.iter().map(|(_, it)| (it.ip, it.hostname.clone())));
                members.extend(all.map(|(ip, hostname)| Member { ip, hostname }));
                members.sort_by_key(|member| member.ip);
                members.dedup();
            }
        }
        for port in &view.ports {
            let pods =
                pods().filter_map(|it| Some((it.ip, it.pod.port(port.transport, &port.target)?)));
            let written = written.iter().filter_map(|(slice, endpoint)| {
                let mut ports = slice.ports.iter();
                let (.., number) = ports.find(|it| it.0 == port.name && it.1 == port.transport)?;
                Some((endpoint.ip, *number))
            });
            let mut endpoints: Vec<_> =
                pods.chain(written).map(|(ip, number)| SocketAddrV4::new(ip, number)).collect();
            endpoints.sort_unstable();
            endpoints.dedup();
            service.ports.push(ServicePort {
                transport: port.transport,
                port: port.port,
                node_port: port.node_port,
                balanced: view.balanced,
                endpoints,
            });
        }
        service
    }
}
