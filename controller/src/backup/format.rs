//! The backup file: a magic line and then frames, written and read in one pass.
//!
//! A frame's header has a checksum of its own, so that a damaged length or format number is not
//! taken for a truncated file or a later release. The last frame is the SHA-256 of all before it.

use std::io::{self, ErrorKind, Read, Write};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use skerry_protocol::{Digest, Hasher, decode, encode};

const MAGIC: &[u8] = b"skerry backup\n";
pub(super) const FORMAT: u64 = 1;
/// Of a frame that is read into memory. Far more than the largest object.
const MAX_FRAME_BYTES: u64 = 32 << 20;

/// Has no content: its length is the format's number.
pub(super) const VERSION: u8 = b'V';
const HEAD: u8 = b'H';
const ROW: u8 = b'R';
const IMAGE: u8 = b'I';
const END: u8 = b'E';

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error("it is not a Skerry backup; name a file that `skerry backup` wrote")]
    Foreign,
    #[error(
        "it has format {0}, and this release reads format {FORMAT}; use the release that wrote it, or a later one"
    )]
    Format(u64),
    #[error("it is truncated: its end is missing")]
    Truncated,
    #[error("it is damaged: {0}")]
    Damaged(&'static str),
    #[error(transparent)]
    Io(io::Error),
}

impl From<io::Error> for BackupError {
    fn from(error: io::Error) -> Self {
        if error.kind() == ErrorKind::UnexpectedEof { Self::Truncated } else { Self::Io(error) }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Head {
    /// In Unix seconds, for people to read.
    pub taken: i64,
    pub epoch: u64,
    pub revision: u64,
    /// The content of `cluster.keys`.
    pub keys: Vec<u8>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Summary {
    pub taken: jiff::Timestamp,
    /// Those that the API shows.
    pub objects: u64,
    pub images: u64,
    pub bytes: u64,
}

pub(super) enum Item<'a> {
    Row(String, Bytes),
    Image(Digest, &'a mut dyn Read),
}

/// Hashes and counts what passes through.
pub(super) struct Hashed<T> {
    inner: T,
    hasher: Hasher,
    bytes: u64,
}

impl<T> Hashed<T> {
    pub(super) fn new(inner: T) -> Self {
        Self { inner, hasher: Hasher::default(), bytes: 0 }
    }

    pub(super) fn digest(&mut self) -> Digest {
        std::mem::take(&mut self.hasher).finish()
    }

    fn pass(&mut self, bytes: &[u8]) -> usize {
        self.hasher.update(bytes);
        self.bytes += bytes.len() as u64;
        bytes.len()
    }
}

impl<R: Read> Read for Hashed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.inner.read(buffer).map(|count| self.pass(&buffer[..count]))
    }
}

impl<W: Write> Write for Hashed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.inner.write(bytes).map(|count| self.pass(&bytes[..count]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

pub(super) fn header(tag: u8, length: u64) -> Vec<u8> {
    let fields = [&[tag][..], &length.to_be_bytes()].concat();
    [&fields, &Digest::of(&fields).0[..4]].concat()
}

pub(super) struct Writer<W>(Hashed<W>);

impl<W: Write> Writer<W> {
    pub(super) fn new(out: W, head: &Head) -> io::Result<Self> {
        let mut writer = Self(Hashed::new(out));
        writer.0.write_all(&[MAGIC, &header(VERSION, FORMAT)].concat())?;
        writer.frame(HEAD, &encode(head))?;
        Ok(writer)
    }

    pub(super) fn row(&mut self, row: &str, bytes: &[u8]) -> io::Result<()> {
        self.frame(ROW, &encode(&(row, Bytes::copy_from_slice(bytes))))
    }

    /// `content` must yield `size` bytes.
    pub(super) fn image(
        &mut self,
        digest: Digest,
        size: u64,
        content: impl Read,
    ) -> io::Result<()> {
        self.0.write_all(&[&header(IMAGE, size)[..], &digest.0].concat())?;
        io::copy(&mut content.take(size), &mut self.0).map(drop)
    }

    pub(super) fn finish(mut self) -> io::Result<()> {
        self.0.write_all(&header(END, 32))?;
        let digest = self.0.digest();
        self.0.write_all(&digest.0)?;
        self.0.flush()
    }

    fn frame(&mut self, tag: u8, content: &[u8]) -> io::Result<()> {
        self.0.write_all(&header(tag, content.len() as u64))?;
        self.0.write_all(content)
    }
}

/// What `visit` is given can be trusted only once this has returned `Ok`.
pub(super) fn read<E: From<BackupError>>(
    input: impl Read,
    mut visit: impl FnMut(Item) -> Result<(), E>,
) -> Result<(Summary, Head), E> {
    let mut reader = Reader(Hashed::new(input));
    let head = reader.start()?;
    let (mut objects, mut images) = (0, 0);
    loop {
        match reader.header()? {
            (ROW, length) => {
                let (row, bytes): (String, Bytes) = reader.content(length)?;
                objects += u64::from(!row.starts_with('_'));
                visit(Item::Row(row, bytes))?;
            }
            (IMAGE, size) => {
                let digest = Digest(reader.array()?);
                let mut content = (&mut reader.0).take(size);
                visit(Item::Image(digest, &mut content))?;
                io::copy(&mut content, &mut io::sink()).map_err(BackupError::from)?;
                images += 1;
            }
            (END, 32) => break,
            _ => return Err(BackupError::Damaged("a frame is of no known kind").into()),
        }
    }
    let bytes = reader.end()?;
    let taken = jiff::Timestamp::from_second(head.taken).unwrap_or_default();
    Ok((Summary { taken, objects, images, bytes }, head))
}

struct Reader<R>(Hashed<R>);

impl<R: Read> Reader<R> {
    fn start(&mut self) -> Result<Head, BackupError> {
        let mut magic = Vec::new();
        (&mut self.0).take(MAGIC.len() as u64).read_to_end(&mut magic)?;
        if !MAGIC.starts_with(&magic) {
            return Err(BackupError::Foreign);
        }
        match self.header()? {
            (VERSION, FORMAT) => {}
            (VERSION, other) => return Err(BackupError::Format(other)),
            _ => return Err(BackupError::Damaged("it does not state its format")),
        }
        match self.header()? {
            (HEAD, length) => self.content(length),
            _ => Err(BackupError::Damaged("it does not start with the cluster's keys")),
        }
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], BackupError> {
        let mut bytes = [0; N];
        self.0.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    fn header(&mut self) -> Result<(u8, u64), BackupError> {
        let ([tag], length) = (self.array()?, u64::from_be_bytes(self.array()?));
        if header(tag, length).ends_with(&self.array::<4>()?) {
            Ok((tag, length))
        } else {
            Err(BackupError::Damaged("a frame's header does not match its checksum"))
        }
    }

    fn content<T: serde::de::DeserializeOwned>(&mut self, length: u64) -> Result<T, BackupError> {
        if length > MAX_FRAME_BYTES {
            return Err(BackupError::Damaged("a frame is too long"));
        }
        let mut bytes = vec![0; length as usize];
        self.0.read_exact(&mut bytes)?;
        decode(&bytes).map_err(|_| BackupError::Damaged("a frame cannot be read"))
    }

    /// Returns the size of the whole.
    fn end(mut self) -> Result<u64, BackupError> {
        if self.0.digest().0 != self.array()? {
            Err(BackupError::Damaged("its content does not match its checksum"))
        } else if self.0.read(&mut [0])? > 0 {
            Err(BackupError::Damaged("there are bytes after its end"))
        } else {
            Ok(self.0.bytes)
        }
    }
}
