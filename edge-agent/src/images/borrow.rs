//! Gets an image from another node of the site. Whatever goes wrong with that leaves the uplink.

use std::io::{self, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use skerry_io::write_record;
use skerry_podnet::Tunnel;
use skerry_protocol::lending::{Reply, Request};
use skerry_protocol::parcel::{MAX_IMAGE_BYTES, MAX_UNPACKED_BYTES};
use skerry_protocol::pod::Image;
use skerry_protocol::{Digest, Hasher, NodeName, encode};
use tempfile::NamedTempFile;
use tokio::io::AsyncReadExt;
use tokio::time::{Instant, timeout_at};

use super::{Workshop, size};
use crate::peers::read;
use crate::task::blocking;

/// For a lender's own download to get anywhere, and for the first bytes.
const STALLED_AFTER: Duration = Duration::from_secs(20);
/// For a lender to have the image, whatever it says of its progress.
const WAIT_AT_MOST: Duration = Duration::from_secs(30 * 60);
/// Below this, the LAN is no better than the uplink.
const MIN_BYTES_A_SECOND: u64 = 64 << 10;
pub(super) const PIECE_BYTES: usize = 256 << 10;

#[derive(Debug, thiserror::Error)]
enum Letdown {
    #[error("it does not have it")]
    Absent,
    #[error("it is too slow")]
    Slow,
    #[error("what it sent does not match the digest")]
    Wrong,
    #[error("{0}")]
    Broken(#[from] io::Error),
    #[error(transparent)]
    Disk(io::Error),
}

/// Stands for this image from this peer.
pub(super) fn pairing(image: Digest, peer: &NodeName) -> Digest {
    Digest::of(&[&image.0, peer.as_str().as_bytes()].concat())
}

async fn by<T>(deadline: Instant, work: impl Future<Output = io::Result<T>>) -> Result<T, Letdown> {
    Ok(timeout_at(deadline, work).await.map_err(|_| Letdown::Slow)??)
}

impl Workshop {
    pub(super) fn advance(&self) {
        self.progress.fetch_add(1, Relaxed);
    }

    /// A file with the digest `content`, which is the image's or that of its code. Only the disk can fail.
    pub(super) async fn borrow(
        &self,
        image: &Image,
        content: Digest,
    ) -> io::Result<Option<NamedTempFile>> {
        self.uplink.online().await;
        let lenders = match self.peers.are_listed() {
            true => self.uplink.lenders(image.digest).await,
            false => None,
        };
        let Some(lenders) = lenders else { return Ok(None) };
        let request = Request::Borrow { ticket: lenders.ticket, content };
        // All are called at once, so that those which are away cost their time together.
        let visits =
            Vec::from_iter(lenders.peers.iter().map(|peer| (peer, self.peers.visit(peer))));
        for (peer, visit) in visits {
            let Ok(Some(stream)) = timeout_at(Instant::now() + STALLED_AFTER, visit).await else {
                continue;
            };
            let name = &image.name;
            let _asking = self.asking.mark(pairing(image.digest, peer));
            match self.receive(stream, &request, image.digest, content).await {
                Ok((file, bytes)) => {
                    let what = if content == image.digest { "image" } else { "code of the image" };
                    tracing::info!("the node {peer} lent the {what} {name:?}: {}", size(bytes));
                    return Ok(Some(file));
                }
                Err(Letdown::Disk(error)) => return Err(error),
                Err(Letdown::Absent) => {}
                Err(why) => tracing::warn!("no image {name:?} from the node {peer}: {why}"),
            }
        }
        Ok(None)
    }

    async fn receive(
        &self,
        mut stream: Box<dyn Tunnel>,
        request: &Request,
        image: Digest,
        content: Digest,
    ) -> Result<(NamedTempFile, u64), Letdown> {
        let (began, mut seen) = (Instant::now(), None);
        let mut deadline = began + STALLED_AFTER;
        by(deadline, write_record(&mut stream, &encode(request))).await?;
        let size = loop {
            match by(deadline, read(&mut stream)).await? {
                Reply::Absent => return Err(Letdown::Absent),
                Reply::Sending { size } => break size,
                Reply::Pending { .. } if Instant::now() >= deadline => return Err(Letdown::Slow),
                Reply::Pending { progress } => {
                    if seen.replace(progress).is_some_and(|earlier| earlier != progress) {
                        deadline = (Instant::now() + STALLED_AFTER).min(began + WAIT_AT_MOST);
                        self.advance();
                    }
                }
            }
        };
        if size > if content == image { MAX_IMAGE_BYTES } else { MAX_UNPACKED_BYTES } {
            return Err(Letdown::Wrong);
        }
        let shelf = self.shelf.clone();
        let mut file = blocking(move || shelf.scratch(image)).await.map_err(Letdown::Disk)?;
        let (began, mut have, mut hasher) = (Instant::now(), 0, Hasher::default());
        while have < size {
            let mut piece = vec![0; PIECE_BYTES.min((size - have) as usize)];
            let earned = Duration::from_secs(have / MIN_BYTES_A_SECOND);
            let deadline = Instant::now().min(began + earned) + STALLED_AFTER;
            have += by(deadline, stream.read_exact(&mut piece)).await? as u64;
            self.advance();
            let write = move || {
                hasher
                    .write_all(&piece)
                    .and_then(|()| file.write_all(&piece))
                    .map(|()| (file, hasher))
            };
            (file, hasher) = blocking(write).await.map_err(Letdown::Disk)?;
        }
        if hasher.finish() == content { Ok((file, size)) } else { Err(Letdown::Wrong) }
    }
}
