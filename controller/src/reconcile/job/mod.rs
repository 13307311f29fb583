//! Runs a Job's pods until enough have succeeded.
//!
//! As in Kubernetes, a finalizer keeps each pod until it has been counted. The count and the
//! finalizer's removal share one commit, so no pod is counted twice or never.

mod indexes;
mod plan;
mod status;
mod template;

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;
use skerry_objects::{Kind, Status};
use skerry_protocol::{Backoff, NodeName};

use self::plan::{Goal, Progress, Worker};
use self::status::Crew;
pub(super) use self::status::ending;
pub(crate) use self::template::generate_selector;
use super::ownership::{claim, controlled, is_ending};
use super::pods;
use crate::events;
use crate::json::Json;
use crate::state::State;
use crate::state::remove::{Propagation, delete_object, finalize, remove_object};
use crate::store::Key;
use crate::time::Stopwatch;
use crate::view::{JOB_TRACKING, Stage, Uid};
use crate::work::Work;

/// As in Kubernetes.
const AFTER_FAILURE: Backoff = Backoff::new(Duration::from_secs(10), Duration::from_secs(600));
/// On a pod that the Job itself has deleted.
const WITHDRAWN: &str = "skerry.dev/withdrawn";
/// Each finished pod holds an address, a place in every message to and from its node, and its logs.
const MAX_FINISHED_ON_A_NODE: usize = 100;

#[derive(Default)]
pub(crate) struct Jobs {
    timers: BTreeMap<Key, Timers>,
}

struct Timers {
    uid: Uid,
    /// Since the Job started, and later since it ended.
    stopwatch: Stopwatch,
    backoff: Backoff,
    not_before: Duration,
}

impl Jobs {
    pub(crate) fn reconcile(&mut self, state: &mut State, key: &Key) -> Result<(), Status> {
        let Some(job) = state.store.get(key)? else {
            self.timers.remove(key);
            return Ok(());
        };
        let uid: Uid = job["metadata"]["uid"].text().into();
        let fresh = || Timers {
            uid: uid.clone(),
            stopwatch: Stopwatch::default(),
            backoff: AFTER_FAILURE,
            not_before: Duration::ZERO,
        };
        let timers = self.timers.entry(key.clone()).or_insert_with(fresh);
        if timers.uid != uid {
            *timers = fresh();
        }
        let Some(condition) = ending(&job) else { return timers.run(state, key, &job) };
        // Only someone who wrote its status by hand can have left it pods to count.
        let left: Vec<Key> = controlled(&state.view, &job, Kind::Pod)
            .filter(|pod| is_tracked(state, pod))
            .cloned()
            .collect();
        left.iter().try_for_each(|pod| finalize(state, pod, JOB_TRACKING))?;
        let ttl = &job["spec"]["ttlSecondsAfterFinished"];
        if !is_ending(state, key)
            && timers.has_passed(state, key, &condition["lastTransitionTime"], ttl)
        {
            // In the background, so that a device which is away does not keep the Job.
            delete_object(state, key, None, Propagation::Background)?;
        }
        Ok(())
    }
}

impl Timers {
    /// Whether that many seconds have passed since the stamp. If they will, the Job is woken then.
    fn has_passed(&mut self, state: &mut State, key: &Key, since: &Value, seconds: &Value) -> bool {
        let (Some(since), Some(seconds)) = (since.as_str(), seconds.as_u64()) else { return false };
        let left =
            Duration::from_secs(seconds).saturating_sub(self.stopwatch.since(since, state.now));
        if !left.is_zero() {
            state.queue.wake_at(state.now.uptime.saturating_add(left), Work::Job(key.clone()));
        }
        left.is_zero()
    }

