//! What it takes to link a call of our own in place of one of wasmtime's.

use wasmtime::component::{Linker, LinkerInstance};
use wasmtime::{AsContextMut, Caller, Extern, Result, bail};
use wasmtime_wasi::p1::wasi_snapshot_preview1::WasiSnapshotPreview1;
use wasmtime_wasi::p2::FsResult;
use wasmtime_wasi::p2::bindings::filesystem::types::ErrorCode;
use wiggle::GuestMemory;

use crate::instance::State;

/// The version that wasmtime links. Under another, our calls would not replace its own.
const VERSION: &str = "0.2.12";

/// An interface of WASI 0.2 that is linked already, such as `wasi:io/poll`.
pub(crate) fn interface<'a>(
    linker: &'a mut Linker<State>,
    name: &str,
) -> Result<LinkerInstance<'a, State>> {
    linker.allow_shadowing(true).instance(&format!("{name}@{VERSION}"))
}

/// An error code goes to the guest, and any other error traps.
pub(crate) fn answer<T>(outcome: FsResult<T>) -> Result<(Result<T, ErrorCode>,)> {
    Ok((match outcome {
        Ok(value) => Ok(value),
        Err(error) => Err(error.downcast()?),
    },))
}

/// Begins a call of WASI 0.1, as wasmtime does for its own.
pub(crate) fn begin<'a>(
    caller: &'a mut Caller<'_, State>,
) -> Result<(&'a mut State, GuestMemory<'a>)> {
    let Some(Extern::Memory(memory)) = caller.get_export("memory") else {
        bail!("missing required memory export");
    };
    let fuel = caller.as_context_mut().hostcall_fuel();
    let (bytes, state) = memory.data_and_store_mut(caller);
    state.preview1().set_hostcall_fuel(fuel);
    Ok((state, GuestMemory::Unshared(bytes)))
}
