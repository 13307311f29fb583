//! Packs images for devices, and serves the result in chunks. A parcel is made once for all the
//! nodes that want it, and can always be made again, so the folder is only a cache.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::future::Future;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use skerry_protocol::parcel::{self, Answer, CHUNK_BYTES, CodeSeal, Form, Offer, Parcel, Want};
use skerry_protocol::{Digest, Down, Identity};
use tokio::sync::Semaphore;

use super::Blobs;
use crate::authority::Authority;
use crate::gateway::{Command, GatewayHandle, Peer};

const MAX_PARCELS: usize = 256;
const MAX_CACHE_BYTES: u64 = 512 << 20;
/// Parcels that may wait to be made. A node that finds no room asks again.
const MAX_PREPARING: usize = 64;

/// Compiles `wasm` into `out` for a node, or fails if this build's engine for `target` is not `engine`.
#[derive(Debug, Clone)]
pub struct CompileJob {
    pub wasm: PathBuf,
    pub out: PathBuf,
    pub target: String,
    pub engine: String,
}

pub type Compiler = Arc<
    dyn Fn(CompileJob) -> Pin<Box<dyn Future<Output = Result<(), String>> + Send>> + Send + Sync,
>;

pub(crate) struct Parcels {
    dir: PathBuf,
    blobs: Blobs,
    agents: Blobs,
    authority: Arc<Authority>,
    gateway: GatewayHandle,
    compiler: Option<Compiler>,
    shelf: Mutex<Shelf>,
    /// One of each at a time, since both take a core and much memory. A long compilation does not
    /// hold up plain images.
    packing: Semaphore,
    compiling: Semaphore,
}

#[derive(Default)]
struct Shelf {
    preparing: BTreeMap<Want, BTreeSet<Peer>>,
    ready: BTreeMap<Want, Parcel>,
    files: BTreeMap<Digest, Stock>,
    clock: u64,
}

struct Stock {
    size: u64,
    /// Only a node that was offered a parcel may fetch it.
    offered_to: BTreeSet<Identity>,
    used: u64,
}

pub(super) fn make_empty(dir: &Path) -> io::Result<()> {
    match fs::remove_dir_all(dir) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => skerry_io::files::create_private_dir(dir),
    }
}

impl Parcels {
    pub(crate) fn open(
        dir: PathBuf,
        [blobs, agents]: [Blobs; 2],
        authority: Arc<Authority>,
        gateway: GatewayHandle,
        compiler: Option<Compiler>,
    ) -> io::Result<Arc<Self>> {
        make_empty(&dir)?;
        let (packing, compiling) = (Semaphore::new(1), Semaphore::new(1));
        Ok(Arc::new(Self {
            dir,
            blobs,
            agents,
            authority,
            gateway,
            compiler,
            shelf: Mutex::default(),
            packing,
            compiling,
        }))
    }

    /// The answer for now. When it is `Preparing`, the node is sent another.
    pub(crate) fn offer(
        self: &Arc<Self>,
        peer: Peer,
        want: Want,
        runtime: &tokio::runtime::Handle,
    ) -> Down {
        let mut shelf = self.shelf();
        if let Some(parcel) = shelf.ready.get(&want).cloned() {
            shelf.offer(&parcel, &peer);
            return Down::Offer(Offer { want, answer: Answer::Ready(parcel) });
        }
        if let Some(waiting) = shelf.preparing.get_mut(&want) {
            waiting.retain(|earlier| earlier.identity != peer.identity);
            waiting.insert(peer);
        } else if shelf.preparing.len() < MAX_PREPARING {
            shelf.preparing.insert(want.clone(), [peer].into());
            runtime.spawn(self.clone().prepare(want.clone()));
        }
        Down::Offer(Offer { want, answer: Answer::Preparing })
    }

    /// One small read of a file that was just written or is being read by others, so it is done in place.
    pub(crate) fn chunk(&self, peer: &Peer, digest: Digest, offset: u64) -> Down {
        let total =
            {
                let shelf = &mut *self.shelf();
                let Some(stock) = shelf.files.get_mut(&digest).filter(|stock| {
                    stock.offered_to.contains(&peer.identity) && offset <= stock.size
                }) else {
                    return Down::Missing { digest };
                };
                shelf.clock += 1;
                stock.used = shelf.clock;
                stock.size
            };
        let mut bytes = vec![0; (total - offset).min(CHUNK_BYTES as u64) as usize];
        match File::open(self.dir.join(digest.hex()))
            .and_then(|file| file.read_exact_at(&mut bytes, offset))
        {
            Ok(()) => Down::Chunk { digest, offset, total, bytes: bytes.into() },
            Err(_) => {
                self.shelf().remove(&digest);
                Down::Missing { digest }
            }
        }
    }

