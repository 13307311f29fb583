//! Keys and signatures, as thin types over `snow` and `ring`.

use std::fmt;
use std::marker::PhantomData;

use bytes::Bytes;
use ring::rand::{SecureRandom, SystemRandom};
use ring::signature::{self, EcdsaKeyPair, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use snow::params::DHChoice;
use snow::resolvers::{CryptoResolver, DefaultResolver};

use crate::{CodecError, decode, encode};

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum KeyError {
    #[error("the system gives no random numbers")]
    Random,
    #[error("a key is damaged")]
    Damaged,
    #[error("the signature is not the controller's")]
    Signature,
    #[error(transparent)]
    Codec(#[from] CodecError),
}

/// Bytes from the system's secure source.
pub fn random<const N: usize>() -> Result<[u8; N], KeyError> {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).map_err(|_| KeyError::Random)?;
    Ok(bytes)
}

/// The X25519 key that opens sessions.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SecretKey(pub [u8; 32]);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PublicKey(pub [u8; 32]);

impl SecretKey {
    pub fn generate() -> Result<Self, KeyError> {
        random().map(Self)
    }

    pub fn public(&self) -> Result<PublicKey, KeyError> {
        let mut dh = DefaultResolver.resolve_dh(&DHChoice::Curve25519).ok_or(KeyError::Damaged)?;
        dh.set(&self.0);
        dh.pubkey().try_into().map(PublicKey).map_err(|_| KeyError::Damaged)
    }
}

impl fmt::Debug for SecretKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SecretKey(..)")
    }
}

/// The P-256 key of a TLS client certificate, in PKCS #8.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TlsKey(pub Vec<u8>);

impl TlsKey {
    const ALGORITHM: &signature::EcdsaSigningAlgorithm = &signature::ECDSA_P256_SHA256_ASN1_SIGNING;

    pub fn generate() -> Result<Self, KeyError> {
        let key = EcdsaKeyPair::generate_pkcs8(Self::ALGORITHM, &SystemRandom::new());
        Ok(Self(key.map_err(|_| KeyError::Random)?.as_ref().to_vec()))
    }

    /// The uncompressed curve point.
    pub fn public(&self) -> Result<Vec<u8>, KeyError> {
        let key = EcdsaKeyPair::from_pkcs8(Self::ALGORITHM, &self.0, &SystemRandom::new());
        Ok(key.map_err(|_| KeyError::Damaged)?.public_key().as_ref().to_vec())
    }
}

impl fmt::Debug for TlsKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("TlsKey(..)")
    }
}

/// The controller's Ed25519 key.
pub struct SigningKey(Ed25519KeyPair);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct VerifyingKey(pub [u8; 32]);

/// The keys of which any may have signed a document.
pub trait Signers {
    fn keys(&self) -> &[VerifyingKey];
}

impl Signers for VerifyingKey {
    fn keys(&self) -> &[VerifyingKey] {
        std::slice::from_ref(self)
    }
}

impl Signers for Vec<VerifyingKey> {
    fn keys(&self) -> &[VerifyingKey] {
        self
    }
}

/// A document that the controller signs.
pub trait Signable: Serialize + DeserializeOwned {
    /// Signed along with the bytes, so that one kind of document cannot pass for another.
    const CONTEXT: &'static str;
}

/// A document that proves where it came from, whether it is read from a session or from a file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signed<T> {
    document: Bytes,
    signature: Bytes,
    kind: PhantomData<T>,
}

fn signed_bytes<T: Signable>(document: &[u8]) -> Vec<u8> {
    [T::CONTEXT.as_bytes(), b"\0", document].concat()
}

impl SigningKey {
    pub fn from_seed(seed: &[u8; 32]) -> Result<Self, KeyError> {
        Ed25519KeyPair::from_seed_unchecked(seed).map(Self).map_err(|_| KeyError::Damaged)
    }

    pub fn verifying(&self) -> VerifyingKey {
        let mut key = [0; 32];
        key.copy_from_slice(self.0.public_key().as_ref());
        VerifyingKey(key)
    }

    pub fn sign<T: Signable>(&self, document: &T) -> Signed<T> {
        let document = encode(document);
        let signature = Bytes::copy_from_slice(self.0.sign(&signed_bytes::<T>(&document)).as_ref());
        Signed { document: document.into(), signature, kind: PhantomData }
    }
}

impl<T: Signable> Signed<T> {
    pub fn verify(&self, signers: &impl Signers) -> Result<T, KeyError> {
        let bytes = signed_bytes::<T>(&self.document);
        let has_signed = |key: &&VerifyingKey| {
            let key = UnparsedPublicKey::new(&signature::ED25519, key.0);
            key.verify(&bytes, &self.signature).is_ok()
        };
        signers.keys().iter().find(has_signed).ok_or(KeyError::Signature)?;
        Ok(decode(&self.document)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Signable for u32 {
        const CONTEXT: &'static str = "one";
    }
    impl Signable for u64 {
        const CONTEXT: &'static str = "other";
    }

    #[test]
    fn a_signature_binds_the_key_the_bytes_and_the_kind() {
        let key = SigningKey::from_seed(&[1; 32]).unwrap();
        let signed = key.sign(&7u32);
        assert_eq!(signed.verify(&key.verifying()), Ok(7));

        let stranger = SigningKey::from_seed(&[2; 32]).unwrap().verifying();
        assert_eq!(signed.verify(&stranger), Err(KeyError::Signature));
        assert_eq!(signed.verify(&vec![stranger, key.verifying()]), Ok(7));
        assert_eq!(signed.verify(&Vec::new()), Err(KeyError::Signature));
        let altered = Signed { document: encode(&8u32).into(), ..signed.clone() };
        assert_eq!(altered.verify(&key.verifying()), Err(KeyError::Signature));
        let relabelled: Signed<u64> = decode(&encode(&signed)).unwrap();
        assert_eq!(relabelled.verify(&key.verifying()), Err(KeyError::Signature));
    }
}
