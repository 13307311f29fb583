//! A TLS verifier for whoever judges certificates in a way of their own.

use std::fmt;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};

type Check =
    dyn Fn(&CertificateDer<'_>, &[CertificateDer<'_>], UnixTime) -> Result<(), Error> + Send + Sync;

/// It always has the peer prove that it holds the key of the certificate that it shows.
pub struct Verifier {
    check: Box<Check>,
    demands_certificate: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    /// `check` gets the peer's certificate, the rest of its chain, and the time.
    pub fn new(
        check: impl Fn(&CertificateDer<'_>, &[CertificateDer<'_>], UnixTime) -> Result<(), Error>
        + Send
        + Sync
        + 'static,
    ) -> Arc<Self> {
        Self::with(Box::new(check), true)
    }

    /// For a server that looks the client's certificate up after the handshake, if there is one.
    pub fn possession_only() -> Arc<Self> {
        Self::with(Box::new(|_, _, _| Ok(())), false)
    }

    fn with(check: Box<Check>, demands_certificate: bool) -> Arc<Self> {
        let algorithms = crate::crypto_provider().signature_verification_algorithms;
        Arc::new(Self { check, demands_certificate, algorithms })
    }
}

impl fmt::Debug for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Verifier")
    }
}

/// The part that rustls's two verifiers have in common.
macro_rules! verify_signatures {
    ($($version:ident),*) => {
        $(fn $version(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            $version(message, certificate, signature, &self.algorithms)
        })*

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.algorithms.supported_schemes()
        }
    };
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        _dialled: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        (self.check)(certificate, chain, now).map(|()| ServerCertVerified::assertion())
    }

    verify_signatures!(verify_tls12_signature, verify_tls13_signature);
}

impl ClientCertVerifier for Verifier {
    fn client_auth_mandatory(&self) -> bool {
        self.demands_certificate
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        (self.check)(certificate, chain, now).map(|()| ClientCertVerified::assertion())
    }

    verify_signatures!(verify_tls12_signature, verify_tls13_signature);
}
