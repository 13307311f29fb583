use std::fs;

use skerry_powercut::Card;

use super::*;

type Rows = BTreeMap<String, Vec<u8>>;

fn rows(disk: &Disk) -> Rows {
    let mut rows = Rows::new();
    let visit = |row: &str, bytes: &[u8]| {
        rows.insert(row.to_owned(), bytes.to_vec());
        ControlFlow::Continue(())
    };
    disk.snapshot().unwrap().scan("", None, visit).unwrap();
    rows
}

/// Adds, replaces and removes rows of many sizes.
fn change(disk: &mut Disk, rng: &mut fastrand::Rng) {
    let writes = (0..6).map(|_| {
        let value = (rng.u8(..4) > 0).then(|| vec![rng.u8(..); rng.usize(1..6000)].into());
        (format!("row/{}", rng.u8(..16)), value)
    });
    disk.commit(&writes.collect(), disk.revision + 1).unwrap();
}

fn place() -> (tempfile::TempDir, PathBuf) {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("store.redb");
    (dir, path)
}

#[test]
fn rows_and_revision_outlive_the_process_that_holds_the_lock() {
    let (_dir, path) = place();
    let mut disk = Disk::open(&path).unwrap();
    disk.commit(&[("a".to_owned(), Some("1".into()))].into(), 7).unwrap();
    assert!(matches!(Disk::open(&path), Err(StoreError::InUse)));
    drop(disk);
    let disk = Disk::open(&path).unwrap();
    assert_eq!((disk.get("a").unwrap(), disk.revision), (Some("1".into()), 8));
}

#[test]
fn a_later_format_and_a_foreign_file_are_refused() {
    let (_dir, path) = place();
    let database = Disk::open(&path).unwrap().database;
    let write = database.begin_write().unwrap();
    write.open_table(META).unwrap().insert("format", "3").unwrap();
    write.commit().unwrap();
    drop(database);
    assert!(matches!(Disk::open(&path), Err(StoreError::Format(3))));

    fs::write(&path, [7; 9000]).unwrap();
    assert!(matches!(Disk::open(&path), Err(StoreError::Damaged(_))));
    fs::remove_file(&path).unwrap();
    assert!(matches!(Disk::open(&path), Err(StoreError::Damaged(_))));
}

#[test]
fn a_power_cut_leaves_the_last_acknowledged_commit_or_the_next_whole() {
    let (made, mut rng) = (Card::default(), fastrand::Rng::with_seed(1));
    drop(Disk::on(made.clone()).unwrap());
    let card = Card::holding(made.bytes());
    let mut acknowledged = vec![(0, Rows::new())];
    // Opening and closing write too.
    for _ in 0..2 {
        let mut disk = Disk::on(card.clone()).unwrap();
        for _ in 0..4 {
            change(&mut disk, &mut rng);
            acknowledged.push((card.point(), rows(&disk)));
        }
    }
    let mut early = 0;
    for cut in card.cuts(3) {
        let disk = Disk::on(cut.card.clone()).unwrap_or_else(|error| panic!("{cut:?}: {error}"));
        let last = acknowledged.iter().rposition(|(point, _)| *point <= cut.point).unwrap();
        let found = rows(&disk);
        let next = acknowledged[last..].iter().take(2).position(|(_, rows)| *rows == found);
        early += next.unwrap_or_else(|| panic!("{cut:?} is neither commit {last} nor the next"));
    }
    assert!(early > 0, "no cut fell inside a commit");
}

#[test]
fn a_power_cut_during_the_first_start_does_not_hinder_the_second() {
    let card = Card::default();
    drop(Disk::on(card.clone()).unwrap());
    for cut in card.cuts(1).step_by(4) {
        let (_dir, path) = place();
        fs::write(path.with_extension("new"), cut.card.bytes()).unwrap();
        assert_eq!(rows(&Disk::open(&path).unwrap()), Rows::new(), "{cut:?}");
    }
}

#[test]
fn a_truncated_or_flipped_store_is_refused_or_reads_as_it_was_written() {
    /// redb's header, with both of its commit slots.
    const HEADER_BYTES: usize = 320;
    let ((_dir, path), mut rng) = (place(), fastrand::Rng::with_seed(2));
    let mut disk = Disk::open(&path).unwrap();
    (0..5).for_each(|_| change(&mut disk, &mut rng));
    let (written, killed) = (rows(&disk), fs::read(&path).unwrap());
    drop(disk);
    let mut causes = std::collections::BTreeSet::new();
    for whole in [killed, fs::read(&path).unwrap()] {
        let mut check = |bytes: &[u8], what: String| {
            fs::write(&path, bytes).unwrap();
            match Disk::open_for_reading(&path) {
                Ok(disk) => assert!(rows(&disk) == written, "{what} gives wrong rows"),
                Err(StoreError::Damaged(why)) => drop(causes.insert(why)),
                Err(error) => panic!("{what}: {error:?}"),
            }
        };
        let pages = (0..whole.len()).step_by(4096);
        let used: Vec<_> = pages.filter(|at| whole[*at] != 0).collect();
        for length in [1, 9, 100, HEADER_BYTES, whole.len() - 1].iter().chain(&used) {
            check(&whole[..*length], format!("a length of {length}"));
        }
        let flags_and_layout = (9 * 8..32 * 8).map(|bit| (bit / 8, bit % 8));
        let elsewhere = (0..HEADER_BYTES).step_by(7).chain(used.iter().map(|at| at + 5));
        for (at, bit) in flags_and_layout.chain(elsewhere.map(|at| (at, at % 8))) {
            let mut bytes = whole.clone();
            bytes[at] ^= 1 << bit;
            check(&bytes, format!("bit {bit} of byte {at}"));
        }
    }
    assert!(causes.contains("it has lost its latest changes"), "{causes:?}");
}

#[test]
fn a_snapshot_sees_no_later_commit() {
    let (mut disk, mut rng) = (Disk::on(Card::default()).unwrap(), fastrand::Rng::with_seed(3));
    change(&mut disk, &mut rng);
    let (mut before, snapshot) = (rows(&disk), disk.snapshot().unwrap());
    (0..20).for_each(|_| change(&mut disk, &mut rng));
    let visit = |row: &str, bytes: &[u8]| {
        assert_eq!(before.remove(row).as_deref(), Some(bytes));
        ControlFlow::Continue(())
    };
    snapshot.scan("", None, visit).unwrap();
    assert!(before.is_empty());
}
