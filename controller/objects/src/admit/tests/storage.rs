use super::*;

fn claim(spec: &str) -> Value {
    let base = yaml("{accessModes: [ReadWriteOnce], resources: {requests: {storage: 2Mi}}}");
    object(Kind::PersistentVolumeClaim, &format!("spec: {}", with(base, spec)))
}

fn volume(spec: &str) -> Value {
    let base =
        yaml("{accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, hostPath: {path: /srv}}");
    object(Kind::PersistentVolume, &format!("spec: {}", with(base, spec)))
}

#[test]
fn invalid_volumes_and_claims_are_refused() {
    assert_eq!(stored(claim("storageClassName: ''"))["spec"]["storageClassName"], "");
    stored(volume("hostPath: null, csi: {driver: local.skerry.dev, volumeHandle: a}"));
    assert_refused([
        (claim("accessModes: null"), "accessModes", "at least 1"),
        (claim("accessModes: [ReadWriteOncePod, ReadOnlyMany]"), "accessModes", "other access"),
        (claim("resources: {requests: {storage: 0}}"), "[storage]", "greater than zero"),
        (claim("volumeMode: Block"), "volumeMode", "directory"),
        (claim("dataSource: {kind: A, name: b}"), "dataSource", "starts empty"),
        (volume("hostPath: null"), "spec", "hostPath or local"),
        (volume("hostPath: null, local: {path: /srv}"), "nodeAffinity", "which node"),
        (volume("hostPath: null, csi: {driver: a, volumeHandle: a}"), "driver", "no CSI"),
        (volume("nfs: {server: a, path: /}"), "nfs", "does not support"),
        (volume("persistentVolumeReclaimPolicy: Recycle"), "Policy", "Retain, Delete"),
        (object(Kind::StorageClass, ""), "provisioner", "Required"),
    ]);
}

#[test]
fn a_claim_is_bound_once_and_grows_only_after_that() {
    let size = |size| format!("spec: {{resources: {{requests: {{storage: {size}}}}}}}");
    admitted(claim("volumeName: a, storageClassName: b"), Some(&stored(claim(""))));
    let bound =
        stored(with(claim("volumeName: a"), "status: {phase: Bound, capacity: {storage: 2Mi}}"));
    admitted(with(bound.clone(), &size("3Mi")), Some(&bound));
    let shrunk = try_admit(with(bound.clone(), &size("1Mi")), Some(&bound));
    assert_one(&shrunk.unwrap_err(), "[storage]", "less than status.capacity");
    assert_fixed([
        (claim(""), &size("3Mi"), "[storage]"),
        (bound, "spec: {volumeName: b}", "volumeName"),
        (claim("storageClassName: ''"), "spec: {storageClassName: a}", "storageClassName"),
        (volume(""), "spec: {hostPath: {path: /other}}", "hostPath"),
        (object(Kind::StorageClass, "provisioner: a"), "reclaimPolicy: Retain", "reclaimPolicy"),
    ]);
}
