//! Pulls Wasm artifacts from OCI registries. Only the controller does; devices never reach one.

use std::net::IpAddr;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::StreamExt;
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::errors::{OciDistributionError, OciErrorCode};
use oci_client::manifest::{ImageIndexEntry, OciDescriptor, OciImageManifest};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};
use serde_json::Value;
use skerry_protocol::Digest;
use skerry_protocol::parcel::MAX_IMAGE_BYTES;
use tokio::io::AsyncWriteExt;
use tokio::sync::Semaphore;

use super::referrers::Search;
use super::{Blobs, Signers};
use crate::json::Json;

const AT_ONCE: usize = 4;
const STALL: Duration = Duration::from_secs(30);
/// For a whole pull, so that a registry which trickles cannot hold a turn for ever.
const PULL_WITHIN: Duration = Duration::from_secs(1800);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Pull {
    pub reference: String,
    /// A user and a password.
    pub login: Option<(String, String)>,
}

impl std::fmt::Debug for Pull {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.reference)
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Pulled {
    pub digest: Digest,
    pub size: u64,
    /// The key that has signed it, where one is required.
    pub signer: Option<Digest>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum PullError {
    #[error(
        "this is a Linux container image, and Skerry runs WebAssembly. Build the program for wasm32-wasip2, and push the .wasm file with `skerry push` or `oras push`"
    )]
    ContainerImage,
    #[error("the artifact must have exactly one WebAssembly layer, and has {0}")]
    Layers(usize),
    #[error("the file is larger than {} MiB", MAX_IMAGE_BYTES >> 20)]
    TooLarge,
    #[error("the registry refused access; name a Secret for it in imagePullSecrets")]
    Unauthorized,
    #[error("the registry has no such image; check its name and tag")]
    NotFound,
    #[error(
        "it is not signed by a key that the cluster requires; sign it with `cosign sign --key`"
    )]
    Unsigned,
    #[error("the cluster requires a signature, and looking for one failed: {0}")]
    Unverified(String),
    #[error("the pull took more than {} minutes", PULL_WITHIN.as_secs() / 60)]
    TooSlow,
    #[error("{0}")]
    Other(String),
}

impl From<OciDistributionError> for PullError {
    fn from(error: OciDistributionError) -> Self {
        use OciErrorCode::{ManifestUnknown, NameUnknown, NotFound};
        match error {
            OciDistributionError::RegistryError { envelope, .. }
                if matches!(
                    envelope.errors.first().map(|error| &error.code),
                    Some(ManifestUnknown | NameUnknown | NotFound)
                ) =>
            {
                Self::NotFound
            }
            OciDistributionError::UnauthorizedError { .. }
            | OciDistributionError::AuthenticationFailure(_) => Self::Unauthorized,
            other => other_error(other),
        }
    }
}

/// With its causes, since the outermost says only that a request failed.
pub(super) fn other_error(error: impl std::error::Error) -> PullError {
    let chain =
        std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    PullError::Other(chain.map(ToString::to_string).collect::<Vec<_>>().join(": "))
}

pub(crate) struct Registries {
    blobs: Blobs,
    insecure: Vec<String>,
    signers: Signers,
    turns: Semaphore,
}

impl Registries {
    pub(crate) fn new(blobs: Blobs, insecure: Vec<String>, signers: Signers) -> Self {
        Self { blobs, insecure, signers, turns: Semaphore::new(AT_ONCE) }
    }

    pub(crate) async fn pull(&self, pull: &Pull) -> Result<Pulled, String> {
        let _turn = self.turns.acquire().await;
        let outcome = tokio::time::timeout(PULL_WITHIN, self.download(pull))
            .await
            .unwrap_or(Err(PullError::TooSlow));
        outcome.map_err(|error| error.to_string())
    }

    async fn download(&self, pull: &Pull) -> Result<Pulled, PullError> {
        let reference: Reference = pull.reference.parse().map_err(other_error)?;
        let plain = is_loopback(reference.registry())
            || self.insecure.iter().any(|host| host == reference.registry());
        // The HTTP client takes the process's provider. It is an error only to install it twice.
        let _ = (*skerry_io::crypto_provider()).clone().install_default();
        // A client remembers one login for each registry, so pulls cannot share one.
        let client = Client::try_from(ClientConfig {
            protocol: if plain { ClientProtocol::Http } else { ClientProtocol::Https },
            platform_resolver: Some(Box::new(wasm_platform)),
            connect_timeout: Some(STALL),
            read_timeout: Some(STALL),
            ..ClientConfig::default()
        })?;
        let auth = pull.login.clone().map_or(RegistryAuth::Anonymous, |(user, password)| {
            RegistryAuth::Basic(user, password)
        });
        let (manifest, own, index) =
            client.pull_image_manifest_and_list_digest(&reference, &auth).await?;
        let layer = wasm_layer(&manifest)?;
        let digest: Digest = layer.digest.parse().map_err(other_error)?;
        let size = u64::try_from(layer.size)
            .ok()
            .filter(|size| *size <= MAX_IMAGE_BYTES)
            .ok_or(PullError::TooLarge)?;
        // The client has held each of the two against its content, which names the next by digest.
        let manifests: Vec<_> = index.iter().chain([&own]).flat_map(|it| it.parse()).collect();
        let (signers, image) = (&self.signers, &reference);
        let search = Search { client: &client, auth: &auth, image, signers, trouble: None };
        let signer =
            if signers.are_required() { Some(search.signer(&manifests).await?) } else { None };
        if self.blobs.path(&digest).exists() {
            return Ok(Pulled { digest, size, signer });
        }

        let scratch = self.blobs.scratch().map_err(other_error)?;
        let mut file = tokio::fs::File::from_std(scratch.reopen().map_err(other_error)?);
        let (mut pieces, mut received) = (client.pull_blob_stream(&reference, layer).await?, 0);
        while let Some(piece) = pieces.next().await.transpose().map_err(other_error)? {
            received += piece.len() as u64;
            if received > MAX_IMAGE_BYTES {
                return Err(PullError::TooLarge);
            }
            file.write_all(&piece).await.map_err(other_error)?;
        }
        file.flush().await.map_err(other_error)?;
        let blobs = self.blobs.clone();
        tokio::task::spawn_blocking(move || blobs.accept(scratch, digest))
            .await
            .map_err(other_error)?
            .map_err(other_error)?;
        Ok(Pulled { digest, size: received, signer })
    }
}

