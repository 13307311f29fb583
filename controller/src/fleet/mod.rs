//! The fleet link: which nodes are connected, what they are told, and what they tell.

pub(crate) mod pod_status;

mod absence;
mod assignment;
mod carried;
mod charter;
mod enrol;
mod figures;
mod lending;
mod link;
mod members;
mod node_labels;
mod node_status;
mod orders;
mod receive;
mod replace;
mod report;
pub(crate) mod restoring;
mod rush;
mod silence;
mod wants;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use skerry_objects::Status;
use skerry_protocol::site::Site;
use skerry_protocol::{Down, Identity, NodeName, Refusal};

use self::absence::Absence;
pub(crate) use self::carried::Shipment;
pub(crate) use self::figures::Figures;
use self::figures::Records;
use self::lending::Seekers;
use self::link::Link;
pub(crate) use self::node_status::{BLOCK_ADDRESSES, totals};
pub(crate) use self::replace::Replacement;
use self::restoring::Restoring;
use self::rush::Rush;
use self::wants::Wants;
use crate::access::topics;
use crate::authority::Authority;
use crate::gateway::{Peer, SILENCE};
use crate::network::{Network, Planner};
use crate::output::Output;
use crate::state::State;
use crate::trust::Record;
use crate::upkeep::rollout::Rollout;
use crate::view::SiteId;
use crate::work::Work;

/// With room for a grace period.
const LONGEST_LEASE: Duration = Duration::from_secs(2 * 3600);

pub(crate) struct Fleet {
    authority: Arc<Authority>,
    capabilities: Vec<String>,
    links: BTreeMap<NodeName, Link>,
    /// The sessions of nodes that wait for approval. They have no link, and so are sent nothing.
    waiting: BTreeMap<NodeName, Peer>,
    wants: Wants,
    seekers: Seekers,
    /// When the roll was last called. `None` without a broker: silence then says nothing of a node,
    /// so its timers stand still.
    roll_called: Option<Duration>,
    absence: Absence,
    rush: Rush,
    restoring: Restoring,
    records: Records,
    pub rollout: Rollout,
}

impl Fleet {
    pub(crate) fn new(
        state: &State,
        authority: Arc<Authority>,
        capabilities: Vec<String>,
        replace_after: Duration,
    ) -> Self {
        let restoring = Restoring::of(&state.store).unwrap_or(Restoring::Held);
        let mut absence = Absence::new(state.now.uptime, replace_after);
        absence.resumed = (restoring == Restoring::Resumed).then_some(state.now.uptime);
        Self {
            authority,
            capabilities,
            links: BTreeMap::new(),
            waiting: BTreeMap::new(),
            wants: Wants::default(),
            seekers: Seekers::default(),
            roll_called: None,
            absence,
            rush: Rush::default(),
            restoring,
            records: Records::default(),
            rollout: Rollout::load(&state.store)
                .inspect_err(|status| {
                    tracing::warn!("cannot go on with the upgrade of agents: {status}")
                })
                .unwrap_or_default(),
        }
    }

    /// The store was restored from a backup, and the operator has not resumed it yet.
    pub(crate) fn is_held(&self) -> bool {
        self.restoring == Restoring::Held
    }

    /// Lets the devices follow a restored store.
    pub(crate) fn resume(&mut self, state: &mut State) {
        if self.is_held() {
            (self.restoring, self.absence.resumed) = (Restoring::Resumed, Some(state.now.uptime));
            self.restoring.write(&mut state.store);
            let nodes = self.links.keys().cloned();
            state.queue.wake_all(nodes.map(Work::Assign).chain([Work::AllSites]));
            self.review_orders(state);
            self.start_judging(state);
            if let Err(status) = self.announce_keys(state) {
                tracing::warn!("could not tell the devices of the resumption: {status}");
            }
        }
    }

