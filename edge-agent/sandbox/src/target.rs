//! What code is compiled for, and the engine settings that go with it.

use std::env::consts::{ARCH, OS};

use wasmtime::{Engine, WasmBacktraceDetails};

use crate::Layout;

/// Raise this whenever a setting in [`Target::engine`] changes the code that comes out.
const SETTINGS_VERSION: u32 = 1;
/// Interpreters such as CPython recurse deeply. Only the pages that a guest touches are resident.
const WASM_STACK: usize = 1 << 20;
/// Host calls run on the guest's stack, beyond its own frames.
const HOST_STACK: usize = 1 << 20;
pub(crate) const STACK: usize = WASM_STACK + HOST_STACK;
/// Cranelift has no 32-bit back end, so such machines interpret this bytecode.
const PULLEY: &str = "pulley32";

/// A kind of machine to compile for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    triple: String,
    /// Whether to use every instruction that this machine's processor has.
    tuned: bool,
    layout: Layout,
}

impl Target {
    /// This machine.
    pub fn host() -> Self {
        let triple = match OS {
            _ if cfg!(target_pointer_width = "32") => PULLEY.to_owned(),
            "macos" => format!("{ARCH}-apple-darwin"),
            _ => format!("{ARCH}-unknown-{OS}-gnu"),
        };
        Self { triple, tuned: true, layout: Layout::default() }
    }

    /// Any machine whose [`Target::host`] has this [`triple`](Self::triple). Architectures other
    /// than this machine's need the crate's `cross-compile` feature.
    pub fn new(triple: impl Into<String>) -> Self {
        Self { triple: triple.into(), tuned: false, layout: Layout::default() }
    }

    pub fn with_layout(self, layout: Layout) -> Self {
        Self { layout, ..self }
    }

    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// Whether guests are interpreted, which is about 20 times slower than native code.
    pub fn is_interpreted(&self) -> bool {
        self.triple == PULLEY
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
        let layout = match self.layout {
            Layout::Fast => "",
            Layout::Compact => "-compact",
        };
        format!("wasmtime{}-{}-s{SETTINGS_VERSION}{layout}", wasmtime_environ::VERSION, self.triple)
    }

    pub(crate) fn runs_here(&self) -> bool {
        self.triple == Self::host().triple
    }

    pub(crate) fn engine(&self) -> wasmtime::Result<Engine> {
        let mut config = wasmtime::Config::new();
        if !self.tuned {
            config.target(&self.triple)?;
        }
        let reservation = self.layout.reservation(self.is_interpreted());
        config
            .memory_reservation(reservation.initial)
            .memory_guard_size(reservation.guard)
            .memory_reservation_for_growth(reservation.growth)
            .epoch_interruption(true)
            .max_wasm_stack(WASM_STACK)
            .async_stack_size(STACK)
            .wasm_memory64(false)
            .wasm_backtrace_details(WasmBacktraceDetails::Disable);
        Engine::new(&config)
    }
}
