//! Spaces out the work that sums up many pods. Any one of them wakes it, so without this the cost of each
//! such change would grow with the fleet.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use skerry_objects::Status;

use crate::state::State;
use crate::store::Key;
use crate::work::Work;

const MANY_NODES: u32 = 250;
/// For what goes over every node. It is about ten times what that takes.
const PAUSE_PER_NODE: Duration = Duration::from_micros(200);
/// For any workload, while messages wait. Each turn would otherwise go over most pods for a few messages.
const BUSY_PAUSE_PER_NODE: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(crate) struct Pace {
    /// More has come than this turn could take.
    pub is_busy: bool,
    /// Until when each rests, unless its generation is another by then.
    rests: BTreeMap<Key, (Duration, Option<u64>)>,
}

#[derive(Deserialize)]
struct Object {
    metadata: Metadata,
}

#[derive(Deserialize)]
struct Metadata {
    generation: Option<u64>,
}

impl Pace {
    /// Otherwise it is woken when it is.
    pub(crate) fn is_due(&mut self, state: &mut State, work: &Work) -> Result<bool, Status> {
        let (now, nodes) = (state.now.uptime, u32::try_from(state.view.heard).unwrap_or(u32::MAX));
        let (key, pause) = match work {
            // A bundle cannot wait.
            _ if nodes <= MANY_NODES || !state.view.visited.is_empty() => return Ok(true),
            Work::DaemonSet(key) | Work::PerSite(key) if self.is_busy => (key, BUSY_PAUSE_PER_NODE),
            Work::DaemonSet(key) | Work::PerSite(key) => (key, PAUSE_PER_NODE),
            Work::ReplicaSet(key) | Work::Deployment(key) if self.is_busy => {
                (key, BUSY_PAUSE_PER_NODE)
            }
            _ => return Ok(true),
        };
        // The two would share one rest.
        if matches!(work, Work::Deployment(_)) && state.view.per_site.contains(key) {
            return Ok(true);
        }
        let object = state.store.row(&key.row())?.and_then(|row| serde_json::from_slice(&row).ok());
        let generation = object.and_then(|it: Object| it.metadata.generation);
        if let Some((until, _)) = self.rests.get(key).filter(|it| now < it.0 && it.1 == generation)
        {
            state.queue.wake_at(*until, work.clone());
            return Ok(false);
        }
        self.rests.insert(key.clone(), (now + pause * nodes, generation));
        Ok(true)
    }

    pub(crate) fn sweep(&mut self, now: Duration) {
        self.rests.retain(|_, (until, _)| now < *until);
    }
}
