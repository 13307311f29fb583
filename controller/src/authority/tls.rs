//! TLS for the embedded broker and the HTTPS door, which follows a rotation without a restart.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use rcgen::{CertificateParams, ExtendedKeyUsagePurpose};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use skerry_io::{
    EMBEDDED_BROKER_NAME, Verifier, anchor_hint, crypto_provider, lean_crypto_provider,
};
use tokio_rustls::TlsAcceptor;

use super::{Authority, Generation, Ring, certificates};

impl Authority {
    /// For the embedded broker, with the names by which other MQTT clients may dial it.
    pub(crate) fn broker_tls(&self, mut names: Vec<String>) -> Result<TlsAcceptor, rustls::Error> {
        names.push(EMBEDDED_BROKER_NAME.to_owned());
        self.server_tls("broker", names)
    }

    /// For the HTTPS door. Agents take any certificate of this CA that has the broker's name for the
    /// broker's, so this one has neither that name nor a wildcard that covers it.
    pub(crate) fn door_tls(&self, mut names: Vec<String>) -> Result<TlsAcceptor, rustls::Error> {
        names.retain(|name| !could_name_broker(name));
        self.server_tls("api", names)
    }

    /// A client may show any certificate, or none. Only one that is registered, by its digest, stands
    /// for anybody, so it makes no difference who signed it.
    fn server_tls(
        &self,
        subject: &'static str,
        names: Vec<String>,
    ) -> Result<TlsAcceptor, rustls::Error> {
        let chains = Chains { authority: self.clone(), subject, names, made: Mutex::default() };
        chains.for_client(&[])?;
        let mut config = ServerConfig::builder_with_provider(lean_crypto_provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(Verifier::possession_only())
            .with_cert_resolver(Arc::new(chains));
        // No client resumes, and tickets would only cost metered bytes.
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config).into())
    }
}

fn could_name_broker(name: &str) -> bool {
    name.contains('*') || name.trim_end_matches('.').eq_ignore_ascii_case(EMBEDDED_BROKER_NAME)
}

/// A server's certificates. Each lasts for one run.
struct Chains {
    authority: Authority,
    subject: &'static str,
    names: Vec<String>,
    /// By the generation that signed it, and the newest that vouches for that one.
    made: Mutex<BTreeMap<(u32, u32), Arc<CertifiedKey>>>,
}

impl Chains {
    /// A client that says which CA it knows gets a certificate from that one. Any other gets a chain
    /// that leads to every CA which is not retired.
    fn for_client(&self, hints: &[&[u8]]) -> Result<Arc<CertifiedKey>, rustls::Error> {
        let ring = self.authority.ring();
        let known = ring.all().find(|it| hints.contains(&&anchor_hint(&it.anchor)[..]));
        let (signer, top) = known.map_or((ring.issuing(), &ring.newest), |known| (known, known));
        let mut made = self.made.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(chain) = made.get(&(signer.number, top.number)) {
            return Ok(chain.clone());
        }
        let chain = Arc::new(self.make(&ring, signer, top.number)?);
        made.insert((signer.number, top.number), chain.clone());
        Ok(chain)
    }

    fn make(
        &self,
        ring: &Ring,
        signer: &Generation,
        top: u32,
    ) -> Result<CertifiedKey, rustls::Error> {
        let general = |error: rcgen::Error| rustls::Error::General(error.to_string());
        let key = certificates::new_key().map_err(general)?;
        let mut params =
            certificates::leaf_params(self.subject, ExtendedKeyUsagePurpose::ServerAuth);
        params.subject_alt_names =
            CertificateParams::new(self.names.clone()).map_err(general)?.subject_alt_names;
        let mut chain = vec![params.signed_by(&key, &signer.issuer).map_err(general)?.into()];
        for newer in ring.all().filter(|it| it.number > signer.number && it.number <= top) {
            let mut params = certificates::ca_params(&signer.ca_name);
            params.use_authority_key_identifier_extension = true;
            let vouched = params.signed_by(signer.issuer.key(), &newer.issuer);
            chain.push(vouched.map_err(general)?.into());
        }
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        CertifiedKey::from_der(chain, key, &crypto_provider())
    }
}

impl ResolvesServerCert for Chains {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.for_client(&Vec::from_iter(hello.alpn().into_iter().flatten())).ok()
    }
}

impl fmt::Debug for Chains {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.subject)
    }
}
