use super::*;
use crate::testing::{deployment, object, pod, service, stored, with};

fn line(object: Value, wide: bool) -> String {
    let object = with(object, "metadata: {creationTimestamp: '2030-01-01T00:00:00Z'}");
    let kind = Kind::of(&object).unwrap();
    let row = row(kind, &object, wide, "2030-01-01T00:03:20Z".parse().unwrap());
    assert_eq!(row.len(), columns(kind, wide).len());
    row.join("|")
}

#[test]
fn ages_keep_two_or_three_figures() {
    const DAY: i64 = 86_400;
    let seconds = [
        -5,
        -1,
        119,
        120,
        599,
        600,
        10_799,
        10_860,
        2 * DAY - 1,
        2 * DAY + 3600,
        8 * DAY,
        731 * DAY,
        4000 * DAY,
    ];
    assert_eq!(
        seconds.map(age).join(" "),
        "<invalid> 0s 119s 2m 9m59s 10m 179m 3h1m 47h 2d1h 8d 2y1d 10y"
    );
}

#[test]
fn rows_are_those_of_kubectl() {
    assert_eq!(
        columns(Kind::Deployment, false),
        ["NAME", "READY", "UP-TO-DATE", "AVAILABLE", "AGE"]
    );
    let web = with(deployment("replicas: 3"), "status: {readyReplicas: 2, updatedReplicas: 3}");
    assert_eq!(line(web, true), "web|2/3|3|0|3m20s|main|hello:1|app=web");
    let door = stored(service(
        "type: NodePort, clusterIP: 248.0.0.9, ports: [{port: 80, nodePort: 30080}]",
    ));
    assert_eq!(line(door, true), "web|NodePort|248.0.0.9|<none>|80:30080/TCP|3m20s|app=web");
    let node = "metadata: {labels: {node-role.kubernetes.io/gate: ''}}, spec: {unschedulable: true}, \
                status: {conditions: [{type: Ready, status: Unknown}]}";
    assert_eq!(
        line(object(Kind::Node, node), false),
        "web|NotReady,SchedulingDisabled|gate|3m20s|"
    );
    let restarted = "status: {phase: Running, containerStatuses: [{ready: true, state: {running: {}}, restartCount: 2, \
                     lastState: {terminated: {finishedAt: '2030-01-01T00:03:00Z'}}}]}";
    assert_eq!(line(with(pod("", ""), restarted), false), "web|1/1|Running|2 (20s ago)|3m20s");
    let event = r#"type: Warning, reason: Failed, involvedObject: {kind: Pod, name: p}, message: "a\e[2J\n""#;
    assert_eq!(
        line(object(Kind::Event, event), false),
        r"<unknown>|Warning|Failed|pod/p|a\u{1b}[2J"
    );
    assert_eq!(
        line(object(Kind::Image, "spec: {digest: 'sha256:0123456789abcdef', size: 153000}"), false),
        "web|0123456789ab|149KiB|3m20s"
    );
}

#[test]
fn so_are_those_of_jobs_autoscalers_volumes_and_quotas() {
    let cpu = |side| format!("[{{resource: {{name: cpu, {side}: {{averageUtilization: 80}}}}}}]");
    for (kind, fields, want) in [
        (
            Kind::Job,
            "spec: {parallelism: 2}, status: {succeeded: 1, startTime: '2030-01-01T00:00:05Z', \
             completionTime: '2030-01-01T00:00:35Z', conditions: [{type: Complete, status: 'True'}]}",
            "web|Complete|1/1 of 2|30s|3m20s|||<none>",
        ),
        (
            Kind::CronJob,
            "spec: {schedule: '@daily', jobTemplate: {spec: {template: {spec: {containers: [{name: a, image: b}]}}}}}, \
             status: {active: [{}], lastScheduleTime: '2030-01-01T00:03:00Z'}",
            "web|@daily|<none>|False|1|20s|3m20s|a|b|<none>",
        ),
        (
            Kind::HorizontalPodAutoscaler,
            &format!(
                "spec: {{scaleTargetRef: {{kind: A, name: b}}, minReplicas: 1, maxReplicas: 3, metrics: {}}}, \
                 status: {{currentMetrics: {}}}",
                cpu("target"),
                cpu("current").replace("80", "5")
            ),
            "web|A/b|cpu: 5%/80%|1|3|0|3m20s",
        ),
        (
            Kind::PersistentVolumeClaim,
            "spec: {volumeName: v, storageClassName: c, volumeMode: Filesystem}, \
             status: {phase: Bound, capacity: {storage: 1Gi}, accessModes: [ReadOnlyMany, ReadWriteOnce]}",
            "web|Bound|v|1Gi|RWO,ROX|c|<unset>|3m20s|Filesystem",
        ),
        (
            Kind::ControllerRevision,
            "revision: 2, metadata: {ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: d, controller: true}]}",
            "web|daemonset.apps/d|2|3m20s",
        ),
        (
            Kind::ResourceQuota,
            "status: {hard: {pods: '5', cpu: '1', limits.memory: 1Gi}, used: {pods: '2', limits.memory: 64Mi}}",
            "web|cpu: 0/1, pods: 2/5|limits.memory: 64Mi/1Gi|3m20s",
        ),
    ] {
        assert_eq!(line(object(kind, fields), true), want);
    }
}

#[test]
fn a_pods_status_names_what_matters_most() {
    let done = "{name: a, state: {terminated: {exitCode: 0, reason: Completed}}}";
    let serving = "{ready: true, state: {running: {}}}";
    let looping = "{state: {waiting: {reason: CrashLoopBackOff}}}";
    let ready = "conditions: [{type: Ready, status: 'True'}, {type: Initialized, status: 'True'}]";
    let base = pod("", "initContainers: [{name: a}, {name: b, restartPolicy: Always}]");
    for (status, want) in [
        (String::new(), "Pending"),
        ("phase: Failed, reason: Evicted".into(), "Evicted"),
        (
            format!("initContainerStatuses: [{done}, {{name: b, state: {{running: {{}}}}}}]"),
            "Init:1/2",
        ),
        (format!("initContainerStatuses: [{looping}]"), "Init:CrashLoopBackOff"),
        ("initContainerStatuses: [{state: {terminated: {exitCode: 3}}}]".into(), "Init:ExitCode:3"),
        (
            format!("phase: Running, initContainerStatuses: [{done}, {{name: b, started: true}}]"),
            "Running",
        ),
        (format!("phase: Running, containerStatuses: [{serving}, {looping}]"), "CrashLoopBackOff"),
        ("containerStatuses: [{state: {terminated: {reason: OOMKilled}}}]".into(), "OOMKilled"),
        (format!("phase: Succeeded, containerStatuses: [{done}]"), "Completed"),
        (
            format!("containerStatuses: [{done}, {{state: {{terminated: {{reason: Error}}}}}}]"),
            "Error",
        ),
        (format!("containerStatuses: [{done}, {serving}]"), "NotReady"),
        (format!("{ready}, containerStatuses: [{done}, {serving}]"), "Running"),
        (format!("phase: Unknown, containerStatuses: [{looping}]"), "Unknown"),
    ] {
        assert_eq!(
            pod_status(&with(base.clone(), &format!("status: {{{status}}}"))),
            want,
            "{status}"
        );
    }
    let deleted = with(
        base,
        "metadata: {deletionTimestamp: '2030-01-01T00:00:00Z'}, status: {phase: Unknown}",
    );
    assert_eq!(pod_status(&deleted), "Terminating");
}
