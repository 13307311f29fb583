//! The node's supervisors: shows them to the planner, and passes its goals on as orders.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use skerry_protocol::PodUid;
use skerry_protocol::pod::PodSpec;
use skerry_protocol::status::{Cause, PodStatus};
use tokio::sync::watch;

use crate::events::Severity;
use crate::images::{ImageState, Images};
use crate::ledger::{Catalog, Entry, Ledger, Pod};
use crate::node::eviction::Tenant;
use crate::planner::survey::{Leave, Survey, claims, is_coming_up, would_run};
use crate::planner::updates::Pulse;
use crate::planner::{Active, Goal, Readiness, plan};
use crate::pod::{Context, Order, Report, supervise};
use crate::task::Task;
use skerry_io::lock;

struct Handle {
    orders: watch::Sender<Order>,
    reports: watch::Receiver<Report>,
    /// The serial of the last order to run.
    told_to_run: Option<u64>,
    heir: Option<PodUid>,
    _task: Task,
}

impl Handle {
    /// A pod that was told to run may start at any moment, until it has heard otherwise.
    fn is_active(&self) -> bool {
        let report = self.reports.borrow();
        report.active || self.told_to_run.is_some_and(|serial| serial >= report.serial)
    }

    fn amend(&mut self, change: impl FnOnce(&mut Order)) {
        let mut order = self.orders.borrow().clone();
        change(&mut order);
        if order != *self.orders.borrow() {
            order.serial += 1;
            if order.goal == Goal::Run {
                self.told_to_run = Some(order.serial);
            }
            self.orders.send_replace(order);
        }
    }
}

pub(super) struct Pods {
    context: Arc<Context>,
    handles: BTreeMap<PodUid, Handle>,
    /// When the next lease lapses, in time that counts suspend.
    pub(super) next_lapse: Option<Duration>,
}

pub(super) fn readiness(spec: &PodSpec, images: &Images) -> Readiness {
    let each = spec.containers.iter().map(|container| match images.state(container.image.digest) {
        ImageState::Ready(_) => Readiness::Ready,
        ImageState::Loading => Readiness::Loading,
        _ => Readiness::Absent,
    });
    each.min().unwrap_or(Readiness::Absent)
}

impl Pods {
    pub(super) fn new(context: Arc<Context>) -> Self {
        Self { context, handles: BTreeMap::new(), next_lapse: None }
    }

    /// Returns whether a pod has been forgotten.
    pub(super) fn reconcile(
        &mut self,
        catalog: &Catalog,
        ledger: &Ledger,
        images: &Images,
        leave: Leave,
    ) -> bool {
        let survey = Survey::of(catalog, ledger);
        let (lessee, now) = (&self.context.lessee, self.context.clock.with_suspend());
        lessee.set(survey.terms());
        self.next_lapse = lessee.next_lapse(now);
        let has_lapsed = |uid| lessee.lease(uid).is_some_and(|lease| lease.lapses_at <= now);
        let desired = survey.desired(|spec| readiness(spec, images), has_lapsed, leave);
        let mut active = Vec::new();
        for (&uid, handle) in &mut self.handles {
            handle.heir = survey.heir(uid, handle.heir);
            if handle.is_active() {
                active.push(Active {
                    uid,
                    claims: claims(&handle.orders.borrow().pod),
                    heir: handle.heir,
                });
            }
        }

        let goals = plan(&desired, &active);
        for (&uid, &goal) in &goals {
            let grace_seconds = ledger.grace_override(uid);
            match catalog.get(&uid) {
                Some(entry) => {
                    let goal = (goal, survey.remark(uid, goal, leave));
                    self.order(entry, goal, grace_seconds, ledger, images)
                }
                None => self.handles.get_mut(&uid).into_iter().for_each(|handle| {
                    handle.amend(|order| {
                        (order.goal, order.grace_seconds) =
                            (goal, grace_seconds.or(order.grace_seconds));
                    });
                }),
            }
        }
        let before = self.handles.len();
        self.handles.retain(|uid, _| goals.contains_key(uid));
        lock(&self.context.roster).retain(|uid, _| goals.contains_key(uid));
        self.handles.len() < before
    }

    /// Tells the pods that have begun that the disk knows it. The ledger must be on the disk.
    pub(super) fn confirm(&mut self, ledger: &Ledger) {
        for uid in ledger.begun() {
            if let Some(handle) = self.handles.get_mut(&uid) {
                handle.amend(|order| order.is_recorded = true);
            }
        }
    }

