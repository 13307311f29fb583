//! TLS towards a broker. Dates are ignored, because a device may boot in 1970 or sleep for years.

use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, TrustAnchor, UnixTime};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use skerry_protocol::enrol::{Anchor, Trust};
use skerry_protocol::keys::TlsKey;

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
    let verifier = Dateless {
        inner: WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone())
            .build()
            .map_err(|e| general(&e))?,
        name: ServerName::try_from(name).map_err(|e| general(&e))?.to_owned(),
    };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    match certificate {
        Some(ClientCertificate { der, key }) => builder.with_client_auth_cert(
            vec![der.clone().into()],
            PrivatePkcs8KeyDer::from(key.0.clone()).into(),
        ),
        None => Ok(builder.with_no_client_auth()),
    }
}

/// Ordinary verification, at a time when the chain was valid.
#[derive(Debug)]
struct Dateless {
    inner: Arc<WebPkiServerVerifier>,
    name: ServerName<'static>,
}

impl ServerCertVerifier for Dateless {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _dialled: &ServerName<'_>,
        ocsp: &[u8],
        mut now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let verify =
            |at| self.inner.verify_server_cert(end_entity, intermediates, &self.name, ocsp, at);
        for _ in 0..DATE_TRIES {
            now = match verify(now) {
                Err(Error::InvalidCertificate(CertificateError::NotValidYetContext {
                    not_before,
                    ..
                })) => not_before,
                Err(Error::InvalidCertificate(CertificateError::ExpiredContext {
                    not_after,
                    ..
                })) => not_after,
                verdict => return verdict,
            };
        }
        verify(now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.inner.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.inner.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.inner.supported_verify_schemes()
    }
}
