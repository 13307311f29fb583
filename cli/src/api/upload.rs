//! Sending a Wasm file, or an agent, to the controller.

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use serde::Deserialize;
use skerry_protocol::Digest;
use skerry_protocol::api::{Method, Request};

use super::progress::Progress;
use super::{Api, SKERRY_API, code_of};
use crate::files::read_up_to;
use crate::wasm::Wasm;

/// The most that a cut link costs, since an upload resumes after the last whole piece.
const PIECE_BYTES: usize = 256 * 1024;
/// Times in a row that the upload may come no further, as when two users send the same file.
const MAX_SETBACKS: u32 = 8;
const CONFLICT: u16 = 409;
/// A bundle with a certificate and a proof of inclusion takes about 10 kB.
pub(crate) const MAX_SIGNATURE_BYTES: u64 = 256 << 10;

#[derive(Deserialize)]
struct Blob {
    received: usize,
    complete: bool,
    /// `None` unless the cluster requires it.
    signed: Option<bool>,
}

impl Api {
    /// Sends what the controller does not have yet, and the signature if it requires one.
    pub(crate) async fn upload(&self, wasm: &Wasm, show_progress: bool) -> Result<()> {
        let path = format!("{SKERRY_API}/blobs/{}", wasm.digest);
        let blob = Blob::deserialize(self.call(Request::new(Method::Get, &path)).await?)?;
        let signed = blob.signed;
        ensure!(
            signed != Some(false) || wasm.signature.is_some(),
            "the cluster runs only signed images, and the file of {} has no signature beside it\n\
             Make one with `cosign sign-blob --key KEY --bundle FILE.wasm.sigstore.json FILE.wasm`.",
            wasm.name
        );
        if !blob.complete {
            self.send_pieces((&wasm.name, &wasm.bytes), &path, blob, show_progress).await?;
        }
        // Also for a file that is signed already, since this may be by the cluster's next key.
        let Some(file) = wasm.signature.as_ref().filter(|_| signed.is_some()) else {
            return Ok(());
        };
        let sent = async {
            let signature = read_up_to(file, MAX_SIGNATURE_BYTES)?;
            let request = Request::new(Method::Put, &path).with_param("signature", true);
            self.call(request.with_body("application/octet-stream", signature)).await
        };
        // As text, since the controller's refusal would otherwise be printed without the file.
        let sent = sent.await.map(drop).map_err(|error| anyhow!("{error}"));
        sent.with_context(|| format!("cannot use the signature {}", file.display()))
    }

    pub(crate) async fn upload_agent(
        &self,
        name: &str,
        digest: Digest,
        bytes: &Bytes,
    ) -> Result<()> {
        let path = format!("{SKERRY_API}/agents/{digest}");
        let blob = Blob::deserialize(self.call(Request::new(Method::Get, &path)).await?)?;
        let show_progress = !blob.complete;
        self.send_pieces((name, bytes), &path, blob, show_progress).await
    }

    async fn send_pieces(
        &self,
        (name, bytes): (&str, &Bytes),
        path: &str,
        mut blob: Blob,
        show_progress: bool,
    ) -> Result<()> {
        let (size, inquire) = (bytes.len(), || self.call(Request::new(Method::Get, path)));
        let mut progress = show_progress.then(|| Progress::start(name, size, blob.received));
        let (mut furthest, mut setbacks) = (0, 0);
        while !blob.complete {
            let offset = blob.received.min(size);
            let piece = bytes.slice(offset..size.min(offset + PIECE_BYTES));
            let request = Request::new(Method::Put, path)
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
                bail!("the upload of {name} makes no progress; try again");
            }
            furthest = furthest.max(blob.received);
            if let Some(progress) = &mut progress {
                progress.advance(if blob.complete { size } else { blob.received });
            }
        }
        Ok(())
    }
}
