//! Why the agent's previous run ended, from a marker that each run writes as it starts and stops.

use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use skerry_protocol::status::Cause;

use crate::data_dir::open_private;
use crate::machine;
use crate::sealed_file::{self, Stored};
use crate::task::blocking;
use skerry_io::lock;

/// Who told the agent to stop.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shutdown {
    Signal(&'static str),
    /// The program that the agent is a part of.
    Owner,
    Upgrade,
}

impl From<()> for Shutdown {
    fn from((): ()) -> Self {
        Self::Owner
    }
}

impl Shutdown {
    pub(crate) fn cause(self) -> Cause {
        let by = match self {
            Self::Signal(name) => name,
            Self::Owner => "the program that ran it",
            Self::Upgrade => "an upgrade",
        };
        Cause::new("Stopped", format!("the agent was stopped by {by}"))
    }
}

#[derive(Debug, Serialize, Deserialize)]
struct Run {
    boot: String,
    /// `None` while it runs.
    ended: Option<Cause>,
}

impl Stored for Run {
    const HEADER: &'static str = "skerry run 1\n";
}

fn explain(last: io::Result<Option<Run>>, boot: &str) -> Cause {
    match last {
        Ok(None) => Cause::new("FirstStart", "the agent has not run on this data directory before"),
        Ok(Some(Run { boot: then, ended: Some(cause) })) if then == boot => cause,
        Ok(Some(Run { ended: Some(Cause { reason, message }), .. })) => {
            Cause::new(&reason, format!("{message}, and then the device rebooted"))
        }
        Ok(Some(Run { boot: then, ended: None })) if then == boot => Cause::new(
            "Killed",
            "the agent was killed without warning, as by SIGKILL or for lack of memory",
        ),
        Ok(Some(_)) => {
            Cause::new("Rebooted", "the device lost power or was reset while the agent ran")
        }
        Err(error) => {
            Cause::new("Unknown", format!("cannot read the record of the last run: {error}"))
        }
    }
}

#[derive(Clone)]
pub(crate) struct Marker {
    path: PathBuf,
    /// Whether this run's end is written, which its start must not overwrite.
    has_ended: Arc<Mutex<bool>>,
}

impl Marker {
    pub(crate) fn new(path: PathBuf) -> Self {
        Self { path, has_ended: Arc::default() }
    }

    /// Returns how the last run ended. The pods do not wait for the write.
    pub(crate) async fn start(&self) -> Cause {
        let (path, marker) = (self.path.clone(), self.clone());
        let last = blocking(move || explain(sealed_file::read(&path), &machine::boot_id())).await;
        tokio::task::spawn_blocking(move || marker.write(None));
        last
    }

    pub(crate) async fn end(self, cause: Cause) {
        blocking(move || self.write(Some(cause))).await;
    }

    /// In place, which also works on a full disk. A torn marker costs only the explanation.
    fn write(&self, ended: Option<Cause>) {
        let mut has_ended = lock(&self.has_ended);
        if std::mem::replace(&mut *has_ended, ended.is_some()) {
            return;
        }
        let bytes = sealed_file::seal(&Run { boot: machine::boot_id(), ended });
        let written = open_private(&self.path).and_then(|file| {
            file.write_all_at(&bytes, 0)?;
            file.set_len(bytes.len() as u64)?;
            file.sync_data()
        });
        if let Err(error) = written {
            tracing::warn!("cannot write {:?}: {error}", self.path);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_marker_and_the_boot_tell_the_endings_apart() {
        let stopped = || Some(Shutdown::Signal("SIGTERM").cause());
        let run = |boot: &str, ended| Ok(Some(Run { boot: boot.into(), ended }));
        let rows = [
            (Ok(None), "FirstStart", "before"),
            (run("this", stopped()), "Stopped", "by SIGTERM"),
            (run("earlier", stopped()), "Stopped", "by SIGTERM, and then the device rebooted"),
            (run("this", None), "Killed", "memory"),
            (run("earlier", None), "Rebooted", "while the agent ran"),
            (Err(io::Error::other("torn")), "Unknown", "torn"),
        ];
        for (last, reason, ending) in rows {
            let cause = explain(last, "this");
            assert!(cause.reason == reason && cause.message.ends_with(ending), "{cause:?}");
        }
    }

    #[test]
    fn a_late_start_does_not_hide_the_end() {
        let dir = tempfile::tempdir().unwrap();
        let marker = || Marker::new(dir.path().join("last-run"));
        let last = || explain(sealed_file::read(&marker().path), &machine::boot_id()).reason;
        let first = marker();
        first.write(Some(Shutdown::Owner.cause()));
        first.write(None);
        assert_eq!(last(), "Stopped");
        marker().write(None);
        assert_eq!(last(), "Killed");
    }
}