fn is_loopback(registry: &str) -> bool {
    let host = registry
        .rsplit_once(':')
        .filter(|(_, port)| port.parse::<u16>().is_ok())
        .map_or(registry, |(host, _)| host);
    host == "localhost"
        || host
            .trim_matches(['[', ']'])
            .parse::<IpAddr>()
            .is_ok_and(|address| address.is_loopback())
}

/// In an index, the entry for Wasm. Failing that the first, so that the error can say what it is.
fn wasm_platform(entries: &[ImageIndexEntry]) -> Option<String> {
    let is_wasm = |entry: &&ImageIndexEntry| {
        entry
            .platform
            .as_ref()
            .is_some_and(|platform| platform.architecture.to_string().starts_with("wasm"))
    };
    entries.iter().find(is_wasm).or(entries.first()).map(|entry| entry.digest.clone())
}

/// Tools disagree on media types, and `oras push` calls any file a tar. So a layer is also known by
/// its file name, or by being the only one of an artifact.
fn wasm_layer(manifest: &OciImageManifest) -> Result<&OciDescriptor, PullError> {
    let title = |layer: &OciDescriptor| {
        layer.annotations.as_ref().and_then(|it| it.get("org.opencontainers.image.title")).cloned()
    };
    let is_wasm = |layer: &&OciDescriptor| {
        layer.media_type.contains("wasm")
            || title(layer).is_some_and(|title| title.ends_with(".wasm"))
    };
    let is_container = ["image.config.v1+json", "container.image.v1+json"]
        .iter()
        .any(|kind| manifest.config.media_type.ends_with(kind));
    match (&manifest.layers.iter().filter(is_wasm).collect::<Vec<_>>()[..], &manifest.layers[..]) {
        ([layer], _) => Ok(layer),
        ([], _) if is_container => Err(PullError::ContainerImage),
        ([], [only]) => Ok(only),
        (found, _) => Err(PullError::Layers(found.len())),
    }
}

/// The user and password for a registry, from a Secret in either of Docker's formats.
pub(crate) fn registry_login(secret: &Value, registry: &str) -> Option<(String, String)> {
    let file = |key: &str| {
        serde_json::from_slice::<Value>(&STANDARD.decode(secret["data"][key].as_str()?).ok()?).ok()
    };
    let entries = file(".dockerconfigjson")
        .and_then(|config| config.get("auths").cloned())
        .or_else(|| file(".dockercfg"))?;
    let host = |server: &str| {
        let host = server
            .split_once("://")
            .map_or(server, |(_, rest)| rest)
            .split('/')
            .next()
            .unwrap_or_default();
        if host == "index.docker.io" { "docker.io".to_owned() } else { host.to_ascii_lowercase() }
    };
    let (_, entry) =
        entries.as_object()?.iter().find(|(server, _)| host(server) == host(registry))?;
    if let Some(user) = entry["username"].as_str() {
        return Some((user.to_owned(), entry["password"].text().to_owned()));
    }
    let pair = String::from_utf8(STANDARD.decode(entry["auth"].text()).ok()?).ok()?;
    pair.split_once(':').map(|(user, password)| (user.to_owned(), password.to_owned()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_login_goes_only_to_its_own_registry() {
        let config = json!({ "auths": {
            "https://depot.example:5000/v2/": { "auth": STANDARD.encode("pi:a:b") },
            "other.example": { "username": "u", "password": "p" },
        }});
        let secret =
            json!({ "data": { ".dockerconfigjson": STANDARD.encode(config.to_string()) } });
        assert_eq!(
            registry_login(&secret, "depot.example:5000"),
            Some(("pi".into(), "a:b".into()))
        );
        assert_eq!(registry_login(&secret, "other.example"), Some(("u".into(), "p".into())));
        assert_eq!(registry_login(&secret, "depot.example"), None);
    }
}
