//! Joins virtual sockets to real ones.

use std::future::poll_fn;
use std::io;
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};
use tokio::io::{AsyncRead, AsyncWriteExt, Interest, ReadBuf};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpSocket, TcpStream, UdpSocket};
use tokio::task::AbortHandle;

use crate::limits::{Meter, Slot};
use crate::pipe::End;
use crate::ports::wildcard;
use crate::{MAX_DATAGRAM, NetError};

/// Long enough for a slow mobile link, and well short of the kernel's two minutes.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// The same while another endpoint could be tried. It allows for one lost packet.
const MOVE_ON_AFTER: Duration = Duration::from_secs(2);
/// Once the pod has closed, how long the host's side has to hang up too. To close first with its
/// bytes unread would reset the connection.
const LINGER: Duration = Duration::from_secs(30);
/// While it has yet to take the pod's last bytes, it may stall for so many such times.
const MAX_STALLS: u32 = 4;
/// The most moved by one system call. The buffer exists only while data is on the move.
pub(crate) const CHUNK: usize = 32 << 10;

/// A task that ends when this is dropped.
pub(crate) struct Task(AbortHandle);

impl Task {
    pub(crate) fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(work).abort_handle())
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// A TCP socket for the family of `address`, whose keep-alive finds peers that have vanished.
pub(crate) fn tcp_socket(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_keepalive(true)?;
    Ok(socket)
}

/// Dials a real address, and returns the pod's end of the connection.
pub(crate) async fn connect(
    to: SocketAddr,
    slot: Result<Slot, NetError>,
    meter: &Arc<Meter>,
    is_last: bool,
) -> Result<End, NetError> {
    let (slot, patience) = (slot?, if is_last { CONNECT_TIMEOUT } else { MOVE_ON_AFTER });
    let socket = tcp_socket(to).map_err(NetError::from_host)?;
    let dialled = tokio::time::timeout(patience, socket.connect(to)).await;
    let stream = dialled.map_err(|_| NetError::TimedOut)?.map_err(NetError::from_host)?;
    let (near, far) = End::pair(meter);
    tokio::spawn(splice(stream, far, slot));
    Ok(near)
}

/// Copies both ways until the connection is over, passing on half-closes and resets.
pub(crate) async fn splice(mut host: TcpStream, end: End, _slot: Slot) {
    // Best effort: without it the connection is only slower.
    let _ = host.set_nodelay(true);
    let (reader, writer) = host.split();
    let (stalls, is_sent) = (AtomicU32::new(0), AtomicBool::new(false));
    let send =
        async { to_host(&end, writer, &stalls).await.map(|()| is_sent.store(true, Relaxed)) };
    let linger = async {
        end.closed().await;
        while stalls.fetch_add(1, Relaxed) < MAX_STALLS {
            tokio::time::sleep(LINGER).await;
            if is_sent.load(Relaxed) || end.was_reset() {
                break;
            }
        }
        // The kernel goes on delivering what it has taken.
        is_sent.load(Relaxed) && !end.was_reset()
    };
    let clean = tokio::select! {
        copied = async { tokio::try_join!(to_pod(reader, &end), send) } => copied.is_ok(),
        clean = linger => clean,
    };
    if clean {
        end.close();
    } else {
        end.reset();
        let _ = host.set_zero_linger();
    }
}

async fn to_pod(mut host: ReadHalf<'_>, end: &End) -> io::Result<()> {
    loop {
        host.readable().await?;
        // A pod that has stopped reading may still have an answer on its way out.
        let Ok(room) = poll_fn(|cx| end.poll_writable(cx)).await else { return Ok(()) };
        let chunk = poll_fn(|cx| poll_chunk(&mut host, cx, room)).await?;
        if chunk.is_empty() {
            break;
        }
        let _ = end.put(chunk);
    }
    end.shutdown_write();
    Ok(())
}

/// Unlike `try_read`, this takes a short read to mean that no more waits, which saves a system
/// call for each message.
pub(crate) fn poll_chunk(
    from: &mut (impl AsyncRead + Unpin),
    cx: &mut Context<'_>,
    most: usize,
) -> Poll<io::Result<Vec<u8>>> {
    let mut space = [MaybeUninit::uninit(); CHUNK];
    let mut buffer = ReadBuf::uninit(&mut space[..most.min(CHUNK)]);
    Pin::new(from).poll_read(cx, &mut buffer).map_ok(|()| buffer.filled().to_vec())
}

async fn to_host(end: &End, mut host: WriteHalf<'_>, stalls: &AtomicU32) -> io::Result<()> {
    while poll_fn(|cx| end.poll_readable(cx)).await? > 0 {
        host.write_all(&end.take(CHUNK)).await?;
        stalls.store(0, Relaxed);
    }
    host.shutdown().await
}

/// A real UDP socket that talks to one address.
pub(crate) struct UdpFlow {
    socket: Arc<UdpSocket>,
    _receiver: Task,
    _slot: Slot,
}

impl UdpFlow {
    pub(crate) fn open(
        to: SocketAddr,
        slot: Slot,
        deliver: impl Fn(Result<Vec<u8>, NetError>) + Send + 'static,
    ) -> io::Result<Self> {
        let local = if to.ip().is_loopback() { to.ip() } else { wildcard(to.ip()) };
        let socket = std::net::UdpSocket::bind((local, 0))?;
        socket.connect(to)?;
        socket.set_nonblocking(true)?;
        let socket = Arc::new(UdpSocket::from_std(socket)?);
        let reader = socket.clone();
        let receiver = Task::spawn(async move {
            let receive = || {
                let mut buffer = [0; MAX_DATAGRAM];
                let (length, _) = rustix::net::recv(&reader, &mut buffer, RecvFlags::empty())?;
                Ok(buffer[..length].to_vec())
            };
            loop {
                let received = reader.async_io(Interest::READABLE | Interest::ERROR, receive).await;
                deliver(received.map_err(NetError::from_host));
                tokio::task::coop::consume_budget().await;
            }
        });
        Ok(Self { socket, _receiver: receiver, _slot: slot })
    }

    /// A full buffer drops the datagram, as any hop on its way might.
    pub(crate) fn send(&self, data: &[u8]) -> io::Result<()> {
        // tokio's own call refuses until its reactor has looked at a new socket.
        match rustix::net::send(&self.socket, data, SendFlags::empty()) {
            Err(error) if error != Errno::WOULDBLOCK => Err(error.into()),
            _ => Ok(()),
        }
    }
}
