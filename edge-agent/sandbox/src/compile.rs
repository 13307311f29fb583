//! From a Wasm file to native code, or to a clear reason why not.

mod state;

use crate::program::Linkers;
use crate::{LinkError, LoadError, Target};

/// What one instance may need of [`state`]. That is room for some 200,000 functions in tables.
const MAX_STATE_BYTES: u64 = 8 << 20;

/// Why an image cannot run. Each message suits a pod's status.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CompileError {
    #[error("the image is not WebAssembly: push a .wasm file, such as one built for wasm32-wasip2")]
    NotWasm,
    /// Holds what the file is, such as "a tar archive".
    #[error(
        "the image is {0}, but Skerry runs WebAssembly, not Linux programs or containers: \
         build the program for wasm32-wasip2 and push the .wasm file"
    )]
    LinuxImage(&'static str),
    #[error("the image is damaged, or uses a WebAssembly feature that Skerry lacks: {0}")]
    Invalid(String),
    #[error(
        "the image's globals, function references and element segments take {} MiB when it \
         starts, and the limit is {} MiB",
        .0.div_ceil(1 << 20),
        MAX_STATE_BYTES >> 20
    )]
    TooMuchState(u64),
    #[error(transparent)]
    Link(#[from] LinkError),
    #[error("cannot compile for {triple}: {reason}")]
    Target { triple: String, reason: String },
}

/// Compiles a component or a WASI 0.1 module, on the calling thread, into what
/// [`Sandbox::load`](crate::Sandbox::load) takes.
///
/// Imports and the entry point are checked here if this machine could run the code. Otherwise
/// `load` reports the same [`LinkError`] on the machine that does.
pub fn compile(wasm: &[u8], target: &Target) -> Result<Vec<u8>, CompileError> {
    let format = identify(wasm)?;
    let unsupported = |error: wasmtime::Error| CompileError::Target {
        triple: target.triple().to_owned(),
        reason: format!("{error:#}"),
    };
    let engine = target.engine().map_err(unsupported)?;
    let invalid = |error: wasmtime::Error| CompileError::Invalid(format!("{error:#}"));
    let (code, state) = match format {
        Format::Module => {
            (engine.precompile_module(wasm).map_err(invalid)?, state::of_module(wasm))
        }
        Format::Component => {
            (engine.precompile_component(wasm).map_err(invalid)?, state::of_component(wasm))
        }
    };
    let state = state.map_err(invalid)?;
    if state > MAX_STATE_BYTES {
        return Err(CompileError::TooMuchState(state));
    }
    if target.runs_here() {
        match Linkers::for_host(target.layout()).map_err(unsupported)?.check(&code) {
            Ok(()) => {}
            Err(LoadError::Link(error)) => return Err(error.into()),
            Err(LoadError::Unusable(reason)) => return Err(CompileError::Invalid(reason)),
        }
    }
    Ok(code)
}

enum Format {
    Module,
    Component,
}

fn identify(file: &[u8]) -> Result<Format, CompileError> {
    let linux = |what| Err(CompileError::LinuxImage(what));
    match file {
        [0, b'a', b's', b'm', _, _, 1, 0, ..] => Ok(Format::Component),
        [0, b'a', b's', b'm', ..] => Ok(Format::Module),
        [0x7f, b'E', b'L', b'F', ..] => linux("a Linux executable (ELF)"),
        [0x1f, 0x8b, ..] => linux("a gzip archive"),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => linux("a zstd archive"),
        _ if file.get(257..262) == Some(b"ustar") => linux("a tar archive"),
        _ => Err(CompileError::NotWasm),
    }
}
