//! TLS between agents. A peer is known by the digest of its certificate, as the controller signed
//! it into the site's document, so neither a chain nor a date is looked at.

use std::sync::Arc;

use rustls::client::Resumption;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::server::NoServerSessionStorage;
use rustls::version::TLS13;
use rustls::{CertificateError, ClientConfig, Error, ServerConfig};
use skerry_io::{ClientCertificate, Verifier, crypto_provider};

use super::Roll;

/// Names the version of what a line carries.
const PROTOCOL: &[u8] = b"skerry-peer/1";

/// Both take any node of the site. No session is resumed, since that would skip the check.
pub(super) fn configs(
    own: &ClientCertificate,
    roll: Arc<Roll>,
) -> Result<(ClientConfig, ServerConfig), Error> {
    let provider = crypto_provider();
    let listed = Verifier::new(move |certificate, _, _| {
        let peer = roll.with_certificate(certificate);
        peer.map(drop).ok_or(CertificateError::ApplicationVerificationFailure.into())
    });
    let chain = || vec![CertificateDer::from(own.der.clone())];
    let key = || PrivatePkcs8KeyDer::from(own.key.0.clone()).into();

    let mut client = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(listed.clone())
        .with_client_auth_cert(chain(), key())?;
    client.alpn_protocols = vec![PROTOCOL.to_vec()];
    client.resumption = Resumption::disabled();

    let mut server = ServerConfig::builder_with_provider(skerry_io::lean_crypto_provider())
        .with_protocol_versions(&[&TLS13])?
        .with_client_cert_verifier(listed)
        .with_single_cert(chain(), key())?;
    server.alpn_protocols = vec![PROTOCOL.to_vec()];
    server.session_storage = Arc::new(NoServerSessionStorage {});
    server.send_tls13_tickets = 0;
    Ok((client, server))
}
