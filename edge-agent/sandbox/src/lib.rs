//! Runs one container in wasmtime.
//!
//! 1. [`compile`] turns a Wasm file into native code. It is slow and hungry, so call it in a child
//!    process, and keep the result under the image's digest and [`Target::fingerprint`].
//! 2. [`Sandbox::load`] maps that code as a [`Program`], which all its containers share.
//! 3. [`Sandbox::start`] runs a program under a [`Config`], and gives a [`Running`].
//!
//! Guests run on the sandbox's own threads, so nothing they do delays the caller's runtime. Their
//! only network is the [`skerry_podnet::PodNet`] they are given.

mod bounds;
mod capacity;
mod command;
mod compile;
mod config;
mod container;
mod cpu;
mod edge;
mod exit;
mod http;
mod instance;
mod layout;
mod memory;
mod output;
mod program;
mod replace;
mod running;
mod sockets;
mod target;

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use self::http::Proxy;
pub use capacity::Capacity;
pub use compile::{CompileError, compile};
pub use config::{Config, Cpu, Mount};
pub use edge::{Edge, Subscription};
pub use exit::Exit;
pub use layout::{Floor, Layout};
pub use output::{Output, Stream};
pub use program::{Kind, LinkError, LoadError, Program};
pub use running::{Running, Usage};
pub use target::Target;

/// Choices that hold for a whole node.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// How many guests can compute at once. The default is one for each core.
    pub threads: Option<NonZeroUsize>,
    /// Certificates, in DER, that guests' HTTPS requests trust besides the system's.
    pub extra_roots: Vec<Vec<u8>>,
    pub proxy: Option<Arc<Proxy>>,
}

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("cannot set up the Wasm engine: {0}")]
    Engine(String),
    #[error("cannot start the threads that run pods: {0}")]
    Threads(#[from] std::io::Error),
}

/// The engine and the threads that run guests: one for a node. Clones share it. While no guest
/// computes, none of its threads wakes. They end when the last clone and container are gone.
#[derive(Clone)]
pub struct Sandbox {
    linkers: Arc<program::Linkers>,
    pool: Arc<cpu::Pool>,
    tls: Arc<http::Tls>,
    proxy: Option<Arc<Proxy>>,
    layout: Layout,
    loans: Arc<tokio::sync::Semaphore>,
}

impl Sandbox {
    /// For a machine with address space to spare.
    pub fn new(options: Options) -> Result<Self, SetupError> {
        Self::on(Floor::plan(u64::MAX, None), options)
    }

    /// The caller keeps to the floor's number of containers.
    pub fn on(floor: Floor, options: Options) -> Result<Self, SetupError> {
        let linkers = program::Linkers::for_host(floor.layout)
            .map_err(|error| SetupError::Engine(format!("{error:#}")))?;
        let engine = linkers.engine().clone();
        let threads = options.threads.or_else(|| std::thread::available_parallelism().ok());
        let threads = threads.map_or(1, NonZeroUsize::get);
        Ok(Self {
            linkers: Arc::new(linkers),
            pool: cpu::Pool::new(threads, move || engine.increment_epoch())?,
            tls: Arc::new(http::Tls::new(options.extra_roots)),
            proxy: options.proxy,
            layout: floor.layout,
            loans: floor.loans(),
        })
    }

    /// What the code that this sandbox loads is compiled for.
    pub fn target(&self) -> Target {
        Target::host().with_layout(self.layout)
    }

    /// The [`Target::fingerprint`] of the code that this sandbox loads.
    pub fn fingerprint(&self) -> String {
        self.target().fingerprint()
    }

    /// Maps a file that holds the output of [`compile`]. This blocks for about a millisecond.
    ///
    /// The file is native code and runs unchecked. Pass only what you compiled yourself, or
    /// verified, and keep it where no one else writes. While the program lives the file may be
    /// deleted or replaced by renaming, but never changed in place.
    pub fn load(&self, path: &Path) -> Result<Program, LoadError> {
        self.linkers.load(path)
    }

    /// Starts a container and returns at once. Failures come through [`Running::wait`].
    pub fn start(&self, program: &Program, config: Config) -> Running {
        container::start(self, program.clone(), config, None)
    }

    /// Starts a second guest in a running container, and ends it with that container at the latest.
    /// It shares the container's memory limit, CPU account, network and [`Usage`], so those parts
    /// of `config` are ignored. Of the two, the one that asks for memory past the limit ends.
    pub fn exec(&self, within: &Running, program: &Program, config: Config) -> Running {
        container::start(self, program.clone(), config, Some(&within.control))
    }
}

/// Every critical section here leaves its data whole, so a poisoned lock is still good.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
