//! Answers what the controller asks on demand.

use std::sync::Arc;
use std::time::Duration;

use skerry_io::Piece;
use skerry_protocol::query::{Load, LogQuery, PodSummary, Query, Usage};
use skerry_protocol::status::Phase;
use skerry_protocol::{Millicores, encode};
use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::board::{Board, Snapshot};
use crate::link::Health;
use crate::machine;
use crate::pod::Roster;
use crate::task::lock;

/// Processor time is sampled at both ends of this, so nothing is measured while nobody asks.
const USAGE_WINDOW: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Queries {
    pub(crate) roster: Arc<Roster>,
    pub(crate) board: Arc<Board>,
    pub(crate) health: Arc<Health>,
}

impl Queries {
    /// The work ends when the receiver is dropped.
    pub(crate) fn answer(&self, query: Query) -> mpsc::Receiver<Piece> {
        let (Self { roster, board, health }, (out, answer)) = (self.clone(), mpsc::channel(1));
        tokio::spawn(async move {
            let work = async {
                let last = match query {
                    Query::Logs(query) => logs(&roster, &query, &out).await.err().map(Err),
                    Query::Pods => Some(Ok(encode(&pods(&board.snapshot())).into())),
                    Query::Usage => Some(Ok(encode(&usage(&roster, &health).await).into())),
                };
                if let Some(piece) = last {
                    let _ = out.send(piece).await;
                }
            };
            tokio::select! {
                () = work => {}
                () = out.closed() => {}
            }
        });
        answer
    }
}

fn pods(snapshot: &Snapshot) -> Vec<PodSummary> {
    let summaries = snapshot.pods.iter().map(|(pod, status)| PodSummary {
        uid: pod.record.uid,
        namespace: pod.record.namespace.clone(),
        name: pod.record.name.clone(),
        spec: pod.record.spec,
        active: !matches!(status.phase, Phase::Succeeded | Phase::Failed),
    });
    summaries.collect()
}

async fn logs(roster: &Roster, query: &LogQuery, out: &mpsc::Sender<Piece>) -> Result<(), String> {
    let seats = lock(roster).get(&query.pod).cloned().ok_or("the pod is not on its node yet")?;
    let seat = seats.into_iter().find(|seat| seat.logs.name == query.container);
    let seat = seat.ok_or_else(|| format!("the pod has no container {:?}", query.container))?;
    seat.logs.serve(query, out).await
}

async fn usage(roster: &Roster, health: &Health) -> Usage {
    let pods = lock(roster).clone();
    let before: Vec<Vec<_>> =
        pods.values().map(|seats| seats.iter().map(|seat| seat.usage()).collect()).collect();
    let (began, busy_before) = (Instant::now(), machine::busy_time());
    tokio::time::sleep(USAGE_WINDOW).await;
    let window = began.elapsed();
    // A time that has gone down belongs to a new instance, which used all of it in the window.
    let rate = |before: Option<Duration>, after: Duration| {
        let used = before.and_then(|before| after.checked_sub(before)).unwrap_or(after);
        Millicores((used.div_duration_f64(window) * 1000.0).round() as u64)
    };
    let pods = pods.into_iter().zip(before).map(|((uid, seats), before)| {
        let loads = seats.iter().zip(before).filter_map(|(seat, before)| {
            let after = seat.usage()?;
            let cpu = rate(before.map(|usage| usage.cpu_time), after.cpu_time);
            Some((seat.logs.name.clone(), Load { cpu, memory_bytes: after.memory_bytes }))
        });
        (uid, loads.collect::<Vec<_>>())
    });
    let node = Load {
        cpu: rate(busy_before, machine::busy_time().unwrap_or_default()),
        memory_bytes: machine::memory()
            .map_or(0, |memory| memory.total.saturating_sub(memory.available)),
    };
    let pods = pods.filter(|(_, loads)| !loads.is_empty()).collect();
    Usage { window_ms: window.as_millis() as u32, node, pods, totals: health.totals() }
}
