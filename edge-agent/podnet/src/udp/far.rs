//! Datagrams between nodes. A flow is one tunnel, which also carries the answers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use skerry_io::{read_record, write_record};
use skerry_protocol::site::Direction;
use skerry_protocol::tunnel::Dial;
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::inbox::{FLOW_IDLE, Inbox, OVERHEAD};
use crate::limits::{Charge, Meter};
use crate::pod::Pod;
use crate::{Transport, Tunnel};

/// Datagrams that wait for one tunnel. More are dropped, as by any hop on their way.
const MAX_WAITING: usize = 256;
/// For the last answers of a pod that is no longer ready. Its clients then choose another.
const LAST_ANSWERS: Duration = Duration::from_secs(1);

pub(super) type Waiting = mpsc::Receiver<(Vec<u8>, Charge)>;

/// Where a socket puts the datagrams of one flow. Those in it still go after it is dropped.
pub(super) struct Outbox {
    queue: mpsc::Sender<(Vec<u8>, Charge)>,
    meter: Arc<Meter>,
}

impl Outbox {
    pub(super) fn new(meter: Arc<Meter>) -> (Self, Waiting) {
        let (queue, waiting) = mpsc::channel(MAX_WAITING);
        (Self { queue, meter }, waiting)
    }

    pub(super) fn is_open(&self) -> bool {
        !self.queue.is_closed()
    }

    pub(super) fn push(&self, data: Vec<u8>) {
        let (cost, mut charge) = (data.len() + OVERHEAD, Charge::new(self.meter.clone()));
        if cost <= charge.available() || self.queue.capacity() == MAX_WAITING {
            charge.set(cost);
            let _ = self.queue.try_send((data, charge));
        }
    }
}

/// Runs a flow until either socket has gone, it falls idle, or `deliver` returns false.
pub(super) async fn carry(
    tunnel: Box<dyn Tunnel>,
    mut waiting: Waiting,
    deliver: impl Fn(Vec<u8>) -> bool,
) {
    let ((mut reader, mut writer), used) = (tokio::io::split(tunnel), AtomicBool::new(false));
    let send = async {
        while let Some((data, _charge)) = waiting.recv().await {
            used.store(true, Relaxed);
            // What the other end sent before it went is still to be read.
            let _ = write_record(&mut writer, &data).await;
        }
        let _ = writer.shutdown().await;
    };
    let receive = async {
        while read_record(&mut reader).await.ok().flatten().is_some_and(|it| deliver(it.into())) {
            used.store(true, Relaxed);
            tokio::task::coop::consume_budget().await;
        }
    };
    let idle = async {
        sleep(FLOW_IDLE).await;
        while used.swap(false, Relaxed) {
            sleep(FLOW_IDLE).await;
        }
    };
    tokio::select! { () = send => {}, () = receive => {}, () = idle => {} }
}

/// Serves a flow that a socket on another node has opened to `inbox`.
pub(crate) async fn host_visitor(pod: &Pod, inbox: &Inbox, dial: Dial, tunnel: Box<dyn Tunnel>) {
    let (from, port) = (dial.from.into(), (Transport::Udp, dial.to.port()));
    let (outbox, waiting) = Outbox::new(pod.visitors.clone());
    inbox.add_visitor(from, outbox);
    let deliver = |data| {
        let is_allowed = pod.node.table().allows(pod, Direction::Ingress, from.ip(), port);
        is_allowed.then(|| inbox.deliver(from, data)).is_some()
    };
    let unready = async {
        // The sender lives in the node, so the wait cannot fail.
        let _ = pod.node.readiness.subscribe().wait_for(|()| !pod.is_ready()).await;
        sleep(LAST_ANSWERS).await;
    };
    tokio::select! {
        () = carry(tunnel, waiting, deliver) => {}
        () = unready, if dial.only_ready => {}
    }
    inbox.drop_visitor(from);
}
