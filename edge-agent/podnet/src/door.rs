//! Ways in from the host: a real port that forwards to a pod or a Service.

use std::collections::HashMap;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::ReadBuf;
use tokio::task::JoinSet;

use crate::host::{self, Task};
use crate::limits::{Meter, Slot, Slots};
use crate::policy::Origin;
use crate::route::Route;
use crate::tcp::follow;
use crate::{GATEWAY, MAX_DATAGRAM, NetError, PodNet, Transport, UdpSocket, is_virtual, lock};

/// Connections, or UDP clients, that one door carries at once. More are turned away. Each
/// connection takes one of the agent's file descriptors.
pub const MAX_DOOR_CONNECTIONS: usize = 1024;
/// Bytes in transit through one door, before its connections fall back to a small window.
pub(crate) const MAX_BUFFERED: usize = 4 << 20;
/// A UDP client that stays silent this long is forgotten, as by a NAT.
const FLOW_IDLE: Duration = Duration::from_secs(30);
/// The pause after a failed accept. It mostly means no descriptors are left, which takes time.
const RETRY: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
pub enum DoorError {
    #[error("{kind} port {1} is already in use on this node: free it or choose another port", kind = name(.0))]
    InUse(Transport, SocketAddr),
    #[error(
        "the agent may not open {kind} port {1}: choose a port from 1024 up, \
         or give the agent CAP_NET_BIND_SERVICE", kind = name(.0))]
    NotPermitted(Transport, SocketAddr),
    #[error("cannot open {kind} port {1}: this node does not have that address", kind = name(.0))]
    NoSuchAddress(Transport, SocketAddr),
    #[error("cannot open {kind} port {1}: {2}", kind = name(.0))]
    Other(Transport, SocketAddr, io::Error),
}

fn name(transport: &Transport) -> &'static str {
    match transport {
        Transport::Tcp => "TCP",
        Transport::Udp => "UDP",
    }
}

/// An outside client as the policies see it. It must not pass for a pod.
pub(crate) fn known_as(client: SocketAddr) -> IpAddr {
    if is_virtual(client.ip()) { GATEWAY.into() } else { client.ip().to_canonical() }
}

/// An outside TCP client as a pod on this node sees it.
pub(crate) fn shown_as(client: SocketAddr) -> SocketAddr {
    let ip = Some(known_as(client)).filter(|ip| ip.is_ipv4() && !ip.is_loopback());
    SocketAddr::new(ip.unwrap_or(GATEWAY.into()), client.port())
}

/// An open host port. Dropping it frees the port at once; TCP connections already made go on.
///
/// A pod sees a TCP client's real address. It sees [`GATEWAY`] for UDP clients, and for clients
/// on the host's loopback, which must not pass for the pod's own. A pod on another node sees this
/// node's address in the pod network.
pub struct Door {
    address: SocketAddr,
    socket: Shared,
    _task: Task,
}

enum Socket {
    Tcp(tokio::net::TcpListener),
    Udp(tokio::net::UdpSocket),
    Closed,
}

/// The door's task only borrows the socket, since an aborted task lets go at some later time.
type Shared = Arc<Mutex<Socket>>;

impl Door {
    pub(crate) fn open(
        gateway: PodNet,
        transport: Transport,
        listen: SocketAddr,
        target: SocketAddr,
    ) -> Result<Self, DoorError> {
        let (socket, address) = bind(transport, listen).map_err(|error| match error.kind() {
            ErrorKind::AddrInUse => DoorError::InUse(transport, listen),
            ErrorKind::PermissionDenied => DoorError::NotPermitted(transport, listen),
            ErrorKind::AddrNotAvailable => DoorError::NoSuchAddress(transport, listen),
            _ => DoorError::Other(transport, listen, error),
        })?;
        let socket = Arc::new(Mutex::new(socket));
        let task = match transport {
            Transport::Tcp => Task::spawn(forward_tcp(socket.clone(), gateway, target)),
            Transport::Udp => Task::spawn(forward_udp(socket.clone(), gateway, target)),
        };
        Ok(Self { address, socket, _task: task })
    }

    /// The real address, with the port that was picked if 0 was asked for.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for Door {
    fn drop(&mut self) {
        *lock(&self.socket) = Socket::Closed;
    }
}