    /// Forgets deleted nodes, and a restore once every lease from before it has run out.
    pub(crate) fn sweep(&mut self, state: &mut State) {
        self.records.sweep(state);
        self.wants = Wants::default();
        self.seekers.sweep(&state.view);
        if let Err(status) = crate::trust::sweep(state)
            .and_then(|()| crate::upkeep::Reported::sweep(state))
            .and_then(|()| carried::Heard::sweep(state))
            .and_then(|()| topics::Granted::sweep(state))
        {
            tracing::warn!("could not forget old tokens and devices: {status}");
        }
        if self.absence.resumed.take_if(|at| state.now.uptime > *at + LONGEST_LEASE).is_some() {
            self.restoring = Restoring::No;
            self.restoring.write(&mut state.store);
        }
    }

    fn is_judging(&self) -> bool {
        self.roll_called.is_some() && !self.is_held()
    }

    fn start_judging(&mut self, state: &mut State) {
        if self.is_judging() {
            self.absence.silence.thaw(state.now.uptime);
            state.queue.wake_all(state.view.usage.keys().cloned().map(Work::Silence));
        }
    }

    pub(crate) fn review(&mut self, state: &mut State, name: &NodeName) -> Result<(), Status> {
        match self.rush.deadline(name) {
            Some(until) if state.now.uptime < until => {
                state.queue.wake_at(until, Work::Silence(name.clone()))
            }
            Some(_) => {
                self.rush.forget(name);
                // Without a broker it could not have returned. The next roll call sees to it.
                if self.roll_called.is_some() {
                    node_status::set_unreachable(
                        state,
                        name,
                        "it was lost with many others, and is not back",
                    )?;
                    state.settle();
                }
            }
            None => {}
        }
        let (heard, judging) = (self.links.get(name).map(|link| link.heard), self.is_judging());
        self.absence.review(state, name, heard, judging)
    }

    pub(crate) fn sound(&mut self, state: &mut State, name: &NodeName) {
        if let Some(link) = self.links.get_mut(name) {
            link.ask_for_status();
            state.queue.wake(Work::Plan(name.clone()));
        }
    }

    pub(crate) fn peer(&self, node: &NodeName) -> Option<&Peer> {
        self.links.get(node).map(|link| &link.peer)
    }

    pub(crate) fn figures(&self, state: &State) -> Vec<Figures> {
        self.records.figures(state)
    }

    /// For how long the node has lacked the assignment that it should have.
    pub(crate) fn lag(&self, node: &NodeName, now: Duration) -> Duration {
        self.records.lag(node, now)
    }

    pub(crate) fn connected(&self) -> impl Iterator<Item = &NodeName> {
        self.links.keys()
    }

    pub(crate) fn broker_lost(&mut self, now: Duration) {
        self.roll_called = None;
        self.absence.silence.freeze(now);
    }

    /// From now, every node owes an answer.
    pub(crate) fn roll_called(&mut self, state: &mut State) {
        let now = state.now.uptime;
        self.roll_called = Some(now);
        for link in self.links.values_mut() {
            link.call(now);
        }
        self.start_judging(state);
        state.queue.wake_all(
            state
                .view
                .nodes()
                .map(|(name, _)| name)
                .chain(self.links.keys())
                .cloned()
                .map(Work::Link),
        );
    }

    /// The session's will has come, or it has been replaced.
    pub(crate) fn closed(&mut self, state: &mut State, peer: &Peer) -> Result<(), Status> {
        let Identity::Node(name) = &peer.identity else { return Ok(()) };
        if self.waiting.get(name) == Some(peer) {
            self.waiting.remove(name);
        }
        let Some(link) = self.links.get_mut(name) else { return Ok(()) };
        link.challenger.take_if(|challenger| challenger.peer == *peer);
        if link.peer != *peer {
            return Ok(());
        }
        carried::note_parting(state, name, link)?;
        state.view.pulses.forget(name);
        match self.links.remove(name).and_then(|link| link.challenger) {
            Some(challenger) => self.welcome(state, name, challenger.peer, &challenger.hello),
            None => self.lose(state, name, "its connection to the broker ended"),
        }
    }

    /// For a node without a link.
    fn lose(&mut self, state: &mut State, name: &NodeName, why: &str) -> Result<(), Status> {
        if state.view.node(name).is_none_or(|node| !node.ready) {
            return Ok(());
        }
        let Some(until) = self.rush.reprieve(name, state.view.heard, state.now.uptime) else {
            return node_status::set_unreachable(state, name, why);
        };
        let now = state.now.uptime;
        self.absence.silence.crowd_returns(now, rush::grace(state.view.heard));
        state.queue.wake_at(until, Work::Silence(name.clone()));
        Ok(())
    }

