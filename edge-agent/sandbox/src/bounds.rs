//! Bounds the calls of wasmtime's WASI that would hold memory in proportion to what a guest asks.

mod listing;
mod streams;

use wasmtime::component::Resource;
use wasmtime::{Caller, Result, StoreContextMut};
use wasmtime_wasi::filesystem::Descriptor;
use wasmtime_wasi::p1::types::Errno;
use wasmtime_wasi::p1::wasi_snapshot_preview1 as stock;

pub(crate) use self::listing::Listings;
pub(crate) use self::streams::FileStreams;
use crate::instance::State;
use crate::replace::{answer, begin, interface};

/// In one `poll_oneoff`. Each may start a read, and a module has only half as many files.
const MAX_SUBSCRIPTIONS: u32 = 1024;

type Store<'a> = StoreContextMut<'a, State>;

/// The stock calls must be linked already.
pub(crate) fn components(linker: &mut wasmtime::component::Linker<State>) -> Result<()> {
    let mut files = interface(linker, "wasi:filesystem/types")?;
    files.func_wrap(
        "[method]descriptor.read-via-stream",
        |mut store: Store, (file, offset): (Resource<Descriptor>, u64)| {
            answer(streams::read_via_stream(store.data_mut(), file, offset))
        },
    )?;
    files.func_wrap_async(
        "[method]descriptor.read-directory",
        |mut store: Store, (dir,): (Resource<Descriptor>,)| {
            Box::new(async move { answer(listing::read_directory(store.data_mut(), dir).await) })
        },
    )
}

pub(crate) fn modules(linker: &mut wasmtime::Linker<State>) -> Result<()> {
    const WASI: &str = "wasi_snapshot_preview1";
    linker.allow_shadowing(true).func_wrap_async(
        WASI,
        "poll_oneoff",
        |mut caller: Caller<'_, State>, (list, events, count, out): (i32, i32, i32, i32)| {
            Box::new(async move {
                if count.cast_unsigned() > MAX_SUBSCRIPTIONS {
                    return Ok(Errno::Inval as i32);
                }
                let (state, mut memory) = begin(&mut caller)?;
                stock::poll_oneoff(state.preview1(), &mut memory, list, events, count, out).await
            })
        },
    )?;
    linker.func_wrap_async(
        WASI,
        "fd_readdir",
        |mut caller: Caller<'_, State>, (fd, to, length, from, out): (i32, i32, i32, i64, i32)| {
            Box::new(async move {
                let (state, mut memory) = begin(&mut caller)?;
                let _names = listing::charge_module(state, &mut memory, fd).await?;
                stock::fd_readdir(state.preview1(), &mut memory, fd, to, length, from, out).await
            })
        },
    )?;
    Ok(())
}
