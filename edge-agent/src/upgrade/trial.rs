//! The new agent, telling its keeper how it is.

use std::io::{self, Write};
use std::time::Duration;

use super::Attempt;
use crate::board::Board;
use crate::link::Uplink;

/// Each is a line on standard output. The second is followed by what it waits for.
pub(super) const HEALTHY: &str = "healthy";
pub(super) const WAITING: &str = "waiting ";
const TELL_EVERY: Duration = Duration::from_secs(1);

/// It runs on the agent's own thread, and so falls silent if that is stuck.
pub(super) async fn run(attempt: &Attempt, board: &Board, uplink: &Uplink) {
    // However the keeper dies, its end of the pipe closes. The next start needs the data directory.
    let lifeline = std::thread::Builder::new().stack_size(128 << 10).spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        std::process::exit(1);
    });
    loop {
        let snapshot = board.snapshot();
        let mut owed =
            snapshot.pods.iter().filter(|(pod, _)| attempt.pods.contains(&pod.record.uid));
        let line = match (&lifeline, owed.find(|(_, status)| !status.ready)) {
            (Err(error), _) => format!("{WAITING}it cannot start a thread: {error}"),
            (_, Some((pod, _))) => format!("{WAITING}pod {} is not ready", pod.title()),
            _ if !uplink.is_online() => format!("{WAITING}it has not reconnected"),
            _ if snapshot.is_starting || snapshot.assignment.is_none() => {
                format!("{WAITING}it has not started its pods")
            }
            _ => HEALTHY.into(),
        };
        let _ = writeln!(io::stdout(), "{line}");
        tokio::time::sleep(TELL_EVERY).await;
    }
}
