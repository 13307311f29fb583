//! StatefulSets.

use skerry_protocol::site::ServiceAddress;

use super::volumes::{fleet, has_event, join};
use super::*;

const SET: Kind = Kind::StatefulSet;
const CLAIMS: &str = "volumeClaimTemplates: [{metadata: {name: data}, \
    spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]";

fn set(replicas: u32, tag: &str, more: &str) -> String {
    deployment(replicas, &format!("image: 'app:{tag}'")).replace("Deployment", "StatefulSet")
        + &format!("  serviceName: web\n  {more}\n")
}

/// The tags of the pods' images, in the order of their names.
fn tags(bench: &mut Bench) -> Vec<String> {
    let tag = |pod: &Value| pod["spec"]["containers"][0]["image"].text().replace("app:", "");
    bench.list(Kind::Pod).iter().map(tag).collect()
}

fn uids(bench: &mut Bench, kind: Kind) -> Vec<Value> {
    bench.list(kind).iter().map(|it| it["metadata"]["uid"].clone()).collect()
}

fn counts(bench: &mut Bench) -> [u32; 4] {
    let status = &bench.get(SET, "web")["status"];
    ["replicas", "availableReplicas", "currentReplicas", "updatedReplicas"]
        .map(|it| status[it].count())
}

fn node_of(bench: &mut Bench, pod: &str) -> String {
    bench.get(Kind::Pod, pod)["spec"]["nodeName"].text().to_owned()
}

#[test]
fn pods_come_in_order_and_return_to_their_names_and_volumes() {
    let mut bench = fleet(&["a", "b"]);
    bench.apply(&set(
        3,
        "v1",
        &format!("minReadySeconds: 10\n  ordinals: {{start: 5}}\n  {CLAIMS}"),
    ));
    bench.wait(9);
    assert_eq!(
        (names(&bench.list(Kind::Pod)), counts(&mut bench)),
        (vec!["web-5".into()], [1, 0, 1, 1])
    );
    bench.wait(21);
    assert_eq!(counts(&mut bench), [3; 4]);
    let claims = uids(&mut bench, Kind::PersistentVolumeClaim);
    let before = bench.get(Kind::Pod, "web-6");
    let spec = &before["spec"];
    assert_eq!([&spec["hostname"], &spec["subdomain"]], ["web-6", "web"]);
    assert_eq!(spec["volumes"][0]["persistentVolumeClaim"]["claimName"], "data-web-6");
    assert_eq!(before["metadata"]["labels"]["apps.kubernetes.io/pod-index"], "6");

    bench.delete(Kind::Pod, "web-6");
    let after = bench.get(Kind::Pod, "web-6");
    assert!(after["spec"] == *spec && after["metadata"]["uid"] != before["metadata"]["uid"]);

    let pods = uids(&mut bench, Kind::Pod);
    bench
        .call(Bench::request(Method::Delete, SET, "web").with_param("propagationPolicy", "Orphan"));
    bench.apply(&set(3, "v1", &format!("ordinals: {{start: 5}}\n  {CLAIMS}")));
    assert_eq!(
        (uids(&mut bench, Kind::Pod), counts(&mut bench)),
        (pods, [3; 4]),
        "they are adopted"
    );
    bench.delete(SET, "web");
    assert_eq!(
        (bench.spread(), uids(&mut bench, Kind::PersistentVolumeClaim)),
        (vec![0, 0], claims)
    );
}

#[test]
fn a_rollout_stops_at_its_partition_and_keeps_a_bounded_history() {
    let mut bench = fleet(&["a"]);
    let from = |partition: u32| {
        format!(
            "revisionHistoryLimit: 0\n  updateStrategy: {{rollingUpdate: {{partition: {partition}}}}}"
        )
    };
    bench.apply(&set(3, "v1", &from(0)));
    bench.apply(&set(3, "v2", &from(2)));
    bench.delete(Kind::Pod, "web-0");
    assert_eq!(tags(&mut bench), ["v1", "v1", "v2"]);
    assert_eq!((counts(&mut bench), bench.list(Kind::ControllerRevision).len()), ([3, 3, 2, 1], 2));

    bench.apply(&set(3, "v2", &from(0)));
    assert_eq!((pinned(&mut bench), counts(&mut bench)), (vec![digest("v2"); 3], [3; 4]));
    let status = bench.get(SET, "web")["status"].take();
    assert_eq!(names(&bench.list(Kind::ControllerRevision)), [status["currentRevision"].text()]);

    bench.apply(&set(3, "v1", "updateStrategy: {type: OnDelete}"));
    bench.delete(Kind::Pod, "web-1");
    assert_eq!(tags(&mut bench), ["v2", "v1", "v2"]);
}

