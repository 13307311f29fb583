//! Makes a CronJob's Jobs on time, and keeps a few that have ended.

mod plan;

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use skerry_objects::cron::Schedule;
use skerry_objects::{Kind, Status};

use self::plan::{Concurrency, Goal, Plan, Run};
use super::job::ending;
use super::ownership::{controlled, is_ending, reference_to};
use super::pods::controller_name;
use crate::admission;
use crate::events::{self, Event};
use crate::json::Json;
use crate::pins::Pins;
use crate::state::State;
use crate::state::remove::{Propagation, delete_object};
use crate::store::Key;
use crate::work::Work;

/// Timers are monotonic, so this is how soon a jump of the wall clock is noticed.
const LOOK_AGAIN_WITHIN: Duration = Duration::from_secs(60);
const SCHEDULED_FOR: &str = "batch.kubernetes.io/cronjob-scheduled-timestamp";

#[derive(Default)]
pub(crate) struct CronJobs {
    /// For each whose last run lies far in the future: when that was found. It is not stored, since
    /// the clock may be wrong only until the controller's host has asked for the time.
    set_back: BTreeMap<Key, Timestamp>,
}

impl CronJobs {
    pub(crate) fn reconcile(&mut self, state: &mut State, key: &Key) -> Result<(), Status> {
        let set_back = self.set_back.remove(key);
        let Some(cron) = state.store.get(key)?.filter(|_| !is_ending(state, key)) else {
            return Ok(());
        };
        let jobs = controlled(&state.view, &cron, Kind::Job).map(|job| state.store.require(job));
        let jobs: Vec<Value> = jobs.collect::<Result<_, _>>()?;
        let (ended, active): (Vec<&Value>, Vec<&Value>) =
            jobs.iter().partition(|job| ending(job).is_some());
        sum_up(state, key, &cron, &active, &ended)?;
        trim(state, key, &cron, ended)?;
        let (spec, now) = (&cron["spec"], state.now.wall);
        if spec["suspend"].is_true() {
            return Ok(());
        }
        let Ok(schedule) = Schedule::parse(spec["schedule"].text(), spec["timeZone"].as_str())
        else {
            // The rules for its zone may have left the system since it was applied.
            let message = "the schedule or its time zone cannot be read, so nothing runs";
            return events::record_once(state, key, Event::warning("UnparseableSchedule", message));
        };
        let next = schedule.next_after(now).and_then(|at| at.duration_since(now).try_into().ok());
        let wait = next.unwrap_or(Duration::MAX).min(LOOK_AGAIN_WITHIN);
        state.queue.wake_at(state.now.uptime + wait, Work::CronJob(key.clone()));

        let stamps = [&cron["status"]["lastScheduleTime"], &cron["metadata"]["creationTimestamp"]];
        let mut last = stamps.iter().find_map(|stamp| stamp.text().parse().ok()).unwrap_or(now);
        if plan::is_far_ahead(last, now) {
            last = set_back.unwrap_or(now).min(now);
            self.set_back.insert(key.clone(), last);
        }
        let goal = Goal {
            schedule: &schedule,
            concurrency: match spec["concurrencyPolicy"].text() {
                "Forbid" => Concurrency::Forbid,
                "Replace" => Concurrency::Replace,
                _ => Concurrency::Allow,
            },
            starting_deadline: spec["startingDeadlineSeconds"]
                .as_i64()
                .map(SignedDuration::from_secs),
        };
        let runs: Vec<Run> = active.iter().map(|job| run_of(state, job)).collect();
        let event = match plan::plan(&goal, last, &runs, now) {
            Plan::Wait => return Ok(()),
            Plan::Missed(at) => Event::warning(
                "MissSchedule",
                format!("Missed scheduled time to start a job: {at}"),
            ),
            Plan::Blocked(at) => Event::normal(
                "JobAlreadyActive",
                format!(
                    "Not starting the job of {at}, because an earlier one is running and the concurrency policy is Forbid"
                ),
            ),
            Plan::Start { scheduled, delete } => {
                delete.iter().try_for_each(|&at| remove(state, key, active[at]))?;
                // A quota must see that they are gone.
                state.settle();
                match start(state, key, &cron, scheduled) {
                    Err(refusal) if refusal.code < 500 => {
                        state.queue.wake_at(
                            state.now.uptime + admission::RETRY_AFTER,
                            Work::CronJob(key.clone()),
                        );
                        Event::warning(
                            "FailedCreate",
                            format!("Error creating job: {}", refusal.message),
                        )
                    }
                    outcome => return outcome,
                }
            }
        };
        events::record_once(state, key, event)
    }
}