fn bind(transport: Transport, listen: SocketAddr) -> io::Result<(Socket, SocketAddr)> {
    match transport {
        Transport::Tcp => {
            let socket = host::tcp_socket(listen)?;
            socket.set_reuseaddr(true)?;
            socket.bind(listen)?;
            let address = socket.local_addr()?;
            Ok((Socket::Tcp(socket.listen(MAX_DOOR_CONNECTIONS as u32)?), address))
        }
        Transport::Udp => {
            let socket = std::net::UdpSocket::bind(listen)?;
            socket.set_nonblocking(true)?;
            let address = socket.local_addr()?;
            Ok((Socket::Udp(socket.try_into()?), address))
        }
    }
}

async fn forward_tcp(socket: Shared, gateway: PodNet, target: SocketAddr) {
    let (slots, meter) = (Slots::new(MAX_DOOR_CONNECTIONS), Meter::new(MAX_BUFFERED));
    loop {
        let accepted = poll_fn(|cx| match &*lock(&socket) {
            Socket::Tcp(listener) => listener.poll_accept(cx),
            _ => Poll::Pending,
        });
        match accepted.await {
            Ok((stream, client)) => match slots.take() {
                Ok(slot) => {
                    let net = gateway.on_behalf_of(Origin::Door(known_as(client)));
                    tokio::spawn(serve(stream, client, net, target, meter.clone(), slot));
                }
                Err(error) => turn_away(&stream, client, error),
            },
            Err(error) => {
                tracing::debug!(%target, %error, "cannot accept");
                tokio::time::sleep(RETRY).await;
            }
        }
    }
}

async fn serve(
    stream: tokio::net::TcpStream,
    client: SocketAddr,
    net: PodNet,
    target: SocketAddr,
    meter: Arc<Meter>,
    slot: Slot,
) {
    let connect = async {
        follow(&net, Route::to(&net, Transport::Tcp, target)?, shown_as(client), &meter).await
    };
    match connect.await {
        Ok((end, _)) => host::splice(stream, end, slot).await,
        Err(error) => turn_away(&stream, client, error),
    }
}

fn turn_away(stream: &tokio::net::TcpStream, client: SocketAddr, error: NetError) {
    tracing::debug!(%client, %error, "turned a connection away");
    let _ = stream.set_zero_linger();
}

/// One UDP client's stand-in on the pod network.
struct Flow {
    socket: UdpSocket,
    heard: AtomicBool,
}

async fn forward_udp(socket: Shared, gateway: PodNet, target: SocketAddr) {
    let mut flows: HashMap<SocketAddr, Arc<Flow>> = HashMap::new();
    let mut answering = JoinSet::new();
    loop {
        let (client, data) = tokio::select! {
            Some(Ok(idle)) = answering.join_next() => {
                flows.remove(&idle);
                continue;
            }
            received = poll_fn(|cx| poll_datagram(&socket, cx)) => match received {
                Ok(datagram) => datagram,
                Err(_) => continue,
            },
        };
        if !flows.contains_key(&client)
            && flows.len() < MAX_DOOR_CONNECTIONS
            && let net = gateway.on_behalf_of(Origin::Door(known_as(client)))
            && let Ok(stand_in) = net.bind_udp((Ipv4Addr::UNSPECIFIED, 0).into())
        {
            stand_in.set_peer(Some(target));
            let flow = Arc::new(Flow { socket: stand_in, heard: false.into() });
            answering.spawn(answer(flow.clone(), socket.clone(), client));
            flows.insert(client, flow);
        }
        if let Some(flow) = flows.get(&client) {
            flow.heard.store(true, Relaxed);
            // UDP has no way to tell the client of a failure.
            let _ = flow.socket.send_to(data, target);
        }
    }
}

fn poll_datagram(socket: &Shared, cx: &mut Context<'_>) -> Poll<io::Result<(SocketAddr, Vec<u8>)>> {
    let Socket::Udp(socket) = &*lock(socket) else { return Poll::Pending };
    let mut space = [std::mem::MaybeUninit::uninit(); MAX_DATAGRAM];
    let mut buffer = ReadBuf::uninit(&mut space);
    let client = ready!(socket.poll_recv_from(cx, &mut buffer))?;
    Poll::Ready(Ok((client, buffer.filled().to_vec())))
}

/// Passes answers to `client` until the flow falls idle, and then returns that address.
async fn answer(flow: Arc<Flow>, door: Shared, client: SocketAddr) -> SocketAddr {
    loop {
        match tokio::time::timeout(FLOW_IDLE, flow.socket.recv()).await {
            Ok(Ok(datagram)) => {
                if let Socket::Udp(door) = &*lock(&door) {
                    let _ = door.try_send_to(&datagram.data, client);
                }
            }
            Ok(Err(_)) => {}
            Err(_) if flow.heard.swap(false, Relaxed) => {}
            Err(_) => return client,
        }
        tokio::task::coop::consume_budget().await;
    }
}
