//! Reading a file that holds keys.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use skerry_objects::manifest;

/// Hundreds of keys, and little enough that a wrong path costs nothing.
const MAX_KEY_FILE_BYTES: u64 = 64 << 10;

/// A key file, in whatever encoding an editor or a shell saved it.
pub(crate) fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(MAX_KEY_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64
        > MAX_KEY_FILE_BYTES
    {
        return Err(io::Error::other("it is far too large for a key"));
    }
    manifest::to_text(&bytes).map_err(|_| io::Error::other("it is not text in UTF-8 or UTF-16"))
}