fn run_of(state: &State, job: &Value) -> Run {
    let mut pods = state.view.pods_of_set(&job["metadata"]["uid"].text().into());
    let has_counted = ["succeeded", "failed"].iter().any(|field| job["status"][field].count() > 0);
    // Whoever suspended it means to resume it.
    let held = job["spec"]["suspend"].is_true() || job.annotation(SCHEDULED_FOR).is_none();
    if has_counted || held || pods.any(|pod| pod.placement.is_some() && !pod.nominated) {
        Run::Begun
    } else {
        Run::Waiting
    }
}

/// The name comes from the time, so no time has two Jobs.
fn start(state: &mut State, key: &Key, cron: &Value, scheduled: Timestamp) -> Result<(), Status> {
    let job_key = key.sibling(Kind::Job, &format!("{}-{}", key.name, scheduled.as_second() / 60));
    if state.store.row(&job_key.row())?.is_none() {
        let template = &cron["spec"]["jobTemplate"];
        let mut job = json!({ "apiVersion": Kind::Job.api_version(), "kind": "Job", "spec": template["spec"], "metadata": {
            "name": *job_key.name,
            "namespace": *key.namespace,
            "ownerReferences": [reference_to(cron)],
        }});
        for field in ["labels", "annotations"] {
            job["metadata"].set(field, template["metadata"][field].clone());
        }
        // Only the controller may say which bytes an image is.
        Pins::default().write(&mut job);
        job.annotate(SCHEDULED_FOR, Some(scheduled.to_string()));
        let mut job = skerry_objects::admit(Kind::Job, job, None)
            .map_err(|problems| Status::invalid(Kind::Job, &job_key.name, problems))?
            .object;
        admission::review_own(state, &controller_name(key), &job_key, &job)?;
        state.insert(&job_key, &mut job)?;
        events::record(
            state,
            key,
            Event::normal("SuccessfulCreate", format!("Created job {}", job_key.name)),
        )?;
    }
    state.edit(key, |cron| cron["status"].set("lastScheduleTime", scheduled.to_string().into()))
}

fn remove(state: &mut State, key: &Key, job: &Value) -> Result<(), Status> {
    if !job["metadata"]["deletionTimestamp"].is_null() {
        return Ok(());
    }
    let name = job["metadata"]["name"].text();
    delete_object(state, &key.sibling(Kind::Job, name), None, Propagation::Background)?;
    events::record(state, key, Event::normal("SuccessfulDelete", format!("Deleted job {name}")))
}

fn sum_up(
    state: &mut State,
    key: &Key,
    cron: &Value,
    active: &[&Value],
    ended: &[&Value],
) -> Result<(), Status> {
    for job in ended {
        let (metadata, was_active) = (&job["metadata"], cron["status"]["active"].items());
        if let Some(condition) =
            ending(job).filter(|_| was_active.iter().any(|it| it["uid"] == metadata["uid"]))
        {
            let message = format!(
                "Saw completed job: {}, condition: {}",
                metadata["name"].text(),
                condition["type"].text()
            );
            events::record(state, key, Event::normal("SawCompletedJob", message))?;
        }
    }
    let references = active.iter().map(|job| {
        let [name, uid] = ["name", "uid"].map(|field| &job["metadata"][field]);
        json!({ "apiVersion": Kind::Job.api_version(), "kind": "Job", "namespace": *key.namespace, "name": name, "uid": uid })
    });
    let successes = ended.iter().map(|job| &job["status"]["completionTime"]);
    let latest =
        successes.chain([&cron["status"]["lastSuccessfulTime"]]).filter_map(Value::as_str).max();
    state.edit(key, |cron| {
        cron["status"].set("active", references.collect());
        cron["status"].set("lastSuccessfulTime", latest.into());
    })
}

fn trim(state: &mut State, key: &Key, cron: &Value, mut ended: Vec<&Value>) -> Result<(), Status> {
    ended.sort_by_key(|job| {
        std::cmp::Reverse(["creationTimestamp", "name"].map(|field| job["metadata"][field].text()))
    });
    for (outcome, limit) in
        [("Complete", "successfulJobsHistoryLimit"), ("Failed", "failedJobsHistoryLimit")]
    {
        let alike = ended.iter().filter(|job| ending(job).is_some_and(|it| it["type"] == outcome));
        alike
            .skip(cron["spec"][limit].count() as usize)
            .try_for_each(|job| remove(state, key, job))?;
    }
    Ok(())
}
