//! The node's own loop. Events only wake it: each turn persists what is new, and then brings the
//! pods into line with the ledger.

mod eraser;
mod eviction;
mod judge;
mod pace;
mod pods;
mod reserve;
mod services;
pub(crate) mod simulation;
mod space;
mod store;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use skerry_protocol::site::Site;
use skerry_protocol::status::{Cause, Pressure};
use skerry_protocol::{Held, PodUid};
use tokio::sync::{mpsc, oneshot, watch};

use crate::board::Snapshot;
use crate::cache::Cache;
use crate::events::Severity;
use crate::images::Images;
use crate::ledger::{Catalog, Delivery, Entry, Ledger, Verified};
use crate::link::Inbox;
use crate::machine;
use crate::node::services::Services;
use crate::planner::standby;
use crate::planner::survey::is_finished;
use crate::pod::{Context, Outcome, Report};
use crate::task::blocking;
use eraser::Eraser;
use judge::{Judge, Senses};
use pace::Pace;
use pods::{Pods, readiness};
use space::Space;
use store::Store;

/// Memory pressure is reported for this long after a shortage, so that the controller does not
/// send an evicted pod's replacement straight back.
const PRESSURE_LINGERS: Duration = Duration::from_secs(30);
/// A status waits for the pods to take in their orders, so that it does not describe them as they
/// were under an earlier assignment. One that is stuck on a disk holds it up no longer than this.
const ANSWER_WITHIN: Duration = Duration::from_millis(200);
/// The first status waits for the cached pods to be ready: so long after their code has loaded,
const START_WITHIN: Duration = Duration::from_secs(3);
/// and so long in all, which is well within the controller's patience.
const LOAD_WITHIN: Duration = Duration::from_secs(20);

/// What a person at the device asks for.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Wish {
    /// It is granted if the pod was running.
    Restart(PodUid),
    /// These are granted once they are on the disk. They hold in any case until the agent ends.
    Hold,
    Release {
        opens_window: bool,
    },
}

/// With the way to say whether it is granted.
pub(crate) type Asked = (Wish, oneshot::Sender<bool>);

pub(crate) struct Node {
    context: Arc<Context>,
    store: Store,
    space: Space,
    inbox: Arc<Inbox>,
    ledger: Ledger,
    catalog: Catalog,
    /// The ledger holds something that the disk does not.
    unsaved: bool,
    /// An assignment that is not acted on until it is on the disk.
    pending: Option<Delivery>,
    /// The site in force. The ledger's may have an earlier version of the same content.
    site: Option<Held>,
    site_writes: Pace,
    images: Images,
    services: Services,
    pods: Pods,
    judge: Judge,
    eraser: Eraser,
    /// There may be files that nothing needs any more.
    untidy: bool,
    /// The pods that have ended for good, and whose volumes are gone.
    cleared: BTreeSet<PodUid>,
    check_memory_at: Option<Duration>,
    memory_short_until: Option<Duration>,
    disk_is_short: bool,
    /// When to post the status even if a pod has not answered its order.
    post_by: Option<Duration>,
    /// Present until the cached pods have come up, or have had their time.
    starting_until: Option<Duration>,
}

impl Node {
    /// The pods start here, and their first status is on the board when it returns.
    pub(crate) async fn start(
        context: Arc<Context>,
        cache: Cache,
        mut ledger: Ledger,
        images: Images,
        inbox: Arc<Inbox>,
    ) -> Self {
        let mut node = Self {
            unsaved: ledger.note_boot() || !cache.is_whole(),
            space: Space::new(context.places.data_dir().to_owned()),
            store: Store::new(cache, context.places.data_dir(), context.clock),
            services: Services::new(context.network.clone(), context.listen),
            pods: Pods::new(context.clone()),
            judge: Judge::default(),
            eraser: Eraser::new(context.clone(), ledger.erasures()),
            catalog: ledger.catalog(),
            starting_until: Some(context.clock.now() + LOAD_WITHIN),
            inbox,
            context,
            ledger,
            pending: None,
            site: None,
            site_writes: Pace::default(),
            images,
            untidy: true,
            cleared: BTreeSet::new(),
            check_memory_at: None,
            memory_short_until: None,
            disk_is_short: false,
            // The link needs a first status to know what is held.
            post_by: Some(Duration::ZERO),
        };
        if let Some(site) = node.ledger.site.clone() {
            node.take_site(site);
        }
        node.turn().await;
        let context = node.context.clone();
        blocking(move || context.places.persistent.finish_erasing()).await;
        node
    }

