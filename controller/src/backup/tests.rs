use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use skerry_protocol::query::PodSummary;
use skerry_protocol::{Digest, PodUid};

use super::*;
use crate::authority::Authority;
use crate::images::{Blobs, Kept};
use crate::store::{Location, Snapshot, Store};

const IMAGE: &[u8] = b"\0asm and the rest";
const ROW: &str = "secrets/default/db";

/// The parts of a controller that a backup reads.
struct Source {
    dir: tempfile::TempDir,
    store: Store,
    blobs: Blobs,
    keys: Vec<u8>,
}

impl Source {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let keys = Authority::open(&dir.path().join("keys"), true).unwrap().file();
        let location = Location::new(&dir.path().join("store"), &dir.path().join("key"));
        let mut new = location.anew(1, 40).unwrap();
        new.put(ROW.to_owned(), "{}".into()).and_then(|()| new.finish()).unwrap();
        let store = location.open().unwrap();
        let blobs = Blobs::open(&dir.path().join("images")).unwrap();
        blobs.put(Digest::of(IMAGE), &mut &*IMAGE).unwrap();
        Self { dir, store, blobs, keys }
    }

    fn begin(&self) -> (Snapshot, Kept) {
        (self.store.snapshot().unwrap(), self.blobs.keep(|_| true).unwrap())
    }

    fn finish(&self, (snapshot, kept): (Snapshot, Kept)) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        take::write(&mut bytes, self.keys.clone(), snapshot, &kept).map(|()| bytes)
    }

    fn backup(&self) -> Vec<u8> {
        self.finish(self.begin()).unwrap()
    }

    fn target(&self) -> PathBuf {
        self.dir.path().join("restored")
    }

    fn restore(&self, backup: &[u8]) -> Result<Restored, RestoreError> {
        let path = self.dir.path().join("backup");
        fs::write(&path, backup).unwrap();
        restore(File::open(path).unwrap(), crate::Place::at(&self.target()))
    }

    fn restored_store(&self) -> Store {
        let [store, key] = ["store.redb", "secrets.key"].map(|name| self.target().join(name));
        Location::new(&store, &key).open().unwrap()
    }
}

#[test]
fn a_backup_holds_its_moment_whatever_is_written_or_collected_meanwhile() {
    let (mut source, digest) = (Source::new(), Digest::of(IMAGE));
    let begun = source.begin();
    source.store.set_row(ROW.to_owned(), None);
    source.store.commit().unwrap();
    source.blobs.remove(&digest);
    source.restore(&source.finish(begun).unwrap()).unwrap();

    assert_eq!(fs::read(source.target().join("images/sha256").join(digest.hex())).unwrap(), IMAGE);
    assert_eq!(fs::read(source.target().join("cluster.keys")).unwrap(), source.keys);
    let store = source.restored_store();
    assert_eq!(store.row(ROW).unwrap(), Some("{}".into()));
    assert!(store.version().epoch > source.store.version().epoch && store.revision() > 40);
    drop(store);
    assert!(
        is_held(crate::Place::at(&source.target())).unwrap()
            && resume(crate::Place::at(&source.target())).unwrap()
    );
    assert!(
        !is_held(crate::Place::at(&source.target())).unwrap()
            && !resume(crate::Place::at(&source.target())).unwrap()
    );
}

#[test]
fn a_rotten_image_fails_the_backup() {
    let source = Source::new();
    fs::write(source.blobs.path(&Digest::of(IMAGE)), b"rot").unwrap();
    assert!(source.finish(source.begin()).unwrap_err().to_string().contains("push it again"));
}

#[test]
fn every_truncation_and_every_flip_is_refused_by_its_cause() {
    let whole = Source::new().backup();
    let (magic, summary) = (b"skerry backup\n".len(), verify(&whole[..]).unwrap());
    assert_eq!((summary.images, summary.bytes), (1, whole.len() as u64));
    for at in 0..whole.len() {
        assert!(matches!(verify(&whole[..at]), Err(BackupError::Truncated)), "cut at {at}");
        let mut flipped = whole.clone();
        flipped[at] ^= 1 << (at % 8);
        match verify(&flipped[..]) {
            Err(BackupError::Foreign) if at < magic => {}
            Err(BackupError::Damaged(_)) => {}
            other => panic!("flipped at {at}: {other:?}"),
        }
    }
    assert!(matches!(verify(&[&whole[..], b"x"].concat()[..]), Err(BackupError::Damaged(_))));
    let later = [&whole[..magic], &format::header(format::VERSION, format::FORMAT + 1)].concat();
    assert!(matches!(verify(&later[..]), Err(BackupError::Format(2))));
}

