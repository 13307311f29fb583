//! The public keys whose signatures a cluster requires of its images.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::signature::{ECDSA_P256_SHA256_ASN1, UnparsedPublicKey};
use skerry_protocol::Digest;

use crate::error::StartError;
use crate::key_file::read_text;

const BEGIN: &str = "-----BEGIN PUBLIC KEY-----";
const END: &str = "-----END PUBLIC KEY-----";
/// How the DER of every P-256 public key starts. The point follows.
const P256_HEAD: &[u8] = &[
    0x30, 0x59, 0x30, 0x13, 0x06, 0x07, 0x2a, 0x86, 0x48, 0xce, 0x3d, 0x02, 0x01, 0x06, 0x08, 0x2a,
    0x86, 0x48, 0xce, 0x3d, 0x03, 0x01, 0x07, 0x03, 0x42, 0x00,
];
const POINT_BYTES: usize = 65;

/// Each in DER. With none, nothing is required.
#[derive(Clone, Default)]
pub(crate) struct Signers(Arc<[Vec<u8>]>);

impl Signers {
    pub(crate) fn read(paths: &[PathBuf]) -> Result<Self, StartError> {
        let read = |path: &Path| keys_in(&read_text(path).map_err(|error| error.to_string())?);
        let mut keys = Vec::new();
        for path in paths {
            keys.extend(
                read(path).map_err(|why| StartError::ImageKey { path: path.clone(), why })?,
            );
        }
        Ok(Self(keys.into()))
    }

    pub(crate) fn are_required(&self) -> bool {
        !self.0.is_empty()
    }

    /// A key is known by the SHA-256 of its DER, as it is in cosign's bundles.
    pub(crate) fn ids(&self) -> impl Iterator<Item = Digest> {
        self.0.iter().map(|der| Digest::of(der))
    }

    /// The key that made the signature, if it is one of these.
    pub(crate) fn who_signed(&self, message: &[u8], signature: &[u8]) -> Option<Digest> {
        let signer = self.0.iter().find(|der| {
            let key = UnparsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, &der[P256_HEAD.len()..]);
            key.verify(message, signature).is_ok()
        });
        signer.map(|der| Digest::of(der))
    }
}

/// PEM, however it is indented or wrapped. An empty file is an error, or it would lift the rule.
fn keys_in(text: &str) -> Result<Vec<Vec<u8>>, String> {
    if text.contains("PRIVATE KEY-----") {
        return Err("it holds a private key; name the public one, cosign.pub".into());
    }
    let text = text.replace(|c: char| c.is_whitespace(), "");
    let [begin, end] = [BEGIN, END].map(|line| line.replace(' ', ""));
    let key = |block: &str| {
        let der = block.split_once(&end).and_then(|(body, _)| STANDARD.decode(body).ok());
        let der = der.ok_or("a key in it is cut short or damaged")?;
        let is_p256 = der.strip_prefix(P256_HEAD).is_some_and(|point| point.len() == POINT_BYTES);
        let other = "a key in it is not ECDSA on P-256, which `cosign generate-key-pair` makes";
        is_p256.then_some(der).ok_or(other)
    };
    let keys: Vec<_> = text.split(&begin).skip(1).map(key).collect::<Result<_, _>>()?;
    if text.matches(&end).count() != keys.len() || keys.is_empty() {
        return Err(format!("it lacks a line {BEGIN}, which starts each key"));
    }
    Ok(keys)
}

#[cfg(test)]
pub(crate) mod testing {
    use ring::rand::SystemRandom;
    use ring::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, KeyPair};

    use super::*;

    pub(crate) struct Signer(EcdsaKeyPair);

    impl Signer {
        pub(crate) fn generate() -> Self {
            let (how, random) = (&ECDSA_P256_SHA256_ASN1_SIGNING, SystemRandom::new());
            let der = EcdsaKeyPair::generate_pkcs8(how, &random).unwrap();
            Self(EcdsaKeyPair::from_pkcs8(how, der.as_ref(), &random).unwrap())
        }

        pub(super) fn der(&self) -> Vec<u8> {
            [P256_HEAD, self.0.public_key().as_ref()].concat()
        }

        pub(crate) fn id(&self) -> Digest {
            Digest::of(&self.der())
        }

        pub(crate) fn alone(&self) -> Signers {
            Signers([self.der()].into())
        }

        /// In base64.
        pub(crate) fn sign(&self, message: &[u8]) -> String {
            STANDARD.encode(self.0.sign(&SystemRandom::new(), message).unwrap())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::testing::Signer;
    use super::*;

    #[test]
    fn a_key_file_gives_its_keys_or_says_what_it_is() {
        let ders = [(); 2].map(|()| Signer::generate().der());
        let pem = |der: &[u8]| format!("{BEGIN}\n{}\n{END}\n", STANDARD.encode(der));
        let both = format!("# Release\n{}\nStaging:\n{}", pem(&ders[0]), pem(&ders[1]));
        for text in [both.clone(), both.replace('\n', "\r\n    "), both.replace('\n', " ")] {
            assert_eq!(keys_in(&text).unwrap(), ders);
        }
        for (text, why) in [
            (String::new(), "lacks a line"),
            (both.replacen(BEGIN, "", 1), "lacks a line"),
            (both.replacen(END, "", 1), "damaged"),
            (pem(&ders[0][..60]), "not ECDSA on P-256"),
            ("-----BEGIN ENCRYPTED SIGSTORE PRIVATE KEY-----".into(), "a private key"),
        ] {
            assert!(keys_in(&text).unwrap_err().contains(why), "{text}");
        }
    }
}
