//! What is known of each node without asking it.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use skerry_protocol::status::{NodeStatus, Totals, Vitals};
use skerry_protocol::{Digest, NodeName};

use crate::state::State;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Figures {
    pub node: NodeName,
    /// Its zone label, or empty.
    pub site: String,
    pub ready: bool,
    /// Now for a ready node, whose keep-alives the broker sees. Otherwise when it was found missing.
    pub last_seen: Option<Timestamp>,
    /// For how long it has not had the assignment that it should.
    pub lag: Duration,
    /// Of the containers of the pods that it has now.
    pub restarts: u64,
    /// From its last status. `None` if it has sent none since the controller started.
    pub reported: Option<(Totals, Vitals)>,
}

#[derive(Debug, Default)]
struct Record {
    reported: Option<(Totals, Vitals)>,
    /// The content of the last assignment that it reached.
    reached: Option<Digest>,
    behind_since: Option<Duration>,
}

/// Kept in memory only, and also while a node is away.
#[derive(Debug, Default)]
pub(super) struct Records(BTreeMap<NodeName, Record>);

impl Records {
    pub(super) fn report(&mut self, node: &NodeName, status: &NodeStatus) {
        self.0.entry(node.clone()).or_default().reported = Some((status.totals, status.vitals));
    }

    /// `is_reached` is `None` for a node that is away, which is taken to have had what it should
    /// when the controller started.
    pub(super) fn want(
        &mut self,
        node: &NodeName,
        content: Digest,
        is_reached: Option<bool>,
        now: Duration,
    ) {
        let record = self.0.entry(node.clone()).or_default();
        if is_reached.unwrap_or(record.reached.is_none_or(|reached| reached == content)) {
            (record.reached, record.behind_since) = (Some(content), None);
        } else {
            record.behind_since.get_or_insert(now);
        }
    }

    pub(super) fn lag(&self, node: &NodeName, now: Duration) -> Duration {
        let since = self.0.get(node).and_then(|record| record.behind_since);
        since.map_or(Duration::ZERO, |since| now.saturating_sub(since))
    }

    pub(super) fn sweep(&mut self, state: &State) {
        self.0.retain(|name, _| state.view.node(name).is_some());
    }

    pub(super) fn figures(&self, state: &State) -> Vec<Figures> {
        let figures = state.view.nodes().map(|(name, node)| {
            let record = self.0.get(name);
            Figures {
                node: name.clone(),
                site: node.zone().to_owned(),
                ready: node.ready,
                last_seen: if node.ready { Some(state.now.wall) } else { node.ready_changed },
                lag: self.lag(name, state.now.uptime),
                restarts: state
                    .view
                    .pods_of_node(name)
                    .map(|(_, pod)| u64::from(pod.restarts))
                    .sum(),
                reported: record.and_then(|record| record.reported),
            }
        });
        figures.collect()
    }
}
