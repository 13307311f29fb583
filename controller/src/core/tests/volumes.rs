//! Claims and volumes.

use skerry_protocol::pod::{Backing, Home, PodSpec, Source};
use skerry_protocol::status::NodeStatus;
use skerry_protocol::{Digest, capability, encode};

use super::*;

const CLAIM: Kind = Kind::PersistentVolumeClaim;
const VOLUME: Kind = Kind::PersistentVolume;

/// A new connection of a device that keeps volumes, with a disk of 10 GiB.
pub(super) fn join(bench: &mut Bench, name: &str) {
    bench.connect(name);
    let peer = bench.peer(name);
    let device = bench.device(name);
    let Up::Hello(mut hello) = Bench::hello(Some(device), device.run) else { panic!() };
    hello.capabilities.extend([capability::VOLUMES.into(), capability::HOST_PATH.into()]);
    device.peer = peer.clone();
    let mut status = device.status();
    status.vitals.disk = Some((9 << 30, 10 << 30));
    for message in [Up::Hello(hello), Up::Status(status)] {
        bench.core.receive(Input::Message(peer.clone(), message));
    }
    bench.run();
}

pub(super) fn fleet(names: &[&str]) -> Bench {
    let mut bench = Bench::with_nodes(&[]);
    names.iter().for_each(|name| join(&mut bench, name));
    bench
}

fn claim(name: &str, size: &str, more: &str) -> String {
    format!(
        "---\n{{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {{name: {name}}}, \
         spec: {{accessModes: [ReadWriteOnce], resources: {{requests: {{storage: {size}}}}}, {more}}}}}\n"
    )
}

fn user(name: &str, claim: &str, more: &str) -> String {
    format!(
        "---\n{{apiVersion: v1, kind: Pod, metadata: {{name: {name}}}, spec: {{containers: [{{name: main, \
         image: 'app:v1'}}], volumes: [{{name: v, persistentVolumeClaim: {{claimName: {claim}}}}}], {more}}}}}\n"
    )
}

fn class(name: &str, more: &str) -> String {
    format!(
        "---\n{{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {{name: {name}}}, {more}}}\n"
    )
}

fn on_host(name: &str, size: &str, class: &str, node: &str) -> String {
    format!(
        "---\n{{apiVersion: v1, kind: PersistentVolume, metadata: {{name: {name}}}, spec: {{local: {{path: /srv}}, \
         accessModes: [ReadWriteOnce], capacity: {{storage: {size}}}, storageClassName: '{class}', nodeAffinity: \
         {{required: {{nodeSelectorTerms: [{{matchExpressions: [{{key: kubernetes.io/hostname, operator: In, \
         values: [{node}]}}]}}]}}}}}}}}\n"
    )
}

fn phases(bench: &mut Bench, kind: Kind) -> Vec<String> {
    bench.list(kind).iter().map(|it| it["status"]["phase"].text().to_owned()).collect()
}

fn volume_of(bench: &mut Bench, claim: &str) -> String {
    bench.get(CLAIM, claim)["spec"]["volumeName"].text().to_owned()
}

/// The pod's node, or why it has none.
fn whereabouts(bench: &mut Bench, pod: &str) -> String {
    let pod = bench.get(Kind::Pod, pod);
    let scheduled = pod["status"].condition("PodScheduled");
    if scheduled["status"] == "True" { &pod["spec"]["nodeName"] } else { &scheduled["message"] }
        .text()
        .into()
}

#[track_caller]
fn waits(bench: &mut Bench, pod: &str, why: &str) {
    assert!(whereabouts(bench, pod).contains(why), "{}", whereabouts(bench, pod));
}

#[track_caller]
pub(super) fn has_event(bench: &mut Bench, reason: &str, text: &str) {
    let told = bench.told(reason);
    assert!(told.iter().any(|message| message.contains(text)), "{told:?}");
}

fn is_told(bench: &mut Bench, node: &str, handle: &str, is_new: bool, capacity_bytes: u64) -> bool {
    let backing = Backing { home: Home::Managed { handle: handle.into(), is_new }, capacity_bytes };
    let source = (Source::Claim("data".into()), Digest::of(&encode(&backing.to_data())));
    bench
        .device(node)
        .assignment
        .iter()
        .flat_map(|it| &it.pods)
        .any(|pod| pod.sources.contains(&source))
}

