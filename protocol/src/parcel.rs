//! How an image travels to a device: as one zstd frame, made against the version that the device
//! holds where there is one, and fetched in chunks by the frame's own digest so that it can resume.

use std::io::{self, BufRead, Read, Write};

use serde::{Deserialize, Serialize};

use crate::Digest;
use crate::keys::{Signable, Signed};

/// One chunk fits one sealed frame.
pub const CHUNK_BYTES: usize = 16 * 1024;
/// The largest image. A device holds an image and its base in memory while it unpacks a delta.
pub const MAX_IMAGE_BYTES: u64 = 128 * 1024 * 1024;
/// The most that a parcel unpacks to. Compiled code is a few times its Wasm.
pub const MAX_UNPACKED_BYTES: u64 = 4 * MAX_IMAGE_BYTES;

/// The memory that unpacking a whole image takes on the device: 8 MiB.
const WINDOW_LOG: u32 = 23;
/// Up to this size, the slowest setting takes about a second. It does best on deltas by far.
const SMALL_IMAGE_BYTES: usize = 2 * 1024 * 1024;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Want {
    pub image: Digest,
    pub form: Form,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Form {
    /// The Wasm file. `base` is an image that the device holds.
    Wasm { base: Option<Digest> },
    /// Code compiled for a target triple. It is offered only if the controller's engine would have
    /// exactly this fingerprint.
    Code { target: String, engine: String },
    /// The program of an [`crate::upkeep::Upgrade`]. `base` is the one that runs.
    Agent { base: Option<Digest> },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    pub want: Want,
    pub answer: Answer,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    /// Another offer follows. Ask again in case it is lost.
    Preparing,
    Ready(Parcel),
    Unavailable(String),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parcel {
    /// Of the packed bytes, which are what is fetched.
    pub digest: Digest,
    pub size: u64,
    /// What it must be unpacked against. `None` when the controller lacks the base that was named.
    pub base: Option<Digest>,
    /// Present when the content is compiled code.
    pub seal: Option<Signed<CodeSeal>>,
}

/// Loading compiled code is running native code, so it needs the controller's word.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CodeSeal {
    pub image: Digest,
    pub engine: String,
    /// Of the unpacked code.
    pub code: Digest,
}

impl Signable for CodeSeal {
    const CONTEXT: &'static str = "skerry compiled code";
}

/// The same input gives the same parcel, so a download resumes across a restart of the controller.
pub fn pack(content: &[u8], base: Option<&[u8]>) -> io::Result<Vec<u8>> {
    let level = if content.len() <= SMALL_IMAGE_BYTES { 19 } else { 9 };
    let mut encoder = zstd::Encoder::with_ref_prefix(Vec::new(), level, base.unwrap_or_default())?;
    encoder.set_pledged_src_size(Some(content.len() as u64))?;
    match base {
        Some(base) => {
            let reach = (base.len() + content.len()).next_power_of_two().ilog2();
            encoder.window_log(reach.max(10))?;
            encoder.long_distance_matching(true)?;
        }
        None => encoder.window_log(WINDOW_LOG)?,
    }
    encoder.write_all(content)?;
    encoder.finish()
}

/// Writes the content to `out`, and fails past [`MAX_UNPACKED_BYTES`]. The caller checks its digest.
pub fn unpack(parcel: impl BufRead, base: Option<&[u8]>, out: &mut impl Write) -> io::Result<()> {
    let mut decoder = zstd::Decoder::with_ref_prefix(parcel, base.unwrap_or_default())?;
    decoder.window_log_max(if base.is_some() {
        (2 * MAX_IMAGE_BYTES).ilog2()
    } else {
        WINDOW_LOG
    })?;
    if io::copy(&mut decoder.take(MAX_UNPACKED_BYTES + 1), out)? > MAX_UNPACKED_BYTES {
        return Err(io::Error::new(
            io::ErrorKind::InvalidData,
            "the parcel unpacks to more than its limit",
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unpacked(parcel: &[u8], base: Option<&[u8]>) -> io::Result<Vec<u8>> {
        let mut out = Vec::new();
        unpack(parcel, base, &mut out).map(|()| out)
    }

    #[test]
    fn a_delta_carries_only_the_change() {
        let mut old = vec![0; 200_000];
        fastrand::Rng::with_seed(1).fill(&mut old);
        let new = [&old[..70_000], b"a change", &old[70_000..]].concat();

        let whole = pack(&new, None).unwrap();
        assert_eq!(unpacked(&whole, None).unwrap(), new);
        let delta = pack(&new, Some(&old)).unwrap();
        assert_eq!(unpacked(&delta, Some(&old)).unwrap(), new);
        assert!(delta.len() < 200, "{} bytes", delta.len());
        assert_eq!(pack(&new, Some(&old)).unwrap(), delta);

        assert!(unpacked(&delta, None).is_err());
        assert!(unpacked(&whole[..whole.len() / 2], None).is_err());
    }
}
