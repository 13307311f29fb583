//! TLS towards a broker. Dates are ignored, because a device may boot in 1970 or sleep for years.

use std::sync::Arc;

use rustls::client::danger::ServerCertVerifier;
use rustls::client::{WantsClientCert, WebPkiServerVerifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, TrustAnchor, UnixTime};
use rustls::{CertificateError, ClientConfig, ConfigBuilder, Error, RootCertStore};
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
    use rustls::crypto::ring::{default_provider, kx_group};
    // The default starts with P-384.
    let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
    Arc::new(rustls::crypto::CryptoProvider { kx_groups, ..default_provider() })
}

/// For a server of Skerry's own clients. One that has P-384 insists on it, which takes another round trip
/// and most of what a handshake costs either end.
pub fn lean_crypto_provider() -> Arc<rustls::crypto::CryptoProvider> {
    let mut provider = Arc::unwrap_or_clone(crypto_provider());
    provider.kx_groups.retain(|group| group.name() != rustls::NamedGroup::secp384r1);
    Arc::new(provider)
}

fn unreadable(why: impl std::fmt::Display) -> Error {
    Error::General(format!("not a PEM file of CA certificates: {why}"))
}

/// The certificates of a file in DER. The file is PEM, or one such certificate as Windows exports it.
pub fn certificates_from_pem(pem: &[u8]) -> Result<Vec<Vec<u8>>, Error> {
    let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem);
    let found = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
    let mut found = found.map_err(unreadable)?;
    if found.is_empty() {
        found.push(CertificateDer::from(pem));
        webpki::anchor_from_trusted_cert(&found[0]).map_err(|_| unreadable("it has none"))?;
    }
    found.iter().map(|der| anchor(der).map(|_| der.to_vec())).collect()
}

fn anchor(der: &[u8]) -> Result<Anchor, Error> {
    let der = CertificateDer::from(der);
    let anchor = webpki::anchor_from_trusted_cert(&der).map_err(unreadable)?;
    Ok(Anchor {
        subject: anchor.subject.to_vec(),
        public_key: anchor.subject_public_key_info.to_vec(),
    })
}

/// The CA certificates in a PEM file.
pub fn anchors_from_pem(pem: &[u8]) -> Result<Vec<Anchor>, Error> {
    certificates_from_pem(pem)?.iter().map(|der| anchor(der)).collect()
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

fn roots(trust: &Trust, extra: &[Vec<u8>]) -> RootCertStore {
    let pinned = |anchor: &Anchor| TrustAnchor {
        subject: anchor.subject.clone().into(),
        subject_public_key_info: anchor.public_key.clone().into(),
        name_constraints: None,
    };
    let mut roots = RootCertStore::empty();
    match trust {
        // Nobody else may vouch for the embedded broker.
        Trust::Cluster(anchor) => return RootCertStore::from_iter([pinned(anchor)]),
        Trust::Anchors(anchors) => roots.extend(anchors.iter().map(pinned)),
        Trust::System => {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
    }
    roots.add_parsable_certificates(extra.iter().map(|der| der.as_slice().into()));
    roots
}

pub fn system_roots() -> RootCertStore {
    roots(&Trust::System, &[])
}

fn verify(
    roots: RootCertStore,
    name: &str,
    (certificate, chain, now): (&CertificateDer<'_>, &[CertificateDer<'_>], UnixTime),
) -> Result<(), Error> {
    let usual =
        WebPkiServerVerifier::builder_with_provider(roots.into(), crypto_provider()).build();
    let usual = usual.map_err(|_| CertificateError::UnknownIssuer)?;
    let name = ServerName::try_from(name.trim_matches(['[', ']']));
    let name = name.map_err(|error| Error::General(error.to_string()))?;
    dateless(now, |at| usual.verify_server_cert(certificate, chain, &name, &[], at).map(drop))
}

fn builder(verifier: Arc<Verifier>) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, Error> {
    let builder = ClientConfig::builder_with_provider(crypto_provider());
    Ok(builder
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(verifier))
}

pub(crate) fn client_config(
    trust: &Trust,
    extra_roots: &[Vec<u8>],
    host: &str,
    certificate: Option<&ClientCertificate>,
) -> Result<ClientConfig, Error> {
    let name = if let Trust::Cluster(_) = trust { EMBEDDED_BROKER_NAME } else { host }.to_owned();
    let roots = roots(trust, extra_roots);
    let builder = builder(Verifier::new(move |certificate, chain, now| {
        verify(roots.clone(), &name, (certificate, chain, now))
    }))?;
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

/// For a WebSocket to the embedded broker. At the other end is the HTTPS door under any name, or a
/// load balancer or an inspecting proxy under this one. The broker's own TLS follows inside.
pub(crate) fn door_config(
    cluster: &Anchor,
    extra_roots: &[Vec<u8>],
    host: &str,
) -> Result<ClientConfig, Error> {
    use CertificateError::{NotValidForName, NotValidForNameContext};
    let (own, extra, host) =
        (Trust::Cluster(cluster.clone()), extra_roots.to_vec(), host.to_owned());
    let verifier = Verifier::new(move |certificate, chain, now| {
        // The name is checked after the chain.
        match verify(roots(&own, &[]), &host, (certificate, chain, now)) {
            Ok(())
            | Err(Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. })) => {
                Ok(())
            }
            Err(_) => verify(roots(&Trust::System, &extra), &host, (certificate, chain, now)),
        }
    });
    let mut config = builder(verifier)?.with_no_client_auth();
    config.alpn_protocols = vec![b"http/1.1".to_vec(), anchor_hint(cluster)];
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
