//! The certificates of the Ingresses, chosen by the name that a client asks for.

use std::io;
use std::sync::{Arc, Mutex};

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::Acceptor;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use skerry_io::crypto_provider;
use skerry_protocol::site::{HostCertificate, host_matches};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;

use skerry_io::lock;

/// A TLS record with the fatal alert `unrecognized_name`, which a client can put into words.
const UNRECOGNIZED_NAME: [u8; 7] = [21, 3, 3, 0, 2, 2, 112];

struct Entry {
    hosts: Vec<String>,
    config: Arc<ServerConfig>,
}

#[derive(Default)]
pub(super) struct Certificates(Mutex<Vec<Entry>>);

impl Certificates {
    /// Replaces them all, and returns what is wrong with those that it has to leave out.
    pub(super) fn set(&self, certificates: &[HostCertificate]) -> Vec<String> {
        let (mut entries, mut problems) = (Vec::new(), Vec::new());
        for certificate in certificates {
            let HostCertificate { hosts, secret, .. } = certificate;
            match configure(certificate) {
                Ok(config) => entries.push(Entry { hosts: hosts.clone(), config: config.into() }),
                Err(why) => problems.push(format!("Ingress cannot use the Secret {secret}: {why}")),
            }
        }
        *lock(&self.0) = entries;
        problems
    }

    fn choose(&self, name: Option<&str>) -> Option<Arc<ServerConfig>> {
        let entries = lock(&self.0);
        let name = name.unwrap_or_default().trim_end_matches('.');
        let first = |fits: &dyn Fn(&[String]) -> bool| entries.iter().find(|it| fits(&it.hosts));
        let entry = first(&|hosts| hosts.iter().any(|host| host == name))
            .or_else(|| first(&|hosts| hosts.iter().any(|host| host_matches(host, name))))
            .or_else(|| first(&<[String]>::is_empty));
        entry.map(|entry| entry.config.clone())
    }

    pub(super) async fn accept<T>(&self, stream: T) -> io::Result<TlsStream<T>>
    where
        T: AsyncRead + AsyncWrite + Unpin,
    {
        let mut start = LazyConfigAcceptor::new(Acceptor::default(), stream).await?;
        let Some(config) = self.choose(start.client_hello().server_name()) else {
            start.io.write_all(&UNRECOGNIZED_NAME).await?;
            return Err(io::Error::other("no Ingress has a certificate for the name"));
        };
        start.into_stream(config).await
    }
}

fn without_bom(pem: &[u8]) -> &[u8] {
    pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem)
}

/// No error quotes the Secret, since it goes to the log.
fn configure(certificate: &HostCertificate) -> Result<ServerConfig, String> {
    let chain = CertificateDer::pem_slice_iter(without_bom(&certificate.chain));
    let chain = chain.collect::<Result<Vec<_>, _>>().ok().filter(|chain| !chain.is_empty());
    let chain = chain.ok_or("tls.crt holds no certificate in PEM")?;
    let key = PrivateKeyDer::from_pem_slice(without_bom(&certificate.key))
        .map_err(|_| "tls.key holds no unencrypted private key in PEM")?;
    let provider = crypto_provider();
    let key = CertifiedKey::from_der(chain, key, &provider).map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) => "tls.key is not the key of tls.crt".to_owned(),
        rustls::Error::InvalidCertificate(why) => format!("tls.crt is not valid: {why}"),
        _ => "tls.key is not RSA of 2048 to 4096 bits, ECDSA P-256 or P-384, or Ed25519".to_owned(),
    })?;
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(key)));
    config.alpn_protocols = vec![b"http/1.1".into(), b"http/1.0".into()];
    Ok(config)
}
