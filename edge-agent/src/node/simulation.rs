//! The node's turn in virtual time. See [`crate::simulation`].

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::BoxFuture;
use skerry_protocol::pod::PodSpec;
use skerry_protocol::site::Site;
use skerry_protocol::{Digest, Held, PodUid};

use super::judge::{Judge, Senses};
use super::{LOAD_WITHIN, START_WITHIN, eraser};
use crate::board::Snapshot;
use crate::ledger::{Catalog, Delivery, Entry, Ledger, Pod, Verified};
use crate::link::Inbox;
use crate::planner::lease::Leases;
use crate::planner::standby::{Sight, watched};
use crate::planner::survey::{Survey, claims, is_coming_up, is_finished, would_run};
use crate::planner::updates::Pulse;
use crate::planner::{Active, Readiness, plan};
use crate::pod::simulation::Supervisor;
use crate::pod::{Outcome, Report};
use crate::simulation::{Effect, Rows};

pub(crate) struct Node {
    pub(crate) inbox: Arc<Inbox>,
    pub(crate) leases: Leases,
    ledger: Ledger,
    catalog: Catalog,
    /// What the disk holds, or will when the write that is under way has ended.
    rows: Rows,
    unsaved: bool,
    pending: Option<Delivery>,
    new_site: Option<Arc<Verified<Site>>>,
    site: Option<Held>,
    images: Images,
    /// Each with its heir.
    pods: BTreeMap<PodUid, (Supervisor, Option<PodUid>)>,
    judge: Judge,
    sights: BTreeMap<Ipv4Addr, Sight>,
    /// A hold or a release that has yet to be taken in.
    wish: Option<bool>,
    turn: Option<Turn>,
    woken: bool,
    next_lapse: Option<Duration>,
    starting_until: Option<Duration>,
    snapshot: Option<Snapshot>,
    news: bool,
}

/// One that has begun, and may be waiting for the disk.
struct Turn {
    reports: BTreeMap<PodUid, Report>,
    /// The ledger with a new assignment, and the inbox's commit of that.
    commit: Option<(Ledger, BoxFuture<'static, Option<bool>>)>,
    /// Dropped when the write ends.
    writing: Option<oneshot::Sender<()>>,
}

#[derive(Default)]
struct Images(BTreeMap<Digest, Readiness>);

impl Images {
    fn of(&self, spec: &PodSpec) -> Readiness {
        let each = spec.containers.iter().map(|it| self.0.get(&it.image.digest).copied());
        each.map(|state| state.unwrap_or(Readiness::Loading)).min().unwrap_or(Readiness::Absent)
    }

    fn want(&mut self, wanted: &BTreeSet<Digest>, effects: &mut Vec<Effect>) {
        let unwanted = self.0.extract_if(.., |digest, _| !wanted.contains(digest));
        effects.extend(unwanted.map(|(digest, _)| Effect::Abandon(digest)));
        for digest in wanted {
            self.0.entry(*digest).or_insert_with(|| {
                effects.push(Effect::Prepare(*digest));
                Readiness::Loading
            });
        }
    }
}

impl Node {
    pub(crate) fn new(mut ledger: Ledger, rows: Rows) -> Self {
        Self {
            unsaved: ledger.note_boot(),
            inbox: Arc::new(Inbox::new(ledger.assignment.clone())),
            leases: Leases::default(),
            catalog: ledger.catalog(),
            new_site: ledger.site.clone(),
            ledger,
            rows,
            pending: None,
            site: None,
            images: Images::default(),
            pods: BTreeMap::new(),
            judge: Judge::default(),
            sights: BTreeMap::new(),
            wish: None,
            turn: None,
            woken: true,
            next_lapse: None,
            starting_until: Some(LOAD_WITHIN),
            snapshot: None,
            news: false,
        }
    }

    pub(crate) fn wake(&mut self) {
        self.woken = true;
    }

    pub(crate) fn deliver(&mut self, delivery: Delivery) {
        (self.pending, self.woken) = (Some(delivery), true);
    }

    pub(crate) fn offer_site(&mut self, site: Arc<Verified<Site>>) {
        (self.new_site, self.woken) = (Some(site), true);
    }

    pub(crate) fn hold(&mut self, is_held: bool) {
        (self.wish, self.woken) = (Some(is_held), true);
    }

    /// Returns whether anything looks different.
    pub(crate) fn look(&mut self, look: impl Fn(Ipv4Addr) -> Sight) -> bool {
        let sights = watched(self.ledger.charter()).into_iter().map(|ip| (ip, look(ip))).collect();
        let is_news = std::mem::replace(&mut self.sights, sights) != self.sights;
        self.woken |= is_news;
        is_news
    }