fn is_told_to_erase(bench: &mut Bench, node: &str, handle: &str) -> bool {
    let order = Digest::of(&encode(&PodSpec::erasing(handle)));
    bench.device(node).assignment.iter().flat_map(|it| &it.pods).any(|pod| pod.spec == order)
}

/// The node says that all which it was given has succeeded.
fn succeed(bench: &mut Bench, node: &str) {
    let mut status: NodeStatus = bench.device(node).status();
    status.pods.iter_mut().for_each(|pod| pod.phase = skerry_protocol::status::Phase::Succeeded);
    let peer = bench.device(node).peer.clone();
    bench.core.receive(Input::Message(peer, Up::Status(status)));
    bench.run();
}

/// A claim `data` that a pod has used on the node `a`. Returns its volume.
fn used(bench: &mut Bench, more: &str) -> String {
    bench.apply(&(claim("data", "1Gi", more) + &user("first", "data", "nodeName: a")));
    bench.delete(Kind::Pod, "first");
    volume_of(bench, "data")
}

#[test]
fn the_default_class_makes_a_volume_where_the_first_pod_goes_and_later_pods_follow() {
    let mut bench = fleet(&["a", "b"]);
    bench.apply(&claim("data", "1Gi", ""));
    assert_eq!(phases(&mut bench, CLAIM), ["Pending"]);
    has_event(&mut bench, "WaitForFirstConsumer", "");

    bench.device("b").deaf = true;
    bench.apply(&user("first", "data", "nodeSelector: {kubernetes.io/hostname: b}"));
    let volume = volume_of(&mut bench, "data");
    assert_eq!([phases(&mut bench, CLAIM), phases(&mut bench, VOLUME)], [["Bound"]; 2]);
    let stored = bench.get(VOLUME, &volume);
    assert!(stored.annotation("local.skerry.dev/unused").is_some());
    assert!(skerry_objects::admit(VOLUME, stored, None).unwrap().warnings.is_empty());
    bench.device("b").deaf = false;
    bench.wait(5);
    assert!(is_told(&mut bench, "b", &volume, false, 1 << 30));

    bench.apply(&(user("second", "data", "") + &user("astray", "data", "nodeName: a")));
    assert_eq!(whereabouts(&mut bench, "second"), "b");
    waits(&mut bench, "astray", "ReadWriteOnce");

    let commits = bench.commits;
    let mut bench = bench.restart();
    bench.wait(30);
    assert_eq!(bench.commits, commits, "a restart finds nothing to write");
}

#[test]
fn data_is_erased_only_after_the_last_pod_and_the_order_waits_for_its_device() {
    let mut bench = fleet(&["a"]);
    bench.apply(&(claim("data", "1Gi", "") + &user("first", "data", "")));
    let volume = volume_of(&mut bench, "data");
    bench.delete(CLAIM, "data");
    bench.delete(VOLUME, &volume);
    bench.apply(&user("late", "data", ""));
    waits(&mut bench, "late", "is being deleted");
    assert!(bench.get(VOLUME, &volume).annotation("local.skerry.dev/erase").is_some());
    assert!(is_told(&mut bench, "a", &volume, false, 1 << 30));

    bench.unplug("a");
    let force =
        Bench::request(Method::Delete, Kind::Pod, "first").with_param("gracePeriodSeconds", 0);
    assert_eq!(bench.call(force).0, 200);
    assert_eq!(
        (phases(&mut bench, CLAIM), phases(&mut bench, VOLUME)),
        (vec![], vec!["Released".into()])
    );

    let mut bench = bench.restart();
    bench.connect("a");
    assert_eq!(bench.spread(), [0], "an agent that could not read the order is not sent it");
    join(&mut bench, "a");
    assert!(is_told_to_erase(&mut bench, "a", &volume));
    assert_eq!(phases(&mut bench, VOLUME), ["Released"]);
    succeed(&mut bench, "a");
    assert_eq!((bench.list(VOLUME), bench.spread()), (vec![], vec![0]));
}

