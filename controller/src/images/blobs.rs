//! Images on disk. A file has its digest for a name only once it is whole, verified and durable.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use bytes::Bytes;
use skerry_io::files;
use skerry_objects::Status;
use skerry_protocol::parcel::MAX_IMAGE_BYTES;
use skerry_protocol::{Digest, Hasher};
use tempfile::NamedTempFile;

use super::kept::{Keepers, Kept};
use crate::store::Term;

const REMEDY: &str = "push it again, or `skerry rollout restart` to pull it from its registry";
/// How a file must start, and what to say of one that does not.
type Magic = (&'static [u8], &'static str);
const WASM: Magic =
    (b"\0asm", "the file is not WebAssembly; Skerry runs .wasm components and modules");
const PROGRAM: Magic = (b"\x7fELF", "the file is not a Linux program");
/// Unfinished uploads that are kept for resuming. Past it, the one left longest goes.
const MAX_UPLOADS: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Progress {
    pub received: u64,
    pub complete: bool,
}

#[derive(Clone)]
pub(crate) struct Blobs(Arc<Folders>);

struct Folders {
    magic: Magic,
    whole: PathBuf,
    /// Emptied at each start: an upload is not synced, so a power cut may have left holes in it.
    uploads: PathBuf,
    /// One piece at a time, so that two uploads of one file cannot interleave.
    appending: Mutex<()>,
    keepers: Keepers,
    /// With the folder's name there. The files here are then copies.
    shared: OnceLock<(Arc<Term>, &'static str)>,
}

impl Blobs {
    pub(crate) fn open(dir: &Path) -> io::Result<Self> {
        Self::open_for(dir, WASM)
    }

    /// For agents, which are kept apart so that no pod can name one.
    pub(crate) fn open_programs(dir: &Path) -> io::Result<Self> {
        Self::open_for(dir, PROGRAM)
    }

    fn open_for(dir: &Path, magic: Magic) -> io::Result<Self> {
        let folders = Folders {
            magic,
            whole: dir.join("sha256"),
            uploads: dir.join("uploads"),
            appending: Mutex::new(()),
            keepers: Keepers::default(),
            shared: OnceLock::new(),
        };
        files::create_private_dir(&folders.whole)?;
        // An image's name is only as durable as the folders above it.
        files::sync_parent(&folders.whole)?;
        files::sync_parent(dir)?;
        super::parcels::make_empty(&folders.uploads)?;
        Ok(Self(Arc::new(folders)))
    }

    pub(crate) fn shared(self, term: Option<&Arc<Term>>, folder: &'static str) -> Self {
        term.map(|term| self.0.shared.set((term.clone(), folder)));
        self
    }

    fn in_database(&self, digest: &Digest) -> Option<(&Term, String)> {
        self.0.shared.get().map(|(term, folder)| (&**term, format!("{folder}/{}", digest.hex())))
    }

    pub(crate) fn path(&self, digest: &Digest) -> PathBuf {
        self.0.whole.join(digest.hex())
    }

    pub(crate) fn list(&self) -> io::Result<Vec<Digest>> {
        let names = fs::read_dir(&self.0.whole)?
            .map(|entry| Ok(entry?.file_name()))
            .collect::<io::Result<Vec<_>>>()?;
        Ok(names.iter().filter_map(|name| Digest::from_hex(name.to_str()?)).collect())
    }

    /// One at a time, since the whole file is in memory meanwhile.
    pub(crate) async fn examine<T: Send + 'static>(
        &self,
        digest: Digest,
        look: impl FnOnce(&[u8]) -> T + Send + 'static,
    ) -> Result<T, Status> {
        let examined = self.blocking(move |blobs| {
            let _turn = blobs.0.appending.lock().unwrap_or_else(PoisonError::into_inner);
            if !blobs.look(&digest).complete {
                return Err(Status::new(404, "NotFound", format!("{digest} is not uploaded yet")));
            }
            blobs.read(&digest).map(|bytes| look(&bytes)).map_err(storage)
        });
        examined.await
    }

