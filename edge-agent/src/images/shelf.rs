//! Images on the disk. Every file's name starts with the digest of the image that it belongs to:
//!
//! - `IMAGE.wasm`
//! - `IMAGE.ENGINE.CODE.code`, whose name holds the digest of its own content
//! - `IMAGE.PARCEL.part`, a download under way
//! - `IMAGE.RANDOM.tmp`
//!
//! All of this blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use skerry_io::files::{create_private_dir, persist};
use skerry_protocol::Digest;
use skerry_protocol::parcel::{Parcel, unpack};
use skerry_protocol::pod::Image;
use tempfile::NamedTempFile;

use crate::data_dir::{digest_of, entries, open_private, remove};

/// Unused images that are kept for a rollback, and the most that they take with their code.
const MAX_SPARES: usize = 16;
const MAX_SPARE_BYTES: u64 = 256 << 20;

#[derive(Debug, thiserror::Error)]
pub(crate) enum UnpackError {
    #[error("what arrived does not match its digest")]
    Damaged,
    #[error(transparent)]
    Disk(#[from] io::Error),
}

pub(crate) struct Shelf {
    dir: PathBuf,
    /// Stands for the engine's fingerprint in file names.
    engine: String,
}

impl Shelf {
    pub(crate) fn new(dir: PathBuf, fingerprint: &str) -> Self {
        Self { dir, engine: Digest::of(fingerprint.as_bytes()).hex()[..16].to_owned() }
    }

    pub(super) fn for_engine(&self, fingerprint: &str) -> Self {
        Self::new(self.dir.clone(), fingerprint)
    }

    pub(super) fn drop_other_code(&self) {
        let is_other =
            |name: &str| name.ends_with(".code") && name.split('.').nth(1) != Some(&self.engine);
        entries(&self.dir).filter(|(name, _)| is_other(name)).for_each(|(_, path)| remove(&path));
    }

    /// The image's files that end in `suffix`, each with the middle of its name.
    fn files(&self, image: Digest, suffix: &str) -> Vec<(String, PathBuf)> {
        let prefix = format!("{}.", image.hex());
        let middle =
            |name: &str| Some(name.strip_prefix(&prefix)?.strip_suffix(suffix)?.to_owned());
        entries(&self.dir).filter_map(|(name, path)| Some((middle(&name)?, path))).collect()
    }

    pub(super) fn wasm(&self, image: Digest) -> PathBuf {
        self.dir.join(format!("{}.wasm", image.hex()))
    }

    /// Whether the image is here and whole. A damaged one is removed.
    pub(crate) fn holds(&self, image: Digest) -> bool {
        let path = self.wasm(image);
        let is_whole = digest_of(&path).is_ok_and(|digest| digest == image);
        if !is_whole {
            remove(&path);
        }
        is_whole
    }

    /// The image's code for this engine. Loading it is running it, so every byte is checked, and
    /// a file that fails is removed.
    pub(super) fn code(&self, image: Digest) -> Option<PathBuf> {
        self.files(image, ".code").into_iter().find_map(|(middle, path)| {
            let named = Digest::from_hex(middle.strip_prefix(&self.engine)?.strip_prefix('.')?)?;
            if digest_of(&path).is_ok_and(|digest| digest == named) {
                return Some(path);
            }
            tracing::warn!("the compiled code in {path:?} is damaged, and will be made again");
            remove(&path);
            None
        })
    }

    /// The image, or its code for any engine, whichever is named for `content`. Its bytes are not checked.
    pub(super) fn open(&self, image: Digest, content: Digest) -> Option<File> {
        let code = || self.files(image, &format!(".{}.code", content.hex())).pop().map(|it| it.1);
        File::open(if content == image { self.wasm(image) } else { code()? }).ok()
    }

    /// Removes what a power cut has left beside an image that is ready.
    pub(super) fn tidy(&self, image: Digest) {
        let is_leftover = |rest: &str| rest.ends_with(".tmp") || rest.ends_with(".part");
        self.files(image, "")
            .iter()
            .filter(|(rest, _)| is_leftover(rest))
            .for_each(|(_, it)| remove(it));
    }

    /// One task at a time works on an image, so any other such file is left from a power cut.
    pub(crate) fn scratch(&self, image: Digest) -> io::Result<NamedTempFile> {
        create_private_dir(&self.dir)?;
        self.files(image, ".tmp").iter().for_each(|(_, path)| remove(path));
        let prefix = format!("{}.", image.hex());
        tempfile::Builder::new().prefix(&prefix).suffix(".tmp").tempfile_in(&self.dir)
    }

    pub(crate) fn keep_wasm(&self, image: Digest, file: NamedTempFile) -> io::Result<()> {
        persist(file, &self.wasm(image))
    }

