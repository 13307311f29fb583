//! Looks for the controller at other addresses, beside the link, which stays as it is meanwhile.

use std::sync::Arc;
use std::time::Duration;

use skerry_io::{Client, Credentials, Event, LinkError, Traffic};
use skerry_protocol::Backoff;
use skerry_protocol::enrol::BrokerAccess;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};

use super::{CONNECT_WITHIN, keep_alive};
use crate::task::Task;

/// While there is no link, and a try costs a packet or two.
const SOON: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(120));
const SELDOM: Backoff = Backoff::new(Duration::from_secs(5), Duration::from_secs(3600));

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    /// The link works, through an address that is to be given up.
    Better,
    /// The broker has let it in, and the controller has yet to answer.
    Maybe,
    Any,
}

pub(super) struct Scout {
    brief: watch::Sender<(Need, Vec<Credentials>)>,
    found: mpsc::Receiver<BrokerAccess>,
    _task: Task,
}

impl Scout {
    pub(super) fn new(traffic: Arc<Traffic>) -> Self {
        let ((brief, mut briefs), (report, found)) =
            (watch::channel((Need::Better, Vec::new())), mpsc::channel(1));
        let task = Task::spawn(async move {
            while briefs.changed().await.is_ok() {
                let latest = briefs.clone();
                tokio::select! {
                    broker = search(&latest, &traffic) => drop(report.send(broker).await),
                    _ = briefs.changed() => briefs.mark_changed(),
                }
            }
        });
        Self { brief, found, _task: task }
    }

    /// The same addresses for the same need go on at the pace that they have reached.
    pub(super) fn look(&mut self, need: Need, candidates: Vec<Credentials>) {
        let brokers = |all: &[Credentials]| Vec::from_iter(all.iter().map(|it| it.broker.clone()));
        let is_new = self.brief.send_if_modified(|brief| {
            let before = std::mem::replace(brief, (need, candidates));
            (before.0, brokers(&before.1)) != (need, brokers(&brief.1))
        });
        if is_new {
            let _ = self.found.try_recv();
        }
    }

    /// A broker through which the controller has just answered. Cancel-safe.
    pub(super) async fn found(&mut self) -> Option<BrokerAccess> {
        let broker = self.found.recv().await?;
        self.look(Need::Better, Vec::new());
        Some(broker)
    }
}

async fn search(
    brief: &watch::Receiver<(Need, Vec<Credentials>)>,
    traffic: &Arc<Traffic>,
) -> BrokerAccess {
    let (mut soon, mut seldom, need) = (SOON, SELDOM, brief.borrow().0);
    let mut wait =
        if need == Need::Maybe { CONNECT_WITHIN } else { soon.jittered(fastrand::u64(..)) };
    loop {
        if brief.borrow().1.is_empty() {
            std::future::pending::<()>().await;
        }
        sleep(wait).await;
        let (candidates, mut is_cheap) = (brief.borrow().1.clone(), need != Need::Better);
        for credentials in candidates {
            match timeout(2 * CONNECT_WITHIN, Box::pin(probe(&credentials, traffic))).await {
                Ok(Ok(true)) => return credentials.broker,
                Ok(Err(LinkError::Unreachable(_))) => {}
                _ => is_cheap = false,
            }
        }
        wait = if is_cheap { &mut soon } else { &mut seldom }.jittered(fastrand::u64(..));
    }
}

/// Opens a session and says nothing in it, so the link keeps its own.
async fn probe(credentials: &Credentials, traffic: &Arc<Traffic>) -> Result<bool, LinkError> {
    let mut client =
        Client::connect_counted(credentials, keep_alive::USUAL, CONNECT_WITHIN, traffic.clone())
            .await?;
    loop {
        match client.next().await? {
            Event::Established => return Ok(true),
            Event::Rejected(_) => return Ok(false),
            Event::Message(_) | Event::ControllerGone => {}
        }
    }
}
