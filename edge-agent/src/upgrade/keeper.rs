//! The old program, while the new one runs as its child. It needs nothing of the new one to end a trial.

use std::convert::Infallible;
use std::io;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStdout, Command};
use tokio::time::{Instant, timeout, timeout_at};

use super::stock::Stock;
use super::trial::{HEALTHY, WAITING};
use super::{Attempt, Role, Stamp, own_program, snapshot};
use crate::RunArgs;
use crate::clock::seconds;
use crate::data_dir::{DataDir, remove};

/// For the new agent to stop when it is asked.
const STOP_WITHIN: Duration = Duration::from_secs(10);
/// The new agent says how it is every second. One that has not for this long is stuck.
const SILENCE: Duration = Duration::from_secs(30);
const MAX_LINE_BYTES: u64 = 1024;

/// Ends as the new program or as the old, unless `shutdown` comes first.
pub async fn keep(
    args: &RunArgs,
    (installed, attempt): (Stamp, Attempt),
    shutdown: impl Future,
) -> io::Result<()> {
    let (stock, order) = (Stock::new(&args.data_dir), attempt.order);
    let start = || {
        let held = DataDir::open(&args.data_dir).map_err(io::Error::other)?;
        snapshot::take(args, &stock.dir)?;
        stock.change(|record| record.trying = Some(order.id))?;
        drop(held);
        let mut command =
            Command::from(Role::OnTrial(attempt).command(&stock.program(order.agent)));
        // It ends when its standard input closes, and so with this process, which answers to systemd.
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        command.env_remove("NOTIFY_SOCKET").env_remove("WATCHDOG_USEC").spawn()
    };
    tracing::info!("trying the agent {}", order.agent);
    let verdict = match start() {
        Err(error) => Err(format!("it cannot be started: {error}")),
        Ok(mut child) => {
            let (_lifeline, lines) = (child.stdin.take(), child.stdout.take());
            let times = [order.within_seconds, order.soak_seconds].map(seconds);
            let verdict = tokio::select! {
                verdict = judge(lines, times) => Some(verdict),
                _ = shutdown => None,
            };
            let ending = stop(&mut child).await;
            let Some(verdict) = verdict else { return Ok(()) };
            verdict.map_err(|why| why.unwrap_or(ending))
        }
    };
    let committed = verdict.and_then(|()| {
        let written = stock.change(|record| {
            (record.current, record.trying) = (Some((installed, order.agent)), None);
            record.outcome = Some((order.id, None));
        });
        written.map_err(|error| format!("it passed, but the disk takes no record of that: {error}"))
    });
    let program = match committed {
        Ok(()) => {
            tracing::info!("the new agent has passed its trial");
            stock.forget_starts();
            stock.program(order.agent)
        }
        Err(why) => {
            give_up(args, &stock, order.id, Some(&why));
            own_program()
        }
    };
    Role::Settled(installed).exec(&program).map(|never: Infallible| match never {})
}

/// Fails with why, or with `None` if the child has ended.
async fn judge(
    lines: Option<ChildStdout>,
    [within, soak]: [Duration; 2],
) -> Result<(), Option<String>> {
    let (mut lines, mut deadline) = (BufReader::new(lines.ok_or(None)?), Instant::now() + within);
    let (mut healthy_since, mut trouble) = (None::<Instant>, "it has not started".to_owned());
    let mut was_healthy = false;
    loop {
        let mut line = Vec::new();
        let until = if healthy_since.is_some() { Instant::now() + SILENCE } else { deadline };
        match timeout_at(until, (&mut lines).take(MAX_LINE_BYTES).read_until(b'\n', &mut line))
            .await
        {
            Ok(Ok(1..)) => {}
            Ok(_) => return Err(None),
            Err(_) if healthy_since.is_some() => {
                return Err(Some("it has stopped answering".into()));
            }
            Err(_) => {}
        }
        let line = String::from_utf8_lossy(&line);
        if line.trim_end() == HEALTHY {
            // So that a link which drops for a moment, just after the deadline, fails no good agent.
            if !std::mem::replace(&mut was_healthy, true) {
                deadline = Instant::now() + within;
            }
            if healthy_since.get_or_insert_with(Instant::now).elapsed() >= soak {
                return Ok(());
            }
        } else if let Some(why) = line.strip_prefix(WAITING) {
            (healthy_since, trouble) = (None, why.trim().to_owned());
        }
        if healthy_since.is_none() && Instant::now() >= deadline {
            return Err(Some(format!("after {} s, {trouble}", within.as_secs())));
        }
    }
}

/// Returns how it ended.
async fn stop(child: &mut Child) -> String {
    if let Some(id) = child.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
        let _ = kill_process(id, Signal::TERM);
    }
    if timeout(STOP_WITHIN, child.wait()).await.is_err() {
        let _ = child.start_kill();
    }
    match child.wait().await {
        Ok(status) => format!("it ended during its trial ({status})"),
        Err(error) => format!("it cannot be waited for: {error}"),
    }
}

/// Without a `failure`, the order may be followed again.
pub(super) fn give_up(args: &RunArgs, stock: &Stock, id: u64, failure: Option<&str>) {
    tracing::warn!("going back to the old agent: {}", failure.unwrap_or("the trial was cut short"));
    // Their room may be what the cache and the record need.
    stock.drop_untried();
    let undone = snapshot::restore_if_need_be(args, &stock.dir).and_then(|()| {
        remove(&stock.dir.join(snapshot::FILE));
        stock.change(|record| {
            (record.trying, record.interrupted) = (None, Some(id));
            record.outcome = failure.map(|why| (id, Some(why.into())));
        })
    });
    if let Err(error) = undone {
        tracing::warn!("cannot finish undoing the upgrade: {error}; the next start tries again");
    }
}
