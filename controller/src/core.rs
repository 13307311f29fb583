//! Everything that the controller decides, with no task, socket or clock of its own.
//!
//! It runs in turns: take inputs, reconcile, commit. A Deployment, its ReplicaSet, its pods and their
//! bindings thus share one sync, and nothing leaves a turn before that sync.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use skerry_objects::{Kind, Status};
use skerry_protocol::{Digest, Up};

use crate::authority::Authority;
use crate::fleet::Fleet;
use crate::gateway::Peer;
use crate::images::{Pull, Pulled};
use crate::network::{self, Network};
use crate::output::Output;
use crate::reconcile::autoscaler::{Autoscalers, Readings};
use crate::reconcile::cron_job::CronJobs;
use crate::reconcile::daemon_set::DaemonSets;
use crate::reconcile::deployment::{Deployments, per_site};
use crate::reconcile::images::Images;
use crate::reconcile::job::{self, Jobs};
use crate::reconcile::pace::Pace;
use crate::reconcile::waves::Soaks;
use crate::reconcile::{garbage, locality, replica_set, stateful_set};
use crate::state::State;
use crate::store::{Change, Key, Store, StoreError};
use crate::time::Now;
use crate::work::Work;
use crate::{access, directory, disruption, events, scheduler, tenancy, volumes};

/// Work items in one turn. It bounds how long a reply waits behind a large rollout.
const TURN_BUDGET: usize = 4000;
/// Events and unclaimed uploads live from one to two of these.
const HOUSEKEEPING_EVERY: Duration = Duration::from_secs(3600);
const RETRY_AFTER: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(crate) enum Input {
    Message(Peer, Up),
    Closed(Peer),
    RollCalled,
    BrokerLost,
    ImageLost(Digest),
    Pulled(Pull, Result<Pulled, String>),
    Measured(Readings),
}

pub(crate) struct Core {
    pub state: State,
    pub fleet: Fleet,
    pub images: Images,
    pub network: Network,
    pub authority: Arc<Authority>,
    deployments: Deployments,
    daemon_sets: DaemonSets,
    soaks: Soaks,
    pub pace: Pace,
    jobs: Jobs,
    cron_jobs: CronJobs,
    autoscalers: Autoscalers,
    /// The store's revision at the last housekeeping.
    swept: u64,
}

/// What a committed turn lets out.
pub(crate) struct Turn {
    pub changes: Vec<Change>,
    pub outputs: Vec<Output>,
}

pub(crate) struct Setup {
    pub authority: Arc<Authority>,
    pub capabilities: Vec<String>,
    pub stored_images: Vec<Digest>,
    pub replace_after: Duration,
    pub relay: bool,
    pub seed: u64,
}

impl Core {
    pub(crate) fn load(store: Store, setup: Setup, now: Now) -> Self {
        let swept = store.revision();
        let mut state = State::load(store, now, setup.seed);
        let mut images = Images::default();
        for digest in setup.stored_images {
            images.stored(&mut state, digest);
        }
        state.queue.wake_at(now.uptime + HOUSEKEEPING_EVERY, Work::Housekeeping);
        log_failure("start", bootstrap(&mut state, &setup.authority));
        state.settle();
        let authority = setup.authority.clone();
        let fleet = Fleet::new(&state, setup.authority, setup.capabilities, setup.replace_after);
        let network = Network::new(setup.relay);
        Self {
            state,
            fleet,
            images,
            network,
            authority,
            deployments: Deployments::default(),
            daemon_sets: DaemonSets::default(),
            soaks: Soaks::default(),
            pace: Pace::default(),
            jobs: Jobs::default(),
            cron_jobs: CronJobs::default(),
            autoscalers: Autoscalers::default(),
            swept,
        }
    }

    pub(crate) fn receive(&mut self, input: Input) {
        let state = &mut self.state;
        let outcome = match input {
            Input::Message(peer, message) => self.fleet.receive(state, peer, message),
            Input::Closed(peer) => self.fleet.closed(state, &peer),
            Input::Pulled(pull, outcome) => self.images.pulled(state, &pull, outcome),
            Input::Measured(readings) => self.autoscalers.decide(state, &readings),
            Input::ImageLost(digest) => {
                self.images.lost(digest);
                Ok(())
            }
            Input::RollCalled => {
                self.fleet.roll_called(state);
                Ok(())
            }
            Input::BrokerLost => {
                self.fleet.broker_lost(state.now.uptime);
                Ok(())
            }
        };
        log_failure("take a message", outcome);
        state.settle();
    }

    /// Reconciles and commits. After an error, nothing of the turn has happened, and the core must
    /// be loaded again.
    pub(crate) fn finish_turn(&mut self) -> Result<Turn, StoreError> {
        self.state.settle();
        for _ in 0..TURN_BUDGET {
            let Some(work) = self.state.queue.pop(self.state.now.uptime) else { break };
            if let Err(status) = self.perform(&work) {
                tracing::warn!(?work, "will try again: {status}");
                self.state.queue.wake_at(self.state.now.uptime + RETRY_AFTER, work);
            }
            self.state.settle();
        }
        log_failure("limit events", events::expire(&mut self.state, 0));
        Ok(Turn { changes: self.state.commit()?, outputs: std::mem::take(&mut self.state.outputs) })
    }