    pub(crate) fn is_ready_at(&self, ip: Ipv4Addr) -> bool {
        self.pods.values().any(|(it, _)| it.order.pod.record.ip == ip && it.report.status.ready)
    }

    fn pulse(pods: &BTreeMap<PodUid, (Supervisor, Option<PodUid>)>, uid: PodUid) -> Pulse {
        pods.get(&uid).map(|(it, _)| Pulse::of(it.order.goal, &it.report)).unwrap_or_default()
    }

    fn review_updates(&mut self, next: Option<(&mut Ledger, &mut Catalog)>, now: Duration) -> bool {
        let (images, pulse) =
            (&|it: &PodSpec| self.images.of(it), &|it| Self::pulse(&self.pods, it));
        let own = (&mut self.ledger, &mut self.catalog);
        self.judge
            .review_updates(next.unwrap_or(own), &Senses { images, pulse, unix: Some(0), now })
    }

    pub(crate) fn written(&mut self) {
        self.turn.iter_mut().for_each(|turn| turn.writing = None);
    }

    pub(crate) fn image(&mut self, image: Digest, readiness: Readiness) {
        self.images.0.entry(image).and_modify(|state| *state = readiness);
        self.woken = true;
    }

    /// The pod's container has started, or has ended with a code.
    pub(crate) fn container(&mut self, uid: PodUid, exit_code: Option<i32>, now: Duration) {
        self.pods.entry(uid).and_modify(|(pod, _)| pod.heed(exit_code, now));
    }

    pub(crate) fn pod(&self, uid: PodUid) -> Option<&Pod> {
        Some(&self.pods.get(&uid)?.0.order.pod)
    }

    /// `None` until the first turn is over.
    pub(crate) fn snapshot(&self) -> Option<&Snapshot> {
        self.snapshot.as_ref()
    }

