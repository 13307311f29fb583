//! Answers what the controller asks on demand.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use skerry_io::Piece;
use skerry_protocol::query::{Load, LogQuery, PodSummary, Query, Usage};
use skerry_protocol::status::Phase;
use skerry_protocol::{Millicores, PodUid, encode};
use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::board::{Board, Snapshot};
use crate::host::Host;
use crate::link::Health;
use crate::pod::Roster;
use crate::{logging, machine};
use skerry_io::lock;

/// Processor time is sampled at both ends of a window, so nothing is measured while nobody asks.
/// The last question's sample opens it if that is of this age. An autoscaler asks every 15 s, and so
/// is told of all the time in between.
const USAGE_WINDOW: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(20);

/// Processor times at one moment.
pub(crate) struct Sample {
    at: Instant,
    busy: Option<Duration>,
    pods: BTreeMap<PodUid, Vec<(String, skerry_sandbox::Usage)>>,
}

#[derive(Clone)]
pub(crate) struct Queries {
    pub(crate) roster: Arc<Roster>,
    pub(crate) board: Arc<Board>,
    pub(crate) health: Arc<Health>,
    pub(crate) post: Arc<crate::post::Post>,
    pub(crate) host: Arc<Host>,
    pub(crate) last_sample: Arc<Mutex<Option<Sample>>>,
}

impl Queries {
    /// The work ends when the receiver is dropped.
    pub(crate) fn answer(&self, query: Query) -> mpsc::Receiver<Piece> {
        let (Self { roster, board, health, host, last_sample, .. }, (out, answer)) =
            (self.clone(), mpsc::channel(1));
        tokio::spawn(async move {
            let work = async {
                let last = match query {
                    Query::Logs(query) => logs(&roster, &query, &out).await.err().map(Err),
                    Query::AgentLog { follow, tail_lines } => {
                        logging::serve(follow, tail_lines, &out).await;
                        None
                    }
                    Query::Doctor => host.doctor(&out).await.err().map(Err),
                    Query::Pods => Some(Ok(encode(&pods(&board.snapshot())).into())),
                    Query::Usage => {
                        Some(Ok(encode(&usage(&roster, &health, &last_sample).await).into()))
                    }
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

impl Sample {
    fn take(roster: &Roster) -> Self {
        let roster = lock(roster).clone();
        let pods = roster.into_iter().map(|(uid, seats)| {
            (
                uid,
                seats
                    .iter()
                    .filter_map(|seat| Some((seat.logs.name.clone(), seat.usage()?)))
                    .collect(),
            )
        });
        Self { at: Instant::now(), busy: machine::busy_time(), pods: pods.collect() }
    }
}

async fn usage(roster: &Roster, health: &Health, last: &Mutex<Option<Sample>>) -> Usage {
    let recent = lock(last).take().filter(|sample| sample.at.elapsed() <= *USAGE_WINDOW.end());
    let before = recent.unwrap_or_else(|| Sample::take(roster));
    tokio::time::sleep_until(before.at + *USAGE_WINDOW.start()).await;
    let after = Sample::take(roster);
    let window = after.at - before.at;
    // A time that has gone down belongs to a new instance, which used all of it in the window.
    let rate = |before: Option<Duration>, after: Duration| {
        let used = before.and_then(|before| after.checked_sub(before)).unwrap_or(after);
        Millicores((used.div_duration_f64(window) * 1000.0).round() as u64)
    };
    let running = after.pods.iter().filter(|(_, containers)| !containers.is_empty());
    let pods = running.map(|(uid, containers)| {
        let loads = containers.iter().map(|(name, now)| {
            let earlier = before.pods.get(uid).into_iter().flatten().find(|(it, _)| it == name);
            let cpu = rate(earlier.map(|(_, usage)| usage.cpu_time), now.cpu_time);
            (name.clone(), Load { cpu, memory_bytes: now.memory_bytes })
        });
        (*uid, loads.collect())
    });
    let pods = pods.collect();
    let node = Load {
        cpu: rate(before.busy, after.busy.unwrap_or_default()),
        memory_bytes: machine::memory()
            .map_or(0, |memory| memory.total.saturating_sub(memory.available)),
    };
    *lock(last) = Some(after);
    Usage { window_ms: window.as_millis() as u32, node, pods, totals: health.totals() }
}
