//! How a device joins: the token, and the exchange that registers its keys.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

use crate::keys::{PublicKey, VerifyingKey};
use crate::{ClusterName, CodecError, Digest, NodeName, TokenId, decode, encode};

const PREFIX: &str = "skerry-";
const CHECKSUM_BYTES: usize = 4;

/// The cluster and its controller's keys. They hold whatever broker lies between.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cluster {
    pub name: ClusterName,
    pub session_key: PublicKey,
    pub signing_key: VerifyingKey,
}

/// How to reach a broker and know it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BrokerAccess {
    /// `mqtts://[user:password@]host[:port]`, or `mqtt://` for an outside broker without TLS.
    pub url: String,
    pub trust: Trust,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Trust {
    /// The embedded broker. The cluster's CA signs no other server, so any address may lead to it.
    Cluster(Anchor),
    /// An outside broker, whose certificate is for its host name and from one of these.
    Anchors(Vec<Anchor>),
    /// An outside broker with a certificate that the system trusts.
    System,
}

/// The parts of a CA certificate that verification uses, which are a third of its size.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Anchor {
    pub subject: Vec<u8>,
    pub public_key: Vec<u8>,
}

/// One line that holds all that a device needs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct JoinToken {
    pub cluster: Cluster,
    pub broker: BrokerAccess,
    pub id: TokenId,
    pub secret: TokenSecret,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TokenSecret(pub [u8; 16]);

impl TokenSecret {
    /// Admits a joiner to the embedded broker. The secret itself crosses only in a sealed session,
    /// so a broker that learns the password cannot enrol with it.
    pub fn broker_password(&self) -> String {
        Digest::of(&[b"skerry broker password\0".as_slice(), &self.0].concat()).hex()
    }
}

impl fmt::Debug for TokenSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("TokenSecret(..)")
    }
}

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum TokenError {
    #[error(
        "this is not a join token; `skerry token create` prints one, which starts with {PREFIX:?}"
    )]
    NotAToken,
    #[error("the join token is cut short or mistyped; copy the whole line again")]
    Damaged,
    #[error("the join token cannot be read: {0}")]
    Codec(#[from] CodecError),
}

impl fmt::Display for JoinToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut bytes = encode(self);
        bytes.extend_from_slice(&Digest::of(&bytes).0[..CHECKSUM_BYTES]);
        write!(f, "{PREFIX}{}", URL_SAFE_NO_PAD.encode(bytes))
    }
}

impl FromStr for JoinToken {
    type Err = TokenError;

    /// Passes over what mail, terminals and editors add: line breaks, quotes and a byte order mark.
    fn from_str(text: &str) -> Result<Self, TokenError> {
        let text =
            text.replace(|c: char| c.is_whitespace() || matches!(c, '"' | '\'' | '\u{feff}'), "");
        let encoded = text.strip_prefix(PREFIX).ok_or(TokenError::NotAToken)?;
        let bytes = URL_SAFE_NO_PAD.decode(encoded).map_err(|_| TokenError::Damaged)?;
        match bytes.split_last_chunk::<CHECKSUM_BYTES>() {
            Some((body, checksum)) if Digest::of(body).0.starts_with(checksum) => Ok(decode(body)?),
            _ => Err(TokenError::Damaged),
        }
    }
}

/// Registers the key that opened the session. Safe to repeat with the same key.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Join {
    pub secret: TokenSecret,
    pub name: NodeName,
    /// From [`crate::keys::TlsKey::public`].
    pub tls_public_key: Vec<u8>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Joined {
    /// The node's client certificate in DER. It does not expire.
    pub certificate: Vec<u8>,
}

/// A board's serial number as it is compared: without case, separators or leading zeros, which a
/// spreadsheet drops. A board without a number gives zeros.
pub fn serial_number(text: &str) -> Option<String> {
    let plain = text.replace(|c: char| !c.is_ascii_alphanumeric(), "").to_lowercase();
    let number = plain.strip_prefix("0x").unwrap_or(&plain).trim_start_matches('0');
    (!number.is_empty()).then(|| number.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::golden::token;

    #[test]
    fn a_token_survives_being_wrapped_and_quoted() {
        let line = token().to_string();
        let pasted = format!("\u{feff}\"{}\r\n  {}\"\n", &line[..40], &line[40..]);
        assert_eq!(pasted.parse(), Ok(token()));
    }

    #[test]
    fn any_slip_in_a_token_is_noticed() {
        let line = token().to_string();
        for at in PREFIX.len()..line.len() {
            let mut slipped = line.clone();
            slipped.replace_range(at..=at, if &line[at..=at] == "A" { "B" } else { "A" });
            assert_eq!(slipped.parse::<JoinToken>(), Err(TokenError::Damaged), "at {at}");
            assert_eq!(line[..at].parse::<JoinToken>(), Err(TokenError::Damaged), "cut at {at}");
        }
        assert_eq!("abcdef.0123456789abcdef".parse::<JoinToken>(), Err(TokenError::NotAToken));
    }
}
