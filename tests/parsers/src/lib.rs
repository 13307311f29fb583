//! What must hold of Skerry's parsers, whatever they are given.
//!
//! Each [`Target`] is run by a fuzzer in `fuzz/`, and on seeded mutations by this crate's test.

#![allow(
    clippy::expect_used,
    clippy::panic,
    clippy::unwrap_used,
    reason = "a check reports a finding by panicking"
)]

mod https;
mod manifests;
mod messages;
mod patches;
mod streams;
mod words;

use std::path::Path;

/// A group of parsers that take similar input.
pub struct Target {
    /// Panics at a finding. Returns whether the input was well-formed.
    pub check: fn(&[u8]) -> bool,
    /// Inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub const HTTPS: Target = Target { check: https::check, seeds: https::seeds };
pub const MANIFESTS: Target = Target { check: manifests::check, seeds: manifests::seeds };
pub const MESSAGES: Target = Target { check: messages::check, seeds: messages::seeds };
pub const PATCHES: Target = Target { check: patches::check, seeds: patches::seeds };
pub const STREAMS: Target = Target { check: streams::check, seeds: streams::seeds };
pub const WORDS: Target = Target { check: words::check, seeds: words::seeds };

impl Target {
    /// Puts the seeds into the directory that `SKERRY_CORPUS` names, if it is set.
    pub fn sow(&self) {
        let Some(corpus) = std::env::var_os("SKERRY_CORPUS") else { return };
        for (index, seed) in (self.seeds)().iter().enumerate() {
            std::fs::write(Path::new(&corpus).join(format!("seed-{index}")), seed).unwrap();
        }
    }
}

/// The texts of the files with this ending, anywhere beneath a directory of the repository.
fn samples(directory: impl AsRef<Path>, ending: &str) -> Vec<String> {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(directory);
    let mut paths: Vec<_> = directory.read_dir().unwrap().map(|it| it.unwrap().path()).collect();
    paths.sort();
    let texts = |path: std::path::PathBuf| match path.extension() {
        _ if path.is_dir() => samples(path, ending),
        Some(found) if found == ending => vec![std::fs::read_to_string(path).unwrap()],
        _ => Vec::new(),
    };
    paths.into_iter().flat_map(texts).collect()
}
