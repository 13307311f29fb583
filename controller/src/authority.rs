//! The cluster's keys: its CA, the controller's session and signing keys, and the first user.
//! They are made at the first start, and every device pins them.

use std::io;
use std::path::Path;
use std::sync::Arc;

use rcgen::{
    BasicConstraints, Certificate, CertificateParams, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
    PublicKeyData, SignatureAlgorithm,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use serde::{Deserialize, Serialize};
use skerry_io::{ClientCertificate, EMBEDDED_BROKER_NAME, files};
use skerry_protocol::enrol::Cluster;
use skerry_protocol::keys::{self, KeyError, SecretKey, SigningKey, TlsKey};
use skerry_protocol::{ClusterName, Digest, IdError, Identity, UserName, decode, encode};
use tokio_rustls::TlsAcceptor;

use crate::directory::Credential;

const CLUSTER_NAME: &str = "default";
const ADMIN: &str = "admin";

#[derive(Debug, thiserror::Error)]
pub enum AuthorityError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(
        "the file is damaged, or from a later release; put back a copy or run `skerry restore` on an empty directory, since every device pins these keys"
    )]
    Damaged,
    #[error(
        "the file is missing, but the directory has been in use; put back a copy or run `skerry restore` on an empty directory, since new keys would lock every device out"
    )]
    Missing,
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error(transparent)]
    Name(#[from] IdError),
    #[error(transparent)]
    Certificate(#[from] rcgen::Error),
}

/// On disk: this, encoded behind its format byte, and then the SHA-256 of that.
#[derive(Serialize, Deserialize)]
struct Stored {
    cluster: ClusterName,
    session_key: SecretKey,
    signing_seed: [u8; 32],
    ca_name: String,
    ca_key_pem: String,
    ca_pem: String,
    admin_key: SecretKey,
    admin_tls_key_pem: String,
    admin_pem: String,
}

pub(crate) struct Authority {
    pub cluster: Cluster,
    pub session_key: SecretKey,
    pub signing_key: SigningKey,
    pub ca_pem: String,
    pub admin: User,
    /// All of it, as it is stored.
    pub file: Vec<u8>,
    issuer: Issuer<'static, KeyPair>,
}

pub(crate) struct User {
    pub name: UserName,
    pub key: SecretKey,
    pub tls_key_pem: String,
    pub certificate_pem: String,
    pub credential: Credential,
}

impl Authority {
    pub(crate) fn open(path: &Path, may_create: bool) -> Result<Self, AuthorityError> {
        match std::fs::read(path) {
            Ok(file) => Self::read(file),
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
            Err(_) if !may_create => Err(AuthorityError::Missing),
            Err(_) => {
                let body = encode(&generate()?);
                let file = [&body[..], &Digest::of(&body).0].concat();
                files::write_private(path, &file)?;
                Self::read(file)
            }
        }
    }

    pub(crate) fn read(file: Vec<u8>) -> Result<Self, AuthorityError> {
        let body = file.split_last_chunk().filter(|(body, sum)| Digest::of(body).0 == **sum);
        let stored: Stored =
            body.and_then(|(body, _)| decode(body).ok()).ok_or(AuthorityError::Damaged)?;
        let signing_key = SigningKey::from_seed(&stored.signing_seed)?;
        let certificate = CertificateDer::from_pem_slice(stored.admin_pem.as_bytes())
            .map_err(|_| AuthorityError::Damaged)?;
        Ok(Self {
            cluster: Cluster {
                name: stored.cluster,
                session_key: stored.session_key.public()?,
                signing_key: signing_key.verifying(),
            },
            session_key: stored.session_key,
            signing_key,
            issuer: Issuer::new(ca_params(&stored.ca_name), KeyPair::from_pem(&stored.ca_key_pem)?),
            ca_pem: stored.ca_pem,
            file,
            admin: User {
                name: ADMIN.parse()?,
                credential: Credential::Keys {
                    session: stored.admin_key.public()?,
                    certificate: Digest::of(&certificate),
                },
                key: stored.admin_key,
                tls_key_pem: stored.admin_tls_key_pem,
                certificate_pem: stored.admin_pem,
            },
        })
    }

    /// Only the key is the requester's. Every other field is set here.
    pub(crate) fn client_certificate(
        &self,
        name: &str,
        public_key: &[u8],
    ) -> Result<Certificate, rcgen::Error> {
        if public_key.len() != 65 {
            return Err(rcgen::Error::CouldNotParseKeyPair);
        }
        leaf_params(name, ExtendedKeyUsagePurpose::ClientAuth)
            .signed_by(&P256(public_key), &self.issuer)
    }

    /// For the controller's own connection. It lasts for one run.
    pub(crate) fn controller_certificate(&self) -> Result<ClientCertificate, AuthorityError> {
        let key = TlsKey::generate()?;
        Ok(ClientCertificate {
            der: self.client_certificate("controller", &key.public()?)?.der().to_vec(),
            key,
        })
    }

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

    /// With a certificate that lasts for one run. A client may show one of this CA, or none.
    fn server_tls(&self, subject: &str, names: Vec<String>) -> Result<TlsAcceptor, rustls::Error> {
        fn general(error: impl std::error::Error) -> rustls::Error {
            rustls::Error::General(error.to_string())
        }
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).map_err(general)?;
        let mut params = leaf_params(subject, ExtendedKeyUsagePurpose::ServerAuth);
        params.subject_alt_names =
            CertificateParams::new(names).map_err(general)?.subject_alt_names;
        let certificate = params.signed_by(&key, &self.issuer).map_err(general)?;
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(self.ca_pem.as_bytes()).map_err(general)?)?;
        let provider = skerry_io::crypto_provider();
        let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(clients.allow_unauthenticated().build().map_err(general)?)
            .with_single_cert(
                vec![certificate.der().clone()],
                PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
            )?;
        // No client resumes, and tickets would only cost metered bytes.
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config).into())
    }
}

