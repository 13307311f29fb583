//! The latest rollout of an agent. There is one at a time.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use skerry_objects::{Kind, Status};
use skerry_protocol::upkeep::{Step, Upgrade};
use skerry_protocol::{Digest, NodeName};

use super::Reported;
use super::plan::{Device, plan};
use crate::events::{self, Event};
use crate::state::State;
use crate::store::{Key, Store};
use crate::trust::Record;
use crate::work::Work;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Terms {
    /// When it began, in milliseconds. So a restored store does not use one twice.
    pub id: u64,
    /// By architecture.
    pub agents: BTreeMap<String, Digest>,
    /// With their architectures. They are fixed at the start, so a device that joins later with a
    /// newer agent is left alone.
    pub nodes: BTreeMap<NodeName, String>,
    pub batch: usize,
    pub within_seconds: u32,
    pub soak_seconds: u32,
    pub end: Option<End>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum End {
    Finished,
    Stopped(String),
}

impl Record for Terms {
    const ROWS: &'static str = "_upgrade";
}

#[derive(Default)]
pub(crate) struct Rollout {
    pub(super) terms: Option<Terms>,
    pub(super) steps: BTreeMap<NodeName, Step>,
    pub(super) ordered: BTreeSet<NodeName>,
}

impl Rollout {
    pub(crate) fn load(store: &Store) -> Result<Self, Status> {
        let Some(terms) = Terms::read(store, "")? else { return Ok(Self::default()) };
        let mut steps = BTreeMap::new();
        for name in terms.nodes.keys() {
            let upgrade = Reported::read(store, name.as_str())?.and_then(|it| it.upgrade);
            steps.extend(
                upgrade.filter(|(id, _)| *id == terms.id).map(|(_, step)| (name.clone(), step)),
            );
        }
        Ok(Self { terms: Some(terms), steps, ordered: BTreeSet::new() })
    }

    pub(super) fn running(&self) -> Option<&Terms> {
        self.terms.as_ref().filter(|terms| terms.end.is_none())
    }

    pub(crate) fn order_for(&self, name: &NodeName) -> Option<Upgrade> {
        // One that waits keeps its order without a place, and loses it if none is free when it is ready.
        let is_waiting = self.steps.get(name) == Some(&Step::Waiting);
        let terms = self.running().filter(|_| is_waiting || self.ordered.contains(name))?;
        let agent = *terms.agents.get(terms.nodes.get(name)?)?;
        let Terms { id, within_seconds, soak_seconds, .. } = *terms;
        Some(Upgrade { id, agent, within_seconds, soak_seconds })
    }

    /// Takes in what a node has reported.
    pub(crate) fn note(
        &mut self,
        state: &mut State,
        name: &NodeName,
        upgrade: Option<&(u64, Step)>,
    ) -> Result<(), Status> {
        let Some(terms) = self.terms.as_ref().filter(|it| it.nodes.contains_key(name)) else {
            return Ok(());
        };
        state.queue.wake(Work::Upgrade);
        let Some((_, step)) = upgrade.filter(|(id, _)| *id == terms.id) else {
            self.steps.remove(name);
            return Ok(());
        };
        let is_news = self.steps.insert(name.clone(), step.clone()).as_ref() != Some(step);
        let event = match step {
            Step::Done if is_news => Event::normal("AgentUpgraded", "the new agent runs"),
            Step::Failed(why) if is_news => Event::warning(
                "UpgradeFailed",
                format!("the old agent runs, since the new one failed: {why}"),
            ),
            _ => return Ok(()),
        };
        events::record(state, &Key::cluster(Kind::Node, name.as_str()), event)
    }

    /// For a node that another device takes over.
    pub(crate) fn leave_out(&mut self, state: &mut State, name: &NodeName) -> Result<(), Status> {
        self.steps.remove(name);
        self.change(state, |terms| drop(terms.nodes.remove(name)))
    }

    pub(super) fn change(
        &mut self,
        state: &mut State,
        change: impl FnOnce(&mut Terms),
    ) -> Result<(), Status> {
        let Some(terms) = &mut self.terms else { return Ok(()) };
        change(terms);
        state.queue.wake_all(self.steps.keys().cloned().map(Work::Orders).chain([Work::Upgrade]));
        terms.write(&mut state.store, "")
    }

    /// Ends it if that is due, and otherwise fills the batch.
    pub(crate) fn advance(&mut self, state: &mut State) -> Result<(), Status> {
        let mut ordered = BTreeSet::new();
        if let Some(terms) = self.running() {
            let view = &state.view;
            // A node without a certificate has been revoked.
            let present = |name| view.node(name).filter(|node| node.certificate.is_some());
            let nodes =
                Vec::from_iter(terms.nodes.keys().filter_map(|name| Some((name, present(name)?))));
            let failure = self.steps.iter().find_map(|(name, step)| match step {
                Step::Failed(why) => Some(End::Stopped(format!("it failed on node {name}: {why}"))),
                _ => None,
            });
            let is_done = nodes.iter().all(|(name, _)| self.steps.get(*name) == Some(&Step::Done));
            if let Some(end) = failure.or(is_done.then_some(End::Finished)) {
                self.change(state, |terms| terms.end = Some(end))?;
            } else {
                let devices = nodes.iter().map(|(name, node)| Device {
                    site: view.site_of(name),
                    step: self.steps.get(*name),
                    // An agent that cannot put the switch off by itself is not even told.
                    is_online: node.ready && (!node.is_closed || node.defers()),
                    is_ordered: self.ordered.contains(*name),
                });
                let chosen = plan(&Vec::from_iter(devices), terms.batch);
                ordered.extend(chosen.into_iter().map(|at| nodes[at].0.clone()));
            }
        }
        state
            .queue
            .wake_all(ordered.symmetric_difference(&self.ordered).cloned().map(Work::Orders));
        self.ordered = ordered;
        Ok(())
    }
}