#[test]
fn a_retained_volume_is_bound_again_and_a_change_of_policy_calls_an_order_off() {
    let mut bench = fleet(&["a"]);
    bench.apply(&class("keep", "provisioner: local.skerry.dev, reclaimPolicy: Retain"));
    bench.apply(&claim("data", "1Gi", "storageClassName: keep"));
    assert_eq!(phases(&mut bench, CLAIM), ["Bound"], "it binds at once, and gets its node later");
    let volume = used(&mut bench, "storageClassName: keep");
    bench.delete(CLAIM, "data");
    assert_eq!((phases(&mut bench, VOLUME), bench.spread()), (vec!["Released".into()], vec![0]));
    for (policy, erases) in [("Delete", true), ("Retain", false)] {
        bench.patch(
            VOLUME,
            &volume,
            json!({ "spec": { "persistentVolumeReclaimPolicy": policy } }),
        );
        assert_eq!(is_told_to_erase(&mut bench, "a", &volume), erases);
    }

    let named = format!("storageClassName: keep, volumeName: {volume}");
    bench.apply(&(claim("data", "1Gi", &named) + &user("next", "data", "")));
    waits(&mut bench, "next", "bound to a different claim");
    bench.patch(VOLUME, &volume, json!({ "spec": { "claimRef": null } }));
    assert!(is_told(&mut bench, "a", &volume, false, 1 << 30));
}

#[test]
fn an_order_from_before_a_restore_waits_to_be_confirmed() {
    let mut bench = fleet(&["a"]);
    let volume = used(&mut bench, "");
    let mut copy = bench.get(VOLUME, &volume);
    bench.unplug("a");
    bench.delete(CLAIM, "data");
    let order = |epoch: Value| json!({ "metadata": { "annotations": { "local.skerry.dev/erase": epoch } } });
    bench.patch(
        VOLUME,
        &volume,
        order((bench.core.state.store.version().epoch + 1).to_string().into()),
    );
    // The same holds for a volume that was saved as a manifest, and is applied without its claim.
    copy["metadata"] = json!({ "name": "copy" });
    copy["spec"]["csi"]["volumeHandle"] = "other".into();
    bench.apply(&copy.to_string());
    join(&mut bench, "a");
    assert_eq!((phases(&mut bench, VOLUME), bench.spread()), (vec!["Failed".into(); 2], vec![0]));

    bench.patch(VOLUME, &volume, order(Value::Null));
    assert!(is_told_to_erase(&mut bench, "a", &volume) && bench.spread() == [1]);
}

#[test]
fn the_volumes_of_a_deleted_node_are_lost_and_are_made_nowhere_else() {
    let mut bench = fleet(&["a", "b"]);
    let volume = used(&mut bench, "");
    bench.delete(Kind::Node, "a");
    bench.apply(&user("next", "data", ""));
    assert_eq!([phases(&mut bench, CLAIM), phases(&mut bench, VOLUME)], [["Lost"], ["Failed"]]);
    waits(&mut bench, "next", "its data is lost with the node a");
    has_event(&mut bench, "ClaimLost", "node a");

    join(&mut bench, "a");
    assert!(is_told(&mut bench, "a", &volume, false, 1 << 30), "only the device can tell");
    bench.unplug("a");
    bench.delete(Kind::Node, "a");
    bench.delete(CLAIM, "data");
    assert_eq!((bench.list(CLAIM), bench.list(VOLUME)), (vec![], vec![]));
}

