//! Sealed sessions: Noise IK with explicit nonces, a replay window, and long messages in parts.

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use snow::{Builder, HandshakeState, StatelessTransportState};

use crate::keys::{PublicKey, SecretKey};
use crate::{CodecError, Frame, decode, encode};

const PATTERN: &str = "Noise_IK_25519_ChaChaPoly_SHA256";

/// Most plaintext in one frame. A broker keeps a buffer as large as the largest packet for each
/// connection, so this is well under the protocol's 64 KiB, with room for a chunk and its header.
pub const PART_BYTES: usize = 17 * 1024;
/// Most plaintext in one message: the largest manifest, with room for JSON's longer spelling.
pub const MAX_MESSAGE_BYTES: usize = 8 * 1024 * 1024;

const TAG_BYTES: usize = 16;
const HANDSHAKE_BYTES: usize = 128;

// The first byte of each plaintext.
const FIRST: u8 = 1;
const LAST: u8 = 2;

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum SessionError {
    #[error("the message is not from the other end of this session")]
    Forged,
    #[error("the message was seen before")]
    Replayed,
    #[error("the message is larger than {} MiB", MAX_MESSAGE_BYTES >> 20)]
    TooLarge,
    #[error(transparent)]
    Codec(#[from] CodecError),
}

impl From<snow::Error> for SessionError {
    fn from(_: snow::Error) -> Self {
        Self::Forged
    }
}

/// Both ends mix in the topic and the session's number, so a frame moved elsewhere does not open.
fn prologue(up_topic: &str, id: u32) -> Vec<u8> {
    format!("skerry session 1\0{up_topic}\0{id}").into_bytes()
}

fn write_handshake(noise: &mut HandshakeState) -> Result<Bytes, SessionError> {
    let mut buffer = [0; HANDSHAKE_BYTES];
    let length = noise.write_message(&[], &mut buffer)?;
    Ok(Bytes::copy_from_slice(&buffer[..length]))
}

/// A session that the controller has yet to accept.
pub struct Handshake {
    id: u32,
    noise: Box<HandshakeState>,
}

impl Handshake {
    pub fn start(
        id: u32,
        up_topic: &str,
        key: &SecretKey,
        controller: &PublicKey,
    ) -> Result<(Self, Frame), SessionError> {
        let mut noise = Builder::new(PATTERN.parse()?)
            .prologue(&prologue(up_topic, id))?
            .local_private_key(&key.0)?
            .remote_public_key(&controller.0)?
            .build_initiator()?;
        let frame = Frame::Initiate { session: id, noise: write_handshake(&mut noise)? };
        Ok((Self { id, noise: Box::new(noise) }, frame))
    }

    pub fn id(&self) -> u32 {
        self.id
    }

    pub fn finish(mut self, accept: &[u8]) -> Result<Session, SessionError> {
        self.noise.read_message(accept, &mut [0; HANDSHAKE_BYTES])?;
        Session::new(self.id, *self.noise)
    }
}

/// The controller's side of a handshake. The peer has proved nothing until a sealed frame of this
/// session opens, since the first message may be a replay.
pub struct Accepted {
    pub session: Session,
    pub peer: PublicKey,
    pub answer: Frame,
}

pub fn accept(
    id: u32,
    up_topic: &str,
    key: &SecretKey,
    initiate: &[u8],
) -> Result<Accepted, SessionError> {
    let mut noise = Builder::new(PATTERN.parse()?)
        .prologue(&prologue(up_topic, id))?
        .local_private_key(&key.0)?
        .build_responder()?;
    noise.read_message(initiate, &mut [0; HANDSHAKE_BYTES])?;
    let peer = noise
        .get_remote_static()
        .and_then(|key| key.try_into().ok())
        .ok_or(SessionError::Forged)?;
    let answer = Frame::Accept { session: id, noise: write_handshake(&mut noise)? };
    Ok(Accepted { session: Session::new(id, noise)?, peer: PublicKey(peer), answer })
}

pub struct Session {
    id: u32,
    noise: Box<StatelessTransportState>,
    next_nonce: u64,
    seen: ReplayWindow,
    /// The parts of a long message so far, and the nonce that its next part must have.
    partial: Option<(Vec<u8>, u64)>,
    incoming_limit: usize,
}

impl Session {
    fn new(id: u32, noise: HandshakeState) -> Result<Self, SessionError> {
        Ok(Self {
            id,
            noise: Box::new(noise.into_stateless_transport_mode()?),
            next_nonce: 0,
            seen: ReplayWindow::default(),
            partial: None,
            incoming_limit: MAX_MESSAGE_BYTES,
        })
    }

    pub fn id(&self) -> u32 {
        self.id
    }

    /// Lowers what a less trusted peer may make this end hold.
    pub fn limit_incoming(&mut self, bytes: usize) {
        self.incoming_limit = bytes.min(MAX_MESSAGE_BYTES);
    }

    /// The frames of one message, to be published in order with none between them.
    pub fn seal<T: Serialize>(&mut self, message: &T) -> Result<Vec<Frame>, SessionError> {
        let plain = encode(message);
        if plain.len() > MAX_MESSAGE_BYTES {
            return Err(SessionError::TooLarge);
        }
        let count = plain.len().div_ceil(PART_BYTES);
        let mut frames = Vec::with_capacity(count);
        for (index, part) in plain.chunks(PART_BYTES).enumerate() {
            let flags =
                if index == 0 { FIRST } else { 0 } | if index + 1 == count { LAST } else { 0 };
            let nonce = self.next_nonce;
            self.next_nonce += 1;
            let mut ciphertext = vec![0; 1 + part.len() + TAG_BYTES];
            self.noise.write_message(nonce, &[&[flags], part].concat(), &mut ciphertext)?;
            frames.push(Frame::Sealed { session: self.id, nonce, ciphertext: ciphertext.into() });
        }
        Ok(frames)
    }

    /// Gives the message once its last part is in. A message that lost a part is dropped whole, and
    /// comes again as any lost message does.
    pub fn open<T: DeserializeOwned>(
        &mut self,
        nonce: u64,
        ciphertext: &[u8],
    ) -> Result<Option<T>, SessionError> {
        if self.seen.contains(nonce) {
            return Err(SessionError::Replayed);
        }
        let mut plain = vec![0; ciphertext.len()];
        let length = self.noise.read_message(nonce, ciphertext, &mut plain)?;
        self.seen.insert(nonce);
        let (&flags, part) = plain[..length].split_first().ok_or(CodecError::Malformed)?;
        if flags == FIRST | LAST {
            return Ok(Some(decode(part)?));
        }
        let mut message = match self.partial.take() {
            _ if flags & FIRST != 0 => Vec::new(),
            Some((message, expected)) if expected == nonce => message,
            _ => return Ok(None),
        };
        if message.len() + part.len() > self.incoming_limit {
            return Err(SessionError::TooLarge);
        }
        message.extend_from_slice(part);
        if flags & LAST != 0 {
            return Ok(Some(decode(&message)?));
        }
        self.partial = Some((message, nonce.saturating_add(1)));
        Ok(None)
    }
}

/// The latest 128 nonces. MQTT keeps a topic in order, so anything older counts as seen.
#[derive(Default)]
struct ReplayWindow {
    highest: u64,
    /// Bit `n` is the nonce `highest - n`.
    bits: u128,
}

impl ReplayWindow {
    fn contains(&self, nonce: u64) -> bool {
        self.highest.checked_sub(nonce).is_some_and(|age| age >= 128 || self.bits >> age & 1 == 1)
    }

    fn insert(&mut self, nonce: u64) {
        if nonce > self.highest {
            let ahead = nonce - self.highest;
            self.bits = if ahead < 128 { self.bits << ahead } else { 0 };
            self.highest = nonce;
        }
        self.bits |= 1 << (self.highest - nonce);
    }
}

#[cfg(test)]
mod tests;
