//! Decides where traffic may go, and in what order to try. Every connection and datagram that
//! starts on this node passes through here.

use std::collections::VecDeque;
use std::net::{SocketAddr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use crate::egress::Denial;
use crate::limits::Slot;
use crate::pod::Pod;
use crate::policy::Origin;
use crate::services::{Balancer, Entry, Place, Table};
use crate::{NetError, PodNet, Standing, Transport, is_virtual};

mod search;

pub(crate) use search::{FarEnd, Lead};

/// What this node reaches by itself.
pub(crate) enum Near {
    Pod(Arc<Pod>, SocketAddr),
    Host(SocketAddr),
}

/// The ways to a pod on another node, the cheapest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Way {
    Direct,
    /// By the relay, to a node of the site that is away.
    Detour,
    /// By the relay, to another site.
    Remote,
    /// Directly after all, to a node that is away.
    LastTry,
}

pub(crate) enum Step {
    Near(Near),
    Far(SocketAddrV4, Way),
}

impl Near {
    pub(crate) fn address(&self) -> SocketAddr {
        let (Self::Pod(_, address) | Self::Host(address)) = self;
        *address
    }
}

impl Step {
    fn address(&self) -> SocketAddr {
        match self {
            Self::Near(near) => near.address(),
            Self::Far(address, _) => (*address).into(),
        }
    }

    fn rank(&self) -> Way {
        if let Self::Far(_, way) = self { *way } else { Way::Direct }
    }
}

pub(crate) struct Route {
    from: PodNet,
    table: Arc<Table>,
    transport: Transport,
    /// In order of rank. There may be none.
    steps: VecDeque<Step>,
    only_ready: bool,
    may_relay: bool,
    /// A Service's, with how long its affinity lasts.
    balancer: Option<(Arc<Balancer>, Option<Duration>)>,
    /// Leave to hold a tunnel.
    slot: Option<Slot>,
    /// What to tell the asker if no step is left.
    error: NetError,
}

impl Route {
    fn empty(from: &PodNet, transport: Transport) -> Self {
        let table = from.pod.node.table();
        Self {
            from: from.clone(),
            may_relay: table.relay,
            table,
            transport,
            steps: VecDeque::new(),
            only_ready: false,
            balancer: None,
            slot: None,
            error: NetError::Refused,
        }
    }

    pub(crate) fn to(
        from: &PodNet,
        transport: Transport,
        to: SocketAddr,
    ) -> Result<Self, NetError> {
        let (ip, pod) = (to.ip(), &from.pod);
        // The host would read an unspecified address as its own loopback, and a mapped one as IPv4.
        if to.port() == 0 || ip.is_unspecified() || ip != ip.to_canonical() {
            return Err(NetError::InvalidAddress);
        }
        let mut route = Self::empty(from, transport);
        match to {
            SocketAddr::V4(to) if is_virtual(ip) => route.add_virtual(to)?,
            // A pod's own `localhost` hides the host's.
            _ if ip.is_loopback() && (!pod.egress.allows(to) || is_bound(pod, transport, to)?) => {
                route.steps.push_back(Step::Near(Near::Pod(pod.clone(), to)));
            }
            _ if pod.egress.allows(to) => route.add_leaving(Step::Near(Near::Host(to))),
            _ => {
                pod.egress.deny(Denial::Address(to));
                return Err(NetError::Denied);
            }
        }
        Ok(route)
    }

    /// To an address outside the cluster that the agent has chosen, and so with no grant or policy.
    pub(crate) fn to_host(from: &PodNet, to: SocketAddr) -> Self {
        let mut route = Self::empty(from, Transport::Tcp);
        if !is_virtual(to.ip()) {
            route.steps.push_back(Step::Near(Near::Host(to)));
        }
        route
    }

    /// To a TCP port of the Service `name`, which is `service.namespace`.
    pub(crate) fn to_service(from: &PodNet, name: &str, port: u16) -> Option<Self> {
        let mut route = Self::empty(from, Transport::Tcp);
        let table = route.table.clone();
        route.add_service(table.named(name)?, port).then_some(route)
    }

    fn add_virtual(&mut self, to: SocketAddrV4) -> Result<(), NetError> {
        let (ip, table) = (*to.ip(), self.table.clone());
        if let Some(pod) = self.from.pod.node.pod(ip) {
            self.add_pod(pod, to);
        } else if let Some(entry) = table.at(ip) {
            self.add_service(entry, to.port());
        } else {
            match table.place(ip) {
                // No pod's address ends in these.
                _ if matches!(ip.octets()[3], 0 | 1 | 255) => return Err(NetError::Unreachable),
                Place::Site => self.add_peer(to),
                Place::OtherSite if self.may_relay => self.add_leaving(Step::Far(to, Way::Remote)),
                _ => return Err(NetError::Unreachable),
            }
        }
        self.steps.make_contiguous().sort_by_key(Step::rank);
        Ok(())
    }

