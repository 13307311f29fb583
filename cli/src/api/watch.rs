//! A watch that outlasts an expired revision and a restart of the controller.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::Value;
use skerry_objects::Status;
use skerry_protocol::session::MAX_MESSAGE_BYTES;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use super::{Api, Query, code_of};
use crate::output::note;

/// Long enough for a controller to be restarted, or for a mobile link to come back.
const RECONNECT_FOR: Duration = Duration::from_secs(30);
/// Keeps a watch that fails at once from spinning.
const PAUSE: Duration = Duration::from_millis(500);
/// Watches in a row that break soon after they start. Past it, trying again will not help.
const MAX_FALSE_STARTS: u32 = 10;
const GONE: u16 = 410;

#[derive(Deserialize)]
#[serde(tag = "type", content = "object", rename_all = "UPPERCASE")]
enum Line {
    Added(Value),
    Modified(Value),
    Deleted(Value),
    Bookmark(serde::de::IgnoredAny),
    Error(Value),
}

pub(crate) enum Change {
    /// All that exists. It comes first, and again whenever changes may have been missed.
    Listed(Vec<Value>),
    Put(Value),
    Deleted(Value),
}

pub(crate) struct Watch {
    changes: mpsc::Receiver<Result<Change>>,
    task: JoinHandle<()>,
}

impl Watch {
    /// Cancel-safe.
    pub(crate) async fn next(&mut self) -> Result<Change> {
        self.changes.recv().await.context("the watch has ended")?
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Api {
    pub(crate) fn watch(&self, query: Query) -> Watch {
        let (api, (sender, changes)) = (self.clone(), mpsc::channel(1));
        let task = tokio::spawn(async move {
            let mut false_starts = 0;
            let error = loop {
                let started = Instant::now();
                let outcome = follow(&api, &query, &sender).await;
                false_starts = if started.elapsed() < RECONNECT_FOR { false_starts + 1 } else { 0 };
                let outcome = match outcome {
                    Err(error) if false_starts > MAX_FALSE_STARTS => Err(error),
                    Err(error) if code_of(&error) == Some(GONE) => Ok(()),
                    Err(error) if code_of(&error).is_none() => recover(&api, &error).await,
                    outcome => outcome,
                };
                match outcome {
                    Ok(()) => sleep(PAUSE).await,
                    Err(error) => break error,
                }
            };
            let _ = sender.send(Err(error)).await;
        });
        Watch { changes, task }
    }
}

async fn recover(api: &Api, cause: &anyhow::Error) -> Result<()> {
    note(format_args!("Warning: {cause}; connecting again"));
    let deadline = Instant::now() + RECONNECT_FOR;
    loop {
        match api.reconnect().await {
            Err(_) if Instant::now() < deadline => sleep(PAUSE).await,
            outcome => return outcome,
        }
    }
}

async fn follow(api: &Api, query: &Query, changes: &mpsc::Sender<Result<Change>>) -> Result<()> {
    let (objects, revision) = api.snapshot(query).await?;
    let _ = changes.send(Ok(Change::Listed(objects))).await;
    let request = query.list().with_param("watch", true).with_param("resourceVersion", revision);
    let mut stream = api.stream(request).await?;
    let mut line = Vec::new();
    while let Some(piece) = stream.recv().await {
        for part in piece.map_err(anyhow::Error::msg)?.split_inclusive(|&byte| byte == b'\n') {
            line.extend_from_slice(part);
            if line.len() > MAX_MESSAGE_BYTES {
                bail!("the watch sent a line longer than any object");
            }
            if !line.ends_with(b"\n") {
                continue;
            }
            let change = match serde_json::from_slice(&std::mem::take(&mut line))? {
                Line::Added(object) | Line::Modified(object) => Change::Put(object),
                Line::Deleted(object) => Change::Deleted(object),
                Line::Bookmark(_) => continue,
                Line::Error(status) => {
                    let status = Status::from_json(status.to_string().as_bytes());
                    return Err(status.context("the watch failed without a reason")?.into());
                }
            };
            let _ = changes.send(Ok(change)).await;
        }
    }
    Ok(())
}
