use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use super::*;

const SECRET: &str = "secrets/default/db";
const MARKER: &[u8] = b"marker-of-a-secret";

struct Place(tempfile::TempDir);

impl Place {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// With a store of format 1, whose free pages hold a Secret too.
    fn of_old() -> Self {
        let place = Self::new();
        let mut disk = Disk::open(&place.path("store.redb")).unwrap();
        disk.format = CLEAR_FORMAT;
        for (row, bytes) in [
            ("secrets/default/gone", Some(MARKER.repeat(1000).into())),
            (SECRET, Some(MARKER.into())),
            ("configmaps/default/a", Some("plain".into())),
            ("secrets/default/gone", None),
        ] {
            disk.commit(&[(row.to_owned(), bytes)].into(), disk.revision + 1).unwrap();
        }
        place
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn location(&self) -> Location {
        Location::new(&self.path("store.redb"), &self.path("key"))
    }

    fn shows_marker(&self) -> bool {
        let mut files = self.0.path().read_dir().unwrap().map(|it| it.unwrap().path());
        files.any(|it| fs::read(it).unwrap().windows(MARKER.len()).any(|part| part == MARKER))
    }

    #[track_caller]
    fn is_whole_and_encrypted(&self) {
        let expected =
            [("configmaps/default/a".into(), b"plain".into()), (SECRET.into(), MARKER.into())];
        assert_eq!(rows(&self.location().open().unwrap()), expected);
        assert!(!self.shows_marker());
    }
}

fn rows(store: &Store) -> Vec<(String, Vec<u8>)> {
    let mut rows = Vec::new();
    let visit = |row: &str, bytes: &[u8]| {
        rows.push((row.to_owned(), bytes.to_vec()));
        ControlFlow::Continue(())
    };
    store.scan("", None, visit).unwrap();
    rows
}

#[test]
fn a_secret_opens_only_unaltered_and_in_its_own_row() {
    let place = Place::new();
    let mut store = place.location().open().unwrap();
    store.set_row(SECRET.into(), Some(MARKER.into()));
    store.commit().unwrap();
    assert_eq!(store.row(SECRET).unwrap().unwrap(), MARKER);
    assert!(!place.shows_marker());
    assert_eq!(place.path("key").metadata().unwrap().mode() & 0o777, 0o600);

    let stored = store.disk.get(SECRET).unwrap().unwrap();
    assert_ne!(store.cipher.seal(SECRET, MARKER.into()).unwrap(), stored);
    assert!(store.cipher.open("secrets/other/db", &stored).is_err());
    assert!(store.cipher.open(SECRET, MARKER).is_err());
    for at in 0..stored.len() {
        let mut flipped = stored.to_vec();
        flipped[at] ^= 1;
        assert!(store.cipher.open(SECRET, &flipped).is_err(), "flipped at {at}");
        assert!(store.cipher.open(SECRET, &stored[..at]).is_err(), "cut at {at}");
    }

    store.disk.commit(&[("secrets/other/db".into(), Some(stored))].into(), 9).unwrap();
    let scanned = store.scan("secrets/", None, |_, _| ControlFlow::Continue(()));
    assert!(scanned.unwrap_err().message.contains("secrets/other/db cannot be decrypted"));
}

#[test]
fn a_missing_or_wrong_key_is_named_and_loses_nothing() {
    let (place, other) = (Place::of_old(), Place::new());
    drop((place.location().open().unwrap(), other.location().open().unwrap()));
    let [right, wrong] = [&place, &other].map(|it| fs::read_to_string(it.path("key")).unwrap());
    fs::remove_file(place.path("key")).unwrap();
    for (content, why) in [
        (None, "is missing"),
        (Some(&*wrong), "is not the one"),
        (Some(&right[..40]), "is damaged"),
        (Some(""), "is damaged"),
    ] {
        content.inspect(|content| fs::write(place.path("key"), content).unwrap());
        for opened in [place.location().open(), place.location().open_for_reading()] {
            let error = opened.err().unwrap();
            assert!(!error.may_pass() && error.to_string().contains(why), "{error}");
        }
        assert_eq!(fs::read_to_string(place.path("key")).ok().as_deref(), content);
    }
    fs::write(place.path("key"), format!("\u{feff}{}\r\n", right.trim())).unwrap();
    place.is_whole_and_encrypted();

    let running = place.location();
    drop(running.open().unwrap());
    fs::remove_file(place.path("key")).unwrap();
    assert_eq!(running.open().unwrap().row(SECRET).unwrap().unwrap(), MARKER);
}

#[test]
fn an_upgrade_that_is_cut_short_anywhere_is_finished_by_the_next_start() {
    let place = Place::of_old();
    let read = |name| fs::read(place.path(name)).unwrap();
    let (old, mark) = (read("store.redb"), read("store.mark"));
    assert!(place.shows_marker());
    let before = place.location().open_for_reading().unwrap().version();
    assert!(place.location().open().unwrap().version() > before);
    let new = read("store.redb");

    // The key is there, and any part of the new file. At last it has the name, and the mark is behind.
    let drafts = [0, 1, 4096, new.len() / 2, new.len()].map(|length| (&old, Some(&new[..length])));
    for (store, draft) in [(&old, None), (&new, None)].into_iter().chain(drafts) {
        fs::write(place.path("store.redb"), store).unwrap();
        fs::write(place.path("store.mark"), &mark).unwrap();
        draft.inspect(|draft| fs::write(place.path("store.new"), draft).unwrap());
        place.is_whole_and_encrypted();
    }
}

#[test]
fn an_upgrade_that_fails_leaves_the_store_to_be_read() {
    let place = Place::of_old();
    symlink("unmounted/key", place.path("link")).unwrap();
    for key in ["unmounted/key", "link"] {
        let nowhere = Location::new(&place.path("store.redb"), &place.path(key));
        assert!(matches!(nowhere.open(), Err(StoreError::NewKey { .. })), "{key}");
    }
    fs::remove_file(place.path("link")).unwrap();
    fs::create_dir(place.path("store.new")).unwrap();
    assert!(place.location().open().err().unwrap().may_pass());
    assert_eq!(place.location().open_for_reading().unwrap().row(SECRET).unwrap().unwrap(), MARKER);
    fs::remove_dir(place.path("store.new")).unwrap();
    place.is_whole_and_encrypted();
}

#[test]
fn an_upgrade_follows_a_link() {
    let place = Place::of_old();
    fs::rename(place.path("store.redb"), place.path("elsewhere.redb")).unwrap();
    symlink("elsewhere.redb", place.path("store.redb")).unwrap();
    place.is_whole_and_encrypted();
    assert!(place.path("store.redb").is_symlink());
}

#[test]
fn the_snapshot_from_before_an_upgrade_comes_back_whole_or_not_at_all() {
    let place = Place::of_old();
    place.is_whole_and_encrypted();
    let (snapshot, no_rows) = (place.path("store.before-upgrade"), Default::default());
    let whole = fs::read(&snapshot).unwrap();
    let mut altered = whole.clone();
    altered[whole.len() / 2] ^= 1;
    // The last piece is a length, a format byte, a nonce and a tag.
    for damaged in [&altered[..], &whole[..whole.len() - 33], &[]] {
        fs::write(&snapshot, damaged).unwrap();
        let error = place.location().go_back(|known| known + 1, &no_rows).unwrap_err();
        assert!(error.to_string().contains("snapshot is damaged"), "{error}");
        place.is_whole_and_encrypted();
    }
    fs::write(&snapshot, whole).unwrap();
    let upgraded = place.location().go_back(|known| known + 1, &no_rows).unwrap();
    let disk = Disk::open(&place.path("store.redb")).unwrap();
    assert_eq!((disk.format, disk.epoch, upgraded.exists()), (CLEAR_FORMAT, 2, true));
    assert_eq!(disk.get(SECRET).unwrap().unwrap(), MARKER);
}
