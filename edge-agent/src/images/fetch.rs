//! Brings a parcel onto a shelf. It outlasts any number of cuts.

use std::io::{self, Seek, SeekFrom, Write};
use std::sync::Arc;
use std::time::Duration;

use skerry_protocol::parcel::{MAX_UNPACKED_BYTES, Parcel, Want};
use skerry_protocol::{Backoff, Digest};
use tokio::time::{Instant, timeout};

use super::prepare::Failure;
use super::shelf::Shelf;
use super::{Workshop, size};
use crate::task::blocking;

/// The pause before a parcel is asked for again, when the last offer brought no byte of it.
const ASK_AGAIN: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(60));
/// Each report of progress costs a whole status.
const PROGRESS: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(15));

impl Workshop {
    /// Returns once all of it is there. `show` is told of the progress in words.
    pub(crate) async fn fetch(
        &self,
        shelf: &Arc<Shelf>,
        want: Want,
        show: impl Fn(String),
    ) -> Result<Parcel, Failure> {
        let mut again = ASK_AGAIN;
        loop {
            let parcel = self.uplink.offer(&want).await.map_err(Failure::Pull)?;
            if parcel.size > MAX_UNPACKED_BYTES {
                return Err(Failure::Pull(format!("at {} it is too large", size(parcel.size))));
            }
            let (before, after) =
                self.download((shelf.clone(), want.image), &parcel, &show).await?;
            if after >= parcel.size {
                return Ok(parcel);
            } else if after > before {
                again.reset();
            } else {
                let _ = timeout(again.wait(), self.uplink.next_session()).await;
            }
        }
    }

    /// Fetches until the parcel is whole or must be asked for again. Returns how much of it was
    /// on the shelf before, and is now.
    async fn download(
        &self,
        (shelf, image): (Arc<Shelf>, Digest),
        parcel: &Parcel,
        show: &impl Fn(String),
    ) -> io::Result<(u64, u64)> {
        let (_turn, own) = (self.downloads.acquire().await, parcel.clone());
        let mut file = blocking(move || shelf.open_part(image, &own)).await?;
        let before = file.seek(SeekFrom::End(0))?;
        let mut download = self.uplink.download(parcel.digest, before, Some(parcel.size));
        let (mut have, mut spacing) = (before, PROGRESS);
        let mut report_at = Instant::now() + spacing.wait();
        while let Ok(Some(bytes)) = download.next().await {
            have += bytes.len() as u64;
            self.advance();
            file = blocking(move || file.write_all(&bytes).map(|()| file)).await?;
            if Instant::now() >= report_at {
                report_at = Instant::now() + spacing.wait();
                show(format!("{}% of {}", have * 100 / parcel.size.max(1), size(parcel.size)));
            }
        }
        Ok((before, have))
    }
}