#[test]
fn no_pod_stops_until_its_device_has_the_next_images() {
    let mut bench = fleet(&["a"]);
    bench.apply(&set(2, "v1", CLAIMS));
    let pods = uids(&mut bench, Kind::Pod);
    bench.apply(&set(2, "typo", CLAIMS));
    bench.wait(60);
    assert_eq!(names(&bench.list(Kind::Pod)), ["web-0", "web-1", "web-1-next"]);
    let stalled = bench.get(SET, "web")["status"].condition("Progressing").clone();
    assert!(stalled["message"].text().contains("has not been pushed"), "{stalled}");
    has_event(&mut bench, "RolloutStalled", "web-1 keeps running");

    bench.apply(&set(2, "v1", CLAIMS));
    assert_eq!((uids(&mut bench, Kind::Pod), counts(&mut bench)), (pods.clone(), [2; 4]));
    assert!(bench.get(SET, "web")["status"]["conditions"].is_null());

    bench.device("a").slow = true;
    bench.apply(&set(2, "v2", CLAIMS));
    assert_eq!((&uids(&mut bench, Kind::Pod)[..2], bench.spread()), (&pods[..], vec![3]));
    bench.device("a").slow = false;
    join(&mut bench, "a");
    assert_eq!(tags(&mut bench), ["v2", "v2"]);
}

#[test]
fn a_pod_on_a_silent_node_is_neither_copied_nor_waited_for() {
    let mut bench = fleet(&["a", "b", "c"]);
    bench.apply(&set(3, "v1", CLAIMS));
    let (far, pod) = (node_of(&mut bench, "web-1"), uids(&mut bench, Kind::Pod).remove(1));
    bench.unplug(&far);
    bench.wait(700);
    bench.apply(&set(3, "v2", CLAIMS));
    assert_eq!(tags(&mut bench), ["v2", "v1", "v2"]);
    assert_eq!(uids(&mut bench, Kind::Pod)[1], pod);
    join(&mut bench, &far);
    assert_eq!(
        (tags(&mut bench), node_of(&mut bench, "web-1")),
        (vec!["v2".to_owned(); 3], far.clone())
    );

    bench.unplug(&far);
    bench.delete(Kind::Node, &far);
    assert_eq!(node_of(&mut bench, "web-1"), "", "its data is lost, and that is not hidden");
    bench.delete(Kind::PersistentVolumeClaim, "data-web-1");
    assert_eq!(counts(&mut bench), [3; 4]);
}

#[test]
fn claims_follow_the_retention_policy() {
    let mut bench = fleet(&["a"]);
    let mut apply = |replicas, scaled: &str, deleted: &str| {
        let policy = format!("{{whenScaled: {scaled}, whenDeleted: {deleted}}}");
        bench.apply(&set(
            replicas,
            "v1",
            &format!("persistentVolumeClaimRetentionPolicy: {policy}\n  {CLAIMS}"),
        ));
        let before = uids(&mut bench, Kind::PersistentVolumeClaim);
        bench.delete(Kind::Pod, "web-0");
        assert_eq!(uids(&mut bench, Kind::PersistentVolumeClaim), before);
        before.len()
    };
    assert_eq!(apply(4, "Delete", "Delete"), 4);
    assert_eq!(apply(3, "Delete", "Delete"), 3);
    assert_eq!(apply(2, "Retain", "Delete"), 3);
    assert_eq!(apply(2, "Retain", "Retain"), 3);
    assert_eq!(apply(2, "Retain", "Delete"), 3);
    bench.delete(SET, "web");
    assert_eq!(names(&bench.list(Kind::PersistentVolumeClaim)), ["data-web-2"]);
}

#[test]
fn every_site_is_told_every_name() {
    let mut bench = fleet(&["a", "b"]);
    let zone = json!({ "metadata": { "labels": { "topology.kubernetes.io/zone": "far" } } });
    bench.patch(Kind::Node, "b", zone);
    let service = "---\n{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {clusterIP: None, selector: {app: web}}}";
    bench.apply(&(set(6, "v1", "podManagementPolicy: Parallel") + service));
    assert_eq!(bench.spread(), [3, 3]);
    for node in ["a", "b"] {
        let plan = &bench.device(node).site.as_ref().unwrap().plan;
        let ServiceAddress::Headless(members) = &plan.services[0].address else { panic!() };
        assert_eq!(members.iter().filter(|member| member.hostname.is_some()).count(), 6);
    }
}