    pub(crate) async fn run(
        mut self,
        mut deliveries: watch::Receiver<Option<Delivery>>,
        mut sites: watch::Receiver<Option<Arc<Verified<Site>>>>,
        mut wishes: mpsc::Receiver<Asked>,
    ) {
        loop {
            let deadlines = [
                self.store.retry_at(),
                self.services.deadline(),
                self.site_writes.deadline(),
                self.check_memory_at,
                self.memory_short_until,
                self.post_by,
                Some(self.space.look_at),
                self.starting_until,
                self.judge.deadline(),
            ];
            tokio::select! {
                Ok(()) = deliveries.changed() => deliveries.mark_changed(),
                Ok(()) = sites.changed() => sites.mark_changed(),
                Some((wish, answer)) = wishes.recv() => drop(answer.send(self.grant(wish).await)),
                () = self.context.changed.notified() => {}
                () = self.context.clock.until_with_suspend(self.pods.next_lapse) => {}
                () = self.context.clock.until(deadlines.into_iter().flatten().min()) => {}
            }
            // Both are looked at in every turn, so that two that came together share a commit.
            if deliveries.has_changed().unwrap_or(false) {
                self.pending = deliveries.borrow_and_update().clone();
            }
            if sites.has_changed().unwrap_or(false) {
                sites.borrow_and_update().clone().into_iter().for_each(|site| self.take_site(site));
            }
            self.turn().await;
        }
    }

    async fn grant(&mut self, wish: Wish) -> bool {
        match wish {
            Wish::Restart(pod) => return self.pods.restart(pod),
            Wish::Release { opens_window: true } => {
                self.judge.gates.open_window(self.context.clock.now())
            }
            Wish::Hold | Wish::Release { .. } => {}
        }
        (self.ledger.is_held, self.unsaved) = (matches!(wish, Wish::Hold), true);
        // What comes after the answer, such as an upgrade, must find the gate as it is now.
        self.post_by = Some(Duration::ZERO);
        self.turn().await;
        !self.unsaved
    }

    /// Of the node's own ledger, or of the one that is about to take its place.
    fn review_updates(&mut self, next: Option<(&mut Ledger, &mut Catalog)>) -> bool {
        let senses = Senses {
            images: &|spec| readiness(spec, &self.images),
            pulse: &|uid| self.pods.pulse(uid),
            unix: self.context.time_of_day.after(self.context.clock.now()),
            now: self.context.clock.now(),
        };
        self.judge.review_updates(next.unwrap_or((&mut self.ledger, &mut self.catalog)), &senses)
    }

    fn review_standbys(&mut self) {
        let Context { lookout, clock, .. } = &*self.context;
        lookout.watch(standby::watched(self.ledger.charter()));
        self.judge.review_standbys(&self.ledger, |pod| lookout.sight(pod), clock.now());
        for (uid, severity, cause) in self.judge.events.drain(..) {
            if let Some(entry) = self.catalog.get(&uid) {
                self.context.event(&entry.pod, severity, cause);
            }
        }
    }

    fn take_site(&mut self, site: Arc<Verified<Site>>) {
        if self.site.replace(site.held).is_none_or(|old| old.content != site.held.content) {
            self.context.peers.set(&site.content.plan);
            self.services.set(&site.content);
        }
        if self.ledger.site.as_ref().is_none_or(|stored| stored.held.content != site.held.content) {
            let old = self.ledger.site.replace(site.clone());
            // Any other commit takes it along, so it is never older than the assignment on disk.
            if old.is_some_and(|old| pace::may_wait(&old.content.plan, &site.content.plan)) {
                self.site_writes.ask();
            } else {
                self.unsaved = true;
            }
        }
    }