    pub(super) fn keep_code(&self, image: Digest, file: NamedTempFile) -> io::Result<PathBuf> {
        let code = digest_of(file.path())?.hex();
        let path = self.dir.join(format!("{}.{}.{code}.code", image.hex(), self.engine));
        let earlier = self.files(image, ".code");
        earlier
            .iter()
            .filter(|(it, _)| it.starts_with(&self.engine))
            .for_each(|(_, path)| remove(path));
        persist(file, &path)?;
        Ok(path)
    }

    fn part(&self, image: Digest, parcel: &Parcel) -> PathBuf {
        self.dir.join(format!("{}.{}.part", image.hex(), parcel.digest.hex()))
    }

    /// Opens the parcel's file, which holds whatever an earlier try has fetched.
    pub(super) fn open_part(&self, image: Digest, parcel: &Parcel) -> io::Result<File> {
        create_private_dir(&self.dir)?;
        let own = self.part(image, parcel);
        self.files(image, ".part").iter().filter(|(_, p)| *p != own).for_each(|(_, p)| remove(p));
        open_private(&own)
    }

    /// Unpacks a fetched parcel, whose content must have the digest `content`. The parcel is
    /// removed, unless it is the disk that failed.
    pub(super) fn unpack(
        &self,
        image: Digest,
        parcel: &Parcel,
        content: Digest,
    ) -> Result<NamedTempFile, UnpackError> {
        self.unpack_against(image, parcel, content, &self.wasm(parcel.base.unwrap_or(image)))
    }

    /// `base` is read if the parcel is a delta.
    pub(crate) fn unpack_against(
        &self,
        image: Digest,
        parcel: &Parcel,
        content: Digest,
        base: &Path,
    ) -> Result<NamedTempFile, UnpackError> {
        let part = self.part(image, parcel);
        let outcome = (|| {
            if digest_of(&part)? != parcel.digest {
                return Err(UnpackError::Damaged);
            }
            let base = parcel.base.map(|_| fs::read(base));
            let base = base.transpose().map_err(|_| UnpackError::Damaged)?;
            let mut file = self.scratch(image)?;
            match unpack(BufReader::new(File::open(&part)?), base.as_deref(), file.as_file_mut()) {
                Err(error) if error.raw_os_error().is_some() => Err(error.into()),
                Ok(()) if digest_of(file.path())? == content => Ok(file),
                _ => Err(UnpackError::Damaged),
            }
        })();
        if !matches!(outcome, Err(UnpackError::Disk(_))) {
            remove(&part);
        }
        outcome
    }