#[test]
fn a_disk_is_promised_once_and_a_claim_grows_into_what_is_left() {
    let mut bench = fleet(&["a"]);
    bench.connect("old");
    bench.apply(&(claim("data", "6Gi", "") + &user("first", "data", "")));
    bench.apply(&(claim("more", "6Gi", "") + &user("second", "more", "")));
    waits(&mut bench, "second", "1 node(s) did not have enough free storage");
    waits(&mut bench, "second", "too old for persistent volumes");

    let volume = volume_of(&mut bench, "data");
    bench.apply(&claim("data", "11Gi", ""));
    let conditions = |bench: &mut Bench| bench.get(CLAIM, "data")["status"]["conditions"].clone();
    assert_eq!(conditions(&mut bench)[0]["type"], "ControllerResizeError");
    assert!(is_told(&mut bench, "a", &volume, false, 6 << 30));
    bench.apply(&claim("data", "8Gi", ""));
    assert!(is_told(&mut bench, "a", &volume, false, 8 << 30) && conditions(&mut bench).is_null());
    assert_eq!(bench.get(CLAIM, "data")["status"]["capacity"]["storage"], "8Gi");
    bench.patch(Kind::StorageClass, "standard", json!({ "allowVolumeExpansion": false }));
    let (code, body) = bench.call(Bench::apply_request(&claim("data", "9Gi", "")));
    assert!(code >= 400 && body.to_string().contains("allowVolumeExpansion"), "{body}");

    bench.delete(Kind::Pod, "first");
    bench.delete(CLAIM, "data");
    waits(&mut bench, "second", "free storage");
    succeed(&mut bench, "a");
    assert_eq!(whereabouts(&mut bench, "second"), "a");
}

#[test]
fn static_volumes_go_smallest_first_to_one_claim_each_and_are_never_erased() {
    let mut bench = fleet(&["a", "b"]);
    bench.apply(&claim("plain", "2Gi", "storageClassName: ''"));
    has_event(&mut bench, "FailedBinding", "no persistent volumes available");
    let sizes = [("large", "9Gi"), ("medium", "3Gi"), ("small", "1Gi")];
    bench.apply(&sizes.map(|(name, size)| on_host(name, size, "", "b")).concat());
    bench.apply(&user("reader", "plain", ""));
    assert_eq!(
        [volume_of(&mut bench, "plain"), whereabouts(&mut bench, "reader")],
        ["medium", "b"]
    );

    let late = "provisioner: kubernetes.io/no-provisioner, volumeBindingMode: WaitForFirstConsumer";
    bench.apply(
        &(class("usb", late)
            + &on_host("usb-a", "1Gi", "usb", "a")
            + &on_host("usb-b", "1Gi", "usb", "b")),
    );
    for (name, more) in [("one", "nodeName: b"), ("two", "nodeName: b"), ("three", "")] {
        bench.apply(&(claim(name, "1Gi", "storageClassName: usb") + &user(name, name, more)));
    }
    assert_eq!(["one", "two", "three"].map(|it| volume_of(&mut bench, it)), ["usb-b", "", "usb-a"]);

    bench.patch(VOLUME, "medium", json!({ "spec": { "persistentVolumeReclaimPolicy": "Delete" } }));
    bench.delete(Kind::Pod, "reader");
    bench.delete(CLAIM, "plain");
    has_event(&mut bench, "VolumeFailedDelete", "never erases a directory of the host");
    assert_eq!(bench.spread(), [1, 1]);
}

#[test]
fn a_claim_that_cannot_be_met_says_why() {
    let mut bench = fleet(&["a"]);
    bench.apply(&class("cloud", "provisioner: ebs.csi.aws.com"));
    let many = claim("many", "1Gi", "").replace("ReadWriteOnce", "ReadWriteMany");
    let alone = claim("alone", "1Gi", "").replace("ReadWriteOnce", "ReadWriteOncePod");
    for (name, manifest, why) in [
        ("absent", claim("other", "1Gi", ""), "\"absent\" not found"),
        ("typo", claim("typo", "1Gi", "storageClassName: fast"), "\"fast\" not found"),
        ("cloud", claim("cloud", "1Gi", "storageClassName: cloud"), "ebs.csi.aws.com"),
        ("many", many, "offers only ReadWriteOnce"),
        ("alone", alone + &user("holder", "alone", ""), "the pod holder has it"),
    ] {
        bench.apply(&manifest);
        bench.apply(&user(name, name, ""));
        waits(&mut bench, name, why);
    }
    bench.delete(Kind::Pod, "holder");
    assert_eq!(whereabouts(&mut bench, "alone"), "a");

    bench.delete(Kind::StorageClass, "standard");
    let mut bench = bench.restart();
    assert_eq!(names(&bench.list(Kind::StorageClass)), ["cloud"]);
}
