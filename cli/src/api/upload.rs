//! Sending a Wasm file to the controller's image store.

use anyhow::{Result, bail};
use serde::Deserialize;
use skerry_protocol::api::{Method, Request};

use super::progress::Progress;
use super::{Api, SKERRY_API, code_of};
use crate::wasm::Wasm;

/// The most that a cut link costs, since an upload resumes after the last whole piece.
const PIECE_BYTES: usize = 256 * 1024;
/// Times in a row that the upload may come no further, as when two users send the same file.
const MAX_SETBACKS: u32 = 8;
const CONFLICT: u16 = 409;

#[derive(Deserialize)]
struct Blob {
    received: usize,
    complete: bool,
}

impl Api {
    /// Sends what the controller does not have yet.
    pub(crate) async fn upload(&self, wasm: &Wasm, show_progress: bool) -> Result<()> {
        let (path, size) = (format!("{SKERRY_API}/blobs/{}", wasm.digest), wasm.bytes.len());
        let inquire = || self.call(Request::new(Method::Get, &path));
        let mut blob = Blob::deserialize(inquire().await?)?;
        if blob.complete {
            return Ok(());
        }
        let mut progress = show_progress.then(|| Progress::start(&wasm.name, size, blob.received));
        let (mut furthest, mut setbacks) = (0, 0);
        while !blob.complete {
            let offset = blob.received.min(size);
            let piece = wasm.bytes.slice(offset..size.min(offset + PIECE_BYTES));
            let request = Request::new(Method::Put, &path)
                .with_param("offset", offset)
                .with_param("size", size)
                .with_body("application/octet-stream", piece);
            blob = Blob::deserialize(match self.call(request).await {
                Err(error) if code_of(&error) == Some(CONFLICT) => inquire().await?,
                Err(error) if code_of(&error).is_none() => {
                    bail!("the upload broke off: {error}; the same command will resume it")
                }
                answer => answer?,
            })?;
            setbacks = if blob.received > furthest { 0 } else { setbacks + 1 };
            if setbacks > MAX_SETBACKS {
                bail!("the upload of {} makes no progress; try again", wasm.name);
            }
            furthest = furthest.max(blob.received);
            if let Some(progress) = &mut progress {
                progress.advance(if blob.complete { size } else { blob.received });
            }
        }
        Ok(())
    }
}
