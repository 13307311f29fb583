//! One QUIC connection with a peer, whichever end called.
//!
//! Each end writes one unidirectional stream of records, each the list of its ready pods. A
//! bidirectional stream starts with the record of a [`Dial`], and is a tunnel from there on. One that
//! starts with an empty record is for the agent itself.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures::FutureExt;
use quinn::{Connection, RecvStream, SendStream, VarInt};
use serde::de::DeserializeOwned;
use skerry_io::{read_record, write_record};
use skerry_podnet::{Arrival, Network, Tunnel};
use skerry_protocol::tunnel::{Dial, Verdict};
use skerry_protocol::{decode, encode};
use tokio::io::AsyncRead;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::peer::Peer;
use super::post::Post;
use super::stream::{Stream, read_verdict};

pub(super) const KEEP_ALIVE: Duration = Duration::from_secs(1);
/// Time is counted in these, so that a stall of this process is not taken for the peer's.
const TICK: Duration = Duration::from_millis(250);
/// After so many without a packet, new traffic goes elsewhere. Open tunnels wait longer.
const SILENT_TICKS: u32 = 10;
pub(super) const SILENT_AFTER: Duration = TICK.saturating_mul(SILENT_TICKS);
/// After so many without a tunnel, the line is closed.
const IDLE_TICKS: u32 = 120;
/// Tunnels that a peer may open at once. Room costs memory, so it doubles only as it fills,
pub(super) const FIRST_TUNNELS: u32 = 64;
/// up to this.
const MAX_TUNNELS: u32 = 8192;
/// For a stream to say what it is for.
const DIAL_WITHIN: Duration = Duration::from_secs(10);

/// Set by each new tunnel, and held by each open one.
pub(super) type Use = Arc<AtomicBool>;

#[derive(Clone)]
pub(super) struct Line {
    pub(super) connection: Connection,
    used: Use,
}

/// A connection on which both ends have told of their pods, and so have accepted each other.
pub(super) struct Greeted {
    connection: Connection,
    telling: (SendStream, watch::Receiver<()>),
    hearing: RecvStream,
    ready: Vec<Ipv4Addr>,
}

pub(crate) async fn read<T: DeserializeOwned>(
    from: &mut (impl AsyncRead + Unpin),
) -> io::Result<T> {
    let record = read_record(from).await?.ok_or(io::ErrorKind::UnexpectedEof)?;
    decode(&record).map_err(|_| io::ErrorKind::InvalidData.into())
}

pub(super) async fn greet(connection: Connection, network: &Network) -> io::Result<Greeted> {
    let mut telling = (connection.open_uni().await?, network.readiness());
    write_record(&mut telling.0, &encode(&network.ready_pods())).await?;
    let mut hearing = connection.accept_uni().await?;
    let ready = read(&mut hearing).await?;
    Ok(Greeted { connection, telling, hearing, ready })
}

/// Gives the line to the peer, and runs it until it is closed or lost.
pub(super) fn start(post: &Arc<Post>, peer: &Arc<Peer>, greeted: Greeted) {
    let Greeted { connection, telling: (mut telling, mut readiness), mut hearing, ready } = greeted;
    let line = Line { connection, used: Use::default() };
    peer.add_line(line.clone(), ready);
    let (runner, post, peer) = (post, post.clone(), peer.clone());
    runner.spawn(async move {
        let tell = async {
            while readiness.changed().await.is_ok()
                && write_record(&mut telling, &encode(&post.network.ready_pods())).await.is_ok()
            {
            }
        };
        let hear = async {
            while let Ok(ready) = read(&mut hearing).await {
                peer.set_ready(&line, ready);
            }
        };
        tokio::select! {
            () = tell => {}
            () = hear => {}
            () = line.serve(&post, &peer) => {}
            () = line.watch(&peer) => {}
        }
        line.close();
        peer.remove_line(&line);
    });
}

impl Line {
    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.used, &other.used)
    }

    pub(super) fn has_tunnels(&self) -> bool {
        // The line's task and its peer hold one each.
        Arc::strong_count(&self.used) > 2
    }

    pub(super) fn close(&self) {
        self.connection.close(VarInt::from_u32(0), b"");
    }

    pub(super) async fn open(&self, dial: Dial) -> io::Result<Result<Box<dyn Tunnel>, Verdict>> {
        let mut stream = Stream::new(self.connection.open_bi().await?, &self.used);
        write_record(&mut stream, &encode(&dial)).await?;
        read_verdict(stream).await
    }

    pub(super) async fn visit(&self) -> io::Result<Box<dyn Tunnel>> {
        let mut stream = Stream::new(self.connection.open_bi().await?, &self.used);
        write_record(&mut stream, &[]).await?;
        Ok(Box::new(stream))
    }

    /// Keeps either end from taking the line for idle, by a stream that is reset at once.
    pub(super) fn nudge(&self) {
        if let Some(Ok(halves)) = self.connection.open_bi().now_or_never() {
            drop(Stream::new(halves, &self.used));
        }
    }

    async fn serve(&self, post: &Post, peer: &Peer) {
        let mut room = FIRST_TUNNELS;
        while let Ok(halves) = self.connection.accept_bi().await {
            if room < MAX_TUNNELS && Arc::strong_count(&self.used) > room as usize / 2 {
                room *= 2;
                self.connection.set_max_concurrent_bi_streams(room.into());
            }
            let (mut stream, network) = (Stream::new(halves, &self.used), post.network.clone());
            let (arrival, name) = (Arrival::Direct(peer.block), peer.name.clone());
            let reception = post.reception.get().cloned();
            post.spawn(async move {
                let Ok(Ok(Some(first))) = timeout(DIAL_WITHIN, read_record(&mut stream)).await
                else {
                    return;
                };
                if let Ok(dial) = decode(&first) {
                    network.answer(dial, arrival, Box::new(stream)).await;
                } else if let Some(reception) = reception.filter(|_| first.is_empty()) {
                    // One that finds no room is reset.
                    let _ = reception.try_send((name, Box::new(stream)));
                }
            });
        }
    }

    /// Tells the peer when the line falls silent or speaks again. Returns when it is idle.
    async fn watch(&self, peer: &Peer) {
        let (mut heard, mut silent, mut idle) = (0, 0, 0);
        while idle < IDLE_TICKS {
            sleep(TICK).await;
            let received = self.connection.stats().udp_rx.datagrams;
            silent =
                if std::mem::replace(&mut heard, received) == received { silent + 1 } else { 0 };
            peer.set_silent(self, silent >= SILENT_TICKS);
            let is_used = self.used.swap(false, Relaxed) || self.has_tunnels();
            idle = if is_used { 0 } else { idle + 1 };
        }
    }
}
