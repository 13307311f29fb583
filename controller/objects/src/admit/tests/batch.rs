use super::*;

fn job(spec: &str) -> Value {
    maker(Kind::Job, spec)
}

fn cron_job(spec: &str) -> Value {
    maker(Kind::CronJob, spec)
}

fn named(object: Value, length: usize) -> Value {
    with(object, &format!("metadata: {{name: {}}}", "a".repeat(length)))
}

#[test]
fn a_job_with_workers_alone_has_no_count_of_completions() {
    for (spec, completions, parallelism) in
        [("", Some(1), 1), ("completions: 4", Some(4), 1), ("parallelism: 3", None, 3)]
    {
        let spec = &stored(job(spec))["spec"];
        assert_eq!(
            (spec["completions"].as_i64(), &spec["parallelism"]),
            (completions, &json!(parallelism))
        );
    }
}

#[test]
fn invalid_jobs_and_schedules_are_refused() {
    stored(job("manualSelector: true, selector: {matchLabels: {app: web}}"));
    stored(named(cron_job("timeZone: Europe/Oslo"), 52));
    assert_one(&admitted(cron_job("schedule: 0 0 30 2 *"), None).warnings, "schedule", "no Job");
    assert_refused([
        (job("template: {spec: {restartPolicy: null}}"), "restartPolicy", "OnFailure or Never"),
        (job("selector: {matchLabels: {app: web}}"), "selector", "manualSelector"),
        (job("manualSelector: true"), "selector", "Required"),
        (job("completionMode: Indexed, parallelism: 2"), "completions", "Indexed"),
        (job("backoffLimit: -1"), "backoffLimit", "greater"),
        (job("podFailurePolicy: {}"), "podFailurePolicy", "backoffLimit"),
        (named(job(""), 64), "name", "63"),
        (named(job("completionMode: Indexed, completions: 11"), 61), "name", "hostname"),
        (named(cron_job(""), 53), "name", "52"),
        (cron_job("schedule: 0 25 * * *"), "spec.schedule", "in the hour"),
        (cron_job("schedule: null"), "spec.schedule", "Required"),
        (cron_job("timeZone: Mars/Olympus"), "spec.timeZone", "unknown time zone"),
        (cron_job("timeZone: ''"), "spec.timeZone", "unknown time zone"),
        (cron_job("jobTemplate: {spec: {manualSelector: true}}"), "manualSelector", "of its own"),
    ]);
}

#[test]
fn a_job_can_be_steered_until_it_first_runs() {
    let steer = "spec: {template: {spec: {nodeSelector: {a: b}}}}";
    let waiting = with(stored(job("suspend: true")), "spec: {selector: {matchLabels: {app: web}}}");
    let changed = with(with(waiting.clone(), steer), "spec: {suspend: false, parallelism: 2}");
    try_admit(changed, Some(&waiting)).unwrap();
    let ran = with(job("suspend: true"), "status: {startTime: '2030-01-01T00:00:00Z'}");
    assert_fixed([
        (ran, steer, "nodeSelector"),
        (job("suspend: true"), "spec: {template: {spec: {hostname: a}}}", "hostname"),
        (job(""), "spec: {completions: 2}", "completions"),
    ]);
}
