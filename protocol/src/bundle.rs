//! Files that stand in for the link: assignments and images on the way out, and a status on the way back.
//!
//! After its first line, a file is a run of records: a big-endian `u32` length, an encoded entry, and the
//! SHA-256 of the checksum before it and the entry. That tells damage from a file that is meant for
//! someone else. Against forgery, each part is a one-way Noise session to its reader's key.

use std::io::{self, Read, Write};

use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};
use snow::{Builder, TransportState};

use crate::assignment::Assignment;
use crate::keys::{PublicKey, SecretKey, Signed};
use crate::site::Site;
use crate::status::NodeStatus;
use crate::{Digest, NodeName, decode, encode};

const PATTERN: &str = "Noise_X_25519_ChaChaPoly_SHA256";
const PIECE_BYTES: usize = 60 << 10;
const MAX_RECORD_BYTES: usize = 64 << 10;
/// Of a [`Consignment`] or a [`Homecoming`]: room for a full node whose pods each read a large Secret.
pub const MAX_PART_BYTES: u64 = 128 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    ToDevices,
    ToController,
}

impl Direction {
    /// Without the version and the end of the line.
    fn title(self) -> &'static [u8; 14] {
        match self {
            Self::ToDevices => b"skerry bundle ",
            Self::ToController => b"skerry status ",
        }
    }

    fn first_line(self) -> Vec<u8> {
        [&self.title()[..], b"1\n"].concat()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Subject {
    /// An encoded [`Consignment`] or [`Homecoming`]. These come before any image.
    Node(NodeName),
    /// A whole [`crate::parcel`], sealed to the key that the consignments give for it.
    Image(Digest),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Consignment {
    pub assignment: Signed<Assignment>,
    pub site: Signed<Site>,
    pub documents: Vec<Bytes>,
    pub images: Vec<(Digest, SecretKey)>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Homecoming {
    /// As in a hello.
    pub run: u64,
    pub status: NodeStatus,
}

#[derive(Serialize, Deserialize)]
enum Entry {
    Part { subject: Subject, handshake: Bytes },
    Piece(Bytes),
    End,
}

#[derive(Debug, thiserror::Error)]
pub enum BundleError {
    #[error("it is neither a bundle nor a device's status")]
    Foreign,
    #[error("it is a bundle for devices; there, run `skerry-agent import`")]
    ForDevices,
    #[error("it is a device's status; run `skerry bundle import` on it")]
    ForController,
    #[error("a later release wrote it; upgrade first")]
    Later,
    #[error("it is cut short; copy it again")]
    Truncated,
    #[error("it is damaged; copy it again")]
    Damaged,
    #[error(transparent)]
    Io(io::Error),
}

impl From<io::Error> for BundleError {
    fn from(error: io::Error) -> Self {
        match error.downcast() {
            Ok(own) => own,
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Self::Truncated,
            Err(error) => Self::Io(error),
        }
    }
}

fn chained(before: Digest, entry: &[u8]) -> Digest {
    Digest::of(&[&before.0, entry].concat())
}

fn prologue(direction: Direction, subject: &Subject) -> Vec<u8> {
    [direction.first_line(), encode(subject)].concat()
}

pub struct Writer<W> {
    out: W,
    direction: Direction,
    checksum: Digest,
}

impl<W: Write> Writer<W> {
    pub fn new(mut out: W, direction: Direction) -> io::Result<Self> {
        out.write_all(&direction.first_line())?;
        Ok(Self { out, direction, checksum: Digest::of(&direction.first_line()) })
    }

    pub fn add(
        &mut self,
        subject: Subject,
        (from, to): (&SecretKey, &PublicKey),
        content: &[u8],
    ) -> io::Result<()> {
        let (prologue, mut buffer) =
            (prologue(self.direction, &subject), vec![0; MAX_RECORD_BYTES]);
        let mut begin = || {
            let builder = Builder::new(PATTERN.parse()?).prologue(&prologue)?;
            let builder = builder.local_private_key(&from.0)?.remote_public_key(&to.0)?;
            let mut noise = builder.build_initiator()?;
            let length = noise.write_message(&[], &mut buffer)?;
            Ok((Bytes::copy_from_slice(&buffer[..length]), noise.into_transport_mode()?))
        };
        let failed = |error: snow::Error| io::Error::other(error.to_string());
        let (handshake, mut noise) = begin().map_err(failed)?;
        self.write(&Entry::Part { subject, handshake })?;
        for piece in content.chunks(PIECE_BYTES) {
            let length = noise.write_message(piece, &mut buffer).map_err(failed)?;
            self.write(&Entry::Piece(Bytes::copy_from_slice(&buffer[..length])))?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.write(&Entry::End)?;
        self.out.flush().map(|()| self.out)
    }

    fn write(&mut self, entry: &Entry) -> io::Result<()> {
        let entry = encode(entry);
        self.checksum = chained(self.checksum, &entry);
        let length = (entry.len() as u32).to_be_bytes();
        self.out.write_all(&[&length[..], &entry, &self.checksum.0].concat())
    }
}

/// Goes through the parts in order. Once one is opened, reading gives its content.
pub struct Reader<R> {
    from: R,
    direction: Direction,
    checksum: Digest,
    /// It has been read, and belongs to what follows the part that was open.
    ahead: Option<Entry>,
    part: Option<(Subject, Bytes)>,
    noise: Option<TransportState>,
    unread: Bytes,
}

impl<R: Read> Reader<R> {
    pub fn new(mut from: R, direction: Direction) -> Result<Self, BundleError> {
        let (expected, mut line) = (direction.first_line(), Vec::new());
        from.by_ref().take(expected.len() as u64).read_to_end(&mut line)?;
        let is_for = |direction: Direction| line.starts_with(direction.title());
        match direction {
            _ if line == expected => {}
            _ if !line.is_empty() && expected.starts_with(&line) => {
                return Err(BundleError::Truncated);
            }
            // A copy as text changes the ends of lines.
            _ if is_for(direction) && line.ends_with(b"1\r") => return Err(BundleError::Damaged),
            _ if is_for(direction) => return Err(BundleError::Later),
            _ if is_for(Direction::ToDevices) => return Err(BundleError::ForDevices),
            _ if is_for(Direction::ToController) => return Err(BundleError::ForController),
            _ => return Err(BundleError::Foreign),
        }
        let (checksum, unread) = (Digest::of(&line), Bytes::new());
        Ok(Self { from, direction, checksum, ahead: None, part: None, noise: None, unread })
    }

    /// Passes over what is left of the part before. Only `None` shows that the file is whole.
    pub fn next_part(&mut self) -> Result<Option<Subject>, BundleError> {
        (self.part, self.noise, self.unread) = (None, None, Bytes::new());
        loop {
            match self.entry()? {
                Entry::Piece(_) => {}
                Entry::Part { subject, handshake } => {
                    self.part = Some((subject.clone(), handshake));
                    return Ok(Some(subject));
                }
                Entry::End if self.from.read(&mut [0])? == 0 => return Ok(None),
                Entry::End => return Err(BundleError::Damaged),
            }
        }
    }

    /// The key of the part's writer, if the part is sealed to this one.
    pub fn open(&mut self, key: &SecretKey) -> Option<PublicKey> {
        let (subject, handshake) = self.part.as_ref()?;
        let prologue = prologue(self.direction, subject);
        let builder = Builder::new(PATTERN.parse().ok()?).prologue(&prologue).ok()?;
        let mut noise = builder.local_private_key(&key.0).ok()?.build_responder().ok()?;
        noise.read_message(handshake, &mut []).ok()?;
        let writer = PublicKey(noise.get_remote_static()?.try_into().ok()?);
        self.noise = Some(noise.into_transport_mode().ok()?);
        Some(writer)
    }

    /// The content of an opened part for a node.
    pub fn value<T: serde::de::DeserializeOwned>(&mut self) -> Result<T, BundleError> {
        let mut bytes = Vec::new();
        self.take(MAX_PART_BYTES).read_to_end(&mut bytes)?;
        decode(&bytes).map_err(|_| BundleError::Later)
    }

    fn entry(&mut self) -> Result<Entry, BundleError> {
        if let Some(entry) = self.ahead.take() {
            return Ok(entry);
        }
        let (mut length, mut checksum) = ([0; 4], [0; 32]);
        self.from.read_exact(&mut length)?;
        let length = u32::from_be_bytes(length) as usize;
        if length > MAX_RECORD_BYTES {
            return Err(BundleError::Damaged);
        }
        let mut entry = vec![0; length];
        self.from.read_exact(&mut entry)?;
        self.from.read_exact(&mut checksum)?;
        self.checksum = chained(self.checksum, &entry);
        if self.checksum.0 != checksum {
            return Err(BundleError::Damaged);
        }
        decode(&entry).map_err(|_| BundleError::Later)
    }
}

impl<R: Read> Read for Reader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() && self.noise.is_some() {
            match (self.entry().map_err(io::Error::other)?, &mut self.noise) {
                (Entry::Piece(sealed), Some(noise)) => {
                    let mut plain = vec![0; sealed.len()];
                    let length = noise.read_message(&sealed, &mut plain);
                    plain.truncate(length.map_err(|_| io::Error::other(BundleError::Damaged))?);
                    self.unread = plain.into();
                }
                (other, _) => (self.ahead, self.noise) = (Some(other), None),
            }
        }
        let count = buffer.len().min(self.unread.len());
        self.unread.copy_to_slice(&mut buffer[..count]);
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WRITER: SecretKey = SecretKey([1; 32]);
    const READER: SecretKey = SecretKey([2; 32]);

    fn file(contents: &[&[u8]]) -> Vec<u8> {
        let mut writer = Writer::new(Vec::new(), Direction::ToDevices).unwrap();
        for content in contents {
            let subject = Subject::Image(Digest::of(content));
            writer.add(subject, (&WRITER, &READER.public().unwrap()), content).unwrap();
        }
        writer.finish().unwrap()
    }

    fn read(file: &[u8], key: &SecretKey) -> Result<Vec<Vec<u8>>, BundleError> {
        let (mut reader, mut contents) = (Reader::new(file, Direction::ToDevices)?, Vec::new());
        while reader.next_part()?.is_some() {
            if reader.open(key) == WRITER.public().ok() {
                reader.read_to_end(contents.push_mut(Vec::new()))?;
            }
        }
        Ok(contents)
    }

    #[test]
    fn only_its_reader_gets_the_parts() {
        let contents: [&[u8]; 3] = [b"a secret", b"", &[7; 2 * PIECE_BYTES + 1]];
        let file = file(&contents);
        assert!(!file.windows(6).any(|it| it == b"secret"));
        assert_eq!(read(&file, &READER).unwrap(), contents);
        assert!(read(&file, &WRITER).unwrap().is_empty());
        let other_way = Reader::new(&file[..], Direction::ToController);
        assert!(matches!(other_way, Err(BundleError::ForDevices)));
    }

    #[test]
    fn every_cut_and_every_flipped_bit_is_noticed() {
        let good = file(&[b"one", b"two"]);
        for at in 1..good.len() {
            assert!(matches!(read(&good[..at], &READER), Err(BundleError::Truncated)), "{at}");
            let mut bad = good.clone();
            bad[at] ^= 1 << (at % 8);
            assert!(read(&bad, &READER).is_err(), "{at}");
        }
        assert!(matches!(read(&good.repeat(2), &READER), Err(BundleError::Damaged)));
    }
}
