//! The pod network as the controller sees it: what each site is told, what is relayed between
//! sites, and the objects and statuses that show it in the API.

pub(crate) mod relay;
pub(crate) mod status;
pub(crate) mod wake;

mod endpoints;
mod ingress;
mod lending;
mod plan;
mod policy;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use skerry_objects::Status;
use skerry_protocol::NodeName;

use self::lending::Lender;
pub(crate) use self::plan::Planner;
use crate::json::Labels;
use crate::state::State;
use crate::store::Key;
use crate::view::{PodView, ServiceView, Stage, View};
use crate::work::Work;

/// Going over a Service's pods is put off by this much for each, once they are many.
const PAUSE_PER_POD: Duration = Duration::from_millis(1);
const MANY_PODS: u32 = 200;

pub(crate) struct Network {
    /// Whether the controller relays at all.
    relay: bool,
    lender: Lender,
    not_before: BTreeMap<Key, Duration>,
}

impl Network {
    pub(crate) fn new(relay: bool) -> Self {
        Self { relay, lender: Lender::default(), not_before: BTreeMap::new() }
    }

    /// Brings up to date all that follows from which pods a Service has.
    pub(crate) fn reconcile(&mut self, state: &mut State, key: &Key) -> Result<(), Status> {
        let now = state.now.uptime;
        if let Some(at) = self.not_before.get(key).filter(|at| **at > now) {
            state.queue.wake_at(*at, Work::Service(key.clone()));
            return Ok(());
        }
        let view = &state.view;
        let count = u32::try_from(view.members.get(key).count()).unwrap_or(u32::MAX);
        self.not_before.remove(key);
        if count > MANY_PODS {
            self.not_before.insert(key.clone(), now + PAUSE_PER_POD * count);
        }
        if self.relay {
            state.queue.wake_all(self.lender.update(view, key).into_iter().map(Work::Site));
        }
        endpoints::reconcile(state, key)?;
        status::balancer(state, key)
    }
}

/// A pod that has an address, and may still use it.
#[derive(Debug, Clone, Copy)]
struct Placed<'a> {
    key: &'a Key,
    labels: &'a Labels,
    node: &'a NodeName,
    ip: Ipv4Addr,
    pod: &'a PodView,
}

impl<'a> Placed<'a> {
    fn of(view: &'a View, key: &Key) -> Option<Self> {
        let (key, entry) = view.objects.get_key_value(key)?;
        let pod = entry.pod().filter(|pod| pod.stage != Stage::Finished)?;
        let placement = pod.placement.as_ref()?;
        Some(Self { key, labels: &entry.meta.labels, node: &placement.node, ip: placement.ip, pod })
    }

    fn on(view: &'a View, node: &NodeName) -> impl Iterator<Item = Self> + use<'a> {
        view.pods_on.get(node).filter_map(|key| Self::of(view, key))
    }

    fn behind(view: &'a View, service: &Key) -> impl Iterator<Item = Self> + use<'a> {
        view.members.get(service).filter_map(|key| Self::of(view, key))
    }

    fn is_serving(&self) -> bool {
        matches!(self.pod.stage, Stage::Ready { .. })
    }

    /// As an EndpointSlice has it.
    fn is_ready(&self, service: &ServiceView) -> bool {
        service.wire.publish_not_ready || (self.is_serving() && self.pod.deletion.is_none())
    }

    fn hostname(&self, service: &ServiceView) -> Option<&'a str> {
        let (hostname, subdomain) = self.pod.dns_name.as_deref()?;
        (*subdomain == service.wire.name).then_some(hostname)
    }
}