    fn order(
        &mut self,
        entry: &Entry,
        (goal, remark): (Goal, Option<Cause>),
        grace_seconds: Option<u32>,
        ledger: &Ledger,
        images: &Images,
    ) {
        let (pod, latest, uid) = (entry.pod.clone(), entry.latest.clone(), entry.pod.record.uid);
        let mut seen = BTreeSet::new();
        let distinct = entry.images().filter(|image| seen.insert(image.digest));
        let images = distinct.map(|image| (image.clone(), images.state(image.digest))).collect();
        let lease = self.context.lessee.lease(uid);
        let order = Order {
            serial: 1,
            goal,
            pod,
            latest,
            images,
            grace_seconds,
            remark,
            eviction: None,
            lease,
            restarts: 0,
            is_recorded: false,
        };
        if let Some(handle) = self.handles.get_mut(&uid) {
            return handle.amend(|old| {
                // A pod that has ended is renewed no more, and what is left of it must still go in time.
                let lease = lease.or(old.lease.filter(|_| goal == Goal::Finished));
                let Order { serial, restarts, is_recorded, .. } = *old;
                let eviction = old.eviction.take();
                *old = Order { serial, restarts, is_recorded, lease, eviction, ..order }
            });
        }
        let told_to_run = (goal == Goal::Run).then_some(order.serial);
        let outcome = ledger.outcomes.get(&uid).cloned().unwrap_or_default();
        let (orders, reports, _task) = supervise(self.context.clone(), order, &outcome);
        self.handles.insert(uid, Handle { orders, reports, told_to_run, heir: None, _task });
    }

    /// Whether the pod runs, or would with a lease, or if its images had been looked at yet.
    pub(super) fn runs(&self, uid: PodUid, images: &Images) -> bool {
        self.handles.get(&uid).is_some_and(|handle| {
            let order = handle.orders.borrow();
            would_run(order.goal, readiness(&order.pod.spec, images))
        })
    }

    pub(super) fn pulse(&self, uid: PodUid) -> Pulse {
        let pulse = |it: &Handle| Pulse::of(it.orders.borrow().goal, &it.reports.borrow());
        self.handles.get(&uid).map(pulse).unwrap_or_default()
    }

    pub(super) fn reports(&self) -> BTreeMap<PodUid, Report> {
        self.handles.iter().map(|(uid, handle)| (*uid, handle.reports.borrow().clone())).collect()
    }

    /// Whether these reports answer the latest orders.
    pub(super) fn have_answered(&self, reports: &BTreeMap<PodUid, Report>) -> bool {
        self.handles.iter().all(|(uid, handle)| {
            reports.get(uid).is_some_and(|report| report.serial == handle.orders.borrow().serial)
        })
    }

    /// Each pod with its status in `reports`, or with its first if it is not there.
    pub(super) fn statuses(
        &self,
        reports: &BTreeMap<PodUid, Report>,
    ) -> Vec<(Arc<Pod>, Arc<PodStatus>)> {
        let status = |(uid, handle): (&PodUid, &Handle)| {
            let status = reports.get(uid).unwrap_or(&handle.reports.borrow()).status.clone();
            (handle.orders.borrow().pod.clone(), status)
        };
        self.handles.iter().map(status).collect()
    }

    /// Whether every pod is ready, but for those that are not meant to run.
    pub(super) fn are_up(&self, reports: &BTreeMap<PodUid, Report>) -> bool {
        self.handles.iter().all(|(uid, handle)| {
            !is_coming_up(handle.orders.borrow().goal)
                || reports.get(uid).is_some_and(|report| report.status.ready)
        })
    }

    pub(super) fn uids(&self) -> BTreeSet<PodUid> {
        self.handles.keys().copied().collect()
    }

    /// Whether a pod that runs, or may yet, has this persistent volume.
    pub(super) fn mount(&self, volume: &str) -> bool {
        self.handles.values().any(|handle| {
            let is_over = handle.orders.borrow().goal == Goal::Finished && !handle.is_active();
            !is_over && handle.orders.borrow().pod.mounts(volume)
        })
    }

    pub(super) fn any_active(&self) -> bool {
        self.handles.values().any(Handle::is_active)
    }

    /// The pods that hold memory, and have not been evicted yet.
    pub(super) fn tenants(&self) -> Vec<Tenant> {
        let roster = lock(&self.context.roster);
        let tenant = |(&uid, handle): (&PodUid, &Handle)| {
            let Order { pod, eviction: None, .. } = &*handle.orders.borrow() else { return None };
            let usage = roster.get(&uid)?.iter().filter_map(|seat| seat.usage());
            Some(Tenant {
                uid,
                priority: pod.spec.priority,
                used: usage.map(|usage| usage.memory_bytes).sum(),
                request: pod.memory_request(),
                limit: pod.memory_limit(),
            })
        };
        self.handles.iter().filter(|(_, handle)| handle.is_active()).filter_map(tenant).collect()
    }

    /// Returns whether the pod was running.
    pub(super) fn restart(&mut self, uid: PodUid) -> bool {
        let runs = |handle: &&mut Handle| {
            handle.orders.borrow().goal == Goal::Run && handle.reports.borrow().active
        };
        let Some(handle) = self.handles.get_mut(&uid).filter(runs) else { return false };
        let cause = Cause::new("RestartRequested", "Someone at the device asked for a restart");
        self.context.event(&handle.orders.borrow().pod, Severity::Normal, cause);
        handle.amend(|order| order.restarts += 1);
        true
    }

    pub(super) fn is_evicted(&self, uid: PodUid) -> bool {
        self.handles.get(&uid).is_some_and(|handle| handle.orders.borrow().eviction.is_some())
    }

    pub(super) fn evict(&mut self, uid: PodUid, cause: Cause) {
        if let Some(handle) = self.handles.get_mut(&uid) {
            self.context.event(&handle.orders.borrow().pod, Severity::Warning, cause.clone());
            handle.amend(|order| order.eviction = Some(cause));
        }
    }
}