    /// Checked again on the way out, since a card can rot.
    pub(super) fn read(&self, digest: &Digest) -> io::Result<Vec<u8>> {
        let bytes = fs::read(self.path(digest)).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => {
                io::Error::new(error.kind(), format!("the controller has lost its copy; {REMEDY}"))
            }
            _ => error,
        })?;
        if Digest::of(&bytes) != *digest {
            return Err(self.discard_damaged(digest));
        }
        Ok(bytes)
    }

    /// Makes way for a sound copy, and returns what to tell the user.
    pub(crate) fn discard_damaged(&self, digest: &Digest) -> io::Error {
        match self.in_database(digest).map(|(term, name)| term.link.file(&name)) {
            Some(Ok(Some(sound))) if Digest::of(&sound) == *digest => {
                let mended = files::write_private(&self.path(digest), &sound);
                return mended
                    .err()
                    .unwrap_or(io::Error::other("the controller's copy was damaged; try again"));
            }
            Some(Err(error)) => return io::Error::other(error),
            _ => self.remove(digest),
        }
        io::Error::new(
            io::ErrorKind::InvalidData,
            format!("the controller's copy is damaged; {REMEDY}"),
        )
    }

    /// The wanted ones of the images that are here now.
    pub(crate) fn keep(&self, wanted: impl FnMut(&Digest) -> bool) -> io::Result<Kept> {
        Ok(self.0.keepers.keep(self.clone(), self.list()?.into_iter().filter(wanted)))
    }

    pub(crate) fn put(&self, digest: Digest, content: &mut dyn Read) -> io::Result<()> {
        let mut file = self.scratch()?;
        io::copy(content, &mut file)?;
        self.accept(file, digest).map_err(|status| io::Error::other(status.message))
    }

    pub(crate) fn remove(&self, digest: &Digest) {
        self.0.keepers.before_removal(digest, &self.path(digest));
        let shared =
            self.in_database(digest).map_or(Ok(()), |(term, name)| term.remove_file(&name));
        if let Err(error) =
            shared.map_err(io::Error::other).and_then(|()| fs::remove_file(self.path(digest)))
        {
            tracing::warn!(%digest, "cannot remove an image: {error}");
        }
    }

    /// Removes all but the `count` that came last, and those `in_use`.
    pub(crate) async fn keep_newest(
        &self,
        count: usize,
        in_use: Vec<Digest>,
    ) -> Result<(), Status> {
        let pruned = self.blocking(move |blobs| {
            let mut all = blobs.list().map_err(storage)?;
            all.sort_by_cached_key(|it| {
                blobs.path(it).metadata().and_then(|it| it.modified()).ok()
            });
            let old = all.iter().rev().skip(count).filter(|digest| !in_use.contains(digest));
            old.for_each(|digest| blobs.remove(digest));
            Ok(())
        });
        pruned.await
    }

    pub(crate) async fn progress(&self, digest: Digest) -> Result<Progress, Status> {
        self.blocking(move |blobs| Ok(blobs.look(&digest))).await
    }

    pub(crate) async fn append(
        &self,
        digest: Digest,
        offset: u64,
        size: u64,
        piece: Bytes,
    ) -> Result<Progress, Status> {
        self.blocking(move |blobs| blobs.append_now(digest, offset, size, &piece)).await
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T, Status> + Send + 'static,
    ) -> Result<T, Status> {
        let blobs = self.clone();
        tokio::task::spawn_blocking(move || work(&blobs))
            .await
            .map_err(|error| storage(io::Error::other(error)))?
    }

    fn look(&self, digest: &Digest) -> Progress {
        match self.path(digest).metadata() {
            Ok(whole) => Progress { received: whole.len(), complete: true },
            Err(_) => Progress {
                received: self.0.uploads.join(digest.hex()).metadata().map_or(0, |part| part.len()),
                complete: false,
            },
        }
    }

    fn append_now(
        &self,
        digest: Digest,
        offset: u64,
        size: u64,
        piece: &[u8],
    ) -> Result<Progress, Status> {
        let _appending = self.0.appending.lock().unwrap_or_else(PoisonError::into_inner);
        let (progress, received) = (self.look(&digest), offset.saturating_add(piece.len() as u64));
        if progress.complete {
            return Ok(progress);
        } else if size > MAX_IMAGE_BYTES {
            return Err(Status::new(
                413,
                "RequestEntityTooLarge",
                format!("an image may be at most {} MiB", MAX_IMAGE_BYTES >> 20),
            ));
        } else if offset != progress.received {
            return Err(Status::new(
                409,
                "Conflict",
                format!("the upload is at byte {}, not {offset}", progress.received),
            ));
        } else if received > size {
            return Err(Status::bad_request("the piece goes past the end of the image"));
        } else if offset == 0 {
            self.drop_stale_uploads().map_err(storage)?;
        }
        let part = self.0.uploads.join(digest.hex());
        File::options()
            .append(true)
            .create(true)
            .open(&part)
            .and_then(|mut file| file.write_all(piece))
            // An upload that has filled the disk must not keep the store from its commits.
            .inspect_err(|_| drop(fs::remove_file(&part)))
            .map_err(storage)?;
        if received == size {
            let file = NamedTempFile::from_parts(
                File::open(&part).map_err(storage)?,
                tempfile::TempPath::try_from_path(part).map_err(storage)?,
            );
            self.accept(file, digest)?;
        }
        Ok(Progress { received, complete: received == size })
    }

    /// A file for a download, to be given to [`Blobs::accept`].
    pub(super) fn scratch(&self) -> io::Result<NamedTempFile> {
        NamedTempFile::new_in(&self.0.uploads)
    }

    /// Takes the file in if it is of the right sort, with this digest. Otherwise it is removed.
    pub(super) fn accept(&self, file: NamedTempFile, digest: Digest) -> Result<(), Status> {
        let (mut content, mut head, mut hasher) =
            (file.reopen().map_err(storage)?, Vec::new(), Hasher::default());
        (&mut content).take(self.0.magic.0.len() as u64).read_to_end(&mut head).map_err(storage)?;
        io::copy(&mut head.as_slice().chain(content), &mut hasher).map_err(storage)?;
        if hasher.finish() != digest {
            return Err(Status::bad_request(format!(
                "the content does not have the digest {digest}; did the file change on the way?"
            )));
        } else if head != self.0.magic.0 {
            return Err(Status::bad_request(self.0.magic.1));
        }
        if let Some((term, name)) = self.in_database(&digest) {
            let content = fs::read(file.path()).map_err(storage)?;
            term.put_file(&name, &content).map_err(|error| storage(io::Error::other(error)))?;
        }
        files::persist(file, &self.path(&digest)).map_err(storage)
    }

    fn drop_stale_uploads(&self) -> io::Result<()> {
        let mut uploads = Vec::new();
        for entry in fs::read_dir(&self.0.uploads)? {
            let entry = entry?;
            uploads.extend(
                entry.metadata().and_then(|it| it.modified()).ok().map(|at| (at, entry.path())),
            );
        }
        uploads.sort();
        uploads.iter().rev().skip(MAX_UPLOADS - 1).try_for_each(|(_, path)| fs::remove_file(path))
    }
}