    fn run(&mut self, state: &mut State, key: &Key, job: &Value) -> Result<(), Status> {
        let (spec, now, deleted) = (&job["spec"], state.now.uptime, is_ending(state, key));
        let owned = match deleted {
            true => controlled(&state.view, job, Kind::Pod).cloned().collect(),
            false => claim(state, key, job, Kind::Pod)?,
        };
        let (keys, mut workers) = observe(state, owned)?;
        if spec["template"]["spec"]["restartPolicy"] != "OnFailure" {
            // They are a sidecar's, and no failure of the work.
            workers.iter_mut().for_each(|worker| worker.restarts = 0);
        }
        let ended = |progress| workers.iter().any(|worker| worker.progress == progress);
        if ended(Progress::Succeeded) {
            (self.backoff, self.not_before) = (AFTER_FAILURE, now);
        } else if ended(Progress::Failed) {
            self.not_before = now + self.backoff.wait();
        }
        if now < self.not_before {
            state.queue.wake_at(self.not_before, Work::Job(key.clone()));
        }
        let was_suspended = job["status"].condition("Suspended")["status"] == "True";
        let goal = Goal {
            completions: spec["completions"].is_number().then(|| spec["completions"].count()),
            parallelism: spec["parallelism"].count(),
            indexed: spec["completionMode"] == "Indexed",
            backoff_limit: spec["backoffLimit"].count(),
            suspended: spec["suspend"].is_true(),
            overdue: !was_suspended
                && self.has_passed(
                    state,
                    key,
                    &job["status"]["startTime"],
                    &spec["activeDeadlineSeconds"],
                ),
            may_not_start: deleted || now < self.not_before,
        };
        let score = status::score(&job["status"]).after(goal, &workers);
        let plan = plan::plan(goal, &score, &workers);

        let mut crew = Crew::default();
        for (pod, worker) in keys.iter().zip(&workers) {
            if worker.has_ended() {
                finalize(state, pod, JOB_TRACKING)?;
            } else if worker.is_active() {
                let is_ready =
                    state.view.pod(pod).is_some_and(|pod| matches!(pod.stage, Stage::Ready { .. }));
                crew.active += 1;
                crew.ready += u32::from(is_ready);
            } else {
                crew.terminating += 1;
            }
        }
        let (status, event) = status::next(&job["status"], goal, &score, &crew, &state.now.stamp());
        state.edit(key, |job| job["status"] = status)?;
        event.map_or(Ok(()), |event| events::record(state, key, event))?;

        let stopped: Vec<Key> = plan.stop.iter().map(|&at| keys[at].clone()).collect();
        // The pods of a Job that has failed count as failed.
        for pod in stopped.iter().filter(|_| score.verdict.is_none()) {
            state.edit(pod, |pod| pod.annotate(WITHDRAWN, Some("true".into())))?;
        }
        pods::delete(state, key, &stopped)?;
        let new = plan
            .start
            .chunk_by(|a, b| a == b)
            .map(|same| (template::pod(job, same[0]), same.len()));
        pods::create(state, key, Work::Job(key.clone()), new).map(drop)
    }
}

fn is_tracked(state: &State, pod: &Key) -> bool {
    state.view.objects.get(pod).is_some_and(|entry| entry.meta.tracked)
}

/// The pods that have not been counted, oldest first. One that was adopted has no finalizer, so it
/// is waited for and counts for nothing.
fn observe(state: &State, mut owned: Vec<Key>) -> Result<(Vec<Key>, Vec<Worker>), Status> {
    let view = &state.view;
    owned.sort_by_key(|key| view.pod(key).map(|pod| &pod.created));
    let (mut keys, mut workers) = (Vec::new(), Vec::new());
    for key in owned {
        let Some((meta, pod)) = view.objects.get(&key).and_then(|it| Some((&it.meta, it.pod()?)))
        else {
            continue;
        };
        let has_ended = pod.stage == Stage::Finished || (meta.deleting && pod.placement.is_none());
        let progress = match pod.stage {
            _ if has_ended && !meta.tracked => continue,
            _ if has_ended => match state.store.require(&key)? {
                pod if pod["status"]["phase"] == "Succeeded" => Progress::Succeeded,
                pod if pod.annotation(WITHDRAWN).is_some() => Progress::Withdrawn,
                _ => Progress::Failed,
            },
            _ if meta.deleting => Progress::Stopping,
            _ if pod.awaits_node() => Progress::Unplaced,
            Stage::Pending => Progress::Starting,
            Stage::Unknown => Progress::Unknown,
            _ => Progress::Running,
        };
        let index = meta.labels.get(template::INDEX).and_then(|text| text.parse().ok());
        workers.push(Worker { index, progress, restarts: pod.restarts });
        keys.push(key);
    }
    Ok((keys, workers))
}

/// Removes the oldest of the pods that Jobs have left on a node, past the limit.
pub(crate) fn clear_finished(state: &mut State, node: &NodeName) -> Result<(), Status> {
    let view = &state.view;
    let mut finished: Vec<_> = view
        .pods_of_node(node)
        .filter(|(key, pod)| {
            pod.stage == Stage::Finished && pod.deletion.is_none() && !is_tracked(state, key)
        })
        .filter(|(key, _)| view.controller_of(key, Kind::Job).is_some())
        .map(|(key, pod)| (pod.created.clone(), key.clone()))
        .collect();
    finished.sort();
    finished.truncate(finished.len().saturating_sub(MAX_FINISHED_ON_A_NODE));
    finished.iter().try_for_each(|(_, key)| remove_object(state, key))
}
