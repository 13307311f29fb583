//! Keeps lines open to the nodes whose pods this node stands by for, and tells what they show.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::Mutex;
use std::time::Duration;

use skerry_podnet::{Mesh, Patience, Standing};
use tokio::sync::{Notify, watch};
use tokio::time::sleep;

use super::Peers;
use super::line::SILENT_AFTER;
use crate::planner::standby::Sight;
use skerry_io::lock;

const LOOK_EVERY: Duration = Duration::from_millis(250);
/// Well within the time after which an idle line is closed.
const LOOKS_FOR_A_NUDGE: u32 = 40;

#[derive(Default)]
pub(crate) struct Lookout {
    watched: watch::Sender<BTreeSet<Ipv4Addr>>,
    sights: Mutex<BTreeMap<Ipv4Addr, Sight>>,
}

impl Lookout {
    pub(crate) fn watch(&self, pods: BTreeSet<Ipv4Addr>) {
        self.watched.send_if_modified(|watched| std::mem::replace(watched, pods) != *watched);
    }

    pub(crate) fn sight(&self, pod: Ipv4Addr) -> Sight {
        lock(&self.sights).get(&pod).copied().unwrap_or(Sight::Silent(Duration::ZERO))
    }

    /// `changed` is notified of each new sight. With nothing to watch, this sleeps.
    pub(crate) async fn run(&self, peers: &Peers, changed: &Notify) {
        let (mut watched, mut looks) = (self.watched.subscribe(), 0u32);
        loop {
            looks = looks.wrapping_add(1);
            let pods = watched.borrow_and_update().clone();
            let nudges = looks.is_multiple_of(LOOKS_FOR_A_NUDGE);
            let sights = pods.iter().map(|&pod| (pod, self.look(peers, pod, nudges))).collect();
            if *lock(&self.sights) != sights {
                *lock(&self.sights) = sights;
                changed.notify_one();
            }
            tokio::select! {
                _ = watched.changed() => {}
                () = sleep(LOOK_EVERY), if !pods.is_empty() => {}
            }
        }
    }

    fn look(&self, peers: &Peers, pod: Ipv4Addr, nudges: bool) -> Sight {
        if nudges && let Some(line) = peers.roll.holder_of(pod).and_then(|peer| peer.line()) {
            line.nudge();
        }
        match (peers.standing(pod), self.sight(pod)) {
            (Standing::Ready, _) => Sight::Ready,
            (Standing::NotReady, _) => Sight::Unready,
            (Standing::Away, silent @ Sight::Silent(_)) => silent,
            (Standing::Away, _) => Sight::Silent(SILENT_AFTER),
            (Standing::Unknown, _) => {
                drop(peers.meet(pod, Patience::Brief));
                Sight::Silent(Duration::ZERO)
            }
        }
    }
}