fn storage(error: io::Error) -> Status {
    Status::new(
        507,
        "InsufficientStorage",
        format!("the controller cannot store the image: {error}"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const IMAGE: &[u8] = b"\0asm and the rest";

    #[test]
    fn an_upload_resumes_and_counts_only_when_whole() {
        let dir = tempfile::tempdir().unwrap();
        let (blobs, digest, size) =
            (Blobs::open(dir.path()).unwrap(), Digest::of(IMAGE), IMAGE.len() as u64);
        blobs.append_now(digest, 0, size, &IMAGE[..6]).unwrap();
        assert_eq!(
            (blobs.look(&digest), blobs.list().unwrap()),
            (Progress { received: 6, complete: false }, vec![])
        );
        assert_eq!(blobs.append_now(digest, 0, size, IMAGE).unwrap_err().code, 409);
        assert!(blobs.append_now(digest, 6, size, &IMAGE[6..]).unwrap().complete);
        assert_eq!(
            (blobs.read(&digest).unwrap(), blobs.list().unwrap()),
            (IMAGE.to_vec(), vec![digest])
        );

        fs::write(blobs.path(&digest), b"rot").unwrap();
        assert!(blobs.read(&digest).is_err());
        assert!(!blobs.look(&digest).complete);
    }

    #[test]
    fn a_wrong_digest_and_a_file_that_is_not_wasm_leave_nothing() {
        let dir = tempfile::tempdir().unwrap();
        let blobs = Blobs::open(dir.path()).unwrap();
        for (digest, content, complaint) in [
            (Digest::of(b"other"), IMAGE, "digest"),
            (Digest::of(b"\x7fELF"), b"\x7fELF", "not WebAssembly"),
        ] {
            let refusal = blobs.append_now(digest, 0, content.len() as u64, content).unwrap_err();
            assert!(refusal.message.contains(complaint), "{refusal}");
            assert_eq!(blobs.look(&digest), Progress { received: 0, complete: false });
        }
    }
}
