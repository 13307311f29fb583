//! postcard behind one format byte, for everything that is sent, signed or stored by digest.

use serde::Serialize;
use serde::de::DeserializeOwned;

const FORMAT: u8 = 1;

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum CodecError {
    #[error("the data is in format {0}, and this release reads format {FORMAT}; upgrade it")]
    Format(u8),
    #[error("the data is damaged, or comes from a newer release")]
    Malformed,
}

pub fn encode<T: Serialize>(value: &T) -> Vec<u8> {
    // Writing to a Vec fails only for a sequence of unknown length, which no wire type has. The
    // empty result would be refused by `decode`.
    postcard::to_extend(value, vec![FORMAT]).unwrap_or_default()
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, CodecError> {
    match bytes.split_first() {
        Some((&FORMAT, body)) => match postcard::take_from_bytes(body) {
            Ok((value, [])) => Ok(value),
            _ => Err(CodecError::Malformed),
        },
        Some((&other, _)) => Err(CodecError::Format(other)),
        None => Err(CodecError::Malformed),
    }
}
