//! Reading the files that users name.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// Stands for standard input.
pub(crate) const STDIN: &str = "-";

/// Reads at most one byte past `limit`, so that the caller can tell a file that is too long.
pub(crate) fn read_up_to(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let source: Box<dyn Read> =
        if path == Path::new(STDIN) { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    source.take(limit + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}
