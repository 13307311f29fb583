//! Both command lines on DaemonSets, StatefulSets, Jobs and CronJobs whose pods really run.

use serde_json::{Value, json};
use skerry_tests::{Cluster, manifest, prebuilt_guest};

use super::Kubectl;

fn workload(kind: &str, name: &str, version: &str) -> Value {
    let main = manifest::container("toolbox:v1", &["echo", version, "then", "sleep"]);
    let mut object = manifest::deployment(name, 1, manifest::pod_spec(main));
    object["kind"] = kind.into();
    object["metadata"]["annotations"] = json!({ "kubernetes.io/change-cause": version });
    object["spec"].as_object_mut().unwrap().remove("replicas");
    object
}

#[test]
fn skerry_and_kubectl_share_rollouts_and_jobs() {
    let cluster = Cluster::start();
    let Some(kubectl) = Kubectl::of(&cluster) else { return };
    let _agent = cluster.add_agent("solo");
    cluster.push_prebuilt("toolbox");
    for (kind, name) in [("DaemonSet", "ds"), ("StatefulSet", "sts")] {
        rolls_both_ways(&cluster, &kubectl, kind, name);
    }
    cluster.skerry("scale sts sts --replicas 2").success();
    cluster.ready_pods("sts", 2);
    kubectl.says("scale sts sts --replicas 1", &["scaled"]);
    kubectl.says("autoscale sts sts --max 1 --cpu 50%", &["autoscaled"]);
    runs_a_cron_job_by_hand(&cluster, &kubectl);

    let all = ["daemonset.apps/ds", "statefulset.apps/sts", "cronjob.batch/c", "job.batch/now"];
    kubectl.says("get all", &all);
    let listed = cluster.skerry("get all").success();
    assert!(all.iter().all(|name| listed.contains(name)), "{listed}");
    kubectl.says("describe ds,sts,cj,job,hpa,sc,pc", &["Pods Status:", "@yearly"]);
    let sheets = cluster.skerry("describe ds,sts,cj,job,hpa").success();
    for words in ["1 Running", "1 Succeeded", "Next Schedule Time:", "/50%"] {
        assert!(sheets.contains(words), "{words}: {sheets}");
    }
}

fn rolls_both_ways(cluster: &Cluster, kubectl: &Kubectl, kind: &str, name: &str) {
    let target = format!("{name}/{name}");
    let runs = |version: &str| {
        cluster.skerry(&format!("rollout status {target} --timeout 2m")).success();
        kubectl.says(&format!("rollout status {target}"), &[]);
        cluster.log_with(&target, version);
    };
    for version in ["first", "second"] {
        cluster.apply(workload(kind, name, version));
        runs(version);
    }
    cluster.skerry(&format!("rollout undo {target}")).success();
    runs("first");
    let history = cluster.skerry(&format!("rollout history {target}")).success();
    let words = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");
    assert!(words(&history).ends_with("2 second 3 first"), "{history}");
    assert_eq!(words(&kubectl.says(&format!("rollout history {target}"), &[])), words(&history));
    kubectl.says(&format!("rollout undo {target}"), &["rolled back"]);
    runs("second");

    let before = cluster.ready_pods(name, 1).remove(0).0["metadata"]["uid"].take();
    cluster.skerry(&format!("rollout restart {target}")).success();
    runs("second");
    assert_ne!(cluster.ready_pods(name, 1)[0].0["metadata"]["uid"], before);
    cluster.skerry(&format!("rollout pause {target}")).failure(&["deployments"]);
}

fn runs_a_cron_job_by_hand(cluster: &Cluster, kubectl: &Kubectl) {
    let file = prebuilt_guest("toolbox");
    let template = |arguments| {
        let main = manifest::container(file.to_str().unwrap(), arguments);
        json!({ "spec": { "restartPolicy": "Never", "containers": [main] } })
    };
    let batch = |kind, spec| json!({ "apiVersion": "batch/v1", "kind": kind, "metadata": { "name": "c" }, "spec": spec });
    let job = json!({ "spec": { "template": template(&["echo", "done"]) } });
    cluster.apply(batch("CronJob", json!({ "schedule": "@yearly", "jobTemplate": job })));
    kubectl.says("create job now --from cronjob/c", &["created"]);
    cluster.skerry("wait job/now --for condition=complete --timeout 2m").success();
    cluster.log_with("job/now", "done");

    let failing = batch("Job", json!({ "backoffLimit": 0, "template": template(&["exit", "3"]) }));
    skerry_tests::run(&mut cluster.command("apply --wait -f -"), failing.to_string())
        .failure(&["BackoffLimitExceeded", "exit code 3"]);
    cluster.skerry("wait job/c --for condition=complete --timeout 2m").failure(&["has failed"]);
    cluster.skerry("delete job c --wait=false").success();
    cluster.skerry("wait job/c --for delete").success();
}
