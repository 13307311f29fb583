//! Small files that carry a format version and a checksum, so that damage never reads as data.

use std::io;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use skerry_protocol::{Digest, decode, encode};

pub(crate) trait Stored: Serialize + DeserializeOwned {
    /// The first line of the file, which names the format and its version.
    const HEADER: &'static str;
}

pub(crate) fn seal<T: Stored>(value: &T) -> Vec<u8> {
    let mut bytes = [T::HEADER.as_bytes(), &encode(value)].concat();
    bytes.extend_from_slice(&Digest::of(&bytes).0);
    bytes
}

/// Replaces the file durably, with mode 0600.
pub(crate) fn write<T: Stored>(path: &Path, value: &T) -> io::Result<()> {
    skerry_io::files::write_private(path, &seal(value))
}

/// `None` when there is no such file.
pub(crate) fn read<T: Stored>(path: &Path) -> io::Result<Option<T>> {
    let bytes = match std::fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        other => other?,
    };
    let (content, _) = bytes
        .split_last_chunk::<32>()
        .filter(|(content, checksum)| Digest::of(content).0 == **checksum)
        .ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, "it is damaged"))?;
    let value = content.strip_prefix(T::HEADER.as_bytes()).and_then(|body| decode(body).ok());
    value
        .map(Some)
        .ok_or_else(|| io::Error::new(io::ErrorKind::Unsupported, "a newer release wrote it"))
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Stored for String {
        const HEADER: &'static str = "text 1\n";
    }

    #[test]
    fn every_flipped_or_missing_byte_is_noticed() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("file");
        assert_eq!(read::<String>(&path).unwrap(), None);
        write(&path, &"hello".to_owned()).unwrap();
        assert_eq!(read::<String>(&path).unwrap().unwrap(), "hello");
        let good = std::fs::read(&path).unwrap();
        for at in 0..good.len() {
            let mut flipped = good.clone();
            flipped[at] ^= 1;
            for bad in [&flipped, &good[..at]] {
                std::fs::write(&path, bad).unwrap();
                assert!(read::<String>(&path).is_err(), "at {at}");
            }
        }
    }
}