#[test]
fn a_backup_that_breaks_off_leaves_the_earlier_file_alone() {
    let (whole, dir) = (Source::new().backup(), tempfile::tempdir().unwrap());
    let path = dir.path().join("backup");
    save(&whole[..], &path).unwrap();
    assert!(save(&whole[..whole.len() - 1], &path).is_err());
    assert_eq!((fs::read(&path).unwrap(), dir.path().read_dir().unwrap().count()), (whole, 1));
    assert_eq!(path.metadata().unwrap().mode() & 0o777, 0o600);
}

#[test]
fn only_a_damaged_store_of_the_same_cluster_makes_way() {
    let source = Source::new();
    let (backup, store) = (source.backup(), source.target().join("store.redb"));
    source.restore(&backup).unwrap();
    let first = source.restored_store().version().epoch;
    assert!(matches!(source.restore(&backup), Err(RestoreError::Sound)));

    fs::write(&store, "rot").unwrap();
    assert!(matches!(source.restore(&Source::new().backup()), Err(RestoreError::OtherCluster)));
    assert_eq!(fs::read(source.restore(&backup).unwrap().set_aside.unwrap()).unwrap(), b"rot");
    assert!(source.restored_store().version().epoch > first);
}

#[test]
fn a_restore_that_was_cut_short_starts_nothing_and_can_be_run_again() {
    let source = Source::new();
    let (backup, target) = (source.backup(), source.target());
    // A file in the way stops it after the keys, which alone would pass for a first start.
    fs::create_dir(&target).unwrap();
    fs::write(target.join("images"), "").unwrap();
    assert!(source.restore(&backup).is_err() && target.join("cluster.keys").exists());
    fs::remove_file(target.join("images")).unwrap();
    for _ in 0..2 {
        let refusal = crate::data_dir::DataDir::open(&target).unwrap().check();
        assert!(matches!(refusal, Err(crate::StartError::UnfinishedRestore)));
        assert_eq!(source.restore(&backup).unwrap().set_aside, None);
        assert!(is_held(crate::Place::at(&target)).unwrap());
        // As if the power had gone just before its last step.
        fs::write(target.join("restore.unfinished"), "").unwrap();
    }
}

#[test]
fn an_epoch_rises_whatever_the_clock_says() {
    let at = |second| jiff::Timestamp::from_second(second).unwrap();
    assert_eq!([-5, 0, 9].map(|second| restore::next_epoch(7, at(second))), [8, 8, 9000]);
}

#[test]
fn pods_are_compared_by_uid_and_spec() {
    let pod = |uid, name: &str, spec: &[u8], active| PodSummary {
        uid: PodUid([uid; 16]),
        namespace: "n".into(),
        name: name.into(),
        spec: Digest::of(spec),
        active,
    };
    let wanted = [
        pod(1, "same", b"a", true),
        pod(2, "changed", b"a", true),
        pod(3, "remade", b"a", true),
        pod(4, "deleted", b"a", false),
        pod(5, "ended", b"a", true),
        pod(6, "gone", b"a", false),
    ];
    let present = [
        pod(1, "same", b"a", true),
        pod(2, "changed", b"b", true),
        pod(7, "remade", b"a", true),
        pod(4, "deleted", b"a", true),
        pod(5, "ended", b"a", false),
        pod(8, "newer-and-ended", b"a", false),
    ];
    let Outlook { stop, restart, start } = preview::compare(&wanted, &present);
    assert_eq!(
        [stop, restart, start].map(|pods| pods.join(" ")),
        ["n/deleted n/remade", "n/changed", "n/remade"]
    );
}
