//! What containers print: kept in memory, and served on demand.

mod outlet;
mod ring;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use skerry_io::Piece;
use skerry_protocol::Backoff;
use skerry_protocol::parcel::CHUNK_BYTES;
use skerry_protocol::query::LogQuery;
use skerry_sandbox::{Output, Stream};
use tokio::sync::{mpsc, watch};

use crate::clock::Clock;
use crate::data_dir::file_name;
use crate::ledger::Pod;
use crate::sealed_file::{self, Stored};
use crate::task::blocking;
use outlet::Tap;
pub(crate) use outlet::{Destination, Outlet};
use ring::Ring;
use skerry_io::lock;

/// What is saved of a container that crashed or finished. It has room for a backtrace.
const TAIL_BYTES: u64 = 16 << 10;
/// The least time between two saves for one container, so that a crash loop spares the card.
const SAVE_SPACING: Backoff = Backoff::new(Duration::from_secs(60), Duration::from_secs(3600));

/// A saved tail has Unix times.
impl Stored for Ring {
    const HEADER: &'static str = "skerry log tail 1\n";
}

fn millis(clock: Clock) -> i64 {
    clock.now().as_millis() as i64
}

/// The Unix time of the clock's zero, as far as this device knows.
fn epoch(clock: Clock) -> i64 {
    let now = jiff::Timestamp::try_from(SystemTime::now()).unwrap_or_default();
    now.as_millisecond() - millis(clock)
}

/// The output of one instance.
pub(crate) struct Log {
    clock: Clock,
    ring: watch::Sender<Ring>,
    tap: Option<Mutex<Tap>>,
}

impl Output for Log {
    fn write(&self, stream: Stream, bytes: &[u8]) {
        self.ring.send_modify(|ring| ring.write(bytes, millis(self.clock)));
        if let Some(tap) = &self.tap {
            lock(tap).write(stream, bytes);
        }
    }
}

impl Log {
    /// Adds the agent's own words, on a line of their own.
    pub(crate) fn remark(&self, text: &str) {
        let gap = if self.ring.borrow().is_in_line() { "\n" } else { "" };
        self.write(Stream::Stderr, format!("{gap}skerry: {}\n", text.trim_end()).as_bytes());
    }

    pub(crate) fn end(&self) {
        self.ring.send_modify(|ring| ring.ended = true);
        if let Some(tap) = &self.tap {
            lock(tap).finish();
        }
    }
}

/// The logs of a container's latest two instances.
pub(crate) struct ContainerLogs {
    pub(crate) name: String,
    clock: Clock,
    tail: PathBuf,
    kept: Mutex<Kept>,
}

struct Kept {
    current: Option<Arc<Log>>,
    previous: Option<Arc<Log>>,
    save_after: Duration,
    spacing: Backoff,
}

impl ContainerLogs {
    pub(crate) fn new(name: &str, pod_dir: &Path, clock: Clock) -> Self {
        let kept = Kept {
            current: None,
            previous: None,
            save_after: Duration::ZERO,
            spacing: SAVE_SPACING,
        };
        let tail = pod_dir.join(format!("{}.tail", file_name(name)));
        Self { name: name.to_owned(), clock, tail, kept: Mutex::new(kept) }
    }

    pub(crate) fn begin(&self, pod: &Pod, outlet: Option<&Outlet>) -> Arc<Log> {
        let tap = outlet.map(|outlet| Mutex::new(outlet.tap(&pod.record, &self.name)));
        let log = Arc::new(Log { clock: self.clock, ring: watch::Sender::default(), tap });
        let mut kept = lock(&self.kept);
        kept.previous = kept.current.replace(log.clone());
        log
    }

    /// While a container waits to restart, its last instance is also its previous one.
    pub(crate) fn retire(&self) {
        let mut kept = lock(&self.kept);
        kept.previous = kept.current.clone();
    }

    /// Saves the end of the current log for after a reboot: seldom, unless it is the last one.
    pub(crate) async fn save_tail(&self, is_final: bool) {
        let tail = {
            let (mut kept, now, epoch) = (lock(&self.kept), self.clock.now(), epoch(self.clock));
            let Some(log) = kept.current.clone().filter(|_| is_final || now >= kept.save_after)
            else {
                return;
            };
            kept.save_after = now + kept.spacing.wait();
            log.ring.borrow().tail(TAIL_BYTES, |time| time + epoch)
        };
        let path = self.tail.clone();
        let save = move || {
            path.parent().map_or(Ok(()), skerry_io::files::create_private_dir)?;
            sealed_file::write(&path, &tail)
        };
        if let Err(error) = blocking(save).await {
            tracing::warn!("cannot save the end of a log in {:?}: {error}", self.tail);
        }
    }

