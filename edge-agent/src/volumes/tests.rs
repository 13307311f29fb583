use std::fs;
use std::os::unix::fs::symlink;

use skerry_protocol::pod::{HostPathKind, Mount, Source, Value, Volume};
use tempfile::TempDir;

use super::*;
use crate::data_dir::DataDir;
use crate::fixtures::{facts, pod, spec, uid};

/// A device whose agent allows `allowed/`, and not `outside/`.
struct Device {
    root: TempDir,
    places: Places,
}

const EMPTY: VolumeKind = VolumeKind::EmptyDir { size_limit: Some(64 << 10), in_memory: false };

fn secret() -> Source {
    Source::Secret("s".into())
}

fn all_keys() -> VolumeKind {
    VolumeKind::Projected(vec![Projection::All { source: secret(), optional: false, mode: 0o644 }])
}

impl Device {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        ["allowed", "outside"]
            .iter()
            .for_each(|dir| fs::create_dir(root.path().join(dir)).unwrap());
        let data_dir = DataDir::open(&root.path().join("allowed/agent/data")).unwrap();
        let places = Places::new(&data_dir, &[root.path().join("allowed")]).unwrap();
        Self { root, places }
    }

    fn path(&self, path: &str) -> PathBuf {
        self.root.path().join(path)
    }

    /// Mounts one volume at `/etc/app`, for a pod whose Secret has these keys.
    fn mount(
        &self,
        kind: VolumeKind,
        sub_path: &str,
        keys: &[(&str, &str)],
    ) -> Result<(Volumes, Mounts), String> {
        let mut spec = spec(1);
        spec.volumes = vec![Volume { name: "v".into(), kind }];
        let (volume, path) = ("v".into(), "/etc/app".into());
        spec.containers[0].mounts =
            vec![Mount { volume, path, sub_path: sub_path.into(), read_only: false }];
        let pod = pod(spec, &[(secret(), keys)][..usize::from(!keys.is_empty())]);
        let volumes = Volumes::prepare(&self.places, &pod, &facts()).map_err(|e| e.to_string())?;
        let mounts = volumes.mounts(&pod.spec.containers[0]).map_err(|e| e.to_string())?;
        Ok((volumes, mounts))
    }

    /// Mounts parts of one `emptyDir`: each a `mountPath`, a `subPath` and whether it is read-only.
    fn mount_parts(&self, parts: &[(&str, &str, bool)]) -> Result<Vec<(String, bool)>, String> {
        let mut spec = spec(1);
        spec.volumes = vec![Volume { name: "v".into(), kind: EMPTY }];
        let mount = |&(path, sub_path, read_only): &(&str, &str, bool)| Mount {
            volume: "v".into(),
            path: path.into(),
            sub_path: sub_path.into(),
            read_only,
        };
        spec.containers[0].mounts = parts.iter().map(mount).collect();
        let pod = pod(spec, &[]);
        let volumes = Volumes::prepare(&self.places, &pod, &facts()).unwrap();
        let mounts = volumes.mounts(&pod.spec.containers[0]).map_err(|e| e.to_string())?;
        Ok(mounts.list.into_iter().map(|mount| (mount.guest_path, mount.read_only)).collect())
    }

    fn dir(&self, kind: VolumeKind, sub_path: &str, keys: &[(&str, &str)]) -> PathBuf {
        self.mount(kind, sub_path, keys).unwrap().1.list[0].host_path.canonicalize().unwrap()
    }

    fn refusal(&self, kind: VolumeKind, sub_path: &str) -> String {
        self.mount(kind, sub_path, &[]).err().unwrap()
    }
}

