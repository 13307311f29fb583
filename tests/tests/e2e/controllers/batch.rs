//! Jobs and CronJobs.

use std::fs;

use serde_json::{Value, json};
use skerry_tests::manifest::{job, pod_spec};
use skerry_tests::{Cluster, ensure, eventually};

use crate::support::pods::{mount, toolbox, with};
use crate::support::web;

#[track_caller]
fn ended(cluster: &Cluster, name: &str, condition: &str) -> Value {
    eventually(&format!("{name} is {condition}"), || {
        let status = cluster.get(&format!("job {name}"))["status"].take();
        let conditions = status["conditions"].as_array().cloned().unwrap_or_default();
        ensure(conditions.iter().any(|it| it["type"] == condition), status.to_string())
            .map(|()| status)
    })
}

#[test]
fn a_job_finishes_offline_and_runs_only_once() {
    let cluster = Cluster::start();
    cluster.push_prebuilt("toolbox");
    let shared = cluster.scratch.path("shared");
    fs::create_dir(&shared).unwrap();
    let allow = ["--allow-path", shared.to_str().unwrap()];
    let (mut ship, uplink) = cluster.add_agent_behind_proxy("ship", &allow);
    let runs = || fs::read_to_string(shared.join("runs")).unwrap_or_default();

    // It listens for the word to end, which it can get with no link.
    let script = toolbox(
        "append /data/runs started then serve 80",
        json!({
            "volumeMounts": [mount("data", "/data")],
            "ports": [{ "containerPort": 80, "hostPort": 8080 }],
        }),
    );
    let volumes = json!({ "volumes": [{ "name": "data", "hostPath": { "path": shared } }] });
    cluster.apply(job("survey", with(pod_spec(script), volumes)));
    web::instance(ship.port(8080));
    // Were the Job given up for lost, it could run here.
    let _spare = cluster.add_agent_with("spare", &allow);

    uplink.cut();
    cluster.wait_for_node("ship", false);
    let _ = skerry_tests::http::get(ship.port(8080), "/exit+0");
    let has_ended = |ship: &skerry_tests::Agent| {
        eventually("the device knows that it is done", || {
            let pods = ship.local("pods").result()?;
            ensure(pods.contains("Completed") || pods.contains("Succeeded"), pods)
        })
    };
    has_ended(&ship);
    ship.process.interrupt();
    ship.process.restart();
    has_ended(&ship);
    assert_eq!(cluster.get("job survey")["status"]["active"], 1);

    uplink.restore();
    let status = ended(&cluster, "survey", "Complete");
    assert_eq!((&status["succeeded"], &status["failed"]), (&json!(1), &Value::Null));
    assert_eq!((runs().as_str(), cluster.pods("survey").len()), ("started\n", 1));
}

#[test]
fn jobs_share_out_indexes_give_up_and_run_on_schedule() {
    let (cluster, _agent) = web::one_node();
    let script = |words: &str| pod_spec(toolbox(words, json!({})));
    let with_spec = |mut job: Value, more: Value| {
        job["spec"] = with(job["spec"].take(), more);
        job
    };
    let indexed = json!({ "completions": 3, "parallelism": 2, "completionMode": "Indexed" });
    cluster.apply(with_spec(job("parts", script("env JOB_COMPLETION_INDEX")), indexed));
    cluster.apply(with_spec(job("doomed", script("exit 3")), json!({ "backoffLimit": 0 })));
    cluster.apply(with_spec(job("slow", script("sleep")), json!({ "activeDeadlineSeconds": 3 })));
    let mut cron = json!({ "apiVersion": "batch/v1", "kind": "CronJob", "metadata": { "name": "tick" }, "spec": {
        "schedule": "* * * * *",
        "timeZone": "Asia/Kathmandu",
        "jobTemplate": { "spec": job("tick", script("echo tock"))["spec"] },
    }});
    cluster.apply(&cron);

    assert_eq!(ended(&cluster, "parts", "Complete")["completedIndexes"], "0-2");
    let mut logs: Vec<_> =
        cluster.pods("parts").iter().map(|pod| cluster.log_with(pod.name(), "\n")).collect();
    logs.sort();
    assert_eq!(logs, ["0\n", "1\n", "2\n"]);
    assert_eq!(
        ended(&cluster, "doomed", "Failed")["conditions"][1]["reason"],
        "BackoffLimitExceeded"
    );
    let late = ended(&cluster, "slow", "Failed");
    assert_eq!(
        (&late["conditions"][1]["reason"], &late["succeeded"]),
        (&json!("DeadlineExceeded"), &Value::Null)
    );

    // A pod that is stopped from outside has not done its work.
    cluster.apply(job("stopped", script("sleep")));
    let pod = cluster.ready_pods("stopped", 1).remove(0);
    cluster.skerry(&format!("delete pod {}", pod.name())).success();
    let status = cluster.get("job stopped")["status"].take();
    assert_eq!((&status["failed"], &status["succeeded"]), (&json!(1), &Value::Null));

    cluster.event("tick", "SawCompletedJob");
    cluster.log_with(cluster.pods("tick")[0].name(), "tock");
    for (field, value) in [("timeZone", "Mars/Olympus"), ("schedule", "61 * * * *")] {
        let good = std::mem::replace(&mut cron["spec"][field], value.into());
        let output = cluster.try_apply(&cron);
        assert!(
            !output.status.success() && output.stderr.contains(&format!("spec.{field}")),
            "{output}"
        );
        cron["spec"][field] = good;
    }
}
