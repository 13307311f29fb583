//! Names and identifiers. Each is checked when it is made, so it is safe in a topic or a path.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
#[error("{text:?} is not a valid {what}: {rule}")]
pub struct IdError {
    text: String,
    what: &'static str,
    rule: &'static str,
}

impl IdError {
    fn new(text: &str, what: &'static str, rule: &'static str) -> Self {
        Self { text: text.chars().take(80).collect(), what, rule }
    }
}

/// A node's name is also the value of its hostname label, so it has a label's limit.
const MAX_NAME: usize = 63;
const NAME_RULE: &str = "use at most 63 lower-case letters, digits, '-' and '.', \
                         and begin and end with a letter or digit";

fn is_name(text: &str) -> bool {
    let is_part = |part: &str| {
        !part.is_empty()
            && !part.starts_with('-')
            && !part.ends_with('-')
            && part.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
    };
    text.len() <= MAX_NAME && text.split('.').all(is_part)
}

macro_rules! name {
    ($type:ident, $what:literal) => {
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $type(String);

        impl $type {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $type {
            type Error = IdError;
            fn try_from(text: String) -> Result<Self, IdError> {
                if is_name(&text) {
                    Ok(Self(text))
                } else {
                    Err(IdError::new(&text, $what, NAME_RULE))
                }
            }
        }

        impl FromStr for $type {
            type Err = IdError;
            fn from_str(text: &str) -> Result<Self, IdError> {
                text.to_owned().try_into()
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

name!(ClusterName, "cluster name");
name!(NodeName, "node name");
name!(UserName, "user name");
name!(TokenId, "token id");

/// Whom a connection speaks for. Its text is the common name of the certificate, the start of the
/// MQTT client id, and one level of the connection's topics.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Identity {
    Node(NodeName),
    User(UserName),
    /// A device that holds a join token and is not registered yet.
    Joiner(TokenId),
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(name) => write!(f, "node_{name}"),
            Self::User(name) => write!(f, "user_{name}"),
            Self::Joiner(id) => write!(f, "join_{id}"),
        }
    }
}

impl FromStr for Identity {
    type Err = IdError;
    fn from_str(text: &str) -> Result<Self, IdError> {
        match text.split_once('_') {
            Some(("node", name)) => name.parse().map(Self::Node),
            Some(("user", name)) => name.parse().map(Self::User),
            Some(("join", id)) => id.parse().map(Self::Joiner),
            _ => Err(IdError::new(text, "identity", "it starts with node_, user_ or join_")),
        }
    }
}

/// Drawn at random for each MQTT connection, so that a late will names only the connection that died.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(pub u64);

impl fmt::Display for ConnectionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for ConnectionId {
    type Err = IdError;
    fn from_str(text: &str) -> Result<Self, IdError> {
        unhex(text)
            .map(|bytes| Self(u64::from_be_bytes(bytes)))
            .ok_or_else(|| IdError::new(text, "connection id", "it is 16 hex digits"))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PodUid(pub [u8; 16]);

impl fmt::Display for PodUid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let groups = [0..4, 4..6, 6..8, 8..10, 10..16].map(|range| hex(&self.0[range]));
        f.write_str(&groups.join("-"))
    }
}

impl fmt::Debug for PodUid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for PodUid {
    type Err = IdError;
    fn from_str(text: &str) -> Result<Self, IdError> {
        unhex(&text.replace('-', ""))
            .map(Self)
            .ok_or_else(|| IdError::new(text, "uid", "it is a UUID"))
    }
}

/// A SHA-256, written `sha256:<hex>`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        let mut hasher = Hasher::default();
        hasher.update(bytes);
        hasher.finish()
    }

    /// Without the `sha256:`, as in a file name.
    pub fn hex(&self) -> String {
        hex(&self.0)
    }

    pub fn from_hex(text: &str) -> Option<Self> {
        unhex(text).map(Self)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", self.hex())
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Digest {
    type Err = IdError;
    fn from_str(text: &str) -> Result<Self, IdError> {
        text.strip_prefix("sha256:")
            .and_then(Self::from_hex)
            .ok_or_else(|| IdError::new(text, "digest", "it is sha256: and 64 hex digits"))
    }
}

/// Makes a [`Digest`] of data that comes in pieces.
pub struct Hasher(ring::digest::Context);

impl Default for Hasher {
    fn default() -> Self {
        Self(ring::digest::Context::new(&ring::digest::SHA256))
    }
}

impl Hasher {
    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub fn finish(self) -> Digest {
        let mut digest = [0; 32];
        digest.copy_from_slice(self.0.finish().as_ref());
        Digest(digest)
    }
}

impl std::io::Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Orders the documents that a controller sends. The epoch rises when a store is restored, since
/// its generations start again from the backup's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Version {
    pub epoch: u64,
    pub generation: u64,
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.epoch, self.generation)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Millicores(pub u64);

fn hex(bytes: &[u8]) -> String {
    let digit = |nibble: u8| char::from(b"0123456789abcdef"[usize::from(nibble)]);
    bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]).collect()
}

/// Lower case only, so that each value has one spelling.
fn unhex<const N: usize>(text: &str) -> Option<[u8; N]> {
    let nibble = |digit: u8| match digit {
        b'0'..=b'9' => Some(digit - b'0'),
        b'a'..=b'f' => Some(digit - b'a' + 10),
        _ => None,
    };
    if text.len() != 2 * N {
        return None;
    }
    let mut bytes = [0; N];
    for (byte, pair) in bytes.iter_mut().zip(text.as_bytes().chunks_exact(2)) {
        *byte = nibble(pair[0])? << 4 | nibble(pair[1])?;
    }
    Some(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_cannot_escape_a_topic_level_or_a_directory() {
        for bad in ["", "a/b", "a+", "#", "..", "A", "-a", "a-", "a_b", "a b", &"a".repeat(64)] {
            assert!(bad.parse::<NodeName>().is_err(), "{bad:?}");
            assert!(crate::decode::<NodeName>(&crate::encode(&bad)).is_err(), "{bad:?}");
        }
        assert_eq!("pi-1.shop".parse::<NodeName>().unwrap().as_str(), "pi-1.shop");
    }

    #[test]
    fn identifiers_read_back_what_they_print() {
        let empty = "sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
        assert_eq!(Digest::of(b"").to_string(), empty);
        assert_eq!(empty.parse(), Ok(Digest::of(b"")));
        let uid = "00112233-4455-6677-8899-aabbccddeeff";
        assert_eq!(uid.parse::<PodUid>().unwrap().to_string(), uid);
        assert_eq!("node_pi-1".parse::<Identity>().unwrap().to_string(), "node_pi-1");
    }

    #[test]
    fn a_new_epoch_outranks_any_generation() {
        assert!(Version { epoch: 2, generation: 1 } > Version { epoch: 1, generation: 900 });
    }
}