    pub(crate) fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.news)
    }

    fn next_turn(&self) -> Option<Duration> {
        let times = [self.woken.then_some(Duration::ZERO), self.next_lapse, self.starting_until];
        times
            .into_iter()
            .chain([self.judge.deadline()])
            .flatten()
            .min()
            .filter(|_| self.turn.is_none())
    }

    pub(crate) fn deadline(&self) -> Option<Duration> {
        self.pods.values().filter_map(|(pod, _)| pod.deadline()).chain(self.next_turn()).min()
    }

    /// The supervisors go on while the node waits for its disk.
    pub(crate) fn poll(&mut self, now: Duration, effects: &mut Vec<Effect>) {
        for (pod, _) in self.pods.values_mut() {
            self.woken |= pod.advance(now, effects);
        }
        if self.next_turn().is_some_and(|at| at <= now) {
            self.turn = Some(self.begin_turn(now, effects));
        }
        if let Some(turn) = self.turn.take_if(|turn| turn.writing.is_none()) {
            self.end_turn(turn, now, effects);
        }
    }

    fn begin_turn(&mut self, now: Duration, effects: &mut Vec<Effect>) -> Turn {
        self.woken = false;
        if let Some(is_held) = self.wish.take() {
            (self.ledger.is_held, self.unsaved) = (is_held, true);
        }
        if let Some(site) = self.new_site.take() {
            self.site = Some(site.held);
            if self.ledger.site.as_ref().is_none_or(|old| old.held.content != site.held.content) {
                (self.ledger.site, self.unsaved) = (Some(site), true);
            }
        }
        let reports: BTreeMap<_, _> =
            self.pods.iter().map(|(uid, (pod, _))| (*uid, pod.report.clone())).collect();
        for (uid, report) in reports.iter().filter(|(uid, _)| self.catalog.contains_key(uid)) {
            if report.outcome != *self.ledger.outcomes.get(uid).unwrap_or(&Outcome::default()) {
                self.ledger.outcomes.insert(*uid, report.outcome.clone());
                self.unsaved = true;
            }
        }
        self.unsaved |= self.review_updates(None, now);

        let (writing, written) = oneshot::channel();
        let commit = self.pending.take().and_then(|delivery| self.commit(delivery, written, now));
        let next = commit.as_ref().map(|(next, _)| next).or(self.unsaved.then_some(&self.ledger));
        let rows = next.map(Ledger::rows).filter(|rows| *rows != self.rows);
        self.unsaved = false;
        let writing = rows.map(|rows| {
            self.rows = rows.clone();
            effects.push(Effect::Write(rows));
            writing
        });
        Turn { reports, commit, writing }
    }

    /// `None` if the inbox will not have it.
    fn commit(
        &mut self,
        delivery: Delivery,
        written: oneshot::Receiver<()>,
        now: Duration,
    ) -> Option<(Ledger, BoxFuture<'static, Option<bool>>)> {
        let runs = |uid| {
            let order = self.pods.get(&uid).map(|(pod, _)| &pod.order);
            order.is_some_and(|order| would_run(order.goal, self.images.of(&order.pod.spec)))
        };
        let is_ready = |uid| Self::pulse(&self.pods, uid).is_ready();
        let mut next = self.ledger.with(&delivery, runs, is_ready);
        let mut catalog = next.catalog();
        self.review_updates(Some((&mut next, &mut catalog)), now);
        let inbox = self.inbox.clone();
        let mut commit =
            async move { inbox.commit(&delivery.assignment, written.map(|_| true)).await }.boxed();
        (&mut commit).now_or_never().is_none().then_some((next, commit))
    }

    fn end_turn(&mut self, turn: Turn, now: Duration, effects: &mut Vec<Effect>) {
        if let Some((next, commit)) = turn.commit
            && commit.now_or_never() == Some(Some(true))
        {
            (self.catalog, self.ledger) = (next.catalog(), next);
        }
        let unfinished = self.catalog.values().filter(|entry| !is_finished(entry, &self.ledger));
        let wanted = unfinished.flat_map(Entry::images).map(|image| image.digest).collect();
        self.images.want(&wanted, effects);
        let look = |ip| self.sights.get(&ip).copied().unwrap_or(Sight::Silent(Duration::ZERO));
        self.judge.review_standbys(&self.ledger, look, now);
        self.judge.events.clear();
        self.reconcile(now);

        let are_loading = self.images.0.values().any(|state| *state == Readiness::Loading);
        if let Some(until) = self.starting_until.as_mut().filter(|_| !are_loading) {
            *until = (*until).min(now + START_WITHIN);
        }
        let pods = || self.pods.iter().map(|(uid, (pod, _))| (pod, turn.reports.get(uid)));
        let are_up = pods().all(|(pod, report)| {
            !is_coming_up(pod.order.goal) || report.is_some_and(|report| report.status.ready)
        });
        self.starting_until.take_if(|until| *until <= now || are_up);
        let have_answered =
            pods().all(|(pod, report)| report.is_some_and(|it| it.serial == pod.order.serial));
        if have_answered || self.snapshot.is_none() {
            let status = |(pod, report): (&Supervisor, Option<&Report>)| {
                (pod.order.pod.clone(), report.unwrap_or(&pod.report).status.clone())
            };
            // There are no files here, so a volume is erased as soon as no pod has it.
            let is_held = |volume: &str| pods().any(|(pod, _)| pod.order.pod.mounts(volume));
            let erased = self.ledger.erasures().into_iter().filter(|(_, volume)| !is_held(volume));
            let snapshot = Some(Snapshot {
                erasures: erased.map(|(uid, _)| eraser::answer(uid, None)).collect(),
                assignment: self.ledger.assignment.as_ref().map(|assignment| assignment.held),
                site: self.site,
                pods: pods().map(status).collect(),
                is_starting: self.starting_until.is_some(),
                closed: self.judge.gates.closed,
                ..Snapshot::default()
            });
            self.news |= self.snapshot != snapshot;
            self.snapshot = snapshot;
        }
    }

    fn reconcile(&mut self, now: Duration) {
        let survey = Survey::of(&self.catalog, &self.ledger);
        self.leases.set(survey.terms());
        self.next_lapse = self.leases.next_lapse(now);
        let has_lapsed = |uid| self.leases.lease(uid).is_some_and(|lease| lease.lapses_at <= now);
        let leave = self.judge.leave();
        let desired = survey.desired(|spec| self.images.of(spec), has_lapsed, leave);
        let mut active = Vec::new();
        for (&uid, (pod, heir)) in &mut self.pods {
            *heir = survey.heir(uid, *heir);
            if pod.is_active() {
                active.push(Active { uid, claims: claims(&pod.order.pod), heir: *heir });
            }
        }
        let goals = plan(&desired, &active);
        self.pods.retain(|uid, _| goals.contains_key(uid));
        for (uid, goal) in goals {
            let entry = self.catalog.get(&uid);
            if let Some(entry) = entry.filter(|_| !self.pods.contains_key(&uid)) {
                let outcome = self.ledger.outcomes.get(&uid).cloned().unwrap_or_default();
                self.pods.insert(uid, (Supervisor::new(entry, goal, &outcome), None));
            }
            let (lease, grace) = (self.leases.lease(uid), self.ledger.grace_override(uid));
            let goal = (goal, survey.remark(uid, goal, leave));
            self.pods.entry(uid).and_modify(|(pod, _)| pod.take(entry, goal, lease, grace, now));
        }
        for uid in self.ledger.begun() {
            self.pods.entry(uid).and_modify(|(pod, _)| pod.confirm());
        }
    }
}
