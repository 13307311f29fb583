//! Keeps the controller connected to its broker.

use std::time::{Duration, Instant};

use skerry_io::{BrokerUrl, Connection, Dial, Incoming, LinkError, Publisher};
use skerry_protocol::Backoff;
use tokio::sync::mpsc;

const REDIAL: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(5));
/// A leader without a broker lets a standby try. That one waits longer, since the broker may be down for all.
const LOST_FOR: Duration = Duration::from_secs(10);
const NEVER_FOUND_FOR: Duration = Duration::from_secs(60);

pub(super) enum Signal {
    Up(Publisher),
    Packet(Incoming),
    Down,
}

/// Runs until `signals` is closed, or it is a standby's turn. Every connection has the same client id, so the broker ends a
/// dead one, and fires its will, as the next begins.
pub(super) async fn run(
    dial: Dial,
    url: BrokerUrl,
    first: Option<Connection>,
    signals: mpsc::Sender<Signal>,
    has_standbys: bool,
) -> Option<()> {
    let (mut backoff, mut next, mut reported) = (REDIAL, first, String::new());
    let mut gives_up = Instant::now() + NEVER_FOUND_FOR;
    loop {
        let opened = match next.take() {
            Some(connection) => Ok(connection),
            None => Connection::open(&dial).await,
        };
        let error: LinkError = match opened {
            Err(_) if has_standbys && Instant::now() > gives_up => {
                tracing::warn!("still no broker at {url}, so another controller may lead");
                return None;
            }
            Err(error) => error,
            Ok(mut connection) => {
                tracing::info!("connected to the broker at {url}");
                reported.clear();
                signals.send(Signal::Up(connection.publisher())).await.ok()?;
                let error = loop {
                    match connection.recv().await {
                        Ok(incoming) => signals.send(Signal::Packet(incoming)).await.ok()?,
                        Err(error) => break error,
                    }
                    backoff.reset();
                };
                signals.send(Signal::Down).await.ok()?;
                gives_up = Instant::now() + LOST_FOR;
                error
            }
        };
        if reported != error.to_string() {
            reported = error.to_string();
            tracing::warn!("no broker at {url}, and will keep trying: {reported}");
        }
        tokio::time::sleep(backoff.jittered(fastrand::u64(..))).await;
    }
}