    async fn saved_tail(&self) -> Option<watch::Receiver<Ring>> {
        let (path, epoch) = (self.tail.clone(), epoch(self.clock));
        let saved: Ring = blocking(move || sealed_file::read(&path)).await.ok()??;
        // Whatever the wall clock says, it was before this run.
        Some(watch::channel(saved.tail(TAIL_BYTES, |time| time.saturating_sub(epoch).min(0))).1)
    }

    /// Returns when all is sent, or nobody listens any more.
    pub(crate) async fn serve(
        &self,
        query: &LogQuery,
        out: &mpsc::Sender<Piece>,
    ) -> Result<(), String> {
        let in_memory = {
            let kept = lock(&self.kept);
            let log = if query.previous { &kept.previous } else { &kept.current };
            log.as_ref().map(|log| log.ring.subscribe())
        };
        let mut ring = match in_memory {
            Some(ring) => ring,
            None => self.saved_tail().await.ok_or_else(|| match query.previous {
                true => format!("previous terminated container {:?} not found", self.name),
                false => format!("container {:?} is waiting to start", self.name),
            })?,
        };
        let now = millis(self.clock);
        let ago = |seconds: u64| now.saturating_sub_unsigned(seconds.saturating_mul(1000));
        let mut cursor = ring.borrow().cursor(query.tail_lines, query.since_seconds.map(ago));
        let end = if query.follow { u64::MAX } else { ring.borrow().end() };
        let epoch = query.timestamps_from.map(|theirs| theirs.saturating_sub(now));
        while cursor.offset < end {
            let (text, ended) = {
                let (ring, until) =
                    (ring.borrow_and_update(), end.min(cursor.offset + CHUNK_BYTES as u64));
                (ring.read(&mut cursor, until, epoch), ring.ended)
            };
            let goes_on = match text.is_empty() {
                false => out.send(Ok(text.into())).await.is_ok(),
                true => !ended && ring.changed().await.is_ok(),
            };
            if !goes_on {
                break;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{pod, spec, uid};

    fn query(previous: bool, follow: bool) -> LogQuery {
        let (pod, container) = (uid(1), "app".into());
        LogQuery {
            pod,
            container,
            follow,
            previous,
            tail_lines: None,
            since_seconds: None,
            timestamps_from: None,
        }
    }

    async fn read(logs: &ContainerLogs, query: LogQuery) -> Result<String, String> {
        let (out, mut pieces) = mpsc::channel(16);
        logs.serve(&query, &out).await?;
        let pieces = std::iter::from_fn(|| pieces.try_recv().ok());
        Ok(pieces.map(|piece| String::from_utf8(piece.unwrap().into()).unwrap()).collect())
    }

    #[tokio::test]
    async fn following_ends_with_the_instance() {
        let logs = ContainerLogs::new("app", Path::new(""), Clock::start());
        let log = logs.begin(&pod(spec(1), &[]), None);
        log.write(Stream::Stdout, b"one");
        let guest = async {
            tokio::task::yield_now().await;
            log.remark("two");
            log.end();
        };
        let (text, ()) = tokio::join!(read(&logs, query(false, true)), guest);
        assert_eq!(text.unwrap(), "one\nskerry: two\n");
    }

    #[tokio::test]
    async fn a_crash_loop_saves_seldom_and_its_tail_outlives_a_reboot() {
        let dir = tempfile::tempdir().unwrap();
        let boot = || ContainerLogs::new("app", &dir.path().join("pod"), Clock::start());
        let logs = boot();
        assert!(read(&logs, query(true, false)).await.unwrap_err().contains("not found"));
        for text in ["first\n", "second\n", "third\n"] {
            logs.begin(&pod(spec(1), &[]), None).write(Stream::Stdout, text.as_bytes());
            logs.save_tail(false).await;
        }
        assert_eq!(read(&logs, query(true, false)).await.unwrap(), "second\n");
        assert_eq!(read(&boot(), query(true, true)).await.unwrap(), "first\n");
        logs.save_tail(true).await;
        assert_eq!(read(&boot(), query(false, false)).await.unwrap(), "third\n");
    }
}
