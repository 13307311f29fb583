//! Looks in a registry for a manifest's signatures: among its referrers, where cosign 3 puts them,
//! and under its `.sig` tag, where earlier releases do.

use futures::StreamExt;
use oci_client::errors::OciDistributionError;
use oci_client::manifest::OciDescriptor;
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};
use skerry_protocol::Digest;

use super::registry::{PullError, other_error};
use super::{Signers, cosign};

/// Of referrers, and of the layers under a tag. Each costs a request or two.
const MAX_CANDIDATES: usize = 64;
/// A bundle with a certificate and a proof of inclusion takes about 10 kB.
const MAX_SIGNATURE_BYTES: usize = 256 << 10;
const BUNDLE: &str = "application/vnd.dev.sigstore.bundle";
/// What a bundle is listed as where a tag stands in for the referrers API.
const UNTYPED: &str = "application/vnd.oci.empty";
const SIGNATURE: &str = "dev.cosignproject.cosign/signature";

pub(super) struct Search<'a> {
    pub client: &'a Client,
    pub auth: &'a RegistryAuth,
    pub image: &'a Reference,
    pub signers: &'a Signers,
    /// The first thing that went wrong. It matters only if no signature is found elsewhere.
    pub trouble: Option<PullError>,
}

impl Search<'_> {
    /// A key that has signed one of the manifests.
    pub(super) async fn signer(mut self, manifests: &[Digest]) -> Result<Digest, PullError> {
        for manifest in manifests {
            if let Some(signer) = self.among_referrers(*manifest).await {
                return Ok(signer);
            }
            if let Some(signer) = self.under_tag(*manifest).await {
                return Ok(signer);
            }
        }
        Err(self.trouble.map_or(PullError::Unsigned, |why| PullError::Unverified(why.to_string())))
    }

    async fn among_referrers(&mut self, manifest: Digest) -> Option<Digest> {
        let subject = self.image.clone_with_digest(manifest.to_string());
        let referrers = self.client.pull_referrers(&subject, None).await;
        let candidates = self.found(referrers)?.manifests.into_iter().filter(|entry| {
            let kind = entry.artifact_type.as_deref();
            kind.is_none_or(|kind| kind.starts_with(BUNDLE) || kind.starts_with(UNTYPED))
        });
        let digests: Vec<_> = candidates.take(MAX_CANDIDATES).map(|entry| entry.digest).collect();
        for digest in digests {
            let layers = self.layers(self.image.clone_with_digest(digest)).await;
            if let Some(layer) = layers.first().filter(|it| it.media_type.starts_with(BUNDLE))
                && let Some(bundle) = self.content(layer).await
                && let Some(signer) = cosign::bundle_signer(self.signers, &bundle, manifest)
            {
                return Some(signer);
            }
        }
        None
    }

    async fn under_tag(&mut self, manifest: Digest) -> Option<Digest> {
        let (registry, repository) = (self.image.registry(), self.image.repository());
        let tag = format!("sha256-{}.sig", manifest.hex());
        let layers =
            self.layers(Reference::with_tag(registry.into(), repository.into(), tag)).await;
        // The newest come last.
        for layer in layers.iter().rev().take(MAX_CANDIDATES) {
            if let Some(signature) = layer.annotations.as_ref().and_then(|it| it.get(SIGNATURE))
                && let Some(payload) = self.content(layer).await
                && let Some(signer) =
                    cosign::tag_signer(self.signers, &payload, signature, manifest)
            {
                return Some(signer);
            }
        }
        None
    }

    async fn layers(&mut self, reference: Reference) -> Vec<OciDescriptor> {
        let pulled = self.client.pull_image_manifest(&reference, self.auth).await;
        self.found(pulled).map(|(manifest, _)| manifest.layers).unwrap_or_default()
    }

    async fn content(&mut self, layer: &OciDescriptor) -> Option<Vec<u8>> {
        let pieces = self.client.pull_blob_stream(self.image, layer).await;
        let (mut pieces, mut bytes) = (self.found(pieces)?, Vec::new());
        while let Some(piece) = pieces.next().await {
            match piece {
                Ok(piece) if bytes.len() + piece.len() > MAX_SIGNATURE_BYTES => return None,
                Ok(piece) => bytes.extend_from_slice(&piece),
                Err(error) => {
                    self.trouble.get_or_insert(other_error(error));
                    return None;
                }
            }
        }
        Some(bytes)
    }

    fn found<T>(&mut self, outcome: Result<T, OciDistributionError>) -> Option<T> {
        match outcome.map_err(PullError::from) {
            Ok(found) => return Some(found),
            Err(PullError::NotFound) => {}
            Err(error) => drop(self.trouble.get_or_insert(error)),
        }
        None
    }
}
