//! Guests of a chosen size, and the files that the programs keep.

use std::fs;
use std::path::{Path, PathBuf};

use skerry_tests::{Cluster, prebuilt_guest};

/// Every regular file beneath a directory. One that vanishes meanwhile is left out.
pub(crate) fn beneath(directory: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        match entry.file_type() {
            Ok(kind) if kind.is_dir() => files.extend(beneath(&entry.path())),
            Ok(kind) if kind.is_file() => files.push(entry.path()),
            _ => {}
        }
    }
    files.sort();
    files
}

pub(crate) fn with_extension(directory: &Path, extension: &str) -> Vec<PathBuf> {
    let fits = |file: &PathBuf| file.extension().is_some_and(|found| found == extension);
    beneath(directory).into_iter().filter(fits).collect()
}

/// Bytes that do not compress, and are the same for the same seed.
pub(crate) fn noise(seed: u64, count: usize) -> Vec<u8> {
    let mut bytes = vec![0; count];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Bytes with their length in front, as Wasm writes it.
pub(crate) fn sized(content: &[u8]) -> Vec<u8> {
    let (mut bytes, mut length) = (Vec::new(), content.len());
    while length >= 0x80 {
        bytes.push(length as u8 | 0x80);
        length >>= 7;
    }
    [&bytes, &[length as u8][..], content].concat()
}

/// A WASI 0.1 module with these table and memory sections. Its `_start` has one `i32` variable.
pub(crate) fn module(tables: &[u8], memories: &[u8], instructions: &[u8]) -> Vec<u8> {
    let body = [&[1, 1, 0x7f], instructions, &[0x0b]].concat();
    let exports = [&[2][..], &sized(b"_start"), &[0, 0], &sized(b"memory"), &[2, 0]].concat();
    let code = [vec![1], sized(&body)].concat();
    let sections: [(u8, &[u8]); 6] = [
        (1, &[1, 0x60, 0, 0]),
        (3, &[1, 0]),
        (4, tables),
        (5, memories),
        (7, &exports),
        (10, &code),
    ];
    let sections = sections.map(|(id, content)| [vec![id], sized(content)].concat());
    [b"\0asm\x01\0\0\0".to_vec(), sections.concat()].concat()
}

/// The WASI 0.1 toolbox, which compiles fastest, with `padding` in a custom section.
pub(crate) fn padded_guest(padding: &[u8]) -> Vec<u8> {
    let section = sized(&[&sized(b"padding"), padding].concat());
    [fs::read(prebuilt_guest("toolbox-p1")).unwrap(), vec![0], section].concat()
}

#[track_caller]
pub(crate) fn push_bytes(cluster: &Cluster, image: &str, bytes: &[u8]) {
    cluster.push(&cluster.scratch.write("upload.wasm", bytes), image);
}
