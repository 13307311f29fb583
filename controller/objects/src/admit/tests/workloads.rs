use super::*;

pub(super) fn stateful_set(spec: &str) -> Value {
    let claims = "volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], \
                  resources: {requests: {storage: 1Mi}}}}]";
    with(maker(Kind::StatefulSet, claims), &format!("spec: {{{spec}}}"))
}

pub(super) fn autoscaler(spec: &str) -> Value {
    let base =
        "{maxReplicas: 3, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}";
    object(Kind::HorizontalPodAutoscaler, &format!("spec: {}", with(yaml(base), spec)))
}

fn daemons(rolling: &str) -> Value {
    maker(Kind::DaemonSet, &format!("updateStrategy: {{rollingUpdate: {{{rolling}}}}}"))
}

#[test]
fn a_stateful_set_mounts_the_claims_of_its_templates() {
    let mounts = pod("volumeMounts: [{name: data, mountPath: /data}]", "")["spec"].take();
    let set = admitted(stateful_set(&format!("template: {{spec: {mounts}}}")), None);
    assert_eq!(set.warnings, []);
    let spec = &set.object["spec"];
    assert_eq!(
        spec["updateStrategy"],
        yaml("{type: RollingUpdate, rollingUpdate: {partition: 0}}")
    );
    assert_eq!(spec["volumeClaimTemplates"][0]["spec"]["volumeMode"], "Filesystem");
    serde_json::from_value::<k8s_openapi::api::apps::v1::StatefulSet>(set.object).unwrap();
}

#[test]
fn invalid_workloads_are_refused() {
    let metric = |metric| autoscaler(&format!("metrics: [{metric}]"));
    let target = |target| {
        autoscaler(&format!(
            "metrics: [{{type: Resource, resource: {{name: cpu, target: {target}}}}}]"
        ))
    };
    let budget = |spec| object(Kind::PodDisruptionBudget, &format!("spec: {{{spec}}}"));
    stored(daemons("maxSurge: 10%, maxUnavailable: 0"));
    stored(target("{type: AverageValue, averageValue: 50m}"));
    assert_eq!(stored(budget("selector: {}"))["spec"], json!({ "selector": {} }));
    assert_refused([
        (daemons("maxUnavailable: 0%"), "maxUnavailable", "may not be 0"),
        (daemons("maxSurge: 1"), "maxSurge", "unless `maxUnavailable` is 0"),
        (daemons("maxUnavailable: 101%"), "maxUnavailable", "100%"),
        (maker(Kind::DaemonSet, "replicas: 2"), "replicas", "unknown field"),
        (deployment("template: {spec: {activeDeadlineSeconds: 5}}"), "Seconds", "give a Job"),
        (stateful_set("podManagementPolicy: parallel"), "Policy", "\"Parallel\"?"),
        (stateful_set("updateStrategy: {rollingUpdate: {maxUnavailable: 2}}"), "able", "one pod"),
        (stateful_set("updateStrategy: {type: OnDelete, rollingUpdate: {}}"), "Update", "OnDelete"),
        (object(Kind::ControllerRevision, "revision: 1"), "data", "Required"),
        (autoscaler("minReplicas: 4"), "maxReplicas", "minReplicas"),
        (autoscaler("scaleTargetRef: {apiVersion: null}"), "apiVersion", "apps/v1"),
        (
            autoscaler("behavior: {scaleUp: {policies: [{type: Pods, value: 1}]}}"),
            "Seconds",
            "Required",
        ),
        (metric("{type: External}"), "metrics[0].type", "CPU and memory"),
        (target("{type: Utilization}"), "averageUtilization", "Required"),
        (target("{type: Value}"), "type", "AverageValue"),
        (budget("minAvailable: 1, maxUnavailable: 1"), "spec", "both"),
        (budget("minAvailable: -1"), "minAvailable", "a count"),
    ]);
    assert_fixed([
        (stateful_set(""), "spec: {serviceName: other}", "serviceName"),
        (stateful_set(""), "spec: {volumeClaimTemplates: null}", "volumeClaimTemplates"),
        (object(Kind::ControllerRevision, "data: {a: 1}"), "data: {a: 2}", "data"),
    ]);
}

#[test]
fn a_lease_draws_a_warning_where_it_cannot_do_its_job() {
    let lease = "annotations: {skerry.dev/stop-after-disconnect: 60s}";
    let warnings = |object| {
        admitted(with(object, &format!("spec: {{template: {{metadata: {{{lease}}}}}}}")), None)
            .warnings
    };
    assert_one(&warnings(deployment("")), "strategy.type", "Recreate");
    assert_one(&warnings(daemons("maxSurge: 1, maxUnavailable: 0")), "maxSurge", "side by side");
    assert_one(&warnings(stateful_set("")), "volumeClaimTemplates", "not replaced");
    for kind in [Kind::DaemonSet, Kind::StatefulSet, Kind::Job] {
        assert_eq!(warnings(maker(kind, "")), []);
    }
    let misplaced = maker(Kind::CronJob, &format!("jobTemplate: {{metadata: {{{lease}}}}}"));
    assert_refused([(misplaced, "disconnect]", "spec.jobTemplate.spec.template.metadata")]);
}