    async fn turn(&mut self) {
        // The controller hears of a pod's end only once the disk has it, so it is these reports
        // that are posted. A later one brings another turn.
        let reports = self.pods.reports();
        for (uid, Report { outcome, .. }) in
            reports.iter().filter(|(uid, _)| self.catalog.contains_key(uid))
        {
            if outcome != self.ledger.outcomes.get(uid).unwrap_or(&Outcome::default()) {
                self.ledger.outcomes.insert(*uid, outcome.clone());
                self.unsaved = true;
            }
        }
        if self.review_updates(None) {
            (self.unsaved, self.untidy) = (true, true);
        }
        self.unsaved |= self.site_writes.take_due(self.context.clock.now());
        self.persist().await;
        self.evict_for_room().await;
        self.clear_ended(&reports).await;

        let unfinished = self.catalog.values().filter(|entry| !is_finished(entry, &self.ledger));
        self.images.want(unfinished.flat_map(Entry::images), &self.ledger.history);
        self.review_standbys();
        let leave = self.judge.leave();
        self.untidy |= self.pods.reconcile(&self.catalog, &self.ledger, &self.images, leave);
        if !self.unsaved {
            self.pods.confirm(&self.ledger);
        }
        self.eraser.advance(|volume| self.pods.mount(volume));
        self.open_node_ports();
        self.check_memory();
        let now = self.context.clock.now();
        let disk_is_short =
            self.space.is_short(now) || self.store.retry_at().is_some() || self.images.lack_disk();
        self.untidy |= disk_is_short && !self.disk_is_short;
        self.disk_is_short = disk_is_short;

        if let Some(until) = self.starting_until.as_mut().filter(|_| !self.images.are_loading()) {
            *until = (*until).min(now + START_WITHIN);
        }
        self.starting_until.take_if(|until| *until <= now || self.pods.are_up(&reports));
        if self.pods.have_answered(&reports)
            || *self.post_by.get_or_insert(now + ANSWER_WITHIN) <= now
        {
            self.post(&reports);
        }
        self.tidy().await;
        self.store.keep_reserve().await;
    }

    fn post(&mut self, reports: &BTreeMap<PodUid, Report>) {
        self.post_by = None;
        let memory = self.memory_short_until.map(|_| Pressure::Memory);
        self.context.board.post(Snapshot {
            assignment: self.ledger.assignment.as_ref().map(|assignment| assignment.held),
            site: self.site,
            pods: self.pods.statuses(reports),
            erasures: self.eraser.statuses(),
            is_starting: self.starting_until.is_some(),
            closed: self.judge.gates.closed,
            pressures: memory
                .into_iter()
                .chain(self.disk_is_short.then_some(Pressure::Disk))
                .collect(),
        });
    }

    async fn persist(&mut self) {
        if !self.store.is_due() {
            return;
        }
        if let Some(delivery) = self.pending.clone() {
            let runs = |uid| self.pods.runs(uid, &self.images);
            let mut next = self.ledger.with(&delivery, runs, |uid| self.pods.pulse(uid).is_ready());
            let mut catalog = next.catalog();
            // The clocks of a trial must outlast an assignment that the disk does not take.
            let mut clocks = Some(self.judge.updates.clone());
            self.review_updates(Some((&mut next, &mut catalog)));
            match self.inbox.commit(&delivery.assignment, self.store.write(&next)).await {
                Some(true) => {
                    tracing::debug!(version = %delivery.assignment.held.version, "took an assignment");
                    self.eraser.set(next.erasures());
                    (self.catalog, self.ledger, clocks) = (catalog, next, None);
                    (self.pending, self.unsaved, self.untidy) = (None, false, true);
                }
                // Some of it may have reached the disk, and must go if it is never committed.
                Some(false) => self.unsaved = true,
                None => self.pending = None,
            }
            if let Some(clocks) = clocks {
                self.judge.updates = clocks;
            }
            // The gates must be those of the ledger that is acted on.
            self.unsaved |= self.review_updates(None);
        }
        let lacks_fallback = self.store.retry_at().is_some() && self.store.is_due();
        if (self.unsaved || lacks_fallback) && self.pending.is_none() {
            self.unsaved = !self.store.write(&self.ledger).await;
        }
    }