    /// Removes every image but those in use and the latest other version of each name in `history`.
    pub(super) fn collect(&self, in_use: &BTreeSet<Digest>, history: &[Image]) {
        let image_of = |name: &str| Digest::from_hex(name.split('.').next()?);
        let files: Vec<_> = entries(&self.dir).collect();
        let is_lasting = |name: &str| name.ends_with(".wasm") || name.ends_with(".code");
        let mut sizes: BTreeMap<Digest, u64> = BTreeMap::new();
        for (name, path) in files.iter().filter(|(name, _)| is_lasting(name)) {
            if let Some(image) = image_of(name) {
                *sizes.entry(image).or_default() += fs::metadata(path).map_or(0, |file| file.len());
            }
        }
        let spares = spares(in_use, history, &sizes);
        for (name, path) in &files {
            let stays =
                |image| in_use.contains(&image) || spares.contains(&image) && is_lasting(name);
            if !image_of(name).is_some_and(stays) {
                remove(path);
            }
        }
    }
}

fn spares(
    in_use: &BTreeSet<Digest>,
    history: &[Image],
    sizes: &BTreeMap<Digest, u64>,
) -> BTreeSet<Digest> {
    let (mut names, mut room) = (BTreeSet::new(), MAX_SPARE_BYTES);
    history
        .iter()
        .filter(|image| !in_use.contains(&image.digest))
        .filter_map(|image| Some((image, *sizes.get(&image.digest)?)))
        .filter(|(image, _)| names.insert(&image.name))
        .filter(|(_, size)| room.checked_sub(*size).map(|left| room = left).is_some())
        .map(|(image, _)| image.digest)
        .take(MAX_SPARES)
        .collect()
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use skerry_protocol::parcel::pack;

    use super::*;
    use crate::fixtures::{image, wreck, wrecks};

    fn fetched(shelf: &Shelf, content: &[u8], base: Option<&[u8]>) -> Parcel {
        let packed = pack(content, base).unwrap();
        let (digest, size) = (Digest::of(&packed), packed.len() as u64);
        let parcel = Parcel { digest, size, base: base.map(Digest::of), seal: None };
        shelf.open_part(Digest::of(content), &parcel).unwrap().write_all(&packed).unwrap();
        parcel
    }

    #[test]
    fn a_delta_unpacks_only_against_its_true_base() {
        let dir = tempfile::tempdir().unwrap();
        let shelf = Shelf::new(dir.path().into(), "engine");
        let old: Vec<u8> = (0..5000u32).flat_map(|n| (n * n).to_le_bytes()).collect();
        let new = [&old[..], b"one more line"].concat();
        let image = Digest::of(&new);

        fs::write(shelf.wasm(Digest::of(&old)), vec![0; old.len()]).unwrap();
        let parcel = fetched(&shelf, &new, Some(&old));
        assert!(matches!(shelf.unpack(image, &parcel, image), Err(UnpackError::Damaged)));
        assert!(!shelf.holds(Digest::of(&old)));
        assert_eq!(entries(dir.path()).count(), 0);

        fs::write(shelf.wasm(Digest::of(&old)), &old).unwrap();
        let parcel = fetched(&shelf, &new, Some(&old));
        shelf.keep_wasm(image, shelf.unpack(image, &parcel, image).unwrap()).unwrap();
        assert!(shelf.holds(image));
    }

    #[test]
    fn code_is_found_only_whole_and_for_its_engine() {
        let dir = tempfile::tempdir().unwrap();
        let (shelf, image) = (Shelf::new(dir.path().into(), "engine"), Digest::of(b"image"));
        let mut file = shelf.scratch(image).unwrap();
        file.write_all(b"native code").unwrap();
        let path = shelf.keep_code(image, file).unwrap();
        assert_eq!(Shelf::new(dir.path().into(), "other").code(image), None);
        assert_eq!(shelf.code(image), Some(path.clone()));
        fs::write(&path, b"native").unwrap();
        assert_eq!((shelf.code(image), path.exists()), (None, false));
    }

    #[test]
    fn nothing_that_a_power_cut_leaves_is_taken_for_good_or_stays() {
        let dir = tempfile::tempdir().unwrap();
        let shelf = Shelf::new(dir.path().into(), "engine");
        let wasm: Vec<u8> = (0..2000u32).flat_map(|n| (n * n).to_le_bytes()).collect();
        let (image, is_empty) = (Digest::of(&wasm), || entries(dir.path()).count() == 0);

        let parcel = fetched(&shelf, &wasm, None);
        let part = shelf.part(image, &parcel);
        for bad in wrecks(&fs::read(&part).unwrap()).flatten() {
            wreck(&part, Some(&bad));
            assert!(matches!(shelf.unpack(image, &parcel, image), Err(UnpackError::Damaged)));
            assert!(is_empty());
        }
        let keep_code = || {
            let mut file = shelf.scratch(image).unwrap();
            file.write_all(&wasm).unwrap();
            shelf.keep_code(image, file).unwrap()
        };
        let (code, scratch) = (keep_code(), part.with_extension("tmp"));
        // A card may lose a file's content even after it has been synced and renamed.
        for bad in wrecks(&wasm) {
            [&shelf.wasm(image), &code].iter().for_each(|path| wreck(path, bad.as_deref()));
            assert!(!shelf.holds(image) && shelf.code(image).is_none() && is_empty());
        }
        [&part, &scratch].iter().for_each(|path| wreck(path, Some(&wasm)));
        assert!(!shelf.holds(image) && shelf.code(image).is_none());
        keep_code();
        assert!(!scratch.exists());
        wreck(&scratch, Some(&wasm));
        shelf.tidy(image);
        assert_eq!(entries(dir.path()).map(|(_, path)| path).collect::<Vec<_>>(), [code]);
    }

    #[test]
    fn collection_keeps_one_earlier_version_of_each_name_within_the_bound() {
        let dir = tempfile::tempdir().unwrap();
        let shelf = Shelf::new(dir.path().into(), "engine");
        // Version 3 of `a` never arrived.
        let history = [("a", 4), ("a", 3), ("huge", 1), ("a", 2), ("b", 1), ("a", 1)];
        let history = history.map(|(name, version)| image(name, version));
        for held in history.iter().filter(|held| **held != image("a", 3)) {
            let size = if held.name == "huge" { MAX_SPARE_BYTES + 1 } else { 1 };
            File::create(shelf.wasm(held.digest)).unwrap().set_len(size).unwrap();
        }
        shelf.collect(&[history[0].digest].into(), &history);
        let left: Vec<_> = history.into_iter().filter(|i| shelf.wasm(i.digest).exists()).collect();
        assert_eq!(left, [image("a", 4), image("a", 2), image("b", 1)]);
    }
}