#[test]
fn a_projected_volume_is_private_and_changes_only_when_it_must() {
    let device = Device::new();
    assert!(device.refusal(all_keys(), "").contains(r#"secret "s" not found"#));
    let dir = device.dir(all_keys(), "", &[("a", "1"), ("b", "1")]);
    let generation = || fs::read_link(dir.join("..data")).unwrap();
    let first = generation();
    let mode = |path: PathBuf| fs::metadata(path).unwrap().mode() & 0o777;
    assert_eq!([dir.join("a"), dir.join("..data"), dir.clone()].map(mode), [0o600, 0o700, 0o700]);

    device.dir(all_keys(), "", &[("a", "1"), ("b", "1")]);
    assert_eq!(generation(), first);
    device.dir(all_keys(), "", &[("a", "2"), ("c", "2")]);
    assert_eq!(["a", "c"].map(|key| fs::read_to_string(dir.join(key)).unwrap()), ["2", "2"]);
    assert!(!dir.join("b").is_symlink() && !dir.join(first).exists());

    fs::write(dir.join("a"), "").unwrap();
    device.dir(all_keys(), "", &[("a", "2"), ("c", "2")]);
    assert_eq!(fs::read_to_string(dir.join("a")).unwrap(), "2", "a torn file is mended");
}

#[test]
fn a_single_file_is_shown_in_its_parent() {
    let device = Device::new();
    let (_, mounts) = device.mount(all_keys(), "a", &[("a", "1"), ("b", "2")]).unwrap();
    let [mount] = &mounts.list[..] else { panic!("not one mount") };
    assert_eq!((mount.guest_path.as_str(), mount.read_only), ("/etc", true));
    assert_eq!(fs::read_to_string(mount.host_path.join("app")).unwrap(), "1");

    let path = device.path("allowed/file").to_string_lossy().into_owned();
    let view = device.dir(VolumeKind::HostPath { path, kind: HostPathKind::FileOrCreate }, "", &[]);
    fs::write(view.join("app"), "written").unwrap();
    assert_eq!(fs::read_to_string(device.path("allowed/file")).unwrap(), "written");
}

#[test]
fn no_path_leads_out_of_a_volume() {
    let device = Device::new();
    for path in ["../a", "/a", "..data", "a/../../b", ""] {
        let file = Projection::File { path: path.into(), value: Value::PodName, mode: 0 };
        assert!(
            device.refusal(VolumeKind::Projected(vec![file]), "").contains("not a path inside")
        );
    }
    let dir = device.dir(EMPTY, "", &[]);
    symlink(device.path("outside"), dir.join("link")).unwrap();
    assert!(device.refusal(EMPTY, "link/x").contains("symbolic link"));
    assert!(device.refusal(EMPTY, "../x").contains("`..`"));

    let (_, mounts) = device.mount(EMPTY, "sub", &[]).unwrap();
    fs::rename(dir.join("sub"), dir.join("moved")).unwrap();
    fs::rename(dir.join("link"), dir.join("sub")).unwrap();
    assert_eq!(mounts.list[0].host_path.canonicalize().unwrap(), dir.join("moved"));
}

#[test]
fn a_host_path_must_be_beneath_an_allowed_one() {
    let device = Device::new();
    symlink(device.path("outside"), device.path("allowed/out")).unwrap();
    symlink(device.path("outside/new"), device.path("allowed/dangling")).unwrap();
    symlink(device.path("allowed"), device.path("outside/in")).unwrap();
    let host = |path: &str, kind| VolumeKind::HostPath {
        path: device.path(path).to_string_lossy().into(),
        kind,
    };
    for (path, why) in [
        ("outside", "not beneath"),
        ("allowed-too", "not beneath"),
        ("allowed/../outside", "not beneath"),
        ("allowed/out/new", "not beneath"),
        ("allowed/dangling", "symbolic link"),
        ("allowed/none/../../outside/new", "`..`"),
        ("allowed/agent", "data directory"),
        ("allowed/agent/data/images-v1", "data directory"),
    ] {
        let refusal = device.refusal(host(path, HostPathKind::DirectoryOrCreate), "");
        assert!(refusal.contains(why), "{path}: {refusal}");
    }
    assert!(!device.path("outside/new").exists());
    assert!(
        device.refusal(host("allowed/a", HostPathKind::Directory), "").contains("No such file")
    );
    let made = device.dir(host("outside/in/a/b", HostPathKind::DirectoryOrCreate), "", &[]);
    assert_eq!(made, device.path("allowed/a/b").canonicalize().unwrap());
    assert!(device.refusal(host("allowed/a", HostPathKind::File), "").contains("not a file"));
}

#[test]
fn an_empty_dir_is_measured_and_lasts_as_long_as_its_pod() {
    let device = Device::new();
    let file = device.dir(EMPTY, "deep/er", &[]).join("file");
    assert_eq!(device.mount(EMPTY, "", &[]).unwrap().0.excess(), None);
    fs::write(&file, Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(100_000)))
        .unwrap();
    assert!(device.mount(EMPTY, "", &[]).unwrap().0.excess().unwrap().contains("65536 bytes"));
    device.places.sweep(&[uid(1)].into());
    assert!(file.exists());
    device.places.sweep(&[uid(2)].into());
    assert!(!device.places.pod_dir(uid(1)).exists());
}

#[test]
fn a_mount_path_is_normalised() {
    let device = Device::new();
    fs::write(device.dir(EMPTY, "", &[]).join("file"), "").unwrap();
    for (path, sub_path, shown_at) in [
        ("/a/b/", "", "/a/b"),
        ("//a//b", "", "/a/b"),
        ("/a/./b/.", "", "/a/b"),
        ("/", "", "/"),
        ("/a//b/./c/", "file", "/a/b"),
    ] {
        let mounts = device.mount_parts(&[(path, sub_path, false)]).unwrap();
        assert_eq!(mounts, [(shown_at.to_owned(), false)], "{path}");
    }
}

#[test]
fn a_read_only_file_cannot_be_beside_a_writable_one() {
    let device = Device::new();
    fs::write(device.dir(EMPTY, "", &[]).join("file"), "").unwrap();
    let beside = |path, read_only| {
        device.mount_parts(&[("/etc/a", "file", true), (path, "file", read_only)])
    };
    let refusal = beside("/etc/b", false).unwrap_err();
    assert!(refusal.contains(r#"read-only file "/etc/a""#), "{refusal}");
    assert!(refusal.contains(r#"writable file "/etc/b""#), "{refusal}");
    assert_eq!(beside("/etc/b", true).unwrap(), [("/etc".to_owned(), true)]);
    let apart = [("/etc".to_owned(), true), ("/var".to_owned(), false)];
    assert_eq!(beside("/var/b", false).unwrap(), apart);
}

#[test]
fn a_pod_that_has_ended_keeps_only_its_logs() {
    let device = Device::new();
    let in_memory = device.dir(VolumeKind::EmptyDir { size_limit: None, in_memory: true }, "", &[]);
    device.dir(all_keys(), "a", &[("a", "1")]);
    let dir = device.places.pod_dir(uid(1));
    fs::write(dir.join("main.tail"), "").unwrap();
    device.places.clear(uid(1));
    let left: Vec<_> = crate::data_dir::entries(&dir).map(|(name, _)| name).collect();
    assert_eq!(left, ["main.tail"]);
    assert!(!in_memory.exists());
    device.places.sweep(&[].into());
}

#[test]
fn a_persistent_volume_goes_only_when_it_is_erased_and_is_never_made_again() {
    let device = Device::new();
    let (places, persistent) = (&device.places, &device.places.persistent);
    let lost = |handle| persistent.open(handle, false).unwrap_err().to_string();
    assert!(lost("a").contains("its data is lost"));
    for handle in ["a", "b", "../../../outside"] {
        let dir = persistent.open(handle, true).unwrap();
        fs::write(dir.pinned_path().join("note"), handle).unwrap();
    }
    places.clear(uid(1));
    places.sweep(&Default::default());
    persistent.finish_erasing();
    assert_eq!(persistent.handles().len(), 3);

    for handle in ["a", "a", "../../../outside", "..", "", "never-made"] {
        persistent.erase(handle).unwrap();
    }
    assert!(lost("a").contains("its data is lost"));
    assert_eq!(persistent.handles(), ["b"]);
    let kept = persistent.open("b", false).unwrap();
    assert_eq!(fs::read_to_string(kept.pinned_path().join("note")).unwrap(), "b");
    assert_eq!(device.path("outside").read_dir().unwrap().count(), 0);

    let [one, other] = [1, 2].map(|bytes| places.capacity(&kept, bytes).unwrap());
    assert!(Arc::ptr_eq(&one, &other));
}