    /// Without this, a pod that fills the disk could keep out the assignment that deletes it.
    async fn evict_for_room(&mut self) {
        if !self.store.take_lack_of_room() {
            return;
        }
        let (context, pods) = (self.context.clone(), &self.pods.uids() - &self.cleared);
        // The room of one eviction comes back before the next.
        if pods.iter().any(|uid| self.pods.is_evicted(*uid)) {
            return;
        }
        if let Some(victim) = blocking(move || context.places.disk_hog(&pods)).await {
            let message = "The node was low on resource: ephemeral-storage. \
                           The disk was full, and this pod's emptyDir volumes held the most.";
            self.pods.evict(victim, Cause::new("Evicted", message));
        }
    }

    /// Removes the volumes of pods that have ended for good. That waits until the disk has the
    /// verdict, or a reboot would run the pod again without its data. An eviction cannot wait: its
    /// verdict may need the room.
    async fn clear_ended(&mut self, reports: &BTreeMap<PodUid, Report>) {
        self.cleared.retain(|uid| reports.contains_key(uid));
        for (&uid, report) in reports {
            let Some(verdict) = &report.outcome.verdict else { continue };
            let is_evicted = self.pods.is_evicted(uid)
                || verdict.cause.as_ref().is_some_and(|cause| cause.reason == "Evicted");
            let is_saved = !self.unsaved
                && self.catalog.get(&uid).is_some_and(|entry| is_finished(entry, &self.ledger));
            if (is_evicted || is_saved) && self.cleared.insert(uid) {
                let context = self.context.clone();
                blocking(move || context.places.clear(uid)).await;
                self.store.hurry();
            }
        }
    }

    fn open_node_ports(&mut self) {
        for closed in self.services.open_due(self.context.clock.now()) {
            for entry in
                self.catalog.values().filter(|entry| closed.pods.contains(&entry.pod.record.ip))
            {
                let cause = Cause::new("FailedNodePort", &closed.why);
                self.context.board.event(entry.pod.record.uid, Severity::Warning, cause);
            }
        }
    }

    /// Memory is looked at only while pods run, and more often the sooner they could use it up.
    fn check_memory(&mut self) {
        let now = self.context.clock.now();
        self.memory_short_until.take_if(|until| *until <= now);
        if !self.pods.any_active() {
            self.check_memory_at = None;
            return;
        }
        let allocatable = self.context.facts.allocatable.memory_bytes;
        let assessment = eviction::assess(&self.pods.tenants(), allocatable, machine::memory());
        let next = now + assessment.look_again_in;
        if let Some(at) = self.check_memory_at.filter(|at| *at > now) {
            // A new pod may call for an earlier look. Evictions keep their distance all the same,
            // so that the memory of one has come back before the next.
            self.check_memory_at = Some(at.min(next));
            return;
        }
        self.check_memory_at = Some(next);
        if assessment.is_short {
            self.memory_short_until = Some(now + PRESSURE_LINGERS);
        }
        if let Some(victim) = assessment.victim {
            self.pods.evict(victim, Cause::new("Evicted", "The node was low on resource: memory."));
        }
    }

    /// A node that has lost its cache removes nothing until it knows its assignment again.
    async fn tidy(&mut self) {
        if self.ledger.assignment.is_none() || !std::mem::take(&mut self.untidy) {
            return;
        }
        let (context, pods) = (self.context.clone(), self.pods.uids());
        blocking(move || context.places.sweep(&pods)).await;
        let in_use: BTreeSet<_> = self
            .catalog
            .values()
            .flat_map(Entry::images)
            .map(|i| i.digest)
            .chain(self.ledger.kept_images())
            .collect();
        let worth_keeping =
            if self.disk_is_short { Vec::new() } else { self.ledger.history.clone() };
        self.images.collect(in_use, worth_keeping).await;
    }
}