    async fn prepare(self: Arc<Self>, want: Want) {
        let made = self.clone().make(want.clone()).await;
        let waiting = {
            let mut shelf = self.shelf();
            let waiting = shelf.preparing.remove(&want).unwrap_or_default();
            if let Ok(parcel) = &made {
                shelf.ready.insert(want.clone(), parcel.clone());
                waiting.iter().for_each(|peer| shelf.offer(parcel, peer));
                while let Some(oldest) = shelf.surplus() {
                    shelf.remove(&oldest);
                    let _ = fs::remove_file(self.dir.join(oldest.hex()));
                }
            }
            waiting
        };
        let answer =
            made.map_or_else(|error| Answer::Unavailable(error.to_string()), Answer::Ready);
        for peer in waiting {
            self.gateway
                .submit(Command::Send(
                    peer,
                    Down::Offer(Offer { want: want.clone(), answer: answer.clone() }),
                ))
                .await;
        }
    }

    async fn make(self: Arc<Self>, want: Want) -> io::Result<Parcel> {
        let compiled = tempfile::NamedTempFile::new_in(&self.dir)?.into_temp_path();
        if let Form::Code { target, engine } = &want.form {
            let compiler = self
                .compiler
                .as_ref()
                .ok_or_else(|| io::Error::other("this controller does not compile"))?;
            let _turn = self.compiling.acquire().await;
            let job = CompileJob {
                wasm: self.blobs.path(&want.image),
                out: compiled.to_path_buf(),
                target: target.clone(),
                engine: engine.clone(),
            };
            compiler(job).await.map_err(io::Error::other)?;
        }
        let (_turn, parcels) = (self.packing.acquire().await, self.clone());
        tokio::task::spawn_blocking(move || parcels.pack(want, &compiled)).await?
    }

    fn pack(&self, want: Want, compiled: &Path) -> io::Result<Parcel> {
        let blobs = if let Form::Agent { .. } = want.form { &self.agents } else { &self.blobs };
        let (packed, base, seal) = match want.form {
            Form::Wasm { base } | Form::Agent { base } => {
                let base = base.and_then(|digest| Some((digest, blobs.read(&digest).ok()?)));
                let packed = parcel::pack(
                    &blobs.read(&want.image)?,
                    base.as_ref().map(|(_, bytes)| bytes.as_slice()),
                )?;
                (packed, base.map(|(digest, _)| digest), None)
            }
            Form::Code { engine, .. } => {
                let code = fs::read(compiled)?;
                let seal = self.authority.sign(&CodeSeal {
                    image: want.image,
                    engine,
                    code: Digest::of(&code),
                });
                (parcel::pack(&code, None)?, None, Some(seal))
            }
        };
        let digest = Digest::of(&packed);
        // The same parcel may answer another want, and be in the middle of a download.
        let file = tempfile::NamedTempFile::new_in(&self.dir)?;
        fs::write(&file, &packed)?;
        file.persist(self.dir.join(digest.hex()))?;
        Ok(Parcel { digest, size: packed.len() as u64, base, seal })
    }

    fn shelf(&self) -> MutexGuard<'_, Shelf> {
        self.shelf.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Shelf {
    fn offer(&mut self, parcel: &Parcel, to: &Peer) {
        self.clock += 1;
        let stock = self.files.entry(parcel.digest).or_insert(Stock {
            size: parcel.size,
            offered_to: BTreeSet::new(),
            used: 0,
        });
        stock.used = self.clock;
        stock.offered_to.insert(to.identity.clone());
    }

    /// The parcel unused for longest, while the cache is over its limits.
    fn surplus(&self) -> Option<Digest> {
        let over = self.ready.len() > MAX_PARCELS
            || (self.files.len() > 1
                && self.files.values().map(|stock| stock.size).sum::<u64>() > MAX_CACHE_BYTES);
        self.files
            .iter()
            .filter(|_| over)
            .min_by_key(|(_, stock)| stock.used)
            .map(|(digest, _)| *digest)
    }

    fn remove(&mut self, digest: &Digest) {
        self.files.remove(digest);
        self.ready.retain(|_, parcel| parcel.digest != *digest);
    }
}
