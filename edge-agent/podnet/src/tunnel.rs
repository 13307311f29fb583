//! This node's ends of tunnels: takes those that other nodes open, and joins them to pipes.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use skerry_protocol::site::{Block, Direction};
use skerry_protocol::tunnel::{Dial, Verdict};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};

use crate::host::{CHUNK, poll_chunk};
use crate::limits::Slot;
use crate::network::Node;
use crate::pipe::End;
use crate::pod::Pod;
use crate::services::Place;
use crate::{Arrival, Transport, Tunnel, tcp, udp};

/// A reset overtakes data, so it keeps this far behind. Many servers answer and then close with a
/// part of the request unread.
const RESET_LAG: Duration = Duration::from_millis(250);

pub(crate) async fn answer(node: &Node, dial: Dial, arrival: Arrival, mut tunnel: Box<dyn Tunnel>) {
    let (pod, _slot) = match admit(node, dial, arrival) {
        Ok(admitted) => admitted,
        Err(verdict) => return refuse(tunnel, verdict).await,
    };
    match dial.transport {
        Transport::Tcp => match tcp::offer(&pod, dial.to.into(), dial.from.into(), &pod.visitors) {
            Some(end) if tunnel.write_u8(Verdict::Open as u8).await.is_ok() => {
                splice(tunnel, end).await;
            }
            Some(end) => end.reset(),
            None => refuse(tunnel, Verdict::Refused).await,
        },
        Transport::Udp => match udp::inbox_at(&pod, dial.to.into()) {
            Some(inbox) if tunnel.write_u8(Verdict::Open as u8).await.is_ok() => {
                Box::pin(udp::host_visitor(&pod, &inbox, dial, tunnel)).await;
            }
            Some(_) => {}
            None => refuse(tunnel, Verdict::Refused).await,
        },
    }
}

fn admit(node: &Node, dial: Dial, arrival: Arrival) -> Result<(Arc<Pod>, Slot), Verdict> {
    let (table, from, to) = (node.table(), *dial.from.ip(), *dial.to.ip());
    let is_own_source = match arrival {
        Arrival::Direct(block) => {
            Block::of(from) == Some(block) && table.place(from) == Place::Site
        }
        Arrival::Relay if !table.relay => return Err(Verdict::Unreachable),
        Arrival::Relay => matches!(table.place(from), Place::Site | Place::OtherSite),
    };
    if !is_own_source {
        return Err(Verdict::Denied);
    }
    let pod = Block::of(to).and(node.pod(to));
    // An endpoint whose pod has gone is one that is not ready.
    let pod = pod.ok_or(if dial.only_ready { Verdict::NotReady } else { Verdict::Unreachable })?;
    if dial.only_ready && !pod.is_ready() {
        return Err(Verdict::NotReady);
    }
    if !table.allows(&pod, Direction::Ingress, from.into(), (dial.transport, dial.to.port())) {
        return Err(Verdict::Denied);
    }
    let slot = pod.visitor_slots.take().map_err(|_| Verdict::Refused)?;
    Ok((pod, slot))
}

async fn refuse(mut tunnel: Box<dyn Tunnel>, verdict: Verdict) {
    // An asker that has gone needs no verdict.
    let _ = tunnel.write_u8(verdict as u8).await;
    let _ = tunnel.shutdown().await;
}

/// Copies both ways until the connection is over, passing on half-closes and resets.
pub(crate) async fn splice(tunnel: Box<dyn Tunnel>, end: End) {
    let ((reader, writer), sent) = (tokio::io::split(tunnel), Notify::new());
    let abandoned = async {
        end.closed().await;
        if !end.was_reset() {
            std::future::pending::<()>().await;
        }
        sleep(2 * RESET_LAG).await;
    };
    let outward = async {
        tokio::select! {
            outcome = send(&end, writer) => outcome.map(|()| sent.notify_one()),
            () = abandoned => Err(io::ErrorKind::ConnectionReset.into()),
        }
    };
    let inward = async {
        tokio::select! {
            outcome = receive(reader, &end) => outcome,
            () = async { sent.notified().await; end.closed().await } => Ok(()),
        }
    };
    if tokio::try_join!(outward, inward).is_ok() { end.close() } else { end.reset() }
}

async fn send(end: &End, mut far: impl AsyncWrite + Unpin) -> io::Result<()> {
    let mut reset_from = Instant::now();
    loop {
        match poll_fn(|cx| end.poll_readable(cx)).await {
            Ok(0) => break,
            Ok(_) if far.write_all(&end.take(CHUNK)).await.is_ok() => {
                reset_from = Instant::now() + RESET_LAG;
            }
            // The other end has stopped reading. Its answer may still be on its way.
            Ok(_) => {
                end.stop_reading();
                return Ok(());
            }
            Err(error) => {
                sleep_until(reset_from).await;
                return Err(error.into());
            }
        }
        tokio::task::coop::consume_budget().await;
    }
    // If the path has failed, the other direction tells.
    let _ = far.shutdown().await;
    Ok(())
}

async fn receive(mut far: impl AsyncRead + Unpin, end: &End) -> io::Result<()> {
    loop {
        let chunk = poll_fn(|cx| match ready!(end.poll_writable(cx)) {
            Ok(room) => poll_chunk(&mut far, cx, room),
            Err(_) => Poll::Ready(Ok(Vec::new())),
        });
        let chunk = chunk.await?;
        // A pod that has stopped reading may still have an answer on its way out.
        if chunk.is_empty() || end.put(chunk).is_err() {
            end.shutdown_write();
            return Ok(());
        }
        tokio::task::coop::consume_budget().await;
    }
}
