//! Jobs and CronJobs.

use serde_json::Value;

use super::defaults::{pod_template, remove, section, set};
use super::{metadata, pod, workload};
use crate::cron::{Schedule, ScheduleError};
use crate::problem::{Field, Report};
use crate::{Kind, names};

/// Kubernetes' bound, which keeps the list of finished indexes within one object.
const MAX_INDEXED_PARALLELISM: i64 = 100_000;
/// A Job's name is a label's value, and a CronJob adds eleven characters to its own.
const MAX_CRON_JOB_NAME: usize = 52;

/// `old` is the stored spec, or null.
pub(super) fn job_defaults(job: &mut Value, old: &Value) {
    let spec = section(job, "spec");
    // The second case is a manifest with a blank `completions:`, applied again.
    if spec.get("parallelism").is_none() || (spec["parallelism"] == 1 && old["completions"] == 1) {
        set(spec, "completions", 1);
    }
    set(spec, "parallelism", 1);
    set(spec, "backoffLimit", 6);
    set(spec, "completionMode", "NonIndexed");
    set(spec, "suspend", false);
    set(spec, "manualSelector", false);
    set(spec, "podReplacementPolicy", "TerminatingOrFailed");
    pod_template(spec);
    if let Some(labels) = spec.pointer("/template/metadata/labels").cloned() {
        set(section(job, "metadata"), "labels", labels);
    }
}

pub(super) fn cron_defaults(spec: &mut Value) {
    set(spec, "concurrencyPolicy", "Allow");
    set(spec, "suspend", false);
    set(spec, "successfulJobsHistoryLimit", 3);
    set(spec, "failedJobsHistoryLimit", 1);
    let template = section(spec, "jobTemplate");
    section(template, "metadata");
    pod_template(section(template, "spec"));
}

/// A new Job has no selector unless it is `manualSelector`: it gets one with its uid.
pub(super) fn check_job(job: &Field, is_new: bool, report: &mut Report) {
    let (name, spec) = (job.get("metadata").get("name"), job.get("spec"));
    job_spec(&spec, report);
    let selector = spec.get("selector");
    if spec.value["manualSelector"] == true {
        workload::check_selects(&selector, &spec.get("template"), report);
    } else {
        report.check(&name, names::label_value);
        if is_new && selector.is_set() {
            let why = "`selector` not auto-generated; leave it out, or set `manualSelector: true`";
            report.invalid(&selector, why);
        } else if selector.is_set() {
            workload::check_selects(&selector, &spec.get("template"), report);
        }
    }
    if let (Some(count @ 1..), "Indexed") =
        (spec.value["completions"].as_i64(), spec.get("completionMode").text())
        && let Err(why) = names::dns_label(&format!("{}-{}", name.text(), count - 1))
    {
        report.invalid(&name, format_args!("with an index, it is a pod's hostname, which {why}"));
    }
}

fn job_spec(spec: &Field, report: &mut Report) {
    for count in [
        "parallelism",
        "completions",
        "activeDeadlineSeconds",
        "backoffLimit",
        "ttlSecondsAfterFinished",
    ] {
        report.at_least(&spec.get(count), 0);
    }
    report.one_of(&spec.get("completionMode"), &["NonIndexed", "Indexed"]);
    if spec.value["completionMode"] == "Indexed" {
        if !spec.get("completions").is_set() {
            report.missing(&spec.get("completions"), "when completion mode is Indexed");
        }
        report.between(&spec.get("parallelism"), 0, MAX_INDEXED_PARALLELISM);
    }
    report.one_of(&spec.get("podReplacementPolicy"), &["TerminatingOrFailed", "Failed"]);
    let template = spec.get("template");
    let restart = template.get("spec").get("restartPolicy");
    if restart.text() == "Always" {
        report.missing(&restart, "the pods of a Job end, so set OnFailure or Never");
    }
    metadata::check_tags(Kind::Pod, &template.get("metadata"), report);
    pod::check(&template, &[], report);
}

pub(super) fn check_cron_job(cron_job: &Field, report: &mut Report) {
    let (name, spec) = (cron_job.get("metadata").get("name"), cron_job.get("spec"));
    if name.text().len() > MAX_CRON_JOB_NAME {
        report.invalid(&name, format_args!("must be no more than {MAX_CRON_JOB_NAME} characters"));
    }
    let (line, zone) = (spec.get("schedule"), spec.get("timeZone"));
    match Schedule::parse(line.text(), zone.value.as_str()) {
        _ if !line.is_set() => report.missing(&line, "a cron line, such as \"*/5 * * * *\""),
        Ok(schedule) if schedule.is_never_due() => {
            report.warn(&line.path, "no month has this day, so no Job will ever start");
        }
        Ok(_) => {}
        Err(ScheduleError::Line(why)) => report.invalid(&line, why),
        Err(ScheduleError::Zone(why)) => report.invalid(&zone, why),
    }
    report.one_of(&spec.get("concurrencyPolicy"), &["Allow", "Forbid", "Replace"]);
    for count in ["startingDeadlineSeconds", "successfulJobsHistoryLimit", "failedJobsHistoryLimit"]
    {
        report.at_least(&spec.get(count), 0);
    }
    let template = spec.get("jobTemplate");
    metadata::check_tags(Kind::CronJob, &template.get("metadata"), report);
    let job = template.get("spec");
    job_spec(&job, report);
    let manual = job.find("manualSelector").filter(|manual| *manual.value == true);
    for field in job.find("selector").into_iter().chain(manual) {
        report.invalid(&field, "each Job of a CronJob gets a selector of its own; leave it out");
    }
}

/// What may not change of a Job's template. Until it first runs, it can still be told where to.
pub(super) fn fixed_template(spec: &Value, old: &Value) -> Value {
    let mut template = spec["template"].clone();
    if old["spec"]["suspend"] == true && old["status"]["startTime"].is_null() {
        remove(&mut template, "metadata");
        let pod = section(&mut template, "spec");
        remove(pod, "nodeSelector");
        remove(pod, "tolerations");
        remove(section(pod, "affinity"), "nodeAffinity");
    }
    template
}
