//! The commands that call WASI 0.2 directly, where `std` would hide what happens.

use std::io::{self, Write};
use std::mem::forget;

use wasip2::cli::stdout::get_stdout;
use wasip2::clocks::monotonic_clock::subscribe_duration;
use wasip2::filesystem::preopens::get_directories;
use wasip2::filesystem::types::{Descriptor, DescriptorFlags, ErrorCode, OpenFlags, PathFlags};
use wasip2::http::types::{Fields, Method, OutgoingBody, OutgoingRequest};
use wasip2::io::poll::poll;
use wasip2::random::random::get_random_bytes;

use crate::parse;

/// Returns whether `words` was one of these commands.
pub(crate) fn command(words: &[&str], out: &mut dyn Write) -> io::Result<bool> {
    let filler = |kib: usize| vec![b'x'; kib << 10];
    match *words {
        ["handles", count] => hoard(count, || Ok(subscribe_duration(1)))?,
        ["headers", count] => {
            let header = [("filler".to_owned(), filler(32))];
            hoard(count, || Ok(Fields::from_list(&header)))?;
        }
        ["random", bytes] => writeln!(out, "{}", get_random_bytes(parse(bytes)?).len())?,
        ["methods", count] => {
            let method = Method::Other("X".repeat(256 << 10));
            hoard(count, || {
                let request = OutgoingRequest::new(Fields::new());
                request.set_method(&method).map(|()| request).map_err(|()| ErrorCode::Invalid)
            })?;
        }
        ["bodies", count] => hoard(count, || unsent(&filler(32)).ok_or(ErrorCode::Invalid))?,
        ["poll", count] => _ = poll(&vec![&subscribe_duration(0); parse(count)?]),
        ["shout", kib] => _ = get_stdout().write(&vec![0; parse::<usize>(kib)? << 10]),
        ["symlink", old, new] => mount().symlink_at(old, new).map_err(failure)?,
        ["link", old, new] => {
            mount().link_at(PathFlags::empty(), old, &mount(), new).map_err(failure)?;
        }
        ["rename", old, new] => mount().rename_at(old, &mount(), new).map_err(failure)?,
        ["readers", path, count] => hoard(count, || {
            open(path)?.read_via_stream(0).inspect(|stream| _ = stream.read(64 << 10))
        })?,
        ["writers", path, count] => hoard(count, || {
            open(path)?.write_via_stream(0).inspect(|stream| _ = stream.write(&filler(64)))
        })?,
        ["listings", count] => hoard(count, || mount().read_directory())?,
        _ => return Ok(false),
    }
    Ok(true)
}

fn hoard<T>(count: &str, make: impl Fn() -> Result<T, ErrorCode>) -> io::Result<()> {
    (0..parse(count)?).try_for_each(|_: u32| make().map(forget).map_err(failure))
}

fn failure(code: ErrorCode) -> io::Error {
    io::Error::other(code.name())
}

fn mount() -> Descriptor {
    get_directories().swap_remove(0).0
}

fn open(path: &str) -> Result<Descriptor, ErrorCode> {
    let both_ways = DescriptorFlags::READ | DescriptorFlags::WRITE;
    mount().open_at(PathFlags::SYMLINK_FOLLOW, path, OpenFlags::empty(), both_ways)
}

fn unsent(bytes: &[u8]) -> Option<OutgoingRequest> {
    let request = OutgoingRequest::new(Fields::new());
    let body = request.body().ok()?;
    body.write().ok()?.write(bytes).ok()?;
    OutgoingBody::finish(body, None).ok().map(|()| request)
}
