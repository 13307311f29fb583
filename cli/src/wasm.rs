//! A Wasm file on its way to the controller.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use skerry_protocol::Digest;
use skerry_protocol::parcel::MAX_IMAGE_BYTES;

use crate::files::read_up_to;

/// The magic number and the version, which modules and components both begin with.
const HEADER_BYTES: usize = 8;
const MAX_NAME_CHARS: usize = 63;
/// What follows a file's name in that of its signature, by cosign's customs old and new.
const SIGNATURES: [&str; 3] = ["sigstore.json", "bundle", "sig"];

#[derive(Debug, thiserror::Error)]
pub(crate) enum WasmError {
    #[error("{0}")]
    Unreadable(#[from] std::io::Error),
    #[error("it is over the limit of {} MiB for an image", MAX_IMAGE_BYTES >> 20)]
    TooLarge,
    #[error("it is not a Wasm file; {0}")]
    NotWasm(&'static str),
}

#[derive(Clone)]
pub(crate) struct Wasm {
    /// The file's stem, as an image may be called.
    pub name: String,
    pub digest: Digest,
    pub bytes: Bytes,
    /// Read only for a cluster that requires one.
    pub signature: Option<PathBuf>,
}

impl Wasm {
    pub(crate) fn read(path: &Path) -> Result<Self, WasmError> {
        if path.metadata().is_ok_and(|file| file.len() > MAX_IMAGE_BYTES) {
            return Err(WasmError::TooLarge);
        }
        let signature = signature_beside(path);
        Ok(Self { signature, ..Self::new(path, read_up_to(path, MAX_IMAGE_BYTES)?.into())? })
    }

    pub(crate) fn new(path: &Path, bytes: Bytes) -> Result<Self, WasmError> {
        if bytes.len() as u64 > MAX_IMAGE_BYTES {
            return Err(WasmError::TooLarge);
        }
        if !bytes.starts_with(b"\0asm") || bytes.len() < HEADER_BYTES {
            return Err(WasmError::NotWasm(advice(&bytes)));
        }
        let name = image_name(&path.file_stem().unwrap_or_default().to_string_lossy());
        Ok(Self { name, digest: Digest::of(&bytes), bytes, signature: None })
    }

    /// What stands for the file in a manifest.
    pub(crate) fn reference(&self) -> String {
        format!("{}@{}", self.name, self.digest)
    }
}

pub(crate) fn signature_beside(path: &Path) -> Option<PathBuf> {
    SIGNATURES
        .into_iter()
        .map(|suffix| path.with_added_extension(suffix))
        .find(|file| file.is_file())
}

fn advice(bytes: &[u8]) -> &'static str {
    let starts = |prefix: &[u8]| bytes.trim_ascii_start().starts_with(prefix);
    if bytes.is_empty() {
        "it is empty"
    } else if starts(b"\x7fELF") {
        "it is a native program, so build it again for wasm32-wasip2"
    } else if starts(b"(module") || starts(b"(component") {
        "it is Wasm's text format, which `wasm-tools parse` turns into the binary one"
    } else if starts(b"version https://git-lfs") {
        "it is a Git LFS pointer, so run `git lfs pull`"
    } else if starts(b"\x1f\x8b") {
        "it is compressed with gzip, so unpack it first"
    } else {
        "build the program for WASI, as in `cargo build --target wasm32-wasip2`"
    }
}

fn image_name(stem: &str) -> String {
    let lower: String = stem.chars().take(MAX_NAME_CHARS).map(|c| c.to_ascii_lowercase()).collect();
    let words = lower.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let name = words.collect::<Vec<_>>().join("-");
    if name.is_empty() { "image".to_owned() } else { name }
}

#[cfg(test)]
mod tests {
    use skerry_objects::image::ImageRef;

    use super::*;

    #[test]
    fn any_file_name_gives_a_valid_reference() {
        for (file, name) in
            [("a/My App_v1.2.wasm", "my-app-v1-2"), ("日本.wasm", "image"), ("-x-.WASM", "x")]
        {
            let wasm = Wasm::new(Path::new(file), Bytes::from_static(b"\0asm\x01\0\0\0")).unwrap();
            let image = ImageRef::parse(&wasm.reference()).unwrap();
            assert_eq!((image.registry, image.name.as_str()), (None, name));
        }
    }

    #[test]
    fn says_what_a_file_is_instead() {
        for (bytes, want) in
            [(&b"\x7fELF\x02"[..], "native"), (b"", "empty"), (b"\n(module)", "text format")]
        {
            let error = Wasm::new(Path::new("a"), Bytes::from_static(bytes)).err().unwrap();
            assert!(error.to_string().contains(want), "{error}");
        }
    }

    #[test]
    fn refuses_a_file_past_the_limit() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(MAX_IMAGE_BYTES + 1).unwrap();
        assert!(matches!(Wasm::read(file.path()), Err(WasmError::TooLarge)));
    }
}
