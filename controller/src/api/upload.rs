//! The route by which a Wasm file comes in, piece by piece, and then its signature.

use serde_json::{Value, json};
use skerry_objects::Status;
use skerry_protocol::Digest;
use skerry_protocol::api::{Method, Request};

use crate::api::{Api, number};
use crate::images::{Blobs, cosign, signed};
use crate::json::Json;
use crate::work::Work;

/// Where a piece goes: its `offset`, and the `size` of the whole.
pub(crate) type Place = (u64, u64);

pub(crate) fn place(request: &Request) -> Result<Place, Status> {
    let required = |name| {
        number(request, name)?.ok_or_else(|| Status::bad_request(format!("{name} is required")))
    };
    Ok((required("offset")?, required("size")?))
}

impl Api {
    /// Says how far the upload is and, if the cluster requires it, whether the file is `signed`.
    pub(crate) async fn upload(
        &self,
        digest: Digest,
        piece: Option<Place>,
        request: Request,
    ) -> Result<Value, Status> {
        let progress = match piece {
            Some((offset, size)) => {
                self.blobs.append(digest, offset, size, request.body.clone()).await?
            }
            None => self.blobs.progress(digest).await?,
        };
        let signer = match request.method {
            Method::Put if piece.is_none() => {
                Some(self.signer(&self.blobs, digest, &request.body).await?)
            }
            _ => None,
        };
        // Also when it was there already: a manifest is about to name it, so it must be kept.
        let keep = self.engine.write(move |core| {
            let state = &mut core.state;
            core.images.stored(state, digest);
            if let Some(signer) = signer {
                signed::record(&mut state.store, digest, signer)?;
                state.queue.wake(Work::PinAll);
            }
            signed::may_run(&state.store, digest)
        });
        let is_signed = progress.complete && keep.await?;
        let mut answer = json!({ "received": progress.received, "complete": progress.complete });
        answer.set("signed", self.signers.are_required().then_some(is_signed).into());
        Ok(answer)
    }

    pub(crate) async fn signer(
        &self,
        blobs: &Blobs,
        digest: Digest,
        file: &[u8],
    ) -> Result<Digest, Status> {
        let invalid = |why: &str| Status::new(422, "Invalid", why);
        if !self.signers.are_required() {
            return Err(invalid("the controller has no --image-key to check a signature with"));
        }
        let signature = cosign::blob_signature(file)
            .ok_or_else(|| invalid("this is not a bundle or signature from `cosign sign-blob`"))?;
        let signers = self.signers.clone();
        let signer = blobs.examine(digest, move |wasm| signers.who_signed(wasm, &signature));
        signer.await?.ok_or_else(|| {
            invalid("the signature is of another file, or by no key that the cluster requires")
        })
    }
}