    fn perform(&mut self, work: &Work) -> Result<(), Status> {
        let state = &mut self.state;
        match work {
            _ if !self.pace.is_due(state, work)? => {}
            Work::Collect(key) => garbage::collect(state, key)?,
            Work::Window(node) => self.fleet.review_window(state, node)?,
            Work::Visit(node) => drop(state.view.visited.remove(node)),
            Work::Silence(node) => self.fleet.review(state, node)?,
            Work::Locality(key) => locality::reconcile(state, key)?,
            Work::Pin(key) => self.images.pin(state, key)?,
            Work::PinAll => {
                state.queue.wake_all(state.view.unpinned.iter().cloned().map(Work::Pin))
            }
            Work::Volumes(task) => volumes::perform(state, task)?,
            Work::ScheduleAll => scheduler::retry(state),
            Work::Arrivals => scheduler::open_visited(state),
            Work::Schedule(task) => scheduler::perform(state, task)?,
            Work::ReplicaSet(key) => replica_set::reconcile(state, key)?,
            Work::Deployment(key) if state.view.per_site.contains(key) => {
                state.queue.wake(Work::PerSite(key.clone()))
            }
            Work::PerSite(key) if state.view.per_site.contains(key) => {
                per_site::reconcile(state, key, &mut self.soaks)?
            }
            Work::PerSite(_) => {}
            Work::Deployment(key) => self.deployments.reconcile(state, key, &mut self.soaks)?,
            Work::StatefulSet(key) => stateful_set::reconcile(state, key)?,
            Work::DaemonSet(key) => self.daemon_sets.reconcile(state, key, &mut self.soaks)?,
            Work::Job(key) => self.jobs.reconcile(state, key)?,
            Work::CronJob(key) => self.cron_jobs.reconcile(state, key)?,
            Work::Finished(node) => job::clear_finished(state, node)?,
            Work::Autoscale => {
                self.autoscalers.ask(state, |node| self.fleet.peer(node).cloned())?
            }
            Work::Disruption(task) => disruption::perform(state, task)?,
            Work::Tenancy(task) => tenancy::perform(state, task)?,
            Work::Namespace(key) => garbage::namespace(state, key)?,
            Work::Access(key) => access::reconcile(state, &self.authority, key)?,
            Work::Blob(digest) => self.images.collect(state, *digest),
            Work::Housekeeping => {
                state.queue.wake_at(state.now.uptime + HOUSEKEEPING_EVERY, Work::Housekeeping);
                events::expire(state, std::mem::replace(&mut self.swept, state.store.revision()))?;
                self.images.sweep(state)?;
                self.fleet.sweep(state);
                self.soaks.sweep(&state.view);
                self.pace.sweep(state.now.uptime);
            }
            Work::Service(key) => self.network.reconcile(state, key)?,
            Work::Ingress(key) => network::status::ingress(state, key)?,
            Work::Sound(node) => self.fleet.sound(state, node),
            Work::AllSites => {
                let sites = self.fleet.connected().map(|node| state.view.site_of(node));
                state.queue.wake_all(sites.map(Work::Site))
            }
            Work::Site(site) => self.fleet.plan(state, &self.network, site, None)?,
            Work::Plan(node) => {
                let site = state.view.site_of(node);
                self.fleet.plan(state, &self.network, &site, Some(node))?
            }
            Work::Assign(node) => self.fleet.assign(state, node)?,
            Work::Upgrade => self.fleet.rollout.advance(state)?,
            Work::Orders(node) => self.fleet.give_orders(state, node)?,
            Work::Link(node) => self.fleet.tend(state, node)?,
        }
        Ok(())
    }
}

fn bootstrap(state: &mut State, authority: &Authority) -> Result<(), Status> {
    directory::announce_all(state)?;
    crate::trust::bootstrap(state, authority)?;
    access::bootstrap(state)?;
    scheduler::bootstrap(state)?;
    volumes::bootstrap(state)?;
    let default = Key::cluster(Kind::Namespace, "default");
    if !state.view.objects.contains_key(&default) {
        let namespace =
            json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": "default" } });
        let admitted = skerry_objects::admit(Kind::Namespace, namespace, None);
        state.insert(
            &default,
            &mut admitted
                .map_err(|problems| Status::invalid(Kind::Namespace, "default", problems))?
                .object,
        )?;
    }
    Ok(())
}

/// Every message is sent again until it has had its effect, so a failure needs no more than a line.
fn log_failure(what: &str, outcome: Result<(), Status>) {
    if let Err(status) = outcome {
        tracing::warn!("could not {what}: {status}");
    }
}

#[cfg(test)]
mod bench;
#[cfg(test)]
mod tests;
