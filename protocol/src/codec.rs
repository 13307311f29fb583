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

/// For a field that was added to the end of a type which nothing ever follows. It takes no bytes while it
/// has its default, so an earlier release reads the rest. Otherwise it is a one, and then its value.
pub(crate) mod tail {
    use std::marker::PhantomData;

    use serde::de::{Error, SeqAccess, Visitor};
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub(crate) fn serialize<T, S>(value: &T, serializer: S) -> Result<S::Ok, S::Error>
    where
        T: Serialize + Default + PartialEq,
        S: Serializer,
    {
        match *value == T::default() {
            true => serializer.serialize_unit(),
            false => (1u8, value).serialize(serializer),
        }
    }

    pub(crate) fn deserialize<'de, T, D>(deserializer: D) -> Result<T, D::Error>
    where
        T: Deserialize<'de> + Default,
        D: Deserializer<'de>,
    {
        deserializer.deserialize_tuple(2, Tail(PhantomData))
    }

    struct Tail<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de> + Default> Visitor<'de> for Tail<T> {
        type Value = T;

        fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
            f.write_str("the end, or a one and a value")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut rest: A) -> Result<T, A::Error> {
            // Reading one byte fails only at the end.
            match rest.next_element::<u8>() {
                Err(_) => Ok(T::default()),
                Ok(Some(1)) => rest.next_element()?.ok_or_else(|| Error::invalid_length(1, &self)),
                Ok(_) => Err(Error::invalid_length(0, &self)),
            }
        }
    }
}
