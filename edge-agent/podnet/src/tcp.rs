//! Virtual TCP: binding, listening and connecting.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker, ready};

use futures::FutureExt;

use crate::limits::{Meter, Slot, dequeue};
use crate::pipe::End;
use crate::pod::{Pod, Scope, Serving, Sockets};
use crate::route::{FarEnd, Lead, Near, Route};
use crate::{NetError, PodNet, Transport, host, lock, tunnel};

mod stream;

use stream::Owner;
pub use stream::TcpStream;

/// A reserved port, about to listen or connect.
pub struct TcpBinding {
    net: PodNet,
    address: SocketAddr,
    _slot: Slot,
}

impl TcpBinding {
    pub(crate) fn new(net: PodNet, address: SocketAddr) -> Result<Self, NetError> {
        net.pod.check_local(address.ip())?;
        let slot = net.pod.own_slots.take()?;
        let address = net.pod.sockets()?.tcp.bind(address, None)?;
        Ok(Self { net, address, _slot: slot })
    }

    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Starts listening. The backlog is bounded by [`Limits::incoming`](crate::Limits).
    pub fn listen(self) -> Result<TcpListener, NetError> {
        let backlog = Arc::new(Backlog { scope: self.net.scope.clone(), queue: Mutex::default() });
        if let Some(port) = self.net.pod.sockets()?.tcp.get_mut(self.address) {
            *port = Some(backlog.clone());
        }
        Ok(TcpListener { binding: self, backlog })
    }

    /// Connects to a pod, a Service or a granted address. Within the node this never waits.
    pub async fn connect(self, to: SocketAddr) -> Result<TcpStream, NetError> {
        let net = &self.net;
        let from = net.pod.source(self.address, to)?;
        let route = Route::to(net, Transport::Tcp, to)?;
        let (end, _) = follow(net, route, from, &net.scope.meter).await?;
        TcpStream::new(end, net.pod.clone(), from, to, Owner::Client { _port: self })
    }
}

impl Drop for TcpBinding {
    fn drop(&mut self) {
        let _backlog = self.net.pod.sockets().map(|mut sockets| sockets.tcp.release(self.address));
    }
}

/// Connects to the first endpoint that takes the connection. Returns the caller's end, and that
/// endpoint.
pub(crate) async fn follow(
    net: &PodNet,
    mut route: Route,
    from: SocketAddr,
    meter: &Arc<Meter>,
) -> Result<(End, SocketAddr), NetError> {
    route.balance(None);
    while let Some(lead) = route.next(from.port()).await {
        let (end, endpoint) = match lead {
            Lead::Near(Near::Pod(pod, to)) => {
                (offer(&pod, to, from, meter).ok_or(NetError::Refused), to)
            }
            Lead::Near(Near::Host(to)) => {
                let slot = net.pod.host_slots.take();
                (Box::pin(host::connect(to, slot, meter, route.is_empty())).await, to)
            }
            Lead::Far(FarEnd { endpoint, tunnel, slots, .. }) => {
                let (near, far) = End::pair(meter);
                net.pod.node.spawn(tunnel::splice(tunnel, far).map(move |()| drop(slots)));
                (Ok(near), endpoint.into())
            }
        };
        match end {
            Ok(end) => {
                route.settle(endpoint);
                return Ok((end, endpoint));
            }
            Err(error) => route.fail(error),
        }
    }
    Err(route.error())
}

/// A connection that the agent holds for an outside client, who is shown as `from`.
pub(crate) async fn dial(
    net: &PodNet,
    route: Route,
    from: SocketAddr,
    meter: &Arc<Meter>,
) -> Result<TcpStream, NetError> {
    let owner = Owner::Counted { _slot: net.pod.own_slots.take()? };
    let (end, endpoint) = follow(net, route, from, meter).await?;
    TcpStream::new(end, net.pod.clone(), from, endpoint, owner)
}

/// Hands a new connection to the listener at `to`, and returns the caller's end.
pub(crate) fn offer(
    pod: &Arc<Pod>,
    to: SocketAddr,
    from: SocketAddr,
    meter: &Arc<Meter>,
) -> Option<End> {
    let (backlog, local) = listener_for(&*pod.sockets().ok()?, to)?;
    // Counted before the check, so that a drain that has begun cannot miss this connection.
    let serving = Serving::new(backlog.scope.clone());
    if backlog.scope.stopping.is_cancelled() {
        return None;
    }
    let owner = Owner::Counted { _slot: pod.incoming_slots.take().ok()? };
    let peer = if local.is_ipv6() { as_ipv6(from) } else { from };
    let (client, server) = End::pair(meter);
    server.count_as(serving);
    let stream = TcpStream::new(server, pod.clone(), local, peer, owner).ok()?;
    backlog.push(stream).then_some(client)
}

/// The listener for `to`, and that address as the listener sees it. Pods have only IPv4
/// addresses, so a listener on `[::]` takes the IPv4 traffic that no other takes, as on Linux.
pub(crate) fn listener_for(
    sockets: &Sockets,
    to: SocketAddr,
) -> Option<(Arc<Backlog>, SocketAddr)> {
    let at = |address| sockets.tcp.receiver(address)?.clone();
    let any_ipv6 = SocketAddr::new(Ipv6Addr::UNSPECIFIED.into(), to.port());
    at(to).map(|backlog| (backlog, to)).or_else(|| Some((at(any_ipv6)?, as_ipv6(to))))
}

fn as_ipv6(address: SocketAddr) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(ip) => SocketAddr::new(ip.to_ipv6_mapped().into(), address.port()),
        IpAddr::V6(_) => address,
    }
}

/// Connections that wait to be accepted.
pub(crate) struct Backlog {
    scope: Arc<Scope>,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<TcpStream>,
    waker: Option<Waker>,
    closed: bool,
}

impl Backlog {
    fn push(&self, stream: TcpStream) -> bool {
        let mut queue = lock(&self.queue);
        if queue.closed {
            return false;
        }
        queue.waiting.push_back(stream);
        let waker = queue.waker.take();
        drop(queue);
        waker.into_iter().for_each(Waker::wake);
        true
    }

    pub(crate) fn close(&self) {
        let closed = Queue { closed: true, ..Queue::default() };
        let queue = std::mem::replace(&mut *lock(&self.queue), closed);
        queue.waiting.iter().for_each(TcpStream::reset);
        queue.waker.into_iter().for_each(Waker::wake);
    }
}

/// A listening port. Dropping it resets the connections that were not accepted.
pub struct TcpListener {
    binding: TcpBinding,
    backlog: Arc<Backlog>,
}

impl TcpListener {
    pub fn local_addr(&self) -> SocketAddr {
        self.binding.address
    }

    /// Ready when [`poll_accept`](Self::poll_accept) would be.
    pub fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let mut queue = lock(&self.backlog.queue);
        if queue.closed || !queue.waiting.is_empty() {
            return Poll::Ready(());
        }
        queue.waker = Some(cx.waker().clone());
        Poll::Pending
    }

    pub fn poll_accept(&mut self, cx: &mut Context<'_>) -> Poll<Result<TcpStream, NetError>> {
        ready!(self.poll_ready(cx));
        Poll::Ready(dequeue(&mut lock(&self.backlog.queue).waiting).ok_or(NetError::Detached))
    }

    pub async fn accept(&mut self) -> Result<TcpStream, NetError> {
        poll_fn(|cx| self.poll_accept(cx)).await
    }
}

impl Drop for TcpListener {
    fn drop(&mut self) {
        self.backlog.close();
    }
}
