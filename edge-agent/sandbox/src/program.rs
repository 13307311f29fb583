//! Compiled code, linked against what Skerry offers guests.

use std::fmt;
use std::path::Path;

use wasmtime::component::{Component, HasSelf};
use wasmtime::{Engine, InstancePre, Module, Precompiled, UnknownImportError};
use wasmtime_wasi::I32Exit;
use wasmtime_wasi::cli::{WasiCli, WasiCliView};
use wasmtime_wasi::filesystem::{WasiFilesystem, WasiFilesystemView};
use wasmtime_wasi::p2::bindings::{CommandPre, cli, filesystem, random};
use wasmtime_wasi::random::{WasiRandomCtx, WasiRandomView};
use wasmtime_wasi_http::p2::bindings::ProxyPre;

use crate::instance::State;
use crate::{Layout, Target, bounds, capacity, edge, sockets};

/// How a program is run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A WASI 0.2 command component: runs until it exits.
    Command,
    /// A `wasi:http` handler component: served on [`Config::http_port`](crate::Config), with a
    /// fresh instance for each request. It never exits by itself.
    HttpHandler,
    /// A WASI 0.1 module: runs until it exits, and has no network.
    Module,
}

/// Valid Wasm that does not fit Skerry.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LinkError {
    #[error(
        "the image imports {0:?}, which Skerry does not provide: \
         a program may use WASI 0.2, wasi:http, skerry:edge and WASI 0.1"
    )]
    MissingImport(String),
    #[error("the image's imports do not match WASI: {0}")]
    Mismatch(String),
    #[error(
        "the image has no entry point: build a program, not a library, so that it exports \
         wasi:cli/run, wasi:http/incoming-handler or _start"
    )]
    NoEntryPoint,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoadError {
    /// The file is missing, cut short, or made for another engine. Compiling again cures it.
    #[error("the compiled code cannot be used: {0}")]
    Unusable(String),
    #[error(transparent)]
    Link(#[from] LinkError),
}

/// Code that is ready to start. Clones are cheap and share it.
#[derive(Clone)]
pub struct Program(pub(crate) Entry);

#[derive(Clone)]
pub(crate) enum Entry {
    Command(CommandPre<State>),
    HttpHandler(ProxyPre<State>),
    Module(InstancePre<State>),
}

impl Program {
    pub fn kind(&self) -> Kind {
        match self.0 {
            Entry::Command(_) => Kind::Command,
            Entry::HttpHandler(_) => Kind::HttpHandler,
            Entry::Module(_) => Kind::Module,
        }
    }

    pub(crate) fn engine(&self) -> &Engine {
        match &self.0 {
            Entry::Command(pre) => pre.engine(),
            Entry::HttpHandler(pre) => pre.engine(),
            Entry::Module(pre) => pre.module().engine(),
        }
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Program({:?})", self.kind())
    }
}

pub(crate) struct Linkers {
    components: wasmtime::component::Linker<State>,
    modules: wasmtime::Linker<State>,
}

impl Linkers {
    pub(crate) fn for_host(layout: Layout) -> wasmtime::Result<Self> {
        let engine = Target::host().with_layout(layout).engine()?;
        Ok(Self { components: component_linker(&engine)?, modules: module_linker(&engine)? })
    }

    pub(crate) fn engine(&self) -> &Engine {
        self.modules.engine()
    }

    #[expect(unsafe_code, reason = "wasmtime cannot verify compiled code")]
    pub(crate) fn load(&self, path: &Path) -> Result<Program, LoadError> {
        if Engine::detect_precompiled_file(path).map_err(unusable)? == Some(Precompiled::Module) {
            // SAFETY: `Sandbox::load` demands a file that came from `compile` and stays as it is.
            self.module(unsafe { Module::deserialize_file(self.engine(), path) })
        } else {
            // SAFETY: as above.
            self.component(unsafe { Component::deserialize_file(self.engine(), path) })
        }
    }

    /// Whether `code`, fresh from the compiler, would load.
    #[expect(unsafe_code, reason = "wasmtime cannot verify compiled code")]
    pub(crate) fn check(&self, code: &[u8]) -> Result<(), LoadError> {
        if Engine::detect_precompiled(code) == Some(Precompiled::Module) {
            // SAFETY: this process has just produced the bytes, and they are never run.
            self.module(unsafe { Module::deserialize(self.engine(), code) }).map(drop)
        } else {
            // SAFETY: as above.
            self.component(unsafe { Component::deserialize(self.engine(), code) }).map(drop)
        }
    }

    fn module(&self, module: wasmtime::Result<Module>) -> Result<Program, LoadError> {
        let module = module.map_err(unusable)?;
        let pre = self.modules.instantiate_pre(&module).map_err(link_error)?;
        match module.get_export("_start").as_ref().and_then(|export| export.func()) {
            Some(_) => Ok(Program(Entry::Module(pre))),
            None => Err(LinkError::NoEntryPoint.into()),
        }
    }

    fn component(&self, component: wasmtime::Result<Component>) -> Result<Program, LoadError> {
        let component = component.map_err(unusable)?;
        let pre = self.components.instantiate_pre(&component).map_err(link_error)?;
        // Some toolchains give a handler an empty `run` as well.
        let entry = ProxyPre::new(pre.clone())
            .map(Entry::HttpHandler)
            .or_else(|_| CommandPre::new(pre).map(Entry::Command));
        Ok(Program(entry.map_err(|_| LinkError::NoEntryPoint)?))
    }
}

fn unusable(error: wasmtime::Error) -> LoadError {
    LoadError::Unusable(format!("{error:#}"))
}

fn link_error(error: wasmtime::Error) -> LinkError {
    if let Some(unknown) = error.downcast_ref::<UnknownImportError>() {
        return LinkError::MissingImport(format!("{}::{}", unknown.module(), unknown.name()));
    }
    // For components wasmtime has only prose, which quotes the import and then the item in it.
    let text = format!("{error:#}");
    let names: Vec<&str> = text.split('`').skip(1).step_by(2).collect();
    if text.contains("missing") && !names.is_empty() {
        LinkError::MissingImport(names.join("#"))
    } else {
        LinkError::Mismatch(text)
    }
}

/// WASI 0.2 interface by interface, because the stock sockets must never be linked.
fn component_linker(engine: &Engine) -> wasmtime::Result<wasmtime::component::Linker<State>> {
    let mut linker = wasmtime::component::Linker::new(engine);
    let l = &mut linker;
    // wasi:http, and with it io, the clocks, secure random numbers and the standard streams.
    wasmtime_wasi_http::p2::add_to_linker_async(l)?;
    cli::environment::add_to_linker::<_, WasiCli>(l, State::cli)?;
    cli::exit::add_to_linker::<_, WasiCli>(l, State::cli)?;
    cli::terminal_input::add_to_linker::<_, WasiCli>(l, State::cli)?;
    cli::terminal_output::add_to_linker::<_, WasiCli>(l, State::cli)?;
    cli::terminal_stdin::add_to_linker::<_, WasiCli>(l, State::cli)?;
    cli::terminal_stdout::add_to_linker::<_, WasiCli>(l, State::cli)?;
    cli::terminal_stderr::add_to_linker::<_, WasiCli>(l, State::cli)?;
    filesystem::preopens::add_to_linker::<_, WasiFilesystem>(l, State::filesystem)?;
    filesystem::types::add_to_linker::<_, WasiFilesystem>(l, State::filesystem)?;
    random::insecure::add_to_linker::<_, HasSelf<WasiRandomCtx>>(l, State::random)?;
    random::insecure_seed::add_to_linker::<_, HasSelf<WasiRandomCtx>>(l, State::random)?;
    sockets::add_to_linker(l)?;
    edge::add_to_linker(l)?;
    bounds::components(l)?;
    capacity::guard_components(l)?;
    Ok(linker)
}

fn module_linker(engine: &Engine) -> wasmtime::Result<wasmtime::Linker<State>> {
    let mut linker = wasmtime::Linker::new(engine);
    wasmtime_wasi::p1::add_to_linker_async(&mut linker, State::preview1)?;
    // The stock call traps on codes from 126 up. A process's code is its low byte.
    let exit = |code: i32| -> wasmtime::Result<()> { Err(I32Exit(code & 0xff).into()) };
    linker.allow_shadowing(true).func_wrap("wasi_snapshot_preview1", "proc_exit", exit)?;
    bounds::modules(&mut linker)?;
    capacity::guard_modules(&mut linker)?;
    Ok(linker)
}
