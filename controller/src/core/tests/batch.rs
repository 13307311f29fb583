//! Jobs and CronJobs.

use std::time::Duration;

use skerry_protocol::status::Phase;

use super::*;

const TEMPLATE: &str =
    "template: {spec: {restartPolicy: Never, containers: [{name: main, image: 'app:v1'}]}}";

fn job(more: &str) -> String {
    format!(
        "apiVersion: batch/v1\nkind: Job\nmetadata: {{name: sum}}\nspec: {{{TEMPLATE}, {more}}}\n"
    )
}

fn cron(more: &str) -> String {
    format!(
        "apiVersion: batch/v1\nkind: CronJob\nmetadata: {{name: tick}}\n\
         spec: {{schedule: '* * * * *', jobTemplate: {{spec: {{{TEMPLATE}}}}}, {more}}}\n"
    )
}

/// Ends every pod that runs on the device, and returns how many those were.
fn end(bench: &mut Bench, name: &str, phase: Phase) -> usize {
    let device = bench.device(name);
    let before = device.ended.len();
    for pod in device.assignment.iter().flat_map(|assignment| &assignment.pods) {
        device.ended.entry(pod.uid).or_insert(phase);
    }
    let count = device.ended.len() - before;
    bench.report(name);
    count
}

fn status(bench: &mut Bench) -> Value {
    bench.get(Kind::Job, "sum")["status"].take()
}

fn names(bench: &mut Bench, kind: Kind) -> Vec<String> {
    bench.list(kind).iter().map(|it| it["metadata"]["name"].text().to_owned()).collect()
}

#[test]
fn a_job_counts_each_pod_once_whatever_becomes_of_it() {
    let mut bench = Bench::with_nodes(&["a"]);
    bench.apply(&job(
        "completions: 5, parallelism: 2, completionMode: Indexed, ttlSecondsAfterFinished: 100",
    ));
    assert_eq!(end(&mut bench, "a", Phase::Succeeded), 2);
    let first = names(&mut bench, Kind::Pod).remove(0);
    bench.delete(Kind::Pod, &first);
    let mut bench = bench.restart();
    bench.connect("a");
    assert_eq!([(); 3].map(|()| end(&mut bench, "a", Phase::Succeeded)), [2, 1, 0]);
    let done = status(&mut bench);
    assert_eq!(
        (&done["completedIndexes"], &done.condition("Complete")["status"]),
        (&json!("0-4"), &json!("True"))
    );

    bench.wait(99);
    assert_eq!(names(&mut bench, Kind::Pod).len(), 4);
    bench.wait(1);
    assert!(names(&mut bench, Kind::Job).is_empty() && names(&mut bench, Kind::Pod).is_empty());
}

#[test]
fn failures_are_tried_again_ever_later_up_to_the_limit() {
    let mut bench = Bench::with_nodes(&["a"]);
    bench.apply(&job("backoffLimit: 2"));
    let runs: Vec<u32> =
        (0..100).filter(|_| (end(&mut bench, "a", Phase::Failed) > 0, bench.wait(1)).0).collect();
    assert_eq!(runs, [0, 10, 30]);
    let failed = status(&mut bench);
    assert_eq!(
        (failed["failed"].count(), failed.condition("Failed")["reason"].text()),
        (3, "BackoffLimitExceeded")
    );
}

#[test]
fn a_pod_on_a_silent_device_is_never_duplicated() {
    let mut bench = Bench::with_nodes(&["a"]);
    bench.apply(&job(""));
    bench.connect("b");
    bench.unplug("a");
    end(&mut bench, "a", Phase::Succeeded);
    bench.wait(900);
    assert_eq!(bench.spread(), [1, 0]);
    bench.connect("a");
    assert_eq!((bench.spread(), status(&mut bench)["succeeded"].count()), (vec![1, 0], 1));

    bench.delete(Kind::Job, "sum");
    bench.patch(Kind::Node, "b", json!({ "spec": { "unschedulable": true } }));
    bench.apply(&job(""));
    bench.patch(Kind::Node, "b", json!({ "spec": { "unschedulable": false } }));
    bench.unplug("a");
    let pod = names(&mut bench, Kind::Pod).remove(0);
    bench.delete(Kind::Pod, &pod);
    bench.wait(900);
    assert_eq!((bench.spread()[1], status(&mut bench)["terminating"].count()), (0, 1));
    bench.delete(Kind::Node, "a");
    bench.wait(10);
    assert_eq!((bench.spread()[1], status(&mut bench)["failed"].count()), (1, 1));
}

#[test]
fn suspending_is_no_failure_and_starts_the_deadline_over() {
    let mut bench = Bench::with_nodes(&["a"]);
    bench.apply(&job("activeDeadlineSeconds: 60, backoffLimit: 0"));
    bench.wait(50);
    bench.patch(Kind::Job, "sum", json!({ "spec": { "suspend": true } }));
    bench.wait(50);
    assert_eq!(bench.spread(), [0]);
    bench.patch(Kind::Job, "sum", json!({ "spec": { "suspend": false } }));
    bench.core.state.now.wall += Duration::from_secs(86_400);
    bench.wait(59);
    assert_eq!(bench.spread(), [1]);
    bench.wait(1);
    assert_eq!(
        (bench.spread(), status(&mut bench).condition("Failed")["reason"].text()),
        (vec![0], "DeadlineExceeded")
    );
}

#[test]
fn finished_pods_do_not_fill_a_node() {
    let mut bench = Bench::with_nodes(&["a"]);
    bench.apply(&job("completions: 120, parallelism: 60"));
    assert_eq!([(); 2].map(|()| end(&mut bench, "a", Phase::Succeeded)), [60; 2]);
    assert_eq!((bench.spread(), status(&mut bench)["succeeded"].count()), (vec![100], 120));
}

#[test]
fn a_cron_job_keeps_a_short_history() {
    let mut bench = Bench::with_nodes(&["a"]);
    bench.apply(&cron("concurrencyPolicy: Forbid, successfulJobsHistoryLimit: 2"));
    bench.wait(200);
    assert_eq!(names(&mut bench, Kind::Job), ["tick-1"]);
    for _ in 0..3 {
        assert_eq!(end(&mut bench, "a", Phase::Succeeded), 1);
        bench.wait(60);
    }
    assert_eq!(names(&mut bench, Kind::Job), ["tick-3", "tick-4", "tick-5"]);
    let status = bench.get(Kind::CronJob, "tick")["status"].take();
    assert_eq!(
        (status["active"][0]["name"].text(), status["lastSuccessfulTime"].text()),
        ("tick-5", "1970-01-01T00:05:20Z")
    );
}

#[test]
fn no_storm_follows_an_outage_or_a_jump_of_the_clock() {
    let mut bench = Bench::with_nodes(&["a"]);
    bench.apply(&cron(""));
    bench.unplug("a");
    bench.wait(1800);
    bench.connect("a");
    assert_eq!(end(&mut bench, "a", Phase::Succeeded), 1);

    let year = Duration::from_secs(365 * 86_400);
    bench.core.state.now.wall += year;
    bench.wait(60);
    assert_eq!(end(&mut bench, "a", Phase::Succeeded), 1);
    // That clock was wrong, and the runs go on by the right one.
    bench.core.state.now.wall -= year;
    bench.wait(120);
    assert_eq!(end(&mut bench, "a", Phase::Succeeded), 1);
}
