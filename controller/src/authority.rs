//! The cluster's keys: its CA, the controller's session and signing keys, and the first user.
//!
//! A rotation adds a generation, and each session is served under the one that its client pins. A
//! retired generation is kept for one purpose: to tell a device that was away which keys hold now.

mod certificates;
mod file;
#[cfg(test)]
mod tests;
mod tls;

use std::io;
use std::path::Path;
use std::sync::{Arc, PoisonError, RwLock};

use rcgen::{Certificate, Issuer, KeyPair};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use skerry_io::{ClientCertificate, anchor_of, files};
use skerry_protocol::enrol::{Anchor, Cluster, Trust};
use skerry_protocol::keys::{
    KeyError, SecretKey, Signable, Signed, SigningKey, TlsKey, VerifyingKey,
};
use skerry_protocol::rotation::ClusterKeys;
use skerry_protocol::session::{self, Accepted};
use skerry_protocol::{Digest, IdError, UserName};

pub(crate) use self::certificates::certifies;
use self::file::{Stored, StoredGeneration};
use crate::directory::Credential;

const ADMIN: &str = "admin";
/// A handshake is tried against each. A device that misses so many rotations must join again.
pub(crate) const MAX_GENERATIONS: usize = 16;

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
    #[error("{MAX_GENERATIONS} generations of keys are in use; run `skerry keys retire` first")]
    TooMany,
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error(transparent)]
    Name(#[from] IdError),
    #[error(transparent)]
    Certificate(#[from] rcgen::Error),
}

/// Its clones share the keys.
#[derive(Clone)]
pub(crate) struct Authority {
    /// As it was founded. It tells one cluster from another, whatever has been rotated since.
    pub cluster: Cluster,
    ring: Arc<RwLock<Arc<Ring>>>,
}

/// The keys at one time.
struct Ring {
    stored: Stored,
    newest: Generation,
    /// The newest first.
    older: Vec<Generation>,
    admin: User,
}

struct Generation {
    number: u32,
    retired: bool,
    session_key: SecretKey,
    signing_key: SigningKey,
    public: ClusterKeys,
    anchor: Anchor,
    ca_name: String,
    issuer: Issuer<'static, KeyPair>,
}

#[derive(Clone)]
pub(crate) struct User {
    pub name: UserName,
    pub key: SecretKey,
    pub tls_key_pem: String,
    pub certificate_pem: String,
    pub credential: Credential,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Change {
    Rotate,
    /// Every generation but the newest.
    Retire,
    ReplaceAdmin,
}

impl Generation {
    fn of(stored: &StoredGeneration) -> Result<Self, AuthorityError> {
        let signing_key = SigningKey::from_seed(&stored.signing_seed)?;
        let public = ClusterKeys {
            session_key: stored.session_key.public()?,
            signing_key: signing_key.verifying(),
            ca_pem: stored.ca_pem.clone(),
        };
        let ca_key = KeyPair::from_pem(&stored.ca_key_pem)?;
        Ok(Self {
            number: stored.number,
            retired: stored.retired,
            session_key: stored.session_key.clone(),
            signing_key,
            anchor: anchor_of(&public).map_err(|_| AuthorityError::Damaged)?,
            public,
            ca_name: stored.ca_name.clone(),
            issuer: Issuer::new(certificates::ca_params(&stored.ca_name), ca_key),
        })
    }
}

impl Ring {
    fn of(stored: Stored) -> Result<Self, AuthorityError> {
        let mut generations = stored.generations.iter().map(Generation::of);
        let newest = generations.next().ok_or(AuthorityError::Damaged)??;
        let older = generations.collect::<Result<_, _>>()?;
        let file::Admin { key, tls_key_pem, certificate_pem } = stored.admin.clone();
        let certificate = CertificateDer::from_pem_slice(certificate_pem.as_bytes())
            .map_err(|_| AuthorityError::Damaged)?;
        let credential =
            Credential::Keys { session: key.public()?, certificate: Digest::of(&certificate) };
        let admin = User { name: ADMIN.parse()?, key, tls_key_pem, certificate_pem, credential };
        Ok(Self { stored, newest, older, admin })
    }

    fn all(&self) -> impl Iterator<Item = &Generation> {
        [&self.newest].into_iter().chain(&self.older)
    }

    fn current(&self) -> impl Iterator<Item = &Generation> {
        self.all().filter(|generation| !generation.retired)
    }

    /// The CA that everyone knows, also those who have not heard of a rotation yet.
    fn issuing(&self) -> &Generation {
        self.current().last().unwrap_or(&self.newest)
    }
}

impl Authority {
    /// The key file of a new cluster.
    pub(crate) fn found() -> Result<Vec<u8>, AuthorityError> {
        Ok(Stored::found()?.to_file())
    }

    pub(crate) fn open(path: &Path, may_create: bool) -> Result<Self, AuthorityError> {
        match std::fs::read(path) {
            Ok(file) => Self::read(file),
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
            Err(_) if !may_create => Err(AuthorityError::Missing),
            Err(_) => {
                let file = Self::found()?;
                files::write_private(path, &file)?;
                Self::read(file)
            }
        }
    }

    pub(crate) fn read(file: Vec<u8>) -> Result<Self, AuthorityError> {
        let ring = Ring::of(Stored::from_file(&file)?)?;
        Ok(Self { cluster: ring.stored.founded.clone(), ring: Arc::new(Arc::new(ring).into()) })
    }

    /// Takes effect once it is on the disk. Changes must come one at a time.
    pub(crate) fn change(&self, path: &Path, change: Change) -> Result<(), AuthorityError> {
        self.change_by(|file| files::write_private(path, file), change)
    }

    /// `save` is given the new key file, and must make it durable.
    pub(crate) fn change_by(
        &self,
        save: impl FnOnce(&[u8]) -> io::Result<()>,
        change: Change,
    ) -> Result<(), AuthorityError> {
        let ring = self.ring();
        let mut stored = ring.stored.clone();
        match change {
            Change::Rotate if ring.current().count() >= MAX_GENERATIONS => {
                return Err(AuthorityError::TooMany);
            }
            Change::Rotate => {
                stored.generations.insert(0, StoredGeneration::new(ring.newest.number + 1)?);
                stored.generations.truncate(MAX_GENERATIONS);
            }
            Change::Retire => {
                stored.generations.iter_mut().skip(1).for_each(|it| it.retired = true)
            }
            Change::ReplaceAdmin => stored.admin = file::Admin::new(&ring.issuing().issuer)?,
        }
        let next = Ring::of(stored)?;
        save(&next.stored.to_file())?;
        *self.ring.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(next);
        Ok(())
    }

    fn ring(&self) -> Arc<Ring> {
        self.ring.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// All of it, as it is stored.
    pub(crate) fn file(&self) -> Vec<u8> {
        self.ring().stored.to_file()
    }

    pub(crate) fn admin(&self) -> User {
        self.ring().admin.clone()
    }

    /// The number of the newest. The first is 1.
    pub(crate) fn generation(&self) -> u32 {
        self.ring().newest.number
    }

    /// Each by its number, with whether it is retired, and when it was made if that is known.
    pub(crate) fn generations(&self) -> Vec<(u32, bool, Option<i64>)> {
        let ring = self.ring();
        ring.stored.generations.iter().map(|it| (it.number, it.retired, it.created)).collect()
    }

    pub(crate) fn is_retired(&self, generation: u32) -> bool {
        self.ring().current().all(|it| it.number != generation)
    }

    /// Those that are not retired, the newest first.
    pub(crate) fn public_keys(&self) -> Vec<ClusterKeys> {
        self.ring().current().map(|it| it.public.clone()).collect()
    }

    pub(crate) fn signers(&self) -> Vec<VerifyingKey> {
        self.ring().current().map(|it| it.public.signing_key).collect()
    }

    /// The certificates of the CAs that are not retired.
    pub(crate) fn ca_pem(&self) -> String {
        self.ring().current().map(|it| it.public.ca_pem.as_str()).collect()
    }

    /// How the embedded broker is known.
    pub(crate) fn broker_trust(&self) -> Trust {
        Trust::Cluster(self.ring().newest.anchor.clone())
    }

    /// What a new token or config pins. `trust` follows if it is of the embedded broker.
    pub(crate) fn pins(&self, trust: &Trust) -> (Cluster, Trust) {
        let ring = self.ring();
        let ClusterKeys { session_key, signing_key, .. } = ring.newest.public;
        let trust = match trust {
            Trust::Cluster(_) => Trust::Cluster(ring.newest.anchor.clone()),
            outside => outside.clone(),
        };
        (Cluster { name: self.cluster.name.clone(), session_key, signing_key }, trust)
    }

    /// Answers a handshake, under whichever generation it is for.
    pub(crate) fn accept(&self, id: u32, topic: &str, noise: &[u8]) -> Option<(Accepted, u32)> {
        let accept = |it: &Generation| session::accept(id, topic, &it.session_key, noise).ok();
        self.ring().all().find_map(|it| Some((accept(it)?, it.number)))
    }

    /// `None` for a generation that is retired.
    pub(crate) fn session_key(&self, generation: u32) -> Option<SecretKey> {
        self.ring().current().find(|it| it.number == generation).map(|it| it.session_key.clone())
    }

    pub(crate) fn sign<T: Signable>(&self, document: &T) -> Signed<T> {
        self.ring().newest.signing_key.sign(document)
    }

    /// For a session of this generation. A retired key signs nothing.
    pub(crate) fn sign_for<T: Signable>(&self, generation: u32, document: &T) -> Signed<T> {
        let ring = self.ring();
        let pinned = ring.current().find(|it| it.number == generation);
        pinned.unwrap_or(&ring.newest).signing_key.sign(document)
    }

    /// The same for what was signed earlier. `None` unless it was by this cluster.
    pub(crate) fn sign_again<T: Signable>(
        &self,
        generation: u32,
        signed: &Signed<T>,
    ) -> Option<Signed<T>> {
        let ever: Vec<_> = self.ring().all().map(|it| it.public.signing_key).collect();
        Some(self.sign_for(generation, &signed.verify(&ever).ok()?))
    }

    /// Only the key is the requester's. Every other field is set here.
    pub(crate) fn client_certificate(
        &self,
        name: &str,
        public_key: &[u8],
    ) -> Result<Certificate, rcgen::Error> {
        certificates::client(name, public_key, &self.ring().issuing().issuer)
    }

    /// The same from one start to the next. It comes from a secret, since on an outside broker whoever
    /// knew it could connect under it, and so throw the controller off.
    pub(crate) fn client_id(&self) -> String {
        let secret = [b"skerry client id\0".as_slice(), &self.ring().newest.session_key.0].concat();
        format!("controller_{}", &Digest::of(&secret).hex()[..16])
    }

    /// For the controller's own connection. It lasts for one run.
    pub(crate) fn controller_certificate(&self) -> Result<ClientCertificate, AuthorityError> {
        let key = TlsKey::generate()?;
        Ok(ClientCertificate {
            der: self.client_certificate("controller", &key.public()?)?.der().to_vec(),
            key,
        })
    }
}
