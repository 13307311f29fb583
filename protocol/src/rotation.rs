//! How keys are replaced. Both exchanges cross a session that was opened with the keys before, which
//! is what vouches for the new ones.

use serde::{Deserialize, Serialize};

use crate::keys::{PublicKey, VerifyingKey};
use crate::{Digest, encode};

/// The public halves of one generation of the cluster's keys.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterKeys {
    pub session_key: PublicKey,
    pub signing_key: VerifyingKey,
    /// Of the CA that signs the embedded broker's certificate and the HTTPS door's.
    pub ca_pem: String,
}

impl ClusterKeys {
    /// Stands for a list in [`crate::Up::AskKeys`].
    pub fn digest(list: &[Self]) -> Digest {
        Digest::of(&encode(&list))
    }
}

/// The public halves of the keys that a device would go on with.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceKeys {
    pub session_key: PublicKey,
    /// From [`crate::keys::TlsKey::public`].
    pub tls_public_key: Vec<u8>,
}
