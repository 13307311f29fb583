use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use skerry_powercut::Card;

use super::*;
use crate::data_dir::entries;
use crate::fixtures::{wreck, wrecks};

/// A row whose name is a capital is too large for the fallback's index.
fn rows(keys: &str) -> Rows {
    let row = |key: char| key.to_string().repeat(if key.is_uppercase() { 20_000 } else { 3000 });
    keys.chars().map(|key| (key.to_string(), row(key).into())).collect()
}

fn open(dir: &Path) -> Cache {
    Cache::open(dir.join("cache.redb"), dir.join("fallback")).unwrap()
}

/// Every file, by path.
fn files(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = entries(dir).chain(entries(&dir.join("fallback"))).map(|(_, path)| path);
    paths.filter_map(|path| Some((path.clone(), fs::read(path).ok()?))).collect()
}

fn lay_out<'a>(dir: &Path, new: impl IntoIterator<Item = (&'a PathBuf, &'a Vec<u8>)>) {
    files(dir).keys().for_each(|path| wreck(path, None));
    new.into_iter().for_each(|(path, bytes)| wreck(path, Some(bytes)));
}

#[test]
fn rows_are_private_and_only_what_changes_is_written() {
    let dir = tempfile::tempdir().unwrap();
    let dir = dir.path();
    let large = dir.join("fallback").join(skerry_protocol::Digest::of(&rows("B")["B"]).hex());
    let mut cache = open(dir);
    cache.write(rows("aBD")).unwrap();
    let first = fs::File::open(&large).unwrap();
    cache.write(rows("Bc")).unwrap();
    assert_eq!(large.metadata().unwrap().ino(), first.metadata().unwrap().ino());
    drop(cache);

    let before = files(dir);
    assert_eq!(before.len(), 3);
    assert!(before.keys().all(|path| path.metadata().unwrap().mode() & 0o777 == 0o600));
    let mut cache = open(dir);
    assert!(cache.is_whole() && *cache.rows() == rows("Bc"));
    cache.write(rows("Bc")).unwrap();
    drop(cache);
    assert!(files(dir) == before);
}

#[test]
fn damage_to_any_one_file_loses_nothing_and_is_mended() {
    let dir = tempfile::tempdir().unwrap();
    let (dir, primary) = (dir.path(), dir.path().join("cache.redb"));
    let mut cache = open(dir);
    cache.write(rows("aB")).unwrap();
    let earlier = fs::read(&primary).unwrap();
    cache.write(rows("Bc")).unwrap();
    // As after a power cut, when redb would rather go back by a commit than fail.
    let good = files(dir);
    drop(cache);
    let mut in_a_row = good[&primary].clone();
    let at = in_a_row.windows(64).position(|bytes| bytes == [b'c'; 64]).unwrap();
    in_a_row[at] ^= 1;
    let surely_noticed = [earlier, in_a_row, Vec::new()].map(Some);

    let each = good.iter().flat_map(|(path, bytes)| wrecks(bytes).map(move |bad| (path, bad)));
    for (path, bad) in each.chain(surely_noticed.iter().map(|bad| (&primary, bad.clone()))) {
        lay_out(dir, &good);
        wreck(path, bad.as_deref());
        let mut cache = open(dir);
        assert!(*cache.rows() == rows("Bc"), "{path:?}");
        if *path == primary && surely_noticed.contains(&bad) {
            assert!(fs::read(primary.with_extension("damaged")).ok() == bad);
        }
        assert!(*path == primary || !cache.is_whole());
        cache.write(rows("Bc")).unwrap();
        drop(cache);
        assert!(open(dir).is_whole(), "{path:?}");
    }
}

#[test]
fn a_power_cut_at_any_point_leaves_the_old_rows_or_the_new() {
    let states = ["", "aB", "BcD", "e", "aBcD"].map(rows);
    let (card, mut committed_at) = (Card::default(), Vec::new());
    // Two boots, so that opening and closing are cut as well.
    for boot in [&states[..3], &states[2..]] {
        let database = primary::builder().create_with_backend(card.clone()).unwrap();
        for pair in boot.windows(2) {
            primary::replace(&database, &pair[0], &pair[1]).unwrap();
            committed_at.push(card.point());
        }
    }
    let dir = tempfile::tempdir().unwrap();
    for cut in card.cuts(3) {
        // With no fallback to help.
        fs::write(dir.path().join("cache.redb"), cut.card.bytes()).unwrap();
        let done = committed_at.iter().filter(|point| **point <= cut.point).count();
        let cache = open(dir.path());
        assert!(states.iter().skip(done).take(2).any(|state| state == cache.rows()), "{cut:?}");
    }
}

/// Each file is written under another name, synced and renamed: the large rows, then the index.
#[test]
fn a_power_cut_at_any_step_leaves_the_fallback_whole_and_tidy() {
    let dir = tempfile::tempdir().unwrap();
    let dir = dir.path();
    let (fallback, scratch) =
        (Fallback::new(dir.join("fallback")), dir.join("fallback/.tmpAbC123"));
    fallback.write(&rows("aB")).unwrap();
    let old = files(dir);
    fallback.write(&rows("cDE")).unwrap();
    let new = files(dir);
    let mut steps: Vec<_> = new.iter().collect();
    steps.sort_by_key(|(path, _)| path.ends_with("index"));

    for done in 0..=steps.len() {
        let (expected, tidy) = if done < steps.len() { ("aB", &old) } else { ("cDE", &new) };
        let (_, next) = steps[done % steps.len()];
        for leftover in wrecks(next).chain([Some(next.clone())]) {
            lay_out(dir, old.iter().chain(steps[..done].iter().copied()));
            wreck(&scratch, leftover.as_deref());
            assert!(fallback.read().unwrap() == rows(expected) && files(dir) == *tidy, "{done}");
        }
    }
}
