//! What code is compiled for, and the engine settings that go with it.

use std::env::consts::{ARCH, OS};

use wasmtime::{Engine, WasmBacktraceDetails};

/// Raise this whenever a setting in [`Target::engine`] changes the code that comes out.
const SETTINGS_VERSION: u32 = 1;
/// Interpreters such as CPython recurse deeply. Only the pages that a guest touches are resident.
const WASM_STACK: usize = 1 << 20;
/// Host calls run on the guest's stack, beyond its own frames.
const HOST_STACK: usize = 1 << 20;

/// A kind of machine to compile for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    triple: String,
    /// Whether to use every instruction that this machine's processor has.
    tuned: bool,
}

impl Target {
    /// This machine.
    pub fn host() -> Self {
        let triple = match OS {
            // Cranelift has no 32-bit back end, so these machines interpret.
            _ if cfg!(target_pointer_width = "32") => "pulley32".to_owned(),
            "macos" => format!("{ARCH}-apple-darwin"),
            _ => format!("{ARCH}-unknown-{OS}-gnu"),
        };
        Self { triple, tuned: true }
    }

    /// Any machine whose [`Target::host`] has this [`triple`](Self::triple). Architectures other
    /// than this machine's need the crate's `cross-compile` feature.
    pub fn new(triple: impl Into<String>) -> Self {
        Self { triple: triple.into(), tuned: false }
    }

    pub fn triple(&self) -> &str {
        &self.triple
    }

    /// Names the wasmtime version, the triple and the settings, as in
    /// `wasmtime48.0.11-aarch64-unknown-linux-gnu-s1`. Equal fingerprints mean that code compiled
    /// on one machine loads on the other.
    ///
    /// The exception is code for [`Target::host`] on a disk that moves to an older processor.
    /// Loading it fails with [`LoadError::Unusable`](crate::LoadError): compile it again.
    pub fn fingerprint(&self) -> String {
        format!("wasmtime{}-{}-s{SETTINGS_VERSION}", wasmtime_environ::VERSION, self.triple)
    }

    pub(crate) fn runs_here(&self) -> bool {
        self.triple == Self::host().triple
    }

    pub(crate) fn engine(&self) -> wasmtime::Result<Engine> {
        let mut config = wasmtime::Config::new();
        if !self.tuned {
            config.target(&self.triple)?;
        }
        config
            .epoch_interruption(true)
            .max_wasm_stack(WASM_STACK)
            .async_stack_size(WASM_STACK + HOST_STACK)
            .wasm_memory64(false)
            .wasm_backtrace_details(WasmBacktraceDetails::Disable);
        Engine::new(&config)
    }
}
