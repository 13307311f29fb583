//! Gets a datagram on its way, without ever waiting.

use std::net::{SocketAddr, SocketAddrV4};
use std::sync::{Arc, OnceLock};

use super::far::{Outbox, Waiting, carry};
use super::inbox::{FarFlow, Inbox, inbox_at};
use crate::host::UdpFlow;
use crate::route::{FarEnd, Lead, Near, Route, Way};
use crate::{NetError, PodNet, Transport};

/// A socket's datagrams to one address, as dialled.
#[derive(Clone)]
pub(super) struct Sender {
    pub(super) net: PodNet,
    pub(super) inbox: Arc<Inbox>,
    pub(super) from: SocketAddr,
    pub(super) to: SocketAddr,
}

fn is_open(near: &Near) -> bool {
    match near {
        Near::Pod(pod, address) => inbox_at(pod, *address).is_some(),
        Near::Host(_) => true,
    }
}

impl Sender {
    pub(super) fn send(self, data: Vec<u8>) -> Result<(), NetError> {
        let Some(data) = self.answer(data) else { return Ok(()) };
        let mut route = Route::to(&self.net, Transport::Udp, self.to)?;
        let mut state = self.inbox.state();
        if let Some(flow) = state.ways.far.take(self.to)
            && flow.outbox.is_open()
            && flow.reached.get().map_or(!route.is_empty(), |reached| route.offers(*reached))
        {
            flow.reached.get().inspect(|(endpoint, _)| route.settle((*endpoint).into()));
            flow.outbox.push(data);
            state.ways.far.put(self.to, flow);
            return Ok(());
        }
        route.balance(state.ways.usual(self.to));
        drop(state);
        if let Some(near) = std::iter::from_fn(|| route.next_near()).find(is_open) {
            route.settle(near.address());
            return self.send_near(&near, data);
        }
        if route.is_empty() {
            self.inbox.report(self.to, route.error());
            return Ok(());
        }
        self.send_far(route, data)
    }

    /// An answer goes the way that its question came, and no policy stops it. Anything else is
    /// given back.
    fn answer(&self, data: Vec<u8>) -> Option<Vec<u8>> {
        if let Some(outbox) = self.inbox.state().ways.visitors.get(&self.to) {
            outbox.push(data);
            return None;
        }
        let SocketAddr::V4(to) = self.to else { return Some(data) };
        let asker = self.net.pod.node.pod(*to.ip()).and_then(|pod| inbox_at(&pod, self.to));
        match asker.filter(|asker| asker.expects(self.from)) {
            Some(asker) => asker.deliver(self.from, data),
            None => return Some(data),
        }
        None
    }

    fn send_near(&self, near: &Near, data: Vec<u8>) -> Result<(), NetError> {
        match near {
            Near::Pod(pod, endpoint) => {
                self.inbox.state().ways.note_local(self.to, *endpoint);
                if let Some(inbox) = inbox_at(pod, *endpoint) {
                    inbox.deliver(self.from, data);
                }
                Ok(())
            }
            Near::Host(endpoint) => self.send_outside(*endpoint, &data),
        }
    }

    fn send_outside(&self, endpoint: SocketAddr, data: &[u8]) -> Result<(), NetError> {
        let (to, mut state) = (self.to, self.inbox.state());
        let flow = match state.ways.outside.take(to).filter(|(known, _)| *known == endpoint) {
            Some((_, flow)) => flow,
            None => {
                state.ways.forget_near(to);
                let inbox = self.inbox.clone();
                let deliver = move |received| match received {
                    Ok(data) => inbox.deliver(to, data),
                    Err(error) => inbox.report(to, error),
                };
                UdpFlow::open(endpoint, self.net.pod.host_slots.take()?, deliver)
                    .map_err(NetError::from_host)?
            }
        };
        let sent = flow.send(data).map_err(NetError::from_host);
        if !state.closed {
            state.ways.outside.put(to, (endpoint, flow));
        }
        sent
    }

    fn send_far(self, mut route: Route, data: Vec<u8>) -> Result<(), NetError> {
        route.reserve()?;
        let ((outbox, waiting), reached) =
            (Outbox::new(self.net.scope.meter.clone()), Arc::<OnceLock<_>>::default());
        outbox.push(data);
        let mut state = self.inbox.state();
        state.ways.forget_near(self.to);
        if !state.closed {
            state.ways.far.put(self.to, FarFlow { outbox, reached: reached.clone() });
        }
        drop(state);
        self.net.pod.node.clone().spawn(self.seek(route, waiting, reached));
        Ok(())
    }

    /// Finds the endpoint of a new flow, and runs that.
    async fn seek(
        self,
        mut route: Route,
        mut waiting: Waiting,
        reached: Arc<OnceLock<(SocketAddrV4, Way)>>,
    ) {
        while let Some(lead) = route.next(self.from.port()).await {
            match lead {
                Lead::Far(FarEnd { endpoint, way, tunnel, slots: _slots }) => {
                    reached.get_or_init(|| (endpoint, way));
                    route.settle(endpoint.into());
                    // It holds a plan, which the flow would outlive.
                    drop(route);
                    let deliver = |data| {
                        self.inbox.deliver(self.to, data);
                        true
                    };
                    return carry(tunnel, waiting, deliver).await;
                }
                Lead::Near(near) if is_open(&near) => {
                    route.settle(near.address());
                    waiting.close();
                    while let Some((data, _)) = waiting.recv().await {
                        let sent = self.send_near(&near, data);
                        sent.unwrap_or_else(|error| self.inbox.report(self.to, error));
                    }
                    return;
                }
                Lead::Near(_) => {}
            }
        }
        drop(waiting);
        self.inbox.report(self.to, route.error());
    }
}