    /// Returns whether the Service has that port.
    fn add_service(&mut self, entry: &Entry, port: u16) -> bool {
        let Some((port, balancer)) = entry.port(self.transport, port) else { return false };
        let service = &entry.service;
        let affinity = service.affinity_seconds.map(|seconds| Duration::from_secs(seconds.into()));
        self.balancer = Some((balancer.clone(), affinity));
        self.only_ready = !service.publish_not_ready;
        self.may_relay &= !service.site_only;
        let stays_here = match self.from.origin {
            Origin::Pod | Origin::Agent => service.internal_local,
            Origin::Door(_) => service.external_local,
            Origin::Ingress(_) => false,
        };
        for &to in &port.endpoints {
            match self.table.place(*to.ip()) {
                Place::Here => {
                    let pod = self.from.pod.node.pod(*to.ip());
                    if let Some(pod) = pod.filter(|pod| pod.is_ready() || !self.only_ready) {
                        self.add_pod(pod, to);
                    }
                }
                Place::Outside => self.add_leaving(Step::Near(Near::Host(to.into()))),
                Place::Site if !stays_here => self.add_peer(to),
                Place::OtherSite if !stays_here && self.may_relay => {
                    self.add_leaving(Step::Far(to, Way::Remote));
                }
                Place::Site | Place::OtherSite | Place::Nowhere => {}
            }
        }
        true
    }

    fn add_pod(&mut self, pod: Arc<Pod>, to: SocketAddrV4) {
        if self.table.lets_through(&self.from, &pod, (self.transport, to.port())) {
            self.steps.push_back(Step::Near(Near::Pod(pod, to.into())));
        } else {
            self.fail(NetError::Denied);
        }
    }

    fn add_leaving(&mut self, step: Step) {
        if self.table.lets_out(&self.from, step.address(), self.transport) {
            self.steps.push_back(step);
        } else {
            self.fail(NetError::Denied);
        }
    }

    fn add_peer(&mut self, to: SocketAddrV4) {
        if !self.table.lets_out(&self.from, to.into(), self.transport) {
            return self.fail(NetError::Denied);
        }
        match self.from.pod.node.standing(*to.ip()) {
            Standing::NotReady if self.only_ready => {}
            Standing::Away => self.add_away(to),
            _ => self.steps.push_back(Step::Far(to, Way::Direct)),
        }
    }

    fn add_away(&mut self, to: SocketAddrV4) {
        self.steps.extend(self.may_relay.then_some(Step::Far(to, Way::Detour)));
        self.steps.push_back(Step::Far(to, Way::LastTry));
    }

    /// Puts the steps in order. Among equals, `usual` goes first, or else the client's endpoint by
    /// affinity, or else the next in turn.
    pub(crate) fn balance(&mut self, usual: Option<SocketAddr>) {
        let Some((balancer, affinity)) = &self.balancer else { return };
        let usual = usual.or_else(|| balancer.recall(self.from.client(), (*affinity)?));
        let steps = self.steps.make_contiguous();
        steps.sort_by_key(Step::rank);
        let mut turn = None;
        for equals in steps.chunk_by_mut(|a, b| a.rank() == b.rank()) {
            let first = equals.iter().position(|step| Some(step.address()) == usual);
            let in_turn = || *turn.get_or_insert_with(|| balancer.next_turn()) % equals.len();
            let first = first.unwrap_or_else(in_turn);
            equals.rotate_left(first);
        }
    }

    /// `endpoint` has taken the traffic.
    pub(crate) fn settle(&self, endpoint: SocketAddr) {
        if let Some((balancer, Some(_))) = &self.balancer {
            balancer.remember(self.from.client(), endpoint);
        }
    }

    /// A denial is the most useful thing to tell, so it stands.
    pub(crate) fn fail(&mut self, error: NetError) {
        if self.error != NetError::Denied {
            self.error = error;
        }
    }

    pub(crate) fn error(&self) -> NetError {
        self.error
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    pub(crate) fn offers(&self, wanted: (SocketAddrV4, Way)) -> bool {
        self.steps.iter().any(|step| matches!(*step, Step::Far(to, way) if (to, way) == wanted))
    }

    /// The next step, unless that leads to another node.
    pub(crate) fn next_near(&mut self) -> Option<Near> {
        match self.steps.pop_front_if(|step| matches!(step, Step::Near(_)))? {
            Step::Near(near) => Some(near),
            Step::Far(..) => None,
        }
    }
}

fn is_bound(pod: &Pod, transport: Transport, address: SocketAddr) -> Result<bool, NetError> {
    let sockets = pod.sockets()?;
    Ok(match transport {
        Transport::Tcp => crate::tcp::listener_for(&sockets, address).is_some(),
        Transport::Udp => sockets.udp.receiver(address).is_some(),
    })
}
