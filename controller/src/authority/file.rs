//! `cluster.keys`: a header, the keys in postcard, and the SHA-256 of both.

use rcgen::{Issuer, KeyPair, PublicKeyData};
use serde::{Deserialize, Serialize};
use skerry_protocol::enrol::Cluster;
use skerry_protocol::keys::{self, SecretKey, SigningKey};
use skerry_protocol::{ClusterName, Digest, Identity, decode, encode};

use super::{ADMIN, AuthorityError, certificates};

const CLUSTER_NAME: &str = "default";
const HEADER: &[u8] = b"skerry keys 2\n";

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Stored {
    pub founded: Cluster,
    /// The newest first.
    pub generations: Vec<StoredGeneration>,
    pub admin: Admin,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct StoredGeneration {
    pub number: u32,
    /// In seconds of Unix time.
    pub created: Option<i64>,
    pub retired: bool,
    pub session_key: SecretKey,
    pub signing_seed: [u8; 32],
    pub ca_name: String,
    pub ca_key_pem: String,
    pub ca_pem: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Admin {
    pub key: SecretKey,
    pub tls_key_pem: String,
    pub certificate_pem: String,
}

/// It has no header, and one generation.
#[derive(Deserialize)]
struct FirstFormat {
    name: ClusterName,
    session_key: SecretKey,
    signing_seed: [u8; 32],
    ca_name: String,
    ca_key_pem: String,
    ca_pem: String,
    admin: Admin,
}

impl StoredGeneration {
    pub(super) fn new(number: u32) -> Result<Self, AuthorityError> {
        let ca_key = certificates::new_key()?;
        let ca_name = format!("skerry-{}", &Digest::of(ca_key.der_bytes()).hex()[..8]);
        Ok(Self {
            number,
            created: Some(jiff::Timestamp::now().as_second()),
            retired: false,
            session_key: SecretKey::generate()?,
            signing_seed: keys::random()?,
            ca_pem: certificates::ca_params(&ca_name).self_signed(&ca_key)?.pem(),
            ca_key_pem: ca_key.serialize_pem(),
            ca_name,
        })
    }
}

impl Admin {
    pub(super) fn new(issuer: &Issuer<'_, KeyPair>) -> Result<Self, AuthorityError> {
        let (tls_key, name) = (certificates::new_key()?, Identity::User(ADMIN.parse()?));
        let certificate = certificates::client(&name.to_string(), tls_key.der_bytes(), issuer)?;
        Ok(Self {
            key: SecretKey::generate()?,
            tls_key_pem: tls_key.serialize_pem(),
            certificate_pem: certificate.pem(),
        })
    }
}

impl Stored {
    /// Those of a new cluster.
    pub(super) fn found() -> Result<Self, AuthorityError> {
        let first = StoredGeneration::new(1)?;
        let admin = Admin::new(&super::Generation::of(&first)?.issuer)?;
        Self::founded_with(CLUSTER_NAME.parse()?, first, admin)
    }

    fn founded_with(
        name: ClusterName,
        first: StoredGeneration,
        admin: Admin,
    ) -> Result<Self, AuthorityError> {
        let session_key = first.session_key.public()?;
        let signing_key = SigningKey::from_seed(&first.signing_seed)?.verifying();
        let founded = Cluster { name, session_key, signing_key };
        Ok(Self { founded, generations: vec![first], admin })
    }

    pub(super) fn to_file(&self) -> Vec<u8> {
        let body = [HEADER, &encode(self)].concat();
        [&body[..], &Digest::of(&body).0].concat()
    }

    pub(super) fn from_file(file: &[u8]) -> Result<Self, AuthorityError> {
        let whole = file.split_last_chunk().filter(|(body, sum)| Digest::of(body).0 == **sum);
        let (body, _) = whole.ok_or(AuthorityError::Damaged)?;
        if let Some(body) = body.strip_prefix(HEADER) {
            return decode(body).map_err(|_| AuthorityError::Damaged);
        }
        let FirstFormat { name, session_key, signing_seed, ca_name, ca_key_pem, ca_pem, admin } =
            decode(body).map_err(|_| AuthorityError::Damaged)?;
        let first = StoredGeneration {
            number: 1,
            created: None,
            retired: false,
            session_key,
            signing_seed,
            ca_name,
            ca_key_pem,
            ca_pem,
        };
        Self::founded_with(name, first, admin)
    }
}