fn could_name_broker(name: &str) -> bool {
    name.contains('*') || name.trim_end_matches('.').eq_ignore_ascii_case(EMBEDDED_BROKER_NAME)
}

fn generate() -> Result<Stored, AuthorityError> {
    let ca_key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
    let ca_name = format!("skerry-{}", &Digest::of(ca_key.der_bytes()).hex()[..8]);
    let params = ca_params(&ca_name);
    let admin_tls_key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
    let admin = leaf_params(
        &Identity::User(ADMIN.parse()?).to_string(),
        ExtendedKeyUsagePurpose::ClientAuth,
    );
    Ok(Stored {
        cluster: CLUSTER_NAME.parse()?,
        session_key: SecretKey::generate()?,
        signing_seed: keys::random()?,
        ca_pem: params.self_signed(&ca_key)?.pem(),
        admin_key: SecretKey::generate()?,
        admin_pem: admin.signed_by(&admin_tls_key, &Issuer::from_params(&params, &ca_key))?.pem(),
        admin_tls_key_pem: admin_tls_key.serialize_pem(),
        ca_key_pem: ca_key.serialize_pem(),
        ca_name,
    })
}

/// Valid at any time that a clock can show: access ends by revocation, not by date.
fn params(common_name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_before = rcgen::date_time_ymd(1970, 1, 1);
    params.not_after = rcgen::date_time_ymd(9999, 12, 31);
    params
}

fn ca_params(name: &str) -> CertificateParams {
    let mut params = params(name);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

fn leaf_params(name: &str, purpose: ExtendedKeyUsagePurpose) -> CertificateParams {
    let mut params = params(name);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![purpose];
    params.use_authority_key_identifier_extension = true;
    params
}

struct P256<'a>(&'a [u8]);

impl PublicKeyData for P256<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &PKCS_ECDSA_P256_SHA256
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn passes_for(server: TlsAcceptor, authority: &Authority, name: &'static str) -> bool {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(authority.ca_pem.as_bytes()).unwrap()).unwrap();
        let client = rustls::ClientConfig::builder_with_provider(skerry_io::crypto_provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        let client = tokio_rustls::TlsConnector::from(Arc::new(client));
        let (near, far) = tokio::io::duplex(1 << 16);
        tokio::join!(client.connect(name.try_into().unwrap(), near), server.accept(far)).0.is_ok()
    }

    #[tokio::test]
    async fn the_door_cannot_pass_for_the_broker_whatever_it_is_called() {
        let dir = tempfile::tempdir().unwrap();
        let authority = Authority::open(&dir.path().join("keys"), true).unwrap();
        let names = ["fleet.example", "Broker.Skerry.Invalid", "*.skerry.invalid"];
        let door = authority.door_tls(names.map(str::to_owned).into()).unwrap();
        assert!(passes_for(door.clone(), &authority, "fleet.example").await);
        assert!(!passes_for(door, &authority, EMBEDDED_BROKER_NAME).await);
        let broker = authority.broker_tls(Vec::new()).unwrap();
        assert!(passes_for(broker, &authority, EMBEDDED_BROKER_NAME).await);
    }

    #[test]
    fn keys_are_made_once_and_never_silently_again() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("keys");
        assert!(matches!(Authority::open(&path, false), Err(AuthorityError::Missing)));
        let first = Authority::open(&path, true).unwrap();
        assert_eq!(Authority::open(&path, true).unwrap().cluster, first.cluster);

        let mut bytes = std::fs::read(&path).unwrap();
        bytes[20] ^= 1;
        std::fs::write(&path, bytes).unwrap();
        assert!(matches!(Authority::open(&path, true), Err(AuthorityError::Damaged)));
    }
}
