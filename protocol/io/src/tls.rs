//! TLS towards a broker. Dates are ignored, because a device may boot in 1970 or sleep for years.

use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, TrustAnchor, UnixTime};
use rustls::{CertificateError, ClientConfig, Error, RootCertStore};
use skerry_protocol::Digest;
use skerry_protocol::enrol::{Anchor, Cluster, Trust};
use skerry_protocol::keys::TlsKey;
use skerry_protocol::rotation::ClusterKeys;

use crate::Verifier;

/// The embedded broker's certificate always has this name. It is never looked up.
pub const EMBEDDED_BROKER_NAME: &str = "broker.skerry.invalid";

/// Each try moves the time into the validity of one more certificate of the chain.
const DATE_TRIES: usize = 4;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ClientCertificate {
    pub der: Vec<u8>,
    pub key: TlsKey,
}

/// The one TLS stack of every Skerry program.
#[allow(
    deprecated,
    reason = "ring has no post-quantum exchange, but it cross-compiles plainly and keeps handshakes small"
)]
pub fn crypto_provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// The CA certificates in a PEM file.
pub fn anchors_from_pem(pem: &[u8]) -> Result<Vec<Anchor>, Error> {
    let unreadable =
        |why: String| Error::General(format!("not a PEM file of CA certificates: {why}"));
    let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem);
    let anchors = CertificateDer::pem_slice_iter(pem).map(|certificate| {
        let certificate = certificate.map_err(|error| unreadable(error.to_string()))?;
        let anchor = webpki::anchor_from_trusted_cert(&certificate)
            .map_err(|error| unreadable(error.to_string()))?;
        Ok(Anchor {
            subject: anchor.subject.to_vec(),
            public_key: anchor.subject_public_key_info.to_vec(),
        })
    });
    let anchors = anchors.collect::<Result<Vec<_>, Error>>()?;
    if anchors.is_empty() { Err(unreadable("it has none".into())) } else { Ok(anchors) }
}

/// The CA of one generation of a cluster's keys.
pub fn anchor_of(keys: &ClusterKeys) -> Result<Anchor, Error> {
    anchors_from_pem(keys.ca_pem.as_bytes())?.pop().ok_or(Error::NoCertificatesPresented)
}

/// Pins another generation of the cluster's keys. An outside broker stays trusted as it was.
pub fn repin(cluster: &mut Cluster, trust: &mut Trust, keys: &ClusterKeys) -> Result<(), Error> {
    if let Trust::Cluster(anchor) = trust {
        *anchor = anchor_of(keys)?;
    }
    (cluster.session_key, cluster.signing_key) = (keys.session_key, keys.signing_key);
    Ok(())
}

/// Offered by ALPN, so that the embedded broker shows a certificate from the CA that this client
/// knows, however many rotations it has missed.
pub fn anchor_hint(anchor: &Anchor) -> Vec<u8> {
    format!("ca-{}", &Digest::of(&anchor.public_key).hex()[..8]).into_bytes()
}

pub(crate) fn client_config(
    trust: &Trust,
    host: &str,
    certificate: Option<&ClientCertificate>,
) -> Result<ClientConfig, Error> {
    let pinned = |anchor: &Anchor| TrustAnchor {
        subject: anchor.subject.clone().into(),
        subject_public_key_info: anchor.public_key.clone().into(),
        name_constraints: None,
    };
    let mut roots = RootCertStore::empty();
    let mut name = host.trim_matches(['[', ']']);
    match trust {
        Trust::Cluster(anchor) => {
            roots.roots.push(pinned(anchor));
            name = EMBEDDED_BROKER_NAME;
        }
        Trust::Anchors(anchors) => roots.extend(anchors.iter().map(pinned)),
        Trust::System => {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
    }
    let provider = crypto_provider();
    let general = |error: &dyn std::error::Error| Error::General(error.to_string());
    let usual = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone());
    let usual = usual.build().map_err(|e| general(&e))?;
    let name = ServerName::try_from(name).map_err(|e| general(&e))?.to_owned();
    let verifier = Verifier::new(move |certificate, chain, now| {
        dateless(now, |at| usual.verify_server_cert(certificate, chain, &name, &[], at).map(drop))
    });
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(verifier);
    let mut config = match certificate {
        Some(ClientCertificate { der, key }) => builder.with_client_auth_cert(
            vec![der.clone().into()],
            PrivatePkcs8KeyDer::from(key.0.clone()).into(),
        )?,
        None => builder.with_no_client_auth(),
    };
    if let Trust::Cluster(anchor) = trust {
        config.alpn_protocols = vec![anchor_hint(anchor)];
    }
    Ok(config)
}

/// Ordinary verification, at a time when the chain was valid.
fn dateless(
    mut now: UnixTime,
    verify: impl Fn(UnixTime) -> Result<(), Error>,
) -> Result<(), Error> {
    for _ in 0..DATE_TRIES {
        now = match verify(now) {
            Err(Error::InvalidCertificate(
                CertificateError::NotValidYetContext { not_before: valid, .. }
                | CertificateError::ExpiredContext { not_after: valid, .. },
            )) => valid,
            verdict => return verdict,
        };
    }
    verify(now)
}