    /// Derives what the node should run. A node that is away is sent it after its hello.
    pub(crate) fn assign(&mut self, state: &mut State, name: &NodeName) -> Result<(), Status> {
        if self.is_held() {
            return Ok(());
        }
        let now = state.now.uptime;
        let (assignment, contents) = assignment::assignment(state, name);
        // Also for a node that is away, which may get its pods in a bundle.
        let (held, publishes) = (assignment.held(), topics::note(state, name)?);
        let Some(link) = self.links.get_mut(name) else {
            self.records.want(name, held.content, None, now);
            return Ok(());
        };
        link.contents = contents;
        if (publishes || assignment.charter.window.is_some())
            && !std::mem::replace(&mut link.knows_time, true)
        {
            let time = Down::Time { seconds: state.now.wall.as_second() };
            state.outputs.push(Output::Send(link.peer.clone(), time));
        }
        let sign = || Down::Assignment(self.authority.sign_for(link.peer.generation, &assignment));
        link.assignment.offer(held, now, sign);
        self.records.want(name, held.content, Some(link.assignment.is_reached()), now);
        state.queue.wake(Work::Link(name.clone()));
        report::finish_deletions(state, name, link)
    }

    /// Derives what the nodes of a site should know of the network, or `only` one of them.
    pub(crate) fn plan(
        &mut self,
        state: &mut State,
        network: &Network,
        site: &SiteId,
        only: Option<&NodeName>,
    ) -> Result<(), Status> {
        let (view, version, mut planner) = (&state.view, state.store.version(), None);
        // A node that stood alone may have joined a zone since this was asked for.
        if self.is_held() || matches!(site, SiteId::Alone(name) if view.site_of(name) != *site) {
            return Ok(());
        }
        for name in view.sites.members(site).filter(|name| only.is_none_or(|only| only == *name)) {
            let Some(link) = self.links.get_mut(name) else { continue };
            let planner = planner.get_or_insert_with(|| Planner::new(network, view, site));
            let document =
                Site { node: name.clone(), version, plan: planner.plan(&state.store, name)? };
            let sign = || Down::Site(self.authority.sign_for(link.peer.generation, &document));
            link.site.offer(document.held(), state.now.uptime, sign);
            state.queue.wake(Work::Link(name.clone()));
        }
        Ok(())
    }

    /// Sends what is due, and judges silence.
    pub(crate) fn tend(&mut self, state: &mut State, name: &NodeName) -> Result<(), Status> {
        let (now, Some(roll_called)) = (state.now.uptime, self.roll_called) else { return Ok(()) };
        let Some(link) = self.links.get_mut(name) else {
            // A metered node may take two of its long keep-alives to notice that the broker was away.
            let keep_alive = Duration::from_secs(
                state.view.node(name).map_or(0, |node| node.keep_alive_seconds),
            );
            let due = roll_called
                + SILENCE
                + if keep_alive > SILENCE { 2 * keep_alive } else { Duration::ZERO };
            if now < due {
                state.queue.wake_at(due, Work::Link(name.clone()));
                return Ok(());
            }
            return self.lose(state, name, "it did not answer the roll call");
        };
        if let Some(challenger) = link.challenger.take_if(|challenger| challenger.wins_at <= now) {
            // Should the old session be alive after all, this makes it say hello as the challenger.
            state.outputs.push(Output::Send(link.peer.clone(), Down::Refused(Refusal::Cloned)));
            return self.welcome(state, name, challenger.peer, &challenger.hello);
        }
        state.outputs.extend(
            link.due(now).into_iter().map(|message| Output::Send(link.peer.clone(), message)),
        );
        if let Some(at) = link.deadline(now) {
            state.queue.wake_at(at, Work::Link(name.clone()));
        }
        if link.is_silent(now) {
            node_status::set_unreachable(state, name, "it stopped answering")
        } else {
            Ok(())
        }
    }
}
