//! The commands that call WASI 0.2 directly, where `std` would hide what happens.

use std::io::{self, Write};
use std::mem::forget;

use wasip2::clocks::monotonic_clock::subscribe_duration;
use wasip2::http::types::Fields;
use wasip2::random::random::get_random_bytes;

use crate::parse;

/// Returns whether `words` was one of these commands.
pub(crate) fn command(words: &[&str], out: &mut dyn Write) -> io::Result<bool> {
    match *words {
        ["handles", count] => (0..parse(count)?).for_each(|_: u32| forget(subscribe_duration(1))),
        ["headers", count] => {
            let header = [("filler".to_owned(), vec![b'x'; 32 << 10])];
            (0..parse(count)?).for_each(|_: u32| forget(Fields::from_list(&header)));
        }
        ["random", bytes] => writeln!(out, "{}", get_random_bytes(parse(bytes)?).len())?,
        _ => return Ok(false),
    }
    Ok(true)
}
